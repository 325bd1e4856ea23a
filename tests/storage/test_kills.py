"""Real processes, killed and interrupted at random moments."""

import multiprocessing
import os
import random
import runpy
import signal
import time
from pathlib import Path

import pytest

import diffphys as dp

JOBS = str(Path(__file__).with_name("jobs.py"))
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.* did not converge")]


def started(name, folder):
    """A child that has kept a state. It is forked from a server that has done the imports and no more."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["diffphys.tracking", "diffphys.nlse", "optax", "xarray", "h5netcdf", "h5py"]
    )
    ours, theirs = context.Pipe(duplex=False)
    order = {"ORDER": (name, folder / "checkpoint.nc", folder / "result.nc", theirs)}
    child = context.Process(target=runpy.run_path, args=(JOBS, order, "__main__"), daemon=True)
    child.start()
    theirs.close()
    assert ours.poll(600) and ours.recv()
    return child


@pytest.mark.parametrize("name", ["fit", "minimum", "tracks", "run"])
def test_five_kills_lose_nothing(name, tmp_path, assert_identical):
    moments, states = random.Random(name), set()
    for _ in range(5):
        child = started(name, tmp_path)
        time.sleep(moments.uniform(0, 0.3))
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        states.add((tmp_path / "checkpoint.nc").read_bytes())
    assert len(states) == 5
    started(name, tmp_path).join(600)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint.nc", "result.nc"]
    assert_identical(dp.load(tmp_path / "result.nc"), runpy.run_path(JOBS)[name](None))


@pytest.mark.parametrize("name", ["fit", "tracks", "run"])
def test_ctrl_c_stops_within_seconds(name, tmp_path):
    child = started(name, tmp_path)
    time.sleep(0.2)
    os.kill(child.pid, signal.SIGINT)
    child.join(5)
    assert child.exitcode == (0 if name == "fit" else 1)
    if name == "fit":
        fit = dp.load(tmp_path / "result.nc")
        assert "interrupted" in fit.message
        assert fit.chi2 == fit.history.min() < fit.history[0]
    else:
        assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.nc"]
