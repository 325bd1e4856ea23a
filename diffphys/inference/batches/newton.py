"""Damped Newton steps within bounds, for all members of a batch in one compiled loop.

The members start near their minima, as toys and bootstraps do. Each ends with its own status.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...core import Status
from ..problem.likelihoods import Cost, Targets
from ..problem.model import DIFFERENTIATE
from ..problem.observations import whiten

RUNNING = -1
_STEPS_A_CALL = 25  # after which Python has its turn, for Ctrl-C and to regroup the members
_SETTLED, _STALLED = 1e-10, 1e-6  # what a step would gain: where it is the last, and where it may fail
_NEAR = 1e-3  # of a parameter's size or error: a longer last step is that of a run to infinity
_LEAST_PIVOT, _UNDETERMINED = 1e-14, 1e12  # of a curvature with a unit diagonal, and of its inverse
_FADED = 1e-12  # of the curvature that a parameter has in the first fit
_DIFFERENCE = 1e-4  # in widths, for a Hessian from gradients


class Method(NamedTuple):
    """What decides the compiled program.

    Attributes:
        curvature: "jacobian" as in Gauss and Newton's method, "exact", or "differences" of the gradient.
        mode: That of differentiation.
        dof: For data without errors, what χ² is divided by to give their variance. Else zero.
    """

    cost: Cost
    curvature: str
    mode: str
    eps: float
    dof: int


class Member(NamedTuple):
    """One problem, and how far its search has come. A `whitener` or `events` of None is the shared one."""

    x: Any
    lower: Any
    upper: Any
    damping: Any
    steps: Any
    wall: Any
    values: Any
    whitener: Any
    events: Any


class Shared(NamedTuple):
    """What all members have in common.

    Attributes:
        widths: Those of the first fit, for each parameter with the others held.
        reach: Its errors, or infinity where it has none.
        spare: How many members of a chunk may be left running, to go on in a fuller one.
    """

    arrays: Any
    whitener: Any
    widths: Any
    reach: Any
    most_steps: Any
    spare: Any


class Outcome(NamedTuple):
    """A member at its best point. `covariance` is the inverse of half the Hessian."""

    x: Any
    cost: Any
    gradient: Any
    covariance: Any
    damping: Any
    steps: Any
    is_negative: Any
    status: Any


class _State(NamedTuple):
    best: Outcome
    curvature: Array
    trial: Array
    growth: Array  # of the damping, at the next step that fails


def search(function: Callable[..., list[Array]], members: Member, shared: Shared, method: Method) -> Outcome:
    """Some steps of all members. Those that are not done have the status `RUNNING`."""

    def start(member: Member) -> _State:
        x, square, flags = member.x, jnp.zeros((member.x.size,) * 2), (jnp.bool_(False), jnp.int32(RUNNING))
        best = Outcome(x, jnp.inf, 0 * x, square, member.damping, member.steps, *flags)
        return _State(best, square, x, jnp.asarray(4.0))

    def advance(state: _State, member: Member) -> _State:
        new = _step(state, _expansion(function, state.trial, member, shared, method), member, shared, method)
        return jax.tree.map(lambda a, b: jnp.where(state.best.status == RUNNING, a, b), new, state)

    def goes_on(carry: tuple[Array, _State]) -> Array:
        count, running = carry[0], jnp.sum(carry[1].best.status == RUNNING)
        return (count < _STEPS_A_CALL) & (running > jnp.where(count < 2, 0, shared.spare))

    first = jnp.int32(0), jax.vmap(start)(members)
    return lax.while_loop(goes_on, lambda c: (c[0] + 1, jax.vmap(advance)(c[1], members)), first)[1].best


def _expansion(
    function: Callable[..., list[Array]], x: Array, member: Member, shared: Shared, method: Method
) -> tuple[Array, ...]:
    """The cost, its gradient, half its Hessian, `Cost.is_negative`, and the gain that rounding would show."""
    arrays = shared.arrays if member.events is None else [*shared.arrays[:-1], member.events]
    whitener = shared.whitener if member.whitener is None else member.whitener
    targets = Targets(member.values, whitener, member.wall)
    if method.curvature == "jacobian":
        output, jacobian = DIFFERENTIATE[method.mode](lambda x: function(x, arrays)[0], x, member.values.size)
        residuals, jacobian = whiten(whitener, output - member.values), whiten(whitener, jacobian)
        weights = whitener if whitener.ndim == 1 else jnp.diag(whitener)
        cost, rounding = residuals @ residuals, jnp.sum((16 * method.eps * weights * output) ** 2)
        return cost, 2 * residuals @ jacobian, jacobian.T @ jacobian, jnp.bool_(False), rounding

    def judged(x: Array) -> Array:
        output = function(x, arrays)[0]
        return jnp.stack([method.cost(output, targets), method.cost.is_negative(output)])

    def first_order(x: Array) -> tuple[Array, tuple[Array, Array]]:
        values, gradient = DIFFERENTIATE[method.mode](judged, x, 1)
        return gradient[0], (values, gradient[0])

    if method.curvature == "exact":
        hessian, (values, gradient) = jax.jacfwd(first_order, has_aux=True)(x)
    else:
        steps = max(_DIFFERENCE, 100 * method.eps**0.5) * shared.widths
        steps = jnp.where(member.lower == member.upper, 0, jnp.where(x + steps > member.upper, -steps, steps))
        gradients, (values, _) = jax.vmap(first_order)(x + jnp.vstack([0 * x, jnp.diag(steps)]))
        values, gradient = values[0], gradients[0]
        hessian = (gradients[1:] - gradient) / jnp.where(steps == 0, 1, steps)[:, None]
    return values[0], gradient, (hessian + hessian.T) / 4, values[1] > 0, jnp.zeros(())


def _step(
    state: _State, expansion: tuple[Array, ...], member: Member, shared: Shared, method: Method
) -> _State:
    """Take or refuse the trial point, test the best one, and propose the next."""
    cost, gradient, curvature, is_negative, rounding = expansion
    best, step, is_first = state.best, state.trial - state.best.x, state.best.cost == jnp.inf
    is_valid = jnp.isfinite(cost + gradient.sum() + curvature.sum())
    unit = jnp.fmin(cost, best.cost) / less_gaps(method.dof, member.whitener) if method.dof else 1.0
    bend = step @ state.curvature @ step
    expected, change = -(best.gradient @ step + bend), cost - best.cost
    # Where the values are too noisy to show a change, the gradients do.
    noise = (_STALLED + 1e3 * method.eps) * unit
    is_small = jnp.maximum(jnp.abs(expected), jnp.abs(change)) < noise + 1e3 * method.eps * jnp.abs(cost)
    change = jnp.where(is_small, (best.gradient + gradient) @ step / 2, change)
    is_taken = is_valid & (is_first | (change < 0))
    x, cost, gradient, curvature, is_negative = jax.tree.map(
        lambda new, old: jnp.where(is_taken, new, old),
        (state.trial, cost.astype(float), gradient, curvature, is_negative),
        (best.x, best.cost, best.gradient, state.curvature, best.is_negative),
    )

    scale = jnp.sqrt(jnp.maximum(jnp.abs(jnp.diag(curvature)), _FADED / shared.widths**2))
    halving = jnp.abs(bend) / jnp.maximum(jnp.sum((scale * step) ** 2), np.finfo(float).tiny)
    is_good, is_poor = -change > 0.75 * expected, -change < 0.25 * expected
    after_gain = jnp.where(
        is_good, best.damping / 5, jnp.where(is_poor, 2 * best.damping + halving / 3, best.damping)
    )
    after_loss = jnp.maximum(state.growth * best.damping, jnp.maximum(halving, _LEAST_PIVOT))
    damping = jnp.where(is_first, best.damping, jnp.where(is_taken, after_gain, after_loss))

    is_pressed = ((x <= member.lower) & (gradient >= 0)) | ((x >= member.upper) & (gradient <= 0))
    is_pressed &= (gradient != 0) | (member.lower == member.upper)
    scaled, identity = curvature / scale / scale[:, None], np.eye(x.size)
    free = jnp.where(is_pressed | is_pressed[:, None], identity, scaled)
    (inverse, damped, whole), least = jax.vmap(_inverse)(jnp.stack([free, free + damping * identity, scaled]))
    slopes = jnp.where(is_pressed, 0, gradient / scale / 2)
    newton, gain = -(inverse @ slopes) / scale, slopes @ inverse @ slopes

    is_level = (gain < _SETTLED * unit + rounding) | (~is_taken & is_valid & (gain < noise))
    is_done = is_level & (least[0] > -1e-8) & jnp.all(jnp.abs(newton) <= _NEAR * (jnp.abs(x) + shared.reach))
    steps = best.steps + ~is_first
    has_failed = (steps >= shared.most_steps) | (damping > 1 / _LEAST_PIVOT)
    status = jnp.select(
        [cost == jnp.inf, is_done, has_failed],
        [Status.NOT_FINITE.value, Status.OK.value, Status.NOT_CONVERGED.value],
        RUNNING,
    )
    covariance = _covariance(inverse, whole, least[2], is_pressed) * unit / scale / scale[:, None]
    last = jnp.where(is_done, jnp.clip(x + newton, member.lower, member.upper), x)
    best = Outcome(last, cost, gradient, covariance, damping, steps, is_negative, status.astype(jnp.int32))
    trial = _within(x, -(damped @ slopes) / scale, member.lower, member.upper)
    return _State(best, curvature, trial, jnp.where(is_taken, 4.0, 2 * state.growth))


def less_gaps(dof: int, whitener: Any) -> Any:
    """The degrees of freedom of data sets without errors, whose own weights are zero in their gaps."""
    return dof if whitener is None else dof - (whitener == 0).sum(-1)


def _within(x: Array, step: Array, lower: Array, upper: Array) -> Array:
    """The step, ending on the first bound that it meets, and along those that `x` is on."""
    gap = jnp.where(step > 0, upper, lower) - x
    room = jnp.min(jnp.where((gap != 0) & (step != 0), gap / step, jnp.inf))
    return jnp.clip(x + jnp.minimum(1, room * (1 + 1e-12)) * step, lower, upper)


def _inverse(matrix: Float[Array, "n n"]) -> tuple[Float[Array, "n n"], Float[Array, ""]]:
    """By Gauss and Jordan, with the least pivot. Pivots are made positive, so that a step leads downhill."""

    def sweep(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, is_pivot = carry[0], np.arange(len(carry[0])) == k
        column, pivot = jnp.where(is_pivot, -1, matrix[k]), matrix[k, k]
        rest = jnp.where(is_pivot | is_pivot[:, None], 0, matrix)
        divisor = jnp.maximum(jnp.abs(pivot), _LEAST_PIVOT)
        return rest - jnp.outer(column, column) / divisor, jnp.minimum(carry[1], pivot)

    swept, least = lax.fori_loop(0, len(matrix), sweep, (matrix, jnp.asarray(jnp.inf)))
    return -swept, least


def _covariance(of_free: Array, whole: Array, least: Array, is_pressed: Bool[Array, " n"]) -> Array:
    """As for one fit: bounds are ignored if the curvature allows it, and else those on one get NaN."""
    holds = is_pressed.any() & ((least < -1e-8) | jnp.any(is_pressed & (jnp.diag(whole) > _UNDETERMINED)))
    matrix = jnp.where(holds, jnp.where(is_pressed | is_pressed[:, None], jnp.nan, of_free), whole)
    is_open = jnp.diag(matrix) > _UNDETERMINED
    return jnp.where(is_open | is_open[:, None], np.where(np.eye(len(matrix)), np.inf, np.nan), matrix)
