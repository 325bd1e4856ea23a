"""Static and rotating stars on one CPU core, with no compilation cache.

python experiments/benchmarks/stars_cpu.py
"""

import os

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["DIFFPHYS_OPTIMIZE"] = "1"  # so that the later calls are those of a long scan

import jax
import numpy as np
from measure import as_text, first_and_warm, print_header, print_machine, print_row

from diffphys import gravity

EOS, DENSITY = gravity.Polytrope(100, 2), 1.28e-3


def mass(k):
    return gravity.Rotating()(gravity.Polytrope(k, 2), DENSITY, 0.7).mass


def main():
    print_machine()
    print_header("Case", "First call, s", "Later, s", "Relative error of the mass")
    # The masses are those of independent solvers, good to 1e-9 at rest and 1e-7 in uniform rotation. That of
    # the j-law is RNS's, good to 1e-4, and that of conformal flatness is good to 1e-5.
    flat = gravity.Rotating(theory="conformally_flat")
    compiled = jax.jit(lambda density: gravity.Rotating()(EOS, density, 0.7))
    cases = {
        "static star": (lambda: gravity.TOV()(EOS, DENSITY), 1.40015973),
        "heaviest star": (lambda: gravity.heaviest_star(EOS), 1.637276151),
        "rotating, axis ratio 0.7": (lambda: gravity.Rotating()(EOS, DENSITY, 0.7), 1.62728923),
        "the same, conformally flat": (lambda: flat(EOS, DENSITY, 0.7), 1.62727),
        "in general relativity under jit": (lambda: compiled(DENSITY), 1.62728923),
        "at mass shedding": (lambda: gravity.Rotating()(EOS, DENSITY, mass_shedding=True), 1.69531893),
        "j-law, axis ratio 0.5": (lambda: gravity.Rotating()(EOS, DENSITY, 0.5, 1.0), 2.16684),
        "rotating, at a given rate": (
            lambda: gravity.Rotating()(EOS, DENSITY, omega=0.0245158766),
            1.62728923,
        ),
        "at a given baryon mass and J": (
            lambda: gravity.Rotating()(EOS, baryon_mass=1.7554629, angular_momentum=1.50374997),
            1.62728923,
        ),
    }
    for name, (run, expected) in cases.items():
        print_row(name, *first_and_warm(run), float(abs(run().mass / expected - 1)))
    densities = np.linspace(1e-4, 3e-3, 10_000)
    print_row("10000 static stars", *first_and_warm(lambda: gravity.TOV()(EOS, densities)), "")
    both = jax.jit(jax.value_and_grad(mass))
    times, difference = first_and_warm(lambda: both(100.0)), (mass(100.01) - mass(99.99)) / 0.02
    mismatch = as_text(float(abs(both(100.0)[1] / difference - 1)))
    print_row("rotating, with its gradient", *times, f"gradient {mismatch} from finite differences")


if __name__ == "__main__":
    main()
