"""64⁵ points with dependent limits: python experiments/benchmarks/quadrature_gpu.py"""

import functools

import jax
from measure import first_and_warm, print_header, print_machine, print_row
from quadrature_cases import five_levels

from diffphys import quadrature


def integral(dtype):
    return functools.partial(five_levels, quadrature.Nested(64, dtype=dtype))


CASES = {
    "value": integral("float64"),
    "forward derivative": jax.jacfwd(integral("float64")),
    "gradient": jax.grad(integral("float64")),
}

if __name__ == "__main__":
    print_machine()
    print_header("A nest of 64⁵ points", "First call, s", "Later, ms", "Result")
    g = jax.device_put(0.5)
    for name, case in CASES.items():
        run = functools.partial(jax.jit(case), g)
        first, warm = first_and_warm(run, 9)
        print_row(name, first, 1e3 * warm, f"{run():.14g}")
