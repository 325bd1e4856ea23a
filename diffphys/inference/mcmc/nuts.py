"""Chains of BlackJAX's No-U-Turn sampler (Hoffman and Gelman 2014), in step with each other and from Python.

They share one step size and one metric, so that many short chains adapt as well as one long one.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.mcmc.hmc import HMCState
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float

from ...core import InputError
from ...core.devices.meshes import in_shares, placed, readable
from ...core.text import progress_bar
from ...core.tracing.reuse import compiled, shared_jit
from ...core.trees import Matrix, Vector
from ..problem.model import require_room
from .density import Density
from .profiles import Evaluate

FIRST_STEP = 0.5
SPREAD = 1.5  # of the starts, in widths of the fit: more than 1, so that R-hat sees chains that do not mix
WINDOWS = (0.1, 0.2, 0.4, 0.8)  # of the warm-up. The metric is learnt between each two, then the step alone
DENSE_UP_TO = 100  # parameters
MOST_DIVERGENT = 0.001  # of the trajectories
MOST_HALVINGS = 2  # of the step size, each with a fresh start of the draws, if more are unstable
MOST_CUT = 0.1  # of the trajectories: if more end at an invalid model, slow chains run longer and are thinned
THINNING = 4
_FEWEST_THINNED, _LAGGING = 400, 0.6  # draws; the correlation of successive ones in a slow chain
_DIVERGENT, _UNSTABLE, _ACCEPTANCE = -4, -3, -1  # among the columns that a transition returns


class Settings(NamedTuple):
    """The checked options of `sample` that concern the chains."""

    chains: int
    draws: int
    warmup: int
    acceptance: float
    max_depth: int
    key: Array
    mesh: Mesh | None
    progress: bool | None


class Chains(NamedTuple):
    """What came after the warm-up.

    `unstable` marks the divergent trajectories that met no invalid model, and `stalled` those that the
    greatest depth cut off.
    """

    positions: Float[np.ndarray, "chains draws n"]
    log_density: Float[np.ndarray, "chains draws"]
    divergent: Bool[np.ndarray, "chains draws"]
    unstable: Bool[np.ndarray, "chains draws"]
    stalled: Bool[np.ndarray, "chains draws"]


def in_batches(density: Density, arguments: Any, shape: tuple[int, int]) -> Evaluate:
    """The density and its gradient at any number of points, from one compiled batch of this shape."""
    batch = compiled(jax.vmap(jax.value_and_grad(density), (0, None)), np.zeros(shape), arguments)
    require_room(batch, "run fewer chains")
    size = shape[0]

    def evaluate(points: Matrix) -> tuple[Vector, Matrix]:
        padded = np.pad(points, ((0, -len(points) % size), (0, 0)), "edge")
        parts = jax.device_get([batch(part, arguments) for part in np.split(padded, len(padded) // size)])
        values, gradients = (np.concatenate(column)[: len(points)] for column in zip(*parts, strict=True))
        return values, gradients

    return evaluate


def _starts(evaluate: Evaluate, key: Array, shape: tuple[int, int]) -> HMCState:
    """Draws about the origin, each pulled in until the model is valid there.

    The origin may lie on the edge of the valid region, so they are pulled towards a valid draw, if any.
    """
    positions = SPREAD * np.asarray(jax.random.normal(key, shape))
    for attempt in range(1, 60):
        values, gradients = evaluate(positions)
        if (valid := np.isfinite(values)).all():
            return HMCState(*jax.device_put((positions, values, gradients)))
        if valid.any():
            positions[~valid] = (positions[~valid] + positions[values.argmax()]) / 2
        else:
            positions = (
                SPREAD * 0.7**attempt * np.asarray(jax.random.normal(jax.random.fold_in(key, attempt), shape))
            )
    raise InputError(
        "The model or the prior is not finite near the best fit. Keep the fit valid with bounds."
    )


def _metric(positions: Float[np.ndarray, "draws chains n"], before: np.ndarray) -> np.ndarray:
    """The covariance of the draws, with the metric before counting as some more of them."""
    draws = positions.reshape(-1, positions.shape[-1])
    seen = draws.var(0) if before.ndim == 1 else np.atleast_2d(np.cov(draws.T, bias=True))
    weight = 5 * len(before) ** (before.ndim - 1) + 10
    return (len(draws) * seen + weight * before) / (len(draws) + weight)


def run_chains(density: Density, arguments: Any, evaluate: Evaluate, size: int, settings: Settings) -> Chains:
    """Sample a density that is roughly a unit Gaussian. After Ctrl-C it returns the draws that it has.

    Args:
        density: The log density, a function of the coordinates and `arguments`.
        arguments: The arrays of the model and the data.
        evaluate: The same density, for the starts.
        size: The number of parameters.
        settings: The options of `sample`.
    """
    chains, draws, warmup, acceptance, max_depth, key, mesh, progress = settings
    kernel = blackjax.nuts.build_kernel()

    @shared_jit
    def transition(
        key: Array, number: int, states: Any, step: float, metric: Array, arguments: Any
    ) -> tuple[Any, Any]:
        def one(chain: tuple[Array, Any], step: float, metric: Array, arguments: Any) -> Any:
            return kernel(*chain, lambda v: density(v, arguments), step, metric, max_depth)

        keys = jax.random.split(jax.random.fold_in(key, number + 1), chains)
        many = jax.vmap(one, (0, None, None, None))
        states, info = readable(mesh, in_shares(many, mesh, (keys, states), step, metric, arguments))
        stalled = (info.num_trajectory_expansions >= max_depth) & ~info.is_turning
        ends = info.trajectory_leftmost_state.logdensity + info.trajectory_rightmost_state.logdensity
        unstable = info.is_divergent & jnp.isfinite(ends)
        columns = states.logdensity, info.is_divergent, unstable, stalled, info.acceptance_rate
        return states, jnp.column_stack([states.position, *columns])  # one array is quicker to fetch

    states = _starts(evaluate, jax.random.fold_in(key, 0), (chains, size))
    (key, states, arguments), numbers = placed(mesh, (key, states, arguments)), itertools.count()
    rows: list[np.ndarray] = []
    with progress_bar(progress, total=warmup + draws) as bar:

        def advance(step: float, metric: np.ndarray) -> np.ndarray:
            nonlocal states
            states, row = transition(key, next(numbers), states, step, metric, arguments)
            bar.update()
            return np.asarray(row)

        step, metric = _warm_up(advance, size, warmup, acceptance)
        halvings = unstable = 0
        try:
            while len(rows) < draws:
                rows.append(advance(step, metric))
                unstable += rows[-1][:, _UNSTABLE].sum()
                if unstable > MOST_DIVERGENT * chains * draws and halvings < MOST_HALVINGS:
                    bar.total += len(rows)
                    step, halvings, unstable, rows = step / 2, halvings + 1, 0, []
            if draws >= _FEWEST_THINNED and _is_slowed_by_a_cut(np.array(rows), size):
                bar.total += (THINNING - 1) * draws
                rows = [*rows, *(advance(step, metric) for _ in range((THINNING - 1) * draws))][::THINNING]
        except KeyboardInterrupt:
            if len(rows) < 8:
                raise
    table = np.stack(rows, axis=1)
    return Chains(table[..., :size], table[..., size], *np.moveaxis(table[..., size + 1 : -1] > 0, -1, 0))


def _is_slowed_by_a_cut(rows: Float[np.ndarray, "draws chains columns"], size: int) -> bool:
    """Whether many trajectories end early at an invalid model, so that a draw stays near the one before."""
    positions = rows[..., :size]
    moves = np.mean(np.diff(positions, axis=0) ** 2, axis=(0, 1))
    is_slow = np.any(moves < 2 * (1 - _LAGGING) * positions.var(axis=(0, 1)))
    return bool(is_slow and np.mean(rows[..., _DIVERGENT] - rows[..., _UNSTABLE]) > MOST_CUT)


def _warm_up(
    advance: Callable[[float, np.ndarray], np.ndarray], size: int, warmup: int, acceptance: float
) -> tuple[float, np.ndarray]:
    """The step size, by dual averaging, and the metric, from the draws of growing windows."""
    restart, tune, settle = _step_size_adaptation(acceptance)
    metric, tuner = np.eye(size) if size <= DENSE_UP_TO else np.ones(size), restart(FIRST_STEP)
    ends, step, positions = [int(share * warmup) for share in WINDOWS], FIRST_STEP, []
    for number in range(1, warmup + 1):
        row = advance(step, metric)
        positions.append(row[:, :size])
        tuner = tune(tuner, row[:, _ACCEPTANCE].mean())
        step = float(np.exp(tuner.log_step_size))
        if number in ends[1:]:
            metric = _metric(np.array(positions[ends[ends.index(number, 1) - 1] :]), metric)
            tuner = restart(step := float(settle(tuner)))
    return float(settle(tuner)), metric


@functools.cache
def _step_size_adaptation(acceptance: float) -> tuple[Any, ...]:
    return tuple(map(jax.jit, dual_averaging_adaptation(acceptance)))
