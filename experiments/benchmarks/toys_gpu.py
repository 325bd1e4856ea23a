"""Toy fits on a GPU, of a formula and through the BK solver.

python experiments/benchmarks/toys_gpu.py d09-158.nce+p.txt [SETS]
"""

import sys
import time
from pathlib import Path

import numpy as np
from measure import print_header, print_machine, print_row
from toys_cases import compare

import diffphys as dp
from diffphys import bk

sys.path.append(str(Path(__file__).parents[1]))
from bk_hera import MODELS, NAMES, predictor


def timed(job):
    began = time.perf_counter()
    return job(), time.perf_counter() - began


def hera(table, sets=1000):
    """Replicas of the data, each moved by its errors, are fitted with MVe in its own four parameters."""
    data = bk.read_hera(table).select(x_max=0.01, q_sq=(0.0, 50.0))
    start, free = dict(zip(NAMES, MODELS["MVe"][1], strict=True)), ["qs0_sq", "ec", "c_sq", "sigma0_half"]
    replicas = np.random.default_rng(0).normal(data.sigma_r, data.error, (int(sets), len(data.error)))

    def single(values, start):
        return dp.fit(predictor(data), start, values, data.error, free=free, bounds={"ec": (1, 100)}).check()

    fit, fitting = timed(lambda: single(data.sigma_r, start))
    (many, first), (_, later) = (timed(lambda: fit.refit(replicas)) for _ in range(2))
    alone = [single(row, fit.params) for row in replicas[:3]]
    difference = max(
        np.max(abs(many.values[i] - one.values) / np.diag(one.covariance) ** 0.5)
        for i, one in enumerate(alone)
    )
    print_header(
        "HERA I", "The fit, s", "First, s", "Later, s", "Converged", "Most steps", "From 3 single fits, σ"
    )
    print_row(f"{sets} refits", fitting, first, later, many.ok.sum(), many.steps.max(), float(difference))


if __name__ == "__main__":
    print_machine("iminuit")
    compare(time.perf_counter)
    hera(*sys.argv[1:])
