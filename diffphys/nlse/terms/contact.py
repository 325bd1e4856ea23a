"""The cubic term of an equation whose `s` depends on time or place."""

from typing import Any

import equinox as eqx

from ..functions import value_at
from ..pairs import Real, mixed
from .kinds import AbstractLocal, Time


class Contact(AbstractLocal):
    """e = −½ Σ sⱼₖnⱼnₖ."""

    s: Any
    is_matrix: bool = eqx.field(static=True)

    def energy_density(self, n: Real, t: Time, *coordinates: Any) -> Real:
        s = value_at(self.s, t, *coordinates, name="s")
        return -n * (mixed(s, n) if self.is_matrix else s * n) / 2
