"""Polynomial interpolation and differentiation as matrices, applied along each axis of a grid."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

Matrix = Float[np.ndarray, "targets nodes"]


def local_polynomials(nodes: np.ndarray, targets: np.ndarray, count: int, derivative: int = 0) -> Matrix:
    """Gives at each target the polynomial through the `count` nodes around it, or a derivative of it."""
    count = min(count, len(nodes))
    place = np.interp(targets, nodes, np.arange(len(nodes)))
    first = np.clip(np.floor(place + 1 - count / 2).astype(int), 0, len(nodes) - count)
    used = first[:, None] + np.arange(count)
    powers = (nodes[used] - targets[:, None]).astype(float)[..., None] ** np.arange(count)
    matrix = np.zeros((len(targets), len(nodes)))
    np.put_along_axis(matrix, used, np.linalg.inv(powers)[:, derivative] * math.factorial(derivative), 1)
    return matrix


def transform(field: Float[Array, "... x y z"], x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Array:
    """Applies one matrix along each of the last three axes."""
    matrices = (jnp.asarray(matrix, field.dtype) for matrix in (x, y, z))
    return jnp.einsum("...ijk,ai,bj,ck->...abc", field, *matrices, precision="highest")
