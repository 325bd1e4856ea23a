"""β₂, β₃ and γ of a fibre, with their errors, from one noisy output spectrum.

python experiments/nlse_fibre_fit.py    (writes output/nlse_fibre_fit.png)

The data come from twice the points and a tighter tolerance than the fit's model. The input pulse is known.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import nlse

TRUTH, LENGTH, POINTS = np.array([-0.0118, 8.1e-5, 0.11]), 0.1, 384
NAMES = "beta2 [ps^2/m]", "beta3 [ps^3/m]", "gamma [1/(W m)]"


def problem(factors, points=POINTS):
    beta2, beta3, gamma = TRUTH * factors
    grid = nlse.Grid([(-0.75, 0.75)], [points], "periodic")
    return nlse.Fibre([beta2, beta3], gamma, 835), grid, 14 / np.cosh(grid.coordinates[0] / 0.05), [LENGTH]


def main(output=Path("output/nlse_fibre_fit.png")):
    middle = slice(POINTS // 2, -POINTS // 2)
    nm, clean = nlse.RK4IP(rtol=1e-6)(*problem(1.0, 2 * POINTS)).spectrum()
    nm, clean = nm[middle], clean[-1, middle]
    sigma = 0.01 * float(clean.max())
    data = np.random.default_rng(0).normal(clean, sigma)

    start = np.array([1.15, 0.6, 0.9])
    solver = nlse.RK4IP(nlse.accurate_dt(nlse.RK4IP(), *problem(start)) / 2)

    def predict(factors):
        return solver(*problem(factors)).spectrum()[1][-1]

    fit = dp.fit(predict, start, data, sigma=sigma).check()
    for name, truth, value, error in zip(NAMES, TRUTH, fit.params, fit.errors, strict=True):
        found = f"{truth * value:.5g} +- {abs(truth) * error:.2g}"
        print(f"{name}: {found}, which is {(value - 1) / error:+.1f} sigma from {truth:g}")
    print(f"chi2 {fit.chi2:.1f} for {fit.dof} degrees of freedom")

    figure, ax = plt.subplots(layout="constrained")
    ax.errorbar(nm, data, sigma, fmt=".", label="data")
    ax.plot(nm, predict(start), ":", label="start")
    ax.plot(nm, predict(fit.params), label="fit")
    ax.set(xlabel="wavelength [nm]", ylabel="energy [pJ/nm]", xlim=(780, 890))
    ax.legend()
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
