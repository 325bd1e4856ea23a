"""Fits, minimisation and sensitivities for any differentiable model."""

from .fitting import FitResult, fit
from .minimization import MinimizeResult, minimize
from .sensitivities import SensitivityResult, sensitivity

__all__ = ["FitResult", "MinimizeResult", "SensitivityResult", "fit", "minimize", "sensitivity"]
