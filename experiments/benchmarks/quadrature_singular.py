"""Hard integrals of one variable beside SciPy's `quad`.

python experiments/benchmarks/quadrature_singular.py

Both are asked for 1e-8. An integral is solved if the solver reports success and is within that. It is wrong
if the solver reports success and is not, or if it diverges. Both call the same NumPy function, so that one
compiled program serves all the integrals, and the cost is counted in its evaluations.
"""

import functools
import statistics

import jax
import numpy as np
from measure import print_header, print_machine, print_row
from quadrature_battery import KINDS
from scipy import integrate

from diffphys import quadrature

TOLERANCE = 1e-8
CASES = [(kind, *case) for kind, cases in KINDS.items() for case in cases.values()]
COUNTS = []


def integrand(index, x):
    COUNTS.append(np.size(x))
    with np.errstate(all="ignore"):
        return np.asarray(CASES[np.asarray(index).item()][1](np.asarray(x)), float)


@jax.jit
def compiled(index, lower, upper):
    number = jax.ShapeDtypeStruct((), float)
    f = functools.partial(jax.pure_callback, integrand, number, index, vmap_method="expand_dims")
    return quadrature.Nested(rtol=TOLERANCE)(f, [(lower, upper)])


def ours(index):
    result = jax.device_get(compiled(index, *map(float, CASES[index][2:4])))
    return result.value, result.status == 0


def peer(index):
    options = {"full_output": 1, "epsabs": 0, "epsrel": TOLERANCE}
    found = integrate.quad(functools.partial(integrand, index), *CASES[index][2:4], **options)
    return found[0], len(found) == 3 and np.isfinite(found[0])


def score(solver, indices):
    """How many are solved and how many wrong, and the median of the evaluations."""
    solved, wrong, counts = 0, 0, []
    for index in indices:
        COUNTS.clear()
        value, ok = solver(index)
        counts.append(sum(COUNTS))
        right = bool(abs(value / CASES[index][-1] - 1) <= TOLERANCE)
        solved, wrong = solved + int(ok and right), wrong + int(ok and not right)
    return solved, wrong, statistics.median_low(counts)


if __name__ == "__main__":
    print_machine("scipy")
    print_header(
        "Kind", "Integrals", "Solved", "Wrong", "Evaluations", "`quad`: solved", "wrong", "evaluations"
    )
    for kind in KINDS:
        each = functools.partial(score, indices=[i for i, case in enumerate(CASES) if case[0] == kind])
        print_row(kind, len(KINDS[kind]), *each(ours), *each(peer))
