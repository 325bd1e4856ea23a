"""The solver for nested integrals."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from ..core import (
    InputError,
    Status,
    batch_size,
    is_traced,
    nan_where,
    require_between,
    require_count,
    require_dtype,
)
from ..core.devices.backends import on_gpu
from ..core.devices.meshes import MeshLike, as_mesh, mesh_field, placed
from .adaptive.bisection import partition
from .adaptive.survey import survey
from .attempts import Points, Tolerance, by_rule, by_rule_on_demand, evaluations, may_have_kinks
from .integral import Integral
from .iterated.nest import Guide
from .maps import AbstractMap
from .problem import Problem
from .refinement import Plan, refine, where_needed
from .summation import Budget

_POINTS, _MOST_POINTS = 16, 10**7
# A CPU is fastest on blocks that stay in its cache, and a GPU on the largest.
_CPU, _ACCELERATOR = Budget(memory=2**28, points=2**15, shortest=8), Budget(memory=2**33, points=2**26)


class Nested(eqx.Module):
    """∫dx₀ ∫dx₁ … f(x₀, x₁, …), by a Gauss-Legendre rule on each panel of each level.

    Attributes:
        points: In each panel: one number, or one for each level. By default 16, on as many intervals as the
            integrand needs. A rule that is given is not adapted under `jit`, `vmap` or `grad`, where it costs
            only its own nodes: `ok` then says whether its value has a certain digit.
        rtol: With this or `atol`, points are added until the estimated error is within the larger of `atol`
            and `rtol · |value|`, and the integral fails if it never is. Singular ends, kinks and slow tails
            are then solved by bisection and extrapolation on each level. Without them an error above 1e-3
            of the value is refined, and one above 1e-2 fails, unless it is negligible beside ∫|f|.
        atol: The absolute tolerance, in the units of the integral.
        refinements: How often points may be added. Each time costs about six times the last. With zero,
            nothing is extrapolated either.
        max_evaluations: No refinement is tried that has more nodes than this.
        memory: Bytes for the arrays of a value or a gradient: by default 256 MiB, or 8 GiB on a GPU.
        finite: Promises that no traced limit is infinite, which saves compiling for that case.
        dtype: float64 or float32.
        throw: Whether a failure with concrete values raises `SolverError`.
        adaptive: Whether `points` was left out.
        mesh: Devices over which to spread the outermost nodes: a `jax.sharding.Mesh`, or a list.
    """

    points: int | tuple[int, ...] = eqx.field(static=True)
    rtol: float | None = eqx.field(static=True)
    atol: float | None = eqx.field(static=True)
    refinements: int = eqx.field(static=True)
    max_evaluations: float = eqx.field(static=True)
    memory: int | None = eqx.field(static=True)
    finite: bool = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    mesh: Mesh | None = mesh_field()
    adaptive: bool = eqx.field(static=True, default=True)

    def __init__(
        self,
        points: int | Sequence[int] | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        refinements: int = 4,
        max_evaluations: float = 2e9,
        memory: int | None = None,
        finite: bool = False,
        dtype: DTypeLike = "float64",
        throw: bool = True,
        mesh: MeshLike = None,
    ) -> None:
        require_dtype(dtype)
        self.adaptive, points = points is None, _POINTS if points is None else points
        count = functools.partial(require_count, "points", minimum=1, maximum=_MOST_POINTS)
        self.points = tuple(map(count, points)) if np.ndim(points) == 1 else count(points)  # pyright: ignore
        self.rtol, self.atol = _tolerance("rtol", rtol, 1), _tolerance("atol", atol, np.inf)
        if (rtol, atol) != (None, None) and not (self.rtol or self.atol):
            raise InputError("One of rtol and atol must be above zero. Leave both out for the default.")
        self.refinements = require_count("refinements", refinements, 0, 12)
        self.max_evaluations = require_between("max_evaluations", max_evaluations, 0, np.inf)
        self.memory = None if memory is None else require_count("memory", memory, 1, 2**60)
        self.finite, self.dtype, self.throw = bool(finite), np.dtype(dtype), bool(throw)
        self.mesh = as_mesh(mesh)

    def __call__(
        self,
        f: Callable[..., Any],
        limits: Sequence[Sequence[Any]],
        breakpoints: Sequence[Any] | None = None,
        maps: Sequence[AbstractMap | None] | None = None,
    ) -> Integral:
        """Integrate `f`, which takes one number for each level, outermost first.

        Args:
            f: Returns a number, an array or a pytree of arrays, real or complex.
            limits: One (lower, upper) for each level. Each is a number, which may be infinite, or a
                function of all the outer variables.
            breakpoints: One list for each level, of such numbers or functions, in any order.
            maps: One for each level, or None to let the solver choose.

        Returns:
            The value and its estimated error, shaped like the result of `f`.
        """
        problem = placed(self.mesh, Problem(f, limits, breakpoints, maps, self.dtype, self.finite))
        rules, budget = self._rules(problem), _budget(self.memory, self.mesh, problem.constants)
        tolerance = (self.rtol or 0.0, self.atol or 0.0) if self.rtol or self.atol else None
        integral = (self._adapted if self.adaptive else self._fixed)(problem, rules, budget, tolerance)
        return integral.check() if self.throw else integral

    def unchecked(
        self,
        f: Callable[..., Any],
        limits: Sequence[Sequence[Any]],
        breakpoints: Sequence[Any] | None = None,
        maps: Sequence[AbstractMap | None] | None = None,
        *,
        compare: Any = None,
    ) -> Integral:
        """The sum by `points` alone, for callers that judge `error` themselves: `ok` means only finite.

        A tolerance is ignored, and nothing is raised.

        Args:
            f: The integrand, as for a call.
            limits: One (lower, upper) for each level.
            breakpoints: One list for each level.
            maps: One map or None for each level.
            compare: A truth value, which may be traced, says whether `error` is wanted. The integrand is
                then compiled once and not twice, but there is no reverse mode, and `error` misses the
                rounding of a sum that cancels.
        """
        problem = placed(self.mesh, Problem(f, limits, breakpoints, maps, self.dtype, self.finite))
        budget = _budget(self.memory, self.mesh, problem.constants)
        rule = problem, survey(problem, budget, False), self._rules(problem)[0], budget
        return by_rule(*rule, "finite") if compare is None else by_rule_on_demand(*rule, compare)

    def _adapted(
        self, problem: Problem, rules: list[Points], budget: Budget, tolerance: Tolerance | None
    ) -> Integral:
        """By the rule on each cell of a partition. If that fails, each level is adapted for itself."""
        found = survey(problem, budget, choose_ends=tolerance is not None or len(problem.levels) > 1)
        # Deep nests can afford few cuts, since their numbers multiply.
        allowed = 1e-6 if len(problem.levels) < 3 else 1e-4
        if tolerance and len(problem.levels) == 1 and may_have_kinks(problem):
            allowed = min(allowed, max(tolerance[0] / 3, 1e-12))  # only the scan sees a kink next to an end
        allowed = max(allowed, 100 * float(np.finfo(self.dtype).eps))
        cuts = partition(_off_zero(problem), found, rules[0], budget, allowed)
        unmapped = all(level.map is None for level in problem.levels)
        smooth = is_traced(cuts) and unmapped and problem.stages.is_entire()
        plan = Plan(tuple(rules), budget, tolerance, self.refinements, self.max_evaluations, smooth)
        return _nan_if_failed(refine(problem, Guide(found, cuts), plan))

    def _fixed(
        self, problem: Problem, rules: list[Points], budget: Budget, tolerance: Tolerance | None
    ) -> Integral:
        """By the caller's rule. If concrete values show it to be meaningless, it is adapted after all."""
        found = survey(problem, budget, choose_ends=tolerance is not None)
        attempt = functools.partial(by_rule, problem, found, budget=budget, goal=tolerance or "digit")
        integral = _first_converged(attempt, rules) if tolerance else attempt(rules[0])
        if is_traced(integral) or integral.status == Status.NOT_FINITE.value:
            return integral
        error, size = (
            max(np.abs(np.asarray(x, complex)).max(initial=1e-300) for x in jax.tree.leaves(part))
            for part in (integral.error, integral.sums)
        )
        used, admitted = tuple(integral.points[0].tolist()), float(np.clip(error / size, 1e-3, 0.5))
        if integral.ok and np.max(partition(problem, found, used, budget, admitted).counts) == 1:
            return integral
        longer = tuple(max(n, _POINTS) for n in rules[0])
        return self._adapted(problem, [longer, *(rule for rule in rules if rule > longer)], budget, tolerance)

    def _rules(self, problem: Problem) -> list[Points]:
        """The points of each level, and those of the refinements."""
        depth = len(problem.levels)
        first = (self.points,) * depth if isinstance(self.points, int) else self.points
        if len(first) != depth:
            raise InputError(f"points has {len(first)} entries, but limits has {depth} levels.")
        rules, growth = [first], min(4, 6 ** (1 / depth))
        for _ in range(self.refinements):
            points = tuple(2 * max(round(n * growth / 2), n // 2 + 1) for n in rules[-1])
            if evaluations(problem, points) > self.max_evaluations or max(points) > _MOST_POINTS:
                break
            rules.append(points)
        return rules


def _off_zero(problem: Problem) -> Problem:
    """With traced zeros a little off zero: θ·g(x) vanishes at θ = 0, but its derivative needs g resolved."""
    constants = [
        jnp.where(c == 0, 1e-20, c) if is_traced(c) and eqx.is_inexact_array(c) else c
        for c in problem.constants
    ]
    return problem.with_constants(constants)


def memory_share(memory: int | None, mesh: Mesh | None, *arrays: Any) -> int:
    """The bytes for each member of the batch that `vmap` carries in these arrays."""
    return _budget(memory, mesh, *arrays).memory


def _budget(memory: int | None, mesh: Mesh | None, *arrays: Any) -> Budget:
    default, members = _ACCELERATOR if on_gpu(mesh) else _CPU, batch_size(*arrays)
    share = max(1, (memory or default.memory) // members)
    return Budget(share, max(default.points // members, 256), default.shortest, mesh)


def _tolerance(name: str, value: float | None, upper: float) -> float | None:
    absent = value is None or (not is_traced(value) and value == 0)
    return value if absent else require_between(name, value, 0, upper)


def _first_converged(attempt: Callable[[Points], Integral], rules: list[Points]) -> Integral:
    """The attempt by the first of `rules` that converges, or else by the last, with NaN for a failure."""
    integral = attempt(rules[0])
    for points in rules[1:]:
        missed = integral.status == Status.NOT_CONVERGED.value
        integral = where_needed(missed, functools.partial(attempt, points), integral)
    return _nan_if_failed(integral)


@jax.jit
def _nan_if_failed(integral: Integral) -> Integral:
    return eqx.tree_at(lambda result: result.value, integral, nan_where(~integral.ok, integral.value))
