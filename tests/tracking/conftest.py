import functools
import json
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest

from diffphys import tracking
from diffphys.core.arrays import run_in_numpy
from diffphys.core.devices.backends import Backend
from diffphys.core.devices.kernels import choose_backend
from diffphys.tracking import tracker as tracker_module
from diffphys.tracking.engine import backends
from diffphys.tracking.engine.gpu import threads
from diffphys.tracking.engine.lowering import lower
from diffphys.tracking.maps.state import Momentum, State
from diffphys.tracking.maps.steps import Scheme

REFERENCE = json.loads(Path(__file__).with_name("reference_rings.json").read_text())


@pytest.fixture(scope="session")
def reference():
    return REFERENCE


@pytest.fixture(scope="session")
def real_ring(data):
    """Reads one of the seven reference rings by name."""

    @functools.cache
    def read(name):
        entry = REFERENCE["rings"][name]
        with warnings.catch_warnings(action="ignore"):  # some files use variables that they never define
            ring = tracking.read_madx(data / "tracking" / entry["file"], entry["sequence"])
        return ring.set({"beam->energy": entry["energy"]})

    return read


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name != "alba")) for name in REFERENCE["rings"]]
)
def ring_name(request):
    return request.param


@pytest.fixture(scope="session")
def one_pass():
    """Takes (x, px, y, py, δ, path) through a ring step by step, in NumPy, which compiles nothing."""

    def run(ring, start, model="expanded", **choices):
        groups = lower(ring, Scheme(model, "physical", 4, "gauss", timed=True, **choices)).groups
        z = State(*start[[0, 1, 2, 3, 5, 4]])
        for index in range(len(ring)):
            ((members, stages),) = (group for group in groups if index in group.elements)
            for step in (step for stage in stages for step in stage):
                z = step.map(z, Momentum.of(z.delta), *(x[members == index][0] for x in step.parameters))
        return np.array([*z[:4], z.delta, z.path])

    return lambda ring, *rest, **choices: run_in_numpy(lambda ring: run(ring, *rest, **choices), ring)


@pytest.fixture
def choose_as_asked(monkeypatch):
    """After a call of this, trackers get the back end that they ask for, whatever the device."""

    def choose(requested, device, *_):
        return Backend(requested, device.platform)

    return lambda: monkeypatch.setattr(tracker_module, "choose_backend", choose)


@pytest.fixture
def kernel(monkeypatch, choose_as_asked, launch_on_cpu):
    """Without an NVIDIA GPU, the kernels' own code runs on the CPU, block by block."""
    if choose_backend("auto", jax.devices()[0], backends.kernel_trial).name != "kernel":
        launch_on_cpu()
        monkeypatch.setattr(threads, "accumulate", jax.ref.addupdate)
        choose_as_asked()
