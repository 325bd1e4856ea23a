"""Runs the benchmarks, each in a fresh process, and writes their tables into docs/performance.md.

With no names it runs all that this machine can: those for a GPU need one, and those on third-party files need
DIFFPHYS_DATA. A benchmark that fails leaves its table as it was.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs" / "performance.md"
ALBA, CLIC, HERA = "tracking/alba.madx", "tracking/clic_dr.madx", "bk/d09-158.nce+p.txt"
HERA_TOTALS = "bk/more/hera_combined_sigmar.txt"


class Benchmark:
    """A script under experiments/, whose arguments are files under DIFFPHYS_DATA."""

    def __init__(self, device, script, *data):
        self.device, self.script, self.data = device, ROOT / "experiments" / script, data
        self.name = self.script.stem

    @property
    def files(self):
        return [Path(os.environ.get("DIFFPHYS_DATA", ""), name) for name in self.data]


BENCHMARKS = [
    Benchmark("cpu", "benchmarks/import_time.py"),
    Benchmark("cpu", "benchmarks/everyday.py", ALBA, "tracking/bessy3.seq"),
    Benchmark("cpu", "benchmarks/first_calls.py"),
    Benchmark("cpu", "benchmarks/tracking_cpu.py", ALBA),
    Benchmark("cpu", "benchmarks/tracking_cold.py", ALBA, CLIC),
    Benchmark("cpu", "benchmarks/lattice_files.py", "tracking/more/lhc/b1.madx"),
    Benchmark("cpu", "benchmarks/lifetime_cpu.py", ALBA),
    Benchmark("cpu", "benchmarks/response_cpu.py", ALBA),
    Benchmark("cpu", "benchmarks/fits_cpu.py", ALBA),
    Benchmark("cpu", "benchmarks/toys_cpu.py"),
    Benchmark("cpu", "benchmarks/bk_cpu.py", HERA),
    Benchmark("cpu", "benchmarks/bk_nlo_cpu.py", HERA_TOTALS),
    Benchmark("cpu", "benchmarks/nlse_cpu.py"),
    Benchmark("cpu", "benchmarks/nlse_fibre_cpu.py"),
    Benchmark("cpu", "benchmarks/nlse_condensates_cpu.py"),
    Benchmark("cpu", "benchmarks/multigrid_cpu.py"),
    Benchmark("cpu", "benchmarks/stars_cpu.py"),
    Benchmark("cpu", "benchmarks/quadrature_cpu.py"),
    Benchmark("cpu", "benchmarks/quadrature_singular.py"),
    Benchmark("cpu", "benchmarks/pion_cpu.py"),
    Benchmark("cpu", "benchmarks/scaling.py"),
    Benchmark("gpu", "benchmarks/tracking_gpu.py", ALBA),
    Benchmark("gpu", "benchmarks/tracking_adjoint_gpu.py", ALBA),
    Benchmark("gpu", "benchmarks/tracking_6d_gpu.py", ALBA),
    Benchmark("gpu", "benchmarks/lifetime_gpu.py", ALBA),
    Benchmark("gpu", "benchmarks/derivatives_gpu.py", ALBA),
    Benchmark("gpu", "benchmarks/bk_gpu.py"),
    Benchmark("gpu", "bk_posterior.py", HERA),
    Benchmark("gpu", "benchmarks/bk_nlo_gpu.py", HERA_TOTALS),
    Benchmark("gpu", "bk_nlo_posterior.py", HERA_TOTALS),
    Benchmark("gpu", "benchmarks/toys_gpu.py", HERA),
    Benchmark("gpu", "benchmarks/nlse_gpu.py"),
    Benchmark("gpu", "benchmarks/nlse_fibre_gpu.py"),
    Benchmark("gpu", "benchmarks/nlse_condensates_gpu.py"),
    Benchmark("gpu", "benchmarks/multigrid_gpu.py"),
    Benchmark("gpu", "benchmarks/cfc_gpu.py"),
    Benchmark("gpu", "benchmarks/tov_gpu.py"),
    Benchmark("gpu", "benchmarks/rotating_gpu.py"),
    Benchmark("gpu", "gravity_eos_observations.py"),
    Benchmark("gpu", "benchmarks/quadrature_gpu.py"),
    Benchmark("gpu", "benchmarks/pion_gpu.py"),
]


class Failure(Exception):
    pass


def has_gpu():
    """Asks another process, so that this one holds neither the GPU nor JAX's memory."""
    probe = [sys.executable, "-c", "import jax; print(jax.default_backend())"]
    return subprocess.run(probe, stdout=subprocess.PIPE, text=True).stdout.split()[-1:] == ["gpu"]


def obstacle(benchmark, gpu):
    """Why this machine cannot run the benchmark, if it cannot."""
    if benchmark.device == "gpu" and not gpu:
        return "JAX finds no GPU"
    if not all(path.is_file() for path in benchmark.files):
        return f"DIFFPHYS_DATA must name a folder with {' and '.join(benchmark.data)}"
    return None


def printed_by(benchmark):
    """The lines that the script prints, which are also shown as they come."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # a first call is to compile
    if benchmark.device == "cpu":
        environment["JAX_PLATFORMS"] = "cpu"
    command, lines = [sys.executable, benchmark.script, *benchmark.files], []
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, encoding="utf-8", errors="replace"
    ) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line.rstrip())
    if process.returncode:
        raise Failure(f"exit status {process.returncode}")
    return lines


def tables_in(lines):
    """What `measure` printed, without the remarks that peers print in between."""
    kept = [line for line in lines if line.startswith(("|", "Measured on "))]
    text = re.sub(r"\n(?=.*\n\| --- )", "\n\n", "\n".join(kept))
    if "\n\n" not in text:
        raise Failure("it printed no table")
    return text


def with_tables(page, name, tables):
    begin, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    before, _, rest = page.partition(begin)
    if end not in rest:
        raise Failure(f"the page lacks {begin} or {end}")
    return f"{before}{begin}\n{tables}\n\n{rest[rest.index(end) :]}"


def record(benchmark, page):
    with_tables(page.read_text(encoding="utf-8"), benchmark.name, "")  # to fail before the run
    tables = tables_in(printed_by(benchmark))
    page.write_text(with_tables(page.read_text(encoding="utf-8"), benchmark.name, tables), encoding="utf-8")


def main(arguments=None, benchmarks=BENCHMARKS, page=PAGE):
    known = ["cpu", "gpu", *(benchmark.name for benchmark in benchmarks)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--output", type=Path, default=page, help="write a copy of the page here instead")
    options = parser.parse_args(arguments)
    names = set(options.names)
    if unknown := names - set(known):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}. Choose from {', '.join(known)}")
    chosen = [each for each in benchmarks if not names or names & {each.name, each.device}]
    gpu = any(each.device == "gpu" for each in chosen) and has_gpu()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_bytes(page.read_bytes())

    outcomes, failed = {}, []
    for benchmark in chosen:
        name, reason, began = benchmark.name, obstacle(benchmark, gpu), time.perf_counter()
        if reason and not names:
            outcomes[name] = f"skipped: {reason}"
            continue
        print(f"\n== {name}", flush=True)
        try:
            if reason:
                raise Failure(reason)
            record(benchmark, options.output)
            outcomes[name] = f"written, after {time.perf_counter() - began:.0f} s"
        except Failure as failure:
            outcomes[name] = f"FAILED: {failure}"
            failed.append(name)
    print(f"\n== {options.output}", *(f"{name:<22}{text}" for name, text in outcomes.items()), sep="\n")
    if failed:
        sys.exit(f"Failed, and left as they were: {', '.join(failed)}")


if __name__ == "__main__":
    main()
