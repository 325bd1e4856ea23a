"""Reverse mode through Runge-Kutta steps of one component on a line.

Automatic differentiation would turn each slice of the stencil into a padded copy. But the Laplacian is
symmetric, so its transpose is the same stencil. The local terms and the walls are differentiated point by
point.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ....core.devices.backends import stored
from ... import scheme
from ...discrete import Terms
from ...grid import Grid
from ...pairs import Pair, Real
from .loops import Block, Plan, repeat
from .rk4_xla import Stages

Field = TypeVar("Field")
WALL, REACH = 2, 4  # points: F on so many at a wall has a rule of its own, which reads so many


def added(total: Any, more: Any, factor: Any = None) -> Any:
    """`total + factor * more`, for trees."""
    return jax.tree.map(lambda a, b: a + (b if factor is None else b * factor), total, more)


def transposed_step(
    stage: Callable[[Field, Real], Field],
    pull: Callable[[Field, Field, Any], tuple[Field, Any]],
    psi: Field,
    weights: Field,
    sums: Any,
    dt: Real,
) -> tuple[Field, Any]:
    """The cotangent of ψ before a step of RK4, and `sums` with the step's cotangents of the terms added.

    Args:
        stage: Takes y and a step to ψ + step·F(y).
        pull: Takes y, a cotangent of F(y) and `sums` to the cotangent of y and the new sums.
        weights: The cotangent of ψ after the step.
    """
    states = [psi]
    for fraction in (0.5, 0.5, 1.0):
        states.append(stage(states[-1], dt * fraction))
    total, of_state = weights, None
    for state, share, fraction in zip(states[::-1], (1, 2, 2, 1), (0.0, 1.0, 0.5, 0.5), strict=True):
        of_rate = jax.tree.map(lambda w, share=share: w * (dt * (share / 6)), weights)
        of_rate = of_rate if of_state is None else added(of_rate, of_state, dt * fraction)
        of_state, sums = pull(state, of_rate, sums)
        total = added(total, of_state)
    return total, sums


def at_each_point(
    function: Callable[..., Any], wanted: Terms, terms: Any, psi: Any, weights: Any, *rest: Any
) -> Any:
    """The cotangents of the `wanted` terms and of ψ in `function(terms, psi, *rest)`, each point by itself.

    `terms` may be a list of them. Those of a and s are not summed over the points.
    """

    def one(terms: Any, psi: Any, weights: Any, *rest: Any) -> Any:
        moving, fixed = eqx.partition(terms, wanted if isinstance(terms, Terms) else [wanted] * len(terms))
        return jax.vjp(lambda moving, psi: function(eqx.combine(moving, fixed), psi, *rest), moving, psi)[1](
            weights
        )

    axes = jax.tree.map(lambda x: 0 if x.ndim else None, terms)
    return jax.vmap(one, (axes, *[0] * (2 + len(rest))))(terms, psi, weights, *rest)


def _near_walls(terms: list[Terms], psi: list[Pair], grid: Grid, name: str) -> list[Pair]:
    """F on a wall and beside it, from the points that follow inwards."""
    wall, (h,) = str(grid.wall), grid.spacing
    line = [scheme.ghost(wall, psi.__getitem__, terms.__getitem__, h) if name == "2shoc" else psi[0], *psi]
    inner = scheme.rate([lambda offset: line[2 + offset]], [h], terms[1], name)
    return [scheme.change_on_wall(wall, psi.__getitem__, terms[0], inner, 1.0), inner]


def _ends(field: Real, depth: int) -> Real:
    return jnp.stack([field[depth], field[-1 - depth]])


def _with_ends(field: Real, *parts: Real) -> Real:
    """With `parts[depth]` in place of the two values that far from the walls."""
    lower, upper = jnp.stack(parts, 1)
    field = lax.dynamic_update_slice(field, lower, (0,))
    return lax.dynamic_update_slice(field, upper[::-1], (len(field) - len(parts),))


def _pull(
    terms: Terms, wanted: Terms, stages: Stages, psi: Pair, weights: Pair, sums: tuple[Terms, list[Terms]]
) -> tuple[Pair, Any]:
    """The cotangent of ψ, and the sums for the terms: in the bulk, and for each depth at the walls."""
    grid, name, (points,) = stages.grid, stages.scheme, stages.grid.points
    weights = stored(stages.platform, lambda: weights, weights)

    def extended(u: Real) -> Real:
        outside = 0 * u[: 2 + WALL]  # constants would make this a padding, which is not vectorised
        return jnp.concatenate([outside, u[WALL:-WALL], outside] if grid.wall else [u[-2:], u, u[:2]])

    longer = weights.map(extended)

    def line(offset: int) -> Pair:
        return longer.map(lambda u: u[2 + offset : 2 + offset + points]).times_i() * -1

    def in_bulk() -> tuple[Pair, Terms]:
        difference, factor = scheme.second_difference(line, name)
        laplacian = difference * (factor / grid.spacing[0] ** 2)
        of_terms, local = at_each_point(Terms.local, wanted, terms, psi, line(0))
        of_terms = of_terms._replace(a=laplacian.dot(psi) if wanted.a else None)
        return local + laplacian * terms.a, added(sums[0], of_terms)

    of_psi, bulk = stored(stages.platform, in_bulk, (psi, sums[0]))
    if not grid.wall:
        return of_psi, (bulk, [])

    def near(field: Any, count: int) -> list[Any]:
        return [jax.tree.map(lambda u, k=k: _ends(u, k) if u.ndim else u, field) for k in range(count)]

    arguments = near(terms, WALL), near(psi, REACH), near(weights, WALL)
    rule, before = functools.partial(_near_walls, grid=grid, name=name), (sums[1], near(of_psi, REACH))
    walls, ends = stored(
        stages.platform, lambda: added(before, at_each_point(rule, wanted, *arguments)), before
    )
    return of_psi.map(_with_ends, *ends), (bulk, walls)


def pull_back(
    terms: Terms, wanted: Terms, psi: Pair, weights: Pair, block: Block, plan: Plan, grid: Grid, name: str
) -> tuple[Terms, Pair]:
    """The cotangents of the terms and of ψ before a block, from `weights`, that of ψ after it.

    Args:
        wanted: True for each term that needs a cotangent.
    """
    stages, dt = Stages(grid, name, plan.platform), block.dt.astype(psi.re.dtype)
    pull, moving = functools.partial(_pull, terms, wanted, stages), eqx.filter(terms, wanted)

    def record(t: Any, carry: Any) -> Any:
        index, psi, tape = carry
        psi = stages.step(terms, block.dt, t, psi)
        return index + 1, psi, tape.map(lambda rows, u: rows.at[index].set(u), psi)

    def back(_: Any, carry: Any) -> Any:
        index, weights, sums = carry
        psi = stored(plan.platform, lambda: tape.map(lambda rows: rows[index]), weights)

        def stage(y: Pair, step: Real) -> Pair:
            return stages.stage(y, terms, psi.map, step)

        return index - 1, *transposed_step(stage, pull, psi, weights, sums, dt)

    tape = psi.map(lambda u: jnp.broadcast_to(u, (plan.size, *u.shape)))
    but_last = block._replace(count=block.count - 1), plan._replace(size=plan.size - 1)
    *_, tape = repeat(record, (np.int32(1), psi, tape), *but_last)
    bulk, wall = (jax.tree.map(lambda _, u=u: jnp.zeros_like(u), moving) for u in (psi.re, psi.re[:2]))
    zeros = bulk, [wall] * (WALL if grid.wall else 0)
    _, weights, (bulk, beside) = repeat(back, (block.count - 1, weights, zeros), block, plan)

    def total(term: Real, bulk: Real, *beside: Real) -> Real:
        whole = bulk + _with_ends(jnp.zeros_like(bulk), *beside) if beside else bulk
        return whole if term.ndim else whole.sum()

    return jax.tree.map(total, moving, bulk, *beside), weights
