"""Storage rings: lattices, symplectic tracking, optics and dynamic aperture.

A ring (`lattice`) is a list of `elements`, each of which names its `maps`. The `engine` turns those
steps into a program and runs it, as the `tracker` directs. `optics`, `matching`, `apertures`, `bunch`,
`nonlinear` and `correction` build on the same steps. `geometry` is the survey, and `io`
reads and writes other programs' files.
"""

from .apertures.dynamic import Aperture, dynamic_aperture
from .apertures.momentum import MomentumAperture, momentum_aperture
from .bunch.equilibrium import Equilibrium, equilibrium
from .bunch.intrabeam import IntrabeamRates, intrabeam_rates
from .bunch.matched import matched_bunch
from .bunch.steady import SteadyBeam, steady_beam
from .bunch.tapering import taper
from .bunch.touschek import TouschekLifetime, touschek_lifetime
from .correction.fit_result import ResponseFit
from .correction.loco import fit_response
from .correction.response import ResponseMatrix, response_matrix
from .correction.steering import OrbitCorrection, correct_orbit
from .elements.base import Element
from .elements.bends import DipEdge, RBend, SBend
from .elements.cavity import RFCavity
from .elements.crab_cavity import CrabCavity
from .elements.group import Group
from .elements.kick_map import KickMap
from .elements.kickers import HKicker, Kicker, VKicker
from .elements.magnets import Multipole, Octupole, Quadrupole, Sextupole, Solenoid
from .elements.matrix import Matrix
from .elements.passive import Collimator, Drift, Marker, Monitor, SRotation
from .elements.separator import Separator
from .elements.thin_map import ThinMap
from .elements.wiggler import Wiggler
from .geometry import Survey, survey
from .io.formats import read_lattice
from .io.kick_maps import read_kick_map
from .io.madx import read_madx, write_madx
from .io.peers.cpymad import from_madx
from .io.peers.from_pyat import from_at
from .io.peers.from_xtrack import from_xsuite
from .io.peers.to_pyat import to_at
from .io.peers.to_xtrack import to_xsuite
from .io.tfs import optics_table, write_tfs
from .io.tfs_reader import read_tfs
from .lattice.beam import Beam
from .lattice.chamber import with_aperture
from .lattice.example import example_ring
from .lattice.imperfections import Errors, with_errors
from .lattice.ring import Ring
from .maps.state import Momentum, State
from .maps.steps import Step
from .matching.match import Match, match
from .matching.targets import Target
from .nonlinear.amplitudes import TrackedDetuning, tracked_detuning
from .nonlinear.chromaticity import Chromaticity, nonlinear_chromaticity
from .nonlinear.detuning import Detuning, amplitude_detuning
from .nonlinear.driving import DrivingTerms, driving_terms
from .nonlinear.frequencies import FrequencyMap, frequency_map
from .nonlinear.sextupoles.knobs import SextupoleKnobs, sextupole_knobs
from .nonlinear.sextupoles.optimization import OptimizedSextupoles, optimize_sextupoles
from .nonlinear.smear import Smear, action_smear
from .nonlinear.spectrum import Spectrum, naff
from .optics import Optics, twiss
from .optics.rows import Initial, Row
from .optics.synchrotron import SynchrotronMotion, synchrotron_motion
from .particles import Particles, Tracks
from .tracker import Tracker
from .trajectories import Trajectory, trajectory

__all__ = [
    "Aperture",
    "Beam",
    "Chromaticity",
    "Collimator",
    "CrabCavity",
    "Detuning",
    "DipEdge",
    "Drift",
    "DrivingTerms",
    "Element",
    "Equilibrium",
    "Errors",
    "FrequencyMap",
    "Group",
    "HKicker",
    "Initial",
    "IntrabeamRates",
    "KickMap",
    "Kicker",
    "Marker",
    "Match",
    "Matrix",
    "Momentum",
    "MomentumAperture",
    "Monitor",
    "Multipole",
    "Octupole",
    "Optics",
    "OptimizedSextupoles",
    "OrbitCorrection",
    "Particles",
    "Quadrupole",
    "RBend",
    "RFCavity",
    "ResponseFit",
    "ResponseMatrix",
    "Ring",
    "Row",
    "SBend",
    "SRotation",
    "Separator",
    "Sextupole",
    "SextupoleKnobs",
    "Smear",
    "Solenoid",
    "Spectrum",
    "State",
    "SteadyBeam",
    "Step",
    "Survey",
    "SynchrotronMotion",
    "Target",
    "ThinMap",
    "TouschekLifetime",
    "TrackedDetuning",
    "Tracker",
    "Tracks",
    "Trajectory",
    "VKicker",
    "Wiggler",
    "action_smear",
    "amplitude_detuning",
    "correct_orbit",
    "driving_terms",
    "dynamic_aperture",
    "equilibrium",
    "example_ring",
    "fit_response",
    "frequency_map",
    "from_at",
    "from_madx",
    "from_xsuite",
    "intrabeam_rates",
    "match",
    "matched_bunch",
    "momentum_aperture",
    "naff",
    "nonlinear_chromaticity",
    "optics_table",
    "optimize_sextupoles",
    "read_kick_map",
    "read_lattice",
    "read_madx",
    "read_tfs",
    "response_matrix",
    "sextupole_knobs",
    "steady_beam",
    "survey",
    "synchrotron_motion",
    "taper",
    "to_at",
    "to_xsuite",
    "touschek_lifetime",
    "tracked_detuning",
    "trajectory",
    "twiss",
    "with_aperture",
    "with_errors",
    "write_madx",
    "write_tfs",
]
