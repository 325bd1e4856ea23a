"""A ring as a line of Xsuite, with the knobs of its strengths."""

import collections
import math
from typing import Any

import numpy as np

from ...elements.passive import Passive
from ...lattice.definitions import unused_name
from ...lattice.expressions import in_dependency_order, references
from ...lattice.ring import Ring, to_lattice
from .assembly import peer
from .from_xtrack import ALIGNMENT_FIELDS
from .knobs import as_reference
from .rows import Row, exportable, rows, unmatched, with_error

_STRENGTHS = (
    "k1",
    "k1s",
    "k2",
    "k2s",
    "k3",
    "k3s",
    "ks",
    "kick",
    "hkick",
    "vkick",
    "knl",
    "ksl",
    "volt",
    "lag",
)
_MAGNETS = ("Quadrupole", "Sextupole", "Octupole")


def to_xsuite(ring: Ring) -> Any:
    """The ring as an `xtrack.Line` with its reference particle, and without a tracker.

    The expressions of strengths, kicks and voltages stay alive, as `line.vars`. The geometry is in numbers.

    Args:
        ring: One ring of built-in elements, with concrete values.

    Raises:
        InputError: With the element's name, for anything that would change the motion and has no counterpart.
    """
    xt, ring = peer("xtrack"), exportable(ring, "Xsuite")
    environment, beam = xt.Environment(), ring.beam
    strengths = _Strengths(ring, environment)
    names: list[str] = []
    made: dict[tuple[Any, ...], list[str]] = {}
    taken, counts = set(strengths.variables), collections.Counter()
    for row in rows(ring):
        counts[row.name] += 1
        key = row.name, *sorted((name, x) for name, x in row.values.items() if x), *strengths.singles(row)
        if key not in made:
            made[key] = []
            for suffix, kind, fields in [*_walls(row), ("", *_element(strengths.live(row)))]:
                name = row.name + suffix
                name = unused_name(f"{name}.{counts[row.name]}" if name in taken else name, taken)
                taken.add(name)
                made[key].append(name)
                _define(environment, name, getattr(xt, kind), fields)
        names += made[key]
    line = environment.new_line(components=names, name=unused_name(ring.name, taken))
    line.particle_ref = xt.Particles(
        mass0=1e9 * float(beam.mass), q0=float(beam.charge), p0c=1e9 * float(ring["beam->pc"])
    )
    return line


class _Strengths:
    """The strengths of a ring as expressions of an Xsuite environment, which gains their variables."""

    def __init__(self, ring: Ring, environment: Any) -> None:
        self._ring, self._lattice, self._environment = ring, to_lattice(ring), environment
        self.variables = self._lattice.variables
        self._known: dict[str, Any] = {}

    def singles(self, row: Row) -> list[str]:
        """The strengths of an element that do not follow its family."""
        return [key for key in self._keys(row) if (row.index, key) in self._lattice.singles]

    def _keys(self, row: Row) -> list[str]:
        attributes = () if row.index is None else self._lattice.definitions[row.name].attributes
        return [key for key in attributes if key.partition("[")[0] in _STRENGTHS and key != "knl[0]"]

    def _definition(self, name: str) -> Any:
        return (float(self._ring[name]),) if "->" in name else self.variables[name]

    def _reference(self, expression: Any) -> Any:
        environment = self._environment
        for name, definition in in_dependency_order(references(expression), self._definition, self._known):
            self._known[name] = as_reference(definition, self._known.__getitem__, environment.functions)
            if "->" not in name:
                environment.vars[name] = self._known[name]
                self._known[name] = environment.vars[name]
        return as_reference(expression, self._known.__getitem__, environment.functions)

    def live(self, row: Row) -> Row:
        """The row with expressions in place of the strengths that have one."""
        values = row.values.copy()
        for key in set(self._keys(row)) - set(self.singles(row)):
            column, reference = (
                str(row.kind.column(key)),
                self._reference(self._lattice.expression(row.name, key)),
            )
            # They differ where MAD-X's x/0 = 0 counts.
            if math.isclose(_present(reference), values[column], rel_tol=1e-9, abs_tol=1e-300):
                values[column] = reference
        return row._replace(values=values)


def _present(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_present, value))
    return value._get_value() if hasattr(value, "_get_value") else value


def _define(environment: Any, name: str, kind: Any, fields: dict[str, Any]) -> None:
    environment.elements[name] = kind(**{key: _present(value) for key, value in fields.items()})
    for key, value in fields.items():
        if hasattr(value, "_get_value"):
            setattr(environment.ref[name], key, value)
        for n, entry in enumerate(value if isinstance(value, list) else ()):
            if hasattr(entry, "_get_value"):
                getattr(environment.ref[name], key)[n] = entry


def _frame(row: Row) -> dict[str, float]:
    return {field: row.values[key] for key, field in ALIGNMENT_FIELDS.items() if row.values[key]}


def _walls(row: Row) -> list[tuple[str, str, dict[str, Any]]]:
    """The apertures, which in Xsuite are elements of their own, at the entrance."""
    (rectangle, ellipse), walls = row.walls() or (None, None), []
    if rectangle:
        limits = dict(zip(("min_x", "max_x", "min_y", "max_y"), rectangle, strict=True))
        walls.append(("_aper", "LimitRect", limits | _frame(row)))
    if ellipse:
        walls.append(
            (
                "_ellipse" if walls else "_aper",
                "LimitEllipse",
                {"a": ellipse[0], "b": ellipse[1]} | _frame(row),
            )
        )
    return walls


def _errors(row: Row) -> dict[str, list[float]]:
    orders = 1 + max((int(key[4:]) for key in row.declared if key.startswith(("dknl", "dksl"))), default=0)
    return {array: [row.values[f"d{array}{n}"] for n in range(orders)] for array in ("knl", "ksl")}


def _element(row: Row) -> tuple[str, dict[str, Any]]:
    """The name of Xsuite's class, and its fields."""
    v, kind, frame = row.values, row.kind.kind, _frame(row)
    fringes = {"edge_entry": v["entrance_fringe"], "edge_exit": v["exit_fringe"]}
    if not set(fringes.values()) <= {0, 1}:
        raise unmatched(row, "a fringe that is neither 0 nor 1")

    def strengths(*keys: str) -> dict[str, Any]:
        return {key: with_error(v[key], v["dk"]) for key in keys}

    if row.kind.is_bend:
        fields = {"length": v["l"], "angle": v["angle"], **strengths("k1", "k2"), **_errors(row)}
        if v["l"] and (v["k0"] or v["dk"] or v["dknl0"]):  # all of the field acts at the faces
            fields["k0"], fields["knl"][0] = row.field(False)[0] / v["l"], 0.0
        for end, face, integral in (("edge_entry", "e1", "fint"), ("edge_exit", "e2", "fintx")):
            fields |= {f"{end}_angle": v[face], f"{end}_fint": v[integral], f"{end}_hgap": v["hgap"]}
            fields[f"{end}_model"] = "full" if fringes[end] else "dipole-only"
        return "Bend", fields | frame
    if order := row.kind.main_order:
        edges = {f"{end}_active": 1 for end, is_on in fringes.items() if is_on}
        fields = {"length": v["l"], **strengths(f"k{order}", f"k{order}s"), **_errors(row), **edges}
        return _MAGNETS[order - 1], fields | frame
    if row.kind.is_kicker or kind in ("multipole", "elseparator"):
        if kind == "multipole" and _present(v["ksl0"]):
            raise unmatched(row, "a ksl[0] that bends the reference orbit")
        fields = {"knl": row.field(False), "ksl": row.field(True), "length": v["l"] or v["lrad"]}
        return "Multipole", fields | {"hxl": v["knl0"], "isthick": bool(v["l"])} | frame
    if row.kind.is_cavity:
        wave = {"harmonic": v["harmon"]} if v["harmon"] else {"frequency": 1e6 * v["freq"]}
        fields = {"length": v["l"], "phase": 2 * math.pi * v["lag"], **frame}
        if kind == "rfcavity":
            return "Cavity", fields | wave | {"voltage": 1e6 * v["volt"]}
        if v["harmon"]:
            raise unmatched(row, "a harmon in place of a freq")
        return "CrabCavity", fields | wave | {"crab_voltage": 1e6 * v["volt"]}
    if kind == "solenoid":
        return "UniformSolenoid", {"length": v["l"], **strengths("ks"), **frame}
    if kind == "dipedge":
        return "DipoleEdge", {
            "k": strengths("h")["h"],
            "e1": v["e1"],
            "fint": v["fint"],
            "hgap": v["hgap"],
            **frame,
        }
    if kind == "srotation":
        return "Rotation", {"rot_s_rad": v["angle"]}
    if kind == "matrix":
        matrix, kicks = row.matrix()
        return "FirstOrderTaylorMap", {"length": v["l"], "m0": np.array(kicks), "m1": matrix, **frame}
    if not (
        issubclass(row.kind, Passive) or kind == "marker" or (kind == "wiggler" and not (v["by"] or v["bx"]))
    ):
        raise unmatched(row, "the field of an insertion device")
    return ("Drift", {"length": v["l"]}) if v["l"] or kind == "drift" else ("Marker", {})
