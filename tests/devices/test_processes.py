"""Two processes with two devices each, which meet on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose


def in_two_processes(task, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, Path(__file__).with_name("worker.py"), address, task]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    workers = [subprocess.Popen([*command, rank], cwd=folder, env=environment) for rank in "01"]
    try:
        assert [worker.wait(timeout=600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in "01")
    assert first == second
    return first


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "particles",
        "recorded particles",
        "nodes",
        "batch",
        "poisson",
        "rk4, periodic, divisible",
        "split step",
    ],
)
def test_values_and_gradients(name, cases, tmp_path):
    values, gradient = in_two_processes(name, tmp_path)
    slope, expected = jax.jit(
        jax.grad(lambda p: (((v := cases[name](None, p)) ** 2).sum(), v), has_aux=True)
    )(1.0)
    assert_allclose(values, expected, rtol=0, atol=1e-11 * np.abs(expected).max(), equal_nan=False)
    assert_allclose(gradient, slope, rtol=1e-9)


def test_a_fit_and_the_refusal_of_a_checkpoint(tmp_path):
    rate, error, stride, refusal = in_two_processes("fit", tmp_path)
    assert_allclose(
        [rate, error], [0.7, 0.01 / np.linalg.norm(np.arange(5) * np.exp(-0.7 * np.arange(5)))], 1e-6
    )
    assert stride == 10
    assert "within one process" in refusal
