"""The loop over turns and the rule for losing a particle, shared by both back ends."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int32

from ..maps.state import State
from .program import Program

Tree = TypeVar("Tree")


class Bunch(NamedTuple):
    """Particles in flight. A lost one keeps the coordinates with which it began its last turn.

    Attributes:
        alive: 1 or 0.
        survived: Turns completed.
    """

    z: State
    alive: Int32[Array, " particles"]
    survived: Int32[Array, " particles"]


class Job(NamedTuple):
    """A bunch to send round a ring, with each particle's δ and the `limit` in m beyond which it is lost."""

    program: Program
    bunch: Bunch
    delta: Float[Array, " particles"]
    limit: Float[Array, ""]

    @property
    def per_particle(self) -> tuple[Any, Bunch, Array]:
        """The arrays whose last axis counts the particles."""
        return self.program.per_particle, self.bunch, self.delta

    def with_particles(self, per_particle: Any) -> "Job":
        """The same job for another `per_particle`, such as a block of its own."""
        of_program, bunch, delta = per_particle
        return Job(self.program.with_particles(of_program), bunch, delta, self.limit)

    def next_turn(self, bunch: Bunch) -> "Job":
        """The job of the turn that `bunch` begins. Its survivors have all finished the same number."""
        program = self.program.in_turn(bunch.survived.max()) if self.program.changes else self.program
        return Job(program, bunch, self.delta, self.limit)


def select(keep: Bool[Array, "*particles"], z: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(keep, a, b), z, otherwise)


def filled(z: State, value: float) -> State:
    """A state with the same coordinates as `z`, all of one value."""
    return jax.tree.map(lambda q: jnp.full_like(q, value), z)


def bunch_tangent(bunch: Bunch, z: State) -> Bunch:
    """The tangent of the coordinates, with zeros for those that have none and for the counters."""
    none: Any = np.zeros(bunch.alive.shape, jax.dtypes.float0)
    return Bunch(jax.tree.map(lambda q, t: jnp.zeros_like(q) if t is None else t, bunch.z, z), none, none)


def is_inside(z: State, limit: Float[Array, ""]) -> Bool[Array, " particles"]:
    """NaN is not inside."""
    rest = jnp.abs(z.px) + jnp.abs(z.py)
    rest = rest if z.path is None else rest + jnp.abs(z.path)
    return (jnp.abs(z.x) < limit) & (jnp.abs(z.y) < limit) & (rest < jnp.inf)


def padded(tree: Tree, size: int) -> Tree:
    """With particles that are already lost, up to a multiple of `size`. Particles are the last axis."""
    return jax.tree.map(lambda a: jnp.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[-1] % size)]), tree)


def in_blocks(tree: Tree, size: int) -> Tree:
    """With a new first axis that counts blocks of `size` particles."""
    return jax.tree.map(lambda a: jnp.moveaxis(a.reshape(*a.shape[:-1], -1, size), -2, 0), padded(tree, size))


def joined(tree: Tree, count: int) -> Tree:
    """The `count` particles of `in_blocks` again."""
    return jax.tree.map(lambda a: jnp.moveaxis(a, 0, -2).reshape(*a.shape[1:-1], -1)[..., :count], tree)


def circulate(
    one_pass: Callable[[State], State],
    bunch: Bunch,
    limit: Float[Array, ""],
    turns: Int32[Array, ""],
    record: Callable[[Int32[Array, ""], State], None] | None = None,
) -> Bunch:
    """Go round `turns` times, or until no particle is left. `record` gets the state after each turn."""
    zero: Any = np.int32(0)

    def unfinished(carry: tuple[Array, Bunch]) -> Bool[Array, ""]:
        done, bunch = carry
        return (done < turns) & (jnp.max(bunch.alive) > zero)

    def turn(carry: tuple[Array, Bunch]) -> tuple[Array, Bunch]:
        done, bunch = carry
        z = one_pass(bunch.z)
        inside = is_inside(z, limit) & (bunch.alive > zero)
        z, alive = select(inside, z, bunch.z), inside.astype(np.int32)
        if record:
            record(done + 1, z)
        return done + 1, Bunch(z, alive, bunch.survived + alive)

    return lax.while_loop(unfinished, turn, (zero, bunch))[1]
