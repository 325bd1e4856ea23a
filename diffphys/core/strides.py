"""How far a loop that is stepped from Python goes before it looks up for Ctrl-C, checkpoints and progress."""

import time

SECONDS = 0.5


def next_stride(steps: int, began: float) -> int:
    """The steps that fit in `SECONDS`, if `steps` took from `began`, a `time.perf_counter()`, until now."""
    return int(SECONDS * steps / max(time.perf_counter() - began, 1e-6))
