"""The p-value of a fit to counts. With few counts in a bin, its deviance is far from a χ²."""

import functools

import numpy as np
import scipy

from ...core.trees import Matrix, Vector
from ..problem.likelihoods import deviances

_MEANS = np.geomspace(1e-9, 300, 1500)  # that are tabulated. Beyond them a series takes over


def poisson_p_value(deviance: float, means: Vector, jacobian: Matrix) -> float:
    """From a χ² with the mean and the variance that the deviance has, given the fitted parameters.

    Args:
        deviance: That of the counts, with the squares of any constraints.
        means: The fitted counts.
        jacobian: Their derivatives, followed by those of the constraints in units of their errors.
    """
    means, constraints = np.maximum(means, _MEANS[0]), len(jacobian) - means.size
    series = 1 + 1 / (6 * means), 2 + 2 / (3 * means), 0 * means
    mean, variance, overlap = (
        np.where(means < _MEANS[-1], np.interp(np.log(means), np.log(_MEANS), column), far)
        for column, far in zip(_moments(), series, strict=True)
    )
    design = jacobian / np.append(np.sqrt(means), np.ones(constraints))[:, None]
    design = design / np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
    solution, _, rank, _ = np.linalg.lstsq(design, np.append(overlap, np.zeros(constraints)), 1e-12)
    spare = constraints - rank
    dof = (variance.sum() + overlap @ overlap - np.sum((design @ solution) ** 2)) / 2 + spare
    if dof <= 0 or means.size + spare <= 0:
        return np.nan
    return float(scipy.special.chdtrc(dof, max(dof + deviance - mean.sum() - spare, 0)))


@functools.cache
def _moments() -> tuple[Vector, Vector, Vector]:
    """Of one bin's deviance: the mean, the variance at a given pull, and the covariance with that pull."""
    counts, means = np.arange(450.0), _MEANS[:, None]
    chances = np.exp(counts * np.log(means) - means - scipy.special.gammaln(counts + 1))
    terms, pulls = deviances(means, counts, np), (counts - means) / np.sqrt(means)
    mean, overlap = (chances * terms).sum(1), (chances * terms * pulls).sum(1)
    return mean, (chances * (terms - mean[:, None] - overlap[:, None] * pulls) ** 2).sum(1), overlap
