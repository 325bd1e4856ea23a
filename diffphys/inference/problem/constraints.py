"""Gaussian priors on parameters and constraints on functions of them, as further data of unit error."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from ...core import InputError, trees
from .model import call, require_function
from .observations import Observations, whiten
from .parameters import Parameters

PRIOR_WIDTHS = 5.0  # to each side: the range in which other minima are looked for


class Constraints:
    """The checked `priors` and `constraints`.

    Attributes:
        values: What `outputs` should give, in units of the errors.
        reach: The two ends of the range that its prior allows each parameter, or NaN.
    """

    def __init__(self, parameters: Parameters, priors: Any, constraints: Any) -> None:
        if not isinstance(priors, Mapping | None):
            raise InputError(f"priors must be a dict like {{name: (mean, sigma)}}, not {priors!r}.")
        if not isinstance(constraints, Sequence | None) or isinstance(constraints, str):
            raise InputError(f"constraints must be a list of (function, value, sigma), not {constraints!r}.")
        self.reach = np.full((2, len(parameters.names)), np.nan)
        self._priors = [self._prior(name, pair, parameters.names) for name, pair in (priors or {}).items()]
        self._functions = [_constraint(i, given) for i, given in enumerate(constraints or ())]
        measured = [entry[-1] for entry in (*self._priors, *self._functions)]
        self.values = np.concatenate([np.zeros(0), *(whiten(m.whitener, m.values) for m in measured)])

    def outputs(self, x: Float[Array, " n"], params: Any) -> list[Array]:
        """The constrained quantities in units of their errors, for the vector `x` and the object `params`."""
        parts = [whiten(measured.whitener, x[entries]) for entries, measured in self._priors]
        for name, function, measured in self._functions:
            output = call(name, function, params)
            try:
                parts.append(whiten(measured.whitener, measured.flatten(output)))
            except InputError as error:
                raise InputError(f"{name} must return numbers shaped like its value. {error}") from None
        return parts

    def _prior(self, name: str, pair: Any, names: tuple[str, ...]) -> tuple[np.ndarray, Observations]:
        entries = np.array(trees.select("priors (on free parameters)", name, names))
        try:
            mean, sigma = (np.asarray(part, float) for part in pair)
            mean = np.broadcast_to(mean.ravel(), entries.shape)
            sigma = sigma if _is_covariance(sigma, mean) else np.broadcast_to(sigma.ravel(), entries.shape)
        except (TypeError, ValueError):
            raise InputError(
                f"priors[{name!r}] must be (mean, sigma), each a number or {entries.size} of them, not "
                f"{pair!r}. A prior of another shape goes into log_prior."
            ) from None
        measured = _measurement(f"priors[{name!r}]", mean, sigma)
        assert measured.sigma is not None
        self.reach[:, entries] = mean + PRIOR_WIDTHS * np.outer([-1, 1], measured.sigma)
        return entries, measured


def _constraint(index: int, given: Any) -> tuple[str, Callable[[Any], Any], Observations]:
    name = f"constraints[{index}]"
    if not (isinstance(given, Sequence) and len(given) == 3):
        raise InputError(f"constraints must be a list of (function, value, sigma), but {name} is {given!r}.")
    function, value, sigma = given
    require_function(name, function)
    return name, function, _measurement(name, value, sigma)


def _is_covariance(sigma: Any, value: Any) -> bool:
    return np.ndim(sigma) == 2 and np.ndim(value) == 1 and np.shape(sigma) == (len(value),) * 2


def _measurement(name: str, value: Any, sigma: Any) -> Observations:
    try:
        if sigma is None:
            raise InputError("sigma must be a positive number.")
        return Observations(value, *((None, sigma) if _is_covariance(sigma, value) else (sigma, None)))
    except InputError as error:
        text = str(error).partition(" To leave out")[0]
        raise InputError(f"In {name}, {text.replace('data', 'the value')}") from None
