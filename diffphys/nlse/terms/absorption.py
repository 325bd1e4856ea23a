"""The `absorption` of an equation."""

from collections.abc import Callable

import jax.numpy as jnp

from ..pairs import Field, Real
from .kinds import AbstractGeneral, Time
from .space import Space


class Absorption(AbstractGeneral):
    """N = −iγψ."""

    gamma: Real

    def apply(self, psi: Field, t: Time, space: Space) -> Field:
        return -1j * self.gamma * psi

    def stepper(self, t: Time, dt: Time, space: Space) -> Callable[[Field], Field]:
        return lambda psi: psi * jnp.exp(-dt.astype(space.dtype) * self.gamma)
