"""The pion's width and spectral function against temperature, and their convergence in the number of points.

python experiments/pion_widths.py    (writes output/pion_widths.png)
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from diffphys import pion

MODEL, TEMPERATURES, POINTS = pion.NJL(), np.arange(40.0, 191.0, 10.0), (4, 6, 8, 12)


def convergence(ax):
    """R at two temperatures, each at about its own width."""
    cases = np.array([80.0, 160.0]), np.array([1.25, 50.0])
    finest = pion.Width((32, 16, 16, 16, 12)).rates(MODEL, *cases).net
    found = [pion.Width((2 * n, n, n, n, n), max_error=None).rates(MODEL, *cases) for n in POINTS]
    true, estimated = np.abs([r.net / finest - 1 for r in found]), np.array([r.error for r in found])
    for i, temperature in enumerate(cases[0]):
        print(
            f"T = {temperature:g}: errors",
            *(f"{e:.0e} (estimate {s:.0e})" for e, s in zip(true[:, i], estimated[:, i], strict=True)),
        )
        ax.semilogy(POINTS, true[:, i], f"C{i}o-", label=f"T = {temperature:g} MeV")
        ax.semilogy(POINTS, estimated[:, i], f"C{i}--", label="its estimate")
    ax.set(xlabel="points in a panel (twice as many in s)", ylabel="relative error of R")
    ax.legend()


def main():
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(15, 4.5), layout="constrained")
    states = pion.Width()(MODEL, TEMPERATURES)
    print("    T   pion mass       width      narrow")
    for row in zip(TEMPERATURES, states.mean_field.pion_mass, states.width, states.narrow_width, strict=True):
        print("{:5g}{:12.6g}{:12.6g}{:12.6g}".format(*row))
    states.plot(left)
    for i in np.searchsorted(TEMPERATURES, [100, 140, 160, 180]):
        jax.tree.map(lambda leaf, i=i: leaf[i], states).plot(middle)
    convergence(right)
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/pion_widths.png", dpi=130)


if __name__ == "__main__":
    main()
