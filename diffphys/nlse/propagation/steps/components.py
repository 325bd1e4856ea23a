"""The components of a large state as arrays of their own, for a GPU.

A kernel over the whole state has a thread for each component of a point, and each reads all components. If
they do not fit the cache together, that multiplies the traffic. Over separate arrays, one thread takes all of
a point. XLA removes the joining and the slicing between two functions that `each` has applied.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array

from ...terms.space import Space

LARGE = 2**21  # values, which are 32 MB in float64. A smaller state gains more from fewer launches.


def are_apart(space: Space) -> bool:
    is_large = math.prod(space.shape) >= LARGE
    return is_large and bool(space.components) and space.platform != "cpu" and space.mesh is None


def parts(field: Array, space: Space) -> list[Array]:
    """What `jnp.concatenate` joins again."""
    return [field[m : m + 1] for m in range(len(field))] if are_apart(space) else [field]


def each(function: Callable[..., Array], space: Space, *fields: Array) -> Array:
    """A function that does not mix components, applied to fields of the state's shape."""
    return jnp.concatenate(list(map(function, *(parts(field, space) for field in fields))))
