"""ALBA's dynamic aperture at seven momenta, as in Canals Codina (2021), in the matrix and exact models.

python experiments/alba_aperture.py alba.madx    (writes output/alba_aperture.png)
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import tracking

AXIS = np.linspace(-0.03, 0.03, 61)
DELTAS = [-0.05, -0.03, -0.01, 0.0, 0.01, 0.03, 0.05]
MODELS = ["matrix", "exact"]


def main(path, output=Path("output/alba_aperture.png")):
    ring = tracking.read_madx(path)
    figure, rows = plt.subplots(
        len(MODELS), len(DELTAS), figsize=(17, 5.6), sharex=True, sharey=True, layout="constrained"
    )
    for model, axes in zip(MODELS, rows, strict=True):
        aperture = tracking.dynamic_aperture(
            ring, AXIS, AXIS, DELTAS, 1000, tracking.Tracker(model), progress=True
        )
        print(f"{model}: {aperture}")
        for ax, delta, alive, area in zip(axes, DELTAS, aperture.alive, aperture.area, strict=True):
            ax.pcolormesh(1e3 * AXIS, 1e3 * AXIS, alive, cmap="Blues", vmin=0, vmax=1.3)
            ax.set(title=f"δ = {100 * delta:g} %: {1e6 * area:.0f} mm²", aspect="equal")
        axes[0].set_ylabel(f"{model} model\ny [mm]")
    figure.supxlabel("x [mm]")
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main(sys.argv[1])
