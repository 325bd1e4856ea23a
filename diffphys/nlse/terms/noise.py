"""White noise from a key: during a run, and in its initial state."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, UInt32

from ...core import as_float, require_count
from ...core.arguments import as_key
from ...core.quantities import quantity, user_field
from ..functions import as_coefficient, fitting, value_at
from ..grid import Grid, require_grid
from ..pairs import Field, scaled
from .kinds import AbstractGeneral, Time
from .space import Space


class Noise(AbstractGeneral):
    """Complex white noise: dψ = amplitude·dW, with ⟨dW*(x)dW(x′)⟩ = δ(x − x′)dt in each component.

    Beside an `absorption` γ, the amplitude √γ keeps half a particle in each mode. A run needs a plain number
    as `dt`. With the same key and steps it draws the same noise, also in a gradient or when it is resumed.

    Args:
        amplitude: A number, an array that broadcasts to ψ, or a function of t or of `(t, *coordinates)`.
        key: A `jax.random.key` or an integer. Use `jax.vmap` for many.
    """

    amplitude: Any = user_field(axes="*axis")
    key: UInt32[Array, " words"] = quantity(axes="word")
    mixes_components: ClassVar[bool] = False

    def __init__(self, amplitude: ArrayLike | Callable[..., Any], key: Any) -> None:
        self.amplitude, self.key = as_coefficient("amplitude", amplitude), jax.random.key_data(as_key(key))

    def apply(self, psi: Field, t: Time, space: Space) -> Field:
        return jnp.zeros_like(psi)

    def kick(self, psi: Field, t: Time, dt: Time, step: Array, space: Space) -> Field:
        amplitude = value_at(self.amplitude, t, *space.coordinates, name="amplitude")
        size = fitting("amplitude", amplitude, space.grid.shape, space.shape) * jnp.sqrt(dt)
        return psi + scaled(_white(jax.random.fold_in(self.key, step), space.shape, space.grid), size)


def wigner_noise(grid: Grid, key: Any, *, components: int | None = None, atoms: ArrayLike = 1.0) -> Field:
    """Half a particle in each mode, to add to an initial state in the truncated Wigner method.

    The mean density of the atoms is then that of |ψ|² less 1/(2·atoms·dV), with dV the volume of a cell.

    Args:
        grid: That of the state.
        key: A `jax.random.key` or an integer. Use `jax.vmap` for many.
        components: How many the state has, if it has an axis for them.
        atoms: The number of particles for which a norm of 1 stands.

    Returns:
        A field shaped like the state.
    """
    require_grid(grid)
    shape = grid.shape if components is None else (require_count("components", components, 1), *grid.shape)
    return _white(as_key(key), shape, grid) / jnp.sqrt(2 * as_float("atoms", atoms))


def _white(key: Array, shape: tuple[int, ...], grid: Grid) -> Field:
    """With a mean norm of 1 at each point."""
    return lax.complex(*jax.random.normal(key, (2, *shape), float)) / math.sqrt(2 * math.prod(grid.spacing))
