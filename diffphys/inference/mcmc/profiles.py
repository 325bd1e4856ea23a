"""The profile likelihood of a parameter, traced from the fit by holding it and optimising the rest.

The prior is included. Points are in the coordinates of `Unbounded`, in which the fit is a unit Gaussian about
the origin.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.interpolate import PchipInterpolator
from scipy.linalg import null_space

from ...core.trees import Matrix, Vector
from ..uncertainty.valleys import Section, follow

DEPTH = 11.0  # a trace ends where its log density has fallen by this: 4.7 widths of a Gaussian
MOST_STEPS = 60  # to each side, with those that are taken back
PROBE = 0.1  # in widths, for the differences of gradients: long enough for a model in float32
FLATTEST = 1e-2  # of the curvature that was expected
REFINEMENT = 32

Evaluate = Callable[[Float[np.ndarray, "points n"]], tuple[Vector, Float[np.ndarray, "points n"]]]
"""The log density and its gradient at many points."""


class Profile(NamedTuple):
    """A profile likelihood, as its sections in order. If `closed`, the density falls away at both ends.

    The factor of a section is Cholesky's, and its height is the logarithm of its integral.
    """

    along: Vector
    across: Matrix
    sections: list[Section]
    closed: bool

    def columns(self) -> list[np.ndarray]:
        """The distances, centres, factors and heights of all the sections, as new arrays."""
        return [np.array(column) for column in zip(*self.sections, strict=True)]

    def marginal(self) -> tuple[Vector, Vector]:
        """Distances, and the share of the traced mass that lies before each, by Laplace's method."""
        distances, _, _, heights = self.columns()
        count = len(distances)
        fine = np.interp(np.linspace(0, count - 1, REFINEMENT * count), np.arange(count), distances)
        density = np.exp(PchipInterpolator(distances, heights - heights.max())(fine))
        masses = np.cumsum(np.diff(fine) * (density[1:] + density[:-1]))
        return fine, np.append(0, masses / masses[-1])

    def missed_by(self, points: Float[np.ndarray, "points n"]) -> float:
        """The share of the traced mass that lies beyond all the points, if the trace reaches their bulk."""
        reached = points @ self.along
        if not self.sections[0].distance < np.median(reached) < self.sections[-1].distance:
            return 0.0
        return 1 - np.ptp(np.interp([reached.min(), reached.max()], *self.marginal()))


def trace_profile(evaluate: Evaluate, direction: Vector) -> Profile | None:
    """The profile along `direction`, as far as Newton's method can follow it."""
    along = direction / np.abs(direction).max()
    along = along / np.linalg.norm(along)
    across = null_space(along[None])

    def section(distance: float, centre: Vector, factor: Matrix, iterations: int = 5) -> Section | None:
        for _ in range(iterations):
            axes = across @ factor
            point = distance * along + across @ centre
            values, gradients = evaluate(np.vstack([point, point + PROBE * axes.T]))
            slopes = gradients @ axes
            hessian = (slopes[0] - slopes[1:]) / PROBE
            if not (np.isfinite(values).all() and np.isfinite(hessian).all()):
                return None
            curvatures, turn = np.linalg.eigh(hessian + hessian.T)
            turn = turn / np.sqrt(np.maximum(np.abs(curvatures) / 2, FLATTEST))
            step, factor = slopes[0] @ turn, factor @ turn
            length = np.linalg.norm(step)
            centre = centre + factor @ step / max(1, length / 10)
            if length < 0.3 and (np.abs(curvatures / 2 - 1) < 0.5).all():
                factor = _triangular(factor)
                height = values[0] + length**2 / 2 + np.log(np.diag(factor)).sum()
                return Section(distance, centre, factor, height)
        return None

    first = section(0.0, np.zeros(len(along) - 1), np.eye(len(along) - 1), iterations=20)
    if first is None:
        return None
    (before, began), (after, ended) = (
        follow(lambda at, guess, last: section(at, guess, last.factor), first, sign, _has_fallen, MOST_STEPS)
        for sign in (-1, 1)
    )
    sections = [*before[:0:-1], *after]
    return Profile(along, across, sections, began and ended) if len(sections) > 2 else None


def _triangular(factor: Matrix) -> Matrix:
    """The Cholesky factor of factor·factorᵀ, without squaring its condition number."""
    lower = np.linalg.qr(factor.T).R.T
    return lower * np.sign(np.diag(lower))


def _has_fallen(sections: list[Section]) -> bool:
    """The mass that is left can reach as far again, if the tail is a power law."""
    last = sections[-1]
    return (
        last.height + np.log(max(1, abs(last.distance) / 5)) < max(each.height for each in sections) - DEPTH
    )
