"""Spectral, sound-speed, hybrid and self-bound matter and crusts, against definitions and references."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import diffphys as dp
from diffphys import gravity
from diffphys.gravity import units

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow

MEV = units.MEV_PER_FM3
P0, E0 = 4.43784199e-13 * units.PER_M2, 9.54629006e-11 * units.PER_M2
SOFT = gravity.Polytrope(100, 2)
# The gammas; then the largest mass, and R in km and Λ at 1.4 M☉, from an independent integration.
SPECTRAL = [
    ([0.8651, 0.1548, -0.0151, -0.0002], (2.430488988, 12.57620356, 494.0704125)),
    ([1.1, 0.1, -0.025, 0.0008], (2.341437552, 13.60714008, 801.5260287)),
    ([0.7, 0.45, -0.1, 0.005], (2.178949778, 12.98224466, 618.1421207)),
]
NODES = np.array([4e-4, 8e-4, 1.6e-3, 3e-3, 8e-3])


def summary(eos, mass=1.4):
    star = gravity.star_of_mass(eos, mass)
    return gravity.heaviest_star(eos).mass, star.radius_km, star.tidal_deformability


@pytest.mark.parametrize("seed", range(3))
def test_spectral_matter_has_its_adiabatic_index(seed):
    x = np.linspace(0, 7.5, 4)
    gammas = np.polyfit(x, np.log(np.random.default_rng(seed).uniform(1.5, 4, 4)), 3)

    def rates(x, y):  # of e and H
        p = P0 * np.exp(x)
        return (y[0] + p) / np.exp(np.polyval(gammas, x)), p / (y[0] + p)

    x = np.linspace(0.1, 7.4, 12)
    e, rise = solve_ivp(rates, (0, 7.5), [E0, 0], "DOP853", x, rtol=1e-12, atol=1e-18).y
    eos, p = gravity.SpectralEOS(gammas[::-1]), P0 * np.exp(x)
    density = (e + p) * np.exp(-rise - eos.joints[-1])
    assert_allclose([eos.pressure(density), eos.energy_density(density)], [p, e], rtol=1e-6)
    assert_allclose(eos.sound_speed_sq(density), np.exp(np.polyval(gammas, x)) * p / (e + p), rtol=1e-4)
    with pytest.raises(dp.InputError, match="spectral form ends"):
        eos.pressure(1.0 + 0 * density)


@slow
def test_reference_spectral_stars_and_their_causal_end():
    for gammas, expected in SPECTRAL:
        assert_allclose(summary(gravity.SpectralEOS(gammas)), expected, rtol=2e-5)
    stiff = gravity.SpectralEOS([1.2, 0.05, 0, 0])
    free, last = gravity.heaviest_star(stiff), gravity.heaviest_star(stiff, causal=True)
    assert last.causal and not free.causal and last.mass < free.mass
    assert_allclose(stiff.sound_speed_sq(last.central_density * np.ones(12)), 1, rtol=1e-6)
    with pytest.raises(dp.SolverError, match="stable, causal"):
        gravity.star_of_mass(stiff, (last.mass + free.mass) / 2, causal=True)
    both = jax.tree.map(lambda *leaves: np.stack(leaves), last, free)
    assert both.causal.tolist() == [True, False] and repr(both).endswith("1 acausal")
    assert dataclasses.replace(both, eos=stiff).causal.tolist() == [True, False]
    soft = gravity.SpectralEOS(SPECTRAL[2][0])
    assert gravity.heaviest_star(soft, causal=True).mass == pytest.approx(SPECTRAL[2][1][0], rel=2e-5)


@slow
def test_reference_stars_on_the_table_of_sly(data):
    with pytest.warns(UserWarning, match="acausal"):
        sly = gravity.read_eos(data / "gravity" / "LALSimNeutronStarEOS_SLY.dat")
    for p, jump, speed_sq, mass, expected in [
        (1.154605849e-4, 0.3 * 1.200324469e-3, 0.6, 1.6, (1.92964167, 10.88247052, 67.70613396)),
        (1.443257312e-4, 0.8 * 1.30342097e-3, 1.0, 1.5, (1.846828164, 9.709368299, 38.42580236)),
    ]:
        assert_allclose(summary(gravity.ConstantSoundSpeed(p, jump, speed_sq, sly), mass), expected, 1e-5)
    eos = gravity.SoundSpeedEOS(NODES, [0.05, 0.3, 0.7, 0.5, 0.4], sly)
    assert_allclose(summary(eos), (2.443835311, 13.31200295, 755.1722126), rtol=1e-5)


@pytest.mark.parametrize("speeds_sq", [[0.05, 0.3, 0.7, 0.5, 0.4], [0, 1, 0, 0, 1]])
def test_the_speed_of_sound_is_linear_between_nodes(speeds_sq):
    eos, density = gravity.SoundSpeedEOS(NODES, speeds_sq, SOFT), np.geomspace(4.1e-4, 0.02, 12)

    def speed_sq(rho):
        return np.interp(rho, NODES, np.maximum(speeds_sq, 1e-6))

    def rates(rho, y):  # of P and e
        return y.sum() / rho * np.array([speed_sq(rho), 1])

    exact = solve_ivp(rates, (4e-4, 0.02), [1.6e-5, 4.16e-4], "DOP853", density, rtol=1e-12, atol=1e-18).y
    assert_allclose([eos.pressure(density), eos.energy_density(density)], exact, rtol=1e-8)
    assert_allclose(eos.sound_speed_sq(density), speed_sq(density), rtol=1e-6)


@pytest.mark.parametrize("k", [20.0, 100.0, 400.0])
def test_a_crust_leaves_the_core_as_it_is_and_is_never_the_denser(k):
    eos, density = gravity.WithCrust(gravity.Polytrope(k, 2), SOFT, 1e-6), np.geomspace(1e-7, 3e-3, 400)
    p, e = np.asarray(eos.pressure(density)), np.asarray(eos.energy_density(density))
    assert (np.diff(p) > -1e-18).all() and (np.diff(e) > 0).all()
    assert_allclose(e[p > 1.001e-6], (np.sqrt(p / k) + p)[p > 1.001e-6], rtol=1e-10)
    assert_allclose(p[:100], 100 * density[:100] ** 2, rtol=1e-10)
    assert_allclose(np.trapezoid((e + p) / density, density), e[-1] - e[0], rtol=1e-4)  # the first law


@slow
@pytest.mark.parametrize(
    ("matter", "x"),
    [
        (lambda x: gravity.SpectralEOS(x[:2], gravity.Polytrope(x[2], 2)), [0.9, 0.03, 10]),
        (lambda x: gravity.SoundSpeedEOS(x[:2], x[2:4], SOFT), [4e-4, 1e-3, 0.02, 0.6]),
        (lambda x: gravity.ConstantSoundSpeed(*x, SOFT), [1e-4, 5e-4, 0.8]),
    ],
    ids=["spectral", "sound speed", "hybrid"],
)
def test_derivatives(matter, x):
    def observe(x):
        star = gravity.TOV(96, max_error=1e-3)(matter(x), 2.5e-3)
        return jnp.log(star.mass * star.radius * star.tidal_deformability)

    both, x = jax.jit(jax.value_and_grad(observe)), np.array(x)
    differences = [(both(x + step)[0] - both(x - step)[0]) / 2e-5 for step in 1e-5 * np.diag(x)]
    assert_allclose(both(x)[1] * x, differences, rtol=1e-5)
    assert np.isnan(both(x * np.nan)[1]).all()


@slow
def test_the_causal_end_of_a_polytrope_and_its_derivative():
    """At gamma = 3, dP/de = 1 where P = 2ρ/3, and masses go as the fourth root of K."""

    def last(k):
        star = gravity.heaviest_star(gravity.Polytrope(k, 3), causal=True)
        return jnp.stack([star.mass, star.central_density])

    (mass, density), slopes = jax.jit(lambda k: jax.jvp(last, (k,), (k,)))(1e5)
    assert_allclose(1e5 * density**2, 2 / 3, rtol=1e-5)
    assert_allclose(slopes, [mass / 4, -density / 2], rtol=1e-7)


def test_matter_of_parts_is_saved(tmp_path):
    e = np.geomspace(1e-10, 1e-3, 9)
    table, shorter = (gravity.TabulatedEOS(100 * x**2, x) for x in (e, e[:7]))
    kinds = [
        gravity.SpectralEOS(SPECTRAL[0][0]),
        gravity.SoundSpeedEOS(NODES, np.full(5, 0.3), table),
        gravity.ConstantSoundSpeed(1e-4, 1e-4, 1.0, gravity.SoundSpeedEOS(NODES[:2], [0.1, 0.2])),
        gravity.WithCrust(table, shorter, 1e-7),
        gravity.WithCrust(gravity.SelfBound(7e-4)),
    ]
    for eos in kinds:
        dp.save(tmp_path / "eos.nc", eos)
        assert repr(dp.load(tmp_path / "eos.nc")) == repr(eos)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gravity.SpectralEOS(1.0), "list of 1 to 12"),
        (lambda: gravity.SpectralEOS([1, np.nan]), "finite"),
        (lambda: gravity.SpectralEOS([1, 0], "none"), "one of 'sly'"),
        (lambda: gravity.TOV()(gravity.SpectralEOS(np.ones((3, 4))), 1e-3), "vmap"),
        (lambda: gravity.SoundSpeedEOS(NODES, [0.1]), "one length"),
        (lambda: gravity.SoundSpeedEOS(NODES[::-1], NODES), "must rise"),
        (lambda: gravity.SoundSpeedEOS([0.24, 0.48], [0.1, 0.2]), "densities must be above 0 and at most"),
        (lambda: gravity.ConstantSoundSpeed(50, 100, 1), "transition_pressure must be"),
        (lambda: gravity.SelfBound(240), "surface_energy_density must be"),
        (lambda: gravity.WithCrust("sly"), "core must be"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
