"""The electrostatic separator."""

from typing import Any

from ..maps.series import inverse, sqrt
from ..maps.state import Momentum, Real, State
from ..maps.steps import Stage, Step
from . import fields
from .base import NEEDS_ENERGY, Element
from .group import Group


def electric_kick(z: State, m: Momentum, length: Real, kx: Real, ky: Real, mass_squared: Real) -> State:
    """A uniform field k = qE/(p0 c), in which the momentum depends on the position. The mass is over p0/c."""
    energy, gain = sqrt(m.total * m.total + mass_squared), kx * z.x + ky * z.y
    reach = length * inverse(sqrt(m.total * m.total + gain * (2 * energy + gain)))
    out = z._replace(px=z.px + reach * (energy + gain) * kx, py=z.py + reach * (energy + gain) * ky)
    return out.travel(lambda: reach * m.total * (1 + gain * inverse(energy)) - length)


class Separator(Element, madx="elseparator"):
    """An electrostatic separator: `l` (m), the fields `ex` and `ey` (MV/m), and `tilt` (rad).

    A positive field pushes a positive charge towards positive x or y.
    """

    units = {"l": "m", "ex": "MV/m", "ey": "MV/m", "tilt": "rad"}
    optional, kept, reads_beam = ("tilt",), ("lrad",), True

    @classmethod
    def faults(cls, group: Group) -> dict[str, Any]:
        return {NEEDS_ENERGY: ((group["ex"] != 0) | (group["ey"] != 0)) & (group["beam.charge_per_pc"] == 0)}

    @classmethod
    def steps(cls, group: Group) -> Stage:
        kx, ky = (1e-3 * group["beam.charge_per_pc"] * group[name] for name in ("ex", "ey"))
        beta = group["beam.beta"]
        kick = Step(electric_kick, group["l"], kx, ky, group["beam.per_gamma_squared"] / beta**2)
        (emission,) = fields.sliced_radiation(group, {(0, False): -kx / beta, (0, True): ky / beta}, [1.0])
        return [group.drift(0.5), kick, *emission, group.drift(0.5)]
