"""Integrals of a state. Axes before those of the grid, such as times, are kept.

Derivatives are spectral along periodic axes and of fourth order along the others, and integrals use the
trapezoid rule.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..core import InputError, as_float
from .calculus import difference_slope, spectral_slope, trapezoid
from .discrete import Terms, as_complex, field_shape, prepare, require_energy
from .equation import Equation
from .grid import Grid, require_grid
from .pairs import Field, density
from .terms.space import Space


def integrate(grid: Grid, values: ArrayLike) -> Array:
    """∫ values over the box.

    Args:
        grid: The box and its points.
        values: Real or complex. The last axes are those of the grid.

    Returns:
        One value for each index of the leading axes.
    """
    require_grid(grid)
    return trapezoid(_on(grid.shape, "values", jnp.asarray(values)), grid)


def norm(grid: Grid, psi: ArrayLike) -> Float[Array, "..."]:
    """N = ∫|ψ|², for each component.

    Args:
        grid: The box and its points.
        psi: One or more states. The last axes are those of the grid.

    Returns:
        One value for each index of the leading axes.
    """
    return integrate(grid, density(_state(grid, psi)))


def momentum(grid: Grid, psi: ArrayLike) -> Float[Array, "... axes"]:
    """∫ Im(ψ*∇ψ), for each component, with the direction last.

    Args:
        grid: The box and its points.
        psi: One or more states. The last axes are those of the grid.

    Returns:
        One vector for each index of the leading axes, in units of ħ over length.
    """
    return _momentum(_state(grid, psi), grid)


def angular_momentum(grid: Grid, psi: ArrayLike) -> Float[Array, "..."]:
    """∫ ψ* r × (−i∇)ψ about the origin, for each component: Lz in two dimensions, and a vector in three.

    Args:
        grid: With two or three axes.
        psi: One or more states. The last axes are those of the grid.

    Returns:
        One value for each index of the leading axes, in units of ħ.
    """
    psi = _state(grid, psi)
    if grid.ndim == 1:
        raise InputError("angular_momentum needs a grid of two or three axes.")
    return _angular_momentum(psi, grid)


def energy(equation: Equation, grid: Grid, psi: ArrayLike, t: ArrayLike = 0.0) -> Float[Array, "..."]:
    """E = ∫ a|∇ψ|² + V|ψ|² − (s/2)|ψ|⁴ − ΩLz + ψ†Rψ, summed over components, with that of other terms.

    Absorption is left out, and any other term without an energy is refused.

    Args:
        equation: The physics. Its units are those of the result.
        grid: The box and its points.
        psi: One or more states. The last axes are those of the components, if any, and of the grid.
        t: When what depends on time is taken: one number, or one for each state.

    Returns:
        One value for each state.
    """
    shape = field_shape(equation, grid)
    psi, t = _on(shape, "psi", as_complex("psi", psi)), as_float("t", t)
    states = psi.shape[: psi.ndim - len(shape)]
    if t.shape not in ((), states):
        raise InputError(f"t must be one number, or one for each of the {states} states, not {t.shape}.")
    flat = psi.reshape(-1, *shape), jnp.broadcast_to(t, states).ravel()
    require_energy(terms := prepare(equation, grid), "nlse.energy")
    return _energies(terms, *flat, grid).reshape(states)


def _state(grid: Grid, psi: ArrayLike) -> Field:
    require_grid(grid)
    return _on(grid.shape, "psi", as_complex("psi", psi))


def _on(shape: tuple[int, ...], name: str, array: Array) -> Array:
    if array.shape[-len(shape) :] != shape:
        raise InputError(f"The shape of {name} must end in {shape}, and is {array.shape}.")
    return array


def _slope(psi: Field, grid: Grid, axis: int, odd: bool = True) -> Field:
    if axis in grid.walled_axes:
        return difference_slope(psi, grid, axis)
    return spectral_slope(psi, grid, axis, odd)


def _currents(psi: Field, grid: Grid) -> list[Array]:
    return [(psi.conj() * _slope(psi, grid, axis)).imag for axis in grid.axes]


@functools.partial(jax.jit, static_argnames="grid")
def _momentum(psi: Field, grid: Grid) -> Array:
    return jnp.stack([integrate(grid, current) for current in _currents(psi, grid)], -1)


@functools.partial(jax.jit, static_argnames="grid")
def _angular_momentum(psi: Field, grid: Grid) -> Array:
    r, j = grid.coordinates, _currents(psi, grid)
    planes = [(0, 1)] if grid.ndim == 2 else [(1, 2), (2, 0), (0, 1)]
    moments = [integrate(grid, r[u] * j[v] - r[v] * j[u]) for u, v in planes]
    return moments[0] if grid.ndim == 2 else jnp.stack(moments, -1)


@functools.partial(jax.jit, static_argnames="grid")
def _energies(terms: Terms, states: Field, times: Array, grid: Grid) -> Array:
    def one(arguments: Any) -> Array:
        psi, now = arguments[0], terms.at(arguments[1], grid)
        kinetic = [now.a_along(axis) * density(_slope(psi, grid, axis, odd=False)) for axis in grid.axes]
        parts = [*kinetic, *now.energy_densities(psi, Space(grid, len(now.s) if now.s.ndim else None))]
        return jnp.asarray(sum(trapezoid(part, grid).sum() for part in parts))

    return lax.map(one, (states, times))
