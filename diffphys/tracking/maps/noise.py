"""Random numbers that are a hash of the particle, the turn and the place, so that no state is kept.

A draw then does not depend on which particles are tracked together, or on what computes it. The hash is
MurmurHash3's finalizer, in signed 32-bit integers, which every back end has.
"""

import math

import numpy as np
from jax import lax
from jaxtyping import Array, Int32

Words = Int32[Array, "..."]
Stream = tuple[Words, Words]
"""Two words for each particle, which decide all its draws in one turn."""

GOLDEN, FIRST, SECOND = np.array([0x9E3779B9, 0x85EBCA6B, 0xC2B2AE35], np.uint32).view(np.int32)


def _mix(x: Words) -> Words:
    for shift, factor in ((16, FIRST), (13, SECOND)):
        x = (x ^ lax.shift_right_logical(x, np.int32(shift))) * factor
    return x ^ lax.shift_right_logical(x, np.int32(16))


def stream_in_turn(seeds: Stream, turn: Int32[Array, ""]) -> Stream:
    first, second = (_mix(word + turn * GOLDEN) for word in seeds)
    return first, second


def draw(stream: Stream, stage: Words, step: int, dtype: np.dtype) -> Array:
    """Uniform numbers with a mean of 0 and a variance of 1."""
    word = _mix(stream[0] + stage * GOLDEN) ^ stream[1]
    return _mix(word + np.int64(step * int(GOLDEN)).astype(np.int32)).astype(dtype) * (math.sqrt(3) / 2**31)
