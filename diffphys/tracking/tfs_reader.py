"""TFS files as MAD-X writes them, and as they come back from editors and spreadsheets."""

import csv
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core import InputError
from ..core.files import TYPESET, FilePath, read_text
from ..core.tables import Line, number, only_cell, require_one_decimal_mark, without_comments

if TYPE_CHECKING:
    from tfs import TfsDataFrame

MAX_BYTES = 2**30

_FIELD = re.compile(r'"""[^"]+"""|"[^"]*"|\S+')
_NAMES = re.compile(r'^[ \t]*+"?\*"?(?:[ \t]*+([,;|])|\s)', re.MULTILINE)
_COMMENT = re.compile(r"\s*#(?!N/A|\S+[!?])")  # not a failed cell
_REAL, _WHOLE = ("%le", "%f"), ("%d", "%hd")
_NOT_FINITE = re.compile(r"(?i)[+-]?(nan|inf|infinity)")

Rows = list[tuple[Line, list[str]]]


def read_tfs(path: FilePath) -> "TfsDataFrame":
    """Any TFS file as a pandas table with its `headers`. The numbers are those of the file, unconverted."""
    import tfs
    from tfs.errors import TfsFormatError

    headers, names, types, rows = _parts(path)
    columns = [list(column) for column in zip(*(fields for _, fields in rows), strict=True)]
    numbers: dict[str, np.ndarray] = {}
    for i, column in enumerate(columns):
        if types[i] in _REAL:  # the parser of pandas would round the last digits away
            numbers[names[i]] = _reals(rows, column, names[i])
            columns[i] = column if names[i].startswith("INDEX&&&") else ["0"] * len(column)
        elif types[i] in _WHOLE:
            columns[i] = [
                _whole(line, field, names[i]) for (line, _), field in zip(rows, column, strict=True)
            ]
    lines = [
        *headers,
        " ".join(["*", *names]),
        " ".join(["$", *types]),
        *map(" ".join, zip(*columns, strict=True)),
    ]
    with tempfile.TemporaryDirectory() as folder:  # tfs-pandas reads only files
        (clean := Path(folder) / "clean.tfs").write_text("\n".join(lines) + "\n", encoding="utf-8")
        try:
            table = tfs.read(clean)
        except (TfsFormatError, ValueError, TypeError, IndexError, OverflowError) as error:
            raise InputError(f"{path} is not a TFS table: {str(error).strip()}") from error
    for name, values in numbers.items():
        if name in table:
            table[name] = values
    if not rows:  # tfs-pandas takes the types for a row
        table.drop(table.index, inplace=True)
    return table


def _parts(path: FilePath) -> tuple[list[str], list[str], list[str], Rows]:
    """The lines of the headers, the names and the types of the columns, and the rows."""
    text = read_text(path, MAX_BYTES)
    if not (found := _NAMES.search(text)):
        raise InputError(f"{path} is not a TFS table: no line that starts with * names its columns.")
    headers, names, types, rows = [], [], [], []
    for count, content in enumerate(text.split("\n"), 1):
        line = Line(path, count, content.strip("\ufeff\x1a"))
        if not line.text.strip(" \t,;|") or _COMMENT.match(line.text):
            continue
        if not (fields := _fields(line, found[1])):
            continue
        if len(fields) != len(names) and not without_comments(only_cell(line.text)[:20]):
            continue
        mark, *rest = fields
        if not types or len(fields) != len(names):  # in a row, a quoted sign is a text
            mark = mark.strip('"')
        if mark == "@":
            headers.append(_header(line, rest))
        elif mark == "*":
            if rows:
                raise line.error("a second table starts here: keep one in a file.")
            names = [name.strip('"') for name in rest]
        elif mark == "$":
            types = [kind.strip('"').lower() for kind in rest]
        elif names:  # what comes earlier is a title
            rows.append((line, _row(line, fields, names)))
        elif mark.startswith("@"):
            raise line.error("a header needs a blank after its @.")
    if len(types) != len(names):
        raise InputError(
            f"{path} names {len(names)} columns, but its line that starts with $ has {len(types)} types."
        )
    return headers, names, types, rows


def _fields(line: Line, separator: str | None) -> list[str]:
    """The fields as TFS spells them between blanks."""
    if not separator:
        fields = _FIELD.findall(line.text)
        return [f[2:-2] if f.startswith('"""') else f for f in fields] if '"""' in line.text else fields
    try:
        cells = next(csv.reader([line.text], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise line.error(f"{error}.") from None
    while cells and not cells[-1].strip():
        cells.pop()
    return ['"' + cell.strip().strip('"') + '"' for cell in cells]


def _row(line: Line, fields: list[str], names: list[str]) -> list[str]:
    """A spreadsheet may leave the cell below the * empty."""
    if len(fields) == len(names):
        return fields
    if len(fields) == len(names) + 1 and fields[0] == '""':
        return fields[1:]
    raise line.error(f"{len(fields)} values for {len(names)} columns.")


def _header(line: Line, fields: list[str]) -> str:
    words = [field.strip('"') for field in fields]
    at = next((i for i, word in enumerate(words) if word.startswith("%")), None)
    if at is None:
        raise line.error("a header needs a name, a type such as %le or %s, and a value.")
    name, kind, value = " ".join(words[:at]), words[at].lower(), " ".join(words[at + 1 :])
    if kind in _REAL:
        return f"@ {name} {kind} {_real(line, value, name)!r}"
    return f"@ {name} {kind} {_whole(line, value, name) if kind in _WHOLE else ' '.join(fields[at + 1 :])}"


def _reals(rows: Rows, column: list[str], name: str) -> np.ndarray:
    try:
        return np.array(list(map(float, column)))
    except ValueError:
        cells = [(line, [field.strip('"')]) for (line, _), field in zip(rows, column, strict=True)]
        require_one_decimal_mark(cells)
        return np.array([_real(line, cell, name) for line, (cell,) in cells])


def _real(line: Line, word: str, name: str) -> float:
    word = word.translate(TYPESET)
    if word == "nil":
        return np.nan
    return float(word) if _NOT_FINITE.fullmatch(word) else line.value(word, name)


def _whole(line: Line, field: str, name: str) -> str:
    word = field.strip('"').translate(TYPESET)
    if re.fullmatch(r"[+-]?[0-9]+", word):
        return word
    # 1.000 may be a thousand.
    if (value := number(word)) is None or not value.is_integer() or re.search(r"[.,]000$", word):
        raise line.error(f"{name} must be a whole number, not {word[:40]!r}.")
    return str(int(value))
