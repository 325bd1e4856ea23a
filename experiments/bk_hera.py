"""The three fits of Lappi and Mäntysaari (2013), from a far start, to HERA I and to HERA I+II.

python experiments/bk_hera.py FOLDER    (with the H1 and ZEUS tables; writes output/bk_hera.png)
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import bk

NAMES = "qs0_sq", "gamma", "ec", "c_sq", "sigma0_half"
FAR = dict(zip(NAMES, (0.2, 1.0, 1.0, 2.0, 10.0), strict=True))
# What each model fits beside qs0_sq, c_sq and sigma0_half, and its parameters for HERA I.
MODELS = {
    "MV": ([], (0.104, 1.0, 1.0, 14.5, 18.81)),
    "MVγ": (["gamma"], (0.1586, 1.129, 1.0, 7.05, 16.35)),
    "MVe": (["ec"], (0.060, 1.0, 18.9, 7.2, 16.36)),
}


def predictor(data):
    def predict(p):
        dipole = bk.Solver()(bk.RunningCoupling(p["c_sq"]), bk.MV(p["qs0_sq"], p["gamma"], p["ec"]), 10.0)
        return bk.reduced_cross_section(dipole, data, p["sigma0_half"])

    return predict


def main(folder, output=Path("output/bk_hera.png")):
    first = bk.read_hera(folder / "d09-158.nce+p.txt").select(x_max=0.01, q_sq=(0.0, 50.0))
    paths = [folder / f"HERA1+2_NCep_{energy}.dat" for energy in (920, 820, 575, 460)]
    second = bk.read_hera(*paths).select(x_max=0.01, q_sq=(2.0, 50.0))
    sets = {"HERA I": (first, np.diag(first.error**2)), "HERA I+II": (second, second.covariance)}
    figure, rows = plt.subplots(2, 3, figsize=(18, 16), layout="constrained")
    print(f"| data | model | χ² at the published point | χ² refitted | {' | '.join(NAMES)} |")
    for (label, (data, covariance)), axes in zip(sets.items(), rows, strict=True):
        predict = predictor(data)
        for (model, (extra, published)), ax in zip(MODELS.items(), axes, strict=True):
            residuals = predict(dict(zip(NAMES, published, strict=True))) - data.sigma_r
            free = ["qs0_sq", *extra, "c_sq", "sigma0_half"]
            fit = dp.fit(predict, FAR, data.sigma_r, covariance=covariance, free=free).check()
            values = " | ".join(
                f"{fit.params[n]:.4g} ± {fit.errors[n]:.2g}" if n in free else "1" for n in NAMES
            )
            chi2 = residuals @ np.linalg.solve(covariance, residuals)
            print(f"| {label} | {model} | {chi2:.1f} | {fit.chi2:.1f} | {values} |", flush=True)
            data.plot(ax, prediction=predict(fit.params))
            ax.set_title(f"{label}, {model}: χ² = {fit.chi2:.1f}, dof = {fit.dof}")
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=100)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
