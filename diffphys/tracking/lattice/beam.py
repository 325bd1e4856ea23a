"""The reference particle of a ring."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from ...core import InputError, is_traced
from ...core.arrays import in_numpy, without_compiling
from ...core.quantities import quantity
from ..elements.base import as_name, as_scalar
from ..elements.catalogue import SPEED_OF_LIGHT
from .expressions import Expression

HBAR_C = 1.973269804e-16  # GeV m
# Masses in GeV, as in MAD-X 5.09 (CODATA 2018).
ELECTRON_MASS, MUON_MASS, PROTON_MASS = 0.00051099895, 0.1056583755, 0.93827208816
PARTICLES = {
    "electron": (ELECTRON_MASS, -1.0),
    "positron": (ELECTRON_MASS, 1.0),
    "proton": (PROTON_MASS, 1.0),
    "antiproton": (PROTON_MASS, -1.0),
    "negmuon": (MUON_MASS, -1.0),
    "posmuon": (MUON_MASS, 1.0),
}
ENERGY, MASS, CHARGE = "beam->energy", "beam->mass", "beam->charge"
BACKWARDS = (
    "beam->bv"  # −1 in a ring whose fields were reversed for MAD-X's second beam, and otherwise absent
)
# The other measures of the energy, in MAD-X's order of precedence.
DERIVED: dict[str, Expression] = {
    "beam->pc": (ENERGY, MASS, "-", ENERGY, MASS, "+", "*", "sqrt()"),
    "beam->gamma": (ENERGY, MASS, "/"),
    "beam->beta": ("beam->pc", ENERGY, "/"),
    "beam->brho": ("beam->pc", CHARGE, "abs()", SPEED_OF_LIGHT * 1e-9, "*", "/"),
}


def total_energy(measure: str, value: Any, mass: Any, charge: Any) -> Any:
    """The energy in GeV from one of the `DERIVED` measures. A value that no particle has gives zero."""
    if measure == "beam->gamma":
        return mass * value
    if measure == "beam->beta":
        possible = (value > 0) & (value < 1)
        return possible * mass / (1 - (possible * value) ** 2) ** 0.5
    pc = value * abs(charge) * SPEED_OF_LIGHT * 1e-9 if measure == "beam->brho" else value
    return (pc > 0) * (pc * pc + mass * mass) ** 0.5


def check_beam(mass: float, charge: float, energy: float | None) -> None:
    """Refuse numbers that describe no moving, charged particle."""
    if not 0 < mass < np.inf or not 0 < abs(charge) < np.inf:
        raise InputError(f"The beam needs a positive mass and a charge, not {mass} GeV and {charge}.")
    if energy is not None and not mass < energy < np.inf:
        raise InputError(f"The beam's total energy, {energy} GeV, must exceed its mass, {mass} GeV.")


def as_leaf(value: Any) -> Float[Array, "..."]:
    """A float64 JAX array, which stays concrete inside `jit` if `value` is. Compiles nothing."""
    if in_numpy():
        return np.asarray(value, dtype=np.float64)  # pyright: ignore[reportReturnType]
    if is_traced(value):
        return value
    with jax.ensure_compile_time_eval():
        return jax.device_put(np.asarray(value, dtype=np.float64))


class Beam(eqx.Module):
    """The reference particle.

    Attributes:
        particle: electron, positron, proton, antiproton, negmuon or posmuon; or any name, such as "ion",
            together with `mass` and `charge`.
        energy: Total energy in GeV, or None if unknown. Only radiation and RF need it.
        mass: Rest energy in GeV.
        charge: In elementary charges.
    """

    particle: str = eqx.field(static=True)
    energy: Float[Array, ""] | None = quantity(unit="GeV")
    mass: Float[Array, ""] = quantity(unit="GeV")
    charge: Float[Array, ""] = quantity(unit="e")

    def __init__(
        self, particle: str = "positron", energy: Any = None, mass: Any = None, charge: Any = None
    ) -> None:
        self.particle = as_name("particle", particle)
        usual = PARTICLES.get(self.particle, (None, None))
        mass, charge = usual[0] if mass is None else mass, usual[1] if charge is None else charge
        if mass is None or charge is None:
            raise InputError(
                f"particle {particle!r} is not one of {', '.join(PARTICLES)}: give mass and charge."
            )
        mass, charge = as_scalar("mass", mass), as_scalar("charge", charge)
        energy = None if energy is None else as_scalar("energy", energy)
        if not is_traced(mass, charge, energy):
            check_beam(mass, charge, energy)
        self.mass, self.charge = as_leaf(mass), as_leaf(charge)
        self.energy = None if energy is None else as_leaf(energy)

    @property
    @without_compiling
    def gamma(self) -> Float[Array, ""] | None:
        """The Lorentz factor, or None without an energy."""
        return None if self.energy is None else self.energy / self.mass

    @property
    @without_compiling
    def beta(self) -> Float[Array, ""] | None:
        """The speed over that of light, or None without an energy."""
        if self.energy is None:
            return None
        return ((self.energy - self.mass) * (self.energy + self.mass)) ** 0.5 / self.energy

    def __repr__(self) -> str:
        return f"Beam({self.particle!r}, energy={self.energy}, mass={self.mass}, charge={self.charge})"
