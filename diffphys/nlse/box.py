"""Warnings for a state that reaches the faces of a box which is meant to stand for open space."""

import warnings

import numpy as np
from jaxtyping import Array

from ..core import is_traced
from .discrete import Terms
from .equation import Equation
from .grid import Grid

ON_FACE = 1e-4  # of the peak density, on a face of a periodic box
FILLED = 0.1  # likewise, for a gas that fills the box


def warn_if_on_faces(subject: str, fields: Array, equation: Equation, terms: Terms, grid: Grid) -> None:
    """Warns of concrete stationary fields on a face that is not meant to be there.

    That is so where the potential has a kink or a jump: a ring or a lattice is smooth there, and a trap is
    not. It is so too where a term takes the box for open space, or a droplet touches its own image.
    """
    if is_traced(fields, terms) or (terms.potential is None and terms.extra is None):
        return
    if warn_if_cut(subject, fields, equation, grid, ON_FACE):
        return
    potential = np.zeros(grid.shape) if terms.potential is None else np.asarray(terms.at(0.0, grid).potential)
    may_bind = terms.extra is not None and terms.extra.local and not terms.extra.non_local
    for axis, profile in _profiles(fields, grid).items():
        bends = np.abs(np.diff(potential.take(range(-4, 5), axis, mode="wrap"), 2, axis))
        seam, beside = (bends.take(points, axis).max() for points in ([2, 3], [0, 1, 4, 5, 6]))
        share, cause = profile[[0, -1]].max(), "where the potential does not join smoothly"
        if may_bind and not np.ptp(potential, axis).any() and profile.min() < FILLED:
            share, cause = profile.min(), "where it meets its own image"
        elif not seam > 3 * beside + 1e-9 * np.ptp(potential):
            continue
        if share > ON_FACE:
            warnings.warn(
                f"{subject} has {share:.1g} of its peak density at the ends of the periodic "
                f"{'xyz'[: grid.ndim][axis]} axis, {cause}. It differs from one in open space: enlarge "
                "the box.",
                stacklevel=3,
            )
            return


def warn_if_cut(subject: str, fields: Array, equation: Equation, grid: Grid, limit: float) -> bool:
    """Warns of concrete fields on a periodic face at which a term ends. Returns whether it has."""
    ends = {axis: type(term).__name__ for term in equation.terms for axis in term.open_axes(grid)}
    if not ends or is_traced(fields):
        return False
    for axis, profile in _profiles(fields, grid).items():
        if axis in ends and (share := profile[[0, -1]].max()) > limit:
            name = "xyz"[: grid.ndim][axis]
            warnings.warn(
                f"{subject} has {share:.1g} of its peak density at the ends of the {name} axis, where "
                f"{ends[axis]} takes the box for open space. Enlarge the box. A gas that still fills it is "
                f"not bound; if it is meant to repeat, name {name} in that term's periodic.",
                stacklevel=4,
            )
            return True
    return False


def _profiles(fields: Array, grid: Grid) -> dict[int, np.ndarray]:
    """For each periodic axis, the largest density in each layer, as a share of the peak."""
    values = np.asarray(fields)
    densities = values.real**2 + values.imag**2
    peak = max(densities.max(), np.finfo(densities.dtype).tiny)
    return {
        axis: densities.max(tuple(k for k in range(-densities.ndim, 0) if k != axis)) / peak
        for axis in grid.axes
        if axis not in grid.walled_axes
    }
