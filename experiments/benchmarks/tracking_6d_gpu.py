"""ALBA with a cavity and radiation on a GPU: python experiments/benchmarks/tracking_6d_gpu.py alba.madx"""

import functools
import sys

from alba_bunch import bunch
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import tracking

PARTICLES, TURNS = 262144, 50


def main(path):
    print_machine()
    cavity = tracking.RFCavity("rf", volt=3.6, lag=0.5, harmon=448)
    ring = tracking.read_madx(path).set({"beam->energy": 3.0}).insert(cavity, 0)
    particles = tracking.Particles(**bunch(PARTICLES))
    print_header("Job", "First call, s", "Later")
    for model in ("exact", "matrix"):
        tracker = tracking.Tracker(model, cavities=True, radiation=True)
        first, warm = first_and_warm(functools.partial(tracker, ring, particles, TURNS))
        print_row(f"a particle-turn of `{model}`", first, f"{1e9 * warm / PARTICLES / TURNS:.3g} ns")
    for name, job in {
        "synchrotron_motion": functools.partial(tracking.synchrotron_motion, ring, tracker),
        "momentum_aperture": functools.partial(tracking.momentum_aperture, ring, tracker=tracker),
    }.items():
        first, warm = first_and_warm(job, repeats=1)
        print_row(f"`{name}`, `matrix`", first, f"{warm:.3g} s")
        print(job())


if __name__ == "__main__":
    main(sys.argv[1])
