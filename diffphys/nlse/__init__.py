"""The nonlinear Schrödinger equation in one, two and three dimensions.

An `equation`, with any `terms`, is made `discrete` on a `grid`, with the user's `functions` traced.
`propagation` evolves a state under it, and `stationary` finds ground states and modes. Both use the finite
differences of `scheme`, on `pairs` of real arrays, the transforms of `calculus`, and the spectral tail of
`resolution`. `fibres` states the equation of a pulse. `observables`, `vortices` and `plots` read states, and
`exact` has solutions to compare with.
"""

from .equation import Equation, absorbing_layer
from .exact import (
    akhmediev_breather,
    bright_soliton,
    dark_soliton,
    grey_soliton,
    peregrine_breather,
    second_order_soliton,
)
from .fibres.fibre import Fibre
from .fibres.run import FibreRun
from .fibres.spectra import coherence, shot_noise, spectrogram, spectrum
from .fibres.table import DispersionTable
from .functions import as_coefficient, value_at
from .grid import Grid
from .observables import angular_momentum, energy, integrate, momentum, norm
from .pairs import density
from .propagation.run import Run
from .propagation.solvers import RK4, RK4IP, SplitStep, accurate_dt
from .propagation.stability import stable_dt
from .stationary.ground import GroundState, ground_state
from .stationary.modes import Modes, bogoliubov
from .terms.kinds import AbstractGeneral, AbstractLocal, AbstractNonLocal, AbstractSpectral, AbstractTerm
from .terms.space import Space
from .terms.stated import General, Local, NonLocal, Spectral
from .vortices import Vortices, find_vortices

__all__ = [
    "RK4",
    "RK4IP",
    "Fibre",
    "FibreRun",
    "coherence",
    "shot_noise",
    "spectrogram",
    "spectrum",
    "DispersionTable",
    "as_coefficient",
    "value_at",
    "AbstractGeneral",
    "AbstractLocal",
    "AbstractNonLocal",
    "AbstractSpectral",
    "AbstractTerm",
    "Space",
    "General",
    "Local",
    "NonLocal",
    "Spectral",
    "Equation",
    "Grid",
    "GroundState",
    "Modes",
    "Run",
    "SplitStep",
    "Vortices",
    "absorbing_layer",
    "accurate_dt",
    "akhmediev_breather",
    "angular_momentum",
    "bogoliubov",
    "bright_soliton",
    "dark_soliton",
    "density",
    "energy",
    "find_vortices",
    "grey_soliton",
    "ground_state",
    "integrate",
    "momentum",
    "norm",
    "peregrine_breather",
    "second_order_soliton",
    "stable_dt",
]
