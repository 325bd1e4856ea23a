"""Differentiable, GPU-fast physics solvers. Importing the package switches JAX to float64."""

from .core import InputError, SolverError, Status

__version__ = "0.1.0"

__all__ = ["InputError", "SolverError", "Status"]
