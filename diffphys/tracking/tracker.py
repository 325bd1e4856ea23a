"""The tracker: numerical choices, and the way from a ring and particles to tracks."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from ..core import InputError, as_float, is_traced, nan_where, require_choice, require_count, require_dtype
from ..core.backends import BACKENDS, choose_backend, device_of
from .backends import lower_trial_kernel
from .eager import run_eager
from .maps.state import State
from .models import FRINGES, MODELS, Scheme
from .particles import COORDINATES, Particles, Tracks, common_shape
from .program import build_program
from .ring import Ring
from .slicing import SLICINGS
from .traced import run_traced
from .turns import Bunch

MAX_SLICES = 1000


class Tracker(eqx.Module):
    """Symplectic tracking of transverse motion, with a fixed momentum for each particle.

    Args:
        model: "exact" keeps the square root of the Hamiltonian, the curved frame and the full pole faces, as
            PTC does with `exact=true`. "expanded" is PTC's `exact=false`. "matrix" has the same Hamiltonian
            with linear pole faces and plain thin kicks for sextupoles (Canals Codina 2021).
        fringe: How the finite extent of a dipole's fringe field (FINT·HGAP) scales with momentum in the exact
            model: as 1/P ("physical") or as P ("ptc", to compare with PTC).
        slices: Slices per nonlinear magnet. The default is 1 with "gauss" slicing, and otherwise 5.
        slicing: "gauss" (several kicks a slice, fourth order or better), or one kick a slice, spaced as
            "teapot" or "simple". The default is "teapot" for the matrix model and otherwise "gauss".
        limit: A particle is lost when |x| or |y| is not below this, in m, at the end of a turn.
        dtype: float64 or float32. Optics are always computed in float64.
        backend: "kernel" (Hopper GPUs), "xla" (any device), or "auto" for the first that can run.
        throw: Whether a failure raises `SolverError` when the values are concrete.
    """

    model: str = eqx.field(static=True)
    fringe: str = eqx.field(static=True)
    slices: int = eqx.field(static=True)
    slicing: str = eqx.field(static=True)
    limit: float = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    backend: str = eqx.field(static=True)
    throw: bool = eqx.field(static=True)

    def __init__(
        self,
        model: str = "exact",
        fringe: str = "physical",
        *,
        slices: int | None = None,
        slicing: str | None = None,
        limit: float = 0.1,
        dtype: DTypeLike = "float64",
        backend: str = "auto",
        throw: bool = True,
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
        self.model, self.fringe, self.slicing = model, fringe, slicing
        self.slices = require_count("slices", slices, 1, MAX_SLICES)
        self.limit, self.dtype, self.backend, self.throw = float(limit), np.dtype(dtype), backend, throw

    @property
    def _scheme(self) -> Scheme:
        return Scheme(self.model, self.fringe, self.slices, self.slicing)

    def __call__(
        self,
        ring: Ring,
        particles: Particles,
        turns: int = 1,
        *,
        per_particle: Mapping[str, ArrayLike] | None = None,
        turn_by_turn: bool = False,
        progress: bool = False,
    ) -> Tracks:
        """Track `particles` round `ring`.

        Args:
            turns: A Python integer.
            per_particle: Values that differ from track to track, under any names that `ring.set` takes.
                They broadcast with the particles.
            turn_by_turn: Also return the coordinates after each turn. Otherwise memory does not depend on
                the number of turns.
            progress: Show a progress bar, if the values are concrete and no turns are recorded.
        """
        require_ring(ring)
        if not isinstance(particles, Particles):
            raise InputError(f"particles must be tracking.Particles(x=...), not {type(particles).__name__}.")
        turns = require_count("turns", turns)
        if not isinstance(per_particle, Mapping | None):
            raise InputError(
                f"per_particle must be a dict such as {{'qf->k1': array}}, not {per_particle!r}."
            )
        varied = {name: as_float(f"per_particle[{name!r}]", v) for name, v in (per_particle or {}).items()}
        coordinates = {name: getattr(particles, name) for name in COORDINATES}
        shape = common_shape({**coordinates, **varied})
        if not math.prod(shape):
            raise InputError(f"There are no particles to track: their shape is {shape}.")
        require_physical({**coordinates, **{f"per_particle[{name!r}]": v for name, v in varied.items()}})

        varied = {name: jnp.broadcast_to(values, shape).ravel() for name, values in varied.items()}
        bunch, delta, lowest = _inject(particles, shape, self.dtype)
        program, status = build_program(_divided_for(ring, varied), varied, lowest, self._scheme, self.dtype)
        backend = choose_backend(self.backend, device_of(program.table), lower_trial_kernel)
        limit = jnp.asarray(np.asarray(self.limit, self.dtype))
        if turn_by_turn or is_traced(program, bunch, delta, limit):
            bunch, history = run_traced(program, bunch, delta, limit, turns, backend, turn_by_turn)
        else:
            bunch, history = run_eager(program, bunch, delta, limit, turns, backend, progress), None
        final, alive, survived, history = _extract(bunch, history, delta, status, shape)
        tracks = Tracks(final, alive, survived, history, status, turns, backend.name)
        return tracks.check() if self.throw else tracks


def tracker_or_default(tracker: Any) -> Tracker:
    if tracker is not None and not isinstance(tracker, Tracker):
        raise InputError(f"tracker must be a tracking.Tracker(model=...), not {tracker!r}.")
    return tracker or Tracker()


def require_ring(ring: Any) -> None:
    if not isinstance(ring, Ring):
        raise InputError(f"ring must be a tracking.Ring, as from read_madx, not {type(ring).__name__}.")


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
    """The ring with its magnets divided finely enough for both ends of the range of per-particle values."""
    concrete = {name: np.asarray(values) for name, values in varied.items() if not is_traced(values)}
    if not concrete or is_traced(ring):
        return ring
    for extreme in (np.argmin, np.argmax):
        for track in sorted({int(extreme(values)) for values in concrete.values()}):
            ring = ring.set({name: values[track] for name, values in concrete.items()})
    return ring


@functools.partial(jax.jit, static_argnames=("shape", "dtype"))
def _inject(particles: Particles, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Bunch, Array, Array]:
    """The bunch, each particle's delta, and the lowest delta. Particles that cannot exist become NaN."""
    *z, delta = (jnp.broadcast_to(a, shape).ravel().astype(dtype) for a in jax.tree.leaves(particles))
    exists = (delta > -1) & jnp.isfinite(jnp.stack([*z, delta])).all(0)
    lowest = jax.lax.stop_gradient(jnp.where(exists, delta, 0).min().astype(float))
    z, alive = (jnp.where(exists, a, jnp.nan) for a in z), exists.astype(jnp.int32)
    return Bunch(State(*z), alive, jnp.zeros_like(alive)), delta, lowest


@functools.partial(jax.jit, static_argnames="shape")
def _extract(
    bunch: Bunch, history: State | None, delta: Array, status: Array, shape: tuple[int, ...]
) -> tuple[Particles, Array, Array, Particles | None]:
    """The particles, who is alive, the turns survived and the history, in the shape that the caller gave."""
    failed = status != 0

    def as_particles(z: State) -> Particles:
        arrays = [a.reshape((*a.shape[:-1], *shape)) for a in jnp.broadcast_arrays(*z[:4], delta)]
        # Not through the constructor, which would turn float32 into float64.
        return nan_where(failed, jax.tree.unflatten(jax.tree.structure(Particles()), arrays))

    alive = (bunch.alive > 0).reshape(shape) & ~failed
    recorded = None if history is None else as_particles(history)
    return as_particles(bunch.z), alive, bunch.survived.reshape(shape), recorded
