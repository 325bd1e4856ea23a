"""What elements are composed of, and the choices that decide how."""

import dataclasses
from collections.abc import Sequence

from ...core.arrays import xp
from . import exact, linear
from .state import Map, Real

MODELS = ("exact", "expanded", "matrix")
FRINGES = ("physical", "ptc")


@dataclasses.dataclass(frozen=True)
class Scheme:
    """The choices that decide the maps.

    Attributes:
        model: This and the next six are as in `Tracker`.
        timed: The sixth coordinate is followed.
        everywhere: The state is wanted after every element, so nothing is merged across their ends.
        excitation: Radiation has the noise of its photons.
    """

    model: str
    fringe: str
    slices: int
    slicing: str
    cavities: bool = False
    radiation: bool = False
    apertures: bool = False
    timed: bool = False
    everywhere: bool = False
    excitation: bool = False

    @property
    def exact(self) -> bool:
        return self.model == "exact"

    @property
    def changes_energy(self) -> bool:
        return self.cavities or self.radiation

    @property
    def drift(self) -> Map:
        return exact.drift if self.exact else linear.drift

    def drift_step(self, length: Real) -> "Step":
        return Step(self.drift, length, *[xp.zeros_like(length)] if self.exact else [])


class Step:
    """A map with its parameters.

    Args:
        map: A function `(state, momentum, *parameters, *tables) -> state` of one particle, in `jax.numpy`.
        *parameters: Each an array over the group of elements, or one number.
        tables: The names of those of the element's tables that the map takes.
    """

    def __init__(self, map: Map, *parameters: Real, tables: Sequence[str] = ()) -> None:
        self.map, self.parameters = map, parameters
        self.tables = (tables,) if isinstance(tables, str) else tuple(tables)


Stage = list[Step]
"""Steps that the tracker compiles as one unit. Long magnets repeat a few kinds of stage."""


def roll(angle: Real) -> Step:
    return Step(linear.rotation, xp.cos(angle), xp.sin(angle))


def reciprocal(x: Real) -> Real:
    """1/x, and zero where MAD-X uses x = 0 to switch a term off."""
    return xp.where(x == 0, 0.0, 1 / xp.where(x == 0, 1.0, x))


def root(x: Real) -> Real:
    """√|x|, with a derivative of zero at zero."""
    return xp.sqrt(xp.where(x == 0, 1.0, xp.abs(x))) * (x != 0)


def curvature(angle: Real, length: Real) -> Real:
    """An integrated strength per length. Infinite, and so invalid, if there is a strength and no length."""
    return angle / xp.where((length == 0) & (angle == 0), 1.0, length)
