"""A run that is its own pilot. It has the checks and the estimate of a run with given steps."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ....core.devices.meshes import agreed
from ....core.io.checkpoints import Checkpoint
from ....core.strides import next_stride
from ....core.text import progress_bar
from ...discrete import Terms
from ...pairs import Field
from ..diagnostics import Checks, Fault
from ..estimates import Estimate, first_estimate
from ..evolution import SAMPLED, State, checked, local_error, save_each
from ..resumption import resume
from ..schedule import Interval
from ..steps.fourier import Peaks
from ..steps.loops import Block
from ..steps.method import BLOCK, Method
from .pilot import (
    Goal,
    Pilot,
    at_save_time,
    first_pilot,
    intervals_of,
    is_under_way,
    next_leg,
    take_off,
    trial,
)


class Pass(NamedTuple):
    """A `State` with its pilot, the number of its steps, and the longest."""

    psi: Field
    checks: Checks
    estimate: Estimate
    pilot: Pilot
    steps: Int[Array, ""]
    longest: Float[Array, ""]

    @property
    def state(self) -> State:
        return State(self.psi, self.checks, self.estimate)


class _Flown(NamedTuple):
    pilot: Pilot
    action: Field
    peaks: Peaks
    steps: Int[Array, ""]
    goes_on: Bool[Array, ""]


def _first(terms: Terms, start: State, outline: Interval, method: Method) -> Pass:
    return Pass(*start, first_pilot(terms, start, outline, method), jnp.int32(0), jnp.zeros(()))


def _equal_steps(terms: Terms, run: Pass, outline: Interval, goal: Goal, method: Method) -> Pass:
    """A block, which ends where the pilot changes its step."""
    terms, stepper, pilot, k1 = take_off(terms, run.pilot, method)

    def is_open(flown: _Flown) -> Bool[Array, ""]:
        """Under `vmap` the loops below also run for members that have arrived, and must end for them too."""
        return (flown.steps == 0) & is_under_way(flown.pilot, outline)

    def fly(before: _Flown) -> _Flown:
        leg = next_leg(before.pilot, outline, goal)
        halves = None if terms.linear_part_moves else stepper.halves(before.pilot.t, leg.dt)

        def one(flown: _Flown) -> _Flown:
            pilot, k1, peaks, count, _ = flown
            rest = leg._replace(count=leg.count - count)
            after, k1, step = trial(stepper, pilot, k1, rest, run.checks, goal, halves)
            seen = peaks.raised(step.tail, stepper.faces(step.psi)).with_kick(stepper.kick(leg.dt, k1), count)
            peaks = jax.tree.map(functools.partial(jnp.where, step.is_taken), seen, peaks)
            count += step.is_taken
            has_ended = (after.rung != pilot.rung) | after.has_landed | after.has_failed | (count == BLOCK)
            return _Flown(after, k1, peaks, count, ~has_ended)

        return lax.while_loop(lambda flown: flown.goes_on, one, before._replace(goes_on=is_open(before)))

    first = _Flown(pilot, k1, Peaks.none(method.grid, BLOCK), jnp.int32(0), jnp.asarray(True))
    end, _, peaks, count, _ = lax.while_loop(is_open, fly, first)
    block = Block(pilot.t, (end.t - pilot.t) / count, count, run.steps)
    is_sampled = (-run.steps % SAMPLED < count) | (jnp.abs(jnp.log2(block.dt / run.estimate.step)) > 1.1)
    local = local_error(terms, run.psi, block, is_sampled, method)
    psi, checks, estimate = checked(
        terms, run.state, (stepper.backward(end.spectrum), peaks), local, block, method, BLOCK
    )
    has_given_up = end.has_failed & (checks.fault == Fault.NONE)
    checks = checks._replace(fault=jnp.where(has_given_up, Fault.INACCURATE.value, checks.fault))
    end = end._replace(has_failed=checks.fault != Fault.NONE)
    return Pass(psi, checks, estimate, end, run.steps + count, jnp.maximum(run.longest, block.dt))


@functools.partial(jax.jit, static_argnames="method")
def _advance(
    terms: Terms, run: Pass, outline: Interval, goal: Goal, pause: Any, method: Method
) -> tuple[Pass, Bool[Array, ""]]:
    """Towards the next save time, up to `pause` trials, and whether it has been reached."""
    run = lax.while_loop(
        lambda run: is_under_way(run.pilot, outline) & (run.pilot.trials < pause),
        lambda run: _equal_steps(terms, run, outline, goal, method),
        run,
    )
    return run, ~is_under_way(run.pilot, outline)


def pass_traced(
    terms: Terms,
    start: State,
    outline: Interval,
    goal: Goal,
    method: Method,
    observe: Callable[..., Any] | None,
) -> tuple[State, Any, Interval]:
    """The last state, what was saved, and the steps."""

    def one(run: Pass, interval: Interval) -> tuple[Pass, Any]:
        run, _ = _advance(terms, run, interval, goal, np.iinfo(np.int32).max, method)
        pilot, _, (_, *columns) = at_save_time(terms, run.pilot, method)
        return run._replace(pilot=pilot), (observe(interval.end, run.psi) if observe else run.psi, columns)

    run, (saved, columns) = lax.scan(one, _first(terms, start, outline, method), outline)
    end, steps = run.state, intervals_of(outline.end, *columns)
    if terms.time_dependent:  # its pulses may not have been looked for
        missed = first_estimate(terms, start.psi, steps, method.grid, method.mesh is not None).missed
        end = end._replace(estimate=end.estimate._replace(missed=jnp.maximum(end.estimate.missed, missed)))
    return end, saved, steps


def pass_eager(
    terms: Terms,
    start: State,
    outline: Interval,
    goal: Goal,
    method: Method,
    observe: Callable[..., Any] | None,
    progress: bool,
    checkpoint: Checkpoint,
) -> tuple[Pass, Any]:
    """The end, and what was saved. It is stepped from Python, as `run_eager` is."""
    resumed, stride = resume(checkpoint, _first(terms, start, outline, method), outline.end, observe), 1

    def cross(run: Pass, interval: Interval, _: int) -> Iterator[tuple[Pass, int]]:
        nonlocal stride
        has_arrived = False
        while not has_arrived:
            began, trials = time.perf_counter(), int(run.pilot.trials)
            run, has_arrived = _advance(terms, run, interval, goal, trials + stride, method)
            stride = agreed(method.mesh, max(1, next_stride(int(run.pilot.trials) - trials, began)))
            bar.update(int(100 * float(run.pilot.t) / (goal.duration or 1)) - bar.n)
            yield run, 0

    with progress_bar(progress, total=100, unit="%") as bar:
        return save_each(resumed, outline, cross, observe, checkpoint)
