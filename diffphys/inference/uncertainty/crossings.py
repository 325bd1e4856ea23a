"""Where many rising functions cross zero, by Newton's method within brackets."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from ...core.trees import Vector

_GROWTH = 4.0  # of the argument in a step, until the function has been seen above zero
_COLLAPSED = 1e-7  # of the argument: a bracket about a jump, or about the edge of a model's validity


def crossings(
    excess: Callable[[Vector, Int[np.ndarray, " k"]], tuple[Vector, Vector]],
    first: Vector,
    below: Vector,
    above: Vector,
    tolerance: float,
    *,
    is_bracket: bool = True,
    most_steps: int = 60,
) -> tuple[Vector, Bool[np.ndarray, " n"]]:
    """The positive roots, and which were found. In place of the others, the last points below zero.

    Args:
        excess: The values and slopes at some points, of the functions with these numbers. NaN counts as high.
        first: The points to try first.
        below: Where the functions are negative.
        above: Where they are positive if `is_bracket`, and else how far to look.
        tolerance: The value that counts as zero. One more step of Newton's is taken from there.
        is_bracket: See `above`.
        most_steps: The most calls of `excess`.
    """
    t, below, above = np.minimum(first, above), np.array(below, float), np.array(above, float)
    is_found, is_closed, active = np.zeros(t.size, bool), np.full(t.size, is_bracket), np.arange(t.size)
    for _ in range(most_steps):
        here = t[active]
        value, slope = excess(here, active)
        is_low = value < 0
        low = below[active] = np.where(is_low, here, below[active])
        high = above[active] = np.where(is_low, above[active], here)
        is_closed[active] |= ~is_low
        newton = here - value / slope
        is_usable = (slope > 0) & (newton > low) & (newton < high)
        is_met = is_found[active] = (np.abs(value) < tolerance) & (slope > 0)
        below[active[is_met]] = np.where(is_usable, newton, here)[is_met]
        outwards = np.minimum(np.where(is_usable, newton, high), _GROWTH * here)
        t[active] = np.where(is_closed[active], np.where(is_usable, newton, (low + high) / 2), outwards)
        if not (active := active[~is_met & (high - low > _COLLAPSED * high)]).size:
            break
    return below, is_found
