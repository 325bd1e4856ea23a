"""What every format of cross-sections comes down to: points, values and named parts of their errors."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...core.io.tables import Line
from ..data import Column
from .columns import Table

# The procedural errors of HERA I+II. Sources go by xFitter's names, whichever file they come from.
HERA_PROCEDURAL = ("proc_nrl", "proc_tb21", "proc_tb22", "proc_tb23", "proc_tb24", "proc_gp", "proc_had")

_UNCORRELATED = re.compile(
    r"\bsta(t|tistical)?\b|^stat|uncor|^(sys\w*\W+)?unc$"
    r"|^(sys(t|tematics?)?|err(or)?)(\.? ?err(or)?)?(_\d+)?$"
)
_TOTAL = re.compile(r"tot(al)?(\W*(err|unc)\w*)?")
_SUBTOTAL = re.compile(r"sys\w*\W+tot(al)?|tot(al)?\W*sys\w*")
_ROUNDING = 1.05  # by which a stated total may exceed the sum of its parts


class Request(NamedTuple):
    """The options of `read_hera`."""

    errors: str | None
    flavour: str | None
    observable: str | None
    sqrt_s: float | None


class Measurements(NamedTuple):
    """The contents of a file. `columns` has the arrays of a `Data`, with a row for each of the `lines`."""

    lines: list[Line]
    columns: dict[str, np.ndarray]
    sources: tuple[str, ...]
    flavour: str
    observable: str


def kinematics(table: Table, observable: str, sqrt_s: float | Column | None) -> dict[str, Column]:
    """Q², x and y. Without a column of y, that comes from the energy in GeV."""
    q_sq, x = table.column("q_sq"), table.column("x")
    if "y" in table.names:
        return {"q_sq": q_sq, "x": x, "y": table.column("y")}
    if observable != "sigma_r":
        return {"q_sq": q_sq, "x": x, "y": np.zeros_like(x)}
    if sqrt_s is None:
        raise table.header.error("the column y is missing, and no one energy is given: pass sqrt_s, in GeV.")
    energy = np.broadcast_to(sqrt_s, x.shape)
    if (bad := np.flatnonzero(~(energy >= np.sqrt(q_sq / x)))).size:
        raise table.lines[bad[0]].error(f"y = Q²/(s x) is above 1 for sqrt_s = {energy[bad[0]]:g} GeV.")
    return {"q_sq": q_sq, "x": x, "y": np.minimum(q_sq / (x * energy**2), 1)}


def error_columns(
    lines: Sequence[Line], uncorrelated: Iterable[Column], correlated: Iterable[Column]
) -> dict[str, np.ndarray]:
    """The errors of a `Data`, from their absolute parts."""
    own, shifts = (np.reshape(list(parts), (-1, len(lines))).T for parts in (uncorrelated, correlated))
    own = np.linalg.norm(own, axis=1)
    if (bad := np.flatnonzero(own == 0)).size:
        raise lines[int(bad[0])].error("this point has no statistical or uncorrelated error.")
    return {"error": np.hypot(own, np.linalg.norm(shifts, axis=1)), "uncorrelated": own, "correlated": shifts}


def by_label(parts: Mapping[str, Column]) -> tuple[list[Column], dict[str, Column]]:
    """The uncorrelated and the correlated ones among errors with labels such as "stat" and "sys,lumi".

    A systematic error without a name is uncorrelated, as is what a total holds beyond the other parts.
    """
    own, shared, sums = [], {}, []
    for label, values in parts.items():
        if _TOTAL.fullmatch(text := label.lower()):
            sums.append(values**2)
        elif _SUBTOTAL.fullmatch(text):
            sums.append(values**2 + sum(v**2 for k, v in parts.items() if k.lower().startswith("stat")))
        elif _UNCORRELATED.search(text):
            own.append(values)
        else:
            shared[label] = values
    if sums:
        total, listed = np.max(sums, axis=0), sum(values**2 for values in (*own, *shared.values()))
        own.append(np.sqrt(np.where(total > _ROUNDING**2 * listed, total - listed, 0)))
    return own, shared


def symmetrised(plus: Column, minus: Column) -> Column:
    """One shift for a pair of variations: their mean size, in the direction from `minus` to `plus`."""
    return np.where(plus >= minus, 1, -1) * (np.abs(plus) + np.abs(minus)) / 2
