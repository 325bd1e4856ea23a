"""Time of flight: a cloud after its release from the trap."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core import is_traced, nan_where, placeholder, require_count
from ...core.io.files import FilePath
from ...core.plots import checked_axes
from ...core.quantities import quantity
from ..box import warn_if_on_faces
from ..discrete import as_field, field_shape, prepare
from ..equation import Equation
from ..grid import Grid
from ..observables import integrate
from ..pairs import Field, Real, density
from ..propagation.run import Run
from ..propagation.solvers import RK4IP, AbstractPropagator
from ..terms.space import Space
from .frame import dispersions, expanding, follow, offsets, quadratic

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Flight(Run):
    """A `Run` in an expanding frame. Its `psi` and `final` are φ, on the grid and without the radial flow.

    Attributes:
        scales: b at each time: by how much the box has grown along each axis, about its middle.
        chirp: The phase of the radial flow is Σ chirp·ξ², with ξ measured on the grid from its middle.
    """

    scales: Float[Array, "times axes"] = quantity(axes="times direction", unit="1", kw_only=True)
    chirp: Float[Array, "times components axes"] = quantity(axes="times species direction", kw_only=True)

    def coordinates(self, index: int = -1) -> tuple[Real, ...]:
        """Where the points are in the laboratory, at the save time of this index."""
        scales = self.scales[self._index(index)]
        return tuple(map(jnp.asarray, Space(self.grid, scales=scales).coordinates))

    def state(self, index: int = -1) -> Field:
        """ψ at those points. Its phase turns too fast for them, so take no derivative of it."""
        assert self.psi is not None
        index = self._index(index)
        flow = jnp.exp(1j * quadratic(self.chirp[index], self.grid))
        return self.psi[index] * flow / jnp.sqrt(self.scales[index].prod())

    @property
    def density(self) -> Float[Array, "times *field"]:
        """|ψ|² at each time, at the points of `coordinates`."""
        assert self.psi is not None
        return density(self.psi) / self.scales.prod(1).reshape(-1, *(1,) * self.final.ndim)

    @property
    def widths(self) -> Float[Array, "times axes"]:
        """The standard deviations of the total density in the laboratory."""
        n = self.density.reshape(len(self.scales), -1, *self.grid.shape).sum(1)
        moments = jnp.array([[integrate(self.grid, n * x**p) for x in offsets(self.grid)] for p in range(3)])
        return self.scales * jnp.sqrt(moments[2] / moments[0] - (moments[1] / moments[0]) ** 2).T

    def _index(self, index: int) -> int:
        return require_count("index", index, -len(self.scales), len(self.scales) - 1)

    def _frames(self) -> list[tuple[Grid, Any]]:
        middle, half = np.mean(self.grid.bounds, 1), np.ptp(self.grid.bounds, axis=1) / 2
        boxes = [np.stack([middle - half * b, middle + half * b], 1) for b in np.asarray(self.scales)]
        return [
            (Grid(box, self.grid.points, self.grid.boundary), self.state(k)) for k, box in enumerate(boxes)
        ]

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        scales, widths = (
            ", ".join(f"{x:.5g}" for x in row[-1].tolist()) for row in (self.scales, self.widths)
        )
        return f"{super().__repr__()}\n  the frame has grown by {scales}, and the cloud's widths are {widths}"

    def plot(
        self, ax: "Axes | None" = None, kind: str | None = None, index: int = -1, plane: str = "xy"
    ) -> "Axes":
        """Draw the cloud in the laboratory.

        Args:
            ax: Where to draw. None opens a figure.
            kind: "density", which is the default, or "widths" against time.
            index: Which save time "density" shows.
            plane: Its horizontal and vertical axis, such as "zx".
        """
        from ..plots import draw_flight

        ax = checked_axes(self, ax)
        draw_flight(ax, self.times, self.widths, self._frames(), kind or "density", self._index(index), plane)
        return ax


def time_of_flight(
    equation: Equation,
    grid: Grid,
    psi0: ArrayLike,
    times: ArrayLike,
    *,
    solver: AbstractPropagator | None = None,
    progress: bool = False,
    checkpoint: FilePath | None = None,
) -> Flight:
    """Release a cloud at t = 0, and follow it on a grid that expands with it.

    Args:
        equation: That of the trapped gas. Its potential and its rotation are switched off, and its absorption
            expands with the grid. State a potential that stays on as a `Local` term.
        grid: A box that holds the trapped cloud in its middle. An axis that the gas fills, as in a ring or a
            tube, stays periodic and does not expand.
        psi0: The state at the release.
        times: When to save.
        solver: Any propagator. The default is `RK4IP()`.
        progress: Show a progress bar, if the values are concrete.
        checkpoint: A file in which the run keeps its state. The same call goes on from there.
    """
    psi = as_field("psi0", psi0, field_shape(equation, grid))
    scales = follow(equation, grid, psi)
    if not is_traced(scales) and not np.all(scales.speed):
        warn_if_on_faces("psi0", psi, equation, prepare(equation, grid), grid)
    options = {"progress": progress, "checkpoint": checkpoint}
    run = (solver or RK4IP())(expanding(equation, grid, scales), grid, psi, times, **options)
    b, rate = scales(run.times[:, None]), scales.rate(run.times[:, None])
    b, chirp = nan_where(run.status != 0, (b, (b * rate)[:, None] / (4 * dispersions(equation, grid))))
    return Flight(**{f.name: getattr(run, f.name) for f in dataclasses.fields(run)}, scales=b, chirp=chirp)
