"""The dynamic aperture: which starting points on a grid survive."""

import functools
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...core import AbstractResult, InputError, Status, as_float, is_traced, nan_where, placeholder
from ...core.io.checkpoints import Checkpoint, checkpointing, require_untraced
from ...core.io.files import FilePath
from ...core.quantities import quantity
from ..lattice.ring import Ring, require_ring
from ..optics.synchrotron import SynchrotronMotion, in_bucket
from ..particles import Particles, Tracks
from ..tracker import Tracker, beyond_limit, limit_note, tracker_or_default, warn_of_default_limit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Aperture(AbstractResult):
    """Survival on a grid. Rows are y and columns x, as in an image; several momenta add a first axis.

    Attributes:
        x, y: The axes of the grid, in m.
        delta: The momentum offset, or a list of them.
        alive: Whether each particle survived all turns.
        turns_survived: The whole turns that each completed.
        area: The cells of the survivors added up, in m², for each momentum. It is a step function of the
            ring, so its derivative is zero.
        turns: The number of turns tracked.
        backend: "xla" or "kernel", whichever ran.
        cut_by_limit: The lost particles that are stable, and only went beyond the tracker's `limit`.
    """

    x: Float[Array, " x"] = quantity(axes="x", unit="m")
    y: Float[Array, " y"] = quantity(axes="y", unit="m")
    delta: Float[Array, "*momenta"] = quantity(axes="*momentum", unit="1")
    alive: Bool[Array, "*momenta y x"] = quantity(axes="*momentum y x")
    turns_survived: Int[Array, "*momenta y x"] = quantity(axes="*momentum y x")
    area: Float[Array, "*momenta"] = quantity(axes="*momentum", unit="m^2")
    status: Int[Array, ""]
    turns: int = eqx.field(static=True)
    backend: str = eqx.field(static=True)
    cut_by_limit: Bool[Array, "*momenta y x"] | None = quantity(axes="*momentum y x", default=None)

    advice: ClassVar = SynchrotronMotion.advice

    def __repr__(self) -> str:
        if not is_traced(self) and self.status.ndim == 1 and self.ok.all():
            return self._spread()
        if text := placeholder(self):
            return text
        lines = [
            f"Dynamic aperture on {self.x.size} x {self.y.size} points, {self.turns} turns ({self.backend})"
        ]
        masks = np.asarray(self.alive).reshape(-1, self.y.size, self.x.size)
        for delta, area, alive in zip(np.ravel(self.delta), np.ravel(self.area), masks, strict=True):
            at_edge = alive[:, [0, -1]].any() or alive[np.abs(self.y).argmax()].any()
            note = " (reaches the edge of the grid)" if at_edge else ""
            lines.append(
                f"  delta {100 * delta:+6.2f} %  {alive.sum():6d} survive  {1e6 * area:9.1f} mm²{note}"
            )
        return "\n".join(lines) + limit_note(self.cut_by_limit)

    def _spread(self) -> str:
        areas = 1e6 * np.asarray(self.area).reshape(len(self.status), -1)
        lines = [f"Dynamic aperture of {len(areas)} machines, {self.turns} turns ({self.backend}), in mm²"]
        for delta, area in zip(np.ravel(self.delta[0]), areas.T, strict=True):
            spread = f"{area.mean():9.1f} ± {area.std():.1f}, from {area.min():.1f} to {area.max():.1f}"
            lines.append(f"  delta {100 * delta:+6.2f} %  {spread}")
        return "\n".join(lines) + limit_note(self.cut_by_limit)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The turns survived as a map or, for several momenta, the outline of each aperture.

        For a stack of machines it shows the share of them in which each start survives.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        from matplotlib.colors import LogNorm

        from ...core.plots import axes, checked_axes

        is_stack = self.check().status.ndim == 1 and self.delta.size == self.status.size
        if min(self.alive.shape[-2:]) < 2:
            raise InputError("An aperture needs two or more points along both x and y to be drawn.")
        ax = axes(ax, (7, 5)) if is_stack else checked_axes(self, ax, (7, 5))
        x, y = (1e3 * np.atleast_2d(axis)[0] for axis in (self.x, self.y))
        masks, deltas = np.asarray(self.alive).reshape(-1, y.size, x.size), np.ravel(self.delta)
        title = f"Dynamic aperture, {self.turns} turns"
        if is_stack:
            image = ax.pcolormesh(x, y, masks.mean(0), vmin=0, vmax=1, shading="nearest")
            ax.figure.colorbar(image, ax=ax, label="share of the machines")
            title = f"Survival in {self.status.size} machines, {self.turns} turns"
        elif deltas.size == 1:
            turns = np.maximum(np.asarray(self.turns_survived).reshape(y.size, x.size), 1)
            image = ax.pcolormesh(x, y, turns, norm=LogNorm(1, max(self.turns, 2)), shading="nearest")
            ax.figure.colorbar(image, ax=ax, label="turns survived")
            title += f", δ = {100 * deltas[0]:g} %"
        else:
            for index, (delta, alive) in enumerate(zip(deltas, masks, strict=True)):
                if alive.any() and not alive.all():
                    ax.contour(x, y, alive, levels=[0.5], colors=f"C{index}", linewidths=1.2)
                ax.plot([], [], color=f"C{index}", label=f"δ = {100 * delta:g} %")
            ax.legend()
        ax.set(xlabel="x [mm]", ylabel="y [mm]", title=title)
        return ax


def dynamic_aperture(
    ring: Ring,
    x: ArrayLike,
    y: ArrayLike,
    delta: ArrayLike = 0.0,
    turns: int = 1000,
    tracker: Tracker | None = None,
    *,
    progress: bool = False,
    checkpoint: FilePath | Checkpoint | None = None,
) -> Aperture:
    """Track a particle from each point of a grid, with px = py = 0.

    Args:
        ring: One ring, or a stack of them, which adds a first axis to every array of the result.
        x, y: The axes of the grid in m, each in order. They are measured from the design orbit, not from the
            closed orbit. An axis of one point has no width, so the area is then zero.
        delta: One momentum offset or a list of them. With cavities it is measured from the closed orbit's δ,
            and the particles start at the synchronous phase.
        turns: How many turns a particle must survive.
        tracker: The default is `Tracker()`, the exact model.
        progress: Whether to show a progress bar.
        checkpoint: A file in which the scan keeps its state. The same call goes on from there.
    """
    x, y, delta = as_axis("x", x), as_axis("y", y), as_float("delta", delta)
    if delta.ndim > 1:
        raise InputError(f"delta must be one number or a list of them, not of shape {delta.shape}.")
    require_ring(ring)
    tracker = tracker_or_default(tracker)
    tracker.require_memory_for(ring, delta.size * y.size * x.size, 0, (x, y, delta))

    def prepare(ring: Ring, tracker: Tracker) -> tuple[Ring, Particles, Array]:
        return ring, *in_bucket(_grid(x, y, delta), ring, tracker)

    def solve(prepared: tuple[Ring, Particles, Array], tracker: Tracker) -> Aperture:
        ring, particles, status = prepared
        if not is_traced(particles):  # the tracker checks them, and would wait for a GPU once for each array
            jax.copy_to_host_async(particles)
        tracks = tracker(ring, particles, turns, progress=progress, checkpoint=checkpoint)
        return _summarise(tracks, beyond_limit(tracker, ring, tracks).alive, status, x, y, delta)

    if ring.is_stack and (checkpoint is not None or not tracker.cavities):
        require_untraced(checkpoint, ring, x, y, delta)
        problem = functools.partial(tracker.problem, ring, turns, grid=(x, y, delta))
        with checkpointing(checkpoint, problem) as opened:
            scan = functools.partial(dynamic_aperture, progress=progress, checkpoint=opened)
            return tracker.map_over_rings(
                lambda ring, tracker: scan(ring, x, y, delta, turns, tracker),
                ring,
                one_by_one=opened.path is not None,
            )
    result = (
        tracker.map_prepared(prepare, solve, ring)
        if ring.is_stack
        else solve(prepare(ring, tracker), tracker)
    )
    assert result.cut_by_limit is not None
    warn_of_default_limit(tracker, result.cut_by_limit)
    return result


def as_axis(name: str, values: ArrayLike) -> Float[Array, " points"]:
    axis = as_float(name, values)
    if axis.ndim > 1:
        raise InputError(
            f"{name} must be one axis of the grid, such as linspace gives, not of shape {axis.shape}."
        )
    axis = axis if axis.ndim else axis[None]
    if not is_traced(axis):
        steps = np.diff(np.ravel(values if isinstance(values, np.ndarray) else axis).astype(float))
        if (steps <= 0).any() and (steps >= 0).any():
            raise InputError(
                f"{name} is an axis of the grid and must rise, or fall, from each point to the next."
            )
    return axis


@jax.jit
def _grid(x: Array, y: Array, delta: Array) -> Particles:
    return Particles(x=x, y=y[:, None], delta=delta[..., None, None])


@jax.jit
def _summarise(tracks: Tracks, cut: Array, status: Array, x: Array, y: Array, delta: Array) -> Aperture:
    width, height = (jnp.abs(jnp.asarray(jnp.gradient(a))) if a.size > 1 else jnp.zeros(1) for a in (x, y))
    possible = (delta > -1).all() & jnp.isfinite(x.sum() + y.sum() + delta.sum())
    status = jnp.where(possible, jnp.where(status != 0, status, tracks.status), Status.INVALID_INPUT.value)
    # Through the coordinates, so that the derivative of a failure is NaN and not a plausible zero.
    survives = tracks.alive + 0 * jnp.where(tracks.alive | (status != 0), tracks.particles.x, 0)
    area = nan_where(status != 0, (survives * width * height[:, None]).sum((-2, -1)))
    alive = tracks.alive & (status == 0)
    return Aperture(
        x, y, delta, alive, tracks.turns_survived, area, status, tracks.turns, tracks.backend, cut
    )
