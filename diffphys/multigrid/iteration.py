"""The loop over cycles, with its stopping test."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array

from .cycles import Cycle, Level, hierarchy, on_lattice, zeros_like
from .lattice import BLACK, RED, Colours, Field, Lattice, Vector


class Plan(NamedTuple):
    """All that is static in a solve. A derivative may stall at rounding, anywhere up to `acceptable`."""

    cycle: Cycle
    method: str
    max_cycles: int
    rtol: float
    acceptable: float
    platform: str
    mesh: Mesh | None = None


class Progress(NamedTuple):
    cycles: Array
    residual: Array
    history: Array


def iterate(plan: Plan, mirror: bool, source: Field, c: Field | None) -> tuple[Field, Progress]:
    """Cycles until the residual is `rtol` of that of u = 0. The test runs on the device."""
    lattice = Lattice(source.shape, mirror, plan.platform)
    return on_lattice(functools.partial(_iterate, plan), lattice, plan.mesh, source, c)


def _iterate(plan: Plan, lattice: Lattice, source: Field, c: Field | None) -> tuple[Field, Progress]:
    cycle, largest = plan.cycle, lattice.largest(source)
    scale = jnp.where(largest == 0, 1, largest)  # squares would overflow or vanish in some units
    f, diagonal = lattice.stored(
        lambda: (lattice.split(source / scale), None if c is None else lattice.split(c))
    )
    level = Level(lattice, diagonal) if plan.method == "relaxation" else hierarchy(lattice, diagonal)
    u = cycle.nested(level, f) if plan.method == "full" else zeros_like(f)
    initial = lattice.squares(f[RED]).sum() + lattice.squares(f[BLACK]).sum()

    def plain(u: Colours, _: None) -> tuple[Colours, None, Array]:
        new = level.smooth(u, f, cycle.omega, RED, 2) if plan.method == "relaxation" else cycle(level, u, f)
        return new, None, sum(lattice.squares(r).sum() for r in level.residuals(new, f))  # pyright: ignore[reportReturnType]

    def measured(u: Colours, colour: int) -> tuple[Vector, Array]:
        new, residual = level.relaxed_with_residual(u, f, colour, cycle.omega)
        new, squares = lax.optimization_barrier((new, lattice.squares(residual)))
        return new, squares.sum()

    def overlapped(u: Colours, ahead: Vector) -> tuple[Colours, Vector, Array]:
        """Takes the norm in this cycle's last half-sweep and the next one's first, kept as `ahead`."""
        u = cycle(level, (ahead, u[BLACK]), f, inset=1)
        black, black_squares = measured(u, BLACK)
        ahead, red_squares = measured((u[RED], black), RED)
        return (u[RED], black), ahead, red_squares + (1 - cycle.omega) ** 2 * black_squares

    overlap = plan.platform != "cpu" and level.below is not None

    def step(state: tuple) -> tuple:
        u, ahead, progress = state
        u, ahead, squares = (overlapped if overlap else plain)(u, ahead)
        cycles, residual = progress.cycles + 1, jnp.sqrt(squares / initial)
        return u, ahead, Progress(cycles, residual, progress.history.at[cycles].set(residual))

    def unfinished(state: tuple) -> Array:
        progress = state[-1]
        return (progress.residual > plan.rtol) & (progress.cycles < plan.max_cycles)

    residual = jnp.where(largest == 0, 0, largest / scale)  # 1, or NaN for a source that is not finite
    history = jnp.full(plan.max_cycles + 1, jnp.nan, source.dtype).at[0].set(residual)
    ahead = level.relax(u, f, RED, cycle.omega)[RED] if overlap else None
    u, _, progress = lax.while_loop(unfinished, step, (u, ahead, Progress(jnp.int32(0), residual, history)))
    return lattice.join(u) * scale, progress
