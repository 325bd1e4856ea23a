"""Spinors and droplets on a GPU: python experiments/benchmarks/nlse_condensates_gpu.py

pygpe needs CuPy.
"""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy  # noqa: F401 (without it, pygpe would quietly run on the CPU)
from measure import print_machine
from nlse_condensates_cpu import ground_state, spinor

if __name__ == "__main__":
    print_machine("pygpe")
    ground_state((128, 128, 128))
    spinor(1024, steps=1024)
