"""Roots of scalar functions, differentiated implicitly."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .status import nan_where

_HALVINGS = 54  # the bits of a float64


def bracketed_root(
    f: Callable[[Float[Array, ""]], Float[Array, ""]], lower: ArrayLike, upper: ArrayLike
) -> Float[Array, ""]:
    """A root of `f` between `lower` and `upper`, to the rounding of the bracket, by bisection.

    Derivatives in whatever `f` closes over come from the implicit function theorem. The root and its
    derivatives are NaN if `f` does not change sign.
    """
    lower, upper = (lax.stop_gradient(jnp.asarray(end, float)) for end in (lower, upper))
    sign = jnp.sign(lax.stop_gradient(f(lower)))

    def bisect(f: Callable[[Array], Array], start: Array) -> Array:
        def halve(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            x, width = state
            return jnp.where(sign * f(x + width) > 0, x + width, x), width / 2

        return lax.fori_loop(0, _HALVINGS, halve, (start, (upper - lower) / 2))[0]

    root = lax.custom_root(f, lower, bisect, solve_diagonal)
    return nan_where(~(sign * lax.stop_gradient(f(upper)) <= 0), root)


def solve_diagonal(linear: Callable[[Array], Array], value: Array) -> Array:
    """The `tangent_solve` of `lax.custom_root` for one equation, or for an array of independent ones."""
    return value / linear(jnp.ones_like(value))
