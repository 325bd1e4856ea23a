"""What importing diffphys adds to importing JAX: python experiments/benchmarks/import_time.py

The times are medians of processor time over fresh processes, with cached bytecode as after an installation.
"""

import os
import statistics
import subprocess
import sys
import tempfile

from measure import print_header, print_machine, print_row

STATEMENTS = (
    "import jax",
    "import diffphys",
    "from diffphys import bk, gravity, multigrid, nlse, pion, quadrature, tracking",
)


def times(environment):
    script = "\n".join(
        ["from time import process_time as now"]
        + [f"began = now(); {statement}; print(now() - began)" for statement in STATEMENTS]
    )
    return list(map(float, subprocess.check_output([sys.executable, "-c", script], env=environment).split()))


def main():
    print_machine()
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        times(environment)
        runs = [times(environment) for _ in range(7)]
    print_header("One after the other", "Processor time, s")
    for statement, samples in zip(STATEMENTS, zip(*runs, strict=True), strict=True):
        print_row(f"`{statement}`", statistics.median(samples))


if __name__ == "__main__":
    main()
