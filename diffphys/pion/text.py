"""How results print."""

import numpy as np
from jaxtyping import Array

from ..core import AbstractResult, is_traced


def summary(result: AbstractResult, lines: str, *numbers: Array) -> str:
    """`lines` filled with the numbers or, for a batch, with their ranges."""
    name = type(result).__name__
    if is_traced(result):
        return f"{name}(traced)"
    name += str(list(result.status.shape) or "")
    if not (np.all(result.ok) and result.status.size):
        return f"{name}: {result.message}"
    return "\n  ".join([name, *lines.format(*map(_Range, numbers)).splitlines()])


class _Range:
    def __init__(self, numbers: Array) -> None:
        self.ends = dict.fromkeys([np.min(np.asarray(numbers)), np.max(np.asarray(numbers))])

    def __format__(self, style: str) -> str:
        return " to ".join(format(end, style or ".7g") for end in self.ends)
