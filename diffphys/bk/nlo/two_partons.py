r"""The terms of the next-to-leading-order equation in which the dipole $x - y$ emits partons at z and z'.

With $a = |x - z|$, $b = |y - z|$, $c = |z - z'|$, $b' = |y - z'|$ and S = 1 - N, they are the coupling
squared times

$$\int d^2z\, d^2z'\, S(a)\, \{K_2\, [S(b) - S(c) S(b')] + K_f\, [S(b) - S(b')]\}$$

That is scale invariant, so on a grid that is even in ln r it is a cubic form in S with constant coefficients.
Each product in it is filed under its largest size. The other sizes matter only within a fixed reach below
that one, and far above the parent the coefficients fall as $(A + B \ln a)/a^2$. So a few hundred thousand
weights serve a grid of any length, and the sum is one matrix product.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float

from ...core.arguments import cached_unless_traced
from ...core.devices.memory import require_memory
from ..interpolation import lagrange_weights
from ..operators import Amplitude, Operator, continued, dot, skewed, windows
from ..quadrature import COLOURS, Grid

# These are in e-folds of size. What lies beyond each falls as its exponential squared.
_REACH = 7.0  # below the largest size of a product, or below the parent
_ASYMPTOTIC = 6.0  # above the parent
_LOWEST = 2.5  # below the parent, for the largest size of a product

_ANGLES_BY_STEP = 8.4  # the most angles of a ring, times the step between rings
_FEWEST_ANGLES = 6  # which integrate the harmonics of the leading powers exactly
_SERIES_BELOW = 0.03

_RIPPLE = 1e-4
_SATURATED_POWER = 64  # of N, which is then 1 in saturation and 0 in the front
_STABLE = 2.4  # a rate of decay times the step. RK4 is stable up to 2.78


class TwoPartons(eqx.Module):
    """The integral without its coupling. Row d has the products whose largest size is d - `below` points up.

    Attributes:
        constant, linear, quadratic: The polynomial in the smaller sizes' N that multiplies S of the largest.
        expansion: Continues the rows to all distances.
        saturated: What the sizes above the grid add.
    """

    grid: Grid = eqx.field(static=True)
    below: int = eqx.field(static=True)
    constant: Float[Array, "rows 1"]
    linear: Float[Array, "rows reach"]
    quadratic: Float[Array, "rows pairs"]
    expansion: Float[Array, "distances rows"]
    saturated: Amplitude

    def __call__(self, n: Amplitude) -> Amplitude:
        reach = self.linear.shape[1]
        smaller = windows(continued(n, self.grid, self.below + reach - 1, 0), reach)
        largest, pairs = smaller[-1], (smaller[reach // 2 :, None] * smaller).reshape(-1, smaller.shape[1])
        # The constants add up to zero, so -N may stand for S. Then nothing cancels in the dilute tail.
        rows = (1 - largest) * (
            dot(self.linear, smaller) + dot(self.quadratic, pairs)
        ) - self.constant * largest
        terms = jnp.pad(dot(self.expansion, rows), ((0, 0), (0, n.size)))
        return skewed(terms, n.size).sum(axis=0) + self.saturated


class NLOOperator(Operator):
    """The term with one gluon, plus `strength` times those with two partons."""

    two_partons: TwoPartons
    strength: Amplitude
    is_bounded = False

    def __call__(self, n: Amplitude) -> Amplitude:
        return super().__call__(n) + self.strength * self.two_partons(n)

    def _advanced(self, n: Amplitude, slope: Amplitude, stepper: Callable, dy: float) -> Amplitude:
        """Deep in saturation S decays at a rate that grows as ln²r, which no useful step can follow.

        S is all but zero there, so its decay is slowed to what is stable. The slopes that are kept are the
        true ones, so that `step_error` sees any harm. The rate is that of a ripple on the saturated points.
        """
        ripple = (_RIPPLE * (-1.0) ** np.arange(n.size)).astype(n.dtype)
        frozen, at, before = lax.stop_gradient((self, n, slope))
        decay = (before - frozen(at + ripple * jnp.clip(at, 0, 1) ** _SATURATED_POWER)) / ripple
        pace = 1 / jnp.maximum(decay * dy / _STABLE, 1).astype(n.dtype)
        return stepper(lambda _, n: pace * self(n), 0.0, n, dy, pace * slope)


@cached_unless_traced
def two_parton_weights(grid: Grid, flavours: int, dtype: np.dtype) -> TwoPartons:
    layout = _Layout.of(grid)
    gluons, quarks = _rows(layout)
    constant, linear = (g + flavours / COLOURS * q for g, q in zip(gluons[:2], quarks, strict=True))

    count, period, distances = len(constant), layout.period, layout.below + grid.size
    expansion = np.eye(count + distances + layout.reach * 2, count)
    # The rings repeat after `period` points, so each row is continued from those of its own phase.
    for row in range(count, len(expansion)):
        ratio = math.exp(-2 * period * grid.spacing)
        expansion[row] = 2 * ratio * expansion[row - period] - ratio**2 * expansion[row - 2 * period]
    constant[layout.below] -= (expansion @ constant).sum()
    saturated = -np.cumsum((expansion @ constant)[::-1])[::-1][distances : layout.below : -1]
    # The larger of two sizes comes first. In the lower half of the reach their product is negligible.
    quadratic = (np.tril(gluons[2]) + np.triu(gluons[2], 1).swapaxes(1, 2))[:, layout.reach // 2 :]
    arrays = constant[:, None], linear, quadratic.reshape(count, -1), expansion[:distances], saturated
    return TwoPartons(grid, layout.below, *(jnp.asarray(array.astype(dtype)) for array in arrays))


class _Layout(NamedTuple):
    """What the coefficients depend on. Offsets from the parent are in grid points.

    Attributes:
        period: The step in ln d between the rings of the plane rule.
        reach: How many sizes of a product are kept, up to its largest.
        below, above: The range of the largest.
    """

    spacing: float
    stencil: int
    period: int
    reach: int
    below: int
    above: int

    @classmethod
    def of(cls, grid: Grid) -> "_Layout":
        h, density = grid.spacing, grid.points_per_octave
        period = 1 if density < 4 else max(2, math.ceil(density / 5))
        below = max(math.ceil(_LOWEST / h), math.ceil(math.log(3) / h) + grid.stencil // 2)
        return cls(h, grid.stencil, period, math.ceil(_REACH / h), below, math.ceil(_ASYMPTOTIC / h))

    @property
    def size(self) -> int:
        """The offsets from -`reach`, which stands for all smaller sizes, to a stencil past `above`."""
        return self.reach + self.above + self.stencil + 1


@functools.lru_cache(maxsize=4)
def _rows(layout: _Layout) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The constant, linear and quadratic coefficients of the gluons, and the first two of the quarks."""
    triples, *pairs = _coefficients(layout)
    count, reach = layout.below + layout.above + 1, layout.reach
    gluons = [np.zeros((count, *[reach] * degree)) for degree in range(3)]
    quarks = [np.zeros((count, *[reach] * degree)) for degree in range(2)]
    for row, top in enumerate(range(reach - layout.below, reach + layout.above + 1)):
        first = max(1, top + 1 - reach)
        kept = slice(first - top - 1, None)
        for (constant, linear, *_), matrix in zip((gluons, quarks), pairs, strict=True):
            edge = matrix[top, : top + 1] + np.append(matrix[:top, top], 0)
            constant[row], linear[row, kept] = edge.sum(), -edge[first:]
        face = triples[top, : top + 1, : top + 1].copy()
        face[:top] += triples[:top, top, : top + 1]
        face[:top, :top] += triples[:top, :top, top]
        gluons[0][row] -= face.sum()
        gluons[1][row, kept] += (face.sum(axis=0) + face.sum(axis=1))[first:]
        gluons[2][row, kept, kept] = -face[first:, first:]
    return gluons, quarks


def _coefficients(layout: _Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights of -S S S at three offsets, and those of S S at two for the gluons and for the quarks."""
    from scipy import sparse

    size, points, step = layout.size, layout.stencil, layout.period * layout.spacing
    require_memory("The next-to-leading-order kernel", 8 * size**3, "lower points_per_octave")
    triples, gluons, quarks = np.zeros((size,) * 3), np.zeros((size, size)), np.zeros((size, size))
    top = (layout.above + points // 2) * layout.spacing

    def stencils(length: np.ndarray) -> sparse.csr_array:
        position = np.clip(np.log(length) / layout.spacing + layout.reach, 0, size - 1)
        start = np.clip(position.astype(int) - (points // 2 - 1), 0, size - points)
        weights, index = lagrange_weights(position - start, points), start[:, None] + np.arange(points)
        return sparse.csr_array(
            (weights.ravel(), index.ravel(), points * np.arange(length.size + 1)), (length.size, size)
        )

    # x is at 0 and y at 1. Reflection halves the plane of z, and the rings of z and z' interleave.
    ends = np.array([0j, 1 + 0j])
    z, dz = _plane(ends, step, 0.25, [-_REACH] * 2, top)
    z, dz = z[z.imag > 0], 2 * dz[z.imag > 0]
    for z1, weight, at_a, at_b in zip(
        z, dz, stencils(abs(z)).toarray(), stencils(abs(z - 1)).toarray(), strict=True
    ):
        nearest, largest = (
            np.log([min(1, abs(z1)), min(1, abs(z1 - 1)), min(abs(z1 - ends))]),
            math.log(max(1, abs(z1))),
        )
        lowest = np.maximum(nearest - _REACH, largest - _REACH - 1.5)
        z2, dz2 = _plane(np.append(ends, z1), step, 0.75, lowest, max(top, largest + _ASYMPTOTIC))
        k2, kf = (weight * dz2 * kernel for kernel in two_parton_kernels(z1, z2))
        gluons += k2.sum() * np.outer(at_a, at_b)
        # Larger sizes are filed under rows that are not kept.
        inside = abs(z2 - 1) < math.exp(top)
        at_b2 = stencils(abs(z2[inside] - 1))
        quarks += np.outer(at_a, kf.sum() * at_b - kf[inside] @ at_b2)
        at_c = stencils(abs(z2[inside] - z1))
        at_c.data *= np.repeat(k2[inside], points)
        used = np.flatnonzero(at_a)
        triples[used[0] : used[-1] + 1] += (
            at_a[used[0] : used[-1] + 1, None, None] * (at_c.T @ at_b2).toarray()
        )
    return triples, gluons, quarks


def _plane(
    centres: Complex[np.ndarray, " centres"], step: float, phase: float, lowest: Any, highest: float
) -> tuple[Complex[np.ndarray, " nodes"], Float[np.ndarray, " nodes"]]:
    """Nodes and weights for the whole plane, with singular points at the `centres`.

    The integrand is shared among those as the inverse fourth power of the distance d. Each share is summed by
    the trapezoid rule in ln d and the angle. A ring needs many angles only near the other centres.
    """
    nodes, weights = [], []
    for own, centre in enumerate(centres):
        others = np.delete(centres, own)
        log_d = step * (np.arange(math.floor(lowest[own] / step), math.ceil(highest / step)) + phase)
        apart = np.abs(log_d[:, None] - np.log(abs(others - centre))).min(axis=1)
        wanted = np.maximum(_ANGLES_BY_STEP / step / np.maximum(1.25 * apart, 1), _FEWEST_ANGLES)
        counts = 2 * np.ceil(wanted / 2).astype(int)
        number = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        d, d_angle = np.repeat(np.exp(log_d), counts), np.repeat(2 * np.pi / counts, counts)
        z = centre + d * np.exp(1j * d_angle * (number + 0.5))
        nodes.append(z)
        weights.append(step * d_angle * d**2 / (1 + sum((d / abs(z - other)) ** 4 for other in others)))
    return np.concatenate(nodes), np.concatenate(weights)


def two_parton_kernels(z1: Any, z2: Any) -> tuple[np.ndarray, np.ndarray]:
    """K2, and Kf for as many flavours as colours, with the parent from 0 to 1 in the complex plane."""
    first, second, c_sq = abs(z1 * (z2 - 1)) ** 2, abs(z2 * (z1 - 1)) ** 2, abs(z1 - z2) ** 2
    log = np.log(first / second)
    is_small, square = abs(log) < _SERIES_BELOW, log**2
    g = np.where(
        is_small,
        square * (1 / 6 - square * (1 / 360 - square / 15120)),
        log / np.tanh(np.where(is_small, 1, log) / 2) - 2,
    )
    mean = (2 + g) / (first + second)
    return g / c_sq**2 - 4 * mean / c_sq + mean / first + log / (first * c_sq), mean / c_sq - g / c_sq**2
