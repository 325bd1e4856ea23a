"""The two-flavour Nambu-Jona-Lasinio model: its parameters, its quark loops, and the masses that follow.

The three-momentum cutoff acts on the thermal parts too, and there is no chemical potential.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..core import InputError, SolverError, Status, bracketed_root, first_failure, nan_where, quantity
from ..core.arguments import as_constant, as_float, bounded, is_traced, require_single
from ..quadrature.rules import plain
from .mean_field import MeanField, parameters

_CRITICAL = np.pi**2 / 6  # the least GΛ² that breaks chiral symmetry
_DISSOCIATION, _MOTT = 4 / 3, 4.0  # M²/m²
_POINTS = 96  # in a quark loop


class NJL(eqx.Module):
    """Two flavours and three colours of quark, with the interaction G[(q̄q)² + (q̄iγ₅τq)²].

    Attributes:
        cutoff: Λ, on three-momenta, in MeV.
        coupling: G, in MeV⁻².
        quark_mass: The current mass m₀, in MeV.
    """

    cutoff: Float[Array, ""] = quantity(unit="MeV")
    coupling: Float[Array, ""] = quantity(unit="MeV^-2")
    quark_mass: Float[Array, ""] = quantity(unit="MeV")

    def __init__(
        self, cutoff: ArrayLike = 631.0, coupling: ArrayLike = 5.5e-6, quark_mass: ArrayLike = 5.5
    ) -> None:
        if not is_traced(quark_mass) and np.any(np.asarray(as_constant("quark_mass", quark_mass)) == 0):
            raise InputError(
                "quark_mass must be above 0: in the chiral limit the pion is massless and has no rest frame."
            )
        self.cutoff, self.coupling = bounded("cutoff", cutoff), bounded("coupling", coupling)
        self.quark_mass = bounded("quark_mass", quark_mass)

    def mean_field(self, temperature: ArrayLike = 0.0, *, throw: bool = True) -> MeanField:
        """At a temperature from zero to the Mott temperature, or at an array of them.

        Args:
            temperature: In MeV. The attributes of the result have its shape.
            throw: Whether a concrete temperature outside that range raises an error, or gives NaN.
        """
        require_single("Each parameter of the model", self)
        temperature = as_float("temperature", temperature)
        field = _mean_fields(self, temperature)
        if throw and not is_traced(field) and not np.all(field.ok):
            raise RangeError(
                f"temperature is {temperature[~field.ok][0]:g} MeV, but this model has a bound pion only for "
                f"0 ≤ T < {self.mott_temperature():.6g} MeV, its Mott temperature."
            )
        return field

    def dissociation_temperature(self) -> Float[Array, ""]:
        """The temperature in MeV at which Mσ = 2M. The width is defined below it."""
        return self._transition(_DISSOCIATION)

    def mott_temperature(self) -> Float[Array, ""]:
        """The temperature in MeV at which M = 2m, and the pion comes unbound."""
        return self._transition(_MOTT)

    def _transition(self, ratio: float) -> Array:
        require_single("Each parameter of the model", self)
        temperature = _temperature_where(self, ratio)
        if not is_traced(temperature) and np.isnan(temperature):
            raise self._no_range()
        return temperature

    def _no_range(self) -> SolverError:
        strength = float(self.coupling * self.cutoff**2)
        cause = "a parameter is not positive and finite"
        if _physical(self):
            cause = (
                f"coupling·cutoff² is {strength:.4g}, and chiral symmetry breaks only above {_CRITICAL:.4g}"
                if strength < _CRITICAL
                else "the quark mass is too large for so weak a breaking of chiral symmetry"
            )
        return RangeError(f"{self!r} has no light pion at any temperature: {cause}. Units are MeV.")

    def __repr__(self) -> str:
        return parameters(self)


class RangeError(InputError, SolverError):
    """The model does not reach this temperature. That is bad input, but only a solve can tell."""


def over_arrays(one: Callable[..., Any], *arrays: Array) -> Any:
    """`one` for each entry of arrays that broadcast."""
    arrays = tuple(jnp.broadcast_arrays(*arrays))
    for _ in arrays[0].shape:
        one = jax.vmap(one)
    return one(*arrays)


def _physical(model: NJL) -> Bool[Array, ""]:
    parameters = jnp.stack(jax.tree.leaves(model))
    return jnp.all((parameters > 0) & (parameters < np.inf))


def _loop(model: NJL, temperature: Array, mass: Array, s: ArrayLike | None = None) -> Array:
    """I₁ = ∫ dp p² tanh(E/2T)/(2π²E), or with `s` I₂(s), whose integrand is divided by 4E² − s as well."""
    v, weights = plain(_POINTS)
    p = model.cutoff * v**3  # which resolves the pole that nears p = 0 as the pion comes unbound
    energy = jnp.sqrt(p**2 + mass**2)
    filled = jnp.tanh(energy / (2 * jnp.maximum(temperature, mass / 100)))
    terms = 3 * model.cutoff * v**2 * weights * p**2 * filled / (2 * np.pi**2 * energy)
    return jnp.sum(terms if s is None else terms / (4 * p**2 + jnp.abs(4 * mass**2 - s)))


def _constituent_mass(model: NJL, temperature: Array) -> Array:
    """The one root of m = m₀ + 24 G m I₁ above m₀."""

    def gap(mass: Array) -> Array:
        return 1 - model.quark_mass / mass - 24 * model.coupling * _loop(model, temperature, mass)

    largest = model.quark_mass + 4 * model.coupling * model.cutoff**3 / np.pi**2
    return bracketed_root(gap, model.quark_mass, largest)


def _binding(model: NJL, temperature: Array, mass: Array, s: Array) -> Array:
    """Rises with s, and passes through zero at the pion's squared mass."""
    return 24 * model.coupling * s * _loop(model, temperature, mass, s) - model.quark_mass / mass


def _pion_mass_sq(model: NJL, temperature: Array, mass: Array) -> Array:
    """NaN if the pion is not bound."""
    return bracketed_root(lambda s: _binding(model, temperature, mass, s), 0.0, 4 * mass**2)


@jax.jit
def _temperature_where(model: NJL, ratio: ArrayLike) -> Array:
    """The temperature at which M² reaches `ratio` times m². NaN if it has already at zero."""

    def excess(temperature: Array) -> Array:
        mass = _constituent_mass(model, temperature)
        return _binding(model, temperature, mass, mass**2 * ratio)

    hottest = model.cutoff + model.quark_mass + 2 * model.coupling * model.cutoff**3
    return nan_where(~_physical(model), bracketed_root(excess, 0.0, hottest))


@jax.jit
def _mean_fields(model: NJL, temperatures: Array) -> MeanField:
    return over_arrays(functools.partial(_mean_field, model), temperatures)


def _mean_field(model: NJL, temperature: Array) -> MeanField:
    mass = _constituent_mass(model, temperature)
    pion_sq = _pion_mass_sq(model, temperature, mass)
    coupling = 1 / jnp.sqrt(12 * _loop(model, temperature, mass, pion_sq))
    numbers = {
        "constituent_mass": mass,
        "pion_mass": jnp.sqrt(pion_sq),
        "sigma_mass": jnp.sqrt(pion_sq + 4 * mass**2),
        "pion_coupling": coupling,
        "decay_constant": mass / coupling,
        "condensate": (model.quark_mass - mass) / (4 * model.coupling),
    }
    good = _physical(model) & (temperature >= 0) & jnp.isfinite(coupling)
    status = first_failure({Status.INVALID_INPUT: ~good})
    return MeanField(temperature=temperature, **nan_where(~good, numbers), status=status)
