"""Chooses between the GPU kernel and XLA."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..core import InputError
from . import xla
from .maps import exact
from .maps.state import State
from .program import Program, Routine
from .turns import Bunch

BACKENDS = ("auto", "xla", "kernel")


class Backend(NamedTuple):
    """What runs ("xla" or "kernel"), and on which kind of device."""

    name: str
    platform: str


def choose_backend(requested: str, device: Any) -> Backend:
    if requested == "xla":
        return Backend("xla", device.platform)
    obstacle = _kernel_obstacle(device)
    if obstacle and requested == "kernel":
        raise InputError(f'backend="kernel" cannot run here: {obstacle}. Use backend="auto" or "xla".')
    return Backend("xla" if obstacle else "kernel", device.platform)


@functools.cache
def _kernel_obstacle(device: Any) -> str | None:
    if getattr(device, "compute_capability", None) != "9.0":
        return f"it needs an NVIDIA Hopper GPU (H100, H200), and the device is {device.device_kind}"
    try:
        lower_trial_kernel()
    except Exception as error:  # Mosaic GPU is experimental, and its interface changes between releases
        return f"Mosaic GPU in JAX {jax.__version__} does not accept it ({type(error).__name__}: {error})"
    return None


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

        return kernel.advance(program, bunch, delta, limit, turns)
    run = xla.advance_in_blocks if backend.platform == "cpu" else xla.advance_on_gpu
    return run(program, bunch, delta, limit, turns)
