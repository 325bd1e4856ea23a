"""Optimal transport of a condensate in a harmonic and in a quartic trap.

python experiments/nlse_transport.py    (writes output/nlse_transport.png)

The loss is the excess energy. The infidelity would be a poor one: it starts so near 1 that it has no slope.
"""

from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import nlse

GRID = nlse.Grid([(-14, 14)], [192], "periodic")
BETA, DISTANCE, DURATION, MODES = 20.0, 4.0, 3.0, 8


def centre(t, c):
    return DISTANCE * (t / DURATION - 0.5) + c @ jnp.sin(np.arange(1, MODES + 1) * np.pi * t / DURATION)


def trap(position, quartic):
    def potential(t, x):
        return (x - position(t)) ** 2 / 2 + quartic * (x - position(t)) ** 4

    return nlse.Equation(0.5, -BETA, potential)


def optimise(quartic):
    """The best path's coefficients, and functions of any: its run, and its excess energy and infidelity."""
    first, last = (trap(lambda t, end=end: end * DISTANCE / 2, quartic) for end in (-1, 1))
    start, target = nlse.ground_state(first, GRID), nlse.ground_state(last, GRID)

    def carry(c, times=(DURATION,)):
        return nlse.SplitStep(DURATION / 600)(trap(lambda t: centre(t, c), quartic), GRID, start.psi, times)

    def score(c):
        psi = carry(c).final
        overlap = nlse.integrate(GRID, target.psi.conj() * psi)
        return nlse.energy(last, GRID, psi) - target.energy, 1 - nlse.density(overlap)

    best = dp.minimize(lambda p: score(p["c"])[0], {"c": np.zeros(MODES)}, bounds={"c": (-2, 2)})
    return best.params["c"], carry, score


def main(output=Path("output/nlse_transport.png")):
    figure, rows = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
    times = np.linspace(0, DURATION, 61)
    for quartic, axes in zip((0.0, 0.02), rows, strict=True):
        best, carry, score = optimise(quartic)
        for ax, name, c in zip(axes, ("straight", "optimal"), (np.zeros(MODES), best), strict=True):
            excess, infidelity = score(c)
            print(f"quartic {quartic}, {name} path: excess energy {excess:.5g}, infidelity {infidelity:.4g}")
            carry(c, times).plot(ax).plot([centre(t, c) for t in times], times, "w")
            ax.set(xlim=(-9, 9), title=f"quartic {quartic}, {name} path: infidelity {infidelity:.2g}")
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
