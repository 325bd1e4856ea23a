"""Design ALBA's sextupoles for aperture and lifetime, from two families.

python experiments/alba_sextupoles.py alba.madx [STAGE ...] [--size full|small|tiny] [--seconds 555]

All focusing sextupoles get one strength and all defocusing ones another, at the design's chromaticity. The
optimiser sees such machines with errors, and varies their nine families. Its targets are the apertures and
the lifetime of the design on those machines; it makes no other use of the design's strengths. Other machines
judge the result.

The stages are "search", "judge", "pyat" and "report", and the default is all four. The jobs of a stage run
side by side, and write into output/alba_sextupoles_SIZE/. No search starts a generation after `seconds`.
"full" needs a GPU, "small" is for the apertures alone on a CPU, and "tiny" only tries the script.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np

from diffphys import tracking

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the jobs share one GPU

RUNS = ["0", "1", "2"]
STUDIES = ["start", "design", *RUNS]
JOBS = {"search": RUNS, "judge": STUDIES, "pyat": STUDIES[1:]}
DELTAS = [-0.03, 0.0, 0.03]
# What is left after the orbit is corrected.
ERRORS = [
    tracking.Errors("quadrupole", dk=5e-4, dpsi=3e-4),
    tracking.Errors("sextupole", dx=50e-6, dy=50e-6, dk=1e-3),
]
BUNCH = {"bunch_current": 1e-3, "emittance": (4.5e-9, 45e-12), "energy_spread": 1.05e-3, "bunch_length": 5e-3}
# In MV. ALBA's bucket is ±3.4 %. That of the second is ±4.9 %, and shows the limit that the sextupoles set.
VOLTAGES = 3.6, 6.0
COARSE, PYAT_PLACES, PYAT_STEPS = slice(1, None, 4), 3, 10


class Trial(NamedTuple):
    """Machines, and how they are tracked. `scans` are of the momentum aperture, at each voltage."""

    machines: int
    grid: tuple[np.ndarray, np.ndarray]
    scans: tuple[dict, ...] = ()
    places: int | None = None


class Size(NamedTuple):
    """The best of many chaotic borders is partly luck, so the judges have other errors, points and places."""

    model: str
    turns: int
    effort: dict
    seen: Trial
    judges: Trial
    judges_key: int


def grid(x, columns, y, rows):
    return np.linspace(-x, x, columns), (np.arange(rows) + 0.5) * y / rows


def scan(turns, max_delta, resolution):
    return {"turns": turns, "max_delta": max_delta, "resolution": resolution}


# Where the bucket sets the lifetime, settings differ by a per cent. That takes a fine scan in δ.
SIZES = {
    "full": Size(
        "exact",
        1000,
        {"steps": 150, "checks": 9, "generations": 88, "population": 24},
        Trial(24, grid(0.035, 57, 0.0252, 21), (scan(300, 0.037, 1e-4),), 13),
        Trial(20, grid(0.0445, 90, 0.03, 30), (scan(500, 0.037, 1e-4), scan(500, 0.06, 7.5e-4))),
        100,
    ),
    "small": Size(
        "matrix",
        100,
        {"steps": 100, "checks": 4, "generations": 24, "population": 24, "particles": 128},
        Trial(8, grid(0.035, 21, 0.024, 8)),
        Trial(20, grid(0.039, 40, 0.03, 15)),
        200,
    ),
    "tiny": Size(
        "matrix",
        10,
        {"steps": 2, "checks": 1, "generations": 2, "population": 4, "particles": 16},
        Trial(2, grid(0.02, 7, 0.012, 3), (scan(10, 0.06, 0.01),), 2),
        Trial(2, grid(0.02, 7, 0.012, 3), (scan(10, 0.06, 0.01),) * 2, 2),
        300,
    ),
}


def read(path):
    cavity = tracking.RFCavity("rf", volt=VOLTAGES[0], lag=0.5, harmon=448)
    return tracking.read_madx(path).set({"beam->energy": 3.0}).insert(cavity, 0)


def families(ring):
    return sorted({f"{ring.names[i]}->k2" for i in ring.indices("sextupole")})


def collapsed(design, tracker):
    """The ring with two strengths, which follow from the design's chromaticity alone."""

    def ring(focusing, defocusing):
        return design.set(
            {name: focusing if name.startswith("sf") else defocusing for name in families(design)}
        )

    target, natural, *powered = (
        np.asarray(tracking.twiss(each, tracker).chromaticity)
        for each in (design, ring(0, 0), ring(1, 0), ring(0, 1))
    )
    return ring(*np.linalg.solve((powered - natural).T, target - natural))


def places(ring, count):
    """All sextupoles, or so many that each stands for an equal share of the Touschek losses."""
    indices = ring.indices("sextupole")
    if count is None:
        return indices
    losses = np.cumsum(
        np.sum(np.asarray(tracking.touschek_lifetime(ring, aperture=0.034, **BUNCH).shares), 1)
    )
    ends = np.asarray(ring.positions)
    wanted = np.interp((np.arange(count) + 0.5) / count * losses[-1], losses, ends[1:])
    return indices[np.abs(ends[indices + 1] - wanted[:, None]).argmin(1)]


def optimised(design, key, size, until):
    began, tracker, seen = time.time(), tracking.Tracker(size.model), size.seen
    start = collapsed(design, tracker)
    machines, rivals = (tracking.with_errors(r, key, *ERRORS, count=seen.machines) for r in (start, design))
    result = tracking.optimize_sextupoles(
        *(machines, *seen.grid, DELTAS, size.turns, tracker),
        lifetime=BUNCH | seen.scans[0] | {"at": places(start, seen.places)} if seen.scans else None,
        reference=rivals,
        max_seconds=max(1.0, until - time.time()),
        key=key,
        **size.effort,
    )
    hours = [] if result.lifetimes is None else [result.lifetimes / 3600]
    checks = np.column_stack([result.steps, 1e6 * result.areas, *hours])
    print(f"Run {key}. {result}\nIts checks:\n{np.array2string(checks, precision=2, suppress_small=True)}")
    effort = {"seconds": time.time() - began, "generations": int(result.generations)}
    return effort | {"strengths": result.strengths, "checks": checks.tolist()}


def judged(ring, size):
    tracker, judges = tracking.Tracker(size.model), size.judges
    machines = tracking.with_errors(ring, size.judges_key, *ERRORS, count=judges.machines)
    aperture = tracking.dynamic_aperture(machines, *judges.grid, DELTAS, size.turns, tracker)
    criteria, limits, alive = (1e6 * np.asarray(aperture.area)).T.tolist(), [], np.asarray(aperture.alive)
    found = {
        "criteria": criteria,
        "limits": limits,
        "chromaticity": tracking.twiss(ring, tracker).chromaticity,
    }
    six = tracker.with_options(cavities=True, radiation=True)
    for volt, options in zip(VOLTAGES, judges.scans, strict=False):
        rings = jax.vmap(lambda machine, volt=volt: machine.set({"rf->volt": volt}))(machines)
        acceptance = tracking.momentum_aperture(rings, places(ring, judges.places), tracker=six, **options)
        lifetime = tracking.touschek_lifetime(rings, aperture=acceptance, tracker=tracker, **BUNCH)
        criteria.append(lifetime.hours)
        limits.append(acceptance.delta[0])
        found |= {"s": acceptance.s[0], "acceptance": np.median(acceptance.delta, axis=0)}
    return found | {"survival": alive.mean(0), "alive": alive[0]}


def pyat_rows(size):
    """Which of the judges' places pyAT takes."""
    return slice(1, 5 * PYAT_PLACES, 5) if size.judges.places is None else slice(PYAT_PLACES)


def in_pyat(ring, size):
    """On the first of the judges: survivors on a part of the grid, and some of its momentum aperture."""
    import at

    warnings.filterwarnings("ignore", "AT tracking still assumes beta==1")
    machine = tracking.with_errors(ring, jax.random.fold_in(jax.random.key(size.judges_key), 0), *ERRORS)
    lattice = tracking.to_at(machine, exact=size.model == "exact")
    lattice.set_value_refpts(at.checkattr("NumIntSteps"), "NumIntSteps", PYAT_STEPS)
    delta, y, x = (q[:, COARSE, COARSE] for q in np.meshgrid(DELTAS, *size.judges.grid[::-1], indexing="ij"))
    start = np.asfortranarray(np.reshape([x, 0 * x, y, 0 * x, delta, 0 * x], (6, -1)))
    lattice.track(start, nturns=size.turns, refpts=None, in_place=True)

    lattice.enable_6d()
    exits = ring.positions[places(ring, size.judges.places)[pyat_rows(size)] + 1]
    rows, limits = np.searchsorted(lattice.get_s_pos(range(len(lattice))), exits - 1e-9), []
    for volt, ours in zip(VOLTAGES, size.judges.scans, strict=False):
        lattice.set_rf_voltage(1e6 * volt)
        options = {"nturns": ours["turns"], "refpts": rows, "grid_mode": at.GridMode.RECURSIVE}
        found = lattice.get_momentum_acceptance(max(5e-4, ours["resolution"]), 0.032, **options)[0]
        limits.append(np.sort(found))
    return {"alive": np.isfinite(start[0]).reshape(x.shape), "limits": limits}


def load(folder, stage, job):
    file = folder / f"{stage}-{job}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def report(folder, size):
    results = {job: load(folder, "search", job) | load(folder, "judge", job) for job in STUDIES}
    rival = results["design"].get("criteria", [])
    print("| Sextupoles | δ = −3 %, mm² | δ = 0 | δ = +3 % | Lifetime, h | At 6 MV | Machines above design |")
    for job, found in results.items():
        criteria = found.get("criteria", [])
        medians = [f"{np.median(each):.5g}" for each in criteria] + ["none"] * (5 - len(criteria))
        wins = [int(np.greater(*pair).sum()) for pair in zip(criteria, rival, strict=False)]
        print(f"| {job} | {' | '.join(medians)} | {wins} |")
    for job, found in results.items():
        print(job, {key: found.get(key) for key in ("seconds", "generations", "chromaticity", "strengths")})
        peer = load(folder, "pyat", job)
        if "alive" in peer and "alive" in found:
            theirs, ours = np.array(peer["alive"]), np.array(found["alive"])[:, COARSE, COARSE]
            differ = np.sum(theirs != ours)
            print(f"  survivors: pyAT {theirs.sum((1, 2))}, here {ours.sum((1, 2))}; {differ} differ")
        for volt, *pair in zip(VOLTAGES, peer.get("limits", []), found.get("limits", []), strict=False):
            theirs, ours = (
                np.round(100 * np.array(x), 2).tolist() for x in (pair[0], pair[1][pyat_rows(size)])
            )
            print(f"  momentum aperture at {volt} MV in %: pyAT {theirs}, here {ours}")
    draw(results, size).savefig(folder / "apertures.png", dpi=110)


def draw(results, size):
    figure, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
    for index, (job, found) in enumerate(results.items()):
        x, y = (1e3 * axis for axis in size.judges.grid)
        for ax, delta, survival in zip(axes.flat, DELTAS, found.get("survival", []), strict=False):
            ax.contour(x, y, survival, [0.5], colors=f"C{index}", linewidths=1.2)
            ax.set(xlabel="x [mm]", ylabel="y [mm]", title=f"Median aperture, δ = {100 * delta:g} %")
        limits = 100 * np.reshape(found.get("acceptance", []), (-1, 2))
        axes[1, 1].plot(found.get("s", []), limits, f"C{index}", label=[job, "_"])
    axes[1, 1].set(xlabel="s [m]", ylabel="δ [%]", title="Median momentum aperture at the last voltage")
    axes[1, 1].legend(ncols=3)
    return figure


def run(stage, job, design, size, folder, until):
    if stage == "search":
        return optimised(design, int(job), size, until)
    if job in RUNS:
        ring = design.set(load(folder, "search", job)["strengths"])
    else:
        ring = collapsed(design, tracking.Tracker(size.model)) if job == "start" else design
    return (judged if stage == "judge" else in_pyat)(ring, size)


def side_by_side(stage, options):
    device = {"JAX_PLATFORMS": "cpu"} if stage == "pyat" else {}
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | device
    command = [sys.executable, __file__, options.lattice, stage, "--size", options.size]
    command += ["--seconds", str(options.seconds)]
    processes = [subprocess.Popen([*command, "--job", job], env=environment) for job in JOBS[stage]]
    if sum(process.wait() != 0 for process in processes):
        sys.exit(f"A job of the stage {stage} failed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lattice")
    parser.add_argument("stages", nargs="*", default=[*JOBS, "report"])
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--seconds", type=float, default=555.0)
    parser.add_argument("--job", choices=STUDIES, help="run only this job of a stage")
    options = parser.parse_intermixed_args()
    if unknown := set(options.stages) - {*JOBS, "report"}:
        parser.error(f"there is no stage {unknown.pop()}")
    size, folder = SIZES[options.size], Path("output") / f"alba_sextupoles_{options.size}"
    folder.mkdir(parents=True, exist_ok=True)
    for stage in options.stages:
        if stage == "report":
            report(folder, size)
        elif options.job is None:
            side_by_side(stage, options)
        else:
            found = run(
                stage, options.job, read(options.lattice), size, folder, time.time() + options.seconds
            )
            text = json.dumps(found, default=lambda array: array.tolist())
            (folder / f"{stage}-{options.job}.json").write_text(text)


if __name__ == "__main__":
    main()
