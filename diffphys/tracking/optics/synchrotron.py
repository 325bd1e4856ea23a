"""The closed orbit in six dimensions, and the tunes and damping times of the motion about it."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ...core import AbstractResult, InputError, Status, first_failure, nan_where, placeholder
from ...core.arrays import (
    NumPyBudget,
    add_at,
    in_numpy,
    jit,
    printed_in_numpy,
    set_at,
    solve,
    stacked,
    stop_gradient,
    while_loop,
    without_compiling,
    xp,
)
from ...core.devices.backends import on_gpu
from ...core.plots import checked_axes
from ...core.quantities import quantity
from ...core.text import row, table
from ..engine.lowering import RING_ADVICE
from ..engine.program import Program, build_program
from ..engine.timing import Clock
from ..engine.xla import stage_by_stage
from ..lattice.ring import Ring
from ..maps.state import State
from ..maps.steps import Scheme
from ..particles import Particles
from ..tracker import Tracker
from .analysis import UNLIMITED, numpy_or_compiled, solve_each, tracker_for
from .orbit import MAX_ITERATIONS
from .shooting import Shooting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STARTS = 8  # of Newton's method, spread over an RF period: the stable phase can be anywhere
TOLERANCE = 1e-9  # on the last correction; the error after it is about its square
SMALLEST_TUNE = 1e-7  # and distance from a half: below it, rounding decides whether a mode oscillates
BUDGET = NumPyBudget(seconds=15.0)

Turn = Callable[[Any], tuple[Any, Any]]
"""From the coordinates at the start to the matrices from there to each exit, and the coordinates."""


class SynchrotronMotion(AbstractResult):
    """The closed orbit in six dimensions, with the tunes and the damping of its three modes.

    Coordinates are (x, px, y, py, δ, path), and triples (horizontal, vertical, longitudinal).

    Attributes:
        s: The position of each row along the ring, in m.
        orbit: The closed orbit at the start and at the exit of each element; x, y and path are in m.
        one_turn_matrix: About that orbit, at the start.
        tune: The fractional tunes of the three modes.
        damping_rates: Of the amplitudes, in 1/s. Negative for a mode that grows; zero without radiation.
        energy_loss: What the closed orbit radiates in a turn, in eV.
        revolution_frequency: In Hz.
        orbit_residual: The last Newton correction to the closed orbit.
    """

    s: Float[Array, " points"] = quantity(axes="point", unit="m")
    orbit: Float[Array, "points 6"] = quantity(axes="point coordinate", unit="m, 1, m, 1, 1, m")
    one_turn_matrix: Float[Array, "6 6"] = quantity(axes="coordinate coordinate")
    tune: Float[Array, "3"] = quantity(axes="mode", unit="1")
    damping_rates: Float[Array, "3"] = quantity(axes="mode", unit="s^-1")
    energy_loss: Float[Array, ""] = quantity(unit="eV")
    revolution_frequency: Float[Array, ""] = quantity(unit="Hz")
    orbit_residual: Float[Array, ""]
    status: Int[Array, ""]

    advice: ClassVar = {
        **RING_ADVICE,
        Status.NOT_CONVERGED: (
            "No closed orbit was found in six dimensions. The RF voltage may be zero or below the energy "
            "loss a turn, the frequency too far from a harmonic, or the kicks too large."
        ),
        Status.UNSTABLE: (
            "The closed orbit is unstable: a tune lies in a stop band, or the cavities do not focus. "
            "Check the transverse motion with twiss."
        ),
    }

    @property
    @without_compiling
    def synchrotron_tune(self) -> Float[Array, ""]:
        """The tune of the longitudinal mode."""
        return self.tune[..., 2]

    @property
    @without_compiling
    def damping_times(self) -> Float[Array, "3"]:
        """In s; infinite without radiation."""
        return 1 / self.damping_rates

    @property
    @without_compiling
    def partition_numbers(self) -> Float[Array, "3"]:
        """The shares of the modes in the damping, which add up to 4; NaN without radiation."""
        return 4 * self.damping_rates / self.damping_rates.sum(-1, keepdims=True)

    @printed_in_numpy
    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        rows = {"fractional tunes": self.tune, "δ, path [m] at the start": self.orbit[0, 4:]}
        if self.energy_loss:
            rows["damping times [ms]"] = 1e3 * self.damping_times
            rows["partition numbers"] = self.partition_numbers
            rows["energy loss a turn [keV]"] = self.energy_loss[None] / 1e3
        title = f"Synchrotron motion, {self.revolution_frequency / 1e3:.6g} kHz round the ring"
        return table([title, *(row(label, values, ".6g") for label, values in rows.items())])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The positions and the momentum of the closed orbit along the ring.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        ax = checked_axes(self, ax, (10, 4))
        s, orbit = np.asarray(self.s), 1e3 * np.asarray(self.orbit)
        lines = ax.plot(s, orbit[:, [0, 2]], label=["x", "y"], linewidth=1)
        right = ax.twinx()
        lines += right.plot(s, orbit[:, 4], color="0.35", linewidth=1, label="δ")
        right.legend(handles=lines, ncols=3)
        right.set_ylabel("δ [‰]")
        ax.set(xlabel="s [m]", ylabel="closed orbit [mm]", title=f"Qs = {self.synchrotron_tune:.5f}")
        return ax


def synchrotron_motion(ring: Ring, tracker: Tracker | None = None) -> SynchrotronMotion:
    """The stable closed orbit with the cavities on, and its three modes, always in float64.

    Of several stable phases it takes the one nearest to `path` = 0.

    Args:
        ring: One ring, or a stack of them, which adds a first axis to every array of the result.
        tracker: Must have `cavities=True`. The default is the exact model with cavities and radiation.
    """
    tracker = tracker_for(ring, Tracker(cavities=True, radiation=True) if tracker is None else tracker)
    if not tracker.cavities:
        raise InputError("There is no synchrotron motion without cavities: use Tracker(cavities=True).")

    def solve_one(ring: Ring, tracker: Tracker) -> SynchrotronMotion:
        budget = UNLIMITED if on_gpu() else BUDGET  # compiled for a GPU, one ring takes longer than in NumPy
        return numpy_or_compiled(budget, _solve, ring, scheme=tracker.scheme_for(ring, everywhere=True))

    return solve_each(solve_one, ring, tracker.with_options(apertures=False))


def in_bucket(particles: Particles, ring: Ring, tracker: Tracker) -> tuple[Particles, Int[Array, ""]]:
    """With cavities, the particles at the synchronous phase and with the closed orbit's δ added; a status."""
    if not tracker.cavities:
        return particles, xp.int32(0)
    motion = synchrotron_motion(ring, tracker)
    *_, offset, path = xp.nan_to_num(motion.orbit[0])
    p = particles
    return Particles(p.x, p.px, p.y, p.py, p.delta + offset, path), motion.status


def _along(program: Program, u: Float[Array, "6 ..."]) -> Float[Array, "6 stages+1 ..."]:
    z = State(u[0], u[1], u[2], u[3], path=u[5], delta=u[4])
    rows = stage_by_stage(program, z, u[4])[1]
    after = xp.stack([*rows[:4], rows.delta, rows.path])  # pyright: ignore[reportArgumentType]
    return xp.concatenate([u[:, None], after], axis=1)


@jax.jit
def _linearised(
    program: Program, u: Float[Array, "6"]
) -> tuple[Float[Array, "stages+1 6 6"], Float[Array, "stages+1 6"]]:
    def turn(u: Float[Array, "6"]) -> tuple[Array, Array]:
        rows = _along(program, u).T
        return rows, rows

    return jax.jacfwd(turn, has_aux=True)(u)


def _oscillates(matrix: Float[Array, "6 6"], damping: float) -> Bool[Array, ""]:
    """Whether all three modes turn, and none grows faster than radiation can make it."""
    values = xp.linalg.eigvals(xp.nan_to_num(matrix, posinf=0, neginf=0))
    allowed = 1e-7 + damping * xp.abs(xp.log(xp.abs(values)).sum())
    return ((xp.abs(values.imag) > 2 * xp.pi * SMALLEST_TUNE) & (xp.log(xp.abs(values)) < allowed)).all()


def _search(turn: Turn, period: Float[Array, ""], damping: float) -> tuple[Array, Array, Array]:
    """The best fixed point, the last correction to it, and whether it is stable."""

    def unfinished(carry: Any) -> Bool[Array, ""]:
        return (carry[0] < MAX_ITERATIONS) & (carry[2] > TOLERANCE)

    def newton(carry: Any) -> Any:
        iteration, u, *_ = carry
        transfer, rows = turn(u)
        matrix = transfer[-1]
        step = solve(xp.eye(6) - matrix, rows[-1] - u)
        step = step / xp.maximum(1, STARTS * xp.abs(step[5]) / period)
        size = xp.maximum(xp.abs(step[:5]).max(), xp.abs(step[5]) / period)
        return iteration + 1, add_at(u + step, 5, -period * xp.round((u + step)[5] / period)), size, matrix

    def from_start(u: Float[Array, "6"]) -> tuple[Array, Array, Array]:
        _, u, size, matrix = while_loop(unfinished, newton, (0, u, xp.full((), xp.inf), xp.zeros((6, 6))))
        return u, size, (size <= TOLERANCE) & _oscillates(matrix, damping)

    phases = sorted(np.fft.fftfreq(STARTS), key=abs)
    starts = period * np.outer(phases, np.eye(6)[5])
    if in_numpy():  # one after the other, until those that are left lie beyond a stable point
        found, reach = [], np.inf
        for phase, start in zip(phases, starts, strict=True):
            if abs(phase) < reach:
                found.append(last := from_start(start))
                reach = min(reach, abs(float(last[0][5] / period)) + 0.5 / STARTS if last[2] else np.inf)
        points, sizes, stable = stacked(found)
    else:
        points, sizes, stable = jax.vmap(from_start)(starts)
    best = xp.where(stable, xp.abs(points[:, 5]) / period, xp.where(sizes <= TOLERANCE, 1, 2)).argmin()
    return points[best], sizes[best], stable[best]


def _closed_orbit(program: Program, period: Float[Array, ""], damping: float) -> tuple[Array, ...]:
    """The transfer matrices and the orbit at the best fixed point, its last correction and its stability."""
    if in_numpy():
        turn = Shooting(program)
        start, residual, stable = _search(turn, period, damping)
        turn(start)  # leaves a guess that is right to rounding
        return *turn(start), residual, stable
    frozen, period = stop_gradient((program, period))
    found, residual, stable = _search(functools.partial(_linearised, frozen), period, damping)
    start = lax.custom_root(
        lambda u: _along(program, u)[:, -1] - u,
        found,
        lambda _, u: u,
        lambda linear, b: solve(jax.jacfwd(linear)(b), b),
    )
    return *_linearised(program, start), residual, stable


def _eigenvalues(matrix: Float[Array, "6 6"]) -> Array:
    """Those of the three modes, each with the angle of its tune."""
    values, vectors = xp.linalg.eig(stop_gradient(matrix))
    # In each plane, of each mode; their sign is its sense.
    areas = (vectors[0::2].conj() * vectors[1::2]).imag
    shares = xp.where(areas.sum(0) > 0, areas / areas.sum(0), -xp.inf)
    longitudinal = shares[2].argmax()
    shares = set_at(shares, (slice(None), longitudinal), -xp.inf)
    horizontal = shares[0].argmax()
    chosen = values[xp.stack([horizontal, set_at(shares[1], horizontal, -xp.inf).argmax(), longitudinal])]
    moving = xp.linalg.eigvals(matrix)
    return moving[xp.abs(stop_gradient(moving) - chosen[:, None]).argmin(1)]


def _mode_basis(matrix: Float[Array, "6 6"], values: Array) -> Float[Array, "6 6"]:
    """The real and imaginary parts of the three eigenvectors, as pairs of columns of unit area.

    Each is a coordinate axis with the other modes projected out, which needs no derivative of `eig`.
    """
    columns = []
    for mode, value in enumerate(values):
        vector = (matrix - value.conj() * xp.eye(6))[:, 2 * mode]
        for other in (values[mode - 1], values[mode - 2]):
            moved = matrix @ vector
            vector = matrix @ moved - 2 * other.real * moved + (other * other.conj()).real * vector
        area = (vector[0::2].conj() * vector[1::2]).imag.sum()
        columns += [part / xp.sqrt(xp.abs(area)) for part in (vector.real, vector.imag)]
    return xp.stack(columns, axis=1)


@functools.partial(jit, static_argnames="scheme")
def _solve(ring: Ring, scheme: Scheme) -> SynchrotronMotion:
    return motion_and_modes(ring, scheme)[0]


class Passage(NamedTuple):
    """The closed orbit at the start and after each stage, the matrices to there, and which are `rows`."""

    orbit: Float[Array, "stages+1 6"]
    transfer: Float[Array, "stages+1 6 6"]
    rows: Int[Array, " points"]


def motion_and_modes(ring: Ring, scheme: Scheme) -> tuple[SynchrotronMotion, Passage, Float[Array, "6 6"]]:
    """The motion, its passage round the ring, and the basis of the modes at the start."""
    program, status = build_program(ring, {}, xp.zeros(()), scheme, np.dtype(float))
    clock, beam = Clock.of(ring), ring.beam
    assert beam.energy is not None and beam.beta is not None
    damps = scheme.radiation or ring.layout.where(lambda kind: not kind.symplectic).any()
    transfer, orbit, residual, stable = _closed_orbit(program, clock.wavelength(beam), float(damps))
    assert program.exits is not None
    passage = Passage(orbit, transfer, xp.pad(program.exits, (1, 0)))
    matrix, orbit = transfer[-1], orbit[passage.rows]
    failures = {Status.NOT_CONVERGED: ~(residual <= TOLERANCE), Status.UNSTABLE: ~stable}
    status = xp.where(status != 0, status, first_failure(failures))
    values = _eigenvalues(xp.where(status != 0, xp.eye(6), matrix)) + 0 * matrix[0, 0]
    turns = xp.angle(values) / (2 * xp.pi)
    energy = xp.hypot((1 + orbit[:, 4]) * beam.beta * beam.energy, beam.mass)
    supplies_energy = ring.layout.where(lambda kind: kind.is_cavity or (kind.is_thin and not kind.is_builtin))
    frequency = clock.fundamental / clock.harmonic
    motion = SynchrotronMotion(
        s=ring.positions,
        orbit=orbit,
        one_turn_matrix=matrix,
        tune=xp.append(turns[:2] % 1, xp.abs(turns[2])),
        damping_rates=-xp.log(xp.abs(values)) * frequency if damps else xp.zeros(3),
        energy_loss=1e9 * xp.diff(energy) @ supplies_energy * scheme.radiation,
        revolution_frequency=frequency,
        orbit_residual=residual,
        status=status,
    )
    return nan_where(status != 0, (motion, passage, _mode_basis(matrix, values)))
