"""The amplitude from measured phase shifts, and the pion of the vacuum."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import diffphys as dp
from diffphys import pion

MASS = 139.57
VACUUM = pion.Vacuum(pion_mass=MASS)
SCHENK = [
    ([0.220, 0.268, -0.0139, -0.00139], 36.77),
    ([0, 0.0379, 0.14e-4, -0.673e-4, 0.163e-7], 30.72),
    ([-0.0444, -0.0857, -0.00221, -0.000129], -21.62),
]


def squared_amplitude(s, z):
    """From the phases themselves."""
    s = min(s, 850.0**2) / MASS**2
    speed = np.sqrt(1 - 4 / s)
    phases = [np.arctan(speed * np.polyval(c[::-1], s / 4 - 1) * (4 - at) / (s - at)) for c, at in SCHENK]
    waves = (32 * np.pi * np.sin(phases) / speed) ** 2
    return (waves[0] + 27 * z**2 * waves[1] + 5 * waves[2]) / 3


def narrow_width(temperature):
    z, weights = np.polynomial.legendre.leggauss(100)

    def f(kinetic):
        n1, n3, n4 = (1 / np.expm1((MASS + kinetic * x) / temperature) for x in (1, (1 + z) / 2, (1 - z) / 2))
        bose = n1 * (1 + n3) * (1 + n4) - (1 + n1) * n3 * n4
        return kinetic / 2 * weights @ (squared_amplitude(2 * MASS * (2 * MASS + kinetic), z) * bose)

    points = [850**2 / (2 * MASS) - 2 * MASS]
    return integrate.quad(f, 0, 45 * temperature, points=points, epsabs=0)[0] / (128 * np.pi**3 * MASS)


def test_the_amplitude_on_and_off_shell():
    field, z = VACUUM.mean_field(), np.array([-1, 0.3, 0.9])
    amplitude = jax.jit(pion.phase_shift_amplitude)
    for s in np.array([280.0, 500, 773.6, 846, 1200]) ** 2:
        t, u = (4 * MASS**2 - s) * np.array([1 - z, 1 + z]) / 2
        assert_allclose(amplitude(field, s, t, u), squared_amplitude(s, z), rtol=1e-11)
        assert_allclose(amplitude(field, s, t - 9 * s, u), squared_amplitude(s, 1.0), rtol=1e-11)
    threshold = (32 * np.pi) ** 2 * (0.220**2 + 5 * 0.0444**2) / 3
    for s in np.array([1.0, 4.0]) * MASS**2:
        assert_allclose(amplitude(field, s, z, -z), threshold, rtol=1e-12)


@pytest.mark.slow
def test_widths_and_their_files(tmp_path):
    reference = {60: 0.342117, 100: 3.78065, 140: 15.5639, 160: 26.7767, 180: 43.0815}
    states = {t: pion.Width()(VACUUM, float(t), pion.phase_shift_amplitude) for t in (25, *reference, 240)}
    for temperature, state in states.items():
        expected = reference.get(temperature) or narrow_width(temperature)
        assert_allclose(state.narrow_width, expected, rtol=2e-5)
    assert_allclose([states[160].width, states[180].width], [25.2, 39.6], atol=0.05)
    assert pion.Width()(VACUUM, 160.0).width == states[160].width

    dp.save(tmp_path / "width.nc", {"vacuum": VACUUM, "state": states[160]})
    loaded = dp.load(tmp_path / "width.nc")
    assert repr(loaded["vacuum"]) == repr(VACUUM) and repr(loaded["state"]) == repr(states[160])


@pytest.mark.slow
def test_derivatives_obey_dimensional_analysis():
    """The mass and the temperature are the only scales, so M ∂/∂M + T ∂/∂T gives the width itself."""

    def width(mass, temperature):
        return pion.Width((8, 2, 2, 2, 4), max_error=None)(pion.Vacuum(mass), temperature).narrow_width

    value, slopes = jax.jit(jax.value_and_grad(width, (0, 1)))(MASS, 150.0)
    assert_allclose(np.dot(slopes, [MASS, 150]), value, rtol=1e-10)
    assert_allclose(slopes[1], (narrow_width(150.01) - narrow_width(149.99)) / 0.02, rtol=2e-4)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: pion.Vacuum(pion_mass=0.0), "pion_mass must be above 0"),
        (lambda: pion.Vacuum(max_mass_ratio=1.5), "max_mass_ratio must be above 2"),
        (lambda: VACUUM.mean_field(-1.0), "temperature is -1"),
        (lambda: pion.Width()(VACUUM, 0.0), "0 < T"),
        (lambda: pion.Width()(pion.Vacuum([135.0, 140.0]), 100.0), "parameter of the model"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
