"""Rotating stars in general relativity with their gradients, under vmap and in float64.

python experiments/benchmarks/rotating_gpu.py [CASE] [STARS]

Each star has its own piecewise polytrope and central density. The gradient is that of the radius in all five.
Ten of the stars are solved again in NumPy, for the error against a finer grid and for finite differences.
"""

import sys

import jax
import numpy as np
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import gravity

SPINS = {"716 Hz": {"frequency_hz": 716.0}, "mass shedding": {"mass_shedding": True}}
CHECKED = 10


def radius(parameters, spin, solver):
    star = solver(gravity.PiecewisePolytrope(*parameters[:4]), 1e-3 * parameters[4], **spin)
    return star.radius, star.iterations


def report(name, stars):
    rng, spin, solver = np.random.default_rng(0), SPINS[name], gravity.Rotating()
    parameters = rng.uniform([34.3, 2.6, 2.6, 2.6, 1.3], [34.6, 3.3, 3.3, 3.3, 2.5], (stars, 5))
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda p: radius(p, spin, solver), has_aux=True)))
    placed = jax.device_put(parameters)
    times = first_and_warm(lambda: both(placed), 2)
    (radii, iterations), gradients = jax.device_get(both(placed))

    few, steps = parameters[:CHECKED], 1e-5 * rng.normal(size=(CHECKED, 5))
    finer = [radius(p, spin, gravity.Rotating(144, 32))[0] for p in few]
    rises = [
        radius(p + h, spin, solver)[0] - radius(p - h, spin, solver)[0]
        for p, h in zip(few, steps, strict=True)
    ]
    terms = 2 * gradients[:CHECKED] * steps
    error, mismatch = (
        radii[:CHECKED] / np.array(finer) - 1,
        (terms.sum(1) - np.array(rises)) / np.abs(terms).sum(1),
    )
    solved = f"{np.isfinite(gradients).all(1).sum()} solved, in up to {iterations.max()} iterations"
    print_row(f"{stars} at {name}", *times, solved, float(np.abs(error).max()), float(np.abs(mismatch).max()))


if __name__ == "__main__":
    print_machine()
    print_header("Stars with gradients", "First call, s", "Later, s", "Result", "Error", "Gradient's error")
    for name in sys.argv[1:2] or SPINS:
        report(name, int(sys.argv[2]) if sys.argv[2:] else 1000)
