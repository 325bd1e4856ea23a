"""Hard integrals of one variable beside SciPy's `quad`, on one CPU core.

python experiments/benchmarks/quadrature_singular.py

Both are asked for 1e-8. An integral is solved if the solver reports success and is within that. It is wrong
if the solver reports success and is not, or if it diverges. One compiled program serves all the integrals.
"""

import os

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import functools
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
from measure import print_header, print_machine, print_row
from quadrature_battery import KINDS
from scipy import integrate

from diffphys import quadrature

TOLERANCE = 1e-8
CASES = [(kind, *case) for kind, cases in KINDS.items() for case in cases.values()]


@jax.jit
def compiled(index, lower, upper):
    branches = [lambda x, f=f: 1.0 * f(x, jnp) for _, f, *_ in CASES]
    return quadrature.Nested(rtol=TOLERANCE)(lambda x: jax.lax.switch(index, branches, x), [(lower, upper)])


def ours(index):
    result = jax.device_get(compiled(index, *map(float, CASES[index][2:4])))
    return result.value, result.status == 0


def peer(index):
    _, f, lower, upper, _ = CASES[index]
    with np.errstate(all="ignore"):
        found = integrate.quad(lambda x: f(np.float64(x), np), lower, upper, (), 1, 0, TOLERANCE)
    return found[0], len(found) == 3 and np.isfinite(found[0])


def score(solver, indices):
    """How many are solved and how many wrong, and the median of the processor's milliseconds."""
    solved, wrong, times = 0, 0, []
    for index in indices:
        began = time.process_time()
        value, ok = solver(index)
        times.append(1e3 * (time.process_time() - began))
        right = bool(abs(value / CASES[index][-1] - 1) <= TOLERANCE)
        solved, wrong = solved + int(ok and right), wrong + int(ok and not right)
    return solved, wrong, statistics.median(times)


if __name__ == "__main__":
    print_machine("scipy")
    ours(0)
    print_header(
        "Kind", "Integrals", "Solved", "Wrong", "Median, ms", "`quad`: solved", "wrong", "median, ms"
    )
    for kind in KINDS:
        each = functools.partial(score, indices=[i for i, case in enumerate(CASES) if case[0] == kind])
        print_row(kind, len(KINDS[kind]), *each(ours), *each(peer))
