"""BK on one CPU core, with no compilation cache: python experiments/benchmarks/bk_cpu.py d09-158.nce+p.txt"""

import os
import resource
import sys
import time

BEGAN = time.perf_counter()
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from bk_cases import MVE, cross_sections, mve, thesis, thesis_error
from measure import first_and_warm, print_machine, print_row

import diffphys as dp
from diffphys import bk

RCBK_SECONDS = (
    234.0  # `rcbk -fast` to Y = 3.8 on one core: a stated figure, which this script does not measure
)


def main(path):
    data = bk.read_hera(path).select(x_max=0.01, q_sq=(0.0, 50.0))
    fit = dp.fit(lambda p: cross_sections(p, data), np.array([0.2, 1.0, 2.0, 10.0]), data.sigma_r, data.error)
    cold, memory = time.perf_counter() - BEGAN, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print_machine()
    print_row("case", "first call, s", "later, s", "")
    outcome = f"χ² = {fit.check().chi2:.1f} in {len(fit.history) - 1} steps, {memory:.0f} MiB"
    print_row(f"import, read and fit MVe to {len(data)} points", cold, "", outcome)

    for options in ({}, {"dtype": "float32"}, {"points_per_octave": 5, "dy": 0.08}):
        times = first_and_warm(lambda: thesis(**options), 5)  # noqa: B023
        print_row(
            f"thesis run to Y = 40 {options or ''}", *times, f"Rs to {thesis_error(thesis(**options)):.1e}"
        )

    first, warm = first_and_warm(lambda: mve(MVE, 3.8), 15)
    print_row("MVe to Y = 3.8", first, warm, f"{RCBK_SECONDS / warm:.0f} times rcbk's {RCBK_SECONDS:.0f} s")

    def chi2(parameters):
        return (((cross_sections(parameters, data) - data.sigma_r) / data.error) ** 2).sum()

    value, both = jax.jit(chi2), jax.jit(jax.value_and_grad(chi2))
    alone, with_gradient = first_and_warm(lambda: value(MVE), 15), first_and_warm(lambda: both(MVE), 15)
    print_row("χ²", *alone, f"{value(MVE):.1f}")
    print_row("χ² and its gradient", *with_gradient, f"{with_gradient[1] / alone[1]:.1f} times χ² alone")


if __name__ == "__main__":
    main(sys.argv[1])
