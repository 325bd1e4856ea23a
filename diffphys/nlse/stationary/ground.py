"""Ground states, by preconditioned conjugate gradients at fixed norm, differentiated implicitly."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Int

from ...core import AbstractResult, InputError, Status, first_failure, is_traced, nan_where, placeholder
from ...core.arguments import as_float, require_between, require_choice, require_count
from ...core.devices.backends import default_device
from ...core.devices.memory import require_memory
from ...core.plots import checked_axes
from ...core.quantities import Labels, quantity
from ..box import warn_if_on_faces
from ..discrete import Terms, as_field, field_shape, prepare, require_energy
from ..equation import Equation
from ..grid import Grid, one_time
from ..observables import integrate
from ..pairs import density
from .apex import apex_potential
from .circulation import vortices_lost
from .energy import EnergyFunctional, Vector, dot, times_i
from .implicit import with_derivatives
from .starts import cubic_model, plan_starts, start_field
from .symmetry import symmetry_projector

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ANGLE = 0.5  # of the unit vector in one step
ROUND = 10  # iterations, after which the free moves are renewed and a spurious state is given up
ESCAPED = 1e-2  # of the peak density, on a face at which a term ends
SCREENING_RTOL = 1e-6  # to which several starts are followed before the best is chosen
State = TypeVar("State", bound="GroundState")

VORTEX_LOST = (
    "A vortex of guess was lost: without rotation it leaves the cloud, unless a symmetry or the potential "
    "holds it. Put one of charge 1 or 2 at the middle of the box and of a symmetric trap, pin it with a "
    "barrier, or add rotation. For the state without vortices, omit guess."
)


ON_FACES = (
    "The state lies on the faces of the box. A dipolar gas without a trap may not be bound: it needs more "
    "atoms or a lower scattering length, or a narrow guess for a metastable droplet. Otherwise enlarge the "
    "box, or name in the term's periodic the axes along which the gas repeats. If the rotation throws the "
    "state against the walls, lower it, or steepen the trap."
)


class GroundState(AbstractResult):
    """A minimum of the energy at fixed norm.

    Attributes:
        psi: The state, shaped like the grid. Components add a first axis.
        chemical_potential: μ, so that ψ turns as exp(−iμt). It is shaped like `norm`.
        energy: Of the whole state, not per norm. With rotation it includes −ΩLz.
        norm: As it was given: one number, or one for each component.
        iterations: Of the minimisation that gave the state.
        status: A `Status`, zero for success.
        grid: That of the state.
        residual: ‖Hψ − μψ‖/‖ψ‖.
        vortex_lost: Whether the state lacks a vortex of its guess, or under rotation all of them.
        magnetization: As it was given, or None.
        magnetic_potential: With a magnetization, λ = ∂E/∂M. Component m then turns as exp(−i(μ + λm)t).
            With all atoms in m = 0, E(M) has a corner, and λ is −p: the linear Zeeman shift is taken out.
    """

    psi: Complex[Array, "*field"] = quantity(axes="*grid")
    chemical_potential: Float[Array, "*groups"] = quantity(axes="*component")
    energy: Float[Array, ""]
    norm: Float[Array, "*groups"] = quantity(axes="*component")
    residual: Float[Array, ""] = quantity(unit="1")
    iterations: Int[Array, ""]
    status: Int[Array, ""]
    grid: Grid = eqx.field(static=True)
    vortex_lost: Bool[Array, ""] | bool = False
    magnetization: Float[Array, ""] | None = None
    magnetic_potential: Float[Array, ""] | None = None

    title: ClassVar[str] = "Ground state"
    advice: ClassVar = {
        Status.INVALID_INPUT: (
            "The input is not physical: a value is not finite, a or norm is not positive, guess is zero, or "
            "an energy depends on the phase of psi. A magnetization needs an equation that keeps it, and a "
            "guess whose components can hold it."
        ),
        Status.NOT_CONVERGED: (
            "The minimisation did not converge. Raise max_iterations, loosen rtol, or give a nearer guess."
        ),
        Status.UNRESOLVED: (
            "The grid does not resolve the state: use more points, or a smaller box. If that does not help, "
            "it has collapsed: with focusing in two or three dimensions there is no ground state above a "
            "critical norm."
        ),
        Status.UNSTABLE: ON_FACES,
    }

    def saved_labels(self) -> Labels:
        """The coordinates of the grid, for files."""
        return {name: (name, axis.ravel()) for name, axis in zip("xyz", self.grid.coordinates, strict=False)}

    @property
    def message(self) -> str:
        """The first failure in words, or "ok". Needs concrete values."""
        text, first = super().message, np.argmax(np.ravel(self.status) != 0)
        lost = np.broadcast_to(self.vortex_lost, self.status.shape).flat[first]
        return text.replace(self.advice[Status.UNSTABLE], VORTEX_LOST) if lost else text

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        mu = ", ".join(f"{value:.10g}" for value in np.ravel(self.chemical_potential))
        if self.magnetization is not None and self.magnetic_potential is not None:
            populations = ", ".join(f"{x:.6g}" for x in np.asarray(integrate(self.grid, density(self.psi))))
            mu += f"\n  norms {populations}, magnetic potential {float(self.magnetic_potential):.6g}"
        return (
            f"{self.title} on {' x '.join(map(str, self.grid.shape))} points\n"
            f"  energy {float(self.energy):.10g}, chemical potential {mu}\n"
            f"  residual {float(self.residual):.1e} after {int(self.iterations)} iterations"
        )

    def plot(self, ax: "Axes | None" = None, kind: str = "density", plane: str = "xy") -> "Axes":
        """Draw the state: along x in one dimension, and otherwise in a plane through the middle.

        Args:
            ax: Where to draw. None opens a figure.
            kind: "density" or "phase".
            plane: The horizontal and the vertical axis, such as "zx".
        """
        from ..plots import draw_state

        require_choice("kind", kind, ("density", "phase"))
        draw_state(ax := checked_axes(self, ax), self.grid, self.psi, kind, plane)
        return ax


def ground_state(
    equation: Equation,
    grid: Grid,
    norm: ArrayLike = 1.0,
    guess: ArrayLike | None = None,
    *,
    magnetization: ArrayLike | None = None,
    t: float = 0.0,
    rtol: float = 1e-10,
    max_iterations: int = 20000,
    throw: bool = True,
) -> GroundState:
    """The state of least energy with ∫|ψ|² = `norm`.

    It is spectral along periodic axes. At "dirichlet" or "laplacian_zero" walls ψ = 0, and the state is
    stationary under `RK4`. Absorption is ignored, and any other term without an energy is refused.

    It fails if the grid does not resolve the state, and warns if a trapped cloud reaches the faces of a
    periodic box. A dipolar cloud that has 1 % of its peak density there is a failure.

    Args:
        equation: The physics. Its units are those of the result.
        grid: Periodic, or with walls that are not "msd".
        norm: With several components, one for each, or one number for their sum. With a term that mixes
            them, such as Rabi coupling, only the sum is fixed.
        guess: A field from which to find the nearest minimum. A symmetry about the middle of the box that
            forces a vortex or a node on it is kept. Without rotation, the loss of a vortex is a failure,
            unless the guess is random. With rotation, the loss of all gives a warning. The default tries each
            well that may hold the lowest state, each arrangement of the components and, with rotation,
            several numbers of vortices.
        magnetization: For three components of spin 1, M = ∫|ψ₁|² − |ψ₋₁|², which is then fixed too. It lies
            between −`norm` and `norm`.
        t: The time at which to take what depends on it.
        rtol: On the residual, relative to the size of the terms of H.
        max_iterations: For each start.
        throw: Whether a failure raises `SolverError`, if the values are concrete.
    """
    given = norm, guess, magnetization, t, rtol, max_iterations
    problem = checked_problem("ground_state", _ground_state, equation, grid, *given)
    state = _ground_state(problem, grid)
    warn_if_on_faces("The state", state.psi, equation, problem.terms, grid)
    if guess is not None and not is_traced(state) and state.vortex_lost and state.ok:
        warnings.warn("The vortices of guess were lost: rotate faster to keep them.", stacklevel=2)
    return state.check() if throw else state


class Problem(NamedTuple):
    """The checked arguments of a search for a stationary state."""

    terms: Terms
    norm: Array
    guess: Any
    magnetization: Array | None
    rtol: Any
    max_iterations: Any

    def functional(self, grid: Grid) -> EnergyFunctional:
        return EnergyFunctional(self.terms, jnp.atleast_1d(self.norm), grid, self.magnetization)


def checked_problem(caller: str, program: Any, equation: Equation, grid: Grid, *given: Any) -> Problem:
    """`given` are norm, guess, magnetization, t, rtol and max_iterations. `program` must fit in memory."""
    (norm, guess, magnetization, t, rtol, max_iterations), shape = given, field_shape(equation, grid)
    # The search holds ψ, Hψ and a direction.
    job = f"A {caller.replace('_', ' ')} of shape {shape}", 3 * 16 * math.prod(shape), "use fewer points"
    require_memory(*job, equation, norm, guess)
    terms, norm = stationary_terms(equation, grid, t, caller), as_float("norm", norm)
    if norm.shape not in ((), shape[: -grid.ndim]) or (norm.ndim and terms.mixes_components):
        raise InputError(
            "norm must be one number or, without rabi or another term that mixes the components, one for "
            f"each, not of shape {norm.shape}."
        )
    if not is_traced(norm) and not ((np.asarray(norm) > 0) & np.isfinite(np.asarray(norm))).all():
        raise InputError(f"norm must be positive and finite, not {norm}.")
    if magnetization is not None:
        magnetization = as_float("magnetization", magnetization)
        if shape[: -grid.ndim] != (3,) or norm.ndim or magnetization.ndim:
            raise InputError("magnetization must be one number, and needs three components with one norm.")
        if not is_traced(magnetization, norm) and not abs(np.asarray(magnetization)) <= np.asarray(norm):
            raise InputError(f"magnetization must lie between -norm and norm = {norm}, not {magnetization}.")
    rtol = require_between("rtol", rtol, 0, 1)
    start = None if guess is None else as_field("guess", guess, shape)
    if start is not None and not is_traced(start) and not np.asarray(start).any():
        raise InputError("guess is zero everywhere.")
    limit = require_count("max_iterations", max_iterations, 1)
    problem = Problem(terms, norm, start, magnetization, rtol, limit)
    require_memory(*job, problem[:4], program=lambda: program.trace(problem, grid))
    return problem


def stationary_terms(equation: Equation, grid: Grid, t: float, caller: str) -> Terms:
    """The terms at time `t` and without absorption, if they have stationary states on this grid."""
    if grid.wall == "msd":
        raise InputError("Stationary states need boundary='periodic' or 'dirichlet': 'msd' fixes no norm.")
    options = {"zero_walls": True, "platform": default_device().platform}
    terms = prepare(equation, grid, one_time("t", t), **options)._replace(absorption=None)
    require_energy(terms, caller)
    if not (terms.symbols or callable(a := equation.a) or is_traced(a)) and np.min(np.asarray(a)) <= 0:
        raise InputError(f"{caller} needs a positive a, or the energy has no minimum, and a is {a}.")
    return terms


class _Search(NamedTuple):
    """`u` is the lowest state so far, and the next trial is a `step` along `direction` from it."""

    u: Vector
    energy: Array
    residual: Array
    scale: Array
    direction: Vector
    step: Array
    previous: Vector  # the last preconditioned gradient
    previous_size: Array
    max_angle: Array
    iterations: Array


def minimise(
    functional: EnergyFunctional,
    u: Vector,
    rtol: Array,
    max_iterations: Array,
    project: Callable[[Vector], Vector] = lambda u: u,
) -> _Search:
    """Polak-Ribière directions, with Newton's step along each. A step that raises the energy is shortened.

    An iteration applies H, its derivative and the preconditioner once each.
    """
    inner = functional.inner

    def unfinished(search: _Search) -> Array:
        return (search.residual > rtol) & (search.iterations < max_iterations)

    def iterate(moves: list[Vector], last: _Search) -> _Search:
        u = functional.retract(project(last.u + last.step * last.direction))
        (here, hessian), along = functional.linearize(u), functional.projector(u)
        gradient = functional.gradient(u, here.h_u)
        gradient = gradient if functional.magnetization is None else along(gradient)
        held = [move * functional.is_idle(move, gradient, here.scale) for move in moves]
        gradient = functional.without(held, gradient)
        residual = jnp.sqrt(dot(gradient, gradient).max()) / here.scale

        preconditioned = functional.precondition(here, gradient)
        size, uphill = inner(gradient, preconditioned), inner(gradient, last.direction)
        beta = jnp.maximum(0, (size - inner(gradient, last.previous)) / last.previous_size)
        beta = jnp.where(beta * uphill < 0.999 * size, beta, 0)
        direction = functional.without(held, along(beta * last.direction - preconditioned))
        curvature = inner(direction, hessian(direction))
        max_angle = jnp.minimum(2 * last.max_angle, MAX_ANGLE)
        longest = max_angle * lax.rsqrt(dot(direction, direction).max())
        step = jnp.where(curvature > 0, jnp.minimum((size - beta * uphill) / curvature, longest), longest)

        margin = 1e-12 * (jnp.abs(last.energy) + here.scale * functional.norms.sum())
        is_lower = (here.energy <= last.energy + margin) | (last.iterations == 0)
        rest = {"previous": preconditioned, "iterations": last.iterations + 1}
        taken = u, here.energy, residual, here.scale, direction, step
        refused = last._replace(step=last.step / 4)[: len(taken)]
        return _Search(
            *(jnp.where(is_lower, new, old) for new, old in zip(taken, refused, strict=True)),
            previous_size=jnp.where(is_lower, size, jnp.inf),
            max_angle=jnp.where(is_lower, max_angle, last.max_angle / 4),
            **rest,
        )

    def one_round(search: _Search) -> _Search:
        moves = [] if is_free is None else functional.unit_moves(search.u, is_free)
        end = search.iterations + ROUND
        return lax.while_loop(
            lambda search: unfinished(search) & (search.iterations < end),
            functools.partial(iterate, moves),
            search,
        )

    def goes_on(search: _Search) -> Array:
        return unfinished(search) & ~(functional.is_spurious(search.u) & (search.iterations > 20))

    u = functional.retract(project(u))
    is_free = None if functional.terms.extra is None else functional.free_axes(u)
    zero, (infinite, nothing, angle) = jnp.zeros_like(u), jnp.array([np.inf, 0, MAX_ANGLE])
    start = _Search(u, infinite, infinite, nothing, zero, nothing, zero, infinite, angle, jnp.zeros((), int))
    return lax.while_loop(goes_on, one_round, start)


class _Best(NamedTuple):
    u: Vector
    energy: Array
    residual: Array
    iterations: Array


def _from_guess(functional: EnergyFunctional, guess: Array, rtol: Array, max_iterations: Array) -> _Best:
    u = functional.from_psi(guess)
    end = minimise(functional, u, rtol, max_iterations, symmetry_projector(functional, u))
    return _Best(end.u, end.energy, end.residual, end.iterations)


def _from_starts(functional: EnergyFunctional, norm: Array, rtol: Array, max_iterations: Array) -> _Best:
    """Screens the starts, and then finishes the best. One loop does both, so that it compiles once."""
    model = cubic_model(functional)
    starts = plan_starts(functional, model, norm)
    count = starts.wanted.sum()
    last = jnp.where(count > 1, count, 0)

    def start(row: Array) -> Vector:
        return functional.from_psi(start_field(functional, starts, row, model))

    def attempt(row: Array, best: _Best) -> _Best:
        tolerance = jnp.where(row == last, rtol, jnp.maximum(rtol, SCREENING_RTOL))
        end = minimise(functional, jnp.where(row == count, best.u, start(row)), tolerance, max_iterations)
        iterations = end.iterations + (row == count) * best.iterations
        energy = jnp.where(functional.is_spurious(end.u), jnp.inf, end.energy)
        new = _Best(end.u, energy, end.residual, iterations)
        # Of equal minima the first stays, so that rounding does not choose between them.
        lower = new.energy < best.energy - 1e-9 * norm.sum() * end.scale
        return jax.tree.map(functools.partial(jnp.where, lower | (row == 0) | (row == last)), new, best)

    zero = jnp.zeros(())
    nothing = _Best(jnp.zeros(jax.eval_shape(start, last).shape), zero, zero, jnp.zeros((), int))
    return lax.fori_loop(0, last + 1, attempt, nothing)


@functools.partial(jax.jit, static_argnames="grid")
def _ground_state(problem: Problem, grid: Grid) -> GroundState:
    functional = problem.functional(grid)
    fixed, norm, guess = lax.stop_gradient((functional, problem.norm, problem.guess))
    lost, rotation = jnp.asarray(False), fixed.terms.rotation
    rotating = jnp.asarray(rotation is not None and rotation != 0)
    if guess is None:
        end = _from_starts(fixed, norm, problem.rtol, problem.max_iterations)
    else:
        end = _from_guess(fixed, guess, problem.rtol, problem.max_iterations)
        lost = vortices_lost(guess.reshape(-1, *grid.shape), fixed.to_psi(end.u), rotating)
    state = result_of(GroundState, problem, functional, end.u, end.residual, end.iterations, lost & ~rotating)
    lost &= state.status == jnp.where(rotating, Status.OK.value, Status.UNSTABLE.value)
    return dataclasses.replace(state, vortex_lost=lost)


def result_of(
    kind: type[State],
    problem: Problem,
    functional: EnergyFunctional,
    found: Vector,
    residual: Array,
    iterations: Array,
    is_unlike_guess: Array,
) -> State:
    """The state that a search has found, judged, and with its derivatives."""
    fixed, norm, u = lax.stop_gradient(functional), problem.norm, with_derivatives(functional, found)
    (h_u, energy, scale, _), psi = functional.evaluate(u), functional.to_psi(u)
    mu, multiplier, scale = dot(u, h_u).reshape(norm.shape), None, lax.stop_gradient(scale)
    if functional.magnetization is not None:
        at_apex = apex_potential(functional, u, is_minimum=kind is GroundState)
        multiplier = jnp.where(fixed.is_at_apex(found), at_apex, functional.multiplier(u, h_u))
        mu -= multiplier * functional.magnetization
    failures = {
        Status.INVALID_INPUT: ~(_has_minimum(fixed, found, scale) & (norm > 0).all() & jnp.isfinite(energy)),
        Status.UNRESOLVED: fixed.unresolved(fixed.to_psi(found)),
        Status.UNSTABLE: _touches_faces(fixed, found) | is_unlike_guess,
        Status.NOT_CONVERGED: ~(residual <= problem.rtol),
    }
    status, residual = first_failure(failures), residual * scale
    fields = psi if fixed.terms.s.ndim else psi[0], mu, energy, norm, residual, iterations, status, fixed.grid
    return nan_where(status != 0, kind(*fields, jnp.asarray(False), problem.magnetization, multiplier))


def _has_minimum(functional: EnergyFunctional, u: Vector, scale: Array) -> Array:
    """Whether the terms are valid, with a kinetic energy that is bounded below and an energy of no phase."""
    terms = functional.terms
    checks = [terms.valid(), *((a > 0).all() for a in jax.tree.leaves(terms.a) if not terms.symbols)]
    charges = [jnp.ones(())] if terms.extra is not None and terms.extra.general else []
    if functional.magnetization is not None:
        checks.append(jnp.abs((functional.spins * u**2).sum()) < 1e-9)
        charges.append(functional.spins)
    for charge in charges:
        turned = u * jnp.cos(charge) + times_i(u) * jnp.sin(charge)
        torque = dot(charge * times_i(turned), h_u := functional.hamiltonian(turned))
        checks.append(jnp.abs(torque).max() <= 1e-8 * (jnp.linalg.norm(h_u) + scale))
    return jnp.stack(checks).all()


def _touches_faces(functional: EnergyFunctional, u: Vector) -> Array:
    """Whether the state lies on faces of a periodic box at which a term ends, or the rotation has a jump."""
    grid, touches = functional.grid, functional.on_open_faces(u) > ESCAPED
    if (rotation := functional.terms.rotation) is None:
        return touches
    axes = [axis for axis in grid.axes[:2] if axis not in grid.walled_axes]
    return touches | ((rotation != 0) & (functional.on_faces(u, axes) > 1e-3))
