"""A pytree of real and complex arrays as one real vector."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float


def real_components(tree: Any) -> Float[Array, " components"]:
    """All entries in one real vector."""
    parts = [(x.real, x.imag) if jnp.iscomplexobj(x) else (x,) for x in jax.tree.leaves(tree)]
    return jnp.concatenate([x.ravel().astype(float) for pair in parts for x in pair])


def from_components(vector: Float[Array, " components"], like: Any) -> Any:
    """The inverse of `real_components`."""
    leaves, start = [], 0
    for leaf in jax.tree.leaves(like):
        count = 2 if jnp.issubdtype(leaf.dtype, np.complexfloating) else 1
        parts = vector[start : (start := start + count * leaf.size)].reshape(count, *leaf.shape)
        leaves.append((lax.complex(*parts) if count == 2 else parts[0]).astype(leaf.dtype))
    return jax.tree.structure(like).unflatten(leaves)
