"""Each derivative of an iterated integral is an integral of its own, adapted and extrapolated for itself.

The rule that suits an integrand does not suit its derivatives: a kink becomes a jump, and a power gains a
logarithm. Both modes of differentiation use the Jacobian, whose columns are found one after the other.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from ...core import nan_where
from ..components import from_components, real_components
from ..problem import Direction, Problem
from ..summation import Budget
from .nest import Goal, Guide, iterate


@functools.partial(jax.jit, static_argnames=("budget", "goal"))
def with_derivatives(
    value: Any, problem: Problem, guide: Guide, wanted: Bool[Array, ""], budget: Budget, goal: Goal
) -> Any:
    """`value`, the integral, with its derivatives if they are `wanted`. One that does not converge is NaN."""
    floor = max(100 * goal.rtol, 1e-6, 1e3 * float(np.finfo(problem.dtype).eps))
    options = {"budget": budget, "goal": goal._replace(floor=floor)}
    return from_components(_known(real_components(value), problem, (guide, (), wanted), **options), value)


@eqx.filter_custom_jvp
def _known(vector: Array, problem: Problem, fixed: tuple[Any, ...], *, budget: Budget, goal: Goal) -> Array:
    """`vector`, which holds the components that `iterate` gives for the guide and directions in `fixed`."""
    return vector


@_known.def_jvp
def _known_jvp(primals: Any, tangents: Any, *, budget: Budget, goal: Goal) -> tuple[Array, Array]:
    (vector, problem, (guide, directions, wanted)), moving = primals, tangents[1].constants
    same = _known(*primals, budget=budget, goal=goal)
    if not jax.tree.leaves(moving):
        return same, jnp.zeros_like(vector)
    constants = [None if t is None else c for c, t in zip(problem.constants, moving, strict=True)]
    # In these units a derivative is comparable with the integral.
    units = jnp.nan_to_num(jnp.maximum(jnp.abs(real_components(lax.stop_gradient(constants))), 1), posinf=1)
    tangent = real_components(moving) / units
    if 8 * vector.size * units.size > max(budget.memory, 2**16):
        return same, nan_where(wanted, jnp.broadcast_to(tangent.sum(), vector.shape))

    def column(i: Array) -> Array:
        direction: Direction = from_components(jnp.where(np.arange(units.size) == i, units, 0), constants)
        fixed = guide, (*directions, direction), wanted
        found, reached, _ = iterate(lax.stop_gradient(problem), *fixed, budget, goal)
        longer = _known(found.value, problem, fixed, budget=budget, goal=goal)
        return nan_where(wanted & ~reached, longer)[vector.size :]

    return same, tangent @ lax.map(column, np.arange(units.size))
