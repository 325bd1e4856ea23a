"""Matter given by its speed of sound at some densities."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, bounded, is_traced, quantity
from ...core.quantities import user_field
from ...core.roots import solve_diagonal
from ..interpolation import interval
from .barotrope import DENSEST, HIGHEST_CENTRE, Barotrope, FluidState, layered
from .base import AbstractEOS, ClosedFormEOS, flaw_unless_valid
from .tabulated import as_crust

_MOST_NODES = 200
_SLOWEST = 1e-6  # c², since at zero the density would be no function of H
_KNOTS, _GRADED_DOWN_TO = 12, 1e-3  # between two nodes; and a c²
_ITERATIONS = 6
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)


class SoundSpeedEOS(ClosedFormEOS):
    """Matter whose c² = dP/de is linear in the rest-mass density between nodes (Tews et al. 2018).

    Units are G = c = M☉ = 1. P and e are continuous at the first node. Beyond the last, c² stays as it is, up
    to 1e17 g/cm³. Two neighbouring nodes of c² = 0 make a first-order phase transition.

    Args:
        densities: Those of the nodes, rising. For baryon densities, multiply by `units.BARYON_PER_FM3`.
        sound_speeds_sq: c² at each. Less than 1e-6 counts as that.
        crust: All the matter below the first node. The default is the SLy of Read et al. (2009).
    """

    densities: Float[Array, " nodes"] = quantity(axes="sound_node", unit="Msun^-2")
    sound_speeds_sq: Float[Array, " nodes"] = quantity(axes="sound_node", unit="1")
    crust: AbstractEOS | None = user_field()

    def __init__(
        self, densities: ArrayLike, sound_speeds_sq: ArrayLike, crust: AbstractEOS | str | None = None
    ) -> None:
        self.densities = bounded("densities", densities, 0, DENSEST / 2)
        self.sound_speeds_sq = bounded("sound_speeds_sq", sound_speeds_sq, or_equal=True)
        self.crust = None if crust is None else as_crust(crust)
        shapes = self.densities.shape, self.sound_speeds_sq.shape
        if not shapes[0] or shapes[0][-1:] != shapes[1][-1:] or not 1 <= shapes[0][-1] <= _MOST_NODES:
            raise InputError(
                f"densities and sound_speeds_sq must be lists of one length, from 1 to {_MOST_NODES}, "
                f"not of shapes {shapes[0]} and {shapes[1]}."
            )
        if not is_traced(self.densities) and (np.diff(np.asarray(self.densities)) <= 0).any():
            raise InputError(f"densities must rise, but are {self.densities}.")

    @property
    def batch_shape(self) -> tuple[int, ...]:
        own = self.densities.shape[:-1], self.sound_speeds_sq.shape[:-1]
        return np.broadcast_shapes(*own, self.crust.batch_shape if self.crust else ())

    def barotrope(self) -> Barotrope:
        outer = as_crust(self.crust).barotrope()
        level = outer.log_enthalpy(self.densities[0])
        speeds_sq = jnp.maximum(self.sound_speeds_sq, _SLOWEST)
        # The core counts H from its start, which scales its densities.
        densities = jnp.append(self.densities, DENSEST) * jnp.exp(level)
        core = _core(densities, jnp.append(speeds_sq, speeds_sq[-1]), outer.state(level).pressure)
        return layered(outer, level, core._replace(valid=core.valid & (self.sound_speeds_sq >= 0).all()))

    def limitation(self) -> str:
        return flaw_unless_valid(self, "rising densities, c² ≥ 0, and a crust that reaches the first node")


def _core(densities: Array, speeds_sq: Array, pressure: Array) -> Barotrope:
    """Between two nodes c² = a + b(exp u − 1), with u = ln(ρ/ρᵢ). Then dH = c² du and dP = ρ·exp(H) dH."""
    stretches = jnp.diff(densities) / densities[:-1]
    a, b, widths = speeds_sq[:-1], jnp.diff(speeds_sq) / stretches, jnp.log1p(stretches)
    levels = jnp.pad(jnp.cumsum(_climb(a, b, widths)), (1, 0))
    enthalpies = densities[:-1] * jnp.exp(levels[:-1])
    pressures = pressure + jnp.pad(jnp.cumsum(enthalpies * _work(a, b, widths))[:-1], (1, 0))
    rows = jnp.stack([a, b, widths, levels[:-1], densities[:-1], enthalpies, pressures], axis=-1)

    def state_in(log_enthalpy: Array, piece: Array) -> FluidState:
        a, b, width, level, density, enthalpy, pressure = jnp.moveaxis(rows[piece], -1, 0)
        u = _inverse_of_climb(a, b, width, log_enthalpy - level)
        density, pressure = density * jnp.exp(u), pressure + enthalpy * _work(a, b, u)
        return FluidState(density, density * jnp.exp(log_enthalpy) - pressure, pressure)

    def log_enthalpy(density: Array) -> Array:
        i = interval(densities[1:-1], density)
        h = levels[i] + _climb(a[i], b[i], jnp.log(density / densities[i]))
        return jnp.where(density <= densities[-1] * (1 + 1e-12), h, np.nan)

    # The density is steep in H where c² is small, so c² changes by one factor from knot to knot.
    shares = np.arange(1, _KNOTS + 1) / _KNOTS
    ratio = jnp.log((speeds_sq[1:-1] + _GRADED_DOWN_TO) / (a[:-1] + _GRADED_DOWN_TO))[:, None]
    ratio = jnp.where(jnp.abs(ratio) < 1e-6, 1e-6, ratio)
    places = jnp.log1p(stretches[:-1, None] * jnp.expm1(ratio * shares) / jnp.expm1(ratio))
    within = levels[:-2, None] + _climb(a[:-1, None], b[:-1, None], places[:, :-1])
    knots = jnp.column_stack([within, levels[1:-1]]).ravel()
    valid, top = (stretches > 0).all() & jnp.isfinite(levels[-1]), levels[-1]
    search = 0.0, jnp.minimum(top, HIGHEST_CENTRE)
    return Barotrope(state_in, log_enthalpy, levels[1:-1], knots, pressure, top, search, valid)


def _climb(a: Array, b: Array, u: Array) -> Array:
    """H − Hᵢ."""
    return a * u + b * (jnp.expm1(u) - u)


def _work(a: Array, b: Array, u: Array) -> Array:
    """(P − Pᵢ)/(e + P)ᵢ."""
    a, b, v = a[..., None], b[..., None], u[..., None] * (1 + _NODES) / 2
    return u / 2 * (_WEIGHTS * (a + b * jnp.expm1(v)) * jnp.exp(v + _climb(a, b, v))).sum(-1)


def _inverse_of_climb(a: Array, b: Array, width: Array, rise: Array) -> Array:
    """Each iteration solves the quadratic about the last, which also converges where c² is nearly zero."""

    def improve(_: int, u: Array) -> Array:
        left, slope = rise - _climb(a, b, u), a + b * jnp.expm1(u)
        root = jnp.sqrt(jnp.maximum(slope**2 + 2 * b * jnp.exp(u) * left, 0))
        return jnp.clip(u + 2 * left / (slope + root), 0, width)

    def solve(_: object, start: Array) -> Array:
        return lax.fori_loop(0, _ITERATIONS, improve, start)

    start = lax.stop_gradient(jnp.where(b < 0, width, 0) + 0 * rise)
    return lax.custom_root(lambda u: _climb(a, b, u) - rise, start, solve, solve_diagonal)
