"""Neutron stars in units of G = c = M☉ = 1: equations of state, static and rotating stars, and their metric."""

from . import units
from .families import heaviest_star, mass_radius_curve, star_of_mass
from .formats import read_eos
from .polytropes import PiecewisePolytrope, Polytrope
from .star import Profile, Star
from .tables import TabulatedEOS
from .tov import TOV

__all__ = [
    "TOV",
    "PiecewisePolytrope",
    "Polytrope",
    "Profile",
    "Star",
    "TabulatedEOS",
    "heaviest_star",
    "mass_radius_curve",
    "read_eos",
    "star_of_mass",
    "units",
]
