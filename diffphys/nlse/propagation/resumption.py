"""What makes a run the same problem, and how it goes on from a checkpoint."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core.io.checkpoints import Checkpoint, Stored, require_one_process
from ...core.io.fingerprints import settings
from ..discrete import Terms
from ..functions import Traced
from ..grid import Grid


class Progress(NamedTuple):
    """How far a run has come.

    Attributes:
        block: The blocks of steps taken since the last save time.
        saved: What was saved at each time so far. The run appends to it.
        seen: The last ψ that was observed. `observe` can be any Python function, and is known by its value
            there.
    """

    state: Any
    block: int
    saved: list[Any]
    seen: Array | None


def problem(terms: Terms, grid: Grid, psi: Array, times: Any, solver: Any, *choices: Any) -> dict[str, Any]:
    """All that decides the states. `choices` are those that the solver has made for this run.

    The settings of the checks are left to `_thresholds`, so that the files of version 0.1.0 still match.
    """
    require_one_process(solver.mesh)
    terms = terms.astype(solver.dtype)
    described = [_described(x) for x in terms[:6]]  # the rest follows from these and the initial state
    if (extra := terms.extra) is not None:
        parts = dataclasses.replace(extra, t=None)  # the start is among the times
        described.append([_described(x) for x in jax.tree.leaves(parts, lambda x: isinstance(x, Traced))])
    return {
        "equation": described,
        "grid": _without(settings(grid), "boundary_chosen"),
        "initial state": psi,
        "times": times,
        "solver": (_without(settings(solver), "rtol", "max_tail", "pieces"), choices),
    }


def _described(term: Any) -> Any:
    return (term.constants, term.code.jaxpr) if isinstance(term, Traced) else term


def _without(fields: dict[str, str], *names: str) -> dict[str, str]:
    return {name: value for name, value in fields.items() if name not in names}


def _thresholds(state: Any) -> np.ndarray:
    """The limits that `max_tail`, `rtol` and the choice of a boundary set."""
    limits = state.checks.limits
    return np.array(jax.device_get([limits.tail, limits.resonant, limits.slope, limits.drift]))


def keep(checkpoint: Checkpoint, progress: Progress) -> None:
    state, block, saved, seen = progress
    count = len(saved)
    head = state, block, count, seen is not None, seen
    checkpoint.keep(lambda: (_thresholds(state), head, count and _outline(saved[0]), saved[:count]))


def _stored_state(checkpoint: Checkpoint, stored: Stored, start: Any) -> Any:
    """Version 0.1.0 began with ψ and had no estimate of the error, which is therefore NaN."""
    first = stored.take(np.zeros(0))
    if not np.iscomplexobj(first):
        if not np.allclose(first, _thresholds(start), rtol=1e-3, atol=0, equal_nan=True):
            checkpoint.refuse("solver's rtol or max_tail, or the choice of the grid's boundary")
        return stored.take(start)
    new, unused = start.checks, [0.0] * 8
    fault, time, _, growth, change, background, slope = stored.take(
        (new.fault, new.time, unused, new.growth, new.norm_change, new.background, new.slope)
    )
    checks = new._replace(
        fault=fault, time=time, growth=growth, norm_change=change, background=background, slope=slope
    )
    estimate = start.estimate._replace(summed=start.estimate.summed * np.nan)
    return start._replace(psi=jnp.asarray(first), checks=checks if not new.fault else new, estimate=estimate)


def resume(
    checkpoint: Checkpoint, state: Any, times: Float[np.ndarray, " times"], observe: Callable[..., Any] | None
) -> Progress:
    """The progress that the checkpoint holds, or else that at the start."""
    if (stored := checkpoint.resume()) is None:
        return Progress(state, 0, [], None)
    state, (block, count, has_seen) = _stored_state(checkpoint, stored, state), stored.take((0, 0, True))
    if not count:
        return Progress(state, block, [], None)
    if has_seen != bool(observe):
        checkpoint.refuse("function observe")
    seen = stored.take(state.psi) if observe else None
    last = observe(times[count - 1], seen) if observe else state.psi
    if not np.array_equal(stored.take(np.zeros(0)), _outline(last)):
        checkpoint.refuse("function observe")
    saved = stored.take([last] * count)
    if observe and not all(map(_agree, jax.tree.leaves(last), jax.tree.leaves(saved[-1]))):
        checkpoint.refuse("function observe")
    return Progress(state, block, saved, seen)


def _outline(value: Any) -> np.ndarray:
    """The names and the shapes of the leaves, as bytes."""
    leaves = [(jax.tree_util.keystr(path), np.shape(x)) for path, x in jax.tree.leaves_with_path(value)]
    return np.frombuffer(repr(leaves).encode(), np.uint8)


def _agree(new: Any, old: Any) -> bool:
    """Equal but for rounding, which a GPU's sums do not repeat."""
    new, old = np.asarray(new), np.asarray(old)
    if not np.issubdtype(new.dtype, np.inexact):
        return np.array_equal(new, old)
    tolerance = 100 * np.finfo(new.dtype).eps * np.abs(new[np.isfinite(new)]).max(initial=0)
    return np.allclose(new, old, 0, tolerance, equal_nan=True)
