"""The spectral tail: the share of a state's norm in waves too short for its grid."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .grid import Grid, along
from .pairs import Field, Pair, Real, density

TAIL = 0.8  # of the highest wavenumber: where the tail begins
UNRESOLVED = 1e-4  # of the norm: the tail of a sech pulse 1.25 cells wide, or 1.5 with finite differences


def spectral_tail(psi: Field, grid: Grid) -> Float[Array, ""]:
    """The share of the norm in the tail, summed over axes. A state is resolved up to `UNRESOLVED`.

    Along a periodic axis the tail is all above 0.8 of the highest wavenumber. Between walls, where
    derivatives are finite differences, it is that of `difference_tail`.
    """
    tails = [
        difference_tail(psi, axis)
        if axis in grid.walled_axes
        else above(density(jnp.fft.fft(psi, axis=axis)), axis, TAIL) / grid.points[axis]
        for axis in grid.axes
    ]
    return sum(tails) / jnp.maximum(density(psi).sum(dtype=float), np.finfo(float).tiny)


def above(power: Real, axis: int, fraction: float, split: bool = True) -> Float[Array, ""]:
    """The sum of a power spectrum where |k| along `axis` is at least `fraction` of the highest.

    Unless the spectrum may be `split` over devices, only that slab is read.
    """
    n = power.shape[axis]
    if not split:
        first = math.ceil(fraction * n / 2)
        return lax.slice_in_dim(power, first, n + 1 - first, axis=axis % power.ndim).sum(dtype=float)
    return jnp.where(along(axis, np.abs(np.fft.fftfreq(n)) >= fraction / 2), power, 0).sum(dtype=float)


def difference_tail(psi: Field, axis: int, order: int = 6) -> Float[Array, ""]:
    """Σ|ψ|² with each wave weighted by sin(kh/2)^(2·order), from differences that stay inside the walls.

    The weight is `UNRESOLVED` where the group velocity is 3 % off: at kh = 1 with order 6, for differences
    of fourth order, and at kh = 0.43 with order 3, for those of second order.
    """
    return high_pass(psi, axis, order).sum(dtype=float)


def high_pass(psi: Field, axis: int, order: int) -> Real:
    """The density of ψ with each wave multiplied by sin(kh/2)^order."""
    n = psi.shape[axis]
    order = min(order, n - 1)

    def difference(part: Real) -> Real:
        shifted = (lax.slice_in_dim(part, k, n - order + k, axis=axis % part.ndim) for k in range(order + 1))
        return jnp.asarray(sum((-1) ** k * math.comb(order, k) / 2**order * u for k, u in enumerate(shifted)))

    return Pair.of(psi).map(difference).density()


def speckle(power: Real, grid: Grid) -> Float[Array, ""]:
    """About the tail that noise would have if it were as strong there as at 0.3 to 0.45 of the highest k.

    The spectrum of noise changes from each wavenumber to the next, and unlike lines it is nowhere empty.
    """
    rough = sum(
        weight / 16 * jnp.roll(power, shift, -1) for shift, weight in enumerate((1, -4, 6, -4, 1), -2)
    )
    squared = sum(along(axis, 2 * jnp.fft.fftfreq(grid.points[axis])) ** 2 for axis in grid.axes)
    band = (squared > 0.3**2) & (squared < 0.45**2) & (power >= 0)  # split over devices as the power is
    logarithms = jnp.where(band, jnp.log(jnp.minimum(jnp.abs(rough), power) + np.finfo(power.dtype).tiny), 0)
    count = band.sum(tuple(grid.axes))
    mean = logarithms.sum(tuple(grid.axes), float) / jnp.maximum(1, count)
    return ((count > 0) * jnp.exp(mean)).sum() * math.prod(grid.points)


def is_structure(psi: Field, grid: Grid) -> Bool[Array, ""]:
    """Whether the short waves of a state are an edge, a spike or one carrier wave, and so are not noise."""
    densities, found = density(psi), []
    for axis in grid.axes:
        first, second, sixth = (high_pass(psi, axis, order) for order in (1, 2, 6))
        profile = sixth.sum([k for k in range(-psi.ndim, 0) if k != axis], dtype=float)
        few_cells = profile.sum() ** 2 < min(8, len(profile) / 8) * (profile**2).sum()
        moments = [x.sum(dtype=float) for x in (densities, first, second)]  # of sin²(kh/2)
        carrier = (moments[0] * moments[2] < 1.25 * moments[1] ** 2) & (moments[1] > 0.03 * moments[0])
        found += [few_cells & (first.max() > 0.04 * densities.max()), carrier & (len(profile) > 16)]
    return jnp.stack(found).any()
