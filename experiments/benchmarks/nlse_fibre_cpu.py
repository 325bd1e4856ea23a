"""A supercontinuum on one CPU core, in processor seconds: python experiments/benchmarks/nlse_fibre_cpu.py

It runs gnlse too, if that is installed.
"""

import os

os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import functools
import importlib.util
import math
import time
import types

import jax
import numpy as np
from measure import print_header, print_machine, print_row
from nlse_cases import spectrum_error, supercontinuum

from diffphys import nlse

FIBRE, GRID, PULSE = supercontinuum()
LENGTH = 0.15
PROBLEM = FIBRE, GRID, PULSE, [LENGTH]


def timed(function, *arguments):
    began = time.process_time()
    result = jax.block_until_ready(function(*arguments))
    return result, time.process_time() - began


def by_gnlse():
    """At the tolerances at which it converges, and with the exact transform of the Raman response."""
    import gnlse

    setup, (points,), (spacing,) = gnlse.GNLSESetup(), GRID.points, GRID.spacing
    setup.resolution, setup.time_window, setup.z_saves = points, spacing * (points - 1), 2
    setup.wavelength, setup.fiber_length, setup.nonlinearity, setup.pulse_model = 835, LENGTH, 0.11, PULSE
    # Its own Taylor series does not run with NumPy 2.
    beta = np.polynomial.Polynomial(
        [0, 0, *(b / math.factorial(n) for n, b in enumerate(FIBRE.betas.tolist(), 2))]
    )
    setup.dispersion_model = types.SimpleNamespace(D=lambda omega: 1j * beta(omega))
    setup.raman_model, setup.self_steepening, setup.rtol, setup.atol = gnlse.raman_blowwood, True, 1e-7, 1e-9
    solver = gnlse.GNLSE(setup)
    omega = np.fft.fftshift(solver.V)
    solver.RW = (0.0122**-2 + 0.032**-2) / ((1 / 0.032 - 1j * omega) ** 2 + 0.0122**-2) / spacing
    return solver.run().At[-1]


def speeds():
    """The time of a later call is the median of three."""
    solvers = {"`RK4IP()`": nlse.RK4IP(), "`local_rtol=8e-7`": nlse.RK4IP(local_rtol=8e-7)}
    first = {name: timed(solver, *PROBLEM)[1] for name, solver in solvers.items()}
    steps = nlse.accurate_dt(nlse.RK4IP(rtol=2e-2), *PROBLEM)
    exact = nlse.RK4IP(steps / 4, rtol=np.inf)(*PROBLEM).final
    solvers["`local_rtol=1e-7`"] = nlse.RK4IP(local_rtol=1e-7)
    solvers["`rtol=2e-2`"] = nlse.RK4IP(rtol=2e-2)
    solvers["its steps, from `accurate_dt`"] = nlse.RK4IP(steps, rtol=np.inf)
    errors = "Error of the spectrum", "Error of A", "Stated for the steps"
    print_header("Supercontinuum", "First call, s", "Later, s", *errors)
    for name, solver in solvers.items():
        (run, *_), times = zip(*(timed(solver, *PROBLEM) for _ in range(3)), strict=True)
        error, stated = np.abs(run.final - exact).max() / np.abs(exact).max(), run.error - run.grid_error
        errors = spectrum_error(run.final, exact), float(error), float(stated)
        print_row(name, first.get(name, ""), float(np.median(times)), *errors)
    return exact, steps


def gradients(steps):
    def loss(solver, fibre, pulse):
        return (solver(fibre, GRID, pulse, [LENGTH]).spectrum()[1] ** 2).sum()

    print_header("Gradient in the fibre and the pulse", "Seconds", "Forward runs")
    solvers = {"`RK4IP()`": nlse.RK4IP(), "the steps from `accurate_dt`": nlse.RK4IP(steps, rtol=np.inf)}
    for name, solver in solvers.items():
        value = functools.partial(loss, solver)
        programs = [jax.jit(f).lower(FIBRE, PULSE).compile() for f in (value, jax.grad(value, (0, 1)))]
        forward, reverse = (timed(program, FIBRE, PULSE)[1] for program in programs)
        print_row(name, reverse, reverse / forward)


if __name__ == "__main__":
    peers = ["gnlse"] * bool(importlib.util.find_spec("gnlse"))
    print_machine(*peers)
    exact, steps = speeds()
    gradients(steps)
    if peers:
        field, elapsed = timed(by_gnlse)
        print_header("The same supercontinuum", "Seconds", "Error of the spectrum")
        print_row("gnlse, `rtol=1e-7`", elapsed, spectrum_error(field, exact))
