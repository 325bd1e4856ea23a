"""Projected gradient descent on a smooth objective, with checks of the tracked criteria on the way."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from ....core import SolverError
from ....core.text import progress_bar
from .knobs import Vector
from .record import Record

LAST_RATE = 0.3  # of the first: the best aperture lies near the least penalty, not on it


def descend(
    value_and_gradient: Callable[[Vector, int, int], tuple[Array, Array]],
    record: Record,
    steps: int,
    stages: int,
    checks: int,
    rate: float,
    progress: bool,
) -> list[float]:
    """Adam's steps. Adds the checks to `record`, and returns the losses."""
    import optax

    constraints, values, history = record.constraints, record.start.values, []
    knobs = constraints.knobs
    directions = np.asarray(knobs.units)[:, None] * np.asarray(knobs.null_space)
    adam = optax.adam(optax.cosine_decay_schedule(rate, steps, LAST_RATE), b1=0.8, b2=0.95)
    state, update = adam.init(knobs.start), jax.jit(adam.update)
    for step in progress_bar(progress, range(1, steps + 1)):
        loss, gradient = map(np.asarray, value_and_gradient(values, step, (step - 1) * stages // steps))
        if not np.isfinite(gradient).all():
            raise SolverError(f"The gradient of the objective is not finite at step {step}.")
        history.append(float(loss))
        change, state = update(constraints.projected_gradient(values, gradient), state)
        values = constraints.project(values + directions @ np.asarray(change))
        ends_stage, is_due = (step * count % steps < count for count in (stages, checks))
        if record.is_out_of_time:
            record.add(step, values)
            break
        if ends_stage or is_due:
            values = record.add(step, values, restart=ends_stage)
    return history
