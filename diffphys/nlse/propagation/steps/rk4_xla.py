"""Runge-Kutta steps of the scheme in XLA, in any dimension.

Each stage is one pass over the grid that writes the next stage's state, with the walls done on thin slices.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from ....core.devices.backends import stored
from ....core.devices.meshes import spread
from ... import scheme
from ...discrete import Terms
from ...grid import Grid, along
from ...pairs import Pair, Real
from ...scheme import Line
from .loops import Block, Plan, repeat, stage_times
from .slabs import Take, is_split, layers, picked, split_line

TILE, LONG_LINE = 8192, 200_000  # points: a piece that fits a CPU's cache, and a line that does not


def _part(field: Real, axis: int, start: int, length: int) -> Real:
    return lax.slice_in_dim(field, start, start + length, axis=axis % field.ndim)


def _ends(psi: Pair, ghosts: Pair | None, axis: int) -> tuple[Pair, Pair]:
    """The two points before and the two after an axis: wrapped round, or each layer of `ghosts` twice."""
    if ghosts is None:
        return psi.map(lambda u: _part(u, axis, u.shape[axis] - 2, 2)), psi.map(
            lambda u: _part(u, axis, 0, 2)
        )
    lower, upper = (ghosts.map(lambda u, k=k: jnp.repeat(_part(u, axis, k, 1), 2, axis)) for k in (0, 1))
    return lower, upper


def _copied_line(psi: Pair, ghosts: Pair | None, axis: int) -> Line:
    """For a CPU, which vectorises plain slices of a longer copy and nothing else."""
    n, (lower, upper) = psi.re.shape[axis], _ends(psi, ghosts, axis)
    extended = lower.map(lambda *parts: jnp.concatenate(parts, axis), psi, upper)
    return lambda offset: extended.map(lambda u: _part(u, axis, 2 + offset, n))


def _padded_line(psi: Pair, ghosts: Pair | None, axis: int) -> Line:
    """For a GPU, which fuses a sum of padded arrays better than a concatenation or a selection."""
    n, (lower, upper) = psi.re.shape[axis], _ends(psi, ghosts, axis)

    def placed(u: Real, start: int) -> Real:
        widths = [(start, n - start - u.shape[k], 0) if k == axis else (0, 0, 0) for k in range(-u.ndim, 0)]
        return lax.pad(u, np.zeros((), u.dtype), widths)

    def line(offset: int) -> Pair:
        shifted = psi.map(lambda u: placed(u, -offset))
        if abs(offset) < (1 if ghosts is None else 2):  # only the wall itself would read further
            return shifted
        end, start = (lower, -2 - offset) if offset < 0 else (upper, n - offset)
        return shifted + end.map(lambda u: placed(u, start))

    return line


class Stages(NamedTuple):
    grid: Grid
    scheme: str
    platform: str
    mesh: Mesh | None = None

    def step(self, terms: Terms, dt: Any, t: Any, psi: Pair) -> Pair:
        """Classical RK4. It keeps the states of the stages and not their slopes, which moves less memory."""
        early, middle, late = (terms.at(time, self.grid) for time in stage_times(terms, t, dt))
        dt = dt.astype(psi.re.dtype)
        first = self.stage(psi, early, psi.map, dt / 2)
        second = self.stage(first, middle, psi.map, dt / 2)
        third = self.stage(second, middle, psi.map, dt)

        def weighted(take: Take) -> Pair:
            y0, y1, y2, y3 = (y.map(take) for y in (psi, first, second, third))
            return y0 + ((y1 - y0) + (y2 - y0) * 2 + (y3 - y0)) * (1 / 3)

        return self.stage(third, late, weighted, dt / 6)

    def stage(self, psi: Pair, terms: Terms, base: Callable[[Take], Pair], step: Real) -> Pair:
        """base + step·F(ψ)."""
        grid, terms = self.grid, terms.frozen(psi)
        lines = [self._line(psi, self._ghosts(psi, terms, axis), axis) for axis in grid.axes]

        def bulk() -> Pair:
            rate = scheme.rate(lines, grid.spacing, terms, self.scheme)
            if terms.rotation is not None:
                rate += self._rotation_term(psi) * terms.rotation
            if grid.wall == "dirichlet":
                rate = rate.map(lambda u: jnp.where(self._inside(), u, 0))
            return base(lambda u: u) + rate * step

        out = stored(self.platform, bulk, psi)
        if grid.wall in ("msd", "laplacian_zero"):
            # Axis after axis, so that an edge or a corner follows its diagonal neighbour.
            for axis in grid.walled_axes:
                out = self._with_walls(out, psi, terms, base, step, axis)
        return spread(self.mesh, out, grid.axes[0])

    def _layers(self, axis: int, depth: int) -> Take:
        return layers(self.grid, axis, depth, self.mesh)

    def _line(self, psi: Pair, ghosts: Pair | None, axis: int) -> Line:
        if self.mesh is not None and is_split(self.grid, axis, self.mesh):
            n, ends = self.grid.points[0], None if ghosts is None else _ends(psi, ghosts, axis)
            if ghosts is None and n % self.mesh.size:
                ends = tuple(psi.map(lambda u, k=k: picked(u, axis, [k, k + 1])) for k in (n - 2, 0))
            return split_line(psi, ends, axis, self.mesh)
        return (_copied_line if self.platform == "cpu" else _padded_line)(psi, ghosts, axis)

    def _unfused(self, value: Any) -> Any:
        """Keeps work on the walls out of a GPU's passes over the whole grid."""
        return value if self.platform == "cpu" else lax.optimization_barrier(value)

    def _ghosts(self, psi: Pair, terms: Terms, axis: int) -> Pair | None:
        grid = self.grid
        if grid.wall is None or axis not in grid.walled_axes:
            return None
        if self.scheme == "central":
            return psi.map(self._layers(axis, 0))  # read only on the walls, which have their own rule

        # Where a is zero the point beyond the wall counts for nothing, and need only be finite.
        a = jnp.where(terms.a_along(axis) == 0, 1, terms.a_along(axis))

        def across(face: Pair) -> Pair:
            parts = [
                face.map(
                    lambda u, k=k: (jnp.roll(u, 1, k) + jnp.roll(u, -1, k) - 2 * u) / grid.spacing[k] ** 2
                )
                * (terms.a_along(k) / a if isinstance(terms.a, tuple) else 1)
                for k in grid.axes
                if k != axis
            ]
            return sum(parts[1:], parts[0])

        ghost = scheme.ghost(
            grid.wall,
            lambda depth: psi.map(self._layers(axis, depth)),
            lambda depth: terms._replace(a=a).where(self._layers(axis, depth)),
            grid.spacing[axis],
            across if grid.ndim > 1 else None,
        )
        return self._unfused(ghost)

    def _with_walls(
        self, out: Pair, psi: Pair, terms: Terms, base: Callable[[Take], Pair], step: Real, axis: int
    ) -> Pair:
        edge, inner = self._layers(axis, 0), self._layers(axis, 1)
        change = scheme.change_on_wall(
            str(self.grid.wall),
            lambda depth: psi.map(self._layers(axis, depth)),
            terms.where(edge),
            out.map(inner) - base(inner),
            step,
        )

        def write(field: Real, walls: Real) -> Real:
            for side, index in enumerate((0, field.shape[axis] - 1)):
                if is_split(self.grid, axis, self.mesh):
                    here = along(axis, jnp.arange(field.shape[axis]) == index)
                    field = jnp.where(here, _part(walls, axis, side, 1), field)
                    continue
                field = lax.dynamic_update_slice_in_dim(field, _part(walls, axis, side, 1), index, axis)
                field = self._unfused(field)
            return field

        return out.map(write, stored(self.platform, lambda: base(edge) + change, change))

    def _inside(self) -> Any:
        lines = [(along(axis, jnp.arange(n := self.grid.shape[axis])), n) for axis in self.grid.walled_axes]
        return functools.reduce(jnp.logical_and, [(index > 0) & (index < n - 1) for index, n in lines])

    def _rotation_term(self, psi: Pair) -> Pair:
        """(x∂y − y∂x)ψ. The wall's value stands for those beyond it, which keeps the norm."""
        grid = self.grid

        def slope(axis: int) -> Pair:
            ghosts = psi.map(self._layers(axis, 0)) if axis in grid.walled_axes else None
            line = self._line(psi, ghosts, axis)
            return scheme.first_difference(line, self.scheme) * (1 / grid.spacing[axis])

        x, y = (jnp.asarray(c, psi.re.dtype) for c in grid.coordinates[:2])
        return slope(grid.axes[1]) * x - slope(grid.axes[0]) * y


def advance(terms: Terms, psi: Pair, block: Block, plan: Plan, grid: Grid, name: str) -> Pair:
    long_line = grid.ndim == 1 and grid.points[0] > LONG_LINE and plan.mesh is None
    if long_line and plan.platform == "cpu" and terms.is_plain and not plan.reversible:
        return _in_tiles(terms, psi, block, plan, grid, name)
    step = functools.partial(Stages(grid, name, plan.platform, plan.mesh).step, terms, block.dt)
    return repeat(step, psi, block, plan)


def _in_tiles(terms: Terms, psi: Pair, block: Block, plan: Plan, grid: Grid, name: str) -> Pair:
    """Pieces of a line that fit the cache, each evolved as a grid of its own for the whole block.

    What a false boundary spoils spreads by two points a stage, and stays inside the overlaps.
    """
    (points,), (h,), halo = grid.points, grid.spacing, 8 * plan.size + 4
    owned, piece = TILE - 2 * halo, Grid((0, h * (TILE - len(grid.walled_axes))), TILE, grid.boundary)
    starts = jnp.arange(0, points, owned) - halo
    starts = jnp.clip(starts, 0, points - TILE) if grid.wall else starts

    def one(start: Any) -> Pair:
        def take(field: Real) -> Real:
            return field[..., (start + jnp.arange(TILE)) % points]

        return advance(terms.where(take), psi.map(take), block, plan, piece, name)

    index = jnp.arange(points)
    tile = index // owned
    return lax.map(one, starts).map(lambda u: jnp.moveaxis(u, 0, -2)[..., tile, index - starts[tile]])
