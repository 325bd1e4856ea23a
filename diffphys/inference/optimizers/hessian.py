"""The Hessian of a likelihood, and the errors that follow from it."""

import functools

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
_LONG_STEPS = 0.03, 0.1  # in widths: differences that average over kinks
_UNCHANGED = 1e-4  # of a Hessian with a unit diagonal
_SMOOTH = 0.4  # its change up to the first long step over that between them, which is 0.1 without kinks
_SAME, _SIMILAR = 0.02, 0.2  # relative differences of errors


def curvature_at(objective: Likelihood, point: Point) -> Matrix:
    """Half the Hessian of −2 ln L: exact, or else from differences of the exact gradient."""
    exact = _exact_curvature(objective, point)
    return _by_differences(objective, point, is_final=False) if exact is None else exact


def _exact_curvature(objective: Likelihood, point: Point) -> Matrix | None:
    if objective.exact_hessian is None:
        return None
    hessian = np.asarray(objective.exact_hessian(point.x, objective.arguments), float)
    return hessian / 2 if np.isfinite(hessian).all() else None


def _by_differences(objective: Likelihood, point: Point, is_final: bool) -> Matrix:
    """Half the Hessian.

    If `is_final`, the differences are central and scaled to the widths of the likelihood. The matrix is then
    left as it comes, since its asymmetry shows its error.
    """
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


def from_hessian(objective: Likelihood, point: Point) -> Uncertainty | None:
    """The inverse of half the Hessian, or None if kinks or noise hide that.

    A search tends to end on one of the small kinks that interpolation leaves in a likelihood. Short
    differences then give any curvature, and between two kinks they miss a part. Long ones average over them.
    """
    if (count := point.x.size) > _LARGEST:
        return Uncertainty.unknown(count)
    point = _from_inside(objective, point)
    movable, smooth = objective.movable(point), objective.with_wall(0)
    gradient, point = point.gradient * movable, smooth(point.x) or point
    errors_of = functools.partial(_uncertainty, x=point.x, gradient=gradient, movable=movable)
    if (exact := _exact_curvature(smooth, point)) is not None:
        return errors_of(exact)
    short = _by_differences(smooth, point, is_final=True)
    if (longer := _across_kinks(smooth, point, short)) is None:
        return errors_of(short)
    near, far = ((each + each.T) / 2 for each in longer)
    for curvature, tolerance in (short, _SAME), (far, _SIMILAR):
        found = errors_of(curvature)
        if np.allclose(found.errors, errors_of(near).errors, tolerance, 0, equal_nan=True):
            # A kink can be narrow across a valley, and leave the errors of all parameters as they are.
            factor = np.nan_to_num(found.factor)
            if np.allclose(np.linalg.eigvalsh(factor.T @ near @ factor), 1, 0, 2 * tolerance):
                return found
    return None


def _uncertainty(curvature: Matrix, x: Vector, gradient: Vector, movable: np.ndarray) -> Uncertainty:
    """Against a bound the likelihood need not curve downwards.

    If it does not, the parameters on bounds get NaN and the others the errors that they have while those are
    held.
    """
    # Along a flat valley that bends, what is left of the gradient shows up as a curvature.
    bend = np.abs(gradient) / sizes(np.maximum(np.abs(x), np.abs(np.diag(curvature)) ** -0.5))
    whole = _inverse(curvature, bend, np.ones(x.size, bool))
    if not movable.all() and (whole is None or whole.undetermined[~movable].any()):
        whole = _inverse(curvature, bend, movable)
    return whole or Uncertainty.unknown(x.size)


def _across_kinks(objective: Likelihood, point: Point, short: Matrix) -> tuple[Matrix, Matrix] | None:
    """The curvature with its rough rows from each of the long steps, or None if no row is rough."""
    largest = magnitudes(objective, point.x)
    widths, near = np.minimum(np.abs(np.diag(short)) ** -0.5, largest), short.copy()
    for i in range(widths.size):
        for _ in range(12):  # on a kink the width is first taken far too small
            if (row := _row(objective, point, i, _LONG_STEPS[0] * widths[i])) is None:
                break
            near[i], width = row, min(abs(row[i]) ** -0.5, largest[i])
            if 0.8 < width / widths[i] < 1.25:
                break
            widths[i] = width

    def distance(a: Matrix, b: Matrix) -> Vector:
        return np.linalg.norm((a - b) * widths, axis=1) * widths

    far, change = near.copy(), distance(near, short)
    for i in np.flatnonzero(change > _UNCHANGED):
        row = _row(objective, point, i, _LONG_STEPS[1] * widths[i])
        far[i] = np.nan if row is None else row
    is_rough = (change > np.maximum(_UNCHANGED, _SMOOTH * distance(far, near)))[:, None]
    return (np.where(is_rough, near, short), np.where(is_rough, far, short)) if is_rough.any() else None


def _row(objective: Likelihood, point: Point, i: int | np.integer, step: float) -> Vector | None:
    """One of half the Hessian, by differences of second order: central, or else from one side."""

    @functools.cache
    def slope(steps: int) -> Vector | None:
        x = point.x + steps * step * (np.arange(point.x.size) == i)
        other = objective(x) if np.array_equal(x, objective.bounds.clip(x)) else None
        return None if other is None else (other.gradient - point.gradient) / (2 * steps * step)

    for a, b in (1, -1), (1, 2), (-1, -2):
        if (first := slope(a)) is not None and (second := slope(b)) is not None:
            return (b * first - a * second) / (b - a)
    return None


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
