"""What the analyses of a ring do alike: their checks of arguments, their loops and their failures."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from ...core import InputError, as_float, common_shape, is_traced
from ...core.arrays import NumPyBudget, suits_numpy
from ...core.status import Tree
from ...core.text import progress_bar
from ..lattice.ring import Ring, require_ring
from ..tracker import Result, Tracker, require_physical, tracker_or_default

UNLIMITED = NumPyBudget(math.inf)


def tracker_for(ring: Ring, tracker: Tracker | None) -> Tracker:
    """The tracker or the default one, after checking the types of both arguments."""
    require_ring(ring)
    return tracker_or_default(tracker)


def solve_each(solve: Callable[[Ring, Tracker], Result], ring: Ring, tracker: Tracker | None) -> Result:
    """`solve` for one ring, or for each of a stack. A failure raises if the tracker throws."""
    tracker = tracker_for(ring, tracker)
    if ring.is_stack:
        return tracker.map_over_rings(functools.partial(solve_each, solve), ring)
    result = solve(ring, tracker)
    return result.check() if tracker.throw else result


def numpy_or_compiled(
    budget: NumPyBudget,
    function: Callable[..., Tree],
    ring: Ring,
    *arrays: Any,
    expected: float = 0.0,
    **settings: Hashable,
) -> Tree:
    """A jitted function of a ring, which NumPy computes while the `budget` for its layout lasts.

    Rings with the user's elements are always compiled: those are written for JAX, and need not be analytic.
    `expected` is the time in seconds that NumPy would take, if that may be long.
    """
    problem = ring.layout, *settings.values()
    if not ring.layout.own_kinds and budget.allows(problem, expected) and suits_numpy(ring, arrays):
        return budget.run(problem, function, ring, *arrays, **settings)
    return function(ring, *arrays, **settings)


def as_offsets(x: ArrayLike, y: ArrayLike) -> dict[str, Float[Array, "..."]]:
    """The offsets by name, which must broadcast."""
    offsets = {"x": as_float("x", x), "y": as_float("y", y)}
    common_shape(offsets)
    return offsets


def as_momenta(delta: ArrayLike, axes: int) -> Float[Array, "..."]:
    """One momentum offset or, if `axes` is 1, also a list of them."""
    delta = as_float("delta", delta)
    if delta.ndim > axes or not delta.size:
        expected = "one number or a list of them" if axes else "one number (use jax.vmap for several)"
        raise InputError(f"delta must be {expected}, not of shape {delta.shape}.")
    require_physical({"delta": delta})
    return delta


def at_fixed_momentum(tracker: Tracker) -> Tracker:
    """For tracks that are compared with `twiss`: no cavities, no radiation, and failures in the status."""
    return tracker.with_options(cavities=False, radiation=False, throw=False)


def fail_where(bad: Bool[Array, ""], tree: Tree, ring: Ring) -> Tree:
    """`nan_where` for values that may not depend on the ring at all, as when every particle is lost."""
    link = sum(jnp.nan_to_num(leaf, posinf=0, neginf=0).sum() for leaf in jax.tree.leaves(ring))
    nan_or_zero = jnp.where(bad, jnp.nan, 0.0) * link
    return jax.tree.map(lambda x: x + nan_or_zero if eqx.is_inexact_array(x) else x, tree)


def sequential_map(f: Callable[[Any, Any], Any], shared: Any, rows: Any, progress: bool = False) -> Any:
    """`f(shared, row)` for each row, stacked. Reverse mode holds the intermediates of one row at a time.

    Concrete values are stepped from Python, so that `f` reuses what is compiled and can be interrupted.
    """
    count = len(jax.tree.leaves(rows)[0])
    if is_traced(shared, rows) and count > 1:
        return lax.map(jax.checkpoint(lambda row: f(shared, row), prevent_cse=False), rows)
    indices = progress_bar(progress, range(count))
    results = [f(shared, jax.tree.map(lambda array, i=i: array[i], rows)) for i in indices]
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *results)
