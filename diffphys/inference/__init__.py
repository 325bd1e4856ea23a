"""Fits, minimisation, posteriors and sensitivities for any differentiable model.

`fitting`, `minimization`, `sensitivities`, `sobol_indices` and `sampling` are the entry points. `fit_result`,
`results` and `posterior` hold what they return, and `tables` hands that to pandas. Each entry sets up a
`problem`, which `origins` keeps beside its result. `optimizers` find the minimum, `uncertainty` traces the
likelihood about it, `batches` fit and run the model many times at once, and `mcmc` samples.
"""

from .batches.refits import Refits
from .fit_result import FitResult
from .fitting import fit, fit_likelihood, forecast
from .minimization import MinimizeResult, minimize
from .posterior import Posterior
from .sampling import sample, sample_likelihood
from .sensitivities import SensitivityResult, sensitivity
from .sobol_indices import SobolBounds, SobolResult, sobol, sobol_bounds
from .uncertainty.contours import Contour
from .uncertainty.profiles import Profile
from .uncertainty.propagation import Propagated

__all__ = [
    "Contour",
    "FitResult",
    "MinimizeResult",
    "Posterior",
    "Profile",
    "Propagated",
    "Refits",
    "SensitivityResult",
    "SobolBounds",
    "SobolResult",
    "fit",
    "fit_likelihood",
    "forecast",
    "minimize",
    "sample",
    "sample_likelihood",
    "sensitivity",
    "sobol",
    "sobol_bounds",
]
