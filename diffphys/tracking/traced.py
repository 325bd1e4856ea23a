"""Tracking as one JAX computation: under `jit`, `vmap` and differentiation, or with every turn recorded.

Values come from the chosen back end and derivatives from the XLA form of the same program. Each turn is
first tracked to see who survives it, and then differentiated for those particles alone.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core import checkpointed_scan
from ..core.backends import Backend
from . import xla
from .backends import advance
from .maps.state import Real, State
from .program import Program
from .turns import Bunch, select


def _bunch_tangent(bunch: Bunch, z: State) -> Bunch:
    """The tangent of the coordinates, with zeros for those that have none and for the counters."""
    none: Any = np.zeros(bunch.alive.shape, jax.dtypes.float0)
    return Bunch(State(*(jnp.zeros_like(bunch.z.x) if t is None else t for t in z[:4])), none, none)


@eqx.filter_custom_jvp
def _turn(program: Program, bunch: Bunch, delta: Real, limit: Real, *, backend: Backend) -> Bunch:
    return advance(program, bunch, delta, limit, np.int32(1), backend)


@_turn.def_jvp
def _turn_jvp(primals: Any, tangents: Any, *, backend: Backend) -> tuple[Bunch, Bunch]:
    out = _turn(*primals, backend=backend)

    @jax.checkpoint
    def survivors_turn(program: Program, bunch: Bunch, delta: Real, active: Array) -> State:
        return select(active, xla.one_pass(program, bunch.z, delta, active), bunch.z)

    _, tangent = eqx.filter_jvp(survivors_turn, (*primals[:3], out.alive > 0), (*tangents[:3], None))
    return out, _bunch_tangent(out, tangent)


def _turn_by_turn(
    program: Program, bunch: Bunch, delta: Real, limit: Real, *, turns: int, backend: Backend, record: bool
) -> tuple[Bunch, State | None]:
    def turn(bunch: Bunch, _: None) -> tuple[Bunch, State | None]:
        bunch = _turn(program, bunch, delta, limit, backend=backend)
        missing = State(*[jnp.full_like(delta, jnp.nan)] * 4)
        return bunch, select(bunch.alive > 0, bunch.z, missing) if record else None

    return checkpointed_scan(turn, bunch, None, turns)


@eqx.filter_custom_jvp
def _all_turns(
    program: Program, bunch: Bunch, delta: Real, limit: Real, *, turns: int, backend: Backend
) -> Bunch:
    return advance(program, bunch, delta, limit, np.int32(turns), backend)


@_all_turns.def_jvp
def _all_turns_jvp(primals: Any, tangents: Any, *, turns: int, backend: Backend) -> tuple[Bunch, Bunch]:
    def stepwise(*arguments: Any) -> Bunch:
        return _turn_by_turn(*arguments, turns=turns, backend=backend, record=False)[0]

    out, tangent = eqx.filter_jvp(stepwise, primals, tangents)
    return out, _bunch_tangent(out, tangent.z)


@functools.partial(jax.jit, static_argnames=("turns", "backend", "record"))
def run_traced(
    program: Program,
    bunch: Bunch,
    delta: Float[Array, " particles"],
    limit: Float[Array, ""],
    turns: int,
    backend: Backend,
    record: bool,
) -> tuple[Bunch, State | None]:
    """The final bunch and, with `record`, the coordinates at the start and after each turn."""
    if not record:
        return _all_turns(program, bunch, delta, limit, turns=turns, backend=backend), None
    out, history = _turn_by_turn(program, bunch, delta, limit, turns=turns, backend=backend, record=True)
    return out, jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest]), bunch.z, history)
