"""The right-hand side as matrix products, with no gathers. `quadrature` derives the form.

Below the grid N falls as r², and above it N is 1. The weights of the built-in kernels depend on no parameter
that is usually fitted: a fixed coupling is a factor, and C² only moves the grid. So a batch shares one set of
weights, its products are matrix-matrix products, and a gradient never visits the weights.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..core import as_constant, checkpointed_scan
from ..core.arguments import cached_unless_traced
from ..core.arrays import NumPyBudget, add_at, in_numpy, jit, row_by_row, scan, xp
from ..core.devices.memory import require_memory
from .quadrature import Grid, Rule, offset_weights, rule_for

Amplitude = Float[Array, " points"]
History = Float[Array, "steps points"]

_IN_NUMPY = NumPyBudget(seconds=1.0)
_MOST_IN_NUMPY = 300  # points, beyond which the weights take longer than their compilation


def dot(a: Array, b: Array) -> Array:
    """In full precision. A CPU has no other, and JAX 0.12 is ten times slower there if it is asked for."""
    if in_numpy():
        return a @ b
    return jnp.dot(a, b, precision="default" if jax.default_backend() == "cpu" else "highest")


class AbstractWeights(eqx.Module):
    """The integral over daughters, with the products N1 (1 - N2) split by whether r1 is below r."""

    grid: Grid = eqx.field(static=True)
    band: tuple[int, int] = eqx.field(static=True)
    linear: Float[Array, "points rises"]

    @abc.abstractmethod
    def _smaller(self, n: Amplitude) -> Float[Array, "band points"]:
        """The sum over r1 < r of the weights times N1."""

    @abc.abstractmethod
    def _larger(self, products: Float[Array, "band extended"]) -> Amplitude:
        """The sum over r1 ≥ r of the weights times N1 (1 - N2)."""

    def __call__(self, n: Amplitude) -> Amplitude:
        (low, high), size = self.band, self.grid.size
        padded = continued(n, self.grid, -low, high - low)
        survival = windows(1 - padded, high - low + 1)
        products = survival * padded[-low : size - 2 * low]
        rises = padded[1 : size - low + 1] - padded[: size - low]
        from_smaller = xp.sum(self._smaller(n) * survival[:, :size], axis=0)
        return from_smaller + self._larger(products) + dot(self.linear, rises)


class ScaleInvariant(AbstractWeights):
    """A fixed coupling: every point has the same weights."""

    smaller: Float[Array, "band below"]
    larger: Float[Array, "above band"]

    def _smaller(self, n: Amplitude) -> Float[Array, "band points"]:
        count = self.smaller.shape[1]
        return dot(self.smaller, windows(continued(n[:-1], self.grid, count, 0), count))

    def _larger(self, products: Float[Array, "band extended"]) -> Amplitude:
        # Point i takes the diagonal [a, i + a]. Rows read one entry longer turn diagonals into columns.
        count, size = products.shape[1], self.grid.size
        diagonals = dot(self.larger, products).ravel().reshape(count, count + 1)[:, :size]
        inside = xp.arange(count, dtype=np.int32)[:, None] + xp.arange(size, dtype=np.int32) < count
        return xp.sum(xp.where(inside, diagonals, 0), axis=0)


class ScaleDependent(AbstractWeights):
    """A running coupling: each point has its own weights, stored against the absolute index of r1.

    `larger` is empty if only the smaller daughters count.
    """

    smaller: Float[Array, "points band*points"]
    larger: Float[Array, "band*extended points"]

    def _smaller(self, n: Amplitude) -> Float[Array, "band points"]:
        return dot(n, self.smaller).reshape(-1, n.size)

    def _larger(self, products: Float[Array, "band extended"]) -> Amplitude:
        return (
            dot(products.ravel(), self.larger)
            if self.larger.size
            else xp.zeros(self.grid.size, products.dtype)
        )


def continued(n: Amplitude, grid: Grid, below: int, above: int, saturated: float = 1.0) -> Array:
    """N, or with `saturated=0` a change of N, with more points on either side of the grid."""
    tail = n[0] * np.exp(2 * grid.spacing * np.arange(-below, 0)).astype(n.dtype)
    return xp.concatenate([tail, n, xp.full(above, saturated, n.dtype)])


def skewed(rows: Float[Array, "*batch rows size"], width: int) -> Float[Array, "*batch rows width"]:
    """Row k from its entry k on. Each must be long enough."""
    *batch, count, size = rows.shape
    flat = xp.pad(rows.reshape(*batch, -1), [(0, 0)] * len(batch) + [(0, count)])
    return flat.reshape(*batch, count, size + 1)[..., :width]


def windows(values: Float[Array, " size"], count: int) -> Float[Array, "count size-count+1"]:
    """Row k is `values` from entry k on."""
    size = values.size
    return xp.tile(values, count + 1)[: count * (size + 1)].reshape(count, size + 1)[:, : size - count + 1]


class Operator(eqx.Module):
    """The right-hand side dN/dY on the grid, as a kernel hands it to the solver.

    A subclass adds terms in `__call__`, or a memory of earlier rapidities in `integrate`.

    Attributes:
        weights: The integral over daughters, as its scheme lays it out.
        factor: What multiplies it. If it is negative or NaN, the kernel is invalid.
        positive: The parameters that must be positive for the kernel to be valid.
        kinked: Whether the kernel puts kinks in N.
        is_bounded: Whether the equation keeps N below 1.
    """

    weights: Any
    factor: Any
    positive: Sequence[Float[Array, ""]]
    kinked: Any
    is_bounded = True

    def __call__(self, n: Amplitude) -> Amplitude:
        return self.factor.astype(n.dtype) * self.weights(n)

    def integrate(
        self, start: Amplitude, stepper: Callable, dy: float, steps: int
    ) -> tuple[History, History]:
        """N and dN/dY at the start and after each step."""

        def step(n: Amplitude, _: None) -> tuple[Amplitude, tuple[Amplitude, Amplitude]]:
            slope = self(n)
            return self._advanced(n, slope, stepper, dy), (n, slope)

        # One step too many gives the last slope without another copy of the operator to compile.
        loop = scan if in_numpy() else checkpointed_scan
        return loop(step, start.astype(self.weights.linear.dtype), None, steps + 1)[1]

    def _advanced(self, n: Amplitude, slope: Amplitude, stepper: Callable, dy: float) -> Amplitude:
        return stepper(lambda _, n: self(n), 0.0, n, dy, slope)


@dataclasses.dataclass(frozen=True)
class AbstractScheme(abc.ABC):
    """A way to turn an effective coupling into weights, for the daughters in the cells `span` of u."""

    grid: Grid
    span: range
    dtype: np.dtype

    @abc.abstractmethod
    def rule(self) -> Any:
        """Arrays that depend on no coupling. Their `nodes` are where the coupling is needed."""

    @abc.abstractmethod
    def count(self, scale_invariant: bool) -> int:
        """About how many weights there are."""

    @abc.abstractmethod
    def assemble(self, rule: Any, coupling_of: Callable[[Any], Array], scale_invariant: bool) -> Any:
        """The weights, from a function that gives the coupling at the nodes for each point of the grid."""


class Instantaneous(AbstractScheme):
    """The daughters are at the rapidity of their parent."""

    def rule(self) -> Rule:
        return rule_for(self.grid, self.span)

    def count(self, scale_invariant: bool) -> int:
        (low, high), size = self.rule().band, self.grid.size
        return (1 if scale_invariant and self.span.stop > 0 else size) * (high - low + 1) * (2 * size - low)

    def assemble(self, rule: Rule, coupling_of: Callable[[Any], Array], scale_invariant: bool) -> Any:
        grid = self.grid
        size, below, extended = grid.size, rule.below, grid.size - rule.band[0]
        only_smaller = self.span.stop <= 0

        def row(i: Array) -> tuple[Array, Array, Array]:
            pairs, singles = offset_weights(rule, coupling_of(i))
            j = i + np.arange(len(pairs) if only_smaller else below) - below
            tail = xp.exp(2 * grid.spacing * xp.minimum(j, 0))[:, None]
            smaller = add_at(xp.zeros((size, pairs.shape[1])), j.clip(0, size - 1), tail * pairs[: j.size])
            if only_smaller:
                return _linear_row(rule, singles, i, size), smaller.T, smaller[:0]
            padded, first = xp.pad(pairs[below:], ((size, 0), (0, 0))), size - i
            larger = (
                padded[first:][:extended] if in_numpy() else lax.dynamic_slice_in_dim(padded, first, extended)
            )
            return _linear_row(rule, singles, i, size), smaller.T, larger.T

        if scale_invariant and not only_smaller:
            pairs, singles = offset_weights(rule, coupling_of(0))
            linear = row_by_row(lambda i: _linear_row(rule, singles, i, size), xp.arange(size))
            return ScaleInvariant(grid, rule.band, linear, pairs[:below].T, pairs[below:][: extended + 1])
        linear, smaller, larger = row_by_row(row, xp.arange(size))
        smaller, larger = smaller.T.reshape(size, -1), larger.reshape(size, -1).T
        return ScaleDependent(grid, rule.band, linear, smaller, larger)


def cached_weights(
    coupling: Callable, numbers: Sequence[ArrayLike], scheme: AbstractScheme, scale_invariant: bool
) -> Any:
    """The weights for a hashable `coupling(numbers, log_r, nodes)`, built once unless a number is traced."""
    job, needed = f"The kernel on {scheme.grid.size} points", scheme.count(scale_invariant)
    require_memory(job, needed * scheme.dtype.itemsize, "lower points_per_octave", numbers)
    return _weights_for(coupling, scheme, scale_invariant, *(as_constant("number", x) for x in numbers))


@cached_unless_traced
def _weights_for(coupling: Callable, scheme: AbstractScheme, scale_invariant: bool, *numbers: Array) -> Any:
    def build(numbers: Sequence[Array]) -> Any:
        return build_weights(coupling, numbers, scheme.rule(), scheme, scale_invariant)

    problem = coupling, scheme, scale_invariant
    is_small = scheme.grid.size <= _MOST_IN_NUMPY and _IN_NUMPY.allows(problem)
    return _IN_NUMPY.run(problem, build, numbers) if is_small else build(numbers)


@functools.partial(jit, static_argnums=(0, 3, 4))
def build_weights(
    coupling: Callable | None, values: Any, rule: Any, scheme: AbstractScheme, scale_invariant: bool
) -> Any:
    """The weights for `coupling(values, log_r, nodes)`, or without it for its `values` at [point, node]."""

    def coupling_of(i: Any) -> Array:
        if coupling is None:
            return values[0 if scale_invariant else i].reshape(rule.nodes.gap.shape)
        return coupling(values, (scheme.grid.first + i) * scheme.grid.spacing, rule.nodes)

    weights = scheme.assemble(rule, coupling_of, scale_invariant)
    return jax.tree.map(lambda x: x.astype(scheme.dtype), weights)


def _linear_row(
    rule: Rule, singles: Float[Array, "cell wide"], i: Array, size: int
) -> Float[Array, " rises"]:
    """The terms N2 - N of point `i`, as weights of the rises of N from each point to the next.

    Summed by parts like this they are a matrix product that does not cancel. The last rise leads to all that
    lies above the grid.
    """
    ghosts = -rule.band[0]
    weights = add_at(xp.zeros(ghosts + size + 1), xp.minimum(i + rule.b, size) + ghosts, singles)
    below, above = xp.cumsum(weights[:-1]), xp.cumsum(weights[:0:-1])[::-1]
    return xp.where(xp.arange(ghosts + size) < i + ghosts, -below, above)
