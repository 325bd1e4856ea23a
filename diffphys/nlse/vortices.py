"""Finding the vortices of a state in two dimensions."""

import numbers
from typing import Annotated, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from ..core import InputError, is_traced
from ..core.quantities import quantity
from .discrete import as_complex
from .grid import Grid, require_grid


class Vortices(NamedTuple):
    """The vortices of a state in two dimensions.

    Attributes:
        position: (x, y) of each, in the units of the grid.
        charge: The turns of the phase anticlockwise about each.
    """

    position: Annotated[Float[np.ndarray, "vortices 2"], quantity(axes="vortex coordinate")]
    charge: Annotated[Int[np.ndarray, " vortices"], quantity(axes="vortex", unit="1")]


def find_vortices(grid: Grid, psi: ArrayLike, threshold: float = 1e-2) -> Vortices:
    """The points inside the cloud about which the phase winds.

    The phase of the empty region around a cloud is full of windings, which are ignored. The noise is measured
    from the state, and a core or a hole that it fills with windings counts once, with their net charge. A
    vortex of higher charge may be found as several of unit charge, a cell apart. The number found varies, so
    this does not work under `jit`.

    Args:
        grid: With two axes.
        psi: One state, shaped like the grid.
        threshold: The share of the peak density at which the cloud ends, unless the noise is higher.
    """
    from scipy.ndimage import gaussian_filter

    require_grid(grid)
    if is_traced(psi):
        raise InputError("find_vortices needs concrete values: call it outside jit, vmap and grad.")
    field = np.asarray(as_complex("psi", psi))
    if grid.ndim != 2 or field.shape != grid.shape:
        raise InputError(
            f"find_vortices takes one state on a grid of two axes, not {field.shape} on {grid.shape}."
        )
    if not np.isfinite(field).all():
        raise InputError("psi has values that are not finite.")
    if is_traced(threshold) or not isinstance(threshold, numbers.Real) or not 0 <= threshold < 1:
        raise InputError(f"threshold must be a number from 0 to below 1, not {threshold!r}.")
    # White noise of unit density gives this difference a density whose median is 36 ln 2.
    white = np.median(np.abs(np.diff(np.diff(field, 2, axis=0), 2, axis=1)) ** 2) / (36 * np.log(2))
    if white > 0.005 * np.max(np.abs(field) ** 2):
        modes = ["nearest" if axis in grid.walled_axes else "wrap" for axis in grid.axes]
        field, white = gaussian_filter(field, 1.0, mode=modes), white / (4 * np.pi)  # pyright: ignore
    field = np.pad(field, [(0, int(axis not in grid.walled_axes)) for axis in grid.axes], mode="wrap")
    # Each edge is judged once, so that a zero on a point or an edge belongs to exactly one cell.
    jumps_x, jumps_y = (np.round(np.diff(np.angle(field), axis=k) / (2 * np.pi)) for k in (0, 1))
    winding = (np.diff(jumps_x, axis=1) - np.diff(jumps_y, axis=0)).astype(int)
    densities = np.abs(field) ** 2
    noise = max(white, _halo_density(densities, winding))
    voids, halo = _voids(densities, float(max(threshold * densities.max(), 7 * noise)))
    i, j = np.argwhere((winding != 0) & ~halo).T
    position, isolated = _zeros(field, i, j)
    i, j, position = i[isolated], j[isolated], np.array(grid.bounds)[:, 0] + position[isolated] * grid.spacing
    return _merged(
        Vortices(position, winding[i, j]), voids[i, j], _corners(densities).mean(0)[i, j] < 25 * noise
    )


def _corners(values: np.ndarray) -> np.ndarray:
    return np.stack([values[:-1, :-1], values[1:, :-1], values[:-1, 1:], values[1:, 1:]])


def _halo_density(densities: np.ndarray, winding: np.ndarray) -> float:
    """The mean density of the noise around a cloud, from the rim of the box. Zero if the state fills it."""
    rim, (dx, dy) = np.ones(winding.shape, bool), (max(2, n // 10) for n in winding.shape)
    rim[dx:-dx, dy:-dy] = False
    mean = np.median(densities[:-1, :-1][rim]) / np.log(2)
    return mean if np.count_nonzero(winding[rim]) >= 8 and mean < 0.05 * densities.max() else 0.0


def _voids(densities: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Labels of the connected regions of cells below `level`, and which cells lie outside the cloud."""
    from scipy import ndimage

    labels, _ = ndimage.label(_corners(densities).min(0) < level)  # pyright: ignore[reportGeneralTypeIssues]
    outside = [False]
    for box in ndimage.find_objects(labels):
        spans = list(zip(box, labels.shape, strict=True))
        reaches_face = any(span.start == 0 or span.stop == n for span, n in spans)
        outside.append(reaches_face and any(span.stop - span.start > max(4, n / 4) for span, n in spans))
    return labels, np.asarray(np.array(outside)[labels])


def _merged(found: Vortices, voids: np.ndarray, faint: np.ndarray) -> Vortices:
    """Sums the windings of a void where they are noise: of both signs, and many or faint."""
    position, charge = found.position.copy(), found.charge.copy()
    for label in np.unique(voids[voids > 0]):
        members = np.flatnonzero(voids == label)
        net = charge[members].sum()
        pairs = (len(members) - abs(net)) // 2
        if pairs > 2 or (pairs and faint[members].any()):
            position[members], charge[members] = position[members].mean(0), 0
            charge[members[0]] = net
    return Vortices(position[charge != 0], charge[charge != 0])


def _zeros(field: np.ndarray, i: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zero of the field in each cell, in units of cells, and whether it is a point and not a line."""
    corner = field[i, j]
    along_x, along_y = field[i + 1, j] - corner, field[i, j + 1] - corner
    twist = field[i + 1, j + 1] - corner - along_x - along_y
    u = v = np.full(len(i), 0.5)
    slopes = along_x + twist / 2, along_y + twist / 2
    # Along a nodal line, as of a dark soliton, the phase jumps by π and rounding decides which way.
    isolated = np.abs(_cross(*slopes)) > 1e-4 * (np.abs(slopes[0]) ** 2 + np.abs(slopes[1]) ** 2)
    with np.errstate(all="ignore"):
        for _ in range(8):  # Newton's method on the bilinear interpolant
            value, by_u, by_v = (
                corner + along_x * u + along_y * v + twist * u * v,
                along_x + twist * v,
                along_y + twist * u,
            )
            steps = np.nan_to_num(np.array([_cross(value, by_v), _cross(by_u, value)]) / _cross(by_u, by_v))
            u, v = np.clip(np.array([u, v]) - steps, 0, 1)
    return np.stack([i + u, j + v], axis=1), isolated


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.imag(first.conj() * second)
