"""The rows of numbers in a text file, with their line numbers."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

from ..core import InputError
from ..core.files import read_text
from .tables import MAX_ROWS

MAX_BYTES = 16 * 2**20
_MAX_LINE = 10_000

_NUMBER = re.compile(
    r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:e([+-]?\d+)|([+-]\d{3}))?"
)  # Fortran omits E from 1.0-100
_SPELLINGS = str.maketrans("−,DdE", "-.eee")
_COMMENT = re.compile(r"#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NULL!|NAME\?).*|^\s*(%|!|//).*")  # not a failed cell


class Row(NamedTuple):
    line: int
    values: list[float]


def read_rows(path: Path) -> list[Row]:
    """Comments, blank lines, and titles above the first numbers are skipped."""
    lines = read_text(path, MAX_BYTES).splitlines()
    if len(lines) > 3 * MAX_ROWS or len(lines) - lines.count("") > MAX_ROWS + 100:
        raise InputError(f"{path} has {len(lines)} lines, and the limit is {MAX_ROWS} rows.")
    rows = []
    for line, text in enumerate(lines, 1):
        if len(text) > _MAX_LINE:
            raise InputError(f"{path}, line {line} is longer than the limit of {_MAX_LINE} characters.")
        words = _words(_COMMENT.sub("", text))
        numbers = [_number(word) for word in words]
        values = [number for number in numbers if number is not None]
        if not rows and words and (2 * len(values) < len(words) or _is_name(words[0])):
            continue
        if len(values) < len(words):
            raise InputError(
                f"{path}, line {line}: {words[numbers.index(None)][:40]!r} is not a finite number."
            )
        if values:
            rows.append(Row(line, values))
    if not rows:
        raise InputError(f"{path} holds no rows of numbers.")
    return rows


def _is_name(word: str) -> bool:
    """Whether it can open a title such as "Table 2"."""
    return word[:1].isalpha() and word.lower() not in ("nan", "inf", "infinity", "na", "n/a")


def _words(text: str) -> list[str]:
    """Commas divide the cells unless something else does, and then they are decimal commas."""
    text = text.strip().strip(",;|")
    if re.search(r'"\s*,|,\s*"', text):
        cells = [cell.strip() for cell in next(csv.reader([text], skipinitialspace=True))]
    else:
        text = text.replace('"', " ").strip()
        divided = re.search(r"[;|\s]", text) and not re.search(r",\s|\s,", text)
        cells = re.split(r"\s*[;|]\s*|\s+" if divided else r"\s*,\s*|\s+", text)
    return cells if any(cells) else []


def _number(word: str) -> float | None:
    match = _NUMBER.fullmatch(word.translate(_SPELLINGS)) if len(word) < 100 else None
    value = float(f"{match[1]}e{match[2] or match[3] or 0}") if match else math.nan
    return value if math.isfinite(value) else None
