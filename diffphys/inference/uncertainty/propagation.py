"""The errors of quantities that are derived from the parameters, to first order."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np

from ...core import InputError, printable, require_between
from ...core.plots import axes
from ...core.quantities import Labels, quantity, user_field
from ...core.text import table
from ...core.trees import Matrix, Vector
from ..optimizers.linearization import Uncertainty
from ..problem.model import Model, require_function
from ..problem.outputs import Outputs
from ..problem.parameters import Parameters
from ..tables import MOST_ROWS, AbstractTable, frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Propagated(AbstractTable):
    """The result of `FitResult.propagate`. It prints as a table.

    Attributes:
        value: What the function returns at the best parameters.
        error: One standard deviation, shaped like that. Infinite for a quantity that the data leave open.
        outputs: The names of all its numbers, in the order of `covariance`.
    """

    value: Any = user_field()
    error: Any = user_field()
    outputs: tuple[str, ...] = eqx.field(static=True)
    _values: Vector = quantity(axes="output")
    _uncertainty: Uncertainty

    @property
    def covariance(self) -> Matrix:
        """Of shape (outputs, outputs), also for one number."""
        return self._uncertainty.covariance

    @property
    def correlation(self) -> Matrix:
        """The covariance divided by the errors, or NaN where an error is zero or infinite."""
        return self._uncertainty.correlation

    def band(self, sigmas: float = 1) -> tuple[Any, Any]:
        """The lower and the upper edge of the band, each shaped like `value`."""
        reach = require_between("sigmas", sigmas, 0, np.inf)

        def edge(sign: int) -> Any:
            return jax.tree.map(lambda y, e: y + sign * reach * e, self.value, self.error)

        return edge(-1), edge(1)

    def to_frame(self) -> "pd.DataFrame":
        """The value and the error of each output."""
        return frame({"value": self._values, "error": self._uncertainty.errors}, self.outputs, "output")

    def plot(self, ax: "Axes | None" = None, *, x: Any = None, sigmas: float = 1) -> "Axes":
        """Draw the outputs as a curve in its band.

        Args:
            ax: The axes to draw into. New ones by default.
            x: The position of each output. By default its index.
            sigmas: Half the width of the band.
        """
        where = np.arange(self._values.size) if x is None else np.ravel(x)
        if where.size != self._values.size:
            raise InputError(f"x has {where.size} entries, but there are {self._values.size} outputs.")
        reach = require_between("sigmas", sigmas, 0, np.inf) * self._uncertainty.errors
        ax, order = axes(ax), np.argsort(where)
        if x is None and where.size < 10:
            ax.errorbar(self.outputs, self._values, reach, fmt="o")
            return ax
        (line,) = ax.plot(where[order], self._values[order])
        edges = (self._values - reach)[order], (self._values + reach)[order]
        ax.fill_between(where[order], *edges, color=line.get_color(), alpha=0.3, linewidth=0)
        return ax

    def saved_labels(self) -> Labels:
        """The names of the outputs, for files."""
        return {"output": ("output", self.outputs)}

    @printable
    def __repr__(self) -> str:
        entries = zip(self.outputs[:MOST_ROWS], self._values, self._uncertainty.errors, strict=False)
        rows = [[name, f"{value:.10g}", f"{error:.3g}"] for name, value, error in entries]
        return table([["output", "value", "error"], *rows], len(self.outputs) - MOST_ROWS)


def propagate(
    function: Callable[[Any], Any], parameters: Parameters, uncertainty: Uncertainty, mode: str
) -> Propagated:
    """For `function` at the initial values of `parameters`."""
    require_function("function", function)
    outputs = Outputs("function")
    model = Model("function", function, parameters, mode, outputs.flatten)
    values, jacobian = model.value_and_jacobian(parameters.initial)
    if not np.isfinite(values).any():
        model.refuse_start(values, jacobian, "function is not finite at the fitted parameters")
    with np.errstate(invalid="ignore"):
        derived = uncertainty.propagated(jacobian * np.where(np.isfinite(values), 1, np.nan)[:, None])
    return Propagated(outputs.shaped(values), outputs.shaped(derived.errors), outputs.names, values, derived)
