"""The largest stable time step (Caplan and Carretero-González 2013, with the local terms added)."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, is_traced, require_choice
from ..discrete import Terms, as_field, field_shape, prepare
from ..equation import Equation
from ..grid import Grid, concrete, one_time
from ..pairs import Field, Real, density
from ..scheme import SCHEMES
from .schedule import TimeStep

MARGIN = 0.8
RK4_LIMIT = 2 * math.sqrt(2)  # on dt·|λ| along the imaginary axis
_DAMPING_WEIGHT = RK4_LIMIT / 2.78  # the limit along the real axis is 2.78
_SYMBOLS = {"central": (4.0, 1.0), "2shoc": (16 / 3, 1.373)}  # the largest |h²∂²| and |h∂|
_SAMPLES, _MOST_SAMPLES = 33, 100_000  # of an equation that depends on time
ADVISED_RTOL = 1e-2  # the error at which a run fails whose step the library has advised


def fastest_rate(terms: Terms, densities: Real, grid: Grid, scheme: str) -> Float[Array, ""]:
    """A bound on the eigenvalues of the finite-difference equation, linearised about a state."""
    second, first = _SYMBOLS[scheme]
    local = -terms.frequency(densities) - terms.stiffness(densities)
    up, down = (
        sum(
            jnp.maximum(0, (sign * terms.a_along(k)).max()) * second / grid.spacing[k] ** 2 for k in grid.axes
        )
        + jnp.maximum(0, (sign * local).max())
        for sign in (1, -1)
    )
    rate = jnp.maximum(up, down) + _general_rate(terms, densities)
    if terms.absorption is not None:
        rate += _DAMPING_WEIGHT * terms.absorption.max()
    if terms.rabi is not None:
        rate += jnp.abs(terms.rabi).sum(1).max()
    if terms.rotation is not None:
        (x, y), (hx, hy) = (max(map(abs, ends)) for ends in grid.bounds[:2]), grid.spacing[:2]
        rate += jnp.abs(terms.rotation) * first * (x / hy + y / hx)
    return rate.astype(float)


def _general_rate(terms: Terms, densities: Real) -> Any:
    """About how fast the user's general terms act, from their answer to an even change of ψ."""
    if (extra := terms.extra) is None:
        return 0.0
    psi = jnp.sqrt(densities) + 0j
    actions = [functools.partial(term.whole, t=extra.t, space=extra.space) for term in extra.general]
    slopes = [jax.jvp(action, (psi,), (jnp.ones_like(psi),))[1] for action in actions]
    return sum(jnp.nan_to_num(jnp.abs(slope), posinf=0).max() for slope in slopes)  # |ψ| has none at zero


def _spectral_rate(terms: Terms, densities: Real, grid: Grid) -> Float[Array, ""]:
    """The fastest turn of any wave, by L and the mean field."""
    if not terms.symbols:
        rate = sum(jnp.abs(terms.a_along(k)).max() * (np.pi / grid.spacing[k]) ** 2 for k in grid.axes)
    else:
        diagonal, matrix = terms.symbol(grid)
        rate = jnp.abs(diagonal.real).max() + (0 if matrix is None else jnp.abs(matrix).sum(1).max())
    return (rate + jnp.abs(terms.stiffness(densities)).max() + _general_rate(terms, densities)).astype(float)


@functools.partial(jax.jit, static_argnames=("grid", "scheme"))
def largest_step(
    terms: Terms, psi: Field, t_max: Any, grid: Grid, scheme: str, samples: Any = _SAMPLES
) -> Float[Array, ""]:
    """The bound for a run from ψ up to `t_max`, with no margin."""
    densities = density(psi)
    limit = np.pi if scheme == "fourier" else RK4_LIMIT

    def rate(now: Terms) -> Array:
        return (
            _spectral_rate(now, densities, grid)
            if scheme == "fourier"
            else fastest_rate(now, densities, grid, scheme)
        )

    if scheme == "fourier":
        terms = terms._replace(potential=None)
    if not terms.time_dependent:
        return limit / rate(terms)

    def faster(k: Array, fastest: Array) -> Array:
        return jnp.maximum(fastest, rate(terms.at(k * t_max / (samples - 1), grid)))

    return limit / lax.fori_loop(0, samples, faster, jnp.zeros(()))


@functools.partial(jax.jit, static_argnames="grid")
def largest_difference(potential: Real, grid: Grid) -> Float[Array, ""]:
    """Of V between neighbouring points: the fastest rate at which a force can change kh."""
    potential = jnp.array(potential, ndmin=grid.ndim)
    return jnp.stack([jnp.abs(jnp.diff(potential, axis=k)).max(initial=0) for k in grid.axes]).max()


@functools.partial(jax.jit, static_argnames=("grid", "scheme"))
def first_step(terms: Terms, psi: Field, grid: Grid, scheme: str) -> Float[Array, ""]:
    """A stable step in which no term turns the state far, so that halving it shows the error."""
    step = MARGIN * largest_step(terms, psi, 0.0, grid, scheme)
    if scheme != "fourier":
        return step
    densities = density(psi)
    weights = densities / jnp.maximum(densities.sum(), np.finfo(densities.dtype).tiny)
    rate = 0.0 if terms.rabi is None else jnp.abs(terms.rabi).sum(1).max()
    rate += 0.0 if terms.rotation is None else jnp.abs(terms.rotation)
    if terms.potential is not None:
        rate += jnp.sqrt((weights * (terms.potential - (weights * terms.potential).sum()) ** 2).sum())
    return jnp.minimum(step, 0.5 / jnp.asarray(rate, float))


def require_concrete(*values: Any) -> None:
    """Refuse traced values, from which no step can be chosen."""
    if is_traced(values):
        raise InputError(
            "The time step fixes the number of steps and cannot follow traced values: compute "
            "nlse.accurate_dt or nlse.stable_dt outside jit, vmap, grad and fit, and pass it as dt."
        )


def checked_step(step: float) -> float:
    """`step`, if it is finite and positive."""
    if step == math.inf:
        raise InputError("Every step is stable for this equation: use nlse.accurate_dt, or dt=None.")
    if not step > 0:
        raise InputError("There is no stable step: the equation has values that are not finite.")
    return step


def stable_dt(
    equation: Equation,
    grid: Grid,
    psi0: ArrayLike,
    scheme: str = "2shoc",
    *,
    start: float = 0.0,
    t_max: float = 0.0,
    margin: float = MARGIN,
) -> float:
    r"""`margin` times the largest stable time step.

    For `RK4` that is $2\sqrt2 / (aK\sum_i h_i^{-2} + \max(0, V - 2s|\psi|^2))$, with K = 16/3 for "2shoc" and
    4 for "central"; absorption, rotation and other terms add their own rates. For `SplitStep`, whose
    `scheme` is "fourier", it is $\pi / (ak_{max}^2 + |s||\psi|^2)$.

    A stable step need not be accurate, and `accurate_dt` finds one that is. So a run with this step fails if
    its error is above 1 %. With `margin=1` the result is the bare limit, which carries no such check.

    Args:
        equation: The physics, with concrete values.
        grid: That of the run.
        psi0: The initial state, shaped like the grid. Components add a first axis.
        scheme: "2shoc" or "central" for `RK4`, and "fourier" for `SplitStep`.
        start: The time at which the run starts.
        t_max: What depends on time is sampled from `start` to this time.
        margin: Lower it for a fit, which moves the limit as it moves the parameters.

    Returns:
        The step, in the equation's unit of time.
    """
    require_choice("scheme", scheme, (*SCHEMES, "fourier"))
    with jax.ensure_compile_time_eval():
        start = one_time("start", start)
        terms, psi = prepare(equation, grid, start), as_field("psi0", psi0, field_shape(equation, grid))
        require_concrete(terms, psi, t_max, margin)
        t_max = max(0.0, t_max - start)
        if not 0 < concrete("margin", margin) <= 1:
            raise InputError(f"margin must be above 0 and at most 1, not {margin}.")
        limit = functools.partial(largest_step, terms, psi, float(t_max), grid, scheme)
        step = checked_step(float(margin) * float(limit()))
        if terms.time_dependent:  # again, with a sample for each step
            samples = int(np.clip(t_max / step, _SAMPLES, _MOST_SAMPLES))
            step = min(step, checked_step(float(margin) * float(limit(samples))))
    return step if margin == 1 else TimeStep(step, ADVISED_RTOL)
