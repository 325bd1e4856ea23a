"""Stationary states that need not be minima, by Newton's method with continuation.

A guess is often the state of another equation, such as the linear one. So the trap and the density are scaled
until the guess fits best, and are then led to their true values in steps short enough to stay on one branch.
If that fails, or changes the nodes, the guess is first relaxed by some steps towards lower energy.
A soliton that is unstable to collapse would shrink or spread in those, so under attraction the second attempt
holds the energy of the interaction. A state with no linear limit, such as a pair of vortices, can decay too.
So the last attempt relaxes only the modulus of the guess, and takes short Newton steps in the true equation.
"""

import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from ...core import InputError, Status
from ..box import warn_if_on_faces
from ..discrete import Terms
from ..equation import Equation
from ..grid import Grid
from .circulation import keeps_pattern
from .energy import EnergyFunctional, Vector, dot, tangent
from .ground import GroundState, Problem, checked_problem, minimise, result_of
from .implicit import minres
from .symmetry import symmetry_projector

# Before each attempt the guess is relaxed to such a residual, in at most so many steps.
RELAXED = (np.inf, 0), (np.inf, 0), (5e-2, 500), (5e-3, 500), (1e-4, 500), (1e-4, 40)
HELD = 60  # steps with the interaction held, in the second attempt
DAMPED = 0.1  # the longest Newton step of the last attempt
LONGEST, CLOSE = 0.25, 0.01  # Newton steps of the unit vector: the longest, and one that ends a stage


class StationaryState(GroundState):
    """A solution of Hψ = μψ that need not be a minimum of the energy. It has the fields of `GroundState`."""

    title: ClassVar[str] = "Stationary state"
    advice: ClassVar = {
        **GroundState.advice,
        Status.NOT_CONVERGED: (
            "Newton's method found no stationary state. There may be none near guess: a soliton or a vortex "
            "rests only where no force acts on it. Give a nearer guess, such as the state for similar "
            "parameters, or raise max_iterations."
        ),
        Status.UNSTABLE: (
            "The stationary state that was found has other nodes or vortices than guess. Give a nearer "
            "guess, such as the state for similar parameters. With dipoles or rotation it may also lie on "
            "the faces of the box: enlarge that."
        ),
    }


def stationary_state(
    equation: Equation,
    grid: Grid,
    guess: ArrayLike,
    norm: ArrayLike = 1.0,
    *,
    magnetization: ArrayLike | None = None,
    t: float = 0.0,
    rtol: float = 1e-10,
    max_iterations: int = 200,
    throw: bool = True,
) -> StationaryState:
    """The solution of Hψ = μψ with the nodes and the vortices of `guess`, whether it is stable or not.

    It fails if the state that it finds has others. Walls, terms and the checks of the grid and the box are
    those of `ground_state`.

    Args:
        equation: The physics. Its units are those of the result.
        grid: Periodic, or with walls that are not "msd".
        guess: A rough shape of any norm, such as a state of the linear equation.
        norm: ∫|ψ|². With several components, one for each, or one number for their sum.
        magnetization: For three components of spin 1, the norm of the first less that of the last.
        t: The time at which to take what depends on it.
        rtol: On the residual, relative to the size of the terms of H.
        max_iterations: Newton steps, for each of up to six attempts.
        throw: Whether a failure raises `SolverError`, if the values are concrete.
    """
    if guess is None:
        raise InputError("stationary_state needs a guess, whose nodes and vortices choose the state.")
    given = norm, guess, magnetization, t, rtol, max_iterations
    problem = checked_problem("stationary_state", _stationary_state, equation, grid, *given)
    state = _stationary_state(problem, grid)
    warn_if_on_faces("The state", state.psi, equation, problem.terms, grid)
    return state.check() if throw else state


def _scaled(functional: EnergyFunctional, factors: Float[Array, "2"]) -> EnergyFunctional:
    """With factors on the potential and on the density."""
    terms: Terms = functional.terms
    terms = terms if terms.potential is None else terms._replace(potential=factors[0] * terms.potential)
    return eqx.tree_at(lambda f: (f.terms, f.norms), functional, (terms, factors[1] * functional.norms))


def _best_factors(functional: EnergyFunctional, u: Vector) -> Float[Array, "2"]:
    """Those with which `u` is nearest to stationary, by least squares."""
    trials = jnp.array([[1, 1], [0, 1], [1, 1e-12]])
    residuals = lax.map(lambda factors: tangent(u, _scaled(functional, factors).hamiltonian(u)), trials)
    whole, parts = residuals[0].ravel(), (residuals[0] - residuals[1:]).reshape(2, -1)
    normal = parts @ parts.T
    damping = jnp.diag(1e-9 * jnp.diag(normal) + 1e-18 * functional.evaluate(u).scale ** 2)
    return jnp.clip(1 - jnp.linalg.solve(normal + damping, parts @ whole), 1e-6, 100)


def _relax_held(
    functional: EnergyFunctional, start: Vector, symmetric: Callable[[Vector], Vector], wanted: Array
) -> tuple[Vector, Float[Array, "2"], Bool[Array, ""]]:
    """Descent at a fixed energy of the interaction, at which a soliton is a minimum even if it is unstable.

    Returns:
        The state, the factors with which it is stationary, and whether it is `wanted` and attracts itself.
    """

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        count, u, factors, _ = carry
        here, slope = jax.jvp(
            lambda f: _scaled(functional, f).evaluate(u), (factors,), (factors.at[0].set(0),)
        )
        forces = jax.vmap(functools.partial(functional.gradient, u))(jnp.stack([here.h_u, slope.h_u]))
        descent, normal = jax.vmap(functional.preconditioner(u, here))(forces)
        change = -functional.inner(forces[1], descent) / (functional.inner(forces[1], normal) + 1e-300)
        moved = functional.retract(symmetric(u - 0.7 * (descent + change * normal)))
        factors = factors.at[1].multiply(jnp.exp(jnp.clip(change, -0.3, 0.3)))
        return count + 1, moved, factors, functional.inner(u, slope.h_u) < 0

    first = jnp.zeros((), int), start, jnp.ones(2), wanted
    _, u, factors, attracts = lax.while_loop(lambda carry: (carry[0] < HELD) & carry[3], step, first)
    return u, factors, attracts


class _Path(NamedTuple):
    """`anchor` is stationary at the share `done` of the way, and `u` is being made so a `stride` further."""

    anchor: Vector
    done: Array
    stride: Array
    u: Vector
    last_step: Array
    residual: Array
    iterations: Array


def _continue(
    functional: EnergyFunctional,
    start: Vector,
    first: Array,
    rtol: Array,
    max_iterations: Array,
    is_damped: Array,
) -> _Path:
    """From `start`, which is about stationary with the factors `first`."""
    infinite = jnp.asarray(np.inf)

    def iterate(path: _Path) -> _Path:
        u, share = path.u, jnp.minimum(1, path.done + path.stride)
        now = _scaled(functional, 1 + (1 - share) * (first - 1))
        (here, hessian), moves = now.linearize(u), now.unit_moves(u, is_free)
        gradient = now.gradient(u, here.h_u)
        along = now.projector(u, [move * now.is_idle(move, gradient, here.scale) for move in moves])
        gradient = along(gradient)
        residual = jnp.sqrt(dot(gradient, gradient).max()) / here.scale
        step = minres(
            lambda v: now.weights * along(hessian(v)),
            -now.weights * gradient,
            lambda v: along(now.precondition(here, along(v / now.weights))),
            jnp.clip(0.1 * rtol / residual, 1e-4, 1),
            1000,
        )
        size, is_last = jnp.sqrt(dot(step, step).max()), share == 1
        finished = is_last & (residual <= rtol)
        contracts = (size < LONGEST) & ((size < 0.8 * path.last_step) | (residual < 1e-6))
        contracts |= is_damped & jnp.isfinite(size)
        step *= jnp.where(is_damped, jnp.minimum(1, DAMPED / size), 1)
        arrived = contracts & (size < CLOSE) & ~is_last
        moved = jnp.where(finished, u, jnp.where(contracts, now.retract(u + step), path.anchor))
        return _Path(
            jnp.where(arrived, moved, path.anchor),
            jnp.where(arrived, share, path.done),
            jnp.where(contracts, path.stride * (1 + arrived), (share - path.done) / 4),
            moved,
            jnp.where(contracts & ~arrived, size, infinite),
            jnp.where(finished, residual, infinite),
            path.iterations + 1,
        )

    def unfinished(path: _Path) -> Array:
        return (path.residual > rtol) & (path.stride > 1e-6) & (path.iterations < max_iterations)

    is_free = functional.free_axes(start)
    path = _Path(start, jnp.zeros(()), jnp.ones(()), start, infinite, infinite, jnp.zeros((), int))
    return lax.while_loop(unfinished, iterate, path)


class _Attempt(NamedTuple):
    number: Array
    relaxed: Vector
    u: Vector
    residual: Array
    iterations: Array
    is_alike: Bool[Array, ""]


@functools.partial(jax.jit, static_argnames="grid")
def _stationary_state(problem: Problem, grid: Grid) -> StationaryState:
    functional = problem.functional(grid)
    fixed, guess = lax.stop_gradient((functional, problem.guess))
    start = fixed.from_psi(guess)
    symmetric, phase = symmetry_projector(fixed, start), jnp.exp(1j * jnp.angle(fixed.field(start)))

    def attempt(last: _Attempt) -> _Attempt:
        (tolerance, steps), is_last = jnp.array(RELAXED)[last.number], last.number == len(RELAXED) - 1

        def project(u: Vector) -> Vector:
            return jnp.where(is_last, fixed.on_field(lambda psi: jnp.abs(psi) * phase, u), symmetric(u))

        relaxed = minimise(fixed, jnp.where(is_last, start, last.relaxed), tolerance, steps, project).u
        held, factors, attracts = _relax_held(fixed, start, symmetric, is_second := last.number == 1)
        factors = jnp.where(is_second | is_last, factors, _best_factors(fixed, relaxed))
        iterations = problem.max_iterations * (attracts | ~is_second)
        end = _continue(fixed, jnp.where(attracts, held, relaxed), factors, problem.rtol, iterations, is_last)
        is_alike = keeps_pattern(guess.reshape(-1, *grid.shape), fixed.to_psi(end.u))
        return _Attempt(last.number + 1, relaxed, end.u, end.residual, end.iterations, is_alike)

    def unfinished(last: _Attempt) -> Array:
        return ~((last.residual <= problem.rtol) & last.is_alike) & (last.number < len(RELAXED))

    zero = jnp.zeros((), int)
    end = lax.while_loop(
        unfinished, attempt, _Attempt(zero, start, start, jnp.asarray(np.inf), zero, jnp.asarray(False))
    )
    differs = (end.residual <= problem.rtol) & ~end.is_alike
    return result_of(StationaryState, problem, functional, end.u, end.residual, end.iterations, differs)
