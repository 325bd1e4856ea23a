"""An element given by its transfer matrix."""

import dataclasses
import functools
import itertools
import operator
from typing import Any

from ..maps.state import Momentum, Real, State
from ..maps.steps import Stage, Step
from .base import Element
from .group import Group

ROWS, COLUMNS = (1, 2, 3, 4, 5), (1, 2, 3, 4, 6)
TOLERANCE = 1e-5  # of MᵀSM − S relative to its terms, which admits a matrix printed with six digits


@dataclasses.dataclass(frozen=True)
class AffineMap:
    """A map that takes one parameter for each of its `entries` (row, column).

    Rows 1 to 4 are x, px, y and py, and row 5 is the gain of path. Column 6 is δ, and column 0 a constant.
    """

    entries: tuple[tuple[int, int], ...]

    def __call__(self, z: State, m: Momentum, *values: Real) -> State:
        inputs = dict(zip(COLUMNS, (*z[:4], m.delta), strict=True))

        def row(number: int) -> Real:
            own = [(j, x) for (i, j), x in zip(self.entries, values, strict=True) if i == number]
            return functools.reduce(operator.add, (x * inputs[j] if j else x for j, x in own))

        return z._replace(x=row(1), px=row(2), y=row(3), py=row(4)).travel(lambda: row(5))


class Matrix(Element, madx="matrix"):
    """A linear map that stands for the length `l` (m), in MAD-X's coordinates (x, px, y, py, t, pt).

    `rm11` to `rm44` are the transverse matrix, which must be symplectic. `rm16` to `rm46` are its dispersion,
    `rm51` to `rm54` and `rm56` its time of flight, and `kick1` to `kick5` are added to the result. What is
    left out is as in the unit matrix, so no drift is implied. pt is taken as β0·δ.
    """

    units = {"l": "m"} | {f"rm{i}{j}": "" for i in ROWS for j in COLUMNS} | {f"kick{i}": "" for i in ROWS}
    optional, reads_beam = tuple(units)[1:], True
    defaults = {f"rm{i}{i}": 1.0 for i in range(1, 5)}

    @classmethod
    def faults(cls, group: Group) -> dict[str, Any]:
        r = {(i, j): _entry(group, i, j) for i in range(1, 5) for j in range(1, 5)}
        defects = []
        for a, b in itertools.combinations(range(1, 5), 2):
            terms = [r[1, a] * r[2, b], -r[2, a] * r[1, b], r[3, a] * r[4, b], -r[4, a] * r[3, b]]
            defect = sum(terms) - ((a, b) in ((1, 2), (3, 4)))
            defects.append(abs(defect) > TOLERANCE * (1 + sum(map(abs, terms))))
        message = "is not symplectic, so it would damp or excite the beam. If that is meant, use a ThinMap"
        return {message: functools.reduce(operator.or_, defects)}

    @classmethod
    def steps(cls, group: Group) -> Stage:
        beta = group["beam.beta"]
        r = {(i, j): _entry(group, i, j) for i in ROWS for j in COLUMNS if f"rm{i}{j}" in group or i == j}
        r |= {(i, 0): group[f"kick{i}"] for i in ROWS if f"kick{i}" in group}
        r = {(i, j): x * (-beta if i == 5 else 1) * (beta if j == 6 else 1) for (i, j), x in r.items()}
        # The tracker adds the difference of speeds over every length, and `rm56` holds it already.
        r[5, 6] = r.get((5, 6), 0.0) + group["l"] * group["beam.per_gamma_squared"]
        return [Step(AffineMap(tuple(r)), *r.values())]


def _entry(group: Group, row: int, column: int) -> Real:
    name = f"rm{row}{column}"
    return group[name] if name in group else group.length(0.0) + (row == column)
