"""Straight magnets, and the thin multipole.

Every model solves the linear motion in a magnet exactly and treats the rest as kicks, so the optics on the
design orbit does not depend on the slicing.
"""

from typing import Any

import numpy as np

from ...core import nan_where
from ...core.arrays import xp
from ..maps import exact, linear
from ..maps.alignment import ALIGNMENT
from ..maps.slicing import MULTIPOLE_RULE, Slices, slice_magnet
from ..maps.state import Real, State
from ..maps.steps import Stage, Step, reciprocal
from . import fields
from .base import Element
from .catalogue import MAGNET_ERRORS
from .group import Arc, Group, PoleFace, ray_momentum

KICKS_PER_STAGE = 6


class StraightMagnet(Element, madx=""):
    """A thick magnet with one normal and one skew strength, whose field acts as kicks between drifts."""

    errors = MAGNET_ERRORS

    @classmethod
    def field(cls, group: Group) -> fields.Field:
        """The strengths, with their errors."""
        order = cls.main_order or 0
        names = {(order, False): f"k{order}", (order, True): f"k{order}s"}
        design = {term: group[name] for term, name in names.items() if name in group}
        return fields.with_field_errors(group, design, is_thick=True)

    @classmethod
    def steps(cls, group: Group) -> list[Stage]:
        field = cls.field(group)
        slices = slice_magnet(group.scheme.slicing, group.scheme.slices, MULTIPOLE_RULE)
        kicks = fields.sliced_kicks(group, field, slices)
        parts = zip(slices.spaces, kicks, fields.sliced_radiation(group, field, slices.weights), strict=False)
        stages = [[group.drift(space), kick, *emission] for space, kick, emission in parts]
        # XLA's CPU code for the reverse of a longer radiating stage runs for minutes.
        plain = group.declared <= {"l", "k2", "k3"} or not group.scheme.radiation
        if len(stages) <= KICKS_PER_STAGE and plain:
            stages = [[each for stage in stages for each in stage]]
        return [*stages, [group.drift(slices.spaces[-1])]]


class Sextupole(StraightMagnet, madx="sextupole"):
    """A sextupole: `l` (m), normal and skew strengths `k2`, `k2s` (1/m³), and `tilt` (rad)."""

    units = {"l": "m", "k2": "m^-3", "k2s": "m^-3", "tilt": "rad"}
    optional, main_order = ("k2s", "tilt"), 2


class Octupole(StraightMagnet, madx="octupole"):
    """An octupole: `l` (m), normal and skew strengths `k3`, `k3s` (1/m⁴), and `tilt` (rad)."""

    units = {"l": "m", "k3": "m^-4", "k3s": "m^-4", "tilt": "rad"}
    optional, main_order = ("k3s", "tilt"), 3


class Quadrupole(StraightMagnet, madx="quadrupole"):
    """A quadrupole: `l` (m), normal and skew `k1`, `k1s` (1/m²), and `tilt` (rad). `k1` > 0 focuses x.

    `entrance_fringe=1` and `exit_fringe=1` add the nonlinear hard edges of `k1`.
    """

    units = {"l": "m", "k1": "m^-2", "k1s": "m^-2", "tilt": "rad"} | fields.FRINGES
    optional, main_order = tuple(units)[2:], 1

    @classmethod
    def pieces(cls, group: Group) -> Any:
        return abs(group["l"]) * np.sqrt(np.hypot(group["k1"], group["k1s"])) / fields.PHASE_PER_PIECE

    @classmethod
    def steps(cls, group: Group) -> list[Stage]:
        field = cls.field(group)
        entrance, exit = fields.gradient_fringes(group, field[1, False])
        return [stage for stage in (entrance, *cls._body(group, field), exit) if stage]

    @staticmethod
    def _body(group: Group, field: fields.Field) -> list[Stage]:
        scheme = group.scheme
        rest = {term: k for term, k in field.items() if term[0] != 1}
        kicked = scheme.exact or scheme.radiation or bool(rest)
        sliced = scheme.exact or (kicked and scheme.slicing == "gauss")
        count = group.pieces * (scheme.slices if sliced else 1)
        fraction = (0.5 if kicked else 1.0) / count
        k1 = field[1, False]
        if (1, True) in field:
            body = Step(linear.skew_quadrupole, group.length(fraction), k1, field[1, True])
            group.limit_phase(xp.hypot(k1, field[1, True]), fraction)
        else:
            body = Step(linear.quadrupole, group.length(fraction), k1)
            group.limit_phase(k1, fraction)
        if not kicked:
            return [[body]] * count

        def node(weight: float) -> Stage:
            length, weights = group.length(weight / count), [weight / count]
            kinetic = [Step(exact.drift, length, length)] if scheme.exact else []
            kick = fields.sliced_kicks(group, rest, Slices([], weights)) if rest else []
            return [*kinetic, *kick, *fields.sliced_radiation(group, field, weights)[0]]

        # Simpson's rule, since its kinetic steps at the two ends merge with the neighbouring drifts.
        inner, end = [body, *node(2 / 3), body], node(1 / 6)
        return [[*end, *inner], *[[*node(1 / 3), *inner]] * (count - 1), end[::-1]]


class Solenoid(Element, madx="solenoid"):
    """A solenoid of length `l` (m) and strength `ks` (1/m), its field over the rigidity.

    A thin one has no `l`, but both its `ks` and the integrated strength `ksi` (rad) of the length that it
    stands for. In a thick one `ksi` does not act.
    """

    units = {"l": "m", "ks": "m^-1", "ksi": "rad"}
    optional, errors, kept = ("ksi",), (*ALIGNMENT, "dk"), ("lrad",)

    @classmethod
    def faults(cls, group: Group) -> dict[str, Any]:
        return {"has a ksi, and needs its ks too": (group.get("ksi") != 0) & (group["ks"] == 0)}

    @classmethod
    def pieces(cls, group: Group) -> Any:
        return abs(group["l"] * group["ks"]) / 2 / fields.PHASE_PER_PIECE

    @classmethod
    def steps(cls, group: Group) -> list[Stage]:
        b = fields.scaled(group, group["ks"]) / 2
        group.limit_phase(b * b, 1 / group.pieces)
        body = linear.exact_solenoid if group.scheme.exact else linear.solenoid
        stages = [[Step(body, group.length(1 / group.pieces), b)]] * group.pieces
        if "ksi" not in group:
            return stages
        angle = fields.scaled(group, group["ksi"]) * (group["l"] == 0) / 2
        return [*stages, [Step(linear.thin_solenoid, angle, b)]]


class Multipole(Element, madx="multipole"):
    """A thin multipole: lists `knl` and `ksl` of integrated strengths (1/mⁿ) from order 0, and `tilt` (rad).

    `knl[0]` bends the reference orbit, over the notional length `lrad` (m).
    """

    units = {"knl": "m^-n", "ksl": "m^-n", "lrad": "m", "tilt": "rad"}
    optional, errors = tuple(units), MAGNET_ERRORS

    @classmethod
    def reference_angles(cls, group: Group) -> tuple[Real, Real] | None:
        return (group.get("knl0"), group.get("ksl0")) if "knl0" in group or "ksl0" in group else None

    @classmethod
    def steps(cls, group: Group) -> list[Stage]:
        design, length = fields.listed(group, "knl", "ksl"), group["lrad"]
        dipoles = {term: angle for term, angle in design.items() if not term[0]}
        field = fields.with_field_errors(group, design, is_thick=False)
        # The reference orbit turns with the design dipoles, so only their errors kick.
        kicks = {term: kl for term, kl in field.items() if kl is not dipoles.get(term)}
        kicks |= {term: kl - dipoles[term] for term, kl in kicks.items() if term in dipoles}
        stage = fields.thin_kick(kicks)
        angles = group.get("knl0"), group.get("ksl0")
        if dipoles:
            stage.insert(0, Step(linear.reference_bend, *angles, reciprocal(length)))
        before, after = fields.thin_radiation(group, field, length, 2, angles if dipoles else None)
        if before and dipoles:
            group.valid = ~_radiates_from_a_point(*angles, length)
        return [[*before, *stage, *after]]

    @classmethod
    def radiation_sources(cls, group: Group, rays: State) -> list[Arc | PoleFace]:
        if not (angles := cls.reference_angles(group)):
            return []
        (angle, skew), k1, length = angles, group.get("knl1"), group["lrad"]
        inverse = reciprocal(length)
        middle = linear.reference_bend(rays, ray_momentum(), angle / 2, skew / 2, 2 * inverse)
        middle = linear.edge(middle, ray_momentum(), -k1 / 2, -k1 / 2)
        length = nan_where(_radiates_from_a_point(angle, skew, length), length)
        return [Arc(middle, length, angle * inverse, -skew * inverse, k1 * inverse)]


def _radiates_from_a_point(angle: Real, skew_angle: Real, length: Real) -> Real:
    """Whether any thin dipole has no notional length, and so would radiate without limit."""
    return ((length == 0) & ((angle != 0) | (skew_angle != 0))).any()
