"""The names and units of a table's columns, as its header spells them."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import units

_HBAR_C = 197.3269804  # MeV fm
# Spellings are in lower case, and without blanks, slashes and the signs of powers.
_ENERGY_DENSITIES = {
    "mevfm3": units.MEV_PER_FM3,
    "gevfm3": 1e3 * units.MEV_PER_FM3,
    "fm4": _HBAR_C * units.MEV_PER_FM3,
    "mev4": units.MEV_PER_FM3 / _HBAR_C**3,
    "gev4": 1e12 * units.MEV_PER_FM3 / _HBAR_C**3,
    "dyncm2 dynecm2 dynescm2 ergcm3 ergscm3 ergcc ba barye gcms2 gcm1s2": units.DYN_PER_CM2,
    "pa nm2 jm3": 10 * units.DYN_PER_CM2,
    "gcm3 grcm3 gmcm3 gramcm3 gramscm3 gcc gmcc": units.G_PER_CM3,
    "kgm3": 1e-3 * units.G_PER_CM3,
    "m2": units.PER_M2,
    "cm2": 1e4 * units.PER_M2,
    "km2": 1e-6 * units.PER_M2,
    "msun2": 1.0,
    "msunkm3": units.KM**-3,
}
_BARYON_DENSITIES = {
    "fm3": units.BARYON_PER_FM3,
    "cm3 cc": 1e-39 * units.BARYON_PER_FM3,
    "m3": 1e-45 * units.BARYON_PER_FM3,
}
UNIT_CHOICES = (
    "MeV/fm3, GeV/fm3, 1/fm4, MeV4, dyn/cm2, erg/cm3, g/cm3, Pa, J/m3, kg/m3, 1/m2, 1/cm2, 1/km2, 1/Msun2"
)

# For each kind of column: its symbols, and its names in words. "density" may be of energy or of rest mass.
_KINDS = {
    "pressure": ("p|pr|pre|pres|press|prs", "pressures?"),
    "energy_density": (
        "e|en|ener|ed|ede|eden|edens|edensity|eps|epsilon|varepsilon|ε|ϵ|rhoe|ev",
        "(mass)?energy(dens|density|densities)?",
    ),
    "baryon_density": (
        "n|nb|nbar|nbaryon|(rho|ρ)(b|0|bar|baryon|rest)",
        "(baryon(ic)?(number|mass)?|number|restmass)(dens|density)",
    ),
    "density": ("rho|ρ", "(mass)?(dens|density)"),
}
_NAMES = {
    kind: re.compile(f"(total)?(({symbol})|({symbol})?({words})({symbol})?)(tot|total)?(c2)?")
    for kind, (symbol, words) in _KINDS.items()
}

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_MARKUP = re.compile(r"\\(?:mathrm|text|rm|mathcal|cdot|times|[,;! ])|[$\\{}\"']")
_FACTOR = re.compile(r"[x×]?\s*(?:10\^\(?([+-]?\d{1,2})\)?|1(?:\.0*)?[ed]([+-]?\d{1,2}))(?!\d)\s*[x×]?")
_LOGARITHM = re.compile(r"(log_?\(?10\)?|lg|ln|log)[ _]*")
_NUMBERED = r"(?:col(?:umn)?\.?\s*#?\d+\s*[:=.)-]?|\d+\s*(?:[:=)]|[.-]\s)|[\[(]\d+[\])]\s*[:=]?)\s*"
_UNBRACKETED = r"(?![^\[(]*[\])])"
_LONGEST_LINE, _MOST_LINES = 1000, 100


class Unit(NamedTuple):
    """The size of a unit in G = c = M☉ = 1, the base if the numbers are logarithms, and what it measures."""

    size: float
    base: float | None = None
    counts_baryons: bool = False
    is_energy: bool = False

    def converted(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.size * (self.base**values if self.base else values)


class Label(NamedTuple):
    """What a header says of one column. `kind` is a key of `_KINDS`, or empty."""

    name: str = ""
    kind: str = ""
    unit: Unit | None = None


def unit_of(text: str) -> Unit | None:
    """The unit of a density or a pressure that this spells, as "MeV fm^-3", "1e33 dyn/cm2" or "log10 Pa"."""
    text, base = _without_logarithm(_plain(text).strip(" []()"))
    text, power = text.strip(" []()"), 0
    if factor := _FACTOR.match(text):
        text, power = text[factor.end() :], int(factor[1] or factor[2])
    key = re.sub(r"per|[\s/^*·._~()\[\]-]", "", text).replace("☉", "sun").replace("odot", "sun")
    for table in (_ENERGY_DENSITIES, _BARYON_DENSITIES):
        for spellings, size in table.items():
            if key.removeprefix("1") in spellings.split() and base != 0:
                is_energy = key.removeprefix("1").startswith(("mev", "gev", "fm4", "erg", "jm3"))
                return Unit(size * 10.0**power, base, table is _BARYON_DENSITIES, is_energy)
    return None


def readings_of(header: Sequence[str], width: int, counted: bool) -> list[list[Label]]:
    """The ways to read the lines above a table: the most complete first, and of equals the nearest to it.

    Args:
        header: Those lines, with their comment marks.
        width: The number of columns.
        counted: Whether the first column holds whole numbers, and so may have no name.
    """
    lines = [_content(line) for line in header[-_MOST_LINES:] if len(line) < _LONGEST_LINE]
    numbered = [line for line in lines if re.match(_NUMBERED, line)]
    splits = [*(cells for line in lines[::-1] for cells in _splits(line)), numbered]
    rows = [cells for cells in splits if len(cells) == width]
    rows += [["", *cells] for cells in splits if counted and len(cells) == width - 1]
    # Labels of several words, or of a column of remarks, spoil the count but not the places before them.
    for cells, skipped in itertools.product(splits, range(1 + counted)):
        known = [""] * skipped + list(itertools.takewhile(lambda cell: _label(cell).kind, cells))
        if len(known) <= width < skipped + len(cells):
            rows.append(known + [""] * (width - len(known)))
    of_units = [row for row in rows if any(map(unit_of, row))]
    readings = [list(map(_label, row)) for row in rows if row not in of_units]
    for labels in readings[:]:
        for row in of_units:
            readings.append([_label(f"{a.name} [{unit}]") for a, unit in zip(labels, row, strict=True)])
        if shared := _shared_unit(lines):
            readings.append([_label(f"{a.name} [{shared}]") if _lacks_unit(a) else a for a in labels])

    def completeness(labels: list[Label]) -> int:
        return sum(bool(label.kind) * (1 + 2 * bool(label.unit)) for label in labels)

    return sorted([*readings, [Label()] * width], key=completeness, reverse=True)


def _plain(text: str) -> str:
    text = re.sub("[⁰¹²³⁴-⁹⁻⁺]+", lambda power: "^" + power[0].translate(_SUPERSCRIPTS), text)
    return _MARKUP.sub("", text).replace("**", "^").lower()


def _content(line: str) -> str:
    return re.sub(r"^[\s#%!/*|]*(?:(?:columns?|format|fields|units?)(?: are)?\s*[:=])?\s*", "", _plain(line))


def _without_logarithm(text: str) -> tuple[str, float | None]:
    """The base is zero for "log", which may be either."""
    if not (found := _LOGARITHM.match(text)):
        return text, None
    return text[found.end() :], {"log": 0.0, "ln": math.e}.get(found[1], 10.0)


def _splits(line: str) -> Iterator[list[str]]:
    """The ways in which a line may divide into the labels of columns."""
    line = line.rstrip(" \t,;|#")
    for separator in (r"[,;|]", r"\t", r"\s{2,}(?![\s\[(])|\t+", rf"\s(?={_NUMBERED})", r"\s+"):
        cells = [cell.strip() for cell in re.split(f"(?:{separator}){_UNBRACKETED}", line)]
        yield cells[next((i for i, cell in enumerate(cells) if cell), 0) :]
    yield _by_words(line)


def _by_words(line: str) -> list[str]:
    """Single blanks divide both the labels and their words. This takes the longest runs that are labels."""
    words, cells = re.split(rf"\s+{_UNBRACKETED}", line), []
    while words:
        runs = (n for n in range(min(6, len(words)), 1, -1) if _is_whole(" ".join(words[:n])))
        count = next(runs, 1)
        count += count < len(words) and words[count].startswith(("[", "("))
        cells, words = [*cells, " ".join(words[:count])], words[count:]
    return cells


def _is_whole(text: str) -> bool:
    label = _label(text)
    words = [word for word in label.name.split() if not _LOGARITHM.fullmatch(word)]
    one_name = len(words) == 1 or re.fullmatch(
        f"(total)?({_KINDS[label.kind or 'density'][1]})", "".join(words)
    )
    return bool(label.kind and one_name and (label.unit or label.name == text))


def _label(text: str) -> Label:
    text = re.sub(f"^{_NUMBERED}", "", text.strip())
    bare, base = _without_logarithm(text)
    cuts = [*re.finditer(r"[\[(]", bare), *re.finditer(r" in |[ _/,:]", bare)]
    name, unit = next(
        ((bare[: cut.start()], unit) for cut in cuts if (unit := unit_of(bare[cut.end() :]))),
        (re.sub(r"(?<=\w)\s*[\[(].*", "", bare), None),
    )
    key = re.sub(r"[\W_]", "", name)
    kind = next((kind for kind, pattern in _NAMES.items() if pattern.fullmatch(key)), "")
    if unit and unit.counts_baryons:
        kind = "baryon_density" if kind in ("baryon_density", "density") else ""
    if unit and base is not None:
        unit = unit._replace(base=base) if base else None
    return Label(text[: len(text) - len(bare)] + name.strip(), kind, unit)


def _lacks_unit(label: Label) -> bool:
    return label.kind in ("pressure", "energy_density") and not label.unit


def _shared_unit(lines: Sequence[str]) -> str | None:
    """That of a line such as "units: MeV/fm3" or "both in MeV/fm3", if there is just one."""
    lead = r"^(?:(?:all|both|in|units?)\b[\w ]*?(?:\b(?:in|of|are)\b|:)\s*)?"
    rests = [re.sub(lead, "", line).rstrip(" \t.,;") for line in lines]
    found = {unit: rest for rest in rests if (unit := unit_of(rest)) and not unit.counts_baryons}
    return next(iter(found.values())) if len(found) == 1 else None
