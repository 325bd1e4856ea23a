"""Fixed-length loops whose gradients need memory that grows as the square root of their length."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Carry = TypeVar("Carry")


def checkpointed_scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    xs: Any,
    length: int,
    flat_up_to: int = 64,
) -> tuple[Carry, Any]:
    """`lax.scan` in blocks of about √length steps, which reverse mode recomputes one at a time.

    Loops of at most `flat_up_to` steps stay flat, since blocks cost compilation and a second pass.
    """
    if length <= flat_up_to:
        return lax.scan(step, carry, xs, length=length)
    root = math.isqrt(length)
    # A block that divides the length leaves no remainder, which would be a second loop to compile.
    size = min(range((root + 1) // 2, 2 * root + 1), key=lambda n: (length % n > 0, abs(n - root)))
    count, rest = divmod(length, size)
    whole = count * size

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def block(carry: Carry, xs: Any) -> tuple[Carry, Any]:
        return lax.scan(step, carry, xs, length=size)

    blocks = jax.tree.map(lambda x: x[:whole].reshape(count, size, *x.shape[1:]), xs)
    carry, ys = lax.scan(block, carry, blocks, length=count)
    ys = jax.tree.map(lambda y: y.reshape(whole, *y.shape[2:]), ys)
    if rest:
        carry, tail = lax.scan(step, carry, jax.tree.map(lambda x: x[whole:], xs), length=rest)
        ys = jax.tree.map(lambda y, t: jnp.concatenate([y, t]), ys, tail)
    return carry, ys
