"""The grid of an axisymmetric star, and its Poisson equations by Green's functions.

Lengths are in units of the equatorial radius. Each field obeys the flat Laplacian of some number d of
dimensions, ∂r² + (d − 1)∂r/r + [∂θ² + (d − 2) cot θ ∂θ]/r², and is a sum of that operator's even Gegenbauer
polynomials of μ = cos θ. Their radial equations are integrated exactly for a source that is linear in each
cell, outside the star after division by r⁻⁴ or r⁻⁵. The error is of fourth order if the source is smooth.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...core.arrays import xp
from .. import interpolation

OUTER_RADIUS = 1e3
OUTER_SPACING = 0.12  # of ln r at the surface, over its mean outside
_CENTRAL_SPACING, _SURFACE_SPACING = 0.25, 0.3  # over the mean within the star
_LARGEST_LOG = 300  # of a power of r; a mode is dropped where it is that weak, so that nothing overflows


class Linear(NamedTuple):
    """A function in each cell as mean + t·rise, where t runs evenly from −1/2 to 1/2 across the cell."""

    mean: Array
    rise: Array

    def times(self, other: "Linear") -> "Linear":
        mean = self.mean * other.mean + self.rise * (other.rise / 12)
        return Linear(mean, self.mean * other.rise + self.rise * other.mean)

    def plus(self, other: "Linear") -> "Linear":
        return Linear(self.mean + other.mean, self.rise + other.rise)


class Cells:
    """Those between some nodes, for arrays (..., nodes, columns)."""

    def __init__(self, nodes: np.ndarray) -> None:
        self.widths, self.middles = np.diff(nodes)[:, None], (nodes[1:] + nodes[:-1])[:, None] / 2
        cells = np.arange(nodes.size - 1)
        before, after = np.maximum(cells - 1, 0), np.minimum(cells + 1, cells[-1])
        scale = self.widths**2 / (self.middles[after] - self.middles[before])
        self._before, self._after = scale / self.widths[before], scale / self.widths[after]

    def bend(self, rise: Array) -> Array:
        """The second derivative in t of a function that rises by so much across each cell."""
        padded = xp.concatenate([rise[..., :1, :], rise, rise[..., -1:, :]], -2)
        return padded[..., 2:, :] * self._after - padded[..., :-2, :] * self._before

    def bends(self, rise: Array) -> tuple[Array, Array]:
        """`bend` at the inner and at the outer end of each cell, for a function that is even in r."""
        slopes = rise / self.widths
        steps = xp.concatenate([slopes[:1], slopes[1:] - slopes[:-1]])
        second = steps / np.diff(self.middles, axis=0, prepend=0)
        return second * self.widths**2, xp.concatenate([second[1:], second[-1:]]) * self.widths**2

    def linear(self, nodal: Array) -> Linear:
        """The projection of a smooth function."""
        rise = nodal[..., 1:, :] - nodal[..., :-1, :]
        return Linear(nodal[..., :-1, :] + (rise / 2 - self.bend(rise) / 12), rise)


def stretched(spacing: float, t: np.ndarray) -> np.ndarray:
    """The parabola from 0 to 1 that starts with this slope."""
    return t * (spacing + (1 - spacing) * t)


def falls(dimension: np.ndarray) -> np.ndarray:
    """The power of 1/r with which a mode falls in flat space, from the dimension plus the degree."""
    return np.where(dimension == 2, 2.0, dimension - 2)


def harmonics(dimensions: tuple[int, ...], modes: int, mu: np.ndarray) -> Float[np.ndarray, "2 d modes mu"]:
    """Each field's polynomials at `mu`, and their derivatives in μ. In two dimensions they are cos kθ."""
    index = np.array(dimensions)[:, None] / 2 - 1
    zero = np.zeros((index.size, mu.size))
    rows = [np.array([zero + 1, zero]), np.where(index, 2 * index, 1) * np.array([zero + mu, zero + 1])]
    for k in range(2, 2 * modes - 1):
        up, back = np.where(index, 2 * (k + index - 1) / k, 2), np.where(index, (k + 2 * index - 2) / k, 1)
        rows.append(up * (mu * rows[-1] + np.array([zero, rows[-1][0]])) - back * rows[-2])
    return np.stack(rows[::2], 2)


class Meridian:
    """Fields are arrays (fields, radii, modes) of coefficients, or (fields, radii, angles) of values.

    Attributes:
        cells: Their number within the star, so that `r[cells]` is 1.
        mu: The equator, angles that are evenly spaced between there and the pole, and the pole.
        gentle_falls: Powers of 1/r with which each mode falls at least, whatever its sources outside.
    """

    def __init__(self, dimensions: tuple[int, ...], cells: int, outer_cells: int, modes: int) -> None:
        self.dimensions, self.cells, self.outer_cells, self.modes = dimensions, cells, outer_cells, modes
        self.r = self.radius_at(np.arange(cells + outer_cells + 1))
        self.inner, self._outer = Cells(self.r[: cells + 1]), Cells(np.arange(outer_cells + 1.0))
        self.inverse_r = np.append(0, 1 / self.r[1:])[:, None]
        angles = 3 * modes // 2
        theta = np.pi / 2 * (1 - (np.arange(angles) + 0.5) / angles)
        self.mu = np.array([0, *np.cos(theta), 1])
        self.cylinder_sq = self.r[:, None] ** 2 * (1 - self.mu**2)
        self.synthesis, slope = harmonics(dimensions, modes, self.mu)
        self.angular_slope = slope * np.sqrt(1 - self.mu**2)
        self.analysis = np.pad(self._projections(np.append(np.pi / 2, theta)), [(0, 0), (0, 1), (0, 0)])
        d = np.array(dimensions)[:, None, None]
        self.gentle_falls = np.minimum(falls(d + 2 * np.arange(modes)), np.where(d == 2, 2, 3))
        self._tabulate_green_functions()

    def radius_at(self, index: np.ndarray) -> np.ndarray:
        """The radius of a fractional node."""
        t, beyond = index / self.cells, np.maximum(index - self.cells, 0) / self.outer_cells
        inner = stretched(_CENTRAL_SPACING, t) + (2 - _CENTRAL_SPACING - _SURFACE_SPACING) * t**2 * (1 - t)
        return np.where(t < 1, inner, OUTER_RADIUS ** stretched(OUTER_SPACING, beyond))

    def _projections(self, theta: np.ndarray) -> Float[np.ndarray, "fields angles modes"]:
        """The coefficients of a function that takes given values at the angles, of which the first is π/2.

        It is a series in cos 2jθ, plus a multiple of |cos θ| for the cusp of a star that sheds mass.
        """
        nodes, weights = np.polynomial.legendre.leggauss(2 * theta.size + 16)
        fine, frequencies = np.pi / 4 * (nodes + 1), np.append(1, 2 * np.arange(theta.size - 1))[:, None]
        cardinal = np.linalg.solve(np.cos(frequencies * theta), np.cos(frequencies * fine))
        basis = harmonics(self.dimensions, self.modes, np.cos(fine))[0]
        weighted = basis * weights * np.sin(fine) ** (np.array(self.dimensions)[:, None, None] - 2)
        projections = cardinal @ (weighted / (weighted * basis).sum(-1, keepdims=True)).swapaxes(1, 2)
        # A sphere must leave no more than rounding in the other modes, or it would drown a slow star's.
        return projections - (projections.sum(1, keepdims=True) - (np.arange(self.modes) == 0)) / theta.size

    def _tabulate_green_functions(self) -> None:
        k, d = 2 * np.arange(self.modes), np.array(self.dimensions)[:, None, None]
        cell, centre = np.arange(self.r.size - 1)[:, None], (self.r == 0)[:, None]
        log_r = np.log(np.maximum(self.r, 1e-30))[:, None]
        fall = np.where(d == 2, 4, 5)  # the power of r with which each source falls, about
        self._far_weights = self.r[self.cells :, None] ** fall
        kept = np.abs((k + d) * log_r) < _LARGEST_LOG

        def power(exponent: np.ndarray, log_r: np.ndarray) -> np.ndarray:
            return np.exp(np.clip(exponent * log_r, -2 * _LARGEST_LOG, 2 * _LARGEST_LOG))

        def integrals(exponent: np.ndarray) -> np.ndarray:
            """Of r^exponent over each cell, times the source's two shapes."""
            total, exponent = 0.0, exponent - np.where(cell < self.cells, 0, fall)
            for node, weight in zip(*np.polynomial.legendre.leggauss(12), strict=True):
                r, before, after = (self.radius_at(cell + (1 + node) / 2 + step) for step in (0, -1e-3, 1e-3))
                r[: self.cells] = self.inner.middles + node / 2 * self.inner.widths
                stretch = np.concatenate([self.inner.widths, (after - before)[self.cells :] / 2e-3])
                share = power(exponent, np.log(r)) * (weight / 2 * stretch)
                total = total + np.stack([share, node / 2 * share])
            return np.asarray(total)

        # The monopole of two dimensions would grow as ln r. In its place comes the integral of its source.
        logarithmic = 2 * k + d == 2
        scale = -1 / np.where(logarithmic, -1, 2 * k + d - 2)
        self._from_below = integrals(k + d - 1)
        self._from_above = np.where(kept[:, 1:] | kept[:, :-1], integrals(1 - k + 0 * d), 0)
        self._decaying = np.where(kept & ~centre, scale * power(2 - k - d, log_r), 0)
        growing = np.where(centre, k == 0, np.where(kept, power(k, log_r), 0))
        self._growing = np.where(logarithmic, 0, scale * growing)
        self._rates = (2 - k - d) * self.inverse_r, k * self.inverse_r

    def solve(self, matter: Linear, others: Float[Array, "fields radii angles"]) -> tuple[Array, Array]:
        """The coefficients of the fields that vanish far away, and of ∂/∂r.

        Their Laplacians are the sum of `matter`, within the star, and of `others`, which is smooth.
        """
        n, nodal = self.cells, others @ self.analysis
        inner = self.inner.linear(nodal[:, : n + 1]).plus(Linear(*(part @ self.analysis for part in matter)))
        outer = self._outer.linear(nodal[:, n:] * self._far_weights)
        mean, rise = (xp.concatenate(parts, 1) for parts in zip(inner, outer, strict=True))
        below, above = (
            weights[0] * mean + weights[1] * rise for weights in (self._from_below, self._from_above)
        )
        edge = xp.zeros((len(self.dimensions), 1, self.modes))
        below = xp.concatenate([edge, xp.cumsum(below, 1)], 1) * self._decaying
        above = xp.concatenate([xp.flip(xp.cumsum(xp.flip(above, 1), 1), 1), edge], 1) * self._growing
        return below + above, below * self._rates[0] + above * self._rates[1]

    def integral(self, density: Linear) -> Array:
        """Over the sphere of the equator. The first field must be one of three dimensions."""
        shells, angles = 4 * np.pi * self._from_below[:, 0, : self.cells, 0], self.analysis[0, :, 0]
        return (density.mean @ angles) @ shells[0] + (density.rise @ angles) @ shells[1]

    def at_equator(self, coefficients: Float[Array, "2 fields radii modes"]) -> tuple[Array, Array, Array]:
        """The first three fields and their slopes there, and the part of each slope beyond the last mode.

        Towards mass shedding the equator becomes a cusp, and the terms of the slopes fall only as a power
        of their degree, at worst as the second. The last two blocks of terms tell which, and give the rest.
        """
        (values, terms), size = (
            coefficients[:, :3, self.cells] * self.synthesis[:3, :, 0],
            max(self.modes // 6, 1),
        )
        before, last = terms[:, -2 * size : -size].sum(1), terms[:, -size:].sum(1)
        slowest = ((self.modes - size / 2) / (self.modes - 1.5 * size)) ** 2
        fall_sq = (before - slowest * last) ** 2 + (last * size / (self.modes - size)) ** 2
        rest = last * xp.abs(last) / xp.sqrt(fall_sq + 1e-24)
        return values.sum(1) - rest / (4 * self.modes), terms.sum(1) + rest, rest

    def on_axis(self, values: Array, slopes: Array, r: Array) -> tuple[Array, Array]:
        """Fields at one radius within the star, and roughly their slopes, from both along a ray."""
        i = xp.sum(self.r[1 : self.cells] < r)
        return interpolation.hermite(i, xp.asarray(self.r), values, slopes, r), slopes[..., i + 1]


meridian = functools.lru_cache(maxsize=8)(Meridian)
