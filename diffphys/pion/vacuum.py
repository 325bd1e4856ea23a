"""A pion whose mass is given, and does not change with the temperature."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..core import InputError, Status, first_failure, nan_where, quantity
from ..core.arguments import as_float, bounded, is_traced, require_single
from .mean_field import MeanField, parameters

CHARGED_PION_MASS = 139.57
_QUARK_MASS = 5.5  # MeV, for the condensate alone


class Vacuum(eqx.Module):
    """The pion as it is measured, at every temperature. It takes the place of the NJL model in `Width`.

    Attributes:
        pion_mass: M, in MeV.
        decay_constant: F, in MeV. `phase_shift_amplitude` does not use it.
        max_mass_ratio: The spectral function ends at this multiple of M. The default is the threshold for
            two quarks in the default NJL model. The narrow width does not depend on it.
    """

    pion_mass: Float[Array, ""] = quantity(unit="MeV")
    decay_constant: Float[Array, ""] = quantity(unit="MeV")
    max_mass_ratio: Float[Array, ""] = quantity(unit="1")

    def __init__(
        self,
        pion_mass: ArrayLike = CHARGED_PION_MASS,
        decay_constant: ArrayLike = 92.4,
        max_mass_ratio: ArrayLike = 4.8,
    ) -> None:
        self.pion_mass = bounded("pion_mass", pion_mass)
        self.decay_constant = bounded("decay_constant", decay_constant)
        self.max_mass_ratio = bounded("max_mass_ratio", max_mass_ratio, above=2)

    def mean_field(self, temperature: ArrayLike = 0.0, *, throw: bool = True) -> MeanField:
        """The same masses at each temperature, as amplitudes take them.

        The rest follows from the NJL model's relations: 2m is the end of the spectral function, g = m/F and
        Mσ² = M² + 4m². The condensate is −F²M²/2m₀, with m₀ = 5.5 MeV.

        Args:
            temperature: In MeV, from zero up. The attributes of the result have its shape.
            throw: Whether a concrete temperature outside that range raises an error, or gives NaN.
        """
        require_single("Each parameter of the model", self)
        temperature = as_float("temperature", temperature)
        field = _mean_field(self, temperature)
        if throw and not is_traced(field) and not np.all(field.ok):
            raise InputError(
                f"{self!r} needs positive parameters and a finite temperature from zero up, and temperature "
                f"is {temperature[~field.ok][0]:g} MeV."
            )
        return field

    def __repr__(self) -> str:
        return parameters(self)


@jax.jit
def _mean_field(vacuum: Vacuum, temperature: Array) -> MeanField:
    mass, decay = vacuum.pion_mass, vacuum.decay_constant
    quark = vacuum.max_mass_ratio * mass / 2
    numbers = {
        "constituent_mass": quark,
        "pion_mass": mass,
        "sigma_mass": jnp.hypot(mass, 2 * quark),
        "pion_coupling": quark / decay,
        "decay_constant": decay,
        "condensate": -((decay * mass) ** 2) / (2 * _QUARK_MASS),
    }
    margins = jnp.stack([mass, decay, vacuum.max_mass_ratio - 2])
    good = jnp.all((margins > 0) & (margins < np.inf)) & (temperature >= 0) & (temperature < np.inf)
    status = first_failure({Status.INVALID_INPUT: ~good})
    return MeanField(temperature=temperature, **nan_where(~good, numbers), status=status)
