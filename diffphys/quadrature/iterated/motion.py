"""The integrand of a derivative, at a point that moves with the edges of its panels.

Near an edge a point keeps its distance from it, so that a singularity there is not differentiated. Limits and
breakpoints move as their functions say. An edge that bisection has found, at a jump or a singular point,
moves with the zero of the comparison or the absolute value that causes it.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..components import real_components
from ..panels import rising_edges
from ..problem import Direction, Problem
from ..stages import Values, read
from .sides import Side

Path = tuple[tuple[Array, Side], ...]
"""The variables, each with the side on which it lies."""


def derivatives_at(
    problem: Problem, path: Path, directions: Sequence[Direction]
) -> Float[Array, " components"]:
    """The integrand. Each of `directions` appends the derivatives, along it, of all the components so far."""

    def moved(problem: Problem) -> Array:
        values, weight = problem.stages.start(problem.constants), 1.0
        for k, (x, side) in enumerate(path):
            near, far = _shifts(problem, k, values, side, len(directions))
            share, slope = _smooth_step((x - side.anchor) * side.inverse_length)
            values = problem.stages.enter(k, values, (x + (near + (far - near) * share)).astype(x.dtype))
            weight *= 1 + (far - near) * slope * side.inverse_length
        return weight * real_components(read(problem.stages.outputs[-1], values))

    def extended(function: Callable[[Problem], Array], direction: Direction) -> Callable[[Problem], Array]:
        return lambda problem: jnp.concatenate(problem.along(direction, function))

    return functools.reduce(extended, directions, moved)(problem)


def _smooth_step(s: Array) -> tuple[Array, Array]:
    """From zero to one, and its slope. It is so flat at both ends that the motion there is rigid."""
    return s**4 * (35 - s * (84 - s * (70 - 20 * s))), 140 * (s * (1 - s)) ** 3


def _change(x: Array) -> Array:
    """Zero, with the derivatives of x."""
    return x - lax.stop_gradient(x)


def _shifts(problem: Problem, k: int, values: Values, side: Side, order: int) -> Float[Array, " 2"]:
    """The changes of the side's anchor, and of its panel's other edge."""
    edges = rising_edges(read(problem.stages.outputs[k], values))[0]
    finite = jnp.where(jnp.isinf(edges), 0, edges)
    mine = np.arange(len(edges)) == jnp.stack([side.edge, side.opposite])[:, None]
    shifts = jnp.where(mine, _change(finite), 0).sum(1).astype(float)
    if not problem.stages.has_switches(k):
        return shifts
    length = jnp.where(side.inverse_length == 0, 0, 1 / side.inverse_length)
    inside = ~(mine & ((edges == edges[0]) | (edges == edges[-1]))).any(1)

    def switches(x: Array) -> tuple[Array, Array]:
        return jax.jvp(
            lambda x: problem.stages.switches(k, values, x.astype(problem.dtype)), (x,), (x * 0 + 1,)
        )

    def follow(place: Array, shift: Array, inside: Array) -> Array:
        """Each step of Newton's method makes one more order of derivatives right."""
        # This may be generous, since it does no harm to move an edge at which the integrand is smooth.
        reach = 7 * np.finfo(problem.dtype).eps ** 0.5 * (jnp.abs(place) + jnp.abs(finite).max())
        for _ in range(order):
            gap, slope = switches(place + shift)
            distance = lax.stop_gradient(jnp.nan_to_num(jnp.abs(gap / slope), nan=np.inf))
            nearest = jnp.argmin(distance)
            step = _change(gap[nearest]) / slope[nearest]
            shift -= jnp.where(inside & (distance[nearest] <= reach), step, 0)
        return shift

    return jax.vmap(follow)(jnp.stack([side.anchor, side.anchor + length]), shifts, inside)
