"""The fits of many data sets."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int

from ...core import AbstractResult, InputError, Status, printable, require_between
from ...core.plots import axes
from ...core.quantities import Labels, quantity, user_field
from ...core.text import table
from ...core.trees import Matrix, Vector
from ..origins import origin_of, with_origin
from ..problem.parameters import index_of
from ..tables import MOST_ROWS, AbstractTable, frame
from ..uncertainty.profiles import MOST_SIGMAS
from .driver import Driver, Job
from .ensemble import fit_all, interval_ends

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Refits(AbstractResult, AbstractTable):
    """The result of `FitResult.refit` and `FitResult.toys`. It prints as a summary.

    Every number of a data set whose fit failed is NaN.

    Attributes:
        params, errors: As for one fit, with a leading axis of data sets.
        names: The free parameters.
        values: Their best values, of shape (sets, parameters).
        covariance: Of shape (sets, parameters, parameters).
        chi2: That of each set.
        at_bounds: Which parameters ended on a bound, of shape (sets, parameters).
        steps: How many each search took.
        status: That of each set. `ok` marks those that converged.
        reference: The values of the fit from which these started.
    """

    params: Any = user_field()
    errors: Any = user_field()
    names: tuple[str, ...] = eqx.field(static=True)
    values: Matrix = quantity(axes="parameter")
    covariance: Float[np.ndarray, "sets n n"] = quantity(axes="parameter parameter")
    chi2: Vector = quantity()
    at_bounds: Bool[np.ndarray, "sets n"] = quantity(axes="parameter")
    steps: Int[np.ndarray, " sets"] = quantity()
    status: Int[np.ndarray, " sets"]  # pyright: ignore[reportIncompatibleVariableOverride]
    reference: Vector = quantity(axes="parameter")

    advice = {
        Status.INVALID_INPUT: "its data or their errors are not finite, or too few, or negative counts.",
        Status.NOT_FINITE: "its likelihood is not finite at the start.",
        Status.NOT_CONVERGED: "it found no minimum. Give bounds, raise max_steps, or fit it alone.",
    }

    @property
    def converged(self) -> Bool[np.ndarray, " sets"]:
        """The same as `ok`."""
        return np.asarray(self.status) == Status.OK

    @property
    def pulls(self) -> Matrix:
        """`values` less `reference`, in units of each fit's own errors."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self.values - self.reference) / self._errors

    def interval(self, name: str, sigmas: float = 1) -> tuple[Vector, Vector]:
        """The profile interval of each data set, as `FitResult.interval` gives it, from further batches.

        Returns:
            The lower and the upper ends. One is NaN if the fit failed, or if its profile met a lower minimum
            or a region where the model is not finite.
        """
        index, depth = index_of(name, self.names), require_between("sigmas", sigmas, 0, MOST_SIGMAS)
        if (origin := origin_of(self)) is None:
            raise InputError("These fits were loaded or copied, and have no model or data: refit again.")
        (driver, job), minima = origin, (self.values, self.chi2, self.covariance)
        with np.errstate(all="ignore"):
            lower, upper = (interval_ends(driver, job, minima, index, sign * depth) for sign in (-1, 1))
        return lower, upper

    def to_frame(self) -> "pd.DataFrame":
        """A row for each data set: the parameters, their errors, `chi2` and `status`."""
        columns = dict(zip(self.names, self.values.T, strict=True))
        columns |= {f"{name} error": errors for name, errors in zip(self.names, self._errors.T, strict=True)}
        return frame(columns | {"chi2": self.chi2, "status": self.status}, range(len(self.chi2)), "set")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the pulls of up to ten parameters against a unit Gaussian, into `ax` or new axes."""
        ax, edges = axes(ax), np.linspace(-4, 4, 41)
        for name, pulls in zip(self.names[:10], self.pulls.T, strict=False):
            counts = np.histogram(pulls[np.isfinite(pulls)], edges)[0]
            ax.stairs(counts / len(pulls) / np.diff(edges), edges, label=name)
        ax.plot(edges, np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), "k:")
        ax.set(xlabel="pull", ylabel="density")
        ax.legend()
        return ax

    def saved_labels(self) -> Labels:
        """The names of the parameters, for files."""
        return {"parameter": ("parameter", self.names)}

    @printable
    def __repr__(self) -> str:
        summary = self._summary()
        rows = [
            [
                name,
                *(format(column[i], ".7g" if k < 2 else ".3g") for k, column in enumerate(summary.values())),
            ]
            for i, name in enumerate(self.names[:MOST_ROWS])
        ]
        return table([*self._notes(), ["parameter", *summary], *rows], len(self.names) - MOST_ROWS)

    @property
    def _errors(self) -> Matrix:
        return np.sqrt(np.diagonal(self.covariance, 0, -2, -1))

    def _summary(self) -> dict[str, Vector]:
        values, errors, pulls = map(np.ma.masked_invalid, (self.values, self._errors, self.pulls))
        columns = values.mean(0), values.std(0), np.ma.median(errors, 0), pulls.mean(0), pulls.std(0)
        titles = "mean", "spread", "median error", "mean pull", "pull spread"
        return {"reference": self.reference} | {
            t: c.filled(np.nan) for t, c in zip(titles, columns, strict=True)
        }

    def _notes(self) -> list[str]:
        headline = f"{self.converged.sum()} of {self.converged.size} fits converged"
        headline += f", {bounded} of them on a bound." if (bounded := self.at_bounds.any(-1).sum()) else "."
        return [headline, *[self.message] * (not self.converged.all())]

    def _shown(self) -> "pd.DataFrame":
        return frame(self._summary(), self.names, "parameter")


def refits(driver: Driver, job: Job) -> Refits:
    """Fit all data sets."""
    outcome, parameters = fit_all(driver, job), driver.problem.parameters
    failed = np.flatnonzero(outcome.status)
    outcome.x[failed] = outcome.cost[failed] = outcome.covariance[failed] = np.nan
    result = Refits(
        params=parameters.stacked(outcome.x),
        errors=parameters.stacked(np.sqrt(np.diagonal(outcome.covariance, 0, 1, 2)), zeros=True),
        names=parameters.names,
        values=outcome.x,
        covariance=outcome.covariance,
        chi2=outcome.cost,
        at_bounds=driver.problem.box.touched(outcome.x),
        steps=outcome.steps,
        status=outcome.status,
        reference=driver.best,
    )
    return with_origin(result, (driver, job))
