"""The damping width of a pion in a hot pion gas, with amplitudes from the NJL model. Units are MeV."""

from .amplitudes import exchange, isospin_amplitudes, njl_amplitude, s_channel, weinberg_amplitude
from .mean_field import MeanField, ScatteringLengths
from .model import NJL
from .results import CrossSections, Damping, Rates
from .width import Width

__all__ = [
    "NJL",
    "CrossSections",
    "Damping",
    "MeanField",
    "Rates",
    "ScatteringLengths",
    "Width",
    "exchange",
    "isospin_amplitudes",
    "njl_amplitude",
    "s_channel",
    "weinberg_amplitude",
]
