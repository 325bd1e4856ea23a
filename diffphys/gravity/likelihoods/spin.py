"""The masses and radii of the stable stars at a pulsar's spin, from a few stars of the rotating solver.

At one central density, rotation raises M and R by nearly constant multiples of χ = Ω²R³/M, taken from the
static star. Those multiples are interpolated in s = √Hc, so that the cusps of the static curve are kept.
"""

import dataclasses
from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core import Status, is_traced, nan_where, quantity
from ...core.arrays import without_compiling, xp
from .. import units
from ..eos.base import AbstractEOS
from ..rotating.sequences import rotating_sequence
from ..rotating.solver import Rotating
from ..static.branches import Branches, find_branches

FASTEST = 0.57**2  # χ. Neutron stars shed mass between 0.62² and 0.68²
_PLACES = -np.cos(np.linspace(0, np.pi, 7))
_REACH = 1.03  # of the polynomials, which the interval that holds the fastest star needs


class SpinResponse(NamedTuple):
    """ΔM/(χM) and ΔR/(χR) as polynomials on a range of s, mapped onto [−1, 1]."""

    span: Annotated[Float[Array, " 2"], quantity(axes="end", unit="1")]
    coefficients: Annotated[Float[Array, "powers 2"], quantity(axes="power response", unit="1")]


def spin_response(
    eos: AbstractEOS, family: Branches, frequency_hz: float, lightest: float, solver: Rotating
) -> SpinResponse:
    """It is NaN if a rotating star fails. Concrete values wait for no compiler."""
    if not is_traced(family) and not family.ok:
        return SpinResponse(jnp.asarray(_PLACES[[0, -1]]), jnp.asarray(np.zeros((_PLACES.size, 2))))
    nodes = _nodes(family, frequency_hz, lightest)
    stars = rotating_sequence(
        eos, solver=solver, throw=False, central_log_enthalpy=nodes.central, frequency_hz=frequency_hz
    )
    return _through(nodes, stars.mass, stars.radius)


class _Nodes(NamedTuple):
    """The static stars that are spun up. They are the curve's own, so no interpolation enters the gains."""

    span: Array
    central: Array
    sizes: Array  # M and R
    chi: Array
    are_wanted: Array


@without_compiling
def _nodes(family: Branches, frequency_hz: float, lightest: float) -> _Nodes:
    roots, chi = xp.sqrt(family.central_log_enthalpy), _chi(family, frequency_hz)
    last = xp.maximum(family.branch.size - xp.argmax(family.branch[::-1] >= 0), 1)
    wanted = (chi < FASTEST) & (family.mass > 0.85 * lightest)
    first = xp.minimum(xp.argmax(wanted), last - 1)
    span = xp.stack([roots[first], roots[last]])
    i = xp.clip(xp.searchsorted(roots, span.mean() + xp.diff(span) / 2 * _PLACES), first, last)
    sizes = xp.stack([family.mass, family.radius], axis=-1)
    return _Nodes(span, family.central_log_enthalpy[i], sizes[i], chi[i], wanted[first])


@without_compiling
def _through(nodes: _Nodes, mass: Array, radius: Array) -> SpinResponse:
    gains = (xp.stack([mass, radius], axis=-1) / nodes.sizes - 1) / nodes.chi[:, None]
    powers = xp.vander(_place(nodes.span, xp.sqrt(nodes.central)))
    ridge = 1e-12 * np.eye(_PLACES.size)  # a short branch has fewer stars than nodes
    coefficients = xp.linalg.solve(powers.T @ powers + ridge, powers.T @ gains)
    return SpinResponse(nodes.span, xp.where(nodes.are_wanted, coefficients, 0))


def spun_family(family: Branches, response: SpinResponse, frequency_hz: float, lightest: float) -> Branches:
    """Without the light stars that would be near mass shedding, and without Love numbers."""
    chi = _chi(family, frequency_hz)
    place = _place(response.span, jnp.sqrt(family.central_log_enthalpy))
    place = jnp.where(jnp.abs(place) <= _REACH, place, _REACH * jnp.sign(place))
    gains = jnp.vander(place, _PLACES.size) @ response.coefficients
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
        "error": family.error + _error(response, jnp.where(branch >= 0, chi[1:], 0).max()),
    }
    return dataclasses.replace(family, **changes, branch=branch, status=status)


def _error(response: SpinResponse, chi: Array) -> Array:
    """Of the interpolated gains, from their two highest terms in Chebyshev's series."""
    highest = jnp.abs(response.coefficients[:2]).T @ 2.0 ** (np.array([2, 3]) - _PLACES.size)
    return lax.stop_gradient(2 * chi * highest.max())


def _chi(family: Branches, frequency_hz: float) -> Array:
    return (2 * np.pi * frequency_hz * units.HZ) ** 2 * family.radius**3 / xp.abs(family.mass)


def _place(span: Array, root: Array) -> Array:
    return (2 * root - span.sum()) / (span[1] - span[0])
