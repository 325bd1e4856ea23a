"""What the exact Hamiltonian, H = −(1 + hx)pz + V, adds to the expanded one.

The pole faces follow Forest, Leemann and Schmidt (2006), as PTC does.
"""

import dataclasses

from .linear import drift as expanded_drift
from .series import atan_over, inverse, rsqrt, sqrt, stretch, tan_less
from .state import Momentum, Real, State


def drift(z: State, m: Momentum, length: Real, expanded: Real) -> State:
    """An exact drift of `length`, less an expanded drift of length `expanded`.

    With the two lengths equal, this is the part of the kinetic energy that a transfer matrix misses.
    """
    exact_step, expanded_step = length * rsqrt(m.pz_squared(z.px, z.py)), expanded * m.inverse
    step = exact_step - expanded_step
    out = z._replace(x=z.x + step * z.px, y=z.y + step * z.py)
    return out.travel(
        lambda: exact_step * m.total - length - 0.5 * expanded_step * m.inverse * (z.px * z.px + z.py * z.py)
    )


def curved_field(z: State, m: Momentum, length: Real, h: Real, k1: Real, k2: Real) -> State:
    """The kick from the terms of V that vanish with the curvature, to fourth order in y.

    With u = 1 + hx and g = K1 + K2x, V = V(x, 0) − u g y²/2 + (hK2 − h²g/u) y⁴/24.
    """
    x, y = z.x, z.y
    g = k1 + k2 * x
    h_over_u = h * inverse(1 + h * x)
    quartic = (k2 - h_over_u * g) * y * y
    horizontal = x * x * (k1 + 0.5 * k2 * x) - y * y * (0.5 * (g + k2 * x) + h_over_u * quartic * (1 / 24))
    vertical = y * (quartic * (1 / 6) - x * g)
    return z._replace(px=z.px - length * h * horizontal, py=z.py - length * h * vertical)


def curved_motion(z: State, m: Momentum, length: Real, h: Real) -> State:
    """The flow of (1 + hx)(P − pz) − (px² + py²)/(2P), to second order in `length`.

    The first term moves px by −h·γ(px, py, δ). Moving the positions by the derivatives of γ makes that an
    exactly symplectic map, and one that is regular at h = 0.
    """
    z = expanded_drift(z, m, -0.5 * length)
    pz_squared = m.pz_squared(z.px, z.py)
    r = rsqrt(pz_squared)
    slope_x, slope_y, secant = z.px * r, z.py * r, m.total * r
    lag = (z.px * z.px + z.py * z.py) * inverse(m.total + pz_squared * r)  # P − pz, without cancellation
    half_angle = 0.5 * length * h
    shrink, second = 1 - half_angle * slope_x, half_angle * lag * r
    gamma_px = length * (slope_x * shrink - second * (1 + slope_x * slope_x))
    gamma_py = length * slope_y * (shrink - second * slope_x)
    x = (z.x + gamma_px) * inverse(1 - h * gamma_px)
    out = z._replace(x=x, px=z.px - h * length * lag * shrink, y=z.y + (1 + h * x) * gamma_py)
    out = out.travel(lambda: (1 + h * x) * length * ((secant - 1) * shrink - second * slope_x * secant))
    return expanded_drift(out, m, -0.5 * length)


def face_rotation(z: State, m: Momentum, cos: Real, sin: Real) -> State:
    """Through field-free space to a plane that is turned about the vertical."""
    pz = sqrt(m.pz_squared(z.px, z.py))
    reach = z.x * inverse(pz * cos - z.px * sin)
    out = z._replace(x=reach * pz, px=z.px * cos + pz * sin, y=z.y + reach * sin * z.py)
    return out.travel(lambda: reach * sin * m.total)


def displacement(z: State, m: Momentum, *frame: Real) -> State:
    """Through field-free space into any other frame, given by its three axes and its origin."""

    def project(u: Real, v: Real, w: Real) -> list[Real]:
        return [frame[i] * u + frame[i + 1] * v + frame[i + 2] * w for i in (0, 3, 6)]

    px, py, pz = project(z.px, z.py, sqrt(m.pz_squared(z.px, z.py)))
    x, y, s = project(z.x - frame[9], z.y - frame[10], -frame[11])
    back = s * inverse(pz)
    return z._replace(x=x - back * px, px=px, y=y - back * py, py=py).travel(lambda: -back * m.total)


def wedge(z: State, m: Momentum, cos: Real, sin: Real, field: Real) -> State:
    """The same through a uniform field. The angle turned is found by its half tangent, to allow b = 0."""
    pz = sqrt(m.pz_squared(z.px, z.py))
    free_px = z.px * cos + pz * sin
    px = free_px - field * z.x * sin
    half = z.x * sin * inverse(pz * cos - z.px * sin + sqrt(m.pz_squared(px, z.py)))
    arc = 2 * half * atan_over(field * half)
    out = z._replace(x=z.x * cos + half * (free_px + px), px=px, y=z.y + arc * z.py)
    return out.travel(lambda: arc * m.total)


@dataclasses.dataclass(frozen=True)
class Fringe:
    """The edge of a dipole field b: py −= Φ(px, py, δ)·y, completed to a symplectic map.

    Φ = b tan[atan(X/(1 + Y²)) − ψ], with X = px/pz, Y = py/pz and ψ = 2b·HGAP·FINT·(1 + X²(2 + Y²))·f.

    Attributes:
        kind: "hard" has ψ = 0 and takes only b. "ptc" has f = pz, and "physical" f = pz/P²; these also
            take 2b·HGAP·FINT and the strength of the cubic kick.
    """

    kind: str

    def __call__(self, z: State, m: Momentum, field: Real, *soft: Real) -> State:
        pz_squared = m.pz_squared(z.px, z.py)
        r = rsqrt(pz_squared)
        sx, sy = z.px * r, z.py * r
        flat = 1 + sy * sy
        tan = sx * inverse(flat)
        # `by_*` are the derivatives of the angle in Φ by X, by Y, and by δ in f.
        norm = inverse(flat * flat + sx * sx)
        by_sx, by_sy, by_delta, psi = flat * norm, -2 * sx * sy * norm, 0.0, 0.0
        if soft:
            scale = soft[0] * m.inverse * m.inverse if self.kind == "physical" else soft[0]
            depth = scale * pz_squared * r
            lean = 2 * depth * sx
            psi = depth + 0.5 * lean * sx * (1 + flat)
            tan = tan_less(tan, psi)
            by_sx, by_sy = by_sx - lean * (1 + flat), by_sy - lean * sx * sy
            by_delta = 2 * psi * m.inverse if self.kind == "physical" else 0.0
        by_pz = sx * by_sx + sy * by_sy + psi  # times −pz, and through X and Y too
        gain = field * (1 + tan * tan) * r
        y = z.y * stretch(z.y * gain * (by_sy + sy * by_pz))
        shift = 0.5 * y * y * gain
        out = z._replace(x=z.x + shift * (by_sx + sx * by_pz), y=y, py=z.py - field * tan * y)
        out = out.travel(lambda: shift * r * (by_pz * m.total - by_delta * pz_squared))
        if not soft:
            return out
        kick = soft[1] * m.inverse * y * y * y
        return out._replace(py=out.py - kick).travel(lambda: 0.25 * kick * y * m.inverse)
