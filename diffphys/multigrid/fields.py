"""Fields on all the nodes of a grid, in their natural order and at unit spacing."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from ..core import InputError
from .lattice import Field

MAX_POINTS = 1025  # an axis; the nodes are counted in 32 bits


def require_points(name: str, count: int, fewest: int = 3) -> None:
    if not fewest <= count <= MAX_POINTS:
        raise InputError(f"{name} must be 2^k + 1 between {fewest} and {MAX_POINTS}, not {count}.")
    lower = 2 ** ((count - 1).bit_length() - 1) + 1
    if count != lower:
        raise InputError(
            f"{name} must be 2^k + 1, counting both ends, such as {lower} or {2 * lower - 1}, not {count}."
        )


def from_centre(shape: tuple[int, ...]) -> list[Int[Array, "x y z"]]:
    """The place of each node relative to the middle one, as three arrays that broadcast."""
    lines = [jnp.arange(n, dtype=jnp.int32) - n // 2 for n in shape]
    return list(jnp.meshgrid(*lines, indexing="ij", sparse=True))


def on_faces(shape: tuple[int, ...]) -> list[Bool[Array, "x y z"]]:
    """For each axis, whether a node lies on one of its two faces."""
    return [jnp.abs(place) == n // 2 for place, n in zip(from_centre(shape), shape, strict=True)]


def inside(shape: tuple[int, ...]) -> Bool[Array, "x y z"]:
    return ~functools.reduce(jnp.logical_or, on_faces(shape))


def volumes(shape: tuple[int, ...]) -> Field:
    """The trapezoid rule's weights."""
    x, y, z = (jnp.where(face, 0.5, 1) for face in on_faces(shape))
    return x * y * z


def laplacian(u: Field, mirror: bool = False) -> Field:
    """The 7-point Laplacian. On the faces it is zero, unless u has a mirror image beyond them."""
    u = jnp.pad(u, 1, "reflect") if mirror else u

    def moved(axis: int, step: int) -> Field:
        start = [1 + step * (k == axis) for k in range(3)]
        return lax.slice(u, start, [first + n - 2 for first, n in zip(start, u.shape, strict=True)])

    result = sum(moved(axis, -1) + moved(axis, 1) for axis in range(3)) - 6 * moved(0, 0)
    return result if mirror else jnp.pad(result, 1)
