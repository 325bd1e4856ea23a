"""The optics of a ring, and the equilibrium beam that follows from them."""

from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from ...core import AbstractResult, InputError, Status, nan_where, placeholder
from ...core.arrays import printed_in_numpy, without_compiling, xp
from ...core.plots import checked_axes
from ...core.quantities import Labels, quantity
from ...core.text import row, table
from ..engine.lowering import RING_ADVICE
from ..lattice.beam import ELECTRON_MASS, Beam
from ..lattice.layout import Layout
from .radiation import Integrals
from .rows import Row, rows_at

if TYPE_CHECKING:
    from matplotlib.axes import Axes

C_QUANTUM = 3.8319386e-13  # m, for electrons
C_GAMMA = 8.8462738e-5  # m/GeV³, for electrons
MAGNET_COLOURS = {"sbend": "tab:blue", "rbend": "tab:blue", "quadrupole": "tab:red", "sextupole": "tab:green"}


class Optics(AbstractResult):
    """The optics of a ring or a line, in SI units. Derivatives by momentum are per δ = p/p0 − 1.

    Functions along the ring have `len(ring) + 1` rows: the start, then the exit of each element. Pairs are
    (horizontal, vertical), or with coupling the modes that are mostly so at the start.

    Attributes:
        tune: With the integer part. For a line it is the whole phase advance, over 2π.
        chromaticity: dQ/dδ.
        momentum_compaction: The derivative of the length of the orbit by δ, over the design length.
        s: The position of each row along the ring, in m.
        beta, alpha: The Edwards-Teng functions; β is in m.
        phase: Phase advance from the start, over 2π.
        orbit: The closed orbit (x, px, y, py), with x and y in m.
        dispersion: Its derivative by δ.
        one_turn_matrix: Of (x, px, y, py) about that orbit, at the start.
        delta: The momentum offset of that orbit.
        orbit_residual: The last Newton correction to the closed orbit, in m or rad.
        layout: The ring's elements, without their values.
        coupling: The Edwards-Teng matrix, which MAD-X calls R11 to R22. Older files lack it.
        periodic: False for an open line, which has no equilibrium beam.
    """

    tune: Float[Array, "2"] = quantity(axes="plane", unit="1")
    chromaticity: Float[Array, "2"] = quantity(axes="plane", unit="1")
    momentum_compaction: Float[Array, ""] = quantity(unit="1")
    s: Float[Array, " points"] = quantity(axes="point", unit="m")
    beta: Float[Array, "points 2"] = quantity(axes="point plane", unit="m")
    alpha: Float[Array, "points 2"] = quantity(axes="point plane", unit="1")
    phase: Float[Array, "points 2"] = quantity(axes="point plane", unit="2 pi rad")
    orbit: Float[Array, "points 4"] = quantity(axes="point coordinate", unit="m, 1, m, 1")
    dispersion: Float[Array, "points 4"] = quantity(axes="point coordinate", unit="m, 1, m, 1")
    one_turn_matrix: Float[Array, "4 4"] = quantity(axes="coordinate coordinate")
    delta: Float[Array, ""] = quantity(unit="1")
    orbit_residual: Float[Array, ""]
    status: Int[Array, ""]
    _lengths: Float[Array, " elements"] = quantity(axes="element", unit="m")
    _integrals: Integrals = quantity()
    _beam: Beam
    layout: Layout = eqx.field(static=True)
    coupling: Float[Array, "points 2 2"] | None = quantity(axes="point row column", default=None)
    periodic: bool = eqx.field(static=True, default=True)

    advice: ClassVar = {
        **RING_ADVICE,
        Status.UNSTABLE: (
            "The ring is unstable: a tune lies in an integer, half-integer or sum-resonance stop band, or a "
            "plane has no net focusing. Change the quadrupole strengths, or delta."
        ),
        Status.NOT_CONVERGED: (
            "No closed orbit was found. Reduce the kicks or delta, or move the tunes away from an integer."
        ),
    }

    @property
    def names(self) -> tuple[str, ...]:
        """The label of each row: "#start", then the elements."""
        return ("#start", *self.layout.names)

    def at(self, place: Any) -> Row:
        """The optics at the exit of an element, as in `optics.at("ip1").beta`.

        Args:
            place: "#start", "#end", or anything that `ring.indices` takes. Several elements add an axis.
        """
        columns = self.s, self.beta, self.alpha, self.phase, self.orbit, self.dispersion, self.coupling
        return rows_at(Row(*columns), self.layout, place)

    @property
    def lengths(self) -> Float[Array, " elements"]:
        """The length of each element, in m."""
        return self._lengths

    @property
    def beam(self) -> Beam:
        """The ring's reference particle."""
        return self._beam

    @property
    @without_compiling
    def radiation_integrals(self) -> Float[Array, "5"]:
        """I1 to I5, with I4 and I5 of the horizontal mode."""
        i1, i2, i3, i4, i5 = self._integrals
        return xp.stack([i1, i2, i3, i4[..., 0], i5[..., 0]], axis=-1)

    @property
    @without_compiling
    def emittance(self) -> Float[Array, ""]:
        """The natural horizontal emittance in m·rad; NaN if radiation does not damp that mode."""
        return self._equilibrium(self._integrals.i5[..., 0], self._integrals.i2 - self._integrals.i4[..., 0])

    @property
    @without_compiling
    def vertical_emittance(self) -> Float[Array, ""]:
        """The emittance of the other mode, from coupling and vertical bends."""
        return self._equilibrium(self._integrals.i5[..., 1], self._integrals.i2 - self._integrals.i4[..., 1])

    @property
    @without_compiling
    def energy_spread(self) -> Float[Array, ""]:
        """The natural rms of δ."""
        _, i2, i3, i4, _ = self._integrals
        return xp.sqrt(self._equilibrium(i3, 2 * i2 + i4.sum(-1)))

    @property
    @without_compiling
    def energy_loss(self) -> Float[Array, ""]:
        """The energy radiated in a turn, in eV."""
        scale = C_GAMMA * self._beam.charge**2 * ELECTRON_MASS**4
        return 1e9 * scale * self._gamma**4 * self._integrals.i2 / (2 * xp.pi)

    @property
    def _gamma(self) -> Float[Array, ""]:
        if self._beam.energy is None:
            raise InputError('The ring has no beam energy. Give one in GeV: ring.set({"beam->energy": 3.0}).')
        return self._beam.energy / self._beam.mass

    def _equilibrium(self, excitation: Float[Array, ""], damping: Float[Array, ""]) -> Float[Array, ""]:
        if not self.periodic:
            raise InputError("An open line has no equilibrium beam: call twiss without initial.")
        quantum = C_QUANTUM * ELECTRON_MASS / self._beam.mass
        return nan_where(damping <= 0, quantum * self._gamma**2 * excitation / damping)

    def saved_labels(self) -> Labels:
        """The names of the rows, the planes and the coordinates, for files."""
        coordinates = "coordinate", ["x", "px", "y", "py"]
        return {"name": ("point", self.names), "plane": ("plane", ["x", "y"]), "coordinate": coordinates}

    @printed_in_numpy
    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        beta, orbit, dispersion = map(np.asarray, (self.beta, self.orbit, self.dispersion))
        lines = [
            f"Optics of {len(self.layout.names)} elements, {float(self.s[-1]):.6f} m",
            row("tune" if self.periodic else "phase advance [2π]", self.tune, ".6f"),
            row("chromaticity", self.chromaticity, ".4f"),
            row("beta at the start [m]", beta[0], ".4f"),
            row("largest beta at an exit [m]", beta.max(0), ".4f"),
            row("largest |dispersion| [m]", np.abs(dispersion[:, ::2]).max(0), ".4f"),
            row("largest |orbit| [mm]", 1e3 * np.abs(orbit[:, ::2]).max(0), ".4f"),
            row("momentum compaction", [self.momentum_compaction], ".5e"),
        ]
        if not self.periodic:
            lines.insert(4, row("beta at the end [m]", beta[-1], ".4f"))
        elif self._beam.energy is not None and self._beam.mass < 2 * ELECTRON_MASS:
            lines += [
                row("emittance [nm]", 1e9 * np.array([self.emittance, self.vertical_emittance]), ".4f"),
                row("energy spread", [self.energy_spread], ".5e"),
                row("energy loss a turn [keV]", [self.energy_loss / 1e3], ".2f"),
            ]
            if xp.isnan(self.emittance + self.vertical_emittance + self.energy_spread):
                lines.append("  (nan: radiation does not damp that mode, or a thin dipole has no LRAD)")
        return table(lines)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Beta functions and dispersion along the ring, above a strip that shows the magnets.

        Args:
            ax: The Matplotlib axes to draw on. The default is a new figure.
        """
        ax = checked_axes(self, ax, (10, 4))
        s, beta, dispersion = map(np.asarray, (self.s, self.beta, self.dispersion))
        curves, top = _smooth_beta(s, beta, np.asarray(self.alpha)), beta.max()
        ax.plot(*curves, label=[r"$\beta_x$", r"$\beta_y$"], linewidth=1)
        ax.set(xlabel="s [m]", ylabel=r"$\beta$ [m]", xlim=(s[0], s[-1]), ylim=(-0.06 * top, 1.15 * top))
        kinds = np.array(self.layout.kinds)
        for kind, colour in MAGNET_COLOURS.items():
            spans = list(zip(s[:-1][kinds == kind], np.diff(s)[kinds == kind], strict=True))
            ax.broken_barh(spans, (0, 0.03), facecolors=colour, transform=ax.get_xaxis_transform())
        right = ax.twinx()
        right.plot(s, dispersion[:, 0], color="0.35", linewidth=1, label="$D_x$")
        right.set_ylabel("dispersion [m]")
        right.margins(y=0.15)
        right.legend(handles=[*ax.get_lines()[-2:], *right.get_lines()], ncols=3, loc="upper right")
        ax.set_title(
            "Q = {:.4f}, {:.4f}    Q′ = {:.2f}, {:.2f}".format(*np.ravel([self.tune, self.chromaticity]))
        )
        return ax


def _smooth_beta(s: np.ndarray, beta: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points on the parabola that leaves each element's entrance with slope −2α. It is exact in drifts."""
    t, length = np.linspace(0, 1, 8)[:, None], np.diff(s)[:, None, None]
    first, slope = beta[:-1, None], -2 * alpha[:-1, None] * length
    values = first + slope * t + (beta[1:, None] - first - slope) * t**2
    return (s[:-1, None, None] + length * t).ravel(), values.reshape(-1, 2)
