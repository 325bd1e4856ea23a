"""One level of a nest, by bisecting the interval with the largest error.

An interval at the end of a side is not halved, but gives up shells. A singular point inside a panel becomes
an edge, and the level starts again. The integrand is called in one place only, since it holds the inner
levels and is compiled for each such place.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...core import any_member
from .extrapolation import limit
from .intervals import NODES, Estimate, Outcome, apply_rule, nodes, remainder
from .sides import SHELLS, Side, sides

Integrand = Callable[[Array, Side, Array, Array], tuple[Estimate, Array]]
"""Of the nodes of two intervals, their sides, whether they are wanted, and the evaluations allowed for each.

It also returns the `cost` of the dearest node.
"""

_UNOPENED = -1.0  # in place of the first shell, for a panel that has not been looked at


class Line(NamedTuple):
    """A level at given outer variables.

    Attributes:
        edges: The limits and breakpoints, rising.
        blurs: Their rounding.
        scale: Of an infinite panel.
        cut_off: Whether a comparison in the integrand changes its outcome far out on a tail.
        marks: Places where the integrand is known to have narrow features.
        widths: An interval that holds a mark is cut down to this.
    """

    edges: Float[Array, " edges"]
    blurs: Float[Array, " edges"]
    scale: Float[Array, ""]
    cut_off: Bool[Array, ""]
    marks: Float[Array, " marks"]
    widths: Float[Array, " marks"]


class Room(NamedTuple):
    """What fixes the sizes of a level's arrays.

    Attributes:
        intervals: The most that there may be.
        singular_points: The most that may become edges.
        pieces: The finite range is cut at least so finely.
        components: Of the integrand.
        order: Of the derivatives among them. The second half are those of the first.
    """

    intervals: int
    singular_points: int
    pieces: int
    components: int
    order: int
    inner_levels: int
    dtype: np.dtype


class _Place(NamedTuple):
    """Of an interval. `stalls` counts the halvings in a row that did not reduce its error."""

    side: Array
    first: Array
    last: Array
    stalls: Array
    point: Array  # NaN unless it is singular
    blur: Array


class _Store(NamedTuple):
    """`cost` holds the evaluations of the integrand, and then the most nodes on each level from this one."""

    used: Array
    places: Float[Array, "intervals fields"]
    estimate: Estimate
    reducible: Float[Array, "intervals components"]
    cost: Float[Array, " costs"]


class _Halves(NamedTuple):
    """The two intervals that replace one, and the `cost` of their dearest node."""

    row: Float[Array, " 2"]
    side: Side
    first: Float[Array, " 2"]
    last: Float[Array, " 2"]
    x: Float[Array, "2 nodes"]
    found: Outcome
    cost: Float[Array, " inner_costs"]


def integrate(
    integrand: Integrand,
    line: Line,
    room: Room,
    allowed: Callable[[Array], Array],
    wanted: Bool[Array, ""],
    evaluations: Array,
) -> tuple[Estimate, Array]:
    """The integral and its cost.

    Args:
        integrand: Which may hold inner levels.
        line: The level.
        room: For its intervals.
        allowed: The error to aim at in each component, given the integrals of their absolute values.
        wanted: If not, nothing is done. Members of a batch wait for each other.
        evaluations: After this many the result is returned as it is.
    """
    spare, given = room.singular_points, len(line.edges)
    # A line with no finite edge is cut at zero.
    filler = jnp.where(jnp.isinf(line.edges).all() & (line.edges[0] < line.edges[-1]), 0, line.edges[0])
    edges, blurs = jnp.append(line.edges, jnp.full(spare, filler)), jnp.pad(line.blurs, (0, spare))

    def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
        again, free, edges, blurs, _, old = state
        table, exists = sides(edges, blurs, line.scale, room.dtype)
        store = jax.tree.map(functools.partial(jnp.where, again), _opened(exists, room, old.cost), old)

        def choose(store: _Store) -> tuple[Array, Array, Array]:
            """The worst interval, whether to divide it, and whether it has come down to a singular point."""
            excess = (store.reducible / allowed(store.estimate.size.sum(0))).max(1)
            worst = jnp.argmax(excess)
            affordable = (store.used < room.intervals - 2) & (store.cost[0] < evaluations)
            more = again & affordable & (excess.sum() > 1)
            singular = ~jnp.isnan(_Place(*store.places[worst]).point)
            return worst, more & ~singular, more & singular

        def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
            store, (worst, going, _) = state
            halves = _evaluate(integrand, line, table, store, worst, room, going, evaluations)
            forced = _too_wide(halves, line, room) | _jumps(halves, room, store, allowed)
            store = _replace(store, worst, halves, forced, going)
            return store, choose(store)

        start = store, (jnp.argmax(exists), again & exists.any(), jnp.asarray(False))
        store, (worst, _, stuck) = lax.while_loop(lambda state: any_member(state[1][1]), step, start)
        place, again = _Place(*store.places[worst]), stuck & (free > given)
        new = again & (np.arange(len(edges)) == free - 1)
        edges, blurs = jnp.where(new, place.point, edges), jnp.where(new, place.blur, blurs)
        return again, free - again, edges, blurs, table, store

    nothing = _opened(jnp.zeros(len(edges), bool), room, jnp.zeros(room.inner_levels + 2))
    table = jnp.zeros((2 * len(edges), len(Side._fields)))
    start = wanted, jnp.asarray(len(edges)), edges, blurs, table, nothing
    *_, table, store = lax.while_loop(lambda state: any_member(state[0]), attempt, start)
    return _total(table, store, allowed, room.order), store.cost


def _opened(exists: Array, room: Room, cost: Array) -> _Store:
    """One entry for each panel, whose division gives its two sides."""
    exists, zeros = jnp.pad(exists, (0, room.intervals - len(exists))), np.zeros(room.intervals)
    places = _Place(2.0 * np.arange(room.intervals), zeros + _UNOPENED, zeros, zeros, zeros + np.nan, zeros)  # pyright: ignore
    nothing = jnp.zeros((room.intervals, room.components))
    unknown = nothing + jnp.where(exists, np.inf, 0)[:, None]
    count = jnp.where(exists, np.arange(room.intervals) + 1, 0).max()
    return _Store(count, jnp.stack(places, 1), Estimate(nothing, nothing, unknown), unknown, cost)


def _evaluate(
    integrand: Integrand,
    line: Line,
    table: Array,
    store: _Store,
    worst: Array,
    room: Room,
    going: Array,
    evaluations: Array,
) -> _Halves:
    """A side's end gives up one shell at a time, twice. If the rule still fails on it, it gives up two."""
    parent = _Place(*store.places[worst])
    opening, at_end = parent.first == _UNOPENED, jnp.isinf(parent.last)
    middle = jnp.where(at_end, parent.first + 1, (parent.first + parent.last) / 2)
    first = jnp.where(opening, 0, jnp.stack([parent.first, middle]))
    end = jnp.where(at_end & (parent.first >= 2), middle + 1, parent.last)
    last, index = jnp.where(opening, np.inf, jnp.stack([middle, end])), parent.side + opening * np.arange(2)
    side = Side(*table[index.astype(int)].T)
    laid = jax.vmap(functools.partial(nodes, dtype=room.dtype))(side, first, last)
    f, cost = integrand(laid.x, side, going, (evaluations - store.cost[0]) / (2 * NODES))
    found = jax.vmap(functools.partial(apply_rule, cut_off=line.cut_off))(side, first, last, laid, f)
    return _Halves(index, side, first, last, laid.x, found, cost)


def _too_wide(halves: _Halves, line: Line, room: Room) -> Bool[Array, " 2"]:
    """Whether a narrow peak could hide between the nodes."""
    low, high = jnp.minimum(halves.x[:, :1], halves.x[:, -1:]), jnp.maximum(halves.x[:, :1], halves.x[:, -1:])
    wide = ((low <= line.marks) & (line.marks <= high) & (high - low > line.widths)).any(1)
    if room.pieces > 1:
        finite = jnp.where(jnp.isinf(line.edges), np.nan, line.edges)
        widest = 1.01 * (jnp.nanmax(finite) - jnp.nanmin(finite)) / room.pieces
        wide |= (halves.side.inverse_length != 0) & (high - low > widest)[:, 0]
    return wide & (halves.side.shells > 0) & ~halves.found.singular & halves.found.defined


def _jumps(halves: _Halves, room: Room, store: _Store, allowed: Callable[[Array], Array]) -> Any:
    """Whether there is one whose motion a derivative needs. Close to an end it may be mere rounding."""
    if not room.order:
        return False
    high = halves.found.jump > 100 * allowed(store.estimate.size.sum(0))
    return high[:, : room.components // 2].any(1) & (halves.first < 12)


def _replace(store: _Store, worst: Array, halves: _Halves, forced: Array, going: Array) -> _Store:
    """If `going`, stores the halves. After two shells, the side's end is estimated from them as a third."""
    parent, was, room = _Place(*store.places[worst]), store.reducible[worst], len(store.places)
    index, side, first, last, _, found, inner = halves
    at_end, (value, size, error) = jnp.isinf(parent.last), found.estimate
    descending, side = at_end & (parent.first >= 2), jax.tree.map(lambda x: x[0], side)

    # Noise in the integrand falls in neither half. Far from an end, so would oscillations not yet resolved.
    quiet = (parent.first >= 7) | (was < 1e-7 * size.sum(0))
    stalled = ~at_end & (quiet & (8 * found.reducible > was).all(0) | (was == 0)).all()
    stalls = jnp.where(stalled, parent.stalls + 1, 0)
    reducible = jnp.where(forced[:, None], np.inf, jnp.where(stalls < 2, found.reducible, 0))
    error = jnp.where(found.singular[:, None], 100 * error, error)

    # What the rule once saw at the very end, such as a thin layer, keeps the descent going.
    rest = jnp.where(jnp.isfinite(error).all(), remainder(*size), np.inf)
    seen = was * jnp.exp(side.depth(first[0]) - side.depth(last[1]))
    deeper = jnp.where(descending & found.defined.all() & (last[1] < side.shells), jnp.maximum(rest, seen), 0)

    point, nothing = jnp.where(found.singular, found.point, np.nan), jnp.zeros_like(was)
    places = jnp.stack(_Place(index, first, last, jnp.full(2, stalls), point, found.blur), 1)
    end = jnp.array([parent.side, last[1], np.inf, 0, np.nan, 0])
    rows = jnp.array([worst, store.used, jnp.where(descending, store.used + 1, room)])

    def put(old: Array, two: Array, third: Array) -> Array:
        return old.at[jnp.where(going, rows, room)].set(jnp.concatenate([two, third[None]]), mode="drop")

    thirds = Estimate(nothing, nothing, jnp.maximum(rest, deeper))
    estimate = jax.tree.map(put, store.estimate, Estimate(value, size, error), thirds)
    hopeless = (~found.defined & (last <= 2)).any()
    count = jnp.where(going & hopeless, room, store.used + going * (1 + descending))
    own = store.cost[:2] + 2 * NODES * jnp.array([inner[0], 1])
    cost = jnp.where(going, jnp.concatenate([own, jnp.maximum(store.cost[2:], inner[1:])]), store.cost)
    return _Store(
        count, put(store.places, places, end), estimate, put(store.reducible, reducible, deeper), cost
    )


def _total(table: Array, store: _Store, allowed: Callable[[Array], Array], order: int) -> Estimate:
    """The sum of all intervals. If its error is too large, each side with many shells is extrapolated."""
    places, aim = _Place(*store.places.T), allowed(store.estimate.size.sum(0))
    finished = (store.reducible < np.inf).all()  # or else an interval may hide anything
    needed = finished & (store.estimate.error.sum(0) > aim).any()

    def extrapolate(state: tuple[Array, Array]) -> tuple[Array, Array]:
        ends, parts = state
        end = jnp.argmax(ends)
        mine = (places.side == places.side[end]) & (places.first != _UNOPENED)
        shell = jnp.where(mine & jnp.isfinite(places.last), places.first, SHELLS).astype(int)
        shells = Estimate(*jax.ops.segment_sum(parts, shell, SHELLS).transpose(1, 2, 0))
        side = Side(*table[places.side[end].astype(int)])
        found = jax.vmap(limit, (None, 0, None, 0, None))(side, shells, places.first[end], aim, order)
        better = ends[end] & (found.error < jnp.where(mine[:, None], parts[:, 2], 0).sum(0))
        is_end = np.arange(len(ends)) == end
        replaced = jnp.where(is_end[:, None, None], jnp.stack(found), 0)
        return ends & ~is_end, jnp.where(mine[:, None, None] & better, replaced, parts)

    start = needed & jnp.isinf(places.last) & (places.first >= 4), jnp.stack(store.estimate, axis=1)
    _, parts = lax.while_loop(lambda state: any_member(state[0].any()), extrapolate, start)
    value, size, error = parts.sum(0)
    return Estimate(value, size, jnp.where(finished, error, np.inf))
