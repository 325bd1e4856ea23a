"""The text tables of insertion devices that RADIA writes, and that pyAT, Tracy and BETA read."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from ...core import InputError, require_between
from ...core.io.files import TYPESET, FilePath, read_text
from ..elements import KickMap
from ..elements.kick_map import GRID, kicks_on
from ..lattice.beam import ELECTRON_MASS, SPEED_OF_LIGHT

_MOST_BYTES = 200 * 2**20
_BRACKETS = re.compile(r"[\[(]([^\[\]()]{1,20})[\])]")
_UNIT = re.compile(r"(?:(?:micro|milli|[uµμmck])?(?:rad(?:ians?)?|tesla|gauss|meters?|metres?|[tgm])2?){1,3}")
_ANGLES = {"": 1.0, "m": 1e-3, "milli": 1e-3, **dict.fromkeys(("micro", "u", "µ", "μ"), 1e-6)}
_SECOND, _FIRST, _SQUARE, _POSITION = "t2m2", "tm", "t2m", "m"  # the kinds of blocks, by their units


class _Block(NamedTuple):
    """The numbers after a START, and the comments between it and the last number before it."""

    line: int
    comments: str
    numbers: list[float]


def read_kick_map(
    path: FilePath, name: str = "kickmap", *, energy: float | None = None, **attributes: Any
) -> KickMap:
    """Read an insertion device from a table in RADIA's format.

    The file has the length in m and the numbers of points in x and in y. Then come blocks, each with START,
    the positions x in m, and a row for each y that begins with it. The first two are the horizontal and
    vertical kicks of second order in T² m². Those of first order in T m may follow, and ∫B² ds in T² m.
    Blocks of final positions are passed over. A comment that names another unit is refused.

    Unless `by` or `bx` is given, the device radiates as a planar wiggler with the file's ∫B² ds on the axis,
    or else with the one that its focusing implies: the two gradients of the kicks add up to −∫B² ds.

    Args:
        path: The file.
        name: The name of the element.
        energy: For a table whose kicks are angles, in rad, mrad or µrad: that of the
            electrons for which it was made, in GeV.
        **attributes: Of the `KickMap`, such as `period`, `scale` or `tilt`.
    """
    header, *blocks = _blocks(path)
    if len(header.numbers) != 3 or not all(n.is_integer() and n > 1 for n in header.numbers[1:]):
        raise InputError(f"{path} must begin with the length in m, and the numbers of points in x and in y.")
    length, columns, rows = header.numbers[0], int(header.numbers[1]), int(header.numbers[2])
    if (unit := _unit(header.comments)) not in (None, "m") and "length" in header.comments.lower():
        raise InputError(f"{path} has its length in {unit}: write it and the positions in metres.")
    kicks, squares, axes = [], [], []
    for index, (line, comments, numbers) in enumerate(blocks):
        if len(numbers) != columns + rows * (columns + 1):
            raise InputError(
                f"{path}, line {line}: this block has {len(numbers)} numbers, but {columns} positions and "
                f"{rows} rows that begin with their y make {columns + rows * (columns + 1)}."
            )
        kind, factor = _kind(f"{path}, line {line}", comments, index, len(blocks), energy)
        table = np.reshape(numbers[columns:], (rows, columns + 1))
        axes.append((numbers[:columns], table[:, 0].tolist()))
        if axes[-1] != axes[0]:
            raise InputError(f"{path}, line {line}: the positions of this block are not those of the first.")
        if kind != _POSITION:
            (squares if kind == _SQUARE else kicks).append(factor * table[:, 1:])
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


def _unit(comments: str) -> str | None:
    """The unit in brackets in the last line that has words, with `[T^2 m^2]` as "t2m2"."""
    last = comments.strip().rpartition("\n")[2].lower().replace("²", "2")
    bare = (re.sub(r"[\s^*.·-]", "", text) for text in _BRACKETS.findall(last))
    return next((text for text in bare if _UNIT.fullmatch(text)), None)


def _kind(place: str, comments: str, index: int, count: int, energy: float | None) -> tuple[str, float]:
    """What a block holds, by its comments and its place among `count`, and the factor to that unit."""
    unit, words = _unit(comments), comments.lower()
    if index < 2:
        kind = _SECOND
    elif "position" in words and "kick" not in words:
        return _POSITION, 1.0
    else:
        kind = _SQUARE if unit == _SQUARE or "squared" in words or count == 3 else _FIRST
    if kind != _SQUARE and unit and (angle := _ANGLES.get(unit.partition("rad")[0])) and "rad" in unit:
        if energy is None:
            raise InputError(f"{place}: these kicks are angles in {unit}. Say for which energy=, in GeV.")
        total = require_between("energy", energy, ELECTRON_MASS, math.inf)
        rigidity = 1e9 * math.sqrt(total**2 - ELECTRON_MASS**2) / SPEED_OF_LIGHT
        return kind, angle * rigidity ** (2 if kind == _SECOND else 1)
    if energy is not None and kind == _SECOND:
        raise InputError(f"{place}: energy= is for angles, and no comment here names one, as in [micro-rad].")
    if unit not in (None, kind):
        raise InputError(
            f"{place}: this block is in {unit.replace('t', 'T')}, where {kind.replace('t', 'T')} belongs. "
            "The two kicks of second order come first, in T2m2; those of first order may follow, in Tm."
        )
    return kind, 1.0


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
        for word in text.split():
            above, comments = comments, ""
            if word.upper() == "START":
                blocks.append(_Block(number, above, []))
                continue
            if len(blocks) == 1 and not blocks[0].numbers:
                blocks[0] = _Block(number, above, [])
            try:
                blocks[-1].numbers.append(float(word.lower().replace("d", "e")))
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: {word[:40]!r} is not a number. Numbers have a decimal point and "
                    "blanks between them, and a comment starts with '#'."
                ) from None
        comments += f"\n{comment}" * any(map(str.isalpha, comment))
    return blocks
