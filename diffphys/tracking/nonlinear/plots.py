"""Pictures of nonlinear motion."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from ...core import InputError, require_between, require_choice, require_count
from ...core.plots import axes, checked_axes

if TYPE_CHECKING:
    from .amplitudes import TrackedDetuning
    from .chromaticity import Chromaticity
    from .detuning import Detuning
    from .driving import DrivingTerms
    from .frequencies import FrequencyMap
    from .optimization import OptimizedSextupoles
    from .smear import Smear
    from .spectrum import Spectrum

SHIFTS = (r"$\Delta Q_x$", r"$\Delta Q_y$")
DIFFUSION = {"cmap": "turbo", "vmin": -10, "vmax": -2}


def plot_driving_terms(terms: "DrivingTerms", ax: Axes | None, names: Iterable[str]) -> Axes:
    ax = checked_axes(terms, ax, (10, 4))
    for name in names:
        ax.step(terms.s, np.abs(terms.accumulated(name)), where="post", label=name, linewidth=1)
    ax.set(xlabel="s [m]", ylabel="|h| up to s", title="Driving terms", xlim=(0, float(terms.s[-1])))
    ax.margins(y=0.15)
    ax.legend(ncols=5, loc="upper right")
    return ax


def plot_detuning(detuning: "Detuning", ax: Axes | None, amplitude: float) -> Axes:
    offsets = np.linspace(0, require_between("amplitude", amplitude, 0, np.inf), 50)
    ax = checked_axes(detuning, ax)
    for plane, style in (("x", "-"), ("y", "--")):
        for mode, shift in enumerate(detuning.shift(**{plane: offsets}).T):
            ax.plot(1e3 * offsets, shift, style, color=f"C{mode}", label=f"{SHIFTS[mode]} with {plane}")
    ax.set(xlabel="x or y [mm]", ylabel="tune shift", title="Tune shift with amplitude, to first order")
    ax.legend()
    return ax


def plot_tracked_detuning(detuning: "TrackedDetuning", ax: Axes | None) -> Axes:
    ax = checked_axes(detuning, ax)
    plane = "y" if np.ptp(detuning.y) > np.ptp(detuning.x) else "x"
    offsets, shifts = 1e3 * np.ravel(getattr(detuning, plane)), np.reshape(detuning.shift, (-1, 2))
    for mode, label in enumerate(SHIFTS):
        ax.plot(offsets, shifts[:, mode], "o" if plane == "x" else "s", color=f"C{mode}", ms=3, label=label)
    ax.set(xlabel=f"{plane} [mm]", ylabel="tune shift", title=f"Tune shift over {detuning.turns} turns")
    ax.legend()
    return ax


def plot_chromaticity(chromaticity: "Chromaticity", ax: Axes | None) -> Axes:
    ax = checked_axes(chromaticity, ax)
    delta, coefficients = np.asarray(chromaticity.delta), np.asarray(chromaticity.coefficients)
    fine = np.linspace(delta.min(), delta.max(), 101)
    for mode, label in enumerate(SHIFTS):
        tune, series = np.asarray(chromaticity.tune)[:, mode], coefficients[::-1, mode]
        ax.plot(100 * delta, tune - series[-1], "o", color=f"C{mode}", ms=4, label=label)
        ax.plot(100 * fine, np.polyval(series, fine) - series[-1], color=f"C{mode}", linewidth=1)
    ax.set(
        xlabel="δ [%]", ylabel="tune shift", title=f"Tunes, and their series to order {len(coefficients) - 1}"
    )
    ax.legend()
    return ax


def plot_spectrum(spectrum: "Spectrum", ax: Axes | None) -> Axes:
    ax = checked_axes(spectrum, ax)
    ax.stem(np.asarray(spectrum.frequencies), np.abs(spectrum.amplitudes), basefmt=" ")
    ax.set(xlabel="frequency [1/turn]", ylabel="amplitude", yscale="log")
    return ax


def plot_smear(smear: "Smear", ax: Axes | None) -> Axes:
    ax = checked_axes(smear, ax, (7, 5))
    x, y, alive = 1e3 * np.ravel(smear.start.x), 1e3 * np.ravel(smear.start.y), np.ravel(smear.alive)
    ax.plot(x[~alive], y[~alive], "x", color="0.7", ms=3)
    points = ax.scatter(x[alive], y[alive], c=np.ravel(smear.smear)[alive], norm=LogNorm(1e-3, 1), s=16)
    ax.figure.colorbar(points, ax=ax, label="smear")
    ax.set(xlabel="x [mm]", ylabel="y [mm]", title=f"Smear of the actions over {smear.turns} turns")
    return ax


def plot_frequency_map(
    result: "FrequencyMap", ax: Axes | None, kind: str, order: int, periodicity: int
) -> Axes:
    require_choice("kind", kind, ("amplitude", "tune"))
    order, periodicity = require_count("order", order, 0, 20), require_count("periodicity", periodicity, 1)
    ax = checked_axes(result, ax, (7, 5))
    diffusion = np.asarray(result.diffusion)
    if kind == "tune":
        tune = np.reshape(result.tune, (-1, 2))
        image = ax.scatter(*tune.T, c=diffusion.ravel(), s=4, linewidths=0, zorder=2, **DIFFUSION)
        ax.plot(*result.linear_tune, "k+", zorder=3)
        ax.set(xlabel="$Q_x$", ylabel="$Q_y$")
        _draw_resonances(ax, order, periodicity)
    else:
        scales = {"δ [%]": 100 * result.delta, "y [mm]": 1e3 * result.y, "x [mm]": 1e3 * result.x}
        spanned = [(label, np.asarray(axis)) for label, axis in scales.items() if axis.size > 1]
        if len(spanned) != 2:
            raise InputError(
                f"A map in amplitude space needs several points along two of x, y and delta, not along "
                f"{len(spanned)}. Use kind='tune'."
            )
        values = diffusion.squeeze()
        if result.delta.size > 1:  # momentum goes along the bottom
            spanned, values = spanned[::-1], values.T
        (up, rows), (across, columns) = spanned
        image = ax.pcolormesh(columns, rows, values, shading="nearest", **DIFFUSION)
        ax.set(xlabel=across, ylabel=up)
    ax.figure.colorbar(image, ax=ax, label="diffusion index", extend="both")
    ax.set_title(f"Frequency map, {result.turns} turns")
    return ax


def resonances(window: np.ndarray, order: int, periodicity: int) -> Iterator[tuple[int, int, int]]:
    """Each line m Qx + n Qy = p that crosses `[[Qx, Qx], [Qy, Qy]]`, in its lowest allowed form."""
    for m in range(order + 1):
        for n in range(m - order if m else 1, order - m + 1):
            corners = m * window[0][:, None] + n * window[1]
            for p in range(
                math.ceil(corners.min() / periodicity), math.floor(corners.max() / periodicity) + 1
            ):
                if math.gcd(m, n, p) == 1:
                    yield m, n, p * periodicity


def _draw_resonances(ax: Axes, order: int, periodicity: int) -> None:
    """Lower orders are heavier. Those that only skew magnets drive are dashed."""
    window = np.array([ax.get_xlim(), ax.get_ylim()])
    for m, n, p in resonances(window, order, periodicity):
        ends = (window[0], (p - m * window[0]) / n) if n else ([p / m] * 2, window[1])
        width = 2 / (m + abs(n))
        ax.plot(
            *ends, "--" if n % 2 else "-", color="0.4", lw=width, zorder=1, label=f"_{m} Qx {n:+} Qy = {p}"
        )
    ax.set(xlim=window[0], ylim=window[1])


def plot_optimization(result: "OptimizedSextupoles", ax: Axes | None) -> Axes:
    ax = axes(ax)
    steps, areas = np.asarray(result.steps), 1e6 * np.asarray(result.areas)
    ax.plot(steps, areas.sum(1), "k.-", label="sum")
    for delta, area in zip(np.ravel(result.aperture.delta), areas.T, strict=True):
        ax.plot(steps, area, linewidth=1, label=f"δ = {100 * delta:g} %")
    ax.axhline(1e6 * float(result.aperture.area.sum()), color="0.6", linestyle=":")
    ax.set(xlabel="step", ylabel="aperture [mm²]", title=f"Dynamic aperture, {result.aperture.turns} turns")
    ax.legend()
    return ax
