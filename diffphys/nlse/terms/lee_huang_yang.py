"""The energy of quantum fluctuations."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import ArrayLike

from ...core.quantities import user_field
from ..functions import as_coefficient, field_at
from ..pairs import Real
from .kinds import AbstractLocal, Time


class LeeHuangYang(AbstractLocal):
    """W = γn^(3/2) of the total density, with the energy density (2/5)γn^(5/2). It stabilises droplets.

    Args:
        gamma: A number, an array on the grid, or a function of t or of `(t, *coordinates)`.
            `Condensate.gamma` gives it for a gas of atoms.
    """

    gamma: Any = user_field(axes="*axis")

    def __init__(self, gamma: ArrayLike | Callable[..., Any]) -> None:
        self.gamma = as_coefficient("gamma", gamma)

    def energy_density(self, n: Real, t: Time, *coordinates: Any) -> Real:
        total = n.sum(0) if n.ndim > len(coordinates) else n
        return 0.4 * field_at("gamma", self.gamma, t, coordinates) * total**2 * jnp.sqrt(total)
