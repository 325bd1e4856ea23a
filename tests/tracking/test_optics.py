"""Optics against closed forms and its own derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import tracking
from diffphys.tracking import Tracker, twiss

MATRIX = Tracker("matrix")


def test_weak_focusing_ring_has_its_closed_form():
    """One bend all the way round, with field index n: everything is constant along it."""
    rho, n = 5.0, 0.3
    bend = tracking.SBend("b", l=2 * np.pi * rho, angle=2 * np.pi, k1=-n / rho**2)
    optics = twiss(tracking.Ring([bend]), MATRIX)
    tune, dispersion = np.sqrt([1 - n, n]), rho / (1 - n)
    assert_allclose(optics.tune, tune, rtol=1e-13)
    assert_allclose(optics.beta, [rho / tune] * 2, rtol=1e-13)
    assert_allclose(optics.chromaticity, -tune / 2, rtol=1e-10)
    assert_allclose(optics.momentum_compaction, 1 / (1 - n), rtol=1e-10)
    per_length = [
        dispersion / rho,
        rho**-2,
        rho**-3,
        dispersion * (1 - 2 * n) / rho**3,
        dispersion**2 * tune[0] / rho**4,
    ]
    assert_allclose(optics.radiation_integrals, 2 * np.pi * rho * np.array(per_length), rtol=1e-12)
    with pytest.raises(dp.InputError, match="beam->energy"):
        _ = optics.emittance


@pytest.mark.slow
def test_thin_fodo_with_equal_tunes_and_its_derivative():
    def cell(strength):
        lenses = [tracking.Multipole(name, knl=[0, sign * strength]) for name, sign in (("f", 1), ("d", -1))]
        ring = tracking.Ring(7 * [[lens, tracking.Drift("o", l=2.0)] for lens in lenses])
        optics = twiss(ring, MATRIX)
        return jnp.stack([optics.tune, optics.chromaticity])

    def closed_form(strength):
        half_phase = jnp.arcsin(strength)
        return 7 / jnp.pi * jnp.array([[half_phase] * 2, [-jnp.tan(half_phase)] * 2])

    assert_allclose(jax.jvp(cell, (0.6,), (1.0,)), jax.jvp(closed_form, (0.6,), (1.0,)), rtol=1e-10)


@pytest.mark.slow
def test_rolling_the_ring_upright_swaps_the_planes(fodo):
    flat = twiss(fodo, MATRIX)
    upright = twiss(fodo.set({f"{name}->tilt": np.pi / 2 for name in ("qf", "qd", "sf", "sd", "b")}), MATRIX)
    assert_allclose(upright.tune, flat.tune[::-1], rtol=1e-12)
    assert_allclose(upright.chromaticity, flat.chromaticity[::-1], rtol=1e-9)
    assert_allclose(upright.dispersion[:, 2], flat.dispersion[:, 0], rtol=1e-12)
    assert_allclose(upright.energy_spread, flat.energy_spread, rtol=1e-12)
    assert_allclose(upright.vertical_emittance, flat.emittance, rtol=1e-12)
    assert flat.emittance > 0 == flat.vertical_emittance


@pytest.mark.slow
def test_thin_dipoles_radiate_like_the_thick_ones_they_stand_for(fodo):
    slices = 64
    space = tracking.Drift("inside", l=0.75 / slices)
    kick = tracking.Multipole("thin", knl=[np.pi / 8 / slices], lrad=1.5 / slices)
    thin = twiss(fodo.replace("b", slices * [space, kick, space]), MATRIX)
    assert_allclose(thin.radiation_integrals, twiss(fodo, MATRIX).radiation_integrals, rtol=1e-4)


@pytest.mark.slow
def test_chromaticity_and_dispersion_are_the_derivatives_by_momentum(fodo):
    ring = fodo.set({"b[2]->k0": 0.262, "qf[5]->tilt": 0.02})  # an orbit, and coupling
    optics, slope = jax.jvp(lambda delta: twiss(ring, MATRIX, delta=delta), (0.01,), (1.0,))
    assert_allclose(optics.chromaticity, slope.tune, rtol=0, atol=1e-10)
    assert_allclose(optics.dispersion, slope.orbit, rtol=0, atol=1e-12)
    start = tracking.Particles(*optics.orbit[0], 0.01)
    assert_allclose(jax.tree.leaves(MATRIX(ring, start).particles)[:4], optics.orbit[0], rtol=0, atol=1e-15)


def test_failures_say_why(fodo):
    with pytest.raises(dp.SolverError, match="unstable"):
        twiss(fodo.set({"qd->k1": 0.5}), MATRIX)
    with pytest.raises(dp.SolverError, match="No closed orbit"):
        twiss(fodo.set({"sf->k2": 4000, "b[1]->k0": 0.27}), MATRIX)


@pytest.mark.slow
def test_example_ring_is_a_closed_and_stable_light_source():
    ring = tracking.example_ring()
    assert float(ring.attributes()["angle"].sum()) == pytest.approx(2 * np.pi, abs=1e-13)
    assert {"sextupole", "monitor", "kicker", "rfcavity"} <= set(ring.kinds)
    optics = twiss(ring, MATRIX)
    assert_allclose(optics.tune, [17.22, 8.29], atol=1e-3)
    assert 5e-9 < optics.emittance < 7e-9


def test_a_half_integer_tune_is_refused():
    bend = tracking.SBend("b", l=2 * np.pi, angle=2 * np.pi, k1=-0.25)
    with pytest.raises(dp.SolverError, match="half-integer"):
        twiss(tracking.Ring([bend]), MATRIX)


@pytest.mark.slow
def test_whole_turns_of_the_phase_are_counted_through_rolls(fodo):
    pair = tracking.Ring([tracking.Solenoid("a", l=1, ks=8.0), tracking.Solenoid("b", l=1, ks=-8.0)])
    assert_allclose(twiss(pair, MATRIX).tune, 8 / (2 * np.pi), rtol=1e-12)
    short = fodo.remove("sextupole", keep_length=False)
    rolled = short.insert(tracking.SRotation("r", angle=3.0), len(short) // 2)
    assert_allclose(twiss(rolled, MATRIX).tune, [2.652273700814566, 1.3061408898921765], rtol=1e-9)  # MAD-X
