"""Storage rings: lattices, symplectic tracking, optics and dynamic aperture."""

from .aperture import Aperture, dynamic_aperture
from .beam import Beam
from .correction import (
    OrbitCorrection,
    ResponseFit,
    ResponseMatrix,
    correct_orbit,
    fit_response,
    response_matrix,
)
from .elements import (
    Collimator,
    DipEdge,
    Drift,
    HKicker,
    Kicker,
    Marker,
    Monitor,
    Multipole,
    Octupole,
    Quadrupole,
    RBend,
    RFCavity,
    SBend,
    Sextupole,
    Solenoid,
    SRotation,
    VKicker,
)
from .example import example_ring
from .madx import read_madx, write_madx
from .optics import Optics, twiss
from .particles import Particles, Tracks
from .ring import Ring
from .tracker import Tracker

__all__ = [
    "Aperture",
    "Beam",
    "Collimator",
    "DipEdge",
    "Drift",
    "HKicker",
    "Kicker",
    "Marker",
    "Monitor",
    "Multipole",
    "Octupole",
    "Optics",
    "OrbitCorrection",
    "Particles",
    "Quadrupole",
    "RBend",
    "RFCavity",
    "ResponseFit",
    "ResponseMatrix",
    "Ring",
    "SBend",
    "SRotation",
    "Sextupole",
    "Solenoid",
    "Tracker",
    "Tracks",
    "VKicker",
    "correct_orbit",
    "dynamic_aperture",
    "example_ring",
    "fit_response",
    "read_madx",
    "response_matrix",
    "twiss",
    "write_madx",
]
