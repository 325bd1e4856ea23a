"""Design ALBA's sextupoles for aperture and lifetime by gradient descent, from two families.

python experiments/alba_sextupoles.py alba.madx [JOB ...]    (writes output/alba_sextupoles*)

All focusing sextupoles get one strength and all defocusing ones another, at the design's chromaticity. The
optimiser sees a few such machines with errors, and varies their nine families. Others judge the result.

The jobs "start", "design", "0", "1" and "2" can run side by side; a number is the key of an optimisation.
Then "report" compares their files, and "pyat" tracks the design and the runs in pyAT.
"""

import json
import sys
import time
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

from diffphys import tracking

RUNS = ["0", "1", "2"]
DELTAS, TURNS = [-0.03, 0.0, 0.03], 1000
# What is left after the orbit is corrected.
ERRORS = [
    tracking.Errors("quadrupole", dk=5e-4, dpsi=3e-4),
    tracking.Errors("sextupole", dx=50e-6, dy=50e-6, dk=1e-3),
]
BUNCH = {"bunch_current": 1e-3, "emittance": (4.5e-9, 45e-12), "energy_spread": 1.05e-3, "bunch_length": 5e-3}
SCAN = {"turns": 500, "max_delta": 0.04, "resolution": 5e-4}
SIX = tracking.Tracker(cavities=True, radiation=True)
# ALBA's bucket is ±3.4 %. That of this voltage is ±4.9 %, and shows the limit that the sextupoles set.
HIGH_VOLTAGE, WIDE_SCAN = 6.0, {"max_delta": 0.06, "resolution": 7.5e-4}

SEEN, SEEN_GRID = 5, (np.linspace(-0.035, 0.035, 57), np.linspace(0.0006, 0.0246, 21))
DESCENT = {"steps": 200, "checks": 20}
# The best of many chaotic borders is partly luck, so the judges have other errors, points and places.
UNSEEN, UNSEEN_KEY, GRID = 20, 100, (np.linspace(-0.0445, 0.0445, 90), np.linspace(0.0005, 0.0295, 30))
COARSE, PYAT_PLACES, PYAT_STEPS = slice(1, None, 4), slice(1, 12, 5), 10


def read(path):
    cavity = tracking.RFCavity("rf", volt=3.6, lag=0.5, harmon=448)
    return tracking.read_madx(path).set({"beam->energy": 3.0}).insert(cavity, 0)


def families(ring):
    return sorted({f"{ring.names[i]}->k2" for i in ring.indices("sextupole")})


def collapsed(design):
    """The ring with two strengths, which follow from the design's chromaticity alone."""

    def ring(focusing, defocusing):
        return design.set(
            {name: focusing if name.startswith("sf") else defocusing for name in families(design)}
        )

    target, natural, *powered = (
        np.asarray(tracking.twiss(each).chromaticity) for each in (design, ring(0, 0), ring(1, 0), ring(0, 1))
    )
    return ring(*np.linalg.solve((powered - natural).T, target - natural))


def optimised(design, key):
    machines = tracking.with_errors(collapsed(design), key, *ERRORS, count=SEEN)
    lifetime = BUNCH | SCAN | {"at": design.indices("sextupole")[:30]}  # one quadrant
    result = tracking.optimize_sextupoles(
        machines, *SEEN_GRID, DELTAS, TURNS, lifetime=lifetime, key=key, **DESCENT
    )
    print(result, flush=True)
    return design.set(result.strengths)


def judged(ring):
    machines = tracking.with_errors(ring, UNSEEN_KEY, *ERRORS, count=UNSEEN)
    stronger = jax.vmap(lambda machine: machine.set({"rf->volt": HIGH_VOLTAGE}))(machines)
    aperture = tracking.dynamic_aperture(machines, *GRID, DELTAS, TURNS)
    hours, limits = [], []
    for rings, scan in ((machines, SCAN), (stronger, SCAN | WIDE_SCAN)):
        acceptance = tracking.momentum_aperture(rings, "sextupole", tracker=SIX, **scan)
        hours.append(tracking.touschek_lifetime(rings, aperture=acceptance, **BUNCH).hours)
        limits.append(acceptance.delta[0].tolist())
    return {
        "criteria": np.column_stack([1e6 * aperture.area, *hours]).tolist(),
        "survival": np.mean(np.asarray(aperture.alive), axis=0).tolist(),
        "alive": aperture.alive[0].tolist(),
        "limits": limits,
        "s": acceptance.s[0].tolist(),
        "acceptance": np.median(acceptance.delta, axis=0).tolist(),
        "chromaticity": tracking.twiss(ring).chromaticity.tolist(),
    }


def study(design, job, file):
    began = time.perf_counter()
    ring = design if job == "design" else collapsed(design) if job == "start" else optimised(design, int(job))
    found = {"strengths": {name: float(ring[name]) for name in families(ring)}}
    found["seconds"] = time.perf_counter() - began
    file.write_text(json.dumps(found))
    file.write_text(json.dumps(found | judged(ring)))


def report(results, picture):
    print("| Sextupoles | δ = −3 %, mm² | δ = 0 | δ = +3 % | Lifetime, h | At 6 MV | Machines above design |")
    for job, found in results.items():
        medians = " | ".join(f"{x:.4g}" for x in np.median(found["criteria"], axis=0))
        wins = np.greater(found["criteria"], results["design"]["criteria"]).sum(0)
        print(
            f"| {job} | {medians} | {wins} | {found['seconds']:.0f} s, chromaticity {found['chromaticity']}"
        )
    figure, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
    for colour, (job, found) in enumerate(results.items()):
        for ax, delta, survival in zip(axes.flat, DELTAS, found["survival"], strict=False):
            ax.contour(*(1e3 * axis for axis in GRID), survival, [0.5], colors=f"C{colour}", linewidths=1.2)
            ax.set(
                xlabel="x [mm]",
                ylabel="y [mm]",
                title=f"Survival in half the machines, δ = {100 * delta:g} %",
            )
        axes[1, 1].plot(found["s"], 100 * np.array(found["acceptance"]), f"C{colour}", label=[job, "_"])
    axes[1, 1].set(xlabel="s [m]", ylabel="δ [%]", title="Median momentum aperture at 6 MV")
    axes[1, 1].legend(ncols=3)
    figure.savefig(picture, dpi=110)


def confirm(design, found):
    """pyAT on the first of the judges: survivors on a part of the grid, and some of its momentum aperture."""
    import at

    ring = design.set(found["strengths"])
    machine = tracking.with_errors(ring, jax.random.fold_in(jax.random.key(UNSEEN_KEY), 0), *ERRORS)
    lattice, places = tracking.to_at(machine, exact=True), ring.indices("sextupole")[PYAT_PLACES]
    lattice.set_value_refpts(at.checkattr("NumIntSteps"), "NumIntSteps", PYAT_STEPS)
    delta, y, x = (q[:, COARSE, COARSE] for q in np.meshgrid(DELTAS, *GRID[::-1], indexing="ij"))
    start = np.asfortranarray(np.reshape([x, 0 * x, y, 0 * x, delta, 0 * x], (6, -1)))
    lattice.track(start, nturns=TURNS, refpts=None, in_place=True)
    theirs, ours = np.isfinite(start[0]).reshape(x.shape), np.array(found["alive"])[:, COARSE, COARSE]
    print(f"  survivors: pyAT {theirs.sum((1, 2))}, here {ours.sum((1, 2))}; {np.sum(theirs != ours)} differ")

    lattice.enable_6d()
    rows = np.searchsorted(lattice.get_s_pos(range(len(lattice))), ring.positions[places + 1] - 1e-9)
    for volt, ours in zip((float(ring["rf->volt"]), HIGH_VOLTAGE), found["limits"], strict=True):
        lattice.set_rf_voltage(1e6 * volt)
        options = {"nturns": SCAN["turns"], "refpts": rows, "grid_mode": at.GridMode.RECURSIVE}
        theirs = lattice.get_momentum_acceptance(5e-4, 0.032, **options)[0]
        for code, limits in {"pyAT": np.sort(theirs), "here": np.array(ours)[PYAT_PLACES]}.items():
            print(f"  momentum aperture at {volt} MV in %, {code}: {np.round(100 * limits, 2).tolist()}")


def main(path, *jobs, folder=Path("output")):
    design = read(path)
    folder.mkdir(exist_ok=True)
    files = {job: folder / f"alba_sextupoles_{job}.json" for job in ("start", "design", *RUNS)}
    for job in jobs or (*files, "report", "pyat"):
        if job in files:
            study(design, job, files[job])
            continue
        results = {job: json.loads(file.read_text()) for job, file in files.items()}
        if job == "report":
            report(results, folder / "alba_sextupoles.png")
            continue
        for job in ("design", *RUNS):
            print(job, results[job]["strengths"])
            confirm(design, results[job])


if __name__ == "__main__":
    main(*sys.argv[1:])
