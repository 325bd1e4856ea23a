"""Checks of physical parameters, made while their values are known. Solvers flag the traced ones."""

from typing import Any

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
