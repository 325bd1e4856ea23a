"""Ground states, by preconditioned conjugate gradients at fixed norm, differentiated implicitly."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, Int

from ...core import AbstractResult, InputError, Status, first_failure, is_traced, nan_where, placeholder
from ...core.arguments import as_float, require_between, require_choice, require_count
from ...core.devices.backends import default_device
from ...core.devices.memory import require_memory
from ...core.plots import checked_axes
from ...core.quantities import Labels, quantity
from ..discrete import Terms, as_field, field_shape, prepare, require_energy
from ..equation import Equation
from ..grid import Grid, one_time
from .circulation import vortices_lost
from .energy import EnergyFunctional, Vector, dot, tangent, times_i, unit
from .starts import cubic_model, plan_starts, start_field
from .symmetry import symmetry_projector

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ANGLE = 0.5  # of the unit vector in one step
SCREENING_RTOL = 1e-6  # to which several starts are followed before the best is chosen
ON_FACE = 1e-4  # of the peak density, on a face of a periodic box

VORTEX_LOST = (
    "A vortex of guess was lost: without rotation it leaves the cloud, unless a symmetry or the potential "
    "holds it. Put one of charge 1 or 2 at the middle of the box and of a symmetric trap, pin it with a "
    "barrier, or add rotation. For the state without vortices, omit guess."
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

    advice: ClassVar = {
        Status.INVALID_INPUT: (
            "The input is not physical: a value is not finite, a or norm is not positive, guess is zero, or "
            "an energy depends on the phase of psi."
        ),
        Status.NOT_CONVERGED: (
            "The minimisation did not converge. Raise max_iterations, loosen rtol, or give a nearer guess."
        ),
        Status.UNRESOLVED: (
            "The grid does not resolve the state: use more points, or a smaller box. If that does not help, "
            "it has collapsed: with focusing in two or three dimensions there is no ground state above a "
            "critical norm."
        ),
        Status.UNSTABLE: "The rotation throws the state against the walls: lower it, or steepen the trap.",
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
        return (
            f"Ground state on {' x '.join(map(str, self.grid.shape))} points\n"
            f"  energy {float(self.energy):.10g}, chemical potential {mu}\n"
            f"  residual {float(self.residual):.1e} after {int(self.iterations)} iterations"
        )

    def plot(self, ax: "Axes | None" = None, kind: str = "density") -> "Axes":
        """Draw the state: along x in one dimension, and otherwise in the middle x-y plane.

        Args:
            ax: Where to draw. None opens a figure.
            kind: "density" or "phase".
        """
        from ..plots import draw_state

        require_choice("kind", kind, ("density", "phase"))
        draw_state(ax := checked_axes(self, ax), self.grid, self.psi, kind)
        return ax


def ground_state(
    equation: Equation,
    grid: Grid,
    norm: ArrayLike = 1.0,
    guess: ArrayLike | None = None,
    *,
    t: float = 0.0,
    rtol: float = 1e-10,
    max_iterations: int = 20000,
    throw: bool = True,
) -> GroundState:
    """The state of least energy with ∫|ψ|² = `norm`.

    It is spectral along periodic axes. At "dirichlet" or "laplacian_zero" walls ψ = 0, and the state is
    stationary under `RK4`. Absorption is ignored, and any other term without an energy is refused.

    It fails if the grid does not resolve the state, and warns if a trapped cloud reaches the faces of a
    periodic box.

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
        t: The time at which to take what depends on it.
        rtol: On the residual, relative to the size of the terms of H.
        max_iterations: For each start.
        throw: Whether a failure raises `SolverError`, if the values are concrete.
    """
    shape = field_shape(equation, grid)
    # The search holds ψ, Hψ and a direction.
    job = f"A ground state of shape {shape}", 3 * 16 * math.prod(shape), "use fewer points"
    require_memory(*job, equation, norm, guess)
    terms, norm = stationary_terms(equation, grid, t, "ground_state"), as_float("norm", norm)
    if norm.shape not in ((), shape[: -grid.ndim]) or (norm.ndim and terms.mixes_components):
        raise InputError(
            "norm must be one number or, without rabi or another term that mixes the components, one for "
            f"each, not of shape {norm.shape}."
        )
    if not is_traced(norm) and not ((np.asarray(norm) > 0) & np.isfinite(np.asarray(norm))).all():
        raise InputError(f"norm must be positive and finite, not {norm}.")
    rtol = require_between("rtol", rtol, 0, 1)
    start = None if guess is None else as_field("guess", guess, shape)
    if start is not None and not is_traced(start) and not np.asarray(start).any():
        raise InputError("guess is zero everywhere.")
    arguments = terms, norm, start, rtol, require_count("max_iterations", max_iterations, 1), grid
    require_memory(*job, terms, norm, start, program=lambda: _ground_state.trace(*arguments))
    state = _ground_state(*arguments)
    warn_if_on_faces("The state", state.psi, terms, grid)
    if start is not None and not is_traced(state) and state.vortex_lost and state.ok:
        warnings.warn("The vortices of guess were lost: rotate faster to keep them.", stacklevel=2)
    return state.check() if throw else state


def warn_if_on_faces(subject: str, fields: Array, terms: Terms, grid: Grid) -> None:
    """Warns of concrete fields on a face of a periodic box at which the potential has a kink or a jump.

    A ring or a lattice is smooth there. A trap is not, and the box was then meant to be wider than the cloud.
    """
    if is_traced(fields, terms) or terms.potential is None:
        return
    potential, densities = np.asarray(terms.at(0.0, grid).potential), np.abs(np.asarray(fields)) ** 2
    for axis in sorted(set(grid.axes) - set(grid.walled_axes)):
        bends = np.abs(np.diff(potential.take(range(-4, 5), axis, mode="wrap"), 2, axis))
        seam, beside = (bends.take(points, axis).max() for points in ([2, 3], [0, 1, 4, 5, 6]))
        share = densities.take([0, -1], axis).max() / densities.max()
        if seam > 3 * beside + 1e-9 * np.ptp(potential) and share > ON_FACE:
            warnings.warn(
                f"{subject} has {share:.1g} of its peak density at the ends of the periodic "
                f"{'xyz'[: grid.ndim][axis]} axis, where the potential does not join smoothly. It differs "
                "from one in open space: enlarge the box.",
                stacklevel=3,
            )
            return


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
    u: Vector
    h_u: Vector
    energy: Array
    direction: Vector
    previous: Vector  # the last preconditioned gradient
    previous_size: Array
    max_angle: Array
    residual: Array
    iterations: Array


def _minimise(
    functional: EnergyFunctional,
    u: Vector,
    rtol: Array,
    max_iterations: Array,
    project: Callable[[Vector], Vector] = lambda u: u,
) -> _Search:
    """Polak-Ribière directions, with Newton's step along each. A step that raises the energy is shortened."""
    inner = functional.inner

    def unfinished(search: _Search) -> Array:
        return (search.residual > rtol) & (search.iterations < max_iterations)

    def iterate(search: _Search) -> _Search:
        u, h_u = search.u, search.h_u
        gradient, scale = tangent(u, h_u), functional.energy_scale(u)
        preconditioned = functional.preconditioner(u, scale)(gradient)
        size = inner(gradient, preconditioned)
        beta = jnp.maximum(0, (size - inner(gradient, search.previous)) / search.previous_size)
        direction = beta * tangent(u, search.direction) - preconditioned
        direction = jnp.where(inner(direction, gradient) < -1e-3 * size, direction, -preconditioned)
        curvature = inner(direction, functional.hessian(u)(direction))
        longest = search.max_angle * lax.rsqrt(dot(direction, direction).max())
        step = jnp.where(
            curvature > 0, jnp.minimum(-inner(direction, gradient) / curvature, longest), longest
        )
        trial = unit(project(u + step * direction))
        h_trial = functional.hamiltonian(trial)
        before, after = search.energy, functional.energy(trial, h_trial)
        lower = after <= before + 1e-12 * (jnp.abs(before) + scale * inner(u, u))
        residual = jnp.sqrt(dot(gradient, gradient).max()) / scale
        lower &= residual > rtol
        max_angle = jnp.where(
            lower, jnp.minimum(2 * search.max_angle, MAX_ANGLE), search.max_angle * step / longest / 4
        )
        u, h_u, energy = (
            jnp.where(lower, trial, u),
            jnp.where(lower, h_trial, h_u),
            jnp.where(lower, after, before),
        )
        return _Search(
            u,
            h_u,
            energy,
            lower * direction,
            preconditioned,
            size,
            max_angle,
            residual,
            search.iterations + 1,
        )

    u = unit(project(u))
    h_u, zero, infinite = functional.hamiltonian(u), jnp.zeros_like(u), jnp.asarray(np.inf)
    start = _Search(
        u,
        h_u,
        functional.energy(u, h_u),
        zero,
        zero,
        infinite,
        jnp.asarray(MAX_ANGLE),
        infinite,
        jnp.asarray(0),
    )
    return lax.while_loop(unfinished, iterate, start)


class _Best(NamedTuple):
    u: Vector
    energy: Array
    residual: Array
    iterations: Array


def _from_guess(functional: EnergyFunctional, guess: Array, rtol: Array, max_iterations: Array) -> _Best:
    u = functional.from_psi(guess)
    project = symmetry_projector(functional, functional.state(u))
    end = _minimise(functional, u, rtol, max_iterations, functools.partial(functional.on_field, project))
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
        end = _minimise(functional, jnp.where(row == count, best.u, start(row)), tolerance, max_iterations)
        iterations = end.iterations + (row == count) * best.iterations
        new = _Best(end.u, end.energy, end.residual, iterations)
        # Of equal minima the first stays, so that rounding does not choose between them.
        lower = new.energy < best.energy - 1e-9 * norm.sum() * functional.energy_scale(end.u)
        return jax.tree.map(functools.partial(jnp.where, lower | (row == 0) | (row == last)), new, best)

    zero = jnp.zeros(())
    nothing = _Best(jnp.zeros(jax.eval_shape(start, last).shape), zero, zero, jnp.zeros((), int))
    return lax.fori_loop(0, last + 1, attempt, nothing)


def _implicit(functional: EnergyFunctional, found: Vector) -> Vector:
    """`found`, with the derivatives of the state that stays stationary, normalised and in phase with it."""
    fixed = lax.stop_gradient(functional)
    scale = fixed.energy_scale(found)

    def conditions(u: Vector) -> Vector:
        direction = unit(u)
        gauge = u * (dot(u, u) - 1) / 2 + times_i(found) * dot(times_i(found), u)
        return fixed.weights * (tangent(direction, functional.hamiltonian(direction)) + scale * gauge)

    def precondition(v: Vector) -> Vector:
        along_surface = tangent(found, v)
        return (
            fixed.preconditioner(found, scale)(along_surface) + (v - along_surface) / scale
        ) / fixed.weights

    def solve(matrix: Callable[[Vector], Vector], right: Vector) -> Vector:
        x, _ = cg(matrix, right, tol=1e-11, maxiter=5000, M=precondition)
        return nan_where(~(jnp.linalg.norm(matrix(x) - right) <= 1e-6 * jnp.linalg.norm(right)), x)

    return lax.custom_root(
        conditions, found, lambda _, u: u, lambda g, y: lax.custom_linear_solve(g, y, solve, symmetric=True)
    )


@functools.partial(jax.jit, static_argnames="grid")
def _ground_state(
    terms: Terms, norm: Array, guess: Array | None, rtol: Array, max_iterations: Array, grid: Grid
) -> GroundState:
    functional = EnergyFunctional(terms, jnp.atleast_1d(norm), grid)
    fixed, now, guess = lax.stop_gradient((functional, terms.at(0.0, grid), guess))
    lost, rotating = jnp.asarray(False), jnp.asarray(now.rotation is not None and now.rotation != 0)
    if guess is None:
        found, lowest, residual, iterations = _from_starts(
            fixed, lax.stop_gradient(norm), rtol, max_iterations
        )
    else:
        found, lowest, residual, iterations = _from_guess(fixed, guess, rtol, max_iterations)
        lost = vortices_lost(guess.reshape(-1, *grid.shape), fixed.to_psi(found), rotating)
    u = _implicit(functional, found)
    h_u, psi = functional.hamiltonian(u), functional.to_psi(u)
    failures = {
        Status.INVALID_INPUT: ~(_has_minimum(fixed, found) & (norm > 0).all() & jnp.isfinite(lowest)),
        Status.UNRESOLVED: fixed.unresolved(fixed.to_psi(found)),
        Status.UNSTABLE: _touches_faces(fixed, found) | (lost & ~rotating),
        Status.NOT_CONVERGED: ~(residual <= rtol),
    }
    status = first_failure(failures)
    state = GroundState(
        psi if terms.s.ndim else psi[0],
        dot(u, h_u).reshape(norm.shape),
        functional.energy(u, h_u),
        norm,
        residual * fixed.energy_scale(found),
        iterations,
        status,
        grid,
        lost & (status == jnp.where(rotating, Status.OK.value, Status.UNSTABLE.value)),
    )
    return nan_where(status != 0, state)


def _has_minimum(functional: EnergyFunctional, u: Vector) -> Array:
    """Whether the terms are valid, with a kinetic energy that is bounded below and an energy of no phase."""
    terms = functional.terms
    checks = [terms.valid(), *((a > 0).all() for a in jax.tree.leaves(terms.a) if not terms.symbols)]
    if terms.extra is not None and terms.extra.general:
        turned = u * np.cos(1) + times_i(u) * np.sin(1)
        torque = dot(times_i(turned), h_u := functional.hamiltonian(turned))
        checks.append(jnp.abs(torque).max() <= 1e-8 * (jnp.linalg.norm(h_u) + functional.energy_scale(u)))
    return jnp.stack(checks).all()


def _touches_faces(functional: EnergyFunctional, u: Vector) -> Array:
    """Whether a rotating state lies on the faces of a periodic box, where the rotation has a jump."""
    grid, densities = functional.grid, functional.densities(u)
    faces = [densities.take(0, axis).max() for axis in grid.axes[:2] if axis not in grid.walled_axes]
    if functional.terms.rotation is None or not faces:
        return jnp.asarray(False)
    return (functional.terms.rotation != 0) & (jnp.stack(faces).max() > 1e-3 * densities.max())
