"""Labelled derivatives of a model's outputs with respect to its parameters."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np

from ..core import SolverError, printable, trees
from ..core.plots import axes
from ..core.quantities import Labels, quantity
from ..core.text import table
from ..core.trees import Matrix, Vector
from .optimizers.chaos import chaotic_outputs
from .problem.model import Model, require_function
from .problem.outputs import Outputs
from .problem.parameters import Parameters
from .tables import MOST_ROWS, AbstractTable, matrix_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_COLUMNS = 8


class SensitivityResult(AbstractTable):
    """The result of `sensitivity`. It prints as two tables.

    Attributes:
        outputs: The names of the outputs y, which label the rows.
        names: The names of the parameters p, which label the columns.
        prediction: The values of the outputs.
        values: The values of the parameters.
        jacobian: dy/dp, of shape (outputs, parameters).
    """

    outputs: tuple[str, ...] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    prediction: Vector = quantity(axes="output")
    values: Vector = quantity(axes="parameter")
    jacobian: Matrix = quantity(axes="output parameter")

    @property
    def log_jacobian(self) -> Matrix:
        """d ln y / d ln p, which is NaN for an output that is zero."""
        return self.jacobian * self.values / np.where(self.prediction == 0, np.nan, self.prediction)[:, None]

    def derivative(self, output: str, name: str) -> float | np.ndarray:
        """dy/dp by name.

        Args:
            output: One of `outputs`. The name of an array or a subtree gives an axis over all its entries.
            name: One of `names`, likewise.
        """
        return self._look_up(self.jacobian, output, name)

    def log_derivative(self, output: str, name: str) -> float | np.ndarray:
        """d ln y / d ln p by name, as for `derivative`."""
        return self._look_up(self.log_jacobian, output, name)

    def to_frame(self, *, logarithmic: bool = False) -> "pd.DataFrame":
        """`jacobian`, or else `log_jacobian`, with its labels."""
        return matrix_frame(
            self.log_jacobian if logarithmic else self.jacobian, self.outputs, self.names, "output"
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw d ln y / d ln p as a coloured matrix, into `ax` or new axes."""
        ax, matrix = axes(ax), self.log_jacobian
        limit = np.abs(matrix[np.isfinite(matrix)]).max(initial=0.0) or 1.0
        image = ax.imshow(matrix, cmap="coolwarm", vmin=-limit, vmax=limit, aspect="auto")
        ax.figure.colorbar(image, ax=ax, label="d ln y / d ln p")
        for axis, labels in ((ax.xaxis, self.names), (ax.yaxis, self.outputs)):
            stride = -(-len(labels) // MOST_ROWS)
            axis.set_ticks(range(0, len(labels), stride), labels[::stride])
        ax.tick_params(axis="x", labelrotation=90)
        return ax

    def saved_labels(self) -> Labels:
        """The names of the parameters and the outputs, for files."""
        return {"parameter": ("parameter", self.names), "output": ("output", self.outputs)}

    @printable
    def __repr__(self) -> str:
        parts = [self._table("dy/dp", self.jacobian), self._table("d ln y / d ln p", self.log_jacobian)]
        if (omitted := len(self.names) - _MOST_COLUMNS) > 0:
            parts.append(f"... and {omitted} more parameters")
        return "\n\n".join(parts)

    def _notes(self) -> list[str]:
        return ["dy/dp"]

    def _table(self, title: str, matrix: Matrix) -> str:
        rows = [[title, *self.names[:_MOST_COLUMNS]]]
        for output, row in zip(self.outputs[:MOST_ROWS], matrix, strict=False):
            rows.append([output, *(f"{entry + 0.0:.6g}" for entry in row[:_MOST_COLUMNS])])
        return table(rows, len(self.outputs) - MOST_ROWS)

    def _look_up(self, matrix: Matrix, output: str, name: str) -> float | np.ndarray:
        rows, columns = trees.select("output", output, self.outputs), trees.select("name", name, self.names)
        block = matrix[np.ix_(rows, columns)].squeeze()
        return block if block.ndim else float(block)


def sensitivity(
    predict: Callable[[Any], Any], params: Any, free: str | Iterable[str] | None = None, *, mode: str = "auto"
) -> SensitivityResult:
    """The derivatives of `predict(params)`, an array or a pytree, with respect to the free parameters.

    Args:
        predict: A JAX function of an object like `params`. Outputs are named by their paths, such as
            `"tune[0]"`; a bare array or a sequence is called `"y"`.
        params: Where to differentiate: a dict, an Equinox module, or an object with named parameters.
        free: The names to differentiate by; a prefix takes all below it. All by default.
        mode: The mode of differentiation: "forward", "reverse", or "auto" for the cheaper that works.

    Returns:
        The Jacobian, of shape (outputs, parameters), in the units of the model.

    Raises:
        SolverError: If an output is chaotic, so that its derivative describes no change that could be made.
    """
    require_function("predict", predict)
    parameters = Parameters(params, free)
    outputs = Outputs("predict")
    model = Model("predict", predict, parameters, mode, outputs.flatten)
    prediction, jacobian = model.value_and_jacobian(parameters.initial)
    if not (np.isfinite(prediction).all() and np.isfinite(jacobian).all()):
        model.refuse_start(prediction, jacobian)
    with np.errstate(all="ignore"):
        chaotic = chaotic_outputs(model.value_and_jacobian, parameters.initial, prediction, jacobian)
    if chaotic.any():
        raise SolverError(
            f"{chaotic.sum()} of the {chaotic.size} outputs, first {outputs.names[chaotic.argmax()]!r}, are "
            "chaotic: they do not follow their derivatives even when the parameters change by 1e-10 of "
            "their values. Shorten the run, leave out chaotic orbits, or use averages that vary smoothly."
        )
    return SensitivityResult(outputs.names, parameters.names, prediction, parameters.initial, jacobian)
