"""Equations of state given by rows of pressure and energy density."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, as_float, is_traced, printable, quantity, require_choice
from ...core.arrays import placement
from ..interpolation import interval
from ..units import G_PER_CM3
from .barotrope import WHITE_DWARF_LIMIT, Barotrope, FluidState, expm1_over, log1p_over
from .base import AbstractEOS, ClosedFormEOS, require_eos
from .polytropes import PiecewisePolytrope
from .surface import SELF_BOUND_INDEX, crust_rows, surface_of
from .validation import ROUNDING, acausal_rows, usable_rows

MAX_ROWS = 20_000
_PADDED_SIZES = 4096, MAX_ROWS + 200  # the second leaves room for a joined crust
_SLY = 34.384, 3.005, 2.988, 2.851

Crust = AbstractEOS | Literal["sly", "none"] | None


class TabulatedEOS(ClosedFormEOS):
    """A table of cold matter, with ln e linear in ln P between its rows.

    Rows of one pressure are a sharp first-order phase transition. Self-bound matter ends at P = 0, and has e
    linear in P up to ten times the density there. Other matter ends at the first row. The rest-mass density
    follows from the first law, ρ = (e + P)·exp(−H) with H = ∫dP/(e + P) from the surface.

    Args:
        pressures: P in units of G = c = M☉ = 1, of shape (rows,). The first may be zero or negative.
        energy_densities: e, in the same units and shape.
        crust: For a table that starts below the surface of a star. Its stars end at the first row, and it
            warns of that unless this is "none". "sly" joins the SLy crust of Read et al. (2009) at the
            pressure of the first row, and an equation of state joins that matter.
    """

    pressures: Float[Array, " rows"] = quantity(axes="row", unit="Msun^-2")
    energy_densities: Float[Array, " rows"] = quantity(axes="row", unit="Msun^-2")

    def __init__(self, pressures: ArrayLike, energy_densities: ArrayLike, *, crust: Crust = None) -> None:
        p, e = as_float("pressures", pressures), as_float("energy_densities", energy_densities)
        if p.ndim != 1 or p.shape != e.shape or not 2 <= p.size <= MAX_ROWS:
            raise InputError(
                f"pressures and energy_densities must be lists of one length, from 2 to {MAX_ROWS}, "
                f"not of shapes {p.shape} and {e.shape}."
            )
        if not is_traced(p, e):
            p, e = usable_rows(np.asarray(p), np.asarray(e), needs_surface=crust is None)
        if crust is not None and not (isinstance(crust, str) and crust == "none"):
            p, e = _joined(as_crust(crust, "none"), p, e)
        self.pressures, self.energy_densities = jnp.asarray(p), jnp.asarray(e)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.pressures.shape[:-1]

    @printable
    def __repr__(self) -> str:
        if is_traced(self) or self.batch_shape:
            return "TabulatedEOS(traced)" if is_traced(self) else f"TabulatedEOS{list(self.batch_shape)}"
        e = np.asarray(self.energy_densities) / G_PER_CM3
        return f"TabulatedEOS({e.size} rows, energy density {e[0]:.3g} to {e[-1]:.3g} g/cm³)"

    @property
    def _is_table(self) -> bool:
        """Searches sample a table of two rows differently, so it is never padded."""
        return type(self) is TabulatedEOS and not self.batch_shape and self.pressures.size > 2

    def _padded(self) -> AbstractEOS:
        columns = (np.asarray(column, float).tobytes() for column in (self.pressures, self.energy_densities))
        return _padded_table(*columns, placement(self))

    def barotrope(self) -> Barotrope:
        return between_rows(*_from_surface(self.pressures, self.energy_densities))


class _Pieces(NamedTuple):
    """The constants of the intervals between rows."""

    rows: Array
    levels: Array
    log_densities: Array
    linear: Array
    power: Array
    ratios: Array  # P/e
    widths: Array
    lowest: Array
    valid: Array
    causal_end: Array


class _PaddedTable(ClosedFormEOS):
    """A table in arrays of a standard size, with its constants worked out. Loops skip the added rows."""

    pieces: _Pieces
    padding: Array

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return ()

    def barotrope(self) -> Barotrope:
        return _matter(self.pieces)._replace(padding=self.padding)


@functools.lru_cache(maxsize=8)
def _padded_table(pressures: bytes, energy_densities: bytes, where: Any) -> _PaddedTable:
    """The added rows lie outside the surface, and so have no width in H."""
    p, e = np.frombuffer(pressures), np.frombuffer(energy_densities)
    added = next((size for size in _PADDED_SIZES if size >= p.size), p.size) - p.size
    arrays = np.append(np.zeros(added), p), np.append(-np.ones(added), e), np.int32(added)
    p, e, padding = jax.device_put(arrays, where)
    return _PaddedTable(_padded_pieces(p, e), padding)


_padded_pieces = jax.jit(lambda p, e: _pieces(*_from_surface(p, e)))


def _from_surface(p: Array, e: Array) -> tuple[Array, Array]:
    """The surface becomes a row, and takes the place of those outside it, so that no shape needs a value."""
    surface_p, surface_e, _ = surface_of(p, e)
    inside = jnp.arange(-1, p.size) >= jnp.argmax(p > 0)
    return jnp.where(inside, jnp.pad(p, (1, 0)), surface_p), jnp.where(inside, jnp.pad(e, (1, 0)), surface_e)


def between_rows(p: Array, e: Array) -> Barotrope:
    """The matter from the first of some rows, where H = 0, to the last."""
    return _matter(_pieces(p, e))


def _climb(k: Array, v: Array, x: Array) -> Array:
    return log1p_over(k, v / (1 + v) * expm1_over(k, x))


def _pieces(p: Array, e: Array) -> _Pieces:
    rise, w = jnp.diff(p), (e + p)[:-1]
    jump, linear = rise <= ROUNDING * p[1:], _linear_pieces(p, e)

    # On a linear piece e + P grows as exp(kH). On any other v = P/e is a power k of P, and so
    # H − Hᵢ = ln[(1 + v)/(1 + vᵢ)]/k. A jump is a linear piece of no width in H.
    low = jnp.where(linear, 1, p[:-1])
    widths, v = jnp.log(jnp.where(linear, 2, p[1:]) / low), jnp.where(linear, 1, low / e[:-1])
    power = jnp.where(linear, 0, 1 - jnp.log(e[1:] / e[:-1]) / widths)
    k = jnp.where(linear, 1 + jnp.where(jump, 0, jnp.diff(e)) / jnp.where(jump, 1, rise), power)

    steps = jnp.where(linear, log1p_over(k, jnp.where(linear, rise / w, 0)), _climb(power, v, widths))
    levels = jnp.pad(jnp.cumsum(steps), (1, 0))
    log_densities = jnp.log(e + p) - levels
    rows = jnp.stack([k, jnp.where(linear, 0, (1 + v) / v), levels[:-1], p[:-1], e[:-1]], axis=-1)
    crusted = (e[0] < WHITE_DWARF_LIMIT) & (e[-1] > 100 * WHITE_DWARF_LIMIT)
    lowest = jnp.where(crusted, levels[jnp.argmax(e > WHITE_DWARF_LIMIT) - 1], 0)
    rising = (rise >= -ROUNDING * p[1:]).all() & (jnp.diff(e) >= -ROUNDING * e[1:]).all()
    valid = (e[0] > 0) & rising & (levels[-1] > 0) & jnp.isfinite(levels[-1])
    causal_end = _causal_end(*lax.stop_gradient((p, e, levels)))
    return _Pieces(rows, levels, log_densities, linear, power, v, widths, lowest, valid, causal_end)


def _causal_end(p: Array, e: Array, levels: Array) -> Array:
    """The H from which ΔP exceeds Δe all the way to the first acausal row, or infinity."""
    fast = acausal_rows(p, e, lax.cummin)
    slow = (jnp.diff(p - e) <= ROUNDING * e[1:]) & (jnp.arange(1, p.size) < jnp.argmax(fast))
    return jnp.where(fast.any(), jnp.where(slow, levels[1:], 0).max(), np.inf)


def _matter(pieces: _Pieces) -> Barotrope:
    rows, levels, log_densities, linear, power, v, widths, lowest, valid, causal_end = pieces

    def state_in(log_enthalpy: Array, piece: Array) -> FluidState:
        k, scale, level, p, e = jnp.moveaxis(rows[piece], -1, 0)
        gain = expm1_over(k, log_enthalpy - level)
        ratio, added = jnp.exp(log1p_over(k, scale * gain)), jnp.where(scale == 0, (e + p) * gain, 0)
        pressure, energy = p * ratio + added, e * ratio / (1 + k * scale * gain) + (k - 1) * added
        return FluidState((energy + pressure) * jnp.exp(-log_enthalpy), energy, pressure)

    def log_enthalpy(density: Array) -> Array:
        log_density = jnp.log(density)
        i = interval(log_densities[1:-1], log_density)
        target, span = log_density - log_densities[i], log_densities[i + 1] - log_densities[i]
        k = rows[i, 0]
        goal, flat = jnp.where(linear[i], 0, target), k == 1

        def newton(_: int, x: Array) -> Array:  # in x = ln(P/Pᵢ)
            excess = (1 - power[i]) * (x - _climb(power[i], v[i], x)) - goal
            return x - excess * (1 + v[i] * jnp.exp(power[i] * x)) / (1 - power[i])

        x = lax.fori_loop(0, 6, newton, widths[i] * goal / jnp.where(linear[i], 1, span))
        # Within a jump H stays just on its lower side, whatever the rounding.
        straight = jnp.where(flat, -1e-13 * levels[i], target / jnp.where(flat, 1, k - 1))
        h = levels[i] + jnp.where(linear[i], straight, _climb(power[i], v[i], x))
        known = (log_density > log_densities[0] - 1e-11) & (log_density < log_densities[-1] + 1e-11)
        return jnp.where(known, h, np.nan)

    joints, top = levels[1:-1], levels[-1]
    matter = Barotrope(state_in, log_enthalpy, joints, joints, rows[0, 3], top, (lowest, top), valid)
    return matter._replace(rows_are_causal=lambda h: h <= causal_end)


def as_crust(crust: Any, *other_words: str) -> AbstractEOS:
    """An equation of state as it is, and for "sly" or None the SLy matter of Read et al. (2009)."""
    if isinstance(crust, AbstractEOS):
        return crust
    if crust is not None:
        require_choice("crust, if not an equation of state,", crust, ("sly", *other_words))
    return PiecewisePolytrope(*_SLY)


def _linear_pieces(p: Array, e: Array) -> Array:
    """Which intervals have e linear in P, since a power law cannot follow P to zero at a finite density.

    They are those of self-bound matter, at the surface or under a crust, and those of constant P or e.
    """
    p, e = lax.stop_gradient((p, e))
    widths, growth, low = jnp.log(p[1:] / p[:-1]), jnp.log(e[1:] / e[:-1]), e[:-1]
    after_jump = jnp.roll(widths < 1e-3 * growth, 1).at[0].set(False)
    steep = after_jump & (widths > SELF_BOUND_INDEX * growth) & (p[:-1] < 1e-2 * low)
    onset = lax.cummax(jnp.where(((p[:-1] == 0) | steep) & (low > WHITE_DWARF_LIMIT), low, 0))
    return (low < 10 * onset) | (p[:-1] == 0) | (jnp.diff(p) <= ROUNDING * p[1:]) | (growth < 1e-14)


def _joined(crust: AbstractEOS, p: Any, e: Any) -> tuple[Any, Any]:
    require_eos(crust)
    if not is_traced(p, e) and surface_of(p, e, np)[0] == 0:
        raise InputError("This table is self-bound, and ends at zero pressure: leave crust out.")
    rows = crust_rows(crust, p[0], e[0])
    join = jnp.concatenate if is_traced(rows, p, e) else np.concatenate
    p, e = join([rows[0], p]), join([rows[1], e])
    if not is_traced(p, e) and not np.isfinite(e).all():
        raise InputError(f"The crust, {crust!r}, has no matter below the first row of the table.")
    return p, e
