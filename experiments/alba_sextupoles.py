"""Recover ALBA's dynamic aperture by gradient descent, from two families of sextupoles.

python experiments/alba_sextupoles.py alba.madx [exact|matrix]    (writes output/alba_sextupoles_exact.png)

All focusing sextupoles get one strength and all defocusing ones another, at the design's chromaticity. The
optimiser sees that ring only, and varies its nine families.
"""

import sys
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import tracking

AXIS = np.linspace(-0.03, 0.03, 61)
DELTAS = [-0.03, 0.0, 0.03]
TURNS = 1000


def collapsed(design, tracker):
    """The ring with two strengths, which follow from the design's chromaticity alone."""
    families = sorted({design.names[i] for i in design.indices("sextupole")})

    def ring(focusing, defocusing):
        return design.set(
            {f"{name}->k2": focusing if name.startswith("sf") else defocusing for name in families}
        )

    target, natural, *powered = (
        np.asarray(tracking.twiss(each, tracker).chromaticity)
        for each in (design, ring(0, 0), ring(1, 0), ring(0, 1))
    )
    return ring(*np.linalg.solve((powered - natural).T, target - natural))


def compare(rings, tracker, title, x, y):
    apertures = {
        label: tracking.dynamic_aperture(ring, x, y, DELTAS, TURNS, tracker) for label, ring in rings.items()
    }
    print(f"\n{title}: survivors at δ = -3, 0 and +3 %")
    for label, aperture in apertures.items():
        alive = np.asarray(aperture.alive)
        share = 100 * alive.sum() / apertures["design"].alive.sum()
        edge = alive.sum() - alive[:, 1:-1, 1:-1].sum()
        print(f"  {label:<7}{alive.sum((1, 2))}  sum {alive.sum():5d}  {share:5.1f} %  on the edge: {edge}")
    return apertures


def main(path, model="exact", folder=Path("output")):
    began = time.perf_counter()
    design, tracker = tracking.read_madx(path), tracking.Tracker(model)
    start = collapsed(design, tracker)
    result = tracking.optimize_sextupoles(start, AXIS, AXIS, DELTAS, TURNS, tracker, progress=True)
    print(f"{result}\n{model}: {time.perf_counter() - began:.0f} s, with reading and compilation")
    print("design strengths:", {name: round(float(design[name]), 2) for name in result.names})
    print("design chromaticity:", tracking.twiss(design, tracker).chromaticity)

    rings = {"start": start, "result": result.ring, "design": design}
    apertures = compare(rings, tracker, "The optimiser's grid", AXIS, AXIS)
    # The best of many chaotic borders is partly luck, and the aperture may pass the grid: judge it afresh.
    compare(rings, tracker, "Other points, to ±45 mm", np.linspace(-0.0445, 0.0445, 90), AXIS[1:] - 0.0005)

    figure, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
    for index, (ax, delta) in enumerate(zip(axes.flat, DELTAS, strict=False)):
        for (label, aperture), colour in zip(apertures.items(), ("0.6", "tab:red", "tab:blue"), strict=True):
            ax.contour(1e3 * AXIS, 1e3 * AXIS, aperture.alive[index], [0.5], colors=colour, linewidths=1.2)
            ax.plot([], [], color=colour, label=f"{label}: {1e6 * aperture.area[index]:.0f} mm²")
        ax.set(xlabel="x [mm]", ylabel="y [mm]", ylim=(0, 25), title=f"δ = {100 * delta:g} %, {model} model")
        ax.legend()
    progress = result.plot(axes[1, 1])
    progress.axhline(1e6 * apertures["design"].area.sum(), color="tab:blue", linestyle="--", label="design")
    progress.legend(ncols=3, loc="lower right")
    folder.mkdir(exist_ok=True)
    figure.savefig(output := folder / f"alba_sextupoles_{model}.png", dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main(*sys.argv[1:3])
