"""The lifetimes of ALBA with errors on a GPU: python experiments/benchmarks/lifetime_gpu.py alba.madx"""

import sys
import time

import jax
import numpy as np
from measure import print_header, print_machine, print_row

from diffphys import tracking

MACHINES, TURNS = 20, 1000
ERRORS = [
    tracking.Errors("quadrupole", dk=5e-4, dpsi=3e-4),
    tracking.Errors("sextupole", dx=50e-6, dy=50e-6, dk=1e-3),
]


def main(path):
    print_machine()
    cavity = tracking.RFCavity("rf", volt=3.6, lag=0.5, harmon=448)
    ring = tracking.read_madx(path).set({"beam->energy": 3.0}).insert(cavity, 0)
    tracker = tracking.Tracker(cavities=True, radiation=True)
    stacks = [tracking.with_errors(ring, key, *ERRORS, count=MACHINES) for key in (0, 1)]
    print_header("Call", "Places", "Aperture, s", "Lifetime, s", "Together, s", "Median lifetime, h")
    for call, machines in zip(("first", "later, other errors"), stacks, strict=True):
        began = time.perf_counter()
        aperture = jax.block_until_ready(tracking.momentum_aperture(machines, turns=TURNS, tracker=tracker))
        tracked = time.perf_counter()
        hours = np.asarray(
            tracking.touschek_lifetime(machines, 1e-3, aperture, emittance=(None, 45e-12)).hours
        )
        ended = time.perf_counter()
        print_row(
            call, aperture.s.shape[1], tracked - began, ended - tracked, ended - began, np.median(hours)
        )


if __name__ == "__main__":
    main(sys.argv[1])
