"""Nested Gauss-Legendre quadrature of any depth, with limits that depend on the outer variables.

`nested` is the solver. `problem` checks and traces the integrand, which `stages` cuts into the work of each
level, or else `fallback` calls whole. `adaptive/` fits the rule to it. `rules`, `maps` and `panels` lay the
nodes, and `summation` adds them up. `attempts` does so by four rules, estimates the error from them, and
returns an `integral`. `refinement` orders the attempts, of which the last is `iterated/` quadrature.
"""

from .integral import Integral
from .maps import AbstractMap, Linear, Resonance, SquareRoot, Tail, root
from .nested import Nested

__all__ = ["AbstractMap", "Integral", "Linear", "Nested", "Resonance", "SquareRoot", "Tail", "root"]
