"""Spinors and droplets on a GPU: python experiments/benchmarks/nlse_condensates_gpu.py [DROPLET SPINOR]

The arguments are the points along an axis. pygpe needs CuPy.
"""

import os
import sys

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy  # noqa: F401 (without it, pygpe would quietly run on the CPU)
from measure import print_machine
from nlse_condensates_cpu import gradient, ground_state, spinor


def main(droplet=128, square=1024):
    print_machine("pygpe")
    spinor(square)
    gradient(square)
    ground_state((droplet,) * 3)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
