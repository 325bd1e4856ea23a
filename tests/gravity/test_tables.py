"""Tables with a surface of finite density, a phase transition or no crust, against an integration in P."""

import itertools
import warnings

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
ROWS = 30  # of all tables, so that they share their programs
SLY = gravity.PiecewisePolytrope(34.384, 3.005, 2.988, 2.851)
SOFT = gravity.Polytrope(100, 2)


def integrated(layers, central_pressure):
    """M, R, Λ and I for `layers` of (lowest P, function of P to e and de/dP), from the surface inwards."""
    layers = [layer for layer in layers if layer[0] < central_pressure][::-1]
    e, top = layers[0][1](central_pressure)[0], central_pressure * (1 - 1e-9)
    r = np.sqrt(1.5e-9 * central_pressure / (np.pi * (e + central_pressure) * (e + 3 * central_pressure)))
    state, inner = np.array([r, 4 * np.pi / 3 * e * r**3, 2, 0]), None
    for bottom, matter in layers:

        def rates(p, state, matter=matter):
            (r, m, y, w), (e, stiffness) = state, matter(p)
            f, pull = 1 - 2 * m / r, (m + 4 * np.pi * r**3 * p) / (r * (r - 2 * m))
            q = (4 * np.pi * r**2 * (5 * e + 9 * p + (e + p) * stiffness) - 6) / f - (2 * r * pull) ** 2
            tide = -(y**2) - y * (1 + 4 * np.pi * r**2 * (p - e)) / f - q
            drag = 4 * np.pi * r**2 * (e + p) * (4 + w) / f - w * (3 + w)
            return np.array([1, 4 * np.pi * r**2 * e, tide / r, drag / r]) / (-(e + p) * pull)

        volume = 4 * np.pi * state[0] ** 3
        if inner is not None:
            state[2] -= volume * (inner - matter(top)[0]) / (state[1] + volume * top)
        state = solve_ivp(rates, (top, bottom), state, "DOP853", rtol=1e-10, atol=1e-14).y[:, -1]
        top, inner = bottom, matter(bottom)[0]
    r, m, y, w = state
    y, c = y - 4 * np.pi * r**3 * inner / m, m / r
    below = 2 * c * (6 - 3 * y + 3 * c * (5 * y - 8)) + 4 * c**3 * (13 - 11 * y + c * (3 * y - 2))
    below += 8 * c**5 * (1 + y) + 3 * (1 - 2 * c) ** 2 * (2 - y + 2 * c * (y - 1)) * np.log(1 - 2 * c)
    return m, r, 16 / 15 * (1 - 2 * c) ** 2 * (2 + 2 * c * (y - 1) - y) / below, r**3 * w / (6 + 2 * w)


def power_laws(p, e):
    def layer(p0, p1, e0, e1):
        n = np.log(e1 / e0) / np.log(p1 / p0)
        return p0, lambda p: (e0 * (p / p0) ** n, n * e0 * (p / p0) ** n / p)

    pairs = zip(itertools.pairwise(np.asarray(p)), itertools.pairwise(np.asarray(e)), strict=True)
    return [layer(*ps, *es) for ps, es in pairs if ps[1] > ps[0]]


def numbers(star):
    return jnp.stack([star.mass, star.radius, star.tidal_deformability, star.moment_of_inertia])


def assert_star(star, layers, rtol=2e-6):
    assert_allclose(numbers(star), integrated(layers, float(star.eos.pressure(star.central_density))), rtol)


def bag(surface, first=0.0, speed_sq=1 / 3):
    p = np.linspace(first, 1500, ROWS) * MEV
    return gravity.TabulatedEOS(p, surface + p / speed_sq)


def hybrid(transition=1.2e-4, jump=0.5, nudge=0.0):
    """Rows of P = 150e² up to the transition, and of a constant speed of sound beyond it."""
    p = transition * np.geomspace(1e-9, 1, 10)
    e, above = jnp.sqrt(p / 150), transition * (1 + nudge) * np.geomspace(1, 60, ROWS - 10)
    return jnp.append(p, above), jnp.append(e, (1 + jump) * e[-1] + (above - transition) / 0.9)


@pytest.mark.parametrize("first", [0.0, -7.0, -70.0, 1e-12, 1e-4, 0.5])
def test_self_bound_matter_ends_at_zero_pressure(first):
    rng = np.random.default_rng(int(abs(first) * 1e12))
    surface, speed_sq = rng.uniform(220, 400) * MEV, rng.uniform(1 / 3, 1)
    star = gravity.star_of_mass(bag(surface, first, speed_sq), 1.4)
    assert_star(star, [(0.0, lambda p: (surface + p / speed_sq, 1 / speed_sq))])
    assert_allclose(star.profile(star.coordinate_radius * (1 - 1e-9)).density, surface, rtol=1e-6)


def test_self_bound_matter_under_a_thin_crust():
    crust, core = np.geomspace(1e-12, 4e-4, 10) * MEV, (4e-4 + np.linspace(0, 1500, ROWS - 10)) * MEV
    light = 0.2 * MEV * (crust / crust[-1]) ** 0.75
    eos = gravity.TabulatedEOS(np.r_[crust, core], np.r_[light, 240 * MEV + 3 * core])
    layers = [*power_laws(crust, light), (core[0], lambda p: (240 * MEV + 3 * p, 3))]
    assert_star(gravity.star_of_mass(eos, 1.4), layers)


def test_a_table_from_zero_density_is_the_polytrope_it_samples():
    e = np.linspace(0, 3e-3, ROWS)
    star = gravity.star_of_mass(gravity.TabulatedEOS(100 * e**2, e), 1.2)
    assert_star(star, [(1e-24, lambda p: (np.sqrt(p / 100), 0.05 / np.sqrt(p)))], 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_rows_of_one_pressure_are_a_sharp_transition(seed):
    rng = np.random.default_rng(seed)
    shape = rng.uniform(2e-5, 1e-4), rng.uniform(0.1, 0.9)
    p, e = map(np.array, hybrid(*shape))
    star = gravity.star_of_mass(gravity.TabulatedEOS(p, e), 1.85)
    assert star.eos.pressure(star.central_density) > shape[0]
    assert_star(star, power_laws(p, e))
    swapped = np.r_[:9, 10, 9, 11:ROWS]
    repeated = np.r_[:12, 11:ROWS]
    for rows in [
        hybrid(*shape, 1e-8),
        (p * np.where(np.arange(ROWS) == 10, 1 - 1e-6, 1), e),
        *((p[order], e[order]) for order in (np.s_[::-1], swapped, repeated)),
    ]:
        assert_allclose(numbers(gravity.star_of_mass(gravity.TabulatedEOS(*rows), 1.85)), numbers(star), 1e-6)
    three = gravity.TabulatedEOS(np.insert(p, 10, p[10])[:-1], np.insert(e, 10, e[9:11].mean())[:-1])
    assert_allclose(numbers(gravity.star_of_mass(three, 1.85)), numbers(star), 1e-7)


def test_within_a_transition_the_phases_mix_at_one_pressure():
    eos = gravity.TabulatedEOS(*hybrid())
    density = np.array([0.9e-3, 1.0e-3, 1.1e-3])
    assert_allclose(eos.pressure(density), 1.2e-4, rtol=1e-11)
    assert_allclose(eos.energy_density(density) + 1.2e-4, density * np.exp(eos.log_enthalpy(density)))
    assert not np.any(eos.sound_speed_sq(density))
    assert_allclose(gravity.TOV()(eos, density[0]).mass, gravity.TOV()(eos, density[2]).mass, rtol=1e-10)


def polytrope(p):
    return np.sqrt(p / 100) + p, 0.05 / np.sqrt(p) + 1


@pytest.mark.parametrize("jump", [0.0, 3e-4, 1.5e-3])
def test_a_hybrid_star_has_the_tidal_jump(jump):
    eos = gravity.ConstantSoundSpeed(1e-4, jump, 0.8, SOFT)
    layers = [(1e-19, polytrope), (1e-4, lambda p: (1.1e-3 + jump + (p - 1e-4) / 0.8, 1.25))]
    star = gravity.TOV()(eos, 3.5e-3)
    assert_allclose(numbers(star), integrated(layers, float(eos.pressure(3.5e-3))), rtol=2e-6)
    assert eos.pressure(1e-3 + 0.8 * jump) == pytest.approx(1e-4)


def test_self_bound_stars_bare_and_under_a_crust():
    core = gravity.SelfBound(240 * MEV)
    quarks, drip = lambda p: (240 * MEV + 3 * p, 3), 7.8e29 * units.DYN_PER_CM2
    for eos, layers in [
        (core, [(0.0, quarks)]),
        (gravity.WithCrust(core, SOFT), [(1e-24, polytrope), (drip, quarks)]),
    ]:
        star = gravity.TOV()(eos, 1e-3)
        assert_allclose(numbers(star), integrated(layers, float(eos.pressure(1e-3))), rtol=2e-6)
        assert repr(star).endswith(", causal")


def test_a_transition_survives_a_file(tmp_path):
    p, e = map(np.array, hybrid())
    np.savetxt(tmp_path / "lal.dat", np.c_[p, e] / units.PER_M2, "%.6e")
    rns = np.c_[e / units.G_PER_CM3, p / units.DYN_PER_CM2, 1 + 0 * p, e / units.G_PER_CM3 / 1.7e-24]
    np.savetxt(tmp_path / "rns.dat", rns, "%.6e", header=str(ROWS), comments="")
    n = e / MEV / 1000
    np.savetxt(tmp_path / "eos.nb", np.r_[1, ROWS, n], "%.8g")
    thermo = np.c_[np.ones(ROWS), np.arange(ROWS) + 1, np.ones(ROWS), p / MEV / n, np.zeros((ROWS, 7))]
    thermo[:, 9] = 1000 / 939.5 - 1
    np.savetxt(tmp_path / "eos.thermo", thermo, "%.8g", header="939.5 938.3 1", comments="")
    expected = numbers(gravity.star_of_mass(gravity.TabulatedEOS(p, e), 1.85))
    for name in ("lal.dat", "rns.dat", "eos.nb"):
        assert_allclose(
            numbers(gravity.star_of_mass(gravity.read_eos(tmp_path / name), 1.85)), expected, 1e-5
        )


@pytest.mark.parametrize(
    ("row", "pressure", "density"), [(10, 0.7, 1), (20, 10, 1), (20, 1, 0.5), (29, 0.1, 1), (8, -1, 1)]
)
def test_a_row_that_falls_where_it_matters_is_refused(row, pressure, density):
    p, e = map(np.array, hybrid())
    p[row], e[row] = pressure * p[row], density * e[row]
    with pytest.raises(dp.InputError, match=r"row \d+: .*Maxwell"):
        gravity.TabulatedEOS(p, e)


def test_a_new_branch_that_the_table_cuts_off_has_no_known_maximum():
    p, e = map(np.array, hybrid(jump=1.1))
    whole, shorter = gravity.TabulatedEOS(p, e), np.geomspace(p[10], 4 * p[10], ROWS - 10)
    cut = gravity.TabulatedEOS(np.r_[p[:10], shorter], np.r_[e[:10], e[10] + (shorter - p[10]) / 0.9])
    first = integrated(power_laws(p, e), p[9])[0]
    assert integrated(power_laws(p, e), shorter[-1])[0] < first < gravity.heaviest_star(whole).mass
    with pytest.raises(dp.SolverError, match="no maximum"):
        gravity.heaviest_star(cut)
    assert gravity.star_of_mass(cut, first - 1e-3).central_density < 1e-3


@slow
@pytest.mark.parametrize("nudge", [0.0, 1e-6])
def test_a_maximum_on_a_cusp_moves_with_the_transition(nudge):
    transition = 3e-4
    star, slope = heaviest_hybrid(transition, nudge)
    above, exact, below = (
        np.array(integrated(power_laws(*hybrid(p, 3.0)), p)) for p in transition * np.array([1.001, 1, 0.999])
    )
    assert_allclose(star, exact, rtol=2e-6)
    assert_allclose(slope, (above - below) / 2e-3, rtol=1e-4)


@jax.jit
def heaviest_hybrid(transition, nudge):
    def heaviest(p):
        return numbers(gravity.heaviest_star(gravity.TabulatedEOS(*hybrid(p, 3.0, nudge))))

    return jax.jvp(heaviest, (transition,), (transition,))


def sliding(x):
    """A bag on a fixed grid of e, so that its first rows have P < 0, with a jump that moves."""
    e = np.linspace(100, 3000, ROWS - 1) * MEV
    p = (e - 240 * MEV * x[0]) / 3
    p, e = jnp.insert(p, 5, p[4]), jnp.concatenate([e[:5], e[4:] + 100 * MEV * x[1]])
    return gravity.TabulatedEOS(p, e)


@slow
def test_static_derivatives_follow_the_surface_and_the_jump():
    observe, x = jax.jit(lambda x: jnp.log(numbers(gravity.TOV()(sliding(x), 2e-3)))), np.ones(2)
    differences = np.array([observe(x + step) - observe(x - step) for step in 1e-5 * np.eye(2)]).T / 2e-5
    assert_allclose(jax.jit(jax.jacrev(observe))(x), differences, rtol=1e-6)


@slow
def test_slow_rotation_and_its_derivatives_follow_the_surface_and_the_jump():
    def observe(solve, x):
        star = solve(sliding(x), 2e-3)
        return jnp.log(jnp.stack([star.mass, star.radius, star.moment_of_inertia]))

    spun, static = (
        jax.jit(lambda x, solve=solve: jax.jvp(lambda x: observe(solve, x), (x,), (x,)))(np.ones(2))
        for solve in (lambda *star: gravity.Rotating(modes=8)(*star, 1 - 1e-6), gravity.TOV())
    )
    assert_allclose(spun[0], static[0], atol=1e-4)
    assert_allclose(spun[1], static[1], rtol=3e-3)


@slow
def test_the_metric_on_a_grid_and_its_derivatives_follow_the_surface_and_the_jump():
    def observe(x):
        star = gravity.TOV()(sliding(x), 2e-3)
        metric = gravity.CFC(33, 7.0)(star)
        return jnp.array([[metric.adm_mass, metric.central_lapse], [star.mass, star.central_lapse]])

    both = jax.jit(lambda x: jax.jvp(observe, (x,), (x,)))
    for x in (0.95, 1.0, 1.05):
        values, slopes = both(np.full(2, x))
        assert_allclose(*values, rtol=3e-3)
        assert_allclose(*slopes, rtol=2e-2)


def core_of_sly(lowest):
    density = np.geomspace(lowest * units.G_PER_CM3, 2.5e-3, 200)
    return np.asarray(SLY.pressure(density)), np.asarray(SLY.energy_density(density))


@pytest.mark.parametrize("lowest", [1e10, 2e12, 5e13, 2e14])
def test_every_table_without_a_crust_warns(lowest):
    with warnings.catch_warnings(record=True, action="default") as caught:
        for crust in (None, None, "none"):
            gravity.TabulatedEOS(*core_of_sly(lowest), crust=crust)
    assert len(caught) == 2
    assert all("no crust" in str(each.message) and 'crust="sly"' in str(each.message) for each in caught)


@slow
def test_a_crust_is_joined_or_left_out_on_request():
    exact = gravity.star_of_mass(SLY, 1.4)
    for lowest, crust in [(1e10, "sly"), (5e13, SLY), (2e14, "sly")]:
        joined = gravity.TabulatedEOS(*core_of_sly(lowest), crust=crust)
        assert_allclose(numbers(gravity.star_of_mass(joined, 1.4)), numbers(exact), rtol=2e-3)
    with pytest.raises(dp.InputError, match="self-bound"):
        gravity.TabulatedEOS([0, 1e-4], [4e-4, 7e-4], crust="sly")
    with pytest.raises(dp.InputError, match="one of 'sly', 'none'"):
        gravity.TabulatedEOS([0, 1e-4], [4e-4, 7e-4], crust=True)


def test_a_bare_core_ends_at_its_first_row():
    e = np.geomspace(1e-4, 4e-3, ROWS)
    star = gravity.star_of_mass(gravity.TabulatedEOS(100 * e**2, e, crust="none"), 1.2)
    assert_allclose(star.radius, integrated(power_laws(100 * e**2, e), star.profile(0).pressure)[1], 1e-7)
    with pytest.warns(UserWarning, match="no crust"):
        eos = gravity.TabulatedEOS(100 * e**2, e)
    assert gravity.star_of_mass(eos, 1.2).radius == star.radius


@pytest.mark.parametrize("unit", [1e-4, 1e6, 1 / units.PER_M2, units.PER_M2, units.PER_M2 / MEV])
def test_a_table_in_other_units_is_refused(unit, tmp_path):
    np.savetxt(tmp_path / "eos.dat", np.column_stack(hybrid()) / units.PER_M2 * unit)
    with pytest.raises(dp.InputError, match="units"):
        gravity.read_eos(tmp_path / "eos.dat")


def test_rounding_does_not_make_the_stiffest_matter_acausal(tmp_path):
    p = np.linspace(0, 1500, 300) * MEV
    np.savetxt(tmp_path / "stiff.dat", np.c_[p, p + 300 * MEV] / units.PER_M2, "%.6g")
    assert gravity.read_eos(tmp_path / "stiff.dat").pressures.size == p.size
    with pytest.warns(UserWarning, match="acausal"):
        gravity.TabulatedEOS(1.001 * p, p + 300 * MEV)


def test_the_rows_of_a_table_decide_where_it_turns_acausal():
    """Between rows of c² = 1, the interpolated c² is partly above 1."""
    density, core = np.geomspace(1e-9, 1e-3, 60), np.linspace(1e-4, 6e-3, 12)
    p, e = np.append(100 * density**2, core), np.append(density + 100 * density**2, 1.5e-3 + core)
    assert gravity.TabulatedEOS(p, e).sound_speed_sq(np.linspace(2e-3, 3.5e-3, 50)).max() > 1.05
    assert gravity.TOV()(gravity.TabulatedEOS(p, e), 3.5e-3).causal
    with pytest.warns(UserWarning, match="acausal at row 73"):
        eos = gravity.TabulatedEOS(np.append(p, 0.01), np.append(e, 0.01))
    assert gravity.TOV()(eos, 3.5e-3).causal and not gravity.TOV()(eos, 4.4e-3).causal


def test_stars_say_whether_they_are_causal():
    apr4 = gravity.PiecewisePolytrope(34.269, 2.83, 3.445, 3.348)
    light, heavy = gravity.star_of_mass(apr4, 1.4), gravity.heaviest_star(apr4)
    assert light.causal and "acausal" not in repr(light)
    assert not heavy.causal and "acausal" in repr(heavy)
    softening = gravity.star_of_mass(gravity.PiecewisePolytrope(34.6, 3, 4.5, 1.5), 1.4).eos
    inner = gravity.TOV()(softening, 2e-3)
    assert softening.sound_speed_sq(2e-3) < 1 and not inner.causal


@slow
def test_published_tables(data):
    folder = data / "gravity" / "more"
    star = gravity.star_of_mass(gravity.read_eos(folder / "bag_100_rows.dat"), 1.4)
    assert_allclose([star.radius_km, star.tidal_deformability], [10.7639, 415.31], rtol=2e-5)
    with pytest.warns(UserWarning, match="acausal"), pytest.warns(UserWarning, match="no crust"):
        eos = gravity.read_eos(folder / "compose_cmf8")
    assert_allclose(gravity.star_of_mass(eos, 1.4).radius_km, 12.5897, rtol=1e-5)
    # The second radius is that with the crust of the reference. Another crust gives it to about 0.2 km.
    for crust, radius, rtol in [("none", 12.5897, 1e-5), ("sly", 13.28, 0.015)]:
        with pytest.warns(UserWarning, match="acausal at row 162"):
            eos = gravity.read_eos(folder / "compose_cmf8", crust=crust)
        assert_allclose(gravity.star_of_mass(eos, 1.4).radius_km, radius, rtol=rtol)
