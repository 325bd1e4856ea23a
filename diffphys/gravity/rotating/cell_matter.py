"""The matter in each cell of the grid, whatever crust, jump in density or surface lies in it.

With w = e + P = dP/dH, the mean of w over a range of H is ΔP/ΔH, and its first moment follows likewise from
∫P dH. So a star and its derivatives change smoothly as its surface crosses the nodes. The equation of state
is sampled once for a star, and the iteration sees only a spline through those pressures.
"""

import contextvars
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core.arrays import in_numpy, to_numpy, xp
from ..eos.base import AbstractEOS, any_table_length
from .meridian import Cells, Linear

_STEPS = 2048  # of H/(H + Hc) from 0 to 1
_DEEPEST = 63  # H/Hc, up to which matter is sampled if the densest may lie off the centre
_LEVEL = 1e-3  # the relative change of H across a cell, below which its quotients would be lost to rounding


def _heights(count: int) -> np.ndarray:
    """H/Hc at the samples."""
    return np.arange(count) / (_STEPS - np.arange(count))


class Samples(NamedTuple):
    """An equation of state, for the stars of one centre.

    Attributes:
        central: Hc.
        density: ρ there.
        unit: The unit of densities, which is w there.
        pressures: P less that at the surface, in units of `unit` times Hc.
        surface_pressure: In units of `unit`.
        highest: The largest H at which the samples hold.
        search_range: The Hc between which to look for stars.
        valid: Whether there is a star of this centre.
    """

    central: Array
    density: Array
    unit: Array
    pressures: Float[Array, " samples"]
    surface_pressure: Array
    highest: Array
    search_range: Float[Array, " 2"]
    valid: Array


@any_table_length
@functools.partial(jax.jit, static_argnums=(2, 3))
def _sample(eos: AbstractEOS, centre: Array, is_density: bool, off_centre: bool) -> Samples:
    matter, depth = eos.barotrope(), _DEEPEST if off_centre else 1
    central = matter.log_enthalpy(centre) if is_density else centre
    h = central * _heights(_STEPS * depth // (depth + 1) + 1)[1:]
    highest = jnp.minimum(matter.highest * (1 + 1e-12), central + 10)
    known = jnp.where(h > highest, highest, h)
    density, energy, pressure = matter.state(known)
    unit = lax.stop_gradient(energy + pressure)[_STEPS // 2 - 1]
    pressures = jnp.pad(pressure - matter.surface_pressure + (energy + pressure) * (h - known), (1, 0))
    lowest = jnp.maximum(matter.search_range[0], 1.01 * matter.least_central)
    return Samples(
        central,
        density[_STEPS // 2 - 1],
        unit,
        pressures / (unit * central),
        jnp.asarray(matter.surface_pressure) / unit,
        jnp.minimum(highest, _DEEPEST * central),
        jnp.stack([lowest, jnp.asarray(matter.search_range[1], float)]),
        matter.makes_star(central),
    )


def sample(eos: AbstractEOS, centre: Array, *, is_density: bool = False, off_centre: bool = False) -> Samples:
    """The matter of the stars that have this central H, or density."""
    if not in_numpy():
        return _sample(eos, centre, is_density, off_centre)
    # An equation of state is written for JAX, which a fresh context selects.
    return to_numpy(
        contextvars.Context().run(_sample, eos, np.asarray(centre, float), is_density, off_centre)
    )


class CellMatter(NamedTuple):
    """The cubic spline of P through the samples, with its integral."""

    samples: Samples
    pieces: Float[Array, "6 pieces"]  # where each starts, and there ∫P dH and the Taylor coefficients of P

    @staticmethod
    def of(samples: Samples) -> "CellMatter":
        p, h = samples.pressures, _heights(samples.pressures.size)
        width = np.diff(h)
        secant = xp.diff(p) / width
        # The slopes come from the pressures too. The true ones would jump as a phase transition passes.
        inner = (secant[:-1] * width[1:] + secant[1:] * width[:-1]) / (width[:-1] + width[1:])
        slope = xp.concatenate([2 * secant[:1] - inner[:1], inner, 2 * secant[-1:] - inner[-1:]])
        low, high = slope[:-1], slope[1:]
        areas = width * ((p[:-1] + p[1:]) / 2 + width * (low - high) / 12)
        square, cube = (3 * secant - 2 * low - high) / width, (low + high - 2 * secant) / width**2
        return CellMatter(samples, xp.stack([h[:-1], xp.cumsum(areas) - areas, p[:-1], low, square, cube]))

    def _at(self, h: Array) -> tuple[Array, Array, Array]:
        """∫P dH, P and w at H/Hc ≥ 0."""
        index = xp.clip((_STEPS * h / (1 + h)).astype(np.int32), 0, self.pieces.shape[1] - 1)
        start, area, p, slope, square, cube = xp.take(self.pieces, index, axis=1, mode="clip")
        x = h - start
        cube = cube * x
        return (
            area + x * (p + x * (slope / 2 + x * (square / 3 + cube / 4))),
            p + x * (slope + x * (square + cube)),
            slope + x * (2 * square + 3 * cube),
        )

    def in_cells(self, cells: Cells, log_enthalpy: Float[Array, "nodes angles"]) -> tuple[Linear, Linear]:
        """w and P in each cell within r_e, in the unit of the samples."""
        h, central = log_enthalpy / self.samples.central, self.samples.central
        # The matter ends at the last node, with a slope that does not depend on the side from which it comes.
        last = (np.arange(len(h)) == len(h) - 1)[:, None]
        plane = np.arange(h.shape[1]) == 0  # which it fills, though H is all but level at a cusp
        h = xp.where(last & (plane | (h > 1e-9)), 0, xp.where(plane & (h < 1e-9), 1e-9, h))
        area, p, w = self._at(xp.where(last | (h < 0), 0, h))
        rise = h[1:] - h[:-1]
        curvature, level = cells.bend(rise), xp.abs(rise) <= _LEVEL * xp.abs(h[1:])
        inverse, middle, full = 1 / xp.where(level, 1, rise), (p[1:] + p[:-1]) / 2, level & (h[1:] > 0)
        pressure = xp.where(level, middle - (w[1:] - w[:-1]) * rise / 12, (area[1:] - area[:-1]) * inverse)
        mean = xp.where(full, (w[1:] + w[:-1]) / 2, (p[1:] - p[:-1]) * inverse)
        w_rise = xp.where(full, w[1:] - w[:-1], 12 * (middle - pressure) * inverse)
        # H is not quite linear within a cell.
        shift = curvature * rise / (12 * rise**2 + 0.75 * curvature**2 + 1e-60)
        pressures = Linear(central * (pressure - curvature * mean / 12), central * mean * rise)
        return Linear(mean - shift * w_rise, w_rise), pressures
