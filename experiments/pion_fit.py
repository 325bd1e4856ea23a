"""The NJL parameters fitted to simulated widths and vacuum data, and how each of those depends on them.

python experiments/pion_fit.py    (writes output/pion_fit.png)
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import pion

TRUTH, START = pion.NJL(), pion.NJL(cutoff=650.0, coupling=5.3e-6, quark_mass=5.0)
TEMPERATURES = np.array([100.0, 130.0, 160.0])
NOISE = {"width": 0.02, "pion_mass": 0.005, "decay_constant": 0.005}
SOLVER = pion.Width((12, 8, 8, 8, 5), max_error=None)  # far more accurate than the data


def predict(model):
    vacuum = model.mean_field()
    widths = SOLVER(model, TEMPERATURES).width
    return {"width": widths, "pion_mass": vacuum.pion_mass, "decay_constant": vacuum.decay_constant}


def main():
    rng, exact = np.random.default_rng(0), predict(TRUTH)
    sigma = {name: NOISE[name] * np.asarray(exact[name]) for name in exact}
    data = {name: rng.normal(exact[name], sigma[name]) for name in exact}
    fit = dp.fit(predict, START, data, sigma=sigma, free=["cutoff", "coupling", "quark_mass"])
    print(fit.check())
    true, found, errors = (np.array(jax.tree.leaves(x)) for x in (TRUTH, fit.params, fit.errors))
    print("\n(fitted − true)/error:", np.round((found - true) / errors, 2))
    print(
        f"\nAt the true parameters, with widths at T = {TEMPERATURES} MeV:\n{dp.sensitivity(predict, TRUTH)}"
    )

    ax = plt.subplots(layout="constrained")[1]
    ax.errorbar(TEMPERATURES, data["width"], sigma["width"], fmt="ko", label="simulated")
    for label, model in (("start", START), ("fit", fit.params)):
        ax.semilogy(TEMPERATURES, predict(model)["width"], label=label)
    ax.set(xlabel="temperature (MeV)", ylabel="width (MeV)")
    ax.legend()
    Path("output").mkdir(exist_ok=True)
    ax.figure.savefig("output/pion_fit.png", dpi=130)


if __name__ == "__main__":
    main()
