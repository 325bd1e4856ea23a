"""The matter in each cell of the grid, whatever crust, jump in density or surface lies in it.

With w = e + P = dP/dH, the mean of w over a range of H is ΔP/ΔH, and its first moment follows likewise from
∫P dH. So a star and its derivatives change smoothly as its surface crosses the nodes. The equation of state
is sampled once for a star, and the iteration sees only a spline through those pressures. A spline would smear
a phase transition, so the largest jumps in density are taken out of it, and placed within their cells.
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
_MOST_JUMPS, _NARROW, _LEAST_JUMP = 2, 1e-5, 1e-3  # the width of one in H and its rise of w, both relative


def _heights(count: int) -> np.ndarray:
    """H/Hc at the samples."""
    return np.arange(count) / (_STEPS - np.arange(count))


class Samples(NamedTuple):
    """An equation of state, for the stars of one centre.

    Attributes:
        central: Hc.
        density: ρ there.
        unit: The unit of densities, which is w there.
        pressures: P less that at the surface, in units of `unit` times Hc, without the kinks of `jumps`.
        jumps: The H/Hc of each jump in density, and its size in units of `unit`.
        surface_pressure: In units of `unit`.
        highest: The largest H at which the samples hold.
        search_range: The Hc between which to look for stars.
        valid: Whether there is a star of this centre.
    """

    central: Array
    density: Array
    unit: Array
    pressures: Float[Array, " samples"]
    jumps: Float[Array, "2 jumps"]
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
    joints = jnp.zeros(0) if matter.is_continuous else matter.joints
    sides = jnp.minimum(jnp.outer(1 + np.array([-_NARROW, _NARROW]), joints), h[-1])
    known = jnp.where((wanted := jnp.append(h, sides)) > highest, highest, wanted)
    density, energy, pressure = matter.state(known)
    enthalpy, beside = jnp.split(energy + pressure, [h.size])
    unit, (levels, sizes) = lax.stop_gradient(enthalpy[_STEPS // 2 - 1]), _largest_jumps(joints, beside)
    pressure = pressure[: h.size] - matter.surface_pressure + enthalpy * (h - known[: h.size])
    pressures = jnp.pad(pressure - (sizes * jnp.maximum(h[:, None] - levels, 0)).sum(1), (1, 0))
    lowest = jnp.maximum(matter.search_range[0], 1.01 * matter.least_central)
    return Samples(
        central,
        density[_STEPS // 2 - 1],
        unit,
        pressures / (unit * central),
        jnp.stack([levels / central, sizes / unit]),
        jnp.asarray(matter.surface_pressure) / unit,
        jnp.minimum(highest, _DEEPEST * central),
        jnp.stack([lowest, jnp.asarray(matter.search_range[1], float)]),
        matter.makes_star(central),
    )


def _largest_jumps(joints: Array, beside: Array) -> tuple[Array, Array]:
    """Their H and their size, which may be zero, from w below all joints and then above them."""
    below, above = beside.reshape(2, joints.size)
    is_last = jnp.diff(joints, append=np.inf) > 2 * _NARROW * joints  # of joints that coincide
    sizes = jnp.where(is_last & (above - below > _LEAST_JUMP * above), above - below, 0)
    chosen = lax.top_k(lax.stop_gradient(sizes), min(_MOST_JUMPS, joints.size))[1]
    return joints[chosen], sizes[chosen]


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
        enthalpy = Linear(mean - shift * w_rise, w_rise)
        for height, size in self.samples.jumps.T:
            if in_numpy() and not size:
                continue
            share, depth = _beyond(cells, h - height)
            enthalpy = enthalpy.plus(Linear(size * share, 6 * size * share * (1 - share) * xp.sign(rise)))
            mean, pressure = mean + size * share, pressure + size * depth
        return enthalpy, Linear(central * (pressure - curvature * mean / 12), central * mean * rise)


def _beyond(cells: Cells, excess: Array) -> tuple[Array, Array]:
    """The share of each cell in which H exceeds that of a jump, and the mean of that `excess` or zero.

    The curvature of H jumps with the density. Where that happens at t, from 0 to 1 across the cell, the
    second differences at its two ends differ by 1/2 + t(1 − t) of that jump.
    """
    rise = excess[1:] - excess[:-1]
    inverse, (inner, outer) = rise / (rise**2 + 1e-40), cells.bends(rise)
    t = xp.clip(-excess[:-1] * inverse, 0, 1)
    curvature = (inner + outer + (outer - inner) * (0.5 - t) / (0.5 + t * (1 - t))) / 2
    half = xp.clip(curvature * inverse / 2, -0.9, 0.9)
    t = 2 * t / (1 - half + xp.sqrt((1 - half) ** 2 + 4 * half * t))
    share, above = xp.where(rise < 0, t, 1 - t), xp.maximum(excess, 0)
    share = xp.where(excess[1:] * excess[:-1] > 0, excess[1:] > 0, share)
    return share, share * (above[1:] + above[:-1]) / 2
