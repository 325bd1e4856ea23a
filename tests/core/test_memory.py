"""Jobs that cannot fit are refused before they start, and those that fit never are."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import diffphys as dp
from diffphys import bk, gravity, multigrid, nlse, tracking
from diffphys.core.devices import memory

GIB = 2**30


@pytest.fixture
def machine(monkeypatch):
    def machine(size):
        monkeypatch.setattr(memory, "SMALL", 0)
        monkeypatch.setattr(memory, "capacity", lambda *_, mesh: (size, "this machine"))

    return machine


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {}, 18),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 4 * GIB}, 6),
        ("0::/a", {"a/memory.max": 4 * GIB, "a/memory.swap.max": 0}, 4),
        ("0::/hidden", {"memory.max": 64 * GIB}, 18),
        ("4:memory:/a\n1:cpu:/b", {"memory/a/memory.limit_in_bytes": GIB, "b/memory.max": 1}, 3),
        ("4:memory:/a", {"memory/memory.memsw.limit_in_bytes": 5 * GIB}, 5),
    ],
)
def test_the_host_has_its_memory_and_swap_within_its_control_groups(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files["proc/meminfo"] = f"MemTotal: {16 * 2**20} kB\nMemFree: 1 kB\nSwapTotal: {2 * 2**20} kB\n"
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory._host_bytes(tmp_path) == expected * GIB


def test_an_accelerator_has_what_it_reports(monkeypatch):
    class Card:
        platform, device_kind, process_index = "gpu", "card", 0

        def memory_stats(self):
            return {"bytes_limit": 3 * GIB}

    monkeypatch.setattr(memory, "default_device", Card)
    memory.require_memory("This", 3 * GIB, "shrink it")
    with pytest.raises(dp.InputError, match="at least 4.0 GiB of memory, and .* card has 3.0 GiB: shrink it"):
        memory.require_memory("This", 4 * GIB, "shrink it")


def track(x, turns):
    return tracking.Tracker()(tracking.example_ring(), tracking.Particles(x=x), turns, turn_by_turn=True)


def test_absurd_jobs_are_refused_on_any_machine():
    with pytest.raises(dp.InputError, match="100000 particles with 1000000000 recorded turns .* 6.4 PiB"):
        track(np.zeros(10**5), 10**9)
    grid = nlse.Grid([(0, 1)] * 3, [1024] * 3, "periodic")
    with pytest.raises(dp.InputError, match=r"saved at 100000 times needs at least 3.1 PiB.*observe="):
        nlse.SplitStep(0.1)(nlse.Equation(a=1.0, s=1.0), grid, np.ones((1, 1, 1)), np.arange(10**5))


def test_jobs_too_large_for_a_small_machine(machine):
    machine(2**20)
    kernel, initial = bk.FixedCoupling(0.2), bk.MV(0.06)
    cube, axis = nlse.Grid([(0, 1)] * 3, [1024] * 3, "periodic"), np.linspace(0, 0.01, 10**5)
    ring = tracking.example_ring()
    for job, cause in [
        (lambda: multigrid.Poisson()(np.broadcast_to(1.0, (1025,) * 3), 0.1), "Poisson.* 32.1 GiB"),
        (lambda: gravity.CFC(33)(gravity.Matter(energy_star=np.zeros((33,) * 3))), "CFC on 33³"),
        (lambda: bk.Solver(dy=1e-3)(kernel, initial), "BK with 10000 steps"),
        (lambda: bk.Solver()(bk.RunningCoupling(7.2), initial), "kernel on 136 points"),
        (lambda: jax.vmap(lambda x: track(x, 1000))(np.zeros((50, 10))), "for a batch of 50"),
        (lambda: nlse.ground_state(nlse.Equation(1.0, -1.0), cube), "ground state .* 48.0 GiB"),
        (lambda: tracking.dynamic_aperture(ring, axis, axis), "10000000000 particles"),
        (lambda: tracking.with_errors(ring, 0, tracking.Errors("qf1", dx=1e-4), count=999), "999 machines"),
        (lambda: dp.sensitivity(jax.numpy.sin, np.ones(400)), "Jacobian of 400 x 400"),
    ]:
        with pytest.raises(dp.InputError, match=cause):
            job()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", ["v", "relaxation"])
def test_the_compiler_settles_a_doubtful_case(machine, method, dtype):
    solver = multigrid.Poisson(method=method, dtype=dtype, max_cycles=1, throw=False)
    source = jax.numpy.ones((33,) * 3)
    problem = multigrid.poisson.Problem(source, jax.numpy.asarray(0.1), None, None, None)
    program = multigrid.poisson._solve.trace(problem, solver._plan(source), "dirichlet", solver.dtype)
    needed = memory._compiled_bytes(program)
    machine(needed + 64)
    assert solver(source, 0.1).cycles == 1
    machine(needed - 64)
    with pytest.raises(dp.InputError, match="of memory"):
        solver(source, 0.1)


def test_the_compiler_counts_once_for_each_program(machine, monkeypatch):
    counted, count = [], jax.stages.Compiled.memory_analysis
    monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda self: counted.append(1) or count(self))
    solver = multigrid.Poisson(method="relaxation", max_cycles=2, throw=False)
    machine(29 * 32 * 17**3)
    for spacing in (0.1, 0.2):
        solver(np.ones((17, 17, 17)), spacing)
    assert len(counted) == 1
    solver(np.ones((17, 17, 33)), 0.1)
    assert len(counted) == 2


@pytest.mark.slow
def test_the_compiler_counts_for_stationary_states(machine):
    grid = nlse.Grid([(-6, 6)], [64], "periodic")
    equation = nlse.Equation(0.5, -1.0, grid.coordinates[0] ** 2 / 2)
    state = nlse.ground_state(equation, grid)
    machine(64 * 16 * 5)
    with pytest.raises(dp.InputError, match="A ground state"):
        nlse.ground_state(equation, grid)
    with pytest.raises(dp.InputError, match="Finding 2 modes"):
        nlse.bogoliubov(equation, grid, state, 2)


@pytest.mark.parametrize(
    ("address", "data", "expected"),
    [("unlimited", "unlimited", np.inf), (4 * GIB, "unlimited", 2), (8 * GIB, 2 * GIB, 1), (GIB, GIB, 0)],
)
def test_a_ulimit_leaves_what_the_process_has_not_taken(tmp_path, address, data, expected):
    (tmp_path / "proc/self").mkdir(parents=True)
    limits = f"Max data size {data} unlimited bytes\nMax address space {address} unlimited bytes\n"
    (tmp_path / "proc/self/limits").write_text(limits)
    (tmp_path / "proc/self/status").write_text(f"VmSize: {2 * 2**20} kB\nVmData: {2**20} kB\n")
    assert memory._address_space(tmp_path) == expected * GIB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_a_fit_beyond_the_address_space_is_refused_and_does_not_hang():
    script = """
import resource, numpy as np, diffphys as dp
dp.fit(lambda p: p, np.ones(2), np.zeros(2))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.RLIM_INFINITY))
dp.fit(lambda p: p, np.ones(12000), np.zeros(12000))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert "InputError" in run.stderr and "ulimit" in run.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on the address space")
def test_an_allocation_that_fails_under_a_ulimit_raises():
    script = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**36, resource.RLIM_INFINITY))
import jax, numpy as np, diffphys
np.asarray(jax.jit(lambda x: x[:, None] * x)(np.ones(10**5)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert run.returncode == 1 and "RESOURCE_EXHAUSTED" in run.stderr
