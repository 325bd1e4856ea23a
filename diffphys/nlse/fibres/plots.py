"""Pictures of a pulse along a fibre."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ...core import require_choice, require_count
from ...core.plots import axes
from ..grid import Grid
from ..plots import MOST_PROFILES, draw_image
from .spectra import LIGHT, spectrogram, spectrum

RANGE = 40  # dB
WAVELENGTH, DELAY = "wavelength [nm]", "delay [ps]"


def _decibels(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return 10 * np.log10(np.maximum(values / (values.max() or 1), 1e-30))


def _bright(levels: np.ndarray) -> slice:
    """The part of the last axis in which anything is within the scale, with a margin."""
    (where,) = np.nonzero(levels.reshape(-1, levels.shape[-1]).max(0) >= levels.max() - RANGE)
    margin = 2 + (where[-1] - where[0]) // 20
    return slice(max(0, where[0] - margin), where[-1] + margin + 1)


def _against_distance(ax: Axes, x: Any, distances: np.ndarray, values: Any, label: str, name: str) -> None:
    levels = _decibels(values)
    x, levels = np.asarray(x)[part := _bright(levels)], levels[:, part]
    if len(distances) > MOST_PROFILES:
        draw_image(ax, x, distances, levels, f"{name} [dB]", vmin=-RANGE, vmax=0, cmap="magma")
        ax.set(xlabel=label, ylabel="distance [m]")
        return
    for z, line in zip(distances, levels, strict=True):
        ax.plot(x, line, linewidth=0.8, label=f"{z:g} m")
    ax.set(xlabel=label, ylabel=f"{name} [dB]", ylim=(-RANGE, 2))
    ax.legend()


def _spectrogram(ax: Axes, grid: Grid, field: np.ndarray, wavelength_nm: Any) -> None:
    """The gate is as fine, against the pulse's length, as its spectrum is against the pulse's."""
    time = grid.coordinates[0][_bright(_decibels(np.abs(field) ** 2))]
    wavelengths, density = spectrum(grid, field, wavelength_nm)
    band = np.ptp(LIGHT / np.asarray(wavelengths)[_bright(_decibels(density))])
    gate = 0.6 * np.sqrt(np.ptp(time) / band)
    delays = np.linspace(time[0] - gate, time[-1] + gate, 256)
    levels = _decibels(spectrogram(grid, field, wavelength_nm, gate, delays)[2])
    part = _bright(levels)
    draw_image(
        ax,
        delays,
        np.asarray(wavelengths)[part],
        levels[:, part].T,
        "density [dB]",
        vmin=-RANGE,
        vmax=0,
        cmap="magma",
    )
    ax.set(xlabel=DELAY, ylabel=WAVELENGTH)


def draw_fibre(
    ax: Any,
    grid: Grid,
    distances: np.ndarray,
    fields: np.ndarray,
    wavelength_nm: Any,
    kind: str | None,
    index: int,
) -> Axes:
    if kind is None:
        panels = np.ravel(
            plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")[1] if ax is None else ax
        )
        for panel, each in zip(panels, ("spectrum", "pulse"), strict=False):
            draw_fibre(panel, grid, distances, fields, wavelength_nm, each, index)
        return panels[0]
    require_choice("kind", kind, ("spectrum", "pulse", "spectrogram", "observed"))
    index, ax = require_count("index", index, -len(fields), len(fields) - 1), axes(ax)
    if kind == "spectrum":
        wavelengths, densities = spectrum(grid, fields, wavelength_nm)
        _against_distance(ax, wavelengths, distances, densities, WAVELENGTH, "energy per nm")
    elif kind == "pulse":
        _against_distance(ax, grid.coordinates[0], distances, np.abs(fields) ** 2, DELAY, "power")
    else:
        _spectrogram(ax, grid, fields[index], wavelength_nm)
        ax.set_title(f"{distances[index]:g} m")
    return ax
