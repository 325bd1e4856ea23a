"""Searches along the sequence of static stars of one equation of state.

They scan a grid of central enthalpies at once, and refine between two samples. All work in x = ln Hc.
The stages are compiled apart, so that the searches share them, and those for derivatives only under tracing.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from ...core import InputError, SolverError, Status, bounded, is_traced, require_count
from ...core.arguments import require_switch
from ...core.roots import solve_diagonal
from ..eos.barotrope import Barotrope
from ..eos.base import AbstractEOS, any_table_length, require_eos
from ..interpolation import hermite
from . import structure
from .star import Star
from .tov import TOV, solve

_SAMPLES = 48
_EVEN_SPAN, _WHOLE_SPAN = 7.0, 24.0  # of x: that of the neutron stars, and the most that the scan covers
_CORE = 0.02  # H, above which the matter is no longer that of the crust
_DILUTE = 0.05  # M/(R·Hc), below which a star is a small core within a white dwarf
_MAX_REFINEMENTS = 60
_PAST_JUMP = np.array([-1e-9, 3e-5, 0.01, 0.04])  # of x; the first two enclose a cusp
_MAX_SHORTFALL = 3e-4  # of the mass: many tables are cut off this close below their maximum


def heaviest_star(
    eos: AbstractEOS, *, causal: bool = False, solver: TOV | None = None, throw: bool = True
) -> Star:
    """The static star of the largest mass.

    It fails if a table ends while the mass still rises, unless less than 0.03% of the mass is to come. The
    star is then that of the last row, with a warning, and its `error` includes what is to come.

    Args:
        eos: The equation of state.
        causal: Whether the family ends at the first star in which sound is as fast as light.
        solver: A `TOV`, for other numerics than the default.
        throw: Whether a failure with concrete values raises `SolverError`.
    """
    solver, ceiling = _checked(eos, solver), _ceiling(eos, causal)
    sequence = _sequence(*lax.stop_gradient((eos, ceiling)), solver.steps)
    x = _at_maximum(eos, ceiling, sequence, solver.steps) if is_traced(eos) else sequence.top.x
    star = _stars(eos, sequence, x, sequence.shortfall <= _MAX_SHORTFALL, solver)
    star = eqx.tree_at(lambda star: star.error, star, star.error + sequence.shortfall)
    if not is_traced(star) and star.ok and not sequence.peaked:
        warnings.warn(
            f"{eos!r} ends just before the maximum mass, which is larger by about {sequence.shortfall:.0e} "
            "of itself. This is the star of its last row.",
            stacklevel=2,
        )
    if throw and solver.throw and not is_traced(star) and star.status == Status.UNSTABLE:
        raise SolverError(
            f"The mass has no maximum within the range of {eos!r}: a table may end too soon, and "
            f"is not extrapolated; a polytrope needs gamma above 4/3.{eos.limitation()}"
        )
    return star.check() if throw and solver.throw else star


def star_of_mass(
    eos: AbstractEOS, mass: ArrayLike, *, causal: bool = False, solver: TOV | None = None, throw: bool = True
) -> Star:
    """The stable star of a gravitational mass, or of twins the less dense.

    Args:
        eos: The equation of state.
        mass: In M☉. An array gives a batch.
        causal: Whether the family ends at the first star in which sound is as fast as light.
        solver: A `TOV`, for other numerics than the default.
        throw: Whether a failure with concrete values raises `SolverError`.
    """
    solver, mass = _checked(eos, solver), bounded("mass", mass)
    fixed = lax.stop_gradient(eos)
    sequence = _sequence(fixed, _ceiling(fixed, causal), solver.steps)
    x, exists = _crossing(fixed, sequence, lax.stop_gradient(mass), solver.steps)
    x = _at_fixed_mass(eos, mass, x, solver.steps) if is_traced(eos, mass) else x
    star = _stars(eos, sequence, x, exists, solver)
    if throw and solver.throw and not is_traced(star) and np.any(missing := star.status == Status.UNSTABLE):
        wanted = np.asarray(mass)[np.asarray(missing)][0]
        lightest, heaviest = float(sequence.scan.mass[sequence.first]), float(np.nanmax(sequence.scan.mass))
        if not (np.any(sequence.usable) and lightest < heaviest):
            raise _no_stable_stars(eos)
        above, below = f"above the maximum, {heaviest:.10g}", f"below the least searched, {lightest:.2g}"
        side, kind = above if wanted > heaviest else below, "stable, causal" if causal else "stable"
        raise SolverError(
            f"A mass of {wanted:.10g} is {side} M☉, for {kind} stars of {eos!r}.{eos.limitation()}"
        )
    return star.check() if throw and solver.throw else star


def mass_radius_curve(
    eos: AbstractEOS, points: int = 50, *, causal: bool = False, solver: TOV | None = None, throw: bool = True
) -> Star:
    """A batch of stars from a tenth of the largest mass, or from the lightest star, up to the heaviest.

    They are evenly spaced in the root of the central log-enthalpy. The curve ends sooner if a table does.

    Args:
        eos: The equation of state.
        points: The number of stars.
        causal: Whether the family ends at the first star in which sound is as fast as light.
        solver: A `TOV`, for other numerics than the default.
        throw: Whether a failure with concrete values raises `SolverError`.
    """
    solver, points = _checked(eos, solver), require_count("points", points, 2, 10_000)
    fixed, ceiling = lax.stop_gradient(eos), _ceiling(eos, causal)
    sequence = _sequence(fixed, lax.stop_gradient(ceiling), solver.steps)
    light, crosses = _crossing(fixed, sequence, sequence.top.mass / 10, solver.steps)
    top = sequence.top.x
    if is_traced(eos):
        light, top = _at_ends(eos, ceiling, sequence, light, crosses, solver.steps)
    x, exists = _spaced(sequence, light, top, points)
    stars = _stars(eos, sequence, x, exists, solver)
    if throw and solver.throw and not is_traced(stars) and np.all(stars.status == Status.UNSTABLE):
        raise _no_stable_stars(eos)
    return stars.check() if throw and solver.throw else stars


def _no_stable_stars(eos: AbstractEOS) -> SolverError:
    return SolverError(f"{eos!r} has no stable stars. A polytrope needs gamma above 4/3.{eos.limitation()}")


def _checked(eos: Any, solver: Any) -> TOV:
    require_eos(eos, for_stars=True)
    if solver is not None and not isinstance(solver, TOV):
        raise InputError(f"solver must be a TOV(...), not {solver!r}.")
    return solver or TOV()


def _ceiling(eos: AbstractEOS, causal: bool) -> Any:
    """The central H beyond which no star is wanted."""
    return _causal_limit(eos) if require_switch("causal", causal) else np.float64(np.inf)


_causal_limit = any_table_length(jax.jit(lambda eos: eos.barotrope().causal_limit()))


class _Sample(NamedTuple):
    x: Array
    mass: Array
    slope: Array  # dM/dx
    radius: Array

    def at(self, i: ArrayLike | slice) -> "_Sample":
        return _Sample(*(column[i] for column in self))


@functools.partial(jax.jit, static_argnames="steps")
def _sample(eos: AbstractEOS, x: Array, steps: int) -> _Sample:
    mass_at = functools.partial(_mass_and_radius, eos, steps=steps)
    mass, slope, radius = jax.jvp(mass_at, (x,), (jnp.ones_like(x),), has_aux=True)
    return _Sample(x, mass, slope, radius)


def _mass_and_radius(eos: AbstractEOS, x: Array, steps: int) -> tuple[Array, Array]:
    return structure.mass_and_radius(eos.barotrope(), jnp.exp(x), steps)


def _levels(eos: AbstractEOS, ceiling: Array) -> Array:
    matter = eos.barotrope()
    lowest, highest = matter.search_range[0], jnp.minimum(matter.search_range[1], ceiling)
    span, down = -jnp.log(lowest / highest + np.exp(-_WHOLE_SPAN)), np.linspace(1, 0, _SAMPLES)
    levels = jnp.log(highest) - span * down**8 - jnp.minimum(span, _EVEN_SPAN) * (down - down**8)
    if not matter.joints.size:
        return levels
    # A branch of stars can end on a jump in density, or just past it. The largest jumps get samples.
    jumps, found = largest_jumps(matter, _CORE, highest)
    extra = jnp.where(found, jnp.log(jumps), levels[-4:-2][: found.size] + 1e-3)[:, None]
    return jnp.sort(jnp.append(levels, jnp.clip(extra + _PAST_JUMP, levels[1], levels[-1] - 1e-3)))


def largest_jumps(matter: Barotrope, lowest: ArrayLike, highest: Array) -> tuple[Array, Array]:
    """The two joints between two values of H at which the density rises most, and whether it jumps there."""
    near = jnp.clip(matter.joints, lowest, highest)
    far = jnp.clip(jnp.append(near[1:], highest), near, 1.05 * near)
    below, above = matter.state(lax.stop_gradient(jnp.stack([near, far]))).energy_density
    jumps = jnp.where(matter.joints > lowest, jnp.log(above / below) - 3 * jnp.log(far / near), -np.inf)
    sizes, places = lax.top_k(lax.stop_gradient(jumps), min(2, jumps.size))
    return near[places], sizes > 0


def _intervals(scan: _Sample) -> tuple[_Sample, _Sample, Array]:
    """The lower and the upper end of each, and whether the lower is a dilute star."""
    below = scan.at(np.s_[:-1])
    return below, scan.at(np.s_[1:]), ~(below.mass / below.radius > _DILUTE * jnp.exp(below.x))


class _Sequence(NamedTuple):
    """The scan, cut off at the heaviest star, and which of its intervals belong to the neutron stars."""

    scan: _Sample
    usable: Array
    first: Array  # the first sample from which the mass rises
    top: _Sample
    peaked: Array  # whether the top is a maximum or the ceiling, and not the end of a table
    anchor: Array  # the sample of `_levels` on which the top lies, or −1 if it is a smooth maximum
    shortfall: Array  # how much of the maximum mass lies beyond the top, by a parabola
    valid: Array


@any_table_length
@functools.partial(jax.jit, static_argnames="steps")
def _sequence(eos: AbstractEOS, ceiling: Array, steps: int) -> _Sequence:
    matter, scan = eos.barotrope(), jax.vmap(lambda x: _sample(eos, x, steps))(_levels(eos, ceiling))
    below, above, dilute = _intervals(scan)

    # Rank the maxima by the cubic between their samples, since twin branches can be nearly as heavy.
    width = above.x - below.x
    between = below.x + np.linspace(0, 1, 17)[:, None] * width
    cubics = hermite(jnp.arange(width.size), scan.x, scan.mass, scan.slope, between)
    turns = ~dilute & (below.slope > 0) & (above.slope <= 0)
    heights = jnp.where(turns, cubics.max(0), -np.inf)
    i, end = jnp.argmax(heights), scan.at(-1)
    curvature = (below.slope[-1] - end.slope) / width[-1]
    shortfall = end.slope**2 / (2 * curvature * end.mass)
    shortfall = jnp.where((curvature > 0) & (end.slope > 0), shortfall, np.inf)
    cut = ceiling < matter.search_range[1]
    shortfall = jnp.where(cut, 0, shortfall)
    # Mass that rises again while the radius has only fallen is that of a new stable branch.
    shrinks = ((above.radius <= below.radius) | (below.x <= below.x[i])).all()
    overtakes = (end.slope > 0) & (end.mass * (1 + jnp.where(shrinks, 2 * shortfall, 0)) > heights[i])
    peaked = turns.any() & ~overtakes
    cusps = width < 2 * _PAST_JUMP[1]

    def maximum(case: tuple[Array, Array]) -> _Sample:
        i, needed = case
        high = scan.at(jnp.where(cusps[i], i, i + 1))
        return _refine(eos, steps, lambda star: -star.slope, scan.at(i), high, needed)

    # The first maximum becomes a sample too, so that a twin just below it is found on the first branch.
    j = jnp.argmax(turns)
    maxima = lax.map(maximum, (jnp.stack([i, j]), jnp.stack([peaked, turns[j] & ~(peaked & (j == i))])))
    anchor = jnp.where(peaked, jnp.where(cusps[i], i, -1), width.size)
    top = jax.tree.map(lambda a, b: jnp.where(peaked, a, b), maxima.at(0)._replace(slope=0.0), end)
    early = jax.tree.map(lambda a, b: jnp.where(turns[j] & (maxima.x[1] < end.x), a, b), maxima.at(1), end)
    scan = jax.tree.map(jnp.append, scan, early)
    scan = scan.at(jnp.argsort(scan.x))
    below, above, dilute = _intervals(scan)
    scan = jax.tree.map(lambda column, last: jnp.where(scan.x < top.x, column, last), scan, top)

    # Dilute stars are unstable even where their mass rises, until it has fallen to a neutron star's.
    falls = dilute & ~((below.slope > 0) & (above.slope > 0) & (above.mass > below.mass)) & (above.x < top.x)
    usable = jnp.arange(falls.size) > jnp.where(falls, jnp.arange(falls.size), -1).max()
    # Without a crust, as for gamma below 4/3, nothing is stable if the most dilute star is not.
    usable &= jnp.greater(matter.search_range[0], 0) | (scan.slope[0] > 0)
    first = jnp.argmax(usable & (below.slope > 0))
    shortfall = jnp.where(usable.any(), jnp.where(peaked, 0, shortfall), np.inf)
    valid = matter.makes_star(jnp.exp(end.x))
    return _Sequence(scan, usable, first, top, peaked | cut, anchor, shortfall, valid)


def _refine(
    eos: AbstractEOS, steps: int, excess: Callable, low: _Sample, high: _Sample, needed: Array
) -> _Sample:
    """The sample where `excess` rises through zero, by the false position of Anderson and Björck (1973)."""

    def unfinished(state: tuple) -> Array:
        other, _, latest, count = state
        wide = jnp.abs(latest.x - other) > 1e-12
        return needed & wide & (jnp.abs(excess(latest)) > 1e-13 * latest.mass) & (count < _MAX_REFINEMENTS)

    def improve(state: tuple) -> tuple:
        other, there, latest, count = state
        here = excess(latest)
        new = _sample(eos, latest.x - here * (latest.x - other) / (here - there), steps)
        crossed, shrink = excess(new) * here < 0, 1 - excess(new) / here
        kept = there * jnp.where(shrink > 0.1, shrink, 0.5)
        return jnp.where(crossed, latest.x, other), jnp.where(crossed, here, kept), new, count + 1

    *_, found, count = lax.while_loop(unfinished, improve, (low.x, excess(low), high, 0))
    return found._replace(x=jnp.where(count < _MAX_REFINEMENTS, found.x, np.nan))


@any_table_length
@functools.partial(jax.jit, static_argnames="steps")
def _crossing(eos: AbstractEOS, sequence: _Sequence, mass: Array, steps: int) -> tuple[Array, Array]:
    """Where the mass first rises through each value, or else the lightest sample; and whether it does."""
    below, above = sequence.scan.at(np.s_[:-1]), sequence.scan.at(np.s_[1:])

    def one(mass: Array) -> tuple[Array, Array]:
        between = (below.mass <= mass) & (mass <= above.mass * (1 + 1e-13))
        crosses = sequence.usable & between & (below.x < above.x)
        i, exists = jnp.argmax(crosses), crosses.any()
        found = _refine(eos, steps, lambda star: star.mass - mass, below.at(i), above.at(i), exists)
        return jnp.where(exists, found.x, sequence.scan.x[sequence.first]), exists

    return jnp.vectorize(one)(mass)


def _implicit(condition: Callable[[Array], Array], found: Array) -> Array:
    """`found`, with the derivatives that keep each entry of `condition` at zero."""
    return lax.custom_root(condition, found, lambda _, x: x, solve_diagonal)


@functools.partial(jax.jit, static_argnames="steps")
def _at_fixed_mass(eos: AbstractEOS, mass: Array, found: Array, steps: int) -> Array:
    mass_at = jnp.vectorize(lambda x: _mass_and_radius(eos, x, steps)[0])
    return _implicit(lambda x: mass_at(x) - mass, found)


@functools.partial(jax.jit, static_argnames="steps")
def _at_maximum(eos: AbstractEOS, ceiling: Array, sequence: _Sequence, steps: int) -> Array:
    """x at the maximum: a smooth one, a cusp at a jump in density, the end of the table or the ceiling."""
    level, smooth = _levels(eos, ceiling)[sequence.anchor], sequence.anchor < 0
    return _implicit(lambda x: jnp.where(smooth, _sample(eos, x, steps).slope, x - level), sequence.top.x)


@functools.partial(jax.jit, static_argnames="steps")
def _at_ends(
    eos: AbstractEOS, ceiling: Array, sequence: _Sequence, light: Array, crosses: Array, steps: int
) -> tuple:
    top = _at_maximum(eos, ceiling, sequence, steps)
    tenth = _at_fixed_mass(eos, _mass_and_radius(eos, top, steps)[0] / 10, light, steps)
    return jnp.where(crosses, tenth, _levels(eos, ceiling)[sequence.first]), top


@functools.partial(jax.jit, static_argnames="points")
def _spaced(sequence: _Sequence, light: Array, top: Array, points: int) -> tuple[Array, Array]:
    low, high = jnp.exp(light / 2), jnp.exp(top / 2)
    return 2 * jnp.log(low + (high - low) * np.linspace(0, 1, points)), sequence.usable.any() & (low < high)


@jax.jit
def _with_status(x: Array, exists: Array, valid: Array) -> tuple[Array, Array]:
    failure = jnp.where(jnp.isnan(x), Status.NOT_CONVERGED.value, 0)
    failure = jnp.where(valid, jnp.where(exists, failure, Status.UNSTABLE.value), Status.INVALID_INPUT.value)
    return jnp.exp(x), failure.astype(jnp.int32)


def _stars(eos: AbstractEOS, sequence: _Sequence, x: Array, exists: Array, solver: TOV) -> Star:
    central, failure = _with_status(x, exists, sequence.valid)
    return solve(eos, central, failure, solver.steps, solver.max_error)
