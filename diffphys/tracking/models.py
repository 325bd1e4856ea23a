"""The three models: how each kind of element is composed of maps.

Every model solves the linear motion in a magnet exactly and treats the rest as kicks, so the optics on the
design orbit does not depend on the slicing. Which maps an element gets follows from the attributes that it
declares, never from their values, so a strength of zero has the right derivative.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from .maps import exact, kicks, linear
from .maps.series import MAX_PHASE
from .maps.state import Map, Real
from .slicing import BEND_RULE, MULTIPOLE_RULE, Slices, slice_magnet

MODELS = ("exact", "expanded", "matrix")
FRINGES = ("physical", "ptc")

MAX_KICKED_PHASE = 2.0  # of one slice of a bend; beyond it the chromaticity is off by over 1e-3
KICKS_PER_STAGE = 6


@dataclasses.dataclass(frozen=True)
class Scheme:
    """The numerical choices that decide the maps."""

    model: str
    fringe: str
    slices: int
    slicing: str

    @property
    def exact(self) -> bool:
        return self.model == "exact"

    @property
    def drift(self) -> Map:
        return exact.drift if self.exact else linear.drift

    def drift_step(self, length: Real) -> "Step":
        return Step(self.drift, (length, jnp.zeros_like(length)) if self.exact else (length,))


class Step(NamedTuple):
    """A map with its parameters, each an array over a group of like elements."""

    map: Map
    parameters: tuple[Real, ...]


Stage = list[Step]
"""Steps that the tracker compiles as one unit. Long magnets repeat a few kinds of stage."""


def _step(map: Map, *parameters: Real) -> Step:
    return Step(map, parameters)


def reciprocal(x: Real) -> Real:
    """1/x, and zero where MAD-X uses x = 0 to switch a term off."""
    return jnp.where(x == 0, 0.0, 1 / jnp.where(x == 0, 1.0, x))


def curvature(angle: Real, length: Real) -> Real:
    """Infinite, and so invalid, for a bend with an angle and no length."""
    return angle / jnp.where((length == 0) & (angle == 0), 1.0, length)


def edge_lens(h: Real, face: Real, fint: Real, hgap: Real) -> tuple[Real, Real]:
    """The parameters of `linear.edge` for a pole face."""
    psi = 2 * hgap * fint * h * (1 + jnp.sin(face) ** 2) / jnp.cos(face)
    return h * jnp.tan(face), h * jnp.tan(face - psi)


class Composer:
    """Composes a group of elements of one kind that declare the same attributes.

    Equal parameters are the same Python object, which lets the tracker load them once.

    Attributes:
        overload: After `stages()`, the largest squared phase advance of a step over what it can bear.
    """

    def __init__(
        self, scheme: Scheme, kind: str, declared: frozenset[str], pieces: int, read: Callable[[str], Real]
    ) -> None:
        self.scheme, self.kind, self.declared, self.pieces = scheme, kind, declared, pieces
        self.read = functools.cache(read)
        self.part = functools.cache(lambda fraction: self.read("l") * fraction)
        self.overload: Real | float = 0.0

    def stages(self) -> list[Stage]:
        stages = _BODIES.get(self.kind, Composer._drift)(self)
        if "tilt" not in self.declared or self.kind not in _BODIES:
            return stages
        return [[self._rotation(self.read("tilt"))], *stages, [self._rotation(-self.read("tilt"))]]

    def _rotation(self, angle: Real) -> Step:
        return _step(linear.rotation, jnp.cos(angle), jnp.sin(angle))

    def _space(self, fraction: float) -> Step:
        length = self.part(fraction)
        if self.scheme.exact:
            return _step(exact.drift, length, self.part(0.0))
        return _step(linear.drift, length)

    def _limit(self, k: Real, fraction: float, phase: float = MAX_PHASE) -> None:
        self.overload = jnp.max(jnp.abs(k) * self.part(fraction) ** 2) / phase**2

    def _kicks(self, strengths: Mapping[tuple[int, bool], Real], slices: Slices, share: float = 1.0) -> Stage:
        """One kick for each slice of a thick magnet with these strengths, keyed by (order, skew)."""
        kick = kicks.MultipoleKick(tuple(strengths), corrected=slices.levers is not None)

        @functools.cache
        def step(weight: float, lever: float | None) -> Step:
            length = self.part(weight * share)
            terms = [k * length / math.factorial(order) for (order, _), k in strengths.items()]
            return _step(kick, *terms, *([] if lever is None else [self.part(lever / share)]))

        return list(map(step, slices.weights, slices.levers or [None] * len(slices.weights)))

    def _drift(self) -> list[Stage]:
        return [[self._space(1.0)]]

    def _srotation(self) -> list[Stage]:
        return [[self._rotation(self.read("angle"))]]

    def _dipedge(self) -> list[Stage]:
        return [[_step(linear.edge, *edge_lens(*map(self.read, ("h", "e1", "fint", "hgap"))))]]

    def _kicker(self) -> list[Stage]:
        kick = _step(kicks.MultipoleKick(((0, False), (0, True))), -self.read("hkick"), self.read("vkick"))
        return [[self._space(0.5), kick, self._space(0.5)]]

    def _multipole(self) -> list[Stage]:
        names = {
            (int(name[3:]), name[1] == "s"): name for name in self.declared if name[:3] in ("knl", "ksl")
        }
        stage = []
        if (0, False) in names or (0, True) in names:
            angles = [
                self.read(name) if name in self.declared else self.part(0.0) for name in ("knl0", "ksl0")
            ]
            stage.append(_step(linear.reference_bend, *angles, reciprocal(self.read("lrad"))))
        if terms := tuple(sorted(term for term in names if term[0])):
            strengths = [self.read(names[term]) / float(math.factorial(term[0])) for term in terms]
            stage.append(_step(kicks.MultipoleKick(terms), *strengths))
        return [stage]

    def _thick_multipole(self) -> list[Stage]:
        order = 2 if self.kind == "sextupole" else 3
        strengths = {(order, False): self.read(f"k{order}")}
        if f"k{order}s" in self.declared:
            strengths[order, True] = self.read(f"k{order}s")
        slices = slice_magnet(self.scheme.slicing, self.scheme.slices, MULTIPOLE_RULE)
        pairs = zip(map(self._space, slices.spaces), self._kicks(strengths, slices), strict=False)
        stages = [list(pair) for pair in pairs]
        if len(stages) <= KICKS_PER_STAGE:
            stages = [[step for stage in stages for step in stage]]
        return [*stages, [self._space(slices.spaces[-1])]]

    def _quadrupole(self) -> list[Stage]:
        count = self.pieces * (self.scheme.slices if self.scheme.exact else 1)
        fraction = (0.5 if self.scheme.exact else 1.0) / count
        k1 = self.read("k1")
        if "k1s" in self.declared:
            body = _step(linear.skew_quadrupole, self.part(fraction), k1, self.read("k1s"))
            self._limit(jnp.hypot(k1, self.read("k1s")), fraction)
        else:
            body = _step(linear.quadrupole, self.part(fraction), k1)
            self._limit(k1, fraction)
        if not self.scheme.exact:
            return [[body]] * count

        def kinetic(weight: float) -> Step:
            return _step(exact.drift, self.part(weight / count), self.part(weight / count))

        # Simpson's rule, since its kicks at the two ends merge with the neighbouring drifts.
        inner = [body, kinetic(2 / 3), body]
        return [[kinetic(1 / 6), *inner], *[[kinetic(1 / 3), *inner]] * (count - 1), [kinetic(1 / 6)]]

    def _solenoid(self) -> list[Stage]:
        b = self.read("ks") / 2
        self._limit(b * b, 1 / self.pieces)
        body = linear.exact_solenoid if self.scheme.exact else linear.solenoid
        return [[_step(body, self.part(1 / self.pieces), b)]] * self.pieces

    def _bend(self) -> list[Stage]:
        h = field = curvature(self.read("angle"), self.read("l"))
        if "k0" in self.declared:  # zero stands for h; its derivative is still that of the field
            k0 = self.read("k0")
            field = jnp.where(k0 == 0, h + (k0 - lax.stop_gradient(k0)), k0)
        body = self._bend_body(h, field)
        entrance, exit = self._face(field, "e1", "fint", +1), self._face(field, "e2", "fintx", -1)
        if len(body) == 1:
            return [[*entrance, *body[0], *exit]]
        return [entrance, *body[:-1], [*body[-1], *exit]]

    def _bend_body(self, h: Real, field: Real) -> list[Stage]:
        scheme, k1, k2 = self.scheme, self.read("k1"), self.read("k2")
        k = jnp.maximum(jnp.abs(h * field + k1), jnp.abs(k1))

        def matrix(fraction: float) -> Step:
            return _step(linear.bend, self.part(fraction), h, field, k1)

        if not scheme.exact and "k2" not in self.declared:
            self._limit(k, 1 / self.pieces)
            return [[matrix(1 / self.pieces)]] * self.pieces
        count = self.pieces * scheme.slices
        self._limit(k, 1 / count, MAX_KICKED_PHASE)
        slices = slice_magnet(scheme.slicing, count, BEND_RULE)
        nodes: list[Stage] = [[] for _ in slices.weights]
        if scheme.exact:
            for node, weight in zip(nodes, slices.weights, strict=True):
                potential = _step(exact.curved_field, self.part(weight / 2), h, k1, k2)
                node += [potential, _step(exact.curved_motion, self.part(weight), h), potential]
        if "k2" in self.declared:
            sextupole = self._kicks({(2, False): k2}, slices, share=0.5 if scheme.exact else 1.0)
            nodes = [
                [kick, *node, kick] if node else [kick] for kick, node in zip(sextupole, nodes, strict=True)
            ]
        stages = [[matrix(space), *node] for space, node in zip(slices.spaces, nodes, strict=False)]
        return [*stages, [matrix(slices.spaces[-1])]]

    def _face(self, field: Real, angle: str, integral: str, direction: int) -> Stage:
        """The steps of a pole face, for `direction` +1 into the magnet and −1 out of it."""
        face, fint, hgap = self.read(angle), self.read(integral), self.read("hgap")
        turned, soft = angle in self.declared, {integral, "hgap"} <= self.declared
        cubic = field * field * reciprocal(18 * hgap * fint)
        if not self.scheme.exact:
            lens = [_step(linear.edge, *edge_lens(field, face, fint, hgap))] if turned or soft else []
            return lens + [_step(kicks.cubic_edge, cubic)] * (soft and self.scheme.model == "expanded")
        b = direction * field
        if soft:
            fringe = _step(exact.Fringe(self.scheme.fringe), b, 2 * b * hgap * fint, cubic)
        else:
            fringe = _step(exact.Fringe("hard"), b)
        if not turned:
            return [fringe]
        cos, sin = jnp.cos(face), jnp.sin(face)
        gradient = _step(kicks.MultipoleKick(((2, False),)), -self.read("k1") * face)
        steps = [_step(exact.face_rotation, cos, sin), fringe, gradient, _step(exact.wedge, cos, -sin, field)]
        return steps[::direction]


_BODIES: dict[str, Callable[[Composer], list[Stage]]] = {
    "quadrupole": Composer._quadrupole,
    "sextupole": Composer._thick_multipole,
    "octupole": Composer._thick_multipole,
    "sbend": Composer._bend,
    "rbend": Composer._bend,
    "multipole": Composer._multipole,
    "dipedge": Composer._dipedge,
    "solenoid": Composer._solenoid,
    "srotation": Composer._srotation,
    **dict.fromkeys(("kicker", "tkicker", "hkicker", "vkicker"), Composer._kicker),
}
"""Every other kind is a drift to the transverse motion."""
