"""One statement of a problem, which serves its fit and then its profiles, toys and posterior."""

import contextlib
import copy
import functools
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool

from ...core import InputError, require_between, require_choice
from ...core.user_functions import require_arguments
from .constraints import Constraints
from .labels import as_dict, unlabelled
from .likelihoods import LIKELIHOODS, WALL, Cost, Targets
from .model import Model, call, one_number, require_function
from .objective import FEW, ChiSquare, Likelihood
from .observations import Observations, is_table
from .parameters import Bounds, Parameters


class Problem:
    """The checked arguments of `fit`, or of `fit_likelihood` if `likelihood` is None.

    The model is traced when `objective` is first read.

    Attributes:
        observations: The data of `fit`, or None.
        events: The data that a log-likelihood takes as its second argument, or None.
        keywords: The names of the arguments that were given beside the function and the start.
        drivers: What batches keep of each of its fits, by the bytes of the fitted values.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        start: Any,
        data: Any = None,
        sigma: Any = None,
        covariance: Any = None,
        free: str | Iterable[str] | None = None,
        bounds: Mapping[str, Any] | None = None,
        method: Any = "lm",
        mode: str = "auto",
        *,
        likelihood: str | None = "gaussian",
        threshold: float = 1.0,
        priors: Any = None,
        constraints: Any = None,
        log_prior: Callable[[Any], Any] | None = None,
        missing: str = "raise",
    ) -> None:
        self.function, self.mode, self._given, self._log_prior = function, mode, (start, data), log_prior
        self.observations: Observations | None = None
        self.events = None
        self.drivers: dict[bytes, Any] = {}
        if likelihood is not None:
            require_function("predict, the first argument,", function)
            require_choice("likelihood", likelihood, LIKELIHOODS)
        elif data is None:
            require_function("log_likelihood", function)
        else:
            require_arguments("log_likelihood", function, 2, "two arguments, the parameters and the data")
            self.events = as_events(data)
        if log_prior is not None:
            require_function("log_prior", log_prior)
        with self._noticing_a_swap():
            self.parameters = Parameters(start, free)
            self.box = Bounds(self.parameters, bounds)
            if likelihood is not None:
                self.observations = Observations(data, sigma, covariance, missing, likelihood == "poisson")
        self.constraints = Constraints(self.parameters, priors, constraints)
        self.cost = Cost(
            likelihood or "custom",
            0 if self.observations is None else self.observations.values.size,
            likelihood != "gaussian" or sigma is not None or covariance is not None,
            require_between("threshold", threshold, 0, np.inf),
            ("log_likelihood",) * (likelihood is None) + ("log_prior",) * (log_prior is not None),
        )
        if likelihood not in (None, "gaussian", "poisson") and sigma is None:
            raise InputError(f'likelihood="{likelihood}" needs sigma, to tell an outlier from a datum.')
        if not self.cost.has_errors and (self.constraints.values.size or log_prior is not None):
            raise InputError(
                "Priors and constraints need sigma or covariance, to be weighed against the data."
            )
        self.method = "lbfgs" if method == "lm" and self.cost.logarithms else method
        if self.observations and self.observations.kept is not None and mode == "auto":
            # The prediction may be NaN where a datum is missing, which spoils every derivative in reverse.
            self.mode = "forward" if len(self.parameters.names) <= FEW else mode
        given = {"data": data, "sigma": sigma, "covariance": covariance, "free": free, "bounds": bounds}
        given |= {"priors": priors, "constraints": constraints, "log_prior": log_prior}
        given |= {"threshold": threshold != 1 or None, "missing": missing != "raise" or None}
        self.keywords = tuple(name for name, value in given.items() if value is not None)

    @functools.cached_property
    def targets(self) -> Targets:
        """The data and the constraints."""
        values, ones = self.constraints.values, np.ones(self.constraints.values.size)
        if self.observations is None:
            return Targets(values, ones)
        if (whitener := self.observations.whitener).ndim == 1:
            whitener = np.append(whitener, ones)
        elif ones.size:
            whitener = scipy.linalg.block_diag(whitener, np.diag(ones))
        wall = WALL * self.cost.rows * (self.cost.likelihood == "poisson")
        return Targets(np.append(self.observations.values, values), np.asarray(whitener), wall)

    @functools.cached_property
    def objective(self) -> Likelihood:
        """What the fit lowers."""
        name = "predict" if self.observations else "log_likelihood"
        flatten = self.observations.flatten if self.observations else None
        with self._noticing_a_swap():
            model = Model(
                name, self.function, self.parameters, self.mode, flatten, self.events, self._extended
            )
        if self.cost.logarithms:
            return Likelihood(model, self.box, self.cost, self.targets)
        # With few parameters the Jacobian, which the errors need anyway, also gives the gradient.
        jacobians = self.method == "lm" or len(self.parameters.names) <= FEW
        return ChiSquare(model, self.box, self.cost, self.targets, jacobians)

    def filled(self, gaps: Bool[np.ndarray, " all"]) -> "Problem":
        """The same with room for data in these gaps. Its model is traced anew."""
        assert self.observations is not None
        other = copy.copy(self)
        other.observations, other.drivers = self.observations.filled(gaps), {}
        other.cost = self.cost._replace(rows=other.observations.values.size)
        for cached in ("targets", "objective"):
            vars(other).pop(cached, None)
        return other

    def _extended(self, output: Array, x: Array, params: Any) -> Array:
        """The output of the user's function with that of the priors, in the order that `Cost` reads."""
        parts = self.constraints.outputs(x, params)
        parts.insert(0 if self.observations else len(parts), output)
        if self._log_prior is not None:
            parts.append(one_number("log_prior", call("log_prior", self._log_prior, params)))
        return jnp.concatenate(parts) if len(parts) > 1 else output

    @contextlib.contextmanager
    def _noticing_a_swap(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError, AttributeError) as error:
            if self._given[1] is not None and _are_swapped(self.function, *self._given):
                raise InputError(f"{error}\nAre start and data swapped? start comes first.") from error
            raise


def require_unchanged(cost: float, expected: float, noise: float) -> None:
    """Refuse to go on from a fit whose model no longer gives its cost."""
    if not abs(cost - expected) <= 1e-7 * abs(expected) + 100 * noise:
        raise InputError(
            f"The model has changed since the fit, as when one of its arrays is changed in place: it gave "
            f"chi2 = {expected:.8g}, and now gives {cost:.8g}. Fit again."
        )


def as_events(data: Any) -> Any:
    """The data of a log-likelihood as a pytree of NumPy arrays. A table becomes a dict of its columns."""
    return jax.tree.map(as_numbers, as_dict(data), is_leaf=lambda node: type(node) is list and is_table(node))


def as_numbers(leaf: Any) -> np.ndarray:
    """One array of such data, as a copy."""
    with contextlib.suppress(ValueError):  # rows of unequal length
        if not np.ma.is_masked(leaf) and (array := np.array(unlabelled(leaf))).dtype.kind in "biufc":
            return array
    raise InputError(f"data must hold numbers in arrays, none of them masked, not {reprlib.repr(leaf)}.")


def _are_swapped(predict: Callable[[Any], Any], start: Any, data: Any) -> bool:
    try:
        eqx.filter_eval_shape(lambda: Observations(start, None, None).flatten(predict(data)))
    except Exception:  # whatever the model makes of arguments that were not meant for it
        return False
    return True
