"""What lies outside a rotating star: its quadrupole, the orbits in its equatorial plane, and its light.

Each function takes one star, and runs in NumPy too.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array

from ...core.arrays import xp
from .. import interpolation
from .spacetime import Spacetime

_FAR = 30, 70, 150  # in r_e: far from the star and from the end of the grid


class Exterior(NamedTuple):
    """What the functions here need of a star."""

    spacetime: Spacetime
    mass: Array
    radius: Array
    coordinate_radius: Array
    omega: Array
    equatorial_omega: Array
    kepler_omega: Array


def quadrupole(star: Exterior) -> Array:
    """The moment M₂ of Geroch and Hansen, as Pappas and Apostolatos (2012) take it from this metric.

    Far away ν has a term ν₂P₂(cos θ)/r³, and ζ a term a·cos 2θ/r², where a is their (b + 1/4)M². Both vanish
    for a sphere on any grid, so that Q = −ν₂ − 4aM/3 keeps its digits at slow spin.
    """
    spacetime, r_e = star.spacetime, star.coordinate_radius
    if spacetime.theory != "general":
        return star.mass * np.nan
    nodes = np.searchsorted(spacetime.outer_radii, _FAR)
    r, nodes = spacetime.outer_radii[nodes], spacetime.cells + nodes
    at_infinity = np.linalg.inv(np.vander(1 / r))[-1]
    lapse, zeta = (spacetime.coefficients[i, nodes, 1] @ (at_infinity * r**n) for i, n in [(0, 3), (3, 2)])
    return -spacetime.scales.strength * r_e**2 * (r_e * lapse + 4 / 3 * star.mass * zeta)


def orbital_speed(gravity: Array, widening: Array, twist: Array, sense: int = 1) -> Array:
    """That of a circular orbit, from the slopes of ν and of ln(Br), and that of ω times Br/N."""
    return (twist + sense * xp.sqrt(twist**2 + 4 * widening * gravity)) / (2 * widening)


def _along_equator(star: Exterior) -> tuple[Array, Array, Array]:
    """ν, ln(Br/r_e) and ω·r_e at the nodes from the surface on."""
    spacetime = star.spacetime
    theory, (s, _, _, unit) = spacetime.equations, spacetime.scales
    values = spacetime.values(np.zeros(1))[:, spacetime.cells :, 0]
    log_lapse = theory.log_lapse(s, values)
    log_radius = xp.log(theory.lever(s, values) * spacetime.outer_radii) + log_lapse
    return log_lapse, log_radius, star.omega * star.coordinate_radius * unit * values[2]


def innermost_orbit(star: Exterior, sense: int) -> tuple[Array, Array]:
    """The circumferential radius and the rate of the innermost orbit beyond which all are stable.

    That is where the specific angular momentum ℓ has its last minimum, or else the surface.
    """
    log_r = np.log(star.spacetime.outer_radii)
    slope, cells = interpolation.polynomial_matrix(log_r, log_r, 1), log_r.size - 1
    log_lapse, log_radius, dragging = _along_equator(star)
    lever, widening = xp.exp(log_radius - log_lapse), slope @ log_radius
    speed = orbital_speed(slope @ log_lapse, widening, lever * (slope @ dragging), sense)
    stability = widening * (1 - speed**2) + slope @ xp.log(xp.abs(speed))  # (1 − V²) d ln|ℓ|/d ln r
    cell = xp.where(stability[:-1] < 0, np.arange(cells), -1).max()

    def at(table: Array, place: Array) -> Array:
        nodes, weights = interpolation.stencil(place, 0, cells, cell)
        return xp.stack(weights) @ table[xp.stack(nodes)]

    rise = xp.where(cell < 0, 1, stability[cell + 1] - stability[cell])
    place = cell + xp.asarray(0.5)
    for _ in range(8):
        place = xp.where(cell < 0, 0, place - at(stability, place) / rise)
    rate = (dragging + speed / lever) * xp.exp(1.5 * log_radius)  # nearly constant
    radius = xp.exp(at(log_radius, place))
    rate = at(rate, place) / (radius**1.5 * star.coordinate_radius)
    rate = xp.where((cell < 0) & (sense > 0), star.kepler_omega, rate)
    return xp.where(cell < 0, star.radius, radius * star.coordinate_radius), rate


def equatorial_redshift(star: Exterior, sense: int) -> Array:
    """Of light that leaves the equator along its motion, or against it."""
    log_lapse, log_radius, dragging = (table[0] for table in _along_equator(star))
    lever = sense * xp.exp(log_radius - log_lapse)
    speed = lever * (star.equatorial_omega * star.coordinate_radius - dragging)
    return xp.sqrt((1 - speed) / (1 + speed)) * xp.exp(-log_lapse) / (1 + lever * dragging) - 1
