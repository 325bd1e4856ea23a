"""An evolution strategy on the tracked criteria themselves.

The smear of a few turns leads to a good region, but misses the resonances that take a particle hundreds of
turns later, and the RF bucket. Those are steps and noise in the strengths, so this search uses only ranks.
It is the rank-μ update of the covariance matrix (Hansen 2016), with trials in mirrored pairs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ....core.text import progress_bar
from .knobs import Vector
from .record import Record

PARENTS = 0.25  # of a population
SETTLED = 0.2  # a check tracks the mean of this last share of the centres
LEARNING = 0.2  # of the covariance in one generation, at most
CHECK_EVERY = 8  # generations
# A lifetime costs several times as much as the apertures, whose noisy ridges take most of the generations.
APERTURES_FIRST = 0.5  # the share of the generations that leave the lifetime out
WIDENING = 2.0  # of the population, when the lifetime begins to count
TOO_WIDE = 0.5  # of the best area: trials whose median is below it say nothing of the best's neighbourhood
MEMORY = 5  # generations, and so machines, over which the scatter is taken
NORMAL_MAD = 0.6745  # the median absolute deviation of a unit Gaussian


class Trials(NamedTuple):
    """The criteria of some settings. On a coarse grid many tie, and the `endurance` of the lost decides."""

    criteria: Float[np.ndarray, "population criteria"]
    endurance: Float[np.ndarray, " population"]


def evolve(
    try_out: Callable[[list[Vector], int, bool], Trials],
    record: Record,
    first_step: int,
    generations: int,
    population: int,
    spread: float,
    random: np.random.Generator,
    until_success: bool,
    progress: bool,
) -> int:
    """Search about the best of `record`, and add checks to it. Returns the number of generations made.

    Args:
        try_out: Tracks some settings on the machine with this index, with or without their lifetimes.
            All of a generation meet the same errors, and the generations take the machines in turn.
        spread: The first standard deviation of each knob.
        until_success: Stop as soon as `record` has succeeded.
    """
    from scipy.stats import median_abs_deviation

    constraints, machines = record.constraints, record.start.aperture.status.size
    units, null_space = np.asarray(constraints.knobs.units), np.asarray(constraints.knobs.null_space)
    knobs, parents = null_space.shape[1], round(PARENTS * population)
    weights = np.log(parents + 0.5) - np.log(np.arange(1, parents + 1))
    weights, learning = weights / weights.sum(), min(LEARNING, 2 * parents / knobs**2)
    centres, covariance, recent, done = [record.best.values], spread**2 * np.eye(knobs), [], 0
    prelude = int(APERTURES_FIRST * generations) * (record.goal.size > record.momenta and not until_success)

    for done in progress_bar(progress, range(1, generations + 1), unit=" generations"):
        if record.is_out_of_time or (until_success and record.has_succeeded):
            done -= 1
            break
        if prelude and done == prelude + 1:
            centres, covariance, recent = [_settled(centres)], WIDENING**2 * covariance, []
        half = random.multivariate_normal(np.zeros(knobs), covariance, (population + 1) // 2)
        moves = units * (np.vstack([half, -half])[:population] @ null_space.T)
        settings = [constraints.project(centres[-1] + move) for move in moves]
        (trials, endurance), best = try_out(settings, done % machines, done > prelude), record.best
        if done <= prelude:
            trials = np.column_stack([trials, np.full(population, 2 * record.goal[-1])])  # as if beaten
        own_area = np.reshape(best.aperture.area, (machines, -1))[done % machines].sum()
        if np.median(trials[:, : record.momenta].sum(1)) < TOO_WIDE * own_area:
            centres, covariance = [best.values], covariance / 4
            continue

        recent = [*recent, trials][-MEMORY:]
        record.scatter = median_abs_deviation(np.vstack(recent), scale=NORMAL_MAD)
        promise = list(zip(record.promise(trials), endurance, strict=True))
        order = sorted(range(population), key=promise.__getitem__, reverse=True)
        chosen = np.array(settings)[order[:parents]]
        steps = (chosen - centres[-1]) / units @ null_space
        covariance = (1 - learning) * covariance + learning * (steps.T * weights) @ steps
        centres.append(weights @ chosen)

        if done <= prelude:
            continue
        # On one of several machines, the best trial is mostly the luckiest.
        winner = max(range(population), key=lambda index: record.merit(trials[index]))
        if machines == 1 and record.merit(trials[winner]) > record.merit(record.best.criteria):
            record.add(first_step + done, settings[winner])
        if done % CHECK_EVERY == 0:
            record.add(first_step + done, _settled(centres))
    if (done % CHECK_EVERY or done <= prelude) and len(centres) > 1:
        record.add(first_step + done, _settled(centres))
    return done


def _settled(centres: list[Vector]) -> Vector:
    """The mean of the latest, since each centre leans towards the errors of its own machine."""
    return np.mean(centres[-max(1, int(SETTLED * len(centres))) :], axis=0)
