"""The profile likelihood of one parameter, and the intervals that follow from it."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import scipy
from jaxtyping import Array, Int

from ...core import AbstractResult, InputError, Status, printable, require_between
from ...core.plots import axes
from ...core.quantities import Labels, quantity
from ...core.text import table
from ...core.trees import Matrix, Vector
from ..optimizers.descent import Local
from ..tables import AbstractTable, frame
from .crossings import crossings
from .surface import Surface
from .valleys import Section, follow

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MOST_SIGMAS = 1e3
_MOST_STEPS, _FINEST = 150, 1e-6
_NEAR = 0.01  # sigmas: from a point so near to a crossing, with its slope, that is known to about 1e-5
_SLACK = 5.0  # times the bend in a step that the sampler allows, which needs a spline along the valley
_LEVEL = 0.02  # of what is left to rise: a rise over the outer half of the way that counts as none
_REMOTE = 30.0  # widths: beyond this a level profile is open, even if the model then fails
_ENDINGS = {
    "crossed": "",
    "bound": "ends on its bound",
    "edge": "ends where the model does",
    "open": "is open",
}
_ENDINGS["lost"] = "could not be followed"


class Profile(AbstractResult, AbstractTable):
    """The result of `FitResult.profile`: χ² against one parameter, with the others fitted at each value.

    Attributes:
        name: The parameter.
        values: Where it was held.
        rise: χ², or −2 ln L, less its minimum. For data without errors, in units of their variance.
        minimum: That minimum, in the same units.
        names: All free parameters.
        path: Their values at each point, of shape (points, parameters).
        best: Their values at the minimum. They are the fit's, unless the profile met a lower one.
        log_volume: Half the log determinant of the others' covariance at each point. With the others
            integrated out by Laplace's method, the log posterior is `log_volume - rise / 2`.
        ends: How the lower and the upper side end: "crossed" at the depth that was asked for, "bound",
            "edge" where the model is not finite, "open", or "lost", which is a failure.
    """

    name: str = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    ends: tuple[str, ...] = eqx.field(static=True)
    values: Vector = quantity(axes="point")
    rise: Vector = quantity(axes="point")
    log_volume: Vector = quantity(axes="point")
    path: Matrix = quantity(axes="point parameter")
    best: Vector = quantity(axes="parameter")
    minimum: float
    status: Int[Array, ""]  # pyright: ignore[reportIncompatibleVariableOverride]
    _nodes: Matrix = quantity(axes="part node")  # the values, rises and slopes of all that was traced
    _limits: Vector = quantity(axes="side")  # of intervals that go beyond those

    advice = {
        Status.NOT_CONVERGED: "The profile could not be followed to its end: the other parameters found no "
        "minimum there, or ran into a region where the model is not finite. Give its limits as bounds."
    }

    def interval(self, sigmas: float = 1) -> tuple[float, float]:
        """Where the rise first reaches `sigmas`², below and above the best value.

        An end that is not reached is the bound or the edge of the model, or ±inf if the interval is open.
        It is NaN on a side that was lost.
        """
        level = require_between("sigmas", sigmas, 0, MOST_SIGMAS) ** 2
        if None in (ends := [self._end(side, level) for side in (0, 1)]):
            raise InputError(f"The profile does not reach {sigmas} sigmas: trace it with sigmas={sigmas}.")
        return ends[0], ends[1]  # pyright: ignore[reportReturnType]

    def to_frame(self) -> "pd.DataFrame":
        """The rise and the other parameters, by the value of this one."""
        others = {name: self.path[:, i] for i, name in enumerate(self.names) if name != self.name}
        return frame({"rise": self.rise} | others, self.values, self.name)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the rise with the intervals of one and two sigmas, into `ax` or new axes."""
        ax, (values, rises, _) = axes(ax), self._nodes
        if values.size > 1:
            fine = np.interp(
                np.linspace(0, values.size - 1, 16 * values.size), np.arange(values.size), values
            )
            ax.plot(fine, self._curve(fine))
        ax.plot(self.values, self.rise, ".", color="C0")
        shown = values[[0, -1]]
        for side in np.flatnonzero(np.array(self.ends) == "open"):  # not all the way that was looked at
            away = np.abs(values - self._centre)[(2 * side - 1) * (values - self._centre) > 0]
            shown[side] = self._centre + (2 * side - 1) * min(away.max(), 100 * away.min())
        for sigmas in (1, 2):
            if None not in (ends := [self._end(side, sigmas**2) for side in (0, 1)]):
                ax.plot(np.clip(np.array(ends), *shown), [sigmas**2] * 2, ":", color="gray")
        ax.set(xlabel=self.name, ylabel="Δχ²", title="; ".join(self._remarks()))
        if shown[0] < shown[1]:
            ax.set(xlim=shown, ylim=(0, 1.05 * max(rises.max(), 1)))
        return ax

    def saved_labels(self) -> Labels:
        """The names of the parameters, for files."""
        return {"parameter": ("parameter", self.names)}

    @printable
    def __repr__(self) -> str:
        rows = [["sigmas", "lower", "upper"]]
        for sigmas in range(1, 6):
            if None not in (ends := [self._end(side, sigmas**2) for side in (0, 1)]):
                rows.append([str(sigmas), *(f"{end:.7g}" for end in ends)])
            if sigmas**2 > max(self._nodes[1].max(), 8):
                break
        return table([*self._notes(), *rows])

    def _notes(self) -> list[str]:
        headline = f"Profile of {self.name} about {self._centre:.7g}, at {len(self.values)} points."
        return [headline, *(f"{remark.capitalize()}." for remark in self._remarks())]

    def _remarks(self) -> list[str]:
        sides = zip(("lower", "upper"), self.ends, self._nodes[1, [0, -1]], strict=True)
        return [
            f"the {side} side {_ENDINGS[end]}, at a rise of {top:.3g}"
            for side, end, top in sides
            if _ENDINGS[end]
        ]

    @property
    def _centre(self) -> float:
        return float(self.best[self.names.index(self.name)])

    @property
    def _curve(self) -> Any:
        return scipy.interpolate.CubicHermiteSpline(*self._nodes)

    def _end(self, side: int, level: float) -> float | None:
        values, rises, _ = self._nodes[:, :: 2 * side - 1]
        beyond = np.flatnonzero(((2 * side - 1) * (values - self._centre) > 0) & (rises >= level))
        if not beyond.size:
            return None if self.ends[side] == "crossed" else float(self._limits[side])
        curve, (inner, outer) = self._curve, values[beyond[0] - 1 : beyond[0] + 1]
        share: Any = scipy.optimize.brentq(
            lambda t: rises[beyond[0]] - level if t == 1 else curve(inner + t * (outer - inner)) - level, 0, 1
        )
        return float(inner + share * (outer - inner))


class Side(NamedTuple):
    """One half of a profile: its points from the minimum outwards, how it ends, and the point at which."""

    points: list[Local]
    end: str
    last: Local


def profile(surface: Surface, index: int, sigmas: float, values: Vector | None) -> Profile:
    """Trace until the rise is `sigmas`², or else through the `values`."""
    depth = sigmas if values is None else np.inf
    sides = surface.explore(lambda: [trace(surface, index, sign, depth, values) for sign in (-1, 1)])
    by_value = {point.x[index]: point for side in sides for point in side.points}
    nodes = np.array(
        [(x, by_value[x].cost - surface.best.cost, by_value[x].gradient[index]) for x in sorted(by_value)]
    )
    values = nodes[:, 0].copy() if values is None else values
    others = np.arange(len(surface.names)) != index
    rows = np.full((values.size, len(surface.names) + 2), np.nan)
    for row, point in zip(rows, map(by_value.get, values), strict=True):
        if point is not None:
            row[:] = (
                point.cost - surface.best.cost,
                np.linalg.slogdet(surface.factor(point, others))[1],
                *point.x,
            )
    bounds = surface.bounds.lower[index], surface.bounds.upper[index]
    limits = [
        {"open": bound, "lost": np.nan}.get(side.end, side.last.x[index])
        for side, bound in zip(sides, bounds, strict=True)
    ]
    is_lost = any(side.end == "lost" for side in sides)
    return Profile(
        name=surface.names[index],
        names=surface.names,
        ends=tuple(side.end for side in sides),
        values=values,
        rise=rows[:, 0],
        log_volume=rows[:, 1],
        path=rows[:, 2:],
        best=surface.best.x,
        minimum=surface.best.cost,
        status=jax.device_put((Status.NOT_CONVERGED if is_lost else Status.OK).value),
        _nodes=nodes.T,
        _limits=np.array(limits),
    )


def trace(surface: Surface, index: int, sign: int, sigmas: float, values: Vector | None = None) -> Side:
    """Follow the valley to one side, until the rise is `sigmas`² or the last of the `values` is reached."""
    best, width, others = surface.best, surface.widths[index], np.arange(len(surface.names)) != index
    origin, bound = best.x[index], (surface.bounds.upper if sign > 0 else surface.bounds.lower)[index]
    stops = {(x - origin) / width: x for x in sorted([bound] if values is None else values)[::sign]}
    stops = {distance: x for distance, x in stops.items() if sign * distance > 1e-12}
    if not stops:
        return Side([best], "bound" if values is None or origin == bound else "crossed", best)
    # Centres are measured from the tangent at the minimum, so that the first guess is a good one.
    trend = (surface.moved(best, [index], np.array([origin + width]))[0] - best.x)[others]
    met: dict[float, Local | None] = {0.0: best}

    def as_section(distance: float, point: Local) -> Section:
        root = surface.sigmas(point)[0]
        height = -5 * min(root, 5) - 25 * np.log(max(root, 5) / 5)  # steps of half a sigma, then of a tenth
        return Section(
            distance, point.x[others] - distance * trend, _SLACK * surface.factor(point, others), height
        )

    def section(distance: float, centre: Vector, last: Section) -> Section | None:
        near, value = met[last.distance], stops.get(distance, origin + distance * width)
        assert near is not None
        guess = np.insert(centre + distance * trend, index, value)
        met.pop(distance, None)  # so that the latest is last
        point = met[distance] = surface.held(
            [index], [guess, *surface.moved(near, [index], np.array([value]))], near
        )
        return None if point is None else as_section(distance, point)

    def is_done(found: list[Section]) -> bool:
        distance, point = found[-1].distance, met[found[-1].distance]
        is_far = values is None and abs(distance) * width > surface.span[index]
        is_far |= (
            surface.objective.model.is_solver and gives_up(found) and _is_fading(points_of(found), index)
        )
        return (
            is_far or distance == list(stops)[-1] or (point is not None and surface.sigmas(point)[0] > sigmas)
        )

    def points_of(found: list[Section]) -> list[Local]:
        return [point for each in found if (point := met[each.distance]) is not None]

    def gives_up(found: list[Section]) -> bool:
        return abs(found[-1].distance) > _REMOTE and _is_level(points_of(found), index, sigmas)

    first, steps = as_section(0.0, best), _MOST_STEPS + 2 * len(stops)
    found, is_complete = follow(section, first, sign, is_done, steps, _FINEST, list(stops), gives_up)
    points = points_of(found)
    refused, at = next(reversed(met.items())), found[-1].distance
    if (
        not is_complete
        and refused[1]
        and abs(refused[0] - at) < 1e-4
        and surface.sigmas(refused[1])[0] > sigmas
    ):
        return Side([*points, refused[1]], "crossed", points[-1])  # the likelihood jumps
    if is_complete and surface.sigmas(points[-1])[0] > sigmas:
        exact = [
            _crossing(surface, index, points, level)
            for level in (*range(1, int(np.ceil(min(sigmas, 6)))), sigmas)
        ]
        return Side([*points, *exact], "crossed", exact[-1])
    if is_complete:
        end = "bound" if points[-1].x[index] == bound else "open" if values is None else "crossed"
    else:
        end = _ending(surface, index, points, sigmas)
    return Side(points, end, points[-1])


def _crossing(surface: Surface, index: int, points: list[Local], sigmas: float) -> Local:
    """The point at which the rise first reaches `sigmas`²."""
    roots = np.array([surface.sigmas(point)[0] for point in points])
    k = int(np.argmax(roots > sigmas))
    latest = points[k - 1]
    origin = points[k - 1].x[index]
    length = points[k].x[index] - points[k - 1].x[index]

    def excess(share: Vector, _: Any) -> tuple[Vector, Vector]:
        nonlocal latest
        if (
            point := surface.held([index], surface.moved(latest, [index], origin + share * length), latest)
        ) is None:
            return share * np.nan, share
        latest, (root, slopes) = point, surface.sigmas(point)
        return np.array([root - sigmas]), slopes[[index]] * length

    first = np.array([(sigmas - roots[k - 1]) / (roots[k] - roots[k - 1])])
    if min(sigmas - roots[k - 1], roots[k] - sigmas) > _NEAR:
        crossings(excess, first, np.zeros(1), np.ones(1), _NEAR, most_steps=12)
        return latest
    return points[k - 1] if first[0] < 0.5 else points[k]


def _latest_rises(points: list[Local], index: int) -> Vector:
    """The sizes of the rise over the second quarter of the way, and over its second half."""
    distances = np.array([abs(point.x[index] - points[0].x[index]) for point in points])
    return np.abs(
        np.diff(np.interp(distances[-1] / np.array([4, 2, 1]), distances, [p.cost for p in points]))
    )


def _is_level(points: list[Local], index: int, sigmas: float) -> bool:
    """Whether the profile has stopped rising, short of its depth."""
    left = sigmas**2 - (points[-1].cost - points[0].cost)
    return len(points) > 1 and left < np.inf and _latest_rises(points, index)[1] < _LEVEL * left


def _is_fading(points: list[Local], index: int) -> bool:
    """Whether it tends to a limit, so that the runs of a solver need not go on."""
    earlier, latest = _latest_rises(points, index)
    return latest < 0.8 * earlier


def _ending(surface: Surface, index: int, points: list[Local], sigmas: float) -> str:
    """Why a profile stopped before it had risen."""
    last, was_invalid, width = points[-1], surface.was_invalid, surface.widths[index]
    offset, is_flat = last.x[index] - points[0].x[index], last.cost - points[0].cost < 1e-5
    if _is_level(points, index, sigmas) and (abs(offset) > _REMOTE * width or (is_flat and not was_invalid)):
        return "open"
    if not was_invalid:
        return "lost"
    # An edge that depends on the other parameters could be followed further, but no descent can do that.
    others, beyond = np.arange(last.x.size) != index, last.x.copy()
    beyond[index] += np.sign(offset or -last.gradient[index]) * 1e-4 * max(width, abs(offset))
    shifts = np.zeros((others.sum(), last.x.size))
    shifts[:, others] = np.clip(
        surface.factor(last, others).T, -surface.widths[others], surface.widths[others]
    )
    return "lost" if any(surface.objective(beyond + shift) for shift in (*shifts, *-shifts)) else "edge"
