"""Neutron stars in units of G = c = M☉ = 1: equations of state, static and rotating stars, and their metric."""

from . import units
from .polytropes import PiecewisePolytrope, Polytrope
from .star import Profile, Star
from .tov import TOV

__all__ = [
    "TOV",
    "PiecewisePolytrope",
    "Polytrope",
    "Profile",
    "Star",
    "units",
]
