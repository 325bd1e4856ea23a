"""A self-bound droplet of dysprosium, and the number of atoms below which it has no negative energy.

python experiments/nlse_droplet.py [POINTS]    (writes output/nlse_droplet.png)

Each state is the guess for the next, since the gas that fills the box is a minimum too. The number of atoms
follows Newton's method, in which the energy per atom e has the slope (μ − e)/N.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import nlse


def main(points=40, output=Path("output/nlse_droplet.png")):
    grid = nlse.Grid([(-3, 3), (-3, 3), (-8, 8)], points, "periodic")
    x, y, z = grid.coordinates

    atoms, guess, rows = 5000.0, np.exp(-(x**2 + y**2) / 0.18 - z**2 / 12.5) + 0j, []
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
    print("Atoms     Energy per atom, Hz   Chemical potential, Hz   Peak density, 1e15/cm3")
    for _ in range(20):
        gas = nlse.Condensate("164Dy", atoms, scattering_length_bohr=80)
        state = nlse.ground_state(gas.equation(grid), grid, guess=guess, rtol=1e-6)
        energy, guess = state.energy, state.psi
        density = 1e-15 * gas.density_per_cm3 * nlse.density(guess)
        rows.append([atoms, gas.energy_hz * energy, gas.energy_hz * state.chemical_potential, density.max()])
        print("{:7.1f} {:16.3f} {:22.3f} {:22.3f}".format(*rows[-1]), flush=True)
        if abs(step := float(atoms * energy / (energy - state.chemical_potential))) < 1:
            break
        left.plot(z.ravel(), density[points // 2, points // 2], label=f"{atoms:.0f} atoms")
        atoms = max(atoms + step, 0.7 * atoms)
    else:
        raise SystemExit("Newton's method has not found the critical number.")
    print(f"The energy is zero at {atoms + step:.0f} atoms.")
    left.set(xlabel="z (µm)", ylabel=r"density ($10^{15}$ cm$^{-3}$)")
    left.legend()
    numbers, energies, potentials, _ = np.array(sorted(rows)).T
    right.plot(numbers, energies, "o-", label="energy per atom")
    right.plot(numbers, potentials, "s-", label="chemical potential")
    right.axhline(0, color="grey")
    right.set(xlabel="atoms", ylabel="Hz")
    right.legend()
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
