"""Transforms are right to 1 %, or fail with a remedy that works."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import diffphys as dp
from diffphys import bk

SMOOTH, MVE = bk.RunningCoupling(7.2, freezing="smooth"), bk.MV(0.06, 1.0, 18.9)
COARSE, FINE = bk.Solver(points_per_octave=4), bk.Solver(1e-4, points_per_octave=8)
LENIENT = bk.Solver(points_per_octave=4, throw=False)
K = np.geomspace(0.1, 30, 32)


@pytest.fixture(scope="module")
def fine():
    return FINE(SMOOTH, MVE, 5.0)


def hankel(survival, k, corners=()):
    """The transform of the S-matrix by Gauss's rule, on panels that resolve the Bessel function."""
    edges = np.unique(np.hstack([0, np.geomspace(1e-4, 0.1, 40), np.arange(0.1, 80, 0.1), corners]))
    nodes, weights = special.roots_legendre(12)
    half = np.diff(edges)[:, None] / 2
    r, dr = (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()
    return 2 * np.pi * special.j0(np.outer(k, r)) @ (r * dr * survival(r))


def assert_right_or_nan(found, expected, at_least):
    given = np.isfinite(found)
    assert given.sum() >= at_least
    assert_allclose(np.asarray(found)[given], expected[given], rtol=0.01)


def test_closed_forms():
    k = np.array([0.005, 0.05, 0.3, 1.0, 2.0, 3.0, 10.0, 1000.0])
    gaussian = COARSE(SMOOTH, bk.Gaussian(1.0), 10.0)
    assert_allclose(gaussian.momentum_space(k[:5], 0.0), special.exp1(k[:5] ** 2) / 2, atol=3e-7, rtol=0)
    expected = 4 * np.pi * np.exp(-(k[:5] ** 2))
    assert_allclose(gaussian.momentum_space(k[:5], 0.0, "s_matrix"), expected, atol=3e-4, rtol=0)
    for of in ("amplitude", "s_matrix"):  # exp(-100) is far below the rounding of N
        with pytest.raises(dp.SolverError, match="k = 10, Y = 0 .2 of 2 points.*all but vanishes"):
            gaussian.momentum_space(k[6:], 0.0, of)

    # Power tails: 1 - N = (1 + r²)^(-3/2) gives 2π exp(-k), and the logarithm of MV gives π Qs²/k⁴ · 2.
    algebraic = COARSE(SMOOTH, lambda r: -np.expm1(-1.5 * np.log1p(r**2)), 10.0)
    assert_allclose(algebraic.momentum_space(k[2:6], 0.0, "s_matrix"), 2 * np.pi * np.exp(-k[2:6]), rtol=1e-3)
    mv = bk.Solver()(bk.RunningCoupling(7.2), bk.MV(0.1), 10.0)
    assert_allclose(mv.momentum_space(1000.0, 0.0, "s_matrix"), 2 * np.pi * 0.1 / 1000.0**4, rtol=5e-3)


@pytest.mark.parametrize("seed", range(6))
def test_initial_conditions_against_a_hankel_integral(seed):
    qs0_sq, gamma, ec = np.random.default_rng(seed).uniform([0.05, 0.9, 1], [0.5, 1.3, 20])
    expected = hankel(
        lambda r: np.exp(-((r**2 * qs0_sq) ** gamma) / 4 * np.log(1 / (0.241 * r) + ec * np.e)), K
    )
    initial = bk.MV(qs0_sq, gamma, ec)
    assert_right_or_nan(LENIENT(SMOOTH, initial, 10.0).momentum_space(K, 0.0, "s_matrix"), expected, 10)
    assert_allclose(FINE(SMOOTH, initial, 5.0).momentum_space(K, 0.0, "s_matrix"), expected, rtol=3e-3)


@pytest.mark.parametrize(("corner", "jump"), [(4.0, 1e-2), (6.1, 1e-3), (9.0, 1e-4)])
def test_a_kink_that_the_grid_hides_is_found(corner, jump):
    def exponent(r):
        return r**2 / 40 * np.log(1 / (0.241 * r) + np.e) * (1 + jump * np.maximum(np.log(r / corner), 0))

    dipole, k = LENIENT(SMOOTH, lambda r: -np.expm1(-exponent(r)), 10.0), np.geomspace(0.1, 100, 32)
    expected = hankel(lambda r: np.exp(-exponent(r)), k, corner)
    assert_right_or_nan(dipole.momentum_space(k, 0.0, "s_matrix"), expected, 10)


def test_the_default_and_the_remedy_give_the_transform_of_an_independent_solution(fine):
    expected = [
        [36.2048, 0.787096, 0.00110616, 0.000296536, 6.04527e-05, 7.03639e-06, 7.71866e-07],
        [34.9574, 1.23531, 0.0315082, 0.00519428, 0.000592571, 3.51765e-05, 2.34254e-06],
        [24.6327, 2.23796, 0.197843, 0.042738, 0.00596854, 0.00040055, 2.65221e-05],
    ]
    k, y = [0.3, 1, 2, 3, 5, 10, 20], np.array([0.0, 1.0, 5.0])[:, None]
    with pytest.raises(dp.SolverError, match="Solve with points_per_octave=8"):
        COARSE(SMOOTH, MVE, 10.0).momentum_space(k, y, "s_matrix")
    assert_allclose(bk.Solver()(SMOOTH, MVE, 10.0).momentum_space(k, y, "s_matrix"), expected, rtol=2e-4)
    assert_allclose(fine.momentum_space(k, y, "s_matrix"), expected, rtol=1e-3)
    by_hand = FINE(SMOOTH, lambda r: 1 - np.exp(-0.015 * r**2 * np.log(1 / (0.241 * r) + 18.9 * np.e)), 5.0)
    assert_allclose(by_hand.momentum_space(k, y, "s_matrix"), expected, rtol=1e-3)


@pytest.mark.parametrize("y", [0.1, 0.5, 1.3, 5.0])
@pytest.mark.parametrize("of", ["amplitude", "s_matrix"])
def test_a_coarse_grid_against_a_fine_one(fine, y, of):
    assert_right_or_nan(
        LENIENT(SMOOTH, MVE, 10.0).momentum_space(K, y, of), np.asarray(fine.momentum_space(K, y, of)), 16
    )


def test_sharp_freezing_fails_in_the_tail(mve):
    with pytest.raises(dp.SolverError, match="ripples.*freezing='smooth'.*points_per_octave=8"):
        mve.momentum_space(np.geomspace(2, 5, 20), 1.0, "s_matrix")
    k = np.array([0.1, 0.3, 1.0])
    expected = hankel(lambda r: 1 - np.asarray(mve(np.maximum(r, 1e-6), 1.0)), k)
    assert_allclose(mve.momentum_space(k, 1.0, "s_matrix"), expected, rtol=0.01)

    at = jax.jit(jax.value_and_grad(lambda p: mve.momentum_space(p[0], p[1], "s_matrix")))
    assert np.isfinite(np.hstack(at(jnp.array([0.3, 1.0])))).all()
    assert np.isnan(np.hstack(at(jnp.array([4.0, 1.0])))).all()


def test_long_steps_fail():
    euler = bk.Solver(stepper="euler", dy=0.2, points_per_octave=4)(SMOOTH, MVE, 10.0)
    with pytest.raises(dp.SolverError, match="RK4 and dy=0.05"):
        euler.momentum_space(10.0, 5.0, "s_matrix")


def test_tables(fine, tmp_path):
    bk.write_dipole(fine, tmp_path / "fine.dat")
    table = bk.read_dipole(tmp_path / "fine.dat", throw=False)
    expected = np.asarray(fine.momentum_space(K, 3.05, "s_matrix"))
    assert_right_or_nan(table.momentum_space(K, 3.05, "s_matrix"), expected, K.size)

    lines = (tmp_path / "fine.dat").read_text().splitlines()
    rounded = [line if line.startswith("#") else f"{float(line):.3e}" for line in lines]
    (tmp_path / "rounded.dat").write_text("\n".join(rounded))
    found = bk.read_dipole(tmp_path / "rounded.dat", throw=False).momentum_space(K, 3.05, "s_matrix")
    assert_right_or_nan(found, expected, 5)
    with pytest.raises(dp.SolverError, match="table is too coarse, short, kinked or noisy"):
        bk.read_dipole(tmp_path / "rounded.dat").momentum_space(K, 3.05, "s_matrix")


@pytest.mark.parametrize(("power", "r_max"), [(1.5, 12.0), (1.5, 100.0), (2.5, 8.0), (2.5, 30.0)])
def test_a_table_that_ends_before_saturation(tmp_path, power, r_max):
    r = r_max * 1.1 ** np.arange(-139, 1.0)
    block = "".join(f"{n:.17g}\n" for n in -np.expm1(-power * np.log1p(r**2)))
    (tmp_path / "short.dat").write_text(
        f"###{r[0]:.17g}\n###1.1\n###140\n###0.01\n###0\n{block}###1\n{block}"
    )
    k = np.geomspace(0.13, 10, 32)
    found = bk.read_dipole(tmp_path / "short.dat", throw=False).momentum_space(k, 0.0, "s_matrix")
    expected = 2 * np.pi * (k / 2) ** (power - 1) * special.kv(power - 1, k) / special.gamma(power)
    assert_right_or_nan(found, expected, 0 if r_max < 20 else 15)
