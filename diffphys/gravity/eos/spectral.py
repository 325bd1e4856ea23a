"""The spectral equation of state, whose adiabatic index is the exponential of a polynomial in ln P."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float
from numpy.polynomial import legendre

from ...core import InputError, as_float, bracketed_root, is_traced, quantity
from ...core.quantities import user_field
from ..units import DYN_PER_CM2, G_PER_CM3
from .barotrope import DENSEST, Barotrope, FluidState, interval_among_few, layered
from .base import AbstractEOS, ClosedFormEOS, flaw_unless_valid
from .crust import EDGE_ENERGY_DENSITY, EDGE_PRESSURE, under_crust
from .tabulated import as_crust, between_rows

_MOST_GAMMAS = 12
_SOFTEST = 0.25  # Γ
_X = np.linspace(0, 12.3081, 129)  # ln(P/P₀), as far as in LALSuite
_STEP = _X[1]

# Power laws fitted to the SLy crust (Douchin and Haensel 2001) in LALSuite's table. H is within 2e-5 of it.
_CRUST_PRESSURES = 10 ** np.array([14.4803, 24.6832, 28.4846, 30.0188, 30.3766, 32.3415]) * DYN_PER_CM2
_CRUST_ENERGY_DENSITIES = 10 ** np.array([0.9745, 7.5505, 10.4698, 11.7328, 12.393, 13.8664]) * G_PER_CM3

# Gauss's rule on one step, and the integrals from the start of the step to each of its nodes.
_NODES, _WEIGHTS = legendre.leggauss(4)
_PARTIAL = legendre.legval(_NODES, legendre.legint(np.linalg.inv(legendre.legvander(_NODES, 3)), lbnd=-1))
# From the rise, the two slopes and the two curvatures on [0, 1] to the coefficients of t to t⁵.
_QUINTIC = np.array(
    [
        [0, 0, 10, -15, 6],
        [1, 0, -6, 8, -3],
        [0, 0, -4, 7, -3],
        [0, 0.5, -1.5, 1.5, -0.5],
        [0, 0, 0.5, -1, 0.5],
    ]
)


class SpectralEOS(ClosedFormEOS):
    """Matter with ln Γ = Σ γₖ xᵏ, where Γ = d ln P/d ln ρ and x = ln(P/P₀) (Lindblom 2010).

    The core is LALSuite's whatever the crust. It starts at P₀ = 0.335 MeV/fm³ and e = 1.286e14 g/cm³. It ends
    at x = 12.3081, or sooner where Γ falls below 0.25 or ρ reaches 1e17 g/cm³.

    Args:
        gammas: γ₀, γ₁ and so on; usually four.
        crust: The matter below P₀, joined as by `WithCrust`. The default is a fit to LALSuite's SLy crust.
    """

    gammas: Float[Array, " orders"] = quantity(axes="order", unit="1")
    crust: AbstractEOS | None = user_field()

    def __init__(self, gammas: ArrayLike, crust: AbstractEOS | str | None = None) -> None:
        self.gammas, self.crust = as_float("gammas", gammas), None if crust is None else as_crust(crust)
        if not self.gammas.ndim or not 1 <= self.gammas.shape[-1] <= _MOST_GAMMAS:
            raise InputError(
                f"gammas must be a list of 1 to {_MOST_GAMMAS} numbers, not of shape {self.gammas.shape}."
            )
        if not is_traced(self.gammas) and not np.isfinite(np.asarray(self.gammas)).all():
            raise InputError(f"gammas must be finite, not {self.gammas}.")

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.gammas.shape[:-1], self.crust.batch_shape if self.crust else ())

    def barotrope(self) -> Barotrope:
        core = _core(self.gammas)
        if self.crust:
            return under_crust(self.crust.barotrope(), core)
        rows = (_CRUST_PRESSURES, EDGE_PRESSURE), (_CRUST_ENERGY_DENSITIES, EDGE_ENERGY_DENSITY)
        crust = between_rows(*(jnp.asarray(np.append(*column)) for column in rows))
        return layered(crust, jnp.asarray(crust.highest), core)

    def limitation(self) -> str:
        flaw = flaw_unless_valid(self, f"Γ above {_SOFTEST} at P₀, and a crust that starts below P₀")
        return flaw or f" The spectral form ends at ln(P/P₀) = {_X[-1]:g}, or where Γ falls below {_SOFTEST}."


def _core(gammas: Array) -> Barotrope:
    """x(H) is a quintic between nodes. Since e + P = P·dx/dH, the first law holds to rounding."""

    def softness(x: np.ndarray) -> Array:  # 1/Γ
        log_gamma = x[..., None] ** np.arange(gammas.size) @ gammas
        return jnp.exp(-jnp.clip(log_gamma, np.log(0.9 * _SOFTEST), 30))

    def running(steps: Array) -> Array:
        return jnp.pad(jnp.cumsum(steps), (1, 0))

    # d ln ρ = dx/Γ and d(exp H) = dP/ρ, where ρ is e + P at the start.
    x, first = _X[:-1, None] + _STEP * (1 + _NODES) / 2, EDGE_PRESSURE + EDGE_ENERGY_DENSITY
    slopes, soft = softness(x) * _STEP / 2, softness(_X)
    growth = running(slopes @ _WEIGHTS)
    gains = (
        jnp.exp(x - growth[:-1, None] - slopes @ _PARTIAL) @ _WEIGHTS * (EDGE_PRESSURE / first * _STEP / 2)
    )
    enthalpy = 1 + running(gains)
    levels, widths = jnp.log(enthalpy), jnp.log1p(gains / enthalpy[:-1])
    rate = enthalpy * jnp.exp(growth - _X) * first / EDGE_PRESSURE  # dx/dH
    bend = rate * (1 + rate * (soft - 1))
    ends = rate[:-1] * widths, rate[1:] * widths, bend[:-1] * widths**2, bend[1:] * widths**2
    quintics = jnp.stack([jnp.full_like(widths, _STEP), *ends], axis=-1) @ _QUINTIC
    rows = jnp.column_stack([levels[:-1], widths, _X[:-1], quintics])

    usable = (soft < 1 / _SOFTEST) & (growth < np.log(DENSEST / first))
    last = jnp.argmin(jnp.append(usable, False)) - 1
    highest = levels[jnp.maximum(last, 1)]

    def state_in(log_enthalpy: Array, _: Array) -> FluidState:
        i = interval_among_few(levels[1:-1], log_enthalpy)
        level, width, x, a, b, c, d, f = jnp.moveaxis(rows[jnp.minimum(i, jnp.maximum(last, 1) - 1)], -1, 0)
        t = (log_enthalpy - level) / width
        t = jnp.where(t < 2, t, 2)  # beyond the end
        pressure = EDGE_PRESSURE * jnp.exp(x + t * (a + t * (b + t * (c + t * (d + t * f)))))
        total = pressure * (a + t * (2 * b + t * (3 * c + t * (4 * d + 5 * t * f)))) / width
        return FluidState(total * jnp.exp(-log_enthalpy), total - pressure, pressure)

    def one_level(density: Array) -> Array:
        top = lax.stop_gradient(highest) * (1 + 1e-13)
        return bracketed_root(lambda h: state_in(h, h).density - density, -1e-13, top)

    none, valid = jnp.zeros(0), (last > 0) & jnp.isfinite(gammas).all()
    inverse = jnp.vectorize(one_level)
    return Barotrope(state_in, inverse, none, none, EDGE_PRESSURE, highest, (0.0, highest), valid)
