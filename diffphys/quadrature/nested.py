"""The solver for nested integrals."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Bool

from ..core import (
    InputError,
    Status,
    any_member,
    batch_size,
    first_failure,
    is_traced,
    nan_where,
    require_between,
    require_count,
    require_dtype,
)
from ..core.backends import on_gpu
from ..core.meshes import MeshLike, as_mesh, mesh_field, placed
from .estimate import comparisons, estimate
from .integral import Integral
from .maps import AbstractMap
from .problem import Problem
from .rules import Table, equally_long
from .summation import Budget, total
from .survey import Survey, survey, table

_MOST_POINTS = 10**7
_BRIEF = 3e7  # evaluations that take less time than their compilation
# A CPU is fastest on blocks that stay in its cache, and a GPU on the largest.
_CPU, _ACCELERATOR = Budget(memory=2**28, points=2**15, shortest=8), Budget(memory=2**33, points=2**26)


class Nested(eqx.Module):
    """∫dx₀ ∫dx₁ … f(x₀, x₁, …), by a Gauss-Legendre rule on each panel of each level.

    Attributes:
        points: In each panel: one number, or one for each level.
        rtol, atol: If either is given, points are added until the estimated error is within the larger of
            `atol` and `rtol · |value|`, and the integral fails if it never is.
        refinements: How often points may be added. Each time costs about six times the last.
        max_evaluations: No refinement is tried that has more nodes than this.
        memory: Bytes for the arrays of a value or a gradient: by default 256 MiB, or 8 GiB on a GPU.
        finite: Promises that no traced limit is infinite, which saves compiling for that case.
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

    def __init__(
        self,
        points: int | Sequence[int] = 16,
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
        count = functools.partial(require_count, "points", minimum=1, maximum=_MOST_POINTS)
        self.points = tuple(map(count, points)) if np.ndim(points) == 1 else count(points)  # pyright: ignore
        self.rtol, self.atol = _tolerance("rtol", rtol, 1), _tolerance("atol", atol, np.inf)
        if (rtol, atol) != (None, None) and not (self.rtol or self.atol):
            raise InputError("One of rtol and atol must be above zero. Leave both out for a fixed rule.")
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
        """
        problem = placed(self.mesh, Problem(f, limits, breakpoints, maps, self.dtype, self.finite))
        tolerance = (self.rtol or 0.0, self.atol or 0.0) if self.rtol or self.atol else None
        budget = _budget(self.memory, self.mesh, problem.constants)
        found = survey(problem, budget._replace(mesh=None), choose_ends=tolerance is not None)
        first, *finer = self._ladder(problem)
        attempt = functools.partial(_attempt, problem, found, budget=budget, tolerance=tolerance)
        integral = attempt(first)
        for points in finer if tolerance else ():
            missed = integral.status == Status.NOT_CONVERGED.value
            if is_traced(missed):
                integral = _refined(missed, integral, functools.partial(attempt, points))
            elif missed:
                integral = attempt(points)
        integral = _voided(integral)
        return integral.check() if self.throw else integral

    def _ladder(self, problem: Problem) -> list[tuple[int, ...]]:
        depth = len(problem.levels)
        first = (self.points,) * depth if isinstance(self.points, int) else self.points
        if len(first) != depth:
            raise InputError(f"points has {len(first)} entries, but limits has {depth} levels.")
        ladder, growth = [first], min(4, 6 ** (1 / depth))
        for _ in range(self.refinements):
            points = tuple(2 * max(round(n * growth / 2), n // 2 + 1) for n in ladder[-1])
            if _evaluations(problem, points) > self.max_evaluations or max(points) > _MOST_POINTS:
                break
            ladder.append(points)
        return ladder


def _default_budget(mesh: Mesh | None) -> Budget:
    return _ACCELERATOR if on_gpu(mesh) else _CPU


def memory_share(memory: int | None, mesh: Mesh | None, *arrays: Any) -> int:
    """The bytes for each member of the batch that `vmap` carries in these arrays."""
    return max(1, (memory or _default_budget(mesh).memory) // batch_size(*arrays))


def _budget(memory: int | None, mesh: Mesh | None, *arrays: Any) -> Budget:
    default = _default_budget(mesh)
    points = max(default.points // batch_size(*arrays), 256)
    return Budget(memory_share(memory, mesh, *arrays), points, default.shortest, mesh)


def _tolerance(name: str, value: float | None, upper: float) -> float | None:
    return (
        value
        if value is None or (not is_traced(value) and value == 0)
        else require_between(name, value, 0, upper)
    )


@functools.partial(jax.jit, static_argnames=("points", "budget", "tolerance"))
def _attempt(
    problem: Problem,
    found: Survey,
    points: tuple[int, ...],
    budget: Budget,
    tolerance: tuple[float, float] | None,
) -> Integral:
    """The integral by one rule. Unless there is a tolerance, only `error` and `sums` need the other rules."""
    found, fixed = lax.stop_gradient((found, problem))
    others = list(zip(*map(comparisons, points), strict=True))
    value = total(problem, [table(fixed, found, k, n) for k, n in enumerate(points)], budget)
    tables = [[table(fixed, found, k, n, off_centre=True) for k, n in enumerate(rule)] for rule in others]
    sums, (magnitude, volume) = _compare(fixed, tables, budget, _evaluations(problem, points) <= _BRIEF)
    sums = jax.tree.map(
        lambda first, rest: jnp.concatenate([first[None], rest]), lax.stop_gradient(value), sums
    )
    error = jax.tree.map(estimate, sums, magnitude)
    failures = {Status.NOT_FINITE: ~_everywhere(jnp.isfinite, value)}
    if tolerance:
        rtol, atol = tolerance
        reached = _everywhere(lambda e, s: e <= jnp.maximum(atol, rtol * jnp.abs(s[0])), error, sums)
        # Rules that agree on zero may all have missed a peak, so only an empty region has a certain zero.
        unseen = (atol == 0) & (volume > 0) & _everywhere(lambda size: size == 0, magnitude)
        failures[Status.NOT_CONVERGED] = ~reached | unseen
    used = jnp.array([points, *others], jnp.int32)
    return Integral(value=value, error=error, status=first_failure(failures), sums=sums, points=used)


def _compare(problem: Problem, rules: list[list[Table]], budget: Budget, together: bool) -> tuple[Any, Any]:
    """The sums by several rules, and their magnitudes. `together` pads the rules, and compiles one sum."""

    def stacked(*arrays: Array) -> Array:
        return jnp.stack(arrays)

    if together:
        padded = zip(*map(equally_long, zip(*rules, strict=True)), strict=True)
        sums, magnitudes = lax.map(
            lambda tables: total(problem, tables, budget, magnitude=True), jax.tree.map(stacked, *padded)
        )
        return sums, jax.tree.map(lambda each: each.max(axis=0), magnitudes)
    last, magnitude = total(problem, rules[-1], budget, magnitude=True)
    return jax.tree.map(stacked, *(total(problem, tables, budget) for tables in rules[:-1]), last), magnitude


def _evaluations(problem: Problem, points: tuple[int, ...]) -> int:
    return math.prod(level.panels * n for level, n in zip(problem.levels, points, strict=True))


def _everywhere(test: Callable[..., Array], *trees: Any) -> Bool[Array, ""]:
    return jnp.all(jnp.array([jnp.all(holds) for holds in jax.tree.leaves(jax.tree.map(test, *trees))]))


def _refined(missed: Bool[Array, ""], integral: Integral, attempt: Callable[[], Integral]) -> Integral:
    """Under `vmap` the finer rule runs if any member needs it, and only those members take its result."""
    finer = lax.cond(any_member(missed), attempt, lambda: integral)
    return jax.tree.map(functools.partial(jnp.where, missed), finer, integral)


@jax.jit
def _voided(integral: Integral) -> Integral:
    return eqx.tree_at(lambda result: result.value, integral, nan_where(~integral.ok, integral.value))
