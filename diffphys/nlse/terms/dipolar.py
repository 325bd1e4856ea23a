"""The interaction of polarised dipoles.

Its kernel 3(d·k)²/k² − 1 would couple the periodic images of the box. So along each open axis it is truncated
to the distances that occur within the box, and the density is padded to twice the points. With
1/k² = ∫exp(−τk²)dτ as a sum of Gaussians (Exl, Mauser and Zhang 2016), each axis is truncated by itself.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, is_traced
from ...core.quantities import user_field
from ..functions import as_coefficient, require_hermitian, value_at
from ..grid import Grid
from ..pairs import Real, mixed
from .kinds import AbstractNonLocal, Time
from .space import Space

SPACING = 0.5  # of the Gaussians in ln τ. The error is about exp(−π²/SPACING)


class Dipolar(AbstractNonLocal):
    """Polarised dipoles in open space: W̃ = g_dd(3cos²θ − 1)ñ, with θ the angle between k and the dipoles.

    The kernel is truncated, so that the cloud feels no periodic image and the box need only hold it.

    Args:
        g_dd: 4πa_dd·N for a unit norm. A number, which acts on the total density, a symmetric matrix of the
            components, or a function of t.
        direction: Three numbers of any length, or a function of t that gives them.
        width: On a grid of one or two axes, the oscillator length of the Gaussian ground state along the
            missing ones: one number, or one for y and one for z.
        periodic: The axes along which the gas does repeat: "x" for a tube, "xyz" for a uniform gas.
    """

    g_dd: Any = user_field(axes="*component")
    direction: Any = user_field(axes="direction")
    width: Any = user_field(axes="*missing")
    periodic: str = eqx.field(static=True)

    def __init__(
        self,
        g_dd: ArrayLike | Sequence[Any] | Callable[..., Any],
        direction: ArrayLike | Sequence[Any] | Callable[..., Any] = (0, 0, 1),
        *,
        width: ArrayLike | Sequence[Any] | None = None,
        periodic: str = "",
    ) -> None:
        self.g_dd, self.direction = as_coefficient("g_dd", g_dd), as_coefficient("direction", direction)
        self.width, self.periodic = None if width is None else as_coefficient("width", width), periodic
        if not isinstance(periodic, str) or set(periodic) - set("xyz"):
            raise InputError(f"periodic must name axes, such as 'x' or 'xyz', not {periodic!r}.")
        if not callable(direction):
            self._direction(0.0)
        if width is not None and (callable(width) or not (is_traced(width) or np.min(np.asarray(width)) > 0)):
            raise InputError(f"width must be positive, not {width!r}.")

    def open_axes(self, grid: Grid) -> tuple[int, ...]:
        return tuple(axis for axis, name in zip(grid.axes, "xyz", strict=False) if name not in self.periodic)

    def repeating_axes(self, grid: Grid) -> tuple[int, ...]:
        return tuple(axis for axis in grid.axes if axis not in self.open_axes(grid))

    def prepare(self, space: Space) -> AbstractNonLocal:
        return self if callable(self.direction) else _Aligned(self.g_dd, self._convolution(0.0, space))

    def potential(self, n: Real, t: Time, space: Space) -> Real:
        return _Aligned(self.g_dd, self._convolution(t, space)).potential(n, t, space)

    def drive(self, n: Real, t: Time, space: Space) -> Real:
        tilt = self._direction(t) @ np.sqrt([1.0, 2.0, 3.0]) / jnp.linalg.norm(self._direction(t))
        return jnp.abs(value_at(self.g_dd, t, name="g_dd")).sum() * (1 + tilt**2) / 2 * n

    def _direction(self, t: Any) -> Float[Array, "3"]:
        direction = value_at(self.direction, t, name="direction")
        if direction.shape != (3,) or not (is_traced(direction) or np.asarray(direction).any()):
            raise InputError(f"direction must be three numbers that are not all zero, not {direction}.")
        return direction

    def _convolution(self, t: Any, space: Space) -> Callable[[Real], Real]:
        grid, opened = space.grid, self.open_axes(space.grid)
        missing = 3 - grid.ndim
        if (self.width is None) != (not missing) or np.shape(self.width) not in ((), (missing,)):
            raise InputError(
                "Dipolar takes width, the oscillator length across the grid, if and only if the grid has "
                f"fewer than three axes: one number, or one for each missing axis. The grid has {grid.ndim}."
            )
        if set(grid.walled_axes) - set(opened) or set(self.periodic) - set("xyz"[: grid.ndim]):
            raise InputError(f"periodic={self.periodic!r} must name periodic axes of {grid}.")
        points = tuple(grid.points[axis] * (1 + (axis in opened)) for axis in grid.axes)
        widths = jnp.broadcast_to(1.0 if self.width is None else self.width, missing)
        kernel = _kernel(self._direction(t), jnp.asarray(space.spacing), widths, grid, points)
        return space.convolution(kernel.astype(space.dtype), points)


class _Aligned(AbstractNonLocal):
    g_dd: Any
    convolve: Callable[[Real], Real]

    def potential(self, n: Real, t: Time, space: Space) -> Real:
        g_dd = value_at(self.g_dd, t, name="g_dd")
        if not g_dd.ndim:
            return g_dd * self.convolve(n if space.components is None else n.sum(0))
        if g_dd.shape != (space.components,) * 2:
            raise InputError(
                f"g_dd must be a number or a matrix of the components, not of shape {g_dd.shape}."
            )
        require_hermitian("g_dd", g_dd)
        return mixed(g_dd, self.convolve(n))


def _along_axis(tau: Array, h: Array, n: int, padded: int) -> Float[Array, "3 padded gaussians"]:
    """kᵖ·exp(−τk²) for p = 0, 1, 2. On a padded axis a wide Gaussian is sampled in space, and so cut off."""
    index = ((np.arange(padded) + padded // 2) % padded - padded // 2)[:, None]
    k, x, has_sign = 2 * np.pi * index / (padded * h), index * h, 2 * index != -padded
    narrow = jnp.stack([k**0, k * has_sign, k**2]) * jnp.exp(-tau * k**2)
    if padded == n:
        return narrow
    gaussian, slope = h * jnp.exp(-(x**2) / (4 * tau)) / jnp.sqrt(4 * np.pi * tau), x / (2 * tau)
    sampled = gaussian * jnp.stack([slope**0, slope * has_sign, 1 / (2 * tau) - slope**2])
    wide = jnp.fft.fft(sampled, axis=1)
    return jnp.where(tau < n * h**2 / (2 * np.pi), narrow, wide.real - wide.imag)


def _across(tau: Array, width: Array) -> Float[Array, "3 1 gaussians"]:
    """The same, averaged over the Gaussian density along an axis that the grid lacks."""
    spread = tau + width**2 / 2
    return (jnp.stack([tau**0, 0 * tau, 1 / (2 * spread)]) / jnp.sqrt(4 * np.pi * spread))[:, None]


@functools.partial(jax.jit, static_argnames=("grid", "points"))
def _kernel(direction: Array, spacing: Array, widths: Array, grid: Grid, points: tuple[int, ...]) -> Real:
    """3(d·k)²/k² − 1, at the wavenumbers of a real field of so many points."""
    # The sum's tail falls as τ to the power of minus half the number of open axes.
    opened = 3 - sum(n == m for n, m in zip(points, grid.points, strict=True))
    cells = np.ptp(grid.bounds, axis=1).max() / min(grid.spacing)
    count = int((2 * math.log(cells) + 20 + (42 / opened if opened else 0)) / SPACING)
    finest = jax.lax.stop_gradient(jnp.concatenate([spacing, widths]).min())
    tau = 3e-6 * finest**2 * np.exp(SPACING * np.arange(count))
    weights = (SPACING * tau).at[0].divide(1 - math.exp(-SPACING))  # the first stands for all narrower ones
    factors = [_along_axis(tau, spacing[k], grid.points[k], points[k]) for k in range(grid.ndim)]
    factors[-1] = factors[-1][:, : points[-1] // 2 + 1]
    # The missing axes come first, since the product of the first two factors is written out.
    x, y, z = *(_across(tau, width) for width in widths), *factors
    dx, dy, dz = jnp.roll(direction / jnp.linalg.norm(direction), len(widths))
    x, y = x[:, :, None], y[:, None]
    by_power_of_kz = [
        dx**2 * x[2] * y[0] + 2 * dx * dy * x[1] * y[1] + dy**2 * x[0] * y[2],
        2 * dz * (dx * x[1] * y[0] + dy * x[0] * y[1]),
        dz**2 * x[0] * y[0],
    ]
    projected = jnp.concatenate(by_power_of_kz, -1) @ jnp.concatenate(list(weights * z), -1).T
    kernel = 3 * projected - 1 / (math.sqrt(2 * np.pi) * widths).prod()
    kernel = kernel if opened else kernel.at[0, 0, 0].set(0)  # the mean over all directions
    return kernel.reshape(kernel.shape[len(widths) :])
