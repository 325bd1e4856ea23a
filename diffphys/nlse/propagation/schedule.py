"""Where the time steps lie: equal between two save times, unless a pulse or a jump of V divides them."""

import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core import InputError
from .steps.loops import INSIDE, Block

MOST_STEPS = 2**30 - 2**10

Pieces = tuple[tuple[float, float], ...]
"""Stretches of time from the start, each as its end and its longest step as a fraction of `dt`."""


class TimeStep(float):
    """A step that the library has advised. It stays one when it is multiplied or divided by a number.

    Attributes:
        rtol: The error above which a run with this step fails, unless the solver is given another.
        pieces: The shorter steps that pulses need, and the jumps on which steps land.
    """

    rtol: float
    pieces: Pieces

    def __new__(cls, value: float, rtol: float = math.inf, pieces: Pieces = ()) -> Self:
        step = super().__new__(cls, value)
        step.rtol, step.pieces = rtol, pieces
        return step

    def __mul__(self, factor: Any) -> Any:
        return self._like(float(self) * factor)

    def __truediv__(self, divisor: Any) -> Any:
        return self._like(float(self) / divisor)

    __rmul__ = __mul__

    def _like(self, value: Any) -> Any:
        return TimeStep(value, self.rtol, self.pieces) if isinstance(value, float) else value


class Interval(NamedTuple):
    """The steps from one save time to the next, in segments of equal steps. An array of these is a schedule.

    Attributes:
        end: The save time, as the caller counts it.
        start: The time after the start of the run at which each segment begins.
        dt: Its step.
        steps: How many. Segments without steps pad all intervals to one length.
        before: The steps of the run before each segment.
        total: The steps of the whole run.
    """

    end: Any
    start: Any
    dt: Any
    steps: Any
    before: Any
    total: Any

    def blocks(self, size: int) -> Any:
        """How many blocks of at most `size` steps each segment has."""
        return -(-self.steps // size)

    def block(self, index: Array, size: int) -> Block:
        """One block of an interval."""
        ends = jnp.cumsum(self.blocks(size))
        k = (ends[:-1] <= index).sum()
        done = (index - ends[k] + self.blocks(size)[k]) * size
        count = jnp.minimum(size, self.steps[k] - done).astype(jnp.int32)
        return Block(self.start[k] + done * self.dt[k], self.dt[k], count, self.before[k] + done)

    def refined(self, factor: int) -> "Interval":
        """With each step divided into so many."""
        counts = {name: getattr(self, name) * factor for name in ("steps", "before", "total")}
        return self._replace(dt=self.dt / factor, **counts)


def schedule(times: Float[np.ndarray, " times"], jumps: Any, dt: float, pieces: Pieces = ()) -> Interval:
    """The fewest steps that land on `times` and `jumps` and, but for rounding, are no longer than `dt`."""
    piece_ends, fractions = np.array([*pieces, (np.inf, 1.0)]).T
    cuts = np.union1d(jumps, piece_ends)
    cuts = cuts[(cuts > 0) & (cuts < times[-1])]
    ends = np.sort(np.concatenate([times, cuts]))
    is_last = np.isin(np.arange(len(ends)), np.arange(len(times)) + np.searchsorted(cuts, times, "right"))
    starts = np.concatenate([[0.0], ends[:-1]])
    lengths, longest = ends - starts, dt * fractions[np.searchsorted(piece_ends, (starts + ends) / 2)]
    steps = np.maximum(1, np.ceil(lengths / longest * (1 - 1e-12) - 1e-6)) * (lengths > INSIDE * ends)
    if steps.sum() > MOST_STEPS:
        raise InputError(
            f"times up to {times[-1]:g} with dt = {dt:g} need {steps.sum():.3g} steps, too many."
        )
    row = np.cumsum(is_last) - is_last
    column = np.arange(len(ends)) - np.searchsorted(row, row)

    def table(values: np.ndarray, dtype: type) -> np.ndarray:
        padded = np.zeros((len(times), 4 ** math.ceil(math.log2(column.max() + 1) / 2)), dtype)
        padded[row, column] = values
        return padded

    return Interval(
        times,
        table(starts, float),
        table(lengths / np.maximum(steps, 1), float),
        table(steps, np.int32),
        table(np.cumsum(steps) - steps, np.int32),
        np.full(len(times), steps.sum(), np.int32),
    )
