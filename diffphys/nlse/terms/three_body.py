"""The loss of atoms by three-body recombination."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike

from ...core import InputError, is_traced
from ...core.quantities import user_field
from ..functions import as_coefficient, field_at
from ..pairs import Field, Real, density, scaled
from .kinds import AbstractGeneral, Time
from .space import Space


class ThreeBodyLoss(AbstractGeneral):
    """N = −(i/2)K₃n²ψ, so that the total density falls as dn/dt = −K₃n³.

    Args:
        k3: K₃ ≥ 0: a number, an array on the grid, or a function of t or of `(t, *coordinates)`.
    """

    k3: Any = user_field(axes="*axis")
    mixes_components: ClassVar[bool] = False
    is_pointwise: ClassVar[bool] = True

    def __init__(self, k3: ArrayLike | Callable[..., Any]) -> None:
        self.k3 = as_coefficient("k3", k3)
        if not (callable(k3) or is_traced(self.k3)) and np.asarray(self.k3).min() < 0:
            raise InputError("k3 must not be negative.")

    def apply(self, psi: Field, t: Time, space: Space) -> Field:
        return -0.5j * scaled(psi, self._rate(psi, t, space))

    def flow(self, psi: Field, t: Time, dt: Time, space: Space) -> Field:
        return scaled(psi, lax.rsqrt(jnp.sqrt(1 + 2 * dt * self._rate(psi, t, space))))

    def _rate(self, psi: Field, t: Time, space: Space) -> Real:
        total = density(psi) if space.components is None else density(psi).sum(0)
        return field_at("k3", self.k3, t, space.coordinates) * total**2
