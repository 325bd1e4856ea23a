"""An estimate of the error that the grid causes, from the phase that it lets drift between the checks.

Finite differences slow each wave by a known ε(k), and the state's phase drifts by the mean of that. A state
that is held together by its own interaction also changes its shape, and so drifts several times faster.
Spectral derivatives are exact, but the interaction aliases, which costs an energy in proportion to the tail.
The factors are those of a bright soliton. The manual compares the estimate with the errors of other states.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .discrete import Terms
from .grid import Grid
from .pairs import Field, Real, density
from .resolution import UNRESOLVED, high_pass

GROSS, HOPELESS = 0.1, 1.0  # radians of `Drift.bulk` at which a run fails: see `largest_drift`
# With z = sin²(kh/2), ε = factor·a·z^power/h². Over the spectrum of a sech, ⟨z^power⟩ = sech·⟨z⟩^power.
_SCHEMES = {"2shoc": (3, 32 / 45, 40.0), "central": (2, 4 / 3, 4.2)}  # power, factor, sech
_TINY = 1e-100


class Drift(NamedTuple):
    """What the grid has done so far.

    Attributes:
        bulk: The phase by which the state as a whole is off.
        detail: The error in its fine structure, such as edges, cores, sound and noise.
        ceiling: The most that this can be, once those few short waves are out of step.
    """

    bulk: Float[Array, ""]
    detail: Float[Array, ""]
    ceiling: Float[Array, ""]

    def then(self, rates: "Drift", duration: Array) -> "Drift":
        return Drift(
            self.bulk + duration * rates.bulk,
            self.detail + duration * rates.detail,
            jnp.maximum(self.ceiling, rates.ceiling),
        )

    def error(self, tail: Array) -> Float[Array, ""]:
        """With the amplitude of the waves that are too short for the grid."""
        drifted = jnp.maximum(self.bulk, jnp.minimum(self.detail, self.ceiling))
        return jnp.minimum(2, drifted + jnp.sqrt(tail))


def largest_drift(scheme: str, rtol: float, max_tail: float) -> float:
    """The limit on `Drift.bulk`. It is looser where the caller has asked for little accuracy.

    A step without a tolerance has none, since that is how chaos is followed, whose phase means nothing.
    """
    if not 0 < rtol < math.inf:
        return math.inf
    return (HOPELESS if scheme == "central" or rtol >= 0.01 else GROSS) * max(1, max_tail / UNRESOLVED)


def drift_rates(terms: Terms, psi: Field, norm: Array, tail: Array, grid: Grid, scheme: str) -> Drift:
    """Per unit of time. `norm` is that of the balanced state, and `tail` a share of it."""
    mean_field, psi = terms.stiffness(density(psi)), terms.balanced(psi)
    tops = [_top_frequency(terms, grid, axis) for axis in grid.axes]
    power, factor, sech = _SCHEMES.get(scheme, (0, 0.0, 0.0))
    fields = [mean_field * density(psi)]
    fields += [top * high_pass(psi, axis, 1) for top, axis in zip(tops, grid.axes, strict=True)]
    if power:
        fields += [abs(top) * high_pass(psi, axis, power) for top, axis in zip(tops, grid.axes, strict=True)]
    peak, *sums = _reduced(jnp.abs(mean_field), fields, psi.shape)
    strength, *moments = (x * math.prod(grid.spacing) / norm for x in sums)

    kinetic = 4 / np.pi**2 * sum(moments[: grid.ndim])
    focusing = jnp.clip(strength * kinetic / (4 * kinetic**2 + _TINY), 0, 1)  # 1 for a soliton at rest
    tops = [jnp.abs(top).max().astype(float) + _TINY for top in tops]
    widths = [jnp.sqrt(2 * top / (peak + _TINY)) / np.pi for top in tops]  # in cells, of such a soliton
    if not power:
        # A tail far above that of a soliton as strong as the peak is free waves, which shift no phase.
        bound = jnp.minimum(tail, sum(4 * jnp.exp(-0.64 * np.pi**2 * width) for width in widths))
        rate = bound * jnp.minimum(jnp.abs(strength), sum(tops) / 5)
        return Drift(100 * focusing * rate, 30 * rate, 30 * jnp.sqrt(bound))

    bulk, mean = jnp.zeros(()), _TINY
    for top, width, first, higher in zip(tops, widths, moments, moments[grid.ndim :], strict=False):
        first, higher = jnp.abs(first) / top, higher / top  # the means of z and of z^power
        # Where the spectrum has far wider wings than a sech, they are detail on a smooth bulk.
        of_bulk = higher * jnp.minimum(1, 1.15 * sech * first**power / (higher + _TINY)) ** 2
        of_soliton = jnp.minimum(higher, 2 * sech / (12 * width**2) ** power)
        bulk, mean = bulk + top * (of_bulk + 2 * power * focusing * of_soliton), mean + higher
    # The root mean square of ε over its mean. The tail is the mean of z⁶, or of z³ for "central".
    spread = jnp.maximum(1, jnp.sqrt(tail if power == 3 else tail**2 / mean) / mean)
    detail = 1.5 * jnp.sqrt(spread) * sum(moments[grid.ndim :])
    return Drift(factor / np.pi**2 * bulk, factor / np.pi**2 * detail, 2 / spread)


def _reduced(highest: Real, summed: list[Real], shape: tuple[int, ...]) -> Sequence[Array]:
    """The maximum of one field and the sums of the others, in one pass: apart, each would be compiled."""

    def filled(field: Real) -> Real:
        return jnp.pad(field.astype(float), [(0, n - m) for n, m in zip(shape, field.shape, strict=True)])

    def combined(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        return [lax.max(left[0], right[0]), *map(lax.add, left[1:], right[1:])]

    fields = [jnp.broadcast_to(highest.astype(float), shape), *map(filled, summed)]
    return lax.reduce(fields, [np.float64(0)] * len(fields), combined, range(len(shape)))


def _top_frequency(terms: Terms, grid: Grid, axis: int) -> Array:
    """ak² and the spectral terms at the highest wavenumber of an axis, for each component."""
    top = terms.a_along(axis) * (np.pi / grid.spacing[axis]) ** 2
    if not terms.symbols:
        return top
    symbol, half = terms.symbol(grid)[0].real, grid.points[axis] // 2
    at_top = (..., *(slice(half * (k == axis), half * (k == axis) + 1) for k in grid.axes))
    return (symbol[at_top] - symbol[..., *[slice(1)] * grid.ndim]).astype(terms.s.dtype)
