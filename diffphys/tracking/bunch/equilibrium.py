"""The beam in which radiation damping and quantum excitation balance (Ohmi, Hirata and Oide 1994)."""

import functools
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...core import AbstractResult, InputError, Status, nan_where, placeholder, require_count
from ...core.arguments import as_key
from ...core.arrays import NumPyBudget, jit, printed_in_numpy, solve, without_compiling, xp
from ...core.plots import checked_axes
from ...core.quantities import Labels, quantity
from ...core.text import row, table
from ..lattice.layout import Layout
from ..lattice.ring import Ring
from ..maps.steps import Scheme
from ..optics.analysis import numpy_or_compiled, solve_each, tracker_for
from ..optics.rows import rows_at
from ..optics.symplectic import product
from ..optics.synchrotron import SynchrotronMotion, motion_and_modes
from ..particles import COORDINATES, Particles
from ..tracker import Tracker
from .emission import diffusion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BUDGET = NumPyBudget(seconds=20.0)
WEAKEST_DAMPING = 1e-11  # a turn: below it, the rounding of the one-turn matrix decides the emittances


class Envelope(NamedTuple):
    """Rows of an `Equilibrium`."""

    s: Float[Array, "..."]
    size: Float[Array, "... 2"]
    divergence: Float[Array, "... 2"]
    orbit: Float[Array, "... 6"]
    covariance: Float[Array, "... 6 6"]


class Equilibrium(AbstractResult):
    """The Gaussian beam at zero current, with coupling. Coordinates are (x, px, y, py, δ, path).

    Attributes:
        emittance: Of the horizontal, the vertical and the longitudinal mode, in m.
        damping_times: Of the amplitudes of those modes, in s.
        s: The position of each row along the ring, in m.
        orbit: The centre of the beam at the start and at the exit of each element.
        covariance: Its second moments there.
        layout: The ring's elements, without their values.
    """

    emittance: Float[Array, "3"] = quantity(axes="mode", unit="m")
    damping_times: Float[Array, "3"] = quantity(axes="mode", unit="s")
    s: Float[Array, " points"] = quantity(axes="point", unit="m")
    orbit: Float[Array, "points 6"] = quantity(axes="point coordinate", unit="m, 1, m, 1, 1, m")
    covariance: Float[Array, "points 6 6"] = quantity(axes="point coordinate coordinate")
    status: Int[Array, ""]
    layout: Layout = eqx.field(static=True)

    advice: ClassVar = {
        **SynchrotronMotion.advice,
        Status.UNSTABLE: (
            "There is no equilibrium: the closed orbit is unstable, or radiation does not damp one of the "
            "modes. Look at the tunes and the partition numbers of synchrotron_motion."
        ),
    }

    @property
    @without_compiling
    def energy_spread(self) -> Float[Array, ""]:
        """The rms of δ at the start."""
        return _root(self.covariance[..., 0, 4, 4])

    @property
    @without_compiling
    def bunch_length(self) -> Float[Array, ""]:
        """The rms length at the start, in m."""
        return _root(self.covariance[..., 0, 5, 5])

    @property
    @without_compiling
    def size(self) -> Float[Array, "points 2"]:
        """The rms of x and of y, in m."""
        return _root(self.covariance[..., [0, 2], [0, 2]])

    @property
    @without_compiling
    def divergence(self) -> Float[Array, "points 2"]:
        """The rms of px and of py."""
        return _root(self.covariance[..., [1, 3], [1, 3]])

    @property
    @without_compiling
    def projected_emittance(self) -> Float[Array, "points 2"]:
        """The rms areas in (x, px) and in (y, py) at a fixed δ and path, in m. Coupling makes them vary."""
        mixed, longitudinal = self.covariance[..., :4, 4:], self.covariance[..., 4:, 4:]
        betatron = self.covariance[..., :4, :4] - mixed @ xp.linalg.inv(longitudinal) @ mixed.mT
        q, p = [0, 2], [1, 3]
        return _root(betatron[..., q, q] * betatron[..., p, p] - betatron[..., q, p] ** 2)

    def at(self, place: Any) -> Envelope:
        """`s`, `size`, `divergence`, `orbit` and `covariance` at the exit of an element.

        Args:
            place: As for `Optics.at`.
        """
        columns = Envelope(self.s, self.size, self.divergence, self.orbit, self.covariance)
        return rows_at(columns, self.layout, place)

    def particles(self, count: int, key: Any = 0) -> Particles:
        """A bunch drawn from this beam, at the start of the ring.

        Args:
            count: The number of particles.
            key: A JAX random key, or an integer to make one from.
        """
        if self.check().status.ndim:
            raise InputError("This is the equilibrium of a stack of rings: draw from it with jax.vmap.")
        return gaussian_bunch(self.orbit[0], _factor(self.covariance[0]), count, key)

    def saved_labels(self) -> Labels:
        """The names of the rows and the coordinates, for files."""
        return {"name": ("point", ("#start", *self.layout.names)), "coordinate": ("coordinate", COORDINATES)}

    @printed_in_numpy
    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        rows = {
            "emittances [nm]": 1e9 * self.emittance[:2],
            "energy spread": [self.energy_spread],
            "bunch length [mm]": [1e3 * self.bunch_length],
            "size at the start [µm]": 1e6 * self.size[0],
            "largest size [µm]": 1e6 * self.size.max(0),
            "damping times [ms]": 1e3 * self.damping_times,
        }
        return table(["Equilibrium beam at zero current", *(row(*pair, ".6g") for pair in rows.items())])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The beam sizes along the ring.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        ax = checked_axes(self, ax, (10, 4))
        ax.plot(self.s, 1e6 * np.asarray(self.size), label=[r"$\sigma_x$", r"$\sigma_y$"], linewidth=1)
        title = "ε = {:.4g}, {:.4g} nm".format(*1e9 * np.asarray(self.emittance)[:2])
        ax.set(xlabel="s [m]", ylabel="rms size [µm]", title=title)
        ax.legend()
        return ax


def _root(variance: Array) -> Array:
    """Zero with a derivative of zero where there is no spread, as in y for a flat ring."""
    return xp.sqrt(xp.where(variance <= 0, 1.0, variance)) * ~(variance <= 0)


@without_compiling
def _factor(covariance: Float[Array, "6 6"]) -> Float[Array, "6 6"]:
    """Cholesky's factor. A mode without emittance makes the matrix singular, hence the small addition."""
    return xp.linalg.cholesky(covariance + xp.diag(1e-10 * xp.abs(xp.diag(covariance)) + 1e-40))


def gaussian_bunch(
    centre: Float[Array, " n"], factor: Float[Array, "n n"], count: int, key: Any
) -> Particles:
    """Particles with the covariance `factor @ factor.T` in their first n coordinates."""
    draws = jax.random.normal(as_key(key), (require_count("count", count, 1), 6))[:, : len(centre)]
    return Particles(*(centre + draws @ jnp.asarray(factor).T).T)


def radiating(ring: Ring, tracker: Tracker | None) -> Tracker:
    """The tracker's model, with cavities and radiation and without walls."""
    return tracker_for(ring, tracker).with_options(cavities=True, radiation=True, apertures=False)


def equilibrium(ring: Ring, tracker: Tracker | None = None) -> Equilibrium:
    """The covariance that one turn leaves as it is: Σ = M Σ Mᵀ + B, about the radiating closed orbit.

    Args:
        ring: With a cavity and a beam energy. A stack of rings adds a first axis to every array.
        tracker: Gives the model, the slicing and `throw`. Cavities and radiation are always on.
    """

    def solve_one(ring: Ring, tracker: Tracker) -> Equilibrium:
        return numpy_or_compiled(BUDGET, _solve, ring, scheme=tracker.scheme_for(ring, everywhere=True))

    return solve_each(solve_one, ring, radiating(ring, tracker))


def _carried(matrix: Float[Array, "... 6 6"], covariance: Float[Array, "... 6 6"]) -> Float[Array, "... 6 6"]:
    return product(product(matrix, covariance), matrix.mT)


@functools.partial(jit, static_argnames="scheme")
def _solve(ring: Ring, scheme: Scheme) -> Equilibrium:
    motion, passage, basis = motion_and_modes(ring, scheme)
    is_damped = (motion.damping_rates > WEAKEST_DAMPING * motion.revolution_frequency).all()
    status = xp.where((motion.status == 0) & ~is_damped, Status.UNSTABLE.value, motion.status)
    added, transfer = diffusion(ring, scheme, passage), passage.transfer[passage.rows]
    turn = transfer[-1]
    start = solve(xp.eye(36) - xp.kron(turn, turn), _carried(turn, added[-1]).ravel()).reshape(6, 6)
    start = (start + start.T) / 2
    emittance = xp.diag(_carried(solve(basis, xp.eye(6)), start)).reshape(3, 2).mean(1)
    covariance = _carried(transfer, start + added)
    result = Equilibrium(
        emittance, 1 / motion.damping_rates, motion.s, motion.orbit, covariance, status, ring.layout
    )
    return nan_where(status != 0, result)
