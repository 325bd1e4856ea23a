"""Linear optics, by differentiating the tracking maps about the closed orbit."""

from .result import Optics
from .twiss import twiss

__all__ = ["Optics", "twiss"]
