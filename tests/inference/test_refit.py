"""Batches of fits: against single fits, with failures, in chunks, on a mesh, and for their coverage."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffphys as dp
from diffphys import tracking
from diffphys.inference.batches import chunks

T = np.linspace(0, 6, 24)
TRUE, BOUNDS = {"a": 40.0, "tau": 1.2, "b": 0.5}, {"b": (0, None)}
MEANS = 40 * np.exp(-T / 1.2) + 0.5
RANDOM = np.random.default_rng(0)
COUNTS, NOISY = RANDOM.poisson(MEANS, (16, 24)), RANDOM.normal(MEANS, 1.5, (16, 24))
CORRELATED = 2.25 * 0.4 ** np.abs(np.subtract.outer(range(24), range(24)))


def decay(p):
    return p["a"] * jnp.exp(-T / p["tau"]) + p["b"]


def assert_same(many, index, one, errors=1e-5):
    assert one.converged and many.ok[index]
    assert_allclose((many.values[index] - one.values) / np.sqrt(np.diag(one.covariance)), 0, atol=1e-5)
    assert_allclose(
        many.covariance[index], one.covariance, rtol=10 * errors, atol=errors * one.covariance.max()
    )
    assert many.chi2[index] == pytest.approx(one.chi2, rel=1e-8)
    assert tuple(np.array(many.names)[many.at_bounds[index]]) == one.at_bounds


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (NOISY, {"sigma": 1.5}),
        (1e-9 * NOISY, {}),
        (NOISY, {"covariance": CORRELATED, "priors": {"tau": (1.0, 0.1)}}),
        (COUNTS, {"likelihood": "poisson"}),
        (NOISY + 30 * (RANDOM.random((16, 24)) < 0.1), {"likelihood": "huber", "sigma": 1.5}),
    ],
    ids=["sigma", "scatter", "covariance and prior", "counts", "robust"],
)
def test_each_member_is_the_single_fit(data, options):
    start = TRUE if options else {"a": 4e-8, "tau": 1.2, "b": 1e-9}
    fits = [dp.fit(decay, start, row, bounds=BOUNDS, **options) for row in data]
    many = fits[0].refit(data).check()
    lower, upper = many.interval("b")
    for i, fit in enumerate(fits):
        assert_same(many, i, fit)
    for i in range(4):
        assert_allclose((lower[i], upper[i]), fits[i].interval("b"), atol=1e-4 * fits[i].errors["b"])
    assert many.params["tau"].shape == (16,) and list(many.params) == list(TRUE)
    assert_allclose(many.errors["a"], [fit.errors["a"] for fit in fits], 1e-4)


@pytest.mark.parametrize("size", ["formula", "solver"])
def test_a_bootstrap_of_unbinned_events(size, monkeypatch):
    if size == "solver":
        monkeypatch.setattr("diffphys.inference.problem.model._LARGE", 0)
    events = np.random.default_rng(1).normal(1, 2, 30)
    sets = np.random.default_rng(2).choice(events, (40, 30))
    fit = dp.fit_likelihood(
        lambda p, e: jax.scipy.stats.norm.logpdf(e["x"], *p).sum(), np.ones(2), data={"x": events}
    )
    many = fit.refit({"x": sets}).check()
    assert_allclose(many.params, np.stack([sets.mean(1), sets.std(1)], axis=1), atol=1e-6)
    assert_allclose(many.errors, np.outer(sets.std(1), np.array([30, 60]) ** -0.5), rtol=2e-4)
    for call, message in [
        (lambda: fit.refit({"x": events}), "leading axis"),
        (lambda: fit.toys(3), "cannot be simulated"),
        (lambda: dp.fit_likelihood(lambda x: -(x**2), 1.0).refit(sets), "data="),
    ]:
        with pytest.raises(dp.InputError, match=message):
            call()


@pytest.mark.parametrize("options", [{"sigma": 1.5}, {"likelihood": "poisson"}], ids=["gaussian", "counts"])
def test_intervals_cover_over_2000_toys(options):
    truth = TRUE | {"b": 3.0}
    toys = dp.forecast(decay, truth, **options).toys(2000).check()
    margin = 3 * (0.6827 * 0.3173 / 2000) ** 0.5
    for name, value in truth.items():
        lower, upper = toys.interval(name)
        assert np.isfinite(upper - lower).all()
        assert np.mean((lower < value) & (value < upper)) == pytest.approx(0.6827, abs=margin)
    assert_allclose(np.mean(np.abs(toys.pulls) < 1, axis=0), 0.6827, atol=margin)
    assert "2000 of 2000" in str(toys) and toys.plot().get_xlabel() == "pull"


def test_toys_vary_their_priors_and_follow_the_covariance():
    fit = dp.fit(decay, TRUE, NOISY[0], covariance=CORRELATED, priors={"tau": (1.2, 0.02)})
    toys = fit.toys(1024, key=1).check()
    assert_allclose(toys.pulls.std(0), 1, atol=0.08)
    assert toys.chi2.mean() == pytest.approx(fit.dof, abs=0.8)


def test_each_member_has_its_own_status():
    data = COUNTS.astype(float)
    data[1, 3], data[2, 3], data[3] = np.nan, -1, np.round(50 - 2 * T - 0.5 * T**2)
    fit = dp.fit(decay, TRUE, COUNTS[0], likelihood="poisson")
    many = fit.refit(data)
    assert list(many.status[:5]) == [
        0,
        dp.Status.INVALID_INPUT,
        dp.Status.INVALID_INPUT,
        dp.Status.NOT_CONVERGED,
        0,
    ]
    for numbers in (
        many.params["a"],
        many.errors["a"],
        many.chi2,
        many.covariance[:, 0, 1],
        *many.interval("a"),
    ):
        assert_array_equal(np.isnan(numbers), ~many.ok)
    assert_same(many, 0, fit)
    with pytest.raises(dp.SolverError, match="3 of 16 failed, first number 1"):
        many.check()
    assert not fit.refit(data[1:3]).ok.any() and "0 of 2" in str(fit.refit(data[1:3]))


def test_members_with_their_own_errors_and_gaps():
    data, sigma = NOISY.copy(), RANDOM.uniform(1, 2, (16, 24))
    data[:, 5], data[1, 8], sigma[1, 9], sigma[2, 0] = np.nan, np.nan, np.inf, -1
    many = dp.fit(decay, TRUE, data[0], 1.5, missing="omit").refit(data, sigma)
    sigma[1, 9] = np.nan
    for i in (0, 1):
        assert_same(many, i, dp.fit(decay, TRUE, data[i], sigma[i], missing="omit"))
    assert many.status[2] == dp.Status.INVALID_INPUT


@pytest.mark.parametrize(
    "options",
    [{}, {"covariance": CORRELATED, "priors": {"tau": (1.0, 0.1)}}, {"likelihood": "poisson"}],
    ids=["scatter", "covariance and prior", "counts"],
)
def test_members_with_data_in_the_gaps_of_the_first_fit(options):
    data = COUNTS[:4].astype(float)
    data[0, :3] = data[1, 5:8] = data[3] = np.nan
    fits = [dp.fit(decay, TRUE, row, missing="omit", **options) for row in data[:3]]
    many = fits[0].refit(data)
    for i, fit in enumerate(fits):
        assert_same(many, i, fit)
    assert_allclose(np.array(many.interval("tau"))[:, 1], fits[1].interval("tau"), rtol=1e-4)
    assert many.status[3] == dp.Status.INVALID_INPUT


def test_counts_where_the_first_fit_predicts_next_to_none():
    def line(p):
        return p["s"] * jnp.exp(-((T - 1) ** 2) / 0.1) + p["b"]

    data = np.tile(np.round(line({"s": 20.0, "b": 0.0})), (2, 1))
    data[1, -1] = 1
    fits = [dp.fit(line, {"s": 9, "b": 1}, row, likelihood="poisson", bounds=BOUNDS) for row in data]
    assert fits[0].at_bounds == ("b",)
    assert_same(fits[0].refit(data), 1, fits[1])


def test_a_signal_that_may_vanish():
    """On its bound the amplitude has no error, and the position no effect."""

    def bump(p):
        return p["s"] * jnp.exp(-((T - p["at"]) ** 2)) + 2.0

    data = np.random.default_rng(3).poisson(bump({"s": 3.0, "at": 3.0}), (16, 24))
    data[1] = 0
    fit = dp.fit(
        bump, {"s": 3.0, "at": 3.0}, data[0], likelihood="poisson", bounds={"s": (0, None), "at": (2, 4)}
    )
    many = fit.refit(data).check()
    assert many.params["s"][1] == 0 and np.isnan(many.errors["s"][1]) and many.at_bounds[1, 0]


def test_chunks_meshes_and_repeats(monkeypatch, compilations):
    whole = dp.fit(decay, TRUE, NOISY[0], 1.5).refit(NOISY)
    compilations.clear()
    fit = dp.fit(lambda p: decay(p), TRUE, NOISY[1], 1.5)
    assert_allclose(fit.refit(NOISY[:13]).values, whole.values[:13], atol=1e-5)
    assert not compilations
    assert_allclose(fit.refit(NOISY[:13], mesh=jax.devices()).values, whole.values[:13], atol=1e-5)

    sizes, chunk = [], chunks.Chunks._chunk
    monkeypatch.setattr(
        chunks.Chunks, "_chunk", lambda self, *given: sizes.append(self.size) or chunk(self, *given)
    )
    monkeypatch.setattr(chunks, "SMALL", 0)
    monkeypatch.setattr(chunks, "capacity", lambda **_: (20_000, ""))
    assert_allclose(fit.refit(NOISY).values, whole.values, atol=1e-5)
    assert sizes[0] == 16 > sizes[-1]


def test_pytrees_complex_numbers_and_rings():
    def predict(p):
        return {"z": p["c"] * np.ones(2), "k": p["ring"]["qf1->k1"] * p["fixed"]}

    start = {"c": 1j, "ring": tracking.example_ring(), "fixed": 2.0}
    fit = dp.fit(predict, start, {"z": np.array([1j, 2.0]), "k": 3.0}, 0.1, free=["c", "ring.qf1->k1"])
    many = fit.refit({"k": np.array([4.0, 5.0]), "z": np.array([[1, 1j], [2, 4]])}).check()
    assert_allclose(many.params["c"], [0.5 + 0.5j, 3], atol=1e-12)
    assert_allclose(jax.vmap(predict)(many.params)["k"], [4, 5])
    assert_allclose(jax.vmap(lambda ring: ring["qf1->k1"])(many.errors["ring"]), 0.05)
    assert_array_equal(many.errors["fixed"], [0, 0])


def test_a_model_that_has_changed_since_its_fit_never_runs():
    times = T.copy()
    fit = dp.fit(lambda p: p["a"] * jnp.exp(-jnp.divide(times, p["tau"])) + p["b"], TRUE, NOISY[0], 1.5)
    times *= 2
    try:
        assert_same(fit.refit(NOISY), 0, fit)
    except dp.InputError as error:  # whether a trace shares the array depends on the version of JAX
        assert "has changed" in str(error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((NOISY[0],), "leading axis"),
        ((NOISY.T,), r"shape \(24,\)"),
        ((NOISY[:0],), "leading axis"),
        (({"y": NOISY},), "must hold numbers"),
        ((NOISY, NOISY[:3]), "3 data sets"),
    ],
)
def test_bad_batches(arguments, message):
    with pytest.raises(dp.InputError, match=message):
        dp.fit(decay, TRUE, NOISY[0], 1.5).refit(*arguments)
