"""Small runs of the three kernels, by which a card, a release of JAX or a user's map is admitted."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....core.devices.kernels import dot
from ...maps import energy, exact, kicks, linear, walls
from ...maps.state import Momentum, State
from ..program import Program, Routine
from ..turns import Bunch, Job, is_inside, select
from . import kernel
from .adjoint_kernel import pull_back
from .tangent_kernel import push_forward

TURNS = 2


def _with_derivatives(job: Job, of_program: Program) -> tuple[Bunch, State, Any]:
    """The final bunch, its tangent, and the gradient of half the squares of its coordinates."""
    out, history = kernel.advance(job, jnp.int32(TURNS), TURNS + 1)
    assert history is not None
    passage = kernel.Passage(history, job.delta, out.survived)
    tangent, _ = push_forward(job.program, passage, (of_program, job.bunch.z, None), record=False)
    return out, tangent, pull_back(job.program, passage, out.z, None, parameters=True)


def against_xla() -> tuple[Any, Any]:
    """Two routines with roots, a sine, noise and a wall, and two blocks of particles, some to be lost."""
    photons = energy.NoisyRadiation(energy.Radiation(((0, False),)), 1)
    routines = (
        Routine(((exact.drift, (0, 1)), (kicks.MultipoleKick(((1, False), (2, False))), (2, 3)))),
        Routine(((energy.cavity, (0, 1, 2, 3)), (photons, (2, 0, 0, 1, 1)), (walls.ellipse, (2, 2)))),
    )
    table, codes = jnp.array([[2.0, 0.5, 0.3, 4.0], [1e-3, 0.4, 50.0, 0.9]]), jnp.arange(2, dtype=jnp.int32)
    z = State(*jnp.asarray(np.random.default_rng(0).uniform(-0.01, 0.01, (6, 200))))
    alive, limit = jnp.ones(200, jnp.int32), jnp.ones(())
    seeds = jnp.arange(200, dtype=jnp.int32), alive
    program = Program(routines, codes, table, 0 * codes, None, table.size, seeds=seeds, is_one_turn=True)
    job = Job(program, Bunch(z, alive, 0 * alive), jnp.zeros(200), limit)

    def turn(table: Any, carry: tuple[State, Any]) -> tuple[State, Any]:
        (before, alive), z = carry, carry[0]
        for routine, row in zip(routines, table, strict=True):
            z = routine(z, Momentum.of(job.delta), list(row), seeds)
        alive &= is_inside(z, limit)
        return select(alive, z, before), alive

    def plainly(table: Any, z: State) -> tuple[State, Any]:
        return jax.lax.fori_loop(0, TURNS, lambda _, carry: turn(table, carry), (z, alive > 0))

    final, tangent, survivors = jax.jvp(plainly, (table, z), (table, z), has_aux=True)
    out, pushed, pulled = _with_derivatives(job, program)

    found = out.z, out.alive, pushed, dot((pulled.table, pulled.z), (table, z))
    return found, (final, survivors.astype(int), tangent, dot(final, tangent))


def lower(routines: tuple[Routine, ...], coordinates: int, dtype: Any) -> None:
    """Lower, without compiling or running them, the kernels of a drift and these routines."""
    routines = (Routine(((linear.drift, (0,)),)), *routines)
    width = max(routine.width for routine in routines)

    def run() -> Any:
        real, whole = jnp.zeros(1, dtype), jnp.zeros(1, jnp.int32)
        table = jnp.zeros((1, width), dtype)
        lanes = table.T if any(routine.varied for routine in routines) else None
        program = Program(routines, whole, table, whole, lanes, width, seeds=(whole, whole), is_one_turn=True)
        job = Job(program, Bunch(State(*[real] * coordinates), whole, whole), real, real[0])
        return _with_derivatives(job, program)

    jax.jit(run).trace().lower(lowering_platforms=("cuda",))
