"""The posterior of a piecewise polytrope, from simulated masses, radii and tidal deformabilities.

python experiments/gravity_eos_posterior.py    (writes output/gravity_eos_posterior.png)

Each star's central density is sampled with the matter, so no mass has to be searched for. The stars barely
reach the densest piece, whose exponent is held.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gravity_eos_fit import TRUTH

import diffphys as dp
from diffphys import gravity

MASSES = np.array([1.2, 1.4, 1.6, 1.8])
SIGMA = np.repeat([[0.02], [0.1], [0.05]], len(MASSES), axis=1)  # mass, radius in km, ln Λ


def predict(p):
    stars = jax.vmap(lambda density: gravity.TOV()(p["eos"], density))(jnp.exp(p["ln_density"]))
    return jnp.stack([stars.mass, stars.radius_km, jnp.log(stars.tidal_deformability)])


def main():
    truth = {"eos": TRUTH, "ln_density": jnp.log(gravity.star_of_mass(TRUTH, MASSES).central_density)}
    data = np.random.default_rng(0).normal(predict(truth), SIGMA)
    matter = ["eos.log_p1", "eos.gamma1", "eos.gamma2"]
    bounds = {"eos.gamma1": (2.0, 4.5), "eos.gamma2": (1.5, 4.5)}
    posterior = dp.sample(
        predict, truth, data, SIGMA, free=[*matter, "ln_density"], bounds=bounds, warmup=200, acceptance=0.9
    )
    print(posterior, "\n\ntruth:", *jax.tree.leaves(TRUTH)[:3])
    Path("output").mkdir(exist_ok=True)
    posterior.plot(names=matter).figure.savefig("output/gravity_eos_posterior.png", dpi=110)


if __name__ == "__main__":
    main()
