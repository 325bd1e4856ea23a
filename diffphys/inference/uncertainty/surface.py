"""The cost of a fit with some parameters held, and the others at their best."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ...core import InputError, SolverError
from ...core.trees import Matrix, Vector
from ..optimizers.descent import FLATTEST, Local, descend, likelihood_about
from ..optimizers.linearization import convex, scaled_eigh
from ..optimizers.scaling import magnitudes
from ..problem.likelihoods import WALL_STAGES
from ..problem.objective import Likelihood

Result = TypeVar("Result")

_SETTLED, _STALLED = 1e-6, 1e-3  # what a further step would gain: where they end, and where they may fail
LOWER = 2e-3  # a fall of the cost below that of the fit, which makes a better minimum
_STEPS, _NEWTON_STEPS, _COSTLY_STEPS = 15, 40, 8  # the last with a Hessian from differences
_MOST_MOVES = 8
WIDEST = 30.0  # times a parameter's size: its first steps
FARTHEST = 1e7  # times its size or its error: a profile that has not risen by then is open


class _FoundLower(Exception):
    """Its argument is a point below the minimum."""


class Surface:
    """The cost about the minimum of a fit, in units in which one standard error raises it by 1.

    Attributes:
        best: The lowest point so far.
        widths: The length of a first step in each parameter.
        span: How far each is followed, which is also the width of a flat direction.
        was_invalid: Whether the last call of `held` found the model not finite.
    """

    def __init__(self, objective: Likelihood, values: Vector, errors: Vector) -> None:
        self.objective, self.bounds, self.names = (
            objective,
            objective.bounds,
            objective.model.parameters.names,
        )
        size = magnitudes(objective, values)
        self.widths = np.where((errors > 0) & (errors < np.inf), np.minimum(errors, WIDEST * size), size)
        self.span = FARTHEST * np.maximum(size, np.where(np.isfinite(errors), errors, 0))
        self.was_invalid = False
        self._expand = functools.partial(likelihood_about, objective)
        with np.errstate(all="ignore"):
            if (best := self._expand(values)) is None:
                raise InputError("A profile needs the errors of the fit, which is too large to have any.")
        self.best: Local = best

    def explore(self, job: Callable[[], Result]) -> Result:
        """`job()`, begun afresh about any lower minimum that it meets, of which a warning then tells."""
        first = self.best
        for _ in range(_MOST_MOVES):
            try:
                with np.errstate(all="ignore"):  # trial points overflow, and are then rejected
                    result = job()
            except _FoundLower as found:
                with np.errstate(all="ignore"):
                    self.best = self._lowest(found.args[0], np.zeros(len(self.names), bool))[0]
                continue
            if self.best is not first:
                text = f"The fit is not at the lowest minimum. The result is about {self._described(first)}."
                warnings.warn(
                    f"{text} Fit again from there, or with starts=20.", RuntimeWarning, stacklevel=7
                )
            return result
        raise SolverError(
            f"The likelihood has no best point near the fit: it goes on to {self._described(first)}."
        )

    def held(self, indices: Sequence[int], guesses: Sequence[Vector], near: Local) -> Local | None:
        """The lowest point with these parameters as in the guesses, from the first of those that is valid."""
        first = next(filter(None, (self._expand(guess, near) for guess in guesses)), None)
        self.was_invalid = first is None
        if first is None:
            return None
        local, gain = self._lowest(first, held := np.isin(np.arange(first.x.size), indices))
        if local.cost < self.best.cost - LOWER - self.objective.precision * abs(self.best.cost):
            raise _FoundLower(local)
        return self._refined(local, held) if gain < _STALLED else None

    def moved(self, local: Local, indices: Sequence[int], values: Vector) -> list[Vector]:
        """Guesses with new values of the held parameters: along the valley's tangent, and straight across."""
        others = ~self.bounds.blocks(local.x, -local.gradient)
        others[list(indices)] = False
        straight, factor = local.x.copy(), self.factor(local, others)
        straight[list(indices)] = values
        tangent = straight.copy()
        tangent[others] -= factor @ factor.T @ (local.curvature @ (straight - local.x))[others]
        return [tangent, straight]

    def factor(self, local: Local, others: np.ndarray) -> Matrix:
        """A square root of the covariance of the `others`, while the rest are held."""
        curvature = convex(local.curvature[np.ix_(others, others)]) + np.diag(self.span[others] ** -2.0)
        scale, values, vectors = scaled_eigh(curvature)
        return vectors / np.sqrt(np.maximum(values, FLATTEST)) / scale[:, None]

    def sigmas(self, local: Local) -> tuple[float, Vector]:
        """The root of the rise above the minimum, and its gradient."""
        root = float(np.sqrt(max(local.cost - self.best.cost, 0.0)))
        return root, local.gradient / (2 * max(root, 1e-8))

    def _refined(self, local: Local, held: np.ndarray) -> Local:
        """After one more step of Newton's, by the expansion alone. In a thin valley the slope needs it."""
        others, step = ~held & ~self.bounds.touched(local.x), np.zeros(held.size)
        factor = self.factor(local, others)
        step[others] = -factor @ (local.gradient[others] @ factor) / 2
        if not np.array_equal(x := local.x + step, self.bounds.clip(x)):
            return local
        gradient = local.gradient + 2 * local.curvature @ step
        return local._replace(x=x, cost=local.cost + local.gradient @ step / 2, gradient=gradient)

    def _lowest(self, local: Local, held: np.ndarray) -> tuple[Local, float]:
        local, gain = self._descend(self.objective, local, held)
        for share in WALL_STAGES if gain > _SETTLED and self.objective.targets.wall else ():
            softer = self.objective.with_wall(share)
            local, gain = self._descend(softer, likelihood_about(softer, local.x) or local, held)
        return local, gain

    def _descend(self, objective: Likelihood, local: Local, held: np.ndarray) -> tuple[Local, float]:
        expand = functools.partial(likelihood_about, objective)
        local, gain = descend(expand, local, self.bounds, self.span, _SETTLED, _STEPS, held=held)
        # The true curvature also shows a saddle. A solver's costs many runs, so Gauss and Newton's may serve.
        if gain < _SETTLED and local.residuals.size and not objective.exact_hessian:
            return local, gain
        expand = functools.partial(expand, exact=True)
        steps = _NEWTON_STEPS if objective.exact_hessian else _COSTLY_STEPS
        return descend(expand, expand(local.x) or local, self.bounds, self.span, _SETTLED, steps, held=held)

    def _described(self, first: Local) -> str:
        place = ", ".join(f"{name} = {x:.7g}" for name, x in zip(self.names[:12], self.best.x, strict=False))
        return f"one where chi2 is {first.cost - self.best.cost:.3g} lower, at {place}"
