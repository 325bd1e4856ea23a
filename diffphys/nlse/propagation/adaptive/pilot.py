"""The run that chooses steps by the embedded estimate of the local error (Balac and Mahé 2013).

Steps come from a ladder of lengths: a small change of the physics leaves them as they were, and differences
of results then equal derivatives.
"""

import functools
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Float, Int

from ....core.devices.meshes import agreed
from ....core.io.checkpoints import Checkpoint
from ....core.strides import next_stride
from ....core.text import progress_bar
from ...discrete import Terms
from ...grid import Grid
from ...pairs import Field, density
from ..control import MOST_STEPS, sketch
from ..diagnostics import Checks, Fault
from ..evolution import State
from ..schedule import Interval
from ..steps.fourier import even_symbol, squared_norm
from ..steps.method import Method
from ..steps.rk4ip import Stepper
from ..steps.slabs import on_mesh

RUNGS = 4  # in a halving of the step, so that each halves the estimate of the local error
FIRST_RUNG, LAST_RUNG = 10 * RUNGS, 40 * RUNGS  # below the length of the run
LOCAL_SHARE, LOOSEST = 3e-4, 2e-5  # the local error, as a share of `rtol`, and its largest


class Record(NamedTuple):
    """The segments of equal steps since the last save time. If they run out, the last keeps the least."""

    start: Float[Array, " segments"]
    dt: Float[Array, " segments"]
    used: Int[Array, ""]
    rung: Int[Array, ""]  # of the last


class Pilot(NamedTuple):
    """The pilot run at time `t`.

    Attributes:
        rung: The step is at most the length of the run times 2^(−rung/4).
        has_landed: Whether the last step ended on a save time, a jump or the edge of a pulse.
        has_failed: Whether it has given up. The run that follows on its steps finds the cause.
    """

    spectrum: Field
    t: Float[Array, ""]
    rung: Int[Array, ""]
    trials: Int[Array, ""]
    has_landed: Bool[Array, ""]
    has_failed: Bool[Array, ""]
    record: Record


class Leg(NamedTuple):
    """`count` steps of length `dt` up to `stop`, which is one of so many `stops` where a step must land."""

    stop: Float[Array, ""]
    count: Float[Array, ""]  # pyright: ignore[reportIncompatibleMethodOverride]
    dt: Float[Array, ""]
    stops: int


class Step(NamedTuple):
    """One that the pilot has tried, with ψ and its spectral tail at the end."""

    psi: Field
    tail: Float[Array, ""]
    is_taken: Bool[Array, ""]


class Goal(NamedTuple):
    """What the search for the steps aims at.

    Attributes:
        duration: The length of the run.
        local: The local error of the pilot.
        weights: The pilot takes so many times the steps that `local` asks for, at the start and at the end.
        level: Into how many parts the next run divides them, or None if the pilot is the only run.
    """

    duration: Any
    rtol: Any
    local: Any
    weights: tuple[Any, Any]
    level: Any

    @classmethod
    def of(cls, duration: float, rtol: float, is_fibre: bool) -> "Goal":
        """In a fibre an early error moves solitons for all the rest of the way: the last steps matter least.

        Its pilot takes few steps, since they may be taken again on a finer grid. With still fewer they would
        resonate with the dispersion, so a loose tolerance only divides them less.
        """
        if is_fibre:
            return cls(duration, rtol, LOCAL_SHARE * min(rtol, 5e-3), (0.78, 0.58), 3 if rtol < 0.015 else 2)
        return cls(duration, rtol, min(LOCAL_SHARE * rtol, LOOSEST), (1.0, 1.0), 2)

    @classmethod
    def of_one_pass(cls, duration: float, local: float, is_fibre: bool) -> "Goal":
        return cls(duration, 0.0, local, (1.0, 0.6 if is_fibre else 1.0), None)


class Sample(NamedTuple):
    """What is compared of a run whose steps are the pilot's divided into `level`."""

    level: Any
    sketches: Complex[Array | np.ndarray, "times buckets"]
    psi: Field


def _stepper(terms: Terms, method: Method) -> Stepper:
    return Stepper(terms, method.space(terms), method.plan(1))


@functools.partial(jax.jit, static_argnames="method")
def first_pilot(terms: Terms, start: State, outline: Interval, method: Method) -> Pilot:
    times, fixed = outline.start.shape
    segments, zero = jnp.zeros(fixed + int(np.clip(4096 // times, 16, 1024))), jnp.int32(0)
    spectrum, has_failed = _stepper(terms, method).forward(start.psi), start.checks.fault != Fault.NONE
    record = Record(segments, segments, zero, zero)
    return Pilot(spectrum, jnp.zeros(()), zero + FIRST_RUNG, zero, jnp.asarray(True), has_failed, record)


def _remaining(pilot: Pilot, outline: Interval) -> Bool[Array, " segments"]:
    return (outline.steps > 0) & (outline.start + outline.dt * outline.steps > pilot.t) & ~pilot.has_failed


def is_under_way(pilot: Pilot, outline: Interval) -> Bool[Array, ""]:
    return _remaining(pilot, outline).any()


def take_off(terms: Terms, pilot: Pilot, method: Method) -> tuple[Terms, Stepper, Pilot, Field]:
    """All that `trial` starts from, spread over the mesh."""
    terms, spectrum = on_mesh(terms, pilot.spectrum, method.grid, method.mesh)
    stepper = _stepper(terms, method)
    k1 = spectrum if terms.time_dependent else stepper.action(0.0, stepper.backward(spectrum))
    return terms, stepper, pilot._replace(spectrum=spectrum), k1


def next_leg(pilot: Pilot, outline: Interval, goal: Goal) -> Leg:
    """`outline` says where steps must land, and how long they may be."""
    k = jnp.argmax(_remaining(pilot, outline))
    stop = outline.start[k] + outline.dt[k] * outline.steps[k]
    count = jnp.maximum(1, _steps_in(stop - pilot.t, jnp.minimum(_allowed(pilot, goal), outline.dt[k])))
    return Leg(stop, count, (stop - pilot.t) / count, len(outline.dt))


def _allowed(pilot: Pilot, goal: Goal) -> Float[Array, ""]:
    return goal.duration * 0.5 ** (pilot.rung / RUNGS)


def _rung_without_sidebands(terms: Terms, grid: Grid, gain: Array, checks: Checks, goal: Goal) -> Array:
    """That of steps in which no wave turns by π, if the background could amplify noise until it matters.

    Longer steps match the phase of some pairs of waves, which then grow as in a modulation instability.
    `gain` is the logarithm of the most that they could, over the whole run, at the present mean density.
    """
    seed = jnp.maximum(checks.initial.tail / checks.initial.norm, np.finfo(terms.s.dtype).eps ** 2)
    matters = (gain > 1) & (jnp.log(seed) / 2 + gain > jnp.log(100 * goal.local))
    parts = 1 if goal.level is None else goal.level
    steps = goal.duration * jnp.abs(even_symbol(terms, grid)).max() / (0.9 * np.pi * parts)
    return jnp.where(matters, jnp.ceil(RUNGS * jnp.log2(steps)), -np.inf)


def trial(
    stepper: Stepper, pilot: Pilot, k1: Field, leg: Leg, checks: Checks, goal: Goal, halves: Any = None
) -> tuple[Pilot, Field, Step]:
    """The pilot after it has tried the first step of a leg, its action there, and that step."""
    terms, grid, t, (stop, count, dt, reserved) = stepper.terms, stepper.space.grid, pilot.t, leg
    duration, (first, last), cell = goal.duration, goal.weights, np.prod(grid.spacing)
    tolerance = jnp.maximum(goal.local, np.finfo(k1.dtype).eps)

    def power(spectrum: Field) -> Array:
        return squared_norm(terms, spectrum) * cell / np.prod(grid.points)

    if terms.time_dependent:  # the last action may be from before a jump
        k1 = stepper.first_action(t, dt, stepper.backward(pilot.spectrum))
    spectrum, k4 = stepper.step(t, dt, pilot.spectrum, k1, halves or stepper.halves(t, dt))
    k5, norm = stepper.last_action(t, dt, psi := stepper.backward(spectrum)), power(spectrum)
    error = dt / 10 * jnp.sqrt(power(k4 - k5) / jnp.maximum(norm, np.finfo(float).tiny))
    tail = stepper.tail(spectrum)
    most = (checks.limits.tail * jnp.maximum(norm, checks.initial.norm) + checks.limits.noise) / cell
    # Long steps can feed the tail by a resonance that the estimate does not see. A single pass must stop
    # that before its checks fail.
    is_fed = tail > (0.8 if goal.level is None else 1) * most
    weight = (first + (last - first) * t / duration) * jnp.where(is_fed, 2, 1)
    excess = jnp.log2(jnp.nan_to_num(error * weight**4 / tolerance, nan=np.inf))
    # The step stays while the error is between a third of the tolerance and 1.4 times it.
    shorter = jnp.floor(RUNGS * jnp.log2(duration / dt) + 1e-6) + jnp.minimum(jnp.ceil(excess), 2 * RUNGS)
    longer = pilot.rung - (dt > _allowed(pilot, goal) / 2) * jnp.minimum(jnp.floor(-excess), RUNGS)
    rung = jnp.select(
        [excess > 0.5, excess < -1.6], [jnp.maximum(pilot.rung + 1, shorter), longer], pilot.rung
    )
    peak = density(terms.balanced(psi)).max() * cell * np.prod(grid.points)
    gain = duration * jnp.sqrt(power(k5) * norm) / peak
    rung = jnp.maximum(rung, _rung_without_sidebands(terms.at(t, grid), grid, gain, checks, goal))
    has_failed = (excess <= 1.6) & (tail > 100 * most)
    has_failed |= ((excess > 1.6) & (rung > LAST_RUNG)) | (2 * pilot.trials > MOST_STEPS)
    is_taken = (excess <= 1.6) | has_failed
    has_room = pilot.record.used < len(pilot.record.dt) - reserved
    is_new = pilot.has_landed | (has_room & (pilot.rung != pilot.record.rung))
    record = _recorded(pilot.record, t, dt, pilot.rung, is_new)
    taken = spectrum, jnp.where(count == 1, stop, t + dt), count == 1, record, k5
    before = pilot.spectrum, t, pilot.has_landed, pilot.record, k1
    spectrum, t, has_landed, record, k1 = jax.tree.map(functools.partial(jnp.where, is_taken), taken, before)
    pilot = Pilot(spectrum, t, rung.astype(jnp.int32), pilot.trials + 1, has_landed, has_failed, record)
    return pilot, k1, Step(psi, tail, is_taken)


@functools.partial(jax.jit, static_argnames="method")
def _fly(
    terms: Terms, pilot: Pilot, outline: Interval, start: State, goal: Goal, pause: Any, method: Method
) -> tuple[Pilot, Bool[Array, ""]]:
    """Steps towards the next save time, up to `pause` trials, and whether they have reached it."""
    _, stepper, pilot, k1 = take_off(terms, pilot, method)
    pilot, _ = lax.while_loop(
        lambda carry: is_under_way(carry[0], outline) & (carry[0].trials < pause),
        lambda carry: trial(stepper, *carry, next_leg(carry[0], outline, goal), start.checks, goal)[:2],
        (pilot, k1),
    )
    return pilot, ~is_under_way(pilot, outline)


def _steps_in(length: Array, dt: Array) -> Array:
    return jnp.ceil(length / dt * (1 - 1e-9) - 1e-6)


def _recorded(record: Record, t: Array, dt: Array, rung: Array, is_new: Array) -> Record:
    used = record.used + is_new
    start, least = (jnp.where(is_new, t, record.start[used - 1]), jnp.minimum(dt, record.dt[used - 1]))
    return Record(
        record.start.at[used - 1].set(start),
        record.dt.at[used - 1].set(jnp.where(is_new, dt, least)),
        used,
        rung,
    )


@functools.partial(jax.jit, static_argnames="method")
def at_save_time(terms: Terms, pilot: Pilot, method: Method) -> tuple[Pilot, Field, tuple[Array, ...]]:
    """The pilot with an empty record, its state, and a sketch of that with the steps that led to it."""
    record, index = pilot.record, jnp.arange(len(pilot.record.dt))
    start = jnp.where(index < record.used, record.start, pilot.t)
    lengths = jnp.diff(start, append=pilot.t)
    steps = jnp.where(index < record.used, jnp.maximum(1, _steps_in(lengths, record.dt)), 0).astype(jnp.int32)
    psi = _stepper(terms, method).backward(pilot.spectrum) * jnp.where(pilot.has_failed, np.nan, 1).astype(
        terms.s.dtype
    )
    row = sketch(terms, psi), start, lengths / jnp.maximum(steps, 1), steps
    return pilot._replace(record=record._replace(used=0 * record.used)), psi, row


def intervals_of(times: Any, start: Any, dt: Any, steps: Any) -> Interval:
    before = steps.cumsum(dtype=np.int32).reshape(steps.shape) - steps
    return Interval(
        times, start, dt, steps, before, np.ones(len(times), np.int32) * steps.sum(dtype=np.int32)
    )


def pilot_traced(
    terms: Terms, start: State, outline: Interval, goal: Goal, method: Method
) -> tuple[Interval, Sample]:
    """The steps that the pilot takes, and its result."""

    def one(carry: tuple[Pilot, Field], interval: Interval) -> tuple[tuple[Pilot, Field], Any]:
        pilot, _ = _fly(terms, carry[0], interval, start, goal, MOST_STEPS, method)
        pilot, psi, row = at_save_time(terms, pilot, method)
        return (pilot, psi), row

    (_, psi), (sketches, *columns) = lax.scan(
        one, (first_pilot(terms, start, outline, method), start.psi), outline
    )
    return intervals_of(outline.end, *columns), Sample(jnp.int32(1), sketches, psi)


def pilot_eager(
    terms: Terms,
    start: State,
    outline: Interval,
    goal: Goal,
    method: Method,
    progress: bool,
    checkpoint: Checkpoint,
) -> tuple[Interval, Sample]:
    """`pilot_traced`, stepped from Python so that Ctrl-C, checkpoints and a progress bar work."""
    pilot, rows, stride = first_pilot(terms, start, outline, method), [], 16
    if (stored := checkpoint.resume()) is not None:
        pilot, count = stored.take((pilot, 0))
        rows = stored.take([at_save_time(terms, pilot, method)[2]] * count)
    with progress_bar(progress, total=100, unit="%", desc="Choosing steps") as bar:
        while len(rows) < len(outline.end):
            interval, began, trials = (
                Interval._make(x[len(rows)] for x in outline),
                time.perf_counter(),
                int(pilot.trials),
            )
            pilot, has_arrived = _fly(terms, pilot, interval, start, goal, trials + stride, method)
            if has_arrived:
                pilot, _, row = at_save_time(terms, pilot, method)
                rows.append(row)
            stride = agreed(method.mesh, max(1, next_stride(int(pilot.trials) - trials, began)))
            bar.update(int(100 * float(pilot.t) / (goal.duration or 1)) - bar.n)
            checkpoint.keep(
                functools.partial(lambda pilot, count: (pilot, count, rows[:count]), pilot, len(rows))
            )
    sketches, *columns = (np.stack(column) for column in zip(*jax.device_get(rows), strict=True))
    return intervals_of(outline.end, *columns), Sample(
        np.int32(1), sketches, at_save_time(terms, pilot, method)[1]
    )
