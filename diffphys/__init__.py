"""Differentiable, GPU-fast physics solvers. Importing the package switches JAX to float64."""

from .core import InputError, SolverError, Status, batch
from .inference import (
    FitResult,
    MinimizeResult,
    Posterior,
    SensitivityResult,
    fit,
    minimize,
    sample,
    sensitivity,
)
from .storage import load, save

__version__ = "0.1.0"

__all__ = [
    "FitResult",
    "InputError",
    "MinimizeResult",
    "Posterior",
    "SensitivityResult",
    "SolverError",
    "Status",
    "batch",
    "fit",
    "load",
    "minimize",
    "sample",
    "save",
    "sensitivity",
]
