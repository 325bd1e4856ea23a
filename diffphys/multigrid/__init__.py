"""Poisson's equation on three-dimensional grids, by geometric multigrid."""

from .poisson import Poisson
from .solution import Solution

__all__ = ["Poisson", "Solution"]
