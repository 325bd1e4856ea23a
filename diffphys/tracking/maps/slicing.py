"""Where the kicks of a thick magnet go."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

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


class Rule(NamedTuple):
    """One symmetric slice of several kicks: the space at either end, and those between the kicks."""

    end: float
    inner: Float[np.ndarray, " kicks-1"]
    weights: Float[np.ndarray, " kicks"]
    levers: Float[np.ndarray, " kicks"] | None


def _gauss_rule(nodes: int) -> Rule:
    """Kicks at Gauss-Legendre nodes (Laskar and Robutel 2001), with the levers that make it fourth order."""
    roots, weights = np.polynomial.legendre.leggauss(nodes)
    positions, weights = (roots + 1) / 2, weights / 2
    pairs = np.outer(weights, weights) * np.abs(positions[:, None] - positions)
    deficit = 1 / 6 - pairs.sum() / 2  # ∫∫(t − t') over t' < t, less what the kicks make of it
    return Rule(positions[0], np.diff(roots) / 2, weights, deficit / weights)


def _bend_rule() -> Rule:
    """ABAH(8,4,4) of Blanes et al. (2013): fourth order even if each kick is only right to second order.

    Its six positions t and weights b integrate polynomials of degree 7, leave no deficit, and have Σb³ = 0.
    """
    positions = np.array([0.27414026894340193, 0.16657183050323773, 0.11855332791263597])
    weights = np.array([0.640885795162513, -0.8585754489567827, 0.7176896537942697])
    inner = np.diff(positions)
    between = np.r_[inner, 1 - 2 * positions[2], inner[::-1]]
    return Rule(positions[0], between, np.r_[weights, weights[::-1]], None)


# In first order of the kicks, which is all that chromaticity sees, these are of order 6 and 8.
MULTIPOLE_RULE = _gauss_rule(3)
BEND_RULE = _bend_rule()


def photon_sources(weights: list[float]) -> list[tuple[float, float | None]]:
    """For each kick, its share of the photons and how far downstream they leave, if they leave elsewhere.

    `BEND_RULE` has negative weights, which no variance can have. So the photons of its kicks leave at the
    nearest points of Gauss's rule, with Gauss's weights.
    """
    if min(weights) >= 0:
        return [(weight, None) for weight in weights]
    nodes = BEND_RULE.end + np.append(0, np.cumsum(BEND_RULE.inner))
    roots, shares = (x[nodes.argsort().argsort()] for x in np.polynomial.legendre.leggauss(len(nodes)))
    count = len(weights) // len(nodes)
    return [
        *zip((shares / 2 / count).tolist(), (((roots + 1) / 2 - nodes) / count).tolist(), strict=True)
    ] * count


def slice_magnet(slicing: str, count: int, rule: Rule) -> Slices:
    """`count` slices: of one kick each, or for "gauss" of the kicks of `rule`."""
    if slicing == "gauss":
        end = float(rule.end / count)
        return Slices(
            spaces=[end, *([*(rule.inner / count).tolist(), 2 * end] * count)[:-1], end],
            weights=(rule.weights / count).tolist() * count,
            levers=None if rule.levers is None else (rule.levers / count).tolist() * count,
        )
    if slicing == "teapot" and count > 1:
        end, inner = 1 / (2 * (count + 1)), count / (count**2 - 1)
    else:
        end, inner = 1 / (2 * count), 1 / count
    return Slices([end, *[inner] * (count - 1), end], [1 / count] * count)
