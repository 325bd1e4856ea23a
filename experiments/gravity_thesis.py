"""The figures of Tantilian (2011): a static star's metric on 65³ nodes, and what multigrid saves.

python experiments/gravity_thesis.py    (writes output/gravity_thesis.png)
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import gravity, multigrid

HALF_WIDTH = 12.0


def convergence(star):
    print("points, errors of the central conformal factor and lapse, ADM and Komar mass, cycles")
    metrics = {points: gravity.CFC(points, HALF_WIDTH)(star) for points in (33, 65, 129)}
    for points, metric in metrics.items():
        phi = metric.central_conformal_factor - star.central_conformal_factor
        lapse = metric.central_lapse - star.central_lapse
        print(f"{points} {phi:.2e} {lapse:.2e} {metric.adm_mass:.6f} {metric.komar_mass:.6f} {metric.cycles}")
    return metrics[65]


def residuals(star, metric, ax):
    """The equation of the conformal factor, with the source of the converged metric."""
    solver = gravity.CFC(65, HALF_WIDTH)
    source = -2 * np.pi * star.sources(*solver.coordinates)[0] / metric.conformal_factor
    for method, label in (("v", "V(2,2) cycles"), ("relaxation", "relaxation alone")):
        poisson = multigrid.Poisson(1e-12, boundary="isolated", method=method)
        history = np.asarray(poisson(source, HALF_WIDTH / 32).history)
        work = 4 * 8 / 7 if method == "v" else 1
        ax.loglog(work * np.arange(1, len(history)), history[1:], "o-" if method == "v" else "-", label=label)
        print(f"{label}: {len(history) - 1} to a residual of 1e-12")
    ax.set(xlabel="work, in sweeps of the finest grid", ylabel="relative residual")
    ax.legend()


def main(output=Path("output/gravity_thesis.png")):
    star = gravity.TOV()(gravity.Polytrope(100.0, 2.0), 1.28e-3)
    metric = convergence(star)
    print(metric)
    figure, axes = plt.subplots(2, 2, figsize=(11, 8.5), layout="constrained")
    for ax, kind in zip(axes.flat, ("conformal_factor", "lapse", "profiles"), strict=False):
        metric.plot(ax, kind)
    x = metric.axis[::2]
    phi, lapse, _ = star.metric(x, 0, 0)
    axes[1, 0].plot(np.tile(x, 2), np.concatenate([phi, lapse]), "k.", label="TOV")
    axes[1, 0].legend()
    residuals(star, metric, axes[1, 1])
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110, bbox_inches="tight")
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
