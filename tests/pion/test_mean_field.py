"""The NJL mean field and the amplitude, against an independent code and the chiral identities."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import pion

REFERENCE = json.loads((Path(__file__).parent / "reference_widths.json").read_text())
MODEL = pion.NJL()


def test_masses_and_couplings():
    names = ("m", "M_pi", "M_sigma", "g", "F", "Gamma_sigma", "condensate_cuberoot", "a0", "a2")
    for row in REFERENCE["table"]:
        f = MODEL.mean_field(row["T"])
        found = (
            f.constituent_mass,
            f.pion_mass,
            f.sigma_mass,
            f.pion_coupling,
            f.decay_constant,
            f.sigma_width,
        )
        assert_allclose(
            [*found, np.cbrt(f.condensate), *f.scattering_lengths], [row[n] for n in names], rtol=2e-9
        )


def test_transition_temperatures():
    found = MODEL.dissociation_temperature(), MODEL.mott_temperature()
    assert_allclose(found, [REFERENCE["T_diss"], REFERENCE["T_Mott"]], rtol=1e-9)
    last = MODEL.mean_field(found[1] - 1e-6)
    assert_allclose(last.pion_mass, 2 * last.constituent_mass, rtol=1e-6)


def test_near_the_chiral_limit():
    """Weinberg's scattering lengths, and the relation of Gell-Mann, Oakes and Renner."""
    f = pion.NJL(quark_mass=5.5e-4).mean_field()
    unit = (f.pion_mass / f.decay_constant) ** 2 / (32 * np.pi)
    assert_allclose(f.scattering_lengths, [7 * unit, -2 * unit], rtol=3e-5)
    assert_allclose(-2 * 5.5e-4 * f.condensate, (f.decay_constant * f.pion_mass) ** 2, rtol=3e-6)
    assert_allclose(
        pion.njl_amplitude(f, 9.0, -2.0, -3.0), pion.weinberg_amplitude(f, 9.0, -2.0, -3.0), rtol=1e-4
    )


def test_the_amplitude():
    point = REFERENCE["point_check"]
    arguments = MODEL.mean_field(point["T"]), point["s"], point["t"], point["u"]
    assert_allclose(pion.s_channel(*arguments[:2]), complex(*point["a_s"]), rtol=1e-8)
    assert_allclose(pion.njl_amplitude(*arguments), point["W"], rtol=1e-8)
    assert_allclose(np.abs(pion.isospin_amplitudes(*arguments)) ** 2 @ [1, 3, 5] / 3, point["W"], rtol=1e-8)


@pytest.mark.slow
def test_derivatives_in_the_vacuum_and_of_the_range():
    def observe(p):
        model = pion.NJL(631 * p[0], 5.5e-6 * p[1], 5.5 * p[2])
        vacuum = model.mean_field()
        return jax.numpy.array([vacuum.pion_mass, vacuum.decay_constant, model.dissociation_temperature()])

    differences = np.array([observe(1 + step) - observe(1 - step) for step in 1e-6 * np.eye(3)]).T / 2e-6
    assert_allclose(jax.jit(jax.jacrev(observe))(np.ones(3)), differences, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: pion.NJL(quark_mass=0), "chiral limit"),
        (lambda: pion.NJL(cutoff=-1), "cutoff must be above 0"),
        (lambda: pion.NJL(coupling=np.nan), "coupling must be above 0"),
        (lambda: pion.NJL(cutoff=[600, 700]).mean_field(), "jax.vmap"),
        (lambda: MODEL.mean_field(230.0), "0 ≤ T < 216.476"),
        (lambda: MODEL.mean_field(-1.0), "0 ≤ T < 216.476"),
        (lambda: pion.NJL(coupling=2e-6).mean_field(), "chiral symmetry breaks only above 1.645"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
