"""Searches along the family of static stars of one equation of state.

They climb a ladder of central enthalpies at once, and refine between two rungs. All work in x = ln Hc.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from ..core import InputError, SolverError, Status, is_traced, require_count
from . import structure
from .eos import AbstractEOS, require_eos
from .parameters import bounded
from .star import Star
from .tov import TOV, of_enthalpy

_UP = np.linspace(1, 0, 48)
_RUNGS = -(3.5 * _UP + 20 * _UP**6)  # below the highest x; closest where neutron stars are
_MAX_REFINEMENTS = 60


def heaviest_star(eos: AbstractEOS, *, solver: TOV | None = None, throw: bool = True) -> Star:
    """The static star of the largest mass. It fails if a table ends while the mass still rises."""
    solver = _checked(eos, solver)
    star = _heaviest(eos, solver.steps, solver.max_error)
    if throw and solver.throw and not is_traced(star) and star.status == Status.UNSTABLE:
        raise SolverError(
            f"The mass has no maximum within the range of {eos!r}: a table may end too soon, and "
            "is not extrapolated; a polytrope needs gamma above 4/3."
        )
    return star.check() if throw and solver.throw else star


def star_of_mass(eos: AbstractEOS, mass: ArrayLike, *, solver: TOV | None = None, throw: bool = True) -> Star:
    """The stable static star of a gravitational mass. Of twins it is the less dense. An array gives a batch."""
    solver, mass = _checked(eos, solver), bounded("mass", mass)
    star, lightest, heaviest = _of_mass(eos, mass, solver.steps, solver.max_error)
    if throw and solver.throw and not is_traced(star) and np.any(missing := star.status == Status.UNSTABLE):
        wanted = np.asarray(mass)[np.asarray(missing)][0]
        if not lightest < heaviest:
            raise SolverError(f"{eos!r} has no stable stars. A polytrope needs gamma above 4/3.")
        raise SolverError(
            f"A mass of {wanted:.8g} is above the maximum, {heaviest:.8g} M☉, of {eos!r}."
            if wanted > heaviest
            else f"A mass of {wanted:.8g} is below that of the lightest star, about {lightest:.2g} M☉, of {eos!r}."
        )
    return star.check() if throw and solver.throw else star


def mass_radius_curve(
    eos: AbstractEOS, points: int = 50, *, solver: TOV | None = None, throw: bool = True
) -> Star:
    """A batch of stars from a tenth of the largest mass, or from the lightest star, up to the heaviest.

    They are evenly spaced in the root of the central log-enthalpy. The curve ends sooner if a table does.
    """
    solver = _checked(eos, solver)
    stars = _curve(eos, require_count("points", points, 2, 10_000), solver.steps, solver.max_error)
    if throw and solver.throw and not is_traced(stars) and np.all(stars.status == Status.UNSTABLE):
        raise SolverError(f"{eos!r} has no stable stars. A polytrope needs gamma above 4/3.")
    return stars.check() if throw and solver.throw else stars


def _checked(eos: Any, solver: Any) -> TOV:
    require_eos(eos)
    if solver is not None and not isinstance(solver, TOV):
        raise InputError(f"solver must be a TOV(...), not {solver!r}.")
    return solver or TOV()


class _Rung(NamedTuple):
    x: Array
    mass: Array
    slope: Array  # dM/dx

    def at(self, i: ArrayLike) -> "_Rung":
        return _Rung(*(column[i] for column in self))


@functools.partial(jax.jit, static_argnames="steps")
def _rung(eos: AbstractEOS, x: Array, steps: int) -> _Rung:
    matter = eos.barotrope()
    return _Rung(
        x, *jax.jvp(lambda x: structure.total_mass(matter, jnp.exp(x), steps), (x,), (jnp.ones_like(x),))
    )


class _Family(NamedTuple):
    """The ladder, cut off at the heaviest star, and which of its intervals belong to the neutron stars."""

    ladder: _Rung
    usable: Array
    peaked: Array  # whether the last rung is a maximum, and not the end of a table

    @property
    def lightest(self) -> _Rung:
        """The first rung on which the mass rises."""
        return self.ladder.at(jnp.argmax(self.usable & (self.ladder.slope[1:] >= 0)))


def _family(eos: AbstractEOS, steps: int) -> _Family:
    lowest, highest = eos.barotrope().peak_range
    ladder = jax.vmap(lambda x: _rung(eos, x, steps))(jnp.log(highest) + _RUNGS)
    below, above = ladder.at(np.s_[:-1]), ladder.at(np.s_[1:])
    dense = above.x > jnp.log(lowest)

    # Rank the maxima by the cubic between their rungs, since twin branches can be nearly as heavy.
    t, width, rise = np.linspace(0, 1, 17)[:, None], above.x - below.x, above.mass - below.mass
    bend = (1 - t) * (width * below.slope - rise) - t * (width * above.slope - rise)
    turns = dense & (below.slope > 0) & (above.slope <= 0)
    heights = jnp.where(turns, (below.mass + t * (rise + (1 - t) * bend)).max(0), -np.inf)
    i, end = jnp.argmax(heights), ladder.at(-1)
    peaked = turns.any() & ~((end.slope > 0) & (end.mass > heights[i]))
    top = _refine(lambda x: _rung(eos, x, steps), lambda rung: -rung.slope, below.at(i), above.at(i), peaked)
    top = jax.tree.map(lambda a, b: jnp.where(peaked, a, b), top._replace(slope=0.0), end)
    ladder = jax.tree.map(lambda column, last: jnp.where(ladder.x < top.x, column, last), ladder, top)

    # A fall in mass below the neutron stars parts them from white dwarfs. With one from the start, none is stable.
    falls = ~dense & ~(above.slope > 0)
    usable = jnp.arange(falls.size) > jnp.where(falls, jnp.arange(falls.size), -1).max()
    dilute_unstable = (lowest == 0) & ~(ladder.slope[0] > 0)
    return _Family(ladder, usable & ~dilute_unstable, peaked & ~dilute_unstable)


def _refine(
    evaluate: Callable[[Array], _Rung],
    excess: Callable[[_Rung], Array],
    low: _Rung,
    high: _Rung,
    needed: Array,
) -> _Rung:
    """The rung where `excess` rises through zero, by the false position of Anderson and Björck (1973)."""

    def unfinished(state: tuple) -> Array:
        other, _, latest, count = state
        wide = jnp.abs(latest.x - other) > 1e-12
        return needed & wide & (jnp.abs(excess(latest)) > 1e-13 * latest.mass) & (count < _MAX_REFINEMENTS)

    def improve(state: tuple) -> tuple:
        other, there, latest, count = state
        here = excess(latest)
        new = evaluate(latest.x - here * (latest.x - other) / (here - there))
        crossed, shrink = excess(new) * here < 0, 1 - excess(new) / here
        kept = there * jnp.where(shrink > 0.1, shrink, 0.5)
        return jnp.where(crossed, latest.x, other), jnp.where(crossed, here, kept), new, count + 1

    *_, found, count = lax.while_loop(unfinished, improve, (low.x, excess(low), high, 0))
    return found._replace(x=jnp.where(count < _MAX_REFINEMENTS, found.x, np.nan))


def _crossing(eos: AbstractEOS, family: _Family, mass: Array, steps: int) -> tuple[Array, Array]:
    """Where the mass first rises through a value, and whether it does."""
    below, above = family.ladder.at(np.s_[:-1]), family.ladder.at(np.s_[1:])
    crosses = family.usable & (below.mass <= mass) & (mass <= above.mass * (1 + 1e-13)) & (below.x < above.x)
    i, exists = jnp.argmax(crosses), crosses.any()
    found = _refine(
        lambda x: _rung(eos, x, steps), lambda rung: rung.mass - mass, below.at(i), above.at(i), exists
    )
    return found.x, exists


def _implicit(condition: Callable[[Array], Array], found: Array) -> Array:
    """`found`, with the derivatives that keep `condition` at zero."""
    return lax.custom_root(condition, found, lambda _, x: x, lambda linear, y: y / linear(jnp.ones_like(y)))


def _star(eos: AbstractEOS, x: Array, exists: Array, steps: int, max_error: float) -> Star:
    failures = [~eos.barotrope().valid, ~exists, jnp.isnan(x)]
    codes = [Status.INVALID_INPUT.value, Status.UNSTABLE.value, Status.NOT_CONVERGED.value]
    return of_enthalpy(eos, jnp.exp(x), steps, max_error, jnp.select(failures, codes))


@functools.partial(jax.jit, static_argnames=("steps", "max_error"))
def _heaviest(eos: AbstractEOS, steps: int, max_error: float) -> Star:
    family = _family(lax.stop_gradient(eos), steps)
    x = _implicit(lambda x: _rung(eos, x, steps).slope, family.ladder.x[-1])
    return _star(eos, x, family.peaked, steps, max_error)


@functools.partial(jax.jit, static_argnames=("steps", "max_error"))
def _of_mass(eos: AbstractEOS, mass: Array, steps: int, max_error: float) -> tuple[Star, Array, Array]:
    fixed = lax.stop_gradient(eos)
    family = _family(fixed, steps)

    def one(mass: Array) -> Star:
        found, exists = _crossing(fixed, family, lax.stop_gradient(mass), steps)
        x = _implicit(lambda x: structure.total_mass(eos.barotrope(), jnp.exp(x), steps) - mass, found)
        return _star(eos, x, exists, steps, max_error)

    for _ in mass.shape:
        one = jax.vmap(one)
    heaviest = jnp.where(family.usable.any(), family.ladder.mass[-1], np.nan)
    return one(mass), family.lightest.mass, heaviest


@functools.partial(jax.jit, static_argnames=("points", "steps", "max_error"))
def _curve(eos: AbstractEOS, points: int, steps: int, max_error: float) -> Star:
    fixed = lax.stop_gradient(eos)
    family = _family(fixed, steps)
    top = family.ladder.at(-1)
    light, crosses = _crossing(fixed, family, top.mass / 10, steps)
    highest = jnp.log(eos.barotrope().peak_range[1])

    def conditions(ends: Array) -> Array:
        low, high = (jax.vmap(lambda x: _rung(eos, x, steps))(ends).at(i) for i in (0, 1))
        start = jnp.where(crosses, low.mass - high.mass / 10, low.x - highest - offset)
        return jnp.stack([start, jnp.where(family.peaked, high.slope, high.x - highest)])

    def solve(linear: Callable[[Array], Array], y: Array) -> Array:
        (a, c), (b, d) = jax.vmap(linear)(jnp.eye(2))
        return jnp.stack([d * y[0] - b * y[1], a * y[1] - c * y[0]]) / (a * d - b * c)

    found = jnp.stack([jnp.where(crosses, light, family.lightest.x), top.x])
    offset = found[0] - lax.stop_gradient(highest)
    low, high = jnp.exp(lax.custom_root(conditions, found, lambda _, x: x, solve) / 2)
    levels = 2 * jnp.log(low + (high - low) * np.linspace(0, 1, points))
    exists = family.usable.any() & (found[0] < found[1])
    return jax.vmap(lambda x: _star(eos, x, exists, steps, max_error))(levels)
