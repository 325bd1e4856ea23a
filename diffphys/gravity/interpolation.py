"""Interpolation of a star's fields onto arbitrary points, with derivatives that stay finite on the axes."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..core.arrays import xp

Values = TypeVar("Values")

_SLAB_POINTS = 2**20
CUBIC_SLAB_POINTS = 2**17  # for `bicubic`, which holds sixteen values of each field for a point


def in_slabs(
    field: Callable[[Array, Array, Array], Values], x: Array, y: Array, z: Array, points: int = _SLAB_POINTS
) -> Values:
    """`field(x, y, z)`, a slab of the first axis at a time, which bounds the memory of reverse mode too."""
    field = jax.checkpoint(field)  # pyright: ignore[reportPrivateImportUsage]
    shape = np.broadcast_shapes(x.shape, y.shape, z.shape)
    slabs = min(-(-math.prod(shape) // points), shape[0]) if shape else 1
    if slabs <= 1:
        return field(x, y, z)
    rows = np.minimum(np.arange(slabs * -(-shape[0] // slabs)), shape[0] - 1).reshape(slabs, -1)

    def slab(rows: Array) -> Values:
        return field(*(a[rows] if a.ndim == len(shape) and len(a) > 1 else a for a in (x, y, z)))

    return jax.tree.map(lambda a: a.reshape(-1, *shape[1:])[: shape[0]], lax.map(slab, rows))


def interval(edges: Array, x: Array) -> Int[Array, "..."]:
    """How many of the rising `edges` lie below x."""
    if not edges.size:
        return jnp.zeros(jnp.shape(x), jnp.int32)
    return jnp.searchsorted(edges, x, method="compare_all" if edges.size < 8 else "scan")


def hermite(i: Array, nodes: Array, values: Array, slopes: Array, x: Array) -> Array:
    """The cubic through the values and slopes at nodes i and i + 1, at x. Leading axes are kept."""
    width = nodes[i + 1] - nodes[i]
    t, rise = (x - nodes[i]) / width, values[..., i + 1] - values[..., i]
    bend = (1 - t) * (width * slopes[..., i] - rise) - t * (width * slopes[..., i + 1] - rise)
    return values[..., i] + t * (rise + (1 - t) * bend)


def entries(table: Float[Array, " n"], index: Array, wanted: Bool[Array, "..."] | bool) -> Array:
    """`table[index]`, and zero where not wanted: reverse mode then skips those, which would collide."""
    return table.at[jnp.where(wanted, index, table.size)].get(
        mode="fill", fill_value=0, wrap_negative_indices=False
    )


def cubic(table: Float[Array, " n"], position: Array, wanted: Bool[Array, "..."]) -> Array:
    """Lagrange's cubic in a table that is uniform on [0, 1]."""
    nodes, weights = stencil(position * (table.size - 1), 0, table.size - 1)
    a, b, c, d = (w * entries(table, i, wanted) for i, w in zip(nodes, weights, strict=True))
    return a + b + c + d


def bilinear(table: Float[Array, "rows columns"], row: Array, column: Array, wanted: Array | bool) -> Array:
    """Linear interpolation between fractional indices."""
    rows, columns = table.shape
    i, j = jnp.clip(row.astype(jnp.int32), 0, rows - 2), jnp.clip(column.astype(jnp.int32), 0, columns - 2)
    a, b, c, d = (entries(table.ravel(), i * columns + j + k, wanted) for k in (0, 1, columns, columns + 1))
    s, t = row - i, column - j
    return (1 - s) * (a + t * (b - a)) + s * (c + t * (d - c))


def stencil(place: Any, first: Any, last: Any, cell: Any = None) -> tuple[list, list]:
    """Four nodes within `first` and `last`, around a fractional index or a `cell`, with their weights."""
    i = xp.clip(place.astype(np.int32) if cell is None else cell, first + 1, last - 2)
    t = place - i
    inner, outer = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    return [i - 1, i, i + 1, i + 2], [inner * (2 - t), outer * (t - 1), -outer * t, inner * (t + 1)]


def polynomial_matrix(nodes: np.ndarray, points: np.ndarray, derivative: int = 0) -> np.ndarray:
    """From values on the nodes to values or slopes at the points, by polynomials through the nine nearest."""
    size, matrix = 9, np.zeros((points.size, nodes.size))
    near = np.clip(np.searchsorted(nodes, points) - size // 2, 0, nodes.size - size)[:, None] + np.arange(
        size
    )
    width = np.ptp(nodes[near], axis=1)[:, None]
    powers = ((nodes[near] - points[:, None]) / width)[..., None] ** np.arange(size)
    np.put_along_axis(matrix, near, np.linalg.inv(powers)[:, derivative] / width**derivative, 1)
    return matrix


def bicubic(
    table: Float[Array, "rows columns fields"], row: Array, column: Array, first_row: Array, last_row: Array
) -> Float[Array, "... fields"]:
    """Cubic interpolation between fractional indices, from the rows within given limits."""
    columns, flat = table.shape[1], table.reshape(-1, table.shape[2])
    (rows, down), (across, along) = stencil(row, first_row, last_row), stencil(column, 0, columns - 1)
    patch = flat[
        (rows[0] * columns + across[0])[..., None] + (np.arange(4)[:, None] * columns + np.arange(4)).ravel()
    ]
    weights = (jnp.stack(down, -1)[..., :, None] * jnp.stack(along, -1)[..., None, :]).reshape(
        *patch.shape[:-1], 1
    )
    return (weights * patch).sum(-2)
