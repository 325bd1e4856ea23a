"""The loop over rapidity, and the checks of what it produced."""

import enum
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core import Status, euler_step, nan_where, rk4_step
from ..core.arguments import all_positive
from ..core.arrays import NumPyBudget, jit, stop_gradient, suits_numpy, xp
from ..core.devices.tiers import may_start_cheaply
from .interpolation import truncation_error
from .operators import Amplitude, History, Operator
from .quadrature import COLOURS

STEPPERS = {"rk4": rk4_step, "euler": euler_step}

LARGEST_TAIL = 1e-6  # N at r_min. A front that is nearer changes its speed by the end of the grid.
LARGEST_SURVIVAL = 1e-3  # 1 - N at r_max
LARGEST_GRID_ERROR = 1e-3
OVERSHOOT = 1e-3  # how far N may leave [0, 1]
LARGEST_EXCESS = 0.05  # how far it may pass 1 if the equation itself takes it there, behind a steep front
_FRONT = 1e-4  # the least N whose relative error counts in the error of the steps

_FINITE_NC_POWER = COLOURS**2 / (COLOURS**2 - 1)  # Nc / (2 CF)

_IN_NUMPY = NumPyBudget(seconds=1.0)
_STEP_SECONDS = 2e-3  # in NumPy, on the default grid


class Fault(enum.IntEnum):
    """Why an evolution failed, in the order in which the causes are tested."""

    NONE = 0
    PARAMETERS = 1
    INITIAL = 2
    TOP = 3
    INITIAL_TAIL = 4
    STEEP = 5
    UNSTABLE = 6
    BOTTOM = 7
    STEP = 8


_STATUS = {
    Fault.NONE: Status.OK,
    Fault.PARAMETERS: Status.INVALID_INPUT,
    Fault.INITIAL: Status.INVALID_INPUT,
    Fault.UNSTABLE: Status.UNSTABLE,
}


def evolve(operator: Operator, *numbers: Any, stepper: str, steps: int, finite_nc: bool) -> dict[str, Array]:
    """`_evolve`, in NumPy while that is quicker than compiling it. A user's operator is written for JAX."""
    settings = {"stepper": stepper, "steps": steps, "finite_nc": finite_nc}
    weights = operator.weights
    if type(operator) is Operator and weights.linear.dtype == float and not finite_nc and may_start_cheaply():
        problem = type(weights), weights.grid, stepper, steps
        expected = _STEP_SECONDS * steps * max(1, weights.grid.size / 140) ** 2
        if _IN_NUMPY.allows(problem, expected) and suits_numpy(operator, numbers):
            return _IN_NUMPY.run(problem, _evolve, operator, *numbers, **settings)
    return _evolve(operator, *numbers, **settings)


@functools.partial(jit, static_argnames=("stepper", "steps", "finite_nc"))
def _evolve(
    operator: Operator,
    x0: Float[Array, ""],
    r: Float[Array, " points"],
    start: Amplitude,
    dy: float,
    limits: tuple[float, float, float],
    stepper: str,
    steps: int,
    finite_nc: bool,
) -> dict[str, Array]:
    """Solve dN/dY = operator(N) on the radii `r`, and judge it by the solver's r_min, r_max and rtol.

    Returns:
        The fields of a `Dipole` that the evolution determines.
    """
    r_min, r_max, rtol = limits
    first = _survival_power(start, _FINITE_NC_POWER) if finite_nc else start
    values, rates = operator.integrate(first, STEPPERS[stepper], dy, steps)

    n, slopes, r, start = stop_gradient((values.astype(float), rates.astype(float), r, start))
    step_error = _step_error(n, slopes, dy, np.finfo(values.dtype).eps)
    grid_error = xp.max(xp.abs(truncation_error(n, operator.weights.grid.stencil)), axis=1)
    index = np.arange(r.size)
    bottom, top = (r <= r_min) | (index == 0), (r >= r_max) | (index == r.size - 1)
    valid = (operator.factor >= 0) & all_positive(x0, operator.factor + 1, *operator.positive) & (x0 <= 1)
    faults = {
        Fault.PARAMETERS: ~valid,
        Fault.INITIAL: _outside(start, 1e-6, 1e-6),
        Fault.TOP: top & (1 - start > LARGEST_SURVIVAL),
        Fault.INITIAL_TAIL: bottom & (start > LARGEST_TAIL),
        Fault.STEEP: grid_error[0] > LARGEST_GRID_ERROR,
        Fault.UNSTABLE: _outside(n, OVERSHOOT, OVERSHOOT if operator.is_bounded else LARGEST_EXCESS),
        Fault.BOTTOM: bottom & (xp.abs(n) > LARGEST_TAIL),
        Fault.STEP: ~(step_error <= rtol),
    }
    # One reduction for all the tests, since each would be compiled on its own.
    codes = functools.reduce(
        xp.minimum, (xp.where(bad, code.value, len(Fault)) for code, bad in faults.items())
    )
    fault = (codes.min() % len(Fault)).astype(xp.int32)
    status = xp.array([_STATUS.get(each, Status.UNRESOLVED).value for each in Fault], xp.int32)[fault]

    if finite_nc:
        values, rates = jax.jvp(lambda n: _survival_power(n, 1 / _FINITE_NC_POWER), (values,), (rates,))
    evidence = {"step_error": step_error, "grid_error": grid_error.max(), "_fault": fault, "status": status}
    return nan_where(fault != 0, {"values": values, "_rates": rates}) | evidence


def _survival_power(n: Array, power: float) -> Array:
    """1 - (1 - N)^power, which takes the Gaussian truncation to the BK equation and back."""
    saturated = n > 1 - 4 * xp.finfo(n.dtype).eps
    return xp.where(saturated, n, -xp.expm1(power * xp.log1p(-xp.where(saturated, 0, n))))


def _outside(n: Array, below: float, above: float) -> Bool[Array, "..."]:
    return ~((n >= -below) & (n <= 1 + above))


def simpson_defects(n: History, slopes: History, dy: float | Array) -> Float[Array, "steps-2 points"]:
    """The local error of each pair of steps: what it misses of Simpson's rule."""
    return n[2:] - n[:-2] - dy / 3 * (slopes[:-2] + 4 * slopes[1:-1] + slopes[2:])


def _step_error(n: History, slopes: History, dy: float, eps: float) -> Float[Array, ""]:
    """The relative error of N at the front: the local errors, added up."""
    relative = xp.max(xp.abs(simpson_defects(n, slopes, dy)) / xp.maximum(n[2:], _FRONT), axis=1)
    return (len(n) - 1) / 2 * xp.mean(xp.maximum(relative - 2 * eps, 0))
