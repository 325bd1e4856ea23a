"""The mass of a heavy pulsar, which the stable stars must reach."""

import jax.numpy as jnp
from jax.scipy.special import log_ndtr
from jaxtyping import Array, ArrayLike, Float

from ...core import bounded, is_traced, printable, quantity, require_single
from ..static.branches import Branches
from .base import AbstractObservation, log_weighted_sum


class HeavyPulsar(AbstractObservation):
    """A Gaussian measurement of a mass, integrated over the masses of the stable stars.

    Args:
        mass: In M☉, such as 2.08 for PSR J0740+6620.
        sigma: Its standard deviation.
    """

    mass: Float[Array, ""] = quantity(unit="Msun")
    sigma: Float[Array, ""] = quantity(unit="Msun")

    def __init__(self, mass: ArrayLike, sigma: ArrayLike) -> None:
        self.mass, self.sigma = bounded("mass", mass, 0, 5), bounded("sigma", sigma)
        require_single("mass", self.mass)
        require_single("sigma", self.sigma)

    @property
    def typical_mass(self) -> Float[Array, ""]:
        return self.mass

    def log_likelihood(self, family: Branches) -> Float[Array, ""]:
        below, above = log_ndtr((family.mass_ranges.T - self.mass) / self.sigma)
        return log_weighted_sum(above, -jnp.expm1(below - above))

    @printable
    def __repr__(self) -> str:
        return "HeavyPulsar(traced)" if is_traced(self) else f"HeavyPulsar({self.mass:g} ± {self.sigma:g} M☉)"
