"""Spin-exchange collisions and the Zeeman shifts of atoms of spin 1."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike

from ...core import InputError
from ...core.quantities import user_field
from ..calculus import phase
from ..functions import as_coefficient, field_at
from ..pairs import Field, Pair, Real
from .kinds import AbstractGeneral, AbstractLocal, AbstractTerm, Time
from .space import Space

Coefficient = ArrayLike | Callable[..., Any]


class SpinExchange(AbstractTerm):
    """The energy density (c₂/2)|F|² + Σ(qm² − pm)nₘ of the components m = 1, 0, −1, with F the spin density.

    The equation's `s` is then −c₀ in every entry of a 3 x 3 matrix. Each coefficient is a number, an array on
    the grid, or a function of t or of `(t, *coordinates)`.

    Args:
        c2: Negative for a ferromagnetic gas such as ⁸⁷Rb, and positive for a polar one such as ²³Na.
        p: The linear Zeeman shift.
        q: The quadratic one.
    """

    c2: Any = user_field(axes="*axis")
    p: Any = user_field(axes="*axis")
    q: Any = user_field(axes="*axis")

    def __init__(self, c2: Coefficient, p: Coefficient = 0.0, q: Coefficient = 0.0) -> None:
        self.c2, self.p, self.q = as_coefficient("c2", c2), as_coefficient("p", p), as_coefficient("q", q)

    def prepare(self, space: Space) -> list[AbstractTerm]:
        if space.components != 3:
            raise InputError("SpinExchange needs three components: give s as -c0 * np.ones((3, 3)).")
        return [_Zeeman(self.p, self.q), _Collisions(self.c2)]


class _Zeeman(AbstractLocal):
    p: Any
    q: Any

    def energy_density(self, n: Real, t: Time, *coordinates: Any) -> Real:
        m = _levels(len(coordinates))
        return (field_at("q", self.q, t, coordinates) * m**2 - field_at("p", self.p, t, coordinates) * m) * n


class _Collisions(AbstractGeneral):
    c2: Any
    keeps_norm: ClassVar[bool] = True
    is_pointwise: ClassVar[bool] = True

    def energy_density(self, psi: Field, t: Time, space: Space) -> Real:
        return _energy(psi, field_at("c2", self.c2, t, space.coordinates))

    def apply(self, psi: Field, t: Time, space: Space) -> Field:
        return _action(psi, field_at("c2", self.c2, t, space.coordinates), space.platform)

    def flow(self, psi: Field, t: Time, dt: Time, space: Space) -> Field:
        turn = dt * field_at("c2", self.c2, t, space.coordinates)
        return _flow(psi, turn.astype(space.dtype), space.platform)


# Each solve traces its terms again, and `jit` keeps the traces of these three.


@jax.jit
def _energy(psi: Field, c2: Real) -> Real:
    return c2 / 2 * _spin_squared(_split(psi))[0]


@functools.partial(jax.jit, static_argnames="platform")
def _action(psi: Field, c2: Real, platform: str) -> Field:
    return _joined(_spin_action(_split(psi), c2), platform)


@functools.partial(jax.jit, static_argnames="platform")
def _flow(psi: Field, turn: Real, platform: str) -> Field:
    """It keeps F, and (F·f)²ψ = |F|²ψ. Both factors are smooth in |F|², since a polar state has F = 0."""
    squared = turn**2 * _spin_squared(parts := _split(psi))
    angle = jnp.sqrt(jnp.where(is_small := squared < 1e-5, 1, squared))
    factor = phase(angle, platform)
    cos = jnp.where(is_small, 1 - squared / 2 * (1 - squared / 12), factor.real)
    sinc = jnp.where(is_small, 1 - squared / 6 * (1 - squared / 20), factor.imag / angle)
    images = _spin_action(parts, turn * sinc)
    return _joined([parts[m] * cos - images[m].times_i() for m in range(3)], platform)


def _split(psi: Field) -> list[Pair]:
    """The components keep their axis, since a GPU would make a pass over memory to drop it."""
    return [Pair.of(psi[m : m + 1]) for m in range(3)]


def _spin(psi: list[Pair]) -> tuple[Real, Pair]:
    """Fz and F₊/√2."""
    up, level, down = psi
    return up.density() - down.density(), up.conj().times(level) + level.conj().times(down)


def _spin_squared(psi: list[Pair]) -> Real:
    along, raising = _spin(psi)
    return along**2 + 2 * raising.density()


def _spin_action(psi: list[Pair], factor: Real) -> list[Pair]:
    """The components of factor·(F·f)ψ, with f the spin matrices."""
    (up, level, down), (along, raising) = psi, _spin(psi)
    along, raising = along * factor, raising * factor
    return [
        up * along + raising.conj().times(level),
        raising.times(up) + raising.conj().times(down),
        raising.times(level) - down * along,
    ]


def _joined(components: list[Pair], platform: str) -> Field:
    """A GPU then computes all three in one kernel. A CPU vectorises a selection better."""
    if platform != "cpu":
        return jnp.concatenate(lax.optimization_barrier([part.joined() for part in components]))
    m = _levels(components[0].re.ndim - 1)
    return Pair.map(
        components[0], lambda *x: jnp.where(m > 0, x[0], jnp.where(m < 0, x[2], x[1])), *components[1:]
    ).joined()


def _levels(axes: int) -> np.ndarray:
    return np.array([1, 0, -1], np.int8).reshape(3, *(1,) * axes)
