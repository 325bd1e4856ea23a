"""A pulse along a fibre."""

import dataclasses
import functools
import re
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core import InputError, nan_where, placeholder
from ...core.plots import require_member
from ...core.quantities import quantity
from ..grid import Grid
from ..pairs import Field, density
from ..propagation.diagnostics import Fault
from ..propagation.run import FAILURES, Run
from . import spectra
from .fibre import Fibre

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_FAILURES = {
    Fault.COLLAPSE: "At z = {t:.6g} m the spectrum is too wide for the grid: too much of the energy is in "
    "the outer fifth of its frequencies. Use at least {points} points in this window, and smooth any edge of "
    "the input over a few of them. The long steps of a given dt or a loose local_rtol can also be the cause.",
    Fault.COARSE_GRID: "By z = {t:.6g} m the pulse has little in common with that on a finer grid. Use at "
    "least {points} points in this window. If noise drives it, only averages converge: give a number as dt.",
    Fault.INACCURATE: "The error of the steps is above rtol by z = {t:.6g} m. With a given dt, take that of "
    "nlse.accurate_dt, for these parameters. With dt=None, try float64 or a larger rtol. If noise drives the "
    "pulse, only averages converge: give a number as dt.",
}


def explain(fault: Fault, z: float, grid: Grid) -> str:
    """A failure, in the words of fibres."""
    text = _FAILURES.get(fault) or re.sub(r"\bt = (\{.*?\})", r"z = \1 m", FAILURES[fault][1])
    return text.format(t=z, points=spectra.more_points(grid, 1.5))


class FibreRun(Run):
    """A `Run` along a fibre. `psi` is the envelope in √W at each of `distances`, which are its `times`.

    Attributes:
        wavelength_nm: That of the carrier.
        photon_change: The largest relative change of the number of photons at those distances. With the
            shock and no loss the equation keeps that number, and without the shock it keeps the energy,
            whose change is `norm_change`.
    """

    wavelength_nm: Float[Array, ""] = quantity(unit="nm", kw_only=True)
    photon_change: Float[Array, ""] = quantity(unit="1", kw_only=True)
    _names: ClassVar[tuple[str, str]] = "T (ps)", "z = {:.4g} m"

    @classmethod
    def of(cls, run: Run, fibre: Fibre, a0: Field, max_tail: float) -> "FibreRun":
        """With the count of photons. It fails if the spectrum has left the band of the fibre."""
        fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
        names = "psi", "observed", "final", "error", "grid_error", "status", "_fault", "failure_time"
        settings = fibre.wavelength_nm, fibre.band_thz, max_tail
        fields |= _with_photons({name: fields[name] for name in names}, a0, run.times, *settings, run.grid)
        return cls(**fields, wavelength_nm=fibre.wavelength_nm)

    @property
    def distances(self) -> Float[Array, " times"]:
        """Where the pulse was saved, in m."""
        return self.times

    def _explain(self, fault: Fault, t: float) -> str:
        return explain(fault, t, self.grid)

    def spectrum(self, per: str = "nm") -> tuple[Array, Array]:
        """`nlse.spectrum` at each distance.

        Args:
            per: "nm" or "THz".

        Returns:
            The rising wavelengths or frequencies, and the densities in pJ/nm or pJ/THz.
        """
        if self.psi is None:
            raise InputError("With observe= the run keeps only run.final: give that to nlse.spectrum.")
        function = functools.partial(spectra.spectrum, self.grid, per=per)
        for _ in self.status.shape:
            function = jax.vmap(function)
        return function(self.psi, self.wavelength_nm)

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        power = np.abs(np.asarray(self.final)) ** 2
        tail, edge = np.array([self.tail, self.edge_density])
        return (
            f"Pulse at {float(self.wavelength_nm):g} nm after {float(self.times[-1]):g} m, "
            f"on {len(power)} points\n"
            f"  energy {power.sum() * self.grid.spacing[0]:.6g} pJ, peak power {power.max():.6g} W\n"
            f"  {self._steps_in_words}, saved at {len(self.times)} distances\n"
            f"  largest change of the energy {float(self.norm_change):.2g}, and of the number of photons "
            f"{float(self.photon_change):.2g}\n"
            f"  spectral tail {tail:.2g}, power at the window's ends {edge:.2g}\n"
            f"  {self._error_in_words}"
        )

    def plot(self, ax: Any = None, kind: str | None = None, index: int = -1) -> "Axes":  # pyright: ignore[reportIncompatibleMethodOverride]
        """Draw the pulse, on a scale of 40 dB.

        Args:
            ax: Where to draw. None opens a figure.
            kind: "spectrum" or "pulse" against distance, a "spectrogram", or "observed". The default draws
                the first two side by side, on a pair of axes. One given `ax` gets the spectrum.
            index: Which distance "spectrogram" shows.

        Returns:
            The first axes.
        """
        if kind == "observed" or (kind is None and self.psi is None):
            (ax := super().plot(ax, "observed")).set(xlabel="distance [m]")
            return ax
        from .plots import draw_fibre

        require_member(self.check())
        fields = np.asarray([self.final] if self.psi is None else self.psi)
        return draw_fibre(
            ax, self.grid, np.asarray(self.times)[-len(fields) :], fields, self.wavelength_nm, kind, index
        )


@functools.partial(jax.jit, static_argnames="grid")
def _with_photons(
    fields: dict[str, Any],
    a0: Field,
    distances: Array,
    wavelength: Array,
    band: Any,
    max_tail: Any,
    grid: Grid,
) -> dict[str, Any]:
    saved = fields["final"][None] if fields["psi"] is None else fields["psi"]
    power = density(jnp.fft.fft(jax.lax.stop_gradient(jnp.concatenate([a0[None], saved]))))
    thz, tiny = spectra.frequencies(grid, jax.lax.stop_gradient(wavelength)), np.finfo(float).tiny
    photons = (power * jnp.where(thz > 0, 1 / thz, 0)).sum(1)
    outside = (power * ((thz <= band[0]) | (thz > band[1]))).sum(1) / (power.sum(1) + tiny)
    beyond = outside[1:] > max_tail
    failed, fault = beyond.any(), Fault.OUT_OF_BAND
    values = {name: fields[name] for name in ("psi", "observed", "final", "error", "grid_error")}
    values["photon_change"] = jnp.abs(photons - photons[0]).max() / (photons[0] + tiny)
    return nan_where(failed, values) | {
        "status": jnp.where(failed, FAILURES[fault][0].value, fields["status"]),
        "_fault": jnp.where(failed, fault.value, fields["_fault"]),
        "failure_time": jnp.where(failed, distances[-len(saved) :][beyond.argmax()], fields["failure_time"]),
    }
