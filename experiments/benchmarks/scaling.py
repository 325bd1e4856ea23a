"""CPU time and peak memory of each kind of job at its usual size and at about ten times that.

    python experiments/benchmarks/scaling.py [JOB ...]

Each size runs in a fresh process, so the times include compilation.
"""

import json
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from measure import peak_megabytes, print_header, print_machine, print_row

from diffphys import InputError, bk, gravity, multigrid, nlse, tracking


def ring_script(elements):
    """A sequence of FODO cells in which every magnet has its own name and a deferred strength."""
    cells = elements // 10
    lines = [f"beam, particle=electron, energy=3; kf=0.9; kd=-0.8; ks=0.01; a=twopi/{2 * cells};"]
    lines.append(f"ring: sequence, l={6 * cells};")
    for i in range(cells):
        lines += [
            f"qf{i}: quadrupole, l=0.3, k1:=kf, at={6 * i + 0.3};",
            f"s{i}: sextupole, l=0.1, k2:=ks, at={6 * i + 0.7};",
            f"ba{i}: sbend, l=1, angle:=a, at={6 * i + 1.8};",
            f"qd{i}: quadrupole, l=0.3, k1:=kd, at={6 * i + 3.3};",
            f"bb{i}: sbend, l=1, angle:=a, at={6 * i + 4.8};",
        ]
    return "\n".join([*lines, "endsequence;"])


def ring(elements, folder):
    (folder / "ring.madx").write_text(ring_script(elements))
    yield None, None
    yield "`read_madx`, elements", (machine := tracking.read_madx(folder / "ring.madx"))
    yield "then `ring.set`", (machine := machine.set({"kf": 0.91, "qd7->k1": -0.80001}))
    particles = tracking.Particles(x=np.linspace(0, 1e-4, 16))
    yield "then 10 turns of 16 particles", tracking.Tracker()(machine, particles, 10)
    yield "then `twiss`", (optics := tracking.twiss(machine))
    yield "then `write_madx`", tracking.write_madx(machine, folder / "copy.madx")
    yield "then `write_tfs`", tracking.write_tfs(optics, folder / "ring.tfs", machine)
    yield "then `read_tfs`", tracking.read_tfs(folder / "ring.tfs").shape


def turns(count, _):
    particles = tracking.Particles(x=np.linspace(0, 1e-3, 100))
    tracker, machine = tracking.Tracker("matrix"), tracking.example_ring()
    yield "track 100 particles, recorded turns", tracker(machine, particles, count, turn_by_turn=True)


def hera(rows, folder):
    np.savetxt(folder / "table", np.random.default_rng(0).uniform(0.1, 0.9, (rows, 5)))
    yield None, None
    yield "`read_hera`, rows", bk.read_hera(folder / "table")


def eos(rows, folder):
    e = np.geomspace(1e-22, 2e-9, rows)
    np.savetxt(folder / "table", np.column_stack([1e8 * e**2, e]))
    yield None, None
    yield "`read_eos`, rows", gravity.read_eos(folder / "table")


def field(nodes, folder):
    positions = np.stack(np.meshgrid(*3 * [np.linspace(-1, 1, side(nodes))]), -1).reshape(-1, 3)
    np.savetxt(folder / "table", np.column_stack([positions, positions[:, 0] ** 2]))
    yield None, None
    yield "`read_field`, nodes", gravity.read_field(folder / "table")


def bk_steps(steps, _):
    yield "BK, steps", bk.Solver(dy=10 / steps)(bk.RunningCoupling(7.2), bk.MV(0.06), 10.0)


def waves(points, times):
    grid = nlse.Grid(bounds=[(0, points / 10)], points=[points], boundary="periodic")
    return nlse.RK4(dt=1e-3)(nlse.Equation(a=1.0, s=-1.0), grid, np.ones(points), times)


def nlse_points(points, _):
    yield "NLSE, points for 200 steps", waves(points, [0.2])


def nlse_times(count, _):
    yield "NLSE, saved times of 1000 points", waves(1000, 0.01 * np.arange(count))


def poisson(nodes, _):
    yield "Poisson, nodes", multigrid.Poisson()(np.ones(3 * (side(nodes),)), 0.1)


def cfc(nodes, _):
    star = gravity.TOV()(gravity.Polytrope(100.0, 2.0), 1.28e-3)
    yield None, star
    yield "CFC, nodes", gravity.CFC(points=side(nodes))(star)


def side(nodes):
    return round(nodes ** (1 / 3))


JOBS = {
    ring: (10_000, 100_000),
    turns: (1000, 10_000),
    hera: (2000, 20_000),
    eos: (2000, 20_000),
    field: (33**3, 65**3),
    bk_steps: (500, 5000),
    nlse_points: (20_000, 200_000),
    nlse_times: (1000, 10_000),
    poisson: (129**3, 257**3),
    cfc: (65**3, 129**3),
}
BY_NAME = {job.__name__: job for job in JOBS}


def measure(job, size):
    """For each labelled stage: its CPU seconds, and the peak memory so far above that of the imports."""
    stages, idle, began = {}, peak_megabytes(), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        for label, result in job(size, Path(folder)):
            jax.block_until_ready(result)
            if label:
                stages[label] = time.process_time() - began, peak_megabytes() - idle
            began = time.process_time()
    return stages


def in_fresh_process(name, size):
    command = [sys.executable, __file__, "--one", name, str(size)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def refusals():
    """The CPU seconds until each script that would never end is refused."""
    scripts = runpy.run_path(str(Path(__file__).parents[2] / "tests/tracking/runaways.py"))["RUNAWAYS"]
    with tempfile.TemporaryDirectory() as folder:
        for script in scripts.values():
            (path := Path(folder, "ring.madx")).write_text(f"q: quadrupole, l=1; d: drift, l=1; {script}")
            began = time.process_time()
            try:
                tracking.read_madx(path)
            except InputError:
                yield time.process_time() - began


def main(names):
    print_machine()
    print_header("Job", "Size", "Processor time, s", "Peak memory, MB")
    for name in names:
        sizes = JOBS[BY_NAME[name]]
        small, large = (in_fresh_process(name, size) for size in sizes)
        for label in small:
            (t0, m0), (t1, m1) = small[label], large[label]
            print_row(label, "{} → {}".format(*sizes), f"{t0:.2f} → {t1:.2f}", f"{m0:.0f} → {m1:.0f}")
    times = list(refusals())
    print_header("Endless MAD-X scripts refused", "Median processor time, s", "Longest, s")
    print_row(len(times), float(np.median(times)), max(times))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(BY_NAME[sys.argv[2]], int(sys.argv[3]))))
    else:
        main(sys.argv[1:] or BY_NAME)
