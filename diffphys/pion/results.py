"""The width of a pion, and the rates and cross-sections behind it."""

from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ..core import AbstractResult, Status, as_float, nan_where, quantity
from ..core.plots import axes, checked_axes
from .collisions import spectral_weight
from .mean_field import MeanField, summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ADVICE = {
    Status.INVALID_INPUT: (
        "The input is outside the model's range: its parameters and any width, momentum or squared mass "
        "must be positive, and the temperature above zero and below an NJL model's "
        "dissociation_temperature()."
    ),
    Status.NOT_FINITE: "The amplitude is NaN or infinite somewhere. It is needed off shell, from s = M² up.",
    Status.NOT_CONVERGED: "The width did not converge. The squared amplitude must be positive.",
    Status.UNRESOLVED: "The estimated error of the integral is above max_error: raise points.",
}


class Damping(AbstractResult):
    """The width of a pion at rest in a pion gas, in MeV.

    Attributes:
        width: Γ, the rate at which its occupation number relaxes. It solves Γ = R(Γ).
        narrow_width: R(0), the same rate among pions of no width.
        error: An estimate of the relative error of `width` from the quadrature.
        mean_field: The masses and couplings at this temperature.
        residual: |R(Γ)/Γ − 1|.
        iterations: Of the secant method.
        status: A `diffphys.Status`. Each attribute has the shape of the temperature.
    """

    width: Float[Array, ""] = quantity(unit="MeV")
    narrow_width: Float[Array, ""] = quantity(unit="MeV")
    mean_field: MeanField
    error: Float[Array, ""] = quantity(unit="1")
    residual: Float[Array, ""] = quantity(unit="1")
    iterations: Int[Array, ""]
    status: Int[Array, ""]

    advice: ClassVar = _ADVICE

    @property
    def temperature(self) -> Float[Array, ""]:
        """T in MeV."""
        return self.mean_field.temperature

    def spectral_function(self, mass_sq: ArrayLike) -> Float[Array, "..."]:
        """A(s) in MeV⁻²: a Breit-Wigner curve of unit area from 0 to 4m². A batch's axes come first.

        Args:
            mass_sq: s in MeV², a number or an array.
        """
        s = as_float("mass_sq", mass_sq)
        field, width = jax.tree.map(
            lambda x: x.reshape(x.shape + (1,) * s.ndim), (self.mean_field, self.width)
        )
        inside = (s >= 0) & (s <= 4 * field.constituent_mass**2)
        weight = inside * spectral_weight(field, width, s - field.pion_mass**2)
        return nan_where(jnp.isnan(s) | jnp.isnan(width), weight)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The spectral function, or for a batch the width against the temperature.

        A batch gives one curve along its last axis, in which members that failed leave gaps.

        Args:
            ax: Where to draw. By default, in a new figure.
        """
        if self.status.ndim:
            ax, curves = axes(ax), (self.temperature, self.width, self.narrow_width)
            temperature, width, narrow = (np.reshape(x, (-1, self.status.shape[-1])).T for x in curves)
            ax.semilogy(temperature, width, marker=".")[0].set_label("self-consistent")
            ax.semilogy(temperature, narrow, "--")[0].set_label("among narrow pions")
            ax.set(xlabel="temperature (MeV)", ylabel="width (MeV)")
        else:
            ax, top = checked_axes(self, ax), 2 * float(self.mean_field.constituent_mass)
            near = float(self.mean_field.pion_mass) + float(self.width) * np.sinh(np.linspace(-6, 6, 201)) / 2
            mass = np.union1d(np.linspace(0, top, 300, endpoint=False), near[(near > 0) & (near < top)])
            ax.semilogy(mass, self.spectral_function(mass**2), label=f"T = {float(self.temperature):g} MeV")
            ax.set(xlabel=r"$\sqrt{s}$ (MeV)", ylabel=r"$A(s)$ (MeV$^{-2}$)")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        return summary(
            self,
            "temperature {} MeV, pion mass {} MeV\nwidth {} MeV, and {} MeV among narrow pions\nerror {:.0e}",
            *(self.temperature, self.mean_field.pion_mass, self.width, self.narrow_width, self.error),
        )


class _Collisions(AbstractResult):
    direct: Float[Array, ""]
    inverse: Float[Array, ""]
    error: Float[Array, ""] = quantity(unit="1")
    status: Int[Array, ""]

    advice: ClassVar = _ADVICE


class Rates(_Collisions):
    """The rates of 1 + 2 → 3 + 4 and back, in MeV, and an estimate of their relative `error`.

    Attributes:
        net: R, their difference, which by detailed balance is (1 − exp(−M/T)) times the direct rate.
    """

    direct: Float[Array, ""] = quantity(unit="MeV")
    inverse: Float[Array, ""] = quantity(unit="MeV")
    net: Float[Array, ""] = quantity(unit="MeV")

    def __repr__(self) -> str:
        lines = "direct {}, inverse {}, net {} MeV\nerror {:.0e}"
        return summary(self, lines, self.direct, self.inverse, self.net, self.error)


class CrossSections(_Collisions):
    """The cross-sections of 1 + 2 → 3 + 4 and back, in MeV⁻², and an estimate of their relative `error`.

    `direct` is weighted with (1 + n₃)(1 + n₄), and `inverse` with n₃n₄.
    """

    direct: Float[Array, ""] = quantity(unit="MeV^-2")
    inverse: Float[Array, ""] = quantity(unit="MeV^-2")

    def __repr__(self) -> str:
        return summary(
            self, "direct {}, inverse {} MeV⁻²\nerror {:.0e}", self.direct, self.inverse, self.error
        )
