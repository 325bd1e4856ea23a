"""The Hessian of a likelihood, and the errors that follow from it."""

import numpy as np
from jaxtyping import Bool

from ...core.trees import Matrix, Vector
from ..problem.objective import Likelihood, Point
from .curvature import hessian_times
from .linearization import Uncertainty, scaled_eigh
from .scaling import magnitudes, sizes

_LARGEST = 1000  # parameters
_FLAT = 1e-13  # eigenvalue of an exact Hessian with a unit diagonal
_MOST_BEND = 1e-7  # of such a Hessian: what a converged search can leave along a flat valley
_STEP = 1e-3  # for central differences: in widths, or of the size of a parameter that has none
_JUMP = 1e-3  # of a gradient


def curvature_at(objective: Likelihood, point: Point, *, is_final: bool = False) -> Matrix:
    """Half the Hessian of −2 ln L: exact, or else from differences of the exact gradient.

    If `is_final`, these are central and scaled to the widths of the likelihood. The matrix is then left as
    it comes, since its asymmetry shows its error.
    """
    exact = objective.exact_hessian
    if (
        exact is not None
        and np.isfinite(hessian := np.asarray(exact(point.x, objective.arguments), float)).all()
    ):
        return hessian / 2
    size = np.maximum(np.abs(point.x), 1e-3 * magnitudes(objective, point.x))
    hessian = np.array([hessian_times(objective, point, axis) for axis in np.diag(size)]) / size[:, None]
    if not is_final:
        return (hessian + hessian.T) / 4
    widths = np.abs(np.diag(hessian) / 2) ** -0.5
    steps = _STEP * np.where(widths < np.inf, widths, size)
    for i, step in enumerate(np.diag(steps * max(1, objective.model.eps ** (1 / 3) * 1e4))):
        ahead, behind = objective(point.x + step), objective(point.x - step)
        if ahead and behind and ahead.x[i] > point.x[i] > behind.x[i]:
            hessian[i] = (ahead.gradient - behind.gradient) / (ahead.x[i] - behind.x[i])
    return hessian / 2


def from_hessian(objective: Likelihood, point: Point) -> Uncertainty:
    """The inverse of half the Hessian.

    Against a bound the likelihood need not curve downwards. If it does not, the parameters on bounds get NaN
    and the others the errors that they have while those are held.
    """
    if (count := point.x.size) > _LARGEST:
        return Uncertainty.unknown(count)
    point = _from_inside(objective, point)
    movable, smooth = objective.movable(point), objective.with_wall(0)
    curvature = curvature_at(smooth, smooth(point.x) or point, is_final=True)
    # Along a flat valley that bends, what is left of the gradient shows up as a curvature.
    bend = (
        np.abs(point.gradient)
        * movable
        / sizes(np.maximum(np.abs(point.x), np.abs(np.diag(curvature)) ** -0.5))
    )
    whole = _inverse(curvature, bend, np.ones(count, bool))
    if not movable.all() and (whole is None or whole.undetermined[~movable].any()):
        whole = _inverse(curvature, bend, movable)
    return whole or Uncertainty.unknown(count)


def _from_inside(objective: Likelihood, point: Point) -> Point:
    """The point, a rounding error off those bounds on which the gradient is not its limit from inside.

    That is so where a formula has a special case, as a binomial has for a probability of 0 or 1.
    """
    x = objective.bounds.just_inside(point.x)
    if np.array_equal(x, point.x) or (inner := objective(x)) is None:
        return point
    jumps = np.abs(inner.gradient - point.gradient) > _JUMP * (
        np.abs(point.gradient) + 1 / magnitudes(objective, x)
    )
    return objective(np.where(jumps, x, point.x)) or point


def _inverse(curvature: Matrix, bend: Vector, used: Bool[np.ndarray, " n"]) -> Uncertainty | None:
    """For the parameters that are `used`, or None if those are not at a minimum."""
    block = curvature[np.ix_(used, used)]
    scale, values, vectors = scaled_eigh((block + block.T) / 2)
    errors = np.abs(block - block.T) / scale / scale[:, None] + np.diag(
        np.minimum(bend[used] / scale**2, _MOST_BEND)
    )
    flat = _FLAT * len(values) + 10 * np.sum(np.abs(vectors) * (errors @ np.abs(vectors)), axis=0)
    if np.any(values < -flat) or not np.isfinite(block).all():
        return None
    is_curved = values > flat
    factor = np.full((used.size, max(1, is_curved.sum())), np.nan)
    factor[used] = (
        vectors[:, is_curved] / np.sqrt(values[is_curved]) / scale[:, None] if is_curved.any() else 0
    )
    null = np.zeros((np.sum(~is_curved), used.size))
    directions = vectors[:, ~is_curved].T
    null[:, used] = np.where(np.abs(directions) > 1e-5, directions, 0.0) / scale
    null /= null[np.arange(len(null)), np.abs(null).argmax(axis=1), None]
    return Uncertainty(factor, null.any(axis=0), null)
