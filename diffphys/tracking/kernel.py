"""The GPU kernel: each thread keeps its particle in registers for the whole run.

It holds no physics. It only schedules the routines of a `Program`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from . import mosaic
from .maps.state import Momentum, Real, State
from .program import Program, Routine
from .turns import Bunch, circulate, padded

Index = Int[Array, ""]


def load(refs: Any, *index: Any) -> Any:
    return jax.tree.map(lambda ref: ref[index], refs)


def store(refs: Any, values: Any, *index: Any) -> None:
    for ref, value in zip(jax.tree.leaves(refs), jax.tree.leaves(values), strict=True):
        ref[index] = value


def stacked(z: State, rows: int) -> State:
    """The shapes of so many states."""
    return jax.tree.map(lambda q: jax.ShapeDtypeStruct((rows, q.shape[-1]), q.dtype), z)


class Tables(NamedTuple):
    """The arrays of a program as a kernel reads them. `codes` has a spare entry at the end."""

    codes: Any
    table: Any
    offsets: Any
    lanes: Any

    @classmethod
    def of(cls, program: Program) -> "Tables":
        lanes = padded(program.lanes, mosaic.BLOCK)
        return cls(jnp.pad(program.codes, (0, 1)), program.table.ravel(), program.offsets, lanes)

    @property
    def stages(self) -> int:
        return self.offsets.shape[0]

    def row(self, routine: Routine, stage: Index, mine: Any) -> list[Real]:
        if routine.varied:
            first = self.offsets[stage]
            return [self.lanes[first + column, mine] for column in range(routine.width)]
        width = self.table.shape[0] // self.stages
        return [self.table[stage * width + column] for column in range(routine.width)]


def one_pass(
    routines: tuple[Routine, ...],
    tables: Tables,
    mine: Any,
    momentum: Momentum,
    z: State,
    record: Callable[[Index, State], None] | None = None,
) -> State:
    """One turn inside a kernel. `record` gets the state before each stage."""

    def run(routine: Routine, z: State, stage: Index) -> State:
        return mosaic.plain_call(routine, z, momentum, tables.row(routine, stage, mine))

    branches = [functools.partial(run, routine) for routine in routines]

    def one_stage(stage: Index, carry: tuple[State, Array]) -> tuple[State, Array]:
        z, code = carry
        following = tables.codes[stage + 1]  # asked for early, so that the wait overlaps the arithmetic
        if record:
            record(stage, z)
        return lax.switch(code, branches, z, stage), following

    return lax.fori_loop(np.int32(0), np.int32(tables.stages), one_stage, (z, tables.codes[0]))[0]


def advance(
    program: Program,
    bunch: Bunch,
    delta: Float[Array, " particles"],
    limit: Float[Array, ""],
    turns: Int[Array, ""],
    rows: int = 0,
) -> tuple[Bunch, State | None]:
    """`circulate` the bunch through the program.

    With `rows`, which must exceed `turns`, it also returns the state at the start and after each turn.
    The rows after a particle's last turn hold rubbish.
    """
    routines = program.routines

    def body(mine: Any, inputs: Any, outputs: Any) -> None:
        (tables, limit, turns, particles), (final, history) = inputs, outputs
        bunch, delta = load(particles, mine)
        go_round = functools.partial(one_pass, routines, tables, mine, mosaic.plain_call(Momentum.of, delta))

        def record(turn: Any, z: State) -> None:
            store(history, z, turn, mine)

        if rows:
            record(0, bunch.z)
        store(final, circulate(go_round, bunch, limit[0], turns[0], record if rows else None), mine)

    whole, momenta = padded((bunch, delta), mosaic.BLOCK)
    inputs = Tables.of(program), limit[None], turns[None], (whole, momenta)
    out = mosaic.launch(body, inputs, (whole, stacked(whole.z, rows) if rows else None), momenta.size)
    return jax.tree.map(lambda array: array[..., : delta.size], out)
