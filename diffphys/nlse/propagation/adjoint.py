"""Derivatives of `RK4` for one component on a line, whose steps have a transpose of their own.

The run keeps ψ at the start of each group of blocks. From the last group to the first, reverse mode takes the
steps once more, keeps ψ before each short stretch, and hands the stretches to `rk4_adjoint` or to its kernel.
"""

import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ...core import checkpointed_scan
from ...core.tracing.transposes import with_transpose
from ..discrete import Terms
from ..pairs import Pair
from .schedule import Interval
from .steps import rk4_adjoint, rk4_xla
from .steps.loops import KERNEL_STEPS, Block
from .steps.method import BLOCK, Method

FLAT_STATES = 64  # so many are kept without a second pass


class Groups(NamedTuple):
    """How an interval is divided, all of it static.

    Attributes:
        count: The groups in the longest interval.
        blocks: The blocks in a group.
        stretches: The stretches in a block.
        steps: The most steps in a stretch.
    """

    method: Method
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    blocks: int
    stretches: int
    steps: int

    @classmethod
    def of(cls, intervals: Interval, method: Method) -> "Groups":
        """About as many groups in the run as stretches in a group, which needs the least memory."""
        longest = min(method.block, max(2, int(intervals.steps.max())))
        steps = KERNEL_STEPS if method.backend.name == "kernel" else longest
        stretches, blocks = -(-longest // steps), max(1, int(intervals.blocks(method.block).sum(1).max()))
        total = blocks * len(intervals.end)
        size = 1 if total <= FLAT_STATES else min(blocks, math.ceil(math.sqrt(total / stretches)))
        return cls(method, -(-blocks // size), size, stretches, steps)

    def stretch(self, interval: Interval, index: Array) -> Block:
        """Beyond the end of the interval it has no steps."""
        block = interval.block(index // self.stretches, self.method.block)
        done = index % self.stretches * self.steps
        count = jnp.clip(block.count - done, 0, self.steps).astype(np.int32)
        return Block(block.start + done * block.dt, block.dt, count)


def suits_kernel(terms: Terms) -> bool:
    """Whether the terms are those that the GPU kernel and the adjoint know."""
    return terms.is_plain and not terms.s.ndim


def has_adjoint(terms: Terms, method: Method) -> bool:
    on_a_line = (
        method.grid.ndim == 1 and method.grid.points[0] >= 2 * rk4_adjoint.REACH and method.mesh is None
    )
    return on_a_line and method.scheme != "fourier" and suits_kernel(terms)


def _push_forward(groups: Groups, reversible: bool, fixed: Any, tangents: Any) -> Pair:
    (terms, psi, interval, _), method = fixed, groups.method
    plan = method.plan(min(BLOCK, groups.steps * groups.stretches), reversible)
    blocks = groups.count * groups.blocks * -(-groups.steps * groups.stretches // plan.size)

    def cross(terms: Terms, psi: Pair) -> Pair:
        @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
        def block(psi: Pair, index: Array) -> tuple[Pair, None]:
            steps = interval.block(index, plan.size)
            return rk4_xla.advance(terms, psi, steps, plan, method.grid, method.scheme), None

        return checkpointed_scan(block, psi, jnp.arange(blocks, dtype=np.int32), blocks)[0]

    return eqx.filter_jvp(cross, (terms, psi), tangents)[1]


def _pull_back(groups: Groups, wanted: Terms, fixed: Any, weights: Pair) -> tuple[Terms, Pair]:
    (terms, _, interval, starts), method = fixed, groups.method
    forwards, backwards, length = rk4_xla, rk4_adjoint, groups.blocks * groups.stretches
    if method.backend.name == "kernel":
        from .steps import rk4_adjoint_gpu as backwards
        from .steps import rk4_gpu as forwards
    settings = method.plan(groups.steps), method.grid, method.scheme

    def advance(psi: Pair, index: Array) -> tuple[Pair, Pair]:
        return forwards.advance(terms, psi, groups.stretch(interval, index), *settings), psi

    def retreat(carry: tuple[Terms, Pair], entry: tuple[Pair, Array]) -> tuple[tuple[Terms, Pair], None]:
        block = groups.stretch(interval, entry[1])

        def pulled() -> tuple[Terms, Pair]:
            of_terms, weights = backwards.pull_back(terms, wanted, entry[0], carry[1], block, *settings)
            return rk4_adjoint.added(carry[0], of_terms), weights

        # Every interval has as many stretches as the longest. A GPU would wait for the host at a branch.
        may_skip = method.backend.platform == "cpu"
        return (lax.cond(block.count > 0, pulled, lambda: carry) if may_skip else pulled()), None

    def group(carry: tuple[Terms, Pair], entry: tuple[Pair, Array]) -> tuple[tuple[Terms, Pair], None]:
        return lax.scan(retreat, carry, (lax.scan(advance, *entry)[1], entry[1]), reverse=True)

    indices = jnp.arange(groups.count * length, dtype=np.int32)
    zeros = jax.tree.map(jnp.zeros_like, eqx.filter(terms, wanted))
    if length == 1:
        return lax.scan(retreat, (zeros, weights), (starts, indices), reverse=True)[0]
    return lax.scan(group, (zeros, weights), (starts, indices.reshape(-1, length)), reverse=True)[0]


def tangent_of(
    terms: Terms, psi: Array, interval: Interval, starts: Array, tangents: tuple[Terms, Any], groups: Groups
) -> Array:
    """The tangent of ψ at the end of an interval, in a form that reverse mode transposes by the adjoint.

    Args:
        starts: ψ before each group.
        tangents: Of the terms and of ψ, with None for zeros.
    """
    of_terms, of_psi = tangents
    return with_transpose(
        functools.partial(_push_forward, groups, False),
        functools.partial(_pull_back, groups, Terms._make(x is not None for x in of_terms)),
        functools.partial(_push_forward, groups, True),
        (terms, Pair.of(psi), interval, Pair.of(starts)),
        (of_terms, Pair.of(jnp.zeros_like(psi) if of_psi is None else of_psi)),
        like=Pair.of(psi),
    ).joined()
