"""Mass against radius at rest, at 716 Hz and at mass shedding, with the line of collapse, beside RNS.

python experiments/gravity_mass_radius.py    (writes output/gravity_mass_radius.png)

The tables of FPS and SLy come from the folder that DIFFPHYS_DATA names, if it is set.
"""

import os
from pathlib import Path

import matplotlib.pyplot as plt

from diffphys import gravity
from diffphys.gravity import units

TABLES = {"FPS": "eosFPS", "SLy": "LALSimNeutronStarEOS_SLY.dat"}
SHEDDING = {"mass_shedding": True}

# From RNS 1.1d (Stergioulas and Friedman 1995) on 129 x 257 points or more: the central density and the spin,
# then M, R, Ω and J. Its own error in the mass is between 5e-5 and 8e-4.
RNS = {
    "K = 100, Γ = 2": [
        (1.28e-3, {"omega": 0.0}, 1.40016, 9.58521, 0.0, 0.0),
        (1.28e-3, SHEDDING, 1.695428, 13.51532, 0.0264174, 1.834938),
    ],
    "FPS": [(3.8e-3, SHEDDING, 2.115602, 8.214496, 0.06004949, 2.935464)],
    "SLy": [
        (1.4e-3, {"axis_ratio": 0.8664831}, 1.445239, 8.52037, 0.02214779, 0.8002603),
        (3e-3, SHEDDING, 2.417794, 8.905782, 0.05675003, 3.953323),
    ],
}


def compare(name, eos, ax):
    for density, spin, *expected in RNS[name]:
        star = gravity.Rotating()(eos, density, **spin)
        pairs = zip((star.mass, star.radius, star.omega, star.angular_momentum), expected, strict=True)
        cells = (f"{ours:11.6g} {ours / theirs - 1 if theirs else 0:+8.1e}" for ours, theirs in pairs)
        print(f"{name:15}{star.frequency_hz:7.0f}", *cells)
        (point,) = ax.plot(expected[1] / units.KM, expected[0], "k*", markersize=10, fillstyle="none")
    point.set_label("RNS")


def main():
    models = {"K = 100, Γ = 2": gravity.Polytrope(100, 2)}
    if folder := os.environ.get("DIFFPHYS_DATA"):
        models |= {name: gravity.read_eos(Path(folder, "gravity", file)) for name, file in TABLES.items()}
    figure, axes = plt.subplots(
        1, len(models), figsize=(4.6 * len(models), 4.4), layout="constrained", squeeze=False
    )
    print(
        "Each number, and its relative difference from RNS\n" + f"{'Hz':>22}", *(f"{x:>20}" for x in "MRΩJ")
    )
    for ax, (name, eos) in zip(axes[0], models.items(), strict=True):
        curves = {
            "at rest": gravity.mass_radius_curve(eos, 30),
            "716 Hz": gravity.rotating_mass_radius_curve(eos, 14, frequency_hz=716),
            "mass shedding": gravity.rotating_mass_radius_curve(eos, 14),
            "collapse": gravity.collapse_line(eos, 5),
        }
        for label, stars in curves.items():
            stars.plot(ax).lines[-1].set_label(label)
        compare(name, eos, ax)
        ax.set(title=name, xlim=(None, 1.05 * curves["mass shedding"].radius_km.max()), ylim=(0.4, None))
        ax.legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/gravity_mass_radius.png", dpi=130)


if __name__ == "__main__":
    main()
