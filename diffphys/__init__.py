"""Differentiable, GPU-fast physics solvers. Importing the package switches JAX to float64."""

import importlib
from typing import TYPE_CHECKING, Any

from .core import InputError, SolverError, Status, batch
from .storage import load, save

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    """`inference` and its names, which load when the first is used."""
    if name not in (*__all__, "inference"):
        raise AttributeError(f"module 'diffphys' has no attribute {name!r}")
    module = importlib.import_module(".inference", __name__)
    return globals().setdefault(name, module if name == "inference" else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
