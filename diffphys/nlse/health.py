"""What is watched during a run, between blocks of steps."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Complex, Float, Int

from ..core import first_failure
from . import fourier
from .grid import Grid
from .observables import integrate
from .pairs import Real, density
from .slabs import on_mesh
from .stability import curvatures, fastest_rate
from .stages import layers
from .terms import Terms

FAINT = 1e-6  # of the largest initial density: MSD divides by the density beside the wall
# s|ψ|²h²/a of a bright soliton 1.24 cells wide. A collapse that the grid stops stays above it.
COLLAPSED = 1.3
RESONANT, RESONANT_LINEAR = 1e-4, 2e-3  # of the norm; with no interaction it cannot grow exponentially
DRIFT = 0.01  # of a norm that the equation keeps


class Fault(enum.IntEnum):
    NONE = 0
    INVALID = 1
    STEP = 2
    NO_BACKGROUND = 3
    COLLAPSE = 4
    BLOW_UP = 5
    RESONANCE = 6
    DAMPED = 7


class Reading(NamedTuple):
    """Measures of one state.

    Attributes:
        focus: The largest s|ψ|²h²/a.
        background: The least density on and beside an MSD wall.
        dip: The most that |ψ| falls inwards from such a wall, relatively and per healing length.
        strain: For RK4, dt times the bound on the rates. For splitting, the share of resonant waves.
    """

    norm: Float[Array, ""]
    peak: Float[Array, ""]
    focus: Float[Array, ""]
    background: Float[Array, ""]
    dip: Float[Array, ""]
    strain: Float[Array, ""]


class Health(NamedTuple):
    """The first fault and its time, and the worst readings so far.

    Attributes:
        closed: Whether the walls let no norm in.
        roughness: A bound on the share of the initial norm in waves that the grid does not resolve.
        growth: The logarithm of the most that RK4 can have amplified rounding errors.
    """

    fault: Int[Array, ""]
    time: Float[Array, ""]
    initial: Reading
    closed: Bool[Array, ""]
    roughness: Float[Array, ""]
    growth: Float[Array, ""]
    norm_change: Float[Array, ""]
    background: Float[Array, ""]
    dip: Float[Array, ""]


def focus(terms: Terms, densities: Real, grid: Grid) -> Float[Array, ""]:
    """The largest s|ψ|²h²/a. A coarse axis does not count if the state is nearly uniform along it."""
    h = min(grid.spacing)
    for axis in grid.axes:
        if grid.spacing[axis] > 1.01 * min(grid.spacing):
            varies = jnp.abs(jnp.diff(densities, axis=axis)).max() > 0.1 * densities.max()
            h = jnp.maximum(h, varies * grid.spacing[axis])
    return (terms.interaction(densities) * (h**2 / terms.a)).max()


def _on_walls(densities: Real, grid: Grid, depth: int, mesh: Mesh | None) -> Float[Array, " points"]:
    return jnp.concatenate([layers(grid, axis, depth, mesh)(densities).ravel() for axis in grid.walled_axes])


def _read(
    terms: Terms, psi: Complex[Array, "..."], dt: Array, grid: Grid, scheme: str, mesh: Mesh | None
) -> Reading:
    densities, background, dip = density(psi), jnp.inf, 0.0
    if grid.wall == "msd":
        edge, inner = (_on_walls(densities, grid, depth, mesh) for depth in (0, 1))
        background = jnp.minimum(edge, inner).min()
        healing = jnp.sqrt(2 * terms.a.max() / (jnp.abs(terms.s).max() * edge.max()))
        healing = jnp.minimum(healing, min(upper - lower for lower, upper in grid.bounds) / 10)
        dip = jnp.maximum(0, 1 - jnp.sqrt((inner / edge).min())) * healing / max(grid.spacing)
    if scheme == "fourier":
        strain = fourier.resonant_share(terms, psi, dt, grid, mesh)
    else:
        strain = dt * fastest_rate(terms, densities, grid, scheme)
    norm = integrate(grid, densities.astype(float)).sum()
    measures = norm, densities.max(), focus(terms, densities, grid), background, dip, strain
    return Reading(*(jnp.asarray(measure).astype(float) for measure in measures))


def _has_background(densities: Real, grid: Grid, mesh: Mesh | None) -> Bool[Array, ""]:
    """Whether the state fills the box, so that it is not faint on every face."""
    faces = jnp.stack([layers(grid, axis, 0, mesh)(densities).max() for axis in grid.axes])
    return faces.max() > 1e-2 * densities.max()


def first_health(
    terms: Terms,
    psi: Complex[Array, "..."],
    dt: Array,
    limit: Array,
    grid: Grid,
    scheme: str,
    mesh: Mesh | None,
) -> Health:
    """`limit` is the largest stable step."""
    terms, psi = lax.stop_gradient(on_mesh(terms.at(0.0, grid), psi, grid, mesh))
    reading, densities = _read(terms, psi, dt, grid, scheme, mesh), density(psi)
    too_long = dt > limit * (1 + 1e-6)
    if scheme == "fourier":  # a confined state may do with longer steps, and is watched instead
        too_long &= (terms.s != 0).any() & _has_background(densities, grid, mesh)
    closed = jnp.asarray(grid.wall is None)
    if grid.wall == "dirichlet":
        closed = _on_walls(densities, grid, 0, mesh).max() <= 1e-12 * reading.peak
    faults = {
        Fault.INVALID: ~(terms.valid() & jnp.isfinite(reading.norm + limit)),
        Fault.STEP: too_long,
        Fault.NO_BACKGROUND: reading.background <= FAINT * reading.peak,
    }
    zero, roughness = jnp.zeros(()), jnp.stack(curvatures(psi, grid)).sum()
    return Health(
        first_failure(faults), zero, reading, closed, roughness, zero, zero, reading.background, reading.dip
    )


def next_health(
    health: Health,
    terms: Terms,
    psi: Complex[Array, "..."],
    t: Array,
    dt: Array,
    steps: Array,
    grid: Grid,
    scheme: str,
    mesh: Mesh | None,
) -> Health:
    """After `steps` more steps, which ended at `t`."""
    terms, psi = lax.stop_gradient(on_mesh(terms.at(t, grid), psi, grid, mesh))
    now, initial = _read(terms, psi, dt, grid, scheme, mesh), health.initial
    growth, resonant = health.growth, jnp.asarray(False)
    if scheme == "fourier":
        allowed = jnp.where((terms.s != 0).any(), RESONANT, RESONANT_LINEAR)
        resonant = now.strain > jnp.maximum(allowed, 100 * initial.strain)
    else:
        amplification = 1 + now.strain**6 * (now.strain**2 - 8) / 576  # |R(iy)|² of RK4
        growth = jnp.maximum(0, growth + steps * jnp.log(amplification) / 2)
    gained = health.closed & (now.norm > (1 + DRIFT) * initial.norm)
    # RK4 damps what turns fast, and so can also remove a collapse between two readings.
    damped = health.closed & (now.norm < (1 - DRIFT - health.roughness) * initial.norm)
    blown = ~jnp.isfinite(now.norm) | gained | (growth > -np.log(np.finfo(terms.s.dtype).eps) / 2)
    faults = {
        Fault.INVALID: ~terms.valid(),
        Fault.BLOW_UP: blown,
        Fault.NO_BACKGROUND: (now.background <= FAINT * initial.peak) | (now.dip > 1 + 3 * initial.dip),
        Fault.COLLAPSE: now.focus > jnp.maximum(COLLAPSED, 1.5 * initial.focus),
        Fault.RESONANCE: resonant,
        Fault.DAMPED: damped & (terms.absorption is None),
    }
    sound = health.fault == Fault.NONE
    return health._replace(
        fault=jnp.where(sound, first_failure(faults), health.fault),
        time=jnp.where(sound, t, health.time),
        growth=growth,
        norm_change=jnp.maximum(health.norm_change, jnp.abs(now.norm - initial.norm)),
        background=jnp.minimum(health.background, now.background),
        dip=jnp.maximum(health.dip, now.dip),
    )
