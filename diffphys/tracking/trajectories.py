"""One pass along the ring, with the coordinates after every element and the place of each loss."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..core import AbstractResult, is_traced, nan_where, placeholder, require_choice
from ..core.quantities import quantity
from .engine.lowering import RING_ADVICE
from .engine.program import Program, build_program
from .engine.turns import filled, is_inside, select
from .engine.xla import stage_by_stage
from .lattice.ring import Ring, require_ring
from .maps.state import Real, State
from .particles import Particles, as_particles
from .tracker import (
    Tracker,
    inject,
    key_of_machine,
    photon_key,
    seeds_of,
    shape_of_bunch,
    tracker_or_default,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Trajectory(AbstractResult):
    """The particles along the ring, in the rows of `Optics`: the start, then the exit of each element.

    Attributes:
        s: The position of each row along the ring, in m.
        particles: NaN from a loss on.
        lost_in: The index of the element in which each particle was lost, or −1.
    """

    s: Float[Array, " points"] = quantity(axes="point", unit="m")
    particles: Particles = quantity(axes="point")
    lost_in: Int[Array, "*particles"] = quantity(axes="*particle")
    status: Int[Array, ""]
    _names: tuple[str, ...] = eqx.field(static=True)

    advice: ClassVar = RING_ADVICE

    @property
    def alive(self) -> Bool[Array, "*particles"]:
        return jnp.isfinite(self.particles.x.take(-1, axis=self.status.ndim))

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        lost_in = np.ravel(self.lost_in)
        places, counts = np.unique(lost_in[lost_in >= 0], return_counts=True)
        lines = [f"Trajectory of {lost_in.size} particles through {len(self._names)} elements"]
        lines.append(f"  {np.count_nonzero(lost_in < 0)} arrive")
        for count, place in sorted(zip(counts, places, strict=True), reverse=True)[:5]:
            lines.append(f"  {count} lost in {self._names[place]}, which ends at {self.s[place + 1]:.3f} m")
        return "\n".join(lines)

    def plot(self, ax: "Axes | None" = None, plane: str = "x") -> "Axes":
        """The position in plane "x" or "y" along the ring. A cross marks where a particle is lost."""
        from ..core.plots import checked_axes

        require_choice("plane", plane, ("x", "y"))
        ax = checked_axes(self, ax, (10, 4))
        s, lost_in = np.asarray(self.s), np.ravel(self.lost_in)
        q = 1e3 * np.reshape(getattr(self.particles, plane), (s.size, -1))
        lost = np.flatnonzero(lost_in >= 0)
        ax.plot(s, q, linewidth=0.8)
        ax.plot(s[lost_in[lost]], q[lost_in[lost], lost], "kx")
        ax.set(xlabel="s [m]", ylabel=f"{plane} [mm]")
        return ax


def trajectory(
    ring: Ring, particles: Particles, tracker: Tracker | None = None, *, excitation: Any = None
) -> Trajectory:
    """Track through the ring once. The tracker's `limit` applies after every element.

    Args:
        ring: One ring, or a stack of them, which adds a first axis to the result.
        particles: Where they start. To find where those of a longer run were lost, pass `tracks.particles`.
        tracker: The default is `Tracker()`, the exact model.
        excitation: A key, as for the tracker. The photons are those of its first turn.

    Returns:
        The coordinates at the start and after each element, of shape (len(ring) + 1, *particles).
    """
    require_ring(ring)
    tracker = tracker_or_default(tracker)
    shape, key = shape_of_bunch(particles, {}), photon_key(tracker, excitation)
    if ring.is_stack:
        return tracker.map_over_rings(
            lambda ring, tracker, i: trajectory(ring, particles, tracker, excitation=key_of_machine(key, i)),
            ring,
            np.arange(len(ring.numbers.values)),
        )
    scheme = tracker.scheme_for(
        ring, timed=particles.path is not None, everywhere=True, excited=key is not None
    )
    bunch, delta, lowest = inject(particles, shape, scheme, tracker.dtype)
    program, status = build_program(ring, {}, lowest, scheme, tracker.dtype)
    if key is not None:
        program = dataclasses.replace(program, seeds=seeds_of(key, delta.size)).in_turn(jnp.int32(0))
    rows, lost_in = _follow(program, bunch.z, delta, tracker.limit, shape, is_traced(program, bunch))
    result = Trajectory(ring.positions, nan_where(status != 0, rows), lost_in, status, ring.names)
    return result.check() if tracker.throw else result


def at_exits(program: Program, start: State, after_stages: State) -> State:
    """The start, and the state after each element."""
    assert program.exits is not None
    last = program.exits - 1
    return jax.tree.map(lambda first, rest: jnp.concatenate([first[None], rest[last]]), start, after_stages)


@functools.partial(jax.jit, static_argnames=("shape", "smooth"))
def _follow(
    program: Program, z: State, delta: Real, limit: Real, shape: tuple[int, ...], smooth: bool
) -> tuple[Particles, Array]:
    """With `smooth`, a second pass takes each particle only as far as it got, for the derivatives."""
    assert program.exits is not None
    rows = at_exits(program, z, stage_by_stage(*jax.lax.stop_gradient((program, z, delta)))[1])
    finished = jnp.cumprod(is_inside(rows, limit)[1:], axis=0).sum(0)
    if smooth:
        last = jnp.pad(program.exits, (1, 0))[finished]
        rows = at_exits(program, z, stage_by_stage(program, z, jnp.where(last > 0, delta, 0), last=last)[1])
    rows = select(jnp.arange(len(rows.x))[:, None] <= finished, rows, filled(rows, jnp.nan))
    lost_in = jnp.where(finished < len(program.exits), finished, -1)
    return as_particles(rows, delta, shape), lost_in.reshape(shape)
