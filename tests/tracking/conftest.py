import functools
import json
import warnings
from pathlib import Path

import pytest

from diffphys import tracking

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
