"""Adaptive steps under `jit`, `vmap` and differentiation.

The search for the steps is not differentiated. The derivative is that of the steps which it has found. Their
number is data, so reverse mode has loops of its own, which keep states at two spacings and compute the rest
again.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ....core import any_member, nan_where
from ....core.tracing.transposes import with_transpose
from ...discrete import Terms
from ...functions import Traced
from ...pairs import Field
from ..control import sketch
from ..estimates import first_estimate
from ..evolution import State, advance
from ..schedule import Interval
from ..steps.method import BLOCK, Method
from ..steps.slabs import on_mesh
from .pilot import Goal, Sample, pilot_traced
from .refinement import judge
from .single_pass import pass_traced

STRETCH = 8  # steps that are differentiated together
_FAN = 32  # of each of the two loops over blocks from which second derivatives come


@functools.partial(jax.jit, static_argnames="method")
def run_adaptive(
    terms: Terms,
    start: State,
    outline: Interval,
    goal: Goal,
    observe: Traced | None,
    method: Method,
) -> tuple[State, Any, Array | None, Sample | None, Interval]:
    """The last state, what was saved, the error, and the run with which it was compared, with its steps.

    A single pass has measured no error and has no such run.
    """
    end, saved, (error, _, coarse, steps) = _search(terms, start, outline, goal, observe, method=method)
    return end, saved, error, coarse, steps


@eqx.filter_custom_jvp
def _search(
    terms: Terms, start: State, outline: Interval, goal: Goal, observe: Traced | None, *, method: Method
) -> tuple[State, Any, tuple[Array | None, Interval, Sample | None, Interval]]:
    if goal.level is None:
        end, saved, steps = pass_traced(terms, start, outline, goal, method, observe)
        return end, saved, (None, steps, None, steps)
    intervals, pilot = pilot_traced(terms, start, outline, goal, method)

    def one(state: State, interval: Interval) -> tuple[State, Any]:
        state = advance(terms, state, interval, 0, interval.blocks(method.block).sum(), method)
        return state, (sketch(terms, state.psi), observe(interval.end, state.psi) if observe else state.psi)

    def attempt(carry: Any) -> Any:
        level, coarse, first = *carry[:2], start
        steps = intervals.refined(level)
        if terms.time_dependent:  # its pulses may not have been looked for
            first = start._replace(
                estimate=first_estimate(terms, start.psi, steps, method.grid, method.mesh is not None)
            )
        end, (sketches, saved) = lax.scan(one, first, steps)
        fine = Sample(level, sketches, end.psi)
        error, following, reference = judge(terms, coarse, fine, end, intervals.total[0], goal)
        coarse = jax.tree.map(functools.partial(jnp.where, following > 0), reference, coarse)
        return following, coarse, level, end, saved, error

    seen = observe(outline.end[0], start.psi) if observe else start.psi
    nothing = jax.tree.map(lambda x: jnp.zeros((len(outline.end), *jnp.shape(x)), jnp.result_type(x)), seen)
    first = jnp.int32(goal.level), pilot, jnp.int32(0), start, nothing, jnp.zeros(())
    _, coarse, level, end, saved, error = lax.while_loop(lambda carry: carry[0] > 0, attempt, first)
    return end, saved, (error, intervals.refined(level), coarse, intervals.refined(coarse.level))


@_search.def_jvp
def _search_jvp(primals: Any, tangents: Any, *, method: Method) -> Any:
    (terms, start, outline, goal, observe), (of_terms, of_start, *_, of_observe) = primals, tangents
    end, states, found = _search(terms, start, outline, goal, None, method=method)
    wanted = jax.tree.map(lambda x: x is not None, of_terms, is_leaf=lambda x: x is None)
    maps = (
        functools.partial(_push_forward, functools.partial(_whole, method)),
        functools.partial(_pull_back, method, wanted),
        functools.partial(_push_forward, functools.partial(_bounded, method)),
    )

    def one(tangent: Field, entry: tuple[Field, Interval]) -> tuple[Field, Field]:
        tangent = with_transpose(*maps, (terms, *entry), (of_terms, tangent), like=entry[0])
        return tangent, tangent

    first = jnp.zeros_like(start.psi) if of_start.psi is None else of_start.psi
    last, of_saved = lax.scan(one, first, (jnp.concatenate([start.psi[None], states[:-1]]), found[1]))
    if observe:
        states, of_saved = eqx.filter_jvp(
            lambda f, states: lax.map(lambda x: f(*x), (outline.end, states)),
            (observe, states),
            (of_observe, of_saved),
        )
    of_end, of_found = jax.tree.map(lambda _: None, (end, found))
    return (end, states, found), (of_end._replace(psi=last), of_saved, of_found)


def _stretch(method: Method, terms: Terms, psi: Field, interval: Interval, index: Array, plan: Any) -> Field:
    terms, psi = on_mesh(terms, psi, method.grid, method.mesh)
    return method.steps(terms, psi, interval.block(index, plan.size), plan)[0]


def _stretches(method: Method, terms: Terms, psi: Field, interval: Interval, first: Any, last: Any) -> Field:
    plan = method.plan(STRETCH)
    return lax.fori_loop(first, last, lambda k, psi: _stretch(method, terms, psi, interval, k, plan), psi)


def _count(interval: Interval, size: int) -> Array:
    return interval.blocks(size).sum(dtype=np.int32)


def _whole(method: Method, terms: Terms, psi: Field, interval: Interval) -> Field:
    return _stretches(method, terms, psi, interval, np.int32(0), _count(interval, STRETCH))


def _bounded(method: Method, terms: Terms, psi: Field, interval: Interval) -> Field:
    """`_whole` in loops of fixed length. It is NaN beyond 32768 steps between two save times."""
    count, plan = _count(interval, BLOCK), method.plan(BLOCK, reversible=True)

    def cross(span: int, psi: Field, first: Array) -> Field:
        if span == 1:
            return _stretch(method, terms, psi, interval, first, plan)

        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def part(psi: Field, first: Array) -> tuple[Field, None]:
            inner = functools.partial(cross, span // _FAN)
            return lax.cond(any_member(first < count), inner, lambda psi, _: psi, psi, first), None

        return lax.scan(part, psi, first + jnp.arange(0, span, span // _FAN, np.int32))[0]

    return nan_where(count > _FAN**2, cross(_FAN**2, psi, jnp.int32(0)))


def _push_forward(cross: Any, fixed: Any, tangents: Any) -> Field:
    terms, psi, interval = fixed
    return eqx.filter_jvp(lambda terms, psi: cross(terms, psi, interval), (terms, psi), tangents)[1]


def _pull_back(method: Method, wanted: Terms, fixed: Any, weights: Field) -> tuple[Terms, Field]:
    terms, psi, interval = fixed
    (moving, still), plan = eqx.partition(terms, wanted), method.plan(STRETCH, reversible=True)
    kept, zero = (64 if psi.size <= 2**16 else 16), np.int32(0)
    ahead = functools.partial(_stretches, method, terms, interval=interval)

    def back(depth: int, psi: Field, first: Any, count: Array, carry: Any) -> Any:
        """Over `count` stretches, from the last to the first, before which the state is `psi`."""

        def over_stretch(done: Array, carry: Any) -> Any:
            index = first + count - 1 - done

            def steps(moving: Terms, psi: Field) -> Field:
                return _stretch(method, eqx.combine(moving, still), psi, interval, index, plan)

            of_terms, weights = jax.vjp(steps, moving, ahead(psi, first=first, last=index))[1](carry[1])
            return jax.tree.map(jnp.add, carry[0], of_terms), weights

        if not depth:
            return lax.fori_loop(zero, count, over_stretch, carry)
        stride = jnp.maximum(1, -(-count // kept))
        groups = -(-count // stride)

        def record(k: Array, carry: tuple[Field, Field]) -> tuple[Field, Field]:
            psi = ahead(carry[0], first=first + (k - 1) * stride, last=first + k * stride)
            return psi, carry[1].at[k].set(psi)

        def over_group(done: Array, carry: Any) -> Any:
            k = groups - 1 - done
            return back(
                depth - 1, tape[k], first + k * stride, jnp.minimum(stride, count - k * stride), carry
            )

        _, tape = lax.fori_loop(zero + 1, groups, record, (psi, jnp.broadcast_to(psi, (kept, *psi.shape))))
        return lax.fori_loop(zero, groups, over_group, carry)

    return back(2, psi, zero, _count(interval, STRETCH), (jax.tree.map(jnp.zeros_like, moving), weights))
