"""Neutron stars, with G = c = M☉ = 1: equations of state, static and rotating stars, and their metric.

An equation of state from `eos` goes into a solver of `static` or `rotating`. Both return an `abstract_star`,
which gives its matter at any point to the solver in `metric`.
"""

from . import units
from .eos.base import AbstractEOS
from .eos.constant_speed import ConstantSoundSpeed
from .eos.crust import WithCrust
from .eos.formats import read_eos
from .eos.polytropes import PiecewisePolytrope, Polytrope
from .eos.self_bound import SelfBound
from .eos.sound_speed import SoundSpeedEOS
from .eos.spectral import SpectralEOS
from .eos.tabulated import TabulatedEOS
from .likelihoods.base import AbstractObservation
from .likelihoods.joint import Likelihood
from .likelihoods.mass_radius import MassRadius
from .likelihoods.merger import Merger
from .likelihoods.pulsar import HeavyPulsar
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
from .static.branches import Branches, stable_branches
from .static.sequences import heaviest_star, mass_radius_curve, star_of_mass
from .static.star import Profile, Star
from .static.tov import TOV

__all__ = [
    "AbstractEOS",
    "AbstractObservation",
    "Branches",
    "CFC",
    "ConstantSoundSpeed",
    "GridField",
    "HeavyPulsar",
    "InitialData",
    "Likelihood",
    "MassRadius",
    "Matter",
    "Merger",
    "Metric",
    "PiecewisePolytrope",
    "Polytrope",
    "Profile",
    "Rotating",
    "RotatingStar",
    "SelfBound",
    "SoundSpeedEOS",
    "SpectralEOS",
    "Star",
    "TOV",
    "TabulatedEOS",
    "WithCrust",
    "collapse_line",
    "heaviest_rotating_star",
    "heaviest_star",
    "initial_data",
    "mass_radius_curve",
    "read_eos",
    "read_field",
    "rotating_mass_radius_curve",
    "rotating_sequence",
    "stable_branches",
    "star_of_mass",
    "units",
]
