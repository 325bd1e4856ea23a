"""Checks of physical parameters, made while their values are known. Solvers flag the traced ones."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ..core import InputError, as_float, is_traced


def bounded(
    name: str, value: Any, above: float = 0.0, up_to: float = np.inf, *, or_equal: bool = False
) -> Float[Array, "..."]:
    """A finite parameter as an array leaf."""
    array = as_float(name, value)
    if is_traced(array):
        return array
    values = np.asarray(array)
    good = np.isfinite(values) & (values >= above if or_equal else values > above) & (values <= up_to)
    if not good.all():
        limits = f"{'at least' if or_equal else 'above'} {above:g}"
        limits += f" and at most {up_to:g}" if up_to < np.inf else " and finite"
        raise InputError(f"{name} must be {limits}, not {values[~good][0]:g}.")
    return array


def require_single(name: str, tree: Any) -> None:
    for leaf in jax.tree.leaves(tree):
        if np.ndim(leaf):
            raise InputError(
                f"{name} must be one number, not an array of shape {np.shape(leaf)}: batch with jax.vmap."
            )


def tolerance(name: str, value: Any) -> float:
    """A setting of a solver between 0 and 1."""
    if is_traced(value) or not isinstance(value, int | float | np.floating) or not 0 < value < 1:
        raise InputError(f"{name} must be a Python number between 0 and 1, not {value!r}.")
    return float(value)
