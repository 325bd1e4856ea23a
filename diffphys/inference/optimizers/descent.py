"""A quick way down to the nearest minimum, for the many searches of a profile or of a multi-start.

It takes damped Newton steps with the programs that the fit has compiled, and stops at a given gain. Costs are
−2 ln of the likelihood with its priors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ...core.trees import Matrix, Vector
from ..problem.objective import Likelihood
from ..problem.parameters import Bounds
from .hessian import curvature_at
from .linearization import column_norms, convex, scaled_eigh

FLATTEST = 1e-14  # eigenvalue of a scaled curvature
_SADDLE = -1e-6  # likewise


class Local(NamedTuple):
    """The cost about one point, to second order."""

    x: Vector
    cost: float
    gradient: Vector
    curvature: Matrix  # half the Hessian, so the inverse of a covariance
    residuals: Vector  # in units of the data's errors, given or estimated. Empty for a bare likelihood


Expansion = Callable[[Vector, Local | None], Local | None]
"""The cost about a point, which may draw on that about one near by. None where the model is not finite."""


def likelihood_about(
    objective: Likelihood, x: Vector, near: Local | None = None, *, exact: bool = False
) -> Local | None:
    """An `Expansion`. Its curvature is that of Gauss and Newton if there are residuals, unless `exact`.

    Where the Hessian would take differences, the curvature of `near` is updated instead, as in BFGS.
    """
    if (point := objective(x)) is None:
        return None
    if point.residuals is None or exact:
        if near is None or exact or objective.exact_hessian:
            curvature = curvature_at(objective, point)
        else:
            curvature = _updated(
                convex(near.curvature), point.x - near.x, (point.gradient - near.gradient) / 2
            )
        local = Local(point.x, point.value, point.gradient, curvature, np.zeros(0))
    else:
        point = objective.with_jacobian(point)
        if point.residuals is None or point.residuals.jacobian is None:
            return None
        jacobian, residuals = point.residuals.jacobian * (column_norms(point) > 0), point.residuals.values
        cost, variance = point.value, 1.0
        if not objective.cost.has_errors:
            variance = max(point.value, np.finfo(float).tiny) / residuals.size
            cost = residuals.size * np.log(variance)
        curvature = jacobian.T @ jacobian / variance
        local = Local(point.x, cost, point.gradient / variance, curvature, residuals / np.sqrt(variance))
    return local if np.isfinite(local.curvature).all() else None


def _updated(curvature: Matrix, step: Vector, change: Vector) -> Matrix:
    expected = curvature @ step
    if not (step @ change > 0 and step @ expected > 0):
        return curvature
    return (
        curvature
        + np.outer(change, change) / (step @ change)
        - np.outer(expected, expected) / (step @ expected)
    )


def descend(
    expand: Expansion,
    local: Local,
    bounds: Bounds,
    span: Vector,
    settled: float,
    steps: int,
    damping: float = 0.0,
    held: Bool[np.ndarray, " n"] | None = None,
) -> tuple[Local, float]:
    """The last point, and what a further step would gain there.

    Args:
        expand: The cost.
        local: Where to start.
        bounds: The limits of the parameters.
        span: For each parameter, the width that a flat direction is taken to have.
        settled: The gain at which to stop.
        steps: The most evaluations.
        damping: The first, relative to the curvature along each parameter.
        held: The parameters that keep their values.
    """
    gain, varied = np.inf, True if held is None else ~held
    for attempt in range(steps + 1):
        free = ~bounds.blocks(local.x, -local.gradient) & varied
        scale, signed, vectors = scaled_eigh((local.curvature + np.diag(span**-2.0))[np.ix_(free, free)])
        values, projections = np.maximum(np.abs(signed), FLATTEST), local.gradient[free] / scale @ vectors / 2
        gain, step = float(projections**2 @ (1 / values)), np.zeros(span.size)
        is_saddle = gain < settled and np.any(signed < _SADDLE) and damping < 1e4
        if (gain < settled and not is_saddle) or attempt == steps:
            break
        if is_saddle:  # the gradient shows no way down
            projections[0] = np.copysign(0.3 * np.sqrt(values[0]), projections[0])
        step[free] = -vectors @ (projections / (values + damping)) / scale
        trial = expand(local.x + step, local)
        if trial is not None and trial.cost < local.cost:
            local, damping = trial, damping / 10
        else:
            damping = max(10 * damping, values.min())
    return local, gain
