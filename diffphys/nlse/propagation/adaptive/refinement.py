"""Control of the global error of adaptive steps.

The local error says little of the global one, since the dynamics can amplify it a thousandfold. So the run
is repeated with each of the pilot's steps divided, until two runs agree.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...discrete import Terms
from ..control import GAIN, MOST_STEPS
from ..diagnostics import Fault
from ..estimates import distance
from ..evolution import State
from .pilot import Goal, Sample

FINEST = 32  # the most parts of a step: their local errors are then those of rounding


def _of_beats(end: State, steps: Any, error: Array) -> Array:
    """The error from waves that beat faster than the steps, as in four-wave mixing far from phase matching.

    It hardly falls with the step, and two runs can share it. The n local errors then add up to about √n of
    one, or to n if the steps resonate with a beat: this takes n^¾. It counts only if √n of them are not
    small beside the measured `error`, since otherwise they are those of a smooth run.
    """
    steps = jnp.maximum(steps, 1.0)
    local = jnp.maximum(0, end.estimate.sampled / steps - 10 * np.finfo(end.psi.dtype).eps)
    return local * steps**0.75 * jnp.minimum(1, local * steps**0.5 / (error + 1e-300)) ** 2


@jax.jit
def judge(
    terms: Terms, coarse: Sample, fine: Sample, end: State, steps: Any, goal: Goal
) -> tuple[Array, Array, Sample]:
    """The error of the finer run, the level of the next one or zero, and what to compare that with.

    `steps` are the pilot's.
    """
    apart, size = (jnp.linalg.norm(x[:-1], axis=1) for x in (fine.sketches - coarse.sketches, fine.sketches))
    earlier = (apart / jnp.maximum(size.astype(float), 1e-300)).max(initial=0)
    apart, ratio = jnp.maximum(earlier, distance(terms, fine.psi, coarse.psi)), fine.level / coarse.level
    # The error falls as the fourth power, but not if it is large, nor for certain over a long way.
    gain = GAIN[4] * jnp.minimum((ratio**4 - 1) / 15, (ratio / 2) ** 3) / (1 + 4 * apart)
    if fine.psi.dtype == np.complex64:  # rounding grows with the number of steps
        gain = jnp.minimum(gain, jnp.maximum(1, apart / (10 * np.finfo(np.float32).eps * steps * fine.level)))
    error = jnp.maximum(jnp.where(apart > 0.5, apart, apart / gain), end.estimate.missed)
    beats = _of_beats(end, steps * fine.level, error)
    error, finest = jnp.maximum(error, beats), jnp.where(beats > goal.rtol, MOST_STEPS, FINEST)
    level = jnp.minimum(finest, jnp.ceil(fine.level * jnp.clip((2 * error / goal.rtol) ** 0.25, 1.5, 4)))
    fault = end.checks.fault
    goes_on = (error > goal.rtol) & (fault == Fault.NONE) & (level >= 1.25 * fine.level)
    # Long steps can themselves feed the spectral tail, by resonance. So a failure gets a second run.
    is_doubtful = (fault > Fault.INVALID) & (end.checks.time > 0) & jnp.isfinite(coarse.psi).all()
    level = jnp.where(goes_on, level, jnp.where(is_doubtful & (fine.level == goal.level), 2 * goal.level, 0))
    reference = jax.tree.map(functools.partial(jnp.where, fault == Fault.NONE), fine, coarse)
    return error, jnp.where(level * steps <= MOST_STEPS, level, 0).astype(jnp.int32), reference


def refine(terms: Terms, coarse: Sample, run: Callable[[int, bool], Any], goal: Goal) -> tuple[Any, float]:
    """As `control.search`, after a pilot. Each run is compared with the one before."""
    level = goal.level
    while True:
        trial = run(level, True)
        fine = Sample(np.int32(level), trial.sketches, trial.state.psi)
        error, following, reference = judge(terms, coarse, fine, trial.state, trial.steps // level, goal)
        if not (level := int(following)):
            return trial._replace(before=coarse), float(error)
        coarse = reference
        del trial
