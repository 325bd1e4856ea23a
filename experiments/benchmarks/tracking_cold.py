"""What a new process waits for: python experiments/benchmarks/tracking_cold.py alba.madx clic_dr.madx

Each case runs in a process of its own, with no compilation cache.
"""

import multiprocessing
import subprocess
import sys
import tempfile
import warnings

import numpy as np
from alba_bunch import bunch
from measure import first_and_warm, print_header, print_machine, print_row, seconds

import diffphys as dp
from diffphys import tracking


def track(path):
    ring, tracker, particles = tracking.read_madx(path), tracking.Tracker(), tracking.Particles(**bunch(64))
    first = seconds(lambda: tracker(ring, particles))
    strength = f"{ring.names[ring.indices('quadrupole')[0]]}->k1"
    changed = ring.set({strength: 1.001 * float(ring[strength])})
    print_row(
        f"one turn of {len(ring)} elements; later with a new strength",
        first,
        seconds(lambda: tracker(changed, particles)),
    )


def twiss(path):
    ring = tracking.read_madx(path)
    print_row(f"`twiss` of {len(ring)} elements", *first_and_warm(lambda: tracking.twiss(ring)))


def match(path):
    def predict(ring):
        optics = tracking.twiss(ring)
        return {"tune": optics.tune, "chromaticity": optics.chromaticity}

    def run():
        targets = {"tune": np.array([18.19, 8.33]), "chromaticity": np.array([1.0, 1.0])}
        free = ["qf1->k1", "qd1->k1", "sf2->k2", "sd4->k2"]
        assert dp.fit(predict, tracking.read_madx(path), targets, free=free).check().chi2 < 1e-16

    print_row("read ALBA and fit its tunes and chromaticities", seconds(run), "")


def demo():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "diffphys.cli", "demo", "--output", folder]
        print_row("`diffphys demo`, with its imports", seconds(lambda: subprocess.check_output(command)), "")


def quietly(case, *arguments):
    warnings.filterwarnings("ignore", ".*defined")  # variables that a lattice file leaves at zero
    case(*arguments)


def header():
    print_machine()
    print_header("Exact model", "First call, s", "Later, s")


if __name__ == "__main__":
    alba, large = sys.argv[1:]
    cases = (track, alba), (track, large), (twiss, alba), (twiss, large), (match, alba), (demo,)
    for arguments in ((header,), *cases):
        process = multiprocessing.get_context("spawn").Process(target=quietly, args=arguments)
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
