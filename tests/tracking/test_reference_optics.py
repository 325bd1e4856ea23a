"""`twiss` at default settings on seven real rings, against MAD-X and PTC."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys.tracking import Tracker, twiss


def compare(optics, expected, model):
    assert_allclose(optics.tune, expected["tune"], rtol=0, atol=1e-7)
    assert_allclose(optics.chromaticity, expected[model]["chromaticity"], rtol=0, atol=1e-3)
    assert_allclose(optics.beta[0], expected["beta"], rtol=1e-6)
    assert_allclose(optics.alpha[0], expected["alpha"], rtol=0, atol=1e-6)
    assert_allclose(optics.dispersion[0, 0], expected["dispersion"], rtol=0, atol=1e-6)
    assert_allclose(optics.momentum_compaction, expected["momentum_compaction"], rtol=1e-6)
    if radiation := expected.get("radiation"):
        assert_allclose(optics.radiation_integrals, radiation["I1_to_I5"], rtol=1e-5)
        beam = optics.emittance, optics.energy_loss, optics.energy_spread
        assert_allclose(beam, [radiation[key] for key in ("emit_x", "U0_eV", "sigma_delta")], rtol=1e-5)


def test_exact_model(ring_name, real_ring, reference):
    compare(twiss(real_ring(ring_name), Tracker(fringe="ptc")), reference["rings"][ring_name], "exact")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["matrix", "expanded"])
def test_other_models_on_alba(model, real_ring, reference):
    compare(twiss(real_ring("alba"), Tracker(model)), reference["rings"]["alba"], model)


def test_physical_fringe_keeps_the_tunes_and_gives_xsuites_chromaticity(real_ring, reference):
    optics = twiss(real_ring("elena"))
    assert_allclose(optics.tune, reference["rings"]["elena"]["tune"], rtol=0, atol=1e-7)
    xsuite = np.array([-2.74847, -1.36067])  # xtrack 0.120, bend-kick-bend with full edges
    assert_allclose(optics.chromaticity, xsuite, rtol=0, atol=1e-4)
