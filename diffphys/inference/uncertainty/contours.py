"""The contour of the profile likelihood of two parameters, walked along in steps that follow its bends."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from ...core import AbstractResult, Status, printable
from ...core.plots import axes
from ...core.quantities import Labels, quantity
from ...core.trees import Matrix, Vector
from ..optimizers.descent import Local
from ..tables import AbstractTable, frame
from .crossings import crossings
from .profiles import Side, trace
from .surface import Surface

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# Steps are in a plane in which the contour of a Gaussian is the unit circle.
_LONGEST, _SHORTEST = 0.15, 5e-4
_TURN = 0.2  # rad: the most between two steps, except at a corner
_SAG = 0.1  # turn times step, in thicknesses of the region: eight times what a chord may cut off
_MOST_STEPS = 3000
_WINDOW = 15.0  # widths of the fit: where an open region is cut off


class Contour(AbstractResult, AbstractTable):
    """The result of `FitResult.contour`: the edge of the confidence region of two parameters.

    Attributes:
        names: The two.
        points: The curve, of shape (points, 2), anticlockwise and back to its start. Where the region meets
            a bound, the curve runs along that.
        best: Their values at the minimum.
        rise: That of χ², or of −2 ln L, on the curve.
        is_open: Whether the region goes on for ever. The curve then cuts it off.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    points: Float[np.ndarray, "points 2"] = quantity(axes="point parameter")
    best: Vector = quantity(axes="parameter")
    rise: float
    is_open: bool = eqx.field(static=True)
    status: Int[Array, ""]  # pyright: ignore[reportIncompatibleVariableOverride]

    advice = {
        Status.NOT_CONVERGED: "The contour could not be followed all the way round: the other parameters "
        "found no minimum, or met a region where the model is not finite. Give its limits as bounds."
    }

    @property
    def probability(self) -> float:
        """The chance that such a region holds the true values, by Wilks's theorem."""
        return float(-np.expm1(-self.rise / 2))

    def to_frame(self) -> "pd.DataFrame":
        """The points, with a column for each parameter."""
        return frame(dict(zip(self.names, self.points.T, strict=True)), range(len(self.points)), "point")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the curve and the best point, into `ax` or new axes."""
        ax, remark = axes(ax), ", open" * self.is_open + ", incomplete" * (not self.ok)
        ax.plot(*self.points.T, label=f"{100 * self.probability:.3g} %{remark}")
        ax.plot(*self.best, "k+")
        ax.set(xlabel=self.names[0], ylabel=self.names[1])
        ax.legend()
        return ax

    def saved_labels(self) -> Labels:
        """The names of the parameters, for files."""
        return {"parameter": ("parameter", self.names)}

    @printable
    def __repr__(self) -> str:
        return "\n".join(self._notes())

    def _notes(self) -> list[str]:
        ranges = zip(self.names, self.points.min(0), self.points.max(0), strict=True)
        return [
            f"{100 * self.probability:.3g} % contour, at a rise of {self.rise:.4g}.",
            *(f"  {name} from {lower:.7g} to {upper:.7g}" for name, lower, upper in ranges),
            *["The region is open, and the curve cuts it off."] * self.is_open,
            *[self.message] * (not self.ok),
        ]


def contour(surface: Surface, pair: list[int], rise: float, correlation: float) -> Contour:
    """The curve on which the cost has risen by so much. `correlation` is that of the pair, or NaN."""

    def job() -> tuple[Matrix, bool, list[str]]:
        sides = [[trace(surface, index, sign, rise**0.5) for sign in (-1, 1)] for index in pair]
        walk = _Walk(surface, pair, rise**0.5, sides, np.nan_to_num(correlation))
        return *walk.around(), [side.end for both in sides for side in both]

    points, is_closed, ends = surface.explore(job)
    return Contour(
        names=tuple(surface.names[index] for index in pair),
        points=points,
        best=surface.best.x[pair],
        rise=rise,
        is_open="open" in ends,
        status=jax.device_put((Status.OK if is_closed else Status.NOT_CONVERGED).value),
    )


class _Walk:
    """Goes round the region with its inside to the left. Each point is found on a circle about the last."""

    def __init__(
        self, surface: Surface, pair: list[int], sigmas: float, sides: list[list[Side]], correlation: float
    ) -> None:
        self.surface, self.pair, self.sigmas, self.centre = surface, pair, sigmas, surface.best.x[pair]
        self.box = np.array([surface.bounds.lower[pair], surface.bounds.upper[pair]])
        extremes = [
            [self._extreme(side, axis, end) for end, side in enumerate(both)]
            for axis, both in enumerate(sides)
        ]
        self.halves = np.array(
            [(b.x[i] - a.x[i]) / 2 or surface.widths[i] for i, (a, b) in zip(pair, extremes, strict=True)]
        )
        lean = np.clip(correlation, -0.9999, 0.9999)
        self.axes = self.halves[:, None] * [[1, 0], [lean, np.sqrt(1 - lean**2)]]
        self.near = self.latest = surface.best
        middle = [(a.x[i] + b.x[i]) / 2 for i, (a, b) in zip(pair, extremes, strict=True)]
        self.ray = np.linalg.solve(self.axes, np.where(middle >= self.centre, 1, -1) * self.halves)
        self.steepness = 1.0  # of `_excess` at the latest point: the inverse of the region's thickness

    def around(self) -> tuple[Matrix, bool]:
        """The points, and whether they are the whole contour."""
        path, step, is_whole, is_closed = self._start()[None], _LONGEST, True, False
        for _ in range(_MOST_STEPS):
            here, heading = path[-1, :2], path[-1, 2]
            # The walk is done where it has turned once round, and comes upon an earlier point.
            is_met = (np.hypot(*(path[:, :2] - here).T) <= 1.01 * step) & (heading - path[:, 2] > 1.5 * np.pi)
            if is_closed := bool(is_met.any()):
                path = np.vstack([path[is_met.argmax() :], path[is_met.argmax()]])
                break
            turn, is_edge = self._turn(here, heading, step, 2 * _TURN)
            if turn is None or abs(turn) > _TURN:
                if (step := step / 2) > _SHORTEST:
                    continue
                for step in _SHORTEST * 2.0 ** np.arange(6):  # a corner, or a tip too sharp to follow
                    turn, is_edge = self._turn(here, heading, step, 0.999 * np.pi)
                    if turn is not None:
                        break
                if turn is None:
                    break
            # Along an edge of the model, other values of the other parameters might lead further.
            is_whole &= not is_edge or len(self.surface.names) == 2
            path, self.near = (
                np.vstack([path, [*(here + step * _direction(heading + turn)), heading + turn]]),
                self.latest,
            )
            bend = max(abs(turn), 1e-6)
            growth = min(2, 0.8 * _TURN / bend, np.sqrt(_SAG / (bend * step * max(self.steepness, 1e-9))))
            step = np.clip(step * growth, _SHORTEST, _LONGEST * max(1, np.linalg.norm(here) / 2))
        return np.clip(self.centre + path[:, :2] @ self.axes.T, *self.box), is_closed and is_whole

    def _start(self) -> Vector:
        """A point and its heading, on a diagonal towards the wider sides. An extreme could be a sharp tip."""
        way = self.ray / np.linalg.norm(self.ray)
        normal = way

        def excess(length: Vector, _: Any) -> tuple[Vector, Vector]:
            nonlocal normal
            value, gradient = self._excess(length[0] * way)
            normal = way if np.isnan(value) else gradient
            return np.array([value]), np.array([gradient @ way])

        length, _ = crossings(excess, np.full(1, 0.25), np.zeros(1), np.full(1, 1e3), 1e-4, is_bracket=False)
        self.near = self.latest
        return np.append(length[0] * way, np.arctan2(normal[1], normal[0]) + np.pi / 2)

    def _extreme(self, side: Side, axis: int, end: int) -> Local:
        """The outermost point of the region. An open one is cut off there."""
        if side.end != "open":
            return side.last
        index, reach = self.pair[axis], _WINDOW * self.surface.widths[self.pair[axis]]
        last = [point for point in side.points if abs(point.x[index] - self.centre[axis]) <= reach][-1]
        self.box[end, axis] = last.x[index]
        return last

    def _turn(self, here: Vector, heading: float, step: float, widest: float) -> tuple[float | None, bool]:
        """The change of heading that leads to the contour, and whether that is an edge of the model there."""
        seen: list[float] = []

        def excess(angle: Vector, _: Any) -> tuple[Vector, Vector]:
            way = heading + np.pi - angle[0]  # so that the function rises, to the right
            value, gradient = self._excess(here + step * _direction(way))
            self.steepness = float(np.linalg.norm(gradient))
            unit = 5 * step * min(1.0, self.steepness)
            seen.append(value)
            return np.array([value]) / unit, np.array([step * gradient @ _direction(way - np.pi / 2)]) / unit

        ends, steps = np.pi + np.array([[0.0], [-widest], [widest]]), 24 if widest > 1 else 12
        angle, is_found = crossings(excess, ends[0], ends[1], ends[2], 1e-3, most_steps=steps)
        is_edge = not is_found[0] and any(np.isnan(seen)) and any(value < 0 for value in seen)
        return float(np.pi - angle[0]) if is_found[0] or is_edge else None, is_edge

    def _excess(self, point: Vector) -> tuple[float, Vector]:
        """A function that is negative just inside the region, and its gradient. NaN where there is none."""
        wanted = self.centre + self.axes @ point
        values = np.clip(wanted, *self.box)
        outside = (np.array([[-1], [1]]) * (wanted - self.box) / self.halves).ravel()
        local = self.surface.held(self.pair, self.surface.moved(self.near, self.pair, values), self.near)
        if local is None:
            return np.nan, np.ones(2)
        self.latest, (root, slopes) = local, self.surface.sigmas(local)
        if (value := root / self.sigmas - 1) > outside[wall := outside.argmax()]:
            return value, (slopes[self.pair] * (values == wanted) / self.sigmas) @ self.axes
        return float(outside[wall]), (-1, 1)[wall // 2] * self.axes[wall % 2] / self.halves[wall % 2]


def _direction(angle: float) -> Vector:
    return np.array([np.cos(angle), np.sin(angle)])
