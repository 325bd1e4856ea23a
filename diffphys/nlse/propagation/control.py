"""Control of the global error by step doubling: a run is compared with one that takes twice the steps."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex

from ..discrete import Terms
from ..grid import along
from ..pairs import Field
from .diagnostics import Fault
from .estimates import distance
from .evolution import State

# By order: the error of the finer run is its distance from the other over 2^order − 1. These leave a margin.
GAIN = {2: 2.5, 4: 8.0}
MOST_STEPS = 30_000_000  # beyond which the search gives up, unless stability alone needs as many
_BUCKETS = 64
_OF_THE_STEP = (Fault.STEP, Fault.BLOW_UP, Fault.RESONANCE, Fault.DAMPED)


class Trial(NamedTuple):
    """A run with each planned step divided into `level`: its end, and its `sketch` at each save time.

    `before` is the run with which adaptive steps have compared it.
    """

    level: int
    steps: int
    state: State
    sketches: Complex[Array, "times buckets"]
    saved: Any
    before: Any = None

    @property
    def fault(self) -> Fault:
        return Fault(int(self.state.checks.fault))


@jax.jit
def sketch(terms: Terms, psi: Field) -> Complex[Array, " buckets"]:
    """A count sketch: 64 sums with irregular signs, which keep distances between states to about 15 %."""
    psi = terms.balanced(psi)
    for axis in range(-psi.ndim, 0):
        chirp = jnp.arange(psi.shape[axis], dtype=float) ** 2 * math.sqrt(1.5 - axis)
        psi = psi * along(axis, jnp.where(jnp.cos(chirp) < 0, -1, 1).astype(np.int8))
    line = psi.sum(tuple(range(psi.ndim - 1)))
    return jnp.pad(line, (0, -len(line) % _BUCKETS)).reshape(-1, _BUCKETS).sum(0)


def difference(terms: Terms, coarse: Trial, fine: Trial) -> float:
    """The largest relative distance between two runs at the save times."""
    first, second = np.asarray(coarse.sketches[:-1]), np.asarray(fine.sketches[:-1])
    earlier = np.linalg.norm(first - second, axis=1) / np.maximum(np.linalg.norm(second, axis=1), 1e-300)
    return float(np.max(earlier, initial=distance(terms, fine.state.psi, coarse.state.psi)))


def search(terms: Terms, run: Callable[[int, bool], Trial], order: int, rtol: float) -> tuple[Trial, float]:
    """Refine the steps until the error is below `rtol`, or the run fails for a reason that no step mends.

    Args:
        run: Takes a level, and whether the run may be the last, whose states are wanted.

    Returns:
        The last run, and its error. That is above `rtol` if the search has given up.
    """
    coarse, previous, failures = run(1, False), math.inf, 0
    if coarse.fault == Fault.INVALID or (coarse.fault and not coarse.state.checks.time):
        return coarse, math.nan
    while True:
        fine = run(2 * coarse.level, True)
        if fine.fault:
            failures += 1
            times = np.array([trial.state.checks.time for trial in (coarse, fine)])
            same = fine.fault == coarse.fault and fine.fault not in _OF_THE_STEP
            if failures == 3 or (same and (failures == 2 or np.ptp(times) <= 0.1 * times.max())):
                return fine, math.nan
            error, factor = math.inf, 2.0
        elif coarse.fault:
            error, factor = math.inf, 1.0
        else:
            error = difference(terms, coarse, fine) / GAIN[order]
            if error <= rtol or (error > previous / 2 and _is_hopeless(coarse, fine, error)):
                return fine, error
            # Runs that have nothing in common do not tell how far off they are.
            factor = 2.0 if error * GAIN[order] > 0.5 else (2.5 * error / rtol) ** (1 / order) / 2
            previous = error
        level = max(fine.level, math.ceil(fine.level * factor))
        if 2 * level * fine.steps > MOST_STEPS * fine.level and level > 4:
            return fine, error
        coarse = fine._replace(saved=None) if level == fine.level else run(level, False)
        del fine


def _is_hopeless(coarse: Trial, fine: Trial, error: float) -> bool:
    """Whether an error that shorter steps have not lowered comes from chaos or from rounding.

    In chaos the local errors are far smaller, and at rounding they do not fall. Neither holds for noise that
    RK4 damps about as much with each of several long steps.
    """
    before, summed = (float(trial.state.estimate.summed) for trial in (coarse, fine))
    rounding = 4 * np.finfo(fine.state.psi.dtype).eps * fine.steps
    return summed < 0.01 + rounding and not error / 10 < summed < before / 2


@jax.jit
def fail_above(state: State, error: Any, rtol: float, t_max: float) -> State:
    """The state, failed if `error` is above `rtol`."""
    checks = state.checks
    inaccurate = (checks.fault == Fault.NONE) & ~(jnp.asarray(error) <= rtol)
    fault = jnp.where(inaccurate, Fault.INACCURATE.value, checks.fault)
    checks = checks._replace(fault=fault, time=jnp.where(inaccurate, t_max, checks.time))
    return state._replace(checks=checks)
