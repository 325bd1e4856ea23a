"""The full NLO equation with NLO impact factors, fitted to HERA I on a GPU from a cold and far start.

python experiments/benchmarks/bk_nlo_gpu.py hera_combined_sigmar.txt
"""

import sys
import time
from pathlib import Path

BEGAN = time.perf_counter()
sys.path.append(str(Path(__file__).parents[1]))

from bk_nlo_fits import FAR, NAMES, predictor, read
from measure import print_header, print_machine, print_row

import diffphys as dp


def main(path):
    data = read(path)
    fit = dp.fit(predictor(data, "NLO", x0=1.0), FAR, data.sigma_r, data.error).check()
    elapsed = time.perf_counter() - BEGAN
    print_machine()
    print_header("Import, weights, compilation and fit, s", "Steps", "χ²", *(f"`{name}`" for name in NAMES))
    values = (f"{fit.params[name]:.4g} ± {fit.errors[name]:.2g}" for name in NAMES)
    print_row(elapsed, len(fit.history) - 1, f"{fit.chi2:.1f}", *values)


if __name__ == "__main__":
    main(sys.argv[1])
