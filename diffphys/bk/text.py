"""Lines and numbers of text files, with errors that name the file and the line."""

import math
import re
from typing import NamedTuple

from ..core import InputError
from ..core.files import FilePath, read_text

MAX_BYTES = 32 * 2**20

# A failed cell, which is no comment.
SPREADSHEET_ERROR = re.compile(r"#(N/A\b|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)")

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_SPELLINGS = str.maketrans("−,DdE", "-.eee")  # a typeset minus, a decimal comma, Fortran's exponent


class Line(NamedTuple):
    path: FilePath
    number: int
    text: str

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.number}: {problem}")

    def value(self, word: str, name: str) -> float:
        value = number(word)
        if value is None:
            raise self.error(f"{name} must be a finite number, not {word[:40]!r}.")
        return value


def number(word: str) -> float | None:
    """The finite number that `word` spells, if it does."""
    word = word.translate(_SPELLINGS)
    return (
        value if len(word) < 100 and _NUMBER.fullmatch(word) and math.isfinite(value := float(word)) else None
    )


def read_lines(path: FilePath, limit: int) -> list[Line]:
    """The lines of a UTF-8 file that hold more than separators."""
    texts = read_text(path, MAX_BYTES).splitlines()
    if len(texts) - texts.count("") > limit:
        raise InputError(f"{path} has {len(texts)} lines, and the limit is {limit}.")
    return [Line(path, count, text) for count, text in enumerate(texts, 1) if text.strip().strip('\t ,;|"')]
