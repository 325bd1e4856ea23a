"""LOCO on ALBA, with pyAT as the machine: it measures the response matrix and judges the corrected optics.

python experiments/alba_loco.py alba.madx    (needs accelerator-toolbox; writes output/alba_loco.png)
"""

import copy
import sys
import time
from pathlib import Path

import at
import matplotlib.pyplot as plt
import numpy as np

from diffphys import tracking

GRADIENT_ERROR = 2e-3
KICK = 50e-6  # rad
NOISE = 1e-6  # m, on each reading
RUNS = [(0, 1), (1, 1), (2, 2), (3, 2)]  # the seed, and the sides of the kick


def instrumented(path):
    """ALBA with a monitor and a corrector after each sextupole, as a ring and as pyAT reads it."""
    ring = tracking.read_madx(path).insert(
        [tracking.Monitor("bpm"), tracking.Kicker("cor")], after="sextupole"
    )
    elements = []
    for element in at.load_madx(str(path), use="ring", energy=3e9):
        elements.append(copy.deepcopy(element))
        if isinstance(element, at.Sextupole):
            elements += [at.Monitor("bpm"), at.Corrector("cor", 0.0, [0.0, 0.0])]
    return ring, at.Lattice(elements, energy=3e9, periodicity=1).disable_6d(copy=True)


def with_gradients(lattice, changes):
    lattice = lattice.deepcopy()
    for quadrupole, change in zip(lattice.select(at.Quadrupole), changes, strict=True):
        quadrupole.K += change
    return lattice


def measure(machine, sides, rng):
    """The response matrix in m/rad, from noisy readings of the orbit with and without each kick."""
    monitors = machine.get_uint32_index(at.Monitor)

    def read(corrector, plane, kick):
        corrector.KickAngle[plane] = kick
        orbit = machine.find_orbit4(0.0, monitors)[1][:, [0, 2]].T.ravel()
        corrector.KickAngle[plane] = 0.0
        return orbit + rng.normal(0, NOISE, orbit.size)

    low = -KICK if sides == 2 else 0.0
    correctors = list(machine.select(at.Corrector))
    columns = [read(c, plane, KICK) - read(c, plane, low) for plane in (0, 1) for c in correctors]
    return np.transpose(columns) / (KICK - low)


def beta_beat(machine, design):
    """The relative error of both beta functions at the monitors."""
    beta, ideal = (lattice.get_optics(at.Monitor)[2].beta for lattice in (machine, design))
    return beta / ideal - 1


def run(ring, design, seed, sides):
    """The true errors, the fit, its time, and the beat before and after the correction."""
    rng = np.random.default_rng(seed)
    errors = np.array([q.K * rng.normal(0, GRADIENT_ERROR) for q in design.select(at.Quadrupole)])
    machine = with_gradients(design, errors)
    measured = measure(machine, sides, rng)
    start = time.process_time()
    fit = tracking.fit_response(ring, measured)
    seconds = time.process_time() - start
    corrected = with_gradients(machine, -fit.changes)
    return errors, fit, seconds, beta_beat(machine, design), beta_beat(corrected, design)


def compare_times(ring, design):
    """Processor seconds for the whole matrix. Our first call of each kind compiles."""
    methods = {
        "derivative": lambda: np.asarray(tracking.response_matrix(ring)),
        "one-sided": lambda: np.asarray(tracking.response_matrix(ring, kick=KICK, sides=1)),
        "pyAT, two-sided": lambda: measure(design, 2, np.random.default_rng(0)),
    }
    for name in ["derivative", "derivative", "one-sided", "one-sided", "pyAT, two-sided"]:
        start = time.process_time()
        methods[name]()
        print(f"Response matrix, {name}: {time.process_time() - start:.3g} s")


def main(path, output=Path("output/alba_loco.png")):
    ring, design = instrumented(path)
    compare_times(ring, design)
    s = design.get_s_pos(at.Monitor)
    figure, rows = plt.subplots(len(RUNS), 2, figsize=(15, 3 * len(RUNS)), layout="constrained")
    for (seed, sides), (left, right) in zip(RUNS, rows, strict=True):
        errors, fit, seconds, before, after = run(ring, design, seed, sides)
        print(f"\nSeed {seed}, {sides}-sided, fitted in {seconds:.0f} processor seconds\n{fit}")
        for index, plane in enumerate("xy"):
            first, last = (100 * np.sqrt(np.mean(beat[:, index] ** 2)) for beat in (before, after))
            summary = f"{plane}: {first:.2f} % -> {last:.4f} % rms"
            print(f"  beta beat in {summary}, {first / last:.0f} times less")
            right.plot(s, 100 * before[:, index], color=f"C{index}", alpha=0.35)
            right.plot(s, 100 * after[:, index], color=f"C{index}", label=summary)
        right.set(
            xlabel="s [m]", ylabel="beta beat [%]", title=f"Seed {seed}, {sides}-sided: before and after"
        )
        right.legend(loc="upper right")
        fit.plot(left).plot(errors, "x", color="C3", markersize=4, label="true")
        left.legend(loc="upper right")
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=100)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main(sys.argv[1])
