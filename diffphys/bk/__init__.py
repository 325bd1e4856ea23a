"""Balitsky-Kovchegov evolution of the dipole amplitude, and deep inelastic scattering at small x.

`solver` lays out a grid, asks one of the `kernels` for its right-hand side (`operators`, from the weights of
`quadrature`), samples the `initial` condition, and runs the `evolution`. The result is a `dipole`, which is
read by `interpolation` and transformed by `momentum`. `dis` turns it into cross-sections at the points of
`data`, which `io` reads from files, for the chosen `quarks`. `observables` has whole nuclei, of a given
`thickness`, and hadrons. `nlo` has the numerics beyond leading order.
"""

from .data import Data, joint_covariance
from .dipole import Dipole
from .dis import StructureFunctions, predict, reduced_cross_section, structure_functions
from .initial import MV, Gaussian, Nucleus
from .io.dipole_tables import read_dipole, write_dipole
from .io.hera import read_hera
from .kernels.base import AbstractKernel, CustomKernel
from .kernels.couplings import FixedCoupling, RunningCoupling
from .kernels.delayed import KinematicalConstraint, TargetRapidity
from .kernels.full_nlo import NLO
from .observables.hadrons import forward_hadrons, gluon_distribution
from .observables.nuclei import NuclearDipole, evolve_nucleus
from .solver import Solver

__all__ = [
    "MV",
    "NLO",
    "AbstractKernel",
    "CustomKernel",
    "Data",
    "Dipole",
    "FixedCoupling",
    "Gaussian",
    "KinematicalConstraint",
    "NuclearDipole",
    "Nucleus",
    "RunningCoupling",
    "Solver",
    "StructureFunctions",
    "TargetRapidity",
    "evolve_nucleus",
    "forward_hadrons",
    "gluon_distribution",
    "joint_covariance",
    "predict",
    "read_dipole",
    "read_hera",
    "reduced_cross_section",
    "structure_functions",
    "write_dipole",
]
