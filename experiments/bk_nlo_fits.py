"""The KCBK and resummed fits of Beuf et al. (2020) to HERA I, with NLO impact factors, from a far start.

python experiments/bk_nlo_fits.py hera_combined_sigmar.txt [--only 0 2]    (writes output/bk_nlo_fits.png)

The table is that of the authors' code, hejajama/nlobkfitter, and so are the published parameters. At those,
σ0/2 is fitted alone, which checks the evolution and the impact factors together.
"""

import argparse
import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import bk
from diffphys.bk.initial import MILLIBARN

NAMES = "qs0_sq", "c_sq", "gamma", "sigma0_half"
FAR = dict(zip(NAMES, (0.2, 10.0, 1.0, 5.0), strict=True))
# The equation, its coupling and x0; then Qs0² in GeV², n in C² = 0.1 · 50^(n/240), γ, and σ0/2 in 1/GeV².
FITS = [
    ("KCBK", "parent", 0.01, (0.0833, 218, 0.98, 25.0109)),
    ("KCBK", "balitsky", 0.01, (0.0905, 131, 1.21, 22.2806)),
    ("KCBK", "parent", 1.0, (0.0680, 410, 1.21, 47.2349)),
    ("KCBK", "balitsky", 1.0, (0.1114, 131, 1.94, 21.9128)),
    ("resummed", "parent", 0.01, (0.0964, 153, 0.98, 19.6678)),
    ("resummed", "balitsky", 0.01, (0.0950, 70, 1.24, 20.1683)),
    ("resummed", "parent", 1.0, (0.0721, 417, 1.37, 50.5531)),
    ("resummed", "balitsky", 1.0, (0.0530, 97, 1.56, 25.9394)),
]


def read(table):
    return bk.read_hera(table).select(x_max=0.01, q_sq=(0.75, 50.0))


def predictor(data, equation, coupling="parent", x0=0.01, solver=None):
    """The cross-sections as a function of the parameters. The equation is KCBK, resummed or NLO."""
    solver, y_max = solver or bk.Solver(), math.ceil(5 * np.log(x0 * data.q_sq / data.x).max()) / 5

    def predict(p):
        if equation == "KCBK":
            kernel = bk.KinematicalConstraint(
                bk.RunningCoupling(p["c_sq"], coupling, "smooth"), -math.log(x0)
            )
        elif equation == "resummed":
            kernel = bk.RunningCoupling(p["c_sq"], coupling, "smooth", resummed=True, k_sub=0.65)
        else:
            kernel = bk.NLO(p["c_sq"])
        dipole = solver(kernel, bk.MV(p["qs0_sq"], p["gamma"]), y_max, x0=x0)
        return bk.reduced_cross_section(dipole, data, p["sigma0_half"], nlo=kernel)

    return predict


def main(table, only, output=Path("output/bk_nlo_fits.png")):
    data, fits = read(table), [FITS[i] for i in only]
    figure, axes = plt.subplots(1, len(fits), figsize=(6 * len(fits), 8), layout="constrained", squeeze=False)
    print(f"| equation | coupling | x0 | | χ² a point | {' | '.join(NAMES)} |")
    for (equation, coupling, x0, (qs0_sq, n, gamma, area)), ax in zip(fits, axes[0], strict=True):
        predict = predictor(data, equation, coupling, x0)
        published = dict(zip(NAMES, (qs0_sq, 0.1 * 50 ** (n / 240), gamma, area / MILLIBARN), strict=True))
        model, measured = np.asarray(predict(published)) / data.error, data.sigma_r / data.error
        scale = model @ measured / (model @ model)
        cells = " | ".join(f"{published[name]:.4g}" for name in NAMES)
        chi2 = np.mean((scale * model - measured) ** 2)
        cells += f" ({100 * (scale - 1):+.2f} %)"
        print(f"| {equation} | {coupling} | {x0:g} | published | {chi2:.3f} | {cells} |")
        fit = dp.fit(predict, FAR, data.sigma_r, data.error).check()
        cells = " | ".join(f"{fit.params[name]:.4g} ± {fit.errors[name]:.2g}" for name in NAMES)
        print(f"| | | | refitted | {fit.chi2 / len(data):.3f} | {cells} |", flush=True)
        data.plot(ax, prediction=predict(fit.params))
        ax.set_title(f"{equation}, {coupling}, x0 = {x0:g}: χ² = {fit.chi2:.1f}, dof = {fit.dof}")
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=80)
    print(f"Wrote {output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--only", type=int, nargs="+", default=range(len(FITS)), choices=range(len(FITS)))
    main(**vars(parser.parse_args()))
