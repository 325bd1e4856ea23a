"""The search along a line of stars for a given mass, or for the largest.

It walks up the line while the mass rises, brackets the first crossing or maximum, and refines that. After a
maximum it walks on for a while, since a phase transition can start a second branch of stable stars.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from ...core import Status, first_failure, nan_where
from ...core.arrays import scan, while_loop, xp
from .spin_up import Equilibrium

Tree = TypeVar("Tree")

SPAN = 2e-3  # between the two stars that give a slope
_MAX_TRIALS, _MAX_RETRIES = 70, 2
_LOOSEST = 1e-7  # tolerance of a star that is far from the goal
_LEVEL = 1e-7  # a slope that is no more than noise
_DEEPEST_DIP = 0.25  # of ln M between two stable branches


class Line(NamedTuple):
    """Stars in order of some parameter y.

    Attributes:
        solve: From y, the unknowns of a nearby star and a tolerance, the star and the logarithm of its mass.
        start: The first y to try.
        lower, upper: The limits of y.
        last_branch: The y beyond which no second branch is looked for.
        stride: The longest step upwards from y.
        beyond: The failure if the mass still rises at `upper`.
    """

    solve: Callable[[Array, Array, Array], tuple[Equilibrium, Array]]
    start: ArrayLike
    lower: ArrayLike
    upper: ArrayLike
    last_branch: float
    stride: Callable[[Array], ArrayLike]
    beyond: Status


class Trial(NamedTuple):
    y: Array
    log_mass: Array
    slope: Array


class Outcome(NamedTuple):
    """The last star with its trial, and the heaviest maximum on the way, whose ln M is −∞ without one."""

    star: Equilibrium
    last: Trial
    peak: Trial


class _State(NamedTuple):
    outcome: Outcome
    y: Array  # to try next
    low: Array  # the goal lies between these two
    high: Array
    turned: Array  # whether the mass has stopped rising at `high`
    descending: Array  # whether a maximum lies behind, and the mass has not risen since
    trials: Array
    retries: Array
    done: Array


def search(line: Line, goal: Array | None, unknowns: Array, rtol: float) -> Outcome:
    """The first star of this ln M at which the mass rises or, without a goal, the heaviest maximum."""

    target = np.inf if goal is None else goal

    def step(state: _State) -> _State:
        (before, last, peak), y = state.outcome, state.y
        moved, stride = xp.abs(y - last.y), line.stride(y)
        tolerance = xp.clip(1e-4 * moved**3, rtol, max(rtol, _LOOSEST))
        same_slope = (xp.abs(last.log_mass - target) < 1e-2 * last.slope**2) & (moved < 1e-2 * last.slope)

        def solve(near: Equilibrium, y: Array) -> tuple[Equilibrium, Array]:
            star, log_mass = line.solve(y, near.unknowns, tolerance)
            star = star._replace(iterations=near.iterations + star.iterations)
            return star, nan_where(star.status != 0, log_mass)

        star, (behind, log_mass) = scan(solve, before, xp.stack([y - xp.where(same_slope, 0, SPAN), y]))
        here = Trial(y, log_mass, xp.where(same_slope, last.slope, (log_mass - behind) / SPAN))
        excess, rising = log_mass - target, here.slope > _LEVEL
        descending = state.descending & ~rising
        below = descending | (rising & (excess < 0))
        low, high = xp.where(below, y, state.low), xp.where(below, state.high, y)
        turned = xp.where(below, state.turned, ~rising)

        # Newton's step to the goal, or the secant's to a maximum if that comes first.
        to_goal = xp.where(rising, y - excess / here.slope, np.inf)
        to_peak = y - here.slope * (y - last.y) / (here.slope - last.slope)
        is_nearer = (to_peak >= low) & (to_peak <= high) & (xp.abs(here.slope) < 0.7 * xp.abs(last.slope))
        middle = xp.where(low > -np.inf, (low + high) / 2, y - 2 * stride)
        level = (xp.abs(here.slope) < 10 * _LEVEL) & (excess < 0)
        to_peak = xp.where(turned | level, xp.where(is_nearer, to_peak, xp.where(level, y, middle)), np.inf)
        proposal = xp.clip(xp.minimum(to_goal, to_peak), y - 2 * stride, y + stride)
        proposal = xp.where((proposal >= low) & (proposal <= high), proposal, middle)

        found = rising & (tolerance <= rtol) & (xp.abs(excess) <= 10 * rtol)
        peaked = (
            (turned | level)
            & (excess < 0)
            & (low > -np.inf)
            & (xp.abs(proposal - y) < 1e-6)
            & (level | (to_goal > high))
        )
        peak = _chosen(peaked & (log_mass > peak.log_mass), here._replace(y=proposal - SPAN / 2), peak)
        gives_up = (descending | peaked) & (
            (y > line.last_branch) | (log_mass < peak.log_mass - _DEEPEST_DIP)
        )
        at_end = xp.where(below, y >= line.upper, y <= line.lower) & ~found
        broken, trials = xp.isnan(here.slope + log_mass), state.trials + 1
        done = found | gives_up | at_end | broken | (trials >= _MAX_TRIALS)

        # A line that ends after a maximum, in whatever way, has no heavier star.
        over = (descending | peaked) & (peak.log_mass > -np.inf)
        failures = {
            Status.OK: found | (over & (goal is None)),
            Status.UNSTABLE: over | (at_end & ~(broken | (below & (line.beyond != Status.UNSTABLE)))),
            Status.INVALID_INPUT: (star.status == Status.INVALID_INPUT.value) | (at_end & ~broken),
            Status.NOT_CONVERGED: done,
        }
        proposal = xp.where(peaked | descending, y + stride / 2, proposal)
        onward = _State(
            Outcome(star._replace(status=first_failure(failures)), here, peak),
            xp.clip(proposal, line.lower, line.upper),
            xp.where(peaked, y, low),
            xp.where(peaked, np.inf, high),
            turned & ~peaked,
            descending | peaked,
            trials,
            state.retries,
            done,
        )
        # Where there is no star, try nearer to the last one, or else a denser one.
        retry = (
            broken
            & ~state.descending
            & (star.status != Status.INVALID_INPUT.value)
            & (state.retries < _MAX_RETRIES)
        )
        nearer = xp.where(last.y > -np.inf, (y + last.y) / 2, xp.minimum(y + stride, line.upper))
        return _chosen(retry, state._replace(y=nearer, retries=state.retries + 1), onward)

    infinity, count, no = xp.asarray(np.inf, float), xp.asarray(0, int), xp.asarray(False)
    star, nothing = Equilibrium(unknowns, infinity, count, count.astype(np.int32)), Trial(*3 * [-infinity])
    y = xp.clip(xp.asarray(line.start, float), line.lower, line.upper)
    first = _State(Outcome(star, nothing, nothing), y, -infinity, infinity, no, no, count, count, no)
    return while_loop(lambda state: ~state.done, step, first).outcome


def _chosen(which: Array, first: Tree, second: Tree) -> Tree:
    return jax.tree.map(lambda a, b: xp.where(which, a, b), first, second)
