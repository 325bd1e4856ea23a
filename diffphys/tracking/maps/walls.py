"""The walls of the vacuum chamber. A particle outside gets x = NaN, and any other is left as it is.

Sizes enter as reciprocals, so that zero stands for no wall.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from .state import Momentum, Real, State


def _keep(z: State, inside: Bool[Array, "..."]) -> State:
    return z._replace(x=jnp.where(inside, z.x, jnp.nan))


def rectangle(z: State, m: Momentum, per_width: Real, per_height: Real) -> State:
    return _keep(z, jnp.maximum(jnp.abs(z.x * per_width), jnp.abs(z.y * per_height)) <= 1)


def ellipse(z: State, m: Momentum, per_width: Real, per_height: Real) -> State:
    u, v = z.x * per_width, z.y * per_height
    return _keep(z, u * u + v * v <= 1)


def racetrack(z: State, m: Momentum, x: Real, y: Real, per_width: Real, per_height: Real) -> State:
    """Four quarters of an ellipse about (±x, ±y), joined by straight lines."""
    u, v = jnp.maximum(jnp.abs(z.x) - x, 0) * per_width, jnp.maximum(jnp.abs(z.y) - y, 0) * per_height
    return _keep(z, u * u + v * v <= 1)


def rhombus(z: State, m: Momentum, per_width: Real, per_height: Real) -> State:
    return _keep(z, jnp.abs(z.x) * per_width + jnp.abs(z.y) * per_height <= 1)


WALLS = (rectangle, ellipse, racetrack, rhombus)
