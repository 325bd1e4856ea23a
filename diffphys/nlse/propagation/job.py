"""One call of a propagator: the runs that it takes with a given step or to find one, and its result."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ...core import InputError, SolverError, is_traced, nan_where
from ...core.io.checkpoints import Checkpoint
from ..discrete import Terms
from ..drift import largest_drift
from ..fibres import grid_error
from ..fibres.fibre import Fibre
from ..fibres.run import explain as explain_for_fibre
from .adaptive.pilot import Goal, Sample, pilot_eager
from .adaptive.refinement import refine
from .adaptive.replay import run_adaptive
from .adaptive.single_pass import pass_eager
from .control import GAIN, Trial, fail_above, search, sketch
from .diagnostics import Fault, check_initial_tail, warn_of_boundaries
from .estimates import distance
from .evolution import State, init, run_eager, run_if, run_traced, traced_observer
from .run import FAILURES, Run, explain
from .schedule import Interval, Pieces, TimeStep
from .stability import ADVISED_RTOL, require_concrete
from .steps.method import Method


class Job(NamedTuple):
    """A checked call with its steps laid out.

    Attributes:
        solver: The propagator that was called.
        dt: The given step, or that from which the search starts.
        rtol: The error above which the run fails. Zero if the caller has stated none.
        start: The time of `psi`. Jumps, pieces and steps count from there.
        fibre: That from which `terms` come, if any.
        local_rtol: That of a single adaptive pass, if the caller has asked for one.
        pilot: The result of the run that has chosen adaptive steps.
    """

    solver: Any
    method: Method
    terms: Terms
    psi: Array
    jumps: np.ndarray
    dt: float
    pieces: Pieces
    intervals: Interval
    rtol: float
    start: float = 0.0
    fibre: Fibre | None = None
    local_rtol: float | None = None
    pilot: Sample | None = None

    @property
    def duration(self) -> float:
        return self.intervals.end[-1] - self.start

    @property
    def is_adaptive(self) -> bool:
        return self.method.interaction_picture and not self.solver.dt

    @property
    def goal(self) -> Goal:
        if self.local_rtol:
            return Goal.of_one_pass(self.duration, self.local_rtol, self.fibre is not None)
        return Goal.of(self.duration, self.rtol, self.fibre is not None)

    def run(self, observe: Callable[..., Any] | None, progress: bool, checkpoint: Checkpoint) -> Run:
        """The result, with a warning if the state has met its boundary."""
        terms, start = self._start()
        if self.is_adaptive and is_traced(terms, start):
            observer = traced_observer(observe, start.psi)
            state, saved, error, coarse, its_steps = run_adaptive(
                terms, start, self.intervals, self.goal, observer, self.method
            )
            state = state if error is None else fail_above(state, error, self.rtol, self.duration)
            steps = {"dt": None, "steps": None}
        elif self.local_rtol:
            settings = self.intervals, self.goal, self.method, observe, progress, checkpoint
            end, saved = pass_eager(terms, start, *settings)
            state, error, coarse, its_steps = end.state, None, None, self.intervals
            steps = {"dt": float(end.longest), "steps": int(end.steps)}
        else:
            job = self._with_pilot(terms, start, progress, checkpoint)
            level, state, saved, error, coarse = job._evolve(terms, start, observe, progress, checkpoint)
            its_steps = job.intervals.refined(int(coarse.level) if coarse else 1)
            steps = {"dt": job.dt / level, "steps": int(job.intervals.total[0]) * level}
        of_grid = None
        if self.fibre is not None:
            measured = grid_error.measure(self, start, state, coarse, its_steps, progress, checkpoint)
            checks, of_grid = grid_error.conclude(state.checks, measured, self.goal)
            state = state._replace(checks=checks)
        saved, fields, met_boundary = _finish(state, saved, error, of_grid, self.intervals.end, self.start)
        if not is_traced(state) and jax.device_get((met_boundary, fields["status"]))[0]:
            warn_of_boundaries(state.checks, self.method.grid, self.fibre is not None)
        fields |= {"psi": None if observe else saved, "observed": saved if observe else None}
        if is_traced(state):  # the times stay concrete under `vmap` and `grad`
            fields["times"] = jnp.asarray(self.intervals.end)
        fields.update(steps)
        return Run(grid=self.method.grid, backend=self.method.backend.name, **fields)

    def _evolve(
        self, terms: Terms, start: State, observe: Any, progress: bool, checkpoint: Checkpoint
    ) -> tuple[int, State, Any, Any, Sample | None]:
        """The parts in each planned step, the last state, what was saved, the error, and `Trial.before`."""

        def evolve(level: int, observe: Any, start: State = start) -> tuple[State, Any]:
            return run_eager(
                terms, start, self.intervals.refined(level), self.method, observe, progress, checkpoint
            )

        if self.solver.dt:
            return 1, *self._with_given_step(terms, start, evolve, observe), None
        # `observe` may have side effects, so it sees one more run and none of the search.
        trial, error = self._search(terms, evolve, keep_states=observe is None)
        if (saved := trial.saved) is None:  # a failed state takes no steps, and only gives the shapes
            _, saved = evolve(trial.level, observe, trial.state if trial.fault else start)
        return trial.level, trial.state, saved, error, trial.before

    def accurate_step(self) -> TimeStep:
        """The step of the run that meets `rtol`, with its pieces and the named jumps."""
        terms, start = self._start()
        require_concrete(terms, start)
        job = self._with_pilot(terms, start, False, Checkpoint())

        def evolve(level: int, observe: Any) -> tuple[State, Any]:
            return run_eager(
                terms, start, job.intervals.refined(level), self.method, observe, False, Checkpoint()
            )

        trial, _ = job._search(terms, evolve, keep_states=False)
        if trial.fault:
            t = float(trial.state.checks.time) + self.start
            raise SolverError(
                (explain_for_fibre if self.fibre else explain)(trial.fault, t, self.method.grid)
            )
        named = {t: next((f for end, f in job.pieces if end >= t), 1.0) for t in self.jumps.tolist() if t > 0}
        pieces = tuple(sorted((named | dict(job.pieces)).items()))
        return TimeStep(job.dt / trial.level, max(ADVISED_RTOL, 10 * self.rtol), pieces)

    def _with_pilot(self, terms: Terms, start: State, progress: bool, checkpoint: Checkpoint) -> "Job":
        """With the adaptive steps laid out, if the method has such."""
        if not self.is_adaptive:
            return self
        intervals, pilot = pilot_eager(
            terms, start, self.intervals, self.goal, self.method, progress, checkpoint
        )
        first, steps, counts = (
            x[intervals.steps > 0] for x in (intervals.start, intervals.dt, intervals.steps)
        )
        dt = float(steps.max(initial=0)) or self.dt
        pieces = tuple(zip((first + counts * steps).tolist(), (steps / dt).tolist(), strict=True))
        return self._replace(intervals=intervals, dt=dt, pieces=pieces, pilot=pilot)

    def _start(self) -> tuple[Terms, State]:
        solver, shortest = self.solver, self.dt * min([1, *(fraction for _, fraction in self.pieces)])
        max_drift = largest_drift(self.method.scheme, self.rtol, solver.max_tail)
        settings = shortest, self.duration, solver.max_tail, self.rtol if solver.dt else 0.0, max_drift
        intervals = self.intervals if self.terms.time_dependent and solver.dt else None
        terms, state, limit = init(self.terms, self.psi, settings, intervals, self.method, solver.dtype)
        if self.fibre is not None:
            state = state._replace(checks=state.checks._replace(drift=None))
        found = state.checks.fault, state.checks.tail
        fault, tail = (Fault.NONE, math.inf) if is_traced(state) else jax.device_get(found)
        if solver.throw and fault == Fault.STEP:
            raise InputError(
                f"dt = {self.dt:g} is above the stability limit of {float(limit):.6g} for this equation, "
                "grid and psi0. Take a smaller one, or dt=None."
            )
        if tail > solver.max_tail:
            state = state._replace(
                checks=check_initial_tail(state.checks, terms, state.psi, self.method.grid, self.method.mesh)
            )
        return terms, state

    def _with_given_step(
        self, terms: Terms, start: State, evolve: Any, observe: Any
    ) -> tuple[State, Any, Any]:
        """If the estimate of the error is above `rtol`, the error is measured by halving the step."""
        traced, intervals, method = is_traced(terms, start), self.intervals, self.method
        state, saved = run_traced(terms, start, intervals, method, observe) if traced else evolve(1, observe)
        doubtful = 0 < self.rtol < math.inf and _is_doubtful(state, self.rtol)
        if is_traced(doubtful):
            finer = run_if(doubtful, *lax.stop_gradient((terms, start)), intervals.refined(2), method)
        elif doubtful:
            finer, _ = evolve(2, lambda *_: None)
        else:
            return state, saved, None
        measured = distance(terms, finer.psi, state.psi) * (1 + 1 / GAIN[method.order])
        error = jnp.where(doubtful, jnp.maximum(measured, state.estimate.missed), state.estimate.error)
        return fail_above(state, error, self.rtol, self.duration), saved, error

    def _search(self, terms: Terms, evolve: Any, keep_states: bool) -> tuple[Trial, float]:
        def run(level: int, may_be_last: bool) -> Trial:
            keep = keep_states and may_be_last
            state, saved = evolve(level, lambda _, psi: (sketch(terms, psi), psi if keep else None))
            return Trial(level, int(self.intervals.total[0]) * level, state, *saved)

        if self.pilot is None:
            trial, error = search(terms, run, self.method.order, self.rtol)
        else:
            trial, error = refine(terms, self.pilot, run, self.goal)
        return trial._replace(state=fail_above(trial.state, error, self.rtol, self.duration)), error


@jax.jit
def _is_doubtful(state: State, rtol: float) -> Array:
    return (state.checks.fault == Fault.NONE) & ~(state.estimate.error <= rtol)


@jax.jit
def _finish(
    state: State, saved: Any, error: Any, of_grid: Any, times: Any, start: Any
) -> tuple[Any, dict[str, Any], Array]:
    """What was saved and the other arrays of a `Run`, NaN after a failure, and whether a warning is due."""
    checks, failed = state.checks, state.checks.fault != Fault.NONE
    of_grid = of_grid if checks.drift is None else checks.drift.error(checks.tail)
    norm = jnp.where(checks.initial.true_norm > 0, checks.initial.true_norm, checks.norm_change)
    fields = {
        "final": state.psi,
        "error": (state.estimate.error if error is None else error) + of_grid,
        "grid_error": of_grid,
        "norm_change": checks.norm_change / jnp.maximum(norm, np.finfo(float).tiny),
        "background": checks.background,
        "disturbance": checks.slope,
        "tail": checks.tail,
        "edge_density": checks.edge_density,
    }
    saved, fields = nan_where(failed, (saved, fields))
    fields |= {"failure_time": jnp.where(failed, start + checks.time, jnp.nan), "_fault": checks.fault}
    status = jnp.array([FAILURES[f][0].value for f in Fault], jnp.int32)[checks.fault]
    met_boundary = (checks.slope > checks.limits.slope) | (checks.faces > checks.limits.faces).any()
    return saved, fields | {"status": status, "times": times}, met_boundary & ~failed
