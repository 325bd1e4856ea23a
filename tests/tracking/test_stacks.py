"""Scans of a concrete stack as a GPU takes them: NumPy prepares each machine, and all run together."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from diffphys import tracking
from diffphys.tracking import tracker as tracker_module

TRACKER = tracking.Tracker("matrix", slices=1, cavities=True, throw=False)
SCANS = {
    "delta": lambda rings: tracking.momentum_aperture(rings, [0, 9], 100, TRACKER, max_delta=0.016),
    "area": lambda rings: tracking.dynamic_aperture(rings, [0, 1e-3, 0.9], [1e-4, 1e-3], 0.0, 5, TRACKER),
}


@pytest.mark.slow
@pytest.mark.parametrize("field", SCANS)
def test_each_machine_has_its_own_result(fodo, kernel, monkeypatch, field):
    ring = fodo.insert(tracking.RFCavity("rf", volt=1.0, lag=0.5, harmon=60), 0)
    rings = tracking.Ring.stack([ring.set({"rf->volt": volt}) for volt in (0.5, 0.0, 2.0)])
    monkeypatch.setattr(tracker_module, "_on_cpu", lambda *_: False)
    together = SCANS[field](rings)
    assert_array_equal(together.ok, [True, False, True])
    found = getattr(together, field)
    assert np.isnan(found[1]).all()
    if field == "area":
        assert_allclose(found[::2], (1e-3 + 0.45) * 2 * 9e-4)
    else:  # the half height of a stationary bucket
        slip = float(tracking.twiss(ring, TRACKER).momentum_compaction)
        height = np.sqrt(2 * np.array([0.5e-3, 2e-3]) / (np.pi * 60 * slip))
        assert_allclose(found[::2], height[:, None, None] * np.array([[-1, 1]] * 2), atol=1.1e-3)
