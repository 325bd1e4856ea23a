"""Matter that holds together without pressure, as strange quark matter may."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import bounded, quantity
from ...core.arguments import all_positive
from .barotrope import DENSEST, HIGHEST_CENTRE, Barotrope, FluidState
from .base import ClosedFormEOS

_SEARCHED = 300  # times the first e + P; the heaviest star has less than 10


class SelfBound(ClosedFormEOS):
    """Matter with P = c²(e − e₀), in units of G = c = M☉ = 1. Its stars have a surface of density e₀.

    The bag model of massless quarks has c² = 1/3 and e₀ = 4B.

    Args:
        surface_energy_density: e₀, such as `240 * units.MEV_PER_FM3`.
        speed_sq: The square of the speed of sound, c² = dP/de.
    """

    surface_energy_density: Float[Array, ""] = quantity(unit="Msun^-2")
    speed_sq: Float[Array, ""] = quantity(unit="1")

    def __init__(self, surface_energy_density: ArrayLike, speed_sq: ArrayLike = 1 / 3) -> None:
        self.surface_energy_density = bounded("surface_energy_density", surface_energy_density, 0, DENSEST)
        self.speed_sq = bounded("speed_sq", speed_sq)

    def barotrope(self) -> Barotrope:
        return linear_matter(0.0, self.surface_energy_density, self.speed_sq)


def linear_matter(pressure: ArrayLike, energy_density: Array, speed_sq: Array) -> Barotrope:
    """A constant speed of sound from this state on, at which H = 0. Then e + P grows as exp[(1 + 1/c²)H]."""
    enthalpy, power = energy_density + pressure, 1 + 1 / speed_sq

    def state_in(log_enthalpy: Array, _: Array) -> FluidState:
        added = enthalpy * jnp.expm1(power * log_enthalpy) / power
        density = enthalpy * jnp.exp(log_enthalpy / speed_sq)
        return FluidState(density, energy_density + added / speed_sq, added + pressure)

    def log_enthalpy(density: Array) -> Array:
        h = speed_sq * jnp.log(density / enthalpy)
        return jnp.where(h > -1e-12, h, np.nan)

    top = jnp.minimum(jnp.log(jnp.maximum(_SEARCHED, DENSEST / enthalpy)) / power, HIGHEST_CENTRE)
    none, valid = jnp.zeros(0), all_positive(energy_density, speed_sq)
    return Barotrope(state_in, log_enthalpy, none, none, pressure, np.inf, (0.0, top), valid)
