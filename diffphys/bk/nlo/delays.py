r"""Equations in which a daughter lags its parent by a rapidity that depends on their sizes:

$$\partial_t N = \int d^2r_1\, K\, \theta\, [N_1 + N_2 - N_1 N_2 - N], \quad N_i = N(r_i, t - \delta_i)$$

The daughters on one side of $r_1 = r$ have no delay, and keep the weights of `operators`. On the other side
$\delta_1 = 2|u|$, so each node of u needs one profile of N. All are one matrix product with the history.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core import checkpointed_scan
from ...core.arrays import row_by_row, run_in_numpy, xp
from ..interpolation import interpolation_matrix, lagrange_weights, polynomial_weights
from ..operators import AbstractScheme, Amplitude, History, Operator, continued, dot, windows
from ..quadrature import Grid, Nodes, nodes_in

Profiles = Float[Array, "radial cell+1 padded"]

_RADIAL_NODES = 2
_RADIAL_NODES_SMALLER = 3  # which also interpolate N2
_PARTNER_STENCIL = 6  # nodes of u that interpolate a delayed N2


class AbstractDelayed(eqx.Module):
    """The integral over the delayed daughters.

    Attributes:
        first: The weights that give N1.
        second: The weights that give N2, times the kernel.
        total: The kernel, summed over the angles.
    """

    grid: Grid = eqx.field(static=True)
    first: Float[Array, "stencil radial cell 1"]
    second: Float[Array, "wide radial cell points"]
    total: Float[Array, "radial cell points"]

    @property
    @abc.abstractmethod
    def margins(self) -> tuple[int, int]:
        """How many points below and above the grid the profiles need."""

    @abc.abstractmethod
    def allowed(self, nodes: Nodes, longest: Array) -> Float[Array, "cell radial"]:
        """θ, if no delay may exceed `longest`."""

    @abc.abstractmethod
    def integrand(self, profiles: Profiles, n: Amplitude) -> Float[Array, "radial cell points"]:
        """The term of each node of u, from N at its delay and from the present N."""

    def _along(self, weights: Array, profiles: Profiles) -> Float[Array, "radial cell points"]:
        """A stencil along the radii, which starts one point further up in each cell than in the last."""
        radial, cells, size = self.total.shape
        flat, row = profiles.reshape(radial, -1), profiles.shape[-1] + 1
        parts = (
            flat[:, k : k + cells * row].reshape(radial, cells, row)[..., :size] for k in range(len(weights))
        )
        return functools.reduce(jnp.add, map(jnp.multiply, weights, parts))


class DelayedLarger(AbstractDelayed):
    """The kinematical constraint: if both daughters are larger than the parent, both lag by 2u."""

    @property
    def margins(self) -> tuple[int, int]:
        before = self.grid.stencil // 2 - 1
        return before, self.total.shape[1] + len(self.second) - 2 - before

    def allowed(self, nodes: Nodes, longest: Array) -> Float[Array, "cell radial"]:
        return nodes.share_below(longest / 2)

    def integrand(self, profiles: Profiles, n: Amplitude) -> Float[Array, "radial cell points"]:
        n1, n2 = self._along(self.first, profiles), self._along(self.second, profiles)
        return n1 * (self.total - n2) + n2 - self.total * n


class DelayedSmaller(AbstractDelayed):
    """Target rapidity: each daughter that is smaller than the parent lags by ln(r²/ri²).

    A delayed N2 is thus the same function of its size as N1, and is interpolated from the nodes of N1.
    """

    @property
    def margins(self) -> tuple[int, int]:
        return self.total.shape[1] + self.grid.stencil // 2 - 1, self.grid.stencil // 2 - 1

    def allowed(self, nodes: Nodes, longest: Array) -> Float[Array, "cell radial"]:
        return 1 - nodes.share_below(-longest / 2)

    def integrand(self, profiles: Profiles, n: Amplitude) -> Float[Array, "radial cell points"]:
        grid, before, wide = self.grid, self.grid.stencil // 2 - 1, _width(self.grid)
        n1 = self._along(self.first, profiles)
        present = windows(continued(n, grid, before, wide - 1 - before), wide)
        earlier = jnp.swapaxes(n1[:, -grid.points_per_octave :], 0, 1).reshape(-1, n.size)
        changes = jnp.concatenate([present, earlier]) - n
        change = jnp.sum(self.second * changes[:, None, None], axis=0)  # N2 - N, times the kernel
        return n1 * (self.total * (1 - n) - change) + change


def _width(grid: Grid) -> int:
    """The points of all stencils between a radius and its double."""
    return grid.stencil + grid.points_per_octave


class _Rule(eqx.Module):
    """Nodes, with the weights that give N1 and those that give N2 times the measure."""

    nodes: Nodes
    first: Float[np.ndarray, "cell radial stencil"]
    second: Float[np.ndarray, "cell radial angle wide"]


@functools.lru_cache(maxsize=8)
def _rule_for(grid: Grid, span: range, cut_cells: bool) -> _Rule:
    are_smaller, before = span.start < 0, grid.stencil // 2 - 1
    nodes = nodes_in(
        grid, span, _RADIAL_NODES_SMALLER if are_smaller else _RADIAL_NODES, cut_cells, cut_angles=are_smaller
    )
    v = nodes.u + nodes.gap / 2  # ln(r2/r)
    position = np.maximum(v / grid.spacing - np.maximum(nodes.cells, 0)[..., None], 0) + before
    second = run_in_numpy(interpolation_matrix, position, size=_width(grid), points=grid.stencil)
    if are_smaller:
        sizes = np.append(nodes.u[-grid.points_per_octave :], 0)
        start = np.clip(np.searchsorted(sizes, v) - _PARTNER_STENCIL // 2, 0, sizes.size - _PARTNER_STENCIL)
        index, earlier = start[..., None] + np.arange(_PARTNER_STENCIL), np.zeros((*v.shape, sizes.size))
        np.put_along_axis(earlier, index, run_in_numpy(polynomial_weights, sizes[index], v), axis=-1)
        # The weights multiply differences from the parent's N, so the last, which is its own, drops out.
        lags = v[..., None] < 0
        second = np.concatenate([second * ~lags, earlier[..., :-1] * lags], axis=-1)
    return _Rule(nodes, lagrange_weights(nodes.t + before, grid.stencil), nodes.measure[..., None] * second)


@dataclasses.dataclass(frozen=True)
class Delayed(AbstractScheme):
    """The daughters lag. Their cells either begin or end at u = 0.

    Attributes:
        cut_cells: Whether the kernel may jump at the freezing radius.
    """

    cut_cells: bool

    def rule(self) -> _Rule:
        return _rule_for(self.grid, self.span, self.cut_cells)

    def count(self, scale_invariant: bool) -> int:
        return self.grid.size * self.rule().second[:, :, 0].size

    def assemble(self, rule: _Rule, coupling_of: Callable[[Any], Array], scale_invariant: bool) -> Any:
        def row(i: Any) -> tuple[Array, Array]:
            coupling = coupling_of(i)
            return xp.einsum("cra,craw->crw", coupling, rule.second), (coupling * rule.nodes.measure).sum(-1)

        first, (second, total) = (
            xp.asarray(rule.first.T[..., None]),
            row_by_row(row, xp.arange(self.grid.size)),
        )
        kind = DelayedSmaller if self.span.start < 0 else DelayedLarger
        return kind(self.grid, first, second.T, total.T)


class DelayOperator(Operator):
    """A right-hand side with a memory. Called with N alone, it gives only the part that has no delay.

    Attributes:
        head_start: A daughter counts while its delay is less than this plus the rapidity since the start.
    """

    delayed: AbstractDelayed
    nodes: Nodes
    head_start: Float[Array, ""]

    def integrate(
        self, start: Amplitude, stepper: Callable, dy: float, steps: int
    ) -> tuple[History, History]:
        """Finished steps are interpolated by cubics, and the present one by a parabola to its stage."""
        dtype, grid, margins = self.weights.linear.dtype, self.weights.grid, self.delayed.margins
        # The profiles of one more cell are never used, but leave room for reading the others askew.
        lags = jnp.pad(2 * jnp.abs(self.nodes.u[..., 0].T) / dy, ((0, 0), (0, 1)))

        def with_value(table: Array, row: Array, n: Amplitude) -> Array:
            return lax.dynamic_update_index_in_dim(table, continued(n, grid, *margins), 2 * row, 0)

        def rate(table: Array, last: Array, stage: float, n: Amplitude) -> Amplitude:
            """dN/dY, `stage` steps after the row `last`, which is the newest that has a slope."""
            weights = _history_weights(
                jnp.maximum(last + stage - lags, 0).ravel(), last, stage, dy, len(table)
            )
            profiles = dot(weights.astype(dtype), with_value(table, last + 1, n)).reshape(*lags.shape, -1)
            allowed = self.delayed.allowed(self.nodes, self.head_start + (last + stage) * dy).T.astype(dtype)
            delayed = dot(allowed.ravel(), self.delayed.integrand(profiles, n).reshape(-1, n.size))
            return self(n) + self.factor.astype(dtype) * delayed

        def step(carry: tuple[Array, Amplitude], row: Array) -> tuple[Any, tuple[Amplitude, Amplitude]]:
            table, n = carry
            slope = rate(table, row - 1, 1.0, n)
            both = jnp.stack([continued(n, grid, *margins), continued(slope, grid, *margins, saturated=0)])
            table = lax.dynamic_update_slice_in_dim(table, both, 2 * row, 0)
            # Time is counted in steps, so that the stages are Python numbers.
            span = jnp.asarray(dy, dtype)
            following = stepper(lambda stage, n: span * rate(table, row, stage, n), 0.0, n, 1.0, span * slope)
            return (table, following), (n, slope)

        table = jnp.zeros((2 * (steps + 2), grid.size + sum(margins)), dtype)
        return checkpointed_scan(step, (table, start.astype(dtype)), jnp.arange(steps + 1), steps + 1)[1]


def _history_weights(
    time: Float[Array, " nodes"], last: Array, stage: float, dy: float, rows: int
) -> Float[Array, "nodes rows"]:
    """The weights of N and dN/dY of each step, in turn, that give N at these times, counted in steps."""
    left = jnp.minimum(jnp.floor(time), last)
    t = time - left
    s, q = 1 - t, (t / stage) ** 2
    cubic = s**2 * (1 + 2 * t), dy * t * s**2, t**2 * (1 + 2 * s), -dy * s * t**2
    parabola = 1 - q, dy * (t - stage * q), q, 0
    offset = np.arange(rows) - 2 * left[:, None]
    terms = (jnp.where(left < last, *pair)[:, None] for pair in zip(cubic, parabola, strict=True))
    return functools.reduce(jnp.add, (jnp.where(offset == k, term, 0) for k, term in enumerate(terms)))
