"""The evolution of Hillebrand-Viljoen's thesis, and the exact properties of a fixed coupling."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import bk

KERNEL, INITIAL = bk.FixedCoupling(0.217), bk.Gaussian(-4 * np.log(1e-6) / 927.269940399414**2)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_thesis_run(reference, dtype):
    table, dipole = reference["fixed_coupling"], bk.Solver(1e-16, 1e4, dtype=dtype)(KERNEL, INITIAL, 40.0)
    radius, speed = dipole.radius(table["Y"]), dipole.speed(table["Y"])
    assert radius.dtype == speed.dtype == dipole.values.dtype == dtype
    assert_allclose(radius, table["Rs"], rtol=2e-4)
    assert_allclose(speed, table["lambda"], rtol=2e-4)
    assert 0.5 < dipole.step_error / abs(radius[-1] / table["Rs"][-1] - 1) < 5


def test_finer_settings(reference):
    table = reference["fixed_coupling"]
    dipole = bk.Solver(1e-16, 1e4, points_per_octave=5, dy=0.08)(KERNEL, INITIAL, 40.0)
    assert_allclose(dipole.radius(table["Y"]), table["Rs"], rtol=1e-6)


@pytest.mark.parametrize(("stepper", "order", "dy"), [("euler", 1, 0.02), ("rk4", 4, 0.2)])
def test_order(stepper, order, dy):
    """N depends on alpha_s Y alone, so a weaker coupling is a shorter step with nothing new to compile."""
    solver = bk.Solver(stepper=stepper, dy=dy)
    rows = [
        np.asarray(solver(bk.FixedCoupling(0.2 / k), bk.Gaussian(0.1), 10.0).values)[round(2.4 / dy) * k]
        for k in (1, 2, 4)
    ]
    coarse, fine = np.abs(np.diff(rows, axis=0))[:, (rows[0] > 0.01) & (rows[0] < 0.5)].max(axis=1)
    assert_allclose(np.log2(coarse / fine), order, atol=0.06)


def test_derivatives_follow_from_the_two_scale_invariances():
    y = np.array([0.7, 5.0, 10.0])

    def log_radius(logs):
        alpha_s, qs0_sq = jax.numpy.exp(logs)
        dipole = bk.Solver()(bk.FixedCoupling(alpha_s), bk.Gaussian(qs0_sq), 10.0)
        return jax.numpy.log(dipole.radius(y)), dipole.speed(y)

    jacobian, speed = jax.jit(jax.jacfwd(log_radius, has_aux=True))(np.log([0.217, 0.1]))
    assert_allclose(jacobian[:, 0], -speed * y / 2, rtol=2e-5)
    assert_allclose(jacobian[:, 1], -0.5, rtol=2e-5)


def test_gaussian_truncation():
    """S^(9/8) obeys the BK equation, and a Gaussian stays one under that power."""
    truncated = bk.Solver()(bk.FixedCoupling(0.2, finite_nc=True), bk.Gaussian(0.1), 10.0)
    plain = bk.Solver()(bk.FixedCoupling(0.2), bk.Gaussian(0.1 * 9 / 8), 10.0)
    r, y = np.array([1e-5, 0.01, 1.0, 3.0]), 7.3
    n = np.asarray(plain(r, y))
    assert_allclose(truncated(r, y), -np.expm1(8 / 9 * np.log1p(-n)), rtol=1e-6)
    assert_allclose(
        truncated.rate(r, y), 8 / 9 * (1 - n) ** (-1 / 9) * np.asarray(plain.rate(r, y)), rtol=1e-5
    )
    assert np.isfinite(truncated.values).all()


def test_a_coupling_that_is_frozen_everywhere_is_fixed():
    """So small a C² also moves the grid far from where it usually lies."""
    frozen = bk.Solver()(bk.RunningCoupling(1e-20, alpha_max=0.2), bk.Gaussian(0.1), 10.0)
    fixed, r = bk.Solver()(bk.FixedCoupling(0.2), bk.Gaussian(0.1), 10.0), np.array([1e-3, 0.01, 1.0, 200.0])
    assert_allclose(frozen(r, 7.3), fixed(r, 7.3), rtol=1e-5)
