"""The settings that the optimiser has tracked, and which of them is the best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ....core import SolverError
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


def median_areas(aperture: Aperture) -> Float[np.ndarray, " momenta"]:
    """Over the machines, if there are several."""
    return np.median(np.reshape(aperture.area, (aperture.status.size, -1)), axis=0)


class Evaluation(NamedTuple):
    """A setting that was tracked. The optics are those of the first machine."""

    values: Vector
    optics: Optics
    aperture: Aperture
    acceptance: MomentumAperture | None = None
    lifetime: TouschekLifetime | None = None

    @property
    def areas(self) -> Float[np.ndarray, " momenta"]:
        return median_areas(self.aperture)

    @property
    def criteria(self) -> Float[np.ndarray, " criteria"]:
        """The areas, and then the lifetime if there is one."""
        return np.append(self.areas, [] if self.lifetime is None else np.median(self.lifetime.seconds))


class Record:
    """What was tracked, and the best setting that it allows.

    Attributes:
        criteria: By the step at which they were tracked.
    """

    def __init__(
        self,
        constraints: Constraints,
        machines: Callable[[Vector], Ring],
        scan: Callable[[Ring], Aperture],
        lifetime: LifetimeScan | None,
        trade: bool,
    ) -> None:
        self.constraints, self.trade = constraints, trade
        self._machines, self._scan, self._lifetime = machines, scan, lifetime
        self.start = self._evaluate(*constraints.require(np.asarray(constraints.knobs.values)))
        self.best = self.latest = self.start
        self.criteria = {0: self.start.criteria}
        self._urgency = np.ones_like(self.criteria[0])

    def _evaluate(self, values: Vector, optics: Optics) -> Evaluation:
        ring = self._machines(values)
        lifetime = self._lifetime(ring) if self._lifetime else (None, None)
        return Evaluation(values, optics, self._scan(ring).check(), *lifetime)

    def _merit(self, found: Evaluation) -> tuple[float, ...]:
        """To be compared in order. In a product, a small area counts for as much as a large one."""
        areas, criteria = found.areas, found.criteria
        if self.trade:
            return (areas.sum() * criteria[areas.size :].prod(),)
        raises_worst = areas.min() > (1 + ROUNDING) * self.start.areas.min()
        return raises_worst, int(np.count_nonzero(criteria)), np.log(criteria[criteria > 0]).sum()

    @property
    def weights(self) -> Float[np.ndarray, " criteria"]:
        """Their shares of the particles: more for a small aperture, and for one below the start's."""
        weights, areas = self._urgency.copy(), self.latest.areas
        if areas.any() and not self.trade:
            weights[: areas.size] /= np.maximum(areas / areas.max(), 1 / MAX_LEVELLING)
        return weights / weights.sum()

    def add(self, step: int, values: Vector, restart: bool) -> Vector:
        """Track `values`. Returns the strengths to go on from: the best, if `restart`."""
        try:
            self.latest = self._evaluate(*self.constraints.require(values))
        except SolverError:  # feed-down has moved the optics too far, or no scattered particle survives
            restart = True
        else:
            criteria = self.criteria[step] = self.latest.criteria
            is_smaller = (criteria < (1 - ROUNDING) * self.criteria[0]) & (not self.trade)
            self._urgency = np.clip(self._urgency * np.where(is_smaller, 2, 0.5**0.5), 1, MAX_WEIGHT)
            if self._merit(self.latest) > self._merit(self.best) and not is_smaller.any():
                self.best = self.latest
        if restart:
            self.latest = self.best
        return self.latest.values
