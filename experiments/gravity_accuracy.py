"""The estimated error of random rotating stars, against their difference from a much finer grid.

python experiments/gravity_accuracy.py [STARS] [SEED]
"""

import collections
import sys

import numpy as np

from diffphys import gravity

NUMBERS = (
    "mass",
    "radius",
    "axis_ratio",
    "omega",
    "kepler_omega",
    "angular_momentum",
    "t_over_w",
    "quadrupole",
)
SLY = gravity.PiecewisePolytrope(34.384, 3.005, 2.988, 2.851)
CRUST = np.geomspace(1e-13, 1, 120)  # of the density at a transition


def spread(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def hybrid(rng):
    density = CRUST * rng.uniform(5e-4, 1.2e-3)
    p, e = np.asarray(SLY.pressure(density)), np.asarray(SLY.energy_density(density))
    core = np.linspace(p[-1], 0.08, 30)
    energies = e[-1] * rng.uniform(1.1, 2.2) + (core - p[-1]) / rng.uniform(0.4, 1)
    return gravity.TabulatedEOS(np.append(p, core), np.append(e, energies))


def self_bound(rng):
    pressures = np.linspace(0, 0.05, 30)
    return gravity.TabulatedEOS(pressures, 7e-4 + pressures / rng.uniform(0.3, 1))


MATTER = {
    "soft polytropes": lambda rng: gravity.Polytrope(100, 1 + 1 / rng.uniform(0.9, 2.5)),
    "stiff polytropes": lambda rng: gravity.Polytrope(100, 1 + 1 / spread(rng, 0.1, 0.9)),
    "piecewise": lambda rng: gravity.PiecewisePolytrope(rng.uniform(34.2, 34.8), *rng.uniform(2.2, 3.8, 3)),
    "phase transition": hybrid,
    "self-bound": self_bound,
}


def spin(rng, eos, centre):
    """Mass shedding, a rate near it, a slow or a fast star, or the j-law."""
    match rng.integers(5):
        case 0:
            return {"mass_shedding": True}
        case 1:
            limit = gravity.Rotating(max_error=0.5)(eos, mass_shedding=True, **centre)
            return {"omega": (1 - spread(rng, 2e-3, 0.3)) * limit.omega}
        case 2:
            return {"axis_ratio": 1 - spread(rng, 1e-9, 1e-2)}
        case 3:
            return {"axis_ratio": rng.uniform(0.66, 0.99)}
    return {"axis_ratio": rng.uniform(0.3, 0.9), "j_law": spread(rng, 0.3, 1.2)}


def main(stars=200, seed=0):
    rng, rows = np.random.default_rng(seed), collections.defaultdict(list)
    for _, name in zip(range(stars), list(MATTER) * stars, strict=False):
        eos, centre = MATTER[name](rng), {"central_log_enthalpy": spread(rng, 0.06, 0.9)}
        given = centre | spin(rng, eos, centre)
        star, fine = (gravity.Rotating(*grid, throw=False)(eos, **given) for grid in [(), (168, 48)])
        differences = [abs(getattr(star, number) / getattr(fine, number) - 1) for number in NUMBERS]
        rows[name].append([np.max(differences), abs(star.isco_radius / fine.isco_radius - 1), star.error])
    print("| Matter | Solved | Median error | Largest | Of the ISCO | Largest error over estimate |")
    print("|---|---|---|---|---|---|")
    for name, found in rows.items():
        error, isco, estimate = np.array([row for row in found if np.isfinite(row[0])]).T
        worst = (
            f"{np.median(error):.0e} | {error.max():.0e} | {isco.max():.0e} | {(error / estimate).max():.2f}"
        )
        print(f"| {name} | {error.size} of {len(found)} | {worst} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
