"""The `rabi` coupling of an equation."""

import functools
from collections.abc import Callable

from jax.scipy.linalg import expm
from jaxtyping import Array, Inexact

from ..pairs import Field, Real, mixed
from .kinds import AbstractGeneral, Time
from .space import Space


class Rabi(AbstractGeneral):
    """N = Rψ, with a Hermitian matrix R."""

    matrix: Inexact[Array, "components components"]

    def energy_density(self, psi: Field, t: Time, space: Space) -> Real:
        return (psi.conj() * self.apply(psi, t, space)).real

    def apply(self, psi: Field, t: Time, space: Space) -> Field:
        return mixed(self.matrix, psi)

    def stepper(self, t: Time, dt: Time, space: Space) -> Callable[[Field], Field]:
        return functools.partial(mixed, expm(-1j * dt * self.matrix).astype(space.complex_dtype))
