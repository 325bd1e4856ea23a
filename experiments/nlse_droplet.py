"""A self-bound droplet of dysprosium, and the numbers of atoms below which it is metastable and is lost.

python experiments/nlse_droplet.py [POINTS]    (writes output/nlse_droplet.png)

Each state is the guess for the next. The zero of the energy per atom e is found by Newton's method, in which
e has the slope (μ − e)/N. The end of the branch is found by bisection, since an unbound gas is a failure.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from diffphys import nlse


def main(points=40, output=Path("output/nlse_droplet.png")):
    grid = nlse.Grid([(-3, 3), (-3, 3), (-8, 8)], points, "periodic")
    x, y, z = grid.coordinates

    rows, states = [], [np.exp(-(x**2 + y**2) / 0.18 - z**2 / 12.5) + 0j]

    def solve(atoms):
        gas = nlse.Condensate("164Dy", float(atoms), scattering_length_bohr=80)
        state = nlse.ground_state(gas.equation(grid), grid, guess=states[-1], rtol=1e-6, throw=False)
        if state.ok:
            peak = 1e-15 * gas.density_per_cm3 * nlse.density(state.psi).max()
            rows.append([atoms, gas.energy_hz * state.energy, gas.energy_hz * state.chemical_potential, peak])
            states.append(state.psi)
            print("{:7.1f} {:16.3f} {:22.3f} {:22.3f}".format(*rows[-1]), flush=True)
        return state

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.4), layout="constrained")
    print("Atoms     Energy per atom, Hz   Chemical potential, Hz   Peak density, 1e15/cm3")
    atoms = 5000.0
    for count in range(20):
        state = solve(atoms).check()
        if not count:
            state.plot(left, plane="zx").set(xlabel="z (µm)", ylabel="x (µm)", title="5000 atoms")
        if abs(step := float(atoms * state.energy / (state.energy - state.chemical_potential))) < 1:
            break
        atoms = max(atoms + step, 0.7 * atoms)
    else:
        raise SystemExit("Newton's method has not found the critical number.")
    print(f"The energy is zero at {atoms + step:.0f} atoms.")
    lost = 0.7 * atoms
    while atoms - lost > 15:
        middle = (atoms + lost) / 2
        atoms, lost = (middle, lost) if solve(middle).ok else (atoms, middle)
    print(f"The metastable droplet ends between {lost:.0f} and {atoms:.0f} atoms.")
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
