"""The error that a window and its spacing cause in a pulse.

The spectral tail alone does not bound it. A pulse that compresses has wings beyond the highest frequency for
a short way, and without them its solitons leave with slightly other energies. Their delays and phases then
drift apart all along the fibre, so that a tail of 1e-4 can end as an error of 0.1. Padding the nonlinear term
against aliasing does not help. So a run with a tail is repeated on a finer grid, with the same steps.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core import is_traced
from ...core.io.checkpoints import Checkpoint
from ..discrete import Terms, prepare
from ..grid import Grid
from ..pairs import Field, density
from ..propagation.adaptive.pilot import Goal, Sample
from ..propagation.control import sketch
from ..propagation.diagnostics import Checks, Fault
from ..propagation.estimates import distance
from ..propagation.evolution import State, advance, run_eager
from ..propagation.schedule import Interval
from ..propagation.steps.method import Method
from ..resolution import UNRESOLVED
from .fibre import Fibre
from .spectra import more_points

FINER = 1.25  # times the points
MARGIN = 2.0  # for the error that the finer grid still has
NEGLIGIBLE = 0.1  # of `rtol`: an estimate below this is not worth a run
HOPELESS = 0.3  # the distance at which the two runs have too little in common to tell the error


@jax.jit
def _from_tail(checks: Checks) -> Float[Array, ""]:
    """An estimate: the amplitude that is missing, and the drift that its energy causes."""
    return 10 * jnp.sqrt(checks.tail) + 5e3 * checks.tail


def _resampled(psi: Field, points: int) -> Field:
    """With the frequencies that the two grids share."""
    spectrum, shared = jnp.fft.fft(psi, norm="forward"), min(points, len(psi))
    parts = (
        spectrum[: shared - shared // 2],
        jnp.zeros(points - shared, psi.dtype),
        spectrum[-(shared // 2) :],
    )
    return jnp.fft.ifft(jnp.concatenate(parts), norm="forward")


@functools.partial(jax.jit, static_argnames="points")
def _on_finer(terms: Terms, state: State, points: int) -> tuple[Terms, State]:
    return terms.astype(state.psi.real.dtype), state._replace(psi=_resampled(state.psi, points))


@functools.partial(jax.jit, static_argnames="points")
def _seen_from_coarse(terms: Terms, psi: Field, points: int) -> tuple[Array, Array]:
    """The sketch of what the coarse grid can hold, and the share of the energy that it cannot."""
    power, beyond = density(jnp.fft.fft(psi)), slice(points - points // 2, -(points // 2))
    total = jnp.maximum(power.sum(dtype=float), np.finfo(float).tiny)
    return sketch(terms, _resampled(psi, points)), power[beyond].sum(dtype=float) / total


@jax.jit
def _difference(terms: Terms, coarse: Sample, psi: Field, seen: tuple[Array, Array]) -> Float[Array, ""]:
    apart, size = (
        density(jnp.asarray(x)).sum(1, float) for x in (seen[0] - coarse.sketches, coarse.sketches)
    )
    earlier = jnp.sqrt(apart / jnp.maximum(size, np.finfo(float).tiny) + seen[1])[:-1].max(initial=0)
    return jnp.maximum(earlier, distance(terms, psi, _resampled(coarse.psi, len(psi))))


@functools.partial(jax.jit, static_argnames=("method", "points"))
def _run_if(needed: Any, terms: Terms, state: State, steps: Interval, method: Method, points: int) -> Any:
    """As `run_eager`. It takes no steps unless it is needed, also under `vmap`."""

    def one(state: State, interval: Interval) -> tuple[State, Any]:
        state = advance(terms, state, interval, 0, needed * interval.blocks(method.block).sum(), method)
        return state, _seen_from_coarse(terms, state.psi, points)

    return lax.scan(one, state, steps)


def _finer_problem(fibre: Fibre, method: Method, origin: float, dtype: Any) -> tuple[Terms, Method] | None:
    """None if the fibre is tied to its grid. A user's term may be so in silence, through its spacing."""
    if fibre.terms:
        return None
    grid = Grid(method.grid.bounds, more_points(method.grid, FINER), "periodic")
    try:
        terms = prepare(fibre.equation(), grid, origin, dtype=dtype, platform=method.backend.platform)
    except (TypeError, ValueError):  # a function holds an array on the grid, or is not finite beyond it
        return None
    return terms, method._replace(grid=grid, has_checks=False)


def measure(
    job: Any,
    start: State,
    end: State,
    coarse: Sample | None,
    steps: Interval,
    progress: bool,
    checkpoint: Checkpoint,
) -> Any:
    """The distance of a run of a `Job` from one on a finer grid, or NaN if that is not needed or fails.

    Args:
        coarse: The last run but one of the search for the steps. The errors of its `steps` cancel.
            With a given step there is none.
    """
    if coarse is None or not (is_traced(needed := _is_needed(end.checks, job.rtol)) or needed):
        return math.nan
    if (problem := _finer_problem(job.fibre, job.method, job.start, job.solver.dtype)) is None:
        return math.nan
    (terms, method), points = problem, len(start.psi)
    terms, start = _on_finer(*lax.stop_gradient((terms, start)), method.grid.points[0])
    if is_traced(needed):
        end, seen = _run_if(needed, terms, start, steps, method, points)
        return jnp.where(needed, _difference(terms, lax.stop_gradient(coarse), end.psi, seen), jnp.nan)
    end, seen = run_eager(
        terms,
        start,
        steps,
        method,
        lambda _, psi: _seen_from_coarse(terms, psi, points),
        progress,
        checkpoint,
    )
    return _difference(terms, coarse, end.psi, seen)


@jax.jit
def _is_needed(checks: Checks, rtol: Any) -> Array:
    return (checks.fault == Fault.NONE) & (_from_tail(checks) > NEGLIGIBLE * rtol)


@jax.jit
def conclude(checks: Checks, measured: Any, goal: Goal) -> tuple[Checks, Float[Array, ""]]:
    """The checks, failed if the grid is hopeless, and the error with the amplitude that has wrapped round."""
    error = jnp.where(jnp.isfinite(measured), MARGIN * measured, _from_tail(checks))
    # A caller may have accepted a coarse grid by `max_tail`, or steps whose errors are too large to cancel.
    limit = HOPELESS * jnp.sqrt(jnp.maximum(1, checks.limits.tail / UNRESOLVED)) + 5 * goal.rtol
    failed = (checks.fault == Fault.NONE) & (measured > limit)
    return checks._replace(
        fault=jnp.where(failed, Fault.COARSE_GRID.value, checks.fault),
        time=jnp.where(failed, goal.duration, checks.time),
    ), jnp.minimum(2, error + jnp.sqrt(checks.edge_density))
