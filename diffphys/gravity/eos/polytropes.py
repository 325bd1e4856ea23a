"""Equations of state in which the pressure is a power of the density, or several powers joined."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, bounded, is_traced, quantity
from ..interpolation import interval
from ..units import DYN_PER_CM2, G_PER_CM3
from .barotrope import (
    DENSEST,
    HIGHEST_CENTRE,
    WHITE_DWARF_LIMIT,
    Barotrope,
    FluidState,
    expm1_over,
    log1p_over,
)
from .base import ClosedFormEOS

# The fit of Read et al. (2009) to the SLy crust, with the digits that LALSuite uses.
_CRUST_GAMMAS = np.array([1.58424999, 1.28732904, 0.62223344, 1.35692395])
_CRUST_LOG_DENSITIES = np.log(np.array([2.44033979e7, 3.78358138e11, 2.62780487e12]) * G_PER_CM3)
_CRUST_LOG_PRESSURES = np.log(
    6.11252036792443e12 * 2.44033979e7 ** _CRUST_GAMMAS[0] * DYN_PER_CM2
) + np.cumsum([0, *(_CRUST_GAMMAS[1:3] * np.diff(_CRUST_LOG_DENSITIES))])
_CORE_LOG_DENSITIES = np.log(np.array([10**14.7, 1e15]) * G_PER_CM3)
_STEPS_PER_PIECE = (2, 3, 4, 10, 3)  # at least, between the first joint and the last


class Polytrope(ClosedFormEOS):
    """A polytrope, P = Kρ^Γ and e = ρ + P/(Γ − 1), in units of G = c = M☉ = 1.

    Args:
        k: The constant K, positive.
        gamma: The adiabatic index Γ, above 1.
    """

    k: Float[Array, ""] = quantity(unit="Msun^(2 gamma - 2)")
    gamma: Float[Array, ""] = quantity(unit="1")

    def __init__(self, k: ArrayLike, gamma: ArrayLike) -> None:
        self.k, self.gamma = bounded("k", k), bounded("gamma", gamma, 1)

    def barotrope(self) -> Barotrope:
        n, log_k = 1 / (self.gamma - 1), jnp.log(self.k)

        def state_in(log_enthalpy: Array, _: Array) -> FluidState:
            ratio = jnp.expm1(log_enthalpy) / (n + 1)  # P/ρ
            density = jnp.exp(n * (jnp.log(ratio) - log_k))
            return FluidState(density, density * (1 + n * ratio), density * ratio)

        def log_enthalpy(density: Array) -> Array:
            return jnp.log1p((n + 1) * jnp.exp(log_k + jnp.log(density) / n))

        none, valid = jnp.zeros(0), (n > 0) & jnp.isfinite(n + log_k)
        return Barotrope(state_in, log_enthalpy, none, none, 0.0, np.inf, (0.0, HIGHEST_CENTRE), valid)


class PiecewisePolytrope(ClosedFormEOS):
    """Three polytropes under a fixed SLy crust (Read et al. 2009).

    Args:
        log_p1: log₁₀ of the pressure in dyn/cm² at 10^14.7 g/cm³.
        gamma1: The index from there down to where the core meets the crust.
        gamma2: The index from there up to 10¹⁵ g/cm³.
        gamma3: The index above that.
    """

    log_p1: Float[Array, ""] = quantity(unit="log10(dyn cm^-2)")
    gamma1: Float[Array, ""] = quantity(unit="1")
    gamma2: Float[Array, ""] = quantity(unit="1")
    gamma3: Float[Array, ""] = quantity(unit="1")

    def __init__(self, log_p1: ArrayLike, gamma1: ArrayLike, gamma2: ArrayLike, gamma3: ArrayLike) -> None:
        self.log_p1, self.gamma1 = bounded("log_p1", log_p1), bounded("gamma1", gamma1)
        self.gamma2, self.gamma3 = bounded("gamma2", gamma2), bounded("gamma3", gamma3)
        if not is_traced(self):
            with np.errstate(all="ignore"):
                meets = _meets_crust(np.asarray(self.log_p1), np.asarray(self.gamma1))
            if not np.all(meets):
                raise InputError(
                    f"With log_p1 = {self.log_p1} and gamma1 = {self.gamma1} the core does not meet the "
                    "crust between 2.63e12 and 10^14.7 g/cm³. Usual values are near 34.4 and 3."
                )

    def barotrope(self) -> Barotrope:
        # Each piece is written from its lower joint, so that an index of 1 is no special case.
        gammas = jnp.concatenate([_CRUST_GAMMAS, jnp.stack([self.gamma1, self.gamma2, self.gamma3])])
        edge = _crust_edge(self.log_p1, self.gamma1)
        log_densities = jnp.concatenate([_CRUST_LOG_DENSITIES, edge[None], _CORE_LOG_DENSITIES])
        widths, before = jnp.diff(log_densities), np.tri(6, 5, -1)
        ratios = jnp.exp(_CRUST_LOG_PRESSURES[0] + before @ (gammas[1:-1] * widths) - log_densities)  # P/ρ
        first = ratios[0] * _CRUST_GAMMAS[0] / (_CRUST_GAMMAS[0] - 1)
        excess = first + before @ (gammas[1:-1] * ratios[:-1] * expm1_over(gammas[1:-1] - 1, widths))  # h − 1
        rows = jnp.stack([gammas[1:], log_densities, ratios, excess], axis=-1)

        def constants(piece: Array) -> Array:
            return jnp.moveaxis(rows[jnp.maximum(piece - 1, 0)], -1, 0)

        def state_in(log_enthalpy: Array, piece: Array) -> FluidState:
            gamma, log_density, ratio, base = constants(piece)
            outer, above = piece == 0, jnp.expm1(log_enthalpy)
            rise = jnp.where(outer, 0, above - base) / (gamma * ratio)
            x = jnp.where(outer, jnp.log(above / first) / (_CRUST_GAMMAS[0] - 1), log1p_over(gamma - 1, rise))
            density = jnp.exp(log_density + x)
            pressure = density * ratio * jnp.where(outer, above / first, 1 + (gamma - 1) * rise)
            return FluidState(density, density * (1 + above) - pressure, pressure)

        def log_enthalpy(density: Array) -> Array:
            piece = interval(log_densities, log_density := jnp.log(density))
            gamma, start, ratio, base = constants(piece)
            x = log_density - start
            outer = first * jnp.exp((_CRUST_GAMMAS[0] - 1) * x)
            return jnp.log1p(jnp.where(piece == 0, outer, base + gamma * ratio * expm1_over(gamma - 1, x)))

        owners = np.repeat(np.arange(5), _STEPS_PER_PIECE)
        fractions = np.concatenate([np.arange(count) / count for count in _STEPS_PER_PIECE])
        marks = np.array([_CORE_LOG_DENSITIES[1], np.log(WHITE_DWARF_LIMIT), np.log(DENSEST)])
        levels = log_enthalpy(jnp.exp(jnp.append(log_densities[owners] + fractions * widths[owners], marks)))
        valid = _meets_crust(self.log_p1, self.gamma1) & ((gammas > 0) & (gammas < np.inf)).all()
        search = levels[-2], jnp.minimum(levels[-1], HIGHEST_CENTRE)
        matter = Barotrope(state_in, log_enthalpy, jnp.log1p(excess), levels[:-2], 0.0, np.inf, search, valid)
        return matter._replace(is_continuous=True)


def _crust_edge(log_p1: Any, gamma1: Any) -> Array:
    """ln ρ where the first piece of the core crosses the last of the crust."""
    crust = _CRUST_LOG_PRESSURES[2] + _CRUST_GAMMAS[3] * (_CORE_LOG_DENSITIES[0] - _CRUST_LOG_DENSITIES[2])
    core = np.log(10) * log_p1 + np.log(DYN_PER_CM2)
    return -(core - crust) / (gamma1 - _CRUST_GAMMAS[3]) + _CORE_LOG_DENSITIES[0]


def _meets_crust(log_p1: Any, gamma1: Any) -> Array:
    edge = _crust_edge(log_p1, gamma1)
    return (edge > _CRUST_LOG_DENSITIES[2]) & (edge < _CORE_LOG_DENSITIES[0])
