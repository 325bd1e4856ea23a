"""What a term knows of the field on which it acts."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError
from ..calculus import difference_slope, on_slabs, spectral_slope, transform, trapezoid
from ..grid import Grid
from ..pairs import Field, Real, mixed


@dataclasses.dataclass(frozen=True)
class Space:
    """The grid of a run, with transforms and derivatives that also work on a mesh. Solvers make it.

    Attributes:
        grid: The box and its points.
        components: The length of ψ's first axis, or None if ψ is one field with no such axis.
        dtype: That of the real and the imaginary part of ψ.
        mesh: The devices over which fields are split, or None.
        platform: "cpu" or "gpu".
        zero_walls: Whether ψ vanishes on and beyond the walls, as a stationary state does.
        scales: In an expanding frame, by how much each axis has grown about the middle of the box.
    """

    grid: Grid
    components: int | None = None
    dtype: np.dtype = np.dtype(float)
    mesh: Mesh | None = None
    platform: str = "cpu"
    zero_walls: bool = False
    scales: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        """That of ψ."""
        return self.grid.shape if self.components is None else (self.components, *self.grid.shape)

    @property
    def complex_dtype(self) -> np.dtype:
        """That of ψ."""
        return np.result_type(self.dtype, np.complex64)

    @property
    def coordinates(self) -> tuple[Float[np.ndarray, "..."], ...]:
        """Those of the grid, in the precision of the run."""
        lines = [x.astype(self.dtype) for x in self.grid.coordinates]
        if self.scales is None:
            return tuple(lines)
        middles = np.mean(self.grid.bounds, axis=1).tolist()
        return tuple(c + b * (x - c) for x, b, c in zip(lines, self.scales, middles, strict=True))

    @property
    def spacing(self) -> tuple[Any, ...]:
        """That of the `coordinates`."""
        return tuple(h * self._scale(axis) for axis, h in enumerate(self.grid.spacing))

    def _scale(self, axis: int) -> Any:
        return 1.0 if self.scales is None else self.scales[axis]

    def wavenumbers(self, points: Sequence[int] | None = None, real: bool = False) -> tuple[np.ndarray, ...]:
        """k along each axis, in the order of `fft` and shaped to broadcast. ψ varies as exp(ikx).

        Args:
            points: Those of a larger grid with the same spacing, for a padded `convolution`.
            real: For the transform of a real field, which omits the negative k of the last axis.
        """
        lines = [np.fft.fftfreq] * (self.grid.ndim - 1) + [np.fft.rfftfreq if real else np.fft.fftfreq]
        points, spacing = points or self.grid.points, self.grid.spacing
        lines = np.ix_(*(2 * np.pi * lines[k](points[k], spacing[k]) for k in self.grid.axes))
        return tuple(k / self._scale(axis) for axis, k in enumerate(lines))

    def fft(self, field: Field) -> Field:
        """The transform over the axes of the grid."""
        return transform(field, tuple(self.grid.axes), self.grid, self.mesh)

    def ifft(self, spectrum: Field) -> Field:
        """The inverse of `fft`."""
        return transform(spectrum, tuple(self.grid.axes), self.grid, self.mesh, inverse=True)

    def slope(self, field: Array, axis: int) -> Array:
        """The derivative along axis 0, 1 or 2: spectral if that is periodic, and else of fourth order."""
        axis = self.grid.axes[axis]
        if axis in self.grid.walled_axes:
            return difference_slope(field, self.grid, axis, self.zero_walls) / self._scale(axis)
        slope = spectral_slope(
            field.astype(jnp.result_type(field, np.complex64)), self.grid, axis, mesh=self.mesh
        )
        return (slope if jnp.iscomplexobj(field) else slope.real) / self._scale(axis)

    def integrate(self, values: Array) -> Array:
        """∫ values over the box, for each component."""
        return trapezoid(values, self.grid) * (1.0 if self.scales is None else self.scales.prod())

    def convolution(self, kernel: ArrayLike, points: Sequence[int] | None = None) -> Callable[[Real], Real]:
        """The convolution of real fields with a kernel. It is a pytree, which a prepared term can hold.

        Args:
            kernel: Its transform at `wavenumbers(points, real=True)`. Two more axes in front make it a
                matrix that mixes the components.
            points: The field is padded with zeros to so many. Without them the convolution is periodic.
        """
        kernel, grid = jnp.asarray(kernel), self.grid
        if points is None and grid.wall:
            raise InputError(f"A convolution without padding needs a periodic grid, not {grid.boundary!r}.")
        points = tuple(points or grid.points)
        if (
            self.platform == "cpu"
            and points == grid.points
            and grid.ndim == kernel.ndim == 1
            and not points[0] % 2
        ):
            return _PackedConvolution(*_packed(kernel, points[0]))
        return _Convolution(kernel, points, None if grid.ndim == 1 else self.mesh)


class _Convolution(eqx.Module):
    """The first axis is transformed last and cut first, which spares work on its padding."""

    kernel: Array
    points: tuple[int, ...] = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)

    def __call__(self, field: Real) -> Real:
        first, *others = axes = range(-len(self.points), 0)
        inside = (..., *(slice(field.shape[axis]) for axis in axes))
        if not others or (self.mesh is None and field.shape[first:] == self.points):
            spectrum = self._times(jnp.fft.rfftn(field, self.points, axes))
            return jnp.fft.irfftn(spectrum, self.points, axes)[inside]
        rest, length = {"s": self.points[1:], "axes": others}, {"n": self.points[0], "axis": first}
        slabs = functools.partial(on_slabs, mesh=self.mesh)
        spectrum = slabs(functools.partial(jnp.fft.rfftn, **rest), field, first)
        spectrum = self._times(slabs(functools.partial(jnp.fft.fft, **length), spectrum, others[0]))
        cut = (..., inside[1], *[slice(None)] * len(others))
        spectrum = slabs(lambda x: jnp.fft.ifft(x, axis=first)[cut], spectrum, others[0])
        return slabs(functools.partial(jnp.fft.irfftn, **rest), spectrum, first)[inside]

    def _times(self, spectrum: Field) -> Field:
        is_matrix = self.kernel.ndim == len(self.points) + 2
        return (mixed(self.kernel, spectrum) if is_matrix else self.kernel * spectrum).astype(spectrum.dtype)


class _PackedConvolution(eqx.Module):
    """On a line, with even and odd points as one complex field: XLA's real transform on a CPU is no faster
    than a complex one of the full length."""

    direct: Field
    mirrored: Field

    def __call__(self, field: Real) -> Real:
        packed = jnp.fft.fft(lax.complex(field[..., ::2], field[..., 1::2]))
        opposite = jnp.roll(packed[..., ::-1], 1, -1).conj()
        packed = jnp.fft.ifft((self.direct * packed + self.mirrored * opposite).astype(packed.dtype))
        return jnp.stack([packed.real, packed.imag], -1).reshape(field.shape)


@functools.partial(jax.jit, static_argnames="points")
def _packed(kernel: Any, points: int) -> tuple[Field, Field]:
    kernel = jnp.broadcast_to(kernel + 0j, points // 2 + 1)
    kernel = kernel.at[0].set(kernel[0].real).at[-1].set(kernel[-1].real)
    low, high, angle = kernel[:-1], kernel[:0:-1].conj(), 2 * np.pi * np.arange(points // 2) / points
    return (low + high - (low - high) * np.sin(angle)) / 2, 0.5j * (low - high) * np.cos(angle)
