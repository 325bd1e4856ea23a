"""The picture of an integral's convergence."""

import jax
import numpy as np
from matplotlib.axes import Axes

from ..core.plots import axes, require_member
from .integral import Integral


def plot_convergence(integral: Integral, ax: Axes | None) -> Axes:
    require_member(integral)
    sums = np.hstack([np.reshape(leaf, (4, -1)) for leaf in jax.tree.leaves(integral.sums)])
    error = max(np.max(leaf) for leaf in jax.tree.leaves(integral.error))
    points, ax = np.max(np.asarray(integral.points), axis=1), axes(ax)
    ax.plot(points[1:], np.abs(sums[1:] - sums[0]).max(axis=1), "o-", label="difference from the value")
    ax.plot(points[:1], [error], "s", label="estimated error of the value")
    ax.set(
        xlabel="points in a panel", ylabel="largest absolute difference", yscale="log" if error else "linear"
    )
    ax.legend()
    return ax
