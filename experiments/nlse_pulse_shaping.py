"""An input pulse, shaped by gradient so that a fibre of normal dispersion gives a flat spectrum.

python experiments/nlse_pulse_shaping.py    (writes output/nlse_pulse_shaping.png)

The shaper sets the phase and the amplitude of the input's spectrum at 15 frequencies, and keeps the energy.
The target is over twice as wide as the input, so only the fibre's nonlinearity can reach it.
"""

import warnings
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import nlse

FIBRE, LENGTH = nlse.Fibre([0.01, 1e-5], gamma=0.01, wavelength_nm=1550), 1.0
GRID = nlse.Grid([(-3, 3)], [256], "periodic")
(T,) = GRID.coordinates
PULSE = 20 * np.exp(-(T**2) / (2 * 0.2**2))
DETUNING = -np.fft.fftfreq(len(T), GRID.spacing[0])  # THz
PIXELS = np.exp(-(((DETUNING[:, None] - np.linspace(-2.1, 2.1, 15)) / 0.4) ** 2))


def shaped(mask):
    pulse = jnp.fft.ifft(np.fft.fft(PULSE) * jnp.exp(PIXELS @ (mask["gain"] + 1j * mask["phase"])))
    return pulse * jnp.sqrt(nlse.norm(GRID, PULSE) / nlse.norm(GRID, pulse))


def main(output=Path("output/nlse_pulse_shaping.png")):
    solver = nlse.RK4IP(nlse.accurate_dt(nlse.RK4IP(), FIBRE, GRID, PULSE, [LENGTH]))
    thz, before = map(np.asarray, nlse.spectrum(GRID, PULSE, 1550, "THz"))
    target = np.exp(-(((thz - thz[before.argmax()]) / 2.2) ** 6))
    target *= before.sum() / target.sum()

    def spectrum(mask, solver=solver):
        return solver(FIBRE, GRID, shaped(mask), [LENGTH]).spectrum("THz")[1][-1]

    def misfit(mask, solver=solver):
        return ((spectrum(mask, solver) - target) ** 2).sum() / (target**2).sum()

    def loss(mask):
        return misfit(mask) + 1e-5 * (mask["gain"] ** 2 + mask["phase"] ** 2).sum()

    clear = {"gain": np.zeros(15), "phase": np.zeros(15)}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of stopping before the minimum
        best = dp.minimize(loss, clear, bounds={"gain": (-2, 2), "phase": (-3, 3)}, max_steps=60).params
    for name, mask in (("unshaped", clear), ("shaped", best)):
        print(f"{name}: the spectrum is {misfit(mask, nlse.RK4IP()) ** 0.5:.2%} from the target")

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
    right.plot(thz, target, "k--", label="target")
    for name, mask in (("unshaped", clear), ("shaped", best)):
        left.plot(T, nlse.density(shaped(mask)), label=name)
        right.plot(thz, spectrum(mask), label=name)
    left.set(xlabel="delay [ps]", ylabel="input power [W]", xlim=(-1.5, 1.5))
    right.set(xlabel="frequency [THz]", ylabel="output energy [pJ/THz]", xlim=(187, 200))
    right.legend()
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
