"""The generalised nonlinear Schrödinger equation of a single-mode fibre."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, is_traced, nan_where, require_single
from ...core.arguments import positive, require_switch
from ...core.quantities import quantity, user_field
from ..equation import Coefficient, Equation, as_terms
from ..functions import as_coefficient, as_function, fitting, value_at
from ..pairs import Field, Real, density, scaled
from ..terms.kinds import AbstractGeneral, AbstractSpectral, AbstractTerm, Time
from ..terms.space import Space
from .spectra import LIGHT, require_window
from .table import DispersionTable


class Fibre(eqx.Module):
    r"""A single-mode fibre, for `RK4IP`. Times are in ps, distances in m, and $|A|^2$ in W.

    $$\partial_z A = \Big(i\sum_{n\ge2}\frac{\beta_n\Omega^n}{n!} - \frac\alpha2\Big)A
    + i\gamma(1 + \tau_s\Omega)\Big[A\big((1 - f_R)|A|^2 + f_R\,h*|A|^2\big)\Big].$$

    T is the time in the frame of the carrier's group velocity, and Ω = i∂/∂T (Dudley, Genty and Coen 2006).
    `betas`, `gamma`, `loss_db_per_m` and `raman_fraction` may be functions of z, written with `jax.numpy`.

    Attributes:
        betas: β₂, β₃, … in psⁿ/m, or a `DispersionTable`.
        gamma: γ in 1/(W m).
        wavelength_nm: That of the carrier, ω₀ = 2πc/λ.
        loss_db_per_m: Of the power. A negative loss is a gain. It may also be a function
            `(z, wavelength_nm)`.
        raman_fraction: f_R, which is 0.18 for silica.
        shock: Whether the pulse steepens itself.
        shock_time: τₛ in ps. None stands for 1/ω₀.
        tau1: In the Raman response h ∝ exp(−t/τ₂)·sin(t/τ₁) of Blow and Wood (1989), in ps.
        tau2: Its damping time, in ps.
        raman_response: In place of that, a function that gives H(Ω) = ∫h(t)exp(iΩt)dt at Ω in rad/ps.
        terms: Any more, as in `Equation`, whose t is z and whose x is T. Their wavenumber is −Ω.
    """

    betas: Any = user_field(axes="*order")
    gamma: Any = user_field(axes="", unit="W^-1 m^-1")
    wavelength_nm: Float[Array, ""] = quantity(unit="nm")
    loss_db_per_m: Any = user_field(axes="", unit="dB m^-1")
    raman_fraction: Any = user_field(axes="", unit="1")
    shock: bool = eqx.field(static=True)
    shock_time: Float[Array, ""] | None = quantity(unit="ps")
    tau1: Float[Array, ""] = quantity(unit="ps")
    tau2: Float[Array, ""] = quantity(unit="ps")
    raman_response: Any = user_field()
    terms: tuple[AbstractTerm, ...] = user_field()

    def __init__(
        self,
        betas: Coefficient | DispersionTable,
        gamma: Coefficient,
        wavelength_nm: ArrayLike = 835.0,
        loss_db_per_m: Coefficient = 0.0,
        raman_fraction: Coefficient = 0.18,
        shock: bool = True,
        *,
        shock_time: ArrayLike | None = None,
        tau1: ArrayLike = 0.0122,
        tau2: ArrayLike = 0.032,
        raman_response: Callable[..., Any] | None = None,
        terms: Sequence[AbstractTerm] | AbstractTerm = (),
    ) -> None:
        self.betas = betas if isinstance(betas, DispersionTable) else as_coefficient("betas", betas)
        self.gamma, self.terms = as_coefficient("gamma", gamma), as_terms(terms)
        self.loss_db_per_m = as_coefficient("loss_db_per_m", loss_db_per_m)
        self.raman_fraction = as_coefficient("raman_fraction", raman_fraction)
        if not callable(raman_fraction):
            positive("raman_fraction", raman_fraction, or_zero=True, up_to=1)
        self.wavelength_nm, self.shock = (
            positive("wavelength_nm", wavelength_nm),
            require_switch("shock", shock),
        )
        self.shock_time = None if shock_time is None else positive("shock_time", shock_time, or_zero=True)
        self.tau1, self.tau2 = positive("tau1", tau1), positive("tau2", tau2)
        self.raman_response = raman_response and as_function("raman_response", raman_response)
        if shock_time is not None and not shock:
            raise InputError("shock_time has no effect with shock=False: leave out one of them.")
        self._check_shapes()
        if not (callable(betas) or isinstance(betas, DispersionTable) or is_traced(self.betas)):
            _require_picoseconds(np.asarray(self.betas))
        if is_traced(self.wavelength_nm):
            return
        if not 10 <= (carrier := float(self.wavelength_nm)) <= 1e7:
            raise InputError(f"wavelength_nm is in nanometres, such as 1550, and cannot be {carrier:g}.")
        if isinstance(betas, DispersionTable) and not min(listed := betas.wavelength_nm) <= carrier <= max(
            listed
        ):
            raise InputError(
                f"wavelength_nm is {carrier:g}, outside the table from {min(listed):g} to {max(listed):g} nm."
            )

    def _check_shapes(self) -> None:
        for name in (
            "gamma",
            "wavelength_nm",
            "loss_db_per_m",
            "raman_fraction",
            "shock_time",
            "tau1",
            "tau2",
        ):
            if not callable(value := getattr(self, name)):
                require_single(name, value)
        if not (callable(self.betas) or isinstance(self.betas, DispersionTable)):
            _check_betas(self.betas)

    @property
    def band_thz(self) -> tuple[float, float]:
        """The frequencies between which the equation holds: those of a table, or all that are positive."""
        if isinstance(self.betas, DispersionTable):
            return LIGHT / max(self.betas.wavelength_nm), LIGHT / min(self.betas.wavelength_nm)
        return 0.0, math.inf

    def equation(self) -> Equation:
        """The same physics as an `Equation`, whose t is z and whose x is T."""
        self._check_shapes()
        return Equation(0.0, 0.0, terms=[Dispersion(self), Response(self), *self.terms])


def _check_betas(betas: Any) -> None:
    if np.ndim(betas) > 1 or not np.size(betas):
        raise InputError(
            f"betas must be one list, from beta2 on, not of shape {np.shape(betas)}. For many fibres use "
            "jax.vmap, and for a table nlse.DispersionTable."
        )


def _require_picoseconds(betas: np.ndarray) -> None:
    if 0 < np.abs(betas).max() < 1e-20:
        raise InputError(f"betas are in ps^n/m, and {betas} seem to be in s^n/m: multiply each by 1e12^n.")


def _is_zero(coefficient: Any) -> bool:
    """Whether it is known to be zero, and so is not being fitted."""
    return not (callable(coefficient) or is_traced(coefficient) or np.any(np.asarray(coefficient)))


def _single(name: str, coefficient: Any, z: Time) -> Array:
    if jnp.iscomplexobj(value := value_at(coefficient, z, name=name)):
        raise InputError(f"{name} must be real.")
    require_single(name, value)
    return value


class Dispersion(AbstractSpectral):
    """L = −β(Ω) − iα/2. `tabulated` holds the β of a table on the grid."""

    fibre: Fibre
    tabulated: Array | None = None

    def prepare(self, space: Space) -> "Dispersion":
        require_window(space.grid)
        if not isinstance(table := self.fibre.betas, DispersionTable):
            return self
        return Dispersion(
            self.fibre, table.phase(2 * np.pi * LIGHT / self.fibre.wavelength_nm, -space.wavenumbers()[0])
        )

    def symbol(self, t: Time, *wavenumbers: Any) -> Array:
        fibre, detuning = self.fibre, -wavenumbers[0]
        if self.tabulated is None:
            _check_betas(betas := value_at(fibre.betas, t, name="betas"))
            beta = _taylor(betas, detuning)
        elif (distances := fibre.betas.distances) is None:
            beta = self.tabulated
        else:
            place, rows = (
                jnp.interp(t, np.array(distances), np.arange(len(distances), dtype=float)),
                self.tabulated,
            )
            k = jnp.minimum(place.astype(int), len(distances) - 2)
            beta = rows[k] + (place - k) * (rows[k + 1] - rows[k])
        beta = _if_physical(beta, fibre.wavelength_nm, fibre.tau1, fibre.tau2)
        if _is_zero(loss := fibre.loss_db_per_m):
            return -beta
        if callable(loss):
            carrier = 2 * np.pi * LIGHT / fibre.wavelength_nm
            wavelengths = 2 * np.pi * LIGHT / jnp.maximum(carrier + detuning, 1e-3 * carrier)
            loss = fitting(
                "loss_db_per_m", value_at(loss, t, wavelengths, name="loss_db_per_m"), detuning.shape
            )
        return -beta - 0.05j * np.log(10) * loss


@jax.jit
def _taylor(betas: Array, detuning: Array) -> Array:
    total = jnp.zeros_like(detuning)
    for n, beta in reversed(list(enumerate(jnp.atleast_1d(betas), 2))):
        total = (total + beta) * detuning / n
    return total * detuning


@jax.jit
def _if_physical(beta: Array, *positives: Array) -> Array:
    return nan_where(~(jnp.stack(positives) > 0).all(), beta)


class Response(AbstractGeneral):
    """N = −γ(1 + τₛΩ)[A·R∗|A|²], the Kerr and Raman effects with the shock.

    `convolve` has the whole response R if the Raman fraction is fixed, and else only its delayed part.
    """

    fibre: Fibre
    convolve: Callable[[Real], Real] | None = None

    def prepare(self, space: Space) -> "Response":
        """The response comes from its transform. Sampled in time, it would need a far finer grid."""
        fibre, detuning = self.fibre, -space.wavenumbers(real=True)[0]
        if _is_zero(fraction := fibre.raman_fraction):
            return self
        if fibre.raman_response is None:
            delayed = _damped_oscillator(fibre.tau1, fibre.tau2, detuning)
        else:
            delayed = fitting(
                "raman_response",
                value_at(fibre.raman_response, detuning, name="raman_response"),
                detuning.shape,
            )
        return Response(
            fibre, space.convolution(_mixed_response(1.0 if callable(fraction) else fraction, delayed))
        )

    def apply(self, psi: Field, t: Time, space: Space) -> Field:
        power = density(psi)
        response = power if self.convolve is None else self.convolve(power)
        if callable(fraction := self.fibre.raman_fraction):
            response = power + _single("raman_fraction", fraction, t).astype(space.dtype) * (response - power)
        return scaled(psi, -_single("gamma", self.fibre.gamma, t).astype(space.dtype) * response)

    def filter(self, t: Time, *wavenumbers: Any) -> Array | None:
        fibre = self.fibre
        time = fibre.wavelength_nm / (2 * np.pi * LIGHT) if fibre.shock_time is None else fibre.shock_time
        return 1 - time * wavenumbers[0] if fibre.shock else None


@jax.jit
def _damped_oscillator(tau1: Array, tau2: Array, detuning: Array) -> Array:
    return (tau1**-2 + tau2**-2) / ((1 / tau2 - 1j * detuning) ** 2 + tau1**-2)


@jax.jit
def _mixed_response(fraction: Any, delayed: Array) -> Array:
    return 1 - fraction + fraction * delayed
