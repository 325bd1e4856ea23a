"""Exact solutions of the expanded Hamiltonian, and other maps that are linear in the coordinates.

H = (px² + py²)/(2P) − hxδ + (b − h)x + (hb + K1)x²/2 − K1y²/2, with curvature h and dipole field b.
"""

import math

from . import series
from .series import rsqrt, stumpff, stumpff_parts
from .state import Momentum, Real, State


def drift(z: State, m: Momentum, length: Real) -> State:
    step = length * m.inverse
    out = z._replace(x=z.x + step * z.px, y=z.y + step * z.py)
    return out.travel(lambda: 0.5 * step * m.inverse * (z.px * z.px + z.py * z.py))


def _virial_path(z: State, out: State, m: Momentum, length: Real, potential: Real) -> Real:
    """∫(px² + py²)/(2P²) ds in a quadratic potential, from the conserved H and the virial theorem."""
    energy = 0.5 * m.inverse * (z.px * z.px + z.py * z.py) + potential
    change = out.x * out.px + out.y * out.py - z.x * z.px - z.y * z.py
    return 0.5 * m.inverse * (energy * length + 0.5 * change)


def quadrupole(z: State, m: Momentum, length: Real, k1: Real) -> State:
    step = length * m.inverse
    strength = k1 * length
    w = strength * step
    (c_even, c_odd), (s_even, s_odd) = stumpff_parts(0, w * w), stumpff_parts(1, w * w)
    cx, cy = c_even + w * c_odd, c_even - w * c_odd
    sx, sy = s_even + w * s_odd, s_even - w * s_odd
    out = z._replace(
        x=cx * z.x + sx * step * z.px,
        px=cx * z.px - sx * strength * z.x,
        y=cy * z.y + sy * step * z.py,
        py=cy * z.py + sy * strength * z.y,
    )
    return out.travel(lambda: _virial_path(z, out, m, length, 0.5 * k1 * (z.x * z.x - z.y * z.y)))


def skew_quadrupole(z: State, m: Momentum, length: Real, k1: Real, k1s: Real) -> State:
    """Normal and skew gradients together. Rotating to a normal quadrupole would be singular at zero.

    The focusing matrix K = [[k1, −k1s], [−k1s, −k1]] has a scalar square, so any series in K is a + bK.
    """

    def focus(u: Real, v: Real) -> tuple[Real, Real]:
        return k1 * u - k1s * v, -(k1s * u + k1 * v)

    step = length * m.inverse
    scale = length * step
    k_squared = k1 * k1 + k1s * k1s
    w_squared = k_squared * scale * scale
    (c_even, c_odd), (s_even, s_odd) = stumpff_parts(0, w_squared), stumpff_parts(1, w_squared)
    c_odd, s_odd = c_odd * scale, s_odd * scale

    def plane(q: Real, p: Real, kq: Real, kp: Real) -> tuple[Real, Real]:
        return (
            c_even * q + c_odd * kq + step * (s_even * p + s_odd * kp),
            c_even * p + c_odd * kp - length * (s_even * kq + s_odd * k_squared * q),
        )

    (kx, ky), (kpx, kpy) = focus(z.x, z.y), focus(z.px, z.py)
    out = State(*plane(z.x, z.px, kx, kpx), *plane(z.y, z.py, ky, kpy), *z[4:])
    return out.travel(lambda: _virial_path(z, out, m, length, 0.5 * (z.x * kx + z.y * ky)))


def bend(z: State, m: Momentum, length: Real, h: Real, field: Real, k1: Real) -> State:
    """The body of a sector bend with a gradient."""
    step = length * m.inverse
    k = h * field + k1
    force = h * m.delta + (h - field)
    wx, wy = k * length * step, -k1 * length * step
    versine, sx, cy, sy = stumpff(2, wx), stumpff(1, wx), stumpff(0, wy), stumpff(1, wy)
    kick = length * (force - k * z.x)
    out = z._replace(
        x=z.x + step * (sx * z.px + versine * kick),
        px=(1 - wx * versine) * z.px + sx * kick,
        y=cy * z.y + sy * step * z.py,
        py=cy * z.py + sy * k1 * length * z.y,
    )

    def path() -> Real:
        area = length * (z.x + step * (versine * z.px + stumpff(3, wx) * kick))  # ∫x ds
        potential = z.x * (0.5 * k * z.x - force) - 0.5 * k1 * z.y * z.y
        return (h + 0.25 * force * m.inverse) * area + _virial_path(z, out, m, length, potential)

    return out.travel(path)


def edge(z: State, m: Momentum, horizontal: Real, vertical: Real) -> State:
    """A thin lens that defocuses x by `horizontal` and focuses y by `vertical`, in 1/m."""
    return z._replace(px=z.px + horizontal * z.x, py=z.py - vertical * z.y)


def reference_bend(z: State, m: Momentum, angle: Real, skew_angle: Real, inverse_length: Real) -> State:
    """A thin dipole that turns the reference orbit with it. It focuses if it stands for a length."""
    out = z._replace(
        px=z.px + angle * (m.delta - angle * inverse_length * z.x),
        py=z.py - skew_angle * (m.delta + skew_angle * inverse_length * z.y),
    )
    return out.travel(lambda: angle * z.x - skew_angle * z.y)


def rotation(z: State, m: Momentum, cos: Real, sin: Real) -> State:
    """Into a frame that is turned about the direction of the beam."""
    return z._replace(
        x=cos * z.x + sin * z.y,
        px=cos * z.px + sin * z.py,
        y=cos * z.y - sin * z.x,
        py=cos * z.py - sin * z.px,
    )


def shift(z: State, m: Momentum, dx: Real, dy: Real) -> State:
    """Into a frame whose origin is at (dx, dy)."""
    return z._replace(x=z.x - dx, y=z.y - dy)


def unshift(z: State, m: Momentum, dx: Real, dy: Real) -> State:
    return shift(z, m, -dx, -dy)


def _helix(z: State, m: Momentum, step: Real, b: Real) -> State:
    """Focusing and rotation by the Larmor angle b·step, where `step` is length over momentum."""
    w = (b * step) * (b * step)
    cos, reach = stumpff(0, w), step * stumpff(1, w)
    sin = b * reach
    focused = z._replace(
        x=cos * z.x + reach * z.px,
        px=cos * z.px - b * sin * z.x,
        y=cos * z.y + reach * z.py,
        py=cos * z.py - b * sin * z.y,
    )
    return rotation(focused, m, cos, sin)


def solenoid(z: State, m: Momentum, length: Real, b: Real) -> State:
    """A hard-edge solenoid with b = KS/2."""
    step = length * m.inverse
    u, v = z.px + b * z.y, z.py - b * z.x
    return _helix(z, m, step, b).travel(lambda: 0.5 * step * m.inverse * (u * u + v * v))


def thin_solenoid(z: State, m: Momentum, angle: Real, b: Real) -> State:
    """The focusing and the rotation of a solenoid without its drift, for `angle` = KSI/2 and b = KS/2."""
    turn = angle * m.inverse
    out = rotation(edge(z, m, -turn * b, turn * b), m, series.sin(turn + math.pi / 2), series.sin(turn))
    return out.travel(
        lambda: turn * m.inverse * (0.5 * b * (z.x * z.x + z.y * z.y) + z.y * z.px - z.x * z.py)
    )


def exact_solenoid(z: State, m: Momentum, length: Real, b: Real) -> State:
    """The same map with the true longitudinal momentum, which is constant inside."""
    step = length * rsqrt(m.pz_squared(z.px + b * z.y, z.py - b * z.x))
    return _helix(z, m, step, b).travel(lambda: step * m.total - length)
