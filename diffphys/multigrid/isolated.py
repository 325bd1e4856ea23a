"""Boundary values of a source that is alone in infinite space, with no symmetry assumed.

The Green's function of the 7-point Laplacian is an integral over time of the heat kernel, which is a product
of one factor for each axis. A quadrature in time so turns the sum over all sources into matrix products.
"""

import functools
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from scipy import linalg, special

from .lattice import Field

STEP = 0.55  # in ln t. The trapezoid rule errs by about exp(−π²/STEP).


def _gauss(nodes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Three nodes and weights that sum polynomials of degree 5 as the given ones do."""
    moments = weights @ (nodes[:, None] / nodes.max()) ** np.arange(6)
    hankel = linalg.hankel(moments[:3], moments[2:])
    places, vectors = linalg.eigh(hankel[:, 1:], hankel[:, :-1])
    return places * nodes.max(), (moments[:3] @ vectors) ** 2


def times(shortest: float, longest: float, step: float = STEP) -> tuple[np.ndarray, np.ndarray]:
    """A rule for ∫dt from 0 to ∞ of a function smooth in t up to `shortest`, and t^(−3/2) times one that is
    smooth in 1/t from `longest` on."""
    t = shortest * np.exp(step * np.arange(-80, 140))
    early, late = t <= shortest, t > longest
    first, first_weights = _gauss(t[early], step * t[early])
    inverse, last_weights = _gauss(1 / t[late], step / np.sqrt(t[late]))
    middle = t[~early & ~late]
    return (
        np.concatenate([first, middle, 1 / inverse]),
        np.concatenate([first_weights, step * middle, last_weights / inverse**1.5]),
    )


@functools.cache
def _kernels(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights, and at each time the heat kernel between all pairs of n nodes on a line."""
    t, weights = times(0.12, n**2)
    line = special.ive(np.arange(n), 2 * t[:, None])
    return weights, line[:, np.abs(np.arange(n)[:, None] - np.arange(n))]


def isolated_faces(source: Field) -> Iterator[tuple[int, int, Float[Array, "rows columns"]]]:
    """Axis, index and values of each face, where Δu = source at unit spacing and u vanishes at infinity."""
    weights, kernel = _kernels(max(source.shape))
    shared = jnp.asarray(kernel)
    across = [shared[:, :n, :n] for n in source.shape]
    for axis, n in enumerate(source.shape):
        first, second = across[:axis] + across[axis + 1 :]
        ends = -weights[:, None] * np.stack([kernel[:, 0, :n], kernel[:, n - 1, :n]])
        planes = jnp.tensordot(ends, source, (2, axis))
        faces = jnp.einsum("stjc,tbj->sbc", jnp.einsum("stjk,tck->stjc", planes, second), first)
        yield from ((axis, index, face) for face, index in zip(faces, (0, n - 1), strict=True))


def with_isolated_faces(u: Field, source: Field) -> Field:
    """u with those faces, written in place. In reverse mode that would gather a grid that is split."""
    for axis, index, face in isolated_faces(source):
        u = lax.dynamic_update_index_in_dim(u, face, index, axis)
    return u
