"""Follows the floor of a valley by continuation: for profile likelihoods, and for the sampler."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.trees import Matrix, Vector


class Section(NamedTuple):
    """The Gaussian of the other parameters at one distance along the valley.

    Attributes:
        distance: From the start, in widths of the fit.
        centre: Where the other parameters are best.
        factor: A square root of their covariance.
        height: A measure of the likelihood there, which changes by at most 3 from one section to the next.
    """

    distance: float
    centre: Vector
    factor: Matrix
    height: float


def follow(
    section: Callable[[float, Vector, Section], Section | None],
    first: Section,
    sign: int,
    is_done: Callable[[list[Section]], bool],
    most_steps: int,
    finest: float = 1e-3,
    stops: Sequence[float] = (),
    gives_up: Callable[[list[Section]], bool] = lambda _: False,
) -> tuple[list[Section], bool]:
    """Sections to one side, and whether they are complete.

    Each step is short enough for the centre to be foreseen within a few widths, and for the height to change
    little. A cubic spline through the sections then stays in the valley.

    Args:
        section: Finds the section at a distance, from a guess of its centre and the section before it.
        first: That at the distance zero.
        sign: The side.
        is_done: Whether the sections so far are enough.
        most_steps: With those that are taken back.
        finest: The shortest step, relative to the distance.
        stops: Distances that no step passes without a section, from the nearest outwards.
        gives_up: Whether to end at these sections, when the next is not found.
    """
    found, step = [first], 0.5 * sign
    for _ in range(most_steps):
        last = found[-1]
        stop = next((stop for stop in stops if sign * stop > sign * last.distance), sign * np.inf)
        distance = sign * min(sign * (last.distance + step), sign * stop)
        guess = _extrapolated(found[-3:], distance)
        new, change = section(distance, guess, last), np.inf
        if new is not None:
            bend = np.linalg.norm(np.linalg.solve(new.factor, new.centre - guess))
            change = max(np.cbrt(bend / 3), abs(new.height - last.height) / 3)
        if new is None or change > 1:
            step = (distance - last.distance) / 2
            if abs(step) < finest * max(1, abs(last.distance)) or (new is None and gives_up(found)):
                break
            continue
        found.append(new)
        if is_done(found):
            return found, True
        if distance != stop:
            step *= 0.8 / max(change, 0.4)
    return found, False


def _extrapolated(sections: list[Section], distance: float) -> Vector:
    """The centre there, by the polynomial through those of the sections."""
    offsets = np.array([each.distance - distance for each in sections])
    powers = np.vander(offsets / offsets[-1], increasing=True)
    return np.linalg.pinv(powers)[0] @ np.array([each.centre for each in sections])
