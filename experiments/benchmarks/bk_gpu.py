"""BK on a GPU, against one CPU core: python experiments/benchmarks/bk_gpu.py [--batch 1024]

Each parameter set is evolved to Y = 10 and gives 270 cross-sections. The core runs in a process of its own,
one set at a time and in a small batch, and the faster of the two counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batch", type=int, default=1024)
parser.add_argument("--core", type=Path, help="run the CPU's part, and save it here")
arguments = parser.parse_args()
if arguments.core:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # before any library starts its threads
    os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from bk_cases import MVE, cross_sections, thesis, thesis_error
from measure import first_and_warm, print_machine, print_row

from diffphys import bk

SETS = MVE * np.random.default_rng(0).uniform(0.7, 1.4, (arguments.batch, 4))
COMPARED = np.unique(np.linspace(0, arguments.batch - 1, 32).astype(int))
Q_SQ, Y = (axis.ravel() for axis in np.meshgrid(np.geomspace(0.05, 45, 30), np.geomspace(0.05, 0.85, 9)))
POINTS = bk.Data(Q_SQ / (318.0**2 * Y), Q_SQ, Y)


def predict(parameters):
    return cross_sections(parameters, POINTS)


def on_one_core(path):
    single, batched = jax.jit(predict), jax.jit(jax.vmap(predict))
    _, alone = first_and_warm(lambda: single(SETS[0]), 9)
    _, together = first_and_warm(lambda: batched(SETS[COMPARED]), 3)
    values = [single(parameters) for parameters in SETS[COMPARED]]
    np.savez(path, rates=[1 / alone, COMPARED.size / together], values=values)


def main():
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "core.npz"
        with subprocess.Popen([sys.executable, *sys.argv, "--core", path]) as process:
            batched, sets = jax.jit(jax.vmap(predict)), jax.device_put(SETS)
            first, warm = first_and_warm(lambda: batched(sets), 7)
            print_row("device", "sets at a time", "first call, s", "later, s", "sets a second")
            print_row(jax.default_backend(), len(SETS), first, warm, round(len(SETS) / warm))
            single_precision = thesis_error(thesis(dtype="float32"))
        if process.returncode:
            sys.exit(process.returncode)
        with np.load(path) as core:
            rates, expected = core["rates"], core["values"]
    for count, rate in zip((1, COMPARED.size), rates, strict=True):
        print_row("one core", count, "", count / rate, round(rate))
    values = np.asarray(batched(sets))
    print(f"\nThroughput: {len(SETS) / warm / rates.max():.0f} times that of one core at its best")
    difference = np.abs(values[COMPARED] / expected - 1).max()
    print(f"Sets that failed: {np.isnan(values).any(axis=1).sum()}")
    print(f"Largest relative difference from the CPU, {COMPARED.size} sets: {difference:.1e}")
    print(f"Thesis run in float32, largest error of Rs: {single_precision:.1e}")


if __name__ == "__main__":
    on_one_core(arguments.core) if arguments.core else main()
