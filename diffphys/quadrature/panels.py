"""The nodes of one level, on the panels between its limits and breakpoints."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..core import nan_where
from .problem import Bounds, Level
from .rules import Table

_FEW = 4  # breakpoints that are cheaper to sort by comparisons written out


class Panels(NamedTuple):
    """The integral is Σ spans · Σ weights · f(x). An empty panel has no span, but its weights remain."""

    x: Float[Array, "panels n"]
    weights: Float[Array, "panels n"]
    spans: Float[Array, " panels"]
    infinite: Bool[Array, " panels"]


def _ordered(a: Array, b: Array) -> tuple[Array, Array]:
    swap = b < a
    return jnp.where(swap, b, a), jnp.where(swap, a, b)


def _edges(lower: Array, upper: Array, breakpoints: Array) -> Array:
    """Rising edges. A breakpoint that ties with another edge takes its derivative too."""
    inside = jnp.where(breakpoints > lower, jnp.where(breakpoints < upper, breakpoints, upper), lower)
    if inside.size > _FEW:
        inside = jnp.sort(inside)
        inside = inside[jnp.searchsorted(inside, inside)]
    elif inside.size > 1:
        points = list(inside)
        for last in range(1, len(points)):
            for i in reversed(range(last)):
                points[i], points[i + 1] = _ordered(points[i], points[i + 1])
        for i in range(1, len(points)):
            points[i] = jnp.where(points[i] == points[i - 1], points[i - 1], points[i])
        inside = jnp.stack(points)
    return jnp.concatenate([lower[None], inside, upper[None]])


def rising_edges(bounds: Bounds) -> tuple[Float[Array, " edges"], Float[Array, ""]]:
    """The edges of the panels, and −1 if the limits are reversed."""
    edges = _edges(*_ordered(bounds.lower, bounds.upper), bounds.breakpoints)
    return edges, jnp.where(bounds.upper < bounds.lower, -1, 1).astype(edges.dtype)


def panels(level: Level, bounds: Bounds, table: Table) -> Panels:
    lower, upper, breakpoints, map_ = bounds
    if level.panels == 1 and not level.can_be_infinite:
        edges, sign = jnp.stack([lower, upper]), 1  # the span has the sign
    else:
        edges, sign = rising_edges(bounds)
    endless = jnp.isinf(edges) if level.can_be_infinite else jnp.zeros(edges.shape, bool)
    y = map_.to_y(edges)
    if level.can_be_infinite:
        y = jnp.where(endless, 0, map_.to_y(jnp.where(endless, 0, edges)))
    start, end, down, up = y[:-1], y[1:], endless[:-1], endless[1:]
    spans, empty = end - start, edges[:-1] == edges[1:]
    if level.can_be_infinite:
        down, up = down & ~empty, up & ~empty
        spans = jnp.where(down | up, 1, spans)
    infinite = down | up
    if level.panels > 1:
        # An empty panel borrows the nodes of the first that is not, since f may be undefined on an edge.
        first = ~empty & (edges[:-1] == edges[0])
        start, end, down, up = (
            jnp.where(empty & first.any(), jnp.sum(jnp.where(first, side, 0)).astype(side.dtype), side)
            for side in (start, end, down, up)
        )

    start, end, down, up = (side[:, None] for side in (start, end, down, up))
    y = start + (end - start) * table.finite.nodes
    weights = jnp.broadcast_to(table.finite.weights, y.shape)
    if table.upward and table.downward and table.whole_line:
        kinds = [down & up, up, down]
        places = table.whole_line.nodes, start + table.upward.nodes, end - table.downward.nodes
        factors = table.whole_line.weights, table.upward.weights, table.downward.weights
        for kind, place, factor in zip(kinds[::-1], places[::-1], factors[::-1], strict=True):
            y, weights = jnp.where(kind, place, y), jnp.where(kind, factor, weights)
    x, slope = map_.to_x(y)
    if level.panels > 1 or level.can_be_infinite or map_.positive():
        bad = jnp.isnan(lower) | jnp.isnan(upper) | jnp.isnan(breakpoints).any() | ~map_.valid()
        spans = nan_where(bad, sign * spans)
    return Panels(x, weights if slope is None else weights * slope, spans, infinite)
