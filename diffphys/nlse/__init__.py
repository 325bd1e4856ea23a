"""The nonlinear Schrödinger equation in one, two and three dimensions.

An `equation`, with any `terms`, is made `discrete` on a `grid`, with the user's `functions` traced.
`propagation` evolves a state under it, and `stationary` finds stationary states and modes. Both use the
finite differences of `scheme`, on `pairs` of real arrays, the transforms of `calculus`, and the tail of
`resolution`. `drift` estimates the grid's error in a run. `fibres` states the equation of a pulse, and
`condensates` that of a gas. `observables`, `box`, `vortices` and `plots` read states, and `exact` has
solutions to compare with.
"""

from .condensates.flight import Flight, time_of_flight
from .condensates.laboratory import Condensate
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
from .stationary.excited import StationaryState, stationary_state
from .stationary.ground import GroundState, ground_state
from .stationary.modes import Modes, bogoliubov
from .terms.dipolar import Dipolar
from .terms.kinds import AbstractGeneral, AbstractLocal, AbstractNonLocal, AbstractSpectral, AbstractTerm
from .terms.lee_huang_yang import LeeHuangYang
from .terms.noise import Noise, wigner_noise
from .terms.space import Space
from .terms.spin import SpinExchange
from .terms.stated import General, Local, NonLocal, Spectral
from .terms.three_body import ThreeBodyLoss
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
    "Condensate",
    "Flight",
    "time_of_flight",
    "Dipolar",
    "LeeHuangYang",
    "ThreeBodyLoss",
    "SpinExchange",
    "Noise",
    "wigner_noise",
    "StationaryState",
    "stationary_state",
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
