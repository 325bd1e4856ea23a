"""The result of a fit, and the questions that can be put to it."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import numpy as np
import scipy

from ..core import InputError, SolverError, require_between, require_choice, require_count
from ..core.arguments import numpy_generator
from ..core.devices.meshes import MeshLike, as_mesh
from ..core.plots import SIZE, axes
from ..core.quantities import Labels, quantity, user_field
from ..core.trees import Matrix, Vector
from .batches import data_sets
from .batches.driver import Driver, Job
from .batches.refits import Refits, refits
from .optimizers.linearization import Uncertainty
from .origins import origin_of
from .problem.description import Problem, require_unchanged
from .problem.likelihoods import ROUNDING, deviances
from .problem.objective import ChiSquare
from .problem.parameters import Parameters, index_of
from .results import AbstractSearchResult
from .tables import frame, matrix_frame
from .uncertainty import contours, profiles, propagation
from .uncertainty.contours import Contour
from .uncertainty.profiles import MOST_SIGMAS, Profile
from .uncertainty.propagation import Propagated
from .uncertainty.surface import Surface

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

POOR_FIT = 1e-3  # a p-value below which the summary says so
_MOST_REFIT_STEPS = 200


class Minimum(NamedTuple):
    """One of the local minima of a fit: its parameters shaped like `start` and as a vector, and its χ²."""

    params: Any
    values: Vector
    chi2: float


class FitResult(AbstractSearchResult):
    """The result of `fit`, `fit_likelihood` and `forecast`. It prints as a summary.

    Attributes:
        params: The best parameters, shaped like `start`.
        errors: One standard deviation, shaped like `start`: zero if fixed, infinite if undetermined.
        names: The free parameters, in the order of `values`, `covariance` and `correlation`.
        values: Their best values, as one vector.
        chi2: What was minimised, −2 ln L with the priors. That is χ² for Gaussian data, and the deviance for
            counts.
        dof: The number of real data and constraints less that of free parameters. Zero without data.
        likelihood: As given to `fit`, or "custom".
        at_bounds: The names of the parameters that ended on a bound.
        history: `chi2` at the start and after each step.
    """

    errors: Any = user_field()
    chi2: float
    dof: int = eqx.field(static=True)
    _uncertainty: Uncertainty = quantity()
    _data: Vector = quantity(axes="datum")
    _sigma: Vector | None = quantity(axes="datum")
    _prediction: Vector = quantity(axes="datum")
    likelihood: str = eqx.field(static=True, default="gaussian")
    _keywords: tuple[str, ...] | None = eqx.field(static=True, default=None)
    _is_forecast: bool = eqx.field(static=True, default=False)
    _is_rough: bool = eqx.field(static=True, default=False)
    _positions: Vector | None = quantity(axes="datum", default=None)
    _p_value: float | None = None  # where it is not that of a χ²
    _minima: Matrix | None = quantity(axes="minimum parameter", default=None)
    _minima_chi2: Vector | None = quantity(axes="minimum", default=None)

    @property
    def covariance(self) -> Matrix:
        """The covariance of the parameters. An undetermined one has inf on the diagonal and NaN beside."""
        return self._uncertainty.covariance

    @property
    def correlation(self) -> Matrix:
        """The covariance divided by the errors, or NaN where an error is zero or infinite."""
        return self._uncertainty.correlation

    @property
    def degenerate(self) -> list[dict[str, float]]:
        """The changes that leave the prediction as it is, to first order, each as `{name: amount}`."""
        return [self._combination(row) for row in self._uncertainty.null]

    @property
    def log_likelihood(self) -> float:
        """−`chi2`/2: the maximum of the log-likelihood with the priors. For `fit`, up to a constant."""
        return -self.chi2 / 2

    @property
    def minima(self) -> list[Minimum]:
        """The distinct minima that `starts` found, from the lowest, which is this fit's own."""
        if self._minima is None or self._minima_chi2 is None:
            return [Minimum(self.params, self.values, self.chi2)]
        parameters, found = self._parameters(), zip(self._minima, self._minima_chi2, strict=True)
        return [Minimum(parameters.build(x, parameters.arrays), x, float(chi2)) for x, chi2 in found]

    @property
    def prediction(self) -> Vector:
        """That of the best fit, as one vector in the order of the data. NaN where those are missing."""
        return self._prediction

    @property
    def residuals(self) -> Vector:
        """The data less the prediction, likewise."""
        return self._data - self._prediction

    @property
    def pulls(self) -> Vector:
        """The residuals over the data's errors or scatter. For counts, the signed roots of the deviance."""
        with np.errstate(all="ignore"):
            if self.likelihood == "poisson":
                return np.sign(self.residuals) * np.sqrt(
                    np.maximum(deviances(self._prediction, self._data, np), 0)
                )
            return self.residuals / (np.sqrt(self._variance) if self._sigma is None else self._sigma)

    @property
    def p_value(self) -> float:
        """The chance of a χ² at least this large, if the model and the data's errors are right.

        That of counts allows for bins with few. It is NaN without `sigma` or `covariance`, without a degree
        of freedom, and for other likelihoods. A degenerate direction fits nothing, so it gives its degree of
        freedom back.
        """
        if self._p_value is not None:
            return self._p_value
        dof = self.dof + len(self._uncertainty.null)
        return float(scipy.special.chdtrc(dof, self.chi2)) if self._sigma is not None and dof > 0 else np.nan

    @property
    def goodness(self) -> str:
        """χ², the degrees of freedom and the p-value, as the line of the summary."""
        if self.likelihood == "custom":
            return f"ln L = {self.log_likelihood:.10g}"
        label = {"gaussian": "chi2", "poisson": "deviance"}.get(self.likelihood, f"{self.likelihood} loss")
        text = f"{label} = {self.chi2:.6g}, dof = {self.dof}"
        if self.dof > 0 and self.likelihood == "gaussian":
            text += f", chi2/dof = {self.chi2 / self.dof:.4g}"
        if not np.isnan(self.p_value):
            remark = ": the model does not describe the data within their errors" * (self.p_value < POOR_FIT)
            return f"{text}, p-value = {self.p_value:.3g}{remark}"
        if self._p_value is not None:
            return text
        return f"{text}, no p-value without {'sigma' if self._sigma is None else 'a degree of freedom'}"

    def interval(self, name: str, sigmas: float = 1) -> tuple[float, float]:
        """Where `chi2` has risen by `sigmas`², with the other parameters fitted anew at each value.

        These are the intervals that MINUIT calls MINOS.

        Args:
            name: One of `names`.
            sigmas: 1 for 68.3 %, 1.96 for 95 %, and 1.645 for a one-sided limit at 95 %.

        Returns:
            The lower and the upper end. One is the bound if the profile reaches that first, and ±inf if the
            interval is open.

        Raises:
            SolverError: If the fit has not converged, or the profile cannot be followed.
        """
        return self._profile(name, sigmas, None).check().interval(sigmas)

    def profile(self, name: str, sigmas: float = 3, *, values: Any = None) -> Profile:
        """`chi2` against one parameter, with the others fitted anew at each value.

        Args:
            name: One of `names`.
            sigmas: How far to go to each side, in steps that follow the valley.
            values: The values at which it is wanted, in place of that.
        """
        return _warned(self._profile(name, sigmas, values))

    def contour(self, first: str, second: str, sigmas: float = 1, *, rise: float | None = None) -> Contour:
        """The confidence region of two parameters, with the others fitted anew at each point.

        Args:
            first, second: Two of `names`.
            sigmas: The region has the probability that so many sigmas have in one dimension: 68.3 % for 1, at
                which `chi2` has risen by 2.30.
            rise: That rise itself, in place of `sigmas`. At 1 the contour touches the ends of `interval`.
        """
        pair = [index_of(name, self.names) for name in (first, second)]
        if pair[0] == pair[1]:
            raise InputError(f"A contour needs two different parameters, not {first!r} twice.")
        if rise is None:
            tail = scipy.special.log_ndtr(-require_between("sigmas", sigmas, 0, MOST_SIGMAS))
            rise = -2 * float(np.log(2) + tail)
        level = require_between("rise", rise, 0, np.inf)
        return _warned(self._contour(pair, level))

    def propagate(self, function: Callable[[Any], Any], *, mode: str = "auto") -> Propagated:
        """The value of `function(params)` with its errors, to first order. A loaded fit can do this too.

        Args:
            function: A JAX function from an object like `params` to a number, an array or a pytree.
            mode: The mode of differentiation, as for `fit`.
        """
        return propagation.propagate(function, self._parameters(), self._uncertainty, mode)

    def band(self, sigmas: float = 1) -> tuple[Vector, Vector]:
        """The lower and the upper edge of the prediction's error band, at the data.

        For other points, `propagate` the model there.
        """
        problem, depth = self._problem("given a band"), require_between("sigmas", sigmas, 0, np.inf)
        if problem.observations is None:
            raise InputError("A bare likelihood has no prediction: propagate the function that you want.")
        jacobian = problem.objective.model.value_and_jacobian(self.values)[1][: problem.cost.rows]
        reach = depth * problem.observations.with_gaps(self._uncertainty.propagated(jacobian).errors)
        return self._prediction - reach, self._prediction + reach

    def refit(
        self,
        data: Any,
        sigma: Any = None,
        *,
        max_steps: int = _MOST_REFIT_STEPS,
        mesh: MeshLike = None,
        progress: bool | None = None,
    ) -> Refits:
        """Fit many other data sets as one compiled batch, each from the result of this fit.

        Args:
            data: Like the data of this fit, with a leading axis of data sets on every array.
            sigma: Their errors, likewise. By default those of this fit. An infinite one leaves its datum out.
            max_steps: For each.
            mesh: Devices over which to spread the sets: a `jax.sharding.Mesh`, or a list.
            progress: Whether to show a progress bar. By default only terminals and notebooks get one.

        Returns:
            The parameters with that leading axis, and a status for each set. Those that fail are NaN.
        """
        driver, options = self._driver(), (as_mesh(mesh), require_count("max_steps", max_steps, 1), progress)
        driver = driver.covering(data, sigma)
        return refits(driver, Job(data_sets.given(driver.problem, data, sigma), *options))

    def toys(
        self,
        count: int,
        key: Any = 0,
        *,
        max_steps: int = _MOST_REFIT_STEPS,
        mesh: MeshLike = None,
        progress: bool | None = None,
    ) -> Refits:
        """`refit` for data that are drawn about the prediction, as are the means of priors and constraints.

        Args:
            count: The number of data sets.
            key: A JAX random key, or an integer to make one from.
            max_steps, mesh, progress: As for `refit`.
        """
        driver, options = self._driver(), (as_mesh(mesh), require_count("max_steps", max_steps, 1), progress)
        output = driver.problem.objective.output(driver.point)
        scatter = self._variance**0.5 if driver.dof else 1
        sets = data_sets.simulated(
            driver.problem, output, scatter, require_count("count", count, 1), numpy_generator(key)
        )
        return refits(driver, Job(sets, *options))

    def to_frame(self, table: str = "parameters") -> "pd.DataFrame":
        """A DataFrame of the "parameters", "covariance", "correlation", "data" or "minima"."""
        require_choice("table", table, ("parameters", "covariance", "correlation", "data", "minima"))
        if table == "parameters":
            return (
                super()
                .to_frame()
                .assign(error=self._uncertainty.errors)
                .loc[:, ["value", "error", "at_bound"]]
            )
        if table == "data":
            errors = {} if self._sigma is None else {"sigma": self._sigma}
            fitted = {"prediction": self._prediction, "residual": self.residuals, "pull": self.pulls}
            rows = range(self._data.size) if self._positions is None else self._positions
            return frame({"data": self._data} | errors | fitted, rows, "datum")
        if table == "minima":
            rows = np.array([(minimum.chi2, *minimum.values) for minimum in self.minima])
            return frame(dict(zip(("chi2", *self.names), rows.T, strict=True)), range(len(rows)), "minimum")
        return matrix_frame(getattr(self, table), self.names, self.names, "parameter")

    def plot(self, ax: "Axes | None" = None, *, x: Any = None, show: str | None = None) -> "Axes":
        """Draw the data with their errors and the prediction in its band, above the pulls.

        Without data, as from `fit_likelihood`, it draws the history of the search.

        Args:
            ax: The axes to draw into, which hold only one panel. A new figure by default.
            x: The position of each datum. By default its label, if that is a number, or else its index.
            show: "pulls" or "residuals", for the lower panel or for `ax`; or "fit" for the upper panel alone.

        Returns:
            `ax`, or the upper panel.
        """
        if self.likelihood == "custom":
            return self._plot_history(ax, "−2 ln L")
        require_choice(
            "show", show := show or ("pulls" if ax is None else "fit"), ("fit", "pulls", "residuals")
        )
        x = self._positions if x is None else x
        where = np.arange(self._data.size) if x is None else np.ravel(x)
        if where.size != self._data.size:
            raise InputError(f"x has {where.size} entries, but the data have {self._data.size}.")
        top, bottom = (axes(ax), None) if show == "fit" else _panels() if ax is None else (None, ax)
        errors = np.sqrt(self._data) if self.likelihood == "poisson" else self._sigma
        if top is not None:
            self._plot_fit(top, where, errors)
        if bottom is not None:
            values, errors = (self.pulls, None) if show == "pulls" else (self.residuals, errors)
            bottom.axhline(0, color="gray", linewidth=0.8)
            bottom.errorbar(where, values, yerr=errors, fmt="o", markersize=3)
            bottom.set(ylabel=show.removesuffix("s"))
        (bottom or top).set(xlabel="data point" if x is None else "")  # pyright: ignore[reportOptionalMemberAccess]
        return top or bottom  # pyright: ignore[reportReturnType]

    def saved_labels(self) -> Labels:
        """The names, the errors and the covariance of the parameters, for files."""
        labels = super().saved_labels()
        if np.ndim(self.values) == 1:
            labels["error"] = "parameter", self._uncertainty.errors
            if len(self.names) <= 1000:
                labels["covariance"] = "parameter parameter", self.covariance
        return labels

    def __repr__(self) -> str:
        return "\n".join(
            [*self._opening(), self._parameter_table(self._uncertainty.errors), *self._remarks()]
        )

    def _notes(self) -> list[str]:
        return [*self._opening(), *self._remarks()]

    def _opening(self) -> list[str]:
        if self._is_forecast and self.converged:
            return [f"Forecast for {self._data.size} data that equal the prediction."]
        return [self._headline(), self.goodness]

    def _remarks(self) -> list[str]:
        errors, null, lines = self._uncertainty.errors, self._uncertainty.null, []
        if self._is_rough:
            lines.append(
                "No errors: kinks or noise in the likelihood make its curvature depend on the step. "
                "Take fit.interval(name), or sample the posterior."
            )
        elif np.isnan(errors).any() and self.likelihood != "gaussian":
            remedy = " Take the interval of a parameter on a bound." * self.converged
            lines.append(f"An error is NaN where the likelihood does not curve downwards.{remedy}")
        elif np.isnan(errors).all():
            lines.append("No errors: the model is chaotic, or the fit was too large or was interrupted.")
        elif self._sigma is None and self.likelihood == "gaussian":
            source = "come from the scatter of the residuals" if self.dof + len(null) > 0 else "are unknown"
            lines.append(f"No sigma or covariance was given, so the errors {source}.")
        if self.likelihood == "poisson" and (held := np.sum(self._prediction < -ROUNDING)):
            lines.append(f"Empty bins whose prediction is held at zero, which the errors ignore: {held}")
        if missing := np.isnan(self._data).sum():
            lines.append(f"Missing data, which are left out: {missing}")
        if self._minima_chi2 is not None and len(gaps := self._minima_chi2[1:] - self.chi2):
            lines.append(f"Other minima: {len(gaps)}, of which the lowest is {max(gaps[0], 0):.3g} higher.")
        if len(null):
            lines.append(f"Degenerate directions, which the data do not determine: {len(null)}")
        for row in null[:5]:
            terms = [f"{amount:+.3g} {name}" for name, amount in self._combination(row).items()]
            lines.append("  " + " ".join(terms[:6]) + " ..." * (len(terms) > 6))
        return lines + ["  ..."] * (len(null) > 5)

    def _plot_fit(self, ax: "Axes", where: np.ndarray, errors: Vector | None) -> None:
        order = np.array([i for i in np.argsort(where) if not np.isnan(self._prediction[i])])
        ax.errorbar(where, self._data, yerr=errors, fmt="o", markersize=3, label="data")
        style = "x" if where.size < 10 else "-"
        (line,) = ax.plot(where[order], self._prediction[order], style, label="fit", zorder=3)
        if style == "-" and origin_of(self) and np.isfinite(self._uncertainty.errors).any():
            lower, upper = (edge[order] for edge in self.band())
            ax.fill_between(where[order], lower, upper, color=line.get_color(), alpha=0.3, linewidth=0)
        label = {"gaussian": "χ²", "poisson": "deviance"}.get(self.likelihood, "loss")
        ax.set(
            title=f"{label} = {self.chi2:.5g}, dof = {self.dof}" + " (not converged)" * (not self.converged)
        )
        ax.legend()

    def _combination(self, row: Vector) -> dict[str, float]:
        return {self.names[i]: float(row[i]) for i in np.flatnonzero(row)}

    @property
    def _variance(self) -> float:
        """That of data without errors, from their scatter."""
        return self.chi2 / dof if (dof := self.dof + len(self._uncertainty.null)) > 0 else np.nan

    def _parameters(self) -> Parameters:
        """The free parameters, starting at their best values."""
        problem = origin_of(self)
        return Parameters(self.params, self.names) if problem is None else problem.parameters.at(self.values)

    def _problem(self, purpose: str) -> Problem:
        if (problem := origin_of(self)) is None:
            entry = "fit_likelihood(log_likelihood" if self.likelihood == "custom" else "fit(predict"
            given = [f"{name}=..." for name in self._keywords or ("data", "sigma", "free", "bounds")]
            given += [f'likelihood="{self.likelihood}"'] * (self.likelihood not in ("gaussian", "custom"))
            raise InputError(
                f"This fit was loaded or copied, and files hold no code. To be {purpose} it needs its model: "
                f"fit again from its result, which takes a step or two, with dp.{entry}, "
                f"{', '.join(['loaded.params', *given])}) and the arguments that it had."
            )
        with np.errstate(all="ignore"):
            point = problem.objective(self.values)
        require_unchanged(point.value if point else np.nan, self.chi2, point.noise if point else 0.0)
        return problem

    def _surface(self) -> Surface:
        objective = self._problem("profiled").objective
        if not self.converged:
            raise SolverError(f"A profile needs a fit that has found its minimum. {self.message}")
        if not objective.cost.has_errors:
            if not self._variance > 0:
                raise InputError("The data have no scatter from which to take their errors: fit with sigma.")
            assert isinstance(objective, ChiSquare)
            objective = objective.reweighted(np.full(objective.cost.rows, self._variance**-0.5))
            objective.cost = objective.cost._replace(has_errors=True)
        return Surface(objective, self.values, self._uncertainty.errors)

    def _profile(self, name: str, sigmas: float, values: Any) -> Profile:
        index, depth = index_of(name, self.names), require_between("sigmas", sigmas, 0, MOST_SIGMAS)
        surface = self._surface()
        if values is not None:
            values = np.array(values).ravel()
            lower = surface.bounds.lower[index]
            upper = surface.bounds.upper[index]
            is_real = values.size and values.dtype.kind in "iuf" and np.isfinite(values).all()
            if not (is_real and lower <= values.min() and values.max() <= upper):
                raise InputError(
                    f"values must be finite numbers within the bounds ({lower}, {upper}) of {name!r}."
                )
            values = values.astype(float)
        return profiles.profile(surface, index, depth, values)

    def _contour(self, pair: list[int], rise: float) -> Contour:
        both = self._uncertainty.propagated(1.0 * (np.array(pair)[:, None] == np.arange(len(self.names))))
        return contours.contour(self._surface(), pair, rise, both.correlation[0, 1])

    def _driver(self) -> Driver:
        drivers, key = (origin_of(self) or self._problem("refitted")).drivers, self.values.tobytes()
        if key not in drivers:
            drivers[key] = Driver(self._problem("refitted"), self.values.copy(), self._uncertainty.errors)
        return drivers[key]


def _warned(result: Any) -> Any:
    if not result.ok:
        warnings.warn(result.message, RuntimeWarning, stacklevel=4)
    return result


def _panels() -> tuple["Axes", "Axes"]:
    import matplotlib.pyplot as plt

    return tuple(plt.subplots(2, sharex=True, height_ratios=(3, 1), figsize=SIZE, layout="constrained")[1])
