"""A short run of steps whose number is data, in the form that suits each way of running it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from ...discrete import Terms

Carry = TypeVar("Carry")
INSIDE = 2e-14  # of the time: how far inside a step V is read at its ends, where it may jump
KERNEL_STEPS = 16  # in a launch of the GPU kernel


class Plan(NamedTuple):
    """How a block of steps is compiled.

    Attributes:
        size: The most steps in a block.
        reversible: Whether it must be differentiable in reverse, which loops of traced length are not.
        check_each_step: Whether split steps read the spectral tail and the faces at every step.
        is_watched: Whether they note the size of each kick.
    """

    platform: str
    size: int
    reversible: bool = False
    mesh: Mesh | None = None
    check_each_step: bool = False
    is_watched: bool = False


class Block(NamedTuple):
    """`count` steps of size `dt` from the time `start`, after `before` steps of the run."""

    start: Float[Array, ""]
    dt: Float[Array, ""]
    count: Int[Array, ""]  # pyright: ignore[reportIncompatibleMethodOverride]
    before: Any = 0

    def step_at(self, t: Any) -> Int[Array, ""]:
        """The index of the step that starts at `t`."""
        return jnp.round((t - self.start) / self.dt).astype(jnp.int32)


def stage_times(terms: Terms, t: Any, dt: Any) -> tuple[Any, Any, Any]:
    """The start, the middle and the end of a step, each on the step's own side of a jump."""
    margin = INSIDE * terms.magnitude(t + dt)
    return t + margin, t + dt / 2, t + dt - margin


def repeat(step: Callable[[Float[Array, ""], Carry], Carry], carry: Carry, block: Block, plan: Plan) -> Carry:
    """Apply `step(t, carry)` for each step of the block."""

    def numbered(index: Array, carry: Carry) -> Carry:
        return step(block.start + index * block.dt, carry)

    def counted(carry: Carry) -> Carry:
        return lax.fori_loop(0, block.count, numbered, carry)

    # Reverse mode recomputes a step. Within the branch of its transpose, a GPU fuses the two.
    checkpoint = jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    taken = numbered if plan.platform == "cpu" else checkpoint(numbered, prevent_cse=False)

    @checkpoint
    def optional(carry: Carry, index: Array) -> tuple[Carry, None]:
        return lax.cond(index < block.count, taken, lambda _, carry: carry, index, carry), None

    if plan.reversible:
        return lax.scan(optional, carry, jnp.arange(plan.size))[0]
    if plan.platform == "cpu":
        return counted(carry)
    # A GPU waits for the host at each step of a loop whose length the compiler does not know.
    return lax.cond(
        block.count == plan.size, lambda c: lax.fori_loop(0, plan.size, numbered, c), counted, carry
    )
