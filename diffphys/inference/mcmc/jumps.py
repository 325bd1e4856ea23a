"""Metropolis jumps to independent draws of Student's distribution about those of the warm-up.

NUTS takes short steps wherever a posterior has one steep side, and so crosses the rest slowly. A jump costs
one gradient and goes anywhere. It leaves the posterior unchanged, however unlike the two distributions are.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core.trees import Matrix, Vector
from ..optimizers.descent import FLATTEST
from ..optimizers.linearization import scaled_eigh
from .profiles import Evaluate

_WIDTH, _FREEDOM = 1.1, 5  # Student's scale, in standard deviations of the draws, and degrees of freedom
_TRIALS = 256  # jumps that measure the acceptance
_WANTED = 2  # accepted jumps for each draw
_LEAST_ACCEPTANCE, _MOST_JUMPS = 0.05, 8


class Jumps(NamedTuple):
    """The proposals are `mean + axes @ z`, and each chain gets `rounds` of them for a draw."""

    mean: Vector
    axes: Matrix
    rounds: int
    evaluate: Evaluate
    rng: np.random.Generator

    def __call__(self, states: Any) -> tuple[Any, float]:
        """The new `HMCState` of all chains, and the share of the jumps that were accepted."""
        states, accepted = states._make(map(np.array, states)), 0.0
        shape = self.rounds, *states.position.shape
        z = self.rng.standard_normal(shape) * np.sqrt(
            _FREEDOM / self.rng.chisquare(_FREEDOM, (*shape[:2], 1))
        )
        with np.errstate(all="ignore"):
            weights = states.logdensity - _student(
                np.linalg.solve(self.axes, (states.position - self.mean).T).T
            )
            for points, proposed in zip(self.mean + z @ self.axes.T, _student(z), strict=True):
                values, gradients = self.evaluate(points)
                new = points, values, gradients, values - proposed
                taken = new[-1] - weights > -self.rng.exponential(size=weights.size)
                for before, after in zip((*states, weights), new, strict=True):
                    before[taken] = after[taken]
                accepted += taken.mean()
        return states, accepted / self.rounds


def tuned_jumps(
    mean: Vector, covariance: Matrix, states: Any, evaluate: Evaluate, rng: np.random.Generator
) -> Jumps | None:
    """None if too few would be accepted."""
    scale, values, vectors = scaled_eigh(covariance)
    axes = _WIDTH * scale[:, None] * vectors * np.sqrt(np.maximum(values, FLATTEST))
    trial = Jumps(mean, axes, math.ceil(_TRIALS / len(states.position)), evaluate, rng)
    if (acceptance := trial(states)[1]) < _LEAST_ACCEPTANCE:
        return None
    return trial._replace(rounds=min(math.ceil(_WANTED / acceptance), _MOST_JUMPS))


def _student(z: np.ndarray) -> np.ndarray:
    """The log density, up to a constant."""
    return -(_FREEDOM + z.shape[-1]) / 2 * np.log1p((z**2).sum(-1) / _FREEDOM)
