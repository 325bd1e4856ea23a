"""The checks of a table's rows: which are in order, which may be passed over, and which make it unusable."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import InputError
from ..units import G_PER_CM3
from .barotrope import SOUND_CHECKED_ABOVE
from .surface import surface_of

ROUNDING = 1e-10  # relative; pressures that differ by less are one
_LARGEST_DIP = 0.02  # of the pressure within a phase transition, as solvers and rounding leave it
_HARMLESS = 1e-4  # a change of H that moves the radius of a star of 1.4 M☉ by 5 m
_SIX_DIGITS = 2e-5  # of e: the most that printing adds to the change of P − e between two rows
_NO_CRUST = (
    "has no crust, so its stars end at its first row, and can be a kilometre smaller than with one. Give "
    'read_eos or TabulatedEOS crust="sly", or another equation of state, to join a crust, or crust="none" if '
    "you mean that (--crust on the command line). Self-bound matter needs a row at or near zero pressure."
)


def usable_rows(
    p: np.ndarray, e: np.ndarray, needs_surface: bool, source: str = "The table", lines: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The rows in rising order, without repeats, and with one pressure across each phase transition.

    Args:
        p: Pressures.
        e: Energy densities.
        needs_surface: Whether to warn of a missing crust.
        source: What messages call the table.
        lines: The line of each row, if they come from a file.
    """

    def name(i: int | np.integer) -> str:
        return f"row {i + 1}" + (f" (line {lines[int(i)]})" if lines else "")

    if (bad := np.flatnonzero(~(np.isfinite(p) & np.isfinite(e) & (e >= 0)))).size:
        raise InputError(
            f"{source}, {name(bad[0])}: the values must be finite, and the density not negative."
        )
    order = np.arange(p.size)[:: -1 if np.sign(np.diff(e)).sum() + np.sign(np.diff(p)).sum() < 0 else 1]
    order = order[np.lexsort((e[order], np.cumsum(np.diff(p[order], prepend=0) != 0)))]  # ties by density
    outside, order = np.split(order, [np.argmax(p[order] > 0)])
    if order.size + outside.size < 2 or p[order[0]] <= 0:
        raise InputError(f"{source} needs at least two rows, and a positive pressure.")
    if p[order[0]] >= e[order[0]]:
        raise InputError(
            f"{source}, {name(order[0])}: the pressure exceeds the energy density. Are they swapped, or in "
            "different units?"
        )
    kept, pressures, dropped = _rising(p, e, order)
    if outside.size and e[outside[-1]] > e[kept[0]]:
        raise InputError(f"{source}, {name(kept[0])}: the density falls as the pressure rises through zero.")
    if (culprit := _first_that_matters(p, e, order, kept, dropped)) is not None:
        raise InputError(
            f"{source}, {name(culprit)}: the pressure and the density do not both rise, and stars depend on "
            "this row. Correct or delete it. If the pressure falls in a phase transition, replace those rows "
            "by the two of its Maxwell construction, which have one pressure."
        )
    if kept.size + outside.size < 2:
        raise InputError(f"{source} needs at least two different rows.")

    flaws = []
    if dropped:
        more = f" and {len(dropped) - 5} more" if len(dropped) > 5 else ""
        flaws.append(
            f"{source}: dropped {', '.join(map(name, dropped[:5]))}{more}, where the pressure or the density "
            "falls. That moves a neutron star's radius by some metres at most."
        )
    if (fast := kept[acausal_rows(pressures, e[kept], np.minimum.accumulate)]).size:
        flaws.append(
            f"{source} turns acausal at {name(fast[0])}, at an energy density of "
            f"{e[fast[0]] / G_PER_CM3:.3g} g/cm³: sound is faster than light."
        )
    p, e = np.append(p[outside], pressures), np.append(e[outside], e[kept])
    if needs_surface and not surface_of(p, e, np)[2]:
        flaws.append(f"{source} {_NO_CRUST}")
    for flaw in flaws:
        with warnings.catch_warnings():  # makes Python forget that it has said the same of another table
            warnings.warn(flaw, stacklevel=3)
    return p, e


def acausal_rows(p: Any, e: Any, running_minimum: Callable[[Any], Any]) -> Any:
    """Those up to which P has outgrown e by more than the printing of a table explains."""
    return (p - e - running_minimum(p - e) > _SIX_DIGITS * e) & (p > SOUND_CHECKED_ABOVE * e)


def _uncertain_enthalpy(p: np.ndarray, e: np.ndarray) -> float:
    """By how much H = ∫dP/(e + P) can depend on the way through some rows."""
    return np.ptp(p) * np.ptp(1 / np.maximum(e + np.abs(p), np.finfo(float).tiny))


def _rising(p: np.ndarray, e: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """The rows that do not fall, their pressures with small dips levelled, and the rows that fall."""
    kept, pressures, dropped, last_p, last_e = [], [], [], 0.0, 0.0
    for n, i in enumerate(order):
        if abs(p[i] - last_p) <= ROUNDING * last_p and abs(e[i] - last_e) <= ROUNDING * last_e:
            continue
        # A mistyped row that lies above three sound ones must not displace them.
        ahead = order[n + 1 : n + 4]
        spike = ahead.size == 3 and (p[i] > p[ahead[-1]] * (1 + _LARGEST_DIP) or e[i] > e[ahead[-1]])
        spike = spike and (np.diff([[last_p, *p[ahead]], [last_e, *e[ahead]]]) > 0).all()
        dips = (1 - _LARGEST_DIP) * last_p < p[i] < last_p
        dips = dips and _uncertain_enthalpy(np.array([last_p, p[i]]), np.array([last_e, e[i]])) < _HARMLESS
        if spike or e[i] < last_e or (p[i] < last_p and not dips):
            dropped.append(i)
        else:
            last_p, last_e = max(p[i], last_p), e[i]
            kept.append(i)
            pressures.append(last_p)
    return np.array(kept, int), np.array(pressures), dropped


def _first_that_matters(
    p: np.ndarray, e: np.ndarray, order: np.ndarray, kept: np.ndarray, dropped: list[int]
) -> int | None:
    """The dropped row at which the doubt about H, summed from the surface, is no longer harmless."""
    doubt, falls = 0.0, np.isin(order, dropped)
    ends = np.unique([0, *np.flatnonzero(np.isin(order, kept)), order.size - 1])
    for low, high in itertools.pairwise(ends) if dropped else ():
        rows = order[low : high + 1]
        if (suspects := rows[falls[low : high + 1]]).size:
            # A lone row far from both of its neighbours is mistyped, and says nothing of the matter.
            is_typo = rows.size == 3 and suspects.tolist() == [rows[1]]
            is_typo = is_typo and (p[rows[1]] > 2 * p[rows[2]] or not e[rows[0]] <= e[rows[1]] <= e[rows[2]])
            doubt += _uncertain_enthalpy(p[rows[:: 1 + is_typo]], e[rows[:: 1 + is_typo]])
            if doubt > _HARMLESS or len(dropped) > kept.size or p[rows].min() <= 0:
                return suspects[0]
    return None
