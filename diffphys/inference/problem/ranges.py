"""Parameters that vary independently, each uniformly between two ends or by a distribution of SciPy's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from ...core import InputError, trees
from .parameters import Parameters


class Ranges:
    """The checked `ranges` of `sobol`.

    Attributes:
        parameters: Those that vary, starting at their medians.
    """

    def __init__(self, ranges: Any, params: Any) -> None:
        if not isinstance(ranges, Mapping) or not ranges or not all(isinstance(name, str) for name in ranges):
            raise InputError(f"ranges must be a dict like {{name: (lower, upper)}}, not {ranges!r}.")
        laws = {name: _law(name, given) for name, given in ranges.items()}
        start = {name: law.ppf(0.5) for name, law in laws.items()} if params is None else params
        parameters = Parameters(start, None if params is None else list(laws))
        self._laws = [(trees.select("ranges", name, parameters.names), law) for name, law in laws.items()]
        for name, (entries, law) in zip(laws, self._laws, strict=True):
            if np.size(law.ppf(0.5)) not in (1, len(entries)):
                raise InputError(f"ranges[{name!r}] must be for one number or for all {len(entries)}.")
        self.parameters = parameters.at(self.quantiles(np.full(len(parameters.names), 0.5)))

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """The parameters, along the last axis, below which these shares of their distributions lie."""
        x = np.empty(shares.shape)
        for entries, law in self._laws:
            x[..., entries] = _on_entries(law.ppf, law, shares[..., entries])
        return x

    def stretches(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """dx/dz for the unit Gaussian z of the same quantiles, and the weight in Poincaré's inequality."""
        x, stretch, weight = self.quantiles(shares), np.empty(shares.shape), np.empty(shares.shape)
        gaussian = np.exp(-(scipy.special.ndtri(shares) ** 2) / 2) / np.sqrt(2 * np.pi)
        for entries, law in self._laws:
            density = _on_entries(law.pdf, law, x[..., entries])
            stretch[..., entries] = gaussian[..., entries] / density
            weight[..., entries] = (
                1 / (np.pi * density) if law.dist.name == "uniform" else stretch[..., entries]
            )
        return stretch, weight


def _on_entries(function: Any, law: Any, values: np.ndarray) -> np.ndarray:
    """A method of the distribution, whose own parameters may be arrays, for entries along the last axis."""
    shape = np.shape(law.ppf(0.5))
    return function(values.reshape(*values.shape[:-1], *shape) if np.prod(shape) > 1 else values).reshape(
        values.shape
    )


def _law(name: str, given: Any) -> Any:
    if (
        isinstance(getattr(given, "dist", None), scipy.stats.rv_continuous)
        and np.isfinite(given.ppf(0.5)).all()
    ):
        return given
    try:
        lower, upper = np.broadcast_arrays(*(np.asarray(end, float) for end in given))
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not np.all(np.isfinite(upper - lower) & (lower < upper)):
        raise InputError(
            f"ranges[{name!r}] must be (lower, upper), finite and in that order, or a continuous "
            f"distribution such as scipy.stats.norm(0, 1), not {given!r}."
        )
    return scipy.stats.uniform(lower, upper - lower)
