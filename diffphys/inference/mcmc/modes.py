"""The modes of a posterior, from a multi-start search, with the mass of each by Laplace's approximation."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...core.trees import Matrix, Vector
from ..optimizers.descent import FLATTEST, Local
from ..optimizers.linearization import convex, scaled_eigh
from ..optimizers.multistart import SETTLED, Prior, survey
from ..problem.objective import Likelihood
from ..problem.parameters import Bounds

_POINTS_PER_START = 128
_STARTS = (3, 8)  # the fewest and the most, from each of two sets of points by each of two rankings
_FAR_HEAVIER = 2.0  # in the logarithm of the mass: a mode for which the one at the start is left
_DOUBT = 10.0  # more for a point that the steps have not settled on


class Mode(NamedTuple):
    """A local maximum of the posterior density."""

    local: Local
    widths: Vector
    log_mass: float
    is_settled: bool


class Modes(NamedTuple):
    """The mode to sample, and the others. `copies` repeat its prediction where no prior sets a range."""

    main: Mode
    has_moved: bool
    others: list[Mode]
    copies: list[Mode]

    def unvisited(self, draws: Float[np.ndarray, "draws n"]) -> tuple[float, Mode | None]:
        """The share of the mass in modes outside the range of the draws, and the heaviest of those."""
        ends = draws.min(0), draws.max(0)
        missed = [m for m in self.others if np.any(abs(m.local.x - m.local.x.clip(*ends)) > m.widths)]
        mass = sum(np.exp(mode.log_mass - self.main.log_mass) for mode in missed)
        return float(mass / (1 + mass)), max(missed, key=lambda mode: mode.log_mass, default=None)


def find_modes(
    objective: Likelihood, prior: Prior | None, best: Vector, points: int, reach: Matrix | None = None
) -> Modes | None:
    """Search about `best`, the result of the fit. None if the prior is not finite anywhere that was tried.

    Args:
        objective: The cost of the fit.
        prior: The prior beyond the bounds, if there is one.
        best: The parameters of the fit.
        points: About how many points to screen.
        reach: The two ends of the range that Gaussian priors allow each parameter, or NaN.
    """
    starts = 4 * int(np.clip(points // _POINTS_PER_START, *_STARTS))
    minima, is_valid, span, confined = survey(objective, prior, reach, best, points, starts)
    modes = [_weighed(local, is_settled, objective.bounds, span) for local, is_settled in minima]
    if not modes:
        return None
    # Of modes that are about as heavy, take that of the fit, or else the nearest to it.
    masses = [m.log_mass - _DOUBT * (not m.is_settled and m is not modes[0]) for m in modes]
    heavy = [mode for mode, mass in zip(modes, masses, strict=True) if mass > max(masses) - _FAR_HEAVIER]
    main = min(heavy, key=lambda m: (m is not modes[0], np.abs((m.local.x - best) / span).sum()))

    def is_copy(mode: Mode) -> bool:
        differs = np.abs(mode.local.x - main.local.x) > main.widths
        is_same = np.sum((mode.local.residuals - main.local.residuals) ** 2) < 10 * SETTLED
        return bool(main.local.residuals.size and is_same and np.any(differs & ~confined))

    rest = [mode for mode in modes if mode is not main and mode.is_settled]
    has_moved = main is not modes[0] or not is_valid
    return Modes(main, has_moved, [m for m in rest if not is_copy(m)], [m for m in rest if is_copy(m)])


def _weighed(local: Local, is_settled: bool, bounds: Bounds, span: Vector) -> Mode:
    # The range limits the width of a flat direction, and the slope that of a mode on a bound or a cusp.
    pressed = local.gradient / 2 * bounds.touched(local.x)
    rest = local.gradient / 2 - pressed
    limits = np.diag(span**-2.0 + pressed**2) + np.outer(rest, rest)
    scale, values, vectors = scaled_eigh(convex(local.curvature) + 2 * np.pi * limits)
    values = np.maximum(values, FLATTEST)
    log_mass = -local.cost / 2 - np.log(values).sum() / 2 - np.log(scale).sum()
    return Mode(local, np.sqrt(vectors**2 @ (1 / values)) / scale, float(log_mass), is_settled)
