"""Tables of cross-sections as people save them: any separator, with or without titles and a header."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core import InputError
from .data import RULES, Column
from .text import SPREADSHEET_ERROR, FilePath, Line, number, read_lines

MAX_POINTS = 20_000
MAX_LINE = 20_000  # characters
_MAX_UNNAMED = 50  # columns. More suggest an H1 and ZEUS table, whose errors are per cent.
_MAX_PREAMBLE = 1000  # lines above the first row

PLAIN = ("q_sq", "x", "y", "sigma_r", "error")
# Column names without case, units or punctuation.
_SPELLINGS = {
    "q_sq": "q2 q² qsq qsqr qq q2gev2",
    "x": "x xb xbj bjorkenx",
    "y": "y inelasticity",
    "sigma_r": "sigmar sigma sr sigr sigmared sigred σr σ",
    "error": "error err abserror abserr absoluteerror uncertainty totalerror toterr "
    "sigmarerr sigmarerror dsigma",
}
_MEANING = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
# A structure function, a relative error or a part of the error.
_OTHER_QUANTITY = re.compile(r"percent|^rel|^(f2|fl|sta|stat|staterr|staterror|sys|syst)$")


class Table(NamedTuple):
    """The rows of a file, as words under their column names."""

    header: Line
    names: list[str]
    lines: list[Line]
    rows: list[list[str]]

    def column(self, name: str) -> Column:
        if self.names.count(name) != 1:
            problem = "is there twice" if name in self.names else "is missing"
            raise self.header.error(
                f"the column {name} {problem}. A plain table has Q2, x, y, sigma_r, error."
            )
        index = self.names.index(name)
        values = np.array(
            [line.value(row[index], name) for line, row in zip(self.lines, self.rows, strict=True)]
        )
        if name in RULES and (bad := np.flatnonzero(~RULES[name][1](values))).size:
            raise self.lines[bad[0]].error(
                f"{name}, column {index + 1}, must be {RULES[name][0]}, not {values[bad[0]]:g}."
            )
        return values

    def columns(self, names: Sequence[str]) -> np.ndarray:
        return np.column_stack([self.column(name) for name in names])


def read_table(path: FilePath) -> Table:
    lines = read_lines(path, MAX_POINTS + _MAX_PREAMBLE)
    if long := next((line for line in lines if len(line.text) > MAX_LINE), None):
        raise long.error(f"the line is longer than the limit of {MAX_LINE} characters.")
    start = next((i for i, line in enumerate(lines[:_MAX_PREAMBLE]) if _is_row(_content(line))), None)
    if start is None:
        raise InputError(f"{path} has no rows with the five numbers Q2, x, y, sigma_r and error.")
    separator = _separator(_content(lines[start]))
    width = len(_split(_content(lines[start]), separator))
    named = _header(lines[:start], separator, width)
    header, names = named or (lines[start], [*PLAIN, *[""] * (width - len(PLAIN))])
    if not named and start and _is_damaged_row(lines[start - 1], separator):
        raise lines[start - 1].error(
            "this is neither a row of numbers nor a header with Q2, x, y, sigma_r, error."
        )
    if not named and width > _MAX_UNNAMED:
        raise header.error(f"a table of {width} columns needs the header that names them.")
    body = [line for line in lines[start:] if _content(line) and not (named and line.text == header.text)]
    if len(body) > MAX_POINTS:
        raise InputError(f"{path} has {len(body)} rows, and the limit is {MAX_POINTS}.")
    rows = [_split(_content(line), separator) for line in body]
    for line, row in zip(body, rows, strict=True):
        # Between blanks, a missing cell would shift the others into the wrong columns.
        if len(row) != len(names) and (separator is None or (named and len(row) > len(names))):
            raise line.error(f"there are {len(row)} columns, where {len(names)} are expected.")
        if separator == "," and not named and len(row) != len(names):
            raise line.error(f"there are {len(row)} columns, but the first row has {len(names)}.")
        row += [""] * (len(names) - len(row))
    _require_one_decimal_mark(body, rows)
    return Table(header, names, body, rows)


def _content(line: Line) -> str:
    """The line without its comment."""
    if SPREADSHEET_ERROR.search(line.text):
        return line.text
    return "" if line.text.lstrip(' \t"').startswith(("#", "%", "!", "//")) else line.text.partition("#")[0]


def _is_row(text: str) -> bool:
    """Whether a line is mostly numbers, which a title or a header is not."""
    words = [word for word in _split(text, _separator(text)) if word]
    count = sum(number(word) is not None for word in words)
    return count >= 3 and 2 * count > len(words)


def _is_damaged_row(line: Line, separator: str | None) -> bool:
    """Whether a line above the first row is too like one, or like a header, to be passed over as a title."""
    words = [word for word in _split(_content(line), separator) if word]
    return bool(words) and (
        all(word[0] in "0123456789.-+" for word in words[:2]) or (bool(separator) and len(words) >= 5)
    )


def _separator(text: str) -> str | None:
    """The separator of a row, or None for blanks. Commas between blanks' cells are decimal marks."""
    cells = [cell.strip('"') for cell in text.split()]
    blanks = sum(number(cell) is not None and cell[-1] != "," for cell in cells) >= len(PLAIN)
    return next((mark for mark in (";|" if blanks else ";|,") if mark in text), None)


def _split(text: str, separator: str | None) -> list[str]:
    if separator:
        words = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    elif "\t" in text:  # a cell between tabs may be a text of several words
        cells = [cell.split() for cell in text.split("\t")]
        words = [
            w
            for cell in cells
            for w in (cell if not cell or number(cell[0]) is not None else [" ".join(cell)])
        ]
    else:
        words = text.split()
    words = [word.strip().strip("\"'") for word in words]
    while words and not words[-1]:
        words.pop()
    return words


def _header(lines: list[Line], separator: str | None, width: int) -> tuple[Line, list[str]] | None:
    """The last line that names the columns, and those names. It may be a comment, unless that is prose."""
    for line in reversed(lines):
        text = _content(line) or re.sub(r"(?i)^[\s#%!/]*((columns?|format)\s*:)?", "", line.text)
        # Units go, but a per cent sign stays, so that relative errors cannot pass for absolute ones.
        text = re.sub(r" *[(\[][^()\[\]%]*[)\]]", "", re.sub(r" *[(\[]?%[)\]]?", "percent", text))
        splits = _split(text, separator), re.findall(r"[^\s,;]+", text)
        names = max(([_name(word) for word in words] for words in splits), key=_count_known)
        if _content(line):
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


def _name(word: str) -> str:
    word = re.sub(r"[\W_]", "", word.lower())
    return _MEANING.get(word, word)


def _count_known(names: list[str]) -> int:
    return sum(name in PLAIN for name in names)


def _require_one_decimal_mark(lines: list[Line], rows: list[list[str]]) -> None:
    def first_with(mark: str) -> tuple[Line, str] | None:
        pairs = zip(lines, rows, strict=True)
        return next(
            ((line, w) for line, row in pairs for w in row if mark in w and number(w) is not None), None
        )

    if (comma := first_with(",")) and (point := first_with(".")):
        raise comma[0].error(
            f"{comma[1]!r} has a comma, but {point[1]!r} on line {point[0].number} has a point. "
            "Use one decimal mark, and no separator of thousands."
        )
