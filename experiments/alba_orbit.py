"""Orbit correction of many misaligned ALBAs at once, with a monitor and a corrector at each sextupole.

python experiments/alba_orbit.py alba.madx    (writes output/alba_orbit.png)
"""

import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from diffphys import tracking

MACHINES = 20
COUNTS = [10, 20, 40, 60, 80, 100, 120]  # singular values in each plane
SHOWN = 80
ERRORS = [
    tracking.Errors("quadrupole", dx=50e-6, dy=50e-6, dpsi=1e-4),
    tracking.Errors("sextupole", dx=50e-6, dy=50e-6),
    tracking.Errors("sbend", dx=50e-6, dy=50e-6, dpsi=1e-4, dk=2e-4),
    tracking.Errors("bpm", dx=20e-6, dy=20e-6),
]


@jax.jit
def correct(machines, count):
    return jax.vmap(lambda ring: tracking.correct_orbit(ring, singular_values=count, fixed="path_length"))(
        machines
    )


def median_rms(values):
    """In each plane, in µm or µrad, over the machines that have an orbit."""
    return 1e6 * np.nanmedian(np.sqrt(np.mean(np.reshape(values, (MACHINES, 2, -1)) ** 2, axis=2)), axis=0)


def main(path, output=Path("output/alba_orbit.png")):
    ring = tracking.read_madx(path).insert(
        [tracking.Monitor("bpm"), tracking.Kicker("cor")], after="sextupole"
    )
    machines = tracking.with_errors(ring, jax.random.key(0), *ERRORS, count=MACHINES)
    results = {count: correct(machines, count) for count in COUNTS}
    before = np.asarray(results[SHOWN].before)
    stored = np.flatnonzero(np.isfinite(before).all(axis=1))
    print(
        f"Uncorrected, {len(stored)} of {MACHINES} have a stable orbit: {median_rms(before).round()} µm rms"
    )
    orbits = np.array([median_rms(np.asarray(result.after)) for result in results.values()])
    kicks = np.array([median_rms(np.asarray(result.kicks)) for result in results.values()])
    for (count, result), orbit, kick in zip(results.items(), orbits, kicks, strict=True):
        print(f"{count:4} values: {result.ok.sum()} corrected to {orbit.round(1)} µm by {kick.round(1)} µrad")

    figure, (top, bottom) = plt.subplots(2, 1, figsize=(11, 8), layout="constrained")
    jax.tree.map(lambda leaf: leaf[stored[0]], results[SHOWN]).plot(top)
    top.set_title(f"One machine, with {SHOWN} singular values in each plane")
    for index, plane in enumerate("xy"):
        bottom.plot(kicks[:, index], orbits[:, index], "o-", label=plane)
        for count, kick, orbit in zip(COUNTS, kicks[:, index], orbits[:, index], strict=True):
            bottom.annotate(f" {count}", (kick, orbit), color=f"C{index}", va="bottom")
    bottom.set(xlabel="rms kick [µrad]", ylabel="rms reading [µm]")
    bottom.set_title(f"Median of {MACHINES} machines, by the number of singular values")
    bottom.legend()
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=100)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main(sys.argv[1])
