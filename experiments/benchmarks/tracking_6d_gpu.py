"""ALBA with a cavity and radiation on a GPU: python experiments/benchmarks/tracking_6d_gpu.py alba.madx"""

import functools
import sys

from alba_bunch import bunch
from measure import first_and_warm, print_machine, print_row

from diffphys import tracking

PARTICLES, TURNS = 262144, 50


def main(path):
    print_machine()
    cavity = tracking.RFCavity("rf", volt=3.6, lag=0.5, harmon=448)
    ring = tracking.read_madx(path).set({"beam->energy": 3.0}).insert(cavity, 0)
    particles = tracking.Particles(**bunch(PARTICLES))
    print_row("job", "first call, s", "later")
    for model in ("exact", "matrix"):
        tracker = tracking.Tracker(model, cavities=True, radiation=True)
        first, warm = first_and_warm(functools.partial(tracker, ring, particles, TURNS))
        print_row(f"{model}, ns a particle-turn", first, 1e9 * warm / PARTICLES / TURNS)
    for name, job in {
        "synchrotron_motion": functools.partial(tracking.synchrotron_motion, ring, tracker),
        "momentum_aperture": functools.partial(tracking.momentum_aperture, ring, tracker=tracker),
    }.items():
        print_row(f"matrix, {name}, s", *first_and_warm(job, repeats=1))
        print(job())


if __name__ == "__main__":
    main(sys.argv[1])
