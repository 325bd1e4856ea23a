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
from ..optimizers.scaling import sizes
from ..problem.objective import Likelihood

Result = TypeVar("Result")

_SETTLED, _STALLED = 1e-6, 1e-3  # what a further step would gain: where they end, and where they may fail
_LOWER = 2e-3  # a fall of the cost below that of the fit, which makes a better minimum
_STEPS, _NEWTON_STEPS = 15, 40
_MOST_MOVES = 8
_WIDEST, _FLAT = 30.0, 1e6  # times a parameter's size or error: its first steps, and a flat direction


class _FoundLower(Exception):
    """Its argument is a point below the minimum."""


class Surface:
    """The cost about the minimum of a fit, in units in which one standard error raises it by 1.

    Attributes:
        best: The lowest point so far.
        widths: The length of a first step in each parameter.
        was_invalid: Whether the last call of `held` found the model not finite.
    """

    def __init__(self, objective: Likelihood, values: Vector, errors: Vector) -> None:
        self.objective, self.bounds, self.names = (
            objective,
            objective.bounds,
            objective.model.parameters.names,
        )
        size = sizes(np.maximum(np.abs(values), np.abs(objective.model.parameters.initial)))
        self.widths = np.where((errors > 0) & (errors < np.inf), np.minimum(errors, _WIDEST * size), size)
        self.span = _FLAT * np.maximum(size, np.where(np.isfinite(errors), errors, 0))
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
                    f"{text} Fit again from there, or with starts=20.", RuntimeWarning, stacklevel=4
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
        local, gain = self._lowest(first, np.isin(np.arange(first.x.size), indices))
        if local.cost < self.best.cost - _LOWER - self.objective.precision * abs(self.best.cost):
            raise _FoundLower(local)
        return local if gain < _STALLED else None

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

    def _lowest(self, local: Local, held: np.ndarray) -> tuple[Local, float]:
        local, gain = descend(self._expand, local, self.bounds, self.span, _SETTLED, _STEPS, held=held)
        # The true curvature also shows a saddle. A solver's costs many runs, so Gauss and Newton's may serve.
        if gain < _SETTLED and local.residuals.size and not self.objective.exact_hessian:
            return local, gain
        expand = functools.partial(self._expand, exact=True)
        first = expand(local.x) or local
        return descend(expand, first, self.bounds, self.span, _SETTLED, _NEWTON_STEPS, held=held)

    def _described(self, first: Local) -> str:
        place = ", ".join(f"{name} = {x:.7g}" for name, x in zip(self.names[:12], self.best.x, strict=False))
        return f"one where chi2 is {first.cost - self.best.cost:.3g} lower, at {place}"
