import runpy
from pathlib import Path

import jax
import pytest


@pytest.fixture(scope="session")
def cases():
    return runpy.run_path(str(Path(__file__).with_name("cases.py")))["CASES"]


@pytest.fixture(scope="session")
def mesh():
    return jax.make_mesh((4,), ("anything",), devices=jax.devices("cpu"))
