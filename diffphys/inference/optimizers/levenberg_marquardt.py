"""Levenberg-Marquardt as a trust-region method, with bounds by an active set."""

from typing import NamedTuple

import numpy as np

from ...core.trees import Matrix, Vector
from ..problem.objective import AbstractObjective, Point, change
from .linearization import column_norms, decompose, expected_gain
from .scaling import sizes


class State(NamedTuple):
    origin: Vector
    norms: Vector  # the largest that each column of the Jacobian has been
    radius: float


class LevenbergMarquardt:
    """Each step solves the linearised problem exactly, within a radius that follows its success."""

    max_steps = 1000
    patience = 3
    check_every = 1

    def __init__(self, objective: AbstractObjective) -> None:
        self.objective = objective

    def init(self, point: Point) -> State:
        state = State(point.x, column_norms(point), 0.0)
        length = np.linalg.norm(_metric(point, state) * sizes(point.x) * (point.x != 0))
        # A long first step can lower chi² and still land in another valley.
        return state._replace(radius=0.3 * max(float(length), 2 * abs(point.value) ** 0.5))

    def step(self, point: Point, state: State) -> tuple[Point, State] | None:
        assert point.residuals is not None and point.residuals.jacobian is not None
        state = state._replace(norms=np.maximum(state.norms, column_norms(point)))
        metric, radius = _metric(point, state), state.radius
        for _ in range(60):
            x = self._propose(point, point.residuals.jacobian / metric, metric, radius)
            expected = expected_gain(point, x)
            if not expected > 0:
                return None
            trial = self.objective(x)
            ratio = -np.inf if trial is None else -change(point, trial) / expected
            length = float(np.linalg.norm(metric * (x - point.x)))
            if ratio < 0.25:
                radius = min(radius, length) / (2 if ratio > 0 else 4)
            elif ratio > 0.75:
                radius = max(radius, 2 * length)
            if trial is not None and ratio > 1e-4:
                return trial, state._replace(radius=radius)
        return None

    def _propose(self, point: Point, scaled: Matrix, metric: Vector, radius: float) -> Vector:
        assert point.residuals is not None
        bounds = self.objective.bounds
        movable = self.objective.movable(point)
        while True:
            step = np.zeros(point.x.size)
            left, singular, right = decompose(scaled[:, movable], self.objective.model.eps)
            step[movable] = (
                _damped(singular, -point.residuals.values @ left, radius) @ right / metric[movable]
            )
            blocked = bounds.blocks(point.x, step)
            if not blocked.any():
                break
            movable = movable & ~blocked
        # At a bound the step either bends along it or ends on it. Overshooting a little lands exactly.
        shortened = min(1.0, bounds.room(point.x, step) * (1 + 1e-12)) * step
        options = bounds.clip(point.x + step), bounds.clip(point.x + shortened)
        return max(options, key=lambda x: expected_gain(point, x))


def _metric(point: Point, state: State) -> Vector:
    """The weight of each parameter in the length of a step."""
    assert point.residuals is not None
    if point.residuals.values.size < point.x.size:
        # Many points fit. Go to the one with the least relative change, which spares weak parameters.
        size = sizes(state.origin)
        return (np.max(state.norms * size) or 1.0) / size
    # The floor keeps a weak parameter from leaping many times its size, onto a plateau.
    floor = abs(point.value) ** 0.5 / sizes(np.maximum(np.abs(state.origin), np.abs(point.x)))
    metric = np.where((state.origin == 0) & (state.norms > 0), state.norms, np.maximum(state.norms, floor))
    return np.where(metric > 0, metric, 1.0)


def _damped(singular: Vector, target: Vector, radius: float) -> Vector:
    """The `z` no longer than about `radius` that brings `singular * z` nearest to `target`."""
    damping = 0.0
    z = target / singular
    for _ in range(50):
        length = np.linalg.norm(z)
        if not length > 1.01 * radius:
            break
        # Newton's method on 1 / length, which is nearly linear in the damping.
        damping += (length / radius - 1) / np.sum((z / length) ** 2 / (singular**2 + damping))
        z = singular * target / (singular**2 + damping)
    return z
