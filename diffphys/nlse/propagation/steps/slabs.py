"""Layers and halos of a field that may be split over a mesh along the grid's first axis."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from ....core import InputError
from ....core.devices.meshes import WHOLE, on_each, split, spread
from ...calculus import filled
from ...discrete import Terms
from ...functions import Traced
from ...grid import Grid, along
from ...pairs import Pair, Real
from ...scheme import Line

Take = Callable[[Real], Real]
HALO = 2  # the reach of the stencils


def require_room(grid: Grid, mesh: Mesh | None, spectral: bool) -> None:
    if mesh is None:
        return
    if spectral and grid.ndim == 1:
        raise InputError(
            "A spectral method cannot split one line over a mesh: use RK4 if no term is spectral, or "
            "dp.batch for many lines."
        )
    if not spectral and grid.points[0] < HALO * mesh.size:
        raise InputError(
            f"A mesh of {mesh.size} devices needs {HALO * mesh.size} points on the grid's first axis, which "
            f"has {grid.points[0]}. Use fewer devices, or put the longest axis first."
        )


def on_mesh(terms: Terms, psi: Array, grid: Grid, mesh: Mesh | None) -> tuple[Terms, Array]:
    """With every field split."""
    split_up = functools.partial(spread, mesh, axis=grid.axes[0])
    potential, absorption = (
        x if isinstance(x, Traced) else split_up(x) for x in (terms.potential, terms.absorption)
    )
    return terms._replace(potential=potential, absorption=absorption), split_up(psi)


def layers(grid: Grid, axis: int, depth: int, mesh: Mesh | None) -> Take:
    """Picks the two layers that lie `depth` points inside the two walls of an axis."""

    def take(field: Real) -> Real:
        n = field.shape[axis]
        if is_split(grid, axis, mesh):
            return picked(field, axis, [depth, n - 1 - depth])
        return lax.slice_in_dim(field, depth, n - depth, n - 1 - 2 * depth, axis % field.ndim)

    return take


def is_split(grid: Grid, axis: int, mesh: Mesh | None) -> bool:
    return mesh is not None and axis == grid.axes[0]


def picked(field: Real, axis: int, indices: Sequence[int]) -> Real:
    """Layers of a split axis. Their owners send them, whereas for a slice the compiler gathers the field."""
    return jnp.take(field, lax.optimization_barrier(np.array(indices)), axis, mode="clip")


def face_densities(densities: Real, grid: Grid, mesh: Mesh | None) -> Float[Array, "axes 2"]:
    """The largest density on each face. At a wall, which holds ψ, it is read a little inside."""

    def both(axis: int) -> Array:
        depth = max(1, grid.points[axis] // 64) if axis in grid.walled_axes else 0
        pair = layers(grid, axis, depth, mesh)(densities)
        return pair.max([k for k in range(-pair.ndim, 0) if k != axis])

    return jnp.stack([both(axis) for axis in grid.axes]).astype(float)


def split_line(psi: Pair, ends: Sequence[Pair] | None, axis: int, mesh: Mesh) -> Line:
    """ψ at each offset, after one exchange with both neighbours.

    Args:
        ends: The layers before and after the axis. None wraps it round, and needs equal slabs.
    """
    n, names, count = psi.re.shape[axis], mesh.axis_names, mesh.size
    offsets = [offset for offset in range(-HALO, HALO + 1) if offset]

    def shifted(own: Real, *ends: Real) -> list[Real]:
        size = own.shape[axis]
        part = functools.partial(lax.slice_in_dim, axis=own.ndim + axis)
        below = lax.ppermute(
            part(own, size - HALO, size), names, [(k, (k + 1) % count) for k in range(count)]
        )
        above = lax.ppermute(part(own, 0, HALO), names, [((k + 1) % count, k) for k in range(count)])
        longer = jnp.concatenate([below, own, above], axis)
        index = along(axis, lax.axis_index(names) * size + jnp.arange(-HALO, size + HALO))
        for start, layers in zip((-HALO, n), ends, strict=False):
            for k in range(HALO):
                longer = jnp.where(index == start + k, part(layers, k, k + 1), longer)
        return [part(longer, HALO + offset, HALO + offset + size) for offset in offsets]

    def all_offsets(field: Real, *ends: Real) -> list[Real]:
        slabs = split(mesh, field.ndim + axis)
        fields = on_each(shifted, mesh, (slabs, *[WHOLE] * len(ends)), slabs)(
            filled(field, axis, mesh), *ends
        )
        return [lax.slice_in_dim(each, 0, n, axis=field.ndim + axis) for each in fields]

    parts = psi.map(all_offsets, *(ends or ()))
    return {
        0: psi,
        **{offset: Pair(re, im) for offset, re, im in zip(offsets, parts.re, parts.im, strict=True)},
    }.__getitem__
