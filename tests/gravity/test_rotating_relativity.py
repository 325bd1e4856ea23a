"""Stars in general relativity against an independent solver, exact limits, finer grids and differences."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import gravity

# From another solver of the same four equations, extrapolated from 512 and 1024 cells with 48 modes.
CASES = json.loads(Path(__file__).with_name("reference_rotating.json").read_text())
STANDARD, DENSITY, SOLVER = gravity.Polytrope(100, 2), 1.28e-3, gravity.Rotating()
NUMBERS = "mass", "baryon_mass", "radius", "axis_ratio", "omega", "angular_momentum", "t_over_w", "quadrupole"
slow = pytest.mark.slow


def linear(speed_sq, surface, highest=0.05):
    pressures = jnp.linspace(0, highest, 30)
    return gravity.TabulatedEOS(pressures, surface + pressures / speed_sq)


def hybrid(jump):
    """Self-bound matter with a jump at P = 2e-4, inside which it is stiffer."""
    outer, inner = np.linspace(0, 2e-4, 5), np.linspace(2e-4, 0.02, 25)
    energies = jnp.append(5e-4 + 3 * outer, 1.1e-3 + jump + 1.25 * (inner - 2e-4))
    return gravity.TabulatedEOS(np.append(outer, inner), energies)


def numbers(star, names=NUMBERS):
    return jnp.stack([getattr(star, name) for name in names])


@pytest.mark.filterwarnings("ignore:.*acausal")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_stars_within_their_error(case, request):
    match case["eos"]:
        case {"kind": "polytrope", "k": k, "gamma": gamma}:
            eos = gravity.Polytrope(k, gamma)
        case {"kind": "table", "file": name}:
            eos = gravity.read_eos(request.getfixturevalue("data") / "gravity" / name)
        case {"kind": "linear", "sound_speed_sq": speed_sq, "surface_energy_density": surface}:
            eos = linear(speed_sq, surface)
        case _:
            eos = linear(1e9, 1.0, 2.0)
    star, expected = SOLVER(eos, **case["given"]), case["expected"]
    at_surface = {"isco_radius": "radius", "retrograde_isco_radius": "radius", "isco_omega": "kepler_omega"}
    expected = {name: value or expected[at_surface[name]] for name, value in expected.items()}
    assert_allclose(numbers(star, expected), list(expected.values()), rtol=min(float(star.error), 1e-4))
    assert star.error < 4e-4


@pytest.mark.parametrize("seed", range(8))
def test_the_error_covers_the_difference_from_a_finer_grid(seed):
    rng = np.random.default_rng(seed)
    polytropes = [gravity.Polytrope(100, 1 + 1 / n) for n in (rng.uniform(0.1, 1), rng.uniform(1, 2.5))]
    eos = [*polytropes, linear(rng.uniform(0.3, 1), 7e-4), hybrid(rng.uniform(1e-4, 1e-3))][seed % 4]
    spins = [{"mass_shedding": True}, {"axis_ratio": 0.999}, {"axis_ratio": 0.5, "j_law": 0.7}]
    given = spins[seed % 3] | {"central_log_enthalpy": rng.uniform(0.2, 0.5)}
    fine = gravity.Rotating(120, 36)(eos, **given)
    for solver in (SOLVER, gravity.Rotating(32, 12, max_error=0.5)):
        star = solver(eos, **given)
        assert_allclose(numbers(star), numbers(fine), rtol=float(star.error))


def test_the_error_covers_the_quadrupole_of_a_slow_star_wherever_a_jump_lies_in_its_cell():
    crust, core = np.geomspace(1e-12, 1e-6, 20), np.linspace(1e-6, 0.02, 20)
    eos = gravity.TabulatedEOS(np.append(crust, core), np.append(np.sqrt(crust) / 10, 7e-4 + 2 * core))
    given = {"central_log_enthalpy": np.linspace(0.35, 0.42, 4), "frequency_hz": 10.0}
    stars = gravity.rotating_sequence(eos, **given)
    fine = gravity.rotating_sequence(eos, solver=gravity.Rotating(400, 6), **given)
    assert 0.4 < np.max(np.abs(stars.quadrupole / fine.quadrupole - 1) / stars.error) < 1


def test_the_error_covers_a_ring_of_a_denser_phase():
    rho, core = np.geomspace(1e-5, 1e-3, 60), np.linspace(1e-4, 0.02, 20)
    eos = gravity.TabulatedEOS(np.append(1e5 * rho**3, core), np.append(rho + 5e4 * rho**3, 2e-3 + core))
    given = {"central_log_enthalpy": 0.105, "axis_ratio": 0.5, "j_law": 0.5}
    star, fine = (gravity.Rotating(72, modes, max_error=0.01)(eos, **given) for modes in (24, 64))
    assert 0.2 < np.abs(numbers(star) / numbers(fine) - 1).max() / star.error < 1


@pytest.mark.parametrize("frequency", [1.0, 1e-3, 1e-9])
def test_very_slow_stars_keep_their_quadrupole_and_inertia(frequency):
    for eos in (STANDARD, hybrid(3e-4)):
        star, faster = (SOLVER(eos, 2e-3, frequency_hz=f) for f in (frequency, 3.0))
        assert_allclose(star.reduced_quadrupole, faster.reduced_quadrupole, rtol=3e-5)
        assert_allclose(star.t_over_w / frequency**2, faster.t_over_w / 9, rtol=3e-5)
        assert_allclose(star.moment_of_inertia, gravity.TOV()(eos, 2e-3).moment_of_inertia, rtol=2e-5)


@pytest.mark.parametrize("eos", [gravity.Polytrope(1, 2), gravity.Polytrope(1, 3), linear(1 / 3, 1.0)])
def test_in_a_weak_field_the_quadrupole_is_that_of_the_love_number(eos):
    star = SOLVER(eos, central_log_enthalpy=1e-6, axis_ratio=1 - 1e-6)
    static = gravity.TOV()(eos, star.central_density)
    assert_allclose(
        star.quadrupole, -2 / 3 * static.love_number * static.radius**5 * star.omega**2, rtol=1e-4
    )


def test_a_star_at_rest_has_schwarzschild_s_orbits_and_redshift():
    star = SOLVER(STANDARD, 3e-3, omega=0.0)
    orbit = [
        star.isco_radius,
        star.retrograde_isco_radius,
        1 / star.isco_omega,
        -1 / star.retrograde_isco_omega,
    ]
    assert_allclose(orbit, star.mass * np.array([6, 6, 6**1.5, 6**1.5]), rtol=1e-5)
    redshifts = [star.polar_redshift, star.forward_redshift, star.backward_redshift]
    assert_allclose(redshifts, (1 - 2 * star.mass / star.radius) ** -0.5 - 1, rtol=1e-6)
    assert abs(star.quadrupole) < 1e-10 and np.isnan(star.reduced_quadrupole) and star.t_over_w == 0


def test_light_from_the_equator_follows_the_metric():
    star = SOLVER(STANDARD, 2.5e-3, 0.6)
    _, lapse, dragging = star.metric(star.coordinate_radius, 0.0, 0.0)
    for redshift, sense in [(star.forward_redshift, 1), (star.backward_redshift, -1)]:
        impact = 1 / (dragging + sense * lapse / star.radius)  # L/E of a tangential ray
        time_rate = (lapse**2 - (star.radius * (star.omega - dragging)) ** 2) ** -0.5
        assert_allclose(1 + redshift, time_rate * (1 - star.omega * impact), rtol=1e-6)
        assert_allclose(time_rate, 1 + star.polar_redshift, rtol=1e-6)


@pytest.mark.parametrize("j_law", [None, 1.0])
def test_any_two_conditions_give_the_same_star(j_law):
    solver = gravity.Rotating(32, 10, max_error=0.1)
    star = solver(STANDARD, DENSITY, 0.75, j_law)
    pairs = (
        "central_density angular_momentum",
        "central_log_enthalpy mass",
        "baryon_mass omega",
        "mass axis_ratio",
    )
    for pair in pairs:
        same = solver(STANDARD, j_law=j_law, **{name: getattr(star, name) for name in pair.split()})
        assert_allclose(numbers(same), numbers(star), rtol=1e-7)
        assert_allclose(same.central_density, DENSITY, rtol=1e-7)


def test_strong_differential_rotation_keeps_the_virial_identity_and_reaches_a_torus():
    star = SOLVER(STANDARD, 2e-4, 0.15, 0.7)
    assert star.error < 2e-4 and star.t_over_w > 0.2
    assert star.density(0.4 * star.coordinate_radius, 0.0, 0.0) > 3 * star.central_density
    limit = SOLVER(STANDARD, DENSITY, j_law=3.0, mass_shedding=True)
    assert_allclose(limit.equatorial_omega, limit.kepler_omega, rtol=1e-9)
    with pytest.raises(dp.SolverError, match="none that sheds mass"):
        gravity.Rotating(32, 12)(STANDARD, DENSITY, j_law=0.7, mass_shedding=True)


def test_a_star_is_causal_if_its_densest_matter_is():
    eos = gravity.Polytrope(1e5, 3)  # dP/de is 1 at ρ = 2.58e-3
    star = SOLVER(eos, 2.4e-3, 0.7)
    assert star.causal and ", causal" in repr(star)
    ring = SOLVER(eos, 2.4e-3, 0.45, 0.6)
    assert not ring.causal and "acausal" in repr(ring)


def test_a_table_that_ends_under_pressure_is_unresolved():
    pressures = np.linspace(1e-6, 2e-3, 30)
    eos = gravity.TabulatedEOS(pressures, np.sqrt(pressures / 100) + pressures, crust="none")
    with pytest.raises(dp.SolverError, match="needs a crust"):
        SOLVER(eos, DENSITY, 0.9)


def test_the_default_grid_is_refined_for_a_light_quark_star():
    eos, given = linear(1 / 3, 7e-4), {"central_log_enthalpy": 0.025, "mass_shedding": True}
    assert gravity.Rotating(72, throw=False)(eos, **given).status == dp.Status.UNRESOLVED
    star = SOLVER(eos, **given)
    assert star.error < 4e-4 and np.isclose(star.omega, star.kepler_omega, rtol=1e-9)
    both = gravity.rotating_sequence(eos, **given | {"central_log_enthalpy": [0.025, 0.3]})
    assert_allclose(numbers(both)[:, 0], numbers(star), rtol=1e-12)


def test_a_star_of_the_first_release_is_conformally_flat_and_has_everything(tmp_path):
    old = dp.load(Path(__file__).parents[1] / "storage" / "version_1" / "rotating_star.nc")
    new = gravity.Rotating(theory="conformally_flat")(STANDARD, DENSITY, 0.9)
    assert old.theory == "conformally_flat" and old.causal and old.flatness_error > 0

    def everything(star):
        energy, stress, (_, momentum, _) = star.sources(3.0, 1.0, 2.0)
        at_point = *star.metric(3.0, 1.0, 2.0), star.density(3.0, 1.0, 2.0), energy, stress, momentum
        return [*at_point, star.polar_redshift, star.retrograde_isco_radius, star.backward_redshift]

    assert_allclose(everything(old), everything(new), rtol=float(old.error))
    dp.save(tmp_path / "star.nc", general := SOLVER(STANDARD, DENSITY, 0.9))
    assert dp.load(tmp_path / "star.nc").quadrupole == general.quadrupole


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"omega": 0.01}, "Give one of central_density"),
        ({"mass": 1.4}, "Give one of axis_ratio"),
        ({"mass": 1.4, "baryon_mass": 1.5}, "not mass and baryon_mass"),
        ({"mass": 1.4, "central_density": 1e-3, "omega": 0.01}, "leave one out"),
        (
            {"central_density": 1e-3, "axis_ratio": 0.7, "mass_shedding": True},
            "not axis_ratio and mass_shedding",
        ),
        ({"central_density": 1e-3, "mass_shedding": 0.9}, "True or False"),
        ({"central_density": 1e-3, "angular_momentum": -1.0}, "angular_momentum must be at least 0"),
        ({"mass": [1.2, 1.4], "omega": 0.01}, "vmap"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(dp.InputError, match=cause):
        SOLVER(STANDARD, **arguments)
    with pytest.raises(dp.InputError, match="theory must be one of"):
        gravity.Rotating(theory="newtonian")


def differences(function, x, step=1e-5):
    return np.stack([(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(x.size)], -1)


@slow
def test_derivatives_at_mass_shedding():
    def observe(x):
        star = SOLVER(gravity.Polytrope(1e5 * x[0], 3 + x[1] / 10), 2e-3 * x[2], mass_shedding=True)
        return jnp.log(jnp.abs(numbers(star, (*NUMBERS, "isco_radius", "isco_omega", "backward_redshift"))))

    x = np.array([1.0, 0.0, 1.0])
    assert_allclose(jax.jit(jax.jacrev(observe))(x), differences(observe, x), rtol=1e-5, atol=1e-6)


@slow
def test_derivatives_at_a_given_mass_and_rate_follow_a_jump():
    def observe(x):
        star = gravity.Rotating(40, 8, max_error=0.1)(
            hybrid(3e-4 * x[0]), mass=1.9 * x[1], frequency_hz=700 * x[2]
        )
        return jnp.log(jnp.abs(numbers(star, ("central_density", *NUMBERS))))

    x = np.ones(3)
    assert_allclose(jax.jit(jax.jacfwd(observe))(x), differences(observe, x), rtol=1e-4, atol=1e-4)


@slow
def test_the_first_law_by_derivatives_in_a_batch_with_failures():
    def mass(spin, baryons):
        star = gravity.Rotating(32, 8, max_error=0.1)(STANDARD, baryon_mass=baryons, angular_momentum=spin)
        return star.mass, (star.omega, 1 / (1 + star.polar_redshift), star.status)

    spins = np.array([0.0, 1e-5, 1.0, 3.0, -1.0])
    slopes, (omega, pole, status) = jax.jit(jax.vmap(jax.grad(mass, (0, 1), has_aux=True), (0, None)))(
        spins, 1.6
    )
    assert_allclose(slopes, [omega, pole], rtol=3e-4, atol=1e-14)
    assert status.tolist() == [0, 0, 0, dp.Status.UNSTABLE, dp.Status.INVALID_INPUT]
    assert np.isnan(slopes[0][3:]).all()


@pytest.mark.parametrize(("depth", "tolerance"), [(3e-4, 0.02), (3e-3, 0.01), (0.03, 0.006), (0.3, 0.002)])
def test_a_small_core_of_a_denser_phase_has_the_mass_and_the_slope_of_a_static_star(depth, tolerance):
    """At this transition the density nearly doubles. `depth` is by how much Hc exceeds its H."""
    eos = gravity.ConstantSoundSpeed(1.6e-4, 8e-4, 1.0, gravity.Polytrope(1e5, 3))
    central = eos.joints[-1] * (1 + depth * np.linspace(1, 1.1, 4))
    stars = gravity.rotating_sequence(eos, central_log_enthalpy=central, omega=0.0)
    excess = np.log(
        [
            star / gravity.TOV()(eos, rho).mass
            for star, rho in zip(stars.mass, stars.central_density, strict=True)
        ]
    )
    assert np.abs(excess).max() < 1e-5
    assert np.abs(np.diff(excess) / np.diff(np.log(central))).max() < tolerance
