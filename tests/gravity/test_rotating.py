"""Rotating stars against reference values, static stars, and the first law of equilibria."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import gravity

CASES = json.loads(Path(__file__).with_name("reference_stars.json").read_text())["rotating"]
STANDARD, DENSITY = gravity.Polytrope(100, 2), 1.28e-3
APR4 = (34.269, 2.83, 3.445, 3.348)


def polytrope(gamma, ratio):
    """With P/ρ = `ratio` at `DENSITY`."""
    return gravity.Polytrope(ratio / DENSITY ** (gamma - 1), gamma)


def first_law(before, middle, after):
    """dM over Ω dJ + N(pole) dM₀, which is 1 between any uniformly rotating stars of one matter."""
    pole = middle.metric(0.0, 0.0, middle.axis_ratio * middle.coordinate_radius)[1]
    spin, baryons = after.angular_momentum - before.angular_momentum, after.baryon_mass - before.baryon_mass
    return (after.mass - before.mass - pole * baryons) / (middle.omega * spin)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['axis_ratio']}-{case['j_law']}")
def test_conformally_flat_reference_stars(case):
    star = gravity.Rotating(theory="conformally_flat")(STANDARD, DENSITY, case["axis_ratio"], case["j_law"])
    found = vars(star) | {"central_dragging": star.metric(0.0, 0.0, 0.0)[2]}
    for source, rtol in [("expected", 1.5e-4), ("rns", 4e-3)]:
        assert_allclose([found[name] for name in case[source]], list(case[source].values()), rtol, atol=1e-14)
    assert np.isnan(star.quadrupole) and "conformal flatness" in repr(star)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['axis_ratio']}-{case['j_law']}")
def test_general_relativity_agrees_with_rns_to_its_own_error(case):
    star, expected = gravity.Rotating()(STANDARD, DENSITY, case["axis_ratio"], case["j_law"]), case["rns"]
    rtol = 2e-4 + 1e-4 / (1 - case["axis_ratio"] or 1)  # on its grid a small flattening fixes the rate poorly
    assert_allclose([getattr(star, name) for name in expected], list(expected.values()), rtol, atol=1e-14)
    assert star.flatness_error == 0


@pytest.mark.parametrize("seed", range(5))
def test_slow_stars_of_any_index_are_static_ones_within_their_error(seed):
    rng = np.random.default_rng(seed)
    eos = polytrope(1 + 1 / rng.uniform(0.2, 2.8), 10 ** rng.uniform(-4, -1))
    star, static = gravity.Rotating()(eos, DENSITY, 1 - 1e-7), gravity.TOV()(eos, DENSITY)
    found = [star.mass, star.baryon_mass, star.radius, star.angular_momentum / star.omega]
    expected = [static.mass, static.baryon_mass, static.radius, static.moment_of_inertia]
    assert_allclose(found, expected, rtol=min(float(star.error), 2e-5))
    assert_allclose(star.kepler_omega, np.sqrt(static.mass / static.radius**3), rtol=2e-5)


@pytest.mark.parametrize(
    ("gamma", "ratio", "q"), [(1.5, 0.02, 0.7), (2, 0.8, 0.7), (3, 0.5, 0.6), (4, 1, 0.9)]
)
def test_first_law(gamma, ratio, q):
    stars = [gravity.Rotating()(polytrope(gamma, ratio), DENSITY, q + step) for step in (2e-3, 0, -2e-3)]
    assert_allclose(first_law(*stars), 1, rtol=2e-4)


def test_nearly_uniform_matter_makes_a_spheroid_of_maclaurin():
    q, e = 0.7, np.sqrt(1 - 0.7**2)
    stars = [gravity.Rotating()(gravity.Polytrope(1e-7, 1 + 1 / n), 1.0, q) for n in (0.01, 0.02)]
    stiff, softer = (star.omega**2 * q * star.radius**3 / (1.5 * star.mass) for star in stars)  # Ω²/2πρ
    exact = (q * (3 - 2 * e**2) * np.arcsin(e) - 3 * e * q**2) / e**3
    assert_allclose(2 * stiff - softer, exact, rtol=1e-4)  # extrapolated to n = 0


@pytest.mark.parametrize("j_law", [None, 0.7])
def test_sources_and_metric_integrate_to_mass_and_spin(j_law):
    star = gravity.Rotating()(STANDARD, DENSITY, 0.62, j_law)
    step = float(star.coordinate_radius) / 300
    arm, z = np.meshgrid(*2 * [step * (np.arange(320) + 0.5)])
    x, y = 0.6 * arm, -0.8 * arm
    (energy, stress, (sx, sy, sz)), (_, lapse, omega) = star.sources(x, y, -z), star.metric(x, y, z)
    spin = x * sy - y * sx
    totals = [
        (4 * np.pi * arm * step**2 * f).sum() for f in (lapse * (energy + stress) + 2 * omega * spin, spin)
    ]
    assert_allclose(totals, [star.mass, star.angular_momentum], rtol=1e-4)
    assert not np.any(sz)
    phi, lapse, omega = star.metric(3e5, 0.0, 4e5)
    far = [1e6 * (phi - 1), 5e5 * (1 - lapse), omega * 5e5**3 / 2]
    assert_allclose(far, [star.mass, star.mass, star.angular_momentum], rtol=1e-2)


@pytest.mark.parametrize(
    ("k", "density", "q", "expected"),
    [
        (100, 1.28e-3, 0.7, (1.62728923, 11.693403, 0.0245158766, 1.50374997)),
        (1, 0.6180339887498949, 0.834, (0.160561136, 0.67942798, 0.400438571, 0.00949108619)),
    ],
)
def test_full_relativity_lies_within_the_flatness_error(k, density, q, expected):
    star = gravity.Rotating(theory="conformally_flat")(gravity.Polytrope(k, 2), density, q)
    differences = np.abs(np.array([star.mass, star.radius, star.omega, star.angular_momentum]) / expected - 1)
    assert star.flatness_error / 4 < differences.max() < star.flatness_error


def test_mass_shedding():
    last = gravity.Rotating()(STANDARD, DENSITY, 0.58)
    assert 0.99 < last.equatorial_omega / last.kepler_omega < 1
    for q in (0.575, 0.5, 0.2):
        with pytest.raises(dp.SolverError, match="past mass shedding"):
            gravity.Rotating()(STANDARD, DENSITY, q)
    limit = gravity.Rotating()(STANDARD, DENSITY, mass_shedding=True)
    assert_allclose(limit.omega, limit.kepler_omega, rtol=1e-9)
    assert gravity.Rotating()(STANDARD, DENSITY, omega=0.9999 * limit.omega).axis_ratio < 0.585
    for spin in ({"omega": 1.0001 * limit.omega}, {"angular_momentum": 1.0001 * limit.angular_momentum}):
        with pytest.raises(dp.SolverError, match="past mass shedding"):
            gravity.Rotating()(STANDARD, DENSITY, **spin)
    failed = gravity.Rotating(throw=False)(STANDARD, DENSITY, 0.5)
    assert np.isnan(
        [failed.mass, failed.omega, failed.quadrupole, failed.isco_radius, *failed.metric(0.0, 0.0, 0.0)]
    ).all()


def test_by_frequency():
    by_shape = gravity.Rotating()(STANDARD, DENSITY, 0.65)
    star = gravity.Rotating()(STANDARD, DENSITY, frequency_hz=float(by_shape.frequency_hz))
    assert_allclose(by_shape.frequency_hz, 0.0256863 / (2 * np.pi * 4.925490948e-6), rtol=1e-4)
    assert_allclose([star.axis_ratio, star.mass], [0.65, by_shape.mass], rtol=1e-7)
    assert gravity.Rotating()(STANDARD, DENSITY, omega=0.0).angular_momentum == 0
    with pytest.raises(dp.SolverError, match="past mass shedding"):
        gravity.Rotating()(STANDARD, DENSITY, omega=0.0265)


def test_fourth_order_and_too_few_cells_or_iterations():
    masses = [gravity.Rotating(cells, max_error=0.1)(STANDARD, DENSITY, 0.7).mass for cells in (24, 48, 96)]
    assert_allclose((masses[0] - masses[1]) / (masses[1] - masses[2]), 16, rtol=0.3)
    with pytest.raises(dp.SolverError, match="not resolved"):
        gravity.Rotating(16)(STANDARD, DENSITY, 0.7)
    with pytest.raises(dp.SolverError, match="did not converge"):
        gravity.Rotating(max_iterations=3)(STANDARD, DENSITY, 0.7)


@pytest.mark.slow
def test_a_table_spins_as_the_matter_it_was_made_from():
    eos, densities = gravity.PiecewisePolytrope(*APR4), np.geomspace(1e-13, 1.6e-3, 3000)
    table = gravity.TabulatedEOS(eos.pressure(densities), eos.energy_density(densities))
    stars = [gravity.Rotating()(matter, 1.4e-3, 0.6) for matter in (eos, table)]
    assert_allclose(*[[star.mass, star.radius, star.omega] for star in stars], rtol=1e-4)
    around = [gravity.Rotating()(eos, 1.4e-3, q) for q in (0.602, 0.598)]
    assert_allclose(first_law(around[0], stars[0], around[1]), 1, rtol=1e-3)
    with pytest.raises(dp.SolverError, match="not extrapolated"):
        gravity.Rotating()(table, 1.5e-3, 0.35, 0.5)  # its densest matter is off the centre


@pytest.mark.slow
def test_gradients_for_stiff_matter_at_a_given_rate_of_the_j_law():
    def observe(p):
        star = gravity.Rotating()(gravity.PiecewisePolytrope(*p[:4]), p[4] / 1e3, j_law=p[5], omega=p[6] / 10)
        return star.mass + star.radius / 5 + star.angular_momentum + 300 * star.sources(2.0, 1.0, 0.0)[2][1]

    p = np.array([*APR4, 1.7, 0.9, 0.6])
    differences = [(observe(p + step) - observe(p - step)) / 2e-4 for step in 1e-4 * np.eye(7)]
    assert_allclose(jax.jit(jax.grad(observe))(p), differences, rtol=1e-4)


@pytest.mark.slow
def test_derivatives_at_rest():
    def observe(k, q):
        star = gravity.Rotating()(gravity.Polytrope(k, 2), DENSITY, q)
        return jnp.stack([star.mass, star.omega])

    assert_allclose(jax.jit(jax.jacfwd(observe))(100.0, 1.0), [0.011895395, 0], rtol=1e-4)
    slope = (observe(100.0, 1.0) - observe(100.0, 1 - 1e-5))[0] / 1e-5
    assert_allclose(jax.jit(jax.jacfwd(observe, 1))(100.0, 1.0), [slope, -np.inf], rtol=1e-4)
