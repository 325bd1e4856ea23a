"""The optics at one place: a row of a result, or the start of an open line."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ...core import InputError, as_float, is_traced
from ...core.arrays import without_compiling, xp
from ...core.quantities import quantity
from ...core.status import Tree
from ...core.text import printable, row, table
from ..lattice.layout import Layout
from ..lattice.parameters import select

ENDS = {"#start": 0, "#s": 0, "#end": -1, "#e": -1}


class Initial(eqx.Module):
    """The optics at the start of an open line. All but `beta` are zero by default.

    Attributes:
        beta, alpha: Pairs (horizontal, vertical); β is in m.
        dispersion: (Dx, Dpx, Dy, Dpy), per δ.
        orbit: (x, px, y, py).
        coupling: The Edwards-Teng matrix, [[R11, R12], [R21, R22]] of MAD-X.
    """

    beta: Float[Array, "2"] = quantity(axes="plane", unit="m")
    alpha: Float[Array, "2"] = quantity(axes="plane", unit="1")
    dispersion: Float[Array, "4"] = quantity(axes="coordinate", unit="m, 1, m, 1")
    orbit: Float[Array, "4"] = quantity(axes="coordinate", unit="m, 1, m, 1")
    coupling: Float[Array, "2 2"] = quantity(axes="row column")

    def __init__(
        self,
        beta: Any,
        alpha: Any = (0, 0),
        dispersion: Any = (0, 0, 0, 0),
        orbit: Any = (0, 0, 0, 0),
        coupling: Any = ((0, 0), (0, 0)),
    ) -> None:
        self.beta, self.alpha = _shaped("beta", beta, "(x, y)", 2), _shaped("alpha", alpha, "(x, y)", 2)
        self.dispersion = _shaped("dispersion", dispersion, "(Dx, Dpx, Dy, Dpy)", 4)
        self.orbit = _shaped("orbit", orbit, "(x, px, y, py)", 4)
        self.coupling = _shaped("coupling", coupling, "[[R11, R12], [R21, R22]]", 2, 2)
        if not is_traced(self.beta) and np.min(np.asarray(self.beta)) <= 0:
            raise InputError(f"beta must be positive, not {beta}.")
        if not is_traced(self.coupling) and np.linalg.det(np.asarray(self.coupling)) <= -1:
            raise InputError(
                "The determinant of coupling must be above -1: start where the modes are not flipped."
            )


def _shaped(name: str, value: ArrayLike, form: str, *shape: int) -> Array:
    array = as_float(name, value)
    if array.shape != shape:
        raise InputError(f"{name} must be {form} at one place, not of shape {array.shape}.")
    if not is_traced(array) and not np.isfinite(np.asarray(array)).all():
        raise InputError(f"{name} has values that are not finite.")
    return array


class Row(eqx.Module):
    """The fields of `Optics` at one place or at several. That of one place serves `twiss` as `initial`."""

    s: Float[Array, "..."] = quantity(unit="m")
    beta: Float[Array, "... 2"] = quantity(axes="plane", unit="m")
    alpha: Float[Array, "... 2"] = quantity(axes="plane", unit="1")
    phase: Float[Array, "... 2"] = quantity(axes="plane", unit="2 pi rad")
    orbit: Float[Array, "... 4"] = quantity(axes="coordinate", unit="m, 1, m, 1")
    dispersion: Float[Array, "... 4"] = quantity(axes="coordinate", unit="m, 1, m, 1")
    coupling: Float[Array, "... 2 2"] | None = quantity(axes="row column")

    @printable
    def __repr__(self) -> str:
        if is_traced(self):
            return "Row(traced)"
        pairs = (
            self.beta,
            self.alpha,
            self.phase,
            np.asarray(self.dispersion)[..., ::2],
            np.asarray(self.orbit)[..., ::2],
        )
        rows = np.column_stack([np.ravel(self.s), *(np.reshape(np.asarray(pair), (-1, 2)) for pair in pairs)])
        titles = (
            "s [m]",
            "βx [m]",
            "βy [m]",
            "αx",
            "αy",
            "μx/2π",
            "μy/2π",
            "Dx [m]",
            "Dy [m]",
            "x [m]",
            "y [m]",
        )
        return table([row("", titles), *(row("", x, ".6g") for x in rows[:20])], max(0, len(rows) - 20))


def as_initial(initial: Any) -> Initial | None:
    """The argument `initial`, checked."""
    if isinstance(initial, Row):
        if initial.coupling is None:
            raise InputError("These optics are from a file that lacks their coupling: call twiss again.")
        return Initial(initial.beta, initial.alpha, initial.dispersion, initial.orbit, initial.coupling)
    if not isinstance(initial, Initial | None):
        raise InputError(f"initial must be tracking.Initial(beta=...) or optics.at(...), not {initial!r}.")
    return initial


def row_indices(layout: Layout, place: Any) -> Int[np.ndarray, "*places"]:
    """The rows at the exits of a selection. One element gives no axis, unless it is in a list."""
    if isinstance(place, list | tuple):
        if not place:
            raise InputError("The list of places is empty.")
        return np.concatenate([np.atleast_1d(row_indices(layout, part)) for part in place])
    if isinstance(place, str) and (end := place.strip().lower()) in ENDS:
        return np.array(ENDS[end] % (len(layout) + 1))
    rows = select(layout, place) + 1
    if not rows.size:
        raise InputError(f"No element of the ring matches {place!r}.")
    return rows.reshape(()) if rows.size == 1 and not np.ndim(place) else rows


def rows_at(columns: Tree, layout: Layout, place: Any) -> Tree:
    """Those rows of each array. The first array is `s`, whose last axis counts the rows."""
    rows, axis = row_indices(layout, place), jax.tree.leaves(columns)[0].ndim - 1
    return without_compiling(lambda tree: jax.tree.map(lambda x: xp.take(x, rows, axis=axis), tree))(columns)
