"""Pictures of response matrices, corrected orbits and fitted errors."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from ...core.plots import axes, checked_axes
from .devices import PLANES
from .response import rms

if TYPE_CHECKING:
    from .loco import ResponseFit
    from .response import ResponseMatrix
    from .steering import OrbitCorrection


def plot_response(response: "ResponseMatrix", ax: Axes | None) -> Axes:
    ax, matrix = checked_axes(response, ax, (6.4, 5.4)), np.asarray(response.matrix)
    limit = np.abs(matrix).max()
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="response [m/rad]")
    ax.axhline(len(response._monitors.elements[0]) - 0.5, color="0.2", linewidth=0.8)
    ax.axvline(len(response._correctors.elements[0]) - 0.5, color="0.2", linewidth=0.8)
    ax.set(xlabel="kick: horizontal, then vertical", ylabel="reading: x, then y", title="Orbit response")
    return ax


def plot_correction(correction: "OrbitCorrection", ax: Axes | None) -> Axes:
    ax, attributes = checked_axes(correction, ax, (10, 4)), correction.ring.attributes()
    s = np.cumsum(np.asarray(attributes["l"]) + np.asarray(attributes["gap"])[:-1])[correction.monitors]
    for index, plane in enumerate(PLANES):
        rows = np.arange(len(s))[correction._monitors.part(index)]
        rows = rows[np.argsort(s[rows])]
        for when, orbit, alpha in (("before", correction.before, 0.35), ("after", correction.after, 1.0)):
            offset = 1e3 * np.asarray(orbit - correction.target)[rows]
            if not np.isnan(offset).all():
                label = f"{plane} {when}: {1e3 * rms(offset):.4g} µm rms"
                ax.plot(s[rows], offset, ".-", color=f"C{index}", alpha=alpha, linewidth=1, ms=3, label=label)
    ax.set(xlabel="s [m]", ylabel="reading − target [mm]", title="Orbit correction")
    ax.margins(y=0.2)
    ax.legend(ncols=2, loc="upper right")
    return ax


def plot_fit(fit: "ResponseFit", ax: Axes | None) -> Axes:
    fit.check()
    ax = axes(ax, (10, 4))
    series = [(name, at, fit.changes[at], fit.errors[at]) for name, at in fit.groups().items()] or [
        ("monitor gain", np.arange(len(fit.rows)), fit.monitor_gains - 1, fit.monitor_gain_errors),
        ("corrector gain", np.arange(len(fit.columns)), fit.corrector_gains - 1, fit.corrector_gain_errors),
    ]
    for name, places, changes, errors in series:
        ax.errorbar(places, changes, errors, fmt="o", markersize=3, linewidth=1, label=name)
    if 0 < len(fit.names) <= 20:
        ax.set_xticks(range(len(fit.names)), fit.names, rotation=90)
    ax.axhline(0, color="0.6", linewidth=0.8)
    title = f"Fit to the response matrix: rms residual {rms(fit.residual):.3g} m/rad"
    ax.set(xlabel="parameter", ylabel="fitted − model", title=title)
    ax.legend()
    return ax
