"""Algebra of stacks of small symplectic matrices."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Matrix = Float[Array, "... n n"]


def product(a: Matrix, b: Matrix) -> Matrix:
    """a @ b, as a fused loop: far quicker than a batched library call at this size."""
    return (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def transform(a: Matrix, v: Float[Array, "... n"]) -> Float[Array, "... n"]:
    return (a * v[..., None, :]).sum(-1)


def conjugate(a: Matrix) -> Matrix:
    """−S aᵀ S, which is the inverse of a symplectic matrix."""
    index = np.arange(a.shape[-1])
    return jnp.swapaxes(a, -1, -2)[..., index ^ 1, :][..., index ^ 1] * (-1.0) ** (index[:, None] + index)


@jax.custom_jvp
def accumulate(steps: Float[Array, "steps 4 4"]) -> Float[Array, "steps+1 4 4"]:
    """The matrices from the start to each step, in about 2√steps sequential operations."""
    count = len(steps) + 1
    size = math.isqrt(count)
    identity = jnp.eye(4)
    padding = jnp.broadcast_to(identity, (-count % size + 1, 4, 4))
    blocks = jnp.concatenate([steps, padding]).reshape(-1, size, 4, 4).swapaxes(0, 1)

    def extend(before: Matrix, step: Matrix) -> tuple[Matrix, Matrix]:
        return product(step, before), before

    totals, within = lax.scan(extend, jnp.broadcast_to(identity, blocks.shape[1:]), blocks)
    _, between = lax.scan(extend, identity, totals)
    return product(within, between).swapaxes(0, 1).reshape(-1, 4, 4)[:count]


@accumulate.defjvp
def _accumulate_jvp(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[Matrix, Matrix]:
    """Each step's change, carried back to the start, adds up: no loop is differentiated."""
    transfer = accumulate(*primals)
    at_start = product(conjugate(transfer[1:]), product(tangents[0], transfer[:-1]))
    return transfer, product(transfer, jnp.cumsum(jnp.pad(at_start, ((1, 0), (0, 0), (0, 0))), axis=0))


def periodic_response(
    transfer: Float[Array, "steps+1 4 4"], sources: Float[Array, "steps 4"]
) -> Float[Array, "steps+1 4"]:
    """The closed solution of z[i + 1] = step[i] z[i] + sources[i], given the accumulated steps."""
    at_start = jnp.cumsum(jnp.pad(transform(conjugate(transfer[1:]), sources), ((1, 0), (0, 0))), axis=0)
    turn = transfer[-1]
    start = jnp.linalg.solve(jnp.eye(4) - turn, transform(turn, at_start[-1]))
    return transform(transfer, start + at_start)
