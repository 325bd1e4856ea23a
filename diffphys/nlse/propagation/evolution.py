"""The time loop: `init`, `advance` and the two ways of getting from one save time to the next."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core import InputError, checkpointed_scan, is_traced
from ...core.devices.backends import device_of
from ...core.devices.meshes import agreed
from ...core.io.checkpoints import Checkpoint
from ...core.strides import next_stride
from ...core.text import progress_bar
from ..discrete import Terms
from ..functions import Traced
from ..pairs import Field
from .adjoint import Groups, has_adjoint, tangent_of
from .diagnostics import Checks, first_checks, next_checks, opaque
from .estimates import Estimate, distance, first_estimate, next_estimate
from .resumption import Progress, keep, resume
from .schedule import Interval
from .stability import largest_step
from .steps.fourier import Peaks
from .steps.loops import Block
from .steps.method import BLOCK, KERNEL_BLOCK, Method
from .steps.slabs import on_mesh

SAMPLED, KERNEL_SAMPLED = 256, 4096  # steps between two samples of the local error, in a long run
LARGE = 2**22  # points, on which a pass over the state takes a GPU longer than a branch
FLAT_BLOCKS = 128  # reverse mode keeps a state for each of so many, and nests beyond


class State(NamedTuple):
    psi: Field
    checks: Checks
    estimate: Estimate


@functools.partial(jax.jit, static_argnames=("method", "dtype"))
def init(
    terms: Terms,
    psi: Array,
    settings: tuple[Any, ...],
    intervals: Interval | None,
    method: Method,
    dtype: Any,
) -> tuple[Terms, State, Float[Array, ""]]:
    """The terms and the state in the precision of the run, and the largest stable step.

    `settings` are dt, the length of the run, `max_tail`, `rtol` and the largest drift.
    `intervals` serve to find pulses.
    """
    dt, t_max, max_tail, rtol, max_drift = settings
    grid, mesh = method.grid, method.mesh
    terms, psi = on_mesh(terms, psi, grid, mesh)
    limit = largest_step(*opaque((terms, psi), mesh), t_max, grid, method.scheme)
    terms, psi = terms.with_balance(psi).astype(dtype), psi.astype(np.result_type(dtype, np.complex64))
    checks = first_checks(terms, psi, dt, limit, max_tail, rtol, max_drift, method)
    return terms, State(psi, checks, first_estimate(terms, psi, intervals, grid, mesh is not None)), limit


def _pass_of(block: Block, k: Array) -> Block:
    """From the start of a block: one step (pass 0), two half steps (1), or the block itself (2)."""
    count, before = jnp.where(k == 2, block.count, k + 1), jnp.where(k == 2, block.before, -3)  # no noise
    return Block(block.start, block.dt / (1 + k % 2), count, before)


def _locate(interval: Interval, index: Array, size: int, estimate: Estimate) -> tuple[Block, Array]:
    """A block, and its first pass: 0 if the local error is sampled there, and else 2."""
    block = interval.block(index, size)
    spacing = jnp.minimum(KERNEL_SAMPLED if size == KERNEL_BLOCK else SAMPLED, interval.total // 2 + 1)
    is_due = (-block.before % spacing < block.count) | (block.dt > 2.1 * estimate.step)
    return block, jnp.where(is_due, 0, 2).astype(np.int32)


def checked(
    terms: Terms,
    state: State,
    end: tuple[Array, Peaks],
    local: Array,
    block: Block,
    method: Method,
    size: int,
) -> State:
    """The state after a block. `local` is its sample of the local error, or −1."""
    psi, peaks = end
    return State(
        psi,
        next_checks(state.checks, terms, psi, peaks, block, method),
        next_estimate(state.estimate, local, terms, psi, peaks, block, size, method),
    )


def local_error(terms: Terms, psi: Field, block: Block, is_wanted: Any, method: Method) -> Float[Array, ""]:
    """The distance of a block's first step from two halves if it is wanted, and else −1."""
    terms, psi = lax.stop_gradient((terms, psi))

    def sample(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        end, _ = method.steps(terms, psi, _pass_of(block, k), method.plan(2))
        return end, distance(terms, end, carry[0])

    return lax.fori_loop(
        jnp.where(is_wanted, 0, 2).astype(np.int32), np.int32(2), sample, (psi, -jnp.ones(()))
    )[1]


def _reversible_block(
    terms: Terms, state: State, interval: Interval, index: Array, method: Method, size: int
) -> State:
    block, first = _locate(interval, index, size, state.estimate)
    terms, psi = on_mesh(terms, state.psi, method.grid, method.mesh)
    local = local_error(terms, psi, block, first == 0, method)
    end = method.steps(terms, psi, block, method.plan(size, reversible=True))
    return checked(terms, state, end, local, block, method, size)


@functools.partial(jax.jit, static_argnames="method")
def advance(terms: Terms, state: State, interval: Interval, first: Any, last: Any, method: Method) -> State:
    """Take the blocks of an interval from `first` to before `last`. All numbers are data.

    One loop runs over the passes of all blocks, so that the steps are compiled once. A GPU waits for the host
    at each branch, so for a small state it does the work of every pass and then selects.
    """
    plan = method.plan(method.block)
    terms, psi = on_mesh(terms, state.psi, method.grid, method.mesh)
    if not method.has_checks:

        def steps(index: Array, psi: Field) -> Field:
            return method.steps(terms, psi, interval.block(index, plan.size), plan)[0]

        return state._replace(psi=lax.fori_loop(jnp.int32(first), jnp.int32(last), steps, psi))

    def one(carry: Any) -> Any:
        index, k, state, previous, local = carry
        block, first = _locate(interval, index, plan.size, state.estimate)
        k, local = jnp.maximum(k, first), jnp.where(first == 2, -1.0, local)
        end = method.steps(terms, state.psi, _pass_of(block, k), plan)

        def sampled() -> tuple[State, Array]:
            return state, distance(terms, end[0], previous)

        def taken() -> tuple[State, Array]:
            return checked(terms, state, end, local, block, method, plan.size), local

        if plan.platform == "cpu" or psi.size > LARGE:
            after, difference = lax.cond(k == 2, taken, sampled)
        else:
            both = taken(), sampled()
            after, difference = jax.tree.map(lambda a, b: a if a is b else jnp.where(k == 2, a, b), *both)
        return index + (k == 2), (k + 1) % 3, after, end[0], difference

    start = jnp.asarray(first, np.int32), np.int32(0), state._replace(psi=psi), psi, jnp.zeros(())
    return lax.while_loop(lambda carry: carry[0] < last, one, start)[2]


def run_eager(
    terms: Terms,
    state: State,
    intervals: Interval,
    method: Method,
    observe: Callable[..., Any] | None,
    progress: bool,
    checkpoint: Checkpoint,
) -> tuple[State, Any]:
    """Stepped from Python, so that Ctrl-C, checkpoints and a progress bar work and a failed run stops."""
    resumed, stride = resume(checkpoint, state, intervals.end, observe), 1
    total = int(intervals.total[0])
    done = int(intervals.steps[: len(resumed.saved)].sum()) + resumed.block * method.block

    def cross(state: State, interval: Interval, first: int) -> Iterator[tuple[State, int]]:
        nonlocal stride
        blocks, steps = int(interval.blocks(method.block).sum()), int(interval.steps.sum())
        while first < blocks and not np.asarray(state.checks.fault):
            last, began = min(blocks, first + stride), time.perf_counter()
            state = jax.block_until_ready(advance(terms, state, interval, first, last, method))
            bar.update(steps * last // blocks - steps * first // blocks)
            first, stride = last, agreed(method.mesh, max(1, next_stride(last - first, began)))
            yield state, first

    with progress_bar(progress, total=total, initial=min(done, total)) as bar:
        return save_each(resumed, intervals, cross, observe, checkpoint)


def save_each(
    resumed: Progress,
    intervals: Interval,
    cross: Callable[[Any, Interval, int], Iterator[tuple[Any, int]]],
    observe: Callable[..., Any] | None,
    checkpoint: Checkpoint,
) -> tuple[Any, Any]:
    """The last state, and what was saved at the end of each interval.

    Args:
        cross: Takes a state through an interval from some block on, and yields both where a run can resume.
    """
    state, first, saved, seen = resumed
    for interval in list(map(Interval._make, zip(*intervals, strict=True)))[len(saved) :]:
        for state, block in cross(state, interval, first):  # noqa: B020
            keep(checkpoint, Progress(state, block, saved, seen))
        saved.append(observe(interval.end, state.psi) if observe else state.psi)
        first, seen = 0, state.psi if observe and checkpoint.path else None
        first_shapes, shapes = (jax.tree.map(np.shape, saved[k]) for k in (0, -1))
        if jax.tree.flatten(shapes) != jax.tree.flatten(first_shapes):
            raise InputError(
                f"observe must return the same shapes at every time, but gave {first_shapes} at first "
                f"and {shapes} at t = {interval.end:g}. Return a count or a padded array, or save states."
            )
        keep(checkpoint, Progress(state, first, saved, seen))
    return state, jax.tree.map(lambda *values: _stack(values), *saved)


def _stack(values: tuple[Any, ...]) -> Array:
    """Through NumPy where that is cheap, since XLA would compile for each number of times."""
    first = values[0]
    if is_traced(values) or (
        isinstance(first, jax.Array) and (device_of(first).platform != "cpu" or len(first.devices()) > 1)
    ):
        return jnp.stack(values)
    return jnp.asarray(np.stack(values))


@dataclasses.dataclass(frozen=True)
class _Nesting:
    """What reverse mode must know of a schedule."""

    method: Method
    size: int
    blocks: int
    flat: bool


@eqx.filter_custom_jvp
def _interval(terms: Terms, state: State, interval: Interval, *, nesting: _Nesting) -> State:
    return advance(terms, state, interval, 0, interval.blocks(nesting.method.block).sum(), nesting.method)


@_interval.def_jvp
def _interval_jvp(primals: Any, tangents: Any, *, nesting: _Nesting) -> tuple[State, State]:
    """Loops of fixed length that skip what an interval does not need, with checkpoints at every level."""
    terms, state, interval = primals
    method, size, blocks = nesting.method, nesting.size, nesting.blocks

    def cross(terms: Terms, psi: Array) -> tuple[Array, tuple[Checks, Estimate]]:
        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def block(state: State, index: Array) -> tuple[State, None]:
            needed = index < interval.blocks(size).sum()
            return lax.cond(
                needed, lambda: _reversible_block(terms, state, interval, index, method, size), lambda: state
            ), None

        indices = jnp.arange(blocks, dtype=jnp.int32)
        end, _ = checkpointed_scan(block, state._replace(psi=psi), indices, blocks, FLAT_BLOCKS)
        return end.psi, (end.checks, end.estimate)

    cross = cross if nesting.flat else jax.checkpoint(cross)  # pyright: ignore[reportPrivateImportUsage]
    (psi, evidence), (tangent, _) = eqx.filter_jvp(cross, (terms, state.psi), (tangents[0], tangents[1].psi))
    no_change = jax.tree.map(_zero_tangent, evidence)
    return State(psi, *evidence), State(jnp.zeros_like(psi) if tangent is None else tangent, *no_change)


@eqx.filter_custom_jvp
def _in_groups(terms: Terms, state: State, interval: Interval, *, groups: Groups) -> tuple[State, Array]:
    """`_interval` for a method with an adjoint, and ψ before each group of blocks."""

    def group(state: State, first: Array) -> tuple[State, Array]:
        last = jnp.minimum(first + groups.blocks, interval.blocks(groups.method.block).sum())
        return advance(terms, state, interval, first, last, groups.method), state.psi

    return lax.scan(group, state, groups.blocks * jnp.arange(groups.count, dtype=np.int32))


@_in_groups.def_jvp
def _in_groups_jvp(primals: Any, tangents: Any, *, groups: Groups) -> Any:
    (terms, state, interval), (end, starts) = primals, _in_groups(*primals, groups=groups)
    tangent = tangent_of(terms, state.psi, interval, starts, (tangents[0], tangents[1].psi), groups)
    return (end, starts), (State(tangent, *jax.tree.map(_zero_tangent, end[1:])), jnp.zeros_like(starts))


def _zero_tangent(x: Array) -> Any:
    return jnp.zeros_like(x) if eqx.is_inexact_array(x) else np.zeros(x.shape, jax.dtypes.float0)


def run_traced(
    terms: Terms, state: State, intervals: Interval, method: Method, observe: Callable[..., Any] | None
) -> tuple[State, Any]:
    """As one JAX computation, under `jit`, `vmap` and differentiation."""
    longest, count = max(1, int(intervals.steps.max())), len(intervals.end)
    size = -(-longest // -(-longest // BLOCK))
    blocks = max(1, int(intervals.blocks(size).sum(1).max()))
    nesting = _Nesting(method, size, blocks, count == 1 or count * blocks <= FLAT_BLOCKS)
    nesting = Groups.of(intervals, method) if has_adjoint(terms, method) else nesting
    return _run_traced(terms, state, intervals, traced_observer(observe, state.psi), nesting)


def traced_observer(observe: Callable[..., Any] | None, psi: Array) -> Traced | None:
    return observe and Traced(observe, (np.zeros(()), jax.ShapeDtypeStruct(psi.shape, psi.dtype)))


@functools.partial(jax.jit, static_argnames="nesting")
def _run_traced(
    terms: Terms, state: State, intervals: Interval, observe: Traced | None, nesting: _Nesting | Groups
) -> tuple[State, Any]:
    def one(state: State, interval: Interval) -> tuple[State, Any]:
        if isinstance(nesting, Groups):
            state, _ = _in_groups(terms, state, interval, groups=nesting)
        else:
            state = _interval(terms, state, interval, nesting=nesting)
        return state, observe(interval.end, state.psi) if observe else state.psi

    return checkpointed_scan(one, state, intervals, len(intervals.end), FLAT_BLOCKS)


@functools.partial(jax.jit, static_argnames="method")
def run_if(needed: Any, terms: Terms, state: State, intervals: Interval, method: Method) -> State:
    """The end of a run without derivatives. It takes no steps unless it is needed, also under `vmap`."""

    def one(state: State, interval: Interval) -> tuple[State, None]:
        return advance(terms, state, interval, 0, needed * interval.blocks(method.block).sum(), method), None

    return lax.scan(one, state, intervals)[0]
