"""The base class of observations, and the sums over stable stars that they share."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core import InputError, is_traced
from ..static.branches import Branches
from .mixture import JITTER

_FEWEST_SAMPLES = 50


class AbstractObservation(eqx.Module):
    """A measurement of one neutron star, or of `stars` of them. For your own kind, write `log_likelihood`.

    Attributes:
        stars: How many masses the measurement is integrated over.
    """

    stars: ClassVar[int] = 1

    @abc.abstractmethod
    def log_likelihood(self, family: Branches) -> Float[Array, ""]:
        """The logarithm of the likelihood, integrated over the mass along every branch with a weight of 1.

        Args:
            family: The stable stars of an equation of state.
        """

    @property
    def spin_hz(self) -> float:
        """If this is not zero, `log_likelihood` gets the masses and radii of stars that rotate so fast."""
        return 0.0

    @property
    def typical_mass(self) -> Float[Array, ""] | None:
        """That of the lightest star, if it is known, to check that the family reaches down to it."""
        return None


def log_weighted_sum(logs: Array, weights: Array) -> Float[Array, ""]:
    """ln Σ weights·exp(logs), to which entries of no weight add nothing, not even to a derivative."""
    counts = weights > 0
    terms = jnp.where(counts, logs + jnp.log(jnp.where(counts, weights, 1)), -1e300)
    return jnp.where(counts.any(), jax.nn.logsumexp(terms), -np.inf)


def gauss_rule(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights of Gauss and Legendre on [0, 1]."""
    x, weights = np.polynomial.legendre.leggauss(nodes)
    return (x + 1) / 2, weights / 2


def checked_samples(weights: Any, **columns: Any) -> list[np.ndarray]:
    """The columns and then the weights, without the samples of no weight."""
    arrays = {}
    for name, column in (columns if weights is None else {**columns, "weights": weights}).items():
        if is_traced(column):
            raise InputError(f"{name} cannot be traced: make the observation outside jit, vmap and grad.")
        try:
            arrays[name] = array = np.asarray(column, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be a list of numbers: {error}.") from error
        if array.ndim != 1 or array.shape != next(iter(arrays.values())).shape:
            raise InputError(f"{', '.join(arrays)} must be lists of one length, but {name} is {array.shape}.")
        if (bad := np.flatnonzero(~(np.isfinite(array) & (array >= 0)))).size:
            raise InputError(
                f"{name} must be finite and not negative, but sample {bad[0]} is {array[bad[0]]:g}."
            )
    weights = arrays.pop("weights", np.ones(next(iter(arrays.values())).shape))
    scaled = weights / weights.max() if weights.any() else weights
    if (worth := scaled.sum() ** 2 / max((scaled**2).sum(), 1)) < _FEWEST_SAMPLES:
        raise InputError(
            f"The samples are worth {worth:.3g} of equal weight, and {_FEWEST_SAMPLES} are needed."
        )
    return [array[weights > 0] for array in (*arrays.values(), scaled)]


def require_typical(name: str, samples: np.ndarray, low: float, high: float, unit: str) -> None:
    """Refuse samples that are not of a neutron star, as after a swap of columns."""
    if not low < np.median(samples) < high or samples.min() <= 0:
        raise InputError(
            f"{name} must be positive and a neutron star's, in {unit}, but goes from {samples.min():g} to "
            f"{samples.max():g}."
        )


def covered_range(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Where nearly all their density lies: within 4.6 standard deviations, if it is Gaussian."""
    low, high = np.quantile(samples, [0.001, 0.999], weights=weights, method="inverted_cdf")
    margin = 1.5 * np.sqrt(np.cov(samples, aweights=weights)) + 5 * JITTER
    return np.array([low - margin, high + margin])
