"""Poisson's equation to 1e-10 on one core, beside PyAMG: python experiments/benchmarks/multigrid_cpu.py"""

import os

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import time

import jax.numpy as jnp
import numpy as np
import pyamg
from measure import first_and_warm, print_header, print_machine, print_row, seconds

from diffphys import multigrid

POINTS, RTOL = 129, 1e-10


def main():
    source = np.pad(np.random.default_rng(0).normal(size=(POINTS - 2,) * 3), 1)
    matrix, right = pyamg.gallery.poisson((POINTS - 2,) * 3, format="csr"), -source[1:-1, 1:-1, 1:-1].ravel()

    def residual(u):
        return float(np.linalg.norm(matrix @ np.ravel(u) - right) / np.linalg.norm(right))

    print_machine("pyamg")
    print_header(f"{POINTS}³ nodes", "Set-up or first call, s", "Solve, s", "Cycles", "Residual", "Over ours")
    solver, source = multigrid.Poisson(RTOL), jnp.asarray(source)
    first, own = first_and_warm(lambda: solver(source, 1.0), 5)
    solution = solver(source, 1.0)
    print_row("diffphys", first, own, int(solution.cycles), residual(solution.u[1:-1, 1:-1, 1:-1]), 1)
    peers = {
        "Ruge-Stüben": pyamg.ruge_stuben_solver,
        "smoothed aggregation": pyamg.smoothed_aggregation_solver,
    }
    for name, build in peers.items():
        began = time.perf_counter()
        hierarchy = build(matrix)
        setup, history, found = time.perf_counter() - began, [], []

        def solve(hierarchy=hierarchy, history=history, found=found):
            found.append(hierarchy.solve(right, tol=RTOL, accel="cg", residuals=history))

        peer = seconds(solve)
        print_row(f"PyAMG, {name} with CG", setup, peer, len(history) - 1, residual(found[0]), peer / own)


if __name__ == "__main__":
    main()
