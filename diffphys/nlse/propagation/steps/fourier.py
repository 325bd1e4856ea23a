"""What the spectral methods share: transforms, exp(−iL dt), the spectral tail, and noise."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import expm
from jax.sharding import Mesh
from jaxtyping import Array, Float

from ...calculus import phase, transform
from ...discrete import Terms
from ...grid import Grid
from ...pairs import Field, Real, density, mixed, scaled
from ...resolution import TAIL, above
from .loops import Block, Plan


class Peaks(NamedTuple):
    """What the steps of a block have seen.

    Attributes:
        tail: The largest Σ|ψ|² in the spectral tail.
        faces: The largest density on each face.
        kicks: For each step, Σ|δψ|² of what the terms on the grid add to ψ. None unless they are watched.
    """

    tail: Float[Array, ""]
    faces: Float[Array, "axes 2"]
    kicks: Float[Array, " steps"] | None = None

    @classmethod
    def none(cls, grid: Grid, kicks: int = 0) -> "Peaks":
        return cls(jnp.zeros(()), jnp.zeros((grid.ndim, 2)), jnp.zeros(kicks) if kicks else None)

    def raised(self, tail: Array, faces: Array) -> "Peaks":
        return self._replace(tail=jnp.maximum(self.tail, tail), faces=jnp.maximum(self.faces, faces))

    def with_kick(self, kick: Array, step: Array) -> "Peaks":
        assert self.kicks is not None
        kicks = jnp.where(jnp.arange(len(self.kicks)) == step, kick, self.kicks)
        return self._replace(kicks=kicks)


def squared_norm(terms: Terms, field: Field) -> Float[Array, ""]:
    """Σ|field|², as the checks read it."""
    return density(terms.balanced(field)).sum(dtype=float)


def forward(field: Field, axes: Sequence[int], grid: Grid, plan: Plan) -> Field:
    return transform(field, axes, grid, plan.mesh)


def backward(spectrum: Field, axes: Sequence[int], grid: Grid, plan: Plan) -> Field:
    if plan.platform == "cpu" or plan.mesh is not None:
        return transform(spectrum, axes, grid, plan.mesh, inverse=True)
    # cuFFT would take one more pass to scale its inverse, whereas these fuse with their neighbours.
    field, scale = forward(spectrum.conj(), axes, grid, plan), 1 / math.prod(grid.points[k] for k in axes)
    return lax.complex(field.real * scale, field.imag * -scale)


class Propagator(NamedTuple):
    """An operator in Fourier space: a product of factors, and perhaps a matrix that mixes the components."""

    factors: list[Field]
    matrix: Field | None = None

    def __call__(self, spectrum: Field) -> Field:
        spectrum = functools.reduce(jnp.multiply, self.factors).astype(spectrum.dtype) * spectrum
        return spectrum if self.matrix is None else mixed(self.matrix.astype(spectrum.dtype), spectrum)

    def multiplied(self) -> "Propagator":
        return self._replace(factors=[functools.reduce(jnp.multiply, self.factors)])


def whole_symbol(terms: Terms, grid: Grid) -> Array:
    """L(k). With a matrix among the terms it has two axes before those of the grid."""
    diagonal, matrix = terms.symbol(grid)
    return diagonal if matrix is None else matrix + _identity(len(matrix), grid) * diagonal


def even_symbol(terms: Terms, grid: Grid) -> Real:
    """The even part of L, from its value at k = 0. A background mixes k with −k, so only it resonates."""
    symbol, axes = terms.symbol(grid)[0].real, tuple(grid.axes)
    if not terms.symbols:
        return symbol
    return (symbol + jnp.roll(jnp.flip(symbol, axes), 1, axes)) / 2 - symbol[..., *[slice(1)] * grid.ndim]


def _identity(size: int, grid: Grid) -> Array:
    return jnp.eye(size).reshape(size, size, *(1,) * grid.ndim)


def exponential(exponent: Array, grid: Grid, platform: str) -> Propagator:
    """exp(−i·exponent), of an array shaped as `whole_symbol` is."""
    matrix = None
    if exponent.ndim == grid.ndim + 2:
        whole, exponent = exponent, jnp.trace(exponent) / len(exponent)
        rest = jnp.moveaxis(whole - _identity(len(whole), grid) * exponent, (0, 1), (-2, -1))
        matrix = jnp.moveaxis(expm(-1j * rest), (-2, -1), (0, 1))
    factor = phase(-exponent.real, platform)
    return Propagator(
        [scaled(factor, jnp.exp(exponent.imag)) if jnp.iscomplexobj(exponent) else factor], matrix
    )


def with_noise(terms: Terms, psi: Field, t: Any, block: Block) -> Field:
    """ψ with the noise of the step that starts at `t`. Steps that only sample the error have none."""
    if (extra := terms.extra) is None or not extra.is_noisy:
        return psi
    step, noisy = block.before + block.step_at(t), psi
    for term in extra.general:
        kicked = term.kick(noisy, extra.t, block.dt, step, extra.space)
        noisy = noisy if kicked is None else kicked
    return jnp.where(step < 0, psi, noisy)


def power_of(spectrum: Field, axes: Sequence[int]) -> Real:
    """The power spectrum, which sums to Σ|ψ|², of a transform over `axes`."""
    return density(spectrum) / math.prod(spectrum.shape[axis] for axis in axes)


def power_spectrum(psi: Field, grid: Grid, mesh: Mesh | None) -> Real:
    return power_of(transform(psi, tuple(grid.axes), grid, mesh), grid.axes)


def tail_of(power: Real, axes: Sequence[int], mesh: Mesh | None) -> Float[Array, ""]:
    return jnp.asarray(sum(above(power, axis, TAIL, mesh is not None) for axis in axes))
