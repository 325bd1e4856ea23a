"""Noisy supercontinua for their coherence: python experiments/benchmarks/nlse_fibre_gpu.py [SHOTS [LENGTH]]

All shots take the steps that `accurate_dt` finds for the first. That shot is checked against a run with a
third of those steps' length.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from measure import print_header, print_machine, print_row
from nlse_cases import spectrum_error, supercontinuum

from diffphys import nlse


def timed(function, *arguments):
    began = time.perf_counter()
    return jax.block_until_ready(function(*arguments)), time.perf_counter() - began


def ensemble(shots, length):
    fibre, grid, pulse = supercontinuum()
    inputs = pulse + jax.vmap(lambda key: nlse.shot_noise(grid, 835, key))(jnp.arange(shots))
    dt, search = timed(nlse.accurate_dt, nlse.RK4IP(rtol=2e-2), fibre, grid, inputs[0], [length])
    exact = nlse.RK4IP(dt / 3, rtol=np.inf)(fibre, grid, inputs[0], [length]).final
    print(f"\n`accurate_dt` took {search:.3g} s, with its compilation.")
    titles = "Seconds", "Compilation, s", "Shots that are ok", "Error of the spectrum", "Mean coherence"
    print_header(f"{shots} supercontinua", *titles)
    for dtype in ("float64", "float32"):
        solver = nlse.RK4IP(dt, rtol=np.inf, dtype=dtype)
        batch = jax.jit(jax.vmap(lambda a0, solver=solver: solver(fibre, grid, a0, [length])))
        program, compilation = timed(lambda batch: batch.lower(inputs).compile(), batch)
        runs, elapsed = timed(program, inputs)
        weights = nlse.spectrum(grid, runs.final, 835, "THz")[1].mean(0)
        coherence = jnp.average(nlse.coherence(grid, runs.final, 835, "THz")[1], weights=weights)
        error = spectrum_error(runs.final[0], exact)
        print_row(dtype, elapsed, compilation, int((runs.status == 0).sum()), error, f"{coherence:.5f}")


if __name__ == "__main__":
    print_machine()
    ensemble(int(sys.argv[1]) if sys.argv[1:] else 1000, float(sys.argv[2]) if sys.argv[2:] else 0.15)
