"""ALBA's lifetime on one core, beside pyAT: python experiments/benchmarks/lifetime_cpu.py alba.madx"""

import os
import sys

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import time

import at
import numpy as np
from measure import print_header, print_machine, print_row

from diffphys import tracking

BUNCH = {"emittance": (4.5e-9, 45e-12), "energy_spread": 1.05e-3, "bunch_length": 5e-3}


def timed(run):
    began = time.process_time()
    return run(), time.process_time() - began


def main(path):
    print_machine("accelerator-toolbox")
    ring = tracking.read_madx(path).set({"beam->energy": 3.0})
    with_rf = ring.insert(tracking.RFCavity("rf", volt=3.6, lag=0.5, harmon=448), 0)
    peer = tracking.to_at(with_rf)
    places = np.flatnonzero([element.Length > 0 for element in peer])
    sizes = {"emitx": 4.5e-9, "sigs": 5e-3, "sigp": 1.05e-3, "refpts": places}
    aperture = np.tile([-0.025, 0.025], (len(places), 1))
    jobs = {
        "lifetime at ±2.5 %, in h": (
            lambda: tracking.touschek_lifetime(ring, 1e-3, 0.025, **BUNCH).hours,
            lambda: (
                at.get_lifetime(peer.disable_6d(copy=True), 45e-12, 1e-3, momap=aperture, **sizes)[0] / 3600
            ),
        ),
        "equilibrium emittance, in nm": (
            lambda: 1e9 * np.asarray(tracking.equilibrium(with_rf).emittance)[0],
            lambda: 1e9 * peer.enable_6d(copy=True).ohmi_envelope()[1].mode_emittances[0],
        ),
    }
    print_header("Processor time", "First call, s", "Later, s", "pyAT, s", "Result", "pyAT's")
    for name, (ours, theirs) in jobs.items():
        (_, first), (value, later), (expected, peers) = timed(ours), timed(ours), timed(theirs)
        print_row(name, first, later, peers, f"{value:.4f}", f"{expected:.4f}")


if __name__ == "__main__":
    main(sys.argv[1])
