"""The rotating sequences of the standard polytrope, uniform and j-law, beside RNS.

python experiments/gravity_rotation.py    (writes output/gravity_rotation.png)
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import gravity

EOS, DENSITY = gravity.Polytrope(100, 2), 1.28e-3
LABELS = {
    "mass": "M",
    "radius": "equatorial radius",
    "equatorial_omega": "equatorial Ω",
    "angular_momentum": "J",
}

# Computed with RNS (Stergioulas and Friedman 1995) and its j-law version on 151 x 301 points, for each A/r_e:
# the axis ratio, and then the quantities of LABELS.
RNS = {
    None: [
        (0.95, 1.43184, 9.82992, 0.0107449, 0.455627),
        (0.90, 1.46621, 10.1049, 0.0150822, 0.684723),
        (0.85, 1.50349, 10.4171, 0.0182849, 0.892114),
        (0.80, 1.54347, 10.7760, 0.0208352, 1.09603),
        (0.75, 1.58540, 11.1946, 0.0228946, 1.30111),
        (0.70, 1.62748, 11.6926, 0.0245160, 1.50389),
        (0.65, 1.66570, 12.2998, 0.0256863, 1.68861),
        (0.60, 1.69169, 13.0663, 0.0263340, 1.81598),
    ],
    1.0: [
        (0.9, 1.47783, 9.92099, 0.00944285, 0.693614),
        (0.7, 1.71265, 10.7618, 0.0165142, 1.72103),
        (0.5, 2.16684, 11.7050, 0.0219205, 3.69869),
    ],
}


def observe(axis_ratio, j_law):
    """NaN past mass shedding."""
    star = gravity.Rotating(throw=False)(EOS, DENSITY, axis_ratio, j_law)
    return np.array([getattr(star, name) for name in LABELS])


def main():
    figure, axes = plt.subplot_mosaic(
        [["mass", "radius", "uniform"], ["equatorial_omega", "angular_momentum", "j-law"]],
        figsize=(14, 7),
        layout="constrained",
    )
    ratios = 1 - 0.5 * np.linspace(0, 1, 41) ** 1.5
    for (j_law, rows), law, colour in zip(RNS.items(), ("uniform", "j-law"), ("C0", "C1"), strict=True):
        print(
            f"\n{law}: each number, and its difference from RNS\n   q"
            + "".join(f"{x:>22}" for x in LABELS.values())
        )
        for q, *expected in rows:
            pairs = zip(observe(q, j_law), expected, strict=True)
            print(f"{q:.2f}" + "".join(f"{ours:13.6g} {ours / theirs - 1:+8.3%}" for ours, theirs in pairs))
        curves, points = np.array([observe(q, j_law) for q in ratios]), np.array(rows)
        for i, (name, label) in enumerate(LABELS.items()):
            axes[name].plot(ratios, curves[:, i], color=colour, label=law)
            axes[name].plot(points[:, 0], points[:, i + 1], "o", color=colour, label=f"{law}, RNS")
            axes[name].set(xlabel="axis ratio", ylabel=label)
        flattest = gravity.Rotating()(EOS, DENSITY, rows[-1][0], j_law)
        flattest.plot(axes[law]).set_title(f"{law}, axis ratio {rows[-1][0]}")
    axes["mass"].legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/gravity_rotation.png", dpi=130)


if __name__ == "__main__":
    main()
