"""An insertion device given by tables of its kicks."""

import math
import warnings
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, Float

from ...core import InputError
from ..maps.slicing import BEND_RULE, slice_magnet
from ..maps.state import Momentum, Real, State
from ..maps.steps import Stage, Step
from .base import NEEDS_ENERGY, Element, as_table
from .group import Arc, Group, PoleFace
from .wiggler import LENGTH_PER_PIECE, per_rigidity, periodic_arc, periodic_emission

DEGREE = 5  # of the spline, whose fourth derivatives give the detuning with amplitude
MOST_POINTS = 2001  # along one axis
# The rms share of the kicks that no potential explains, above which a table earns a warning or is refused.
DOUBTFUL, WRONG = 0.02, 0.2
GRID = ("xmin", "xmax", "ymin", "ymax")


def _spline_powers() -> Float[np.ndarray, "splines powers"]:
    """The uniform B-splines that overlap the interval from 0 to 1, as polynomials."""

    def coefficient(spline: int, power: int) -> float:
        shifts = enumerate(range(DEGREE - spline, -1, -1))
        terms = ((-1) ** k * math.comb(DEGREE + 1, k) * shift ** (DEGREE - power) for k, shift in shifts)
        return math.comb(DEGREE, power) * sum(terms) / math.factorial(DEGREE)

    return np.array([[coefficient(j, n) for n in range(DEGREE + 1)] for j in range(DEGREE + 1)])


_POWERS = _spline_powers()


def _splines(library: Any, q: Any, low: Any, high: Any, cells: int) -> tuple[Any, Any, Any]:
    """The first of the splines that are not zero at q, and their values and slopes along a last axis."""
    density = cells / (high - low)
    cell = library.clip(library.floor((q - low) * density), 0, cells - 1)
    u, powers = ((q - low) * density - cell)[..., None], _POWERS.astype(q.dtype)
    value, slope = powers[:, DEGREE], 0.0
    for n in range(DEGREE - 1, -1, -1):
        value, slope = value * u + powers[:, n], slope * u + value
    return cell.astype(np.int32), value, slope * density


def _design(points: np.ndarray, low: float, high: float, cells: int) -> Float[np.ndarray, "2 points splines"]:
    """The values and the slopes of all splines of an axis."""
    first, *local = _splines(np, points, low, high, cells)
    matrices = np.zeros((2, len(points), cells + DEGREE))
    matrices[:, np.arange(len(points))[:, None], first[:, None] + np.arange(DEGREE + 1)] = local
    return matrices


def tabulated_kick(z: State, m: Momentum, second: Real, first: Real, *grid_and_potential: Real) -> State:
    """The gradient of the two potentials, times `second`/P and `first`. Outside the grid x is NaN."""
    xmin, xmax, ymin, ymax, potential = grid_and_potential
    i, wx, dx = _splines(jnp, z.x, xmin, xmax, potential.shape[1] - DEGREE)
    j, wy, dy = _splines(jnp, z.y, ymin, ymax, potential.shape[2] - DEGREE)
    near = lax.dynamic_slice(potential, (np.int32(0), i, j), (2, DEGREE + 1, DEGREE + 1))
    by_energy = second * m.inverse * near[0]
    total = by_energy + first * near[1]
    inside = (xmin <= z.x) & (z.x <= xmax) & (ymin <= z.y) & (z.y <= ymax)
    px, py = z.px + (dx[:, None] * total * wy).sum(), z.py + (wx[:, None] * total * dy).sum()
    out = z._replace(x=z.x * jnp.where(inside, 1.0, jnp.nan), px=px, py=py)
    return out.travel(lambda: -m.inverse * (wx[:, None] * by_energy * wy).sum())


class KickMap(Element):
    """An insertion device of length `l` (m) whose kicks are tabulated: see `from_kicks` and `read_kick_map`.

    The kicks are the gradient of a quintic spline, so the map is smooth and symplectic. A particle outside
    the table is lost. `scale` multiplies the field, and so the kicks of second order by its square. The
    device radiates as a `Wiggler` with its `by`, `bx` (T) and `period` (m), which do not change the kicks.
    """

    units = {"l": "m", "scale": "1", **dict.fromkeys(GRID, "m"), "by": "T", "bx": "T", "period": "m"}
    tables = {"potential": "T^2 m^3 for the second order, and T m^2 for the first"}
    defaults, reads_beam = {"scale": 1.0}, True

    @classmethod
    def from_kicks(
        cls,
        name: str,
        x: ArrayLike,
        y: ArrayLike,
        second_order: tuple[ArrayLike, ArrayLike],
        first_order: tuple[ArrayLike, ArrayLike] | None = None,
        **attributes: Any,
    ) -> Self:
        """The device whose potentials fit these kicks best.

        Args:
            name: The name of the family.
            x: The positions of the columns in m, in any order.
            y: Those of the rows.
            second_order: The tables of the horizontal and the vertical angle, times (Bρ)², in T² m².
            first_order: Those of the field integrals, as angles times Bρ, in T m.
            **attributes: Such as the length `l`.
        """
        x, y = (np.asarray(as_table(f"The {axis} of {name}", q)) for axis, q in (("x", x), ("y", y)))
        for q in (x, y):
            if q.ndim > 1 or not 2 <= len(np.unique(q)) == len(q) <= MOST_POINTS or not q.min() < 0 < q.max():
                raise InputError(
                    f"Each axis of the kick map {name} needs 2 to {MOST_POINTS} different positions, on both "
                    "sides of the beam."
                )
        potentials = []
        for given in (second_order, np.zeros((2, len(y), len(x))) if first_order is None else first_order):
            kicks = np.asarray(as_table(f"The kicks of {name}", given))
            if kicks.shape != (2, len(y), len(x)):
                raise InputError(
                    f"The kicks of {name} must be two tables with a row for each y and a column for each x, "
                    f"{(2, len(y), len(x))} in all, not {kicks.shape}."
                )
            potentials.append(
                _potential(name, np.sort(x), np.sort(y), kicks[:, y.argsort()][..., x.argsort()])
            )
        grid = dict(zip(GRID, (x.min(), x.max(), y.min(), y.max()), strict=True))
        return cls(name, potential=np.stack(potentials), **grid, **attributes)

    @classmethod
    def faults(cls, group: Group) -> dict[str, Any]:
        return {
            "needs a grid with xmin < xmax and ymin < ymax": (group["xmin"] >= group["xmax"])
            | (group["ymin"] >= group["ymax"]),
            NEEDS_ENERGY: group["beam.charge_per_pc"] == 0,
        }

    @classmethod
    def pieces(cls, group: Group) -> Any:
        return abs(group["l"]) / LENGTH_PER_PIECE

    @classmethod
    def steps(cls, group: Group) -> list[Stage]:
        slices = slice_magnet("gauss", group.pieces * group.scheme.slices, BEND_RULE)
        strength, grid = group["scale"] * per_rigidity(group), [group[key] for key in GRID]
        emission = periodic_emission(group, slices.weights, group["scale"])
        kicks = [
            Step(tabulated_kick, weight * strength**2, weight * strength, *grid, tables="potential")
            for weight in slices.weights
        ]
        parts = zip(slices.spaces, kicks, emission, strict=False)
        stages = [[group.drift(space), kick, *radiation] for space, kick, radiation in parts]
        return [*stages, [group.drift(slices.spaces[-1])]]

    @classmethod
    def radiation_sources(cls, group: Group, rays: State) -> list[Arc | PoleFace]:
        return [periodic_arc(group, rays, group["scale"], group.length(0.0), group.length(0.0))]


def kicks_on(
    potential: Float[np.ndarray, "2 splines_x splines_y"], grid: list[float], x: np.ndarray, y: np.ndarray
) -> Float[np.ndarray, "order plane y x"]:
    """The kicks of second and of first order that a `potential` gives at these positions."""
    wx, dx = _design(x, grid[0], grid[1], potential.shape[1] - DEGREE)
    wy, dy = _design(y, grid[2], grid[3], potential.shape[2] - DEGREE)
    return np.stack([wy @ potential.mT @ dx.T, dy @ potential.mT @ wx.T], axis=1)


def _potential(name: str, x: np.ndarray, y: np.ndarray, kicks: np.ndarray) -> np.ndarray:
    """The spline whose gradient is nearest to the interpolated kicks, and which is zero on the axis."""
    from scipy.interpolate import RectBivariateSpline
    from scipy.linalg import eigh

    # As fine as the finest part of an uneven grid, within reason.
    cells = [min(round(np.ptp(q) / np.diff(q).min()), 4 * len(q), MOST_POINTS) for q in (x, y)]
    fine = [np.linspace(q[0], q[-1], 6 * n + 1) for q, n in zip((x, y), cells, strict=True)]
    (wx, dx), (wy, dy) = (_design(q, q[0], q[-1], n) for q, n in zip(fine, cells, strict=True))
    degrees = {"kx": min(DEGREE, len(x) - 1), "ky": min(DEGREE, len(y) - 1)}
    gx, gy = (RectBivariateSpline(x, y, table.T, **degrees)(*fine) for table in kicks)
    # The normal equations separate in the eigenvectors of each axis. The first of both is the constant.
    (ax, ux), (ay, uy) = eigh(dx.T @ dx, wx.T @ wx), eigh(dy.T @ dy, wy.T @ wy)
    stiffness = ax[:, None] + ay
    stiffness[0, 0] = np.inf
    potential = ux @ (ux.T @ (dx.T @ gx @ wy + wx.T @ gy @ dy) @ uy / stiffness) @ uy.T
    misfit = np.linalg.norm([dx @ potential @ wy.T - gx, wx @ potential @ dy.T - gy])
    if misfit > DOUBTFUL * (size := np.linalg.norm([gx, gy])):
        message = (
            f"{misfit / size:.0%} of the kicks of {name} are not the gradient of a potential, as those of a "
            "magnet are. Check the signs and the order of the two tables, and that the grid is fine enough."
        )
        if misfit > WRONG * size:
            raise InputError(message)
        warnings.warn(f"{message} That part is left out.", stacklevel=3)
    on_x, on_y = (_design(np.zeros(1), q[0], q[-1], n)[0, 0] for q, n in zip((x, y), cells, strict=True))
    return potential - on_x @ potential @ on_y
