"""Storage rings: lattices, symplectic tracking, optics and dynamic aperture."""

from .aperture import Aperture, dynamic_aperture
from .beam import Beam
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
    "Particles",
    "Quadrupole",
    "RBend",
    "RFCavity",
    "Ring",
    "SBend",
    "SRotation",
    "Sextupole",
    "Solenoid",
    "Tracker",
    "Tracks",
    "VKicker",
    "dynamic_aperture",
    "example_ring",
    "read_madx",
    "twiss",
    "write_madx",
]
