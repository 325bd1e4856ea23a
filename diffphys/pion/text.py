"""How results print."""

import numpy as np
from jaxtyping import Array

from ..core import AbstractResult, placeholder


def summary(result: AbstractResult, lines: str, *numbers: Array) -> str:
    """`lines` filled with the numbers or, for a batch, with their ranges."""
    if text := placeholder(result, shows_batches=result.status.size > 0):
        return text
    name = f"{type(result).__name__}{list(result.status.shape) or ''}"
    return "\n  ".join([name, *lines.format(*map(_Range, numbers)).splitlines()])


class _Range:
    def __init__(self, numbers: Array) -> None:
        self.ends = dict.fromkeys([np.min(np.asarray(numbers)), np.max(np.asarray(numbers))])

    def __format__(self, style: str) -> str:
        return " to ".join(format(end, style or ".7g") for end in self.ends)
