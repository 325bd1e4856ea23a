"""Pictures of a Poisson solve."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from ..core import require_choice
from ..core.plots import axes, require_member

if TYPE_CHECKING:
    from .solution import Solution

LABELS = {"v": "V-cycles", "full": "full multigrid", "relaxation": "relaxation alone"}


def plot_solution(solution: "Solution", ax: Axes | None, kind: str) -> Axes:
    require_choice("kind", kind, ("u", "history"))
    require_member(solution.check() if kind == "u" else solution)
    ax = axes(ax)
    if kind == "history":
        history = np.asarray(solution.history)
        ax.semilogy(history, marker="o" if len(history) < 40 else None, label=LABELS[solution.method])
        ax.set(xlabel="sweeps" if solution.method == "relaxation" else "cycles", ylabel="relative residual")
        ax.legend()
        return ax
    plane = np.asarray(solution.u[:, :, solution.u.shape[2] // 2])
    x, y = (float(solution.spacing) * np.arange(n) for n in plane.shape)
    ax.figure.colorbar(ax.pcolormesh(x, y, plane.T, shading="nearest", rasterized=True), ax=ax, label="u")
    ax.set(xlabel="x", ylabel="y", aspect="equal")
    return ax
