"""A crust of one matter on a core of another."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, bounded, quantity
from ...core.quantities import user_field
from ..units import DYN_PER_CM2, PER_M2
from .barotrope import DENSEST, WHITE_DWARF_LIMIT, Barotrope, layered
from .base import AbstractEOS, ClosedFormEOS, flaw_unless_valid
from .tabulated import as_crust, between_rows

# Where the crust of SLy ends, as LALSuite has it: 0.335 MeV/fm³ and 1.29e14 g/cm³.
EDGE_PRESSURE, EDGE_ENERGY_DENSITY = 4.43784199e-13 * PER_M2, 9.54629006e-11 * PER_M2
_DRIP_PRESSURE = 7.8e29 * DYN_PER_CM2  # free neutrons would fall into a core of quarks
_MATCHED = 1 + 1e-6  # a ratio of densities or pressures that is one but for the digits of a table


class WithCrust(ClosedFormEOS):
    """Any matter as a core, under any other as its crust. Units are G = c = M☉ = 1.

    The core keeps its e(P) above the pressure of the join. If the crust is the lighter there, the density
    jumps. If it is denser by some factor, it ends where it is lighter by that factor, and one power law
    bridges the gap. So does one from the end of a table that stops short.

    Args:
        core: The matter at high pressure.
        crust: That at low pressure. The default is the SLy of Read et al. (2009).
        pressure: Of the join. The default is 0.335 MeV/fm³, where the crust of SLy ends, or the first row
            of a table that starts deeper. For self-bound matter it is that of neutron drip.
    """

    core: AbstractEOS = user_field()
    crust: AbstractEOS | None = user_field()
    join_pressure: Float[Array, ""] | None = quantity(unit="Msun^-2")

    def __init__(
        self, core: AbstractEOS, crust: AbstractEOS | str | None = None, pressure: ArrayLike | None = None
    ) -> None:
        if not isinstance(core, AbstractEOS):
            raise InputError(f"core must be an equation of state, not a {type(core).__name__}.")
        self.core, self.crust = core, None if crust is None else as_crust(crust)
        self.join_pressure = None if pressure is None else bounded("pressure", pressure, 0, DENSEST)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        parts = (part.batch_shape for part in (self.core, self.crust) if part)
        return np.broadcast_shapes(np.shape(self.join_pressure), *parts)  # pyright: ignore[reportArgumentType]

    def barotrope(self) -> Barotrope:
        core, pressure = self.core.barotrope(), self.join_pressure
        if pressure is None:
            self_bound = core.state(jnp.asarray(1e-12)).energy_density > WHITE_DWARF_LIMIT
            usual = jnp.where(self_bound & (core.surface_pressure == 0), _DRIP_PRESSURE, EDGE_PRESSURE)
            pressure = jnp.maximum(usual, core.surface_pressure)
        within = pressure > core.surface_pressure * (1 + 1e-12)
        goal = jnp.where(within, pressure, core.surface_pressure * _MATCHED)
        start = jnp.where(within, core.level_where(lambda state: state.pressure - goal), 0)
        return under_crust(as_crust(self.crust).barotrope(), core, start)

    def limitation(self) -> str:
        need = "a core that reaches the pressure of the join, and a crust that starts below it"
        return flaw_unless_valid(self, need) or self.core.limitation()


def under_crust(crust: Barotrope, core: Barotrope, start: ArrayLike = 0.0) -> Barotrope:
    """The `core` from its own H = `start` on, with the `crust` joined to it as `WithCrust` describes."""
    start = jnp.asarray(start)
    _, e, p = core.state_in(start, core.piece(start + 1e-300))
    end = crust.state(jnp.asarray(crust.search_range[1]))
    reached = jnp.minimum(p, end.pressure * (1 - 1e-12))
    level = crust.level_where(lambda state: state.pressure - reached)
    excess = crust.state(level).energy_density / e
    too_dense = excess > _MATCHED
    lighter = crust.state(level).energy_density * jnp.where(too_dense, excess**-2, 1 - 1e-9)
    level = jnp.where(too_dense, crust.level_where(lambda state: state.energy_density - lighter), level)

    top = crust.state(level)
    bridged = too_dense | (reached < p)
    pressures = jnp.stack([jnp.where(bridged, top.pressure, p), p])
    bridge = between_rows(pressures, jnp.stack([jnp.minimum(top.energy_density, e), e]))
    valid = crust.covers(level)
    outer = layered(crust, level, bridge)._replace(valid=valid)
    return layered(outer, jnp.asarray(outer.highest), core, start)
