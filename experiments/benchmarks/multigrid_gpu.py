"""Poisson's equation on a GPU, in float64: python experiments/benchmarks/multigrid_gpu.py [POINTS ...]

The time of a cycle, with its residual norm and stopping test, is the difference between a whole solve and a
solve of a source that is zero, which runs no cycle, over the number of cycles.
"""

import sys

import jax
import jax.numpy as jnp
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import multigrid


@jax.jit
def true_residual(u, source, h):
    laplacian = sum(jnp.roll(u, step, axis) for step in (-1, 1) for axis in range(3)) - 6 * u
    inner = (slice(1, -1),) * 3
    return jnp.linalg.norm((laplacian / h**2 - source)[inner]) / jnp.linalg.norm(source[inner])


def measure(points):
    solver, h, shape = multigrid.Poisson(rtol=1e-10), 1 / (points - 1), (points,) * 3
    zero = jnp.zeros(shape)
    first, overhead = first_and_warm(lambda: solver(zero, h), 5)
    for name, source in (("random", jax.random.normal(jax.random.key(0), shape)), ("uniform", zero + 1)):
        whole = first_and_warm(lambda source=source: solver(source, h), 5)[1]
        solution = solver(source, h)
        cycles, residual = int(solution.cycles), float(true_residual(solution.u, source, h))
        print_row(
            f"{points}³, {name}", cycles, residual, 1e3 * whole, 1e3 * (whole - overhead) / cycles, first
        )


if __name__ == "__main__":
    print_machine()
    print_header("Nodes and source", "V(2,2) cycles", "Residual", "Solve, ms", "Cycle, ms", "First call, s")
    for points in map(int, sys.argv[1:] or (65, 257, 513)):
        measure(points)
