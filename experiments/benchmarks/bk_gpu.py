"""BK on a GPU, against one CPU core: python experiments/benchmarks/bk_gpu.py [--batch 1024]

Each parameter set is evolved to Y = 10 and gives 270 cross-sections. The core runs first, in a process of its
own, one set at a time and in a small batch, and the faster of the two counts.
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
from measure import first_and_warm, print_header, print_machine, print_row

from diffphys import bk

SETS = MVE * np.random.default_rng(0).uniform(0.7, 1.4, (arguments.batch, 4))
CORE_BATCH = min(32, arguments.batch)
COMPARED = np.linspace(0, arguments.batch - 1, CORE_BATCH).astype(int)
Q_SQ, Y = (axis.ravel() for axis in np.meshgrid(np.geomspace(0.05, 45, 30), np.geomspace(0.05, 0.85, 9)))
POINTS = bk.Data(Q_SQ / (318.0**2 * Y), Q_SQ, Y)


def predict(parameters):
    return cross_sections(parameters, POINTS)


def on_one_core(path):
    single, batched = jax.jit(predict), jax.jit(jax.vmap(predict))
    _, alone = first_and_warm(lambda: single(SETS[0]), 9)
    _, together = first_and_warm(lambda: batched(SETS[COMPARED]), 3)
    np.savez(path, rates=[1 / alone, CORE_BATCH / together], values=batched(SETS[COMPARED]))


def main():
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "core.npz"
        subprocess.run([sys.executable, *sys.argv, "--core", path], check=True)
        with np.load(path) as core:
            rates, expected = core["rates"], core["values"]
    print_header("Device", "Sets at a time", "First call, s", "Later, s", "Sets a second")
    for count, rate in zip((1, CORE_BATCH), rates, strict=True):
        print_row("one core of the host", count, "", count / rate, round(rate))
    batched, sets = jax.jit(jax.vmap(predict)), jax.device_put(SETS)
    first, warm = first_and_warm(lambda: batched(sets), 7)
    print_row(jax.default_backend().upper(), len(SETS), first, warm, round(len(SETS) / warm))
    values = np.asarray(batched(sets))
    print_header("Comparison", "Result")
    print_row("throughput over that of one core at its best", len(SETS) / warm / rates.max())
    print_row("sets that failed", np.isnan(values).any(axis=1).sum())
    difference = np.abs(values[COMPARED] / expected - 1).max()
    print_row(f"largest relative difference from the CPU, in {CORE_BATCH} sets", difference)
    print_row("error of Rs in float32, with fixed coupling to Y = 40", thesis_error(thesis(dtype="float32")))


if __name__ == "__main__":
    on_one_core(arguments.core) if arguments.core else main()
