"""The NLSE on a GPU: python experiments/benchmarks/nlse_gpu.py

pygpe needs CuPy.
"""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy  # noqa: F401 (without it, pygpe would quietly run on the CPU)
import jax
import jax.numpy as jnp
from measure import first_and_warm, print_header, print_machine, print_row
from nlse_cases import cloud, dark_run, split_step_runs

from diffphys import nlse

PASSES = 30  # over a real array in a step of RK4, if each stage reads and writes all it needs once


def lines():
    print_header("10⁴ steps on the line", "Later, s", "First call, s", "Error")
    for points, backend in ((10**4, "kernel"), (10**5, "kernel"), (10**6, "kernel"), (10**6, "xla")):
        for dtype in ("float32", "float64"):
            run, error = dark_run(points, 10_000, dtype=dtype, backend=backend)
            first, warm = first_and_warm(run)
            print_row(f"{points} points, {backend}, {dtype}", warm, first, error())


def box(side=256, steps=1024):
    array = jnp.ones(2**28)
    copies = jax.jit(lambda x: jax.lax.fori_loop(0, 10, lambda _, x: x + 1, x))
    bandwidth = 20 * array.nbytes / first_and_warm(lambda: copies(array))[1]
    print_header(f"`RK4`, {side}³", "A step, ms", "First call, s", f"Share of {bandwidth / 1e12:.2f} TB/s")
    for boundary in ("dirichlet", "periodic"):
        problem = cloud(side, 3, boundary)
        first, warm = first_and_warm(lambda problem=problem: nlse.RK4(1e-4)(*problem, [steps * 1e-4]).final)
        print_row(boundary, 1e3 * warm / steps, first, PASSES * 8 * side**3 * steps / warm / bandwidth)


def split_step(steps=1024):
    own, peer, difference = split_step_runs(1024, steps)
    print_header("Split steps, 1024²", "A step, µs", "Difference from pygpe")
    print_row("pygpe", 1e6 * first_and_warm(peer)[1] / steps, "")
    print_row("diffphys", 1e6 * first_and_warm(own)[1] / steps, difference())


if __name__ == "__main__":
    print_machine("pygpe")
    lines()
    box()
    split_step()
