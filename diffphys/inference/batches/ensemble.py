"""The minima and the profile intervals of many data sets."""

import numpy as np
from jaxtyping import Float, Int

from ...core import Status
from ...core.trees import Matrix, Vector
from ..uncertainty.crossings import crossings
from ..uncertainty.surface import FARTHEST, LOWER, WIDEST
from .driver import Driver, Job, put
from .newton import Outcome, less_gaps

_MOST_FAILURES = 4  # of the searches along one profile. Each keeps a whole chunk running to `max_steps`


def fit_all(driver: Driver, job: Job) -> Outcome:
    """The minimum of each data set."""
    problem, count, size = driver.problem, len(job.sets.values), driver.best.size
    which, outcome = np.flatnonzero(job.sets.is_valid), None
    if which.size < count:
        numbers = [np.full((count, *shape), np.nan) for shape in ((size,), (), (size,), (size, size), ())]
        flags = np.zeros(count, int), np.zeros(count, bool), np.full(count, Status.INVALID_INPUT, np.int32)
        outcome = Outcome._make([*numbers, *flags])
    # Counts in a bin for which the best fit predicts none, or next to none, make that a useless start.
    may_vanish = problem.cost.likelihood == "poisson" and problem.box.touched(driver.best).any()
    for start in (driver.best, problem.parameters.initial):
        if which.size:
            found = driver.minima(job, which, np.tile(start, (which.size, 1)))
            outcome = found if outcome is None else put(outcome, which, found)
            which = which[found.status != Status.OK if may_vanish else found.status == Status.NOT_FINITE]
    assert outcome is not None
    if (which := np.flatnonzero(outcome.is_negative)).size:
        outcome.covariance[which] = driver.covariances(job, which, outcome.x[which])
    # A parameter that has lost its effect has run onto a plateau, unless a bound explains that.
    is_open = np.isinf(np.diagonal(outcome.covariance, 0, 1, 2)) & (driver.errors < np.inf)
    which = np.unique(np.nonzero(is_open)[0])
    is_held = problem.box.touched(outcome.x[which]).any(1) | outcome.is_negative[which]
    outcome.status[which[~is_held & (outcome.status[which] == Status.OK)]] = Status.NOT_CONVERGED
    return outcome


def interval_ends(
    driver: Driver,
    job: Job,
    minima: tuple[Matrix, Vector, Float[np.ndarray, "sets n n"]],
    index: int,
    sigmas: float,
) -> Vector:
    """One end of each set's profile interval, the lower if `sigmas` is negative. NaN where none is found.

    `minima` are the parameters, the cost and the covariance of each set.
    """
    sets, box, sign = np.flatnonzero(np.isfinite(minima[1])), driver.problem.box, np.sign(sigmas)
    latest, lowest, covariance = (rows[sets] for rows in minima)
    origin, bound = latest[:, index].copy(), (box.upper if sign > 0 else box.lower)[index]
    errors = np.sqrt(covariance[:, index, index])
    unit = (minima[1] / less_gaps(driver.dof, job.sets.whitener))[sets] if driver.dof else np.ones(sets.size)
    usual = driver.errors[index] if 0 < driver.errors[index] < np.inf else driver.size[index]
    widths = np.where((errors > 0) & (errors < WIDEST * usual), errors, usual)
    room = np.minimum(np.abs(bound - origin), FARTHEST * np.maximum(widths, driver.size[index])) / widths
    trend, is_void = _finite(covariance[:, index] / errors[:, None] ** 2), np.zeros(sets.size, bool)
    failures = np.zeros(sets.size, int)

    def excess(distance: Vector, which: Int[np.ndarray, " k"]) -> tuple[Vector, Vector]:
        value = np.clip(origin[which] + sign * distance * widths[which], box.lower[index], box.upper[index])
        guess = box.clip(latest[which] + trend[which] * (value - latest[which, index])[:, None])
        guess[:, index] = value
        found = driver.minima(job, sets[which], guess, index)
        is_ok = found.status == Status.OK
        rise = np.where(is_ok, found.cost - lowest[which], np.nan) / unit[which]
        failures[which] += found.steps >= job.most_steps
        is_void[which] |= (rise < -LOWER) | (failures[which] >= _MOST_FAILURES)
        moved = found.x[is_ok] - latest[which[is_ok]]
        trend[which[is_ok]], latest[which[is_ok]] = _finite(moved / moved[:, [index]]), found.x[is_ok]
        root = np.sqrt(np.maximum(rise, 1e-16))
        slope = sign * found.gradient[:, index] * widths[which] / (2 * root * unit[which])
        # The search for a void end stops as if it had found its root.
        return np.where(is_void[which], 0.0, root - abs(sigmas)), np.where(is_void[which], 1.0, slope)

    ends, first = np.full(len(minima[1]), np.nan), np.full(sets.size, abs(sigmas))
    if sets.size:
        distance, is_found = crossings(excess, first, 0 * first, room, 1e-3, is_bracket=False, most_steps=30)
        unreached = np.where(distance >= room, bound, np.nan)
        ends[sets] = np.where(
            is_void, np.nan, np.where(is_found, origin + sign * distance * widths, unreached)
        )
    return ends


def _finite(array: Matrix) -> Matrix:
    return np.where(np.isfinite(array), array, 0.0)
