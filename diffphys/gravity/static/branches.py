"""All the stable stars of an equation of state, interpolated between a few that are solved coarsely.

No search is involved, so a likelihood and its gradient cost one short integration of a batch. The stars lie
in three stretches of s = √Hc, which end on the largest jumps in density, where the curve has cusps.
"""

import functools
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...core import (
    AbstractResult,
    InputError,
    Status,
    as_float,
    first_failure,
    nan_where,
    placeholder,
    quantity,
)
from ...core.arguments import require_between, require_count, require_switch
from ...core.devices.backends import on_host
from ...core.plots import checked_axes
from .. import units
from ..abstract_star import OUT_OF_RANGE
from ..eos.barotrope import Barotrope, interval_among_few
from ..eos.base import AbstractEOS, require_eos
from . import structure
from .sequences import largest_jumps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOWEST = 0.05  # Hc for each M☉ of the lightest star; one with less would be over 15 km, even if uniform
_DEEPEST, _DEEPEST_CAUSAL = 1.5, 1.0  # Hc; the most compact causal star has 0.81
_DILUTE = 0.15  # M/(R·Hc), below which a star is a small core within a white dwarf
_FINER = 8  # interpolated intervals in one between solved stars
_SHORTEST = 1e-3  # M☉: a branch that spans less may be an error of interpolation
_MOST_RUNS = 8  # of rising mass, counting those that interpolation adds at a flat stretch
_MAX_ERROR = 5e-3


class Branches(AbstractResult):
    """The static stars of one equation of state along a fine curve, and which of them are stable.

    Attributes:
        central_log_enthalpy: Hc, which rises along the curve.
        mass, radius, love_number: M, R and k₂ there, in units of G = c = M☉ = 1.
        branch: For each interval of the curve the number of its stable branch, from 0 for the least dense.
            It is −1 if the stars are unstable or too light.
        mass_ranges: The least and the largest mass of each branch, which are equal if it does not exist.
        peaked: Whether the last branch ends at a maximum of the mass, and not where the matter or causality
            does.
        cut_by_causality: Whether it ends where sound gets as fast as light.
        error: An estimate of the relative error of masses and radii.
    """

    central_log_enthalpy: Float[Array, " stars"] = quantity(axes="star", unit="1")
    mass: Float[Array, " stars"] = quantity(axes="star", unit="Msun")
    radius: Float[Array, " stars"] = quantity(axes="star", unit="Msun")
    love_number: Float[Array, " stars"] = quantity(axes="star", unit="1")
    branch: Int[Array, " intervals"] = quantity(axes="interval")
    mass_ranges: Float[Array, "branches 2"] = quantity(axes="branch end", unit="Msun")
    peaked: Bool[Array, ""]
    cut_by_causality: Bool[Array, ""]
    error: Float[Array, ""] = quantity(unit="1")
    status: Int[Array, ""]

    advice: ClassVar = {
        Status.INVALID_INPUT: OUT_OF_RANGE,
        Status.UNSTABLE: "There is no stable star above the mass `lightest`.",
        Status.UNRESOLVED: (
            "The curve is not resolved: raise stars, steps or branches. The radius at the mass `lightest` "
            "must be a neutron star's."
        ),
    }

    @property
    def max_mass(self) -> Float[Array, ""]:
        """The largest mass of any branch."""
        return self.mass_ranges[..., 1].max(-1)

    @property
    def mass_span(self) -> Float[Array, ""]:
        """The sum of the branches' ranges of mass."""
        return (self.mass_ranges[..., 1] - self.mass_ranges[..., 0]).sum(-1)

    def radius_km(self, mass: ArrayLike, branch: int = 0) -> Float[Array, "..."]:
        """The radius at some masses, or NaN where the branch has no such star.

        Args:
            mass: In M☉, of any shape.
            branch: 0 for the least dense, 1 for their twins, and so on.
        """
        return self._at(mass, branch)[0] / units.KM

    def tidal_deformability(self, mass: ArrayLike, branch: int = 0) -> Float[Array, "..."]:
        """Λ at some masses, or NaN where the branch has no such star.

        Args:
            mass, branch: As for `radius_km`.
        """
        return self._at(mass, branch)[1]

    def along(self, branch: ArrayLike, mass: Array) -> tuple[Array, Array]:
        """R and Λ, unchecked. They are finite whatever the mass, so that a sum can give them no weight.

        Args:
            branch: One number, which may be traced.
            mass: In M☉, of any shape.
        """
        own = self.branch == branch
        table = jnp.stack([self.mass, self.radius, self.love_number], axis=-1)
        table = jnp.where(own.any(), table, np.array([1.0, 8.0, 0.1]))
        # The quadratic B-spline of the stars has no kinks. Around each, it spans half of both intervals.
        rises = jnp.pad(jnp.diff(table, axis=0), [(1, 1), (0, 0)])
        arcs = jnp.stack([table - rises[:-1] / 2, rises[:-1], rises[1:]], axis=-1)
        outside = jnp.where(np.arange(own.size) < jnp.argmax(own), -np.inf, np.inf)
        i = interval_among_few(jnp.where(own, lax.stop_gradient(arcs[1:, 0, 0]), outside), mass)
        start, before, after = jnp.moveaxis(arcs[i], (-1, -2), (0, 1))
        t = _rising_root(before[0], after[0], mass - start[0])
        radius, love = (start[k] + t * (before[k] + t / 2 * (after[k] - before[k])) for k in (1, 2))
        return radius, 2 / 3 * love * (radius / mass) ** 5

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Mass against radius, with the unstable stretches between branches dotted.

        Args:
            ax: Where to draw. The default is a new figure.
        """
        ax, branch = checked_axes(self, ax), np.asarray(self.branch)
        curve, stable = np.array([self.radius / units.KM, self.mass]), np.flatnonzero(branch >= 0)
        (line,) = ax.plot(*curve[:, stable[0] : stable[-1] + 2], ":")
        for number in range(branch.max() + 1):
            own = np.flatnonzero(branch == number)
            ax.plot(*curve[:, own[0] : own[-1] + 2], color=line.get_color())
        ax.set(xlabel="radius (km)", ylabel=r"mass ($M_\odot$)")
        return ax

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        ranges = (f"{low:.4f} to {high:.4f} M☉" for low, high in np.asarray(self.mass_ranges) if high > low)
        cause = "sound gets as fast as light" if self.cut_by_causality else "the equation of state does"
        end = "at a maximum of the mass" if self.peaked else f"where {cause}"
        return f"Branches of stable stars: {', '.join(ranges)}\n  ends {end}, error {float(self.error):.0e}"

    def _at(self, mass: ArrayLike, branch: int) -> tuple[Array, Array]:
        if self.status.ndim:
            raise InputError("This takes the branches of one equation of state, not a batch: use jax.vmap.")
        return _at(
            self, as_float("mass", mass), require_count("branch", branch, 0, len(self.mass_ranges) - 1)
        )


def _rising_root(before: Array, after: Array, gain: Array) -> Array:
    """The t in [0, 1] at which a parabola, of these slopes at 0 and 1, has gained so much on its way up."""
    square = before**2 + 2 * (after - before) * gain
    root = jnp.sqrt(jnp.where(square > 1e-30, square, 1e-30))
    top = jnp.where(before > 0, 2 * gain, root - before)
    bottom = jnp.where(before > 0, root + before, after - before)
    return jnp.clip(top / jnp.where(bottom > 0, bottom, 1), 0, 1)


@jax.jit
def _at(family: Branches, mass: Array, branch: int) -> tuple[Array, Array]:
    low, high = family.mass_ranges[branch]
    return nan_where(~((mass >= low) & (mass <= high) & (high > low)), family.along(branch, mass))


def stable_branches(
    eos: AbstractEOS,
    *,
    lightest: float = 1.0,
    causal: bool = False,
    branches: int = 3,
    stars: int = 48,
    steps: int = 32,
    throw: bool = True,
) -> Branches:
    """Every branch of stable neutron stars, also beyond the heaviest, quickly and to about 1e-4.

    Args:
        eos: The equation of state.
        lightest: The least mass of interest, in M☉.
        causal: Whether the stars end at the first in which sound is as fast as light.
        branches: The most that there may be. Each phase transition can add one.
        stars: How many are solved. The rest are interpolated.
        steps: For each of those. One more ends on each kink of the matter.
        throw: Whether a failure with concrete values raises `SolverError`.
    """
    require_eos(eos, for_stars=True)
    options = require_switch("causal", causal), *checked_options(lightest, branches, stars, steps)
    found = on_host(lambda eos: _solve(eos, *options), eos)
    return found.check() if throw else found


def checked_options(lightest: Any, branches: Any, stars: Any, steps: Any) -> tuple[float, int, int, int]:
    return (
        require_between("lightest", lightest, 0.2, 3),
        require_count("branches", branches, 1, _MOST_RUNS),
        require_count("stars", stars, 18, 3000),
        require_count("steps", steps, 28, 2000),
    )


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4, 5))
def _solve(eos: AbstractEOS, causal: bool, lightest: float, count: int, stars: int, steps: int) -> Branches:
    matter, intervals = eos.barotrope(), -(-stars // 3)
    lowest = jnp.maximum(_LOWEST * lightest, matter.search_range[0])
    known = jnp.minimum(matter.search_range[1], _DEEPEST_CAUSAL if causal else _DEEPEST)
    limit = matter._replace(search_range=(lowest, known)).causal_limit(rough=True) if causal else np.inf
    highest = jnp.maximum(jnp.minimum(known, limit), 1.01 * lowest)
    ends, cusps = _stretches(matter, lowest, highest)

    def levels(per_stretch: int) -> Array:
        t = np.linspace(0, 1, per_stretch + 1)[1:]
        roots = ends[:-1, None] + jnp.diff(ends)[:, None] * jnp.where(cusps[:, None], t**2, t)
        return jnp.append(ends[0], roots) ** 2 * (1 - 1e-9)  # a star on a jump has none of the denser phase

    mass, radius, love, imbalance = jax.vmap(lambda h: structure.sketch(matter, h, steps))(levels(intervals))
    solved = jnp.stack([mass, mass / radius, love])  # unlike R, M/R stays smooth towards the lightest stars
    # So few steps miss the envelope of a dilute star, whose numbers must not spoil its neighbours'.
    solved = jnp.where(solved[1] < _DILUTE * levels(intervals), np.array([[0.05], [0.0], [0.0]]), solved)
    (mass, compactness, love), rough = (solved @ _interpolation(intervals, order) for order in (6, 4))
    central = levels(intervals * _FINER)
    compactness = jnp.maximum(compactness, 1e-6)
    branch, ranges, left_out = find_branches(central, mass, compactness, lightest, count)

    doubts = jnp.abs(rough[:2] / jnp.stack([mass, compactness]) - 1).max(0) / 2
    doubts += 3 * jnp.repeat(imbalance, _FINER)[_FINER - 1 :]
    error = lax.stop_gradient(jnp.where(branch >= 0, doubts[1:], 0).max())
    starts_too_heavy = (branch[0] >= 0) & (mass[0] > lightest)
    status = first_failure(
        {
            Status.INVALID_INPUT: ~matter.makes_star(lowest),
            Status.UNRESOLVED: ~(error <= _MAX_ERROR)
            | ~jnp.isfinite(solved).all()
            | starts_too_heavy
            | left_out,
            Status.UNSTABLE: (branch < 0).all() | (limit < lowest),
        }
    )
    central, mass, radius, love, ranges = nan_where(
        status != 0, (central, mass, mass / compactness, love, ranges)
    )
    peaked = branch[-1] < 0
    return Branches(
        central, mass, radius, love, branch, ranges, peaked, ~peaked & (limit <= known), error, status
    )


def _stretches(matter: Barotrope, lowest: Array, highest: Array) -> tuple[Array, Array]:
    """The four values of s that bound them, and whether each starts on a jump."""
    low, high = jnp.sqrt(lowest), jnp.sqrt(highest)
    jumps, found = largest_jumps(matter, lowest, highest)
    first, second = jnp.sqrt(jnp.pad(jumps, (0, 2 - jumps.size), constant_values=1))
    found = jnp.pad(found, (0, 2 - found.size))
    first = jnp.where(found[0], first, (2 * low + high) / 3)
    second = jnp.where(found[1], second, (first + jnp.where(2 * first < low + high, high, low)) / 2)
    order = jnp.argsort(inner := jnp.stack([first, second]))
    return jnp.concatenate([low[None], inner[order], high[None]]), jnp.append(False, found[order])


@functools.cache
def _interpolation(intervals: int, order: int) -> Float[np.ndarray, "solved fine"]:
    """Lagrange's weights on the `order` nearest stars of the same stretch."""
    weights = np.zeros((3 * intervals + 1, 3 * intervals * _FINER + 1))
    for point in range(weights.shape[1]):
        stretch = min(point // (intervals * _FINER), 2) * intervals
        first = np.clip(point // _FINER - order // 2 + 1, stretch, stretch + intervals + 1 - order)
        powers = np.vander(np.arange(order), increasing=True).T
        weights[first : first + order, point] = np.linalg.solve(
            powers, (point / _FINER - first) ** np.arange(order)
        )
    return weights


def find_branches(
    central: Array, mass: Array, compactness: Array, lightest: ArrayLike, count: int
) -> tuple[Array, Array, Array]:
    """`branch` and `mass_ranges` of a curve, and whether it has more than `count` branches.

    Stars are stable where their mass rises, until the curve spirals: at a deep minimum of the mass with a
    growing radius, a second mode turns unstable (Bardeen, Thorne and Meltzer 1966).
    """
    dense = compactness > _DILUTE * central
    rises, grows = (jnp.diff(mass) > 0) & dense[1:] & dense[:-1], jnp.diff(mass / compactness) > 0
    fallen = mass[:-1] < 0.98 * lax.cummax(lax.stop_gradient(jnp.where(dense, mass, 0)))[:-1]
    spirals = jnp.cumsum(_starts(rises) & grows & fallen) > 0
    stable = rises & ~spirals & (mass[1:] > lightest)

    runs = stable & (jnp.cumsum(_starts(stable)) - 1 == np.arange(_MOST_RUNS)[:, None])
    mass = _with_smooth_turns(mass)
    lows = jnp.maximum(mass[jnp.argmax(runs, axis=1)], lightest)
    highs = mass[::-1][jnp.argmax(runs[:, ::-1], axis=1)]
    spans = jnp.where(runs.any(1) & (highs - lows > _SHORTEST), lax.stop_gradient(highs - lows), 0)
    runs, kept = runs & (spans > 0)[:, None], lax.top_k(spans, count)[1]
    kept = kept[jnp.argsort(jnp.where(spans[kept] > 0, kept, _MOST_RUNS))]
    ranges = jnp.where(spans[kept, None] > 0, jnp.stack([lows, highs], axis=-1)[kept], lightest)
    branch = (runs[kept] * np.arange(1, count + 1)[:, None]).sum(0) - 1
    return branch.astype(jnp.int32), ranges, spans[kept].sum() < 0.999 * spans.sum()


def _with_smooth_turns(mass: Array) -> Array:
    """The masses, with each extremum replaced by that of their spline, which moves without kinks."""
    before, after = mass[1:-1] - mass[:-2], mass[2:] - mass[1:-1]
    turns = before * after < 0
    return mass + jnp.pad(jnp.where(turns, before * after, 0) / jnp.where(turns, 2 * (before - after), 1), 1)


def _starts(flags: Array) -> Array:
    return flags & ~jnp.append(False, flags[:-1])
