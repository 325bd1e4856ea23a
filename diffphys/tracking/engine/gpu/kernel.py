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

from ....core.devices import mosaic
from ...maps.state import Momentum, Real, State
from ..program import Program, Routine
from ..turns import Bunch, Job, circulate, padded
from . import threads

Index = Int[Array, ""]


class Passage(NamedTuple):
    """A run: the state at the start and after each turn, and the turns that each particle finished."""

    history: State
    delta: Float[Array, " particles"]
    completed: Int[Array, " particles"]


def load(refs: Any, *index: Any) -> Any:
    return jax.tree.map(lambda ref: ref[index], refs)


def store(refs: Any, values: Any, *index: Any) -> None:
    for ref, value in zip(jax.tree.leaves(refs), jax.tree.leaves(values), strict=True):
        ref[index] = value


def stacked(z: State, rows: int) -> State:
    """The shapes of so many states."""
    return jax.tree.map(lambda q: jax.ShapeDtypeStruct((rows, q.shape[-1]), q.dtype), z)


class Tables(NamedTuple):
    """The arrays of a program as a kernel reads them. `codes` and `table` end in a spare stage."""

    codes: Any
    table: Any
    offsets: Any
    lanes: Any
    seeds: Any

    @classmethod
    def of(cls, program: Program) -> "Tables":
        codes, table = jnp.pad(program.codes, (0, 1)), jnp.pad(program.table, ((0, 1), (0, 0)))
        return cls(codes, table.ravel(), program.offsets, *padded(program.per_particle, threads.BLOCK))

    @property
    def stages(self) -> int:
        return self.offsets.shape[0]

    @property
    def width(self) -> int:
        return self.table.shape[0] // self.codes.shape[0]

    def head(self, stage: Index, count: int) -> list[Real]:
        """The first shared parameters of a stage, up to `count` of them."""
        return [self.table[stage * self.width + column] for column in range(min(count, self.width))]

    def row(self, routine: Routine, stage: Index, mine: Any, head: list[Real]) -> list[Real]:
        """The parameters of a stage, of which those in `head` are loaded already."""
        columns = range(routine.width)
        if routine.varied:
            first = self.offsets[stage]
            return [self.lanes[first + column, mine] for column in columns]
        return head[: routine.width] + [self.table[stage * self.width + c] for c in columns[len(head) :]]


def one_pass(
    routines: tuple[Routine, ...],
    tables: Tables,
    mine: Any,
    momentum: Momentum,
    z: State,
    record: Callable[[Index, State], None] | None = None,
    ahead: int = 0,
) -> State:
    """One turn inside a kernel. `record` gets the state before each stage.

    A stage's code and its first `ahead` parameters are asked for a stage early, so that the wait overlaps the
    arithmetic.
    """
    stream = load(tables.seeds, mine)

    def run(routine: Routine, z: State, stage: Index, head: list[Real]) -> State:
        return mosaic.plain_call(routine, z, momentum, tables.row(routine, stage, mine, head), stream)

    branches = [functools.partial(run, routine) for routine in routines]

    def one_stage(stage: Index, carry: Any) -> Any:
        z, code, head = carry
        following = tables.codes[stage + 1], tables.head(stage + 1, ahead)
        if record:
            record(stage, z)
        return lax.switch(code, branches, z, stage, head), *following

    first: Any = np.int32(0)
    begin = z, tables.codes[0], tables.head(first, ahead)
    return lax.fori_loop(first, np.int32(tables.stages), one_stage, begin)[0]


def advance(job: Job, turns: Int[Array, ""], rows: int = 0) -> tuple[Bunch, State | None]:
    """`circulate` the bunch through the program.

    With `rows`, which must exceed `turns`, it also returns the state at the start and after each turn.
    The rows after a particle's last turn hold rubbish.
    """
    (program, bunch, delta, limit), routines = job, job.program.routines

    def body(block: Index, inputs: Any, outputs: Any) -> None:
        (tables, limit, turns, particles), (final, history) = inputs, outputs
        mine = threads.particles_of(block)
        bunch, delta = load(particles, mine)
        go_round = functools.partial(one_pass, routines, tables, mine, mosaic.plain_call(Momentum.of, delta))

        def record(turn: Any, z: State) -> None:
            store(history, z, turn, mine)

        if rows:
            record(0, bunch.z)
        store(final, circulate(go_round, bunch, limit[0], turns[0], record if rows else None), mine)

    whole, momenta = padded((bunch, delta), threads.BLOCK)
    inputs = Tables.of(program), limit[None], turns[None], (whole, momenta)
    out = mosaic.launch(
        body, inputs, (whole, stacked(whole.z, rows) if rows else None), momenta.size // threads.BLOCK
    )
    return jax.tree.map(lambda array: array[..., : delta.size], out)
