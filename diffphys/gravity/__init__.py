"""Neutron stars, with G = c = M☉ = 1: equations of state, static and rotating stars, and their metric.

An equation of state from `eos` goes into a solver of `static` or `rotating`. Both return an `abstract_star`,
which gives its matter at any point to the solver in `metric`.
"""

from . import units
from .eos.base import AbstractEOS
from .eos.formats import read_eos
from .eos.polytropes import PiecewisePolytrope, Polytrope
from .eos.tabulated import TabulatedEOS
from .metric.cfc import CFC
from .metric.initial_data import InitialData, initial_data
from .metric.matter import GridField, Matter
from .metric.matter_files import read_field
from .metric.metric import Metric
from .rotating.rotating_star import RotatingStar
from .rotating.sequences import (
    collapse_line,
    heaviest_rotating_star,
    rotating_mass_radius_curve,
    rotating_sequence,
)
from .rotating.solver import Rotating
from .static.sequences import heaviest_star, mass_radius_curve, star_of_mass
from .static.star import Profile, Star
from .static.tov import TOV

__all__ = [
    "CFC",
    "TOV",
    "AbstractEOS",
    "GridField",
    "InitialData",
    "Matter",
    "Metric",
    "PiecewisePolytrope",
    "Polytrope",
    "Profile",
    "Rotating",
    "RotatingStar",
    "Star",
    "TabulatedEOS",
    "collapse_line",
    "heaviest_rotating_star",
    "heaviest_star",
    "initial_data",
    "mass_radius_curve",
    "read_eos",
    "read_field",
    "rotating_mass_radius_curve",
    "rotating_sequence",
    "star_of_mass",
    "units",
]
