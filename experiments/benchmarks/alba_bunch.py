"""The particles of the tracking benchmarks, and the accuracy that a code reaches on them."""

import jax
import numpy as np

from diffphys import tracking


def bunch(count):
    """x, y and delta, well inside ALBA's aperture, so that no code gains by losing particles."""
    rng = np.random.default_rng(0)
    return {
        name: rng.uniform(-half, half, count) for name, half in (("x", 3e-3), ("y", 1e-3), ("delta", 5e-3))
    }


def one_turn_error(ring, model, x, fringe="physical"):
    """The largest error in `x` of `bunch(64)` after one turn, against `model` with converged slicing."""
    converged = tracking.Tracker(model, fringe, slices=8, slicing="gauss")
    return float(np.abs(x - converged(ring, tracking.Particles(**bunch(64))).particles.x).max())


def own_error(ring, tracker):
    x = jax.device_get(tracker(ring, tracking.Particles(**bunch(64))).particles.x)
    return one_turn_error(ring, tracker.model, x)
