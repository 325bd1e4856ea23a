"""The survey: where the reference orbit lies in the hall, in the conventions of MAD-X."""

import warnings
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from ..core import (
    AbstractResult,
    InputError,
    Status,
    as_float,
    first_failure,
    is_traced,
    nan_where,
    placeholder,
)
from ..core.arrays import jit, set_at, without_compiling, xp
from ..core.plots import checked_axes
from ..core.quantities import Labels, quantity
from ..core.text import row, table
from .elements.group import Group
from .elements.magnets import Multipole
from .elements.passive import SRotation
from .lattice.beam import BACKWARDS
from .lattice.layout import Layout
from .lattice.ring import Ring
from .maps.state import Real
from .optics.analysis import solve_each
from .optics.result import MAGNET_COLOURS
from .optics.rows import rows_at
from .optics.symplectic import product

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Place(NamedTuple):
    """Rows of a `Survey`."""

    s: Float[Array, "..."]
    position: Float[Array, "... 3"]
    angles: Float[Array, "... 3"]


class Survey(AbstractResult):
    """The reference orbit at the start and at the exit of each element.

    Attributes:
        s: The distance along it, in m.
        position: X, Y and Z in m. Y points up, and a positive bend turns from +Z towards −X.
        angles: The azimuth θ, the elevation φ and the roll ψ, in rad. θ and ψ count whole turns.
        layout: The ring's elements, without their values.
    """

    s: Float[Array, " points"] = quantity(axes="point", unit="m")
    position: Float[Array, "points 3"] = quantity(axes="point axis", unit="m")
    angles: Float[Array, "points 3"] = quantity(axes="point angle", unit="rad")
    status: Int[Array, ""]
    layout: Layout = eqx.field(static=True)

    advice: ClassVar = {Status.INVALID_INPUT: "A value is not finite, or elements overlap."}

    def at(self, place: Any) -> Place:
        """`s`, `position` and `angles` at the exit of an element.

        Args:
            place: As for `Optics.at`.
        """
        return rows_at(Place(self.s, self.position, self.angles), self.layout, place)

    def saved_labels(self) -> Labels:
        """The names of the rows, the axes and the angles, for files."""
        return {
            "name": ("point", ("#start", *self.layout.names)),
            "axis": ("axis", ["X", "Y", "Z"]),
            "angle": ("angle", ["theta", "phi", "psi"]),
        }

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        position, angles = np.asarray(self.position), np.asarray(self.angles)
        return table(
            [
                f"Survey of {len(self.layout)} elements, {np.asarray(self.s)[-1]:.6f} m",
                row("X, Y, Z at the end [m]", position[-1], ".9g"),
                row("θ, φ, ψ at the end [rad]", angles[-1], ".9g"),
                row("extent [m]", np.ptp(position, axis=0), ".6g"),
                row("from start to end [m]", [np.linalg.norm(position[-1] - position[0])], ".6g"),
            ]
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The floor plan, with the magnets in the colours of `Optics.plot`.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        from matplotlib.collections import LineCollection

        ax, plan = checked_axes(self, ax, (6, 6)), np.asarray(self.position)[:, [2, 0]]
        ax.plot(*plan.T, color="0.5", linewidth=0.6)
        chords = np.stack([plan[:-1], plan[1:]], axis=1)
        for kind, colour in MAGNET_COLOURS.items():
            ax.add_collection(
                LineCollection(list(chords[np.array(self.layout.kinds) == kind]), color=colour, lw=4)
            )
        ax.set(xlabel="Z [m]", ylabel="X [m]")
        ax.set_aspect("equal", "datalim")
        return ax


def survey(ring: Ring, position: Any = (0, 0, 0), angles: Any = (0, 0, 0)) -> Survey:
    """The floor coordinates of the design. Misalignments, field errors and kicks play no part.

    Args:
        ring: A ring or a line, or a stack of them.
        position: X, Y and Z of the start, in m.
        angles: θ, φ and ψ at the start, in rad.
    """
    start = as_float("position", position), as_float("angles", angles)
    if any(x.shape != (3,) for x in start):
        raise InputError("position and angles must be three numbers each.")

    def solve(ring: Ring, _: Any) -> Survey:
        if not is_traced(ring) and (skew := np.flatnonzero(ring.attributes().get("ksl0", 0))).size:
            warnings.warn(
                f"As in MAD-X, the ksl[0] of {ring.names[skew[0]]} does not turn the survey, although the "
                "optics take it for a bend. To have it in both, give it as knl[0] with a tilt.",
                stacklevel=4,
            )
        return without_compiling(_survey)(ring, *start)

    return solve_each(solve, ring, None)


def _motion(rotation: list[list[Real]], shift: list[Real]) -> Float[Array, "... 4 4"]:
    """A rigid motion as a matrix of homogeneous coordinates."""
    rows: Any = [*([*entries, x] for entries, x in zip(rotation, shift, strict=True)), [0.0, 0.0, 0.0, 1.0]]
    entries = xp.stack(
        xp.broadcast_arrays(*(xp.asarray(x, float) for entries in rows for x in entries)), axis=-1
    )
    return entries.reshape(*entries.shape[:-1], 4, 4)


def _roll(angle: Real, ahead: Any = 0.0) -> Float[Array, "... 4 4"]:
    cos, sin = xp.cos(angle), xp.sin(angle)
    return _motion([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], [0, 0, ahead])  # pyright: ignore


def _arc(length: Any, ax: Any, ay: Any) -> Float[Array, "... 4 4"]:
    """An arc that turns by the angle `ax` towards +x and `ay` towards +y (Rodrigues' formula)."""
    square = ax * ax + ay * ay
    is_small = square < 1e-8
    angle = xp.sqrt(xp.where(is_small, 1.0, square))
    sine = xp.where(is_small, 1 - square / 6, xp.sin(angle) / angle)
    versine = xp.where(is_small, 0.5 - square / 24, 2 * (xp.sin(angle / 2) / angle) ** 2)
    rotation = [
        [1 - versine * ax * ax, -versine * ax * ay, sine * ax],
        [-versine * ax * ay, 1 - versine * ay * ay, sine * ay],
        [-sine * ax, -sine * ay, 1 - versine * square],
    ]
    return _motion(rotation, [length * versine * ax, length * versine * ay, length * sine])


def _running_product(matrices: Float[Array, "n 4 4"]) -> Float[Array, "n 4 4"]:
    for span in 2 ** np.arange((len(matrices) - 1).bit_length()):
        matrices = xp.concatenate([matrices[:span], product(matrices[:-span], matrices[span:])])
    return matrices


@jit
def _survey(ring: Ring, position: Float[Array, "3"], angles: Float[Array, "3"]) -> Survey:
    layout, columns = ring.layout, ring.attributes()
    turns = xp.zeros((2, len(layout)))
    for (kind, declared, *_), members in layout.groups().items():
        if pair := kind.reference_angles(Group(kind, columns, members, declared)):
            turns = set_at(turns, (slice(None), members), xp.stack(xp.broadcast_arrays(*pair)))
    upwards = xp.where(layout.where(lambda kind: issubclass(kind, Multipole)), 0.0, turns[1])
    roll = xp.where(layout.where(lambda kind: issubclass(kind, SRotation)), columns["angle"], 0.0)
    handedness = xp.where(ring[BACKWARDS] < 0, -1.0, 1.0) if BACKWARDS in layout.slots else 1.0
    tilt, roll, gap = handedness * columns["tilt"], handedness * roll, columns["gap"]
    body = product(_roll(tilt, gap[:-1]), _arc(columns["l"], -turns[0], upwards))
    steps = product(
        body, _roll(roll - tilt, xp.where(np.arange(len(layout)) == len(layout) - 1, gap[-1], 0.0))
    )
    first = product(product(_arc(0.0, angles[0], 0.0), _arc(0.0, 0.0, angles[1])), _roll(angles[2]))
    frames = _running_product(xp.concatenate([first[None], steps]))

    def counted(angle: Real, start: Real) -> Real:
        return xp.unwrap(xp.append(start, angle))[1:]

    azimuth = counted(xp.arctan2(frames[:, 0, 2], frames[:, 2, 2]), angles[0])
    elevation = xp.arctan2(frames[:, 1, 2], xp.hypot(frames[:, 1, 0], frames[:, 1, 1]))
    roll = counted(xp.arctan2(frames[:, 1, 0], frames[:, 1, 1]), angles[2])
    places = position + frames[:, :3, 3]
    status = first_failure({Status.INVALID_INPUT: ~(ring.valid() & xp.isfinite(places).all())})
    result = Survey(ring.positions, places, xp.stack([azimuth, elevation, roll], axis=-1), status, layout)
    return nan_where(status != 0, result)
