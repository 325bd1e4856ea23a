"""Orbit response matrices, orbit correction, and fits of a ring's errors to a measured response."""

from .loco import ResponseFit, fit_response
from .response import ResponseMatrix, response_matrix
from .steering import OrbitCorrection, correct_orbit

__all__ = [
    "OrbitCorrection",
    "ResponseFit",
    "ResponseMatrix",
    "correct_orbit",
    "fit_response",
    "response_matrix",
]
