"""Algebra of stacks of small symplectic matrices."""

import math
from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core.arrays import custom_jvp, in_numpy, solve, xp

Matrix = Float[Array, "... n n"]


def product(a: Matrix, b: Matrix) -> Matrix:
    """a @ b, for XLA as a fused loop: far quicker than a batched library call at this size."""
    return a @ b if in_numpy() else (a[..., :, :, None] * b[..., None, :, :]).sum(-2)


def transform(a: Matrix, v: Float[Array, "... n"]) -> Float[Array, "... n"]:
    return xp.einsum("...ij,...j->...i", a, v) if in_numpy() else (a * v[..., None, :]).sum(-1)


def conjugate(a: Matrix) -> Matrix:
    """−S aᵀ S, which is the inverse of a symplectic matrix."""
    index = np.arange(a.shape[-1])
    return xp.swapaxes(a, -1, -2)[..., index ^ 1, :][..., index ^ 1] * (-1.0) ** (index[:, None] + index)


def _accumulate_in_place(steps: Any, size: int) -> Any:
    """As `accumulate` in blocks of this size, with a surplus at the end, for matrices of any size."""
    n, count = steps.shape[-1], len(steps) // size + 1
    blocks = np.concatenate([steps, np.zeros((count * size - len(steps), n, n))]).reshape(count, size, n, n)
    within, between = np.empty_like(blocks), np.empty((count, n, n))
    within[:, 0] = between[0] = np.eye(n)
    for i in range(size - 1):
        np.matmul(blocks[:, i], within[:, i], out=within[:, i + 1])
    for i, total in enumerate(blocks[:-1, -1] @ within[:-1, -1]):
        np.matmul(total, between[i], out=between[i + 1])
    return (within.reshape(count, -1, n) @ between).reshape(-1, n, n)


@custom_jvp
def accumulate(steps: Float[Array, "steps 4 4"]) -> Float[Array, "steps+1 4 4"]:
    """The matrices from the start to each step, in about 2√steps sequential operations."""
    count = len(steps) + 1
    size = math.isqrt(count)
    if in_numpy():
        return _accumulate_in_place(steps, size)[:count]
    identity = xp.eye(4)
    padding = xp.broadcast_to(identity, (-count % size + 1, 4, 4))
    blocks = xp.concatenate([steps, padding]).reshape(-1, size, 4, 4).swapaxes(0, 1)

    def extend(before: Matrix, step: Matrix) -> tuple[Matrix, Matrix]:
        return product(step, before), before

    totals, within = lax.scan(extend, xp.broadcast_to(identity, blocks.shape[1:]), blocks)
    _, between = lax.scan(extend, identity, totals)
    return product(within, between).swapaxes(0, 1).reshape(-1, 4, 4)[:count]


@accumulate.defjvp
def _accumulate_jvp(primals: tuple[Matrix], tangents: tuple[Matrix]) -> tuple[Matrix, Matrix]:
    """Each step's change, carried back to the start, adds up: no loop is differentiated."""
    transfer = accumulate(*primals)
    at_start = product(conjugate(transfer[1:]), product(tangents[0], transfer[:-1]))
    return transfer, product(transfer, xp.cumsum(xp.pad(at_start, ((1, 0), (0, 0), (0, 0))), axis=0))


def periodic_response(
    transfer: Float[Array, "steps+1 4 4"],
    sources: Float[Array, "steps 4"],
    start: Float[Array, "4"] | None = None,
) -> Float[Array, "steps+1 4"]:
    """The closed solution of z[i + 1] = step[i] z[i] + sources[i], given the accumulated steps.

    With `start`, it is the solution that begins there instead.
    """
    at_start = xp.cumsum(xp.pad(transform(conjugate(transfer[1:]), sources), ((1, 0), (0, 0))), axis=0)
    turn = transfer[-1]
    first = solve(xp.eye(4) - turn, transform(turn, at_start[-1])) if start is None else start
    return transform(transfer, first + at_start)
