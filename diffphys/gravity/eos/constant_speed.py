"""Hybrid matter: a first-order phase transition to a constant speed of sound."""

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import bounded, quantity
from ...core.quantities import user_field
from .barotrope import DENSEST, Barotrope, layered
from .base import AbstractEOS, ClosedFormEOS, flaw_unless_valid
from .self_bound import linear_matter
from .tabulated import as_crust


class ConstantSoundSpeed(ClosedFormEOS):
    """Any matter up to a pressure Pₜ, and then e = eₜ + Δe + (P − Pₜ)/c² (Alford, Han and Prakash 2013).

    Units are G = c = M☉ = 1. The mass turns down at the transition if Δe > (eₜ + 3Pₜ)/2, and may rise again
    on a separate branch of twin stars. For Pₜ = 0 see `SelfBound`.

    Args:
        transition_pressure: Pₜ, such as `50 * units.MEV_PER_FM3`.
        energy_jump: Δe, which may be zero.
        speed_sq: c² = dP/de above the transition.
        crust: All the matter below the transition. The default is the SLy of Read et al. (2009).
    """

    transition_pressure: Float[Array, ""] = quantity(unit="Msun^-2")
    energy_jump: Float[Array, ""] = quantity(unit="Msun^-2")
    speed_sq: Float[Array, ""] = quantity(unit="1")
    crust: AbstractEOS | None = user_field()

    def __init__(
        self,
        transition_pressure: ArrayLike,
        energy_jump: ArrayLike,
        speed_sq: ArrayLike,
        crust: AbstractEOS | str | None = None,
    ) -> None:
        self.transition_pressure = bounded("transition_pressure", transition_pressure, 0, DENSEST)
        self.energy_jump = bounded("energy_jump", energy_jump, 0, DENSEST, or_equal=True)
        self.speed_sq = bounded("speed_sq", speed_sq)
        self.crust = None if crust is None else as_crust(crust)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        own = self.transition_pressure, self.energy_jump, self.speed_sq
        return np.broadcast_shapes(*map(np.shape, own), self.crust.batch_shape if self.crust else ())

    def barotrope(self) -> Barotrope:
        outer, pressure = as_crust(self.crust).barotrope(), self.transition_pressure
        level = outer.level_where(lambda state: state.pressure - pressure)
        core = linear_matter(pressure, outer.state(level).energy_density + self.energy_jump, self.speed_sq)
        return layered(outer, level, core._replace(valid=core.valid & (self.energy_jump >= 0)))

    def limitation(self) -> str:
        return flaw_unless_valid(self, "positive parameters, and a crust that reaches the transition")
