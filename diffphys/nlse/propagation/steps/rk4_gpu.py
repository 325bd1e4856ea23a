"""The Mosaic GPU kernel for one dimension: a piece of the line stays in registers for 16 steps.

Each of a block's 128 threads owns `WIDTH` neighbouring points, and gets two more from each side through
shared memory. A block's ends go stale by two points a stage, so blocks overlap. They are stored with their
overlaps, and at each launch a block takes the values for its own from its neighbours. The physics is that of
`scheme`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array, Float, Int

from ....core.devices import mosaic
from ... import scheme
from ...discrete import Terms
from ...grid import Grid
from ...pairs import Pair, Real
from .loops import KERNEL_STEPS, Block, Plan

LANES = 128
WIDTH = 8
HALO = 8 * KERNEL_STEPS // WIDTH  # lanes at each end of a block
OWNED = LANES - 2 * HALO
ROW = LANES + 8  # of shared memory


class Layout(NamedTuple):
    """Where a line is stored, in WIDTH rows of LANES columns a block, with a spare block at each end."""

    points: int

    @property
    def shift(self) -> int:
        """Empty places before the first point, so that each wall is in one thread with its neighbour."""
        return int((self.points - 1) % WIDTH == 0)

    @property
    def blocks(self) -> int:
        return -(-(self.points + self.shift) // (OWNED * WIDTH))

    def place(self, point: Any) -> tuple[Any, Any]:
        """The row and the column where a block owns this point."""
        column, row = divmod(point + self.shift, WIDTH)
        return row, (column // OWNED + 1) * LANES + column % OWNED + HALO

    def point(self) -> Int[Array, "width columns"]:
        """The point at each place, counted on beyond the ends."""
        column = jnp.arange((self.blocks + 2) * LANES, dtype=jnp.int32)
        first = ((column // LANES - 1) * OWNED + column % LANES - HALO) * WIDTH - self.shift
        return first + jnp.arange(WIDTH, dtype=jnp.int32)[:, None]

    def spread(self, line: Float[Array, " points"]) -> Float[Array, "width columns"]:
        """The line with its overlaps, continued periodically."""
        return line[self.point() % self.points]

    def gather(self, stored: Float[Array, "width columns"]) -> Float[Array, " points"]:
        return stored[self.place(jnp.arange(self.points, dtype=jnp.int32))]

    def wrapped(self, stored: Float[Array, "width columns"]) -> Float[Array, "width columns"]:
        """With fresh copies of the other end beyond each end."""
        outside = np.concatenate([np.arange(-8 * KERNEL_STEPS, 0), self.points + np.arange(8 * KERNEL_STEPS)])
        return stored.at[self.place(outside)].set(
            stored[self.place(outside % self.points)], unique_indices=True
        )


def _select(mask: Any, chosen: Pair, otherwise: Pair) -> Pair:
    return chosen.map(lambda u, v: jnp.where(mask, u, v), otherwise)


def rates(
    line: Sequence[Pair],
    terms: Sequence[Terms],
    column: Any,
    layout: Layout,
    grid: Grid,
    name: str,
    guarded: bool = False,
) -> list[Pair]:
    """F at a thread's points, from ψ at those and two more on each side.

    `column` numbers the threads along the line, and is None in a block that holds no wall. With `guarded`,
    the threads without a wall divide by no ψ of their own, which may be zero and would spoil a derivative.
    """
    (h,) = grid.spacing
    walls = []
    if column is not None and grid.wall:
        ends = (layout.shift, 1), (layout.shift + layout.points - 1, -1)
        walls = [(place % WIDTH, inwards, column == place // WIDTH) for place, inwards in ends]

    def inward(row: int, inwards: int, here: Any) -> scheme.Line:
        def point(depth: int) -> Pair:
            psi = line[2 + row + inwards * depth]
            return psi.map(lambda u: jnp.where(here, u, 1)) if guarded else psi

        return point

    extended = list(line)
    for row, inwards, here in walls if name == "2shoc" else ():
        beside = (terms[row], terms[row + inwards])
        ghost = scheme.ghost(str(grid.wall), inward(row, inwards, here), beside.__getitem__, h)
        extended[2 + row - inwards] = _select(here, ghost, extended[2 + row - inwards])
    out = [
        scheme.rate([lambda offset, row=row: extended[2 + row + offset]], [h], terms[row], name)
        for row in range(WIDTH)
    ]
    for row, inwards, here in walls:
        on_wall = scheme.change_on_wall(
            str(grid.wall), inward(row, inwards, here), terms[row], out[row + inwards], 1.0
        )
        out[row] = _select(here, on_wall, out[row])
    return out


def rk4(rate: Callable[[list[Pair]], list[Pair]], psi: list[Pair], dt: Real) -> list[Pair]:
    """The slopes are added up as they come, which needs the fewest registers."""
    total = rate(psi)
    slopes = total
    for fraction, weight in ((0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
        slopes = rate([y + k * (dt * fraction) for y, k in zip(psi, slopes, strict=True)])
        total = [z + k * weight for z, k in zip(total, slopes, strict=True)]
    return [y + z * (dt * (1 / 6)) for y, z in zip(psi, total, strict=True)]


def exchange(shared: Any, upwards: list[Pair], downwards: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The two points that the thread below sends `upwards`, and the two that the one above sends down."""
    for k, value in enumerate(jax.tree.leaves([upwards, downwards])):
        shared[pl.ds(k * ROW + 1, LANES)] = value
    got = [shared[pl.ds(k * ROW + (0 if k < 4 else 2), LANES)] for k in range(8)]
    return [Pair(*got[:2]), Pair(*got[2:4])], [Pair(*got[4:6]), Pair(*got[6:])]


def with_neighbours(shared: Any, psi: list[Pair]) -> list[Pair]:
    lower, upper = exchange(shared, psi[-2:], psi[:2])
    return [*lower, *psi, *upper]


def walls_first(number: Any, layout: Layout) -> Any:
    """The block to take. Those with walls are the slowest, so the last two start first."""
    return lax.rem(number + np.int32(2 * layout.blocks - 2), np.int32(layout.blocks))


def _body(layout: Layout, grid: Grid, name: str, number: Any, inputs: Any, new: Pair, shared: Any) -> None:
    (numbers, count, lanes, fields, old), block = inputs, walls_first(number, layout)
    start, lane = (block + 1) * LANES, lanes[pl.ds(0, LANES)]
    mine = pl.ds(start, LANES)

    def load(ref: Any, row: int) -> Real:
        before, after = (ref[row, pl.ds(start + side * 2 * HALO, LANES)] for side in (-1, 1))
        return jnp.where(lane < HALO, before, jnp.where(lane < LANES - HALO, ref[row, mine], after))

    def run(has_wall: bool) -> None:
        a, s, dt = (numbers[k] for k in range(3))
        terms = [
            Terms(a, s, **{field: ref[row, mine] for field, ref in fields.items()}) for row in range(WIDTH)
        ]
        column = lane + (block * OWNED - HALO) if has_wall else None

        def step(_: Any, psi: list[Pair]) -> list[Pair]:
            return rk4(
                lambda y: rates(with_neighbours(shared, y), terms, column, layout, grid, name), psi, dt
            )

        psi = [Pair(load(old.re, row), load(old.im, row)) for row in range(WIDTH)]
        for row, value in enumerate(lax.fori_loop(np.int32(0), count[0], step, psi)):
            new.re[row, mine], new.im[row, mine] = value.re, value.im

    if grid.wall:
        lax.cond((block == 0) | (block >= layout.blocks - 2), lambda: run(True), lambda: run(False))
    else:
        run(False)


def advance(terms: Terms, psi: Pair, block: Block, plan: Plan, grid: Grid, name: str) -> Pair:
    layout, dtype = Layout(*grid.points), psi.re.dtype
    arrays = {"potential": terms.potential, "absorption": terms.absorption}
    fields = {field: layout.spread(array) for field, array in arrays.items() if array is not None}
    numbers, lanes = jnp.stack([terms.a, terms.s, block.dt.astype(dtype)]), jnp.arange(LANES, dtype=jnp.int32)
    body = functools.partial(_body, layout, grid, name)

    def launch(stored: Pair, count: Array) -> tuple[Pair, None]:
        inputs = numbers, count, lanes, fields, stored
        stored = mosaic.launch(body, inputs, stored, layout.blocks, (8 * ROW, dtype))
        return stored if grid.wall else stored.map(layout.wrapped), None

    counts = jnp.clip(block.count - np.arange(0, plan.size, KERNEL_STEPS)[:, None], 0, KERNEL_STEPS).astype(
        jnp.int32
    )
    return lax.scan(launch, psi.map(layout.spread), counts, unroll=True)[0].map(layout.gather)
