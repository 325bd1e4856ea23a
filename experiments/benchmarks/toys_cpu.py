"""Toy fits in processor time on one core, beside iminuit: python experiments/benchmarks/toys_cpu.py"""

import os
import time

if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

from measure import print_machine
from toys_cases import compare

if __name__ == "__main__":
    print_machine("iminuit")
    compare(time.process_time)
