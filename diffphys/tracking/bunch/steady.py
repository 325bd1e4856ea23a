"""The bunch in which radiation damping balances both quantum excitation and intrabeam scattering."""

import functools
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ...core import AbstractResult, Status, first_failure, nan_where, placeholder
from ...core.arguments import require_switch
from ...core.arrays import in_numpy, jacobian, jit, printed_in_numpy, solve, while_loop, without_compiling, xp
from ...core.plots import checked_axes
from ...core.quantities import quantity
from ...core.text import row, table
from ..engine.timing import radiation_rate
from ..lattice.beam import SPEED_OF_LIGHT
from ..lattice.ring import Ring
from ..optics.analysis import solve_each
from ..tracker import Tracker
from .intrabeam import IntrabeamRates, growth, local_rates
from .parameters import BUNCH_ADVICE, Bunch, Sizes, one_number, population
from .sampling import Samples, with_samples

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ITERATIONS = 60
TOLERANCE = 1e-6  # on the last correction to the logarithms; the error after it is about its square


class SteadyBeam(AbstractResult):
    """The bunch with intrabeam scattering. Its length grows in proportion to its energy spread.

    Attributes:
        emittance: (horizontal, vertical), in m.
        energy_spread: The rms of δ.
        bunch_length: The rms length in m.
        growth: εx, εy and σδ over their values at zero current.
        scattering: The rates of that bunch.
    """

    emittance: Float[Array, "2"] = quantity(axes="plane", unit="m")
    energy_spread: Float[Array, ""] = quantity(unit="1")
    bunch_length: Float[Array, ""] = quantity(unit="m")
    growth: Float[Array, "3"] = quantity(axes="mode", unit="1")
    scattering: IntrabeamRates
    status: Int[Array, ""]

    advice: ClassVar = BUNCH_ADVICE | {
        Status.NOT_CONVERGED: "No steady state was found. Otherwise: " + BUNCH_ADVICE[Status.NOT_CONVERGED]
    }

    @property
    def bunch(self) -> dict[str, Array]:
        """As keywords, for `touschek_lifetime(ring, current, aperture, **steady.bunch)`."""
        return {name: getattr(self, name) for name in ("emittance", "energy_spread", "bunch_length")}

    @printed_in_numpy
    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        labels = "horizontal emittance [nm]", "vertical emittance [nm]", "energy spread", "bunch length [mm]"
        steady = np.array([*1e9 * self.emittance, self.energy_spread, 1e3 * self.bunch_length])
        rows = zip(labels, steady / self.growth[[0, 1, 2, 2]], steady, strict=True)
        title = f"Steady beam, with a Coulomb logarithm of {self.scattering.coulomb_log:.4g}"
        return table(
            [title, row("", ("zero current", "steady")), *(row(x, pair, ".5g") for x, *pair in rows)]
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Where along the ring the steady bunch is heated.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        ax = self.scattering.plot(checked_axes(self, ax, (10, 4)))
        ax.set_title(
            "εx, εy and σδ grow by {:.3g}, {:.3g} and {:.3g} %".format(*100 * np.asarray(self.growth) - 100)
        )
        return ax


def steady_beam(
    ring: Ring,
    bunch_current: ArrayLike | None = None,
    tracker: Tracker | None = None,
    *,
    particles: ArrayLike | None = None,
    coulomb_log: ArrayLike | None = None,
    emittance: Any = None,
    energy_spread: ArrayLike | None = None,
    bunch_length: ArrayLike | None = None,
    fixed_ratio: bool = False,
    slices: int | None = None,
) -> SteadyBeam:
    """Solve 2(ε − ε₀)/τ = rate·ε for both emittances and for σδ², with the damping times τ of `twiss`.

    Args:
        ring, bunch_current, tracker, particles, slices: As in `touschek_lifetime`.
        coulomb_log: As in `intrabeam_rates`. The default follows the bunch as it grows.
        emittance, energy_spread, bunch_length: At zero current. They default to those of `equilibrium`.
        fixed_ratio: Keep εy/εx, as when a given εy stands for a coupling that the ring does not have.
    """
    sizes, log = (
        Sizes.requested(emittance, energy_spread, bunch_length),
        one_number("coulomb_log", coulomb_log),
    )
    balance = functools.partial(
        without_compiling(_balance), fixed_ratio=require_switch("fixed_ratio", fixed_ratio)
    )

    def solve_one(ring: Ring, tracker: Tracker) -> SteadyBeam:
        number = population(ring, bunch_current, particles)
        found, status = sizes.completed(ring, tracker)
        return with_samples(
            lambda samples: balance(samples, Bunch(number, found), log, status), ring, tracker, slices
        )

    return solve_each(solve_one, ring, tracker)


def _newton(residual: Any, start: Array) -> tuple[Array, Array]:
    """The root, and the last correction to it."""

    def step(carry: Any) -> Any:
        iteration, u, _ = carry
        slopes, values = jacobian(lambda u: (residual(u),) * 2, u)
        change = solve(slopes, values)
        size = xp.abs(change).max()
        return iteration + 1, u - change / xp.maximum(1, size), size

    first = 0, start, xp.full((), xp.inf)
    return while_loop(lambda x: (x[0] < MAX_ITERATIONS) & (x[2] > TOLERANCE), step, first)[1:]


@functools.partial(jit, static_argnames="fixed_ratio")
def _balance(
    samples: Samples, bunch: Bunch, log: Any, earlier: Int[Array, ""], fixed_ratio: bool
) -> SteadyBeam:
    (_, i2, _, i4, _), beam = samples.integrals, samples.beam
    assert beam.beta is not None
    frequency = beam.beta * SPEED_OF_LIGHT / samples.positions[-1]
    damping = radiation_rate(beam) * frequency * xp.append(i2 - i4, 2 * i2 + i4.sum())  # 2/τ

    def grown(u: Array) -> Bunch:
        """`u` is the logarithm of the growth of εx, εy and σδ²."""
        factors = xp.exp(xp.stack([u[0], u[1], u[2] / 2, u[2] / 2]))
        return bunch._replace(sizes=Sizes(*factors * xp.stack(bunch.sizes)))

    def residual(u: Array) -> Array:
        heating = (samples.weights[0][..., None] * local_rates(samples, grown(u), log)[0]).sum(
            (0, 1)
        ) / damping
        balance = xp.arcsinh(xp.exp(-u) + heating) - np.arcsinh(
            1
        )  # nearly linear in u, if the heating is strong
        return xp.where(np.array([False, fixed_ratio, False]), u[1] - u[0], balance)

    def linear_solve(linear: Any, values: Array) -> Array:
        return solve(jacobian(lambda u: (linear(u), None), values)[0], values)

    if in_numpy():
        u, size = _newton(residual, xp.zeros(3))
    else:
        u, size = lax.custom_root(residual, xp.zeros(3), _newton, linear_solve, has_aux=True)
    failures = {
        Status.INVALID_INPUT: ~bunch.is_valid,
        Status.UNSTABLE: ~(damping > 0).all(),
        Status.NOT_CONVERGED: ~(size <= TOLERANCE),
    }
    steady = grown(u)
    rates, sizes = (
        growth(samples, steady, log, xp.where(earlier != 0, earlier, first_failure(failures))),
        steady.sizes,
    )
    result = SteadyBeam(
        xp.stack(sizes[:2]), *sizes[2:], xp.exp(u * np.array([1, 1, 0.5])), rates, rates.status
    )
    return nan_where(rates.status != 0, result)
