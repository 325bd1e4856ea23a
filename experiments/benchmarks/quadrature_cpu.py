"""Nested quadrature beside quadax on one CPU core.

python experiments/benchmarks/quadrature_cpu.py [genz|memory]

Each solver is asked for 1e-8, and certifies it with its own estimate. An error of NaN means that it did
not. "Fixed" is the shortest rule whose true error is within 1e-8, with no estimate.
"""

import os

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import resource
import sys

import jax
import numpy as np
from measure import first_and_warm, print_machine, print_row
from quadrature_cases import GENZ, five_levels

from diffphys import quadrature

TOLERANCE = 1e-8
FEWEST = {"oscillatory": 6, "product peak": 10, "corner peak": 6, "Gaussian": 8}
CERTIFIED = {"oscillatory": 8, "product peak": 16, "corner peak": 8, "Gaussian": 10}


def ours(f, solver):
    return lambda *p: solver(lambda *x: f(x, *p), [(0, 1)] * 5).value


def peer(f, degree):
    import quadax

    def integrate(*p):
        box = np.array([[0.0, 1.0]] * 5)
        value, info = quadax.cubegm(f, box, p, epsabs=0.0, epsrel=TOLERANCE, degree=degree, max_nregion=4000)
        return value * jax.numpy.where(info.status == 0, 1, np.nan)

    return integrate


def genz(*families):
    print_row("integrand", "solver", "first call, s", "later, ms", "error")
    jax.jit(ours(lambda x: x[0], quadrature.Nested(2)))()  # both solvers start with JAX and SciPy loaded
    for name in families or GENZ:
        f, exact, *p = GENZ[name]
        p = list(map(np.array, p))
        solvers = {
            f"fixed, {FEWEST[name]} points": ours(f, quadrature.Nested(FEWEST[name])),
            "default, 16 points": ours(f, quadrature.Nested()),
            f"certified, {CERTIFIED[name]} points": ours(
                f, quadrature.Nested(CERTIFIED[name], rtol=TOLERANCE, refinements=0)
            ),
            **{f"quadax, degree {degree}": peer(f, degree) for degree in (9, 11, 13)},
        }
        for label, integrate in solvers.items():
            run = jax.jit(integrate)
            first, warm = first_and_warm(lambda: run(*p), 5)  # noqa: B023
            print_row(name, label, first, 1e3 * warm, f"{abs(run(*p) / exact(*p) - 1):.0e}")


def memory():
    both = jax.jit(jax.value_and_grad(lambda g: five_levels(quadrature.Nested(64), g)))
    first, warm = first_and_warm(lambda: both(0.5), 1)
    arrays = both.lower(0.5).compile().memory_analysis().temp_size_in_bytes / 1e6
    process = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print_row(
        "64⁵ points with a gradient", first, warm, f"{arrays:.1f} MB of arrays, {process:.0f} MB in all"
    )


if __name__ == "__main__":
    print_machine("quadax")
    if sys.argv[1:2] != ["genz"]:
        memory()
    if sys.argv[1:2] != ["memory"]:
        genz(*sys.argv[2:])
