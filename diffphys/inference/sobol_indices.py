"""Global sensitivity: the shares of an output's variance that are due to each parameter."""

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import equinox as eqx
import jax
import numpy as np
import scipy
from jaxtyping import Array, Float, Int

from ..core import AbstractResult, InputError, SolverError, Status, require_between, require_count, trees
from ..core.arguments import numpy_generator
from ..core.devices.memory import require_memory
from ..core.devices.meshes import MeshLike, as_mesh
from ..core.plots import axes
from ..core.quantities import Labels, quantity
from ..core.text import progress_bar, table
from ..core.trees import Matrix, Vector
from .batches.chunks import Chunks
from .problem.model import DIFFERENTIATE, Model, require_function
from .problem.outputs import Outputs
from .problem.ranges import Ranges
from .tables import MOST_ROWS, AbstractTable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

REPLICATES = 16  # independent scramblings of Sobol's sequence, whose scatter gives the errors
CONFIDENCE = 0.999
_FIRST_POINTS = 64  # of each
_NUMBERS_AT_ONCE = 2**22
_CONSTANT = 1e-26  # of an output's square: a variance that is only rounding


class AbstractShares(AbstractResult, AbstractTable):
    """Shares of the variance, each of shape (outputs, parameters). Those of a constant output are NaN.

    Attributes:
        outputs: The names of the outputs, which label the rows.
        names: The names of the parameters, which label the columns.
        mean, variance: Those of each output, over the ranges.
        runs: How often the model ran.
    """

    outputs: tuple[str, ...] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    mean: Vector = quantity(axes="output")
    variance: Vector = quantity(axes="output")
    runs: int
    status: Int[Array, ""]  # pyright: ignore[reportIncompatibleVariableOverride]

    _kinds: eqx.AbstractClassVar[tuple[str, str]]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each output and parameter."""
        import pandas as pd

        index = pd.MultiIndex.from_product([self.outputs, self.names], names=["output", "parameter"])
        return pd.DataFrame({title: column.ravel() for title, column in self._columns().items()}, index)

    def plot(self, ax: "Axes | None" = None, *, output: str | None = None, x: Any = None) -> "Axes":
        """Draw bars for each parameter if there is one output, and else curves along the outputs.

        Args:
            ax: The axes to draw into. New ones by default.
            output: One of `outputs`, or the name of an array of them. All by default.
            x: The position of each of those. By default its index.
        """
        rows = (
            list(range(len(self.outputs))) if output is None else trees.select("output", output, self.outputs)
        )
        where = np.arange(len(rows)) if x is None else np.ravel(x)
        if where.size != len(rows):
            raise InputError(f"x has {where.size} entries, but there are {len(rows)} outputs.")
        ax, places = axes(ax), np.arange(len(self.names))
        for k, kind in enumerate(self._kinds):
            shares, errors = getattr(self, kind)[rows], getattr(self, f"{kind}_error")[rows]
            if len(rows) == 1:
                ax.bar(places + 0.4 * k - 0.2, shares[0], 0.4, yerr=errors[0], label=kind)
                ax.set_xticks(places, self.names)
                continue
            for i, name in enumerate(self.names):
                ax.plot(where, shares[:, i], (":", "-")[k], color=f"C{i}", label=f"{name}, {kind}")
        if len(rows) > 1 and x is None and len(rows) <= 12:
            ax.set_xticks(where, [self.outputs[row] for row in rows])
        ax.set(ylabel="share of the variance")
        ax.legend()
        return ax

    def saved_labels(self) -> Labels:
        """The names of the parameters and the outputs, for files."""
        return {"parameter": ("parameter", self.names), "output": ("output", self.outputs)}

    def __repr__(self) -> str:
        columns, pairs = self._columns(), list(np.ndindex(len(self.outputs), len(self.names)))
        rows = [
            [
                self.outputs[i] * (j == 0),
                self.names[j],
                *(f"{column[i, j]:.4f}" for column in columns.values()),
            ]
            for i, j in pairs[:MOST_ROWS]
        ]
        return table([*self._notes(), ["output", "parameter", *columns], *rows], len(pairs) - MOST_ROWS)

    def _columns(self) -> dict[str, Matrix]:
        return {name: getattr(self, name) for kind in self._kinds for name in (kind, f"{kind}_error")}

    def _notes(self) -> list[str]:
        return [
            f"Shares of the variance from {self.runs} runs, with errors at 99.9 %.",
            *[self.message] * (not self.ok),
        ]


class SobolResult(AbstractShares):
    """The result of `sobol`. It prints as a table.

    Attributes:
        first: The share that is due to a parameter alone, of shape (outputs, parameters).
        total: The share in which it has any part, with its interactions.
        first_error, total_error: Half the widths of their 99.9 % confidence intervals.
    """

    first: Matrix = quantity(axes="output parameter")
    total: Matrix = quantity(axes="output parameter")
    first_error: Matrix = quantity(axes="output parameter")
    total_error: Matrix = quantity(axes="output parameter")

    _kinds = "first", "total"
    advice = {
        Status.NOT_CONVERGED: "The errors are still above tolerance. Raise that or max_runs, or take the "
        "logarithm of an output that spans orders of magnitude."
    }


class SobolBounds(AbstractShares):
    """The result of `sobol_bounds`. It prints as a table.

    Attributes:
        lower: At most the first-order index, of shape (outputs, parameters).
        upper: At least the total index. It may exceed 1.
        lower_error, upper_error: Half the widths of their 99.9 % confidence intervals.
    """

    lower: Matrix = quantity(axes="output parameter")
    upper: Matrix = quantity(axes="output parameter")
    lower_error: Matrix = quantity(axes="output parameter")
    upper_error: Matrix = quantity(axes="output parameter")

    _kinds = "lower", "upper"
    advice = {
        Status.UNRESOLVED: "The derivatives do not account for the variance, so they bound nothing. The "
        "model has jumps, or features that these runs missed: use sobol."
    }


def sobol(
    predict: Callable[[Any], Any],
    ranges: Mapping[str, Any],
    params: Any = None,
    *,
    tolerance: float = 0.01,
    max_runs: int = 2**22,
    key: Any = 0,
    mesh: MeshLike = None,
    progress: bool | None = None,
) -> SobolResult:
    """Sobol's indices of each output, for parameters that vary independently over their ranges.

    The model runs in batches at quasi-random points, whose number doubles until every error is within
    `tolerance`. The estimators are those of Saltelli et al. (2010). Ctrl-C returns what there is.

    Args:
        predict: A JAX function from a dict with the names of `ranges` to an array or a pytree.
        ranges: `{name: (lower, upper)}`, uniform. In place of a pair, a distribution of `scipy.stats`.
        params: What `predict` takes in place of that dict, such as a physics object. The names are then
            those of its parameters, as in `free` of `fit`, and the others keep their values.
        tolerance: The largest error of any index.
        max_runs: The most runs of the model. If they do not suffice, there is a warning.
        key: A JAX random key, or an integer to make one from.
        mesh: Devices over which to spread the runs: a `jax.sharding.Mesh`, or a list.
        progress: Whether to show a progress bar. By default only terminals and notebooks get one.

    Raises:
        SolverError: If the model is not finite somewhere in the ranges.
    """
    study = _Study(predict, ranges, params, "auto", mesh, key, 2)
    count, tolerance = len(study.ranges.parameters.names), require_between("tolerance", tolerance, 0, 1)
    each = REPLICATES * (count + 2)  # runs for one more point of every replicate
    most = require_count("max_runs", max_runs, 2 * each, 2**40) // each
    block = 1 << max(0, (_NUMBERS_AT_ONCE // (each * max(study.model.size, count))).bit_length() - 1)
    wanted, swaps = min(_FIRST_POINTS, 1 << most.bit_length() - 1), np.eye(count, dtype=bool)[:, None, None]
    points, sums, result = 0, [0.0] * 4, None
    with progress_bar(progress, unit=" runs") as bar:
        try:
            while wanted <= most and not (result is not None and result.ok):
                for _ in range(max(1, (wanted - points) // block)):
                    a, b = np.split(study.shares(min(block, wanted - points)), 2, axis=-1)
                    y = study.run(_values, np.concatenate([[a, b], np.where(swaps, b, a)]), bar)
                    y = y - study.centre(y)
                    change = np.moveaxis(y[2:] - y[0], 0, -1)
                    terms = (
                        (y[0] + y[1]) / 2,
                        (y[0] ** 2 + y[1] ** 2) / 2,
                        y[1, ..., None] * change,
                        change**2 / 2,
                    )
                    sums = [total + term.sum(1) for total, term in zip(sums, terms, strict=True)]
                points, wanted = wanted, 2 * wanted
                fields = study.fields(
                    SobolResult, points * each, *(np.asarray(total) / points for total in sums)
                )
                is_met = not any(np.any(fields[name] > tolerance) for name in ("first_error", "total_error"))
                result = SobolResult(**fields, status=_status(is_met, Status.NOT_CONVERGED))
        except KeyboardInterrupt:
            if result is None:
                raise
    assert result is not None
    if not result.ok:
        warnings.warn(f"sobol did not converge. {result.message}", RuntimeWarning, stacklevel=2)
    return result


def sobol_bounds(
    predict: Callable[[Any], Any],
    ranges: Mapping[str, Any],
    params: Any = None,
    *,
    runs: int = 512,
    key: Any = 0,
    mode: str = "auto",
    mesh: MeshLike = None,
    progress: bool | None = None,
) -> SobolBounds:
    r"""Bounds on Sobol's indices from the derivatives, in few runs however many parameters there are.

    For a continuous model with the variance $V$, and a parameter uniform over a length $L$, the total index
    is at most $L^2 \langle (\partial y)^2 \rangle / (\pi^2 V)$ (Sobol and Kucherenko 2009). With $z$ the unit
    Gaussian of the same quantiles as the parameter, the first-order index is at least
    $\langle \partial_z y \rangle^2 / V$, and for other distributions the total one is at most
    $\langle (\partial_z y)^2 \rangle / V$.

    Args:
        predict, ranges, params, key, mesh, progress: As for `sobol`.
        runs: Of the model with its Jacobian. It is rounded up to a power of two.
        mode: The mode of differentiation, as for `fit`.
    """
    study = _Study(predict, ranges, params, mode, mesh, key, 1)
    points = 1 << (-(-require_count("runs", runs, 2 * REPLICATES) // REPLICATES) - 1).bit_length()
    model, shares = study.model, study.shares(points)
    require_memory(f"Keeping {runs} Jacobians", 24 * shares.size * model.size, "take fewer runs or outputs")
    model.value_and_jacobian(model.parameters.initial)  # which finds the mode that works
    with progress_bar(progress, unit=" runs") as bar:
        y, jacobians = study.run(_derivatives, shares, bar, mode=model.working_mode, rows=model.size)
    y, (stretch, poincare) = y - study.centre(y), study.ranges.stretches(shares)
    slopes = (jacobians * stretch[:, :, None]).mean(1)
    squares = ((jacobians * poincare[:, :, None]) ** 2).mean(1)
    # The square of the mean of all replicates, to first order in each, so that their scatter is its error.
    lower = slopes.mean(0) * (2 * slopes - slopes.mean(0))
    fields = study.fields(SobolBounds, points * REPLICATES, y.mean(1), (y**2).mean(1), lower, squares)
    is_whole = not np.any((fields["upper"] + fields["upper_error"]).sum(1) < 0.99)  # as the total indices are
    result = SobolBounds(**fields, status=_status(is_whole, Status.UNRESOLVED))
    return result.check()


class _Study:
    """The model, and the replicates of a quasi-random sequence with `copies` of each parameter."""

    def __init__(
        self, predict: Any, ranges: Any, params: Any, mode: str, mesh: MeshLike, key: Any, copies: int
    ) -> None:
        from scipy.stats import qmc

        require_function("predict", predict)
        self.ranges, self._outputs, self._mesh = Ranges(ranges, params), Outputs("predict"), as_mesh(mesh)
        self.model = Model("predict", predict, self.ranges.parameters, mode, self._outputs.flatten)
        if (size := copies * len(self.ranges.parameters.names)) > qmc.Sobol.MAXDIM:
            raise InputError(
                f"ranges has {size // copies} parameters; the limit is {qmc.Sobol.MAXDIM // copies}."
            )
        streams = numpy_generator(key).spawn(REPLICATES)
        self._sequences = [qmc.Sobol(size, seed=stream) for stream in streams]  # pyright: ignore[reportCallIssue]
        self._predict, self._chunks, self._centre = predict, None, None

    def shares(self, count: int) -> Float[np.ndarray, "replicates points n"]:
        """The next points, strictly inside the unit cube."""
        return np.array([sequence.random(count) for sequence in self._sequences]) + 2.0**-31

    def run(self, body: Callable[..., Any], shares: np.ndarray, bar: Any, **settings: Any) -> Any:
        """`body` at these quantiles of the parameters, which lie along the last axis."""
        model, x = self.model, self.ranges.quantiles(shares).reshape(-1, shares.shape[-1])
        if self._chunks is None:
            for extreme in x[np.unique([x.argmin(0), x.argmax(0)])]:
                model.check_indices(extreme)
            numbers = model.size * (x.shape[1] if settings else 1)
            self._chunks = Chunks(model, body, x, model.arrays, numbers, self._mesh, **settings)
        found = self._chunks(x, model.arrays, bar)
        for part in jax.tree.leaves(found):
            if (bad := ~np.isfinite(part.reshape(len(x), -1)).all(1)).any():
                self._refuse(x[bad.argmax()], bad.mean())
        return jax.tree.map(
            lambda part: part.astype(float).reshape(*shares.shape[:-1], *part.shape[1:]), found
        )

    def centre(self, y: np.ndarray) -> Vector:
        """The mean of the first outputs. Sums about it keep more digits, and scatter less."""
        if self._centre is None:
            self._centre = y.reshape(-1, y.shape[-1]).mean(0)
        return self._centre

    def fields(
        self, kind: type[AbstractShares], runs: int, mean: Matrix, square: Matrix, *parts: Any
    ) -> dict[str, Any]:
        """Those of a result, from each replicate's means of y, of y², and of two parts of the variance."""
        variances = square - mean.mean(0) * (2 * mean - mean.mean(0))
        variance, level = variances.mean(0), mean.mean(0) + self.centre(mean)
        unit = np.where(variance > _CONSTANT * level**2, variance, np.nan)[:, None]
        reach = scipy.special.stdtrit(REPLICATES - 1, (1 + CONFIDENCE) / 2) / np.sqrt(REPLICATES)
        fields = {"outputs": self._outputs.names, "names": self.ranges.parameters.names, "runs": runs}
        for name, part in zip(kind._kinds, parts, strict=True):
            share = fields[name] = part.mean(0) / unit
            fields[f"{name}_error"] = reach * (part - share * variances[..., None]).std(0, ddof=1) / unit
        return fields | {"mean": level, "variance": variance}

    def _refuse(self, x: Vector, share: float) -> NoReturn:
        parameters = self.ranges.parameters
        place = ", ".join(
            f"{name} = {value:.6g}" for name, value in zip(parameters.names[:12], x, strict=False)
        )
        text = f"The model or a derivative is not finite in {100 * share:.2g} % of the runs, as at {place}."
        try:
            self._predict(parameters.build(x, self.model.arrays))
        except (SolverError, InputError) as error:
            text += f" {error}"
        raise SolverError(f"{text} Narrow the ranges.")


def _status(is_ok: bool, failure: Status) -> Int[Array, ""]:
    return jax.device_put((Status.OK if is_ok else failure).value)


def _values(function: Callable[..., list[Array]], x: Array, arrays: Any) -> Array:
    return jax.vmap(lambda x: function(x, arrays)[0])(x)


def _derivatives(function: Callable[..., list[Array]], x: Array, arrays: Any, mode: str, rows: int) -> Any:
    return jax.vmap(lambda x: DIFFERENTIATE[mode](lambda x: function(x, arrays)[0], x, rows))(x)
