"""A piecewise polytrope fitted to simulated radii, tidal deformabilities and a maximum mass, with errors.

python experiments/gravity_eos_fit.py    (writes output/gravity_eos_fit.png)

The masses of the stars are uncertain too, and so are fitted with the matter.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import gravity

TRUTH = gravity.PiecewisePolytrope(34.384, 3.005, 2.988, 2.851)  # SLy
MASSES = np.linspace(1.1, 1.95, 8)
SIGMA = {"mass": 0.01, "radius_km": 0.1, "log_deformability": 0.05, "maximum_mass": 0.02}


def predict(p):
    stars = gravity.star_of_mass(p["eos"], p["masses"])
    return {
        "mass": stars.mass,
        "radius_km": stars.radius_km,
        "log_deformability": jnp.log(stars.tidal_deformability),
        "maximum_mass": gravity.heaviest_star(p["eos"]).mass,
    }


def main():
    rng, exact = np.random.default_rng(0), predict({"eos": TRUTH, "masses": MASSES})
    data = {name: rng.normal(exact[name], SIGMA[name]) for name in exact}
    start = {"eos": gravity.PiecewisePolytrope(34.6, 3.3, 2.7, 2.5), "masses": data["mass"]}
    fit = dp.fit(predict, start, data, sigma={name: np.full_like(data[name], SIGMA[name]) for name in data})
    print(fit.check())
    true, found, errors = (
        np.array(jax.tree.leaves(x)) for x in (TRUTH, fit.params["eos"], fit.errors["eos"])
    )
    print("\n(fitted − true)/error:", np.round((found - true) / errors, 2))

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    draws = rng.multivariate_normal(found, fit.covariance[:4, :4], 30)
    styles = [{"color": "C0", "alpha": 0.15}] * 30 + [
        {"color": "C0", "label": "fit"},
        {"color": "k", "label": "truth"},
    ]
    for parameters, style in zip([*draws, found, true], styles, strict=True):
        curve = gravity.mass_radius_curve(gravity.PiecewisePolytrope(*parameters))
        left.plot(curve.radius_km, curve.mass, **style)
        right.plot(curve.mass, np.log(curve.tidal_deformability), **style)
    bars = {"fmt": "o", "color": "C1", "markersize": 3}
    left.errorbar(data["radius_km"], data["mass"], SIGMA["mass"], SIGMA["radius_km"], **bars)
    right.errorbar(data["mass"], data["log_deformability"], SIGMA["log_deformability"], SIGMA["mass"], **bars)
    left.set(xlabel="radius (km)", ylabel=r"mass ($M_\odot$)", xlim=(9.5, 13), ylim=(0.8, 2.15))
    right.set(xlabel=r"mass ($M_\odot$)", ylabel="ln Λ", xlim=(0.8, 2.15), ylim=(0, 9.5))
    left.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/gravity_eos_fit.png", dpi=130)


if __name__ == "__main__":
    main()
