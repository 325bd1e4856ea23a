"""A ring as a flat list of elements with plain numbers, from which the other codes' are made."""

import collections
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ....core import InputError, is_traced
from ...elements import TABULATED, Drift, Element, Matrix
from ...elements.catalogue import BEAM_COLUMNS, OFF
from ...lattice.beam import ENERGY
from ...lattice.ring import Ring, require_ring

ULTRARELATIVISTIC = 1e-6  # 1/γ² below which an electric field acts as a magnetic one


class Row(NamedTuple):
    """One element. `values` are its `Ring.attributes()`, and zero for any other name.

    A hidden gap is a drift of its own, with no index.
    """

    name: str
    kind: type[Element]
    index: int | None  # pyright: ignore[reportIncompatibleMethodOverride]
    values: dict[str, Any]
    declared: frozenset[str] = frozenset()
    apertype: str = ""

    def field(self, skew: bool) -> list[Any]:
        """The real integrated field KnL from order 0, with its errors. Separators count as kickers."""
        v, suffix, array = self.values, "s" * skew, "ksl" if skew else "knl"
        orders = [
            int(key[-2:].lstrip("l")) for key in self.declared if key[:3] in ("knl", "ksl", "dkn", "dks")
        ]
        design = [v[f"{array}{n}"] for n in range(1 + max([self.kind.main_order or 0, *orders]))]
        if self.kind.is_bend and not skew:
            design += [0.0] * (3 - len(design))
            design[:3] = v["k0"] * v["l"] or v["angle"], v["k1"] * v["l"], v["k2"] * v["l"]
        elif order := self.kind.main_order:
            design[order] = v[f"k{order}{suffix}"] * v["l"]
        elif self.kind.is_kicker:
            design[0] = v["vkick"] if skew else -v["hkick"]
        elif self.kind.kind == "elseparator":
            kick = 1e-3 * v["ey" if skew else "ex"] * v["l"] * v["beam.charge_per_pc"] / v["beam.beta"]
            if kick and v["beam.per_gamma_squared"] > ULTRARELATIVISTIC:
                raise unmatched(self, "a field that acts on a slow beam")
            design[0] = kick if skew else -kick
        return [with_error(k, v["dk"], v[f"d{array}{n}"]) for n, k in enumerate(design)]

    def matrix(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the kicks of a `Matrix`, in MAD-X's coordinates."""
        matrix = np.eye(6)
        for key in (key for key in self.declared if key.startswith("rm")):
            matrix[int(key[2]) - 1, int(key[3]) - 1] = self.values[key]
        return matrix, np.array([self.values[f"kick{i}"] for i in range(1, 7)])

    def walls(self) -> tuple[list[float] | None, list[float] | None] | None:
        """The limits of the aperture's rectangle and the half axes of its ellipse, or None for others."""
        a, b, c, d = (self.values[f"aperture{i}"] for i in range(4))
        x, y, shape = self.values["aper_offset0"], self.values["aper_offset1"], self.apertype
        if not (a or b or c or d) and shape != "polygon":
            return None, None
        axes = {"circle": [a, a], "ellipse": [a, b], "rectellipse": [c, d], "rectangle": None}
        axes |= dict.fromkeys(("rectcircle", "lhcscreen"), [c, c])
        if shape not in axes or self.values["aper_tilt"] or (axes[shape] and (x or y)):
            return None
        wide = 1e3  # stands for a size of 0, which is no wall
        a, b, ellipse = a or wide, b or wide, axes[shape] and [size or wide for size in axes[shape] or []]
        return None if shape in ("circle", "ellipse") else [x - a, x + a, y - b, y + b], ellipse


def with_error(strength: Any, relative: float, absolute: float = 0.0) -> Any:
    """A strength with its errors. Without any it stays the object that it is."""
    strength = strength * (1 + relative) if relative else strength
    return strength + absolute if absolute else strength


def unmatched(row: Row, what: str) -> InputError:
    """The error for something of an element that the other code lacks."""
    return InputError(
        f"The {row.kind.kind} {row.name} has {what}, which would change the motion and cannot be converted. "
        "Switch that off, or take the element out with ring.remove or ring.replace."
    )


def exportable(ring: Ring, code: str) -> Ring:
    """One concrete ring that has an energy."""
    require_ring(ring)
    if is_traced(ring) or ring.is_stack:
        raise InputError(
            f"Only one ring with concrete values can go to {code}: no stack, and no jit or grad."
        )
    if ring.beam.energy is not None:
        return ring
    energy = float(ring.beam.mass) + 1.0
    warnings.warn(
        f'{code} needs an energy and the ring has none, so it gets 1 GeV of kinetic energy. Set "{ENERGY}".',
        stacklevel=3,
    )
    return ring.set({ENERGY: energy})


def rows(ring: Ring) -> Iterator[Row]:
    """The elements in order. Refuses what both codes lack, and warns of apertures that `Row.walls` lacks."""
    columns = {
        name: np.asarray(x).tolist() for name, x in ring.attributes().items() if not name.startswith(OFF)
    }
    layout, gaps, odd = ring.layout, columns.pop("gap"), []
    for index, (name, kind) in enumerate([*zip(ring.names, layout.classes, strict=True), ("", Matrix)]):
        if gaps[index]:
            yield Row("gap", Drift, None, collections.defaultdict(float, l=gaps[index]))
        if not name:
            break
        declared, family = layout.declared[index], layout.template.definitions[name]
        keys = (*declared, *BEAM_COLUMNS * kind.reads_beam)
        values = collections.defaultdict(float, {key: columns[key][index] for key in keys})
        shape = family.text.get("apertype", "").lower() or "circle"
        row = Row(
            name, kind, index, values, declared, "polygon" if "aper_vx[1]" in family.attributes else shape
        )
        if not kind.is_builtin and kind not in TABULATED:
            raise unmatched(row, "a map of your own")
        if values.get("ksi") and not values["l"]:
            raise unmatched(row, "a field but no length")
        if row.walls() is None:
            odd.append(name)
        yield row
    if odd:
        warnings.warn(
            f"The apertures of {odd[0]} and {len(odd) - 1} more elements are left out: only rectangles, "
            "centred ellipses and their intersections are converted.",
            stacklevel=3,
        )
