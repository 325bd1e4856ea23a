"""The GPU kernel of forward mode. It holds no physics: it applies `jax.jvp` to the routines of a `Program`.

Each thread tracks its particle once more from the recorded start of each turn, with one tangent beside it.
The columns of a Jacobian are further blocks of the same launch.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ....core.devices import mosaic
from ...maps.state import Momentum, Real, State
from ..program import Program, Routine
from ..turns import filled, padded, select
from . import threads
from .kernel import Index, Passage, Tables, load, stacked, store

Tangents = tuple[Program, State, Real | None]
"""Of the program, the initial state and δ. None stands for zeros."""


def _push(routine: Routine, primals: tuple[State, Momentum, list[Real]], tangents: Any, stream: Any) -> Any:
    return jax.jvp(functools.partial(routine, stream=stream, walls=False), primals, tangents)


def _body(routines: tuple[Routine, ...], block: Index, inputs: Any, outputs: Any) -> None:
    (tables, of_tables, (history, completed, momenta, of_start)), (of_final, of_turns) = inputs, outputs
    mine, first = threads.particles_of(block), np.int32(0)
    completed, (momentum, of_momentum), of_start = load((completed, momenta, of_start), mine)
    stream = load(tables.seeds, mine)

    def push(routine: Routine, stage: Index, z: State, of_z: State) -> tuple[State, State]:
        row, of_row = (side.row(routine, stage, mine, []) for side in (tables, of_tables))
        return mosaic.plain_call(
            functools.partial(_push, routine), (z, momentum, row), (of_z, of_momentum, of_row), stream
        )

    branches = [functools.partial(push, routine) for routine in routines]

    def one_stage(stage: Index, carry: Any) -> Any:
        code, pair = carry
        return tables.codes[stage + 1], lax.switch(code, branches, stage, *pair)

    def one_turn(turn: Index, of_z: State) -> State:
        begin = tables.codes[0], (load(history, turn, mine), of_z)
        _, (_, pushed) = lax.fori_loop(first, np.int32(tables.stages), one_stage, begin)
        if of_turns is not None:
            store(of_turns, pushed, turn, mine)
        return select(completed > turn, pushed, of_z)  # the others compute rubbish

    store(of_final, lax.fori_loop(first, jnp.max(completed), one_turn, of_start), mine)


def push_forward(
    program: Program, passage: Passage, tangents: Tangents, record: bool
) -> tuple[State, State | None]:
    """The tangent of the final state and, with `record`, of the state after each turn that was finished."""
    (of_program, of_z, of_delta), (history, delta, completed) = tangents, passage

    def or_zeros(primal: Any, tangent: Any) -> Any:
        return jnp.zeros_like(primal) if tangent is None and primal is not None else tangent

    of_program = dataclasses.replace(
        program,
        table=or_zeros(program.table, of_program.table),
        lanes=or_zeros(program.lanes, of_program.lanes),
        seeds=None,
    )
    momenta = jax.jvp(Momentum.of, (delta,), (or_zeros(delta, of_delta),))
    particles, turns = padded((history, completed, momenta, of_z), threads.BLOCK), len(history.x) - 1
    whole = particles[-1]
    out = mosaic.launch(
        functools.partial(_body, program.routines),
        (Tables.of(program), Tables.of(of_program), particles),
        (whole, stacked(whole, turns) if record else None),
        whole.x.size // threads.BLOCK,
    )
    of_final, of_turns = jax.tree.map(lambda array: array[..., : delta.size], out)
    if not record:
        return of_final, None
    return of_final, select(completed > np.arange(turns)[:, None], of_turns, filled(of_turns, 0.0))
