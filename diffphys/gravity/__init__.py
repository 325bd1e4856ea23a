"""Neutron stars, with G = c = M☉ = 1: equations of state, static and rotating stars, and their metric."""

from . import units
from .cfc import CFC
from .eos import AbstractEOS
from .families import heaviest_star, mass_radius_curve, star_of_mass
from .formats import read_eos
from .matter import GridField, Matter
from .matter_files import read_field
from .metric import Metric
from .polytropes import PiecewisePolytrope, Polytrope
from .rotating import Rotating
from .rotating_star import RotatingStar
from .star import Profile, Star
from .tables import TabulatedEOS
from .tov import TOV

__all__ = [
    "CFC",
    "TOV",
    "AbstractEOS",
    "GridField",
    "Matter",
    "Metric",
    "PiecewisePolytrope",
    "Polytrope",
    "Profile",
    "Rotating",
    "RotatingStar",
    "Star",
    "TabulatedEOS",
    "heaviest_star",
    "mass_radius_curve",
    "read_eos",
    "read_field",
    "star_of_mass",
    "units",
]
