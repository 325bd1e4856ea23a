"""What the results of `fit`, `minimize` and `sample` share."""

import warnings
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int

from ..core import AbstractResult, Status, printable
from ..core.plots import axes
from ..core.quantities import Labels, quantity, user_field
from ..core.text import table
from ..core.trees import Vector
from .optimizers.probes import StopReason
from .problem.parameters import Bounds, Parameters
from .tables import MOST_ROWS, AbstractTable, frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class AbstractEstimate(AbstractResult, AbstractTable):
    """Values for the parameters, and whether the method that found them converged.

    Attributes:
        params: The parameters, shaped like `start`.
        names: The free parameters, one name for each number.
    """

    params: Any = user_field()
    status: Int[Array, ""]  # pyright: ignore[reportIncompatibleVariableOverride]
    names: tuple[str, ...] = eqx.field(static=True)
    _reason: str = eqx.field(static=True)

    @property
    def converged(self) -> bool:
        """Whether a search passed the tests for a local minimum, or chains those for a posterior."""
        return bool(np.asarray(self.status) == Status.OK.value)

    @property
    @printable
    def message(self) -> str:
        """Why it did not converge and what to change, or "ok"."""
        return "ok" if self.converged else f"Not converged: {self._reason}."

    def saved_labels(self) -> Labels:
        """The names of the parameters, for files."""
        return {"parameter": ("parameter", self.names)}


class AbstractSearchResult(AbstractEstimate):
    """The end of a search.

    Attributes:
        values: The best values of the free parameters, in the order of `names`.
        at_bounds: The names of those that ended on a bound.
        history: The objective at the start and, at the best point so far, after each step.
    """

    values: Vector = quantity(axes="parameter")
    history: Vector = quantity(axes="step")
    at_bounds: tuple[str, ...] = eqx.field(static=True)

    def to_frame(self) -> "pd.DataFrame":
        """The value of each free parameter, and whether it is on a bound."""
        bounded = np.isin(self.names, self.at_bounds)
        return frame({"value": self.values, "at_bound": bounded}, self.names, "parameter")

    def _plot_history(self, ax: "Axes | None", label: str) -> "Axes":
        ax = axes(ax)
        ax.plot(self.history)
        ax.set(xlabel="step", ylabel=label, yscale="log" if self.history.min() > 0 else "linear")
        return ax

    def _headline(self) -> str:
        steps = f"{len(self.history) - 1} step{'s' * (len(self.history) != 2)}"
        return f"Converged in {steps}." if self.converged else f"NOT CONVERGED after {steps}: {self._reason}."

    def _parameter_table(self, errors: Vector | None = None) -> str:
        rows = [["parameter", "value", *(["error"] if errors is not None else []), ""]]
        for i, name in enumerate(self.names[:MOST_ROWS]):
            error = [] if errors is None else [f"{errors[i]:.3g}"]
            rows.append([name, f"{self.values[i]:.10g}", *error, "on a bound" * (name in self.at_bounds)])
        return table(rows, len(self.names) - MOST_ROWS)


def search_fields(
    parameters: Parameters, box: Bounds, x: Vector, history: Vector, reason: StopReason
) -> dict[str, Any]:
    """The fields of `AbstractSearchResult`."""
    status = Status.OK if reason is StopReason.CONVERGED else Status.NOT_CONVERGED
    return {
        "params": parameters.build(x, parameters.arrays),
        "values": x,
        "history": history,
        "status": jax.device_put(status.value),
        "names": parameters.names,
        "at_bounds": tuple(parameters.names[i] for i in np.flatnonzero(box.touched(x))),
        "_reason": reason.value,
    }


def warn_unless_converged(name: str, result: AbstractEstimate) -> None:
    """Warn the caller of the function `name`."""
    if not result.converged:
        reason = result.message.removeprefix("Not converged: ")
        warnings.warn(f"{name} did not converge: {reason}", RuntimeWarning, stacklevel=3)
