"""The GPU kernel of reverse mode. It holds no physics: it applies `jax.vjp` to the routines of a `Program`.

From the last turn to the first, each thread tracks its particle once more from the recorded start of the
turn, keeps the state before every stage on a tape, and then walks the tape backwards. It adds the cotangents
of the parameters to sums of its own, which XLA adds up afterwards: no thread waits for another, and the order
of the additions is fixed.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ....core.devices import mosaic
from ...maps.state import Momentum, Real, State
from ..program import Program, Routine
from ..turns import in_blocks, joined, padded, select
from . import threads
from .kernel import Index, Passage, Tables, load, one_pass, store

AHEAD = 10  # parameters that are loaded a stage early: the tape keeps pushing the table out of the cache
SCRATCH_BYTES = 2**30  # for the tapes and sums of one launch; more particles take several


class Cotangents(NamedTuple):
    table: Float[Array, "stages width"] | None
    lanes: Float[Array, "rows particles"] | None
    z: State
    delta: Float[Array, " particles"]


def _added(a: Any, b: Any) -> Any:
    return jax.tree.map(lax.add, a, b)


def _pull(
    routine: Routine, z: State, momentum: Momentum, row: list[Real], weights: State, stream: Any
) -> Any:
    """The cotangents of one stage. Shared parameters are spread over the lanes, so that none is summed."""
    row = [jnp.broadcast_to(value, z.x.shape) for value in row]
    return jax.vjp(functools.partial(routine, stream=stream, walls=False), z, momentum, row)[1](weights)


def _body(routines: tuple[Routine, ...], block: Index, inputs: Any, outputs: Any) -> None:
    (tables, firsts, passage, final_weights, turn_weights), (start, momenta, sums, tape) = inputs, outputs
    mine = threads.particles_of(block)
    delta, completed = passage.delta[mine], passage.completed[mine]
    momentum, zero = mosaic.plain_call(Momentum.of, delta), (completed * np.int32(0)).astype(delta.dtype)
    first: Any = np.int32(0)
    stream = load(tables.seeds, mine)
    last, turns = np.int32(tables.stages - 1), jnp.max(completed)
    if sums is not None:
        lax.fori_loop(first, np.int32(sums.shape[1]), lambda row, _: store(sums, zero, block, row), None)

    def write(stage: Index, z: State) -> None:
        for place, q in enumerate(jax.tree.leaves(z)):
            tape[block, stage, place] = q

    def fetch(stage: Any) -> tuple[Index, Index, list[Real], State]:
        z = jax.tree.structure(start).unflatten(tape[block, stage, place] for place in range(tape.shape[2]))
        return tables.codes[stage], firsts[stage], tables.head(stage, AHEAD), z

    def one_turn(done: Index, carry: tuple[State, Momentum]) -> tuple[State, Momentum]:
        (weights, by_momentum), turn = carry, turns - 1 - done
        active = completed > turn  # the others compute rubbish, which is never added
        if turn_weights is not None:
            weights = select(active, _added(weights, load(turn_weights, turn, mine)), weights)
        one_pass(routines, tables, mine, momentum, load(passage.history, turn, mine), write, AHEAD)

        def pull(routine: Routine, stage: Index, fetched: Any, weights: State, total: Momentum) -> Any:
            first_sum, head, z = fetched
            row = tables.row(routine, stage, mine, head)
            weights, share, by_row = mosaic.plain_call(
                functools.partial(_pull, routine), z, momentum, row, weights, stream
            )
            for column, cotangent in enumerate(by_row if sums is not None else []):
                threads.accumulate(sums, (block, first_sum + column), jnp.where(active, cotangent, zero))
            return weights, _added(total, share)

        branches = [functools.partial(pull, routine) for routine in routines]

        def one_stage(done: Index, carry: Any) -> Any:
            ((code, *fetched), pulled), stage = carry, last - done
            return fetch(jnp.maximum(stage - 1, first)), lax.switch(code, branches, stage, fetched, *pulled)

        _, pulled = lax.fori_loop(first, last + 1, one_stage, (fetch(last), (weights, by_momentum)))
        return select(active, pulled, (weights, by_momentum))

    carry = load(final_weights, mine), Momentum(zero, zero, zero)
    store((start, momenta), lax.fori_loop(first, turns, one_turn, carry), mine)


def _launch(
    program: Program, passage: Passage, final_weights: State, turn_weights: State | None, parameters: bool
) -> Cotangents:
    count, (stages, width) = passage.delta.size, program.table.shape
    particles = padded((passage, final_weights, turn_weights), threads.BLOCK)
    delta, z = particles[0].delta, particles[1]

    def scratch(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((delta.size // threads.BLOCK, *shape, threads.BLOCK), delta.dtype)

    # The sums of the parameters that differ between particles come first, in the order of `program.lanes`.
    own = 0 if program.lanes is None else len(program.lanes)
    widths = jnp.array([r.width * (not r.varied) for r in program.routines], jnp.int32)[program.codes]
    firsts = jnp.where(widths > 0, own + jnp.cumsum(widths) - widths, program.offsets).astype(jnp.int32)
    sums, tape = scratch(program.entries) if parameters else None, scratch(stages, len(jax.tree.leaves(z)))
    start, momenta, sums, _ = mosaic.launch(
        functools.partial(_body, program.routines),
        (Tables.of(program), firsts, *particles),
        (z, Momentum(delta, delta, delta), sums, tape),
        delta.size // threads.BLOCK,
    )
    start, momenta = jax.tree.map(lambda array: array[:count], (start, momenta))
    # A particle that never moved may not exist, and its NaN must not reach the others.
    (by_delta,) = jax.vjp(Momentum.of, jnp.where(passage.completed > 0, passage.delta, 0))[1](momenta)
    if not parameters:
        return Cotangents(None, None, start, by_delta)
    columns = np.arange(width)
    table = jnp.where(columns < widths[:, None], sums.sum((0, 2))[firsts[:, None] + columns], 0)
    return Cotangents(table, joined(sums[:, :own], count) if own else None, start, by_delta)


def pull_back(
    program: Program, passage: Passage, final_weights: State, turn_weights: State | None, parameters: bool
) -> Cotangents:
    """The cotangents of what went into a run.

    Args:
        final_weights, turn_weights: The cotangents of the final state, and of that after each turn.
        parameters: Whether those of the program are wanted.
    """
    count = passage.delta.size
    rows = len(program.codes) * len(jax.tree.leaves(final_weights)) + program.entries * parameters
    launches = -(-count * rows * passage.delta.dtype.itemsize // SCRATCH_BYTES)
    size = threads.BLOCK * -(-count // (launches * threads.BLOCK))
    if size >= count:
        return _launch(program, passage, final_weights, turn_weights, parameters)

    def one_block(block: Any) -> Cotangents:
        return _launch(program.with_particles(block[0]), *block[1:], parameters=parameters)

    out = lax.map(one_block, in_blocks((program.per_particle, passage, final_weights, turn_weights), size))
    return Cotangents(out.table.sum(0) if out.table is not None else None, *joined(out[1:], count))
