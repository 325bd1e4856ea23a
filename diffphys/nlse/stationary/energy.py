"""The energy near a stationary state: what ground states and Bogoliubov modes share.

A state is a real array (2, groups, members, *inner points): real and imaginary parts, then the components in
groups that each have a fixed norm. Each group is a unit vector, and ψ is that times a scale.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ..discrete import Terms
from ..grid import Grid, along
from ..pairs import Field, Real, density, mixed, scaled
from ..resolution import UNRESOLVED, spectral_tail
from ..terms.space import Space

Vector = Float[Array, "2 groups members *points"]

NEGLIGIBLE = 1e-12  # the squared length of a direction that counts as none


def times_i(u: Vector) -> Vector:
    return along(-u.ndim, np.array([-1.0, 1.0])) * u[::-1]


def dot(u: Vector, v: Vector) -> Float[Array, "1 groups 1 *ones"]:
    """Within each group."""
    return (u * v).sum((0, *range(2, u.ndim)), keepdims=True)


def unit(u: Vector) -> Vector:
    return u * lax.rsqrt(dot(u, u))


def tangent(u: Vector, v: Vector) -> Vector:
    """`v` without the parts that change a norm or a global phase of `u`."""
    return v - u * dot(u, v) - times_i(u) * dot(times_i(u), v)


class Evaluation(NamedTuple):
    """All that follows from one application of H to a state.

    Attributes:
        h_u: Hu, where H depends on the density. It is half the gradient of the energy per norm.
        scale: The size of the terms of H, per norm. It does not depend on units or on a constant in V.
        height: The potential and the mean field, made positive.
    """

    h_u: Vector
    energy: Float[Array, ""]
    scale: Float[Array, ""]
    height: Real


class EnergyFunctional(eqx.Module):
    """An equation on the points inside the walls, where ψ = 0, at given norms.

    Derivatives are spectral along periodic axes, and along the others those of `RK4`'s compact scheme.

    Attributes:
        magnetization: Per norm, if it is fixed too. The three components are then one group.
        apex_potential: The `multiplier` of a state that `is_at_apex`, which does not determine it.
    """

    terms: Terms  # on the whole grid
    norms: Float[Array, " groups"]
    magnetization: Float[Array, ""] | None
    apex_potential: Float[Array, ""] | None
    grid: Grid = eqx.field(static=True)
    components: int = eqx.field(static=True)

    def __init__(
        self,
        terms: Terms,
        norms: Array,
        grid: Grid,
        magnetization: Array | None = None,
        apex_potential: Array | None = None,
    ) -> None:
        self.norms, self.grid, self.components = norms, grid, len(terms.s) if terms.s.ndim else 1
        self.terms, self.apex_potential = terms.at(0.0, grid), apex_potential
        self.magnetization = None if magnetization is None else magnetization / norms[0]

    @property
    def space(self) -> Space:
        return Space(self.grid, self.components if self.terms.s.ndim else None, zero_walls=True)

    def inside(self, field: Array) -> Array:
        return field[
            ..., *(slice(1, -1) if k in self.grid.walled_axes else slice(None) for k in self.grid.axes)
        ]

    @property
    def weights(self) -> Float[Array, "groups 1 *ones"]:
        return along(-2 - self.grid.ndim, self.norms)

    @property
    def _scale(self) -> Array:
        return jnp.sqrt(self.weights / math.prod(self.grid.spacing))

    def field(self, u: Vector) -> Field:
        return lax.complex(u[0], u[1]).reshape(self.components, *u.shape[3:])

    def _vector(self, field: Field) -> Vector:
        return jnp.stack([field.real, field.imag]).reshape(2, len(self.norms), -1, *field.shape[1:])

    def from_psi(self, psi: Field) -> Vector:
        return unit(self._vector(self.inside(psi.reshape(self.components, *self.grid.shape))))

    def to_psi(self, u: Vector) -> Field:
        return self.padded(self.field(u * self._scale))

    def padded(self, field: Array) -> Array:
        """With zeros on the walls."""
        walls = [(1, 1) if axis in self.grid.walled_axes else (0, 0) for axis in self.grid.axes]
        return jnp.pad(field, [(0, 0), *walls]) if self.grid.wall else field

    def densities(self, u: Vector) -> Real:
        return density(self.field(u * self._scale))

    def on_field(self, function: Callable[[Field], Field], u: Vector) -> Vector:
        """Applies a function of the complex field inside the walls."""
        return self._vector(function(self.field(u)))

    def unresolved(self, psi: Field) -> Bool[Array, ""]:
        """Whether any group of a field on the whole grid has too much of its norm in the shortest waves."""
        groups = psi.reshape(len(self.norms), -1, *self.grid.shape)
        return jax.vmap(lambda group: spectral_tail(group, self.grid))(groups).max() > UNRESOLVED

    def has_collapsed(self, u: Vector) -> Bool[Array, ""]:
        """Whether an attraction that no local term saturates has shrunk the state to a cell or two.

        The energy of dipoles has no lower bound, nor has that of an attractive gas in three dimensions. Their
        ground state is a minimum that resists the collapse.
        """
        extra = self.terms.extra
        if extra is None or extra.symbols or not (extra.non_local or self.grid.ndim == 3):
            return jnp.asarray(False)
        local, n = self.terms._replace(extra=dataclasses.replace(extra, non_local=())), self.densities(u)
        one, two, three = ((n * self.inside(local.interaction(self.padded(k * n)))).sum() for k in (1, 2, 3))
        saturates = 2 * two - one - three > 1e-9 * jnp.abs(three)
        is_narrow = jnp.stack([(jnp.diff(u, axis=axis) ** 2).sum() for axis in self.grid.axes]).max() > 1
        return is_narrow & ~saturates & (bool(extra.non_local) | (two > one))

    def on_faces(self, u: Vector, axes: Sequence[int]) -> Float[Array, ""]:
        """The largest density on the faces across these periodic axes, as a share of the peak."""
        n = self.densities(u)
        return jnp.array([0.0, *(n.take(0, axis).max() for axis in axes)]).max() / n.max()

    def on_open_faces(self, u: Vector) -> Float[Array, ""]:
        """Likewise, where a term takes the box for open space."""
        return self.on_faces(u, self.terms.extra.open_axes) if self.terms.extra else jnp.zeros(())

    def is_spurious(self, u: Vector) -> Bool[Array, ""]:
        """Whether the state has collapsed, or sits on an open face.

        There ψ is continuous but its two sides do not interact, which can lower the energy of a droplet.
        """
        return self.has_collapsed(u) | (self.on_open_faces(u) > 0.5)

    def _of_kinetic(self, function: Callable[[Real], Real], field: Field) -> Field:
        """A function of −a∇² and the spectral terms that mix no components.

        It is found by Fourier transforms of the field's odd continuation through the walls.
        """
        grid, symbol, inner = self.grid, 0.0, field.shape
        for axis in grid.axes:
            h = grid.spacing[axis]
            if axis in grid.walled_axes:
                zero = jnp.zeros_like(lax.slice_in_dim(field, 0, 1, axis=axis % field.ndim))
                field = jnp.concatenate([field, zero, -jnp.flip(field, axis), zero], axis)
            turn = 2 * np.pi * np.fft.fftfreq(field.shape[axis])
            compact = (30 - 32 * np.cos(turn) + 2 * np.cos(2 * turn)) / 12
            squares = along(axis, jnp.asarray(compact if axis in grid.walled_axes else turn**2)) / h**2
            symbol += self.terms.a_along(axis) * squares
        spectrum = function(
            self.terms.symbol(grid)[0] if self.terms.symbols else jnp.asarray(symbol)
        ) * jnp.fft.fftn(field, axes=tuple(grid.axes))
        return jnp.fft.ifftn(spectrum, axes=tuple(grid.axes))[tuple(map(slice, inner))]

    def _above_lowest(self, energies: Real) -> Real:
        """Kinetic energies, made positive."""
        return (
            energies - energies.min(tuple(self.grid.axes), keepdims=True) if self.terms.symbols else energies
        )

    def _apply(self, psi: Field) -> tuple[Field, Field, Real, list[Field]]:
        """Hψ and its kinetic part inside the walls, and on the whole grid the interaction and each N."""
        terms, whole = self.terms, self.padded(psi)
        out = kinetic = self._of_kinetic(lambda energy: energy, psi)
        if (matrix := terms.symbol(self.grid)[1]) is not None:
            out += self.space.ifft(mixed(matrix, self.space.fft(psi)))
        interaction = terms.interaction(density(whole))
        general = [term.whole(whole, terms.t, self.space) for term in terms.general]
        local = scaled(whole, -interaction if terms.potential is None else terms.potential - interaction)
        return out + self.inside(functools.reduce(jnp.add, general, local)), kinetic, interaction, general

    def on_state(self, psi: Field) -> Field:
        """Hψ, inside the walls."""
        return self._apply(psi)[0]

    def state(self, u: Vector) -> Field:
        return self.field(u * self._scale)

    def hamiltonian(self, u: Vector) -> Vector:
        """The `h_u` of `evaluate`."""
        return self._vector(self.on_state(self.state(u))) / self._scale

    def evaluate(self, u: Vector) -> Evaluation:
        """XLA would not share the transforms of separate functions for these."""
        terms, grid, axes = self.terms, self.grid, tuple(self.grid.axes)
        h_psi, kinetic, interaction, general = self._apply(self.state(u))
        h_u, k_u = (self._vector(field) / self._scale for field in (h_psi, kinetic))

        # The energy is ⟨ψ, Hψ⟩, in which each term that is not linear is replaced by its own energy.
        n = density(psi := self.to_psi(u))
        parts = [n * interaction / 2]
        for term, image in zip(terms.general, general, strict=True):
            parts += [term.energy_density(psi, terms.t, self.space), -(psi.conj() * image).real]
        for field in terms.extra.local if terms.extra else ():
            assert field.energy_density is not None
            parts += [field.energy_density(terms.t, n), -n * field.potential(terms.t, n) / 2]
        excess = functools.reduce(jnp.add, map(jnp.sum, parts)) * math.prod(grid.spacing)

        height = jnp.abs(self.inside(interaction))
        if terms.potential is not None:
            height += (potential := self.inside(terms.potential)) - potential.min(axes, keepdims=True)
        lowest = terms.symbol(grid)[0].min(axes, keepdims=True) if terms.symbols else 0
        mean = ((u * k_u).sum() + ((height - lowest) * density(self.field(u))).sum()) / len(self.norms)
        scale = mean + self.effective_a().min() / np.ptp(grid.bounds, axis=1).max() ** 2
        return Evaluation(h_u, self.inner(u, h_u) + excess, scale, height)

    def inner(self, u: Vector, v: Vector) -> Float[Array, ""]:
        """The product in which the Hessian is symmetric: that of the fields."""
        return (self.weights * u * v).sum()

    @property
    def spins(self) -> Float[Array, "3 *ones"]:
        """The m of each component, less the fixed mean."""
        return along(-1 - self.grid.ndim, jnp.array([1.0, 0, -1]) - self.magnetization)  # pyright: ignore

    def is_at_apex(self, u: Vector) -> Bool[Array, ""] | bool:
        """Whether one component has all the norm, so that no small change alters the magnetization."""
        return self.magnetization is not None and ((self.spins * u) ** 2).sum() < NEGLIGIBLE

    def retract(self, u: Vector, is_pinned: Any = False) -> Vector:
        """`u` with its norms and, unless `is_pinned`, its magnetization, by factors in geometric series."""
        if self.magnetization is None:
            return unit(u)
        shares = jnp.where(is_pinned, 1, density(self.field(u)).sum(tuple(self.grid.axes)) + 1e-100)
        mean = jnp.where(is_pinned, 0, self.magnetization)
        (major, level, minor), size = (
            jnp.where(mean < 0, shares[::-1], shares),
            jnp.where(mean < 0, -mean, mean),
        )
        rest = jnp.maximum(1 - size, 0) + 1e-40
        ratio = (
            2
            * rest
            * major
            / (size * level + jnp.sqrt((size * level) ** 2 + 4 * rest * (1 + size) * major * minor))
        )
        factors = jnp.stack([jnp.ones(()), jnp.sqrt(ratio), ratio])
        return unit(u * along(-1 - self.grid.ndim, jnp.where(mean < 0, factors[::-1], factors)))

    def multiplier(self, u: Vector, h_u: Vector) -> Float[Array, ""]:
        """λ in Hψ = (μ + λm)ψ."""
        normal = self.spins * u
        value = (normal * tangent(u, h_u)).sum() / ((normal**2).sum() + 1e-100)
        return (
            value
            if self.apex_potential is None
            else jnp.where(self.is_at_apex(u), self.apex_potential, value)
        )

    def gradient(self, u: Vector, h_u: Vector) -> Vector:
        """Hu less the forces of the constraints."""
        if self.magnetization is None:
            return tangent(u, h_u)
        return tangent(u, h_u - self.multiplier(u, h_u) * self.spins * u)

    def normals(self, u: Vector, held: Sequence[Vector] = ()) -> list[Vector]:
        """The directions of the magnetization and then those `held`, each made orthonormal or else zero."""
        directions, total = [], self.norms.sum()
        for v in (*(() if self.magnetization is None else (self.spins * u, times_i(self.spins * u))), *held):
            size = self.inner(v := self.without(directions, tangent(u, v)), v)
            counts = size > NEGLIGIBLE * total
            directions.append(v * counts * lax.rsqrt(jnp.where(counts, size, 1)))
        return directions

    def without(self, directions: Sequence[Vector], v: Vector) -> Vector:
        """`v` less its parts along orthonormal directions."""
        return functools.reduce(jnp.subtract, [d * self.inner(d, v) for d in directions], v)

    def projector(self, u: Vector, held: Sequence[Vector] = ()) -> Callable[[Vector], Vector]:
        """`tangent`, which also removes the `normals`."""
        directions = self.normals(u, held)
        return lambda v: self.without(directions, tangent(u, v))

    def linearize(self, u: Vector) -> tuple[Evaluation, Callable[[Vector], Vector]]:
        """`evaluate`, and half the Hessian of E − μN − λM."""
        h_u, derivative, here = jax.linearize(lambda u: ((x := self.evaluate(u)).h_u, x), u, has_aux=True)
        mu = dot(u, h_u)
        if self.magnetization is not None:
            mu += self.multiplier(u, h_u) * self.spins
        return here, lambda v: derivative(v) - mu * v

    def hessian(self, u: Vector) -> Callable[[Vector], Vector]:
        """That of `linearize`, among the directions that are tangent at `u`."""
        whole, project = self.linearize(u)[1], self.projector(u)
        return lambda v: project(whole(v))

    @property
    def _movable_axes(self) -> list[int]:
        """Those along which a state might be free. A cubic equation with a potential is not tested."""
        is_trapped = self.terms.extra is None and self.terms.potential is not None
        return [] if is_trapped else [axis for axis in self.grid.axes if axis not in self.grid.walled_axes]

    def free_axes(self, u: Vector) -> Bool[Array, " axes"]:
        """For each of those, whether the potential is flat along it, and H commutes with a shift of `u`."""
        if not (axes := self._movable_axes):
            return jnp.zeros(0, bool)
        potential, shifts = self.terms.potential, [functools.partial(jnp.roll, shift=1, axis=k) for k in axes]
        is_flat = jnp.array([potential is None or (shift(potential) == potential).all() for shift in shifts])
        if self.terms.extra is None and self.terms.rotation is None:
            return is_flat
        for axis in axes:  # so that nothing crosses a face, at which a term may end
            u *= along(axis, np.arange(u.shape[axis]) < u.shape[axis] - 1)
        moved = lax.map(self.hamiltonian, jnp.stack([u, *(shift(u) for shift in shifts)]))
        changes = [jnp.linalg.norm(moved[k + 1] - shift(moved[0])) for k, shift in enumerate(shifts)]
        return is_flat & (jnp.stack(changes) <= 1e-11 * jnp.linalg.norm(moved[0]))

    def free_moves(self, u: Vector, is_free: Array | None = None) -> list[Vector]:
        """About the change of `u` as it moves along each axis, or zero where it is not free to."""
        is_free = self.free_axes(u) if is_free is None else is_free
        return [
            is_free[k] * (jnp.roll(u, 1, axis) - jnp.roll(u, -1, axis))
            for k, axis in enumerate(self._movable_axes)
        ]

    def is_idle(self, move: Vector, gradient: Vector, scale: Array) -> Bool[Array, ""]:
        """Whether only the grid and the box exert a force along a unit free move. A search ignores that."""
        return self.inner(move, gradient) ** 2 < (1e-6 * scale) ** 2 * self.norms.sum()

    def unit_moves(self, u: Vector, is_free: Array) -> list[Vector]:
        """The `free_moves` as `normals`."""
        moves = self.free_moves(u, is_free)
        return self.normals(u, moves)[-len(moves) :] if moves else []

    def effective_a(self) -> Real:
        """One positive `a` for each component, which with spectral terms is a rough guide."""
        terms, axes = self.terms, tuple(self.grid.axes)
        if terms.symbols:
            squares = sum(k**2 for k in self.space.wavenumbers())
            energies = jnp.broadcast_to(self._above_lowest(terms.symbol(self.grid)[0]), self.space.shape)
            return (energies / (squares + np.mean(squares) / 100)).mean(axes, keepdims=terms.s.ndim > 0)
        return functools.reduce(jnp.add, terms.a) / len(axes) if isinstance(terms.a, tuple) else terms.a

    def precondition(self, here: Evaluation, v: Vector) -> Vector:
        """About the inverse of the Hessian (Antoine, Levitt and Tang 2017)."""
        q = lax.rsqrt(1 + here.height / here.scale)
        field = self._of_kinetic(lambda k: 1 / (here.scale + self._above_lowest(k)), scaled(self.field(v), q))
        return self._vector(scaled(field, q))

    def preconditioner(self, u: Vector, here: Evaluation) -> Callable[[Vector], Vector]:
        """`precondition`, among the directions that are tangent at `u`."""
        return lambda v: tangent(u, self.precondition(here, v))
