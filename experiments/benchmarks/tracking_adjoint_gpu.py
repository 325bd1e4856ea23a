"""Gradients and error seeds on a GPU: python experiments/benchmarks/tracking_adjoint_gpu.py alba.madx"""

import functools
import os
import sys

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np
from alba_bunch import bunch
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import tracking

PARTICLES, TURNS = 16384, 100
MAGNETS = {"quadrupole": "k1", "sextupole": "k2"}
AXIS, MACHINES = np.linspace(-0.03, 0.03, 61), 100


def beam_size(ring, tracker, turns, strengths, particles):
    for kind, attribute in MAGNETS.items():
        ring = ring.set_values(kind, attribute, strengths[kind])
    out = tracker(ring, particles, turns)
    return jnp.where(out.alive, out.particles.x**2 + out.particles.y**2, 0).mean()


def gradients(ring, model):
    """The gradient is in all strengths and all initial coordinates. Both runs include building the table."""
    strengths = {kind: ring.values(kind, attribute) for kind, attribute in MAGNETS.items()}
    arguments = strengths, tracking.Particles(**bunch(PARTICLES))
    size = functools.partial(beam_size, ring, tracking.Tracker(model, backend="kernel"), TURNS)
    value, gradient = jax.jit(size), jax.jit(jax.grad(size, (0, 1)))
    _, forward = first_and_warm(lambda: value(*arguments), repeats=7)
    first, reverse = first_and_warm(lambda: gradient(*arguments), repeats=7)
    peak = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    print_row(model, 1e3 * forward, 1e3 * reverse, reverse / forward, peak / 1e9, first)


def difference_from_xla(ring, model):
    """The largest difference of the two back ends' gradients, over the largest entry, in 512 particles."""
    strengths = {kind: ring.values(kind, attribute) for kind, attribute in MAGNETS.items()}
    ours, plain = (
        jax.jit(
            jax.grad(functools.partial(beam_size, ring, tracking.Tracker(model, backend=name), 10), (0, 1))
        )(strengths, tracking.Particles(**bunch(512)))
        for name in ("kernel", "xla")
    )
    return max(
        jax.tree.leaves(jax.tree.map(lambda a, b: float(abs(a - b).max() / abs(b).max()), ours, plain))
    )


def seeds(ring):
    errors = tracking.Errors(list(MAGNETS), dx=10e-6, dy=10e-6, dpsi=1e-4, dk=1e-3)
    machines = tracking.with_errors(
        ring, 0, errors, tracking.Errors("sbend", dpsi=2e-5, dk=1e-4), count=MACHINES
    )
    scan = functools.partial(
        tracking.dynamic_aperture, machines, AXIS, AXIS, 0, 1000, tracking.Tracker("matrix")
    )
    first, warm = first_and_warm(scan)
    print(scan())
    print_header("Machines with errors", "First call, s", "Later, s")
    print_row(MACHINES, first, warm)


def main(path):
    print_machine()
    ring = tracking.read_madx(path)
    print_header("Model", "Forward, ms", "Gradient, ms", "Ratio", "Peak memory so far, GB", "First call, s")
    for model in ("matrix", "exact"):
        gradients(ring, model)
    seeds(ring)
    print_header("Model", "Difference from XLA's gradient")
    for model in ("matrix", "exact"):
        print_row(model, difference_from_xla(ring, model))


if __name__ == "__main__":
    main(sys.argv[1])
