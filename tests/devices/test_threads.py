"""CPU devices that wait for each other must not use up the threads."""

import os
import subprocess
import sys

import pytest

COUNT = """
import os, jax, diffphys
assert len(jax.devices("cpu")) == 3
threads = [open(f"/proc/self/task/{n}/comm").read() for n in os.listdir("/proc/self/task")]
print(sum("XLAEigen" in name for name in threads))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the names of the threads in /proc")
@pytest.mark.parametrize(
    "asked", [{"JAX_NUM_CPU_DEVICES": "3"}, {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}]
)
def test_each_device_has_several_threads(asked):
    environment = {name: value for name, value in os.environ.items() if name != "PJRT_NPROC"}
    environment |= asked | {"JAX_PLATFORMS": "cpu"}
    assert int(subprocess.check_output([sys.executable, "-c", COUNT], env=environment, timeout=300)) >= 12
