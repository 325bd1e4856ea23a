"""The ends of a quadrupole field."""

from .series import inverse
from .state import Momentum, Real, State


def quadrupole_fringe(z: State, m: Momentum, k1: Real) -> State:
    """The hard edge at which the gradient rises by `k1`.

    The positions move in third order. The momenta follow by the inverse Jacobian, which makes it symplectic.
    """
    u, xx, yy = k1 * m.inverse * (1 / 12), z.x * z.x, z.y * z.y
    dx, dy = u * z.x * (xx + 3 * yy), -u * z.y * (yy + 3 * xx)
    stretch, shear = 3 * u * (xx + yy), 6 * u * z.x * z.y
    norm = inverse(1 - stretch * stretch + shear * shear)
    px, py = norm * ((1 - stretch) * z.px + shear * z.py), norm * ((1 + stretch) * z.py - shear * z.px)
    return z._replace(x=z.x + dx, px=px, y=z.y + dy, py=py).travel(lambda: (px * dx + py * dy) * m.inverse)
