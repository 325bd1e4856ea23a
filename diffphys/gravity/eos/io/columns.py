"""Which columns of a file are P and e, and in which units: by the caller, the header or a known format."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....core import InputError
from ...units import BARYON_PER_FM3, DYN_PER_CM2, G_PER_CM3, PER_M2
from .headers import UNIT_CHOICES, Label, Unit, readings_of, unit_of
from .rows import Row, Table, all_lines, rows_of

Choice = tuple[int | str, str | float] | str | None

_PLAUSIBLE_TOP = 1e5, 1e19  # g/cm³, for the largest density of a table
_NUCLEAR = 1e14  # g/cm³
_USUAL_UNITS = [
    *((unit, unit) for unit in ("MeV/fm3", "g/cm3", "1/m2", "1/cm2", "1/km2", "1/Msun2", "1/fm4", "MeV4")),
    *(("dyn/cm2", unit) for unit in ("g/cm3", "erg/cm3")),
    *((f"{log}dyn/cm2", f"{log}g/cm3") for log in ("log10_", "ln_")),
    *((f"{log}Pa", f"{log}kg/m3") for log in ("", "log10_")),
]
_MOST_TRIED = 12  # columns, for the advice


class Column(NamedTuple):
    place: int
    unit: Unit

    def of(self, rows: list[Row]) -> np.ndarray:
        return self.unit.converted(np.array([row.value(self.place) for row in rows]))


class _Format(NamedTuple):
    description: str
    pressure: Column
    energy_density: Column
    baryons: Column | None


def _format(description: str, *columns: tuple[int, float]) -> _Format:
    pressure, energy_density, *baryons = (Column(place, Unit(size)) for place, size in columns)
    return _Format(description, pressure, energy_density, next(iter(baryons), None))


_FORMATS = {  # by their number of columns
    2: _format("LALSuite: P and e in m⁻²", (0, PER_M2), (1, PER_M2)),
    4: _format(
        "RNS: e (g/cm³), P (dyn/cm²), H, n (cm⁻³)",
        (1, DYN_PER_CM2),
        (0, G_PER_CM3),
        (3, 1e-39 * BARYON_PER_FM3),
    ),
    9: _format("LALSuite: index, n (fm⁻³), e, P", (3, DYN_PER_CM2), (2, G_PER_CM3), (1, BARYON_PER_FM3)),
}


def read_columns(path: Path, pressure: Choice, energy_density: Choice) -> Table:
    """P and e of a single file. The last two arguments are those of `read_eos`."""
    lines = all_lines(path)
    rows = _of_one_width(path, rows_of(path, lines))
    header = [line.text for line in lines if line.number < rows[0].line.number]
    readings = readings_of(header, len(rows[0].cells), _counts(0, rows))
    # A header divided in the wrong places shifts its labels, and the numbers then do not fit them.
    fitting = {}
    for labels in dict.fromkeys(map(tuple, readings)):
        with contextlib.suppress(InputError):
            p, e = _named_pair(labels, rows)
            if p and e and not _doubt(p, e, _baryons(labels), rows):
                fitting.setdefault((p, e), labels)
    labels = next(iter(fitting.values()), readings[0])
    p, e = _named_pair(labels, rows) if len(fitting) < 2 else (None, None)
    p = p if pressure is None else _given("pressure", pressure, labels, path)
    e = e if energy_density is None else _given("energy_density", energy_density, labels, path)

    if p and e:
        if p.place == e.place:
            raise InputError(
                f"The pressure and the energy density of {path} cannot both be column {p.place}."
            )
        doubt = _doubt(p, e, None if energy_density else _baryons(labels), rows)
    elif pressure is None and energy_density is None and (known := _known_format(labels)):
        _, p, e, baryons = known
        if doubt := _doubt(p, e, baryons, rows):
            doubt = f"names no units, and its columns do not fit those of {known.description}: it {doubt}"
    else:
        raise InputError(f"{path} {_what_is_missing(labels, p, e)}. {_advice(path, rows)}")
    if doubt:
        raise InputError(f"{path} {doubt}. {_advice(path, rows)}")
    return Table(rows, p.of(rows), e.of(rows))


def misfit(p: np.ndarray, e: np.ndarray) -> str:
    """Why these cannot be the pressures and energy densities of matter, or "" if they can."""
    with np.errstate(all="ignore"):
        top, stiffness = e.max() / G_PER_CM3, p.max() / e.max()
    # Other units scale the density and leave P/e. Below nuclear density that is at most a few times the value
    # of degenerate electrons, and far above it not small.
    too_low = top < _NUCLEAR and 4e-3 * np.cbrt(top / 1e10) < stiffness < 3
    too_high = top > 10 * _NUCLEAR and stiffness < 3e-3
    if too_low or too_high or not _PLAUSIBLE_TOP[0] < top < _PLAUSIBLE_TOP[1]:
        return f"would reach {top:.3g} g/cm³ with P/e = {stiffness:.2g}, so its units must be others"
    return ""


def _of_one_width(path: Path, rows: list[Row]) -> list[Row]:
    """Without the number of rows, if that comes first."""
    if len(rows) > 1 and len(rows[0].cells) == 1 and len(rows[1].cells) > 1:
        count, rows = rows[0].value(0), rows[1:]
        if count != len(rows):
            raise InputError(f"{path} announces {count:g} rows, but has {len(rows)}.")
    width = len(rows[len(rows) // 2].cells)
    if odd := next((row for row in rows if len(row.cells) != width), None):
        raise odd.error(f"has {len(odd.values)} numbers, and other rows {width}.")
    return rows


def _counts(place: int, rows: list[Row]) -> bool:
    """Whether a column is an index."""
    return all(row.cells[place].isdigit() for row in rows)


def _columns(kind: str, labels: Sequence[Label]) -> list[Column]:
    return [
        Column(place, label.unit) for place, label in enumerate(labels) if label.kind == kind and label.unit
    ]


def _baryons(labels: Sequence[Label]) -> Column | None:
    return next(iter(_columns("baryon_density", labels)), None)


def _named_pair(labels: Sequence[Label], rows: list[Row]) -> tuple[Column | None, Column | None]:
    return _named("pressure", labels, rows), _named("energy_density", labels, rows) or _total(labels, rows)


def _named(kind: str, labels: Sequence[Label], rows: list[Row]) -> Column | None:
    """The column of this kind. Several must be the same numbers in other units."""
    first, *others = _columns(kind, labels) or [None]
    agree = (first and other and np.allclose(first.of(rows), other.of(rows), 1e-2, 0) for other in others)
    return first if all(agree) else None


def _total(labels: Sequence[Label], rows: list[Row]) -> Column | None:
    """A "density" that holds the energy: it outgrows the number of baryons, or has a unit of energy."""
    candidates, baryons = _columns("density", labels), _columns("baryon_density", labels)
    if len(candidates) != 1 or any(label.kind == "energy_density" for label in labels):
        return None
    if not baryons:
        return candidates[0] if candidates[0].unit.is_energy else None
    e, rest = candidates[0].of(rows), baryons[0].of(rows)
    ratios = e[rest > 0] / rest[rest > 0]
    return candidates[0] if ratios.size and ratios.max() > 1.03 * np.median(np.sort(ratios)[:3]) else None


def _given(argument: str, choice: Any, labels: Sequence[Label], path: Path) -> Column:
    example = f'such as {argument}=(1, "MeV/fm3")'
    if isinstance(choice, str):
        places = [place for place, label in enumerate(labels) if label.kind == argument]
        if len(places) != 1:
            raise InputError(
                f"The header of {path} does not say which column is {argument}: give it, {example}."
            )
        choice = places[0], choice
    if not isinstance(choice, tuple | list) or len(choice) != 2:
        raise InputError(f"{argument} must be a column and its unit, {example}, not {choice!r}.")
    place, spelled = choice
    if isinstance(place, str) and (names := [label.name for label in labels]).count(place.lower()) == 1:
        place = names.index(place.lower())
    if isinstance(place, bool) or not isinstance(place, int | np.integer) or not 0 <= place < len(labels):
        listed = ", ".join(repr(label.name) for label in labels if label.name)
        raise InputError(
            f"{argument}: {path} has no column {place!r}. They count from 0 to {len(labels) - 1}"
            + (f", or are named {listed}." if listed else ".")
        )
    is_size = isinstance(spelled, int | float) and 0 < spelled < math.inf
    unit = Unit(spelled) if is_size else unit_of(spelled) if isinstance(spelled, str) else None
    if not unit or unit.counts_baryons:
        raise InputError(f"{argument}: unknown unit {spelled!r}. Some are {UNIT_CHOICES}.")
    return Column(int(place), unit)


def _known_format(labels: Sequence[Label]) -> _Format | None:
    """That of this many columns, unless the header contradicts it."""
    if not (known := _FORMATS.get(len(labels))):
        return None
    for kind, (place, unit) in {"pressure": known.pressure, "energy_density": known.energy_density}.items():
        label = labels[place]
        if label.kind not in ("", kind, "density" if kind == "energy_density" else ""):
            return None
        if label.unit and (label.unit.base or not math.isclose(label.unit.size, unit.size)):
            return None
    return known


def _doubt(pressure: Column, energy_density: Column, baryons: Column | None, rows: list[Row]) -> str:
    p, e = pressure.of(rows), energy_density.of(rows)
    if baryons and not 0.5 * (rest := np.median(baryons.of(rows))) < np.median(e) < 10 * rest:
        return "has an energy density that is far from the rest mass of its baryons"
    if np.median(p) > 3 * np.median(e) > 0:
        return "has pressures far above its energy densities, as if they were swapped or in other units"
    return misfit(p, e)


def _what_is_missing(labels: Sequence[Label], p: Column | None, e: Column | None) -> str:
    if p and (vague := [label.name for label in labels if label.kind == "density" and label.unit]):
        return f"does not say whether {vague[0]!r} is the energy density or only that of the rest mass"
    lacking = " and ".join(
        name for name, found in (("the pressure", p), ("the energy density", e)) if not found
    )
    return f"has {len(labels)} columns, and no header gives the column and the units of {lacking}"


def _advice(path: Path, rows: list[Row]) -> str:
    """The call that would read the file, for the columns and units that look most like a neutron star's."""
    candidates = sorted(_candidates(rows))
    _, p, e, p_unit, e_unit = candidates[0] if candidates else (0, 0, 1, "MeV/fm3", "MeV/fm3")
    likely = (
        f"If its source confirms that column {p} (from 0) is P in {p_unit} and {e} is e in {e_unit}, call"
    )
    lead = likely if candidates else "Give the columns, from 0, and their units, as in"
    return (
        f"Units are never guessed. {lead} "
        f'read_eos({str(path)!r}, pressure=({p}, "{p_unit}"), energy_density=({e}, "{e_unit}")), or on the '
        f"command line add --pressure {p},{p_unit} --energy-density {e},{e_unit}"
    )


def _candidates(rows: list[Row]) -> list[tuple[float, int, int, str, str]]:
    """Each with its distance from P/e = 0.17 at 1e15 g/cm³. Of two densities the larger is the energy's."""
    rising = {}
    for place in range(min(len(rows[0].cells), _MOST_TRIED)):
        with contextlib.suppress(InputError):
            values = Column(place, Unit(1.0)).of(rows)
            steps = np.sign(np.diff(values))
            if abs(steps.sum()) > 0.8 * np.abs(steps).sum() and not _counts(place, rows):
                rising[place] = np.sort(values)
    found = []
    for (i, j), spellings in itertools.product(itertools.permutations(rising, 2), _USUAL_UNITS):
        units = zip((i, j), map(unit_of, spellings), strict=True)
        p, e = (unit.converted(rising[k]) for k, unit in units if unit)
        if (
            p[0] <= 0.1 * e[0] < np.inf
            and 0 < p[-1] < 3 * e[-1]
            and e[-1] > 3 * _NUCLEAR * G_PER_CM3
            and not misfit(p, e)
        ):
            stiffness = max(np.interp(density := min(1e15 * G_PER_CM3, e[-1]), e, p) / density, 1e-9)
            if e[0] < density and 0.01 < stiffness < 0.7:
                found.append((abs(math.log(stiffness / 0.17)), i, j, *spellings))
    best = {}
    for distance, i, j, *spellings in sorted(found, key=lambda reading: rising[reading[2]][-1]):
        best[i, *spellings] = min(distance, best.get((i, *spellings), (math.inf,))[0]), i, j, *spellings
    return list(best.values())
