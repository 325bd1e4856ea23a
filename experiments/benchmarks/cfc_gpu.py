"""The metric of a star, in float64: python experiments/benchmarks/cfc_gpu.py [CASE ...]

The star has K = 100, Γ = 2 and a central density of 1.28e-3, and each equation is solved to 1e-8.
"""

import sys

import jax
import numpy as np
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import gravity

EOS, DENSITY = gravity.Polytrope(100.0, 2.0), 1.28e-3


def report(name, run, star):
    first, warm = first_and_warm(run, 9)
    metric = run()
    error = float(abs(metric.central_lapse - star.central_lapse))
    print_row(name, 1e3 * warm, first, f"{metric.cycles} cycles, central lapse off by {error:.1e}")


def static():
    solver, star = gravity.CFC(65, 12.0, rtol=1e-8), gravity.TOV()(EOS, DENSITY)
    report("65³, of a given star", lambda: solver(star), star)
    report("65³, with the TOV solve", lambda: solver(gravity.TOV()(EOS, DENSITY)), star)


def rotating():
    star = gravity.Rotating()(EOS, DENSITY, axis_ratio=0.8)
    report("65³, of a given rotating star", lambda: gravity.CFC(65, 12.0, rtol=1e-8)(star), star)


def gradient(points=257, rtol=1e-8):
    """The central lapse and its gradient in K and the central density, against those of the TOV star."""

    def on_grid(parameters):
        k, density = parameters
        metric = gravity.CFC(points, 12.0, rtol=rtol)(gravity.TOV()(gravity.Polytrope(k, 2.0), density))
        return metric.central_lapse, metric.cycles

    def exact(k, density):
        return np.asarray(gravity.TOV()(gravity.Polytrope(k, 2.0), density).central_lapse)

    start = jax.device_put(np.array([100.0, DENSITY]))
    both = jax.jit(jax.value_and_grad(on_grid, has_aux=True))
    first, warm = first_and_warm(lambda: both(start))
    (_, cycles), slopes = both(start)
    steps = np.diag(1e-4 * np.asarray(start))
    expected = np.array(
        [(exact(*(start + step)) - exact(*(start - step))) / (2 * step.sum()) for step in steps]
    )
    memory = both.lower(start).compile().memory_analysis().temp_size_in_bytes
    error = np.abs(slopes / expected - 1).max()
    note = f"{cycles} cycles, {memory / 1e6:.0f} MB, gradient off by {error:.1e}"
    print_row(f"{points}³ to {rtol:g}, with its gradient", 1e3 * warm, first, note)


def loose_gradient():
    """Fewer cycles, in the same memory."""
    gradient(rtol=1e-3)


if __name__ == "__main__":
    print_machine()
    print_header("Nodes and case", "Later, ms", "First call, s", "Result")
    cases = {case.__name__: case for case in (static, rotating, gradient, loose_gradient)}
    for name in sys.argv[1:] or cases:
        cases[name]()
