"""Tables of cross-sections as people save them: any separator, with or without titles and a header."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...core import InputError
from ...core.io.files import FilePath
from ...core.io.tables import (
    Line,
    cells_of,
    is_damaged_row,
    is_row,
    number,
    only_cell,
    require_one_decimal_mark,
    separator_of,
    split,
)
from ..data import RULES, Column

MAX_POINTS = 20_000
MAX_BYTES = 32 * 2**20
_MAX_UNNAMED = 50  # columns. More suggest an H1 and ZEUS table, whose errors are per cent.
MAX_PREAMBLE = 1000  # lines above the first row

PLAIN = ("q_sq", "x", "y", "sigma_r", "error")
# Column names without case, units or punctuation.
_SPELLINGS = {
    "q_sq": "q2 q² qsq qsqr qq q2gev2 q²gev² qsquared",
    "x": "x xb xbj xbjorken bjorkenx",
    "y": "y inelasticity",
    "sigma_r": "sigmar sigma sr sigr sigmared sigred sigmareduced reducedcrosssection σr σ",
    "error": "error err abserror abserr absoluteerror uncertainty totalerror toterr "
    "sigmarerr sigmarerror dsigma",
}
_MEANING = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
# A structure function, a relative error or a part of the error.
_OTHER_QUANTITY = re.compile(r"percent|^rel|^(f2|fl|sta|stat|staterr|staterror|sys|syst)$")
_RELATIVE = re.compile(r"(in)?percent|pct|rel(ative)?")
_HEAVY = re.compile(r"^(f2|fl|sigma(?:r|red)?|sigr|sr)(?:cc?|bb?|ccbar|bbbar|charm|beauty)$")
_SPLIT_NUMBER = " Is a cell empty, or does a number hold the separator?"


class Table(NamedTuple):
    """The rows of a file, as words under their column names."""

    header: Line
    names: list[str]
    lines: list[Line]
    rows: list[list[str]]
    remarks: list[Line]  # all that is not a row: titles, the header, units and comments
    separator: str | None

    def column(self, name: str) -> Column:
        if self.names.count(name) != 1:
            problem = "is there twice" if name in self.names else "is missing"
            raise self.header.error(
                f"the column {name} {problem}. A plain table has Q2, x, y, sigma_r, error."
                + (" For errors in per cent, pass errors='percent'." if name == "error" else "")
            )
        index = self.names.index(name)
        pairs = zip(self.lines, self.rows, strict=True)
        if name == "error" and self.rows[0][index].endswith("%"):
            raise self.lines[0].error("the errors are in per cent: pass errors='percent'.")
        # 2.5-120 would be the range of a bin here, and not a number of Fortran's.
        values = np.array([line.value(row[index], name, bare_exponent=False) for line, row in pairs])
        if name in RULES and (bad := np.flatnonzero(~RULES[name][1](values))).size:
            raise self.lines[bad[0]].error(
                f"{name}, column {index + 1}, must be {RULES[name][0]}, not {values[bad[0]]:g}."
            )
        return values

    def columns(self, names: Iterable[str]) -> np.ndarray:
        return np.column_stack([self.column(name) for name in names])

    def with_relative_errors(self, per_cent: bool) -> "Table":
        """The table with a column such as `error [%]` or `rel_error` as `error`, and without its % signs."""
        names = self.names
        if "error" not in names:
            names = ["error" if column_name(_RELATIVE.sub("", name)) == "error" else name for name in names]
        rows = [[cell.rstrip(" %") for cell in row] for row in self.rows] if per_cent else self.rows
        return self._replace(names=names, rows=rows)


def read_table(path: FilePath, lines: list[Line], has_y: bool) -> Table:
    """The table in `lines`. `has_y` says whether one without a header has that column."""
    filled = ([cell for cell in cells_of(line.content) if cell] for line in lines[:MAX_PREAMBLE])
    start = next((i for i, cells in enumerate(filled) if is_row(cells, least=3)), None)
    if start is None:
        raise InputError(f"{path} has no rows with the five numbers Q2, x, y, sigma_r and error.")
    above, body = lines[:start], [line for line in lines[start:] if only_cell(line.content)]
    # A header may have cells that the rows leave empty, or the reverse.
    tabs = body[0].content.count("\t")
    aligned = [line for line in above[-1:] if tabs and line.content.count("\t") == tabs]
    separator = separator_of([line.content for line in body]) or (
        "\t" if aligned and _has_empty_cells(aligned[0], body[0]) else None
    )
    first = split(body[0].content, separator)
    if named := _header(above, separator, len(first)):
        header, names = named
        for line in (suspects := above[above.index(header) + 1 :]):  # passed over, as units are
            numbers = [number(cell) is not None and cell != "1" for cell in split(line.content, separator)]
            if any(numbers) and (numbers[0] or len(numbers) == len(names)):
                raise line.error(f"this row is incomplete: line {header.number} names {len(names)} columns.")
        body = [line for line in body if line.text != header.text]
    else:
        suspects = above
        margin = next(i for i, cell in enumerate(first) if cell)  # a table need not start in column A
        plain = PLAIN if has_y else tuple(name for name in PLAIN if name != "y")
        header, names = body[0], [*[""] * margin, *plain, *[""] * (len(first) - margin - len(plain))]
        if not has_y and len(names) > margin + len(plain):
            raise header.error(
                "F2 or FL with more columns than Q2, x, the value and its error needs a header."
            )
        if above and separator and sum(map(bool, split(above[-1].content, separator))) >= len(PLAIN):
            raise above[-1].error("this is neither a row nor a header with Q2, x, y, sigma_r, error.")
        if len(first) > _MAX_UNNAMED:
            raise header.error(f"a table of {len(first)} columns needs the header that names them.")
    if damaged := next((line for line in suspects if is_damaged_row(line, len(PLAIN))), None):
        raise damaged.error(
            "this row has a stray quote, too few cells, or cells that are not finite numbers."
        )
    if len(body) > MAX_POINTS:
        raise InputError(f"{path} has {len(body)} rows, and the limit is {MAX_POINTS}.")
    rows = [split(line.content, separator) for line in body]
    for line, row in zip(body, rows, strict=True):
        # Between blanks, or commas with no header, a missing cell would shift the others along.
        may_be_short = separator is not None and (named or separator != ",")
        if len(row) != len(names) and (not may_be_short or (named and len(row) > len(names))):
            raise line.error(f"there are {len(row)} columns, where {len(names)} are expected.{_SPLIT_NUMBER}")
        row += [""] * (len(names) - len(row))
    require_one_decimal_mark(zip(body, rows, strict=True))
    contents = {line.number: line.content for line in body}
    remarks = [line._replace(text=line.text.removeprefix(contents.get(line.number, ""))) for line in lines]
    return Table(header, names, body, rows, [line for line in remarks if line.text], separator)


def _has_empty_cells(header: Line, row: Line) -> bool:
    """Whether only their tabs make the two lines agree."""
    differ = len(split(header.content, None)) != len(split(row.content, None))
    return differ and all(
        len(cell.split()) < 2 or number(cell.split()[0]) is None for cell in row.content.split("\t")
    )


def _header(lines: list[Line], separator: str | None, width: int) -> tuple[Line, list[str]] | None:
    """The last line that names the columns, and those names. It may be a comment, unless that is prose."""
    for line in reversed(lines):
        text = line.content or re.sub(r"(?i)^[\s#%!/]*((columns?|format)\s*:)?", "", line.text)
        # Units go, but a per cent sign stays, so that relative errors cannot pass for absolute ones.
        text = re.sub(r" *[(\[][^()\[\]%]*[)\]]", "", re.sub(r" *[(\[]?%[)\]]?", "percent", text))
        splits = split(text, separator), re.findall(r"[^\s,;]+", text)
        names = max(([column_name(word) for word in words] for words in splits), key=_count_known)
        if line.content:
            if _count_known(names) >= (1 if len(names) == width else 3):
                return line, names
        elif len(names) == width and set(names[:2]) == set(PLAIN[:2]) and "y" not in names:
            return line, names
        elif set(PLAIN[:3]) <= set(names) and (len(names) == width or _count_known(names[:6]) >= 4):
            names = (names + [""] * width)[:width]
            # A comment that agrees with the plain order may call the last two columns what it likes, short of
            # naming another quantity.
            agrees = all(
                name == plain or name not in PLAIN for name, plain in zip(names, PLAIN, strict=False)
            )
            other = any(_OTHER_QUANTITY.search(name) for name in names[3:5])
            free = agrees and not other and not set(names[5:]) & {*PLAIN, "tot", "totnoproc"}
            return line, [*PLAIN, *names[5:]] if free else names
    return None


def column_name(word: str) -> str:
    """The name under which a column is known here, such as q_sq for Q^2."""
    word = re.sub(r"[\W_]", "", word.lower())
    word = _HEAVY.sub(r"\1", word)
    return _MEANING.get(word, word)


def _count_known(names: list[str]) -> int:
    return sum(name in PLAIN for name in names)
