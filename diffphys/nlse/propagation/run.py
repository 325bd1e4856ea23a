"""The result of an evolution."""

from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from ...core import AbstractResult, InputError, Status, placeholder, require_between, require_choice
from ...core.plots import checked_axes
from ...core.quantities import Labels, quantity, user_field
from ..grid import Grid
from .diagnostics import Fault

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes

FAILURES = {
    Fault.NONE: (Status.OK, "ok"),
    Fault.INVALID: (
        Status.INVALID_INPUT,
        "The input is not physical at t = {t:.6g}: the equation, its potential or psi0 has a value that is "
        "not finite, a matrix is not Hermitian, or the absorption is negative.",
    ),
    Fault.STEP: (
        Status.UNSTABLE,
        "dt is above the stability limit of these parameters. Take a smaller one: see nlse.stable_dt.",
    ),
    Fault.NO_BACKGROUND: (
        Status.INVALID_INPUT,
        "The background vanishes at the MSD boundary at t = {t:.6g}. MSD needs a uniform density there: "
        "for a confined state use boundary='dirichlet' or 'periodic', and for a dark soliton or a vortex a "
        "larger box. With several components, each needs a background.",
    ),
    Fault.COLLAPSE: (
        Status.UNRESOLVED,
        "The grid does not resolve the state at t = {t:.6g}: too much of its norm is in the shortest waves. "
        "Use more points, and smooth any edge of psi0 over a few of them. If the solution blows up in a true "
        "collapse, stop earlier or lower the norm. Steps above nlse.stable_dt, or those of a loose "
        "local_rtol, can also be the cause: if they are long on purpose, raise max_tail.",
    ),
    Fault.BLOW_UP: (
        Status.UNSTABLE,
        "The solution blows up by t = {t:.6g}: the density or the potential has grown until dt is unstable. "
        "Take a smaller dt or, if the state collapses, stop earlier.",
    ),
    Fault.RESONANCE: (
        Status.UNSTABLE,
        "The splitting resonates by t = {t:.6g}: it has fed waves whose phase turns by over pi in a step. "
        "Take a smaller dt, or dt=None. If the steps are long on purpose, pass rtol=np.inf.",
    ),
    Fault.DAMPED: (
        Status.UNRESOLVED,
        "By t = {t:.6g} the steps have damped away over 1 % of the norm, because the phase turns too far in "
        "each. Take a smaller dt, or remove a constant from the potential. With focusing, the cause may be "
        "that the solution blows up.",
    ),
    Fault.DISTURBED: (
        Status.INVALID_INPUT,
        "The state is not uniform at the edge of the box at t = {t:.6g}, so the default boundary does not "
        "stand for open space. Enlarge the box, or choose the Grid's boundary: 'periodic' or 'dirichlet' "
        "for a cloud, 'msd' to accept a wall that reflects.",
    ),
    Fault.INACCURATE: (
        Status.NOT_CONVERGED,
        "The error of the time steps is above rtol by t = {t:.6g}. With a given dt, take that of "
        "nlse.accurate_dt, for these parameters. With dt=None, try order=4, float64 or a larger rtol; a "
        "chaotic run reaches no tolerance, so give it a number as dt.",
    ),
    Fault.OUT_OF_BAND: (
        Status.UNRESOLVED,
        "By t = {t:.6g} the spectrum has spread beyond the table of the dispersion, or to zero frequency. "
        "Extend the table, or shorten the fibre.",
    ),
    Fault.COARSE_GRID: (
        Status.UNRESOLVED,
        "By t = {t:.6g} the grid has put the phase of the state far off. Use more points: with {points}, RK4 "
        "gets 16 times as far, or 4 with scheme='central'. SplitStep and RK4IP get 100 times as far with "
        "a third more. If only averages matter, as in chaos, give a plain number as dt.",
    ),
}


def explain(fault: Fault, t: float, grid: Grid) -> str:
    """The message of a failure."""
    return FAILURES[fault][1].format(t=t, points=" x ".join(str(2 * n) for n in grid.shape))


class Run(AbstractResult):
    """An evolution in time.

    Attributes:
        times: The save times, in the equation's units.
        psi: The state at each of `times`, along a first axis, or None if `observe` was given.
        observed: The values of `observe` at those times, stacked, or None.
        final: The state at the last time.
        error: The relative error of ψ: `grid_error` plus that of the time steps. The latter is measured by
            step doubling with `dt=None`, and otherwise estimated from samples of the local error.
        grid_error: An estimate of the relative error that the grid's spacing causes, and along a fibre its
            window too. `rtol` does not apply to it.
        tail: The largest share of the norm in waves too short for the grid.
        edge_density: The largest density, as a share of the peak, on a face of the box that started clear.
            Unless it is small, the cloud has wrapped round or met a wall.
        norm_change: The largest relative change of the norm, or 1 if that has grown from zero.
        background: With MSD walls, the least density beside one during the run. Otherwise infinite.
        disturbance: With MSD walls, the steepest relative slope of |ψ| at one, per healing length.
            Unless it is small, the walls have reflected something that open space would let pass.
        failure_time: By when a failed run had failed, else NaN.
        status: A `Status`, zero for success.
        grid: That of the states.
        steps: How many were taken. Like `dt`, it is None for adaptive steps under a transformation.
        dt: The longest step allowed. Steps are shortened to land on the save times.
        backend: "kernel" or "xla": what computed the values.
    """

    times: Float[Array, " times"] = quantity(axes="times")
    psi: Complex[Array, "times *field"] | None = quantity(axes="times *grid")
    observed: Any = user_field(axes="times *axis")
    final: Complex[Array, "*field"] = quantity(axes="*grid")
    norm_change: Float[Array, ""] = quantity(unit="1")
    background: Float[Array, ""]
    disturbance: Float[Array, ""] = quantity(unit="1")
    failure_time: Float[Array, ""]
    status: Int[Array, ""]
    _fault: Int[Array, ""]
    grid: Grid = eqx.field(static=True)
    dt: float | None = eqx.field(static=True)
    steps: int | None = eqx.field(static=True)
    backend: str = eqx.field(static=True)
    error: Float[Array, ""] | None = quantity(unit="1", default=None)
    tail: Float[Array, ""] | None = quantity(unit="1", default=None)
    edge_density: Float[Array, ""] | None = quantity(unit="1", default=None)
    grid_error: Float[Array, ""] | None = quantity(unit="1", default=None)

    _names: ClassVar[tuple[str, str]] = "x", "t = {:.4g}"  # of the first axis and of a frame

    @property
    def advice(self) -> dict[Status, str]:  # pyright: ignore[reportIncompatibleVariableOverride]
        first = np.argmax(np.ravel(self._fault) != 0)
        fault = Fault(np.ravel(self._fault)[first])
        return {FAILURES[fault][0]: self._explain(fault, np.ravel(self.failure_time)[first])}

    def _explain(self, fault: Fault, t: float) -> str:
        return explain(fault, t, self.grid)

    def saved_labels(self) -> Labels:
        """The coordinates of the grid, for files."""
        return {name: (name, axis.ravel()) for name, axis in zip("xyz", self.grid.coordinates, strict=False)}

    @property
    def _steps_in_words(self) -> str:
        return "adaptive steps" if self.steps is None else f"{self.steps} steps of at most {self.dt:.4g}"

    @property
    def _error_in_words(self) -> str:
        error, of_grid = np.array([self.error, self.grid_error], float)
        if self.grid_error is None:
            return f"error of the steps {error:.2g}"
        return f"error {error:.2g}: {error - of_grid:.2g} from the steps, and {of_grid:.2g} from the grid"

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        lines = [
            f"Run to t = {float(self.times[-1]):g} on {' x '.join(map(str, self.grid.shape))} points "
            f"({self.final.dtype}, {self.backend})",
            f"  {self._steps_in_words}, saved at {len(self.times)} times",
            f"  largest change of the norm {float(self.norm_change):.2g}",
        ]
        if self.error is not None:  # the first release did not store these
            tail, edge = np.array([self.tail, self.edge_density])
            lines += [
                f"  spectral tail {tail:.2g}, density at the edge {edge:.2g}",
                f"  {self._error_in_words}",
            ]
        if self.grid.wall == "msd":
            walls = f"least density {float(self.background):.6g}, disturbance {float(self.disturbance):.2g}"
            lines.append(f"  at the walls: {walls}")
        return "\n".join(lines)

    def plot(
        self, ax: "Axes | None" = None, kind: str | None = None, index: int = -1, plane: str = "xy"
    ) -> "Axes":
        """Draw the run.

        Args:
            ax: Where to draw. None opens a figure.
            kind: "profiles" or "spacetime" of the density along x; "density" or "phase" in a plane;
                "observed". Further axes are cut through their middle. The default suits the run.
            index: Which save time "density" and "phase" show.
            plane: Their horizontal and vertical axis, such as "zx".
        """
        from ..plots import draw_run

        ax = checked_axes(self, ax)
        draw_run(
            ax, self.grid, np.asarray(self.times), self.psi, self.final, self.observed, kind, index, plane
        )
        return ax

    def animate(
        self, ax: "Axes | None" = None, kind: str = "density", fps: float = 20.0, plane: str = "xy"
    ) -> "FuncAnimation":
        """A film of the saved states: along x in one dimension, and otherwise in a plane through the middle.

        Write it with its `save("run.gif")`, or show it in a notebook with its `to_jshtml()`.

        Args:
            ax: Where to draw. None opens a figure.
            kind: "density" or "phase".
            fps: Frames in a second.
            plane: The horizontal and the vertical axis, such as "zx".
        """
        from ..plots import animate

        require_choice("kind", kind, ("density", "phase"))
        fps, frames = require_between("fps", fps, 0, 1000), self.check()._frames()
        return animate(checked_axes(self, ax), np.asarray(self.times), frames, kind, plane, fps, self._names)

    def _frames(self) -> list[tuple[Grid, Any]]:
        if self.psi is None:
            raise InputError("The run has kept no states to animate: run it without observe.")
        return [(self.grid, psi) for psi in np.asarray(self.psi)]
