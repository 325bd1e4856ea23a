"""The estimate of a run's error that costs little: sampled local errors, and the quadrature error of ∫V dt.

Now and then one step is compared with two of half its length, and the local errors are summed over the run.
A brief event, such as a collision, can pass between two such samples. So the Fourier methods also watch each
step, and a block counts with the larger of the two errors.
The sum is high if errors cancel, and low if the dynamics amplify them. `control` measures the error instead.
V stands for all terms that depend on time: see `Terms.drive`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..discrete import Terms
from ..grid import Grid
from ..pairs import Field, Real, density
from .schedule import Interval
from .steps.fourier import Peaks, squared_norm
from .steps.loops import INSIDE, Block
from .steps.method import Method
from .steps.slabs import picked
from .steps.split_step import COMPOSITIONS

# By the order of the method that they check. These rules read the ends of a step, and so see any jump.
_LOBATTO = {
    2: (np.array([0, 0.5, 1]), np.array([1, 4, 1]) / 6),
    4: (
        0.5 + np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1]) / 2,
        np.array([9, 49, 64, 49, 9]) / 180,
    ),
}
_SHELLS = np.concatenate([-(0.5 ** np.arange(30)), 0.5 ** np.arange(30)[::-1]])


class Estimate(NamedTuple):
    """What is known of the error so far.

    Attributes:
        local: The last local error that was sampled.
        step: The length of its step.
        sampled: The sum of such errors over the steps.
        summed: With those of the events that the samples have missed.
        phase: ∫V dt less the steps' sum for it, at the points of `subsampled`.
        missed: The largest root mean square of `phase` over the state.
        kicks: The last of `Peaks.kicks`, or NaN.
        kicked_dt: The length of their steps.
    """

    local: Float[Array, ""]
    step: Float[Array, ""]
    sampled: Float[Array, ""]
    summed: Float[Array, ""]
    phase: Real
    missed: Float[Array, ""]
    kicks: Float[Array, "4"]
    kicked_dt: Float[Array, ""]

    @property
    def error(self) -> Float[Array, ""]:
        return jnp.minimum(self.summed + self.missed, 2)  # the distance from the opposite state


@jax.jit
def distance(terms: Terms, psi: Field, other: Field) -> Float[Array, ""]:
    """‖ψ − other‖/‖ψ‖ in the 2-norm or in the maximum norm, whichever is larger."""
    difference, size, tiny = (
        density(terms.balanced(psi - other)),
        density(terms.balanced(psi)),
        np.finfo(float).tiny,
    )
    mean = difference.sum(dtype=float) / jnp.maximum(size.sum(dtype=float), tiny)
    return jnp.sqrt(jnp.maximum(mean, difference.max() / jnp.maximum(size.max().astype(float), tiny)))


def subsampled(field: Real, grid: Grid, split: bool = False) -> Real:
    """A few points of each axis. XLA computes only those of a field that is given by a formula."""
    for axis, n in zip(grid.axes, grid.points, strict=True):
        stride = max(1, n // int(np.clip(n // 16, 8, 64)))
        if split:  # a slice would gather the field from all devices
            field = picked(field, axis, range(n // 2 % stride, n, stride))
        else:
            field = lax.slice_in_dim(field, n // 2 % stride, n, stride, axis % field.ndim)
    return field


def _potentials(terms: Terms, psi: Field, times: Array, grid: Grid) -> Real:
    """V at the subsampled points, with the axes of `times` last."""
    batch = min(times.size, max(1, 2**22 // int(np.prod(grid.points))))
    flat = jnp.resize(times, (-(-times.size // batch), batch))
    values = lax.map(jax.vmap(lambda t: subsampled(terms.drive(t, psi, grid), grid)), flat)
    values = values.reshape(-1, *values.shape[2:])[: times.size].astype(float)
    return jnp.moveaxis(values, 0, -1).reshape(*values.shape[1:], *times.shape)


def _over_state(psi: Field, grid: Grid, split: bool) -> Callable[[Real], Float[Array, ""]]:
    """The root mean square of values at the subsampled points, weighted by the density."""
    weights = subsampled(density(psi), grid, split).astype(float) + 1e-300
    return lambda values: jnp.sqrt((weights * values**2).sum() / weights.sum())


def first_estimate(terms: Terms, psi: Field, intervals: Interval | None, grid: Grid, split: bool) -> Estimate:
    """Holds from the start the area of pulses too short for the samples that each step takes.

    Those are looked for about each number in the functions of time: see `pulses`.
    """
    zero = jnp.zeros(())
    terms, psi = lax.stop_gradient((terms, psi))
    phase = jnp.zeros(subsampled(terms.drive(0.0, psi, grid), grid).shape if terms.time_dependent else ())
    estimate = Estimate(zero, zero + 1, zero, zero, phase, zero, jnp.full(4, np.nan), zero)
    if intervals is None:
        return estimate
    centres, start, dt = (
        terms.numbers(grid),
        intervals.start.ravel(),
        intervals.dt.ravel(),
    )
    start, end = lax.cummax(start), lax.cummax(start + dt * intervals.steps.ravel())
    k = jnp.minimum(jnp.searchsorted(end, centres, method="compare_all"), len(end) - 1)
    room = jnp.minimum(centres - start[k], end[k] - centres) - INSIDE * terms.magnitude(centres)
    radius = jnp.maximum(0, jnp.minimum(dt[k] / 4, room))[:, None]
    values = _potentials(terms, psi, jnp.where(radius > 0, centres[:, None] + radius * _SHELLS, 0), grid)
    chord = (values[..., :1] * (1 - _SHELLS) + values[..., -1:] * (1 + _SHELLS)) / 2
    area = (jnp.abs(values - chord) * (radius * np.gradient(_SHELLS))).sum((-2, -1))
    return estimate._replace(missed=_over_state(terms.balanced(psi), grid, split)(area))


def _quadrature_error(is_splitting: bool, order: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes in a step and the weights of Lobatto's rule less the rule by which the method sums V."""
    nodes, weights = _LOBATTO[2]
    if is_splitting:
        weights = np.array(COMPOSITIONS[order])
        nodes = np.cumsum(weights) - weights / 2
    nodes, index = np.unique(np.append(_LOBATTO[order][0], nodes).round(14), return_inverse=True)
    return nodes, np.bincount(index, np.append(_LOBATTO[order][1], -weights))


def _from_kicks(
    estimate: Estimate, kicks: Real, terms: Terms, psi: Field, block: Block, method: Method
) -> tuple[Estimate, Float[Array, ""]]:
    """The estimate with the last kicks of a block, and the error that all of them show.

    The steps sum the kicks as a quadrature rule would, so differences of the method's order tell its error.
    They are taken of the squares, which are smooth at zero. They go on from the last block if that had the
    same step, and if no term can have jumped since.
    """
    goes_on = (jnp.abs(estimate.kicked_dt - block.dt) <= 1e-9 * block.dt) & (not terms.time_dependent)
    kicks = jnp.where(jnp.arange(len(kicks)) < block.count, kicks, np.nan)
    kicks = jnp.concatenate([jnp.where(goes_on, estimate.kicks, np.nan), kicks])
    error = jnp.nansum(jnp.abs(jnp.diff(kicks[4 - method.order :], method.order)))
    if method.watched_from:
        error *= block.dt * lax.stop_gradient(jnp.abs(jnp.asarray(terms.a)).max()) >= method.watched_from
    estimate = estimate._replace(kicks=lax.dynamic_slice_in_dim(kicks, block.count, 4), kicked_dt=block.dt)
    return estimate, error / (
        2 * jnp.sqrt(jnp.nan_to_num(kicks).max()) * jnp.sqrt(squared_norm(terms, psi)) + 1e-300
    )


def next_estimate(
    estimate: Estimate,
    local: Array,
    terms: Terms,
    psi: Field,
    peaks: Peaks,
    block: Block,
    size: int,
    method: Method,
) -> Estimate:
    """After a block of at most `size` steps. `local` is its step's distance from two halves, or negative."""
    order, grid = method.order, method.grid
    step = jnp.where(local < 0, estimate.step, block.dt)
    local = jnp.where(local < 0, estimate.local, local / (1 - 0.5**order))
    error = block.count * local * (block.dt / step) ** (order + 1)
    estimate = estimate._replace(sampled=estimate.sampled + error)
    if peaks.kicks is not None:
        estimate, watched = _from_kicks(estimate, peaks.kicks, terms, psi, block, method)
        error = jnp.maximum(error, watched)
    estimate = estimate._replace(local=local, step=step, summed=(summed := estimate.summed + error))
    if not terms.time_dependent:
        return estimate
    terms, psi = lax.stop_gradient((terms, psi))
    nodes, weights = _quadrature_error(method.is_splitting, order)
    index = jnp.arange(size)
    times = block.start + block.dt * (jnp.minimum(index, block.count - 1)[:, None] + nodes)
    phases = block.dt * _potentials(
        terms, psi, times + INSIDE * terms.magnitude(times + block.dt) * (1 - 2 * nodes), grid
    )
    taken, mean = index < block.count, _over_state(terms.balanced(psi), grid, method.mesh is not None)
    errors = (phases * weights).sum(-1) * taken
    phase = estimate.phase + errors.sum(-1)
    missed = mean(jnp.maximum(jnp.abs(phase), 2 * jnp.abs(errors).max(-1)))  # those at jumps cancel by chance
    if not method.is_splitting:  # RK4's own error in a strong pulse that no sample has met
        summed += mean((jnp.ptp(phases, axis=-2).max(-1) / 2) ** 5 / 120 * block.count)
    return estimate._replace(summed=summed, phase=phase, missed=jnp.maximum(estimate.missed, missed))
