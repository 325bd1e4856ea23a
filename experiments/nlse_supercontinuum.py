"""The supercontinuum of Dudley, Genty and Coen (2006): 50 fs and 10 kW in 15 cm of photonic crystal fibre.

python experiments/nlse_supercontinuum.py    (writes output/nlse_supercontinuum.png)
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import nlse

BETAS = [
    -11.83e-3,
    8.1038e-5,
    -9.5205e-8,
    2.0737e-10,
    -5.3943e-13,
    1.3486e-15,
    -2.5495e-18,
    3.0524e-21,
    -1.714e-24,
]
FIBRE, LENGTH = nlse.Fibre(BETAS, gamma=0.11, wavelength_nm=835), 0.15
GRID = nlse.Grid([(-6.25, 6.25)], [10240], "periodic")  # the usual 8192 points leave A 10 % off
PULSE = np.sqrt(1e4) / np.cosh(GRID.coordinates[0] / 0.0284)


def main(output=Path("output/nlse_supercontinuum.png")):
    run = nlse.RK4IP()(FIBRE, GRID, PULSE, np.linspace(0, LENGTH, 151))
    nm, spectra = map(np.asarray, run.spectrum())
    bright = nm[spectra[-1] > 1e-2 * spectra[-1].max()]
    delay = GRID.coordinates[0][np.abs(run.final).argmax()]
    print(run)
    print(f"Within 20 dB the spectrum spans {bright[0]:.0f} to {bright[-1]:.0f} nm.")
    print(f"The first soliton lags by {delay:.3f} ps.")
    figure, axes = plt.subplots(1, 3, figsize=(15, 4.6), layout="constrained")
    run.plot(axes[:2])
    run.plot(axes[2], "spectrogram")
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
