"""The data of a batch of fits: given by the user, or drawn about a prediction."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Bool

from ...core import InputError
from ...core.devices.memory import require_memory
from ...core.trees import Matrix, Vector
from ..problem.description import Problem, as_events, as_numbers


class DataSets(NamedTuple):
    """Every array has a row for each set.

    Attributes:
        values: The data and then the constraints, as in `Targets`.
        whitener: Their own, with zeros for their gaps, or None for that of the problem.
        events: The data of a bare likelihood, or None.
        is_valid: Which sets can be fitted.
    """

    values: Matrix
    whitener: np.ndarray | None
    events: Any
    is_valid: Bool[np.ndarray, " sets"]


def given(problem: Problem, data: Any, sigma: Any) -> DataSets:
    """From the arguments of `refit`."""
    if sigma is not None and "sigma" not in problem.keywords:
        raise InputError("Data sets can have their own sigma only if the fit was given one.")
    if (observations := problem.observations) is None:
        events = _events(problem, data)
        return _completed(problem, np.zeros((len(jax.tree.leaves(events)[0]), 0)), None, events)
    values, whitener = observations.stacked("data", data), None
    if sigma is not None:
        if (errors := observations.stacked("sigma", sigma)).shape != values.shape:
            raise InputError(f"sigma is for {len(errors)} data sets, but data holds {len(values)}.")
        whitener = 1 / np.where(errors > 0, errors, np.nan)
        values = np.where(np.isnan(errors), np.nan, values)
    if observations.omits and (gaps := np.isnan(values)).any():
        values = np.where(gaps, 0.0, values)
        if observations.whitener.ndim == 2:
            whitener = observations.whiteners(gaps)
        else:
            whitener = np.where(gaps, 0.0, observations.whitener if whitener is None else whitener)
    return _completed(problem, values, whitener, None)


def simulated(
    problem: Problem, output: Vector, scatter: float, count: int, random: np.random.Generator
) -> DataSets:
    """Data and constraints about the model's `output`, with `scatter` times their errors."""
    if problem.observations is None:
        raise InputError("A bare likelihood cannot be simulated: draw the data yourself, and refit them.")
    whitener, rows = problem.targets.whitener, problem.cost.rows
    require_memory(f"Drawing {count} toys", 3 * 8 * count * len(whitener), "take fewer at a time")
    noise = scatter * random.standard_normal((count, len(whitener)))
    if whitener.ndim == 2:
        noise = scipy.linalg.solve_triangular(whitener, noise.T, lower=True).T
    values = output[: len(whitener)] + (noise / whitener if whitener.ndim == 1 else noise)
    if problem.cost.likelihood == "poisson":
        values[:, :rows] = random.poisson(np.maximum(output[:rows], 0), (count, rows))
    return _completed(problem, values, None, None)


def _events(problem: Problem, data: Any) -> Any:
    if (like := problem.events) is None:
        raise InputError(
            "This likelihood holds its data itself, so they cannot be replaced. Write it as "
            "log_likelihood(params, data), and fit with data=."
        )
    events = as_numbers(data) if isinstance(like, np.ndarray) else as_events(data)
    pairs = list(zip(jax.tree.leaves(events), jax.tree.leaves(like), strict=False))
    lengths = {len(new) if new.ndim and new.shape[1:] == old.shape else 0 for new, old in pairs}
    if jax.tree.structure(events) != jax.tree.structure(like) or len(lengths) != 1 or 0 in lengths:
        shapes, wanted = (jax.tree.map(lambda array: str(array.shape), tree) for tree in (events, like))
        raise InputError(f"data must have the shapes {wanted} after a leading axis of sets, not {shapes}.")
    if not all(np.can_cast(new.dtype, old.dtype, "same_kind") for new, old in pairs):
        raise InputError("data must be of the type that the fit had: give that floating-point numbers.")
    return jax.tree.map(lambda new, old: new.astype(old.dtype, copy=False), events, like)


def _completed(problem: Problem, values: Matrix, whitener: np.ndarray | None, events: Any) -> DataSets:
    """The constraints are appended, unless `values` has its own."""
    targets, rows, size = problem.targets.values, problem.cost.rows, len(problem.parameters.names)
    require_memory(f"A batch of {len(values)} fits", 32 * len(values) * size**2, "take fewer at a time")
    is_valid = np.isfinite(values @ np.ones(values.shape[1]))
    if problem.cost.likelihood == "poisson" and not values[:, :rows].min() >= 0:
        is_valid &= values[:, :rows].min(1) >= 0
    if whitener is not None:
        weights = whitener if whitener.ndim == 2 else np.diagonal(whitener, 0, 1, 2)
        fewest = 1 if problem.cost.has_errors else size + 1
        is_valid &= (np.count_nonzero(weights, 1) >= fewest) & np.isfinite(weights.sum(1))
        given, whitener = whitener, np.repeat(problem.targets.whitener[None], len(values), 0)
        whitener[tuple(map(slice, given.shape))] = given
    if (rest := targets[values.shape[1] :]).size:
        values = np.hstack([values, np.tile(rest, (len(values), 1))])
    return DataSets(values, whitener, events, is_valid)
