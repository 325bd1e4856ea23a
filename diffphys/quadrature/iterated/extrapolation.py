"""The limit of the sum over a side's shells, by the epsilon algorithm (Wynn 1956), as in QUADPACK.

Order m is exact for m geometric series, and so for powers and their products with logarithms. Unlike
QUADPACK's, these shells go as deep as floating point allows. A limit taken from shallow shells, which have
less noise, counts only as far as the deeper ones confirm it. So (x + 1e-20)^-0.9 is not taken for x^-0.9.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .intervals import Estimate, remainder
from .sides import FINE, SHELLS, Side

_ORDERS = 5
_FEWEST = 10  # shells on which the integrand must be finite, unless it has died out on a tail


def limit(side: Side, shells: Estimate, count: Array, negligible: Array, logarithms: int) -> Estimate:
    """The integral of one component over a side, from those over its first `count` shells.

    Errors below `negligible` are no sign of noise. The shells must shrink, except for so many `logarithms`:
    each derivative of a convergent integral can bring one.
    """
    k, j, order = np.arange(SHELLS), np.arange(SHELLS + 1), np.arange(1, _ORDERS + 1)[:, None]
    # Where the integrand overflows or has lost its digits, the series stops.
    noisy = (k >= _FEWEST) & (shells.error > 0.03 * shells.size + negligible)
    usable = (k < count) & jnp.isfinite(shells.error) & ~noisy
    count = jnp.where(usable, SHELLS, k).min()
    terms, sizes, errors = (jnp.where(k < count, part, 0) for part in shells)
    beyond = jnp.where(k < count, 0, shells.size).sum()

    # The series, twice with its errors added, and once as if the singularity lay a rounding error away.
    changes = [
        0 * errors,
        errors * (-1.0) ** k,
        errors * (-1.0) ** (k // 2),
        2 * terms * side.noise(jnp.asarray(k + 1.0)),
    ]
    summing = (k[:, None] < j).astype(float)
    sums, accumulated = (terms + jnp.stack(changes)) @ summing, errors @ summing
    table = _epsilon(sums)
    even = (j <= count) & ((side.extra == 0) | (j <= FINE) | (j - 2 * order >= FINE))
    limits, changed = jnp.where(even, table[:, 0], np.nan), jnp.abs(table[:, 1:] - table[:, :1])
    noise = changed[:, 0] + changed[:, 1] + accumulated
    drift = jnp.abs(limits - _previous(limits)) + jnp.abs(limits - _previous(_previous(limits)))

    lengths = side.step + side.extra * (k >= FINE)
    latest = lax.dynamic_slice_in_dim(jnp.pad(sizes / lengths, (8, 0)), count, 8) * lengths[count - 1]
    damped = latest / side.depth(jnp.maximum(count + np.arange(-7.5, 0), 1)) ** logarithms
    plain, plain_error = sums[0, -1], accumulated[-1] + beyond + remainder(latest[-2], latest[-1])
    gaps = jnp.abs(limits[:, :, None] - limits[:, None]) - 4 * (noise + changed[:, 2])[:, None]
    contradiction = jnp.where((j > j[:, None]) & (gaps > 0), gaps, 0).max(2)
    contradiction += jnp.maximum(jnp.abs(limits - plain) - plain_error, 0)
    contradiction += jnp.maximum(beyond - 2 * jnp.abs(limits - plain), 0)
    # The algorithm also gives a finite value to a series that diverges. Its rest then has the wrong sign.
    converges = (
        (damped[4:].max() < damped[:4].max())
        & ((limits - sums[0]) * jnp.append(0, terms) >= 0)
        & (count >= _FEWEST)
    )
    error = 4 * drift + 2 * noise + 2 * contradiction + 1e-13 * jnp.abs(limits - plain)
    error = jnp.where(converges & jnp.isfinite(error), error, np.inf).ravel()

    best = jnp.argmin(error)
    plain_error = jnp.where(count >= jnp.where(side.outward > 0, 2, _FEWEST), plain_error, np.inf)
    value = jnp.where(error[best] < plain_error, limits.ravel()[best], plain)
    return Estimate(value, sizes.sum() + jnp.abs(value - plain), jnp.minimum(error[best], plain_error))


def _previous(x: Array) -> Array:
    return jnp.pad(x[..., :-1], [(0, 0)] * (x.ndim - 1) + [(1, 0)], constant_values=np.nan)


def _epsilon(sums: Float[Array, "series n"]) -> Float[Array, "orders series n"]:
    """The even columns of the table. Each entry stands at the last partial sum that it uses."""

    def column(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        older, old = pair
        new = _previous(older) + 1 / (old - _previous(old))
        return (old, new), new

    return lax.scan(column, (jnp.zeros_like(sums), sums), length=2 * _ORDERS)[1][1::2]
