"""Parameters that vary from turn to turn: a program, and the entries that each turn replaces in it."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import InputError, nan_where
from ...core.devices.memory import require_memory
from ..lattice.ring import Ring
from ..maps.steps import Scheme
from .program import Program, Pulses, build_program

Values = Mapping[str, Float[Array, " count"]]


def require_separable(ring: Ring, per_particle: Values, per_turn: Values, scheme: Scheme) -> None:
    """Refuse a change of the beam, and any parameter of a map that depends on both particle and turn."""
    for name in filter(_is_of_beam, per_turn):
        raise InputError(
            f"per_turn cannot change {name!r}, since the coordinates refer to the beam's momentum. To "
            "accelerate, ramp the magnets' dk and the RF, and the particles follow in delta."
        )
    if not per_particle:
        return
    (elements, gaps), (others, other_gaps) = (
        ring.affected(list(names)) for names in (per_particle, per_turn)
    )
    shared = [ring.names[index] for index in np.flatnonzero(elements & others)]
    shared += ["a drift"] * bool((gaps & other_gaps).any()) + ["the beam"] * any(
        map(_is_of_beam, per_particle)
    )
    if scheme.timed and _may_move_clock(ring, per_particle) and _may_move_clock(ring, per_turn):
        shared.append("the timing of the RF")
    if shared:
        raise InputError(
            f"per_particle and per_turn can both act on {shared[0]}. Keep one of them, and scan the other "
            "with jax.vmap."
        )


def _is_of_beam(name: str) -> bool:
    return name.lower().partition("->")[0].strip() == "beam"


def _may_move_clock(ring: Ring, values: Values) -> bool:
    """Whether the names reach a cavity, or could be those of lengths, as any variable could."""
    attributes = {name.lower().partition("->")[2].strip() for name in values}
    return bool(
        attributes & {"", "l", "angle"} or (ring.affected(list(values))[0] & ring.layout.is_cavity).any()
    )


def _varied_cells(program: Program) -> tuple[Bool[Array, "stages width"], Int[Array, "stages width"]]:
    """Which entries of the table are read from the lanes instead, and from which of their rows."""
    widths = jnp.array([routine.width * routine.varied for routine in program.routines])[program.codes]
    columns = np.arange(program.table.shape[1], dtype=np.int32)
    return widths[:, None] > columns, program.offsets[:, None] + columns


@functools.partial(jax.jit, static_argnames=("scheme", "dtype"))
def build_pulsed_program(
    ring: Ring, per_particle: Values, per_turn: Values, lowest_delta: Array, scheme: Scheme, dtype: np.dtype
) -> tuple[Program, Int[Array, ""]]:
    """As `build_program`. The parameters of all turns are computed together, like those of particles."""
    ring = ring.set({name: values[0] for name, values in {**per_particle, **per_turn}.items()})
    by_turn, status = build_program(ring, per_turn, lowest_delta, scheme, dtype)
    program, other = build_program(ring, per_particle, lowest_delta, scheme, dtype)
    status = jnp.maximum(status, other)
    if by_turn.lanes is None:
        return program, status
    columns, turns = by_turn.lanes.shape
    job = f"Varying {columns} parameters of the maps over {turns} turns"
    require_memory(job, columns * turns * dtype.itemsize, "track them in several calls", by_turn.lanes)
    of_table, of_lanes = jnp.where(*_varied_cells(by_turn), -1), None
    if program.lanes is not None:
        count = len(program.lanes)
        of_lanes = (
            jnp.full(count, -1).at[jnp.where(*_varied_cells(program), count)].set(of_table, mode="drop")
        )
    pulses = Pulses(by_turn.lanes.T, of_table, of_lanes)
    return nan_where(status != 0, dataclasses.replace(program, pulses=pulses)), status
