"""The Bessel functions that JAX lacks, differentiable to any order."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Values = Float[Array, "*shape"]


def _polynomial(coefficients: Sequence[float], x: Values) -> Values:
    """Horner's rule, lowest power first. Unlike `polyval` it is no loop, and so fuses with its neighbours."""
    return functools.reduce(
        lambda total, c: total * x + c, coefficients[-2::-1], jnp.full_like(x, coefficients[-1])
    )


def j1_ratio(t: Values) -> Values:
    r"""$J_1(2\sqrt t)/\sqrt t = {}_0F_1(;2;-t)$ for $t > -50$, to 1e-11."""
    small = t < 49
    series = _polynomial(
        [1 / (math.factorial(k) * math.factorial(k + 1)) for k in range(32)], -jnp.where(small, t, 0)
    )
    x = 2 * jnp.sqrt(jnp.where(small, 49, t))
    hankel = np.cumprod([1.0] + [(4 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, 22)]).tolist()
    even, odd = _polynomial(hankel[::2], -1 / x**2), _polynomial(hankel[1::2], -1 / x**2) / x
    phase = x - 0.75 * np.pi
    return jnp.where(
        small, series, jnp.sqrt(8 / (np.pi * x**3)) * (even * jnp.cos(phase) - odd * jnp.sin(phase))
    )


@functools.cache
def _large_argument_polynomial(order: int) -> list[float]:
    """sqrt(x) exp(x) K(x) for x > 2, as a polynomial in 4/x - 1."""
    from scipy.special import kve

    chebyshev = np.polynomial.chebyshev
    fitted = chebyshev.chebinterpolate(lambda t: np.sqrt(4 / (t + 1)) * kve(order, 4 / (t + 1)), 20)
    return chebyshev.cheb2poly(fitted).tolist()


@jax.custom_jvp
def k0_k1(x: Values) -> tuple[Values, Values]:
    """The modified Bessel functions K0 and K1 for x > 0, to 1e-13."""
    # The ascending series: Abramowitz and Stegun, 9.6.11 and 9.6.13.
    k = np.arange(13)
    even = 1 / np.cumprod(np.maximum(k, 1.0)) ** 2
    odd = even / (k + 1)
    digamma = np.cumsum(1 / (k + 1)) - 1 / (k + 1) - np.euler_gamma
    t, log = x**2 / 4, jnp.log(x / 2)
    near = (
        _polynomial((even * digamma).tolist(), t) - log * _polynomial(even.tolist(), t),
        1 / x
        + x
        / 2
        * (log * _polynomial(odd.tolist(), t) - _polynomial((odd * (digamma + 0.5 / (k + 1))).tolist(), t)),
    )
    decay = jnp.exp(-x) / jnp.sqrt(x)
    k0, k1 = (
        jnp.where(x < 2, near[n], decay * _polynomial(_large_argument_polynomial(n), 4 / x - 1))
        for n in (0, 1)
    )
    return k0, k1


@k0_k1.defjvp
def _k0_k1_jvp(primals: tuple[Values], tangents: tuple[Values]) -> tuple[tuple[Values, Values], ...]:
    (x,), (dx,) = primals, tangents
    k0, k1 = k0_k1(x)
    return (k0, k1), (-k1 * dx, -(k0 + k1 / x) * dx)
