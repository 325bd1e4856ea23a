"""The local momentum aperture: how large a sudden change of momentum a particle survives, place by place."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import (
    AbstractResult,
    InputError,
    is_traced,
    nan_where,
    placeholder,
    require_between,
    require_count,
)
from ...core.arrays import without_compiling, xp
from ...core.quantities import quantity
from ..engine.program import build_program
from ..engine.timing import Clock
from ..engine.turns import filled, is_inside, select
from ..engine.xla import stage_by_stage
from ..lattice.ring import Ring, require_ring
from ..optics import Optics, twiss
from ..optics.synchrotron import SynchrotronMotion, synchrotron_motion
from ..particles import Particles, Tracks, as_particles
from ..tracker import (
    WIDER,
    Built,
    Tracker,
    beyond_limit,
    inject,
    limit_note,
    tracker_or_default,
    warn_of_default_limit,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAGNETS = ("sbend", "rbend", "quadrupole", "sextupole", "multipole")
MAX_PARTICLES = 10**7
FAR_AWAY = 1e30  # where those that were lost on their way to the start wait, so that they are dropped at once


class MomentumAperture(AbstractResult):
    """The momentum aperture at the exits of some elements. The last axis of `delta` is (negative, positive).

    Attributes:
        indices: The elements.
        s: The position of each exit, in m.
        delta: The last step of the scan before the first loss, measured from the closed orbit's δ. It is a
            step function of the ring, so its derivative is zero.
        limited: False where nothing was lost up to the end of the scan, so that the aperture is larger.
        turns: The number of turns tracked.
        cavities: Whether the synchrotron motion counted.
        cut_by_limit: Where the first particle lost is stable, and only went beyond the tracker's `limit`.
    """

    indices: Int[Array, " places"] = quantity(axes="place")
    s: Float[Array, " places"] = quantity(axes="place", unit="m")
    delta: Float[Array, "places 2"] = quantity(axes="place sign", unit="1")
    limited: Bool[Array, "places 2"] = quantity(axes="place sign")
    status: Int[Array, ""]
    turns: int = eqx.field(static=True)
    cavities: bool = eqx.field(static=True)
    cut_by_limit: Bool[Array, "places 2"] | None = quantity(axes="place sign", default=None)

    @property
    def advice(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        return (SynchrotronMotion if self.cavities else Optics).advice

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        motion = "with synchrotron motion" if self.cavities else "at fixed momentum"
        lines = [f"Momentum aperture at {self.s.size} places, {self.turns} turns {motion}"]
        for delta, limited in zip(100 * np.asarray(self.delta).T, np.asarray(self.limited).T, strict=True):
            least, note = np.abs(delta).argmin(), "" if limited.all() else " (reaches the end of the scan)"
            lines.append(
                f"  least {delta[least]:+6.2f} % at {self.s[least]:.3f} m, mean {delta.mean():+6.2f} %{note}"
            )
        return "\n".join(lines) + limit_note(self.cut_by_limit)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Both limits along the ring.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        from ...core.plots import checked_axes

        ax = checked_axes(self, ax, (10, 4))
        s, delta, limited = np.asarray(self.s), 100 * np.asarray(self.delta), np.asarray(self.limited)
        ax.fill_between(s, delta[:, 0], delta[:, 1], alpha=0.15)
        ax.plot(s, delta, ".-", color="C0", linewidth=1, markersize=3)
        if not limited.all():
            ax.plot(s[np.nonzero(~limited)[0]], delta[~limited], "x", color="C3", label="end of the scan")
            ax.legend()
        ax.set(xlabel="s [m]", ylabel="δ [%]", title=f"Local momentum aperture, {self.turns} turns")
        return ax


def momentum_aperture(
    ring: Ring,
    at: Any = None,
    turns: int = 1000,
    tracker: Tracker | None = None,
    *,
    max_delta: float = 0.08,
    resolution: float = 1e-3,
    progress: bool = False,
) -> MomentumAperture:
    """Track particles that start on the closed orbit with a changed δ, as after Touschek scattering.

    Args:
        ring: One ring, or a stack of them, which adds a first axis to every array of the result.
        at: The elements at whose exits to start: anything that `ring.indices` takes. By default all magnets.
        turns: Whole turns, after the rest of the first.
        tracker: Give it `cavities=True` to count the RF bucket and the synchrotron motion, and
            `apertures=True` for the chamber. The default is `Tracker()`, which has neither.
        max_delta, resolution: The end of the scan in δ, in either direction, and its step.
        progress: Whether to show a progress bar.
    """
    require_ring(ring)
    tracker = tracker_or_default(tracker)
    if tracker.radiation and not tracker.cavities:
        raise InputError(
            "With radiation and no cavities there is no closed orbit: use Tracker(cavities=True)."
        )
    turns, max_delta = require_count("turns", turns), require_between("max_delta", max_delta, 0, 0.5)
    steps = int(max_delta / require_between("resolution", resolution, 0, max_delta * (1 + 1e-9)) + 1e-9)
    indices = ring.selected(list(MAGNETS) if at is None else at)
    if (count := 2 * steps * len(indices)) > MAX_PARTICLES:
        raise InputError(f"That scan has {count} particles; the limit is {MAX_PARTICLES}.")
    tracker.require_memory_for(ring, count, 0, ())
    offsets = resolution * np.outer(np.arange(1, steps + 1), [-1, 1])

    def prepare(ring: Ring, tracker: Tracker) -> _Scan:
        return _prepare(ring, tracker, indices, float(offsets.min()))

    def solve(scan: _Scan, tracker: Tracker) -> MomentumAperture:
        particles, arrived = _scattered(scan, indices, offsets[..., None], WIDER * tracker.limit)
        tracks = tracker.run_built(scan.turn, particles, turns, progress)
        wider = beyond_limit(tracker, scan.turn, tracks)
        return _summarise(scan, tracks, wider, arrived, indices, resolution)

    quiet = tracker.with_options(throw=False)
    result = quiet.map_prepared(prepare, solve, ring) if ring.is_stack else solve(prepare(ring, quiet), quiet)
    assert result.cut_by_limit is not None
    warn_of_default_limit(tracker, result.cut_by_limit)
    return result.check() if tracker.throw else result


class _Scan(NamedTuple):
    """What a scan needs of one ring.

    Attributes:
        s, orbit: Where the particles start, on the closed orbit.
        bucket: The RF's wavelength, or None without cavities.
        status: Of the closed orbit.
        first_pass: A turn that can be entered after any element.
    """

    s: Float[Array, " places"]
    orbit: Float[Array, "places coordinates"]
    bucket: Float[Array, ""] | None
    status: Int[Array, ""]
    first_pass: Built
    turn: Built


def _prepare(ring: Ring, tracker: Tracker, indices: np.ndarray, least: float) -> _Scan:
    closed = synchrotron_motion(ring, tracker) if tracker.cavities else twiss(ring, tracker)
    s, orbit, lowest = _at_places(closed.s, closed.orbit, rows=indices + 1, least=least)
    frozen, lowest = jax.lax.stop_gradient((ring, lowest)) if is_traced(ring) else (ring, lowest)
    schemes = (tracker.scheme_for(frozen, everywhere=everywhere) for everywhere in (True, False))
    built = (Built(*build_program(frozen, {}, lowest, scheme, tracker.dtype), scheme) for scheme in schemes)
    return _Scan(s, orbit, _wavelength(frozen) if tracker.cavities else None, closed.status, *built)


@without_compiling
def _at_places(s: Array, orbit: Array, rows: np.ndarray, least: float) -> tuple[Array, Array, Array]:
    """The positions and the orbit in these rows, and the lowest δ of the scan."""
    return s[rows], orbit[rows], xp.nan_to_num(orbit[rows, 4:5]).min(initial=0.0) + least


@without_compiling
def _wavelength(ring: Ring) -> Float[Array, ""]:
    return Clock.of(ring).wavelength(ring.beam)


@jax.jit
def _scattered(scan: _Scan, after: Array, offsets: Array, limit: float) -> tuple[Particles, Array]:
    """The particles at the end of the ring, and which of them arrive there.

    The places are the last axis. Neighbours are then lost together, which frees whole blocks of a GPU.
    """
    program, scheme = scan.first_pass.program, scan.first_pass.scheme
    orbit = jax.lax.stop_gradient(jnp.nan_to_num(scan.orbit))
    start = list(jnp.pad(orbit, ((0, 0), (0, 6 - orbit.shape[1]))).T)
    start[4] = start[4] + offsets
    shape = start[4].shape
    bunch, delta, _ = inject(Particles(*start[: 5 + scheme.timed]), shape, scheme, program.table.dtype)
    assert program.exits is not None
    z, _ = stage_by_stage(
        program, bunch.z, delta, first=jnp.broadcast_to(program.exits[after], shape).ravel()
    )
    arrived = is_inside(z, jnp.asarray(limit))
    z = select(arrived, z, filled(z, 0.0)._replace(x=jnp.full_like(z.x, FAR_AWAY)))
    return as_particles(z, delta, shape), arrived.reshape(shape)


@jax.jit
def _summarise(
    scan: _Scan, tracks: Tracks, wider: Tracks, arrived: Array, indices: Array, resolution: float
) -> MomentumAperture:
    def kept(tracks: Tracks) -> Bool[Array, "places 2 steps"]:
        alive = tracks.alive & arrived
        if scan.bucket is not None and tracks.particles.path is not None:
            # One that has left its bucket may need thousands of turns more to reach a wall.
            alive &= jnp.abs(tracks.particles.path - scan.orbit[:, 5]) < scan.bucket
        return alive.T

    survivors, steps = jnp.cumprod(kept(tracks), axis=-1).sum(-1), len(arrived)
    cut = (kept(wider) & (np.arange(steps) == survivors[..., None])).any(-1)
    status = jnp.where(scan.status != 0, scan.status, tracks.status)
    # Through the orbit, so that the derivative of a failure is NaN and not a plausible zero.
    limits = nan_where(status != 0, resolution * survivors * np.array([-1, 1]) + 0 * scan.orbit[0, 0])
    cavities = scan.bucket is not None
    return MomentumAperture(indices, scan.s, limits, survivors < steps, status, tracks.turns, cavities, cut)
