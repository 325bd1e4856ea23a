"""Posterior samples of one star's mass and radius, as from the pulse profiles of NICER."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, is_traced, printable, quantity
from ...core.arguments import fixed_number
from .. import units
from ..static.branches import Branches
from .base import (
    AbstractObservation,
    checked_samples,
    covered_range,
    gauss_rule,
    log_weighted_sum,
    require_typical,
)
from .mixture import Mixture, fit_mixture

_NODES, _WEIGHTS = gauss_rule(64)
_FASTEST = 3000  # Hz


class MassRadius(AbstractObservation):
    """The density of the samples, integrated along the stable stars.

    Args:
        mass: Samples of the gravitational mass in M☉.
        radius_km: Those of the equatorial radius.
        weights: Of the samples. If their prior was not flat in mass and radius, divide by it here.
        frequency_hz: The star's spin. If given, it is compared with rotating stars: see `Likelihood`.
    """

    density: Mixture = quantity()
    mass_range: Float[Array, " 2"] = quantity(axes="end", unit="Msun")
    frequency_hz: float = eqx.field(static=True)

    def __init__(
        self,
        mass: ArrayLike,
        radius_km: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        frequency_hz: float = 0.0,
    ) -> None:
        masses, radii, shares = checked_samples(weights, mass=mass, radius_km=radius_km)
        require_typical("mass", masses, 0.2, 4, "M☉")
        require_typical("radius_km", radii, 5, 30, "km")
        self.frequency_hz = fixed_number("frequency_hz", frequency_hz, or_zero=True)
        if self.frequency_hz > _FASTEST:
            raise InputError(f"frequency_hz counts turns a second, and no star makes {frequency_hz:g}.")
        self.density = fit_mixture(np.column_stack([masses, radii]), shares)
        self.mass_range = jnp.asarray(covered_range(masses, shares))

    @property
    def spin_hz(self) -> float:
        return self.frequency_hz

    @property
    def typical_mass(self) -> Float[Array, ""]:
        return self.density.centre[0]

    def log_likelihood(self, family: Branches) -> Float[Array, ""]:
        low, high = jnp.clip(family.mass_ranges, self.mass_range[0], self.mass_range[1]).T[..., None]
        masses = high - (high - low) * _NODES**2  # below a maximum the radius goes as the root of the mass
        radii, _ = jax.vmap(family.along)(np.arange(len(masses)), masses)
        logs = self.density.log_density(masses, radii / units.KM)
        return log_weighted_sum(logs, (high - low) * 2 * _NODES * _WEIGHTS)

    @printable
    def __repr__(self) -> str:
        spin = f" at {self.frequency_hz:g} Hz" if self.frequency_hz else ""
        if is_traced(self):
            return "MassRadius(traced)"
        mass, radius = np.asarray(self.density.centre)
        return (
            f"MassRadius({mass:.3f} M☉, {radius:.2f} km{spin}; {self.density.quadratics.shape[1]} Gaussians)"
        )
