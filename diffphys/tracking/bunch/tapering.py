"""Tapering: each magnet is scaled to the momentum that the radiating beam has there."""

from typing import Any

import numpy as np

from ...core import is_traced, nan_where
from ...core.arrays import without_compiling, xp
from ..engine.timing import radiation_rate
from ..lattice.ring import Ring
from ..maps.steps import reciprocal
from ..optics.analysis import UNLIMITED, numpy_or_compiled
from ..optics.synchrotron import SynchrotronMotion, synchrotron_motion
from ..tracker import Tracker
from .emission import design_emission
from .equilibrium import radiating

PASSES = 3  # each reduces the mismatch by about the share of the energy that is lost between cavities


def taper(ring: Ring, tracker: Tracker | None = None) -> Ring:
    """The ring whose magnets follow the energy sawtooth, so that its orbit and tunes are those without it.

    The factors 1 + δ go into the field errors `dk`, on top of any that are there. So taper a ring once.

    Args:
        ring: With a cavity and a beam energy, or a stack of such rings.
        tracker: Gives the model, the slicing and `throw`. Cavities and radiation are always on. Without
            `throw`, a ring that has no closed orbit gets factors of NaN.
    """
    tracker = radiating(ring, tracker)
    if ring.is_stack:
        return tracker.for_each_ring(lambda one: taper(one, tracker), ring, one_by_one=True, stack=Ring.stack)
    tracker.scheme_for(ring)
    magnets = np.flatnonzero(ring.layout.where(lambda kind: "dk" in kind.errors))

    @without_compiling
    def errors(ring: Ring, delta: Any) -> Any:
        """A common offset of the momentum is left out, since it is the RF frequency that sets it."""
        middle, lengths = (delta[1:] + delta[:-1]) / 2, xp.diff(ring.positions)
        sawtooth = middle - middle @ lengths / lengths.sum()
        return ((1 + ring.attributes()["dk"]) * (1 + sawtooth) - 1)[magnets]

    delta = numpy_or_compiled(UNLIMITED, _design_sawtooth, ring)
    failed: Any = np.False_
    for _ in range(PASSES):
        motion = synchrotron_motion(ring.set_values(magnets, "dk", errors(ring, delta)), tracker)
        delta, failed = _outcome(motion, failed)
        if not is_traced(failed) and failed:
            break
    ring = ring.set_values(magnets, "dk", errors(ring, delta))
    singles = without_compiling(nan_where)(failed, ring.numbers.single_values)
    return Ring.from_numbers(
        ring.layout, ring.numbers._replace(single_values=singles), ring.tables, check=False
    )


@without_compiling
def _outcome(motion: SynchrotronMotion, failed: Any) -> tuple[Any, Any]:
    """δ along the ring, which is finite since a ring takes no other values, and whether a pass has failed."""
    return xp.nan_to_num(motion.orbit[:, 4]), failed | ~motion.ok


def _design_sawtooth(ring: Ring) -> Any:
    """δ along the ring from the design's losses: without a first taper there may be no closed orbit."""
    lost, volt = radiation_rate(ring.beam) * design_emission(ring).squares, xp.abs(ring.attributes()["volt"])
    volt = xp.nan_to_num(volt * ring.layout.is_cavity)
    return xp.cumsum(xp.pad(xp.nan_to_num(lost.sum() * volt * reciprocal(volt.sum()) - lost), (1, 0)))
