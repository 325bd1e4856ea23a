"""Orbit correctors: a kick between two drifts."""

from ..maps.steps import Stage
from . import fields
from .base import Element
from .catalogue import MAGNET_ERRORS
from .group import Group


class Corrector(Element, madx=""):
    """What all kickers share. The ring holds the kicks of each as `hkick` and `vkick`."""

    optional, errors, kept = ("tilt",), MAGNET_ERRORS, ("lrad",)
    is_kicker = True

    @classmethod
    def steps(cls, group: Group) -> Stage:
        design = {(0, False): -group.column("hkick"), (0, True): group.column("vkick")}
        field = fields.with_field_errors(group, design, is_thick=False)
        (emission,) = fields.thin_radiation(group, field, group["l"])
        return [group.drift(0.5), *fields.thin_kick(field), *emission, group.drift(0.5)]


class Kicker(Corrector, madx="kicker"):
    """A corrector of length `l` (m) with kicks `hkick` and `vkick` (rad), and `tilt` (rad)."""

    units = {"l": "m", "hkick": "rad", "vkick": "rad", "tilt": "rad"}


class TKicker(Corrector, madx="tkicker"):
    """A `Kicker` that orbit correction leaves out unless it is selected."""

    units = Kicker.units


class HKicker(Corrector, madx="hkicker"):
    """A horizontal corrector of length `l` (m) with `kick` (rad) and `tilt` (rad)."""

    units = {"l": "m", "kick": "rad", "tilt": "rad"}
    aliases, planes = {"hkick": "kick"}, "x"


class VKicker(Corrector, madx="vkicker"):
    """A vertical corrector of length `l` (m) with `kick` (rad) and `tilt` (rad)."""

    units = HKicker.units
    aliases, planes = {"vkick": "kick"}, "y"
