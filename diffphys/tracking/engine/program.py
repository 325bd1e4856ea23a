"""One turn as a table: a row of parameters for each stage, and a code that says which routine reads it.

Only the few distinct routines are compiled, so compilation takes as long for ten thousand elements as for
ten, and new strengths are new data. Runs of drifts are added up and done at the start of the next stage.
"""

import collections
import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...core import InputError, nan_where
from ...core.arrays import in_numpy, is_at_hand, jit, placement, run_in_numpy, suits_numpy, xp
from ...core.devices.backends import default_device
from ..lattice.layout import Layout, Numbers
from ..lattice.ring import Ring
from ..lattice.segments import segment_sums
from ..maps.energy import NoisyRadiation
from ..maps.noise import Stream, stream_in_turn
from ..maps.own import OwnMap, Tables, apply
from ..maps.state import Map, Momentum, Real, State
from ..maps.steps import Scheme, Stage, Step
from ..maps.walls import WALLS
from .lowering import LOW_MOMENTUM, Pool, lower, resolution_status
from .timing import path_updates

MAX_BATCH_ENTRIES = 2**24  # bounds the memory that builds per-particle parameters
COMPILATION_SECONDS = 1.5  # of the lowering
RING_SECONDS, ELEMENT_SECONDS = 1e-3, 1e-6  # about what NumPy takes to lower a ring, and for each element

_TAKEN_BY_NUMPY: dict[int, set[int]] = collections.defaultdict(set)
_LOCK = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Routine:
    """The maps of a stage, each with the columns of its parameters.

    Attributes:
        varied: The parameters differ from particle to particle, and are read from `Program.lanes`.
    """

    steps: tuple[tuple[Map, tuple[int, ...]], ...]
    varied: bool = False

    @property
    def width(self) -> int:
        return 1 + max(max(columns) for _, columns in self.steps)

    @property
    def own_maps(self) -> list[OwnMap]:
        return [map for map, _ in self.steps if isinstance(map, OwnMap)]

    def __call__(
        self,
        z: State,
        m: Momentum,
        row: Sequence[Real],
        stream: Stream | None = None,
        *,
        walls: bool = True,
        tables: Tables | None = None,
    ) -> State:
        """Derivatives are taken without `walls`, which do nothing to a survivor."""
        for map, columns in self.steps:
            if map in WALLS and not walls:
                continue
            if z.delta is not None and z.delta is not m.delta:
                m = Momentum.of(z.delta)
            random: list[Any] = [stream] * isinstance(map, NoisyRadiation)
            z = apply(map, z, m, random + [row[column] for column in columns], tables or {})
        return z


class Pulses(NamedTuple):
    """The parameters that vary from turn to turn.

    Attributes:
        of_table, of_lanes: For each entry of a program's table and each row of its lanes, the column of
            `values` that it follows, or −1.
    """

    values: Float[Array, "turns columns"]
    of_table: Int[Array, "stages width"]
    of_lanes: Int[Array, " rows"] | None


class Program(eqx.Module):
    """The stages of one turn.

    Attributes:
        codes: The routine of each stage.
        table: The parameters of each stage.
        offsets: The first row of `lanes` for each stage.
        lanes: The parameters of the varied stages, one after the other, or None if there are none.
        entries: The number of parameters of all stages together.
        exits: For a scheme with `everywhere`, the number of stages up to the exit of each element.
        tables: The arrays that the user's maps read.
        seeds: Of each particle's random numbers, for a run or, if `is_one_turn`, for this turn.
        pulses: What `in_turn` changes in the table and the lanes.
    """

    routines: tuple[Routine, ...] = eqx.field(static=True)
    codes: Int[Array, " stages"]
    table: Float[Array, "stages width"]
    offsets: Int[Array, " stages"]
    lanes: Float[Array, "rows particles"] | None
    entries: int = eqx.field(static=True, default=0)
    exits: Int[Array, " elements"] | None = None
    tables: dict[str, Real] = eqx.field(default_factory=dict)
    seeds: Stream | None = None
    pulses: Pulses | None = None
    is_one_turn: bool = eqx.field(static=True, default=False)

    @property
    def changes(self) -> bool:
        """Whether the turns differ, so that each must be taken from `in_turn`."""
        return not self.is_one_turn and (self.seeds is not None or self.pulses is not None)

    def in_turn(self, turn: Int[Array, ""]) -> "Program":
        """The program of the turn with this number, from 0."""
        table, lanes, seeds = self.table, self.lanes, self.seeds and stream_in_turn(self.seeds, turn)
        if self.pulses is not None:
            (values, of_table, of_lanes), now = self.pulses, self.pulses.values[turn]
            table = xp.where(of_table < 0, table, now[of_table])
            if lanes is not None and of_lanes is not None:  # they hold the first turn's values
                lanes = lanes + xp.where(of_lanes < 0, 0, (now - values[0])[of_lanes])[:, None]
        return dataclasses.replace(self, table=table, lanes=lanes, seeds=seeds, pulses=None, is_one_turn=True)

    @property
    def per_particle(self) -> tuple[Array | None, Stream | None]:
        """The arrays whose last axis counts the particles."""
        return self.lanes, self.seeds

    def with_particles(self, per_particle: Any) -> "Program":
        lanes, seeds = per_particle
        is_same = lanes is self.lanes and seeds is self.seeds
        return self if is_same else dataclasses.replace(self, lanes=lanes, seeds=seeds)

    def run(
        self, routine: Routine, z: State, m: Momentum, row: Real, offset: Int[Array, ""], walls: bool = True
    ) -> State:
        """One stage, with its `row` of the table or, if it is varied, the lanes from `offset` on."""
        if routine.varied and self.lanes is not None:
            row = lax.dynamic_slice_in_dim(self.lanes, offset, routine.width)
        parameters = [row[column] for column in range(routine.width)]
        return routine(z, m, parameters, self.seeds, walls=walls, tables=self.tables)


_Located = tuple[Map, tuple[int, ...]]
"""A step, with the start of each of its parameters in a `Pool`."""


class _Schedule(NamedTuple):
    routines: tuple[Routine, ...]
    codes: Int[np.ndarray, " stages"]
    slots: Int[np.ndarray, "stages width"]
    values: Float[Array, " slots"]
    status: Int[Array, ""]
    overload: Float[Array, ""]
    exits: Int[np.ndarray, " elements"]


def _peel(stages: list[Stage], drift: Map | None) -> tuple[list[Step], list[Stage], list[Step]]:
    """The drifts before an element's first other map, the stages between, and the drifts after."""
    stages, before, after = [list(stage) for stage in stages], [], []
    for end, taken in ((0, before), (-1, after)):
        while stages and stages[end][end].map is drift:
            taken.append(stages[end].pop(end))
            if not stages[end]:
                stages.pop(end)
    return before, stages, after


def _schedule(ring: Ring, values: Mapping[str, Real], scheme: Scheme, lowest_delta: Real) -> _Schedule:
    """The stages of the ring with these `values`. Those that they can reach are marked as varied."""
    ring = ring.set(values) if values else ring
    varied, varied_gap = np.zeros(len(ring), bool), np.zeros(len(ring) + 1, bool)
    if values:
        varied, varied_gap = ring.affected(list(values))
        # The clock depends on every length and frequency, and radiation on the beam.
        of_beam = any(name.strip().lower().startswith("beam") for name in values)
        varied = varied | path_updates(ring, scheme) | (scheme.radiation and of_beam)
    lowered, has_gap = lower(ring, scheme), ring.layout.has_gap
    n, pool = len(varied), Pool()
    mergeable = None if scheme.everywhere else scheme.drift
    peeled = [(group.elements, *_peel(group.stages, mergeable)) for group in lowered.groups]
    counts = np.zeros(n, int)
    for elements, _, stages, _ in peeled:
        counts[elements] = len(stages)
    # Run k of drifts leads into the k-th element that is more than a drift. The last run ends the turn.
    run = np.concatenate([[0], np.cumsum(counts > 0)])
    gap = lowered.attributes["gap"][has_gap]
    drifts = [(run[has_gap], varied_gap[has_gap], scheme.drift_step(gap).parameters)]
    for elements, before, _, after in peeled:
        drifts += [(run[elements], varied[elements], step.parameters) for step in before]
        drifts += [(run[elements + 1], varied[elements], step.parameters) for step in after]
    runs, flags, lengths = zip(*drifts, strict=True)
    runs = np.concatenate(runs)
    varied_run = np.bincount(runs, np.concatenate(flags), run[-1] + 1) > 0
    merged = [segment_sums(xp.concatenate(part), runs, run[-1] + 1) for part in zip(*lengths, strict=True)]
    ((lead,),) = _located([[Step(scheme.drift, *merged)]], pool)
    groups = tuple((elements.tobytes(), _located(stages, pool)) for elements, _, stages, _ in peeled)
    arrays = (array.tobytes() for array in (counts, run, varied, varied_run))
    routines, codes, slots, exits = _arrange(lead, groups, *arrays)
    numbers = pool.values()
    status = lowered.status(numbers, lowest_delta)
    return _Schedule(routines, codes, slots, numbers, status, lowered.overload, exits)


def _located(stages: list[Stage], pool: Pool) -> tuple[tuple[_Located, ...], ...]:
    return tuple(
        tuple((step.map, tuple(map(pool.start, step.parameters))) for step in stage) for stage in stages
    )


@functools.lru_cache(maxsize=16)
def _arrange(
    lead: _Located, groups: tuple[tuple[bytes, tuple], ...], *arrays: bytes
) -> tuple[tuple[Routine, ...], np.ndarray, np.ndarray, np.ndarray]:
    """The routines, codes, slots and exits of a `_Schedule`. New strengths leave them as they are.

    Args:
        lead: The step of the runs of drifts.
        groups: The indices of the elements of each, and its stages. Arrays come as bytes, for the cache.
        arrays: The number of stages of each element, the run that leads into it, and which elements and
            which runs are varied.
    """
    counts, run, varied, varied_run = map(np.frombuffer, arrays, (int, int, bool, bool))
    members = [(np.frombuffer(elements, int), stages) for elements, stages in groups]
    first_stage = np.append(0, np.cumsum(counts))
    lead_slots = np.arange(len(varied_run))[:, None] + lead[1]
    drift = (lead[0], tuple(range(len(lead[1]))))

    routines: dict[Routine, int] = {}
    blocks: list[tuple[np.ndarray, int, np.ndarray]] = []

    def place(steps: tuple, rows: np.ndarray, slots: np.ndarray, flags: np.ndarray) -> None:
        for flag in np.unique(flags).tolist():
            code = routines.setdefault(Routine(steps, flag), len(routines))
            blocks.append((rows[flags == flag], code, slots[flags == flag]))

    for elements, stages in members:
        for index, stage in enumerate(stages):
            starts = list(dict.fromkeys(start for _, own in stage for start in own))
            column = {start: i for i, start in enumerate(starts, 0 if index else len(lead[1]))}
            steps = tuple((map, tuple(column[start] for start in own)) for map, own in stage)
            slots, flags = np.arange(len(elements))[:, None] + starts, varied[elements]
            if index == 0:
                steps, slots = (drift, *steps), np.hstack([lead_slots[run[elements]], slots])
                flags = flags | varied_run[run[elements]]
            place(steps, first_stage[elements] + index, slots, flags)
    place((drift,), first_stage[-1:], lead_slots[-1:], varied_run[-1:])

    codes = np.zeros(first_stage[-1] + 1, np.int32)
    table = np.full((len(codes), max(routine.width for routine in routines)), Pool.zero, np.int32)
    for rows, code, slots in blocks:
        codes[rows], table[rows, : slots.shape[1]] = code, slots
    return tuple(routines), codes, table, np.append(first_stage[1:-1], len(codes))


def _require_sixth_dimension(ring: Ring, routines: tuple[Routine, ...], scheme: Scheme) -> None:
    """Refuse a longitudinal map at a fixed momentum, and `cavities` with nothing that could be one."""
    longitudinal = [map for routine in routines for map in routine.own_maps if map.traits.is_longitudinal]
    if longitudinal and not scheme.changes_energy:
        raise InputError(
            f"{longitudinal[0].label} changes delta or depends on path, but this call holds the momentum "
            "fixed. Track with Tracker(cavities=True), or take the element out with ring.remove."
        )
    if scheme.cavities and not longitudinal and not ring.layout.is_cavity.any():
        raise InputError(
            "The ring has no cavity. Add one, as in "
            'ring.insert(tracking.RFCavity("rf", volt=3, lag=0.5, harmon=448), 0).'
        )


def build_program(
    ring: Ring,
    per_particle: Mapping[str, Float[Array, " particles"]],
    lowest_delta: Float[Array, ""],
    scheme: Scheme,
    dtype: np.dtype,
) -> tuple[Program, Int[Array, ""]]:
    """The program of one turn, and a status. Parameters are computed in float64 and rounded once."""
    is_plain = not (in_numpy() or per_particle or ring.layout.own_kinds or ring.is_stack) and is_at_hand(ring)
    if not is_plain or not _is_for_numpy(*(problem := (ring.layout, ring.numbers.as_bytes(), scheme, dtype))):
        return _assemble(ring, per_particle, lowest_delta, scheme, dtype)[:2]
    is_ordinary = suits_numpy(lowest_delta) and float(lowest_delta) >= LOW_MOMENTUM - 1
    if is_ordinary and jax.sharding.get_abstract_mesh().empty:
        return _placed(problem, placement(ring, lowest_delta), default_device())
    lowered, where = _from_numpy(*problem), placement(ring)
    return _down_to(lowest_delta, *(lowered if where is None else jax.device_put(lowered, where)))


def _is_for_numpy(layout: Layout, numbers: tuple[bytes, ...], scheme: Scheme, dtype: np.dtype) -> bool:
    """Whether these are among the first numbers of the layout, of which NumPy takes a compilation's worth.

    Compiled code rounds otherwise, which alters chaotic tracks. So a ring is always lowered as it first was,
    and rings are counted and not timed, so that each run of a script makes the same choices.
    """
    with _LOCK:
        taken = _TAKEN_BY_NUMPY[hash((layout, scheme, dtype))]
        if len(taken) * (RING_SECONDS + ELEMENT_SECONDS * len(layout)) < COMPILATION_SECONDS:
            taken.add(hash(numbers))
        return hash(numbers) in taken


@functools.lru_cache(maxsize=4)
def _from_numpy(layout: Layout, numbers: tuple[bytes, ...], scheme: Scheme, dtype: np.dtype) -> Any:
    def assemble() -> Any:
        ring = Ring.from_numbers(layout, Numbers(*map(np.frombuffer, numbers)), {}, check=False)
        return _assemble(ring, {}, 0.0, scheme, dtype)

    return run_in_numpy(assemble)


@functools.lru_cache(maxsize=4)
def _placed(problem: tuple, where: Any, default: Any) -> tuple[Program, Int[Array, ""]]:
    """The program on its devices. If `where` is None, that is the `default` one."""
    return jax.device_put(_from_numpy(*problem)[:2], where)


@jax.jit
def _down_to(delta: Real, program: Program, status: Array, overload: Real) -> tuple[Program, Int[Array, ""]]:
    """The program and its status for particles with as little momentum as this."""
    status = xp.where(status != 0, status, resolution_status(overload, delta)).astype(xp.int32)
    return dataclasses.replace(program, table=nan_where(status != 0, program.table)), status


@functools.partial(jit, static_argnames=("scheme", "dtype"))
def _assemble(
    ring: Ring,
    per_particle: Mapping[str, Float[Array, " particles"]],
    lowest_delta: Any,
    scheme: Scheme,
    dtype: np.dtype,
) -> tuple[Program, Int[Array, ""], Float[Array, ""]]:
    """The program, its status and the `overload` of its steps."""
    first = {name: values[0] for name, values in per_particle.items()}
    shared = _schedule(ring, first, scheme, lowest_delta)
    _require_sixth_dimension(ring, shared.routines, scheme)
    widths = np.array([routine.width * routine.varied for routine in shared.routines])[shared.codes]
    lanes, status = None, shared.status
    if widths.any():
        slots = shared.slots[np.arange(shared.slots.shape[1]) < widths[:, None]]

        def own_parameters(values: Mapping[str, Real]) -> tuple[Real, Array]:
            own = _schedule(ring, values, scheme, lowest_delta)
            return own.values[slots].astype(dtype), own.status

        batch = max(1, MAX_BATCH_ENTRIES // (shared.values.size + 32 * len(ring)))
        lanes, statuses = lax.map(own_parameters, per_particle, batch_size=batch)
        lanes, status = lanes.T, statuses.max()
    offsets = xp.asarray(np.cumsum(widths) - widths, xp.int32)
    table, lanes = nan_where(status != 0, (shared.values[shared.slots].astype(dtype), lanes))
    entries = int(np.array([routine.width for routine in shared.routines])[shared.codes].sum())
    exits = xp.asarray(shared.exits, xp.int32) if scheme.everywhere else None
    tables = {key: array.astype(dtype) for key, array in ring.tables.items()}
    codes = xp.asarray(shared.codes)
    return (
        Program(shared.routines, codes, table, offsets, lanes, entries, exits, tables),
        status,
        shared.overload,
    )
