"""One of the two processes of `test_processes`. It writes its result to RANK.json."""

import json
import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather

import diffphys as dp
from diffphys import tracking
from diffphys.core.devices.meshes import agreed, as_mesh


def case(name, mesh):
    run = runpy.run_path(str(Path(__file__).with_name("cases.py")))["CASES"][name]
    values = run(mesh, 1.0)
    values = process_allgather(values, tiled=True) if "divisible" in name else np.asarray(values)
    return values.tolist(), float(jax.grad(lambda p: (run(mesh, p) ** 2).sum())(1.0))


def fit(mesh):
    def predict(p):
        return dp.batch(lambda t: jnp.exp(-p["rate"] * t), mesh=mesh)(np.arange(5.0))

    found = dp.fit(predict, {"rate": 0.5}, np.exp(-0.7 * np.arange(5)), sigma=0.01)
    try:
        line = tracking.Ring([tracking.Drift("d", l=1.0)])
        refusal = repr(tracking.Tracker(mesh=mesh)(line, tracking.Particles(x=0.0), checkpoint="never.nc"))
    except dp.InputError as error:
        refusal = str(error)
    stride = agreed(as_mesh(mesh), 11 - jax.process_index())
    return float(found.params["rate"]), float(found.errors["rate"]), stride, refusal


if __name__ == "__main__":
    address, task, rank = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    assert (jax.device_count(), jax.local_device_count()) == (4, 2)
    result = fit(jax.devices()) if task == "fit" else case(task, jax.devices())
    Path(f"{rank}.json").write_text(json.dumps(result))
