"""The levels of a nest, each adapted for every point of those outside it."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...core import any_member
from ..adaptive.bisection import Partition
from ..adaptive.survey import Survey, wide_table
from ..components import from_components, real_components
from ..panels import panels, rising_edges
from ..problem import Bounds, Direction, Problem
from ..rules import Rule
from ..stages import Values, read
from ..summation import Budget
from .intervals import NODES, Estimate
from .line import Line, Room, integrate
from .motion import Path, derivatives_at
from .sides import Side

_ROUNDS = 3


class Guide(NamedTuple):
    """What the searches for a product rule have found: the scales of tails, and where features are narrow."""

    found: Survey
    partition: Partition


class Goal(NamedTuple):
    """An error within `atol`, or `rtol` of the value, or `floor` of ∫|f|, in so many `evaluations`."""

    rtol: float
    atol: float
    floor: float
    evaluations: float


@functools.partial(jax.jit, static_argnames=("budget", "goal"))
def iterate(
    problem: Problem,
    guide: Guide,
    directions: tuple[Direction, ...],
    wanted: Bool[Array, ""],
    budget: Budget,
    goal: Goal,
) -> tuple[Estimate, Bool[Array, " components"], Float[Array, " levels"]]:
    """The `real_components` of the integral, which have met the goal, and the most nodes on each level.

    Each of `directions` appends the derivatives, along it, of all the components so far.
    """
    stages, depth = problem.stages, len(problem.levels)
    shapes = jax.eval_shape(lambda: stages.at(problem.constants, [jnp.zeros((), problem.dtype)] * depth))
    own = jax.eval_shape(real_components, shapes).size
    rooms = [_room(problem, k, own, len(directions), budget) for k in range(depth)]
    eps = float(np.finfo(problem.dtype).eps)

    def scale(size: Array) -> Array:
        """A derivative may be zero but for rounding, so it is also held against the integral itself."""
        return jnp.maximum(size + 1e-3 * jnp.tile(size[:own], 1 << len(directions)), 1e-290)

    def level(
        k: int, aim: Array, values: Values, path: Path, wanted: Array, evaluations: Array
    ) -> tuple[Estimate, Array]:
        if k == depth:
            f = (
                derivatives_at(problem, path, directions)
                if directions
                else real_components(read(stages.outputs[k], values))
            )
            return Estimate(f, jnp.abs(f), jnp.zeros_like(f)), jnp.ones(1)

        def integrand(x: Array, both: Side, wanted: Array, evaluations: Array) -> tuple[Estimate, Array]:
            def at(node: tuple[Array, Side]) -> tuple[Estimate, Array]:
                return level(
                    k + 1, aim / 8, stages.enter(k, values, node[0]), (*path, node), wanted, evaluations
                )

            points = x.ravel(), jax.tree.map(lambda field: field.repeat(NODES), both)
            f, cost = jax.vmap(at)(points) if _together(problem, rooms, k, budget) else lax.map(at, points)
            return jax.tree.map(lambda part: part.reshape(2, NODES, -1), f), cost.max(0)

        bounds = read(stages.outputs[k], values)
        line, sign = _line(problem, guide, k, values)
        found, cost = integrate(
            integrand, line, rooms[k], lambda size: jnp.maximum(aim, eps) * scale(size), wanted, evaluations
        )
        bad = jnp.isnan(bounds.lower) | jnp.isnan(bounds.upper) | jnp.isnan(bounds.breakpoints).any()
        error = jnp.where(bad | ~bounds.map.valid(), np.inf, found.error)
        return Estimate(sign * found.value, found.size, error), cost

    @jax.vmap
    def moduli(vector: Array) -> Array:
        return real_components(jax.tree.map(_modulus, from_components(vector, shapes)))

    def tolerance(found: Estimate) -> Array:
        value, size = (moduli(part.reshape(-1, own)).ravel() for part in found[:2])
        asked, size = jnp.maximum(goal.atol / np.sqrt(2), goal.rtol * value), scale(size)
        # However loose the tolerance, an integral that diverges slowly must not pass.
        return jnp.minimum(jnp.maximum(asked, goal.floor * size), 1e-3 * size)

    def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
        """The aim is relative to ∫|f|. It is lowered if the value turns out to cancel."""
        count, again, aim, *old = state
        new = level(0, aim, stages.start(problem.constants), (), again, goal.evaluations - old[1][0])
        found, cost = jax.tree.map(functools.partial(jnp.where, again), new, tuple(old))
        excess = (found.error / tolerance(found)).max()
        again &= (excess > 1) & (aim > eps) & (found.error <= 1e3 * aim * scale(found.size)).all()
        return count + 1, again & (count + 1 < _ROUNDS), aim / (30 * excess), found, cost

    aim = min(goal.rtol or 1e-8, 1e-6) / 30
    nothing = Estimate(*jnp.zeros((3, rooms[0].components))), jnp.zeros(depth + 1)
    start = jnp.asarray(0), wanted, jnp.asarray(aim, float), *nothing
    *_, found, cost = lax.while_loop(lambda state: any_member(state[1]), attempt, start)
    return found, found.error <= tolerance(found), cost[1:]


def _modulus(x: Array) -> Array:
    """In both parts of a complex number, which share one tolerance."""
    return jnp.abs(x) * (1 + 1j) / np.sqrt(2) if jnp.iscomplexobj(x) else jnp.abs(x)


def _room(problem: Problem, k: int, own: int, order: int, budget: Budget) -> Room:
    depth, components = len(problem.levels), own << order
    intervals, singular_points, pieces = (640, 8, 16) if depth == 1 else (224, 3, 1)
    intervals = (
        int(np.clip(budget.memory // _bytes(components), 192, intervals)) + 8 * problem.levels[k].panels
    )
    return Room(intervals, singular_points, pieces, components, order, depth - 1 - k, problem.dtype)


def _bytes(components: int) -> int:
    """For one interval, with the copies that the loops make."""
    return 24 * (6 + 4 * components)


def _together(problem: Problem, rooms: Sequence[Room], k: int, budget: Budget) -> bool:
    """Whether the nodes of level k, with all the levels inside it, fit in one block."""
    memory = inner = 0
    for room, stage in zip(rooms[k:][::-1], problem.stages.sizes[::-1], strict=False):
        memory = 2 * NODES * (memory + 2 * stage + 64 * room.components)
        inner, memory = memory, memory + room.intervals * _bytes(room.components)
    points = (2 * NODES) ** (len(rooms) - k)
    return points <= max(budget.points, 2 * NODES) and inner <= budget.memory


def _line(problem: Problem, guide: Guide, k: int, values: Values) -> tuple[Line, Array]:
    """Level k, and the sign of its integral."""
    bounds = read(problem.stages.outputs[k], values)
    edges, sign = rising_edges(bounds)
    edges = edges.astype(float)
    size = jnp.where(jnp.isinf(edges), 0, jnp.abs(edges))
    median, further = guide.found.reaches[k, 0], guide.found.reaches[k, 1]
    scale = jnp.where(further < 1e4 * median, median, 1.0)  # a slow tail has no scale
    blurs, cut_off = np.finfo(problem.dtype).eps * size, _is_cut_off(problem, k, values, scale)
    return Line(edges, blurs, scale, cut_off, *_marks(problem, guide, k, bounds)), sign


def _is_cut_off(problem: Problem, k: int, values: Values, scale: Array) -> Array:
    """Whether a comparison on this level or an inner one changes its outcome far out on a tail."""
    stages, levels = problem.stages, range(k, len(problem.levels))
    if not (problem.levels[k].can_be_infinite and any(map(stages.has_switches, levels))):
        return jnp.asarray(False)

    def signs(x: Array) -> Array:
        known, gaps = values, []
        for level in levels:
            gaps += [stages.switches(level, known, x)] if stages.has_switches(level) else []
            known, x = stages.enter(level, known, x), jnp.ones_like(x)
        return jnp.sign(jnp.concatenate(gaps))

    distances = jnp.stack([1e9 * scale, np.finfo(problem.dtype).max ** 0.45]).astype(problem.dtype)
    near, far = jax.vmap(jax.vmap(signs))(jnp.stack([distances, -distances], 1))
    return (near * far < 0).any()


def _marks(problem: Problem, guide: Guide, k: int, bounds: Bounds) -> tuple[Array, Array]:
    """The middles of the partition's intervals that are narrower than their neighbours, and their widths.

    In a nest most come from kinks that lie elsewhere at other outer points, so only a few are followed.
    """
    count, narrowest = (12, 1e-7) if len(problem.levels) == 1 else (2, 2e-3)
    edges = guide.partition.edges[k]
    widths = jnp.diff(edges)
    least = (widths[1:-1] > 0) & (widths[1:-1] < widths[:-2]) & (widths[1:-1] <= widths[2:])
    chosen = least & (jnp.cumsum(least) == np.arange(1, count + 1)[:, None])
    width = chosen @ widths[1:-1]
    middle = jnp.where(width > 0, chosen @ edges[1:-2] + width / 2, 0.5)
    rule = Rule(middle, jnp.where(width > 0, jnp.maximum(4 * width, narrowest), np.inf))
    table = jax.tree.map(lambda x: x.astype(problem.dtype), wide_table(problem, guide.found, k, rule))
    laid = panels(problem.levels[k], bounds, table)
    widths = jnp.abs(laid.weights * laid.spans[:, None])
    return laid.x.ravel(), jnp.where(widths > 0, widths, np.inf).ravel()
