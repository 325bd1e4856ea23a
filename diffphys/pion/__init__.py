"""The damping width of a pion in a hot pion gas, from the NJL model or measured scattering. Units are MeV.

`model` holds the parameters, and solves the gap equations for a `mean_field`. `vacuum` gives one without a
model. `amplitudes` has the scattering in that field, or takes a user's own, and `phase_shifts` the measured
one. `collisions` states the integrals, and `width` solves for the width in them. It returns `results`.
"""

from .amplitudes import isospin_amplitudes, njl_amplitude, s_channel, weinberg_amplitude
from .mean_field import MeanField, ScatteringLengths, exchange
from .model import NJL
from .phase_shifts import phase_shift_amplitude
from .results import CrossSections, Damping, Rates
from .vacuum import Vacuum
from .width import Width

__all__ = [
    "NJL",
    "CrossSections",
    "Damping",
    "MeanField",
    "Rates",
    "ScatteringLengths",
    "Vacuum",
    "Width",
    "exchange",
    "isospin_amplitudes",
    "njl_amplitude",
    "phase_shift_amplitude",
    "s_channel",
    "weinberg_amplitude",
]
