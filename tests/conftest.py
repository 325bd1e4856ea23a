import gc
import math
import os
import re
from pathlib import Path

import pytest

# Most of the tests' time is compilation. These are in the environment so that subprocesses have them too.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
os.environ.setdefault("DIFFPHYS_OPTIMIZE", "1")  # one level for a whole test, chosen below
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # lowers faster
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import matplotlib

jax.config.update("jax_num_cpu_devices", 4)  # for tests/devices; the others use the first

from diffphys import tracking

matplotlib.use("Agg")
gc.set_threshold(200_000, 50, 100)  # JAX keeps millions of objects, which each collection visits

# The tests that compute for longer than they compile
OPTIMIZED = re.compile(
    "bk|nlse|multigrid|metric|pion|quadrature|posterior|test_sample|test_cfc|test_matter"
    "|peer|test_loco|test_sextupoles|reference_tracking|ring_design|nonlinear.md|test_demo|relaxes"
)
SMALL = re.compile(
    "tests/devices|nlse/test_adjoint|quadrature/test_(nested|error|defaults|singular)"
)  # the exceptions


def pytest_addoption(parser):
    parser.addoption("--optimized", action="store_true", help="compile all tests as users' programs are")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Unoptimised code compiles in half the time on a CPU, and runs up to eight times slower."""
    is_long = OPTIMIZED.search(item.nodeid) and not SMALL.search(item.nodeid)
    optimized = item.config.getoption("optimized") or is_long or jax.default_backend() != "cpu"
    if optimized and jax.config.read("jax_disable_most_optimizations"):
        jax.clear_caches()  # they do not tell the two kinds of code apart
    jax.config.update("jax_disable_most_optimizations", not optimized)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not optimized)  # for the test's own processes


def pytest_sessionfinish():
    gc.freeze()  # the last collections would take so long that xdist interrupts its workers


@pytest.fixture(scope="session")
def data():
    """The folder of third-party lattices and tables, which are not part of this repository."""
    folder = os.environ.get("DIFFPHYS_DATA")
    if not folder:
        pytest.skip("needs third-party data: set DIFFPHYS_DATA to its folder")
    return Path(folder)


@pytest.fixture
def launch_on_cpu(monkeypatch):
    """After a call of this, the kernels' own code runs block by block, on memory that starts as rubbish."""
    from jax.experimental import pallas as pl

    from diffphys.core.devices import mosaic

    def rubbish(shape, dtype):
        return jax.numpy.full(shape, math.nan if dtype.kind == "f" else -7, dtype)

    def launch(body, inputs, outputs, blocks, shared=None):
        @jax.custom_batching.sequential_vmap
        def run(inputs):
            def one_block(block, outputs):
                scratch = [rubbish(*shared)] if shared else []
                return pl.run_state(lambda refs: body(block, *refs))((inputs, outputs, *scratch))[1]

            start = jax.tree.map(lambda x: rubbish(x.shape, x.dtype), outputs)
            return jax.lax.fori_loop(*jax.numpy.int32([0, blocks]), one_block, start)

        return run(inputs)

    return lambda: monkeypatch.setattr(mosaic, "launch", launch)


@pytest.fixture(scope="session")
def fodo():
    """A small closed ring of eight FODO cells, with tunes near (2.22, 1.88)."""
    d = tracking.Drift("d", l=0.4)
    bend = tracking.SBend("b", l=1.5, angle=math.pi / 8)
    focusing = [tracking.Quadrupole("qf", l=0.3, k1=1.6), tracking.Sextupole("sf", l=0.1, k2=3.0)]
    defocusing = [tracking.Quadrupole("qd", l=0.3, k1=-1.7), tracking.Sextupole("sd", l=0.1, k2=-5.0)]
    cell = [focusing, d, bend, d, defocusing, d, bend, d]
    return tracking.Ring(8 * cell, beam=tracking.Beam("electron", energy=1.0))


@pytest.fixture(scope="session")
def steered(fodo):
    """`fodo` with 16 monitors and 16 thick correctors, and room for coupling: one layout to compile."""
    ring = fodo.insert(tracking.Monitor("bpm"), before="quadrupole")
    ring = ring.insert(tracking.Kicker("cor", l=0.1, tilt=0.0), after="sextupole")
    return ring.set({"qf->k1s": 0.0, "qd->k1s": 0.0})
