"""Pulses and jumps of a potential that depends on time, found by sampling V before any step is taken.

Step doubling cannot see a pulse that falls between the steps of both runs. So V is sampled on a fine mesh of
times, and about every number that its function contains, since one of those usually places the pulse.
V stands for all terms that depend on time: see `Terms.drive`.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpy.lib.stride_tricks import sliding_window_view

from ...core import InputError, is_traced
from ..discrete import Terms
from ..functions import Traced
from ..grid import Grid
from ..pairs import Field
from ..terms.traced import as_signal, traces_in
from .estimates import subsampled
from .schedule import Pieces
from .stability import first_step, largest_difference
from .steps.loops import INSIDE

Times = Float[np.ndarray, " times"]

SAMPLES = 2**18  # the most times at which V is scanned
MISFIT = 0.02  # of the change of V in a step, that a parabola may leave
KICK = 0.5  # the most that a pulse may add to kh in a step, so that no wave skips the spectral tail
_NODES = np.array([0, 0.5, 1, 0.29, 0.77])  # a parabola's, and two that no period hides
_MOST_CELLS = 2**18
FEWEST_STEPS = 32  # of a run that nothing else bounds, so that the checks see the state on its way


class Cells(NamedTuple):
    """Stretches of time in order. `step` is the length of one that had to be halved, and else infinite."""

    lower: Times
    upper: Times
    step: Times


@functools.partial(jax.jit, static_argnames=("grid", "subsample"))
def _projections(
    terms: Terms, psi: Field, times: Array, grid: Grid, subsample: bool = False
) -> Float[Array, "times 2"]:
    """Two sums of V with irregular weights, which a change anywhere in the box moves."""

    def one(t: Array) -> Array:
        potential = terms.drive(t, psi, grid)
        return (subsampled(potential, grid) if subsample else potential).ravel()

    values = jax.vmap(one)(times)
    index = jnp.arange(values.shape[1], dtype=float)
    weights = jnp.cos(index**2 * np.array([[2**0.5], [3**0.5]]))
    return values @ weights.T


@functools.partial(jax.jit, static_argnames=("grid", "scheme"))
def _limits(terms: Terms, psi: Array, times: Array, grid: Grid, scheme: str) -> Float[Array, "times 2"]:
    """The step to begin with, and the largest difference of V between neighbours."""

    def one(t: Array) -> Array:
        now = terms.at(t, grid)
        force = 0.0 if now.potential is None else largest_difference(now.potential, grid)
        return jnp.stack([first_step(now, psi, grid, scheme), force])

    return jax.vmap(one)(times)


def _in_batches(function: Callable[[Any], Array], batch: int, times: np.ndarray) -> np.ndarray:
    """Batches of one length, so that the function is compiled once."""
    flat = np.resize(times, (-(-times.size // batch), batch))
    return np.concatenate([function(row) for row in flat])[: times.size].reshape(*times.shape, 2)


def _inside(times: np.ndarray, middles: Times, edges: Times) -> np.ndarray:
    """Each row of times, kept on its own side of the jumps."""
    k = np.searchsorted(edges, middles)[:, None]
    return np.clip(times, edges[k - 1] * (1 + INSIDE), edges[k] * (1 - INSIDE))


def _bisect(
    signal: Callable[..., np.ndarray], edges: Times, length: float, times: Times, values: Any, phase: float
) -> tuple[Cells, Times]:
    """Halve cells until a parabola fits the samples in each, or they add less than `phase` to ∫V dt.

    Returns:
        The cells, and the two ends of those that no parabola fits although they have been halved.
    """
    parts = [np.linspace(a, b, int(np.ceil((b - a) / length)) + 1)[:-1] for a, b in itertools.pairwise(edges)]
    lower = np.concatenate(parts)
    upper, done, rough = np.append(lower[1:], edges[-1]), [], []
    while lower.size:
        width, middle = upper - lower, (lower + upper) / 2
        own = signal(_inside(lower[:, None] + width[:, None] * _NODES, middle, edges))
        cell = np.maximum(0, np.searchsorted(lower, times) - 1)
        within = (times > lower[cell] * (1 + INSIDE)) & (times < upper[cell] * (1 - INSIDE))
        times, values, cell = times[within], values[within], cell[within]
        u = np.concatenate([(times - lower[cell]) / width[cell], np.tile(_NODES[3:], lower.size)])[:, None]
        cell = np.concatenate([cell, np.arange(lower.size).repeat(2)])
        first, centre, last = own[cell, :3].swapaxes(0, 1)
        parabola = first * (1 - u) * (1 - 2 * u) + 4 * centre * u * (1 - u) + last * u * (2 * u - 1)
        misfit, samples = np.zeros(lower.size), np.concatenate([values, own[:, 3:].reshape(-1, 2)])
        np.fmax.at(misfit, cell, np.abs(samples - parabola).max(-1))
        unfit = misfit > MISFIT * np.ptp(own, axis=1).max(-1) + 1e-12 * np.abs(own).max((1, 2))
        halve = unfit & (misfit * width > phase) & (width > 8 * INSIDE * upper) & (lower.size < _MOST_CELLS)
        rough.append(np.stack([lower, upper])[:, unfit & ~halve & bool(done)])
        done.append(np.stack([lower, upper, width if done else np.full_like(width, np.inf)])[:, ~halve])
        lower, upper = (np.stack(ends, -1)[halve].ravel() for ends in ((lower, middle), (middle, upper)))
    cells = np.concatenate(done, 1)
    return Cells(*cells[:, np.argsort(cells[0])]), np.concatenate(rough, 1)


def _jumps(signal: Callable[..., np.ndarray], ends: np.ndarray) -> Times:
    """The times, to rounding, of the jumps between pairs of `ends`. A steep but smooth change has none."""
    ends, found = ends.T, [np.zeros(0)]
    while len(ends):
        three = np.stack([ends[:, 0], ends.mean(1), ends[:, 1]], -1)
        changes = np.abs(np.diff(signal(three), axis=1)).max(-1)
        ends = np.where(changes[:, :1] > changes[:, 1:], three[:, :2], three[:, 1:])
        ends = ends[changes.max(1) > 10 * changes.min(1)]
        exact = ends[:, 1] - ends[:, 0] <= 1e-15 * ends[:, 1] + 1e-100
        found.append(ends[exact, 1])
        ends = ends[~exact]
    return np.concatenate(found)


def _sample_times(terms: Terms, probe: Field, grid: Grid, t_max: float, dt: float, batch: int) -> Times:
    """Four for each step, those about the function's numbers, and the spikes of a scan at few points."""

    def even(count: float) -> Times:
        return (np.arange(int(count)) + 0.5) * t_max / int(count)

    size = probe.size
    scan = even(np.clip(2**26 // size, 64, SAMPLES))
    values = _in_batches(
        functools.partial(_projections, terms, probe, grid=grid, subsample=True), batch, scan
    )
    spikes = np.argsort(np.abs(np.diff(values, 4, axis=0)).max(1))[-len(scan) // 32 :] + 2
    numbers = np.unique(terms.numbers(grid))
    offsets = t_max * np.outer([-1, 1], [0, *10.0 ** np.arange(-12, -2)]).ravel()
    about = (numbers[(numbers >= 0) & (numbers <= t_max), None] + offsets).ravel()
    return np.concatenate(
        [even(np.clip(4 * t_max / dt, 2**20 // size + 64, 4 * SAMPLES)), scan[spikes], about]
    )


@jax.jit
def _probe(psi: Field) -> Field:
    """The state, with some density also where it has none as yet."""
    peak = jnp.abs(psi).max()
    return psi + jnp.where(peak > 0, 0.1 * peak, 1)


def _batch(psi: Field) -> int:
    return int(np.clip(2**19 // psi.size, 1, 2048))


def _find_cells(
    terms: Terms, psi: Field, grid: Grid, jumps: Times, t_max: float, dt: float, rtol: float
) -> tuple[Cells, Times]:
    """Cells in which a parabola fits V, and the times of all jumps, with the two ends of the run."""
    probe, batch = psi if terms.extra is None else _probe(psi), _batch(psi)
    signal = functools.partial(_in_batches, functools.partial(_projections, terms, probe, grid=grid), batch)
    times = _sample_times(terms, probe, grid, t_max, dt, batch)
    sampled = max(dt, t_max / 2**14), times, signal(times), 1e-3 * rtol

    edges = np.union1d(jumps[(jumps > 0) & (jumps < t_max)], [0, t_max])
    cells, rough = _bisect(signal, edges, *sampled)
    if (found := _jumps(signal, rough)).size:
        edges = np.union1d(edges, found)
        edges = edges[np.diff(edges, append=np.inf) > 4 * INSIDE * edges]
        cells, _ = _bisect(signal, edges, *sampled)
    return cells, edges


def _stand_in(terms: Terms, t_max: float) -> Terms:
    """A concrete potential that jumps and pulses when traced terms do, unless a traced number says when.

    The sizes of their known parts say nothing, so each is scaled to matter.
    """
    traces = [trace for trace in traces_in(terms) if trace.reads(0)]

    def signals(t: Array) -> Float[Array, " parts"]:
        parts = [as_signal(jnp.ravel(x)).astype(float) for trace in traces for x in trace.known_parts(t)]
        sums = [x @ (1.5 + jnp.cos(jnp.arange(x.size, dtype=float) ** 2 * 2**0.5)) / x.size for x in parts]
        return jnp.nan_to_num(jnp.stack([0 * t, *sums]), posinf=0, neginf=0)

    start = 0.0 if terms.origin is None else float(terms.origin)
    sizes = np.abs(lax.map(signals, start + t_max * (np.arange(61) + 0.5) / 61)).max(0)
    weights = 1e3 / t_max * (1.5 + np.cos(np.arange(len(sizes)) ** 2)) / np.where(sizes > 1e-9, sizes, 1)
    potential = Traced.of_time(lambda t: signals(t) @ weights, _stand_in)
    return Terms(jnp.zeros(()), jnp.zeros(()), potential, origin=terms.origin)


def plan_outline(
    terms: Terms, psi: Field, grid: Grid, jumps: Times, t_max: float, rtol: float
) -> tuple[float, Pieces]:
    """As `plan_steps`, for a method that adapts its steps below these."""
    dt, (terms, psi) = (
        (t_max or 1.0) / FEWEST_STEPS,
        lax.stop_gradient((terms, psi)) if terms.time_dependent else (terms, psi),
    )
    if terms.time_dependent and t_max and is_traced(terms):
        if not jumps.size and any(trace.has_traced_period() for trace in traces_in(terms)):
            raise InputError(
                "A coefficient repeats with a period that is traced, so adaptive steps could pass over its "
                "pulses. Make the period a plain number, or name the ends of the pulses in jumps=."
            )
        terms = _stand_in(terms, t_max)
    if not (terms.time_dependent and t_max):
        return dt, ()
    if is_traced(psi):
        psi = jnp.asarray(np.exp(1j * np.arange(psi.size) ** 2.0).reshape(psi.shape))
    cells, edges = _find_cells(terms, psi, grid, jumps, t_max, dt, rtol)
    return _merged(cells.upper, np.minimum(cells.step, dt), np.isin(cells.upper, edges))


def plan_steps(
    terms: Terms, psi: Field, grid: Grid, scheme: str, jumps: Times, t_max: float, rtol: float
) -> tuple[float, Pieces]:
    """The steps from which the search for `rtol` starts: stable, and short enough to follow V(t).

    Returns:
        The longest step, and the pieces into which pulses and jumps divide the run.
    """
    # With a small or no a, stability may allow any step.
    start, longest = terms.at(0.0, grid), t_max or 1.0
    if not (terms.time_dependent and t_max):
        return float(
            np.minimum(
                first_step(start, psi, grid, scheme), longest / (1 if terms.is_plain else FEWEST_STEPS)
            )
        ), ()
    dt = float(np.minimum(first_step(start._replace(potential=None), psi, grid, scheme), longest))
    if not dt > 0:
        return dt, ()
    (cells, edges), batch = _find_cells(terms, psi, grid, jumps, t_max, dt, rtol), _batch(psi)
    nodes = _inside(np.linspace(cells.lower, cells.upper, 3).T, (cells.lower + cells.upper) / 2, edges)
    limits = _in_batches(functools.partial(_limits, terms, psi, grid=grid, scheme=scheme), batch, nodes)
    force, by_time = limits[..., 1].max(1), np.searchsorted(cells.upper, (np.arange(99) + 0.5) * t_max / 99)
    pushed = KICK / np.maximum(force - np.median(force[by_time]), KICK / dt)
    steps = np.fmin(np.minimum(cells.step, pushed), limits[..., 0].min(1))
    steps = np.where(steps > 0, steps, dt)  # the run itself reports a potential that is not finite
    if scheme == "fourier":
        # Its midpoint rule errs where the step changes within a pulse. That is little in ψ, but much in
        # the derivative with respect to the pulse's time.
        nearby = sliding_window_view(np.pad(steps, 16, "edge"), 33).min(1)
        steps = np.clip(cells.step / 16, nearby, steps)
    return _merged(cells.upper, steps, np.isin(cells.upper, edges))


def _merged(ends: Times, steps: Times, at_jump: np.ndarray) -> tuple[float, Pieces]:
    """Joins neighbours whose steps differ by less than a factor of three."""
    pieces, shortest, longest = [], np.inf, 0.0
    for end, step, following, jump in zip(ends, steps, np.append(steps[1:], 0), at_jump, strict=True):
        shortest, longest = min(shortest, step), max(longest, step)
        if jump or max(longest, following) > 3 * min(shortest, following):
            pieces.append((float(end), float(shortest)))
            shortest, longest = np.inf, 0.0
    dt = max(step for _, step in pieces)
    return dt, tuple((end, step / dt) for end, step in pieces) if len(pieces) > 1 else ()
