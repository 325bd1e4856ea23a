"""BK beyond leading order on one CPU core, with no compilation cache.

python experiments/benchmarks/bk_nlo_cpu.py hera_combined_sigmar.txt
"""

import os
import sys
import time
from pathlib import Path

BEGAN = time.perf_counter()
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["DIFFPHYS_OPTIMIZE"] = "1"  # so that the later calls are those of a long scan
sys.path.append(str(Path(__file__).parents[1]))

import jax
import numpy as np
from bk_nlo_fits import FAR, predictor, read
from measure import first_and_warm, peak_megabytes, print_header, print_machine, print_row, seconds

import diffphys as dp
from diffphys import bk

NLOBK_SECONDS = 1.5  # quoted, for the right-hand side at one radius


def main(path):
    data = read(path)
    fit = dp.fit(predictor(data, "KCBK"), FAR, data.sigma_r, data.error).check()
    cold = time.perf_counter() - BEGAN
    print_machine()
    print_header("Case", "First call, s", "Later, s", "Result")
    outcome = (
        f"χ² = {fit.chi2:.1f} in {len(fit.history) - 1} steps; {peak_megabytes():.0f} MB for the process"
    )
    print_row(f"import, read and fit KCBK with NLO impact factors to {len(data)} points", cold, "", outcome)

    coupling, nlo = bk.RunningCoupling(3.5, "balitsky", "smooth"), bk.NLO(0.3152)
    kernels = {
        "resummed": bk.RunningCoupling(3.5, "balitsky", "smooth", resummed=True, k_sub=0.65),
        "KCBK": bk.KinematicalConstraint(coupling),
        "TBK": bk.TargetRapidity(coupling),
    }
    for name, kernel in kernels.items():
        print_row(
            f"{name} to Y = 10", *first_and_warm(lambda k=kernel: bk.Solver()(k, bk.MV(0.1), 10.0), 7), ""
        )
    dipole = bk.Solver()(kernels["KCBK"], bk.MV(0.1), 10.0)
    times = first_and_warm(lambda: bk.reduced_cross_section(dipole, data, 10.0, nlo=coupling), 7)
    print_row(f"{len(data)} cross-sections at NLO", *times, "")

    grid, r = bk.Solver()._grid(nlo.scales().log_unit, nlo.scales().points_per_octave)
    building = seconds(lambda: nlo.operator(grid, np.dtype(float)))
    print_row("the weights of full NLO", building, "", f"{peak_megabytes():.0f} MB for the process")
    print_row("full NLO to Y = 10", *first_and_warm(lambda: bk.Solver()(nlo, bk.MV(0.2), 10.0)), "")
    operator, n, apply = nlo.operator(grid, np.dtype(float)), bk.MV(0.2)(r), jax.jit(lambda f, n: f(n))
    first, warm = first_and_warm(lambda: apply(operator, n), 31)
    outcome = f"{grid.size * NLOBK_SECONDS / warm:.0f} times as fast as nlobk"
    print_row(f"its right-hand side at {grid.size} radii", first, warm, outcome)


if __name__ == "__main__":
    main(sys.argv[1])
