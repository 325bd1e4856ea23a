"""Thick bends, and their pole faces."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...core.arrays import scan, stop_gradient, xp
from ..maps import exact, kicks, linear
from ..maps.alignment import ALIGNMENT
from ..maps.slicing import BEND_RULE, MULTIPOLE_RULE, slice_magnet
from ..maps.state import Real, State
from ..maps.steps import Stage, Step, curvature, reciprocal
from . import fields
from .base import Element
from .catalogue import MAGNET_ERRORS
from .group import Arc, Group, PoleFace, ray_momentum

ANGLE_PER_PIECE = 0.3  # rad
MAX_KICKED_PHASE = 2.0  # of one slice of a bend; beyond it the chromaticity is off by over 1e-3
NODES = 8  # of the Gauss quadrature of the radiation integrals, for each piece


_gauss_rule = functools.cache(np.polynomial.legendre.leggauss)


def _edge_lens(h: Real, face: Real, fint: Real, hgap: Real) -> tuple[Real, Real]:
    """The parameters of `linear.edge` for a pole face."""
    psi = 2 * hgap * fint * h * (1 + xp.sin(face) ** 2) / xp.cos(face)
    return h * xp.tan(face), h * xp.tan(face - psi)


class Bend(Element, madx=""):
    """What sector and rectangular bends share. The ring gives both the length and the faces of a sector."""

    units = {"l": "m", "angle": "rad", "k1": "m^-2", "k0": "m^-1", "k2": "m^-3", "e1": "rad", "e2": "rad"}
    units |= {"fint": "1", "fintx": "1", "hgap": "m", "tilt": "rad"} | fields.FRINGES
    optional, errors = tuple(units)[3:], MAGNET_ERRORS
    defaults = {"fintx": -1.0}  # which stands for fint
    is_bend, main_order = True, 0

    @classmethod
    def declared(cls, attributes: Iterable[str]) -> frozenset[str]:
        columns = super().declared(attributes)
        return columns.union(["fintx"] * ("fint" in columns), ["e1", "e2"] * cls.is_rectangular)

    @classmethod
    def pieces(cls, group: Group) -> Any:
        length, angle, k1 = abs(group["l"]), group["angle"], group["k1"]
        h = np.where(length > 0, angle / length, 0.0)
        phase = length * np.sqrt(np.maximum(abs(k1 + h * h), abs(k1)))
        return np.maximum(phase / fields.PHASE_PER_PIECE, abs(angle) / ANGLE_PER_PIECE)

    @classmethod
    def reference_angles(cls, group: Group) -> tuple[Real, Real]:
        return group["angle"], group.length(0.0)

    @classmethod
    def steps(cls, group: Group) -> list[Stage]:
        h = dipole = curvature(group["angle"], group["l"])
        if "k0" in group:  # zero stands for h; its derivative is still that of the field
            k0 = group["k0"]
            dipole = xp.where(k0 == 0, h + (k0 - stop_gradient(k0)), k0)
        design = {(0, False): dipole, (1, False): group["k1"]}
        design |= {(2, False): group["k2"]} if "k2" in group else {}
        field = fields.with_field_errors(group, design, is_thick=True)
        body = _body(group, h, field)
        entrance, exit = _face(group, field, "e1", "fint", +1), _face(group, field, "e2", "fintx", -1)
        rising, falling = fields.gradient_fringes(group, field[1, False])
        entrance, exit = entrance + rising, falling + exit
        if len(body) == 1:
            return [[*entrance, *body[0], *exit]]
        return [entrance, *body[:-1], [*body[-1], *exit]]

    @classmethod
    def radiation_sources(cls, group: Group, rays: State) -> list[Arc | PoleFace]:
        length, k1, h = group["l"], group["k1"], curvature(group["angle"], group["l"])
        roots, weights = map(xp.asarray, _gauss_rule(NODES * group.pieces))
        fractions = xp.append((roots + 1) / 2, 1.0)[:, None, None]

        def piece(rays: State, _: None) -> tuple[State, None]:
            return linear.bend(rays, ray_momentum(), fractions * length / group.pieces, h, h, k1), None

        inside = linear.edge(rays, ray_momentum(), *_edge_lens(h, group["e1"], group["fint"], group["hgap"]))
        inside = State(*(xp.broadcast_to(q, (len(fractions), *q.shape)) for q in inside[:4]))
        inside, _ = scan(piece, inside, length=group.pieces)
        nodes, end = State(*(q[:-1] for q in inside[:4])), State(*(q[-1] for q in inside[:4]))
        body = Arc(nodes, weights[:, None, None] * length / 2, h, 0.0, k1)
        return [PoleFace(rays, h, group["e1"]), body, PoleFace(end, h, group["e2"])]


class SBend(Bend, madx="sbend"):
    """A sector bend of arc length `l` (m) that turns the reference orbit by `angle` (rad).

    `k1` (1/m²) and `k2` (1/m³) are its gradients, and `k0` (1/m) its field where that is not `angle / l`.
    `e1` and `e2` (rad) turn the faces, `hgap` (m) is the half gap, `fint` the fringe integral, `fintx` that
    of the exit if it differs, and `tilt` (rad) rolls the bending plane. `entrance_fringe` and `exit_fringe`
    are as for a `Quadrupole`.
    """


class RBend(Bend, madx="rbend"):
    """A rectangular bend: as `SBend`, but `l` (m) is the chord and the faces count from parallel ones."""

    is_rectangular = True


class DipEdge(Element, madx="dipedge"):
    """A thin dipole face: curvature `h` (1/m), face angle `e1` (rad), `fint`, `hgap` (m), `tilt` (rad)."""

    units = {"h": "m^-1", "e1": "rad", "fint": "1", "hgap": "m", "tilt": "rad"}
    optional, errors = ("fint", "hgap", "tilt"), (*ALIGNMENT, "dk")

    @classmethod
    def steps(cls, group: Group) -> Stage:
        field, face = fields.scaled(group, group["h"]), group["e1"]
        lens = Step(linear.edge, *_edge_lens(field, face, group["fint"], group["hgap"]))
        return [lens, *fields.face_radiation(group, field, face)]

    @classmethod
    def radiation_sources(cls, group: Group, rays: State) -> list[Arc | PoleFace]:
        return [PoleFace(rays, group["h"], group["e1"])]


def _body(group: Group, h: Real, field: fields.Field) -> list[Stage]:
    scheme, pieces, dipole, k1 = group.scheme, group.pieces, field[0, False], field[1, False]
    k2 = field.get((2, False), group["k2"])
    rest = {term: k for term, k in field.items() if term not in ((0, False), (1, False))}
    k = xp.maximum(xp.abs(h * dipole + k1), xp.abs(k1))

    def matrix(fraction: float) -> Step:
        return Step(linear.bend, group.length(fraction), h, dipole, k1)

    if scheme.exact or rest:
        group.limit_phase(k, 1 / (pieces * scheme.slices), MAX_KICKED_PHASE)
        slices = slice_magnet(scheme.slicing, pieces * scheme.slices, BEND_RULE)
    else:
        group.limit_phase(k, 1 / pieces)
        if not scheme.radiation:
            return [[matrix(1 / pieces)]] * pieces
        slices = slice_magnet("gauss", pieces, MULTIPOLE_RULE)
    nodes = fields.sliced_radiation(group, field, slices.weights, h)
    if scheme.exact:
        for node, weight in zip(nodes, slices.weights, strict=True):
            potential = Step(exact.curved_field, group.length(weight / 2), h, k1, k2)
            node += [potential, Step(exact.curved_motion, group.length(weight), h), potential]
    if rest:
        thin = fields.sliced_kicks(group, rest, slices, share=0.5 if scheme.exact else 1.0)
        nodes = [[kick, *node, *[kick] * scheme.exact] for kick, node in zip(thin, nodes, strict=True)]
    stages = [[matrix(space), *node] for space, node in zip(slices.spaces, nodes, strict=False)]
    return [*stages, [matrix(slices.spaces[-1])]]


def _face(group: Group, strengths: fields.Field, angle: str, integral: str, direction: int) -> Stage:
    """The steps of a pole face, for `direction` +1 into the magnet and −1 out of it."""
    scheme, face, fint, hgap = group.scheme, group[angle], group[integral], group["hgap"]
    turned, soft = angle in group, integral in group and "hgap" in group
    field = strengths[0, False]
    emission = fields.face_radiation(group, field, face) if turned else []
    cubic = field * field * reciprocal(18 * hgap * fint)
    if not scheme.exact:
        lens = [Step(linear.edge, *_edge_lens(field, face, fint, hgap))] if turned or soft else []
        return lens + emission + [Step(kicks.cubic_edge, cubic)] * (soft and scheme.model == "expanded")
    b = direction * field
    if soft:
        fringe = Step(exact.Fringe(scheme.fringe), b, 2 * b * hgap * fint, cubic)
    else:
        fringe = Step(exact.Fringe("hard"), b)
    if not turned:
        return [fringe]
    cos, sin = xp.cos(face), xp.sin(face)
    gradient = Step(kicks.MultipoleKick(((2, False),)), -strengths[1, False] * face)
    steps = [Step(exact.face_rotation, cos, sin), fringe, gradient, Step(exact.wedge, cos, -sin, field)]
    return (emission + steps)[::direction]
