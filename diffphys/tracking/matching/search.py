"""Gauss-Newton steps towards values and ranges, within bounds, from finite differences.

A trial at which the optics fail is only a rejected step. Every iteration tries the whole step first, which is
how the tunes cross stop bands.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .targets import Limits

Vector = Float[np.ndarray, " n"]
Matrix = Float[np.ndarray, "entries free"]

MAX_ITERATIONS = 60
POLISH = 1e-3  # of the tolerance, at which the search ends
STALLS, PROGRESS = 3, 0.995  # it also ends after so many steps in a row that leave more than this of the miss
CHANGE, NOISE = 1e-6, 1e-10  # of a quantity over its scale: what a difference aims at, and what it ignores
NEAREST = 120  # inequalities that enter a step
OVERSHOOT = 0.25  # of the way to a limit, by which a step may pass it and be taken back


class Problem(NamedTuple):
    """`measure` gives the entries of all targets, or NaN."""

    measure: Callable[[Vector], Vector]
    limits: Limits
    lower: Vector
    upper: Vector

    @property
    def aims(self) -> tuple[Vector, Vector]:
        """The ranges, narrowed by the tolerance so that a solution lies strictly within them."""
        lower, upper, _, tolerance = self.limits
        margin = np.minimum(tolerance, (upper - lower) / 2)
        return lower + margin, upper - margin

    def misses(self, entries: Vector) -> Vector:
        """How far each entry is from its aim, in tolerances."""
        return (entries - np.clip(entries, *self.aims)) / self.limits.tolerance

    def slopes(self, x: Vector, entries: Vector, widths: Vector) -> tuple[Matrix, Vector]:
        """The Jacobian by differences over `widths`, and better widths for the next one."""
        columns, widest = [], 1e-3 * np.maximum(np.abs(x), 1)
        for axis, width in zip(
            np.eye(len(x)), np.where(x + widths > self.upper, -widths, widths), strict=True
        ):
            column = (self.measure(x + width * axis) - entries) / width
            if not np.isfinite(column).all():
                column = np.nan_to_num((entries - self.measure(x - width * axis)) / width, posinf=0, neginf=0)
            columns.append(column)
        changes = np.abs(np.array(columns) / self.limits.scale).max(1) * widths
        better = np.minimum(widths * CHANGE / np.maximum(changes, NOISE), widest)
        return np.array(columns).T * (changes > NOISE), better

    def step(self, x: Vector, entries: Vector, slopes: Matrix, damping: float) -> Vector:
        """The least change that meets the linearised targets. Each range is one more bounded unknown."""
        from scipy.optimize import lsq_linear

        (low, high), tolerance = self.aims, self.limits.tolerance
        room, size = (
            np.minimum(entries - low, high - entries) / self.limits.scale,
            np.abs(self.misses(entries)).max(),
        )
        ranges, equal = np.flatnonzero(low < high), np.flatnonzero(low >= high)
        ranges = ranges[np.unique(room[ranges].round(10), return_index=True)[1][:NEAREST]]
        rows, norms = np.r_[ranges, equal], np.linalg.norm(slopes / tolerance[:, None], axis=0)
        free = (norms > 0) & (self.lower < self.upper)
        if not free.any():
            return 0 * x
        norms, extra = norms[free], len(ranges)
        penalty = np.diag(np.maximum(damping, 1e-8 * norms.min() / norms))
        matrix = np.block(
            [
                [slopes[rows][:, free] / tolerance[rows, None] / norms, -np.eye(len(rows), extra)],
                [penalty, np.zeros((len(norms), extra))],
            ]
        )
        ends = [
            np.r_[(bound - x)[free] * norms, ((aim - entries) / tolerance)[ranges]] / size
            for bound, aim in ((self.lower, low), (self.upper, high))
        ]
        wanted = np.r_[np.zeros(extra), ((low - entries) / tolerance)[equal] / size, 0 * norms]
        step = 0 * x
        step[free] = lsq_linear(matrix, wanted, ends, "bvls", 1e-13).x[: len(norms)] * size / norms
        return step

    def trials(self, x: Vector, entries: Vector, slopes: Matrix) -> Iterator[Vector]:
        """Ever more cautious points to try."""
        whole = self.step(x, entries, slopes, 0.0)
        yield from (x + share * whole for share in (1, 0.7, 0.4, 0.15))
        yield from (
            x + self.step(x, entries, slopes, damping) for damping in (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
        )

    def solve(self, x: Vector, goal: float = POLISH) -> tuple[Vector, Vector]:
        """The best point that the descent from `x` reaches, and its entries."""
        entries, widths, stalls = self.measure(x), first_widths(x), 0
        for iteration in range(MAX_ITERATIONS):
            misses = self.misses(entries)
            if not np.abs(misses).max() > goal or stalls >= STALLS:
                break
            slopes, widths = self.slopes(x, entries, widths)
            if not iteration and not slopes.any(0).all():  # the first widths may be too small
                slopes, widths = self.slopes(x, entries, widths)
            for trial in self.trials(x, entries, slopes):
                found = self.measure(trial := np.clip(trial, self.lower, self.upper))
                if (left := np.linalg.norm(self.misses(found)) / np.linalg.norm(misses)) < 1:
                    x, entries, stalls = trial, found, (stalls + 1) * (left > PROGRESS)
                    break
            else:
                break
        return x, entries

    def settle(self, start: Vector, x: Vector, entries: Vector, edges: np.ndarray) -> tuple[Vector, Vector]:
        """A solution put back on the limits that the descent from `start` had to reach and has just passed.

        Those limits then hold it, as its derivatives assume. The entries of each target lie between `edges`.
        """
        (low, high), (lower, upper) = self.aims, np.array(self.limits[:2])
        if (lower == upper).all() or not np.abs(self.misses(entries)).max() <= 1:
            return x, entries
        before, has_passed = self.measure(start), False
        for (a, b), (aim, sign) in itertools.product(itertools.pairwise(edges), ((low, -1), (high, 1))):
            i = a + (sign * (entries - aim))[a:b].argmax()
            room, way = sign * (aim[i] - entries[i]), (sign * (before - aim))[a:b].max()
            if room < max(self.limits.tolerance[i], OVERSHOOT * way):
                lower[i] = upper[i] = aim[i]
                has_passed |= room > self.limits.tolerance[i]
        if not has_passed or (lower == upper).sum() > len(x):
            return x, entries
        held = self._replace(limits=self.limits._replace(lower=lower, upper=upper))
        settled, found = held.solve(x)
        return (settled, found) if np.abs(held.misses(found)).max() <= POLISH else (x, entries)

    def inverse(
        self, x: Vector, entries: Vector
    ) -> tuple[Float[np.ndarray, "free entries"], Bool[np.ndarray, " n"]]:
        """How a solution moves with the entries that hold it, and which of them are at their upper limit."""
        widths, (low, high) = first_widths(x), self.aims
        for _ in range(2):
            widths = self.slopes(x, entries, widths)[1]
        differences = [self.measure(x + 10 * step) - self.measure(x - 10 * step) for step in np.diag(widths)]
        slopes, tolerance = np.array(differences).T / (20 * widths), self.limits.tolerance
        is_upper = entries > high - tolerance
        weights = (is_upper | (entries < low + tolerance)) / tolerance
        if not np.isfinite(slopes).all():
            return np.nan * slopes.T, is_upper
        is_free = (x > self.lower) & (x < self.upper)
        return np.linalg.pinv(weights[:, None] * slopes * is_free, rtol=1e-8) * weights, is_upper


def first_widths(x: Vector) -> Vector:
    return 1e-6 * np.maximum(np.abs(x), 0.1)
