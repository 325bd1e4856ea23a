"""The crab cavity."""

import math
from typing import Any

from ...core.arrays import xp
from ..maps import energy
from ..maps.series import sin, sqrt
from ..maps.state import Momentum, Real, State
from ..maps.steps import Stage, Step
from . import fields
from .base import NEEDS_ENERGY, Element
from .group import Group


def crab_kick(z: State, m: Momentum, kick: Real, phase: Real, wavenumber: Real, beta_squared: Real) -> State:
    """px rises by `kick`·sin(phase + ωΔt), and the energy as the Panofsky-Wenzel theorem demands."""
    assert z.path is not None
    delay = z.path * sqrt(1 + beta_squared * m.delta * (1 + m.total)) * m.inverse  # β0 c Δt
    z = z._replace(px=z.px + kick * sin(phase + wavenumber * delay))
    voltage = -kick * wavenumber * beta_squared * z.x
    return energy.cavity(z, m, voltage, phase + math.pi / 2, wavenumber, beta_squared)


class CrabCavity(Element, madx="crabcavity"):
    """A deflecting cavity: `l` (m), `volt` (MV), `lag` (turns), `freq` (MHz) or `harmon`, and `tilt` (rad).

    It kicks x by |q|·volt·sin(2π·lag + ωΔt)/(p0 c), where Δt is the delay of the particle. Without
    `Tracker(cavities=True)` every particle gets the kick of Δt = 0.
    """

    units = {"l": "m", "volt": "MV", "lag": "1", "freq": "MHz", "harmon": "1", "tilt": "rad"}
    optional, kept = ("lag", "freq", "harmon", "tilt"), ("betrf", "pg", "shunt", "tfill")
    is_cavity, reads_beam = True, True

    @classmethod
    def faults(cls, group: Group) -> dict[str, Any]:
        return {NEEDS_ENERGY: (group["volt"] != 0) & (group["beam.charge_per_pc"] == 0)}

    @classmethod
    def steps(cls, group: Group) -> Stage:
        kick, phase = 1e-3 * group["volt"] * xp.abs(group["beam.charge_per_pc"]), 2 * math.pi * group["lag"]
        if group.scheme.cavities:
            wave = phase, group["wavenumber"], group["beta_squared"]
            centre = [group.coast("coast_in"), Step(crab_kick, kick, *wave)]
        else:
            centre = fields.thin_kick({(0, False): -kick * xp.sin(phase)})
        return [group.drift(0.5), *centre, group.drift(0.5)]
