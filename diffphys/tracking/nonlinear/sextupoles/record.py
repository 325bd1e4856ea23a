"""The settings that the optimiser has tracked, and which of them is the best."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from ....core import InputError, SolverError, as_float, is_traced
from ...apertures.dynamic import Aperture
from ...apertures.momentum import MomentumAperture
from ...bunch.touschek import TouschekLifetime
from ...lattice.ring import Ring
from ...optics import Optics
from .knobs import Constraints, Vector
from .lifetime import LifetimeScan

MAX_WEIGHT = 64.0  # of a criterion that is below the start's, in the draw of particles
MAX_LEVELLING = 3.0  # a small aperture gets up to so many times the particles of the largest
ROUNDING = 1e-9  # of an area, whose cells may add up in another order
LEAST_SCATTER = 1e-3  # of a criterion
SOFTNESS = 0.5  # of the least margin: another that exceeds it by this much counts 1/e as much

Criteria = Float[np.ndarray, " criteria"]
"""The area at each momentum in m², and then the lifetime in s if it counts."""


def median_areas(aperture: Aperture) -> Float[np.ndarray, " momenta"]:
    """Over the machines, if there are several."""
    return np.median(np.reshape(aperture.area, (aperture.status.size, -1)), axis=0)


def median_criteria(aperture: Aperture, lifetime: TouschekLifetime | None) -> Criteria:
    return np.append(median_areas(aperture), [] if lifetime is None else np.median(lifetime.seconds))


def stated_criteria(reference: Any, momenta: int, has_lifetime: bool, grid_area: float) -> Criteria:
    """The figures to beat, as a user gave them."""
    expected = f"an area in m² for each of the {momenta} momenta" + ", then a lifetime in s" * has_lifetime
    if isinstance(reference, dict) or is_traced(figures := as_float("reference", reference)):
        raise InputError(f"reference must be a ring, or concrete numbers: {expected}.")
    figures = np.atleast_1d(np.asarray(figures))
    if figures.shape != (momenta + has_lifetime,) or not np.all(np.isfinite(figures) & (figures >= 0)):
        raise InputError(f"reference must be a ring, or hold {expected}. It is {reference!r}.")
    if figures[:momenta].max() >= grid_area:
        raise InputError(
            f"reference asks for an area of {figures[:momenta].max():g} m², but the grid covers "
            f"{grid_area:g} m². Give areas in m², or widen x and y."
        )
    return figures


class Evaluation(NamedTuple):
    """A setting that was tracked. The optics are those of the first machine."""

    step: int
    values: Vector
    optics: Optics
    criteria: Criteria
    aperture: Aperture
    acceptance: MomentumAperture | None
    lifetime: TouschekLifetime | None


class Record:
    """What was tracked, and the best setting that it allows.

    Attributes:
        reference: The criteria to beat, or None.
        goal: Those of the reference or of the start, whichever is larger.
        scatter: Of each criterion between neighbouring settings and machines, or zero while it is unknown.
    """

    def __init__(
        self,
        constraints: Constraints,
        machines: Callable[[Vector], Ring],
        scan: Callable[[Ring], Aperture],
        lifetime: LifetimeScan | None,
        reference: Ring | Criteria | None,
        trade: bool,
        deadline: float = math.inf,
    ) -> None:
        self.constraints, self.trade, self._deadline = constraints, trade, deadline
        self._machines, self._scan, self._lifetime = machines, scan, lifetime
        self.reference = self._track(reference)[0] if isinstance(reference, Ring) else reference
        self.start = self.latest = self._evaluate(0, np.asarray(constraints.knobs.values))
        self.tracked, first = [self.start], self.start.criteria
        self.momenta = first.size - (lifetime is not None)
        self.goal = first if self.reference is None else np.maximum(first, self.reference)
        self.scatter, self._urgency = np.zeros_like(first), np.ones_like(first)

    def _track(self, ring: Ring) -> tuple[Criteria, Aperture, Any, Any]:
        acceptance, lifetime = self._lifetime(ring) if self._lifetime else (None, None)
        aperture = self._scan(ring).check()
        return median_criteria(aperture, lifetime), aperture, acceptance, lifetime

    def _evaluate(self, step: int, values: Vector) -> Evaluation:
        values, optics = self.constraints.require(values)
        return Evaluation(step, values, optics, *self._track(self._machines(values)))

    def _losses(self, criteria: Criteria) -> Criteria:
        """The share of each of the start's criteria that is lost, unless they may be traded."""
        first = self.start.criteria
        is_smaller = (criteria < (1 - ROUNDING) * first) & (not self.trade)
        return np.divide(first - criteria, first, out=np.zeros_like(first), where=is_smaller)

    def _raises_worst(self, criteria: Criteria) -> bool:
        return criteria[: self.momenta].min() > (1 + ROUNDING) * self.start.criteria[: self.momenta].min()

    def _beats_reference(self, criteria: Criteria) -> bool:
        return self.reference is None or bool(np.all(criteria > (1 + ROUNDING) * self.reference))

    def _least_margin(self, criteria: Criteria) -> float:
        """A soft minimum of the margins over the goal, each in units of its criterion's scatter.

        A lifetime that the RF bucket sets can gain a per cent, and an aperture a half. Equal ratios would
        leave the apertures no margin against their noise.
        """
        from scipy.special import logsumexp

        scale = np.maximum(self.scatter, LEAST_SCATTER * self.goal) + 1e-30
        return -SOFTNESS * float(np.asarray(logsumexp((self.goal - criteria) / (SOFTNESS * scale))))

    def merit(self, criteria: Criteria) -> tuple[float, ...]:
        """To be compared in order. In a product, a small area counts for as much as a large one."""
        if self.trade:
            return (criteria[: self.momenta].sum() * criteria[self.momenta :].prod(),)
        first = -self._losses(criteria).sum(), self._raises_worst(criteria)
        if self.reference is not None:
            return *first, self._beats_reference(criteria), self._least_margin(criteria)
        return *first, int(np.count_nonzero(criteria)), np.log(criteria[criteria > 0]).sum()

    def promise(self, trials: Float[np.ndarray, "trials criteria"]) -> list[Any]:
        """What ranks the trials of a generation. Margins lead the way until the worst area has risen."""
        by_merit = self.trade or (self.reference is None and self.has_succeeded)
        return list(map(self.merit if by_merit else self._least_margin, trials))

    @property
    def best(self) -> Evaluation:
        return max(self.tracked, key=lambda found: self.merit(found.criteria))

    @property
    def has_succeeded(self) -> bool:
        """Whether the best beats the reference, and has raised the worst area as far as the grid shows."""
        criteria, fills_grid = self.best.criteria, bool(np.asarray(self.start.aperture.alive).all())
        return self.trade or (
            self._beats_reference(criteria) and (fills_grid or self._raises_worst(criteria))
        )

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    @property
    def weights(self) -> Criteria:
        """Their shares of the particles: more for a small aperture, and for one below the start's."""
        weights, areas = self._urgency.copy(), self.latest.criteria[: self.momenta]
        if self.reference is not None and self.goal.all():
            areas = areas / self.goal[: self.momenta]
        if areas.any() and not self.trade:
            weights[: areas.size] /= np.maximum(areas / areas.max(), 1 / MAX_LEVELLING)
        return weights / weights.sum()

    def add(self, step: int, values: Vector, restart: bool = False) -> Vector:
        """Track `values`. Returns the strengths to go on from: the best, if `restart`."""
        try:
            self.latest = self._evaluate(step, values)
        except SolverError:  # feed-down has moved the optics too far, or no scattered particle survives
            restart = True
        else:
            self.tracked.append(self.latest)
            is_smaller = self._losses(self.latest.criteria) > 0
            self._urgency = np.clip(self._urgency * np.where(is_smaller, 2, 0.5**0.5), 1, MAX_WEIGHT)
        if restart:
            self.latest = self.best
        return self.latest.values
