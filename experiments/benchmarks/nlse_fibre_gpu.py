"""Noisy supercontinua for their coherence: python experiments/benchmarks/nlse_fibre_gpu.py [SHOTS [LENGTH]]

All shots take the steps that `accurate_dt` finds for the first. That shot is checked against a run with a
tighter tolerance.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from measure import print_header, print_machine, print_row, seconds
from nlse_cases import spectrum_error, supercontinuum

from diffphys import nlse


def ensemble(shots, length):
    fibre, grid, pulse = supercontinuum()
    inputs = pulse + jax.vmap(lambda key: nlse.shot_noise(grid, 835, key))(jnp.arange(shots))
    exact = nlse.RK4IP(rtol=1e-3)(fibre, grid, inputs[0], [length]).final
    dt = nlse.accurate_dt(nlse.RK4IP(rtol=2e-2), fibre, grid, inputs[0], [length])
    print_header(
        f"{shots} supercontinua", "Later, s", "First call, s", "Error of the spectrum", "Mean coherence"
    )
    for dtype in ("float64", "float32"):
        solver = nlse.RK4IP(dt, rtol=np.inf, dtype=dtype)
        run = jax.jit(jax.vmap(lambda a0, solver=solver: solver(fibre, grid, a0, [length]).final))
        outputs = []
        first, later = (
            seconds(lambda run=run, kept=outputs: kept.append(run(inputs)) or kept) for _ in range(2)
        )
        weights = nlse.spectrum(grid, outputs[-1], 835, "THz")[1].mean(0)
        coherence = jnp.average(nlse.coherence(grid, outputs[-1], 835, "THz")[1], weights=weights)
        print_row(dtype, later, first, spectrum_error(outputs[-1][0], exact), f"{coherence:.5f}")


if __name__ == "__main__":
    print_machine()
    ensemble(int(sys.argv[1]) if sys.argv[1:] else 1000, float(sys.argv[2]) if sys.argv[2:] else 0.15)
