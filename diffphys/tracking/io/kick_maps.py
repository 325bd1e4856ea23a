"""The text tables of insertion devices that RADIA writes, and that pyAT, Tracy and BETA read."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from ...core import InputError
from ...core.io.files import TYPESET, FilePath, read_text
from ..elements import KickMap
from ..elements.kick_map import GRID, kicks_on

_MOST_BYTES = 200 * 2**20
_ANGLE_UNIT = re.compile(r"[\[(]\s*(micro-?\s*|[uµμm])?rad\w*\s*[\])]", re.IGNORECASE)


class _Block(NamedTuple):
    """The numbers after a START, and the comments before it."""

    line: int
    comments: str
    numbers: list[float]


def read_kick_map(path: FilePath, name: str = "kickmap", **attributes: Any) -> KickMap:
    """Read an insertion device from a table in RADIA's format.

    The file has the length in m and the numbers of points in x and in y. Then come blocks, each with START,
    the positions x in m, and a row for each y that begins with it. The first two are the horizontal and
    vertical kicks of second order in T² m². Those of first order in T m may follow, and ∫B² ds in T² m.

    Unless `by` or `bx` is given, the device radiates as a planar wiggler with the file's ∫B² ds on the axis,
    or else with the one that its focusing implies: the two gradients of the kicks add up to −∫B² ds.

    Args:
        path: The file.
        name: The name of the element.
        **attributes: Of the `KickMap`, such as `period`, `scale` or `tilt`.
    """
    header, *blocks = _blocks(path)
    if len(header.numbers) != 3 or not all(n.is_integer() and n > 1 for n in header.numbers[1:]):
        raise InputError(f"{path} must begin with the length in m, and the numbers of points in x and in y.")
    length, columns, rows = header.numbers[0], int(header.numbers[1]), int(header.numbers[2])
    kicks, squares, axes = [], [], []
    for index, (line, comments, numbers) in enumerate(blocks):
        if len(numbers) != columns + rows * (columns + 1):
            raise InputError(
                f"{path}, line {line}: this block has {len(numbers)} numbers, but {columns} positions and "
                f"{rows} rows that begin with their y make {columns + rows * (columns + 1)}."
            )
        if unit := _ANGLE_UNIT.search(comments):
            raise InputError(
                f"{path}, line {line}: these kicks are angles {unit[0]} at one energy. Write them in T2m2, "
                "or multiply them by the square of that rigidity and use KickMap.from_kicks."
            )
        table = np.reshape(numbers[columns:], (rows, columns + 1))
        axes.append((numbers[:columns], table[:, 0].tolist()))
        if axes[-1] != axes[0]:
            raise InputError(f"{path}, line {line}: the positions of this block are not those of the first.")
        is_square = index >= 2 and ("squared" in comments.lower() or len(blocks) == 3)
        (squares if is_square else kicks).append(table[:, 1:])
    if len(kicks) not in (2, 4):
        raise InputError(
            f"{path} has {len(kicks)} blocks of kicks, each after a START: it needs two or four."
        )
    x, y = map(np.array, axes[0])
    if max(abs(x).max(), abs(y).max()) > 1:
        raise InputError(f"{path} has positions beyond 1 m: write them in metres.")
    device = KickMap.from_kicks(
        name, x, y, tuple(kicks[:2]), tuple(kicks[2:]) or None, **{"l": length, **attributes}
    )
    if length > 0 and attributes.keys().isdisjoint({"by", "bx"}):
        squared = squares[0][abs(y).argmin(), abs(x).argmin()] if squares else _focusing(device)
        device.attributes["by"] = math.sqrt(2 * max(squared, 0.0) / length)
    return device


def _focusing(device: KickMap) -> float:
    """∫(Kx + Ky) ds on the axis, times (Bρ)²."""
    step, grid = 1e-6, [device.attributes[key] for key in GRID]
    around = np.array([-step, 0.0, step])
    horizontal, vertical = kicks_on(device.attributes["potential"], grid, around, around)[0]
    return float(horizontal[1, 0] - horizontal[1, 2] + vertical[0, 1] - vertical[2, 1]) / (2 * step)


def _blocks(path: FilePath) -> list[_Block]:
    """The numbers before the first START, and those after each."""
    blocks, comments = [_Block(1, "", [])], ""
    for number, line in enumerate(read_text(path, _MOST_BYTES).translate(TYPESET).split("\n"), 1):
        text, _, comment = line.partition("#")
        comments += comment
        for word in text.split():
            if word.upper() == "START":
                blocks.append(_Block(number, comments, []))
                comments = ""
                continue
            try:
                blocks[-1].numbers.append(float(word.lower().replace("d", "e")))
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: {word[:40]!r} is not a number. Numbers have a decimal point and "
                    "blanks between them, and a comment starts with '#'."
                ) from None
    return blocks
