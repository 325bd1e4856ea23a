"""Nested Gauss-Legendre quadrature of any depth, with limits that depend on the outer variables."""

from .integral import Integral
from .maps import AbstractMap, Linear, Resonance, SquareRoot, Tail, root
from .nested import Nested

__all__ = ["AbstractMap", "Integral", "Linear", "Nested", "Resonance", "SquareRoot", "Tail", "root"]
