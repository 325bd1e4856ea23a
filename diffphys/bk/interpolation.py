"""Lagrange polynomials on an even grid in ln r, and cubic Hermite polynomials in rapidity."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int


def lagrange_weights(position: Any, points: int) -> Any:
    """The weights of nodes 0 to `points - 1` at `position`, along a new last axis, in NumPy or JAX."""
    nodes = np.arange(points)
    others = np.array([np.delete(nodes, node) for node in nodes], float)
    weights = 1 / np.prod(nodes[:, None] - others, axis=1)
    return math.prod((position[..., None] - column for column in others.T), start=weights)


def stencil_start(position: Float[Array, "*shape"], points: int, size: int) -> Int[Array, "*shape"]:
    """The first node of the stencil that is centred on `position`, as far as a grid of `size` allows."""
    cell = jnp.floor(jnp.nan_to_num(lax.stop_gradient(position)))
    return jnp.clip(cell - (points // 2 - 1), 0, size - points).astype(jnp.int32)


def stencil(
    position: Float[Array, "*shape"], points: int, size: int
) -> tuple[Int[Array, "*shape points"], Float[Array, "*shape points"]]:
    """The nodes and weights that interpolate at `position`, in grid spacings from the first node."""
    start = stencil_start(position, points, size)
    return start[..., None] + np.arange(points, dtype=np.int32), lagrange_weights(position - start, points)


def hermite(
    nodes: Float[Array, " steps"], y: Float[Array, "*shape"], derivative: bool = False
) -> tuple[Int[Array, "*shape 2"], Float[Array, "*shape 2"], Float[Array, "*shape 2"]]:
    """The two nodes about `y`, and the weights of their values and of their slopes."""
    left = jnp.sum(nodes[1:-1] <= y[..., None], axis=-1, dtype=jnp.int32)
    width = nodes[left + 1] - nodes[left]
    t = (y - nodes[left]) / width
    s = 1 - t
    if derivative:
        values, slopes = (-6 * s * t / width, 6 * s * t / width), (s * (1 - 3 * t), t * (1 - 3 * s))
    else:
        values, slopes = (s**2 * (1 + 2 * t), t**2 * (1 + 2 * s)), (width * t * s**2, -width * s * t**2)
    return jnp.stack([left, left + 1], -1), jnp.stack(values, -1), jnp.stack(slopes, -1)
