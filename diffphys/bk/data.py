"""Measured reduced cross-sections or structure functions, with their errors."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from ..core import InputError, is_traced, printable, quantity, require_choice
from ..core.plots import axes
from .quarks import FLAVOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Column = Float[np.ndarray, " points"]

# What each column must satisfy, in words and as a test.
RULES = {
    "x": ("between 0 and 1", lambda v: (v > 0) & (v <= 1)),
    "q_sq": ("positive", lambda v: (v > 0) & (v < np.inf)),
    "y": ("between 0 and 1", lambda v: (v >= 0) & (v <= 1)),
    "sigma_r": ("finite", np.isfinite),
    "error": ("positive", lambda v: (v > 0) & (v < np.inf)),
}
OBSERVABLES = {"sigma_r": "σr", "f2": "F2", "fl": "FL"}
_SUMMED_SOURCES = re.compile(r"HEPData[ \d]*: (sys\w*\W+)?corr?(elated)?")
_MOST_LABELS = 60  # of bins in a plot


class Data(eqx.Module):
    """Points of deep inelastic scattering. Single numbers are repeated for every point.

    A measurement that is there twice is refused, since it would count twice in a fit.

    Attributes:
        x: Bjorken x.
        q_sq: The virtuality Q² in GeV².
        y: The inelasticity Q²/(s x). F2 and FL do not depend on it, so for them it is 0 unless it is given.
        sigma_r: The measured `value`. NaN if it is not given, for points that are only to be predicted.
        error: Its total absolute error. If it is not given, it is that of the covariance, or else NaN.
        uncorrelated: The absolute error that no other point shares. By default all of `error`.
        correlated: The shift of each point by one standard deviation of each source of error.
        flavour: "all" for inclusive data, or the part that was measured, such as "charm" or "beauty".
        observable: "sigma_r" for the reduced cross-section, "f2" or "fl".
        sources: The name of each column of `correlated`, or none. `joint_covariance` matches them.
    """

    x: Column = quantity(axes="point", unit="1")
    q_sq: Column = quantity(axes="point", unit="GeV^2")
    y: Column = quantity(axes="point", unit="1")
    sigma_r: Column = quantity(axes="point", unit="1")
    error: Column = quantity(axes="point", unit="1")
    uncorrelated: Column = quantity(axes="point", unit="1")
    correlated: Float[np.ndarray, "points sources"] = quantity(axes="point source", unit="1")
    flavour: str = eqx.field(static=True, default="all")
    observable: str = eqx.field(static=True, default="sigma_r")
    sources: tuple[str, ...] = eqx.field(static=True, default=())

    def __init__(
        self,
        x: ArrayLike,
        q_sq: ArrayLike,
        y: ArrayLike | None = None,
        sigma_r: ArrayLike | None = None,
        error: ArrayLike | None = None,
        *,
        uncorrelated: ArrayLike | None = None,
        correlated: ArrayLike | None = None,
        flavour: str = "all",
        observable: str = "sigma_r",
        sources: Sequence[str] = (),
    ) -> None:
        require_choice("flavour", flavour, FLAVOURS)
        require_choice("observable", observable, OBSERVABLES)
        self.flavour, self.observable, self.sources = flavour, observable, tuple(sources)
        if y is None and observable == "sigma_r":
            raise InputError("A reduced cross-section needs y. For F2 or FL, pass observable='f2' or 'fl'.")
        y = 0.0 if y is None else y
        named = zip((*RULES, "uncorrelated"), (x, q_sq, y, sigma_r, error, uncorrelated), strict=True)
        given = {name: np.atleast_1d(_numbers(name, v)) for name, v in named if v is not None}
        size = next((v.size for v in given.values() if v.size != 1), 1)
        for name, values in given.items():
            if values.shape not in ((1,), (size,)):
                raise InputError(
                    f"{name} must be one number or a list of {size}, not of shape {values.shape}."
                )
            words, holds = RULES.get(name, ("finite and not negative", lambda v: (v >= 0) & (v < np.inf)))
            if not holds(values).all():
                raise InputError(f"{name} must be {words}, not {values[~holds(values)][0]:g}.")
        shifts = np.zeros((size, 0)) if correlated is None else _numbers("correlated", correlated)
        if shifts.ndim != 2 or len(shifts) != size or not np.isfinite(shifts).all():
            raise InputError(f"correlated must be finite, with a row for each of the {size} points.")
        names = {name for name in self.sources if isinstance(name, str)}
        if self.sources and not len(self.sources) == len(names) == shifts.shape[1]:
            raise InputError(
                f"sources must be {shifts.shape[1]} different names, for the columns of correlated."
            )
        if correlated is not None and uncorrelated is None:
            raise InputError(
                "correlated needs uncorrelated, the part of the error that no other point shares."
            )

        def column(name: str, default: Any = np.nan) -> Column:
            return np.broadcast_to(given.get(name, default), size).copy()

        self.x, self.q_sq, self.y, self.sigma_r = map(column, ("x", "q_sq", "y", "sigma_r"))
        self.uncorrelated, self.correlated = column("uncorrelated", column("error")), shifts
        self.error = column("error", np.sqrt(self.uncorrelated**2 + np.sum(self.correlated**2, axis=1)))
        if sigma_r is not None and (pair := repeated_measurement(vars(self))):
            raise InputError(
                f"Points {pair[0]} and {pair[1]} are the same measurement, or one contains the other: "
                "it would count twice. Keep one of each such pair."
            )

    @property
    def value(self) -> Column:
        """What was measured: σr, F2 or FL, as `observable` says."""
        return self.sigma_r

    @property
    def covariance(self) -> Float[np.ndarray, "points points"]:
        """The covariance of the values. It warns if a file gave only the sum of its correlated errors."""
        _warn_of_summed_sources([self], stacklevel=4)  # past Equinox's attribute access
        return self.correlated @ self.correlated.T + np.eye(len(self)) * self.uncorrelated**2

    def select(
        self,
        x_max: float | None = None,
        q_sq: tuple[float | None, float | None] = (None, None),
        *,
        x_min: float | None = None,
    ) -> Self:
        """The points within some limits. None leaves an end open.

        Args:
            x_max: The largest x.
            q_sq: The lowest and the highest Q² in GeV².
            x_min: The smallest x.
        """
        if not isinstance(q_sq, tuple | list | np.ndarray) or len(q_sq) != 2:
            raise InputError(f"q_sq must be a range (lowest, highest) in GeV², not {q_sq!r}.")
        keep = _between("x", self.x, x_min, x_max) & _between("q_sq", self.q_sq, *q_sq)
        if not keep.any():
            raise InputError(f"No point is left: the data have {self._extent()}.")
        return self[keep]

    def plot(self, ax: "Axes | None" = None, *, prediction: ArrayLike | None = None) -> "Axes":
        """Draw the values against x, offset for each Q² if those have several points.

        Args:
            ax: The axes, by default those of a new figure.
            prediction: One value for each point, drawn as lines.
        """
        if prediction is not None and np.shape(prediction) != self.x.shape:
            raise InputError(f"prediction must have one value for each of the {len(self)} points.")
        ax, bins = axes(ax, (8, 10)), np.unique(self.q_sq)
        is_offset = bins.size <= _MOST_LABELS and (bins.size < len(self) or self.observable == "sigma_r")
        step = 1.5 if is_offset else 1.0
        for index, q_sq in enumerate(bins):
            points = np.flatnonzero(self.q_sq == q_sq)
            points, factor = points[np.argsort(self.x[points])], step**index
            x, values, errors = self.x[points], factor * self.sigma_r[points], factor * self.error[points]
            ax.errorbar(x, values, errors, fmt="o", color="0.15", markersize=2.5, linewidth=0.8, label="data")
            if prediction is not None:
                values = factor * np.asarray(prediction)[points]
                is_reduced = self.observable == "sigma_r"
                for beam in _beams(x, q_sq, self.y[points]) if is_reduced else [np.arange(x.size)]:
                    style = "-" if beam.size > 1 else "_"
                    ax.plot(x[beam], values[beam], style, color="C3", zorder=3, linewidth=1, label="model")
            if step > 1:
                ax.annotate(f"{q_sq:g}", (x[-1], values[-1]), (5, -2), textcoords="offset points", fontsize=7)
        legend = {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
        title = "beside each bin: Q² [GeV²]" if step > 1 else None
        ax.legend(legend.values(), legend.keys(), title=title, loc="upper left")
        scaled = rf" $\times\ {step}^i$ in the $i$th bin of $Q^2$" if step > 1 else ""
        symbol = {"sigma_r": r"$\sigma_r$", "f2": "$F_2$", "fl": "$F_L$"}[self.observable]
        label = symbol + ("" if self.flavour == "all" else f" ({self.flavour})") + scaled
        is_linear = self.observable == "fl" and step == 1  # measured values of FL may be negative
        ax.set(xscale="log", yscale="linear" if is_linear else "log", xlabel="x", ylabel=label)
        return ax

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, points: Any) -> Self:
        """The points that a mask, a slice or indices pick."""
        index = np.atleast_1d(np.arange(len(self))[points])
        return jax.tree.map(lambda column: column[index], self)

    @printable
    def __repr__(self) -> str:
        if is_traced(self) or not len(self):
            return f"Data: {len(self)} points"
        points = "points" if self.flavour == "all" else f"{self.flavour} points"
        points += "" if self.observable == "sigma_r" else f" of {OBSERVABLES[self.observable]}"
        return f"Data: {len(self)} {points}, {self._extent()}, {self.correlated.shape[1]} correlated errors"

    def _extent(self) -> str:
        x, q_sq = self.x, self.q_sq
        return f"x = {x.min():.3g} to {x.max():.3g}, Q² = {q_sq.min():g} to {q_sq.max():g} GeV²"


def joint_covariance(*data: Data) -> Float[np.ndarray, "points points"]:
    """The covariance of several sets of data, one after the other, for a fit of all of them.

    Args:
        *data: They may be of different flavours and observables. Sources of the same name are shared.
    """
    if not data or not all(isinstance(each, Data) for each in data):
        raise InputError("joint_covariance(first, second, ...) takes one or more bk.Data.")
    _warn_of_summed_sources(data, stacklevel=3)
    names = [
        each.sources or [f"source {j} of set {i}" for j in range(each.correlated.shape[1])]
        for i, each in enumerate(data)
    ]
    shifts = np.vstack(aligned_sources(names, [each.correlated for each in data])[1])
    return shifts @ shifts.T + np.diag(np.concatenate([each.uncorrelated for each in data]) ** 2)


def _warn_of_summed_sources(data: Sequence[Data], stacklevel: int) -> None:
    if summed := [name for each in data for name in each.sources if _SUMMED_SOURCES.fullmatch(name)]:
        warnings.warn(
            f"The error '{summed[0]}' is a sum in quadrature of sources that the file does not list. This "
            "covariance moves them as one, so it is not the experiment's, and χ² and fits with it are "
            "biased. Use the total errors, or the collaboration's own table or xFitter's.",
            stacklevel=stacklevel,
        )


def aligned_sources(
    names: Sequence[Sequence[str]], shifts: Sequence[np.ndarray]
) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """The sources of several tables, and the correlated shifts of each table with a column for every one."""
    place = {name: i for i, name in enumerate(dict.fromkeys(name for own in names for name in own))}
    aligned = [np.zeros((len(table), len(place))) for table in shifts]
    for wide, own, table in zip(aligned, names, shifts, strict=True):
        wide[:, [place[name] for name in own]] = table
    return tuple(place), aligned


def repeated_measurement(
    columns: Mapping[str, np.ndarray], in_second: np.ndarray | None = None
) -> tuple[int, int] | None:
    """Two points that are not independent measurements, if there are any.

    Points may share their kinematics, as those of two experiments do. They are repeats if their values and
    errors are equal, or if such pairs agree far better than their errors allow, as a rounded copy does, or a
    combination and one of its inputs.

    Args:
        columns: The arrays of a `Data`, by name.
        in_second: Marks the points of the second of two tables. Then only pairs across the two count, and x
            and Q² need agree to three digits only.
    """
    y, value, error = columns["y"], columns["sigma_r"], columns["error"]
    digits, y_rounding = (6, 0.0) if in_second is None else (3, 6e-4)
    x, q_sq = (np.char.mod(f"%.{digits - 1}e", columns[name]) for name in ("x", "q_sq"))
    order = np.lexsort((error, value, y, x, q_sq))
    i, j = order[:-1], order[1:]
    alike = (x[i] == x[j]) & (q_sq[i] == q_sq[j]) & (y[j] - y[i] <= y_rounding + 2e-3 * y[j])
    if in_second is not None:
        alike &= in_second[i] != in_second[j]
    if not alike.any():
        return None
    i, j = i[alike], j[alike]
    own, shared = columns["uncorrelated"], columns["correlated"]
    variance = own[i] ** 2 + own[j] ** 2 + np.sum((shared[i] - shared[j]) ** 2, axis=1)
    squares = (value[i] - value[j]) ** 2 / np.where(variance > 0, variance, 1e-30)
    equal = (squares < 1e-10) & np.isclose(error[i], error[j], rtol=1e-5, atol=0, equal_nan=True)
    # An independent pair lies within t errors with a chance below 0.8 t. Hoeffding's bound covers outliers.
    widest, share = np.sqrt(squares.max()), np.mean(squares < 0.375**2)
    chance = min(
        min(0.8 * widest, 1) ** i.size, np.exp(-2 * i.size * (share - 0.3) ** 2) if share > 0.5 else 1
    )
    too_close = widest < 0.05 or chance < 1e-5
    if not (equal.any() or too_close):
        return None
    first = np.argmax(equal) if equal.any() else np.argmin(squares)
    return int(min(i[first], j[first])), int(max(i[first], j[first]))


def _beams(x: Column, q_sq: float, y: Column) -> list[np.ndarray]:
    """The indices of the points of each beam energy. σr depends on it, so each has a curve of its own."""
    log_s = np.log(q_sq / (x * np.maximum(y, 1e-12)))
    if (telling := y > 0.02).any():  # a small y is rounded, and does not matter
        log_s[~telling] = log_s[telling].max()
    order = np.argsort(log_s)
    return [np.sort(beam) for beam in np.split(order, np.flatnonzero(np.diff(log_s[order]) > 0.06) + 1)]


def _numbers(name: str, values: Any) -> np.ndarray:
    if is_traced(values):
        raise InputError(f"{name} of Data cannot be traced: bk.structure_functions takes traced kinematics.")
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, not {values!r}.") from error


def _between(name: str, values: Column, low: Any, high: Any) -> np.ndarray:
    low, high = (
        _numbers(f"A limit of {name}", d if end is None else end) for end, d in ((low, 0), (high, np.inf))
    )
    if low.ndim or high.ndim or not low <= high:
        raise InputError(
            f"The range of {name} must run from one number up to another, not from {low} to {high}."
        )
    return (values >= low) & (values <= high)
