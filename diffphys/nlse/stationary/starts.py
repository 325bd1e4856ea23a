"""Where the search for a ground state starts if the caller gives no guess.

Without rotation, and with an interaction that is convex in the densities, the energy has one minimum and one
start finds it. Otherwise there can be a minimum for each well, for each arrangement of the components and
for each number of vortices, and each gets a start. Further terms may bind a droplet or favour a moving wave,
so they add narrow clouds, and waves at the lowest kinetic energy.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Float, Int

from ..discrete import Terms
from ..grid import Grid, along
from .energy import EnergyFunctional
from .wells import MOST_WELLS, Wells, find_wells

GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class Starts(NamedTuple):
    """A table of Gaussian clouds. They are fields only one at a time, to save memory.

    Attributes:
        wanted: Whether the row is to be tried.
        spread: Whether the cloud covers the box, thinned where the potential is high, or sits in one well.
        waves: The amplitudes of the wave of least kinetic energy and of its opposite, or zeros for neither.
        width: The standard deviation of the density.
    """

    wanted: Bool[Array, " starts"]
    spread: Bool[Array, " starts"]
    vortices: Int[Array, " starts"]
    amplitude: Float[Array, "starts components"]
    centre: Float[Array, "starts components axes"]
    width: Float[Array, "starts components axes"]
    waves: Float[Array, "starts 2"] | None = None


def cubic_model(functional: EnergyFunctional) -> Terms:
    """A cubic equation with one `a` for all axes, near enough to rank the places for a cloud."""
    terms, grid = functional.terms, functional.grid
    if terms.extra is None or not terms.extra.local:
        return terms._replace(a=functional.effective_a(), extra=None)
    # The local terms are read at the density of a cloud that fills a tenth of the box.
    local = dataclasses.replace(terms.extra, non_local=())
    mean = 10 * functional.norms.sum() / math.prod(functional.space.shape) / math.prod(grid.spacing)
    n = jnp.full(functional.space.shape, mean)
    field = -Terms(terms.a, 0 * terms.s, extra=local).interaction(n)
    lowest = field.min(tuple(grid.axes), keepdims=True)
    potential = (field - lowest) / 2 + (0 if terms.potential is None else terms.potential)
    s = terms.s - lowest.mean() / mean / functional.components
    return terms._replace(a=functional.effective_a(), s=s, potential=potential, extra=None)


def plan_starts(functional: EnergyFunctional, terms: Terms, norm: Array) -> Starts:
    """The starts, with the wanted ones first. `terms` are those of `cubic_model`."""
    grid, extra = functional.grid, functional.terms.extra
    s = jnp.atleast_2d(terms.s)
    components = len(s)
    several = jnp.linalg.eigvalsh(s)[-1] > 1e-12 * jnp.abs(s).max() if components > 1 else s[0, 0] > 0
    several |= components > 2 and terms.rabi is not None  # the signs can be frustrated
    several |= extra is not None
    tables = [_spread(terms, norm, grid, several)]
    shapes = jax.eval_shape(lambda: _in_wells(terms, norm, grid))
    unwanted = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    tables.append(lax.cond(several, lambda: _in_wells(terms, norm, grid), lambda: unwanted))
    if extra is not None:
        tables.append(_narrow(tables[0], terms, grid))
    if extra is not None and extra.general and extra.mixes_components:  # a term may favour opposite signs
        first = jax.tree.map(lambda column: column[:1], tables[0])
        tables.append(first._replace(amplitude=first.amplitude.at[:, -1].set(-0.9)))
    if functional.terms.symbols:
        first = jax.tree.map(lambda column: column[np.zeros(3, int)], tables[0])
        tables = [table._replace(waves=jnp.zeros((len(table.wanted), 2))) for table in tables]
        tables.append(first._replace(waves=jnp.array([[1.0, 0], [0, 1], [1, 1]])))
    starts = jax.tree.map(lambda *columns: jnp.concatenate(columns), *tables)
    order = jnp.nonzero(starts.wanted, size=len(starts.wanted), fill_value=-1)[0]
    return jax.tree.map(lambda column: column[order], starts)._replace(wanted=order >= 0)


def _narrow(spread: Starts, terms: Terms, grid: Grid) -> Starts:
    """Clouds a quarter and a tenth as wide as the first, where the potential is lowest."""
    first = jax.tree.map(lambda column: column[np.zeros(2, int)], spread)
    potential, (lower, upper) = _potentials(terms, grid).mean(0), np.array(grid.bounds).T
    squares = sum(
        ((x - (a + b) / 2) / (b - a)) ** 2 for x, a, b in zip(grid.coordinates, lower, upper, strict=True)
    )
    index = jnp.argmin(
        potential + 1e-9 * (jnp.ptp(potential) + terms.a.min() / np.ptp(grid.bounds) ** 2) * squares
    )
    centre = lower + jnp.stack(jnp.unravel_index(index, grid.shape)) * np.array(grid.spacing)
    width = jnp.maximum(first.width / np.array([4, 10])[:, None, None], 2 * np.array(grid.spacing))
    return first._replace(
        spread=jnp.zeros(2, bool), centre=jnp.broadcast_to(centre, width.shape), width=width
    )


def _lowest_waves(functional: EnergyFunctional, amplitudes: Array) -> Complex[Array, "components *points"]:
    """A sum of the plane wave at the bottom of the lowest band and that of the opposite wavenumber."""
    grid, count = functional.grid, functional.components
    diagonal, matrix = functional.terms.symbol(grid)
    whole = jnp.eye(count)[..., None] * jnp.broadcast_to(diagonal, (count, *grid.shape)).reshape(count, -1)
    if matrix is not None:
        whole += jnp.broadcast_to(matrix, (count, count, *grid.shape)).reshape(whole.shape)
    energies, spinors = jnp.linalg.eigh(jnp.moveaxis(whole, -1, 0))
    lowest, total = jnp.unravel_index(jnp.argmin(energies[:, 0]), grid.shape), 0j
    for sign, amplitude in zip((1, -1), amplitudes, strict=True):
        index = [sign * k % n for k, n in zip(lowest, grid.shape, strict=True)]
        lines = zip(functional.space.wavenumbers(), index, grid.coordinates, strict=True)
        angle = sum(jnp.asarray(k).ravel()[i] * x for k, i, x in lines)
        spinor = spinors[jnp.ravel_multi_index(index, grid.shape, mode="wrap"), :, 0] + 0.01
        total += amplitude * along(-1 - grid.ndim, spinor) * jnp.exp(1j * angle)
    return jnp.asarray(total)


def start_field(
    functional: EnergyFunctional, starts: Starts, row: Array, terms: Terms
) -> Complex[Array, "components *points"]:
    """One row of the table as a field, not normalised. `terms` are those of `cubic_model`."""
    grid = functional.grid
    start, each = jax.tree.map(lambda column: column[row], starts), -1 - grid.ndim
    exponent, centre = 0j, [along(each, start.centre[:, axis]) for axis in grid.axes]
    for axis in grid.axes:
        offset, length = grid.coordinates[axis] - centre[axis], np.ptp(grid.bounds[axis])
        if axis not in grid.walled_axes:
            offset -= ~start.spread * length * jnp.round(offset / length)
        exponent -= (offset / along(each, start.width[:, axis])) ** 2 / 4
    if terms.potential is not None:
        height = terms.potential - terms.potential.min(tuple(grid.axes), keepdims=True)
        exponent -= start.spread * 3 * height / jnp.maximum(height.mean(), np.finfo(float).tiny)
    amplitude = start.amplitude
    if terms.rabi is not None:  # the signs that the coupling favours
        amplitude *= jnp.linalg.eigh(terms.rabi)[1][:, 0] + 0.1
    cloud = along(each, amplitude) * jnp.exp(exponent)
    if start.waves is not None:
        cloud *= jnp.where(start.waves.any(), _lowest_waves(functional, start.waves), 1)
    if terms.rotation is None:
        return cloud
    x, y = grid.coordinates[:2]
    cloud *= jnp.exp(~start.spread * 0.5j * terms.rotation / terms.a * (centre[0] * y - centre[1] * x))
    z = (x + 1j * jnp.sign(terms.rotation) * y) * jnp.sqrt(np.pi * _vortex_density(terms))

    def add_vortex(k: Array, field: Array) -> Array:  # on a sunflower spiral, which is evenly dense
        return field * jnp.exp(1j * jnp.angle(z - jnp.sqrt(k + 0.01) * jnp.exp(1j * GOLDEN_ANGLE * k)))

    return lax.fori_loop(0, start.vortices, add_vortex, cloud)


def _vortex_density(terms: Terms) -> Array:
    """That of rigid rotation (Feynman 1955)."""
    assert terms.rotation is not None
    return jnp.abs(terms.rotation) / (2 * np.pi * terms.a.mean())


def _spread(terms: Terms, norm: Array, grid: Grid, several: Array) -> Starts:
    """Clouds over the whole box: even, side by side, one inside the others, and with vortices."""
    components, lengths = len(jnp.atleast_2d(terms.s)), np.ptp(grid.bounds, axis=1)
    even, centred = np.ones(components), np.zeros((components, grid.ndim))
    rows = [(even, centred, even)]  # amplitudes, shifts and widths
    if components > 1:
        sides = np.linspace(1, -0.9, components)
        orders = (
            itertools.permutations(sides)
            if components < 4
            else (np.roll(sides, k) for k in range(components))
        )
        rows += [(even, np.outer(order, axis + 0.1), even) for order in orders for axis in np.eye(grid.ndim)]
        rows += [(even, centred, 1 - 0.8 * one) for one in np.eye(components)]
        rows += [(one + 0.01, centred, even) for one in np.eye(components) if norm.ndim == 0]
    wanted, vortices = several | (np.arange(len(rows)) == 0), jnp.zeros(len(rows), int)
    if terms.rotation is not None:
        counts = _vortex_counts(terms, norm, grid)
        rows += [rows[components > 1]] * len(counts)
        new = (counts > 0) & (counts != jnp.roll(counts, 1)) & (terms.rotation != 0)
        wanted, vortices = jnp.concatenate([wanted, new]), jnp.concatenate([vortices, counts])
    amplitude, shift, width = map(np.array, zip(*rows, strict=True))
    centre, width = np.mean(grid.bounds, axis=1) + shift * lengths / 8, width[..., None] * lengths / 32**0.5
    return Starts(wanted, jnp.ones(len(rows), bool), vortices, *map(jnp.asarray, (amplitude, centre, width)))


def _vortex_counts(terms: Terms, norm: Array, grid: Grid) -> Int[Array, " counts"]:
    """Rising numbers of vortices, up to those of a Thomas-Fermi cloud in rigid rotation."""
    assert terms.rotation is not None
    x, y = grid.coordinates[:2]
    floor = _potentials(terms, grid).mean(0) - terms.rotation**2 * (x**2 + y**2) / (4 * terms.a.mean())
    floor, fill = floor - floor.min(), jnp.maximum(0, -terms.s.mean()) * norm.sum() / math.prod(grid.spacing)

    def lower(_: Array, mu: Array) -> Array:  # Newton's method on Σ max(0, μ − floor) = fill
        return (fill + (floor * (floor <= mu)).sum()) / (floor <= mu).sum()

    inside = (floor <= lax.fori_loop(0, 20, lower, floor.max())).reshape(*grid.shape[:2], -1).any(-1)
    rigid = _vortex_density(terms) * inside.sum() * math.prod(grid.spacing[:2])
    counts = jnp.minimum(jnp.ceil(rigid * np.linspace(0.4, 1, 7)), inside.sum() // 4).astype(int)
    return jnp.sort(
        jnp.concatenate([jnp.array([0, 1]), jnp.minimum(np.array([2, 3, 4]), counts[-1]), counts])
    )


def _potentials(terms: Terms, grid: Grid) -> Float[Array, "components *points"]:
    potential = 0.0 if terms.potential is None else terms.potential
    return jnp.broadcast_to(potential, (len(jnp.atleast_2d(terms.s)), *grid.shape))


def _in_wells(terms: Terms, norm: Array, grid: Grid) -> Starts:
    """Clouds in each well that may hold the minimum: all components together, and each in its own."""
    s, potentials = jnp.atleast_2d(terms.s), _potentials(terms, grid)
    components = len(s)
    a, total = jnp.broadcast_to(terms.a.ravel(), components), norm.sum()
    shares = norm / total if norm.ndim else jnp.full(components, 1 / components)
    # Each row is the part of the total norm that each component puts into one cloud.
    mixtures = shares[None]
    if components > 1:
        mixtures = jnp.concatenate([mixtures, jnp.diag(shares) if norm.ndim else jnp.eye(components)])

    def wells_of(parts: Array) -> Wells:
        return find_wells(parts @ a, total * parts @ s @ parts, jnp.tensordot(parts, potentials, 1), grid)

    wells = lax.map(wells_of, mixtures)
    count = wells.energy.shape[1]
    whole = 1 if norm.ndim else len(mixtures)  # the rows that hold all the norm
    energy, gain, centre, width = (x[:whole].reshape(-1, *x.shape[2:]) for x in wells)
    centre, width = (jnp.repeat(x[:, None], components, 1) for x in (centre, width))
    amplitude = jnp.repeat(jnp.sqrt(mixtures[:whole]) + 0.01, count, 0)
    if norm.ndim and components > 1:
        each = min(count, int((2 * MOST_WELLS + 0.5) ** (1 / components)))
        choices = np.array(list(itertools.product(range(each), repeat=components)))
        apart = jax.tree.map(lambda x: x[np.arange(1, components + 1), choices], wells)
        mutual = total * jnp.outer(shares, shares) * s * (1 - np.eye(components))
        energies = apart.energy.sum(1) - (mutual * _overlaps(apart)).sum((1, 2)) / 2
        more = energies, apart.kinetic.sum(1), apart.centre, apart.width, jnp.ones(choices.shape)
        energy, gain, centre, width, amplitude = map(
            jnp.concatenate, zip((energy, gain, centre, width, amplitude), more, strict=True)
        )
    if terms.rotation is not None:
        energy -= (shares * terms.rotation**2 * (centre[..., :2] ** 2).sum(-1) / (4 * a)).sum(1)
    if terms.rabi is not None:
        gain += jnp.ptp(jnp.linalg.eigvalsh(terms.rabi))
    best = lax.top_k(-energy, count)[1]
    energy, gain = energy[best], gain[best]
    copy = jnp.diff(energy, prepend=-jnp.inf) < 1e-7 * gain  # of the well before, by a symmetry
    wanted = (energy - gain < energy[0]) & ~(copy & (components == 1))
    return Starts(
        wanted, jnp.zeros(count, bool), jnp.zeros(count, int), amplitude[best], centre[best], width[best]
    )


def _overlaps(clouds: Wells) -> Float[Array, "rows components components"]:
    """∫ nⱼnₖ of Gaussian densities of unit norm."""
    variance = clouds.width[:, :, None] ** 2 + clouds.width[:, None] ** 2
    offset = clouds.centre[:, :, None] - clouds.centre[:, None]
    return (jnp.exp(-(offset**2) / (2 * variance)) * lax.rsqrt(2 * np.pi * variance)).prod(-1)
