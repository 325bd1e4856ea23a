"""Balitsky-Kovchegov evolution of the dipole amplitude, and deep inelastic scattering at small x."""

from .data import Data
from .dipole import Dipole
from .dis import StructureFunctions, reduced_cross_section, structure_functions
from .hera import read_hera
from .initial import MV, Gaussian
from .kernels import FixedCoupling, RunningCoupling
from .solver import Solver
from .tables import read_dipole, write_dipole

__all__ = [
    "MV",
    "Data",
    "Dipole",
    "FixedCoupling",
    "Gaussian",
    "RunningCoupling",
    "Solver",
    "StructureFunctions",
    "read_dipole",
    "read_hera",
    "reduced_cross_section",
    "structure_functions",
    "write_dipole",
]
