"""The largest stable time step (Caplan and Carretero-González 2013, with the local terms added)."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Complex, Float

from ..core import InputError, is_traced, require_choice
from .equation import Equation
from .grid import Grid, concrete
from .pairs import Real, density
from .scheme import SCHEMES
from .terms import Terms, as_field, prepare

MARGIN = 0.8
RK4_LIMIT = 2 * math.sqrt(2)  # on dt·|λ| along the imaginary axis
_DAMPING_WEIGHT = RK4_LIMIT / 2.78  # the limit along the real axis is 2.78
_SYMBOLS = {"central": (4.0, 1.0), "2shoc": (16 / 3, 1.373)}  # the largest |h²∂²| and |h∂|
_SAMPLES, _MOST_SAMPLES = 33, 100_000  # of a potential that depends on time
_LOSS = 1e-5  # of the norm, that RK4 may damp away in a run with the default step


def fastest_rate(terms: Terms, densities: Real, grid: Grid, scheme: str) -> Float[Array, ""]:
    """A bound on the eigenvalues of the finite-difference equation, linearised about a state."""
    second, first = _SYMBOLS[scheme]
    interaction, potential = terms.interaction(densities), 0 if terms.potential is None else terms.potential
    kinetic = terms.a.max() * second * sum(h**-2 for h in grid.spacing)
    rate = jnp.maximum(
        kinetic + jnp.maximum(0, (potential - 2 * interaction).max()), (2 * interaction - potential).max()
    )
    if terms.absorption is not None:
        rate += _DAMPING_WEIGHT * terms.absorption.max()
    if terms.rabi is not None:
        rate += jnp.abs(terms.rabi).sum(1).max()
    if terms.rotation is not None:
        (x, y), (hx, hy) = (max(map(abs, ends)) for ends in grid.bounds[:2]), grid.spacing[:2]
        rate += jnp.abs(terms.rotation) * first * (x / hy + y / hx)
    return rate.astype(float)


@functools.partial(jax.jit, static_argnames=("grid", "scheme"))
def largest_step(
    terms: Terms, psi: Complex[Array, "..."], t_max: Any, grid: Grid, scheme: str, samples: Any = _SAMPLES
) -> Float[Array, ""]:
    """The bound for a run from ψ up to `t_max`, with no margin."""
    densities = density(psi)
    if scheme == "fourier":
        kinetic = terms.a.max() * sum((np.pi / h) ** 2 for h in grid.spacing)
        return np.pi / (kinetic + jnp.abs(terms.interaction(densities)).max()).astype(float)
    return RK4_LIMIT / _over_time(
        jnp.maximum, lambda now: fastest_rate(now, densities, grid, scheme), terms, t_max, samples, grid
    )


def _over_time(
    combine: Callable[[Array, Array], Array],
    measure: Callable[[Terms], Array],
    terms: Terms,
    t_max: Any,
    samples: Any,
    grid: Grid,
) -> Float[Array, ""]:
    """`measure` at evenly spaced times, combined. Terms that do not move are measured once."""
    if not terms.moving:
        return measure(terms)

    def add(k: Array, total: Array) -> Array:
        return combine(total, measure(terms.at(k * t_max / (samples - 1), grid)))

    return lax.fori_loop(0, samples, add, jnp.zeros(()))


def curvatures(psi: Complex[Array, "..."], grid: Grid) -> list[Float[Array, ""]]:
    """‖h²∂²ψ‖²/‖ψ‖² for each axis: (kh)⁴ for a smooth wave, and 6 for noise."""
    total = jnp.maximum(density(psi).astype(float).sum(), np.finfo(float).tiny)
    return [density(jnp.diff(psi, 2, axis)).astype(float).sum() / total for axis in grid.axes]


@functools.partial(jax.jit, static_argnames="grid")
def _undamped_step(terms: Terms, psi: Array, t_max: Any, samples: Any, grid: Grid) -> Float[Array, ""]:
    """The step at which RK4, which takes (ω·dt)⁶/72 of the norm in each, has taken `_LOSS` by `t_max`."""
    densities = density(psi)
    bends = zip(curvatures(psi, grid), grid.spacing, strict=True)
    spread = terms.a.max() * sum(jnp.sqrt(curvature) / h**2 for curvature, h in bends)
    spread += 0 if terms.rabi is None else jnp.abs(terms.rabi).sum(1).max()

    def sixth_power(now: Terms) -> Array:
        return (densities * (jnp.abs(now.frequency(densities)) + spread) ** 6).sum() / densities.sum()

    mean = _over_time(jnp.add, sixth_power, terms, t_max, samples, grid) / (samples if terms.moving else 1)
    return (72 * _LOSS / (t_max * mean)) ** 0.2


def _samples(t_max: float, step: float) -> int:
    """One for each step, so that no pulse falls between them."""
    return int(np.clip(np.nan_to_num(np.float64(t_max) / step), _SAMPLES, _MOST_SAMPLES))


def default_dt(equation: Equation, grid: Grid, psi0: ArrayLike, scheme: str, t_max: float) -> float:
    """`stable_dt`, or less if the state itself turns so fast that RK4 would damp it."""
    step = stable_dt(equation, grid, psi0, scheme, t_max=t_max)
    if scheme == "fourier":
        return step
    with jax.ensure_compile_time_eval():
        terms, psi = prepare(equation, grid), as_field("psi0", psi0, equation, grid)
        return float(np.fmin(step, float(_undamped_step(terms, psi, t_max, _samples(t_max, step), grid))))


def stable_dt(
    equation: Equation,
    grid: Grid,
    psi0: ArrayLike,
    scheme: str = "2shoc",
    *,
    t_max: float = 0.0,
    margin: float = MARGIN,
) -> float:
    r"""`margin` times the largest stable time step.

    For `RK4` that is $2\sqrt2 / (aK\sum_i h_i^{-2} + \max(0, V - 2s|\psi|^2))$, with K = 16/3 for "2shoc" and
    4 for "central"; absorption, rotation and Rabi coupling add their own rates. For `SplitStep`, whose
    `scheme` is "fourier", it is $\pi / (ak_{max}^2 + |s||\psi|^2)$.

    Args:
        t_max: A potential that depends on time is sampled from 0 to this time.
        margin: Lower it for a fit, which moves the limit as it moves the parameters.
    """
    require_choice("scheme", scheme, (*SCHEMES, "fourier"))
    with jax.ensure_compile_time_eval():
        terms, psi = prepare(equation, grid), as_field("psi0", psi0, equation, grid)
    if is_traced(terms, psi, t_max, margin):
        raise InputError(
            "The time step fixes the number of steps and cannot follow traced values: compute "
            "dt=nlse.stable_dt(equation, grid, psi0) outside jit, vmap, grad and fit, and pass that."
        )
    if not 0 < concrete("margin", margin) <= 1:
        raise InputError(f"margin must be above 0 and at most 1, not {margin}.")
    with jax.ensure_compile_time_eval():
        step = float(margin) * float(largest_step(terms, psi, float(t_max), grid, scheme))
        if terms.moving and step > 0:
            samples = _samples(t_max, step)
            finer = float(largest_step(terms, psi, float(t_max), grid, scheme, samples))
            step = float(np.minimum(step, float(margin) * finer))
    if not 0 < step < math.inf:
        raise InputError(
            "There is no stable time step: the equation has values that are not finite, or a ≤ 0."
        )
    return step
