"""Posterior samples of the masses and tidal deformabilities of two merging neutron stars.

Their density is fitted in coordinates in which it is nearly Gaussian and has no edge: ln of the chirp mass,
y = ln(m₂/m₁), the cube root of Λ̃, and erf⁻¹ of the difference of the two stars' shares of Λ̃. Each sample
counts also with the stars exchanged, which continues the density through equal masses.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float
from scipy.special import erfinv

from ...core import InputError, is_traced, printable, quantity
from ..static.branches import Branches
from .base import (
    AbstractObservation,
    checked_samples,
    covered_range,
    gauss_rule,
    log_weighted_sum,
    require_typical,
)
from .mixture import JITTER, Mixture, fit_mixture

_NODES, _WEIGHTS = gauss_rule(24)
_CHIRP_NODES, _CHIRP_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_LEAST_TIDE = 1e-2  # Λ, for samples of exactly zero


class Merger(AbstractObservation):
    """The density of the samples, integrated over both masses along the stable stars.

    Args:
        mass_1, mass_2: Samples of the masses in M☉, in the frame of the source, in either order.
        lambda_1, lambda_2: Those of the tidal deformabilities, from an analysis that left them independent.
        weights: Of the samples. If their prior was not flat in these four, divide by it here.
    """

    density: Mixture = quantity()
    chirp_spread: Float[Array, ""] = quantity(unit="1")
    log_ratio_range: Float[Array, " 2"] = quantity(axes="end", unit="1")

    stars: ClassVar[int] = 2

    def __init__(
        self,
        mass_1: ArrayLike,
        mass_2: ArrayLike,
        lambda_1: ArrayLike,
        lambda_2: ArrayLike,
        weights: ArrayLike | None = None,
    ) -> None:
        m1, m2, *tides, shares = checked_samples(
            weights, mass_1=mass_1, mass_2=mass_2, lambda_1=lambda_1, lambda_2=lambda_2
        )
        require_typical("mass_1", m1, 0.2, 4, "M☉")
        require_typical("mass_2", m2, 0.2, 4, "M☉")
        if min(map(np.median, tides)) == 0:
            raise InputError(
                "A deformability is zero, as a black hole's is. Both stars must be neutron stars."
            )
        chirp, ratio = 0.6 * np.log(m1 * m2) - 0.2 * np.log(m1 + m2), np.log(m2 / m1)
        first, second = np.maximum(tides, _LEAST_TIDE) * _tidal_weights(ratio, np)
        split = erfinv((first - second) / (first + second))
        samples = np.column_stack([chirp, ratio, np.cbrt(first + second), split])
        self.density = fit_mixture(np.vstack([samples, samples * [1, -1, 1, -1]]), np.tile(shares, 2))
        self.chirp_spread = jnp.asarray(np.sqrt(np.cov(chirp, aweights=shares) + JITTER**2))
        self.log_ratio_range = jnp.asarray(np.minimum(covered_range(-np.abs(ratio), shares), 0))

    @property
    def typical_mass(self) -> Float[Array, ""]:
        return jnp.exp(self.density.centre[0] + _log_mass(-self.log_ratio_range[1]))

    def log_likelihood(self, family: Branches) -> Float[Array, ""]:
        # The axes are the branch of the heavier star, that of the lighter, the chirp mass and the ratio.
        chirp = self.density.centre[0] + self.chirp_spread * _CHIRP_NODES
        at_least, at_most = _log_ratio(jnp.log(family.mass_ranges.T)[..., None] - chirp)
        low = jnp.maximum(jnp.maximum(at_most[:, None], -at_least), self.log_ratio_range[0])[..., None]
        high = jnp.minimum(jnp.minimum(at_least[:, None], -at_most), self.log_ratio_range[1])[..., None]
        widths = jnp.where(high > low, high - low, 0)
        ratio, chirp, numbers = (
            jnp.where(high > low, low, 0) + widths * _NODES,
            chirp[:, None],
            np.arange(len(low)),
        )
        _, first = jax.vmap(family.along)(numbers, jnp.exp(chirp + _log_mass(ratio)))
        _, second = jax.vmap(family.along, (0, 1), 1)(numbers, jnp.exp(chirp + _log_mass(-ratio)))
        a, b = _tidal_weights(ratio, jnp)
        tide = a * first + b * second
        split = lax.erf_inv((a * first - b * second) / tide * (1 - 1e-12))
        volume = (
            jnp.log(np.sqrt(np.pi) / 3 * a * b) - 5 / 3 * jnp.log(tide) + split**2
        )  # Jacobi's determinant
        logs = self.density.log_density(chirp, ratio, jnp.cbrt(tide), split) + volume
        weights = self.chirp_spread * (_CHIRP_WEIGHTS * np.exp(_CHIRP_NODES**2 / 2))[:, None]
        return log_weighted_sum(logs, 2 * weights * widths * _WEIGHTS)

    @printable
    def __repr__(self) -> str:
        if is_traced(self):
            return "Merger(traced)"
        chirp, _, tide, _ = np.asarray(self.density.centre)
        count = self.density.quadratics.shape[1]
        return f"Merger(chirp mass {np.exp(chirp):.4f} M☉, combined Λ {tide**3:.0f}; {count} Gaussians)"


def _tidal_weights(log_ratio: Any, xp: Any) -> list[Any]:
    """Of Λ₁ and Λ₂ in Λ̃."""
    share = 1 / (1 + xp.exp(log_ratio))  # m₁/(m₁ + m₂)
    return [16 / 13 * (12 - 11 * x) * x**4 for x in (share, 1 - share)]


def _log_mass(log_ratio: Array) -> Array:
    """ln of m₁ over the chirp mass. That of m₂ has the opposite argument."""
    return jax.nn.softplus(log_ratio) / 5 - 0.6 * log_ratio


def _log_ratio(log_mass: Array) -> Array:
    """The inverse of `_log_mass`, by Newton's method."""
    y = 2 * (np.log(2) / 5 - log_mass)
    for _ in range(3):
        y -= (_log_mass(y) - log_mass) / (jax.nn.sigmoid(y) / 5 - 0.6)
    return y
