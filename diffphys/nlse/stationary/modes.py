"""Bogoliubov frequencies: the small oscillations about a stationary state.

A small change v of the state obeys v_t = −iAv, where A is the Hessian of E − μN. At a minimum A is
positive, so the lowest frequencies are the reciprocals of the largest eigenvalues of the definite pencil
(−iJ, A), with J the real form of i. They are found by LOBPCG (Knyazev 2001), which needs no matrix.
Other states are left to `indefinite`.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Inexact, Int

from ...core import (
    AbstractResult,
    InputError,
    Status,
    first_failure,
    is_traced,
    nan_where,
    placeholder,
    require_count,
)
from ...core.devices.memory import require_memory
from ...core.plots import checked_axes
from ...core.quantities import quantity
from ..box import warn_if_on_faces
from ..discrete import Terms, field_shape
from ..equation import Equation
from ..grid import Grid, along
from ..resolution import UNRESOLVED, spectral_tail
from . import indefinite
from .energy import EnergyFunctional, Vector, times_i
from .excited import StationaryState
from .ground import GroundState, stationary_terms

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Basis = Complex[Array, "vectors 2 groups members *points"]

SPARE = 4  # vectors beyond those asked for, so that a cluster of frequencies is not cut
SHIFT = 1e-9  # of the energy scale, added to A so that a broken symmetry leaves it positive
ZERO = 1e-6  # of the energy scale: a frequency below it is that of a symmetry
TOLERANCE = 1e-6  # on the vectors; the frequencies get its square
MAX_ITERATIONS = 2000
MOST_ROOM = 64  # for negative directions of A, and twice as much for modes beyond those asked for
PINNED = 3e-4  # of the highest frequency: the most by which aliasing may shift one
MIDPOINT = np.array([-5, 49, -245, 1225, 1225, -245, 49, -5]) / 2048  # Lagrange's weights


class Modes(AbstractResult):
    """The lowest Bogoliubov modes: ψ = [ψ₀ + u·exp(−iωt) + conj(v)·exp(iωt)]·exp(−iμt).

    Attributes:
        frequencies: ω, rising, without the zeros of the global phases. Those of a `StationaryState` are
            complex, with Re ω ≥ 0 and Im ω ≥ 0, rising in Re ω, and without the zero of any symmetry.
        u: The particle part of each mode, along a first axis. It is orthogonal to the ground state.
        v: The hole part, with ∫|u|² − |v|² = 1, or `signature`. If that is 0, ∫|u|² + |v|² = 1. Neither
            carries derivatives.
        status: A `Status`, zero for success.
        residual: The largest relative error of a mode.
        signature: For a `StationaryState`, the sign of each mode's energy, or 0 if the mode grows. A negative
            one is an instability only if there is dissipation.
        growth: For a `StationaryState`, the largest Im ω of all its modes, also beyond those listed.
    """

    frequencies: Inexact[Array, " modes"] = quantity(axes="mode")
    u: Complex[Array, "modes *field"] = quantity(axes="mode *axis")
    v: Complex[Array, "modes *field"] = quantity(axes="mode *axis")
    residual: Float[Array, ""] = quantity(unit="1")
    status: Int[Array, ""]
    signature: Float[Array, " modes"] | None = quantity(axes="mode", unit="1", default=None)
    growth: Float[Array, ""] | None = None

    advice: ClassVar = {
        Status.INVALID_INPUT: "The state is not a stationary state of this equation: pass its ground_state.",
        Status.UNSTABLE: (
            "The state is a saddle of the energy and not a minimum, as a dark soliton is, or a vortex "
            "without enough rotation. For its modes, find it with nlse.stationary_state."
        ),
        Status.NOT_CONVERGED: "The modes did not converge. Raise count, or use a smaller box.",
        Status.UNRESOLVED: (
            "The grid does not resolve the highest modes, or it pins a soliton or a vortex: use more points, "
            "or lower count."
        ),
    }

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        listed = np.array2string(np.asarray(self.frequencies), precision=6, threshold=24)
        text = f"Bogoliubov frequencies {listed}\n  residual {float(self.residual):.1e}"
        if self.growth is None or self.signature is None:
            return text
        verdict = (
            f"unstable, with the growth rate {float(self.growth):.6g}" if self.growth else "no mode grows"
        )
        return f"{text}\n  {verdict}; {int((self.signature < 0).sum())} of these modes have negative energy"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the frequencies in order or, if they are complex, in their plane.

        Args:
            ax: Where to draw. None opens a figure.
        """
        ax = checked_axes(self, ax)
        if self.signature is not None:
            for sign, marker, label in (
                (1, "o", "positive energy"),
                (-1, "s", "negative energy"),
                (0, "^", "growing"),
            ):
                omega = np.asarray(self.frequencies)[np.asarray(self.signature) == sign]
                ax.plot(omega.real, omega.imag, marker, label=label)
            ax.set(xlabel=r"Re $\omega$", ylabel=r"Im $\omega$")
            ax.legend()
            return ax
        ax.plot(np.arange(1, len(self.frequencies) + 1), self.frequencies, "o")
        ax.set(xlabel="mode", ylabel=r"$\omega$", ylim=(0, None))
        ax.locator_params("x", integer=True)
        return ax


def bogoliubov(
    equation: Equation, grid: Grid, state: GroundState, count: int = 5, *, t: float = 0.0, throw: bool = True
) -> Modes:
    """The `count` lowest modes of `state`, a result of `ground_state` or `stationary_state`.

    The frequencies have first derivatives. A continuous symmetry that a ground state breaks, such as the
    place of a free soliton, gives one near zero. It fails if the grid does not resolve a mode, and warns if a
    mode of a trapped cloud reaches the faces of a periodic box.

    Args:
        equation: The one of `state`. The frequencies are in its units of energy.
        grid: That of `state`.
        state: A ground state must be a minimum of the energy. For a `StationaryState` the frequencies are
            complex, and a positive imaginary part is a rate of growth.
        count: How many modes.
        t: The time at which to take what depends on it.
        throw: Whether a failure raises `SolverError`, if the values are concrete.
    """
    shape, terms = field_shape(equation, grid), stationary_terms(equation, grid, t, "bogoliubov")
    if not isinstance(state, GroundState) or state.grid != grid or state.psi.shape != shape:
        raise InputError("state must be the result of nlse.ground_state or stationary_state for this grid.")
    unknowns = math.prod(grid.shape[axis] - 2 * (axis in grid.walled_axes) for axis in grid.axes)
    unknowns *= math.prod(shape[: -grid.ndim])
    count = require_count("count", count, 1, max(1, min(200, unknowns // 3 - SPARE)))
    arguments = terms, state.psi, state.norm, (state.magnetization, state.magnetic_potential), grid, count
    job, needed = f"Finding {count} modes of shape {shape}", 2 * 16 * count * math.prod(shape)  # u and v
    remedy = "lower count, or use fewer points"
    is_excited, directions = isinstance(state, StationaryState), max(8, count // 2)
    room = indefinite.Room(directions, count + directions + 2)
    while True:
        program, rest = (_of_any_state, (room,)) if is_excited else (_bogoliubov, ())
        require_memory(
            job, needed, remedy, arguments[:4], program=functools.partial(program.trace, *arguments, *rest)
        )
        modes, overflow = program(*arguments, *rest)
        if overflow is None or is_traced(overflow) or not np.any(overflow):
            break
        directions, kept = (n * (1 + is_full) for n, is_full in zip(room, overflow.tolist(), strict=True))
        room = indefinite.Room(directions, max(kept, count + directions + 2))
        if directions > MOST_ROOM or kept > count + 2 * MOST_ROOM:
            break
    warn_if_on_faces("A mode", modes.u, equation, terms, grid)
    return modes.check() if throw else modes


def _on_each(operator: Callable[[Vector], Vector], basis: Basis) -> Basis:
    """A real operator on complex vectors."""
    images = jax.vmap(operator)(jnp.concatenate([basis.real, basis.imag]))
    return lax.complex(*jnp.split(images, 2))


def _gram(functional: EnergyFunctional, left: Basis, right: Basis) -> Complex[Array, "left right"]:
    return left.reshape(len(left), -1).conj() @ (functional.weights * right).reshape(len(right), -1).T


def _diagonal(functional: EnergyFunctional, left: Basis, right: Basis) -> Float[Array, " vectors"]:
    return (left.conj() * functional.weights * right).real.reshape(len(left), -1).sum(1)


def _times(factors: Array, basis: Basis) -> Basis:
    return along(-basis.ndim, factors) * basis


def _symplectic(basis: Basis) -> Basis:
    return -1j * jax.vmap(times_i)(basis)


class _Iterate(NamedTuple):
    x: Basis
    previous: Basis
    residual: Array
    saddle: Array
    iterations: Array


def _without_derivatives(function: Callable[..., Any]) -> Callable[..., Any]:
    """A frequency is stationary in its vectors, so first derivatives need none of theirs."""
    wrapped = eqx.filter_custom_jvp(function)

    @wrapped.def_jvp
    def _(primals: Any, tangents: Any, **options: Any) -> Any:
        end = wrapped(*_not_differentiated(primals), **options)
        return end, jax.tree.map(lambda x: jnp.zeros_like(x) if eqx.is_inexact_array(x) else None, end)

    return wrapped


_spectrum = _without_derivatives(indefinite.solve)


@_without_derivatives
def _lowest(functional: EnergyFunctional, u: Vector, *, count: int) -> _Iterate:
    here, hessian, size = functional.evaluate(u), functional.hessian(u), count + SPARE
    scale, precondition = here.scale, functional.preconditioner(u, here)
    gram = functools.partial(_gram, functional)
    shifted_hessian = functools.partial(_on_each, lambda v: hessian(v) + SHIFT * scale * v)

    def iterate(last: _Iterate) -> _Iterate:
        x, a_x = last.x, shifted_hessian(last.x)
        inverses = _diagonal(functional, x, _symplectic(x)) / _diagonal(functional, x, a_x)
        errors = _symplectic(x) - _times(inverses, a_x)
        corrections = _on_each(precondition, errors)
        weight = _diagonal(functional, _symplectic(x), _on_each(precondition, _symplectic(x)))
        relative = jnp.sqrt(jnp.abs(_diagonal(functional, errors, corrections) / weight))
        # The spin of a ferromagnet turns at no frequency, so the error of that mode is relative to `scale`.
        residual = jnp.where(
            jnp.abs(inverses) * scale * ZERO > 1, relative / jnp.abs(inverses * scale), relative
        )
        residual = residual[:count].max()

        basis = _on_each(functional.projector(u), jnp.concatenate([x, corrections, last.previous]))
        basis = _times(lax.rsqrt(_diagonal(functional, basis, basis) + np.finfo(float).tiny), basis)
        overlaps, axes = jnp.linalg.eigh(gram(basis, basis))
        independent = overlaps > 1e-10
        axes = axes * jnp.where(independent, lax.rsqrt(overlaps), 0)
        flat = jnp.tensordot(axes, basis, (0, 0))
        stiff, principal = jnp.linalg.eigh(gram(flat, shifted_hessian(flat)) + jnp.diag(scale * ~independent))
        principal = principal * lax.rsqrt(jnp.maximum(stiff, SHIFT * scale))
        _, best = jnp.linalg.eigh(-principal.conj().T @ gram(flat, _symplectic(flat)) @ principal)
        mix = axes @ principal @ best[:, :size]
        x, previous = jnp.tensordot(mix, basis, (0, 0)), jnp.tensordot(mix[size:], basis[size:], (0, 0))
        return _Iterate(x, previous, residual, stiff[0] < -1e-6 * scale, last.iterations + 1)

    def unfinished(last: _Iterate) -> Array:
        return (last.residual > TOLERANCE) & ~last.saddle & (last.iterations < MAX_ITERATIONS)

    noise = np.random.default_rng(0).normal(size=(2, size, *u.shape))
    x = _on_each(precondition, _on_each(precondition, lax.complex(*jnp.asarray(noise))))
    start = _Iterate(x, jnp.zeros_like(x), jnp.asarray(np.inf), jnp.asarray(False), jnp.asarray(0))
    return lax.while_loop(unfinished, iterate, start)


@jax.custom_jvp
def _not_differentiated(tree: Any) -> Any:
    return tree


@_not_differentiated.defjvp
def _refuse(primals: Any, tangents: Any) -> Any:
    raise InputError("Bogoliubov frequencies have first derivatives only.")


@functools.partial(jax.jit, static_argnames=("grid", "count"))
def _bogoliubov(
    terms: Terms, psi: Array, norm: Array, spin: Any, grid: Grid, count: int
) -> tuple[Modes, None]:
    functional = EnergyFunctional(terms, jnp.atleast_1d(norm), grid, *spin)
    u = functional.from_psi(psi)
    end = _lowest(functional, u, count=count)
    x = _on_each(functional.projector(u), end.x[:count])
    action = _diagonal(functional, x, _symplectic(x))
    frequencies = _diagonal(functional, x, _on_each(functional.hessian(u), x)) / action
    failures = {Status.UNSTABLE: end.saddle, Status.NOT_CONVERGED: ~(end.residual <= TOLERANCE)}
    return _judged(functional, u, _times(lax.rsqrt(2 * action), x), failures, frequencies, end.residual), None


@functools.partial(jax.jit, static_argnames=("grid", "count", "room"))
def _of_any_state(
    terms: Terms, psi: Array, norm: Array, spin: Any, grid: Grid, count: int, room: indefinite.Room
) -> tuple[Modes, Array]:
    """The modes, and whether there was too little `room`."""
    functional = EnergyFunctional(terms, jnp.atleast_1d(norm), grid, *spin)
    u = functional.from_psi(psi)
    end = _spectrum(functional, u, count=count, room=room)
    x, y = (_on_each(functional.projector(u), z) for z in (end.right, end.left))

    def quotients(images: Basis) -> Complex[Array, " modes"]:
        return jnp.diag(_gram(functional, y, images)) / jnp.diag(_gram(functional, y, _symplectic(x)))

    omega = quotients(_on_each(functional.hessian(u), x))
    omega, grows = lax.complex(omega.real * end.parts[0], omega.imag * end.parts[1]), end.parts[1]
    action = jnp.where(grows, _diagonal(functional, x, x), _diagonal(functional, x, _symplectic(x)))
    failures = {
        Status.NOT_CONVERGED: ~(end.residual <= indefinite.TOLERANCE) | end.overflow.any(),
        Status.UNRESOLVED: jnp.abs(quotients(_aliasing(functional, u, x))).max()
        > PINNED * jnp.abs(omega).max(),
    }
    signature, x = jnp.sign(action) * ~grows, _times(lax.rsqrt(2 * jnp.abs(action)), x)
    more = {"signature": signature[:count], "growth": omega[-1].imag}
    return _judged(functional, u, x[:count], failures, omega[:count], end.residual, **more), end.overflow


def _aliasing(functional: EnergyFunctional, u: Vector, x: Basis) -> Basis:
    """About the error of Ax: that of the nonlinear terms changes its sign if the grid moves by half a cell.

    The state is moved instead, by several odd numbers of half cells, which interpolates the coefficients that
    depend on place. The linear terms are those that remain for a faint state.
    """
    grid, (functional, u) = functional.grid, lax.stop_gradient((functional, u))
    axes = [axis for axis in grid.axes if axis not in grid.walled_axes]

    def shifted(cells: Array, v: Vector) -> Vector:
        def of_field(psi: Array) -> Array:
            for axis in axes:
                factor = along(axis, jnp.exp(2j * np.pi * cells * np.fft.fftfreq(grid.shape[axis])))
                psi = jnp.fft.ifft(factor * jnp.fft.fft(psi, axis=axis), axis=axis)
            return psi

        return functional.on_field(of_field, v)

    def add(total: Basis, row: Array) -> tuple[Basis, None]:
        cells, amplitude, weight = row
        derivative = jax.linearize(functional.hamiltonian, amplitude * shifted(cells, u))[1]
        return total + weight * _on_each(lambda v: shifted(-cells, derivative(shifted(cells, v))), x), None

    shifts = [(0, 0.5), *zip(np.arange(-3.5, 4), -MIDPOINT / 2, strict=True)]
    rows = [(cells, size, sign * weight) for cells, weight in shifts for size, sign in ((1, 1), (1e-6, -1))]
    x = lax.stop_gradient(x)
    return lax.scan(add, jnp.zeros_like(x), jnp.array(rows))[0]


def _judged(
    functional: EnergyFunctional,
    u: Vector,
    x: Basis,
    failures: dict,
    frequencies: Array,
    residual: Array,
    **more: Any,
) -> Modes:
    """The modes of the normalised vectors `x`, after the checks that hold for every state."""
    shape = len(x), *functional.space.shape
    parts = [x[:, 0] + sign * 1j * x[:, 1] for sign in (1, -1)]
    u_part, v_part = lax.stop_gradient(
        [jax.vmap(functional.to_psi)(jnp.stack([z.real, z.imag], 1)).reshape(shape) for z in parts]
    )
    here = functional.evaluate(u)
    drift = jnp.linalg.norm(functional.gradient(u, here.h_u)) / here.scale
    tails = jax.vmap(lambda *mode: spectral_tail(jnp.stack(mode), functional.grid))(u_part, v_part)
    failures = {Status.INVALID_INPUT: ~(drift < 1e-5), **failures}
    failures[Status.UNRESOLVED] = failures.get(Status.UNRESOLVED, False) | (tails.max() > UNRESOLVED)
    status = first_failure(failures)
    return nan_where(status != 0, Modes(frequencies, u_part, v_part, residual, status, **more))
