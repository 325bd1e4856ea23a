"""Text files of one field on a cubic grid, with a row `x y z value` for each node."""

import io
import itertools
import re
from collections.abc import Iterator

import numpy as np

from ..core import InputError
from ..core.files import FilePath, read_text
from .matter import GridField

MAX_BYTES = 256 * 2**20  # 129³ rows at full precision
MAX_PREAMBLE = 200  # lines
OFF_NODE = 0.02  # of a cell: coordinates are often printed with few digits

_SPELLINGS = str.maketrans("−Dd;|\"'\xa0", "-ee     ")  # a typeset minus, Fortran's exponent, separators
_OTHER_UNIT = re.compile(
    r"[(\[] *(km|cm|cgs|(g|kg|dyn|erg|MeV)[ /][^)\]]*|fm\^?-3) *[)\]]|(?<=\w)[_/](km|cm|cgs)\b", re.IGNORECASE
)
_BARE_EXPONENT = re.compile(r"(?<=\d)(?=[+-]\d{3}\b)")  # Fortran omits E from 1.0-100
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def read_field(path: FilePath) -> GridField:
    """A field for `Matter`, from rows of `x y z value` in any order and in units of G = c = M☉ = 1.

    The rows must fill a uniform cubic grid centred on the origin. Blanks, tabs, commas or semicolons separate
    the columns, and `#` starts a comment. A header that names x, y and z may give the columns another order.
    """
    text = read_text(path, MAX_BYTES, "pass arrays to Matter")
    preamble, first = _preamble(path, text)
    for number, line in enumerate(preamble, 1):
        if unit := _OTHER_UNIT.search(line):
            raise InputError(
                f"{path}, line {number}: a column is in {unit[0]}. "
                "Convert it to units of G = c = M☉ = 1, with gravity.units."
            )
    body = text[sum(map(len, preamble)) :].translate(_SPELLINGS)
    body = body.replace(",", "." if _is_row(first.split()) else " ")
    if (table := _table(body)) is None:  # the search is slow, so it is not made for every file
        table = _table(body := _BARE_EXPONENT.sub("e", body))
    if table is None or table.shape[1] != 4 or not np.isfinite(table).all():
        raise _bad_row(path, text, body, len(preamble))
    table = table[:, _column_order(preamble)]

    def at(row: int) -> str:
        return f"{path}, line {next(itertools.islice(_rows(body, len(preamble)), row, None))[0]}"

    half_width, points = _grid(path, table[:, :3])
    places = (table[:, :3] / half_width + 1) * (points - 1) / 2
    index = np.rint(places).astype(int)
    if (off := np.flatnonzero((np.abs(places - index) > OFF_NODE).any(1))).size:
        raise InputError(
            f"{at(off[0])}: {_point(table[off[0]])} is not a node of a uniform grid of {points}³ nodes "
            f"from {-half_width:g} to {half_width:g}."
        )
    flat = np.ravel_multi_index(tuple(index.T), (points,) * 3)
    counts = np.bincount(flat, minlength=points**3)
    if counts.max() > 1:
        row = np.flatnonzero(flat == counts.argmax())[1]
        raise InputError(f"{at(row)}: the node {_point(table[row])} is there twice.")
    if counts.min() == 0:
        node = np.linspace(-half_width, half_width, points)[
            [*np.unravel_index(counts.argmin(), (points,) * 3)]
        ]
        hint = (
            f" Line {len(preamble)}, {preamble[-1].strip()[:80]!r}, is not a row of numbers."
            if preamble
            else ""
        )
        raise InputError(
            f"{path} has {len(table)} rows for {points}³ nodes: {_point(node)} is missing.{hint}"
        )
    values = np.empty(points**3)
    values[flat] = table[:, 3]
    return GridField(values.reshape((points,) * 3), half_width)


def _table(body: str) -> np.ndarray | None:
    try:
        return np.loadtxt(io.StringIO(body), ndmin=2)
    except ValueError:
        return None


def _is_row(words: list[str]) -> bool:
    """Whether a line is a row, perhaps with one bad cell, and not a title or a header."""
    numbers = [bool(_NUMBER.fullmatch(word)) for word in words[:4]]
    return len(numbers) == 4 and numbers[0] and sum(numbers) >= 3


def _preamble(path: FilePath, text: str) -> tuple[list[str], str]:
    """The lines above the first row, and that row."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text[: 1000 * MAX_PREAMBLE])[:MAX_PREAMBLE]
    for count, line in enumerate(lines):
        row = line.partition("#")[0].translate(_SPELLINGS)
        if _is_row(row.split()) or _is_row(row.replace(",", " ").split()):
            return lines[:count], row
    raise InputError(f"{path} has no row of four numbers x, y, z, value in its first {MAX_PREAMBLE} lines.")


def _column_order(preamble: list[str]) -> list[int]:
    """The columns of x, y, z and the value, by the last line that names four columns with those three."""
    for line in reversed(preamble):
        line = re.sub(r"\([^)]*\)|\[[^\]]*\]|^\W*(columns?|format)\s*:|\b\d+\s*[:=]", " ", line.lower())
        line = re.sub(r"\b([xyz])[_/]\w+", r"\1", line)  # x/M, x_coord
        cells = re.split(r"[,;|\t]" if re.search(r"[,;|\t]", line) else r"\s", line)
        names = [name for cell in cells if (name := cell.strip(" \t\n\xa0#%!\"'"))]
        if len(names) != 4:  # the name of the value may be several words
            names = [name for name, _ in itertools.groupby(w if w in ("x", "y", "z") else "" for w in names)]
        if len(names) == 4 and all(names.count(axis) == 1 for axis in "xyz"):
            order = [names.index(axis) for axis in "xyz"]
            return [*order, 6 - sum(order)]
    return [0, 1, 2, 3]


def _rows(body: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(io.StringIO(body), skipped + 1):
        if words := line.partition("#")[0].split():
            yield number, words


def _bad_row(path: FilePath, text: str, body: str, skipped: int) -> InputError:
    for number, words in _rows(body, skipped):
        if len(words) != 4 or not all(_NUMBER.fullmatch(w) and abs(float(w)) < np.inf for w in words):
            line = next(itertools.islice(io.StringIO(text), number - 1, None)).strip()
            hint = f" It has {len(words)} columns: keep one field in a file." if len(words) > 4 else ""
            return InputError(
                f"{path}, line {number}: expected four finite numbers x y z value, not {line[:80]!r}.{hint}"
            )
    return InputError(f"{path} is not a table of the four numbers x, y, z and value.")


def _grid(path: FilePath, positions: np.ndarray) -> tuple[float, int]:
    """The half-width, and the number of nodes on an axis."""
    lower, upper, half_width = positions.min(0), positions.max(0), float(np.abs(positions).max())
    gaps = np.diff(np.sort(positions, axis=0), axis=0)
    counts = 1 + (gaps > 1e-4 * half_width).sum(0)
    points = round(len(positions) ** (1 / 3))
    slack = OFF_NODE * 2 * half_width / points
    if (
        points < 2
        or half_width == 0
        or max(np.abs(lower + half_width).max(), (half_width - upper).max()) > slack
    ):
        ranges = ", ".join(
            f"{name} from {a:g} to {b:g}" for name, a, b in zip("xyz", lower, upper, strict=True)
        )
        raise InputError(f"{path} has {ranges}, but the grid must be a cube centred on the origin.")
    if counts.min() < points or int(counts.min()) ** 3 > 2 * len(positions):
        raise InputError(
            f"{path} has {len(positions)} rows at {' x '.join(map(str, counts))} coordinates, but needs a "
            "row for each node of a cube, also where the value is zero."
        )
    return half_width, int(counts.min())


def _point(row: np.ndarray) -> str:
    return f"({row[0]:g}, {row[1]:g}, {row[2]:g})"
