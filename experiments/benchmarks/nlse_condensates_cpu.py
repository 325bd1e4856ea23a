"""Spinors and droplets on one CPU core: python experiments/benchmarks/nlse_condensates_cpu.py"""

import functools
import os

if __name__ == "__main__":  # the benchmark for a GPU imports this one
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # before any library starts its threads
    os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from measure import first_and_warm, print_header, print_machine, print_row
from nlse_cases import droplet, spinor_cloud, spinor_runs

from diffphys import nlse


def spinor(points, steps=512):
    own, peer, difference = spinor_runs(points, steps)
    print_header(f"Split steps of spin 1, {points}²", "A step, µs", "First call, s", "Difference from pygpe")
    print_row("pygpe", 1e6 * first_and_warm(peer, 1)[1] / steps, "", "")
    first, warm = first_and_warm(own)
    print_row("diffphys", 1e6 * warm / steps, first, difference())


def gradient(points, steps=128):
    equation, grid, psi0, dt = spinor_cloud(points)

    def population(equation, psi0):
        return nlse.norm(grid, nlse.SplitStep(dt)(equation, grid, psi0, [steps * dt]).final)[0]

    programs = jax.jit(population), jax.jit(jax.grad(population, (0, 1)))
    (_, forward), (first, reverse) = (
        first_and_warm(functools.partial(program, equation, jax.device_put(psi0))) for program in programs
    )
    print_header("Its gradient", "A step, µs", "First call, s", "Forward runs")
    print_row("in all coefficients, V and ψ₀", 1e6 * reverse / steps, first, reverse / forward)


def ground_state(points):
    solve, error = droplet(points)
    states = []
    first, warm = first_and_warm(lambda: states.append(solve()) or states, 1)
    print_header("A dysprosium droplet", "Later, s", "First call, s", "Iterations", "Error of the energy")
    print_row(" × ".join(map(str, points)), warm, first, int(states[0].iterations), error(states[0]))


if __name__ == "__main__":
    print_machine("pygpe")
    spinor(128)
    gradient(128)
    ground_state((48, 48, 48))
