"""The attempts at an adapted integral: product rules of growing length, and at last iterated quadrature.

The attempts are not differentiated. The derivative comes afterwards, by the method that succeeded.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from ..core import Status, any_member, is_traced
from .adaptive.bisection import Partition
from .adaptive.cells import Cells, with_derivative
from .attempts import Attempt, Effort, Points, Tolerance, by_cells, evaluations, may_have_kinks
from .components import from_components, real_components
from .integral import Integral
from .iterated.derivatives import with_derivatives
from .iterated.nest import Goal, Guide, iterate
from .problem import Direction, Problem
from .summation import Budget

_MOST_CELLS = 2**16
_ITERATED = -1

_Outcome = tuple[Attempt, Any]
"""An attempt and its method: the index of the rule, or `_ITERATED`."""


class Plan(NamedTuple):
    """The solver's settings.

    Attributes:
        rules: The points of each level, and those of the refinements.
        smooth: Whether the integrand is traced and known to be smooth, so that product rules will do.
    """

    rules: tuple[Points, ...]
    budget: Budget
    tolerance: Tolerance | None
    refinements: int
    max_evaluations: float
    smooth: bool

    @property
    def compiled(self) -> tuple[Points, ...]:
        """Further refinements cut the cells of the last of these, which in a deep nest is too big a step."""
        return self.rules[: 1 if not self.tolerance else 2 if len(self.rules[0]) < 3 else 3]

    def effort(self, problem: Problem, index: int) -> Effort:
        """For one of the `compiled` rules."""
        nodes, depth = evaluations(problem, self.rules[index]), len(problem.levels)
        most = int(np.clip(self.max_evaluations // nodes, 1, _MOST_CELLS if self.refinements else 1))
        if not (self.tolerance and self.refinements):
            return Effort(self.refinements, most, None)
        # Iterated quadrature takes about as long as a product rule with this many nodes.
        dear = (2e4, 2e6, 3e7)[depth - 1] if depth < 4 else 1500 * 40.0 ** (depth - 1)
        cuts = len(self.rules) - 1 - index if index == len(self.compiled) - 1 else 0
        return Effort(cuts, most, None if self.smooth else int(np.clip(dear // nodes, 1, most)))

    def goal(self, problem: Problem) -> Goal:
        """For iterated quadrature."""
        if self.tolerance:
            return Goal(*self.tolerance, 0.0, self.max_evaluations)
        return Goal(1e-8 if len(problem.levels) < 3 else 1e-6, 0.0, 1e-4, self.max_evaluations)

    def iterates(self, needed: Array) -> bool:
        """Only for a tolerance, on what may be singular, is iterated quadrature compiled just in case."""
        likely = self.tolerance is not None and not self.smooth
        return self.refinements > 0 and (likely or not is_traced(needed))


def refine(problem: Problem, guide: Guide, plan: Plan) -> Integral:
    """The first attempt that converges, or else the best. The value of a failure is not yet NaN."""
    if not is_traced(problem.constants):
        return _attempts(problem, guide, None, plan)[0].integral
    if plan.tolerance and plan.refinements:
        attempt, method = _checked_attempts(problem, guide, plan=plan)
    else:
        attempt, method = _attempts(*lax.stop_gradient((problem, guide)), None, plan)
    value = _differentiable(problem, guide, attempt, method, plan)
    return eqx.tree_at(lambda integral: integral.value, attempt.integral, value)


def where_needed(needed: Bool[Array, ""], replacement: Callable[[], Any], old: Any) -> Any:
    """Under `vmap` the replacement is computed if any member needs it, and only those take it."""
    if not is_traced(needed):
        return replacement() if needed else old
    new = lax.cond(any_member(needed), lambda _: replacement(), lambda same: same, old)
    return jax.tree.map(functools.partial(jnp.where, needed), new, old)


@eqx.filter_custom_jvp
def _checked_attempts(problem: Problem, guide: Guide, *, plan: Plan) -> _Outcome:
    return _attempts(problem, guide, None, plan)


@_checked_attempts.def_jvp
def _checked_jvp(primals: Any, tangents: Any, *, plan: Plan) -> tuple[_Outcome, Any]:
    """Under differentiation a rule must also resolve the derivative, in one arbitrary direction."""
    (problem, guide), draw = lax.stop_gradient(primals), np.random.default_rng(0).uniform

    def scattered(c: Array) -> Array:
        return (jnp.where((c == 0) | jnp.isinf(c), 1, c) * draw(0.5, 1.5, c.shape)).astype(c.dtype)

    direction = [
        None if t is None else scattered(jnp.asarray(c))
        for c, t in zip(problem.constants, tangents[0].constants, strict=True)
    ]
    outcome = _attempts(problem, guide, direction if jax.tree.leaves(direction) else None, plan)
    return outcome, jax.tree.map(lambda _: None, outcome)


def _attempts(problem: Problem, guide: Guide, direction: Direction | None, plan: Plan) -> _Outcome:
    cuts, rough = _for_tolerance(guide.partition) if plan.tolerance else (guide.partition, np.False_)
    cells = Cells(guide.found, cuts, np.ones((), int))  # pyright: ignore[reportArgumentType]

    def by_rule(index: int, rough: Any) -> _Outcome:
        options = plan.compiled[index], plan.budget, plan.tolerance, plan.effort(problem, index)
        return by_cells(problem, cells, rough, direction, *options), np.int32(index)

    outcome = by_rule(0, rough)
    for index in range(1, len(plan.compiled)):
        missed = _known(outcome[0].integral.status) == Status.NOT_CONVERGED.value
        outcome = where_needed(missed, functools.partial(by_rule, index, outcome[0].rough), outcome)
    if plan.tolerance and may_have_kinks(problem):
        # The rules all agree, and are all wrong, if a kink lies between the edge of a cell and their nodes.
        counts = guide.partition.counts if len(problem.levels) == 1 else cuts.counts
        final = _known(outcome[0].final) & (_known(counts) == 1).all()
        outcome = outcome[0]._replace(final=final), outcome[1]
    needed = ~_known(outcome[0].final)
    if not plan.iterates(needed):
        return outcome
    return where_needed(
        needed, lambda: _by_iteration(problem, guide, outcome, plan.budget, plan.goal(problem)), outcome
    )


def _known(x: Array) -> Any:
    """In NumPy if it is concrete, so that nothing is compiled for it."""
    return x if is_traced(x) else np.asarray(x)


@jax.jit
def _for_tolerance(cuts: Partition) -> tuple[Partition, Array]:
    """The cuts that a longer rule cannot replace, and whether they show a singularity."""
    widths = jnp.diff(cuts.edges)
    return cuts.uneven(), ((widths > 0) & (widths < 1e-7)).any()


@functools.partial(jax.jit, static_argnames=("budget", "goal"))
def _by_iteration(problem: Problem, guide: Guide, outcome: _Outcome, budget: Budget, goal: Goal) -> _Outcome:
    """The iterated integral if it converges or comes much closer than `outcome`, and else that."""
    attempt, old = outcome[0], outcome[0].integral
    found, reached, nodes = iterate(problem, guide, (), ~attempt.final, budget, goal)
    value, size, error = (from_components(part, old.value) for part in found)
    size, error = jax.tree.map(jnp.abs, (size, error))
    sizes, errors, old_errors = map(real_components, (size, error, old.error))
    # It must not have missed a peak that the rules saw, and zero everywhere may be such a miss.
    seen = real_components(jax.tree.map(jnp.abs, old.value)) - old_errors
    complete = ~(seen > 1.01 * sizes).any() & (sizes.any() | (goal.atol > 0))
    reached = reached.all() & complete
    status = jnp.where(reached, Status.OK.value, Status.NOT_CONVERGED.value).astype(old.status.dtype)
    sums = jax.tree.map(lambda x: jnp.broadcast_to(x, (4, *x.shape)), value)
    new = Integral(
        value, error, status, sums, jnp.broadcast_to(nodes, old.points.shape).astype(old.points.dtype)
    )
    closer = complete & ~old.ok & (100 * errors.max() < old_errors.max()) & (errors <= 1e-2 * sizes).all()
    new = attempt._replace(integral=new, final=reached), np.int32(_ITERATED)
    return jax.tree.map(functools.partial(jnp.where, reached | closer), new, outcome)


def _differentiable(problem: Problem, guide: Guide, attempt: Attempt, chosen: Array, plan: Plan) -> Any:
    value, budget = attempt.integral.value, plan.budget
    methods: dict[int, Callable[[Problem], Any]] = {
        method: functools.partial(
            _by_rule,
            value,
            cells=attempt.cells,
            points=points,
            budget=budget,
            most=plan.effort(problem, method).most,
        )
        for method, points in enumerate(plan.compiled)
    }
    if plan.iterates(attempt.final):
        wanted = (chosen == _ITERATED) & attempt.integral.ok
        methods[_ITERATED] = lambda problem: with_derivatives(
            value, problem, guide, wanted, budget, plan.goal(problem)
        )
    if len(methods) == 1 or not is_traced(chosen):
        return methods[0 if len(methods) == 1 else int(chosen)](problem)

    def by_method(method: int) -> Any:
        """The other members of a batch are cut off, since their derivatives by this method may be NaN."""
        mine = chosen == method
        constants = [
            jnp.where(mine, c, lax.stop_gradient(c)) if is_traced(c) and eqx.is_inexact_array(c) else c
            for c in problem.constants
        ]
        return methods[method](problem.with_constants(constants))

    result = value
    for method in methods:
        result = where_needed(chosen == method, functools.partial(by_method, method), result)
    return result


_by_rule = jax.jit(
    lambda value, problem, cells, **options: with_derivative(value, problem, cells, **options),
    static_argnames=("points", "budget", "most"),
)
