"""Makes the threads of a GPU read and write neighbouring points of a complex field.

For a large array XLA gives each thread four points in a row. In complex128 the threads of a warp are then 64
bytes apart, and a kernel reaches less than half of the bandwidth. No option turns this off inside a user's
`jit`, but XLA keeps to one point in a kernel that joins more than ten arrays. So the field passes through a
mask that is joined from eleven pieces, and is true everywhere. The last stage of the compiler removes it.
"""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .loops import Plan

PIECES = 11


def coalescer(plan: Plan) -> Callable[[Array], Array]:
    """The identity, to be applied once in each kernel of a step."""
    if plan.platform == "cpu" or plan.mesh is not None:
        return lambda field: field
    offsets = itertools.count(step=2)  # a mask that two kernels share would be computed apart from both
    return lambda field: _coalesced(field, next(offsets)) if field.shape[-1] >= 2 * PIECES else field


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _coalesced(field: Array, offset: int) -> Array:
    return _masked(field, offset)


@_coalesced.defjvp
def _coalesced_jvp(offset: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The kernels of a gradient need masks of their own."""
    return _coalesced(*primals, offset), _masked(*tangents, offset + 1)


@functools.partial(jax.jit, inline=True)
def _masked(field: Array, offset: int) -> Array:
    *others, points = field.shape
    lengths = map(len, np.array_split(range(points), PIECES))
    pieces = [lax.broadcasted_iota(np.int32, (*others, n), len(others)) + offset for n in lengths]
    return jnp.where(jnp.concatenate(pieces, -1) >= 0, field, 0)
