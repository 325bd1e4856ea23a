"""Integrals, derivatives and Fourier transforms of a field, which may be split over a mesh."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array

from ..core.devices.meshes import on_each, split, spread
from .grid import Grid, wavenumbers
from .pairs import Field, Real

_ONE_SIDED = np.array([[-25, 48, -36, 16, -3], [-3, -10, 18, -6, 1]]) / 12


def trapezoid(values: Array, grid: Grid) -> Array:
    """The integral over the last axes, which are those of the grid."""
    for axis in reversed(grid.axes):
        ends = (values[..., 0] + values[..., -1]) / 2 if axis in grid.walled_axes else 0
        values = (values.sum(-1) - ends) * grid.spacing[axis]
    return values


def spectral_slope(field: Field, grid: Grid, axis: int, odd: bool = True, mesh: Mesh | None = None) -> Field:
    """The derivative along a periodic axis."""
    factor = (1j * wavenumbers(grid, axis, odd)).astype(field.dtype)
    return transform(factor * transform(field, [axis], grid, mesh), [axis], grid, mesh, inverse=True)


def difference_slope(field: Field, grid: Grid, axis: int, zero_walls: bool = False) -> Field:
    """The derivative between walls, to fourth order: one-sided at the ends, or with zeros beyond them."""
    u = jnp.moveaxis(field, axis, -1)
    if zero_walls:
        u = jnp.pad(u, [(0, 0)] * (u.ndim - 1) + [(2, 2)])
    slope = (8 * (u[..., 3:-1] - u[..., 1:-3]) - (u[..., 4:] - u[..., :-4])) / 12
    if not zero_walls:
        lower, upper = u[..., :5] @ _ONE_SIDED.T, -u[..., -5:] @ _ONE_SIDED[::-1, ::-1].T
        slope = jnp.concatenate([lower, slope, upper], -1)
    return jnp.moveaxis(slope, -1, axis) / grid.spacing[axis]


def transform(
    field: Field, axes: Sequence[int], grid: Grid, mesh: Mesh | None, inverse: bool = False
) -> Field:
    """The transform over `axes`. On a mesh, for that along the first axis it is split along the second."""
    function = jnp.fft.ifftn if inverse else jnp.fft.fftn
    if mesh is None or grid.ndim == 1:
        return function(field, axes=axes)
    first, second = grid.axes[:2]
    passes = [([axis for axis in axes if axis != first], first), ([first] * (first in axes), second)]
    for over, across in passes[:: -1 if inverse else 1]:
        if over:
            field = on_slabs(functools.partial(function, axes=over), field, across, mesh)
    return field


def on_slabs(function: Callable[[Array], Array], field: Array, axis: int, mesh: Mesh | None) -> Array:
    """A function that treats the layers along `axis` apart, of which each device takes some."""
    if mesh is None:
        return function(field)
    slabs, field = split(mesh, field.ndim + axis), spread(mesh, field, axis)
    result = on_each(function, mesh, slabs, slabs)(filled(field, axis, mesh))
    return spread(mesh, lax.slice_in_dim(result, 0, field.shape[axis], axis=field.ndim + axis), axis)


def filled(field: Array, axis: int, mesh: Mesh) -> Array:
    """With zeros, up to the same number of layers for each device."""
    spare = -field.shape[axis] % mesh.size
    return jnp.pad(field, [(0, spare * (k == axis)) for k in range(-field.ndim, 0)])


def phase(angle: Real, platform: str | None = None) -> Field:
    """exp(i·angle). For a whole field on a CPU, name the platform."""
    return _series_phase(angle) if platform == "cpu" else lax.complex(jnp.cos(angle), jnp.sin(angle))


@jax.custom_jvp
def _series_phase(angle: Real) -> Field:
    """`phase` to rounding, as a polynomial: a CPU vectorises this, and not its own sine and cosine."""
    x = angle - 2 * np.pi * jnp.round(angle / (2 * np.pi))
    cos = sinc = jnp.zeros_like(x)
    for k in reversed(range(15 if x.dtype == np.float64 else 10)):
        cos = 1 / math.factorial(2 * k) - x * x * cos
        sinc = 1 / math.factorial(2 * k + 1) - x * x * sinc
    return lax.complex(cos, x * sinc)


_series_phase.defjvps(lambda tangent, phase, _: 1j * tangent * phase)
