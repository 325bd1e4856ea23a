"""Where a table of matter meets the vacuum: at zero pressure, at its first row, or under a joined crust."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .barotrope import WHITE_DWARF_LIMIT
from .base import AbstractEOS, any_table_length

Column = Float[Array, " rows"]

SELF_BOUND_INDEX = 5  # d ln P/d ln e, which hadronic matter stays below
_THIN = 3e-4  # P/e in the first row, above which more than 50 m of a neutron star's radius are missing
_THIN_IF_DENSE = 1e-5  # the same above neutron drip, where P/e of a crust dips again
_CRUST_ROWS, _CRUST_SPAN = 160, 1e-14  # the span is of pressure


def surface_of(p: Any, e: Any, xp: Any = jnp) -> tuple[Any, Any, Any]:
    """The surface of a table of rising pressures `p` and energy densities `e`. `xp` is their array module.

    - If the table has rows of P ≤ 0, or is dense and falls steeply towards P = 0, the matter is self-bound,
      and e is linear in P down to P = 0.
    - From a row of P = e = 0, the power law of the next two rows goes on until P/e is negligible.
    - Otherwise the surface is the first row, not counting padding, which has P = 0 and e < 0.

    Returns:
        P and e there, and whether too little lies above it to matter to a star.
    """
    first = xp.argmax(p > 0)
    rows = xp.clip(first + np.arange(-1, 2), 0, p.size - 1)
    (p_out, p0, p1), (e_out, e0, e1) = p[rows], e[rows]
    width, growth = xp.log(p1 / p0), xp.log(e1 / e0)
    crosses = (first > 0) & ((e_out > 0) | (p_out < 0))
    dense = e0 > WHITE_DWARF_LIMIT * xp.where(p0 < _THIN_IF_DENSE * e0, 1, 100)
    steep = (width > SELF_BOUND_INDEX * growth) & (10 * p0 * (e1 - e0) < e0 * (p1 - p0))
    bound = crosses | (dense & steep)
    slope = (xp.where(crosses, e_out, e1) - e0) / xp.where(bound, xp.where(crosses, p_out, p1) - p0, 1)

    fades = (first > 0) & (e_out >= 0) & ~bound & (growth < 0.9 * width)
    power = xp.where(fades, growth, 0) / xp.where(fades, width, 1)
    fall = xp.where(fades, -18 / (1 - power), 0)  # of ln P
    pressure = xp.where(bound, 0, p0 * xp.exp(fall))
    energy = xp.where(bound, e0 - p0 * slope, e0 * xp.exp(power * fall))
    thin = xp.where(energy > WHITE_DWARF_LIMIT, _THIN_IF_DENSE, _THIN)
    return pressure, energy, pressure < thin * energy


@any_table_length
@jax.jit
def crust_rows(crust: AbstractEOS, p: Float[Array, ""], e: Float[Array, ""]) -> tuple[Column, Column]:
    """Rows of `crust` to precede a table's first, of `p` and `e`. They end at `p`, with a jump in density.

    A crust that gets within a tenth of the first density sooner, or that ends sooner, is bridged by one
    power law. The result is NaN if the crust has no matter below the first row.
    """
    matter = crust.barotrope()

    def state_where(excess: Any) -> Any:
        return matter.state(matter.level_where(excess))

    end = matter.state(jnp.asarray(matter.search_range[1]))
    densest = jnp.minimum(0.9 * e, end.energy_density * (1 - 1e-9))
    top = jnp.minimum(p, state_where(lambda state: state.energy_density - densest).pressure)
    span = jnp.maximum(_CRUST_SPAN, 1.001 * matter.surface_pressure / top)
    pressures = top * span ** np.linspace(1, 0, _CRUST_ROWS)
    states = jax.vmap(lambda pressure: state_where(lambda state: state.pressure - pressure))(pressures)
    return pressures, states.energy_density
