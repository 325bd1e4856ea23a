"""Sextupole settings at a fixed chromaticity."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import tracking
from diffphys.core.arguments import numpy_generator
from diffphys.core.arrays import stacked, without_compiling
from diffphys.tracking.nonlinear.sextupoles import optimization
from diffphys.tracking.nonlinear.sextupoles.families import strength_names
from diffphys.tracking.nonlinear.sextupoles.lifetime import LifetimeScan
from diffphys.tracking.tracker import member

MATRIX = tracking.Tracker("matrix")
X, Y = np.linspace(-0.09, 0.09, 19), np.linspace(0.004, 0.06, 8)
SINGLES = ["sf[1]->k2", "sf[4]->k2", "sd[2]->k2", "sd[7]->k2"]
BUNCH = {"bunch_current": 1e-3, "emittance": (1e-7, 1e-9), "energy_spread": 1e-3, "bunch_length": 0.01}
SCAN = {"at": [0, 3, 12, 20], "turns": 100, "max_delta": 0.076, "resolution": 0.002}
NO_DESCENT = {"free": SINGLES, "objective": lambda ring: 0 * ring[SINGLES[0]], "steps": 1, "checks": 1}


@pytest.fixture(scope="module")
def spoilt(fodo):
    """Two pairs of sextupoles are pulled apart, which keeps the chromaticity and breaks the symmetry."""
    return fodo.set(dict(zip(SINGLES, [23.0, -17.0, 15.0, -25.0], strict=True)))


@pytest.fixture(scope="module")
def marred(fodo, spoilt):
    """A third of the way to `spoilt`."""
    return fodo.set({name: (float(spoilt[name]) + 2 * float(fodo[name])) / 3 for name in SINGLES})


def chromaticity(ring):
    return tracking.twiss(ring, MATRIX).chromaticity


def test_knobs_hold_the_chromaticity(fodo):
    knobs = tracking.sextupole_knobs(fodo, SINGLES, MATRIX, chromaticity=[1.0, 2.0])
    moved = knobs(np.array([0.7, -0.4]))
    assert_allclose([chromaticity(knobs.ring), chromaticity(moved)], [[1, 2], [1, 2]], atol=1e-6)
    assert max(abs(moved[name] - knobs.ring[name]) for name in SINGLES) > 1
    assert repr(knobs).startswith("2 knobs of 4 strengths")
    with pytest.raises(dp.SolverError, match="cannot give the chromaticity"):
        tracking.sextupole_knobs(fodo, "sf", MATRIX, chromaticity=[1.0, 2.0])


def test_which_strengths_are_free(fodo, tmp_path):
    assert strength_names(fodo, None) == strength_names(fodo, "s*") == ["sf->k2", "sd->k2"]
    assert strength_names(fodo.set({"sd[2]->k2": 1.0}), None) == ["sf->k2", "sd->k2", "sd[2]->k2"]
    assert strength_names(fodo, ["SF[3]", "sd->k2", "sd"]) == ["sf[3]->k2", "sd->k2"]
    (path := tmp_path / "ring.madx").write_text(
        "kq = 1; ks = 2; ls = 0.1; q: quadrupole, l=0.3, k1:=kq; a: sextupole, l:=ls, k2:=ks;"
        "b: sextupole, l=0.1, k2:=-2*ks; c: sextupole, l=0.1, k2=0; m: multipole, knl={0, 0, 0.2};"
        "ring: line=(q, a, b, c, m);"
    )
    assert strength_names(tracking.read_madx(path), None) == ["ks", "c->k2", "m->knl[2]"]


@pytest.mark.slow
def test_descent_restores_the_aperture_of_a_spoilt_ring(fodo, spoilt):
    result = tracking.optimize_sextupoles(
        spoilt,
        X,
        Y,
        [0.0, 0.01],
        100,
        MATRIX,
        free=SINGLES,
        steps=40,
        checks=4,
        rate=0.15,
        particles=64,
        horizon=8,
    )
    start, symmetric, found = (
        tracking.dynamic_aperture(ring, X, Y, [0.0, 0.01], 100, MATRIX).area
        for ring in (spoilt, fodo, spoilt.set(result.strengths))
    )
    assert_allclose([result.start_aperture.area, result.aperture.area], [start, found])
    assert start.sum() < 0.5 * symmetric.sum() and found.sum() > 0.9 * symmetric.sum()
    assert_allclose([chromaticity(result.ring), result.chromaticity], [chromaticity(fodo)] * 2, atol=1e-6)
    assert result.steps.tolist() == [0, 10, 20, 30, 40] and result.history.shape == (40,)
    assert "sf[1]->k2" in repr(result) and result.plot().lines


@pytest.mark.parametrize(
    ("areas", "trade", "chosen", "said"),
    [
        ([[4, 4], [5, 4], [9, 3], [4, 4]], False, 1, "trade=True"),
        ([[4, 4], [5, 4], [9, 3], [4, 4]], True, 2, "(smaller)"),
        ([[4, 4], [3, 9], [9, 3], [1, 1]], False, 0, "trade=True"),
    ],
)
def test_no_momentum_is_traded_for_another_unless_asked(spoilt, monkeypatch, areas, trade, chosen, said):
    """The areas are dictated, since real ones are chaotic."""
    coming = iter(1e-4 * np.array(areas))

    def dictated(*arguments):
        return dataclasses.replace(tracking.dynamic_aperture(*arguments), area=next(coming))

    monkeypatch.setattr(optimization, "dynamic_aperture", dictated)
    options = {"free": SINGLES, "objective": lambda ring: ring[SINGLES[0]], "steps": 3, "checks": 3}
    result = tracking.optimize_sextupoles(spoilt, X, Y, [0.0, 0.01], 100, MATRIX, trade=trade, **options)
    assert_allclose(1e4 * result.aperture.area, areas[chosen])
    assert np.array_equal(result.values, result.start_values) == (chosen == 0)
    assert said in repr(result) and f"δ = +1 % 400.0 {areas[chosen][1]}00.0" in " ".join(repr(result).split())


def test_an_objective_of_ones_own_within_bounds(spoilt):
    def spread(ring):
        return sum(ring[name] ** 2 for name in SINGLES)

    result = tracking.optimize_sextupoles(
        *(spoilt, X, Y, [0.0, 0.01], 100, MATRIX),
        **{
            "free": SINGLES,
            "objective": spread,
            "bounds": {"SF[1]->k2": (8, None)},
            "checks": 1,
            "rate": 0.1,
        },
    )
    assert_allclose(result.values, [8, -2, -5, -5], atol=0.2)
    assert result.values[0] >= 8
    assert_allclose(result.chromaticity, chromaticity(spoilt), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"free": None}, "no freedom"),
        ({"free": ["qf->k1"]}, "changes more than"),
        ({"free": ["sf->l"]}, "changes more than"),
        ({"free": "q*"}, "selects no sextupole"),
        ({"free": []}, "no strength"),
        ({"free": 3}, "list of names"),
        ({"chromaticity": 1.0}, "two finite numbers"),
        ({"bounds": {"sf->k2": (0, 1)}}, "not among the free"),
        ({"bounds": {"sf[1]->k2": (1, 0)}}, "in order"),
        ({"bounds": {"sf[1]->k2": 1}}, "pair"),
        ({"objective": "smear"}, "function of a ring"),
        ({"rate": 0}, "rate"),
        ({"lifetime": True}, "must be a dict"),
        ({"lifetime": {"current": 1e-3}}, "no option"),
        ({"lifetime": {}}, "bunch_current"),
        ({"reference": [1e-4]}, "each of the 2 momenta"),
        ({"reference": [1e-4, np.nan]}, "each of the 2 momenta"),
        ({"reference": {"sf->k2": 3.0}}, "must be a ring"),
        ({"reference": [400, 300]}, "in m², or widen"),
        ({"reference": [1e-4, 1e-4], "lifetime": {}}, "then a lifetime"),
        ({"reference": [1e-4, 1e-4], "trade": True}, "cannot go with"),
        ({"trade": "no"}, "True or False"),
        ({"generations": -1}, "generations"),
        ({"population": 2}, "population"),
        ({"max_seconds": 0}, "max_seconds"),
        ({"y": 1e-3}, "two or more points"),
        ({"x": X + 1}, "lasts a turn"),
    ],
)
def test_bad_input(fodo, arguments, cause):
    defaults = {"x": X, "y": Y, "delta": [0.0, 0.01], "turns": 100, "tracker": MATRIX, "free": SINGLES}
    with pytest.raises(dp.InputError, match=cause):
        tracking.optimize_sextupoles(fodo, **defaults | arguments)


def test_a_traced_ring_is_refused(fodo):
    with pytest.raises(dp.InputError, match="outside jit"):
        jax.jit(tracking.sextupole_knobs)(fodo)


@pytest.mark.slow
def test_minimize_finds_the_least_driving_terms_with_the_knobs(spoilt):
    knobs = tracking.sextupole_knobs(spoilt, SINGLES, MATRIX)

    def penalty(u):
        return tracking.driving_terms(knobs(u), MATRIX).penalty([1e-5, 1e-5])

    # The terms are linear in the strengths, so three settings give the least squares.
    terms = [tracking.driving_terms(knobs(u), MATRIX) for u in np.array([[0.0, 0], [1, 0], [0, 1]])]
    base, *moved = (np.array([each[name] for name in each.GEOMETRIC]).view(float) for each in terms)
    expected = np.linalg.lstsq((moved - base).T, -base)[0]
    assert_allclose(dp.minimize(penalty, knobs.start).params, expected, atol=1e-5)


@pytest.mark.slow
def test_the_chromaticity_is_held_with_an_orbit_in_the_sextupoles(spoilt):
    ring = spoilt.insert(tracking.Kicker("c", hkick=5e-4, vkick=3e-4), index=3)
    result = tracking.optimize_sextupoles(
        ring, X, Y, 0.0, 100, MATRIX, free=SINGLES, chromaticity=[0.5, 0.5], steps=30, rate=0.15, particles=64
    )
    assert_allclose(chromaticity(result.ring), 0.5, atol=1e-3)
    assert result.aperture.area > 1.5 * result.start_aperture.area


@pytest.mark.slow
def test_the_descent_is_the_same_with_cavities(spoilt):
    """Cavities decide the apertures that are tracked. The objective holds the momentum."""
    ring = spoilt.insert(tracking.RFCavity("rf", volt=3.0, lag=0.1, harmon=20), index=0)
    trackers = MATRIX, tracking.Tracker("matrix", cavities=True)
    options = {"free": SINGLES, "steps": 2, "checks": 1, "particles": 16}
    fixed, other = (
        tracking.optimize_sextupoles(ring, X / 10, Y / 10, 0.0, 20, each, **options) for each in trackers
    )
    assert other.start_aperture.alive.all()
    assert_allclose(other.history, fixed.history, rtol=1e-6)


def test_a_key_draws_what_its_integer_does():
    draws = {numpy_generator(key).random() for key in (7, jax.random.key(7), jax.random.PRNGKey(7))}
    assert draws == {np.random.default_rng(7).random()}


def test_the_worst_momentum_comes_before_the_sum(spoilt, monkeypatch):
    coming = iter(1e-4 * np.array([[1, 5], [1, 30], [4, 6], [2, 9]]))

    def dictated(*arguments):
        return dataclasses.replace(tracking.dynamic_aperture(*arguments), area=next(coming))

    monkeypatch.setattr(optimization, "dynamic_aperture", dictated)
    options = {"free": SINGLES, "objective": lambda ring: ring[SINGLES[0]], "steps": 3, "checks": 3}
    result = tracking.optimize_sextupoles(spoilt, X, Y, [0.0, 0.01], 100, MATRIX, **options)
    assert_allclose(1e4 * result.aperture.area, [4, 6])


@pytest.mark.slow
def test_aperture_and_lifetime_of_machines_with_errors(spoilt, tmp_path):
    def machines(ring, key):
        errors = [tracking.Errors("quadrupole", dk=2e-3)]
        return tracking.Ring.stack([tracking.with_errors(ring, key + i, *errors) for i in range(3)])

    options = {"free": SINGLES, "steps": 40, "checks": 4, "rate": 0.15, "particles": 64, "horizon": 8}
    options |= {"generations": 2, "population": 4, "reference": [1e-4, 1e-4, 3600.0]}
    result = tracking.optimize_sextupoles(
        machines(spoilt, 0), X, Y, [0.0, 0.01], 100, MATRIX, lifetime=BUNCH | SCAN, **options
    )

    def medians(rings):
        acceptance = tracking.momentum_aperture(rings, tracker=MATRIX, **SCAN)
        seconds = tracking.touschek_lifetime(rings, aperture=acceptance, tracker=MATRIX, **BUNCH).seconds
        areas = tracking.dynamic_aperture(rings, X, Y, [0.0, 0.01], 100, MATRIX).area
        return np.median(np.column_stack([areas, seconds]), axis=0)

    found = np.append(np.median(result.aperture.area, 0), np.median(result.lifetime.seconds))
    assert_allclose(found, medians(result.ring))
    assert_allclose([*result.areas[0], result.lifetimes[0]], medians(machines(spoilt, 0)))
    assert np.all(medians(machines(spoilt.set(result.strengths), 10)) > 1.5 * medians(machines(spoilt, 10)))
    assert "lifetime" in repr(result) and "median" in repr(result) and result.plot().lines
    dp.save(tmp_path / "best.nc", result)
    assert repr(dp.load(tmp_path / "best.nc")) == repr(result)


def test_machines_must_share_the_free_strengths(spoilt):
    machines = tracking.Ring.stack([spoilt, spoilt.set({SINGLES[1]: 0.0})])
    with pytest.raises(dp.InputError, match="one setting for all"):
        tracking.optimize_sextupoles(machines, X, Y, tracker=MATRIX, free=SINGLES)


def test_evolution_alone_enlarges_the_aperture_within_bounds(fodo, marred):
    symmetric = tracking.dynamic_aperture(fodo, X, Y, [0.0, 0.01], 100, MATRIX).area
    options = {"generations": 5, "population": 8, "rate": 0.1, "bounds": {SINGLES[0]: (4, None)}}
    result = tracking.optimize_sextupoles(
        marred, X, Y, [0.0, 0.01], 100, MATRIX, reference=fodo, **options, **NO_DESCENT
    )
    assert_allclose(result.reference_areas, symmetric)
    assert np.all(result.aperture.area > 2 * result.start_aperture.area) and result.values[0] >= 4
    assert_allclose(chromaticity(result.ring), chromaticity(fodo), atol=1e-6)
    assert "5 generations" in repr(result) and "reference" in repr(result)


@pytest.mark.parametrize(("second", "generations", "is_beaten"), [(1.002, 8, True), (1.02, 1, False)])
def test_a_criterion_that_hardly_varies_leaves_the_other_its_margin(
    spoilt, monkeypatch, second, generations, is_beaten
):
    """One area gains 1 % at most, as a lifetime does in its bucket, while the other loses 60 %."""
    real = tracking.dynamic_aperture(spoilt, X, Y, [0.0, 0.01], 100, MATRIX)

    def dictated(rings, *_):
        if rings.is_stack:
            members = [member(rings, index=i) for i in range(len(rings.numbers.values))]
            return without_compiling(stacked)([dictated(ring) for ring in members])
        first, other = ((float(rings[name]) - float(spoilt[name])) / 10 for name in SINGLES[::2])
        share = (1 + np.tanh(first)) / 2
        areas = [
            (2 - 1.2 * share) / (1 + (other - 1) ** 2),
            1 + 0.01 * share + 0.01 * (share - 1) * (other < 0.5),
        ]
        return dataclasses.replace(real, area=1e-4 * np.stack(areas, axis=-1))

    monkeypatch.setattr(optimization, "dynamic_aperture", dictated)
    options = {"reference": [1e-4, 1e-4 * second], "generations": generations, "population": 8, "rate": 0.15}
    result = tracking.optimize_sextupoles(spoilt, X, Y, [0.0, 0.01], 100, MATRIX, **options, **NO_DESCENT)
    assert ("(not beaten)" not in repr(result)) == is_beaten
    assert np.all(result.aperture.area >= result.start_aperture.area)
    if is_beaten:  # equal ratios would give 1.008 to both
        assert result.aperture.area[0] > 1.1e-4


@pytest.mark.slow
def test_a_descent_that_fails_to_raise_the_worst_is_followed_by_evolution(marred, monkeypatch):
    monkeypatch.setattr(optimization, "descend", lambda *_: [0.0])
    result = tracking.optimize_sextupoles(marred, X, Y, [0.0, 0.01], 100, MATRIX, free=SINGLES)
    assert np.all(result.aperture.area >= result.start_aperture.area)
    assert result.aperture.area.min() > result.start_aperture.area.min() and 0 < result.generations < 5


def test_the_time_limit_ends_the_search_with_a_result(spoilt):
    options = NO_DESCENT | {"steps": 10**6, "generations": 10**6, "max_seconds": 1e-3}
    result = tracking.optimize_sextupoles(spoilt, X, Y, [0.0, 0.01], 100, MATRIX, **options)
    assert result.steps.tolist() == [0, 1] and result.generations == 0
    assert "did not grow" in repr(result)


@pytest.mark.slow
def test_the_lifetimes_of_trials_are_near_the_true_ones(fodo, spoilt):
    halfway = spoilt.set({name: (spoilt[name] + fodo[name]) / 2 for name in SINGLES})
    rings = tracking.Ring.stack([spoilt, halfway, spoilt.set(dict.fromkeys(SINGLES, 1e5))])
    scan = LifetimeScan(BUNCH | SCAN, spoilt, MATRIX)
    true, found = [scan(ring)[1].seconds for ring in (spoilt, halfway)], scan.of_trials(rings)
    assert true[1] > 1.2 * true[0] and found[2] == 0
    assert_allclose(found[1], true[1], rtol=1e-9)
    assert_allclose(np.log(found[0] / found[1]), np.log(true[0] / true[1]), rtol=0.2)
