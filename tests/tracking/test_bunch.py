"""The equilibrium beam, lifetimes, intrabeam scattering and tapering."""

import jax
import numpy as np
import pytest

import diffphys as dp
from diffphys import tracking

BUNCH = {"emittance": (4.5e-9, 45e-12), "energy_spread": 1.05e-3, "bunch_length": 5e-3}
RF = tracking.RFCavity("rf", volt=3.6, lag=0.5, harmon=448)


@pytest.fixture(scope="module")
def alba(data):
    return tracking.read_madx(data / "tracking/alba.madx").set({"beam->energy": 3.0})


@pytest.fixture(scope="module")
def ring(fodo):
    rf = tracking.RFCavity("rf", volt=0.5, lag=0.5, harmon=70)
    return fodo.insert([rf, tracking.Multipole("skew", ksl=[0, 0.02])], 0)


def test_the_envelope_of_alba_against_pyat(alba):
    """pyAT 0.9.0, whose pole faces do not radiate."""
    flat = tracking.equilibrium(alba.insert(RF, 0))
    found = [flat.emittance[0], flat.energy_spread, flat.bunch_length, flat.size[0, 0]]
    np.testing.assert_allclose(found, [4.56430e-9, 1.052571e-3, 4.68445e-3, 265.615e-6], rtol=0.01)
    assert flat.size[:, 1].max() == 0
    skew = tracking.equilibrium(alba.insert([RF, tracking.Multipole("skew", ksl=[0, 0.01])], 0))
    found = [*skew.emittance[:2], skew.projected_emittance[0, 1], *skew.size[0]]
    np.testing.assert_allclose(
        found, [4.56265e-9, 15.4583e-12, 22.4440e-12, 265.700e-6, 11.5151e-6], rtol=0.01
    )


def test_the_envelope_against_the_radiation_integrals(ring):
    """They hold in the limit of slow synchrotron motion."""
    ring = ring.set({"rf->volt": 0.024})
    beam, optics = tracking.equilibrium(ring), tracking.twiss(ring)
    found = [*beam.emittance[:2], beam.energy_spread]
    np.testing.assert_allclose(
        found, [optics.emittance, optics.vertical_emittance, optics.energy_spread], rtol=5e-3
    )
    tune = tracking.synchrotron_motion(ring).synchrotron_tune
    length = optics.momentum_compaction * ring.length * optics.energy_spread / (2 * np.pi * tune)
    np.testing.assert_allclose(beam.bunch_length, length, rtol=5e-3)
    np.testing.assert_allclose(beam.covariance[-1], beam.covariance[0], rtol=1e-7, atol=1e-20)
    np.testing.assert_array_equal(beam.at("qd[1]").size, beam.size[ring.indices("qd")[0] + 1])
    assert "bunch length" in repr(beam) and len(beam.plot().lines) == 2


def test_no_equilibrium_without_damping(ring):
    undamped = ring.set({"b->k1": 0.1, "qf->k1": 1.2, "qd->k1": -2.3})
    assert tracking.synchrotron_motion(undamped).damping_rates.min() < 0
    with pytest.raises(dp.SolverError, match="does not damp"):
        tracking.equilibrium(undamped)


def test_matched_bunches_keep_their_moments(ring):
    tracker, count = tracking.Tracker(cavities=True, radiation=True), 100_000
    turn, beam = np.asarray(tracking.synchrotron_motion(ring).one_turn_matrix), tracking.equilibrium(ring)

    def moments(p):
        return np.cov([p.x, p.px, p.y, p.py, p.delta, p.path])

    def assert_near(found, expected, tolerance):
        scale = np.sqrt(np.diag(expected))
        np.testing.assert_allclose((found - expected) / scale / scale[:, None], 0, atol=tolerance)

    for bunch in beam.particles(count), tracking.matched_bunch(ring, count, tracker):
        assert_near(moments(bunch), beam.covariance[0], 0.02)
        np.testing.assert_allclose(bunch.path.mean(), beam.orbit[0, 5], atol=0.02 * beam.bunch_length)
    given = moments(tracking.matched_bunch(ring, count, tracker, emittance=(1e-8, 3e-8), energy_spread=2e-3))
    assert_near(turn @ given @ turn.T, given, 0.03)
    np.testing.assert_allclose(given[4, 4], 4e-6, rtol=0.02)
    start = tracking.Initial((4, 9), dispersion=(0.5, 0, 0, 0))
    line = tracking.matched_bunch(start, count, emittance=(1e-6, 0), energy_spread=4e-3)
    np.testing.assert_allclose(
        [line.x.var(), line.px.var(), line.y.var()], [8e-6, 25e-8, 0], rtol=0.02, atol=1e-30
    )


def test_the_lifetime_of_alba(alba):
    """Piwinski's formula on the optics of MAD-X every 5 cm. pyAT tends to this as the elements are cut."""
    lifetime = tracking.touschek_lifetime(alba, bunch_current=1e-3, aperture=0.025, **BUNCH)
    np.testing.assert_allclose([lifetime.hours, lifetime.particles], [13.6849, 5.59627e9], rtol=2e-4)
    assert "13.68" in repr(lifetime) and "13.6" in lifetime.plot().get_title()


@pytest.mark.parametrize(
    ("file", "energy", "particles", "sizes", "log", "expected"),
    [
        ("alba.madx", 3.0, 5.6e9, tuple(BUNCH.values()), 18.951, (0.5600, 1.235e-3, 0.6486)),
        ("sls2.madx", 2.7, 6e9, ((150e-12, 10e-12), 1.16e-3, 3e-3), 14.356, (77.33, 0.1367, 55.07)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*undefined where they are used")
def test_intrabeam_rates(data, file, energy, particles, sizes, log, expected):
    """The eigenvalues of Bjorken and Mtingwa on the optics of MAD-X every 5 cm, and MAD-X's logarithm."""
    ring, bunch = (
        tracking.read_madx(data / "tracking" / file).set({"beam->energy": energy}),
        dict(zip(BUNCH, sizes, strict=True)),
    )
    np.testing.assert_allclose(
        tracking.intrabeam_rates(ring, particles, coulomb_log=log, **bunch).rates, expected, rtol=1e-2
    )
    np.testing.assert_allclose(tracking.intrabeam_rates(ring, particles, **bunch).coulomb_log, log, rtol=5e-3)


def scattering(ring):
    lifetime = tracking.touschek_lifetime(ring, 1e-3, (-0.01, 0.02), **BUNCH)
    return np.append(lifetime.seconds, tracking.intrabeam_rates(ring, 1e9, coulomb_log=15, **BUNCH).rates)


def test_cutting_the_elements_changes_nothing():
    """With a solenoid, a skew gradient, a tilt, and an orbit in a sextupole."""

    def built(n):
        def cut(kind, name, l, **strengths):
            return n * [kind(name, l=l / n, **strengths)]

        bend = cut(tracking.SBend, "b", 1.5, angle=0.3 / n, k1=-0.02, tilt=0.05)
        focusing, defocusing = (
            cut(tracking.Quadrupole, name, 0.5, k1=k, k1s=0.01) for name, k in (("f", 1), ("g", -1))
        )
        rest = cut(tracking.Sextupole, "s", 0.5, k2=10), cut(tracking.Solenoid, "o", 1, ks=0.1)
        drift, kicker = cut(tracking.Drift, "d", 1.4), tracking.HKicker("k", kick=1e-4)
        return tracking.Ring(
            [focusing, drift, bend, kicker, defocusing, rest, drift], beam=tracking.Beam("electron", 1.0)
        )

    np.testing.assert_allclose(scattering(built(1)), scattering(built(12)), rtol=2e-4)


def test_a_tight_waist():
    """Between two lenses that nearly image each other, β is 25 times smaller than the drift is long."""

    def built(n):
        lens = tracking.Solenoid
        drift = n * [tracking.Drift("d", l=10 / n)]
        return tracking.Ring(
            [drift, lens("a", l=0.05, ks=3.98), lens("b", l=0.05, ks=-3.98)],
            beam=tracking.Beam("electron", 1.0),
        )

    assert tracking.twiss(built(2)).beta.min() < 0.5
    np.testing.assert_allclose(scattering(built(1)), scattering(built(200)), rtol=1e-4)


def test_scattering_without_dispersion_keeps_the_energy():
    """Below transition and in a smooth channel, what one mode gains the others lose."""
    coils = [tracking.Solenoid(name, l=0.01, ks=ks) for name, ks in (("a", 0.4), ("b", -0.4))]
    ring = tracking.Ring(20 * coils, beam=tracking.Beam("proton", 2.0))
    bunch = {"emittance": (1e-6, 3e-6), "energy_spread": 2e-4, "bunch_length": 1.0}
    rates = tracking.intrabeam_rates(ring, 1e10, **bunch).rates
    energies = rates * np.array([1e-6 / 5, 3e-6 / 5, (2e-4 / ring.beam.gamma) ** 2])
    assert rates[2] > 0 > rates[1] and abs(energies.sum()) < 1e-8 * energies[2]


def test_no_average_through_a_matrix_that_hides_its_optics(fodo):
    def lifetime(element):
        return float(tracking.touschek_lifetime(fodo.insert(element, 0), 1e-3, 0.02, **BUNCH).seconds)

    drift = lifetime(tracking.Drift("m", l=0.5))
    assert lifetime(tracking.Matrix("m", l=0.5, rm12=0.5, rm34=0.5)) == pytest.approx(drift, rel=1e-6)
    with pytest.raises(dp.SolverError, match="long Matrix"):
        lifetime(tracking.Matrix("m", l=20.0, rm11=-1, rm22=-1, rm33=-1, rm44=-1))


def test_slow_protons_never_reach_a_wide_aperture():
    ring = tracking.Ring(
        [tracking.Solenoid("s", l=1.0, ks=0.5), tracking.Solenoid("t", l=1.0, ks=-0.5)],
        beam=tracking.Beam("proton", 1.0),
    )
    bunch = {"emittance": (1e-7, 1e-7), "energy_spread": 1e-3, "bunch_length": 1.0}
    near, far = (tracking.touschek_lifetime(ring, 1.0, delta, **bunch) for delta in (1e-3, 0.05))
    assert 0 < near.seconds < far.seconds == np.inf


def test_a_tracked_aperture_is_interpolated_for_each_machine(ring):
    rings, places = tracking.Ring.stack([ring, ring]), np.array([[1.0, 30.0]] * 2)
    delta = np.array([[[-0.01, 0.02]] * 2, [[-0.01, 0.02], [-0.02, 0.03]]])
    aperture = tracking.MomentumAperture(
        np.zeros((2, 2), int), places, delta, delta != 0.03, np.zeros(2, int), 1, True
    )
    both = tracking.touschek_lifetime(rings, 1e-3, aperture)
    least, most = (tracking.touschek_lifetime(ring, 1e-3, pair).seconds for pair in delta[1])
    np.testing.assert_allclose(both.seconds[0], least, rtol=1e-12)
    assert 1.5 * least < both.seconds[1] < most / 1.5
    assert both.is_lower_bound.tolist() == [False, True] and "2 machines" in repr(both)


@pytest.mark.parametrize("fixed_ratio", [False, True])
def test_the_steady_beam_balances_its_own_rates(ring, fixed_ratio):
    ring = ring.set({"beam->energy": 0.4})
    zero, steady = tracking.equilibrium(ring), tracking.steady_beam(ring, 0.02, fixed_ratio=fixed_ratio)
    rates = tracking.intrabeam_rates(ring, bunch_current=0.02, **steady.bunch).rates
    ratios = np.append(
        steady.emittance / zero.emittance[:2], (steady.energy_spread / zero.energy_spread) ** 2
    )
    balanced = [0, 2] if fixed_ratio else [0, 1, 2]
    np.testing.assert_allclose(
        (1 - 1 / ratios)[balanced], np.asarray(rates * zero.damping_times / 2)[balanced], rtol=5e-3
    )
    assert ratios[0] > 1.5 and (not fixed_ratio or ratios[0] == pytest.approx(ratios[1]))
    assert "zero current" in repr(steady) and "grow" in steady.plot().get_title()


def test_tapering_removes_the_sawtooth(ring):
    ring = ring.set({"beam->energy": 5.0, "rf->volt": 40})
    before, after = (tracking.synchrotron_motion(x) for x in (ring, tracking.taper(ring)))
    assert np.abs(before.orbit[:, 0]).max() > 1e-3 and np.abs(after.orbit[:, 0]).max() < 3e-5
    assert np.ptp(after.orbit[:, 4]) == pytest.approx(np.ptp(before.orbit[:, 4]), rel=0.01)


def test_tapering_a_stack_marks_the_ring_without_an_orbit(ring):
    rings = tracking.Ring.stack([ring, ring.set({"b->k1": 0.0, "qf->k1": 0.0})])
    with pytest.raises(dp.SolverError, match="stop band|unstable"):
        tracking.taper(rings)
    both = np.asarray(tracking.taper(rings, tracking.Tracker(throw=False)).numbers.single_values)
    np.testing.assert_array_equal(both[0], tracking.taper(ring).numbers.single_values)
    assert np.isnan(both[1]).all()


def test_the_vertical_size_of_alba_with_offset_quadrupoles_against_pyat(alba):
    """pyAT 0.9.0 with each bend in 16 parts. Its Hamiltonian is the expanded one."""
    ring = alba.insert(RF, 0).set_values("quadrupole", "dy", 3e-5 * np.random.default_rng(0).normal(size=112))
    found = np.asarray(tracking.equilibrium(ring, tracking.Tracker("expanded")).size)[0, 1]
    np.testing.assert_allclose(found, np.sqrt(1.2069e-10), rtol=0.01)


def test_that_size_in_the_exact_model(alba):
    """pyAT's exact pass methods, with K2 = h·K1 added to each bend and K2·L = −2·K1·tan(e) to each face."""
    ring = alba.insert(RF, 0).set_values("quadrupole", "dy", 3e-5 * np.random.default_rng(0).normal(size=112))
    found = np.asarray(tracking.equilibrium(ring, tracking.Tracker(fringe="ptc")).size)[0, 1]
    np.testing.assert_allclose(found, np.sqrt(5.7425e-11), rtol=0.01)


def test_bad_input(fodo, ring):
    flat = ring.set({"skew->ksl[1]": 0.0})
    with pytest.raises(dp.SolverError, match="no vertical emittance"):
        tracking.touschek_lifetime(flat, 1e-3, 0.02)
    assert tracking.touschek_lifetime(flat, 1e-3, 0.02, emittance=(None, 1e-10)).ok
    with pytest.raises(dp.SolverError, match="RF voltage"):
        tracking.matched_bunch(ring.set({"rf->volt": 1e-6}), 10)
    protons = fodo.set({"beam->mass": 0.938, "beam->energy": 2.0})
    with pytest.raises(dp.SolverError, match="hardly radiates"):
        tracking.intrabeam_rates(protons, 1e10, emittance=(1e-6, 1e-6), bunch_length=1.0)
    with pytest.raises(dp.SolverError, match="hardly radiates"):
        tracking.matched_bunch(protons, 10, emittance=(1e-6, 1e-6))
    for arguments, options, cause in [
        ((fodo, 1e-3, 0.02), {}, "bunch_length"),
        ((ring, 1e-3, (0.02, 0.03)), {}, "negative, positive"),
        ((ring, 1e-3, 3), {}, "negative, positive"),
        ((ring, -1e-3, 0.02), {}, "bunch_current"),
        ((ring, 1e-3, 0.02), {"particles": 1e9}, "either"),
        ((ring, 1e-3, 0.02), {"emittance": 1e-9}, "pair"),
    ]:
        with pytest.raises(dp.InputError, match=cause):
            tracking.touschek_lifetime(*arguments, **options)


@pytest.mark.slow
def test_derivatives():
    f, g = (tracking.Multipole(name, knl=[0, k], ksl=[0, 0.01]) for name, k in (("f", 0.5), ("g", -0.45)))
    arc = [drift := tracking.Drift("d", l=1), tracking.Multipole("b", knl=[0.1], lrad=1), drift]
    cavity = tracking.RFCavity("rf", volt=0.2, lag=0.5, harmon=10)
    ring = tracking.Ring([f, arc, g, arc, cavity], beam=tracking.Beam("electron", 1.0))
    tracker = tracking.Tracker("matrix")

    def lifetime(u):
        changed = ring.set({"f->knl[1]": 0.5 + u[0], "rf->volt": 0.2 + u[1]})
        steady = tracking.steady_beam(changed, 0.5, tracker)
        return tracking.touschek_lifetime(changed, 0.5, 0.01 + u[2] / 10, tracker, **steady.bunch).hours

    differences = [(lifetime(step) - lifetime(-step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(jax.grad(lifetime))(np.zeros(3)), differences, rtol=1e-4)
