"""Pictures of a pion's damping."""

import numpy as np
from matplotlib.axes import Axes

from ..core.plots import axes
from .results import Damping


def plot_spectral_function(state: Damping, ax: Axes | None) -> Axes:
    field, ax = state.check().mean_field, axes(ax)
    peak, top = float(field.pion_mass), 2 * float(field.constituent_mass)
    near = peak + float(state.width) * np.sinh(np.linspace(-6, 6, 201)) / 2
    mass = np.union1d(np.linspace(0, top, 300, endpoint=False), near[(near > 0) & (near < top)])
    ax.semilogy(mass, state.spectral_function(mass**2), label=f"T = {float(state.temperature):g} MeV")
    ax.set(xlabel=r"$\sqrt{s}$ (MeV)", ylabel=r"$A(s)$ (MeV$^{-2}$)")
    ax.legend()
    return ax


def plot_widths(states: Damping, ax: Axes | None) -> Axes:
    """One curve along the last axis of the batch. Members that failed leave gaps."""
    ax = axes(ax)
    temperature, width, narrow = (
        np.asarray(x).reshape(-1, states.status.shape[-1]).T
        for x in (states.temperature, states.width, states.narrow_width)
    )
    ax.semilogy(temperature, width, marker=".")[0].set_label("self-consistent")
    ax.semilogy(temperature, narrow, "--")[0].set_label("among narrow pions")
    ax.set(xlabel="temperature (MeV)", ylabel="width (MeV)")
    ax.legend()
    return ax
