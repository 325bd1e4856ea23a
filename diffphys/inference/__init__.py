"""Fits, minimisation, posteriors and sensitivities for any differentiable model."""

from .fitting import FitResult, fit
from .minimization import MinimizeResult, minimize
from .posterior import Posterior
from .sampling import sample
from .sensitivities import SensitivityResult, sensitivity

__all__ = [
    "FitResult",
    "MinimizeResult",
    "Posterior",
    "SensitivityResult",
    "fit",
    "minimize",
    "sample",
    "sensitivity",
]
