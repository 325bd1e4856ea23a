"""Where the kicks of a thick magnet go."""

from typing import NamedTuple

import numpy as np

SLICINGS = ("gauss", "teapot", "simple")


class Slices(NamedTuple):
    """Kicks along a magnet, in fractions of its length.

    Attributes:
        spaces: Before each kick, and after the last.
        weights: The share of the strength in each kick.
        levers: The force-gradient length of each kick (see `MultipoleKick`), or None for plain kicks.
    """

    spaces: list[float]
    weights: list[float]
    levers: list[float] | None = None


def slice_magnet(slicing: str, count: int, nodes: int) -> Slices:
    """`count` slices: of one kick each, or for "gauss" of `nodes` kicks each."""
    if slicing == "gauss":
        return _gauss(count, nodes)
    if slicing == "teapot" and count > 1:  # Burkhardt, De Maria and Giovannozzi (2013)
        end, inner = 1 / (2 * (count + 1)), count / (count**2 - 1)
    else:
        end, inner = 1 / (2 * count), 1 / count
    return Slices([end, *[inner] * (count - 1), end], [1 / count] * count)


def _gauss(count: int, nodes: int) -> Slices:
    """Kicks at Gauss-Legendre nodes (Laskar and Robutel 2001).

    The error in first order of the kicks, which is all that chromaticity sees, falls as count^(−2·nodes).
    The levers leave count^(−4) in second order.
    """
    roots, weights = np.polynomial.legendre.leggauss(nodes)
    positions, weights = (roots + 1) / 2, weights / 2
    pairs = np.outer(weights, weights) * np.abs(positions[:, None] - positions)
    deficit = 1 / 6 - pairs.sum() / 2  # ∫∫(t − t') over t' < t, less what the kicks make of it
    inner = np.diff(roots) / (2 * count)
    end = float(positions[0] / count)
    return Slices(
        spaces=[end, *([*inner.tolist(), 2 * end] * count)[:-1], end],
        weights=(weights / count).tolist() * count,
        levers=(deficit / (weights * count)).tolist() * count,
    )
