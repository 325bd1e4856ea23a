r"""Hankel transforms of the amplitude, by way of its Mellin transform.

A Fourier series in ln r writes N as a sum of powers $r^s$, and each power has a transform in closed form:

$$\int \frac{dr}{r} J_0(kr)\, r^s = \frac{2^{s-1}\, \Gamma(s/2)}{k^s\, \Gamma(1 - s/2)}$$

That of the S-matrix is $2\pi\nabla_k^2$ of this. No oscillating integral is left.

A wave of frequency ω in ln r, at the radius r, contributes at k = ω/r. So what the grid misses near its
Nyquist frequency spoils the transform about k = π/(r · spacing), and if it is a kink, at all larger k too.
The error estimate follows from that.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Float

TRANSFORMS = ("amplitude", "s_matrix", "adjoint")

_PADDING = 36.0  # in ln r at each end, over which the biased function decays to rounding
_ORDER = 24  # of the finite difference that picks out the highest frequencies
_HIGH_PASS = np.array([(-1) ** i * math.comb(_ORDER, i) / 2**_ORDER for i in range(_ORDER + 1)])
_KINK_RESPONSE = 0.0128  # the least norm of that difference, for a slope that jumps by one per grid spacing
PLACED_KINK = 0.37  # the solver puts the kink of sharp freezing where that norm is four times as large
_LEAK = 1.5  # the error from the window, in units of the change that a narrower one makes
_SLOWEST_DECAY = 0.1  # of ln |spectrum| with ω, for a function in which `has_kinks` finds none
PROBE_SPACING = math.log(2) / 64  # in ln r, of the samples for `has_kinks`


class Errors(NamedTuple):
    """Estimates of the absolute error of a transform, by cause."""

    grid: Float[Array, "..."]
    kinks: Float[Array, "..."]
    steps: Float[Array, "..."]
    ends: Float[Array, "..."]


@jax.jit
def has_kinks(samples: Float[Array, " probes"]) -> Bool[Array, ""]:
    """Whether a function of order one or less has kinks or noise, from samples `PROBE_SPACING` apart."""
    samples = lax.stop_gradient(samples)
    size = jnp.convolve(jnp.abs(samples), np.abs(_HIGH_PASS), "valid")
    return jnp.any(jnp.abs(jnp.convolve(samples, _HIGH_PASS, "valid")) > 1e-12 * size + 1e-15)


@functools.lru_cache(maxsize=16)
def _modes(
    size: int, spacing: float, bias: int, of: str
) -> tuple[np.ndarray, Complex[np.ndarray, "2 modes"]]:
    """The powers s, and their transforms at k = 1 under a window that keeps the transform local.

    The second row has the change that a slightly narrower window makes, which shows what the window leaks.
    """
    from scipy.special import loggamma

    frequency = 2 * np.pi * np.fft.rfftfreq(size, spacing)
    window, narrower = (np.exp(-36 * (frequency * spacing / edge) ** 24) for edge in (np.pi, 0.93 * np.pi))
    s = bias + 1j * frequency
    transform = np.exp((s - 1) * np.log(2) + loggamma(s / 2) - loggamma(1 - s / 2))
    if of == "s_matrix":
        transform *= 2 * np.pi * s**2
    return s, transform * np.stack([window, window - narrower]) * np.where(frequency > 0, 2, 1) / size


def to_momentum_space(
    n: Float[Array, " points"],
    n_errors: Float[Array, "3 points"],
    kinked: Float[Array, ""],
    spacing: float,
    k: Float[Array, ""],
    of: str,
    eps: float,
) -> tuple[Float[Array, ""], Errors]:
    """The transform of the amplitude, or k² times that of the S-matrix, and its errors.

    Args:
        n: N on a grid whose first point is r = 1.
        n_errors: The errors of `n` from the solver's stencil, from its steps, and from interpolation in Y.
        kinked: 0 if N is smooth, 1 if it may have kinks anywhere, or `PLACED_KINK`.
        spacing: That of the grid in ln r.
        k: The momentum, in the inverse of that unit of r.
        of: "amplitude" or "s_matrix".
        eps: The precision of `n`.
    """
    padding = math.ceil(_PADDING / spacing)
    log_r = spacing * np.arange(-padding, n.size + padding)
    padded = jnp.concatenate([n[0] * np.exp(2 * log_r[:padding]), n, jnp.ones(padding)])

    tails = n_errors[:, :1] * np.exp(2 * log_r[:padding])
    n_errors = jnp.hstack([tails, n_errors, jnp.zeros((3, padding))])

    def along(bias: int, function: Array) -> tuple[Array, Array]:
        """The transform of `function`; and what its window leaks, with the transforms of `n_errors`."""
        s, transforms = _modes(log_r.size, spacing, bias, of)
        weights, leaks = transforms * jnp.exp(-s * jnp.log(k) - (s - bias) * log_r[0])
        series, errors = (jnp.fft.rfft(f * np.exp(-bias * log_r)) for f in (function, n_errors))
        return jnp.sum(series * weights).real, jnp.abs(jnp.hstack([series @ leaks, (errors @ weights).real]))

    result = along(1, padded)
    if of == "s_matrix":
        # Below the saturation scale k² S(k) is small. Powers that grow with k keep its relative precision.
        soft = jnp.log(k) + spacing * jnp.argmax(n >= 0.5) < 0
        below = along(-1, jnp.where(jnp.abs(1 - padded) > 100 * eps, padded - 1, 0))
        result = jax.tree.map(functools.partial(jnp.where, soft), below, result)
    value, (leak, stencil, *steps) = result
    grid, kinks, ends = _sampling_errors(padded[padding - _ORDER // 2 : -padding], spacing, k, of)
    ends += 1e-14 / k * jnp.max(n * np.exp(-log_r[padding:-padding]))  # the rounding of the series
    errors = Errors(jnp.maximum(grid, _LEAK * leak) + stencil, kinked * kinks, steps[0] + steps[1], ends)
    return value, lax.stop_gradient(errors)


def _sampling_errors(n: Array, spacing: float, k: Array, of: str) -> tuple[Array, Array, Array]:
    """What the grid misses if N is smooth, what more if N has kinks, and what lies beyond its ends.

    `n` starts half a filter below the grid.
    """
    half, nyquist = _ORDER // 2, np.pi / spacing
    rough = jnp.convolve(jnp.pad(n, (0, half), "edge"), _HIGH_PASS, "valid")
    kr = k * np.exp(spacing * np.arange(rough.size))
    # The transform of the S-matrix is 2π (kr)² times as sensitive to N at r as that of the amplitude.
    gain = (
        2 * np.pi * jnp.minimum(kr, nyquist) ** 2 if of == "s_matrix" else jnp.minimum(1, nyquist / kr) ** 2
    )
    bessel = jnp.minimum(1, jnp.sqrt(2 / (np.pi * kr)))
    fading = jnp.exp(-_SLOWEST_DECAY * jnp.maximum(kr - nyquist, 0))
    smooth = jnp.linalg.norm(rough * gain * fading) / nyquist
    kinks = jnp.linalg.norm(rough * gain * bessel) / (_KINK_RESPONSE * spacing * nyquist**2)
    top = jnp.abs(1 - n[-1]) * (gain * fading)[-1] * 3 / jnp.clip(kr[-1], 1, nyquist) ** 1.5
    return smooth, kinks, top + (0 if of == "s_matrix" else jnp.abs(n[half]) / 2)
