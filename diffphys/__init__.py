"""Differentiable, GPU-fast physics solvers. Importing the package switches JAX to float64."""

from .core import InputError, SolverError, Status, batch
from .inference import (
    Contour,
    FitResult,
    MinimizeResult,
    Posterior,
    Profile,
    Propagated,
    Refits,
    SensitivityResult,
    SobolBounds,
    SobolResult,
    fit,
    fit_likelihood,
    forecast,
    minimize,
    sample,
    sample_likelihood,
    sensitivity,
    sobol,
    sobol_bounds,
)
from .storage import load, save

__version__ = "0.1.0"

__all__ = [
    "Contour",
    "FitResult",
    "InputError",
    "MinimizeResult",
    "Posterior",
    "Profile",
    "Propagated",
    "Refits",
    "SensitivityResult",
    "SobolBounds",
    "SobolResult",
    "SolverError",
    "Status",
    "batch",
    "fit",
    "fit_likelihood",
    "forecast",
    "load",
    "minimize",
    "sample",
    "sample_likelihood",
    "save",
    "sensitivity",
    "sobol",
    "sobol_bounds",
]
