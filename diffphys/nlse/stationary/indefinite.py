"""Bogoliubov modes of a state that is not a minimum: Ax = ω(−iJ)x, with a Hessian A that is indefinite.

On a small grid the whole problem is diagonalised. On a large one the same is done in a subspace, which is
improved as in LOBPCG. It keeps the lowest eigenvectors of A too. Every unstable mode, and every mode of
negative energy, uses up a negative one of those, so that none is missed however high its frequency.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Float

from .energy import EnergyFunctional, Vector, times_i
from .symmetry import free_turns

Rows = Float[Array, "vectors unknowns"]

DENSE = 1100  # the most real unknowns that are diagonalised as a whole
FLAT = 1e-8  # of the energy scale: a curvature below it is that of a symmetry
NOISE = 1e-6  # of a frequency: a real or an imaginary part below it is rounding
TOLERANCE, MAX_ITERATIONS = 1e-6, 600


class Spectrum(NamedTuple):
    """The lowest modes, followed by the one that grows fastest.

    Attributes:
        left: For each mode x the vector y with y†Ax = ω·y†(−iJ)x, whatever the change of x.
        parts: 1 or 0 for the real and the imaginary part of each frequency: whether it is above rounding.
        overflow: Whether each part of the `Room` was too small.
    """

    right: Complex[Array, "modes unknowns"]
    left: Complex[Array, "modes unknowns"]
    parts: Bool[Array, "2 modes"]
    residual: Float[Array, ""]
    overflow: Bool[Array, "2"]


class Room(NamedTuple):
    """How many vectors a subspace keeps.

    Attributes:
        directions: Eigenvectors of A, which must outnumber the negative ones.
        modes: An unstable mode, or one of negative energy, converges fast only with all modes below it.
    """

    directions: int
    modes: int


def solve(functional: EnergyFunctional, u: Vector, *, count: int, room: Room) -> Spectrum:
    here = functional.evaluate(u)
    scale, roots = here.scale, jnp.sqrt(functional.weights)
    (softest, slots), dense = room, u.size <= max(DENSE, 12 * sum(room))

    def on_rows(operator: Callable[[Vector], Vector]) -> Callable[[Rows], Rows]:
        return jax.vmap(lambda row: (roots * operator(row.reshape(u.shape) / roots)).ravel())

    along, turn = on_rows(functional.projector(u)), on_rows(times_i)
    hessian, precondition = on_rows(functional.hessian(u)), on_rows(functional.preconditioner(u, here))
    moves = [(roots * move).ravel() for move in (*functional.free_moves(u), *free_turns(functional, u))]
    moves = _unit(jnp.stack([jnp.zeros(u.size), *moves]))

    def sizes(errors: Rows, corrections: Rows) -> Array:
        return jnp.abs((errors * corrections).sum(1)) / scale

    def rayleigh_ritz(basis: Rows, is_unused: Array) -> tuple[Spectrum, Array, Rows]:
        """In orthonormal rows. Also gives the combinations of them to keep, and their corrections."""
        images, turned = hessian(basis), turn(basis)
        stiff, principal = jnp.linalg.eigh(basis @ images.T + jnp.diag(10 * scale * is_unused))
        # A symmetry gives a Jordan block at zero, which any error splits by its root. Make it exact.
        is_move = ((moves @ basis.T @ principal) ** 2).sum(0) > 0.3
        pinning = jnp.where(is_move & (jnp.abs(stiff) < 1e-4 * scale), jnp.abs(stiff), 0).max()
        is_flat = jnp.abs(stiff) <= jnp.maximum(FLAT * scale, 3 * pinning)
        curvature = jnp.where(is_flat, 1e-10 * scale, stiff)
        signs, scaled = jnp.sign(curvature), principal * lax.rsqrt(jnp.abs(curvature))
        inverses, vectors = jnp.linalg.eig(signs[:, None] * (scaled.T @ (basis @ turned.T) @ scaled))

        omega = 1j / jnp.where(jnp.abs(inverses) * scale > 1e-9, inverses, 1e-9j / scale)
        has_real, has_imaginary = (jnp.abs(x) > NOISE * jnp.abs(omega) for x in (omega.real, omega.imag))
        weights = jnp.abs(vectors) ** 2 / jnp.abs(curvature)[:, None]
        is_zero = (is_flat @ weights > weights.sum(0) / 2) & (jnp.abs(omega) < 1e-3 * scale)
        is_anomalous = (has_imaginary | (signs @ jnp.abs(vectors) ** 2 < 0)) & (jnp.abs(omega) < 1e6 * scale)
        is_listed = ~is_zero & ((omega.real > 0) | ~has_real) & ((omega.imag > 0) | ~has_imaginary)
        order = jnp.where(has_real, omega.real, -jnp.abs(omega.imag))
        lowest = jnp.argsort(jnp.where(is_listed, order, jnp.inf))[:count]
        chosen = jnp.append(lowest, jnp.argmax(jnp.where(is_listed & has_imaginary, omega.imag, -jnp.inf)))
        grows = (is_listed & has_imaginary).any()
        chosen = jnp.where(grows, chosen, chosen.at[-1].set(chosen[0]))
        duals = jnp.linalg.solve(vectors.T, jnp.eye(len(basis), dtype=complex)[:, chosen])
        right, left = (
            _combined(scaled @ c, basis) for c in (vectors[:, chosen], signs[:, None] * duals.conj())
        )
        parts = jnp.stack([has_real[chosen], has_imaginary[chosen]])

        is_needed = is_anomalous & ~is_zero
        rank = jnp.where(is_zero | is_needed, -2 * scale * 1e6 + jnp.abs(omega), order)
        kept = jnp.argsort(jnp.where((omega.real > 0) | ~has_real, rank, jnp.inf))[:slots]
        mix = vectors[:, kept] * lax.rsqrt(jnp.abs(curvature))[:, None]  # in the eigenvectors of A
        mix, soft = mix / jnp.linalg.norm(mix, axis=0), principal[:, :softest]
        mix, excess = _times_complex(principal, mix), _times_complex(principal * (stiff - curvature), mix)
        errors = (
            _combined(mix, images)
            - _combined(excess, basis)
            + 1j * omega[kept, None] * _combined(mix, turned)
        )
        soft_errors = soft.T @ images - (soft * stiff[:softest]).T @ basis
        errors = along(jnp.concatenate([errors.real, errors.imag, soft_errors]))
        corrections = precondition(errors)
        of_real, of_imaginary, of_soft = jnp.split(sizes(errors, corrections), [slots, 2 * slots])
        counts = is_needed[kept] | (kept[:, None] == lowest).any(1)
        below = (curvature < 0).sum() + is_flat.sum()
        residual = jnp.maximum(
            jnp.where(counts, of_real + of_imaginary, 0).max(),
            1e-4 * jnp.where(jnp.arange(softest) <= below, of_soft, 0).max(),
        )
        is_buried = jnp.where(is_needed, order, 0).max() > jnp.where(is_needed, 0, order)[kept].max()
        lacks_modes = ~(lowest[:, None] == kept).any(1).all() | (is_buried & (residual > TOLERANCE**2))
        overflow = jnp.stack([below >= softest, lacks_modes]) & (not dense)
        spectrum = Spectrum(right, left, parts, jnp.sqrt(residual), overflow)
        return spectrum, jnp.concatenate([mix.real, mix.imag, soft], 1), corrections

    def orthonormal(rows: Rows) -> tuple[Array, Array]:
        """The combinations of the rows that are orthonormal, and which of them are left empty."""
        overlaps, axes = jnp.linalg.eigh(rows @ rows.T)
        return axes * jnp.where(overlaps > 1e-10, lax.rsqrt(overlaps), 0), ~(overlaps > 1e-10)

    def in_units(spectrum: Spectrum) -> Spectrum:
        right, left = (x.reshape(-1, *u.shape) / roots for x in spectrum[:2])
        return spectrum._replace(right=right, left=left)

    if dense:
        axes, is_unused = orthonormal(rows := along(jnp.eye(u.size)))
        return in_units(rayleigh_ritz(axes.T @ rows, is_unused)[0])

    size = 2 * slots + softest

    def iterate(state: tuple) -> tuple:
        iterations, _, kept, others = state
        rows = _unit(along(jnp.concatenate([kept, others, turn(kept[-softest:])])))
        axes, is_unused = orthonormal(rows)
        spectrum, mix, corrections = rayleigh_ritz(axes.T @ rows, is_unused)
        mix = (axes @ mix).T
        previous = mix[:, size:] @ rows[size:]
        kept = mix[:, :size] @ rows[:size] + previous
        return iterations + 1, spectrum, kept, jnp.concatenate([corrections, previous])

    def unfinished(state: tuple) -> Array:
        iterations, spectrum = state[:2]
        gives_up = spectrum.overflow.any() & (iterations >= 40)
        return (iterations == 0) | (
            (spectrum.residual > TOLERANCE) & ~gives_up & (iterations < MAX_ITERATIONS)
        )

    noise = jax.random.normal(jax.random.key(0), (3 * size, u.size), float)
    rows = lax.fori_loop(0, 3, lambda _, rows: _unit(precondition(rows)), noise)
    shapes = jax.eval_shape(iterate, (0, None, rows[:size], rows[size:]))[1]
    start = 0, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes), rows[:size], rows[size:]
    return in_units(lax.while_loop(unfinished, iterate, start)[1])


def _unit(rows: Rows) -> Rows:
    return rows * lax.rsqrt((rows**2).sum(1, keepdims=True) + np.finfo(float).tiny)


def _times_complex(real: Array, other: Array) -> Array:
    return lax.complex(real @ other.real, real @ other.imag)


def _combined(columns: Array, rows: Rows) -> Complex[Array, "columns unknowns"]:
    return lax.complex(columns.real.T @ rows, columns.imag.T @ rows)
