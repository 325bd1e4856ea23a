"""Wigglers and undulators, by their Hamiltonian averaged over a period.

A field By = B cos(kx x) cosh(ky y) cos(kz s), with ky² = kx² + kz², has the vector potential A sin(kz s) in
units of p0/q. Its average acts as the potential A²/(4P), to a relative error of (λ/ρ)².
"""

import dataclasses
import math
from typing import Any

import numpy as np

from ...core.arrays import xp
from ..maps import linear
from ..maps.series import sin
from ..maps.slicing import BEND_RULE, slice_magnet
from ..maps.state import Momentum, Real, State
from ..maps.steps import Stage, Step, reciprocal
from . import fields
from .base import NEEDS_ENERGY, Element
from .catalogue import SPEED_OF_LIGHT
from .group import Arc, Group, PoleFace, ray_momentum

PHASE_PER_PIECE = 0.5  # rad
LENGTH_PER_PIECE = 2.5  # m; the field varies within millimetres, which a steep track crosses in that length

_ALONG: Any = np.polynomial.legendre.leggauss(4)
_QUARTER = np.polynomial.legendre.leggauss(6)  # |B|³ is smooth only within a quarter of a period
_PHASES = ((np.arange(4)[:, None] + (_QUARTER[0] + 1) / 2) * np.pi / 2).ravel()
_SHARES: Any = np.tile(_QUARTER[1] / 8, 4)


@dataclasses.dataclass(frozen=True)
class AveragedKick:
    """The kick of the potential strength·[cos²(a u) cosh²(b v) + (a/b)² sin²(a u) sinh²(b v)]/P.

    Attributes:
        upright: The field is vertical, and (u, v) is (x, y). Otherwise it is (y, x).
    """

    upright: bool

    def __call__(self, z: State, m: Momentum, strength: Real, a: Real, b: Real, ratio: Real) -> State:
        u, v = (z.x, z.y) if self.upright else (z.y, z.x)
        cos, rising, falling = sin(2 * a * u + math.pi / 2), xp.exp(2 * b * v), xp.exp(-2 * b * v)
        cosh, sinh, scale = 0.5 * (rising + falling), 0.5 * (rising - falling), 0.5 * strength * m.inverse
        du = scale * a * sin(2 * a * u) * (1 + cosh - ratio * (cosh - 1))
        dv = -scale * b * sinh * (1 + cos + ratio * (1 - cos))
        out = z._replace(px=z.px + (du if self.upright else dv), py=z.py + (dv if self.upright else du))
        return out.travel(
            lambda: 0.5 * scale * m.inverse * ((1 + cos) * (1 + cosh) + ratio * (1 - cos) * (cosh - 1))
        )


class Wiggler(Element, madx="wiggler"):
    """A wiggler or an undulator of length `l` (m), with a `period` (m) and a peak vertical field `by` (T).

    `kx` (1/m) is the roll-off across poles of finite width, as cos(kx·x). An elliptical device also has a
    horizontal field `bx` (T), a quarter of a period later, with the roll-off `ky`. `tilt` (rad) rolls it.
    """

    units = {"l": "m", "period": "m", "by": "T", "kx": "m^-1", "bx": "T", "ky": "m^-1", "tilt": "rad"}
    optional, reads_beam, is_in_madx = tuple(units)[3:], True, False

    @classmethod
    def faults(cls, group: Group) -> dict[str, Any]:
        is_on = (group["by"] != 0) | (group.get("bx") != 0)
        return {
            "needs a positive period": group["period"] <= 0,
            NEEDS_ENERGY: is_on & (group["beam.charge_per_pc"] == 0),
        }

    @classmethod
    def pieces(cls, group: Group) -> Any:
        phase = np.sqrt(np.maximum(*map(abs, _focusing(group))))
        return abs(group["l"]) * np.maximum(phase / PHASE_PER_PIECE, 1 / LENGTH_PER_PIECE)

    @classmethod
    def steps(cls, group: Group) -> list[Stage]:
        group.limit_phase(xp.maximum(*map(xp.abs, _focusing(group))), 1 / group.pieces, 2 * PHASE_PER_PIECE)
        kz, shapes = 2 * math.pi / group["period"], []
        for name, roll_off in [("by", "kx"), ("bx", "ky")][: 1 + ("bx" in group)]:
            a, amplitude = group.get(roll_off), group[name] * per_rigidity(group) / kz
            b = xp.hypot(a, kz)
            shapes.append((AveragedKick(name == "by"), amplitude**2 / 4, (a, b, (a / b) ** 2)))
        slices = slice_magnet("gauss", group.pieces * group.scheme.slices, BEND_RULE)
        emission = periodic_emission(group, slices.weights, 1.0)
        stages = [
            [group.drift(space), *(Step(kick, k * group.length(weight), *shape) for kick, k, shape in shapes)]
            + radiation
            for space, weight, radiation in zip(slices.spaces, slices.weights, emission, strict=False)
        ]
        return [*stages, [group.drift(slices.spaces[-1])]]

    @classmethod
    def radiation_sources(cls, group: Group, rays: State) -> list[Arc | PoleFace]:
        return [periodic_arc(group, rays, 1.0, *_focusing(group))]


def per_rigidity(group: Group) -> Real:
    """1/(Bρ) in 1/(T m)."""
    return 1e-9 * SPEED_OF_LIGHT * abs(group["beam.charge_per_pc"])


def _curvatures(group: Group, scale: Real | float) -> tuple[Real, Real]:
    """The peak curvatures in x and in y."""
    per_field = scale * per_rigidity(group)
    return group.get("by") * per_field, group.get("bx") * per_field


def _focusing(group: Group) -> tuple[Real, Real]:
    """The mean focusing of x and of y in 1/m²."""
    (hx, hy), reach = _curvatures(group, 1.0), group["period"] / (2 * math.pi)
    exchange = (hx * group.get("kx") * reach) ** 2 - (hy * group.get("ky") * reach) ** 2
    return (hy * hy - exchange) / 2, (hx * hx + exchange) / 2


def periodic_emission(group: Group, weights: list[float], scale: Real | float) -> list[Stage]:
    """The radiation of each slice: that of a uniform field in part of it, with the same ⟨B²⟩ and ⟨|B|³⟩."""
    if not group.scheme.radiation:
        return [[] for _ in weights]
    hx, hy = _curvatures(group, scale)
    squares = (hx * np.cos(_PHASES)[:, None]) ** 2 + (hy * np.sin(_PHASES)[:, None]) ** 2
    mean_square = (hx * hx + hy * hy) / 2
    h = (_SHARES[:, None] * squares**1.5).sum(0) * reciprocal(mean_square)
    filled = mean_square * reciprocal(h * h)
    steps = fields.sliced_radiation(group, {(0, False): h}, weights)
    return [[Step(step.map, step.parameters[0] * filled, *step.parameters[1:])] for (step,) in steps]


def periodic_arc(group: Group, rays: State, scale: Real | float, kx: Real, ky: Real) -> Arc:
    """The radiating points of a periodic field that focuses by `kx` and `ky`, with its own dispersion."""
    m, zero, length = ray_momentum(), group.length(0.0), group.length(1 / group.pieces)

    def advanced(rays: State, length: Real) -> State:
        horizontal, vertical = (linear.bend(rays, m, length, zero, zero, k) for k in (kx, -ky))
        return State(*horizontal[:2], *vertical[2:4])

    nodes = []
    for _ in range(group.pieces):
        nodes.append(advanced(rays, (_ALONG[0][:, None, None] + 1) / 2 * length))
        rays = advanced(rays, length)
    x, px, y, py = (xp.concatenate(q)[:, None] for q in zip(*(node[:4] for node in nodes), strict=True))
    (hx, hy), reach = _curvatures(group, scale), m.delta * group.get("period") / (2 * math.pi)
    cos, sine = np.cos(_PHASES)[:, None, None], np.sin(_PHASES)[:, None, None]
    x, px = x - hx * reach**2 * cos, px + hx * reach * sine
    y, py = y - hy * reach**2 * sine, py - hy * reach * cos
    shares: Any = np.outer(np.tile(_ALONG[1] / 2, group.pieces), _SHARES)[..., None, None]
    return Arc(State(x, px, y, py), shares * length, hx * cos, hy * sine, zero)
