"""A uniform grid in one, two or three dimensions, with its boundary conditions."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core import InputError, as_constant, is_traced, require_choice, require_count

BOUNDARIES = ("msd", "dirichlet", "laplacian_zero", "periodic")
FEWEST_POINTS = 6  # the rules of one wall read three points, and must not meet those of the other
MOST_POINTS = 2**31 - 1


class Grid(eqx.Module):
    """Evenly spaced points. The axes are x, y and z, in that order, and may differ in spacing.

    Args:
        bounds: One (lower, upper) an axis. Both ends are points, but a periodic axis omits the upper one.
        points: How many on each axis.
        boundary: "msd" fixes |ψ| at the walls and lets the phase follow a uniform background; "dirichlet"
            fixes ψ; "laplacian_zero" sets ∇²ψ = 0; "periodic" has no walls. A list, one for each axis,
            can mix "periodic" with one other kind. None stands for open space with a uniform background:
            the walls are "msd", and a run fails if anything reaches them.
    """

    bounds: tuple[tuple[float, float], ...] = eqx.field(static=True)
    points: tuple[int, ...] = eqx.field(static=True)
    boundary: str | tuple[str, ...] = eqx.field(static=True)
    boundary_chosen: bool = eqx.field(static=True, default=True)

    def __init__(
        self, bounds: Any, points: int | Sequence[int], boundary: str | Sequence[str] | None = None
    ) -> None:
        ends = np.atleast_2d(concrete("bounds", bounds))
        if ends.shape not in ((1, 2), (2, 2), (3, 2)):
            raise InputError(f"bounds must be one (lower, upper) for each of 1 to 3 axes, not {bounds!r}.")
        if not (np.isfinite(ends).all() and (ends[:, 0] < ends[:, 1]).all()):
            raise InputError(f"bounds must be finite, with each lower end below the upper, not {bounds!r}.")
        self.bounds = tuple((lower, upper) for lower, upper in ends.tolist())
        self.points = tuple(require_count("points", n, FEWEST_POINTS) for n in _each("points", points, ends))
        if math.prod(self.points) > MOST_POINTS:
            raise InputError(f"points {self.points} make a grid of more than {MOST_POINTS}.")
        self.boundary_chosen = boundary is not None
        kinds = _each("boundary", "msd" if boundary is None else boundary, ends)
        for kind in kinds:
            require_choice("boundary", kind, BOUNDARIES)
        if len(set(kinds) - {"periodic"}) > 1:
            raise InputError(f"boundary can mix 'periodic' with one other kind only, not {boundary!r}.")
        self.boundary = kinds[0] if len(set(kinds)) == 1 else kinds

    def __repr__(self) -> str:
        boundary = f", boundary={self.boundary!r}" if self.boundary_chosen else ""
        return f"Grid(bounds={list(self.bounds)}, points={list(self.points)}{boundary})"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.points

    @property
    def ndim(self) -> int:
        return len(self.points)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(
            (self.bounds[axis][1] - self.bounds[axis][0]) / (self.points[axis] - (axis in self.walled_axes))
            for axis in self.axes
        )

    @property
    def coordinates(self) -> tuple[Float[np.ndarray, "..."], ...]:
        """One float64 NumPy array an axis, shaped to broadcast against the others."""
        lines = (
            np.linspace(*self.bounds[axis], self.points[axis], endpoint=axis in self.walled_axes)
            for axis in self.axes
        )
        return tuple(np.meshgrid(*lines, indexing="ij", sparse=True))

    @property
    def axes(self) -> range:
        """The axes of the grid in a field, counted from the end, since components and times come first."""
        return range(-self.ndim, 0)

    @property
    def walled_axes(self) -> tuple[int, ...]:
        """Those of `axes` that are not periodic."""
        return tuple(axis for axis in self.axes if self._kinds[axis] != "periodic")

    @property
    def wall(self) -> str | None:
        """The boundary condition of the axes that are not periodic."""
        return next((kind for kind in self._kinds if kind != "periodic"), None)

    @property
    def _kinds(self) -> tuple[str, ...]:
        return (self.boundary,) * self.ndim if isinstance(self.boundary, str) else self.boundary


def along(axis: int, line: Any) -> Any:
    """A one-dimensional array, shaped to lie along one of `Grid.axes`."""
    return line.reshape(-1, *(1,) * (-1 - axis))


def wavenumbers(grid: Grid, axis: int, odd: bool = False) -> Float[Array, "..."]:
    """k along a periodic axis. An `odd` power of the highest one has no sign, and counts as zero."""
    n = grid.points[axis]
    index = (jnp.arange(n) + n // 2) % n - n // 2
    return along(axis, jnp.where(odd & (2 * index == -n), 0, index) * (2 * np.pi / (n * grid.spacing[axis])))


def require_grid(grid: Any) -> None:
    if not isinstance(grid, Grid):
        raise InputError(f"grid must be an nlse.Grid(bounds=, points=), not {type(grid).__name__}.")


def concrete(name: str, value: Any) -> Float[np.ndarray, "..."]:
    """Numbers that fix the grid or the steps, in NumPy. Plain ones are spared the trip to a GPU and back."""
    if is_traced(value):
        raise InputError(
            f"{name} is part of the grid or the steps and cannot be traced: use Python or NumPy numbers."
        )
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(x, float) for x in items) or (isinstance(value, np.ndarray) and value.dtype == float):
        return np.array(value, float)
    return np.asarray(as_constant(name, value))


def one_time(name: str, value: Any) -> float:
    time = concrete(name, value)
    if time.ndim or not np.isfinite(time):
        raise InputError(f"{name} must be one finite number, not {value!r}.")
    return float(time)


def _each(name: str, value: Any, ends: np.ndarray) -> tuple[Any, ...]:
    values = (value,) * len(ends) if np.ndim(value) == 0 else tuple(value)
    if len(values) != len(ends):
        raise InputError(f"{name} has {len(values)} entries, but bounds has {len(ends)} axes.")
    return values
