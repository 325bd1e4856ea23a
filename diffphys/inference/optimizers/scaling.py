"""Units for the parameters and the objective in which a gradient method sees numbers of order one."""

from typing import NamedTuple

import numpy as np

from ...core.trees import Vector
from ..problem.objective import FEW, AbstractObjective, Point
from .curvature import hessian_times
from .linearization import column_norms

_LONGEST_STEP = 10  # times a parameter's size
_ORDINARY = (1e-2, 10)  # the root mean square of an array that keeps its units
# Of the spread of ln|gradient|: the most that is left in ln|x gradient|.
_MIXED_SHARE, _MIXED_MARGIN = 0.5, 0.5


class Units(NamedTuple):
    """A typical step of each parameter, and the change in the objective that such steps bring."""

    x: Vector
    value: float


def sizes(x: Vector) -> Vector:
    """The size of each parameter. Of one at zero nothing is known, so it gets 1."""
    return np.where(x == 0, 1.0, np.abs(x))


def magnitudes(objective: AbstractObjective, x: Vector) -> Vector:
    """The size of each parameter, or that of its start if it has ended nearer to zero."""
    return np.maximum(np.abs(x), sizes(objective.model.parameters.initial))


def choose_units(objective: AbstractObjective, point: Point) -> Units:
    """Units from the curvature along each parameter or, for many parameters, from the size of each array."""
    gradient = point.gradient * objective.movable(point)
    if point.x.size > FEW:
        steps = _by_array(objective, point)
        return Units(steps, float(np.linalg.norm(steps * gradient)) or 1.0)
    size = sizes(point.x)
    if point.residuals is not None:
        curvature, gain = 2 * column_norms(point) ** 2, 2 * abs(point.value)
    else:
        columns = [hessian_times(objective, point, direction) for direction in np.diag(size)]
        curvature = np.abs(np.diag(np.array(columns))) / size
        # Where the loss is nearly straight, a parameter's size says more than its curvature.
        least = np.abs(gradient) / (_LONGEST_STEP * size) * ((point.x != 0) | (curvature == 0))
        curvature = np.maximum(curvature, least)
        gain = float(np.sum(gradient**2 / np.where(curvature > 0, curvature, np.inf)))
    steps = np.where(curvature > 0, np.sqrt(gain / curvature), size)
    # Weak parameters would leap onto plateaus from which they never return.
    steps = np.where(point.x == 0, steps, np.minimum(steps, _LONGEST_STEP * size))
    steps = np.where(np.isfinite(steps) & (steps > 0), steps, size)
    return Units(np.minimum(steps, objective.bounds.upper - objective.bounds.lower), gain or 1.0)


def _by_array(objective: AbstractObjective, point: Point) -> Vector:
    steps = np.ones(point.x.size)
    for group in objective.model.parameters.groups:
        if _has_mixed_units(point.x[group], point.gradient[group]):
            steps[group] = sizes(point.x[group])
            continue
        size = np.sqrt(np.mean(point.x[group] ** 2))
        if size == 0 and point.gradient[group].any():
            direction = np.zeros(point.x.size)
            direction[group] = -point.gradient[group] / np.abs(point.gradient[group]).max()
            curvature = abs(hessian_times(objective, point, direction) @ direction)
            size = abs(point.gradient @ direction) / curvature if curvature else 0.0
        # Arrays of ordinary size keep their units, so that a network trains at its usual learning rates.
        steps[group] = 1.0 if size == 0 or _ORDINARY[0] <= size <= _ORDINARY[1] else size
    return steps


def _has_mixed_units(x: Vector, gradient: Vector) -> bool:
    """Whether small entries have large derivatives, unlike those of a network or the tails of a field."""
    known = (x != 0) & (gradient != 0)
    if known.sum() < 2:
        return False
    slopes = np.log(np.abs(gradient[known]))
    return bool(np.std(slopes + np.log(np.abs(x[known]))) < _MIXED_SHARE * np.std(slopes) - _MIXED_MARGIN)
