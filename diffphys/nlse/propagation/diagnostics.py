"""Diagnostics of a run: the checks between blocks of steps, and the failures and warnings that they give."""

import enum
import functools
import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from ...core import first_failure
from ..discrete import Terms
from ..drift import Drift, drift_rates
from ..grid import Grid
from ..observables import integrate
from ..pairs import Field, density
from ..resolution import difference_tail, is_structure, speckle
from . import boundaries
from .boundaries import CLEAR, REACHED, Wall
from .stability import fastest_rate
from .steps import fourier, split_step
from .steps.fourier import Peaks
from .steps.loops import INSIDE, Block
from .steps.method import Method
from .steps.slabs import face_densities, on_mesh

FAINT = 1e-6  # of the largest initial density: MSD divides by the density beside the wall
RESONANT, RESONANT_LINEAR = 1e-4, 2e-3  # of the norm; with no interaction it cannot grow exponentially
DRIFT = 0.01  # of a norm that the equation keeps
_TINY = np.finfo(float).tiny


class Fault(enum.IntEnum):
    NONE = 0
    INVALID = 1
    STEP = 2
    NO_BACKGROUND = 3
    COLLAPSE = 4  # or any other way in which the state outgrows the grid's resolution
    BLOW_UP = 5
    RESONANCE = 6
    DAMPED = 7
    DISTURBED = 8
    INACCURATE = 9
    OUT_OF_BAND = 10
    COARSE_GRID = 11


class Measures(NamedTuple):
    """Measures of one state.

    Attributes:
        true_norm: That of ψ itself. `norm`, `peak`, `tail` and `faces` are of `Terms.balanced`.
        tail: The norm in the spectral tail.
        faces: The largest density on each face of the box.
        stability_number: For RK4, dt times the bound on the rates. For splitting, the share of the norm in
            resonant waves.
    """

    true_norm: Float[Array, ""]
    norm: Float[Array, ""]
    peak: Float[Array, ""]
    tail: Float[Array, ""]
    faces: Float[Array, "axes 2"]
    wall: Wall
    stability_number: Float[Array, ""]


class Limits(NamedTuple):
    """Limits on the measures, which leave room for the noise of the initial state.

    Attributes:
        tail: The share of the norm that the spectral tail may hold.
        noise: The norm that it may hold besides.
        resonant: The share of the norm in resonant waves.
        faces: The share of the peak density on each face. Infinite unless the face starts clear.
        slope: At an MSD wall.
        drift: Of the phase of the whole state. Noise has no limit on a finer grid, and a pump can lock the
            phase, so with either it is infinite.
    """

    tail: Float[Array, ""]
    noise: Float[Array, ""]
    resonant: Float[Array, ""]
    faces: Float[Array, "axes 2"]
    slope: Float[Array, ""]
    drift: Float[Array, ""]


class Checks(NamedTuple):
    """The first fault and its time, and the worst measures so far.

    Attributes:
        closed: Whether the walls and the terms, apart from absorption, keep the norm.
        roughness: A bound on the share of the initial norm in waves that the grid does not resolve.
        growth: The logarithm of the most that RK4 can have amplified rounding errors.
        tail: As a share of the norm.
        faces: As shares of the peak density.
        drift: None along a fibre, whose grid has an estimate of its own.
    """

    fault: Int[Array, ""]
    time: Float[Array, ""]
    initial: Measures
    limits: Limits
    closed: Bool[Array, ""]
    roughness: Float[Array, ""]
    growth: Float[Array, ""]
    norm_change: Float[Array, ""]
    background: Float[Array, ""]
    slope: Float[Array, ""]
    tail: Float[Array, ""]
    faces: Float[Array, "axes 2"]
    drift: Drift | None

    @property
    def edge_density(self) -> Float[Array, ""]:
        """The largest of `faces` that started clear."""
        return jnp.where(jnp.isfinite(self.limits.faces), self.faces, 0).max()


def opaque(values: Any, mesh: Mesh | None) -> Any:
    """Without derivatives, and not as constants.

    If a user's `jit` closes over a state, XLA would check it while it compiles, which takes many seconds.
    A mesh gets no barrier, since with one a run over several processes can hang.
    """
    values = lax.stop_gradient(values)
    return lax.optimization_barrier(values) if mesh is None else values


def _measure(terms: Terms, psi: Field, dt: Array, method: Method) -> Measures:
    grid, scheme, mesh = method.grid, method.scheme, method.mesh
    true_densities, psi = density(psi), terms.balanced(psi)
    densities = density(psi)
    if scheme == "fourier":
        power = fourier.power_spectrum(psi, grid, mesh)
        tail = fourier.tail_of(power, grid.axes, mesh)
        number = (
            split_step.resonant_share(terms, power, true_densities, dt, grid)
            if method.is_splitting
            else jnp.zeros(())
        )
    else:
        tail = sum(difference_tail(psi, axis, 3 if scheme == "central" else 6) for axis in grid.axes)
        number = dt * fastest_rate(terms, true_densities, grid, scheme)
    return Measures(
        integrate(grid, true_densities.astype(float)).sum(),
        integrate(grid, densities.astype(float)).sum(),
        densities.max().astype(float),
        jnp.asarray(tail * math.prod(grid.spacing)),
        face_densities(densities, grid, mesh),
        boundaries.read_wall(terms, true_densities, grid, mesh),
        number,
    )


def first_checks(
    terms: Terms, psi: Field, dt: Any, limit: Any, max_tail: Any, rtol: Any, max_drift: Any, method: Method
) -> Checks:
    """At the start. `limit` is the largest stable step, and `rtol` the error that the caller has accepted."""
    grid, scheme, mesh = method.grid, method.scheme, method.mesh
    terms, psi = opaque(on_mesh(terms.at(0.0, grid), psi, grid, mesh), mesh)
    now = _measure(terms, psi, dt, method)
    psi = terms.balanced(psi)
    norm, peak, noise = jnp.maximum(now.norm, _TINY), jnp.maximum(now.peak, _TINY), 4 * now.tail
    volume = math.prod(grid.spacing) * math.prod(grid.points)
    everywhere = 100 * now.faces.max() * volume  # a bound on noise that fills the box
    if scheme == "fourier":
        rough = speckle(fourier.power_spectrum(psi, grid, mesh), grid) * math.prod(grid.spacing)
        noise = jnp.maximum(3 * now.tail, jnp.minimum(rough, everywhere))
    noise_density = (
        jnp.minimum(noise, everywhere) / volume
    )  # its density, since a face may be faint by chance
    faces = jnp.maximum(now.faces, noise_density) / peak
    if terms.rotation is not None:  # it has a jump at a periodic face, which the state must never touch
        seams = np.array([[axis in grid.axes[:2] and axis not in grid.walled_axes] for axis in grid.axes])
        clear = jnp.maximum(noise_density / peak, jnp.minimum(faces, CLEAR / 100))
        faces = jnp.where(seams & (terms.rotation != 0), clear, faces)
    # Where there is neither noise nor a wall, the fringe of a cloud may be brighter than `CLEAR`.
    periodic = np.array([[axis not in grid.walled_axes] for axis in grid.axes])
    clear = faces < jnp.where(periodic & (noise_density < 1e-5 * peak), 10 * CLEAR, CLEAR)
    clear &= now.peak > 0  # what a pump makes from nothing may be meant to fill the box
    faces = jnp.where(clear, jnp.clip(100 * faces, REACHED, 100 * CLEAR), jnp.inf)
    resonant = jnp.maximum(
        jnp.where((terms.s != 0).any() | (terms.extra is not None), RESONANT, RESONANT_LINEAR),
        100 * now.stability_number,
    )
    slope = boundaries.DISTURBED if grid.boundary_chosen else boundaries.DISTURBED_DEFAULT
    slope += 6 * now.wall.healing_cells * jnp.sqrt(noise / norm)
    drift = jnp.where(terms.keeps_norm & (now.tail <= max_tail * norm), max_drift, np.inf).astype(float)
    limits = Limits(jnp.asarray(max_tail, float), noise, resonant + rtol**2, faces, slope, drift)
    closed = jnp.asarray(grid.wall is None)
    if grid.wall == "dirichlet":
        closed = boundaries.on_walls(density(psi), grid, 0, mesh).max() <= 1e-12 * now.peak
    closed &= terms.keeps_norm
    faults = {
        Fault.INVALID: ~(terms.valid() & jnp.isfinite(now.norm) & (limit > 0)),
        Fault.STEP: (dt > limit * (1 + 1e-6)) & (scheme != "fourier"),  # splitting is watched for resonance
        Fault.NO_BACKGROUND: now.wall.background <= FAINT * now.peak,
        Fault.DISTURBED: (now.wall.slope > limits.slope) & (not grid.boundary_chosen),
    }
    zero = roughness = jnp.zeros(())
    if scheme != "fourier":  # ‖h²∂²ψ‖²/‖ψ‖², which is (kh)⁴ for a smooth wave and 6 for noise
        roughness += 16 * sum(difference_tail(psi, k, 2) for k in grid.axes) * math.prod(grid.spacing) / norm
    worst = now.wall.background, now.wall.slope, now.tail / norm, now.faces / peak, Drift(zero, zero, zero)
    return Checks(first_failure(faults), zero, now, limits, closed, roughness, zero, zero, *worst)


@functools.partial(jax.jit, static_argnames=("grid", "mesh"))
def check_initial_tail(checks: Checks, terms: Terms, psi: Field, grid: Grid, mesh: Mesh | None) -> Checks:
    """Fails a tail that is not noise. It is compiled apart, since most concrete states have no tail."""
    unresolved = (checks.tail > checks.limits.tail) & is_structure(opaque(terms.balanced(psi), mesh), grid)
    return checks._replace(
        fault=jnp.where(unresolved & (checks.fault == 0), Fault.COLLAPSE.value, checks.fault)
    )


def next_checks(
    checks: Checks, terms: Terms, psi: Field, peaks: Peaks, block: Block, method: Method
) -> Checks:
    """After a block of steps."""
    grid, scheme, mesh = method.grid, method.scheme, method.mesh
    t, is_moving = block.start + block.count * block.dt, terms.time_dependent
    terms, psi = lax.stop_gradient(on_mesh(terms.at(t - INSIDE * terms.magnitude(t), grid), psi, grid, mesh))
    now, initial, limits = _measure(terms, psi, block.dt, method), checks.initial, checks.limits
    growth, number = checks.growth, now.stability_number
    if scheme != "fourier":
        amplification = 1 + number**6 * (number**2 - 8) / 576  # |R(iy)|² of RK4
        growth = jnp.maximum(0, growth + block.count * jnp.log(amplification) / 2)
    gained = checks.closed & (now.norm > (1 + DRIFT) * initial.norm)
    # RK4 damps what turns fast, and so can also remove a collapse between two checks.
    damped = checks.closed & (now.norm < (1 - DRIFT - checks.roughness) * initial.norm)
    blown = ~jnp.isfinite(now.norm) | gained | (growth > -np.log(np.finfo(terms.s.dtype).eps) / 2)

    # What an absorbing layer leaves is judged against what there was. An even loss hides nothing.
    norm, peak = jnp.maximum(now.norm, _TINY), jnp.maximum(now.peak, _TINY)
    if terms.absorption is not None:
        undamped = initial.norm * jnp.exp(-2 * t * terms.absorption.min())
        norm, peak = jnp.maximum(norm, 1e-3 * undamped), peak * jnp.maximum(1, undamped / norm)
    limits = _with_noise(limits, terms, psi, peak, block, grid)
    tail = jnp.maximum(now.tail, peaks.tail * math.prod(grid.spacing))
    faults = {
        # Without the barrier a GPU reads the whole potential in the one thread that picks the fault.
        Fault.INVALID: ~lax.optimization_barrier(terms.valid()) & is_moving,
        Fault.BLOW_UP: blown,
        Fault.NO_BACKGROUND: (now.wall.background <= FAINT * initial.peak)
        | (now.wall.dip > 1 + 3 * initial.wall.slope),
        Fault.DISTURBED: (now.wall.slope > limits.slope) & (not grid.boundary_chosen),
        Fault.RESONANCE: (number > limits.resonant) & method.is_splitting,
        Fault.COLLAPSE: tail > limits.tail * norm + limits.noise,
        Fault.DAMPED: damped & (terms.absorption is None),
    }
    if (drift := checks.drift) is not None:
        drift = drift.then(
            drift_rates(terms, psi, norm, now.tail / norm, grid, scheme), block.count * block.dt
        )
        faults[Fault.COARSE_GRID] = drift.bulk > limits.drift
    sound = checks.fault == Fault.NONE
    return checks._replace(
        fault=jnp.where(sound, first_failure(faults), checks.fault),
        time=jnp.where(sound, t, checks.time),
        limits=limits,
        growth=growth,
        norm_change=jnp.maximum(checks.norm_change, jnp.abs(now.true_norm - initial.true_norm)),
        background=jnp.minimum(checks.background, now.wall.background),
        slope=jnp.maximum(checks.slope, now.wall.slope),
        tail=jnp.maximum(checks.tail, tail / norm),
        faces=jnp.maximum(checks.faces, jnp.maximum(now.faces, peaks.faces) / peak),
        drift=drift,
    )


def _with_noise(limits: Limits, terms: Terms, psi: Field, peak: Array, block: Block, grid: Grid) -> Limits:
    """With room for what noise has added during a block, to the spectral tail and on the faces."""
    if terms.extra is None or not terms.extra.is_noisy:
        return limits
    kicked = density(terms.balanced(fourier.with_noise(terms, psi, block.start, block) - psi)).astype(float)
    kept = 1.0 if terms.absorption is None else jnp.exp(-block.count * block.dt * terms.absorption.min())
    noise = kept * limits.noise + 2 * block.count * integrate(grid, kicked).sum()
    faces = 100 * noise / (math.prod(grid.spacing) * math.prod(grid.points) * peak)
    return limits._replace(noise=noise, faces=jnp.maximum(limits.faces, faces))


def warn_of_boundaries(checks: Checks, grid: Grid, is_fibre: bool) -> None:
    """Warn that the chosen boundary has made the state differ from one in open space."""
    slope, faces, limits = jax.device_get((checks.slope, checks.faces, checks.limits))
    reached, remedy = np.where(faces > limits.faces, faces, 0).max(1), "enlarge the box"
    if is_fibre:
        event = f"has wrapped round the window of time, with {reached.max():.2g} of its peak power"
        remedy = "widen the window, and keep its spacing"
    elif slope > limits.slope:
        event = f"is not uniform at the MSD boundary (disturbance {slope:.2g})"
    else:
        walled = grid.axes[axis := reached.argmax()] in grid.walled_axes
        event = "has reached a wall" if walled else "has wrapped round the periodic box"
        event += f" along {'xyz'[axis]}, with {reached.max():.2g} of its peak density"
        remedy += ", or add an absorbing_layer"
    warnings.warn(f"The state {event}, so it differs from one in open space: {remedy}.", stacklevel=4)
