"""A smooth density of posterior samples: a sum of Gaussians, fitted by expectation-maximisation.

Unlike a kernel estimate it does not widen the posterior, and its cost does not grow with the samples.
"""

from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core import quantity

JITTER = 1e-5  # of each coordinate, so that one that was held fixed still has a density
_COMPONENTS = 1, 2, 3, 4, 6, 8, 12, 16, 24
_MOST_SAMPLES = 20_000
_MOST_ITERATIONS, _CONVERGED = 150, 3e-5  # the gain in the mean log density


class Mixture(NamedTuple):
    """Each component's log density is a quadratic in (x − `centre`) @ `whitening`."""

    centre: Annotated[Float[Array, " d"], quantity(axes="coordinate")]
    whitening: Annotated[Float[Array, "d d"], quantity(axes="coordinate whitened")]
    quadratics: Annotated[Float[Array, "terms components"], quantity(axes="term component")]

    def log_density(self, *coordinates: Array) -> Array:
        x = jnp.stack(jnp.broadcast_arrays(*coordinates), axis=-1)
        return jax.nn.logsumexp(_terms((x - self.centre) @ self.whitening, jnp) @ self.quadratics, axis=-1)


def fit_mixture(samples: Float[np.ndarray, "n d"], weights: Float[np.ndarray, " n"]) -> Mixture:
    """With as many components as the Bayesian information criterion supports. It is deterministic."""
    rng = np.random.default_rng(0)
    if weights.size > _MOST_SAMPLES:  # systematic resampling
        marks = (np.arange(_MOST_SAMPLES) + 0.5) * weights.sum() / _MOST_SAMPLES
        chosen, weights = np.unique(np.searchsorted(np.cumsum(weights), marks), return_counts=True)
        samples = samples[chosen]
    samples, weights = samples + JITTER * rng.standard_normal(samples.shape), weights / weights.sum()
    centre, worth = weights @ samples, 1 / (weights**2).sum()
    whitening = np.linalg.inv(np.linalg.cholesky(np.cov(samples.T, aweights=weights))).T
    x, fits = (samples - centre) @ whitening, []
    for count in _COMPONENTS:
        mean_log_density, quadratics = _fit(x, weights * worth, count, rng)
        fits.append((worth * mean_log_density - quadratics.size / 2 * np.log(worth), quadratics))
        if len(fits) - np.argmax([score for score, _ in fits]) > 2:
            break
    quadratics = max(fits, key=lambda fit: fit[0])[1]
    quadratics[0] += np.log(np.diag(whitening)).sum()
    return Mixture(*jax.device_put((centre, whitening, quadratics)))


def _terms(x: Any, xp: Any) -> Any:
    """1, each coordinate, and each product of two."""
    columns = [xp.ones_like(x[..., 0]), *(x[..., i] for i in range(x.shape[-1]))]
    return xp.stack(
        [columns[i] * columns[j] for i, j in zip(*np.triu_indices(len(columns)), strict=True)], axis=-1
    )


def _fit(
    x: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """The mean log density and the quadratics, for whitened samples whose weights add up to their worth."""
    terms, fit = _terms(x, np), (-np.inf, np.zeros(0))
    seeds = x[rng.choice(len(x), count, p=weights / weights.sum())]
    shares = np.eye(count)[:, np.argmin((seeds**2).sum(1) - 2 * x @ seeds.T, axis=1)] * weights
    for _ in range(_MOST_ITERATIONS):
        quadratics = _quadratics(shares @ terms, x.shape[1])
        shares = quadratics.T @ terms.T
        shares -= (largest := shares.max(0))
        total = np.exp(np.maximum(shares, -50, out=shares), out=shares).sum(0)
        shares *= weights / total
        before, fit = fit[0], (float(np.average(largest + np.log(total), weights=weights)), quadratics)
        if fit[0] - before < _CONVERGED:
            break
    return fit


def _quadratics(sums: np.ndarray, size: int) -> np.ndarray:
    """The Gaussians of these weighted sums of the terms.

    Each is widened by a hundredth of the whole variance over its number of samples, so that none collapses.
    """
    rows, columns = np.triu_indices(size + 1)
    moments = np.zeros((len(sums), size + 1, size + 1))
    moments[:, rows, columns] = moments[:, columns, rows] = sums
    moments += np.diag([1e-9, *[0.01] * size])
    counts = moments[:, 0, 0]
    # With z = (1, x), zᵀ⟨zzᵀ⟩⁻¹z is one plus the squared Mahalanobis distance, and the determinants agree.
    moments = moments / counts[:, None, None]
    quadratics = -np.linalg.inv(moments)[:, rows, columns] * np.where(rows == columns, 0.5, 1)
    quadratics[:, 0] += (
        np.log(counts / counts.sum()) + (1 - np.linalg.slogdet(moments)[1] - size * np.log(2 * np.pi)) / 2
    )
    return quadratics.T
