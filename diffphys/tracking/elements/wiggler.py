"""Wigglers and undulators, by their Hamiltonian averaged over a period.

A field By = B cos(kx x) cosh(ky y) cos(kz s), with ky² = kx² + kz², has the vector potential A sin(kz s) in
units of p0/q. Its average acts as the potential A²/(4P), to a relative error of (λ/ρ)². The potentials of
different harmonics add.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import xp
from ..maps import linear
from ..maps.energy import Radiation, Recoil
from ..maps.series import sin
from ..maps.slicing import BEND_RULE, photon_sources, slice_magnet
from ..maps.state import Momentum, Real, State
from ..maps.steps import Stage, Step, reciprocal, root
from .base import NEEDS_ENERGY, Element
from .catalogue import SPEED_OF_LIGHT
from .group import Arc, Group, PoleFace, ray_momentum

PHASE_PER_PIECE = 0.5  # rad
LENGTH_PER_PIECE = 2.5  # m; the field varies within millimetres, which a steep track crosses in that length

_ALONG: Any = np.polynomial.legendre.leggauss(4)
_QUARTER = np.polynomial.legendre.leggauss(6)  # |B|³ is smooth only within a quarter of a period
HARMONICS = range(2, 10)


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

    The harmonics n = 2 to 9 add `ratio3`·`by`·cos(`kx3`·x)·cos(3·2πs/`period` + `phase3`), and so on.
    """

    units = {"l": "m", "period": "m", "by": "T", "kx": "m^-1", "bx": "T", "ky": "m^-1", "tilt": "rad"}
    units |= {
        f"{key}{n}": x for n in HARMONICS for key, x in (("ratio", "1"), ("kx", "m^-1"), ("phase", "rad"))
    }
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
        shapes = []
        for upright, h, a, reach, *_ in _waves(group, 1.0):
            b = xp.hypot(a, 1 / reach)
            shapes.append((AveragedKick(upright), (h * reach) ** 2 / 4, (a, b, (a / b) ** 2)))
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


class _Wave(NamedTuple):
    """A field that bends in x if it is `upright`, and otherwise in y, by h·cos(s/reach + phase)."""

    upright: bool
    h: Real
    roll_off: Real
    reach: Real
    phase: Real | float
    order: int = 1


def _waves(group: Group, scale: Real | float) -> list[_Wave]:
    per_field, reach = scale * per_rigidity(group), group["period"] / (2 * math.pi)
    h, get = group["by"] * per_field, group.get
    waves = [_Wave(True, h, get("kx"), reach, 0.0)]
    waves += [_Wave(False, get("bx") * per_field, get("ky"), reach, -math.pi / 2)] * ("bx" in group)
    for n in (n for n in HARMONICS if f"ratio{n}" in group):
        waves.append(_Wave(True, h * get(f"ratio{n}"), get(f"kx{n}"), reach / n, get(f"phase{n}"), n))
    return waves


def _focusing(group: Group) -> tuple[Real, Real]:
    """The mean focusing of x and of y in 1/m²."""
    kx = ky = group.length(0.0)
    for upright, h, roll_off, reach, *_ in _waves(group, 1.0):
        across = -((h * roll_off * reach) ** 2) / 2
        along = h * h / 2 - across
        kx, ky = (kx + across, ky + along) if upright else (kx + along, ky + across)
    return kx, ky


def _over_a_period(group: Group, scale: Real | float) -> tuple[Any, Real, Real, Real]:
    """Shares of a period along a first axis, and in x and y the curvature, the dispersion and its slope."""
    waves = _waves(group, scale)
    panels, shape = 4 * waves[-1].order, (-1, *[1] * waves[0].h.ndim)
    phases = ((np.arange(panels)[:, None] + (_QUARTER[0] + 1) / 2) * 2 * np.pi / panels).reshape(shape)
    planes = [[0 * phases * waves[0].h] * 3 for _ in "xy"]
    for upright, h, _, reach, phase, n in waves:
        cos, sine = xp.cos(n * phases + phase), xp.sin(n * phases + phase)
        terms = h * cos, -h * reach**2 * cos, h * reach * sine
        planes[not upright] = [a + b for a, b in zip(planes[not upright], terms, strict=True)]
    curvature, dispersion, slope = (xp.stack(pair) for pair in zip(*planes, strict=True))
    return np.tile(_QUARTER[1] / 2 / panels, panels).reshape(shape), curvature, dispersion, slope


def periodic_emission(group: Group, weights: list[float], scale: Real | float) -> list[Stage]:
    """The radiation of each slice: that of a uniform field in part of it, with the same ⟨B²⟩ and ⟨|B|³⟩."""
    if not group.scheme.radiation:
        return [[] for _ in weights]
    shares, curvature, _, slope = _over_a_period(group, scale)
    squares = (curvature**2).sum(0)
    mean_square, cubes = (shares * squares).sum(0), shares * squares**1.5
    h = cubes.sum(0) * reciprocal(mean_square)
    filled, slopes = (
        mean_square * reciprocal(h * h),
        root((cubes * slope**2).sum(1) * reciprocal(cubes.sum(0))),
    )
    mean, recoil = Radiation(((0, False),)), (Recoil.WIGGLE, slopes[0], slopes[1])

    def one(weight: float, share: float) -> Stage:
        parameters = group.loss_rate(weight) * filled, group.length(0.0), h
        return [group.emission(mean, parameters, group.loss_rate(share) * filled, *recoil)]

    return [one(weight, share) for weight, (share, _) in zip(weights, photon_sources(weights), strict=True)]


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
    shares, (hx, hy), dispersion, slope = _over_a_period(group, scale)
    (dx, dy), (dpx, dpy) = m.delta * dispersion, m.delta * slope
    shares = np.tile(_ALONG[1] / 2, group.pieces)[:, None, None, None] * shares
    return Arc(State(x + dx, px + dpx, y + dy, py + dpy), shares * length, hx, hy, zero)
