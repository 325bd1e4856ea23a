"""Hands a program to the GPU kernel or to XLA."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..core.backends import Backend
from . import xla
from .maps import exact
from .maps.state import State
from .program import Program, Routine
from .turns import Bunch


def lower_trial_kernel() -> None:
    """Lower, without compiling or running it, the kernel of a ring that is one drift."""
    from . import kernel

    real, whole = (functools.partial(jax.ShapeDtypeStruct, dtype=dtype) for dtype in (jnp.float64, jnp.int32))
    drift: Any = (Routine(((exact.drift, (0, 1)),)),), whole((1,)), real((1, 2)), whole((1,)), None
    bunch: Any = State(*[real((1,))] * 4), whole((1,)), whole((1,))  # pyright: ignore[reportArgumentType]
    traced = jax.jit(kernel.advance).trace(Program(*drift), Bunch(*bunch), real((1,)), real(()), whole(()))
    traced.lower(lowering_platforms=("cuda",))


@functools.partial(jax.jit, static_argnames="backend")
def advance(
    program: Program,
    bunch: Bunch,
    delta: Float[Array, " particles"],
    limit: Float[Array, ""],
    turns: Int[Array, ""],
    backend: Backend,
) -> Bunch:
    """The bunch `turns` later. The number of turns is data, so changing it compiles nothing."""
    if backend.name == "kernel":
        from . import kernel

        return kernel.advance(program, bunch, delta, limit, turns)[0]
    run = xla.advance_in_blocks if backend.platform == "cpu" else xla.advance_on_gpu
    return run(program, bunch, delta, limit, turns)
