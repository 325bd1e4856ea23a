"""Most tests evolve to Y = 10 with the default solver, so that they share its compilations."""

import json
from pathlib import Path

import pytest

from diffphys import bk


@pytest.fixture(scope="session")
def reference():
    return json.loads(Path(__file__).with_name("reference_dipoles.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def reference_nlo():
    return json.loads(Path(__file__).with_name("reference_nlo.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="session")
def mve():
    """The MVᵉ fit of Lappi and Mäntysaari (2013)."""
    return bk.Solver()(bk.RunningCoupling(7.2), bk.MV(0.06, 1.0, 18.9), 10.0)


@pytest.fixture(scope="session")
def hera1(data):
    return bk.read_hera(data / "bk" / "d09-158.nce+p.txt").select(x_max=0.01, q_sq=(0.0, 50.0))


@pytest.fixture(scope="session")
def hera2(data):
    paths = [data / "bk" / f"HERA1+2_NCep_{energy}.dat" for energy in (920, 820, 575, 460)]
    return bk.read_hera(*paths).select(x_max=0.01, q_sq=(2.0, 50.0))


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save
