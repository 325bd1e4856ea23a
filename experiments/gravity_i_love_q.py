"""The moment of inertia, the Love number and the quadrupole of slow stars hardly depend on their matter.

python experiments/gravity_i_love_q.py    (writes output/gravity_i_love_q.png)

Λ is the static star's, and I and Q are those of the same centre at 1 Hz. The lines are the fits of Yagi
and Yunes (2013), which hold to about 1 %. At 716 Hz, and at mass shedding, Q falls below its line.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import gravity

PRESSURES = np.linspace(0, 1500, 30) * gravity.units.MEV_PER_FM3
MODELS = {
    "SLy": gravity.PiecewisePolytrope(34.384, 3.005, 2.988, 2.851),
    "APR4": gravity.PiecewisePolytrope(34.269, 2.830, 3.445, 3.348),
    "H4": gravity.PiecewisePolytrope(34.669, 2.909, 2.246, 2.144),
    "quarks": gravity.TabulatedEOS(PRESSURES, 3 * PRESSURES + 240 * gravity.units.MEV_PER_FM3),
}
# Logarithms, as polynomials of ln Λ
FITS = {
    "I/M³": np.polynomial.Polynomial([1.47, 0.0817, 0.0149, 2.87e-4, -3.64e-5]),
    "−QM/J²": np.polynomial.Polynomial([0.194, 0.0936, 0.0474, -4.21e-3, 1.23e-4]),
}


def reduced(eos, densities, **spin):
    stars = gravity.rotating_sequence(eos, central_density=densities, throw=False, **spin)
    return stars.moment_of_inertia / stars.mass**3, stars.reduced_quadrupole


def main():
    figure, axes = plt.subplots(
        2, 2, figsize=(10, 6), sharex=True, height_ratios=[2, 1], layout="constrained"
    )
    print("The largest difference from the fits, from 1 M☉ to nearly the largest mass")
    for colour, (name, eos) in enumerate(MODELS.items()):
        static = gravity.star_of_mass(eos, np.linspace(1, 0.99 * float(gravity.heaviest_star(eos).mass), 10))
        love, values = static.tidal_deformability, reduced(eos, static.central_density, frequency_hz=1.0)
        for (above, below), (label, fit), value in zip(axes.T, FITS.items(), values, strict=True):
            difference = value / np.exp(fit(np.log(love))) - 1
            print(f"{name:8}{label:8}{np.abs(difference).max():7.2%}")
            above.loglog(love, value, "o", color=f"C{colour}", markersize=4, label=name)
            below.plot(love, 100 * difference, ".-", color=f"C{colour}")
        if name == "SLy":
            for spin, style in [({"frequency_hz": 716}, "--"), ({"mass_shedding": True}, ":")]:
                label = "SLy, 716 Hz" if style == "--" else "SLy, mass shedding"
                axes[0, 1].plot(
                    love, reduced(eos, static.central_density, **spin)[1], f"C0{style}", label=label
                )
    love = np.geomspace(3, 6000)
    for (above, below), (label, fit) in zip(axes.T, FITS.items(), strict=True):
        above.plot(love, np.exp(fit(np.log(love))), "k", linewidth=0.8, label="Yagi and Yunes")
        above.set(ylabel=label)
        below.set(xlabel="Λ at rest", ylabel="difference from the fit (%)")
    axes[0, 1].legend()
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/gravity_i_love_q.png", dpi=130)


if __name__ == "__main__":
    main()
