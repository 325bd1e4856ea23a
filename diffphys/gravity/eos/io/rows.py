"""The rows of numbers in a file of an equation of state."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....core import InputError
from ....core.io.files import FilePath
from ....core.io.tables import (
    Line,
    cells_of,
    is_damaged_row,
    is_name,
    is_row,
    number,
    only_cell,
    read_lines,
    require_one_decimal_mark,
)
from ..tabulated import MAX_ROWS

MAX_BYTES = 16 * 2**20


class Row(NamedTuple):
    line: Line
    cells: list[str]

    @property
    def values(self) -> list[float]:
        return [self.value(column) for column in range(len(self.cells))]

    def value(self, column: int) -> float:
        if (value := number(cell := self.cells[column])) is None:
            raise self.line.error(f"{cell[:40]!r} is not a finite number." if cell else "a cell is empty.")
        return value

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.line.path}, line {self.line.number} {problem}")


class Table(NamedTuple):
    """The rows of a file, and their P and e in units of G = c = M☉ = 1."""

    rows: list[Row]
    pressures: np.ndarray
    energy_densities: np.ndarray


def all_lines(path: Path) -> list[Line]:
    """With the comments."""
    return read_lines(path, MAX_BYTES, MAX_ROWS + 100)


def rows_of(path: FilePath, lines: list[Line], one_column: bool = False) -> list[Row]:
    """Comments, blank lines, and titles above the first numbers are skipped.

    With `one_column` the file usually has one number a line, so that 1,5 is not two.
    """
    lines = [line for line in lines if only_cell(line.content)]
    cells = [_cells(line.content) for line in lines]
    if one_column:
        lone = [only_cell(line.content) for line in lines]
        if not any("." in cell and number(cell) is not None for cell in lone):
            cells = [row if number(cell) is None else [cell] for cell, row in zip(lone, cells, strict=True)]
    numeric = [i for i, row in enumerate(cells) if is_row(row)]
    if not numeric:
        example = f" Its last line is {lines[-1].text[:80]!r}." if lines else ""
        raise InputError(f"{path} holds no rows of numbers.{example}")
    # A header may also follow a first line of another width, such as the number of rows.
    opening = numeric[:1] if numeric[1:] and 2 * len(cells[numeric[0]]) <= len(cells[numeric[1]]) else []
    start = numeric[len(opening)]
    while start - 1 not in (-1, *opening) and is_damaged_row(lines[start - 1], len(cells[start])):
        start -= 1
    kept = [*opening, *range(start, len(lines))]
    pairs = list(zip((lines[i] for i in kept), _without_remarks([cells[i] for i in kept]), strict=True))
    require_one_decimal_mark(pairs)
    return [Row(*pair) for pair in pairs]


def _cells(text: str) -> list[str]:
    """Blanks divide the cells as well as any separator does. Columns left of the table are dropped."""
    cells = [word for cell in cells_of(text) for word in cell.split() or [""]]
    return cells[next((i for i, cell in enumerate(cells) if cell), len(cells)) :]


def _without_remarks(rows: list[list[str]]) -> list[list[str]]:
    """The rows without a last column of words, if most of them have one."""
    ends = [next((i for i, cell in enumerate(row) if is_name(cell)), 0) for row in rows]
    if 2 * sum(map(bool, ends)) <= len(rows):
        return rows
    return [row[: end or None] for row, end in zip(rows, ends, strict=True)]
