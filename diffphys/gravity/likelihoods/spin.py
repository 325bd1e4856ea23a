"""The masses and radii of the stable stars at a pulsar's spin, from a few stars of the rotating solver.

At one central density, rotation raises M and R by nearly constant multiples of χ = Ω²R³/M, taken from the
static star. Those multiples are interpolated in s = √Hc, so that the cusps of the static curve are kept.
"""

import dataclasses
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core import Status, nan_where, quantity
from .. import units
from ..eos.base import AbstractEOS
from ..rotating.solver import Rotating
from ..static.branches import Branches, find_branches

FASTEST = 0.57**2  # χ. Neutron stars shed mass between 0.62² and 0.68²
_PLACES = -np.cos(np.linspace(0, np.pi, 7))


class SpinResponse(NamedTuple):
    """ΔM/(χM) and ΔR/(χR) as polynomials on a range of s, mapped onto [−1, 1]."""

    span: Annotated[Float[Array, " 2"], quantity(axes="end", unit="1")]
    coefficients: Annotated[Float[Array, "powers 2"], quantity(axes="power response", unit="1")]


def spin_response(
    eos: AbstractEOS, family: Branches, frequency_hz: float, lightest: float, solver: Rotating
) -> SpinResponse:
    """It is NaN if a rotating star fails."""
    roots, chi = jnp.sqrt(family.central_log_enthalpy), _chi(family, frequency_hz)
    last = jnp.maximum(family.branch.size - jnp.argmax(family.branch[::-1] >= 0), 1)
    wanted = (chi < FASTEST) & (family.mass > 0.85 * lightest)
    first = jnp.minimum(jnp.argmax(wanted), last - 1)
    span = jnp.stack([roots[first], roots[last]])
    nodes = span.mean() + jnp.diff(span) / 2 * _PLACES
    # The solver gets stars of the curve itself, so that no error of interpolation enters their ratio.
    i = jnp.clip(jnp.searchsorted(roots, nodes), first, last)
    density = eos.barotrope().state(family.central_log_enthalpy[i]).density

    def spun(density: Array) -> Array:
        star = solver(eos, density, frequency_hz=frequency_hz)
        return jnp.stack([star.mass, star.radius])

    gains = (jax.vmap(spun)(density) / jnp.stack([family.mass, family.radius], axis=-1)[i] - 1) / chi[i, None]
    powers = jnp.vander(_place(span, roots[i]))
    ridge = 1e-12 * np.eye(_PLACES.size)  # a short branch has fewer stars than nodes
    coefficients = jnp.linalg.solve(powers.T @ powers + ridge, powers.T @ gains)
    return SpinResponse(span, jnp.where(wanted[first], coefficients, 0))


def spun_family(family: Branches, response: SpinResponse, frequency_hz: float, lightest: float) -> Branches:
    """Without the light stars that would be near mass shedding, and without Love numbers."""
    chi = _chi(family, frequency_hz)
    place = _place(response.span, jnp.sqrt(family.central_log_enthalpy))
    gains = (
        jnp.vander(jnp.where(jnp.abs(place) <= 1, place, jnp.sign(place)), _PLACES.size)
        @ response.coefficients
    )
    mass, radius = jnp.stack([family.mass, family.radius]) * (1 + jnp.minimum(chi, 1.1 * FASTEST) * gains.T)

    slow = lax.cummax(lax.stop_gradient(chi), reverse=True) < FASTEST  # these and all denser stars
    i = jnp.maximum(jnp.argmax(slow), 1)
    crossing = mass[i] + (mass[i - 1] - mass[i]) * (FASTEST - chi[i]) / (chi[i - 1] - chi[i])
    least = jnp.where(slow[0] | (crossing < lightest), lightest, crossing)
    compactness = jnp.where(slow | jnp.roll(slow, -1), mass / radius, 1e-6)  # the others count as dilute
    branch, ranges, _ = find_branches(
        family.central_log_enthalpy, mass, compactness, least, len(family.mass_ranges)
    )
    failed = family.ok & ~jnp.isfinite(lax.stop_gradient(response.coefficients)).all()
    status = jnp.where(failed, Status.NOT_CONVERGED.value, family.status)
    mass, radius, ranges = nan_where(failed, (mass, radius, ranges))
    changes = {
        "mass": mass,
        "radius": radius,
        "love_number": jnp.full_like(mass, np.nan),
        "mass_ranges": ranges,
    }
    return dataclasses.replace(family, **changes, branch=branch, status=status)


def _chi(family: Branches, frequency_hz: float) -> Array:
    return (2 * np.pi * frequency_hz * units.HZ) ** 2 * family.radius**3 / jnp.abs(family.mass)


def _place(span: Array, root: Array) -> Array:
    return (2 * root - span.sum()) / (span[1] - span[0])
