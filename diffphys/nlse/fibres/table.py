"""Dispersion from a table, as a mode solver or a data sheet gives it."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, is_traced
from ...core.quantities import quantity
from ..functions import as_coefficient
from ..grid import concrete
from .spectra import LIGHT

MOST_ROWS = 2000
_DEGREE = 5


class DispersionTable(eqx.Module):
    """A fibre's dispersion at listed wavelengths, in place of `betas`. Give one of the four quantities.

    β is interpolated by a quintic spline in frequency, or β₂ by a cubic one. Beyond the table β₂ stays as at
    its ends, and a run fails if the spectrum reaches there. The values can be fitted. Since β₂ is a second
    derivative, concrete values of β or the index are first freed of white noise, such as their rounding.

    Args:
        wavelength_nm: At least four, in any order.
        beta: The propagation constant, in 1/m.
        index: The effective index.
        beta2: In ps²/m.
        d_ps_per_nm_km: The dispersion parameter D = −2πcβ₂/λ².
        distances: For a taper, rising distances in m. The values then have a row for each, and are
            interpolated linearly between them. Before the first and after the last they stay as there.
    """

    values: Float[Array, "*distances wavelengths"] = quantity(axes="*axis")
    kind: str = eqx.field(static=True)
    wavelength_nm: tuple[float, ...] = eqx.field(static=True)
    distances: tuple[float, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        wavelength_nm: ArrayLike,
        *,
        beta: ArrayLike | None = None,
        index: ArrayLike | None = None,
        beta2: ArrayLike | None = None,
        d_ps_per_nm_km: ArrayLike | None = None,
        distances: ArrayLike | None = None,
    ) -> None:
        given = {"beta": beta, "index": index, "beta2": beta2, "d_ps_per_nm_km": d_ps_per_nm_km}
        if len(names := [name for name, values in given.items() if values is not None]) != 1:
            raise InputError(f"DispersionTable takes exactly one of {', '.join(given)}.")
        self.kind, nodes = names[0], concrete("wavelength_nm", _as_array(wavelength_nm))
        if (
            nodes.ndim != 1
            or not 4 <= len(nodes) <= MOST_ROWS
            or not (np.isfinite(nodes) & (nodes > 0)).all()
        ):
            raise InputError(
                f"wavelength_nm must be a list of 4 to {MOST_ROWS} positive numbers, not {nodes}."
            )
        if (repeated := np.sort(nodes)[1:][np.diff(np.sort(nodes)) == 0]).size:
            raise InputError(f"wavelength_nm lists {repeated[0]:g} more than once.")
        places = None if distances is None else concrete("distances", _as_array(distances))
        if places is not None and not (places.ndim == 1 and len(places) > 1 and (np.diff(places) > 0).all()):
            raise InputError(f"distances must be two or more numbers in rising order, not {places}.")
        self.values = as_coefficient(self.kind, _as_array(given[self.kind]))
        if np.shape(self.values) != (*np.shape(places), len(nodes)):
            raise InputError(
                f"{self.kind} must have one value for each wavelength, in one row for each of distances if "
                f"those are given, and has the shape {np.shape(self.values)}."
            )
        if self.kind in ("beta", "index") and not is_traced(self.values):
            smooth = np.apply_along_axis(
                _without_noise, -1, np.asarray(self.values), nodes, self.kind == "beta"
            )
            self.values = as_coefficient(self.kind, smooth)
        self.wavelength_nm, self.distances = (
            tuple(nodes.tolist()),
            None if places is None else tuple(places.tolist()),
        )

    def phase(self, carrier: Any, detuning: Any) -> Float[Array, "*distances points"]:
        """β(ω₀ + Ω) − β₀ − β₁Ω in 1/m, for ω₀ and Ω in rad/ps."""
        wavelengths = np.array(self.wavelength_nm)
        factor = {
            "index": 2e9 * np.pi / wavelengths,
            "d_ps_per_nm_km": -1e-3 * wavelengths**2 / (2 * np.pi * LIGHT),
        }
        nodes, weights = _spline(self.wavelength_nm, self.kind in ("beta", "index"))
        return _phase(self.values, factor.get(self.kind, 1.0), nodes, weights, carrier, detuning)


def _as_array(values: Any) -> Any:
    """A column of a data frame too."""
    return np.asarray(values) if hasattr(values, "__array__") and not is_traced(values) else values


def _without_noise(values: np.ndarray, wavelengths: np.ndarray, is_beta: bool) -> np.ndarray:
    """The polynomial in log λ that the Bayesian information criterion prefers, if it leaves only white noise.

    Rounding to six digits would otherwise swamp β₂. A resonance leaves more than noise, and so is kept. In a
    short table, only rounding can be told from structure.
    """
    if (n := len(values)) < 8 or not values.any():
        return values
    x, order, scale = np.log(wavelengths), np.argsort(wavelengths), wavelengths**is_beta
    powers = np.polynomial.chebyshev.chebvander(2 * (x - x.min()) / np.ptp(x) - 1, min(n // 2, 30))
    basis, peak = np.linalg.qr(powers / scale[:, None])[0], np.abs(values).max()
    residuals = (values[:, None] - np.cumsum(basis * (values @ basis), 1))[:, 3:] / peak
    variances = (residuals**2).mean(0) + np.finfo(float).eps ** 2
    best = np.argmin(n * np.log(variances) + np.log(n) * np.arange(len(variances)))
    noise, variance = residuals[:, best], variances[best]
    is_white = (np.diff(noise[order]) ** 2).mean() > variance and (noise**2).max() < 16 * variance
    most = 1e-4 if n >= 40 else min(1e-4, _last_digit(values) / (2 * peak))
    return values - peak * noise if is_white and variance < most**2 else values


def _last_digit(values: np.ndarray) -> float:
    """The largest power of ten of which all are multiples, or zero if they have over ten digits."""
    units = 10.0 ** (np.floor(np.log10(np.abs(values).max())) - np.arange(10))
    multiples = values[:, None] / units
    return units[(np.abs(multiples - multiples.round()) < 1e-4).all(0)].max(initial=0)


@functools.lru_cache(maxsize=2)
def _spline(wavelengths: tuple[float, ...], is_beta: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rising frequencies, and the linear map from the values to the Taylor series of β at each."""
    from scipy.interpolate import make_interp_spline

    omega = 2 * np.pi * LIGHT / np.array(wavelengths)
    order = np.argsort(omega)
    degree = _DEGREE if is_beta and len(omega) > _DEGREE else 3
    spline = make_interp_spline(omega[order], np.eye(len(omega))[order], degree)
    spline = spline if is_beta else spline.antiderivative(2)
    series = [spline(omega[order], n) / math.factorial(n) for n in range(spline.k + 1)]
    return omega[order], np.stack(series)


@jax.jit
def _phase(values: Array, factor: Any, nodes: Array, weights: Array, carrier: Any, detuning: Any) -> Array:
    series = jnp.tensordot(values * factor, weights, (-1, -1))

    def beta(omega: Array) -> Array:
        k = jnp.clip(jnp.searchsorted(nodes, omega, "right") - 1, 0, len(nodes) - 1)
        is_inside, total = (omega >= nodes[0]) & (omega <= nodes[-1]), jnp.zeros(())
        for n in reversed(range(len(weights))):
            total = series[..., n, k] * (is_inside | (n <= 2)) + (omega - nodes[k]) * total
        return total

    beta0, beta1 = jax.jvp(beta, (jnp.reshape(carrier, 1),), (jnp.ones(1),))
    return beta(carrier + detuning) - beta0 - beta1 * detuning
