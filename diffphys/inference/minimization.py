"""Minimisation of a scalar loss."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.io.checkpoints import checkpointing, require_untraced
from ..core.io.files import FilePath
from .optimizers.search import checked_options, search, search_problem
from .problem.model import Model, require_function
from .problem.objective import Loss
from .problem.parameters import Bounds, Parameters
from .results import AbstractSearchResult, search_fields, warn_unless_converged

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MinimizeResult(AbstractSearchResult):
    """The result of `minimize`. It prints as a summary.

    Attributes:
        params: The best parameters, shaped like `start`.
        loss: The loss there.
        names: The free parameters, in the order of `values`.
        at_bounds: The names of the parameters that ended on a bound.
        history: The loss at the start and after each step.
    """

    loss: float

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the loss against the step, into `ax` or new axes."""
        return self._plot_history(ax, "loss")

    def __repr__(self) -> str:
        return "\n".join([*self._notes(), self._parameter_table()])

    def _notes(self) -> list[str]:
        return [self._headline(), f"loss = {self.loss:.10g}"]


def minimize(
    loss: Callable[[Any], Any],
    start: Any,
    free: str | Iterable[str] | None = None,
    bounds: Mapping[str, Any] | None = None,
    method: Any = "lbfgs",
    *,
    max_steps: int | None = None,
    mode: str = "auto",
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> MinimizeResult:
    """Find a local minimum of a function.

    A search that does not converge warns, and returns its best point with `converged` False.

    Args:
        loss: A JAX function from an object like `start` to one real number.
        start: A dict of numbers and arrays, an Equinox module, or an object with named parameters.
        free: The names to vary, such as `"potential.depth"`; a prefix frees all below it. All by default.
        bounds: `{name: (lower, upper)}`, with None for an open end.
        method: "lbfgs", "adam" or an optax optimiser.
        max_steps: By default 5000.
        mode: The mode of differentiation: "forward", "reverse", or "auto" for the cheaper that works.
        progress: Whether to show a progress bar. By default only terminals and notebooks get one.
        checkpoint: A file in which the search keeps its state. The same call goes on from there.

    Returns:
        The best parameters, shaped like `start`, and the loss there.
    """
    options = checked_options(method, ("lbfgs", "adam"), max_steps, progress)
    require_function("loss", loss)
    require_untraced(checkpoint, start)
    parameters = Parameters(start, free)
    box = Bounds(parameters, bounds)
    objective = Loss(Model("loss", loss, parameters, mode), box)
    with (
        np.errstate(all="ignore"),  # trial points overflow, and are then rejected
        checkpointing(checkpoint, lambda: search_problem(objective, method, mode)) as opened,
    ):
        outcome = search(objective, objective.start(parameters.initial), options, opened).verified(objective)
    fields = search_fields(parameters, box, outcome.point.x, outcome.history, outcome.reason)
    result = MinimizeResult(**fields, loss=outcome.point.value)
    warn_unless_converged("minimize", result)
    return result
