"""Differentiable, GPU-fast physics solvers. Importing the package switches JAX to float64."""

from .core import InputError, SolverError, Status
from .inference import FitResult, MinimizeResult, SensitivityResult, fit, minimize, sensitivity

__version__ = "0.1.0"

__all__ = [
    "FitResult",
    "InputError",
    "MinimizeResult",
    "SensitivityResult",
    "SolverError",
    "Status",
    "fit",
    "minimize",
    "sensitivity",
]
