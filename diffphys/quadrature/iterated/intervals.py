"""A Gauss-Lobatto rule on one interval of a side, with its error from the last Legendre coefficients.

The rule has nodes on the ends of its interval, so that no kink can lie outside them. An interval that reaches
to the end of its side is linear in x, and its last node stops short of that end.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.polynomial import legendre

from .sides import FINE, Side

NODES = 17


class Estimate(NamedTuple):
    """An integral, that of the absolute value, and the absolute error, for each real component."""

    value: Float[Array, "... components"]
    size: Float[Array, "... components"]
    error: Float[Array, "... components"]


class Nodes(NamedTuple):
    """`slope` is dx/dt for t from zero to one, and `shift` how far in t rounding has moved each node."""

    x: Float[Array, " n"]
    slope: Float[Array, " n"]
    shift: Float[Array, " n"]


class Outcome(NamedTuple):
    """What the rule finds on an interval.

    Attributes:
        estimate: With an infinite error if the integrand is not finite.
        reducible: The error, where it exceeds that of rounding and of the inner integrals.
        jump: Its height in the integrand of u, if one makes up nearly all of the change.
        point: Where the integrand is largest, or not finite.
        blur: The rounding of that place.
        singular: Whether the integrand fails at that one point, or the interval has shrunk to it.
        defined: Whether the integrand is finite, except perhaps at one point.
    """

    estimate: Estimate
    reducible: Float[Array, " components"]
    jump: Float[Array, " components"]
    point: Float[Array, ""]
    blur: Float[Array, ""]
    singular: Bool[Array, ""]
    defined: Bool[Array, ""]


@functools.cache
def _lobatto() -> tuple[np.ndarray, ...]:
    """Nodes and weights on [0, 1]; the matrices for the derivative and for the last three coefficients."""
    highest = legendre.Legendre.basis(NODES - 1)
    inner, slope, curvature = highest.deriv().roots().real, highest.deriv(), highest.deriv(2)
    x = np.concatenate([[-1], inner - slope(inner) / curvature(inner), [1]])
    coefficients = np.linalg.inv(legendre.legvander(x, NODES - 1))
    derivative = 2 * legendre.legvander(x, NODES - 2) @ legendre.legder(coefficients)
    return (x + 1) / 2, 1 / (NODES * (NODES - 1) * highest(x) ** 2), derivative, coefficients[-3:]


def nodes(side: Side, first: Array, last: Array, dtype: np.dtype) -> Nodes:
    """Those of the interval between two places counted in shells. `last` is infinite for the side's end."""
    t, to_end, start = _lobatto()[0], jnp.isinf(last), side.depth(first)
    length = side.depth(jnp.where(to_end, side.shells, last)) - start
    linear = np.append(-np.log1p(-t[:-1]), 0) + (t == 1) * jnp.maximum(length, 5)
    beyond = jnp.where(to_end, linear, length * t)
    offset = side.reach * jnp.exp(side.outward * (start + beyond))
    x = (side.anchor + offset).astype(dtype)
    # Next to an end other than zero, the rounding of x is a good part of the distance from it.
    moved = (x - side.anchor) / offset - 1
    shift = side.outward * moved * (1 - moved / 2) / length
    stretch = jnp.append(1 / (1 - t[:-1]), jnp.exp(linear[-1]))
    slope = jnp.abs(offset) * jnp.where(to_end, stretch, length * (1 + moved))
    return Nodes(x, slope, jnp.where(~to_end & (jnp.abs(shift).max() < 1e-3), shift, 0))


def apply_rule(side: Side, first: Array, last: Array, laid: Nodes, f: Estimate, cut_off: Array) -> Outcome:
    """The rule on the integrand `f` at the nodes, which may itself be an inner integral.

    `cut_off` says that a comparison may end a tail far out.
    """
    t, weights, derivative, highest = _lobatto()
    to_end, eps, x = jnp.isinf(last), float(jnp.finfo(laid.x.dtype).eps), laid.x.astype(float)
    failed = ~jnp.isfinite(laid.slope[:, None] * (f.size + f.error)).all(1)
    g, size, inherited = (jnp.where(failed[:, None], 0, laid.slope[:, None] * part) for part in f)
    height = jnp.abs(g)
    # Far out on a tail, a drop to zero that bisection cannot resolve is a denominator that has overflowed.
    far = (side.outward > 0) & (first >= FINE) & ~cut_off
    drops = far & ((g[1:] == 0) & (height[:-1] > 1e-3 * height.max(0))).any()
    overflowed = drops & (last - first < 1e-5)
    g = g - laid.shift[:, None] * (derivative @ g)

    size = weights @ jnp.where(to_end & (t == 1)[:, None], size[-2], size)  # a singular end would swamp it
    error, inherited = 0.3 * jnp.abs(highest @ g).sum(0), weights @ inherited
    noise = (40 * eps + 4 * side.noise(jnp.where(to_end, first, last))) * size + 4 * inherited
    broken, divisible = failed.any() | overflowed, side.shells > 0
    reducible = jnp.where(broken, jnp.where(to_end, np.inf, 0), jnp.where(error > noise, error, 0))
    error = jnp.where(broken, jnp.where(divisible, np.inf, 100 * size), error + inherited + 8 * eps * size)

    point = x[jnp.argmax(jnp.where(failed, np.inf, height.sum(1)))]
    blur = eps * (jnp.abs(point) + (1 + side.depth(first)) * jnp.abs(point - side.anchor))
    # A failure at the last node may be the start of an overflow. The next interval will tell.
    isolated = (~failed | (x == point)).all()
    alone = isolated & failed.any() & ~failed[-1]
    singular = divisible & (alone | ~to_end & (jnp.abs(x[-1] - x[0]) < 4 * blur))
    reducible = jnp.where(divisible, jnp.where(alone | drops & ~broken, np.inf, reducible), 0)
    steps = jnp.abs(jnp.diff(g, axis=0))
    sudden = (steps.max(0) > 0.9 * steps.sum(0)) & (reducible > 0) & ~broken & ~to_end
    jump = jnp.where(sudden, steps.max(0) / (side.depth(last) - side.depth(first)), 0)
    return Outcome(
        Estimate(weights @ g, size, error), reducible, jump, point, blur, singular, isolated & ~overflowed
    )


def remainder(before: Array, last: Array) -> Array:
    """A bound on what follows two shells of these sizes, if the sizes go on falling as they do."""
    return jnp.where(last < before, 3 * last * (last / (before - last)), jnp.where(last == 0, 0, np.inf))
