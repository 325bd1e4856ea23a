"""The LHC read, with its optics, from a cold start: python experiments/benchmarks/lattice_files.py b1.madx

Each case is a new process with no compilation cache, timed from outside, so that its imports count.
"""

import resource
import subprocess
import sys
from pathlib import Path

from measure import print_header, print_machine, print_row

MADX = """
from cpymad.madx import Madx
madx = Madx(stdout=False)
madx.call(sys.argv[1], chdir=True)
"""
IMPORT, TUNES = "from diffphys import tracking\n", "print(*tracking.twiss(ring).tune.tolist())\n"
CASES = {
    "MAD-X: `CALL` and `TWISS`": f"{MADX}x = madx.twiss().summary\nprint(x.q1, x.q2)\nmadx.quit()",
    "`read_lattice` and `twiss`": f"{IMPORT}ring = tracking.read_lattice(sys.argv[1])\n{TUNES}",
    "`CALL`, `from_madx` and `twiss`": f"{IMPORT}{MADX}ring = tracking.from_madx(madx)\n{TUNES}madx.quit()",
}


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(code, path):
    """The processor time, and the tunes."""
    used = processor_seconds()
    command = [sys.executable, "-W", "ignore", "-c", f"import sys\n{code}", path]
    tunes = [float(word) for word in subprocess.check_output(command).split()[-2:]]
    return processor_seconds() - used, tunes


if __name__ == "__main__":
    print_machine("cpymad")
    print_header("The LHC, with imports", "Processor time, s", "Tunes from MAD-X's")
    expected = None
    for label, code in CASES.items():
        used, tunes = run(code, str(Path(sys.argv[1]).resolve()))
        expected = expected or tunes
        print_row(label, used, max(abs(a - b) for a, b in zip(tunes, expected, strict=True)) or "")
