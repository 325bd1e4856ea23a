"""One attempt at an integral: its sums by four rules, its error, and whether that is small enough."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Inexact

from ..core import Status, any_member, first_failure, nan_where
from .adaptive.cells import Cells, cell_sums, product_rule
from .adaptive.peaks import find_peaks
from .adaptive.survey import Survey, table
from .integral import Integral
from .problem import Direction, Problem
from .rules import Table, equally_long
from .summation import Budget, total, totals

Points = tuple[int, ...]
Tolerance = tuple[float, float]  # rtol and atol

_REFINED, _REFUSED = 1e-3, 1e-2  # without a tolerance, a larger estimated error is refined, or fails
_MARGIN = 10  # on the estimated error of a rough integrand, if it is to meet a tolerance
_BRIEF = 3e7  # evaluations that take less time than their compilation


def evaluations(problem: Problem, points: Points) -> int:
    """The nodes of a product rule on all the panels."""
    return math.prod(level.panels * n for level, n in zip(problem.levels, points, strict=True))


def may_have_kinks(problem: Problem) -> bool:
    """Whether the integrand has branches, in a nest shallow enough for iterated quadrature to be a check."""
    depth = len(problem.levels)
    return depth < 3 and any(map(problem.stages.has_switches, range(depth)))


@functools.partial(jax.jit, static_argnames=("points", "budget", "goal"))
def by_rule(
    problem: Problem,
    found: Survey,
    points: Points,
    budget: Budget,
    goal: Tolerance | Literal["digit", "finite"],
) -> Integral:
    """The integral by one rule. Its value does not depend on the other three, and so keeps its speed.

    Args:
        problem: The integrand and its region.
        found: The survey that chose the kind of rule for each level.
        points: In a panel of each level.
        budget: For the memory.
        goal: What the status demands: a tolerance, one certain digit, or only a finite value.
    """
    found, fixed = lax.stop_gradient((found, problem))
    lengths = _lengths(points)
    first, *others = _tables(fixed, found, lengths)
    value = total(problem, first, budget)
    rest, (magnitude, volume) = _compare(fixed, others, budget, evaluations(problem, points) <= _BRIEF)
    sums = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), lax.stop_gradient(value), rest)
    reached = jnp.asarray(True) if isinstance(goal, str) else _within(sums, magnitude, volume, goal)
    if goal == "digit":
        search = functools.partial(find_peaks, fixed, found, budget)
        blank = _everywhere(lambda size: size == 0, magnitude)
        missed = blank & lax.cond(any_member(blank), lambda: search()[0], lambda: False)
        reached = _meaningful(sums, magnitude, 0.5, 1e-3) & ~missed
    if isinstance(goal, str):
        value = nan_where(~_everywhere(jnp.isfinite, value), value)
    return _integral(value, sums, magnitude, reached, jnp.array(lengths))


@functools.partial(jax.jit, static_argnames=("points", "budget"))
def by_rule_on_demand(
    problem: Problem, found: Survey, points: Points, budget: Budget, compare: Bool[Array, ""]
) -> Integral:
    """`by_rule` for a finite value and no derivative, with one sum compiled for all four rules.

    Unless `compare`, only the first is summed, and the error means nothing. The rounding in the error is that
    of an integrand of one sign.
    """
    lengths = _lengths(points)
    rules = _padded_stack(_tables(problem, found, lengths))
    by_row = jax.jit(lambda i: total(problem, jax.tree.map(lambda x: x[i], rules), budget))

    def add_row(i: Array, rows: Any) -> Any:
        return jax.tree.map(lambda all_rows, row: all_rows.at[i].set(row), rows, by_row(i))

    empty = jax.tree.map(lambda x: jnp.zeros((4, *x.shape), x.dtype), by_row.eval_shape(np.int32(0)))
    sums = lax.fori_loop(np.int32(0), jnp.where(compare, 4, 1).astype(np.int32), add_row, empty)
    value = jax.tree.map(lambda x: x[0], sums)
    value, magnitude = nan_where(~_everywhere(jnp.isfinite, value), value), jax.tree.map(jnp.abs, value)
    return _integral(value, sums, magnitude, jnp.asarray(True), jnp.array(lengths))


class Attempt(NamedTuple):
    """An integral without derivatives, and the cells of its last sum.

    Attributes:
        final: Whether no other method is worth trying.
        rough: Whether the rules converge slowly, as they do at a singularity or a kink.
    """

    integral: Integral
    cells: Cells
    final: Bool[Array, ""]
    rough: Bool[Array, ""]


class Effort(NamedTuple):
    """How far one rule is taken.

    Attributes:
        cuts: How often all cells may be cut again while the value is uncertain.
        most: More cells than this are a failure.
        most_if_rough: The same for a rough integrand, if iterated quadrature follows.
    """

    cuts: int
    most: int
    most_if_rough: int | None


@functools.partial(jax.jit, static_argnames=("points", "budget", "tolerance", "effort"))
def by_cells(
    problem: Problem,
    cells: Cells,
    rough: Bool[Array, ""],
    direction: Direction | None,
    points: Points,
    budget: Budget,
    tolerance: Tolerance | None,
    effort: Effort,
) -> Attempt:
    """The integral by a rule on each cell.

    Args:
        problem: The integrand and its region.
        cells: Into which bisection has cut the region.
        rough: Whether the integrand is already known to be.
        direction: If given, the derivative along it must converge too.
        points: In a cell, for each level.
        budget: For the memory.
        tolerance: If there is one.
        effort: The limits on the cells.
    """

    def room(rough: Array) -> Array:
        return jnp.where(rough, effort.most_if_rough or effort.most, effort.most)

    rough &= effort.most_if_rough is not None
    fits, given = cells.size <= room(rough), cells.partition
    unresolved = given.unresolved | ~fits
    cells = cells._replace(partition=given.keeping(fits)._replace(unresolved=unresolved))
    lengths, depth = _lengths(points), len(points)
    longest, growth = tuple(map(max, *lengths)), max(2, 5 - depth)
    each = (product_rule(problem, cells.found, rule, longest, i > 0) for i, rule in enumerate(lengths))
    stacked = jax.tree.map(_stacked, *each)

    def finer(state: tuple[Any, ...]) -> tuple[Any, ...]:
        parts, rough = jnp.maximum(1, growth * state[0]), state[1]

        def summed(problem: Problem) -> Any:
            return cell_sums(problem, cells._replace(parts=parts), stacked, budget)

        found, slopes = (summed(problem), None) if direction is None else problem.along(direction, summed)
        sums, (magnitude, volume) = found
        if tolerance is None:
            certain = _meaningful(sums, magnitude, _REFINED, 1e-10 if depth < 3 else 1e-6)
            return parts, rough, certain & ~unresolved, sums, magnitude
        if effort.most_if_rough:
            rough = ~fits | ~_everywhere(_converges_fast, sums, magnitude)
        certain = _within(sums, magnitude, volume, tolerance, jnp.where(rough, _MARGIN, 1))
        if slopes is not None:
            certain &= _everywhere(functools.partial(_slope_within, tolerance), slopes[0], magnitude)
            if may_have_kinks(problem):
                # The rules do not see the motion of a jump, and are even exact if it lies between two cells.
                rough |= cells._replace(parts=parts).size > 1
                certain &= ~rough
            rough |= ~certain & ~_everywhere(_converges_fast, slopes[0], magnitude)
        return parts, rough, certain & ~unresolved, sums, magnitude

    def uncertain(state: tuple[Any, ...]) -> Array:
        parts, rough, certain, sums, _ = state
        allowed = (parts < growth**effort.cuts) & (cells._replace(parts=growth * parts).size <= room(rough))
        allowed &= ~unresolved & _everywhere(lambda each: jnp.isfinite(each[0]), sums)
        return (parts == 0) | allowed & ~certain

    state = 0 * cells.parts, rough
    if effort.cuts:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(finer, state)[2:])
        parts, rough, certain, sums, magnitude = lax.while_loop(uncertain, finer, (*state, *nothing))
    else:
        parts, rough, certain, sums, magnitude = finer(state)
    cells = cells._replace(parts=parts)
    reached = certain if tolerance else _meaningful(sums, magnitude, _REFUSED, 1e-6) & ~unresolved
    value, points = jax.tree.map(lambda each: each[0], sums), cells.shape * np.array(lengths)  # pyright: ignore
    integral = _integral(value, sums, magnitude, reached, points, jnp.where(rough & reached, _MARGIN, 1))
    return Attempt(integral, cells, certain & integral.ok, rough)


def _lengths(points: Points) -> list[Points]:
    """The points of the rule, and of the three with which it is compared."""
    return [points, *zip(*map(comparisons, points), strict=True)]


def _stacked(*arrays: Array) -> Array:
    return jnp.stack(arrays)


def _tables(problem: Problem, found: Survey, lengths: list[Points]) -> list[list[Table]]:
    return [
        [table(problem, found, k, n, off_centre=i > 0) for k, n in enumerate(rule)]
        for i, rule in enumerate(lengths)
    ]


def _padded_stack(rules: list[list[Table]]) -> tuple[Table, ...]:
    """For each level, the tables of all rules along a first axis."""
    return jax.tree.map(_stacked, *zip(*map(equally_long, zip(*rules, strict=True)), strict=True))


def _compare(problem: Problem, rules: list[list[Table]], budget: Budget, together: bool) -> tuple[Any, Any]:
    """The sums by several rules, and their magnitudes. `together` pads the rules, and compiles one sum."""
    if together:
        return totals(problem, lambda tables: tables, _padded_stack(rules), budget)
    last, magnitude = total(problem, rules[-1], budget, magnitude=True)
    return jax.tree.map(_stacked, *(total(problem, tables, budget) for tables in rules[:-1]), last), magnitude


def _integral(
    value: Any, sums: Any, magnitude: Any, reached: Array, points: Any, margin: Any = 1
) -> Integral:
    failures = {Status.NOT_FINITE: ~_everywhere(jnp.isfinite, value), Status.NOT_CONVERGED: ~reached}
    error = jax.tree.map(lambda *pair: margin * estimate(*pair), sums, magnitude)
    return Integral(value, error, first_failure(failures), sums, points.astype(jnp.int32))


def _meaningful(sums: Any, magnitude: Any, rtol: float, floor: float) -> Bool[Array, ""]:
    return _everywhere(functools.partial(meaningful, rtol=rtol, floor=floor), sums, magnitude)


def _within(
    sums: Any, magnitude: Any, volume: Array, tolerance: Tolerance, margin: Any = 1
) -> Bool[Array, ""]:
    rtol, atol = tolerance
    # Rules that agree on zero may all have missed a peak, so only an empty region has a certain zero.
    unseen = (atol == 0) & (volume > 0) & _everywhere(lambda size: size == 0, magnitude)
    return ~unseen & _everywhere(
        lambda s, size: margin * estimate(s, size) <= jnp.maximum(atol, rtol * jnp.abs(s[0])), sums, magnitude
    )


def _converges_fast(sums: Inexact[Array, "4 ..."], magnitude: Array) -> Bool[Array, "..."]:
    near, short, shortest = jnp.abs(sums[1:] - sums[0])
    rounding = 1e3 * jnp.finfo(magnitude.dtype).eps * jnp.maximum(magnitude, jnp.abs(sums[0]))
    return (short <= rounding) | (1e3 * near < short) | (30 * short < shortest) & (10 * near < short)


def _slope_within(tolerance: Tolerance, slopes: Array, magnitude: Array) -> Bool[Array, "..."]:
    """A derivative converges a little later than its integral, and may be zero."""
    rtol = max(30 * tolerance[0], 1e-10, 1e3 * float(jnp.finfo(magnitude.dtype).eps))
    size = jnp.maximum(jnp.abs(slopes[0]), magnitude)
    return estimate(slopes, magnitude) <= jnp.maximum(30 * tolerance[1], rtol * size)


def _everywhere(test: Callable[..., Array], *trees: Any) -> Bool[Array, ""]:
    return jnp.all(jnp.array([jnp.all(holds) for holds in jax.tree.leaves(jax.tree.map(test, *trees))]))


def comparisons(points: int) -> tuple[int, int, int]:
    """A rule nearly as long, of the other parity so that no jump can hide from both, and two much shorter."""
    if points < 4:
        return points + 1, points + 2, points + 3
    shorter = int(0.7 * points)
    return points - (points // 16 | 1), shorter, round(shorter**2 / points)


def estimate(sums: Inexact[Array, "4 ..."], magnitude: Float[Array, "..."]) -> Float[Array, "..."]:
    """The error of `sums[0]`, given the sums by its `comparisons` and the integral of |f|.

    The factors make it an upper bound for about 99 % of kinks, jumps, peaks, oscillations and singular ends.
    """
    tiny, eps = jnp.finfo(magnitude.dtype).tiny, jnp.finfo(magnitude.dtype).eps
    near, short, shortest = jnp.abs(sums[1:] - sums[0])
    # Fast convergence leaves much less than the last difference. Slow and steady convergence, as at a
    # singular end, leaves the sum of a geometric series of them, which for a divergent integral has no end.
    fast = jnp.minimum(1, 10 * short / (shortest + tiny))
    ratio = short / (jnp.abs(sums[2] - sums[3]) + tiny)
    slow = jnp.where(
        (near < short) & (short < shortest), jnp.clip(ratio / jnp.maximum(1 - ratio, 0.1), 1, 10), 1
    )
    error = jnp.clip(2 * short * fast * slow, 12 * near, 1e4 * near) + 20 * eps * magnitude
    return jnp.where(jnp.isnan(error), jnp.inf, error)


def meaningful(
    sums: Inexact[Array, "4 ..."], magnitude: Array, rtol: float, floor: float
) -> Bool[Array, "..."]:
    """Whether the error is within `rtol` of the value, or within `floor` of ∫|f|, as it must be for a zero.

    A value that cancels to rounding is zero by a symmetry, and is held only to `rtol` of ∫|f|.
    """
    rounding = 100 * jnp.finfo(magnitude.dtype).eps
    size = jnp.where(jnp.abs(sums[0]) <= rounding * magnitude, magnitude, jnp.abs(sums[0]))
    return estimate(sums, magnitude) <= jnp.maximum(rtol * size, max(floor, rounding) * magnitude)
