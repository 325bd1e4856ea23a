"""The Touschek lifetime, by the formula of Piwinski (1998), written for coupled modes."""

from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...core import AbstractResult, InputError, Status, as_float, is_traced, nan_where, placeholder
from ...core.arrays import in_numpy, jit, printed_in_numpy, without_compiling, xp
from ...core.plots import checked_axes
from ...core.quantities import quantity
from ...core.text import row, table
from ..apertures.momentum import MomentumAperture
from ..lattice.beam import SPEED_OF_LIGHT
from ..lattice.ring import Ring
from ..optics.analysis import tracker_for
from ..tracker import Tracker
from .parameters import BUNCH_ADVICE, Bunch, Sizes, classical_radius, population
from .sampling import Samples, plot_shares, with_samples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROOTS, WEIGHTS = np.polynomial.legendre.leggauss(32)  # in ln τ
DECAY = 40.0  # the integral ends where its exponential has fallen by so many e-folds


class TouschekLifetime(AbstractResult):
    """The time in which large-angle scattering takes half of a bunch, N(t) = N₀/(1 + t/T).

    Attributes:
        seconds: T.
        particles: N₀.
        emittance, energy_spread, bunch_length: Of the bunch, in m, as δ and in m.
        s: The position of each row along the ring, in m.
        shares: What each element adds to 1/T, in 1/s, through the negative and the positive limit of δ.
        error: An upper estimate of the relative error of the average round the ring.
        is_lower_bound: The tracked aperture reaches the end of its scan somewhere.
    """

    seconds: Float[Array, ""] = quantity(unit="s")
    particles: Float[Array, ""] = quantity(unit="1")
    emittance: Float[Array, "2"] = quantity(axes="plane", unit="m")
    energy_spread: Float[Array, ""] = quantity(unit="1")
    bunch_length: Float[Array, ""] = quantity(unit="m")
    s: Float[Array, " points"] = quantity(axes="point", unit="m")
    shares: Float[Array, "elements 2"] = quantity(axes="element sign", unit="s^-1")
    error: Float[Array, ""] = quantity(unit="1")
    is_lower_bound: Bool[Array, ""]
    status: Int[Array, ""]

    advice: ClassVar = BUNCH_ADVICE | {
        Status.INVALID_INPUT: BUNCH_ADVICE[Status.INVALID_INPUT].replace(
            "Otherwise:",
            "The momentum aperture must be nowhere zero: scan it with a finer resolution. Otherwise:",
        )
    }

    @property
    @without_compiling
    def hours(self) -> Float[Array, ""]:
        """T in hours."""
        return self.seconds / 3600

    @printed_in_numpy
    def __repr__(self) -> str:
        if text := placeholder(self, shows_batches=True):
            return text
        if self.status.ndim:
            spread = "median {:.4g} h, from {:.4g} to {:.4g}".format(*np.quantile(self.hours, [0.5, 0, 1]))
            lines: list[Any] = [f"Touschek lifetime of {self.status.size} machines: {spread}"]
        else:
            lines = [
                f"Touschek lifetime {self.hours:.5g} h, for {self.particles:.4g} particles a bunch",
                row("by δ < 0, by δ > 0 alone [h]", 1 / (7200 * self.shares.sum(0)), ".5g"),
                row("emittances [nm]", 1e9 * self.emittance, ".5g"),
                row("energy spread", [self.energy_spread], ".5g"),
                row("bunch length [mm]", [1e3 * self.bunch_length], ".5g"),
            ]
        note = "  (a lower bound: the aperture reaches the end of its scan)"
        return table(lines + [note] * bool(self.is_lower_bound.any()))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Where along the ring the particles scatter that are lost.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        ax = checked_axes(self, ax, (10, 4))
        plot_shares(ax, self.s, 7200 * np.asarray(self.shares), ["δ < 0", "δ > 0"])
        ax.set(ylabel="local rate of loss [1/h]", title=f"Touschek lifetime {float(self.hours):.4g} h")
        return ax


def touschek_lifetime(
    ring: Ring,
    bunch_current: ArrayLike | None = None,
    aperture: MomentumAperture | Any = None,
    tracker: Tracker | None = None,
    *,
    particles: ArrayLike | None = None,
    emittance: Any = None,
    energy_spread: ArrayLike | None = None,
    bunch_length: ArrayLike | None = None,
    slices: int | None = None,
) -> TouschekLifetime:
    """The lifetime of a Gaussian bunch, averaged over points inside the elements.

    Args:
        ring: One ring, or a stack of them, which adds a first axis to every array of the result.
        bunch_current: Of one bunch, in A. Give this or `particles`.
        aperture: The δ at which particles are lost: one number for both signs, a pair (negative, positive),
            or a `MomentumAperture`, which is interpolated in s. That of a stack goes with its machines.
        tracker: Gives the model, the slicing and `throw`.
        particles: The number in one bunch.
        emittance: (horizontal, vertical) in m. This, either half of it, and the next two default to those
            of `equilibrium`. Without a cavity, they come from `twiss`, and the length must be given.
        energy_spread: The rms of δ.
        bunch_length: The rms length in m.
        slices: Of each element, with seven points in each. By default as many as a concrete ring needs, and
            one for a traced ring.
    """
    tracker, sizes = tracker_for(ring, tracker), Sizes.requested(emittance, energy_spread, bunch_length)
    limits = _limits(aperture)
    machines, apertures = ring.numbers.values.shape[:-1], limits[1].shape[:-2]
    if apertures not in ((), machines):
        raise InputError(f"The aperture is that of {apertures[0]} machines, and the ring is no such stack.")

    def solve(ring: Ring, tracker: Tracker, limits: Any = limits) -> TouschekLifetime:
        number = population(ring, bunch_current, particles)
        found, status = sizes.completed(ring, tracker)
        rest = Bunch(number, found), limits, status
        return with_samples(
            lambda samples: without_compiling(_lifetime)(samples, *rest), ring, tracker, slices
        )

    if machines:
        return tracker.map_over_rings(solve, ring, *[limits] * bool(apertures), one_by_one=True)
    result = solve(ring, tracker)
    return result.check() if tracker.throw else result


def _limits(aperture: Any) -> tuple[Any, Any, Any]:
    """The places, both limits of δ at each, and whether they are all true limits."""
    if isinstance(aperture, MomentumAperture):
        return aperture.check().s, aperture.delta, aperture.limited
    if aperture is None:
        raise InputError("Give the momentum aperture, as aperture=(-0.03, 0.04) or from momentum_aperture.")
    pair: Any = as_float("aperture", aperture)
    if pair.shape not in ((), (2,)):
        raise InputError(f"aperture must be one δ, a pair or a MomentumAperture, not of shape {pair.shape}.")
    pair = pair if is_traced(pair) else np.asarray(pair)
    pair = pair if pair.ndim else pair * np.array([-1, 1])
    if not is_traced(pair) and not -1 < pair[0] < 0 < pair[1] < 1:
        raise InputError(
            f"aperture must be (negative, positive) in δ, such as (-0.03, 0.04), not {aperture}."
        )
    return np.zeros(1), pair[None], np.ones((1, 2), bool)


def _i0e(x: Any) -> Any:
    import scipy.special

    return scipy.special.i0e(x) if in_numpy() else jax.scipy.special.i0e(x)


def _piwinski(least: Array, b1: Array, product: Array) -> Array:
    """F, for the least τ = β²δ² that is lost. `product` is B₁² − B₂²."""
    b2 = xp.sqrt(xp.maximum(b1 * b1 - product, 1e-20 * b1 * b1))
    difference = product / (b1 + b2)
    span = xp.log1p(DECAY / (difference * least))
    tau = least * xp.exp(span * (ROOTS + 1) / 2)
    q = tau / (least * (1 + tau))
    bracket = (2 + 1 / tau) ** 2 * (q - 1) + 1 - 1 / xp.sqrt(q) - (4 + 1 / tau) * xp.log(q) / (2 * tau)
    integrand = bracket * xp.exp(-difference * tau) * _i0e(b2 * tau) * xp.sqrt(tau / (1 + tau)) * tau
    return (xp.sqrt(np.pi * product) * span / 2 * integrand) @ WEIGHTS


@jit
def _lifetime(samples: Samples, bunch: Bunch, limits: Any, earlier: Int[Array, ""]) -> TouschekLifetime:
    (places, delta, limited), sizes, length = limits, bunch.sizes, samples.positions[-1]
    beta, gamma = samples.beam.beta, samples.beam.gamma
    assert beta is not None and gamma is not None
    around, delta = xp.concatenate([places - length, places, places + length]), xp.tile(delta, (3, 1))
    acceptance = xp.stack([xp.interp(samples.s, around, delta[:, sign]) for sign in (0, 1)], axis=-1)

    form = samples.momentum_forms(sizes).sum(-3)
    transverse = form[..., ::2, ::2] - form[..., ::2, 1:2] * form[..., 1:2, ::2] / form[..., 1:2, 1:2]
    b = transverse[..., None, None, :, :] / (beta * gamma) ** 2
    b1, product = (b[..., 0, 0] + b[..., 1, 1]) / 2, b[..., 0, 0] * b[..., 1, 1] - b[..., 0, 1] ** 2
    spot = samples.cross_section(sizes)
    volume = sizes.bunch_length * xp.sqrt(spot[..., 0, 0] * spot[..., 1, 1] - spot[..., 0, 1] ** 2)
    scale = classical_radius(samples.beam) ** 2 * SPEED_OF_LIGHT * bunch.particles / (8 * np.pi * gamma**2)
    local = scale * _piwinski((beta * acceptance[..., None]) ** 2, b1, product) / volume[..., None]

    shares, error = samples.shares(local / 2)
    earlier = xp.where(
        (earlier == 0) & ~(delta * np.array([-1, 1]) > 0).all(), Status.INVALID_INPUT.value, earlier
    )
    status = samples.status_of(earlier, bunch, error)
    rest = xp.stack(sizes[:2]), *sizes[2:], samples.positions, shares, error, ~limited.all(), status
    return nan_where(status != 0, TouschekLifetime(1 / shares.sum(), bunch.particles, *rest))
