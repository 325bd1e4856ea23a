"""Quarks and mesons at one temperature."""

import functools
from typing import Annotated, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ..core import AbstractResult, Status, is_traced, placeholder, quantity
from ..quadrature import root


class ScatteringLengths(NamedTuple):
    """The pion-pion scattering lengths for isospin 0 and 2, times the pion's mass."""

    a0: Annotated[Float[Array, "..."], quantity(unit="1")]
    a2: Annotated[Float[Array, "..."], quantity(unit="1")]


class MeanField(AbstractResult):
    """The masses and couplings at one temperature, in MeV, from `NJL` or `Vacuum`.

    Attributes:
        temperature: T. Each attribute has its shape.
        constituent_mass: m, of a quark.
        pion_mass: M.
        sigma_mass: Mσ, with Mσ² = M² + 4m².
        pion_coupling: g, of a pion to two quarks. It has no unit.
        decay_constant: F = m/g, of the pion.
        condensate: ⟨ūu⟩, in MeV³.
        status: A `diffphys.Status`.
    """

    temperature: Float[Array, ""] = quantity(unit="MeV")
    constituent_mass: Float[Array, ""] = quantity(unit="MeV")
    pion_mass: Float[Array, ""] = quantity(unit="MeV")
    sigma_mass: Float[Array, ""] = quantity(unit="MeV")
    pion_coupling: Float[Array, ""] = quantity(unit="1")
    decay_constant: Float[Array, ""] = quantity(unit="MeV")
    condensate: Float[Array, ""] = quantity(unit="MeV^3")
    status: Int[Array, ""]

    advice: ClassVar = {
        Status.INVALID_INPUT: (
            "There is no bound pion: the model's parameters must be positive, and the temperature from zero "
            "up to the NJL model's mott_temperature()."
        )
    }

    @property
    def sigma_width(self) -> Float[Array, ""]:
        """In MeV, of the sigma's decay into two pions, which closes at the dissociation temperature."""
        speed = root(1 - (2 * self.pion_mass / self.sigma_mass) ** 2)
        return 3 * (self.constituent_mass * self.pion_coupling) ** 2 * speed / (2 * np.pi * self.sigma_mass)

    @property
    def scattering_lengths(self) -> ScatteringLengths:
        """a₀ and a₂, times M. a₀ has a pole at the dissociation temperature."""
        threshold, forward = exchange(self, 4 * self.pion_mass**2), exchange(self, 0.0)
        return ScatteringLengths((3 * threshold + 2 * forward) / (32 * np.pi), forward / (16 * np.pi))

    def vertex(self, x: ArrayLike) -> Float[Array, "..."]:
        """4g²(x − M²) in MeV²: the numerator that the quark box and the sigma share.

        Args:
            x: A squared four-momentum, in MeV².
        """
        return 4 * self.pion_coupling**2 * (x - self.pion_mass**2)

    def __repr__(self) -> str:
        a0, a2 = self.scattering_lengths
        return summary(
            self,
            "temperature {} MeV\nmasses: quark {}, pion {}, sigma {} MeV\n"
            "pion coupling {}, decay constant {} MeV, condensate ({} MeV)³\nscattering lengths {} and {}",
            *(self.temperature, self.constituent_mass, self.pion_mass, self.sigma_mass),
            *(self.pion_coupling, self.decay_constant, jnp.cbrt(self.condensate), a0, a2),
        )


def exchange(field: MeanField, x: ArrayLike) -> Float[Array, "..."]:
    """a(x) = 4g²(x − M²)/(Mσ² − x): the quark box and a sigma of no width, as in the t and u channels.

    Args:
        field: The masses and couplings.
        x: The squared momentum transfer, in MeV². The result has its shape, and no unit.
    """
    return field.vertex(x) / (field.sigma_mass**2 - x)


def parameters(model: eqx.Module) -> str:
    """A model as the call that makes it."""
    text = functools.partial(np.array2string, formatter={"all": "{:.7g}".format})
    given = ["traced"] if is_traced(model) else [f"{k}={text(np.asarray(x))}" for k, x in vars(model).items()]
    return f"{type(model).__name__}({', '.join(given)})"


def summary(result: AbstractResult, lines: str, *numbers: Array) -> str:
    """`lines` filled with the numbers or, for a batch, with their ranges."""
    if text := placeholder(result, shows_batches=result.status.size > 0):
        return text
    name = f"{type(result).__name__}{list(result.status.shape) or ''}"
    return "\n  ".join([name, *lines.format(*map(_Range, numbers)).splitlines()])


class _Range:
    def __init__(self, numbers: Array) -> None:
        self.ends = dict.fromkeys([np.min(np.asarray(numbers)), np.max(np.asarray(numbers))])

    def __format__(self, style: str) -> str:
        return " to ".join(format(end, style or ".7g") for end in self.ends)
