"""The two sides of each panel, and the shells into which a side is cut towards its end.

A side has the variable u ≥ 0, with x = anchor + reach · exp(−u), or exp(u) on a tail. Shells are intervals of
equal length in u, so the integrals of a power over them form a geometric series. Where floating point reaches
deeper than the fine shells do, as it does at zero and at infinity, longer ones follow.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

SHELLS, FINE = 24, 16  # how many there may be, and how many of them are never longer than `_STEP`
_STEP = np.log(4)
_CLEARANCE = 32  # between the last shell and its end, in units of the end's rounding


class Side(NamedTuple):
    """Half of a finite panel, or the near or the far part of an infinite one. All fields are floats.

    Attributes:
        anchor: The finite end.
        reach: From there to the point u = 0.
        outward: 1 on a tail, and else −1.
        blur: How far rounding may have moved a singularity from the anchor.
        step: The length in u of a fine shell.
        extra: How much longer the others are.
        shells: Their even number, which is zero if the side is hardly wider than its blur.
        edge: The index of the anchor among the edges.
        opposite: That of the panel's other edge.
        inverse_length: One over the distance from the anchor to that edge, with its sign.
    """

    anchor: Array
    reach: Array
    outward: Array
    blur: Array
    step: Array
    extra: Array
    shells: Array
    edge: Array
    opposite: Array
    inverse_length: Array

    def depth(self, shell: Array) -> Array:
        """u after this many shells, which need not be a whole number."""
        return self.step * shell + self.extra * jnp.maximum(shell - FINE, 0)

    def noise(self, shell: Array) -> Array:
        """The relative change that the blur can make in a power of the distance from the anchor."""
        return self.blur / jnp.abs(self.reach) * jnp.exp(-self.outward * self.depth(shell))


def sides(
    edges: Float[Array, " edges"], blurs: Float[Array, " edges"], scale: Array, dtype: np.dtype
) -> tuple[Float[Array, "sides fields"], Bool[Array, " edges"]]:
    """Rows 2i and 2i + 1 are the `Side`s of the panel above edge i. The flags say which panels exist.

    Args:
        edges: In any order, and perhaps repeated.
        blurs: The rounding of each.
        scale: Where the far part of an infinite panel begins.
        dtype: In which the integrand is evaluated.
    """
    index, above = np.arange(len(edges)), edges > edges[:, None]
    following = jnp.argmin(jnp.where(above, jnp.minimum(edges, 1e308), np.inf), axis=1)
    exists = above.any(1) & ~((edges == edges[:, None]) & (index < index[:, None])).any(1)
    own, other = jnp.stack([index, following], 1).ravel(), jnp.stack([following, index], 1).ravel()
    tail, inward = jnp.isinf(edges[own]), np.tile([1.0, -1.0], len(edges))
    edge, opposite = jnp.where(tail, other, own), jnp.where(tail, own, other)
    anchor, length, outward = edges[edge], edges[opposite] - edges[edge], jnp.where(tail, 1.0, -1.0)
    reach = jnp.where(jnp.isinf(length), -outward * inward * jnp.maximum(scale, jnp.abs(anchor)), length / 2)
    deepest = 1e-75 if dtype == np.float64 else 1e-15  # whose fourth or second power is still a number
    depth = -jnp.log(jnp.maximum(jnp.where(tail, 0, _CLEARANCE * blurs[edge] / jnp.abs(reach)), deepest))
    shells = jnp.clip(2 * jnp.ceil(depth / (2 * _STEP)), 12, SHELLS)
    step, extra = jnp.minimum(_STEP, depth / shells), jnp.maximum(depth - SHELLS * _STEP, 0) / (SHELLS - FINE)
    shells = jnp.where(depth > 1, shells, 0)
    fields = anchor, reach, outward, blurs[edge], step, extra, shells, edge, opposite, 1 / length
    return jnp.stack(fields, axis=1), exists
