"""Spectra, spectrograms and the coherence of pulses, and their quantum noise."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float

from ...core import InputError, as_float, as_key, require_choice, require_single
from ...core.arguments import positive
from ..discrete import as_complex
from ..grid import Grid, require_grid
from ..pairs import Field, density

LIGHT = 299792.458  # nm/ps
HBAR = 1.054571817e-10  # pJ·ps


def require_window(grid: Grid) -> None:
    require_grid(grid)
    if grid.ndim != 1 or grid.wall:
        raise InputError(
            f"A pulse needs a periodic window of time, Grid([(-5, 5)], [n], 'periodic'), not {grid}."
        )


def more_points(grid: Grid, factor: float) -> int:
    """At least `factor` times the points of a window: an even number for which transforms are fast."""
    from scipy.fft import next_fast_len

    return 2 * int(next_fast_len(math.ceil(factor * grid.points[0] / 2), real=True) or 0)


def frequencies(grid: Grid, wavelength_nm: Any) -> Float[Array, " points"]:
    """ω/2π in THz, in the order of `fft`."""
    return LIGHT / wavelength_nm - jnp.asarray(np.fft.fftfreq(grid.points[0], grid.spacing[0]))


def _checked(grid: Grid, a: Any, wavelength_nm: Any, per: str = "nm") -> tuple[Field, Array]:
    require_window(grid)
    require_choice("per", per, ("nm", "THz"))
    require_single("wavelength_nm", wavelength := positive("wavelength_nm", wavelength_nm))
    if (field := as_complex("a", a)).shape[-1:] != grid.shape:
        raise InputError(f"The shape of a must end in {grid.shape}, and is {field.shape}.")
    return field, wavelength


def _in_order(grid: Grid, values: Array, wavelength: Array, per: str) -> tuple[Array, Array, Array]:
    """The rising axis, values from the order of `fft` in its order, and THz for each of its units."""
    thz, values = (jnp.fft.fftshift(x, -1) for x in (frequencies(grid, wavelength), values))
    if per == "THz":
        return thz[::-1], values[..., ::-1], jnp.ones(())
    least = 0.5 / np.ptp(grid.bounds)
    return LIGHT / jnp.maximum(thz, least), values, jnp.where(thz > least, thz**2 / LIGHT, 0)


def spectrum(
    grid: Grid, a: ArrayLike, wavelength_nm: ArrayLike, per: str = "nm"
) -> tuple[Float[Array, " points"], Float[Array, "... points"]]:
    """The spectral density of a pulse's energy.

    Args:
        grid: The window of time, in ps.
        a: One or more envelopes, in √W.
        wavelength_nm: That of the carrier.
        per: "nm" or "THz". Any frequencies of the grid below zero come last in "nm", with no energy.

    Returns:
        The rising wavelengths or frequencies, and the density at each, in pJ/nm or pJ/THz.
    """
    field, wavelength = _checked(grid, a, wavelength_nm, per)
    axis, values, jacobian = _in_order(grid, density(jnp.fft.fft(field) * grid.spacing[0]), wavelength, per)
    return axis, values * jacobian


def spectrogram(
    grid: Grid,
    a: ArrayLike,
    wavelength_nm: ArrayLike,
    gate: ArrayLike,
    delays: ArrayLike | None = None,
    per: str = "nm",
) -> tuple[Float[Array, " delays"], Float[Array, " points"], Float[Array, "... delays points"]]:
    """The spectrum of the part of a pulse that a Gaussian gate lets through, for each delay of the gate.

    Args:
        grid: The window of time, in ps.
        a: One or more envelopes, in √W.
        wavelength_nm: That of the carrier.
        gate: The full width at half maximum of the gate's power, in ps.
        delays: In ps. By default 512 of them span the window.
        per: "nm" or "THz".

    Returns:
        The delays, the axis of `spectrum`, and the density in pJ per ps and nm or THz. Its integral over
        the delay is the spectrum, smoothed by that of the gate.
    """
    field, wavelength = _checked(grid, a, wavelength_nm, per)
    require_single("gate", width := positive("gate", gate))
    (time,), window = grid.coordinates, np.ptp(grid.bounds)
    delays = jnp.ravel(
        as_float("delays", np.linspace(*grid.bounds[0], 512, False) if delays is None else delays)
    )
    offsets = (time - delays[:, None] + window / 2) % window - window / 2
    gates = jnp.exp(-2 * np.log(2) * (offsets / width) ** 2)
    gates *= jax.lax.rsqrt((gates**2).sum(1, keepdims=True) * grid.spacing[0])
    return delays, *spectrum(grid, field[..., None, :] * gates, wavelength, per)


def coherence(
    grid: Grid, a: ArrayLike, wavelength_nm: ArrayLike, per: str = "nm"
) -> tuple[Float[Array, " points"], Float[Array, "... points"]]:
    """|g₁₂|, the first-order coherence between all pairs of shots (Dudley, Genty and Coen 2006).

    Args:
        grid: The window of time, in ps.
        a: Two or more envelopes from independent noise, along a first axis.
        wavelength_nm: That of the carrier.
        per: "nm" or "THz".

    Returns:
        The axis of `spectrum`, and the coherence at each point, from 0 to 1.
    """
    field, wavelength = _checked(grid, a, wavelength_nm, per)
    if field.ndim < 2 or len(field) < 2:
        raise InputError(
            f"a must have two or more shots along its first axis, and has the shape {field.shape}."
        )
    spectra = jnp.fft.fft(field)
    power = density(spectra).sum(0)
    pairs = jnp.abs(density(spectra.sum(0)) - power) / (len(field) - 1)
    return _in_order(grid, pairs / jnp.where(power == 0, 1, power), wavelength, per)[:2]


def shot_noise(grid: Grid, wavelength_nm: ArrayLike, key: Any) -> Complex[Array, " points"]:
    """One photon with a random phase in each mode of the window, to add to an envelope.

    Args:
        grid: The window of time, in ps.
        wavelength_nm: That of the carrier.
        key: A `jax.random.key` or an integer. Use `jax.vmap` for many.

    Returns:
        The noise in √W.
    """
    require_window(grid)
    require_single("wavelength_nm", wavelength := positive("wavelength_nm", wavelength_nm))
    photon = HBAR * 2 * np.pi * jnp.maximum(frequencies(grid, wavelength), np.finfo(float).tiny)
    phases = jax.random.uniform(as_key(key), grid.shape, float, 0, 2 * np.pi)
    return jnp.fft.ifft(jnp.sqrt(photon / np.ptp(grid.bounds)) * jnp.exp(1j * phases)) * grid.points[0]
