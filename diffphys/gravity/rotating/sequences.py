"""Sequences of rotating stars, the heaviest of them, and the line of collapse."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ...core import InputError, SolverError, Status, common_shape, is_traced, nan_where, require_count
from ...core.arguments import require_switch
from ...core.arrays import stop_gradient, vmap, without_compiling, xp
from ...core.roots import solve_diagonal
from ..eos.barotrope import HIGHEST_CENTRE
from ..eos.base import AbstractEOS, any_table_length
from .problem import SPINS, Problem, Settings, find, solve
from .rotating_star import RotatingStar
from .searches import SPAN, Trial
from .solver import SPIN_NAMES, Rotating, posed, refined

_LIGHTEST = 0.15  # Hc of the first star of a curve, over that of the heaviest
_ROUGH = 0.02  # the error of the stars that only say where a curve starts


def rotating_sequence(
    eos: AbstractEOS, *, solver: Rotating | None = None, throw: bool = True, **conditions: Any
) -> RotatingStar:
    """A batch of stars, such as those of one baryon mass and many angular momenta.

    Args:
        eos: The equation of state.
        solver: A `Rotating`, for another theory or other numerics than the default.
        throw: Whether a failure with concrete values raises `SolverError`.
        **conditions: The arguments of a call of `Rotating`, as numbers or as arrays that broadcast.
    """
    solver, problem = _checked(solver), posed(eos, conditions, arrays=True)
    if 0 in (shape := common_shape(problem.given)):
        raise InputError(f"A sequence needs at least one star, but its conditions have the shape {shape}.")
    stars = _resolved(solver, lambda settings: _batch(problem, settings, shape))
    return stars.check() if throw and solver.throw else stars


def heaviest_rotating_star(
    eos: AbstractEOS, *, solver: Rotating | None = None, causal: bool = False, throw: bool = True, **spin: Any
) -> RotatingStar:
    """The star of the largest mass at a given spin, by default at mass shedding.

    At a given angular momentum it is the turning point, near which stars start to collapse.

    Args:
        eos: The equation of state.
        solver: A `Rotating`, for another theory or other numerics than the default.
        causal: Whether to end where sound at the centre is as fast as light, if the mass still rises.
        throw: Whether a failure with concrete values raises `SolverError`.
        **spin: A spin as `Rotating` takes it, such as `frequency_hz=716`, and perhaps `j_law`.
    """
    solver, problem = _checked(solver), _at_spin(eos, spin)
    ceiling = _causal_limit(eos) if require_switch("causal", causal) else None
    star = _resolved(solver, lambda settings: _heaviest(problem, settings, ceiling))
    return _checked_maximum(star) if throw and solver.throw else star


def rotating_mass_radius_curve(
    eos: AbstractEOS,
    points: int = 20,
    *,
    solver: Rotating | None = None,
    causal: bool = False,
    throw: bool = True,
    **spin: Any,
) -> RotatingStar:
    """A batch of stars of one spin, by default that of mass shedding, from a light star up to the heaviest.

    They are evenly spaced in the root of the central log-enthalpy, from 0.15 of the heaviest star's. At a
    given rate or angular momentum they start just above the star that sheds mass, if that is denser. The
    curve ends sooner if a table does.

    Args:
        eos: The equation of state.
        points: The number of stars.
        solver: A `Rotating`, for another theory or other numerics than the default.
        causal: Whether to end where sound at the centre is as fast as light, if the mass still rises.
        throw: Whether a failure with concrete values raises `SolverError`.
        **spin: A spin as `Rotating` takes it, such as `frequency_hz=716`, and perhaps `j_law`.
    """
    solver, points = _checked(solver), require_count("points", points, 2, 10_000)
    problem, rough = _at_spin(eos, spin), solver.settings._replace(max_error=max(solver.max_error, _ROUGH))
    ceiling = _last_centre(eos, require_switch("causal", causal))
    top = _resolved(solver, lambda settings: _heaviest(problem, settings, ceiling))
    if throw and solver.throw:
        _checked_maximum(top)
    low, high = _LIGHTEST * top.central_log_enthalpy, top.central_log_enthalpy
    for name, goal in problem.among(("omega", "angular_momentum")).items():
        limit = Problem(eos, problem.among(("j_law",)) | {"mass_shedding": xp.ones(())})
        goal = xp.maximum(goal, getattr(solve(_centred(limit, low), rough)[0], name))
        first = solve(Problem(eos, limit.given | {f"shedding_{name}": goal}), rough)[0]
        low = xp.where(first.ok, 1.02 * first.central_log_enthalpy, low)
    centres = (low**0.5 + (high**0.5 - low**0.5) * np.linspace(0, 1, points)) ** 2
    stars = _resolved(solver, lambda settings: _batch(_centred(problem, centres), settings, (points,)))
    return stars.check() if throw and solver.throw else stars


def collapse_line(
    eos: AbstractEOS, points: int = 8, *, solver: Rotating | None = None, throw: bool = True
) -> RotatingStar:
    """The uniformly rotating stars whose mass is largest for their angular momentum.

    Denser ones are unstable to collapse (Friedman, Ipser and Sorkin 1988). The batch is evenly spaced in J,
    from the heaviest static star to the heaviest at mass shedding, which lies next to the line's end.

    Args:
        eos: The equation of state.
        points: The number of stars.
        solver: A `Rotating`, for another theory or other numerics than the default.
        throw: Whether a failure with concrete values raises `SolverError`.
    """
    solver, points = _checked(solver), require_count("points", points, 2, 50)
    throws = throw and solver.throw
    joined = without_compiling(lambda *both: jax.tree.map(lambda a, b: xp.concatenate([a, b[None]]), *both))

    def line(settings: Settings) -> RotatingStar:
        last = _heaviest(_at_spin(eos, {}), settings)
        if throws and not is_traced(last) and int(last.status) != Status.UNRESOLVED:
            _checked_maximum(last)
        spins = Problem(eos, {"angular_momentum": last.angular_momentum * np.linspace(0, 1, points)[:-1]})
        stars = _for_each(lambda one: _heaviest(one, settings), spins, (points - 1,))
        return _with_eos(joined(_with_eos(stars, None), _with_eos(last, None)), eos)

    stars = _resolved(solver, line)
    return stars.check() if throws else stars


def _resolved(solver: Rotating, stars_of: Callable[[Settings], RotatingStar]) -> RotatingStar:
    return refined(solver, stars_of(solver.settings), stars_of)


def _batch(problem: Problem, settings: Settings, shape: tuple) -> RotatingStar:
    return _for_each(lambda one: solve(one, settings)[0], problem, shape)


def _checked(solver: Any) -> Rotating:
    if solver is not None and not isinstance(solver, Rotating):
        raise InputError(f"solver must be a Rotating(...), not {solver!r}.")
    return solver or Rotating()


def _checked_maximum(star: RotatingStar) -> RotatingStar:
    if not is_traced(star) and int(star.status) == Status.UNSTABLE:
        raise SolverError(
            f"The mass of {star.eos!r} has no maximum at this spin: its heaviest stars would shed mass, or "
            "it has no stable ones. Lower the spin; a polytrope needs gamma above 4/3."
        )
    if not is_traced(star) and int(star.status) == Status.INVALID_INPUT:
        raise SolverError(
            f"The mass has no maximum at this spin within the range of {star.eos!r}: a table may end too "
            f"soon, and is not extrapolated.{star.eos.limitation()}"
        )
    return star.check()


def _at_spin(eos: AbstractEOS, spin: dict[str, Any]) -> Problem:
    problem = posed(eos, spin, spin_alone=True)
    if problem.among(SPINS):
        return problem
    if "mass_shedding" in spin:
        raise InputError(f"Give one of {', '.join(SPIN_NAMES)}, or none for mass shedding.")
    return posed(eos, spin | {"mass_shedding": True}, spin_alone=True)


def _centred(problem: Problem, central: Array) -> Problem:
    return problem._replace(given=problem.given | {"central_log_enthalpy": central})


def _with_eos(star: RotatingStar, eos: AbstractEOS | None) -> RotatingStar:
    return dataclasses.replace(star, eos=eos)


def _for_each(star_of: Callable[[Problem], RotatingStar], problem: Problem, shape: tuple) -> RotatingStar:
    """The stars of a problem whose conditions broadcast to `shape`. They share its equation of state."""

    def batch(problem: Problem) -> RotatingStar:
        names = list(problem.given)
        rows = xp.stack([xp.broadcast_to(problem.given[name], shape).ravel() for name in names], -1)

        def one(row: Array) -> RotatingStar:
            return _with_eos(star_of(Problem(problem.eos, dict(zip(names, row, strict=True)))), None)

        return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:]), vmap(one)(rows))

    return _with_eos(without_compiling(batch)(problem), problem.eos)


def _heaviest(problem: Problem, settings: Settings, ceiling: Array | None = None) -> RotatingStar:
    """If the mass still rises at the Hc of a `ceiling`, it is the star there."""
    fixed = problem if ceiling is None else problem._replace(given=problem.given | {"ceiling": ceiling})
    found = find(lax.stop_gradient(fixed) if is_traced(fixed) else fixed, settings=settings)
    assert found.peak is not None and found.last is not None
    x, beside, failure, at_ceiling = _top(found.equilibrium.status, found.last, found.peak, ceiling)
    if is_traced(problem):
        x = _at_maximum(problem, x, at_ceiling, xp.log(1.0 if ceiling is None else ceiling), settings)
    star = solve(_centred(problem, _exp(x)), settings)[0]
    error, status = _after_search(star.error, star.status, star.mass, beside, failure)
    return dataclasses.replace(star, error=error, status=status)


@any_table_length
@jax.jit
def _causal_limit(eos: AbstractEOS) -> Array:
    return jnp.minimum(eos.barotrope().causal_limit() * (1 - 1e-9), HIGHEST_CENTRE)


@any_table_length
@functools.partial(jax.jit, static_argnums=1)
def _last_centre(eos: AbstractEOS, causal: bool) -> Array:
    end = eos.barotrope().highest * (1 - 1e-9)
    return jnp.minimum(end, _causal_limit(eos) if causal else HIGHEST_CENTRE)


@without_compiling
def _top(status: Array, last: Trial, peak: Trial, ceiling: Array | None) -> tuple[Array, ...]:
    """ln Hc of the heaviest star, ln M just beside it, any failure, and whether it is at the ceiling."""
    reached = (status == Status.INVALID_INPUT.value) & (last.slope > 0)
    reached &= False if ceiling is None else last.y >= xp.log(stop_gradient(ceiling))
    at_ceiling, failure = reached & (last.log_mass > peak.log_mass), xp.where(reached, 0, status)
    x, beside = xp.where(at_ceiling, last.y, peak.y), xp.where(at_ceiling, last.log_mass, peak.log_mass)
    return nan_where(failure != 0, x), beside, failure, at_ceiling


_exp = without_compiling(lambda x: xp.exp(x))


@without_compiling
def _after_search(
    error: Array, status: Array, mass: Array, beside: Array, failure: Array
) -> tuple[Array, Array]:
    """A maximum on a cusp is missed by about as much as the mass differs `beside` it."""
    return error + stop_gradient(xp.abs(xp.log(mass) - beside)), xp.where(failure == 0, status, failure)


@functools.partial(jax.jit, static_argnames="settings")
def _at_maximum(problem: Problem, found: Array, at_end: Array, end: Array, settings: Settings) -> Array:
    """ln Hc, with the derivatives that keep the masses on its two sides equal, or else those of the `end`."""

    def difference(x: Array) -> Array:
        sides = xp.exp(x + np.array([-SPAN, SPAN]) / 2)
        before, after = lax.map(lambda side: solve(_centred(problem, side), settings)[0].mass, sides)
        return jnp.where(at_end, x - end, after - before)

    return lax.custom_root(difference, found, lambda _, x: x, solve_diagonal)
