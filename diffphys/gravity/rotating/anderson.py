"""Fixed points by Anderson's mixing (Anderson 1965), and their derivatives by the same means."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

from ...core import nan_where
from ...core.arrays import in_numpy, solve, while_loop, xp

Vector = Float[Array, " n"]
Given = TypeVar("Given")
Results = TypeVar("Results")

_MEMORY = 8
_TINY = np.finfo(float).tiny
_LINEAR_ITERATIONS, _LINEAR_LIMIT = 300, 1e-8  # derivatives fail if so many leave a larger residual


class FixedPoint(NamedTuple):
    """`residual` measures the change in the last iteration."""

    x: Vector
    residual: Array
    iterations: Array


def relative_change(change: Vector, image: Vector) -> Array:
    return xp.abs(change).max() / (xp.abs(image).max() + _TINY)


def iterate(
    update: Callable[[Vector], Vector],
    start: Vector,
    rtol: Callable[[Vector], ArrayLike],
    max_iterations: ArrayLike,
    *,
    watched: int | None = None,
    measure: Callable[[Vector, Vector], Array] = relative_change,
    mix_below: ArrayLike = np.inf,
    damping: ArrayLike = 1.0,
    reach: float = np.inf,
) -> FixedPoint:
    """Solve x = update(x), until `measure` of the first `watched` entries is below `rtol(x)`.

    While the residual is above `mix_below`, where extrapolation is not safe, the steps are plain and damped.
    No extrapolation moves the first entry by more than `reach`.
    """

    def unfinished(state: tuple) -> Array:
        point = state[0]
        return (point.residual > rtol(point.x)) & (point.iterations < max_iterations)

    def step(state: tuple) -> tuple:
        (x, _, count), (last_miss, last_image), (misses, images), products, known = state
        image = update(x)
        miss = image[:watched] - x[:watched]
        residual, slot, change = measure(miss, image[:watched]), count % _MEMORY, miss - last_miss
        scale = 1 / xp.sqrt(change @ change + _TINY)
        change = scale * change
        misses, images = (
            _with_row(misses, slot, change),
            _with_row(images, slot, scale * (image - last_image)),
        )
        row, here = misses @ change, np.arange(_MEMORY) == slot
        products = xp.where(here[:, None], row, xp.where(here, row[:, None], products))
        known = xp.where(residual < mix_below, known + 1, 0)
        used = (slot - np.arange(_MEMORY)) % _MEMORY < known - 1
        normal = xp.where(used & used[:, None], products, 0) + np.eye(_MEMORY) * xp.where(used, 1e-12, 1)
        weights = _solve_definite(normal, xp.where(used, misses @ miss, 0))
        weights = weights / xp.maximum(xp.abs(weights @ images[:, 0]) / reach, 1)
        x = image - weights @ images + xp.where(known > 1, 0, 1 - damping) * (x - image)
        return FixedPoint(x, residual, count + 1), (miss, image), (misses, images), products, known

    last = xp.zeros_like(start[:watched]), xp.zeros_like(start)
    history = tuple(xp.zeros((_MEMORY, vector.size)) for vector in last)
    point = FixedPoint(start, xp.asarray(np.inf, float), xp.asarray(0, int))
    return while_loop(unfinished, step, (point, last, history, xp.zeros((_MEMORY, _MEMORY)), 0))[0]


def _with_row(history: Array, slot: Array, row: Vector) -> Array:
    if not in_numpy():
        return lax.dynamic_update_index_in_dim(history, row, slot, 0)
    history[slot] = row  # in place, since a copy would take as long as the rest of the mixing
    return history


def _solve_definite(matrix: Array, right: Array) -> Array:
    """Gauss-Jordan without pivoting, which compiles far faster than a call of LAPACK or cuSOLVER."""
    if in_numpy():
        return solve(matrix, right)

    def eliminate(i: Array, rows: Array) -> Array:
        pivot = rows[i] / rows[i, i]
        return jnp.where((jnp.arange(len(rows)) == i)[:, None], pivot, rows - rows[:, i, None] * pivot)

    return lax.fori_loop(0, len(matrix), eliminate, jnp.column_stack([matrix, right]))[:, -1]


def implicit(
    step: Callable[[Vector, Given], tuple[Vector, Results]], found: Vector, given: Given, rtol: Array
) -> tuple[Vector, Results]:
    """`found` and its results, with the fixed point's derivatives, which are NaN if their iteration fails.

    What is given and what results are unknowns too, so that the derivative of `step` is compiled only once.
    """
    inputs, as_given = ravel_pytree(given)
    outputs, as_results = ravel_pytree(step(found, lax.stop_gradient(given))[1])
    ends = found.size, found.size + inputs.size

    def miss(unknowns: Vector) -> Vector:
        x, held, _ = jnp.split(unknowns, ends)
        image, results = step(x, as_given(held))
        return unknowns - jnp.concatenate([image, inputs, ravel_pytree(results)[0]])

    def solve(matrix: Callable[[Vector], Vector], right: Vector) -> Vector:
        size = jnp.abs(right).max()
        unit = right / jnp.where(size == 0, 1, size)
        point = iterate(
            lambda x: x - matrix(x) + unit, unit, lambda _: rtol, _LINEAR_ITERATIONS, watched=ends[0]
        )
        return nan_where(~(point.residual <= _LINEAR_LIMIT), point.x * size)

    unknowns = lax.custom_root(
        miss,
        jnp.concatenate([found, lax.stop_gradient(inputs), outputs]),
        lambda _, x: x,
        lambda matrix, right: lax.custom_linear_solve(matrix, right, solve, transpose_solve=solve),
    )
    return unknowns[: ends[0]], as_results(unknowns[ends[1] :])
