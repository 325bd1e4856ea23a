"""A search from many starts, for the global minimum of a fit and for the modes of a posterior.

The range of the parameters is screened, and `descend` goes down from the best points. Costs are −2 ln of the
likelihood with its priors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ...core.trees import Matrix, Vector
from ..problem.constraints import PRIOR_WIDTHS
from ..problem.objective import Likelihood
from .descent import FLATTEST, Local, descend, likelihood_about
from .linearization import convex, scaled_eigh

SETTLED = 0.01  # what the next step would gain, at a minimum
_NEARBY = 3.0  # times its size: how far a parameter is varied if nothing confines it
_FARTHEST = 1e100  # beyond which squares overflow
_CANDIDATES = 8  # for each start
_MOST_STEPS, _MOST_NEWTON_STEPS = 40, 12

Prior = Callable[[Vector], tuple[float, Vector, Matrix]]
"""The logarithm of a further prior density, with its gradient and its Hessian."""


class Survey(NamedTuple):
    """What a search found.

    Attributes:
        minima: The distinct ends of the descents, each with whether it has settled there. That from the given
            point is first, if the cost is finite there.
        is_valid: Whether it is.
        span: The width of the range near that point.
        confined: The parameters whose range is set by bounds or by a prior.
    """

    minima: list[tuple[Local, bool]]
    is_valid: bool
    span: Vector
    confined: Bool[np.ndarray, " n"]


def survey(
    objective: Likelihood, prior: Prior | None, reach: Matrix | None, best: Vector, points: int, starts: int
) -> Survey:
    """Search about `best`, the result of a fit.

    Args:
        objective: The cost of the fit.
        prior: A prior that is not part of it.
        reach: The two ends of the range that Gaussian priors allow each parameter, or NaN.
        best: The parameters of the fit.
        points: About how many points to screen.
        starts: From how many of them to go down, at most.
    """
    cost = _Cost(objective, prior)
    first = cost(best, None)
    near, whole, confined = _ranges(cost, reach, best)
    span, chosen = near[1] - near[0], []
    for i, group in enumerate(_screening_points(best, near, whole, points)):
        chosen += _most_promising(cost, group, first, span, (starts + 1 - i) // 2)
    minima: list[tuple[Local, bool]] = []
    for start in filter(None, [first, *chosen]):
        local, gain = descend(cost, start, objective.bounds, span, SETTLED, _MOST_STEPS, 1e-3)
        if not local.residuals.size and not objective.exact_hessian:  # its curvature is from updates so far
            local = cost(local.x, None) or local
            steps = lambda x, _: cost(x, None)  # noqa: E731
            local, gain = descend(steps, local, objective.bounds, span, SETTLED, _MOST_NEWTON_STEPS)
        twins = [i for i, (known, _) in enumerate(minima) if distance(known, local.x, span) < 1]
        if not twins:
            minima.append((local, gain < SETTLED))
        elif gain < SETTLED and not minima[twins[0]][1]:
            minima[twins[0]] = local, True
    return Survey(minima, first is not None, span, confined)


def distance(local: Local, x: Vector, span: Vector) -> float:
    """The squared distance in standard errors."""
    return float(
        (x - local.x) @ convex(local.curvature) @ (x - local.x) + np.sum(((x - local.x) / span) ** 2)
    )


class _Cost(NamedTuple):
    objective: Likelihood
    prior: Prior | None

    def __call__(self, x: Vector, near: Local | None) -> Local | None:
        local = likelihood_about(self.objective, x, near)
        if local is None or self.prior is None:
            return local
        value, gradient, hessian = self.prior(local.x)
        if not (np.isfinite(value) and np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            return None
        scale, values, vectors = scaled_eigh(-hessian)
        concave = (vectors * np.maximum(values, 0)) @ vectors.T * scale * scale[:, None]
        x, cost, slope, curvature, residuals = local
        return Local(x, cost - 2 * value, slope - 2 * gradient, curvature + concave, residuals)


def _ranges(cost: _Cost, reach: Matrix | None, best: Vector) -> tuple[Matrix, Matrix, Bool[np.ndarray, " n"]]:
    """The ends of the range near the fit and of the whole range, and where bounds or the prior set that."""
    bounds, start = cost.objective.bounds, cost.objective.model.parameters.initial
    size, sides = np.maximum(np.abs(best), np.abs(start)), np.array([[-1.0], [1.0]])
    if local := likelihood_about(cost.objective, best):
        errors = np.diag(local.curvature) ** -0.5
        size = np.maximum(size, np.where(np.isfinite(errors) & (start == 0), _NEARBY * errors, 0))
    near = best + sides * _NEARBY * np.where(size > 0, size, 1.0)
    ends = np.full((2, best.size), np.nan) if reach is None else reach
    if cost.prior is not None:
        _, gradient, hessian = cost.prior(best)
        curvature = -np.diag(hessian)
        own = best + gradient / curvature + sides * PRIOR_WIDTHS / np.sqrt(curvature)
        ends = np.where(np.isfinite(own).all(0), own, ends)
    has_prior = np.isfinite(ends).all(0)
    whole = np.where(has_prior, [np.minimum(ends[0], near[0]), np.maximum(ends[1], near[1])], near)
    limits = np.array([bounds.lower, bounds.upper])
    is_bounded = np.abs(limits) < _FARTHEST
    return bounds.clip(near), np.where(is_bounded, limits, bounds.clip(whole)), has_prior | is_bounded.all(0)


def _screening_points(best: Vector, near: Matrix, whole: Matrix, count: int) -> list[Matrix]:
    """Points that fill the range, and points that differ from the fit in one parameter.

    The second kind finds a narrow mode, such as that of a frequency, whatever the number of parameters.
    """
    from scipy.stats import qmc

    def spread(shares: Matrix) -> Matrix:
        # Half lie evenly in the whole range. The others lie near the fit, or evenly in the logarithm.
        is_wide = (whole[0] > 0) & (whole[1] > 100 * whole[0])
        even, close = (ends[0] + shares * (ends[1] - ends[0]) for ends in (whole, near))
        finer = np.where(is_wide, whole[0] * (whole[1] / whole[0]) ** shares, close)
        return np.where(np.arange(len(shares))[:, None] % 2, finer, even)

    halton = qmc.Halton(best.size, seed=0)  # pyright: ignore[reportCallIssue]
    filling = spread(halton.random(count // 2))
    along = max(2, count // 2 // best.size)
    lines = spread(np.repeat((np.arange(along)[:, None] + 0.5) / along, best.size, axis=1))
    axes = [np.where(np.arange(best.size) == i, lines, best) for i in range(best.size)]
    return [filling, np.concatenate(axes)]


def _most_promising(cost: _Cost, points: Matrix, near: Local | None, span: Vector, count: int) -> list[Local]:
    """`count` points: half by their cost, and half by what a Gauss-Newton step would leave of it.

    The second ranking sees a mode whatever the amplitudes and phases are. A point that lies on the slope down
    to a chosen one is left out.
    """
    scores = np.full((2, len(points)), np.inf)
    for i, x in enumerate(points):
        if local := cost(x, near):
            scale, values, vectors = scaled_eigh(local.curvature + np.diag(span**-2.0))
            gain = np.sum((local.gradient / scale @ vectors / 2) ** 2 / np.maximum(abs(values), FLATTEST))
            if not cost.objective.cost.has_errors:  # the cost is then a logarithm of χ²
                gain = -local.residuals.size * np.log(max(1 - gain / local.residuals.size, FLATTEST))
            scores[:, i] = local.cost, local.cost - gain
    chosen: list[Local] = []
    for ranking, wanted in zip(np.argsort(scores), ((count + 1) // 2, count // 2), strict=True):
        enough = len(chosen) + wanted
        for i in ranking[: _CANDIDATES * wanted]:
            local = cost(points[i], near) if len(chosen) < enough else None
            if local and not any(_leads_to(local, other) for other in chosen):
                chosen.append(local)
    return chosen


def _leads_to(local: Local, lower: Local) -> bool:
    """Whether the values and slopes at two points are those of one convex basin."""
    step, change = lower.x - local.x, lower.cost - local.cost
    first, second = local.gradient @ step, lower.gradient @ step
    return bool(first <= change <= second and step @ convex(lower.curvature) @ step <= second - first)
