"""What the pictures of all results share. Only plotting modules import this."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from .errors import InputError
from .status import AbstractResult


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.4)) -> Axes:
    """`ax`, or the axes of a new figure."""
    return ax or plt.subplots(figsize=size, layout="constrained")[1]


def require_member(result: AbstractResult) -> None:
    if result.status.ndim:
        raise InputError("Plot one member of a batch: jax.tree.map(lambda leaf: leaf[0], result).plot().")
