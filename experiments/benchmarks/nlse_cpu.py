"""The NLSE on one CPU core: python experiments/benchmarks/nlse_cpu.py [PROGRAM]

PROGRAM is a compiled code of the same one-dimensional run to compare with. It is given the numbers of points
and of steps, and must print its time for a point and a step as "7.9 ns".
"""

import os
import sys

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import re
import subprocess

import jax
from measure import as_text, first_and_warm, peak_megabytes, print_header, print_machine, print_row, seconds
from nlse_cases import cloud, dark_line, dark_run, split_step_runs

from diffphys import nlse


def gradient(points=100_000, steps=10_000):
    equation, grid, psi0 = dark_line(points)

    def loss(equation, psi0):
        return (nlse.density(nlse.RK4(1e-3)(equation, grid, psi0, [steps * 1e-3]).final) ** 2).sum()

    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(equation, psi0).compile()
    elapsed = seconds(lambda: compiled(equation, psi0))
    arrays = compiled.memory_analysis().temp_size_in_bytes / 1e6
    print_header("Gradient in a, s, V and ψ₀", "ns a point and step", "Arrays, MB", "Process, MB")
    print_row(f"{steps} steps on {points} points", 1e9 * elapsed / points / steps, arrays, peak_megabytes())


def speeds(program=None):
    print_header("Case", "ns a point and step", "First call, s", "Error")
    points, steps = 100_000, 1024
    if program:
        printed = subprocess.run(
            [program, str(points), str(steps)], capture_output=True, text=True, check=True
        )
        print_row(
            "10⁵ points, the other program", float(re.findall(r"([\d.]+) ns", printed.stdout)[0]), "", ""
        )
    for dtype in ("float64", "float32"):
        run, error = dark_run(points, steps, dtype=dtype)
        first, warm = first_and_warm(run)
        print_row(f"`RK4`, 10⁵ points, MSD, {dtype}", 1e9 * warm / points / steps, first, error())
    for label, side, ndim in (("256²", 256, 2), ("64³", 64, 3)):
        problem = cloud(side, ndim, "dirichlet")
        first, warm = first_and_warm(lambda problem=problem: nlse.RK4(1e-3)(*problem, [0.128]))
        print_row(f"`RK4`, {label}, Dirichlet", 1e9 * warm / side**ndim / 128, first, "")
    own, peer, difference = split_step_runs(256, 256)
    print_row("pygpe, 256²", 1e9 * first_and_warm(peer)[1] / 256**3, "", "")
    first, warm = first_and_warm(own)
    print_row("`SplitStep`, 256²", 1e9 * warm / 256**3, first, f"{as_text(difference())} from pygpe")


if __name__ == "__main__":
    print_machine("pygpe")
    gradient()  # first, so that the memory of the process is its own
    speeds(*sys.argv[1:])
