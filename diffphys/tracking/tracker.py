"""The tracker: numerical choices, and the way from a ring and particles to tracks."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from ..core import (
    AbstractResult,
    InputError,
    as_float,
    as_key,
    common_shape,
    is_traced,
    nan_where,
    require_choice,
    require_count,
    require_dtype,
)
from ..core.arguments import is_staging
from ..core.arrays import stacked, without_compiling
from ..core.devices.backends import device_of
from ..core.devices.kernels import BACKENDS, choose_backend
from ..core.devices.memory import require_memory
from ..core.devices.meshes import MeshLike, as_mesh, mesh_field, placed
from ..core.io.checkpoints import Checkpoint, checkpointing, require_one_process, require_untraced
from ..core.io.files import FilePath
from ..core.io.fingerprints import settings
from ..core.status import Tree
from .engine.backends import kernel_requirements
from .engine.eager import run_eager, run_recorded
from .engine.program import Program, build_program
from .engine.pulses import build_pulsed_program, require_separable
from .engine.timing import require_longitudinal
from .engine.traced import run_traced
from .engine.turns import Bunch, Job, filled, select
from .lattice.chamber import warn_of_unused_jaws
from .lattice.ring import Ring, require_ring
from .lattice.validity import check_maps
from .maps.noise import Stream
from .maps.slicing import SLICINGS
from .maps.state import State
from .maps.steps import FRINGES, MODELS, Scheme
from .particles import COORDINATES, Particles, Tracks, as_particles

MAX_SLICES = 1000
DEFAULT_LIMIT = 1.0  # m, as in pyAT and Xsuite
WIDER = 1e3  # a runaway passes this multiple of the limit a turn or two after the limit itself
FEW_MACHINES = 200  # NumPy finds the closed orbits of so many in the time that a GPU takes to compile that

Result = TypeVar("Result", bound=AbstractResult)


class Built(eqx.Module):
    """A ring as a tracker runs it: its program, the status of that, and the scheme that it follows."""

    program: Program
    status: Int[Array, ""]
    scheme: Scheme = eqx.field(static=True)


class Variation(NamedTuple):
    """What differs from track to track, and from turn to turn. `key` is that of the photons."""

    per_particle: Mapping[str, Array] = {}
    per_turn: Mapping[str, Array] = {}
    key: Array | None = None


class Tracker(eqx.Module):
    """Symplectic tracking. Without `cavities` and `radiation`, each particle keeps its momentum.

    Args:
        model: "exact" keeps the square root of the Hamiltonian, the curved frame and the full pole faces, as
            PTC does with `exact=true`. "expanded" is PTC's `exact=false`. "matrix" has the same Hamiltonian
            with linear pole faces and plain thin kicks for sextupoles (Canals Codina 2021).
        fringe: How the finite extent of a dipole's fringe field (FINT·HGAP) scales with momentum in the exact
            model: as 1/P ("physical") or as P ("ptc", to compare with PTC).
        slices: Slices per nonlinear magnet. The default is 1 with "gauss" slicing, and otherwise 5.
        slicing: "gauss" (several kicks a slice, fourth order or better), or one kick a slice, spaced as
            "teapot" or "simple". The default is "teapot" for the matrix model and otherwise "gauss".
        cavities: RF cavities change the energy. Otherwise they are drifts.
        radiation: Particles lose the mean energy of their synchrotron radiation in every magnet. A call
            adds its quantum excitation with `excitation=key`.
        apertures: Particles are lost at the physical apertures, at both ends of the elements that have one.
        limit: A particle is lost when |x| or |y| is not below this, in m, at the end of a turn.
            The default only ends the tracks of runaways.
        dtype: float64 or float32. Optics are always computed in float64.
        backend: "kernel" (NVIDIA GPUs), "xla" (any device), or "auto" for the first that can run.
        throw: Whether a failure raises `SolverError` when the values are concrete.
        mesh: Devices over which to spread the particles: a `jax.sharding.Mesh`, or a list.
    """

    model: str = eqx.field(static=True)
    fringe: str = eqx.field(static=True)
    slices: int = eqx.field(static=True)
    slicing: str = eqx.field(static=True)
    limit: float = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    backend: str = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    cavities: bool = eqx.field(static=True)
    radiation: bool = eqx.field(static=True)
    apertures: bool = eqx.field(static=True)
    mesh: Mesh | None = mesh_field()

    def __init__(
        self,
        model: str = "exact",
        fringe: str = "physical",
        *,
        slices: int | None = None,
        slicing: str | None = None,
        cavities: bool = False,
        radiation: bool = False,
        apertures: bool = False,
        limit: float = DEFAULT_LIMIT,
        dtype: DTypeLike = "float64",
        backend: str = "auto",
        throw: bool = True,
        mesh: MeshLike = None,
    ) -> None:
        if slicing is None:
            slicing = "teapot" if model == "matrix" else "gauss"
        if slices is None:
            slices = 1 if slicing == "gauss" else 5
        require_choice("model", model, MODELS)
        require_choice("fringe", fringe, FRINGES)
        require_choice("slicing", slicing, SLICINGS)
        require_choice("backend", backend, BACKENDS)
        require_dtype(dtype)
        if is_traced(limit) or as_float("limit", limit).shape != () or not limit > 0:
            raise InputError(f"limit must be one positive number of metres, not traced; it is {limit!r}.")
        for name, flag in {"cavities": cavities, "radiation": radiation, "apertures": apertures}.items():
            if not isinstance(flag, bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {flag!r}.")
            setattr(self, name, bool(flag))
        self.model, self.fringe, self.slicing = model, fringe, slicing
        self.slices = require_count("slices", slices, 1, MAX_SLICES)
        self.limit, self.dtype, self.backend, self.throw = float(limit), np.dtype(dtype), backend, throw
        self.mesh = as_mesh(mesh)

    @property
    def scheme(self) -> Scheme:
        """The maps of the transverse motion at a fixed momentum."""
        return Scheme(self.model, self.fringe, self.slices, self.slicing)

    def scheme_for(
        self, ring: Ring, timed: bool = False, everywhere: bool = False, excited: bool = False
    ) -> Scheme:
        """All the maps, if the ring has what they need."""
        flags = {"cavities": self.cavities, "radiation": self.radiation, "apertures": self.apertures}
        timed = timed or self.cavities or self.radiation
        scheme = dataclasses.replace(
            self.scheme, **flags, timed=timed, everywhere=everywhere, excitation=excited
        )
        require_longitudinal(ring, scheme)
        if scheme.changes_energy and ring.layout.own_kinds and not is_traced(ring):
            check_maps(ring.layout, ring.attributes(), ring.tables, six_dimensional=True)
        if scheme.apertures:
            warn_of_unused_jaws(ring)
        return scheme

    def with_options(self, **changes: Any) -> "Tracker":
        """A copy with some of the constructor's arguments changed."""
        return dataclasses.replace(self, **changes)

    def for_each_ring(
        self,
        function: Callable[..., Tree],
        rings: Ring,
        *own: Any,
        one_by_one: bool = False,
        stack: Callable[[list[Tree]], Tree] = without_compiling(stacked),  # noqa: B008
    ) -> Tree:
        """`function(ring, *own)` for each of a stack of rings, along a new first axis, which `own` has too.

        A CPU takes concrete rings one by one, since it can then drop the particles that are lost. A run with
        a checkpoint asks for that on any device, as does one that NumPy computes. `stack` joins the results.
        """
        if is_traced(rings, own) or is_staging() or not (one_by_one or _on_cpu(rings, self.mesh)):
            return jax.vmap(function)(rings, *own)
        members = (member((rings, *own), index=i) for i in range(len(rings.numbers.values)))
        return stack([function(*each) for each in members])

    def map_over_rings(
        self, solve: Callable[..., Result], rings: Ring, *own: Any, one_by_one: bool = False
    ) -> Result:
        """`for_each_ring` for `solve(ring, tracker, *own)`. Failures raise at the end, if at all."""
        quiet = self.with_options(throw=False)
        result = self.for_each_ring(
            lambda ring, *own: solve(ring, quiet, *own), rings, *own, one_by_one=one_by_one
        )
        return result.check() if self.throw else result

    def map_prepared(
        self,
        prepare: Callable[[Ring, "Tracker"], Any],
        solve: Callable[[Any, "Tracker"], Result],
        rings: Ring,
    ) -> Result:
        """`map_over_rings` for `solve` of what `prepare` makes of each ring.

        For a GPU, a few concrete rings are prepared one by one, so that NumPy can do it, and solved together.
        """
        count, quiet = len(rings.numbers.values), self.with_options(throw=False)
        if is_traced(rings) or is_staging() or count > FEW_MACHINES or _on_cpu(rings, self.mesh):
            return self.map_over_rings(lambda ring, one: solve(prepare(ring, one), one), rings)
        members = [prepare(member(rings, index=i), quiet) for i in range(count)]
        is_own = jax.tree.map(_is_own, members[0], is_leaf=lambda x: isinstance(x, Program))
        own = without_compiling(stacked)([eqx.filter(each, is_own) for each in members])
        shared = eqx.filter(members[0], is_own, inverse=True)
        result = jax.vmap(lambda own: solve(eqx.combine(own, shared), quiet))(own)
        return result.check() if self.throw else result

    def require_memory_for(self, ring: Ring, count: int, recorded: int, inputs: Any) -> None:
        """Refuse to track `count` particles with so many `recorded` turns if they cannot fit in memory."""
        # Four coordinates as tracked and five as returned. Of these, `jit` may keep only one.
        machines = len(ring.numbers.values) if ring.is_stack else 1
        arrays = 1 if is_traced(ring, inputs) or is_staging() else 9
        job = f"Tracking {machines * count} particles" + f" with {recorded} recorded turns" * bool(recorded)
        remedy = "track fewer at a time" + (", or without turn_by_turn" if recorded else "")
        needed = arrays * self.dtype.itemsize * machines * count * (recorded + 1)
        require_memory(job, needed, remedy, ring, inputs, mesh=self.mesh)

    def problem(self, ring: Ring, turns: Any, **start: Any) -> dict[str, Any]:
        """All that decides the tracks, for a checkpoint. `start` describes the particles."""
        require_one_process(self.mesh)
        own = *ring.tables.items(), *ring.layout.current_code().values()
        return {
            "ring": (ring.layout.digest, ring.numbers, *own),
            "particles": [(jax.tree_util.keystr(path), x) for path, x in jax.tree.leaves_with_path(start)],
            "number of turns": require_count("turns", turns),
            "tracker": settings(self),
        }

    def __call__(
        self,
        ring: Ring,
        particles: Particles,
        turns: int = 1,
        *,
        per_particle: Mapping[str, ArrayLike] | None = None,
        per_turn: Mapping[str, ArrayLike] | None = None,
        excitation: Any = None,
        turn_by_turn: bool = False,
        progress: bool = False,
        checkpoint: FilePath | Checkpoint | None = None,
    ) -> Tracks:
        """Track `particles` round `ring`, or round each of a stack of rings, which adds a first axis.

        Args:
            ring: One ring, or a stack of them.
            particles: Where they start, in any shape.
            turns: A Python integer.
            per_particle: Values that differ from track to track, under any names that `ring.set` takes.
                They broadcast with the particles.
            per_turn: Values under such names, with one for each turn.
            excitation: A JAX random key, or an integer to make one from, which adds quantum excitation to
                the tracker's radiation. A run that continues another needs a new key. Each machine of a
                stack has its own photons.
            turn_by_turn: Also return the coordinates after each turn. Otherwise memory does not depend on
                the number of turns.
            progress: Show a progress bar, if the values are concrete and no turns are recorded.
            checkpoint: A file in which the run keeps its state. The same call goes on from there.
        """
        require_ring(ring)
        turns = require_count("turns", turns)
        varied = _varied("per_particle", per_particle)
        variation = Variation(varied, _per_turn(per_turn, turns), photon_key(self, excitation))
        shape = shape_of_bunch(particles, {f"per_particle[{name!r}]": v for name, v in varied.items()})
        self.require_memory_for(ring, math.prod(shape), turns if turn_by_turn else 0, (particles, variation))
        require_untraced(checkpoint, ring, particles, variation)

        def problem() -> dict[str, Any]:
            parts = self.problem(ring, turns, particles=particles, per_particle=varied)
            if variation.per_turn or variation.key is not None:
                parts["values per turn"] = dict(variation.per_turn)
                parts["key"] = None if variation.key is None else jax.random.key_data(variation.key)
            return parts | {"choice of turn_by_turn": bool(turn_by_turn)}

        with checkpointing(checkpoint, problem) as opened:
            return self._track(ring, particles, turns, variation, shape, turn_by_turn, progress, opened)

    def _track(
        self,
        ring: Ring,
        particles: Particles,
        turns: int,
        variation: Variation,
        shape: tuple[int, ...],
        record: bool,
        progress: bool,
        checkpoint: Checkpoint,
    ) -> Tracks:
        if ring.is_stack:

            def track(ring: Ring, tracker: Tracker, index: Array) -> Tracks:
                own = variation._replace(key=key_of_machine(variation.key, index))
                return tracker._track(ring, particles, turns, own, shape, record, progress, checkpoint)

            indices = np.arange(len(ring.numbers.values))
            return self.map_over_rings(track, ring, indices, one_by_one=checkpoint.path is not None)
        scheme = self.scheme_for(ring, timed=particles.path is not None, excited=variation.key is not None)
        ring, particles, (varied, per_turn, key) = placed(self.mesh, (ring, particles, variation))
        varied = {name: jnp.broadcast_to(values, shape).ravel() for name, values in varied.items()}
        bunch, delta, lowest = inject(particles, shape, scheme, self.dtype)
        ring = _divided_for(_divided_for(ring, varied), per_turn)
        if per_turn:
            require_separable(ring, varied, per_turn, scheme)
            program, status = build_pulsed_program(ring, varied, per_turn, lowest, scheme, self.dtype)
        else:
            program, status = build_program(ring, varied, lowest, scheme, self.dtype)
        if key is not None:
            program = dataclasses.replace(program, seeds=seeds_of(key, delta.size))
        return self._run(
            Built(program, status, scheme), bunch, delta, turns, shape, record, progress, checkpoint
        )

    def run_built(self, built: Built, particles: Particles, turns: int, progress: bool = False) -> Tracks:
        """Track through a ring that is built already, with no checks of the particles."""
        built, particles = placed(self.mesh, (built, particles))
        bunch, delta, _ = inject(particles, particles.shape, built.scheme, self.dtype)
        return self._run(built, bunch, delta, turns, particles.shape, False, progress, Checkpoint())

    def _run(
        self,
        built: Built,
        bunch: Bunch,
        delta: Array,
        turns: int,
        shape: tuple[int, ...],
        record: bool,
        progress: bool,
        checkpoint: Checkpoint,
    ) -> Tracks:
        program, status = built.program, built.status
        device = device_of(program.table, self.mesh)
        backend = choose_backend(self.backend, device, *kernel_requirements(program, bunch.z))
        job = Job(program, bunch, delta, np.asarray(self.limit, self.dtype))  # pyright: ignore[reportArgumentType]
        if is_traced(job):
            bunch, history = run_traced(job, turns, backend, record, self.mesh)
        elif record and checkpoint.path is None:
            bunch, history = run_recorded(job, turns, backend, self.mesh)
        else:
            bunch, history = run_eager(job, turns, backend, progress, record, checkpoint, self.mesh)
        final, alive, survived, history = _extract(bunch, history, delta, status, shape)
        tracks = Tracks(
            particles=final,
            alive=alive,
            turns_survived=survived,
            history=history,
            status=status,
            turns=turns,
            backend=backend.name,
        )
        return tracks.check() if self.throw else tracks


@without_compiling
def member(stack: Tree, index: int) -> Tree:
    """One machine of a stack of rings, or of anything else that has their first axis."""
    return jax.tree.map(lambda x: x[index], stack)


def _on_cpu(rings: Ring, mesh: Mesh | None) -> bool:
    return device_of(rings.numbers.values, mesh).platform == "cpu"


def _is_own(part: Any) -> Any:
    """What differs between the machines of a stack. The order of the stages does not, and must not branch."""
    return jax.tree.map(eqx.is_inexact_array, part) if isinstance(part, Program) else True


def photon_key(tracker: Tracker, excitation: Any) -> Array | None:
    if excitation is None or excitation is False:
        return None
    if isinstance(excitation, bool | np.bool_):
        raise InputError("excitation takes the key of its random numbers, as in excitation=0.")
    if not tracker.radiation:
        raise InputError("Quantum excitation is a part of the radiation: use Tracker(radiation=True).")
    return as_key(excitation)


def key_of_machine(key: Array | None, index: Array) -> Array | None:
    """The machines of a stack have photons of their own."""
    return None if key is None else jax.random.fold_in(key, index)


@functools.partial(jax.jit, static_argnames="count")
def seeds_of(key: Array, count: int) -> Stream:
    """Two words for each particle, which depend on its place in the bunch and not on the `count`."""
    words = jax.vmap(lambda i: jax.random.bits(jax.random.fold_in(key, i), (2,), jnp.uint32))(
        jnp.arange(count)
    )
    first, second = words.view(jnp.int32).T
    return first, second


def beyond_limit(tracker: Tracker, ring: Ring | Built, tracks: Tracks, record: bool = False) -> Tracks:
    """The lost particles of `tracks`, tracked for as many turns again with a far wider `limit`.

    Those that survive were lost to the limit alone, and not to the dynamics or a wall. The others go within
    a few turns, so this costs little. `record` is that of the first run, whose compiled code is then reused.
    """
    ring, tracks = jax.lax.stop_gradient((ring, tracks)) if is_traced(ring, tracks) else (ring, tracks)
    wide = tracker.with_options(limit=WIDER * tracker.limit, throw=False)
    lost, shape = _only_lost(tracks), tracks.alive.shape
    if isinstance(ring, Built):
        return wide.run_built(ring, lost, tracks.turns)
    return wide._track(ring, lost, tracks.turns, Variation(), shape, record, False, Checkpoint())


@jax.jit
def _only_lost(tracks: Tracks) -> Particles:
    return jax.tree.map(lambda q: jnp.where(tracks.alive, jnp.nan, q).astype(float), tracks.particles)


def limit_note(cut_by_limit: Array | None) -> str:
    """What the summary of a scan says if the tracker's limit lost particles that are otherwise stable."""
    count = 0 if cut_by_limit is None else np.count_nonzero(cut_by_limit)
    return f"\n  the tracker's limit sets the border at {count} points: raise Tracker(limit=)" * bool(count)


def warn_of_default_limit(tracker: Tracker, cut_by_limit: Array) -> None:
    """Warn if a limit that the caller never chose has set a border."""
    if tracker.limit == DEFAULT_LIMIT and not is_traced(cut_by_limit) and np.asarray(cut_by_limit).any():
        warnings.warn(
            f"Stable particles reach {DEFAULT_LIMIT:g} m and count as lost, so the tracker's limit sets a "
            "border of this scan. Check that lengths are in m, or raise Tracker(limit=).",
            stacklevel=3,
        )


def tracker_or_default(tracker: Any) -> Tracker:
    if tracker is not None and not isinstance(tracker, Tracker):
        raise InputError(f"tracker must be a tracking.Tracker(model=...), not {tracker!r}.")
    return tracker or Tracker()


def _varied(argument: str, values: Any) -> dict[str, Array]:
    if not isinstance(values, Mapping | None):
        raise InputError(f"{argument} must be a dict such as {{'qf->k1': array}}, not {values!r}.")
    return {name: as_float(f"{argument}[{name!r}]", v) for name, v in (values or {}).items()}


def _per_turn(given: Any, turns: int) -> dict[str, Array]:
    arrays = _varied("per_turn", given)
    for name, values in arrays.items():
        if values.shape != (turns,):
            raise InputError(
                f"per_turn[{name!r}] needs one value for each of the {turns} turns, but has the shape "
                f"{values.shape}."
            )
        require_physical({f"per_turn[{name!r}]": values})
    return arrays if turns else {}


def shape_of_bunch(particles: Any, others: Mapping[str, Array]) -> tuple[int, ...]:
    """The shape to which the particles broadcast with the other arrays, after checking them all."""
    if not isinstance(particles, Particles):
        raise InputError(f"particles must be tracking.Particles(x=...), not {type(particles).__name__}.")
    arrays = {name: q for name in COORDINATES if (q := getattr(particles, name)) is not None} | dict(others)
    shape = common_shape(arrays)
    if not math.prod(shape):
        raise InputError(f"There are no particles to track: their shape is {shape}.")
    require_physical(arrays)
    return shape


def require_physical(arrays: Mapping[str, Array]) -> None:
    for name, array in arrays.items():
        if is_traced(array):
            continue
        values = np.asarray(array)
        if not np.isfinite(values).all():
            raise InputError(f"{name} has values that are not finite.")
        if name == "delta" and values.min() <= -1:
            raise InputError(f"delta is p/p0 - 1 and must be above -1, not {values.min()}.")


def _divided_for(ring: Ring, varied: Mapping[str, Float[Array, " particles"]]) -> Ring:
    """The ring with its magnets divided finely enough for both ends of the range of these values."""
    concrete = {name: np.asarray(values) for name, values in varied.items() if not is_traced(values)}
    if not concrete or is_traced(ring):
        return ring
    for extreme in (np.argmin, np.argmax):
        for track in sorted({int(extreme(values)) for values in concrete.values()}):
            ring = ring.set({name: values[track] for name, values in concrete.items()})
    return ring


@functools.partial(jax.jit, static_argnames=("shape", "scheme", "dtype"))
def inject(
    particles: Particles, shape: tuple[int, ...], scheme: Scheme, dtype: np.dtype
) -> tuple[Bunch, Array, Array]:
    """The bunch, each particle's delta, and the lowest delta. Particles that cannot exist become NaN."""
    p = jax.tree.map(lambda a: jnp.broadcast_to(a, shape).ravel().astype(dtype), particles)
    exists = (p.delta > -1) & jnp.isfinite(jnp.stack(jax.tree.leaves(p))).all(0)
    lowest = jax.lax.stop_gradient(jnp.where(exists, p.delta, 0).min().astype(float))
    path = jnp.zeros_like(p.x) if p.path is None and scheme.timed else p.path
    z = State(p.x, p.px, p.y, p.py, path, p.delta if scheme.changes_energy else None)
    alive = exists.astype(jnp.int32)
    return Bunch(select(exists, z, filled(z, jnp.nan)), alive, jnp.zeros_like(alive)), p.delta, lowest


@functools.partial(jax.jit, static_argnames="shape")
def _extract(
    bunch: Bunch, history: State | None, delta: Array, status: Array, shape: tuple[int, ...]
) -> tuple[Particles, Array, Array, Particles | None]:
    """The particles, who is alive, the turns survived and the history, in the shape that the caller gave."""
    failed = status != 0
    alive = (bunch.alive > 0).reshape(shape) & ~failed
    recorded = None if history is None else as_particles(history, delta, shape)
    final, recorded = nan_where(failed, (as_particles(bunch.z, delta, shape), recorded))
    return final, alive, bunch.survived.reshape(shape), recorded
