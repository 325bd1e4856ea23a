"""K and the central density of a star, recovered from its noisy metric through the three-dimensional solve.

python experiments/gravity_recovery.py [POINTS]    (writes output/gravity_recovery.png)

The data are the TOV star's own conformal factor and lapse along x, so the grid's error is not shared by them.
Central values alone would fix only the product of K and the density: the radial scale separates the two.
"""

import sys
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import gravity

TRUTH, START, NOISE = {"k": 100.0, "density": 1.28e-3}, {"k": 75.0, "density": 2e-3}, 1e-3


def star(parameters):
    return gravity.TOV()(gravity.Polytrope(parameters["k"], 2.0), parameters["density"])


def main(points=65, output=Path("output/gravity_recovery.png")):
    solver = gravity.CFC(points, 12.0)
    x, middle = solver.coordinates[0].ravel(), points // 2

    def predict(parameters):
        metric = solver(star(parameters))
        return jnp.stack([metric.conformal_factor[:, middle, middle], metric.lapse[:, middle, middle]])

    data = np.random.default_rng(0).normal(star(TRUTH).metric(x, 0, 0)[:2], NOISE)
    fit = dp.fit(predict, START, data, sigma=NOISE).check()
    print(fit)
    for name, value in TRUTH.items():
        print(f"{name}: truth {value:g}, off by {(fit.params[name] - value) / fit.errors[name]:+.2f} errors")

    figure, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    curves = zip(axes, ("conformal factor", "lapse"), data, predict(START), predict(fit.params), strict=True)
    for ax, name, measured, first, fitted in curves:
        ax.plot(x, measured, "k.", label="data")
        ax.plot(x, first, color="0.7", label="start")
        ax.plot(x, fitted, "C1", label="fit")
        ax.set(xlabel="x", ylabel=name)
    axes[0].legend()
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
