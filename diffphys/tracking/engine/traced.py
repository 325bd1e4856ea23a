"""Tracking as one JAX computation: under `jit`, `vmap` and differentiation, or with every turn recorded.

On the XLA path each turn is first tracked to see who survives it, and then differentiated for those particles
alone. The kernel's derivatives are in `adjoint`.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from ...core import checkpointed_scan
from ...core.devices.backends import Backend
from ..maps.state import State
from . import xla
from .backends import advance, shared_out
from .turns import Bunch, Job, bunch_tangent, filled, select


@eqx.filter_custom_jvp
def _turn(job: Job, *, backend: Backend) -> Bunch:
    return advance(job, np.int32(1), backend)


@_turn.def_jvp
def _turn_jvp(primals: Any, tangents: Any, *, backend: Backend) -> tuple[Bunch, Bunch]:
    out = _turn(*primals, backend=backend)
    turn = jax.checkpoint(lambda program, bunch, *rest: xla.survivors_turn(program, bunch.z, *rest))
    _, tangent = eqx.filter_jvp(turn, (*primals[0][:3], out.alive > 0), (*tangents[0][:3], None))
    return out, bunch_tangent(out, tangent)


def _turn_by_turn(job: Job, turns: int, backend: Backend, record: bool) -> tuple[Bunch, State | None]:
    one_turn = functools.partial(_turn, backend=backend)
    if backend.name == "kernel" and turns:
        from .gpu.adjoint import kernel_turn, run_kernel

        if not job.program.changes:
            return run_kernel(job, turns, record)
        one_turn = kernel_turn

    def turn(bunch: Bunch, _: None) -> tuple[Bunch, State | None]:
        bunch = one_turn(job.next_turn(bunch))
        return bunch, select(bunch.alive > 0, bunch.z, filled(bunch.z, jnp.nan)) if record else None

    return checkpointed_scan(turn, job.bunch, None, turns)


@eqx.filter_custom_jvp
def _all_turns(job: Job, *, turns: int, backend: Backend) -> Bunch:
    return advance(job, np.int32(turns), backend)


@_all_turns.def_jvp
def _all_turns_jvp(primals: Any, tangents: Any, *, turns: int, backend: Backend) -> tuple[Bunch, Bunch]:
    out, tangent = eqx.filter_jvp(lambda job: _turn_by_turn(job, turns, backend, False)[0], primals, tangents)
    return out, bunch_tangent(out, tangent.z)


@functools.partial(jax.jit, static_argnames=("turns", "backend", "record", "mesh"))
def run_traced(
    job: Job, turns: int, backend: Backend, record: bool, mesh: Mesh | None = None
) -> tuple[Bunch, State | None]:
    """The final bunch and, with `record`, the coordinates at the start and after each turn."""
    if mesh is not None:
        share = functools.partial(run_traced, turns=turns, backend=backend, record=record)
        return shared_out(share, mesh, job)
    if not record:
        return _all_turns(job, turns=turns, backend=backend), None
    out, history = _turn_by_turn(job, turns, backend, record=True)
    return out, jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), job.bunch.z, history)
