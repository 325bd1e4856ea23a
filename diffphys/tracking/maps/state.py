"""What a map acts on.

A map is a function `(state, momentum, *parameters) -> state`. It uses only arithmetic, roots and sines,
element by element, so that the same code runs under XLA, inside the GPU kernel and under differentiation.
"""

from collections.abc import Callable
from typing import NamedTuple

from .series import Real, inverse


class State(NamedTuple):
    """Canonical coordinates: positions in m, momenta over the reference momentum.

    `path` = βcΔt is the distance by which the particle trails the reference, and is conjugate to δ. Where it
    is None, the maps do not compute it. `delta` is None unless cavities or radiation change it.
    """

    x: Real
    px: Real
    y: Real
    py: Real
    path: Real | None = None
    delta: Real | None = None

    def travel(self, extra: Callable[[], Real]) -> "State":
        """Add `extra()` to the path length, if it is being followed."""
        return self if self.path is None else self._replace(path=self.path + extra())


class Momentum(NamedTuple):
    """δ = p/p0 − 1 with P = 1 + δ and 1/P, which most maps leave as they are."""

    delta: Real
    total: Real
    inverse: Real

    @classmethod
    def of(cls, delta: Real) -> "Momentum":
        return cls(delta, 1 + delta, inverse(1 + delta))

    def pz_squared(self, px: Real, py: Real) -> Real:
        return self.total * self.total - px * px - py * py


Map = Callable[..., State]
