"""Dipole tables, in the format that the field's codes exchange (Lappi and Mäntysaari 2013).

After `#` comments come four lines `###value`: the least radius, the ratio of neighbouring radii, their
number, and x0. Each rapidity then has a line `###Y` and one N a line. The tables of Beuf et al. (2020) have
the starting rapidity Y0 = ln(1/x0) in place of x0, and count Y from there.
"""

import math
import re
from pathlib import Path

import jax
import numpy as np

from ...core import InputError, Status, bounded, is_traced
from ...core.io.files import FileFormat, FilePath, replacing
from ...core.io.tables import Line, number, only_cell, read_lines, without_comments
from ..dipole import Dipole
from ..evolution import LARGEST_EXCESS, OVERSHOOT, Fault

MAX_LINES = 1_000_000
MAX_BYTES = 32 * 2**20
DIPOLE_FORMAT = FileFormat.starting_with(
    rb"# Dipole .* written by diffphys", "a dipole table written by diffphys"
)

_TARGET_RAPIDITY = re.compile(r"(?i)(?<![a-z])tbk(?![a-z])")
_STENCIL = 6
_WRITTEN_RADII = 400
_WRITTEN_STEP = 0.1
_PREAMBLE = "the least radius", "the ratio of radii", "the number of radii", "x0 or Y0"


def read_dipole(path: FilePath, *, x0: float | None = None, throw: bool = True) -> Dipole:
    """Read a table of N(r, Y). Its errors are unknown, so `step_error` and `grid_error` are NaN.

    A table with TBK in its name or its title is in the target's rapidity, so NLO impact factors refuse it.

    Args:
        path: The file. A fourth value of 0, or above 1, is the starting rapidity Y0, so x0 = exp(-Y0).
        x0: The Bjorken x of the first block, in place of the file's. A Y0 between 0 and 1 needs it.
        throw: Whether a query outside the table raises, or gives NaN.
    """
    from scipy.interpolate import CubicSpline

    lines = read_lines(path, MAX_BYTES, MAX_LINES)
    blocks = _blocks(lines)
    if len(blocks) < len(_PREAMBLE) + 2:
        raise InputError(
            f"{path} is no dipole table: it needs four lines ###value, then two or more blocks ###Y."
        )
    for (line, value, entries), name in zip(blocks, _PREAMBLE, strict=False):
        if entries or value < 0 or (value == 0 and name != _PREAMBLE[-1]):
            raise line.error(
                f"expected {name}, which is positive, and then another line that starts with ###."
            )
    r_min, ratio, count, start = (value for _, value, _ in blocks[:4])
    if x0 is None:
        x0 = start if 0 < start <= 1 else math.exp(-start)
    if count != int(count) or count < _STENCIL:
        raise blocks[2][0].error(
            f"the number of radii must be a whole number from {_STENCIL} up, not {count:g}."
        )
    if not 0 < (count - 1) * math.log(ratio) < 200:
        raise blocks[1][0].error(f"the ratio of neighbouring radii must be a little above 1, not {ratio:g}.")

    previous = None
    for line, y, entries in blocks[4:]:
        if len(entries) != count:
            raise line.error(f"Y = {y:g} has {len(entries)} values, but there are {count:g} radii.")
        if y != 0 if previous is None else y <= previous:
            raise line.error(f"the rapidities must start at 0 and rise, but this one is {y:g}.")
        previous = y
    rapidities, values = (np.array([block[part] for block in blocks[4:]]) for part in (1, 2))
    r = r_min * ratio ** np.arange(count)
    titles = [Path(path).name, *(line.text for line in lines[: lines.index(blocks[0][0])])]
    return Dipole(
        r=jax.device_put(r),
        y=jax.device_put(rapidities),
        values=jax.device_put(values),
        x0=bounded("x0", x0, up_to=1),
        step_error=jax.device_put(np.float64(np.nan)),
        grid_error=jax.device_put(np.float64(np.nan)),
        status=jax.device_put(np.int32(Status.OK)),
        r_min=r_min,
        r_max=float(r[-1]),
        y_max=float(rapidities[-1]),
        _rates=jax.device_put(CubicSpline(rapidities, values)(rapidities, 1)),
        _fault=jax.device_put(np.int32(Fault.NONE)),
        spacing=math.log(ratio),
        stencil=_STENCIL,
        kink=None,
        _is_bounded=bool(values.max() <= 1 + OVERSHOOT),
        _target_rapidity=any(map(_TARGET_RAPIDITY.search, titles)),
        throw=throw,
    )


def _blocks(lines: list[Line]) -> list[tuple[Line, float, list[float]]]:
    """Each line `###value` with its value and the amplitudes below it."""
    blocks = []
    for line in lines:
        text = only_cell(line.text)
        if text.startswith("###") and (value := number(only_cell(without_comments(text[3:])))) is not None:
            blocks.append((line, value, []))
        elif blocks and (text := only_cell(without_comments(text))):
            value = line.value(text, "N")
            if not -OVERSHOOT <= value <= 1 + LARGEST_EXCESS:
                raise line.error(f"N must be between 0 and 1, not {value:g}.")
            blocks[-1][2].append(value)
    return blocks


def write_dipole(dipole: Dipole, path: FilePath, *, overwrite: bool = False) -> None:
    """Write N(r, Y) over the dipole's range, at 400 or more radii and at least every 0.1 in Y.

    Args:
        dipole: One dipole, not a batch.
        path: The file to write.
        overwrite: Whether to replace a file that this function did not write.
    """
    if not isinstance(dipole, Dipole) or is_traced(dipole) or dipole.status.ndim:
        raise InputError("write_dipole(dipole, path) takes one dipole that is not traced.")
    if not dipole.check().y_max:
        raise InputError("A table needs two or more rapidities: evolve to a y_max above 0.")
    r_min = max(dipole.r_min, float(dipole.r[0]))
    span = math.log(dipole.r_max / r_min)
    count = max(_WRITTEN_RADII, round(span / dipole.spacing) + 1, math.ceil(span / 0.05))
    ratio = math.exp(span / (count - 1))
    rapidities = np.linspace(0, dipole.y_max, max(3, math.ceil(dipole.y_max / _WRITTEN_STEP - 1e-9)) + 1)
    if (count + 1) * (rapidities.size + 1) > MAX_LINES:
        raise InputError(f"The table would have more than the limit of {MAX_LINES} lines: lower y_max.")
    values = np.asarray(dipole(r_min * ratio ** np.arange(count), rapidities[:, None]))
    lines = [
        "# Dipole amplitude N(r, Y), written by diffphys. r is in 1/GeV and Y = ln(x0/x).",
        *["# TBK: Y is the rapidity of the target."] * dipole._target_rapidity,
        f"###{r_min:.16e}\n###{ratio:.16e}\n###{count}\n###{float(dipole.x0):.16e}",
    ]
    for y, row in zip(rapidities, values, strict=True):
        lines += [f"###{y:.15e}", *(f"{n:.15e}" for n in row.tolist())]
    with replacing(path, DIPOLE_FORMAT, overwrite) as temporary:
        temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")
