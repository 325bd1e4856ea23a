"""The pion's collision integral and width, in float64: python experiments/benchmarks/pion_gpu.py [CASE ...]

The errors are against an independent code, whose values have seven digits.
"""

import math
import sys

import jax
import numpy as np
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import pion

POINTS, PANELS = (64, 48, 48, 52, 64), 36
WIDTHS = {
    60: 0.2902045,
    80: 1.246136,
    100: 3.705777,
    120: 9.25367,
    140: 21.5183,
    160: 49.29475,
    180: 107.8728,
}


def large(model, temperature):
    return pion.Width(POINTS, max_error=None).rates(model, temperature, 50.0).net


def scan(model, temperatures):
    return jax.vmap(lambda temperature: pion.Width()(model, temperature).width)(temperatures)


CASES = {
    "large": (f"R on {PANELS * math.prod(POINTS):.3g} points", large, np.array(160.0), 49.1995),
    "scan": ("seven widths", scan, np.array(list(WIDTHS), float), np.array(list(WIDTHS.values()))),
}

if __name__ == "__main__":
    print_machine()
    print_header("Case", "First call, s", "Later, s", "Error")
    for name in sys.argv[1:] or CASES:
        label, case, temperature, expected = CASES[name]
        run, arguments = jax.jit(case), jax.device_put((pion.NJL(), temperature))
        times = first_and_warm(lambda: run(*arguments), 5)  # noqa: B023
        print_row(label, *times, f"{np.abs(run(*arguments) / expected - 1).max():.0e}")
