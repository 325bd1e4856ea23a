"""Lagrange polynomials on an even grid in ln r, and cubic Hermite polynomials in rapidity."""

import functools
import math
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from ..core.arrays import stop_gradient, xp


def lagrange_weights(position: Any, points: int) -> Any:
    """The weights of nodes 0 to `points - 1` at `position`, along a new last axis, in NumPy or JAX."""
    nodes = np.arange(points)
    others = np.array([np.delete(nodes, node) for node in nodes], float)
    weights = 1 / np.prod(nodes[:, None] - others, axis=1)
    return math.prod((position[..., None] - column for column in others.T), start=weights)


def interpolation_matrix(position: Any, size: int, points: int) -> Float[Array, "*shape size"]:
    """The weights of all nodes of an even grid at each `position`, by centred stencils of `points`."""
    start = xp.clip(xp.floor(position) - (points // 2 - 1), 0, size - points)
    offset = np.arange(size) - xp.nan_to_num(start).astype(int)[..., None]
    weights = xp.take_along_axis(lagrange_weights(position - start, points), offset.clip(0, points - 1), -1)
    return xp.where((offset >= 0) & (offset < points), weights, 0)


def polynomial_weights(nodes: Any, position: Any) -> Float[Array, "*shape nodes"]:
    """The Lagrange weights of nodes that need not be evenly spaced."""
    own = np.eye(nodes.shape[-1], dtype=bool)
    ratios = (position[..., None] - nodes)[..., None, :] / (nodes[..., None] - nodes[..., None, :] + own)
    return xp.prod(xp.where(own, 1, ratios), axis=-1)


def truncation_error(values: Any, points: int) -> Float[Array, "*rows size-points"]:
    """The error of interpolating half-way between grid points: the first term that the stencil omits."""
    differences = np.diff(np.eye(values.shape[-1]), points)  # `jnp.diff` of this order compiles for seconds
    return math.comb(points, points // 2) / 4**points * (values @ differences)


def stencil_start(position: Float[Array, "*shape"], points: int, size: int) -> Int[Array, "*shape"]:
    """The first node of the stencil that is centred on `position`, as far as a grid of `size` allows."""
    cell = xp.floor(xp.nan_to_num(stop_gradient(position)))
    return xp.clip(cell - (points // 2 - 1), 0, size - points).astype(xp.int32)


def stencil(
    position: Float[Array, "*shape"], start: Int[Array, "*shape"], points: int, size: int, kink: float | None
) -> tuple[Int[Array, "*shape nodes"], Float[Array, "*shape nodes"]]:
    """The nodes and weights that interpolate at `position`, in grid spacings from the first node.

    Args:
        start: The first node of the polynomial.
        kink: Where the slope and the curvature jump, if anywhere. A polynomial rounds that corner off, so
            what it misses of the two jumps is added.
    """
    index = start[..., None] + np.arange(points, dtype=np.int32)
    weights = lagrange_weights(position - start, points)
    if kink is None:
        return index, weights
    nodes, jumps = _jumps(kink, points)
    if nodes[0] < 0 or nodes[-1] >= size:  # N is all but 0 or 1 so near an end
        return index, weights
    beyond, nodes_beyond = xp.maximum(position - kink, 0), xp.maximum(index - kink, 0)
    correction = sum(
        (beyond**power - xp.sum(weights * nodes_beyond**power, axis=-1))[..., None] * jump
        for power, jump in enumerate(jumps, 1)
    )
    return (
        xp.concatenate([index, xp.broadcast_to(nodes, (*start.shape, nodes.size))], axis=-1),
        xp.concatenate([weights, correction], axis=-1),
    )


@functools.lru_cache(maxsize=8)
def _jumps(kink: float, points: int) -> tuple[Int[np.ndarray, " nodes"], Float[np.ndarray, "2 nodes"]]:
    """Nodes about `kink`, and the weights that give a and b of: polynomial + a t + b t² for t > 0 only."""
    count = points + 6  # so that a smooth function passes for a kink no more than it errs anyway
    nodes = round(kink - (count - 1) / 2) + np.arange(count, dtype=np.int32)
    t = nodes - kink
    smooth = np.polynomial.chebyshev.chebvander(2 * t / count, count - 3)
    return nodes, np.linalg.inv(np.column_stack([np.maximum(t, 0), np.maximum(t, 0) ** 2, smooth]))[:2]


def hermite(
    nodes: Float[Array, " steps"], y: Float[Array, "*shape"], derivative: bool = False
) -> tuple[Int[Array, "*shape 2"], Float[Array, "*shape 2"], Float[Array, "*shape 2"]]:
    """The two nodes about `y`, and the weights of their values and of their slopes."""
    left = xp.sum(nodes[1:-1] <= y[..., None], axis=-1, dtype=xp.int32)
    width = nodes[left + 1] - nodes[left]
    t = (y - nodes[left]) / width
    s = 1 - t
    if derivative:
        values, slopes = (-6 * s * t / width, 6 * s * t / width), (s * (1 - 3 * t), t * (1 - 3 * s))
    else:
        values, slopes = (s**2 * (1 + 2 * t), t**2 * (1 + 2 * s)), (width * t * s**2, -width * s * t**2)
    return xp.stack([left, left + 1], -1), xp.stack(values, -1), xp.stack(slopes, -1)
