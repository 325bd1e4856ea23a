"""10000 static stars under vmap, in float64: python experiments/benchmarks/tov_gpu.py

The error is the largest of any star's mass, radius, deformability and inertia, against four times the steps.
"""

import functools

import jax
import numpy as np
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import gravity

STARS = 10_000


def polytropes(rng):
    gamma, ratio = rng.uniform(1.5, 3.0, STARS), rng.uniform(0.02, 0.6, STARS)  # P/ρ at the centre
    return gravity.Polytrope(ratio / 1e-3 ** (gamma - 1), gamma), np.full(STARS, 1e-3)


def piecewise(rng):
    eos = gravity.PiecewisePolytrope(rng.uniform(34.2, 34.7, STARS), *rng.uniform(2.4, 3.4, (3, STARS)))
    return eos, rng.uniform(7e-4, 3e-3, STARS)


def batched(solver):
    def observe(eos, density):
        star = solver(eos, density)
        return star.mass, star.radius, star.tidal_deformability, star.moment_of_inertia

    return jax.jit(jax.vmap(observe))


def main():
    print_machine()
    print_header("Static stars", "First call, s", "Later, s", "Largest error")
    one = functools.partial(gravity.TOV(), gravity.Polytrope(100, 2), 1.28e-3)
    print_row("one", *first_and_warm(one), float(abs(one().mass / 1.40015973 - 1)))
    solve, finer = batched(gravity.TOV()), batched(gravity.TOV(4 * gravity.TOV().steps))
    for draw in (polytropes, piecewise):
        stars = jax.device_put(draw(np.random.default_rng(0)))
        times = first_and_warm(lambda: solve(*stars))  # noqa: B023
        print_row(
            f"{STARS} {draw.__name__}",
            *times,
            float(np.abs(np.divide(solve(*stars), finer(*stars)) - 1).max()),
        )


if __name__ == "__main__":
    main()
