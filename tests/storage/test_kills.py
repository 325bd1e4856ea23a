"""Real processes, killed and interrupted at random moments."""

import importlib.util
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import diffphys as dp

JOBS = Path(__file__).with_name("jobs.py")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:minimize did not converge")]


def uninterrupted(name):
    spec = importlib.util.spec_from_file_location("jobs", JOBS)
    jobs = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(jobs)
    return getattr(jobs, name)(None)


def started(name, folder, seed):
    """A child that has kept a state. Each has its own hash seed, and so its own order of sets."""
    environment = os.environ | {"PYTHONHASHSEED": str(seed)}
    command = [sys.executable, JOBS, name, folder / "checkpoint.nc", folder / "result.nc"]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
    assert child.stdout.readline() == b"stepping\n"
    return child


@pytest.mark.parametrize("name", ["fit", "minimum", "tracks", "run"])
def test_five_kills_lose_nothing(name, tmp_path, assert_identical):
    moments, states = random.Random(name), set()
    for seed in range(5):
        with started(name, tmp_path, seed) as child:
            time.sleep(moments.uniform(0, 0.3))
            child.kill()
        assert child.returncode == -signal.SIGKILL
        states.add((tmp_path / "checkpoint.nc").read_bytes())
    assert len(states) == 5
    with started(name, tmp_path, 5) as child:
        child.communicate(timeout=600)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint.nc", "result.nc"]
    assert_identical(dp.load(tmp_path / "result.nc"), uninterrupted(name))


@pytest.mark.parametrize("name", ["fit", "tracks", "run"])
def test_ctrl_c_stops_within_seconds(name, tmp_path):
    with started(name, tmp_path, 0) as child:
        time.sleep(0.2)
        child.send_signal(signal.SIGINT)
        child.communicate(timeout=10)
    if name == "fit":
        fit = dp.load(tmp_path / "result.nc")
        assert "interrupted" in fit.message
        assert fit.chi2 == fit.history.min() < fit.history[0]
    else:
        assert child.returncode == -signal.SIGINT
