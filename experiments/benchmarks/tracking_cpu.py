"""ALBA on one CPU core, beside pyAT: python experiments/benchmarks/tracking_cpu.py alba.madx"""

import os
import sys

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before any library starts its threads
os.environ["JAX_PLATFORMS"] = "cpu"

import at
import jax
import numpy as np
from alba_bunch import bunch, one_turn_error, own_error
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import tracking

PARTICLES, TURNS = 2048, 20


def pyat_tracker(path, linear):
    lattice = at.load_madx(path, use="ring", energy=3e9).disable_6d(copy=True)
    for element in lattice if linear else []:
        if isinstance(element, at.Quadrupole):
            element.PassMethod = "QuadLinearPass"
        elif isinstance(element, at.Dipole):
            element.PassMethod = "BendLinearPass"
        elif isinstance(element, at.Sextupole):
            element.NumIntSteps = 2  # the fewest that come near five TEAPOT kicks

    def track(count, turns):
        z, start = np.zeros((6, count), order="F"), bunch(count)
        z[0], z[2], z[4] = start["x"], start["y"], start["delta"]
        lattice.track(z, turns, refpts=None, in_place=True)
        return z[0]

    return track


def six_dimensions(path, ring, particles):
    lattice = at.load_madx(path, use="ring", energy=3e9)
    lattice.insert(0, at.RFCavity("rf", 0.0, 3.6e6, 448 * 299792458.0 / lattice.circumference, 448, 3e9))
    lattice.enable_6d()
    start = np.stack([*jax.tree.leaves(particles), np.zeros(PARTICLES)])[:, :256]
    _, peer = first_and_warm(lambda: lattice.track(np.asfortranarray(start), TURNS, refpts=None))
    peer = 1e6 * peer / 256 / TURNS
    print_row("pyAT, default, cavity and radiation", peer, "", "", "")
    ring = ring.set({"beam->energy": 3.0}).insert(tracking.RFCavity("rf", volt=3.6, lag=0.5, harmon=448), 0)
    tracker = tracking.Tracker(cavities=True, radiation=True)
    first, own = first_and_warm(lambda: tracker(ring, particles, TURNS))
    own = 1e6 * own / PARTICLES / TURNS
    print_row("`exact`, cavity and radiation", own, first, "", peer / own)


def main(path):
    print_machine("accelerator-toolbox")
    ring, particles = tracking.read_madx(path), tracking.Particles(**bunch(PARTICLES))
    print_header("Code", "A particle-turn, µs", "First call, s", "Error, m", "Speed-up")
    for model, linear in (("matrix", True), ("exact", False)):
        track, tracker = pyat_tracker(path, linear), tracking.Tracker(model)
        _, peer = first_and_warm(lambda: track(PARTICLES, TURNS))  # noqa: B023
        first, own = first_and_warm(lambda: tracker(ring, particles, TURNS), repeats=7)  # noqa: B023
        error = one_turn_error(ring, model, track(64, 1))
        print_row(
            f"pyAT, {'linear magnets' if linear else 'default'}",
            1e6 * peer / PARTICLES / TURNS,
            "",
            error,
            "",
        )
        print_row(f"`{model}`", 1e6 * own / PARTICLES / TURNS, first, own_error(ring, tracker), peer / own)
    six_dimensions(path, ring, particles)


if __name__ == "__main__":
    main(sys.argv[1])
