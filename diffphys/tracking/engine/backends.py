"""Hands a program to the GPU kernel or to XLA."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from ...core.devices.backends import Backend
from ...core.devices.kernels import Trial
from ...core.devices.meshes import in_shares, readable
from ..maps.state import State
from . import xla
from .program import Program
from .turns import Bunch, Job


def kernel_trial() -> tuple[Any, Any]:
    from .gpu import trial

    return trial.against_xla()


@functools.lru_cache(maxsize=64)
def _lowering(*arguments: Any) -> Callable[[], None]:
    """One object for each set of routines, whose outcome `choose_backend` remembers."""

    def lower() -> None:
        from .gpu import trial

        trial.lower(*arguments)

    return lower


def kernel_requirements(program: Program, z: State) -> tuple[Trial, str | None, Callable[[], None] | None]:
    """For `choose_backend`: the trial, why the kernel cannot run the user's maps, and their lowering."""
    own = tuple(routine for routine in program.routines if routine.own_maps)
    maps = (map for routine in own for map in routine.own_maps if map.traits.beyond_kernel)
    reasons = (f"{map.label} needs {', '.join(sorted(map.traits.beyond_kernel))}" for map in maps)
    return (
        kernel_trial,
        next(reasons, None),
        _lowering(own, len(jax.tree.leaves(z)), z.x.dtype) if own else None,
    )


def shared_out(run: Callable[..., Any], mesh: Mesh, job: Job, *rest: Array) -> Any:
    """`run(job, *rest)`, with a share of the particles on each device of the mesh."""

    def share(own: Any, common: Job, *rest: Array) -> Any:
        return run(common.with_particles(own), *rest)

    common = job.with_particles(((None, None), None, None))
    return readable(mesh, in_shares(share, mesh, job.per_particle, common, *rest, axis=-1))


@functools.partial(jax.jit, static_argnames=("backend", "mesh"))
def advance(job: Job, turns: Int[Array, ""], backend: Backend, mesh: Mesh | None = None) -> Bunch:
    """The bunch `turns` later. The number of turns is data, so changing it compiles nothing."""
    if mesh is not None:
        return shared_out(functools.partial(advance, backend=backend), mesh, job, turns)
    if job.program.changes:
        return jax.lax.while_loop(
            lambda carry: (carry[0] < turns) & carry[1].alive.any(),
            lambda carry: (carry[0] + 1, advance(job.next_turn(carry[1]), np.int32(1), backend)),
            (np.int32(0), job.bunch),
        )[1]
    if backend.name == "kernel":
        from .gpu import kernel

        return kernel.advance(job, turns)[0]
    return (xla.advance_in_blocks if backend.platform == "cpu" else xla.advance_on_gpu)(job, turns)
