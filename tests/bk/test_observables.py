"""Flavours, nuclei, gluons and hadrons, against direct integrals, published tables and another code."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import diffphys as dp
from diffphys import bk

SMOOTH, MVE = bk.RunningCoupling(7.2, freezing="smooth"), bk.MV(0.06, 1.0, 18.9)
MILLIBARN, HEAVY = 2.56819, {"charm_mass": 1.4, "beauty_mass": 4.75}
PARTONS = {
    "quarks": [(lambda x, mu: x**0.5 * (1 - x) ** 3, lambda z, mu: (1 - z) / z)],
    "gluon": (lambda x, mu: 3 * (1 - x) ** 5, lambda z, mu: (1 - z) ** 2 / z),
}


@pytest.fixture(scope="module")
def fine():
    return bk.Solver(1e-4, points_per_octave=8)(SMOOTH, MVE, 5.0)


@pytest.fixture(scope="module")
def lead():
    return bk.evolve_nucleus(SMOOTH, MVE, 208, 16.36)


def direct(q_sq, mass, charge_sq, amplitude):
    """F2 and FL for σ0/2 = 1 mb, by Simpson's rule in ln r and Gauss's in z."""
    r, (z, dz) = np.geomspace(1e-5, 100, 801)[:, None], special.roots_sh_legendre(200)
    eps = np.sqrt(z * (1 - z) * q_sq + mass**2)
    k0, k1 = special.k0(eps * r), special.k1(eps * r)
    transverse = (z**2 + (1 - z) ** 2) * (eps * k1) ** 2 + (mass * k0) ** 2
    longitudinal = 4 * q_sq * (z * (1 - z) * k0) ** 2
    weights = np.stack([transverse + longitudinal, longitudinal]) * r**2 * amplitude(r) @ dz
    return 3 * charge_sq * q_sq * MILLIBARN / (2 * np.pi**3) * integrate.simpson(weights, x=np.log(r[:, 0]))


@pytest.mark.parametrize(
    ("flavour", "mass", "charge_sq"), [("up", 0.14, 4 / 9), ("charm", 1.4, 4 / 9), ("beauty", 4.75, 1 / 9)]
)
@pytest.mark.parametrize("shifted", [False, True])
def test_each_flavour_against_a_direct_integral(mve, flavour, mass, charge_sq, shifted):
    y = np.log(0.01 / (1e-4 * (1 + shifted * 4 * mass**2 / 5.0)))
    expected = direct(5.0, mass, charge_sq, lambda r: np.asarray(mve(r, y)))
    found = bk.structure_functions(mve, 1e-4, 5.0, 1.0, **HEAVY, flavour=flavour, shift_x=shifted)
    assert_allclose(found, expected, rtol=2e-5)


def test_the_flavours_add_up_and_the_data_choose(mve):
    x, q_sq, options = np.array([1e-5, 1e-3]), np.array([2.0, 40.0]), {**HEAVY, "shift_x": "charm"}
    parts = {
        flavour: np.array(bk.structure_functions(mve, x, q_sq, 16.0, flavour=flavour, **options))
        for flavour in ("all", "light", "up", "down", "strange", "charm", "beauty")
    }
    assert_allclose(parts["up"] + parts["down"] + parts["strange"], parts["light"], rtol=1e-13)
    assert_allclose(parts["light"] + parts["charm"] + parts["beauty"], parts["all"], rtol=1e-13)
    assert_allclose(parts["light"], bk.structure_functions(mve, x, q_sq, 16.0), rtol=1e-13)
    f2, fl = parts["charm"]
    for observable, expected in {"f2": f2, "fl": fl, "sigma_r": f2 - fl / 5}.items():
        data = bk.Data(x, q_sq, 0.5, flavour="charm", observable=observable)
        assert_allclose(bk.predict(mve, data, 16.0, **options), expected, rtol=1e-13)
    assert_allclose(bk.reduced_cross_section(mve, data, 16.0, **options), expected, rtol=1e-13)


def test_derivatives_of_shifted_quarks(mve):
    def f(mass):
        return bk.structure_functions(mve, 1e-3, 5.0, 16.0, charm_mass=mass, shift_x=True).f2

    value, slope = jax.jit(jax.vmap(jax.value_and_grad(f)))(jnp.array([1.4, 4.0]))  # the second passes x0
    assert_allclose(value, [f(1.4), np.nan], rtol=1e-12)
    assert_allclose(slope, [(f(1.4001) - f(1.3999)) / 2e-4, np.nan], rtol=1e-6)


def test_the_thickness_of_nuclei():
    found = bk.Nucleus(MVE, 208, np.array([0, 20, 30]), 16.36).thickness
    assert_allclose(found, [0.0004130667, 0.0003234657, 0.0001578225], rtol=1e-4)
    b = np.linspace(0, 150, 1501)
    for mass_number in (4, 63, 238):
        thickness = np.asarray(bk.Nucleus(MVE, mass_number, b, 16.36).thickness)
        assert_allclose(integrate.simpson(2 * np.pi * b * thickness, x=b), 1, rtol=1e-6)


def by_hand(r):
    return -math.expm1(-0.015 * r**2 * math.log(1 / (0.241 * r) + 18.9 * math.e))


@pytest.mark.parametrize("proton", [MVE, by_hand])
def test_lead_against_the_published_tables(proton):
    """Lappi and Mäntysaari (2013), at b = 0 and 30/GeV, and Y = 0 and 10."""
    expected = [
        [[3.32546e-05, 0.0201419, 0.19538, 0.85508], [0.00133684, 0.204873, 0.643863, 0.972341]],
        [[1.27059e-05, 0.00774415, 0.0797018, 0.521934], [0.000681035, 0.126177, 0.475975, 0.904279]],
    ]
    for b, table in zip((0, 30), expected, strict=True):
        dipole = bk.Solver()(bk.RunningCoupling(7.2), bk.Nucleus(proton, 208, b, 16.36), 10.0)
        assert_allclose(dipole([0.01, 0.3, 1.0, 3.0], [[0.0], [10.0]]), table, rtol=1e-3)


def test_a_thin_nucleus_is_right_where_the_proton_is_black():
    thin = bk.Nucleus(bk.Gaussian(1.0), 208, 45.0, 16.36)
    assert_allclose(thin(20.0), -np.expm1(-100 * thin.opacity), rtol=1e-13)
    assert thin(20.0) < 0.9
    with pytest.raises(dp.InputError, match="method exponent"):
        bk.Nucleus(by_hand, 208, 45.0, 16.36)
    at = jax.vmap(lambda b: bk.Nucleus(lambda r: -jnp.expm1(-(r**2) / 4), 208, b, 16.36)(1.0))
    assert np.isnan(at(jnp.array([10.0, 45.0, -1.0]))).tolist() == [False, True, True]


def test_nuclear_structure_functions_against_a_direct_integral(lead):
    b = np.linspace(0, 100, 2001)
    opacity = np.asarray(bk.Nucleus(MVE, 208, b, 16.36).opacity)

    def integrated(r):
        exponent = np.asarray(MVE.exponent(r))
        n = np.where(opacity > 1, -np.expm1(-opacity * exponent), -opacity * np.expm1(-exponent))
        return integrate.trapezoid(2 * np.pi * b * n, b)[:, None] / MILLIBARN

    expected = direct(5.0, 0.14, 2 / 3, integrated)
    proton = 16.36 * direct(5.0, 0.14, 2 / 3, lambda r: np.asarray(MVE(r)))
    assert_allclose(lead.structure_functions(0.01, 5.0), expected, rtol=2e-5)
    assert_allclose(lead.modification(0.01, 5.0), expected / (208 * proton), rtol=2e-5)


def test_shadowing_grows_towards_small_x_and_fades_for_small_dipoles(lead):
    ratio = np.asarray(lead.modification([1e-2, 1e-4, 1e-6], [[1.0], [10.0], [100.0]]).f2)
    assert (np.diff(ratio, axis=0) > 0).all() and (np.diff(ratio, axis=1) < 0).all() and ratio.max() < 1
    assert_allclose(lead.ratio(lead.dipoles(1e-3, 0.0)), 1, atol=1e-6)
    assert_allclose(lead.dipoles(1.0, 10.0)[0], bk.Solver()(SMOOTH, MVE, 10.0)(1.0, 10.0), rtol=1e-10)
    assert "A = 208" in repr(lead) and lead.plot().figure is not None
    assert_allclose(bk.evolve_nucleus(SMOOTH, MVE, 2, 16.36).modification(1e-4, 2.0), 1, atol=1e-6)
    with pytest.raises(dp.SolverError, match="Lower r_min"):
        bk.evolve_nucleus(SMOOTH, bk.MV(1e6), 208, 16.36)


@pytest.mark.slow
def test_derivatives_of_the_modification():
    def f(p):
        proton, solver = bk.MV(p[0], 1.0, 18.9), bk.Solver(points_per_octave=4)
        return bk.evolve_nucleus(SMOOTH, proton, p[1], p[2], solver=solver).modification(1e-4, 5.0).f2

    p = np.array([0.06, 208, 16.36])
    slopes = [(f(p + step) - f(p - step)) / (2 * step.sum()) for step in np.diag(1e-4 * p)]
    found = jax.jit(jax.vmap(jax.grad(f)))(np.stack([p, p * [-1, 1, 1]]))
    assert_allclose(found, [slopes, [np.nan] * 3], rtol=1e-5)


def test_the_adjoint_dipole_and_the_gluon_distribution(fine):
    expected = [
        [21.854, 3.21515, 0.00841916, 0.000637657, 0.000123739, 1.41545e-05, 1.54616e-06],
        [20.4767, 3.20264, 0.0956445, 0.0122752, 0.00125783, 7.14129e-05, 4.70273e-06],
        [11.6005, 3.34631, 0.443678, 0.0979608, 0.0131244, 0.000834466, 5.38267e-05],
    ]
    k, y = np.array([0.3, 1, 2, 3, 5, 10, 20]), np.array([[0.0], [1.0], [5.0]])
    assert_allclose(fine.momentum_space(k, y, of="adjoint"), expected, rtol=2e-5)
    # For N = r² Qs²/4 at small r, the collinear limit σ0 N = π² r² αs xg/3 fixes the integral of φ.
    # With 2N - N², a dipole of gluons scatters twice as much as one of quarks, and not 9/4 times.
    gaussian = bk.Solver(1e-4, points_per_octave=8)(SMOOTH, bk.Gaussian(1.0), 5.0)
    k = np.geomspace(0.05, 5, 32)
    xg = integrate.trapezoid(np.asarray(bk.gluon_distribution(gaussian, k, 0.0, 16.0, 0.2)), 2 * np.log(k))
    assert_allclose(xg, 8 / 9 * 3 * 2 * 16.0 * MILLIBARN / (4 * np.pi**2 * 0.2), rtol=1e-3)


def test_hadrons_against_an_independent_code(fine):
    expected = [0.0060153, 7.892e-05, 3.5242e-06, 0]  # the last is beyond the kinematic limit
    assert_allclose(
        bk.forward_hadrons(fine, [1, 2, 3, 9], 3.2, 200, z_min=0.2, **PARTONS), expected, rtol=2e-5
    )

    def one_at_a_time(x, mu):
        return math.sqrt(x) * (1 - x) ** 3 * mu / 4 if x < 1 else 0.0

    halves = [(one_at_a_time, PARTONS["quarks"][0][1])] * 2
    quarks = bk.forward_hadrons(fine, 2.0, 3.2, 200, quarks=halves, z_min=0.2)
    gluons = bk.forward_hadrons(fine, 2.0, 3.2, 200, gluon=PARTONS["gluon"], z_min=0.2)
    assert_allclose(quarks + gluons, expected[1], rtol=2e-5)


def test_hadrons_from_above_x0(fine):
    with pytest.raises(dp.InputError, match="above x0.*freeze=True"):
        bk.forward_hadrons(fine, 4.0, 0.5, 200, z_min=0.2, **PARTONS)
    t, dt = special.roots_sh_legendre(32)
    z, ((xq, fragmentation),) = 0.2 + 0.8 * t, PARTONS["quarks"]
    s_matrix = np.asarray(fine.momentum_space(4 / z, 0.0, "s_matrix"))
    expected = (
        0.8 * dt @ (xq(0.02 * np.exp(0.5) / z, 4) * s_matrix * fragmentation(z, 4) / (2 * np.pi * z) ** 2)
    )
    found = bk.forward_hadrons(fine, 4.0, 0.5, 200, quarks=PARTONS["quarks"], z_min=0.2, freeze=True)
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.slow
def test_derivatives_of_hadrons(fine):
    def f(p):
        gluon = (lambda x, mu: (1 - x) ** p[2], PARTONS["gluon"][1])
        return bk.forward_hadrons(fine, p[0], p[1], 200.0, gluon=gluon, z_min=0.1)

    p = np.array([2.0, 3.2, 5.0])
    slopes = [(f(p + step) - f(p - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    found = jax.jit(jax.vmap(jax.grad(f)))(np.stack([p, [2.0, 0.0, 5.0]]))
    assert_allclose(found, [slopes, [np.nan] * 3], rtol=1e-5)


@pytest.mark.slow
def test_hadrons_that_cannot_be_trusted(fine, mve):
    with pytest.raises(dp.SolverError, match="freezing='smooth'"):
        bk.forward_hadrons(mve, 3.0, 2.5, 200, z_min=0.2, **PARTONS)
    with pytest.raises(dp.SolverError, match="integral over z"):
        bk.forward_hadrons(fine, 1.0, 3.2, 200, gluon=(PARTONS["gluon"][0], lambda z, mu: 1.0 * (z < 0.5)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda d: bk.structure_functions(d, 1e-3, 2.0, 16.0, flavour="beauty"), "needs beauty_mass"),
        (lambda d: bk.structure_functions(d, 1e-3, 2.0, 16.0, flavour="top"), "flavour must be"),
        (lambda d: bk.structure_functions(d, 1e-3, 2.0, 16.0, shift_x="c"), "shift_x"),
        (
            lambda d: bk.structure_functions(d, 5e-3, 2.0, 16.0, **HEAVY, shift_x=True),
            "shift_x takes x up to",
        ),
        (lambda d: bk.reduced_cross_section(d, bk.Data(1e-3, 2.0, observable="fl"), 16.0), "bk.predict"),
        (lambda d: bk.Data(1e-3, 2.0), "needs y"),
        (lambda d: bk.Nucleus(0.06, 208, 0.0, 16.0), "proton_initial"),
        (lambda d: bk.Nucleus(MVE, 0.5, 0.0, 16.0), "mass_number"),
        (lambda d: bk.Solver()(SMOOTH, bk.Nucleus(MVE, 208, [0.0, 1.0], 16.0)), "vmap"),
        (lambda d: bk.forward_hadrons(d, 2.0, 3.0, 200.0), "Give quarks"),
        (lambda d: bk.forward_hadrons(d, 2.0, 3.0, 200.0, gluon=(lambda x: x, lambda z: z)), "and a scale"),
        (lambda d: bk.forward_hadrons(d, 2.0, 3.0, 200, gluon=[lambda x, mu: np.nan] * 2), "not finite"),
        (lambda d: bk.forward_hadrons(d, 1.0, 6.0, 5020.0, **PARTONS), "y_max=10"),
        (lambda d: bk.forward_hadrons(d, 2.0, 1.0, 5020.0, **PARTONS), "Lower r_min, or raise z_min"),
    ],
)
def test_bad_arguments(fine, call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call(fine)
