"""The derivatives of a run on the GPU kernel.

The kernel records the state after each turn, and hands that record to the tangent kernel or to the adjoint
kernel. Every derivative beyond the first follows it with the XLA form of the same program.
"""

import dataclasses
import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ....core import checkpointed_scan
from ....core.tracing.transposes import with_transpose
from ...maps.state import State
from .. import xla
from ..program import Program
from ..turns import Bunch, Job, bunch_tangent, filled, select
from . import kernel
from .adjoint_kernel import pull_back
from .kernel import Passage
from .tangent_kernel import Tangents, push_forward

HISTORY_BYTES = 2**29  # a longer run is cut into legs, each of which is tracked again when its turn comes


def _push_with_xla(fixed: tuple[Program, Passage], tangents: Tangents, record: bool) -> Any:
    """`push_forward` in a form that can be differentiated again."""
    (program, passage), (of_program, of_z, of_delta) = fixed, tangents

    @jax.checkpoint
    def turn(of_z: State, entry: tuple[Array, State]) -> tuple[State, State | None]:
        active = passage.completed > entry[0]
        primals = program, entry[1], passage.delta, active
        _, of_z = eqx.filter_jvp(xla.survivors_turn, primals, (of_program, of_z, of_delta, None))
        return of_z, select(active, of_z, filled(of_z, 0.0)) if record else None

    starts = jax.tree.map(lambda q: q[:-1], passage.history)
    return checkpointed_scan(turn, of_z, (jnp.arange(len(starts.x)), starts), len(starts.x))


@eqx.filter_custom_jvp
def _leg(job: Job, turns: Int[Array, ""], *, most: int, record: bool) -> tuple[Bunch, State | None]:
    """`turns` of at `most` so many, and with `record` the state at the start and after each."""
    return kernel.advance(job, turns, rows=(most + 1) * record)


@_leg.def_jvp
def _leg_jvp(primals: Any, tangents: Any, *, most: int, record: bool) -> Any:
    (program, bunch, delta), (of_program, of_bunch, of_delta) = primals[0][:3], tangents[0][:3]
    out, history = _leg(*primals, most=most, record=True)
    of_z = bunch_tangent(bunch, of_bunch.z).z
    wanted = of_program.table is not None, of_program.lanes is not None, of_delta is not None
    empty = jax.tree.map(lambda _: None, of_program)

    def transposed(fixed: tuple[Program, Passage], weights: tuple[State, State | None]) -> Tangents:
        by = pull_back(*fixed, *weights, parameters=any(wanted[:2]))
        found = by.table, by.lanes, by.delta
        table, lanes, delta = (x if keep else None for x, keep in zip(found, wanted, strict=True))
        return dataclasses.replace(empty, table=table, lanes=lanes), by.z, delta

    of_final, of_turns = with_transpose(
        lambda fixed, tangents: push_forward(fixed[0], fixed[1], tangents, record),
        transposed,
        functools.partial(_push_with_xla, record=record),
        (program, Passage(history, delta, out.survived - bunch.survived)),
        (of_program, of_z, of_delta),
        like=(out.z, kernel.stacked(out.z, most) if record else None),
    )
    if not record:
        return (out, None), (bunch_tangent(out, of_final), None)
    of_history = jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), of_z, of_turns)
    return (out, history), (bunch_tangent(out, of_final), of_history)


def kernel_turn(job: Job) -> Bunch:
    """The bunch one turn later."""
    return _leg(job, jnp.int32(1), most=1, record=False)[0]


def run_kernel(job: Job, turns: int, record: bool) -> tuple[Bunch, State | None]:
    """The final bunch and, with `record`, the state after each turn, which is NaN from a loss on."""
    state_bytes = sum(q.size * q.dtype.itemsize for q in jax.tree.leaves(job.bunch.z))
    legs = min(turns, -(-turns * state_bytes // HISTORY_BYTES))
    if record or legs == 1:
        out, history = _leg(job, jnp.int32(turns), most=turns, record=record)
        if history is None:
            return out, None
        after = jax.tree.map(lambda q: q[1:], history)
        finished = out.survived - job.bunch.survived > np.arange(turns)[:, None]
        return out, select(finished, after, filled(after, jnp.nan))
    lengths = np.diff(np.arange(legs + 1) * turns // legs).astype(np.int32)

    @jax.checkpoint
    def leg(bunch: Bunch, length: Int[Array, ""]) -> tuple[Bunch, None]:
        return _leg(job._replace(bunch=bunch), length, most=int(lengths.max()), record=False)[0], None

    return checkpointed_scan(leg, job.bunch, jnp.asarray(lengths), legs)
