"""The magnetic potential λ of a spinor whose atoms are all in one component.

Hψ = (μ + λm)ψ then holds for every λ, and E(M) has a corner or an end. Yet λ sets the frame of the modes.
So it is taken from the energy of a few atoms in the empty components.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..grid import along
from .energy import EnergyFunctional, Vector, dot, times_i

TOLERANCE, MAX_ITERATIONS = 1e-9, 20000


def apex_potential(functional: EnergyFunctional, u: Vector, is_minimum: bool) -> Float[Array, ""]:
    """The slope of E(M) at M = ±1, and the mean of its two slopes at M = 0.

    Args:
        is_minimum: Whether atoms that leave a polarised state take the best shape, and not that of `u`.
    """
    fixed, found = lax.stop_gradient((functional, u))
    side, ndim = jnp.round(fixed.magnetization), functional.grid.ndim  # pyright: ignore
    apart = jnp.abs(jnp.array([1.0, 0, -1]) - side)
    shape = (u * along(-1 - ndim, apart == 0)).sum(2, keepdims=True) * along(-1 - ndim, apart > 0)
    # Collisions couple the empty components of a polar state, unless their phases are a quarter turn apart.
    shape = jnp.where(along(-1 - ndim, np.array([True, False, False])), times_i(shape), shape)
    if is_minimum:
        start = lax.stop_gradient(shape)
        shape += _lowest(fixed, found, start, fixed.is_at_apex(found) & (side != 0)) - start
    h_u, image = jax.jvp(functional.hamiltonian, (u,), (shape,))
    costs = (_each(shape, image) - dot(u, h_u)).ravel()
    least = jnp.where(apart > 0, costs / jnp.maximum(apart, 1), np.inf).min()
    return jnp.where(side == 0, (costs[0] - costs[2]) / 2, -side * least)


def _each(u: Vector, v: Vector) -> Array:
    """The product within each component."""
    return (u * v).sum((0, *range(3, u.ndim)), keepdims=True)


def _lowest(functional: EnergyFunctional, u: Vector, start: Vector, wanted: ArrayLike) -> Vector:
    """The lowest state of each empty component in the field of `u`, by conjugate gradients."""
    here, tiny = functional.evaluate(u), np.finfo(float).tiny

    def apply(v: Vector) -> Vector:
        return jax.jvp(functional.hamiltonian, (u,), (v,))[1] * (_each(start, start) > 0)

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, _, v, image, direction, last = state
        level = _each(v, image)
        gradient = image - level * v
        preconditioned = functional.precondition(here, gradient)
        size = _each(gradient, preconditioned)
        direction = size / (last + tiny) * direction - preconditioned
        direction -= v * _each(v, direction)
        w = direction * lax.rsqrt(_each(direction, direction) + tiny)
        of_w = apply(w)
        angle = jnp.arctan2(-2 * _each(w, gradient), _each(w, of_w) - level) / 2
        angle *= size > TOLERANCE**2 * here.scale
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        return count + 1, (angle != 0).any(), cos * v + sin * w, cos * image + sin * of_w, direction, size

    first = jnp.zeros((), int), jnp.asarray(wanted), start, apply(start), 0 * start, 1 + _each(start, start)
    return lax.while_loop(lambda state: (state[0] < MAX_ITERATIONS) & state[1], iterate, first)[2]
