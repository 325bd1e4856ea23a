"""An equation of state as the solvers see it: a function of the log enthalpy H = ln[(e + P)/ρ]."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...core import bracketed_root
from ...core.devices.backends import on_gpu
from ..interpolation import interval
from ..units import G_PER_CM3

WHITE_DWARF_LIMIT = 1e12 * G_PER_CM3  # above neutron drip, and so above the centre of any white dwarf
SOUND_CHECKED_ABOVE = 1e-3  # P/e; below it the printed digits of a table's e may not give a speed of sound
HIGHEST_CENTRE = 5.0  # of H in the search for the heaviest star; causal matter stays near 1
DENSEST = 1e17 * G_PER_CM3  # far beyond the centre of any stable neutron star
_LIGHT = 1 + 1e-6  # the largest causal dP/de, which allows for rounding


class FluidState(NamedTuple):
    """Rest-mass density ρ, energy density e and pressure P."""

    density: Float[Array, "..."]
    energy_density: Float[Array, "..."]
    pressure: Float[Array, "..."]


class Barotrope(NamedTuple):
    """An equation of state with its constants worked out, for use within one solve. It checks no range.

    Attributes:
        state_in: The state at H > 0 on a given piece.
        log_enthalpy: H at a density. It is NaN outside the range of a table.
        joints: The rising values of H between pieces, where the state has a kink.
        knots: Where steps of an integration should end: the joints, and more where a piece is steep.
        surface_pressure: P as H falls to zero.
        highest: The largest H at which the state is known.
        search_range: The central H between which to look for stars. The lower is zero if there is no crust.
        valid: Whether the parameters are physical.
        least_central: The central H below which too much of a star would be matter that is extrapolated.
        padding: For a padded table, how many of the first joints are only there to fill the arrays.
        is_continuous: Whether the density is known to have no jump, whatever the parameters.
        rows_are_causal: Whether H lies in a table whose rows are causal, even if their interpolation is not.
    """

    state_in: Callable[[Array, Array], FluidState]
    log_enthalpy: Callable[[Array], Array]
    joints: Float[Array, " joints"]
    knots: Float[Array, " knots"]
    surface_pressure: ArrayLike
    highest: ArrayLike
    search_range: tuple[ArrayLike, ArrayLike]
    valid: Bool[Array, ""]
    least_central: ArrayLike = 0.0
    padding: Array | None = None
    is_continuous: bool = False
    rows_are_causal: Callable[[Array], ArrayLike] = lambda _: False

    def piece(self, log_enthalpy: Array) -> Int[Array, "..."]:
        if self.padding is None:
            return interval(self.joints, log_enthalpy)
        return _interval_from(self.padding, self.joints, log_enthalpy)

    def state(self, log_enthalpy: Array) -> FluidState:
        """The state, which is vacuum where H ≤ 0."""
        outside = log_enthalpy <= 0
        safe = jnp.where(outside, jnp.minimum(1e-3, self.highest), log_enthalpy)
        return FluidState(*(jnp.where(outside, 0, x) for x in self.state_in(safe, self.piece(safe))))

    def covers(self, log_enthalpy: Array) -> Bool[Array, "..."]:
        """Whether there is matter of this H. The margin lets a table's last row through."""
        known = jnp.isfinite(log_enthalpy) & (log_enthalpy <= self.highest * (1 + 1e-12))
        return self.valid & known & (log_enthalpy > 0)

    def makes_star(self, log_enthalpy: Array) -> Bool[Array, "..."]:
        """Whether all the matter is known, from this H out to the surface."""
        return self.covers(log_enthalpy) & (log_enthalpy > self.least_central)

    def sound_speed_sq(self, log_enthalpy: Array) -> tuple[FluidState, Array]:
        """The state, and dP/de, which is zero in vacuum."""
        state, slope = jax.jvp(self.state, (log_enthalpy,), (jnp.ones_like(log_enthalpy),))
        return state, slope.pressure / jnp.where(log_enthalpy <= 0, 1, slope.energy_density)

    def level_where(self, excess: Callable[[FluidState], Array]) -> Array:
        """The H at which a function of the state rises through zero, or NaN if it does not."""
        deepest = jnp.log(self.search_range[1])
        return jnp.exp(bracketed_root(lambda x: excess(self.state(jnp.exp(x))), -60, deepest))

    def is_causal(self, deepest: Array) -> Bool[Array, ""]:
        """Whether dP/de ≤ 1 up to H = `deepest`, at 256 levels and on both sides of each joint."""
        return (self._checked_speed_sq(self._levels_up_to(deepest)) <= _LIGHT).all()

    def causal_limit(self, rough: bool = False) -> Float[Array, ""]:
        """The H at which sound first gets faster than light, or infinity. If `rough`, it is good to 1e-5."""
        levels, light = jnp.sort(self._levels_up_to(self.search_range[1])), (1 + _LIGHT) / 2
        speeds_sq = self._checked_speed_sq(levels)
        fast = speeds_sq > light
        i = jnp.maximum(jnp.argmax(fast), 1)
        low, high = levels[i - 1], levels[i]
        if rough:
            share = (light - speeds_sq[i - 1]) / jnp.where(fast.any(), speeds_sq[i] - speeds_sq[i - 1], 1)
            return jnp.where(fast.any(), low + share * (high - low), np.inf)
        smooth, middle = fast.any() & (high - low > 1e-8 * high), lax.stop_gradient(low + high) / 2

        def excess(h: Array) -> Array:
            return jnp.where(smooth, self._checked_speed_sq(h) - light, h - middle)

        root = bracketed_root(excess, low, high)
        return jnp.where(smooth, root, jnp.where(fast.any(), low, np.inf))

    def _levels_up_to(self, deepest: ArrayLike) -> Array:
        sides = self.joints[:, None] * (1 + np.array([-1e-9, 1e-9]))
        return jnp.minimum(jnp.append(sides, deepest * np.linspace(0, 1, 257)), deepest)

    def _checked_speed_sq(self, log_enthalpy: Array) -> Array:
        state, speed_sq = self.sound_speed_sq(log_enthalpy)
        speed_sq = jnp.where(self.rows_are_causal(log_enthalpy) & (speed_sq > 1), 1, speed_sq)
        return jnp.where(state.pressure <= SOUND_CHECKED_ABOVE * state.energy_density, 0, speed_sq)


def layered(outer: Barotrope, level: Array, inner: Barotrope, start: ArrayLike = 0.0) -> Barotrope:
    """The `outer` matter up to H = `level`, and below it the `inner` from its own H = `start` on.

    The two must have one pressure there. H is continuous, and the density may jump.
    """
    shift, count = level - start, outer.joints.size
    last, first = outer.piece(level), inner.piece(jnp.asarray(start * (1 + 1e-12)))

    def marks(of_outer: Array, of_inner: Array) -> Array:
        above = level + jnp.where(of_inner > start, of_inner - start, 0)
        return jnp.concatenate([jnp.where(of_outer < level, of_outer, level), level[None], above])

    def state_in(log_enthalpy: Array, piece: Array) -> FluidState:
        deep = piece > count
        above = outer.state_in(jnp.where(deep, level, log_enthalpy), jnp.where(deep, last, piece))
        below = inner.state_in(
            jnp.where(deep, log_enthalpy - shift, start), jnp.where(deep, piece - count - 1, first)
        )
        below = below._replace(density=below.density * jnp.exp(-shift))
        return FluidState(*(jnp.where(deep, a, b) for a, b in zip(below, above, strict=True)))

    def log_enthalpy(density: Array) -> Array:
        lighter = lax.stop_gradient(outer.state_in(level, last).density)
        denser = lax.stop_gradient(inner.state_in(jnp.asarray(start), first).density) * (1 + 1e-13)
        own = density * jnp.exp(shift)
        shallow, deep = density < lighter, ~(own <= denser)
        above = outer.log_enthalpy(jnp.where(shallow, density, lighter))
        below = inner.log_enthalpy(jnp.where(deep, own, denser)) + shift
        return jnp.where(shallow, above, jnp.where(deep, below, level * (1 - 1e-13)))

    return Barotrope(
        state_in,
        log_enthalpy,
        marks(outer.joints, inner.joints),
        marks(outer.knots, inner.knots),
        outer.surface_pressure,
        inner.highest + shift,
        (jnp.minimum(outer.search_range[0], level), inner.search_range[1] + shift),
        outer.covers(level) & inner.valid & jnp.greater(inner.highest, start),
        outer.least_central,
        rows_are_causal=lambda h: jnp.where(
            h > level, inner.rows_are_causal(h - shift), outer.rows_are_causal(h)
        ),
    )


def interval_among_few(edges: Array, x: Array) -> Int[Array, "..."]:
    """`interval` for up to some hundred edges, which a GPU compares all at once, to spare it a loop."""
    return jnp.searchsorted(edges, x, method="compare_all" if on_gpu() else "scan")


def _interval_from(first: Array, edges: Array, x: Array) -> Int[Array, "..."]:
    """`interval`, for x above the edges before `first`. The time depends only on the number of the others."""

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        below, step = state
        reached = below + step
        return jnp.where(
            (reached <= edges.size) & (edges.at[reached - 1].get(mode="clip") < x), reached, below
        ), step // 2

    step = 1 << (31 - lax.clz(jnp.maximum(edges.size - first, 1)))
    return lax.while_loop(lambda state: state[1] > 0, halve, (jnp.full(jnp.shape(x), first), step))[0]


def expm1_over(k: Array, x: Array) -> Array:
    """(exp(kx) − 1)/k, smooth through k = 0."""
    z = k * x
    small = jnp.abs(z) < 1e-4
    series = x * (1 + z / 2 * (1 + z / 3 * (1 + z / 4)))
    return jnp.where(small, series, jnp.expm1(z) / jnp.where(small, 1, k))


def log1p_over(k: Array, x: Array) -> Array:
    """ln(1 + kx)/k, the inverse of `expm1_over`."""
    z = k * x
    small = jnp.abs(z) < 1e-4
    series = x * (1 - z * (1 / 2 - z * (1 / 3 - z / 4)))
    return jnp.where(small, series, jnp.log1p(z) / jnp.where(small, 1, k))
