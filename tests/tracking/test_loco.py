"""Fits to response matrices recover planted errors, with honest uncertainties."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import InputError, SolverError, tracking

MATRIX = tracking.Tracker("matrix")
ERRORS = np.random.default_rng(0).normal(0, 0.01, 16)


def with_gradients(ring, errors):
    return ring.set_values("quadrupole", "k1", ring.values("quadrupole", "k1") + errors)


def respond(ring, **options):
    return tracking.response_matrix(ring, tracker=MATRIX, **options)


def fit(ring, measured, **options):
    return tracking.fit_response(ring, measured, tracker=MATRIX, **options)


@pytest.fixture(scope="module")
def machine(steered):
    return with_gradients(steered, ERRORS)


def test_errors_are_found_and_corrected(steered, machine):
    result = fit(steered, respond(machine))
    assert result.names[:2] == ("qf[1]->k1", "qd[1]->k1")
    assert_allclose(result.changes, ERRORS, atol=1e-9)
    assert_allclose(respond(result.ring).matrix, respond(machine).matrix, atol=1e-8)
    assert_allclose(respond(result.correct(machine)).matrix, respond(steered).matrix, atol=1e-8)
    partly = result.correct(machine, "QF[1]->K1")
    assert partly["qd[1]->k1"] == machine["qd[1]->k1"] and np.isclose(partly["qf[1]->k1"], 1.6)
    assert "k1" in repr(result) and result.plot().containers


@pytest.mark.slow
@pytest.mark.parametrize("fixed", ["momentum", "path_length"])
@pytest.mark.parametrize("sides", [1, 2])
def test_the_manner_of_measuring_is_used_or_found(steered, machine, sides, fixed):
    measured = respond(machine, kick=2e-4, sides=sides, fixed=fixed)
    assert_allclose(fit(steered, measured).changes, ERRORS, atol=1e-8)
    blind = fit(steered, measured.matrix)
    assert_allclose(blind.changes, ERRORS, atol=1e-7)
    assert_allclose(blind.one_sided_kick, 2e-4 * (sides == 1), atol=1e-6)
    assert blind.fixed == fixed
    naive = fit(steered, measured.matrix, kick=0, fixed=fixed)
    assert np.abs(naive.changes - ERRORS).max() > 10 * np.abs(blind.changes - ERRORS).max()


def test_gains_crosstalk_skews_and_missing_readings(steered, machine):
    rng = np.random.default_rng(1)
    skews = rng.normal(0, 0.005, 8)
    true = respond(machine.set_values("qd", "k1s", skews))
    left, right = np.eye(32) + rng.normal(0, 0.03, (2, 32, 32)) * np.tile(np.eye(16), (2, 2))
    measured = left @ np.asarray(true) @ right
    measured[5], measured[:, 20], measured[7, 7] = np.nan, np.nan, np.nan
    dispersion = np.where(np.arange(32) == 5, np.nan, left @ true.dispersion)
    options = {"gains": True, "dispersion": dispersion, "kick": 0}
    result = fit(steered, measured, skews="qd", **options)
    assert_allclose(result.changes, np.append(ERRORS, skews), atol=1e-6)
    assert_allclose(np.delete(result.monitor_matrix - left, 5, 0), 0, atol=2e-4)
    assert_allclose(np.delete(result.corrector_matrix - right, 20, 1), 0, atol=2e-4)
    assert np.isclose(result.monitor_gain_errors[5], 0.1) and np.isnan(result.residual[5]).all()


@pytest.mark.slow
def test_the_errors_are_the_scatter_of_repeated_measurements(steered, machine):
    rng, true = np.random.default_rng(2), np.asarray(respond(machine))
    sigma = np.linspace(0.002, 0.02, 32)
    fits = [
        fit(
            steered,
            true + sigma[:, None] * rng.normal(size=true.shape),
            sigma=sigma,
            kick=0,
            fixed="momentum",
        )
        for _ in range(12)
    ]
    assert not any(f.monitor_gain_errors.any() for f in fits)
    distances = [(f.changes - ERRORS) @ np.linalg.solve(f.covariance, f.changes - ERRORS) for f in fits]
    assert abs(np.mean(distances) / 16 - 1) < 3 * np.sqrt(2 / (16 * 12))
    assert abs(np.mean([f.chi2 / f.dof for f in fits]) - 1) < 3 * np.sqrt(2 / (1008 * 12))


def test_a_tight_prior_holds_the_parameters(steered, machine):
    measured = respond(machine)
    held = fit(steered, measured, sigma=1.0, prior=1e-6)
    assert np.abs(held.changes).max() < 1e-6 and held.resolution.max() < 1e-3
    assert_allclose(held.errors, 1e-6 * np.abs(steered.values("quadrupole", "k1")), rtol=1e-3)


def test_families(steered):
    result = fit(steered, respond(steered.set({"qf->k1": 1.62, "qd->k1": -1.69})), free=["qf->k1", "qd->k1"])
    assert_allclose(result.changes, [0.02, 0.01], atol=1e-10)


def test_wrong_gains_are_fitted_unasked_or_else_warn(steered, machine):
    gains = np.linspace(0.95, 1.05, 32)
    measured = gains[:, None] * np.asarray(respond(machine))
    result = fit(steered, measured, kick=0)
    assert_allclose(result.changes, ERRORS, atol=1e-7)
    assert_allclose(np.outer(result.monitor_gains, result.corrector_gains)[:16, 3], gains[:16], atol=1e-7)
    alone = fit(machine, measured, quadrupoles=[], gains="monitors", kick=0, fixed="momentum")
    assert_allclose(alone.monitor_gains, gains, atol=1e-9)
    assert "monitor gains" in repr(alone) and alone.plot().containers
    with pytest.warns(RuntimeWarning, match="not fitted"):
        fit(steered, measured, gains=False, sigma=1e-3, kick=0)


def test_an_unfinished_fit_gives_no_numbers(steered, machine):
    with pytest.raises(SolverError, match="max_steps"):
        fit(steered, respond(machine), max_steps=1)
    quiet = tracking.Tracker("matrix", throw=False)
    result = tracking.fit_response(steered, respond(machine), tracker=quiet, max_steps=1)
    assert not result.converged and np.isnan(result.changes).all() and not result.ring.valid()
    with pytest.raises(SolverError):
        result.correct(machine)


def test_mistakes(steered, machine):
    response = respond(machine)
    good, interleaved = np.asarray(response), np.arange(32).reshape(2, 16).T.ravel()
    for measured, options, cause in [
        (good[:, :16], {}, "shape"),
        (good.T, {}, "transposed"),
        (good[:, :16].T, {"correctors": {"x": "cor"}}, "transposed"),
        (5e-5 * good, {}, "m/rad"),
        (1e3 * good, {}, "m/rad"),
        (-good, {}, "sign"),
        (good[interleaved], {}, "order"),
        (np.nan * good, {}, "no readings"),
        (good, {"sigma": 0.0}, "positive"),
        (good, {"dispersion": 1e3 * response.dispersion}, "dispersion is"),
        (good, {"gains": "bpm"}, "gains must be"),
        (good, {"quadrupoles": []}, "nothing to fit"),
        (good, {"quadrupoles": "qf", "free": "qf[1]->k1"}, "twice"),
        (good, {"prior": 0}, "prior"),
        (good, {"reject": 3.0}, "True or False"),
        (good, {"fixed": "rf"}, "path_length"),
        (response, {"monitors": "qf"}, "rows and columns"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit(steered, measured, **options)
    with pytest.raises(InputError, match="from Python"):
        jax.jit(lambda measured: fit(steered, measured))(good)


@pytest.mark.slow
def test_rolls_and_gradients_in_other_magnets(steered):
    rng = np.random.default_rng(3)
    planted = [("qf", "k1"), ("b", "k1"), ("sd", "dksl[1]"), ("qf", "dpsi")]
    machine, changes = steered, []
    for family, attribute in planted:
        values = machine.values(family, attribute)
        changes.append(rng.normal(0, 1e-3, values.size))
        machine = machine.set_values(family, attribute, values + changes[-1])
    result = fit(steered, respond(machine), quadrupoles=["qf", "b"], skews="sd", rolls="qf")
    assert list(result.groups()) == ["k1", "dksl[1]", "dpsi"]
    assert_allclose(result.changes, np.concatenate(changes), atol=1e-8)


@pytest.fixture(scope="module")
def noisy(machine):
    return np.asarray(respond(machine)) + np.random.default_rng(4).normal(0, 0.005, (32, 32))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "spoil", "named"),
    [
        (np.s_[[6, 7]], lambda rows: rows[::-1], r"bpm\[7\]:x, bpm\[8\]:x\."),
        (np.s_[20], lambda row: row + 0.3 * np.sin(np.arange(32) ** 2), r"faulty: bpm\[5\]:y\."),
        (np.s_[:, 3], lambda column: column + 0.3 * np.sin(np.arange(32) ** 2), r"faulty: cor\[4\]->hkick\."),
        (
            np.s_[[2, 11, 30], [9, 25, 17]],
            lambda entries: entries + 5,
            r"faulty: bpm\[3\]:x by cor\[10\]->hkick, ",
        ),
    ],
    ids=["swapped cables", "noisy monitor", "unsteady corrector", "spikes"],
)
def test_faults_are_found_named_and_left_out(steered, noisy, where, spoil, named):
    faulty, marked = noisy.copy(), noisy.copy()
    faulty[where], marked[where] = spoil(noisy[where]), np.nan
    with pytest.warns(RuntimeWarning, match=named):
        result = fit(steered, faulty, kick=0)
    assert_allclose(result.changes, fit(steered, marked, kick=0).changes, atol=1e-10)
    assert np.array_equal(np.isnan(result.residual), np.isnan(marked)) and result.rejected[0] in repr(result)


@pytest.mark.slow
def test_what_is_no_fault_stays(steered, machine, noisy):
    """Noise that is declared or of a whole plane, errors that are not fitted, and anything if so asked."""
    rng, true = np.random.default_rng(5), np.asarray(respond(machine))
    one, plane = np.where(np.arange(32) == 20, 0.3, 0.005), np.repeat([0.002, 0.04], 16)
    unfitted = machine.set_values("b", "k1", rng.normal(0, 3e-3, 16)).set({"qd[2]->k1s": 0.02})
    for measured, options in [
        (true + one[:, None] * rng.normal(size=true.shape), {"sigma": one}),
        (true + one[:, None] * rng.normal(size=true.shape), {"reject": False}),
        (true + plane[:, None] * rng.normal(size=true.shape), {}),
        (np.asarray(respond(unfitted)), {}),
        (noisy, {"quadrupoles": "qf"}),
    ]:
        assert not fit(steered, measured, kick=0, **options).rejected


@pytest.mark.slow
def test_a_missing_reading_needs_no_sigma(steered, machine, noisy):
    measured, sigma = noisy.copy(), np.full(noisy.shape, 0.005)
    measured[7, 3] = sigma[7, 3] = np.nan
    options = {"dispersion": respond(machine).dispersion, "kick": 0}
    expected = fit(steered, measured, sigma=0.005, **options)
    assert_allclose(fit(steered, measured, sigma=sigma, **options).changes, expected.changes, atol=1e-12)
