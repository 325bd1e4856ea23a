r"""Hankel transforms of the amplitude, by way of its Mellin transform.

A Fourier series in ln r writes N as a sum of powers $r^s$, and each power has a transform in closed form:

$$\int \frac{dr}{r} J_0(kr)\, r^s = \frac{2^{s-1}\, \Gamma(s/2)}{k^s\, \Gamma(1 - s/2)}$$

That of the S-matrix is $2\pi\nabla_k^2$ of this. No oscillating integral is left.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

TRANSFORMS = ("amplitude", "s_matrix")

_PADDING = 36.0  # in ln r at each end, over which the biased function decays to rounding
_HIGHEST_FREQUENCY = 40.0  # in ln r. Beyond it a fine table holds only noise.


@functools.lru_cache(maxsize=16)
def _modes(size: int, spacing: float, bias: int, of: str) -> tuple[np.ndarray, Complex[np.ndarray, " modes"]]:
    """The powers s, and their transforms at k = 1 under a window that keeps the transform local."""
    from scipy.special import loggamma

    frequency = 2 * np.pi * np.fft.rfftfreq(size, spacing)
    window = np.exp(-36 * (frequency / min(np.pi / spacing, _HIGHEST_FREQUENCY)) ** 24)
    s = bias + 1j * frequency
    transform = np.exp((s - 1) * np.log(2) + loggamma(s / 2) - loggamma(1 - s / 2))
    if of == "s_matrix":
        transform *= 2 * np.pi * s**2
    return s, transform * window * np.where(frequency > 0, 2, 1) / size


def to_momentum_space(
    n: Float[Array, " points"], spacing: float, k: Float[Array, ""], of: str, eps: float
) -> Float[Array, ""]:
    """The transform of the amplitude, or k² times that of the S-matrix. The first grid point is r = 1."""
    padding = math.ceil(_PADDING / spacing)
    log_r = spacing * np.arange(-padding, n.size + padding)
    padded = jnp.concatenate([n[0] * np.exp(2 * log_r[:padding]), n, jnp.ones(padding)])

    def along(bias: int, function: Array) -> Array:
        s, transform = _modes(log_r.size, spacing, bias, of)
        series = jnp.fft.rfft(function * np.exp(-bias * log_r))
        return jnp.sum(series * transform * jnp.exp(-s * jnp.log(k) - (s - bias) * log_r[0])).real

    if of == "amplitude":
        return along(1, padded)
    # Below the saturation scale k² S(k) is small, and powers that grow with k keep its relative precision.
    soft = jnp.log(k) + spacing * jnp.argmax(n >= 0.5) < 0
    return jnp.where(
        soft, along(-1, jnp.where(jnp.abs(1 - padded) > 100 * eps, padded - 1, 0)), along(1, padded)
    )
