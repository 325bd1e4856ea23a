"""The loop over turns and the rule for losing a particle, shared by both back ends."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int32

from .maps.state import State


class Bunch(NamedTuple):
    """Particles in flight. A lost one keeps the coordinates with which it began its last turn.

    Attributes:
        alive: 1 or 0.
        survived: Turns completed.
    """

    z: State
    alive: Int32[Array, " particles"]
    survived: Int32[Array, " particles"]


def select(keep: Bool[Array, " particles"], z: State, otherwise: State) -> State:
    return State(*(jnp.where(keep, a, b) for a, b in zip(z[:4], otherwise[:4], strict=True)))


def circulate(
    one_pass: Callable[[State], State], bunch: Bunch, limit: Float[Array, ""], turns: Int32[Array, ""]
) -> Bunch:
    """Go round `turns` times, or until no particle is left."""
    zero: Any = np.int32(0)

    def unfinished(carry: tuple[Array, Bunch]) -> Bool[Array, ""]:
        done, bunch = carry
        return (done < turns) & (jnp.max(bunch.alive) > zero)

    def turn(carry: tuple[Array, Bunch]) -> tuple[Array, Bunch]:
        done, bunch = carry
        z = one_pass(bunch.z)
        inside = (jnp.abs(z.x) < limit) & (jnp.abs(z.y) < limit)  # NaN is not inside
        inside = inside & (jnp.abs(z.px) + jnp.abs(z.py) < jnp.inf) & (bunch.alive > zero)
        alive = inside.astype(np.int32)
        return done + 1, Bunch(select(inside, z, bunch.z), alive, bunch.survived + alive)

    return lax.while_loop(unfinished, turn, (zero, bunch))[1]
