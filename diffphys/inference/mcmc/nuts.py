"""Chains of BlackJAX's No-U-Turn sampler (Hoffman and Gelman 2014), in step with each other and from Python.

They share one step size and one metric, so that many short chains adapt as well as one long one.
"""

import functools
import itertools
import time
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
from ...core.arguments import numpy_generator
from ...core.devices.meshes import in_shares, placed, readable
from ...core.text import progress_bar
from ...core.tracing.reuse import compiled, shared_jit
from ...core.trees import Matrix, Vector
from ..problem.model import require_room
from .density import Density
from .jumps import tuned_jumps
from .profiles import Evaluate

FIRST_STEP = 0.5
SPREAD = 1.5  # of the starts, in widths of the fit: more than 1, so that R-hat sees chains that do not mix
WINDOWS = (0.1, 0.2, 0.4, 0.8)  # of the warm-up. The metric is learnt between each two, then the step alone
DENSE_UP_TO, JUMPS_UP_TO = 100, 20  # parameters
MOST_DIVERGENT = 0.001  # of the trajectories
MOST_HALVINGS = 2  # of the step size, each with a fresh start of the draws, if more are unstable
MOST_CUT = 0.1  # of the trajectories: if more end at an invalid model, slow chains run longer and are thinned
THINNING = 4
FEWEST_DRAWS = 8
_FEWEST_THINNED, _LAGGING = 400, 0.6  # draws; the correlation of successive ones in a slow chain
_JUMPS_ABOVE = 0.4  # that correlation, from which on the chains also jump
_UNREACHABLE = 1e300  # a log density from which any step diverges
_DIVERGENT, _UNSTABLE, _ACCEPTANCE = -4, -3, -1  # among the columns that a transition returns


class Settings(NamedTuple):
    """The checked options of `sample` that concern the chains. `deadline` is by `time.monotonic`."""

    chains: int
    draws: int
    warmup: int
    acceptance: float
    max_depth: int
    key: Array
    mesh: Mesh | None
    progress: bool | None
    deadline: float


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


def run_chains(density: Density, arguments: Any, size: int, settings: Settings) -> Chains:
    """Sample a density that is roughly a unit Gaussian. After Ctrl-C or the deadline it returns what it has.

    Args:
        density: The log density, a function of the coordinates and `arguments`.
        arguments: The arrays of the model and the data.
        size: The number of parameters.
        settings: The options of `sample`.
    """
    chains, draws, warmup, acceptance, max_depth, key, mesh, progress, deadline = settings
    kernel = blackjax.nuts.build_kernel()

    def transition(
        key: Array, number: int, states: Any, step: float, metric: Array, arguments: Any
    ) -> tuple[Any, Any]:
        """With a step of zero, states of an unreachable density get their own from the diverged end."""

        def one(chain: tuple[Array, Any], step: float, metric: Array, arguments: Any) -> Any:
            return kernel(*chain, lambda v: density(v, arguments), step, metric, max_depth)

        keys = jax.random.split(jax.random.fold_in(key, number + 1), chains)
        many = jax.vmap(one, (0, None, None, None))
        states, info = readable(mesh, in_shares(many, mesh, (keys, states), step, metric, arguments))
        stalled = (info.num_trajectory_expansions >= max_depth) & ~info.is_turning
        left, right = info.trajectory_leftmost_state, info.trajectory_rightmost_state
        unstable = info.is_divergent & jnp.isfinite(left.logdensity + right.logdensity)
        for end in (left, right):
            own = (step == 0) & (end.logdensity != _UNREACHABLE)
            states = states._replace(
                logdensity=jnp.where(own, end.logdensity, states.logdensity),
                logdensity_grad=jnp.where(own[:, None], end.logdensity_grad, states.logdensity_grad),
            )
        columns = states.logdensity, info.is_divergent, unstable, stalled, info.acceptance_rate
        return states, jnp.column_stack([states.position, *columns])  # one array is quicker to fetch

    (key, arguments), numbers, shape = placed(mesh, (key, arguments)), itertools.count(), (chains, size)
    unit = np.eye(size) if size <= DENSE_UP_TO else np.ones(size)

    def unevaluated(positions: Matrix) -> tuple[Any, ...]:
        states = HMCState._make([positions, np.full(chains, _UNREACHABLE), np.zeros(shape)])
        return key, 0, states, 0.0, unit, arguments

    # The starts are evaluated by this program too, since one of their own would compile the model again.
    program = compiled(transition, *unevaluated(np.zeros(shape)))
    require_room(program, "run fewer chains")
    move = program if mesh is None else shared_jit(transition)  # whose states come back split

    def evaluate(positions: Matrix) -> tuple[Vector, Matrix]:
        _, values, gradients = program(*unevaluated(positions))[0]
        return np.asarray(values), np.asarray(gradients)

    states = _starts(evaluate, jax.random.fold_in(key, 0), shape)
    rows: list[np.ndarray] = []
    jumps = None
    with progress_bar(progress, total=warmup + draws) as bar:

        def advance(step: float, metric: np.ndarray) -> np.ndarray:
            nonlocal states
            states, row = move(
                key, next(numbers), jumps(states)[0] if jumps else states, step, metric, arguments
            )
            bar.update()
            return np.asarray(row)

        def has_time() -> bool:
            return len(rows) < FEWEST_DRAWS or time.monotonic() < deadline

        step, metric, early = _warm_up(advance, unit, warmup, acceptance)
        learnt, last = np.split(early, [int(share * warmup) for share in WINDOWS[-2:]])[1:]
        if size <= JUMPS_UP_TO and np.isfinite(metric).all() and _lags(last, _JUMPS_ABOVE):
            jumps = tuned_jumps(learnt.mean((0, 1)), metric, states, evaluate, numpy_generator(settings.key))
        halvings = unstable = 0
        try:
            while len(rows) < draws and has_time():
                rows.append(advance(step, metric))
                unstable += rows[-1][:, _UNSTABLE].sum()
                if unstable > MOST_DIVERGENT * chains * draws and halvings < MOST_HALVINGS:
                    bar.total += len(rows)
                    step, halvings, unstable, rows = step / 2, halvings + 1, 0, []
            if draws >= _FEWEST_THINNED and _is_slowed_by_a_cut(np.array(rows), size):
                bar.total += (THINNING - 1) * draws
                while len(rows) < THINNING * draws and has_time():
                    rows.append(advance(step, metric))
        except KeyboardInterrupt:
            if len(rows) < FEWEST_DRAWS:
                raise
    kept = min(len(rows), draws)
    table = np.stack([rows[i * len(rows) // kept] for i in range(kept)], axis=1)
    return Chains(table[..., :size], table[..., size], *np.moveaxis(table[..., size + 1 : -1] > 0, -1, 0))


def _is_slowed_by_a_cut(rows: Float[np.ndarray, "draws chains columns"], size: int) -> bool:
    """Whether many trajectories end early at an invalid model, so that a draw stays near the one before."""
    ended_early = np.mean(rows[..., _DIVERGENT] - rows[..., _UNSTABLE])
    return bool(ended_early > MOST_CUT) and _lags(rows[..., :size], _LAGGING)


def _lags(positions: Float[np.ndarray, "draws chains n"], correlation: float) -> bool:
    """Whether successive draws of some coordinate have more than this correlation."""
    moves = np.mean(np.diff(positions, axis=0) ** 2, axis=(0, 1))
    return bool(np.any(moves < 2 * (1 - correlation) * positions.var(axis=(0, 1))))


def _warm_up(
    advance: Callable[[float, np.ndarray], np.ndarray], metric: np.ndarray, warmup: int, acceptance: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The step size, by dual averaging, the metric, from the draws of growing windows, and all the draws."""
    restart, tune, settle = _step_size_adaptation(acceptance)
    size, tuner = len(metric), restart(FIRST_STEP)
    ends, step, positions = [int(share * warmup) for share in WINDOWS], FIRST_STEP, []
    for number in range(1, warmup + 1):
        row = advance(step, metric)
        positions.append(row[:, :size])
        tuner = tune(tuner, row[:, _ACCEPTANCE].mean())
        step = float(np.exp(tuner.log_step_size))
        if number in ends[1:]:
            metric = _metric(np.array(positions[ends[ends.index(number, 1) - 1] :]), metric)
            tuner = restart(step := float(settle(tuner)))
    return float(settle(tuner)), metric, np.array(positions)


@functools.cache
def _step_size_adaptation(acceptance: float) -> tuple[Any, ...]:
    return tuple(map(jax.jit, dual_averaging_adaptation(acceptance)))
