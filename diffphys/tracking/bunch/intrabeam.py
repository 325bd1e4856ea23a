"""Growth by intrabeam scattering, after Bjorken and Mtingwa (1983), written for coupled modes."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ...core import AbstractResult, nan_where, placeholder
from ...core.arrays import jit, printed_in_numpy, without_compiling, xp
from ...core.plots import checked_axes
from ...core.quantities import quantity
from ...core.text import row, table
from ..lattice.beam import HBAR_C, SPEED_OF_LIGHT
from ..lattice.ring import Ring
from ..optics.analysis import solve_each
from ..tracker import Tracker
from .parameters import BUNCH_ADVICE, Bunch, Sizes, classical_radius, one_number, population
from .sampling import Samples, plot_shares, with_samples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POINTS, BELOW, ABOVE = 48, 10.0, 8.0  # of the trapezoid rule in ln λ, and its reach beyond the eigenvalues


class IntrabeamRates(AbstractResult):
    """How fast small-angle scattering makes a bunch grow. Triples are for εx, εy and σδ².

    Attributes:
        rates: d ln ε/dt and d ln σδ²/dt, in 1/s. The amplitudes grow half as fast.
        coulomb_log: The Coulomb logarithm, to which the rates are proportional.
        s: The position of each row along the ring, in m.
        shares: What each element adds to the rates.
        error: An upper estimate of the relative error of the average round the ring.
    """

    rates: Float[Array, "3"] = quantity(axes="mode", unit="s^-1")
    coulomb_log: Float[Array, ""] = quantity(unit="1")
    s: Float[Array, " points"] = quantity(axes="point", unit="m")
    shares: Float[Array, "elements 3"] = quantity(axes="element mode", unit="s^-1")
    error: Float[Array, ""] = quantity(unit="1")
    status: Int[Array, ""]

    advice: ClassVar = BUNCH_ADVICE

    @printed_in_numpy
    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        title = f"Intrabeam scattering, with a Coulomb logarithm of {self.coulomb_log:.4g}"
        rates, times = row("rates [1/s]", self.rates, ".5g"), row("times [s]", 1 / self.rates, ".5g")
        return table([title, row("", ("εx", "εy", "σδ²")), rates, times])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The local rates along the ring.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        ax = checked_axes(self, ax, (10, 4))
        plot_shares(ax, self.s, self.shares, [r"$\epsilon_x$", r"$\epsilon_y$", r"$\sigma_\delta^2$"])
        ax.set(ylabel="local rate of growth [1/s]", title="Intrabeam scattering")
        return ax


def intrabeam_rates(
    ring: Ring,
    particles: ArrayLike | None = None,
    tracker: Tracker | None = None,
    *,
    bunch_current: ArrayLike | None = None,
    coulomb_log: ArrayLike | None = None,
    emittance: Any = None,
    energy_spread: ArrayLike | None = None,
    bunch_length: ArrayLike | None = None,
    slices: int | None = None,
) -> IntrabeamRates:
    """The growth rates of a Gaussian bunch, averaged over points inside the elements.

    Args:
        ring: One ring, or a stack of them, which adds a first axis to every array of the result.
        particles: The number in one bunch. Give this or `bunch_current`, in A.
        coulomb_log: By default that of MAD-X, which counts the rare large kicks too. For the core of a bunch
            that radiation damps, pass a smaller one.
        tracker, bunch_current, emittance, energy_spread, bunch_length, slices: As in `touschek_lifetime`.
    """
    sizes, log = (
        Sizes.requested(emittance, energy_spread, bunch_length),
        one_number("coulomb_log", coulomb_log),
    )

    def solve(ring: Ring, tracker: Tracker) -> IntrabeamRates:
        number = population(ring, bunch_current, particles)
        found, status = sizes.completed(ring, tracker)
        rest = Bunch(number, found), log, status
        return with_samples(lambda samples: without_compiling(growth)(samples, *rest), ring, tracker, slices)

    return solve_each(solve, ring, tracker)


def coulomb_logarithm(samples: Samples, bunch: Bunch) -> Float[Array, ""]:
    """From the closest approach, classical or quantum, to the horizontal size or the Debye length."""
    beam, (ex, ey, spread, length), weights = samples.beam, bunch.sizes, samples.weights[0][..., None]
    assert beam.gamma is not None
    beta = (weights * (samples.basis[..., ::2, :] ** 2).sum(-1)).sum((0, 1))
    dispersion = (weights * samples.dispersion[..., ::2]).sum((0, 1))
    size = xp.sqrt(xp.stack([ex, ey]) * beta + (spread * dispersion) ** 2)
    temperature, radius = (beam.gamma**2 - 1) * ex / beta[0], classical_radius(beam)  # kT/mc²
    density = bunch.particles / (8 * np.pi**1.5 * size.prod() * length)
    debye = xp.sqrt(temperature / (4 * np.pi * density * radius))
    closest = xp.maximum(radius / temperature, HBAR_C / (2 * beam.mass * xp.sqrt(temperature)))
    return xp.log(xp.minimum(size[0], debye) / closest)


def _integrals(forms: Float[Array, "... mode 3 3"]) -> Float[Array, "... mode"]:
    """∫dλ √λ [tr Lᵢ tr (L + λ)⁻¹ − 3 tr Lᵢ(L + λ)⁻¹]/√det(L + λ), where L = ΣLᵢ.

    The invariants of L make the integrand √λ (aλ + b)/det^(3/2), so no eigenvalues are needed.
    """
    total, one, two = forms.sum(-3, keepdims=True), np.array([1, 2, 0]), np.array([2, 0, 1])

    def minor(rows: Any, columns: Any) -> Array:
        return total[..., rows[:, None], columns]

    adjugate = minor(one, one) * minor(two, two) - minor(one, two) * minor(two, one)
    e1, e2, own = (xp.trace(x, axis1=-2, axis2=-1) for x in (total, adjugate, forms))
    e3 = (total[..., 0, :] * adjugate[..., 0, :]).sum(-1)
    a, b = 3 * (forms * total).sum((-2, -1)) - e1 * own, e2 * own - 3 * (forms * adjugate).sum((-2, -1))
    first = xp.log(e3 / e2) - BELOW
    step = (xp.log(e1) + ABOVE - first) / (POINTS - 1)
    lam = xp.exp(first + step * np.arange(POINTS))
    ratio = lam / (((lam + e1) * lam + e2) * lam + e3)
    kernel = step * ratio * xp.sqrt(ratio)
    return a * (lam * kernel).sum(-1, keepdims=True) + b * kernel.sum(-1, keepdims=True)


def local_rates(samples: Samples, bunch: Bunch, log: Any) -> tuple[Float[Array, "intervals nodes 3"], Array]:
    """The rates at each node, and the Coulomb logarithm, which is computed if `log` is None."""
    beta, gamma, log = (
        samples.beam.beta,
        samples.beam.gamma,
        coulomb_logarithm(samples, bunch) if log is None else log,
    )
    assert beta is not None and gamma is not None
    boost = xp.stack([xp.ones_like(gamma), gamma, xp.ones_like(gamma)])
    strength = classical_radius(samples.beam) ** 2 * SPEED_OF_LIGHT * bunch.particles * log
    scale = strength / (8 * np.pi * beta**3 * gamma**4 * xp.stack(bunch.sizes).prod())
    return scale * _integrals(samples.momentum_forms(bunch.sizes) * boost * boost[:, None]), log


@jit
def growth(samples: Samples, bunch: Bunch, log: Any, earlier: Int[Array, ""]) -> IntrabeamRates:
    """The rates of a bunch, unless an `earlier` solve has failed."""
    local, log = local_rates(samples, bunch, log)
    shares, error = samples.shares(local)
    status = samples.status_of(
        earlier, bunch._replace(particles=xp.where(log > 0, bunch.particles, 0)), error
    )
    return nan_where(
        status != 0, IntrabeamRates(shares.sum(0), log, samples.positions, shares, error, status)
    )
