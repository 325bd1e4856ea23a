"""The heaviest rotating stars and their sequences, against static stars, RNS and scans."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import gravity

STANDARD = gravity.Polytrope(100, 2)
COARSE = {"solver": gravity.Rotating(32, 10, max_error=0.1)}
slow = pytest.mark.slow


def twins(jump):
    """The standard polytrope, then a jump at ρ = 1e-3, and inside that the stiffest causal matter."""
    density, inner = np.geomspace(1e-9, 1e-3, 60), np.linspace(1e-4, 0.06, 20)
    pressures = np.append(100 * density**2, inner)
    return gravity.TabulatedEOS(pressures, np.append(density + 100 * density**2, 1e-3 + jump + inner))


def test_the_heaviest_star_is_a_maximum_along_mass_shedding():
    star = gravity.heaviest_rotating_star(STANDARD)
    densities = star.central_density * np.array([0.99, 1.01])
    around = gravity.rotating_sequence(STANDARD, central_density=densities, mass_shedding=True)
    assert_allclose(around.mass, star.mass, rtol=2e-5)
    assert np.all(around.mass < star.mass) and np.isclose(star.omega, star.kepler_omega)
    with pytest.raises(dp.SolverError, match=r"above the maximum at this spin, 1\.88"):
        COARSE["solver"](STANDARD, mass=1.9, mass_shedding=True)


@pytest.mark.parametrize("jump", [8e-4, 6e-3])
def test_at_rest_it_is_the_static_one_of_either_branch(jump):
    star = gravity.heaviest_rotating_star(
        twins(jump), omega=0.0, solver=gravity.Rotating(48, 4, max_error=0.01)
    )
    centres = [star.central_density * 1.03, star.central_density / 1.03, 0.999e-3, 1.2e-2]
    others = [gravity.TOV()(twins(jump), density).mass for density in centres]
    assert_allclose(star.mass, gravity.TOV()(twins(jump), star.central_density).mass, rtol=float(star.error))
    assert star.mass * (1 + star.error) > max(others)
    assert np.isclose(star.central_log_enthalpy, np.log(1.2), rtol=0.01) == (jump > 1e-3)  # on the cusp


@slow
def test_the_line_of_collapse():
    line = gravity.collapse_line(STANDARD, 3, **COARSE)
    assert_allclose([line.mass[0], line.central_density[0]], [1.63727615, 3.18242e-3], rtol=1e-4)
    assert_allclose(line.angular_momentum / line.angular_momentum[-1], [0, 0.5, 1])
    given = {"central_density": line.central_density[1] * np.array([0.98, 1.02]), **COARSE}
    around = gravity.rotating_sequence(STANDARD, angular_momentum=line.angular_momentum[1], **given)
    assert np.all(around.mass < line.mass[1]) and np.all(around.baryon_mass < line.baryon_mass[1])


def test_a_curve_at_a_given_rate_starts_near_mass_shedding():
    curve = gravity.rotating_mass_radius_curve(STANDARD, 4, frequency_hz=716, **COARSE)
    assert_allclose(curve.frequency_hz, 716)
    assert 0.8 < curve.omega[0] / curve.kepler_omega[0] < 1 and np.all(np.diff(curve.mass) > 0)
    assert "RotatingStar[4]" in repr(curve) and curve.plot().has_data() and curve.causal.all()
    with pytest.raises(dp.SolverError, match="no maximum at this spin"):
        gravity.rotating_mass_radius_curve(STANDARD, frequency_hz=3000, **COARSE)


def test_a_family_can_end_where_causality_does():
    eos = gravity.Polytrope(1e5, 3)
    star = gravity.heaviest_rotating_star(eos, frequency_hz=500, causal=True, **COARSE)
    assert star.causal and np.isclose(eos.sound_speed_sq(star.central_density), 1, rtol=1e-5)


@pytest.mark.parametrize("causal", [False, True])
def test_a_curve_ends_where_its_table_does(causal):
    density = np.geomspace(1e-9, 1.28e-3, 80)
    eos = gravity.TabulatedEOS(100 * density**2, density + 100 * density**2)
    curve = gravity.rotating_mass_radius_curve(eos, 2, causal=causal, **COARSE)
    assert_allclose([curve.central_density[-1], curve.mass[-1]], [1.28e-3, 1.69531893], rtol=2e-3)
    with pytest.raises(dp.SolverError, match="a table may end too soon"):
        gravity.heaviest_rotating_star(eos, causal=causal, **COARSE)


def test_conditions_broadcast_and_failures_stay_apart():
    given = {"central_density": [[1e-3], [2e-3]], "axis_ratio": [1.0, 0.8, 0.4], **COARSE}
    stars = gravity.rotating_sequence(STANDARD, throw=False, **given)
    assert stars.ok.tolist() == 2 * [[True, True, False]] and np.isnan(stars.quadrupole[:, 2]).all()
    one = COARSE["solver"](STANDARD, 2e-3, 0.8)
    assert (stars.mass[1, 1], stars.isco_radius[1, 1]) == (one.mass, one.isco_radius)
    with pytest.raises(dp.SolverError, match="2 of 6 failed"):
        gravity.rotating_sequence(STANDARD, **given)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gravity.rotating_sequence(STANDARD, mass=[1, 1.2], omega=[0, 0.1, 0.2]), "must broadcast"),
        (lambda: gravity.rotating_sequence(STANDARD, mass=[], omega=0.0), "at least one star"),
        (lambda: gravity.rotating_sequence(STANDARD, mass=1.0, frequency=100), "no argument frequency"),
        (lambda: gravity.heaviest_rotating_star(STANDARD, mass=1.0), "no argument mass"),
        (lambda: gravity.heaviest_rotating_star(STANDARD, mass_shedding=False), "Give one of"),
        (lambda: gravity.collapse_line(STANDARD, solver=gravity.TOV()), "must be a Rotating"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()


@slow
def test_the_derivatives_of_the_heaviest_star():
    def observe(gamma):
        star = gravity.heaviest_rotating_star(gravity.Polytrope(100, gamma), **COARSE)
        return jnp.stack([star.mass, star.radius, star.central_density])

    slopes = jax.jit(jax.jacfwd(observe))(2.0)
    assert_allclose(slopes, (observe(2.001) - observe(1.999)) / 2e-3, rtol=1e-4)
