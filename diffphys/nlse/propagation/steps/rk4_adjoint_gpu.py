"""The GPU kernel of reverse mode on a line. It holds no physics: it applies `jax.vjp` to `rk4_gpu.rates`.

A block takes its 16 steps once more, keeps each state on a tape, and walks the tape backwards. The cotangent
starts on the points that the block owns and spreads into its overlaps, just as fast as these become valid.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl

from ....core.devices import mosaic
from ...discrete import Terms
from ...grid import Grid
from ...pairs import Pair, Real
from .loops import KERNEL_STEPS, Block, Plan
from .rk4_adjoint import added, at_each_point, transposed_step
from .rk4_gpu import (
    HALO,
    LANES,
    OWNED,
    ROW,
    WIDTH,
    Layout,
    exchange,
    rates,
    rk4,
    walls_first,
    with_neighbours,
)


def _body(
    layout: Layout, grid: Grid, name: str, wanted: Terms, number: Any, inputs: Any, outputs: Any, shared: Any
) -> None:
    (numbers, count, lanes, fields, start, end), (of_start, of_terms, tape) = inputs, outputs
    block, lane = walls_first(number, layout), lanes[pl.ds(0, LANES)]
    mine, first = pl.ds(block * LANES, LANES), np.int32(0)
    zero = (lane * first).astype(start.re.dtype)
    for place in range(8):  # what goes stale must stay finite, since it is multiplied by zero
        shared[pl.ds(place * ROW, LANES)] = zero
        shared[pl.ds(place * ROW + 2, LANES)] = zero

    def load(refs: Any, *index: Any) -> list[Any]:
        return [jax.tree.map(lambda ref, row=row: ref[*index, row, mine], refs) for row in range(WIDTH)]

    def store(refs: Any, rows: list[Any], *index: Any) -> None:
        for row, values in enumerate(rows):
            for ref, value in zip(jax.tree.leaves(refs), jax.tree.leaves(values), strict=True):
                ref[*index, row, mine] = value

    def run(has_wall: bool) -> None:
        a, s, dt = (numbers[k] for k in range(3))
        terms = [Terms(a, s, **row) for row in load(fields)]
        column = lane + (block * OWNED - HALO) if has_wall else None

        def rate(y: list[Pair]) -> list[Pair]:
            return rates(with_neighbours(shared, y), terms, column, layout, grid, name)

        def guarded(terms: list[Terms], line: list[Pair], column: Any) -> list[Pair]:
            return rates(line, terms, column, layout, grid, name, guarded=True)

        def pull(y: list[Pair], weights: list[Pair], sums: Any) -> tuple[list[Pair], Any]:
            differentiated = functools.partial(at_each_point, guarded, wanted)
            of_terms, line = mosaic.plain_call(
                differentiated, terms, with_neighbours(shared, y), weights, column
            )
            lower, upper = exchange(shared, line[-2:], line[:2])
            of_y = [*added(line[2:4], lower), *line[4:-4], *added(line[-4:-2], upper)]
            return of_y, added(sums, _packed(of_terms))

        def record(index: Any, psi: list[Pair]) -> list[Pair]:
            psi = rk4(rate, psi, dt)
            store(tape, psi, index)
            return psi

        def back(done: Any, carry: Any) -> Any:
            psi, (weights, sums) = load(tape, count[0] - 1 - done), carry
            return transposed_step(lambda y, step: added(psi, rate(y), step), pull, psi, weights, sums, dt)

        store(tape, psi := load(start), 0)
        lax.fori_loop(np.int32(1), count[0], record, psi)
        owned = (lane >= HALO) & (lane < LANES - HALO)
        weights = jax.tree.map(lambda w: jnp.where(owned, w, zero), load(end))
        sums = _packed([jax.tree.map(lambda _: zero, eqx.filter(row, wanted)) for row in terms])
        weights, (numeric, rows) = lax.fori_loop(first, count[0], back, (weights, sums))
        store(of_start, weights)
        store(of_terms[1], rows)
        for ref, value in zip(jax.tree.leaves(of_terms[0]), jax.tree.leaves(numeric), strict=True):
            ref[mine] = value

    if grid.wall:
        lax.cond((block == 0) | (block >= layout.blocks - 2), lambda: run(True), lambda: run(False))
    else:
        run(False)


def _packed(rows: list[Terms]) -> tuple[Any, list[Terms]]:
    """The cotangents of a and s, summed over a thread's points, and those of the fields."""
    return functools.reduce(added, [row[:2] for row in rows]), [row._replace(a=None, s=None) for row in rows]  # pyright: ignore[reportArgumentType]


def pull_back(
    terms: Terms, wanted: Terms, psi: Pair, weights: Pair, block: Block, plan: Plan, grid: Grid, name: str
) -> tuple[Terms, Pair]:
    """As `rk4_adjoint.pull_back`, for a block of at most `KERNEL_STEPS` steps."""
    layout, dtype = Layout(*grid.points), psi.re.dtype

    def spread(line: Real) -> Real:
        return layout.spread(line)[:, LANES:-LANES]

    def collect(stored: Real) -> Real:
        return jax.linear_transpose(spread, psi.re)(stored)[0]

    def padded(line: Real) -> Real:
        """With zeros, and not the other end of the line, in the last block's spare places."""
        return line.at[layout.point()[:, LANES:-LANES]].get(
            mode="fill", fill_value=0, wrap_negative_indices=False
        )

    fields = {field: getattr(terms, field) for field in ("potential", "absorption")}
    numbers, lanes = jnp.stack([terms.a, terms.s, block.dt.astype(dtype)]), jnp.arange(LANES, dtype=jnp.int32)
    fields, start = jax.tree.map(spread, (fields, psi))
    inputs = numbers, block.count[None], lanes, fields, start, weights.map(padded)
    like = jax.tree.map(lambda x: start.re if x.ndim else start.re[0], eqx.filter(terms, wanted))
    numeric, (of_fields,) = _packed([like])
    tape = start.map(lambda u: jax.ShapeDtypeStruct((KERNEL_STEPS, *u.shape), dtype))
    body = functools.partial(_body, layout, grid, name, wanted)
    outputs = start, (numeric, of_fields), tape
    of_start, (numeric, of_fields), _ = mosaic.launch(body, inputs, outputs, layout.blocks, (8 * ROW, dtype))
    of_a, of_s = jax.tree.map(jnp.sum, numeric)
    return jax.tree.map(collect, of_fields)._replace(a=of_a, s=of_s), of_start.map(collect)
