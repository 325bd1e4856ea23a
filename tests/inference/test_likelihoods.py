"""Counts, robust losses, bare likelihoods, priors and missing data, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import diffphys as dp
from diffphys.inference.uncertainty.goodness import poisson_p_value

T = np.linspace(0, 8, 40)
START = {"a": 10.0, "tau": 2.0, "b": 1.0}
COUNTS = np.random.default_rng(0).poisson(30 * np.exp(-T / 1.2) + 0.4)
EVENTS = np.random.default_rng(1).normal(1.0, 2.0, 50)
DESIGN = np.stack([T**0, T / 8, (T / 8) ** 2], axis=1)
LINE = DESIGN @ [1.0, 2.0, -1.0] + np.random.default_rng(2).normal(0, 0.3, 40)


def decay(p):
    return p["a"] * jnp.exp(-T / p["tau"]) + p["b"]


def parabola(p):
    return DESIGN @ p["w"]


def normal(p, events=EVENTS):
    return jax.scipy.stats.norm.logpdf(events, p["mean"], p["width"]).sum()


def test_counts_with_empty_bins_have_the_errors_of_the_exact_hessian():
    fit = dp.fit(decay, START, COUNTS, likelihood="poisson").check()
    (a, tau, b), wave = fit.values, np.exp(-T / fit.values[1])
    means, jacobian = a * wave + b, np.stack([wave, a * wave * T / tau**2, T**0], axis=1)
    slopes, hessian = 1 - COUNTS / means, jacobian.T * COUNTS / means**2 @ jacobian
    hessian[[0, 1], [1, 0]] += slopes @ (wave * T / tau**2)
    hessian[1, 1] += slopes @ (a * wave * (T**2 / tau**4 - 2 * T / tau**3))
    assert (COUNTS == 0).sum() > 5 and fit.dof == 37
    assert_allclose(slopes @ jacobian, 0, atol=1e-7)
    assert_allclose(fit.covariance, np.linalg.inv(hessian), rtol=1e-9)
    assert_allclose(
        fit.chi2, 2 * (stats.poisson.logpmf(COUNTS, COUNTS) - stats.poisson.logpmf(COUNTS, means)).sum()
    )
    assert_allclose(np.sum(fit.pulls**2), fit.chi2)
    for options in ({"method": "lbfgs"}, {"start": {"a": 1e-3, "tau": 0.05, "b": 1e-9}}):
        arguments = {"start": START, "data": COUNTS, "bounds": {"b": (0, None)}} | options
        assert_allclose(
            dp.fit(decay, likelihood="poisson", **arguments).check().values, fit.values, rtol=1e-6
        )


def test_predictions_at_and_near_zero():
    def peak(p):
        return p["n"] * jnp.exp(-(((T - p["at"]) / 0.2) ** 2) / 2) + p["b"]

    counts, bounds = np.zeros(40), {"b": (0, None), "n": (0, None)}
    counts[18:23] = 1, 4, 9, 5, 2
    for start in ({"n": 5.0, "at": 4.0, "b": 0.5}, {"n": 1.0, "at": 2.5, "b": 0.0}):
        fit = dp.fit(peak, start, counts, likelihood="poisson", bounds=bounds).check()
        assert fit.at_bounds == ("b",) and fit.params["b"] == 0 and fit.prediction.min() < 1e-80
        assert_allclose([fit.params["at"], fit.prediction.sum()], [counts @ T / 21, 21], rtol=1e-6)
    unbounded = dp.fit(peak, {"n": 5.0, "at": 4.0, "b": 0.5}, counts, likelihood="poisson").check()
    assert_allclose(unbounded.values, fit.values, atol=1e-6)
    assert_allclose(unbounded.covariance, fit.covariance, rtol=1e-4, atol=1e-8)
    assert_allclose(unbounded.interval("b"), fit.interval("b"), atol=1e-4)
    assert "held at zero" in str(unbounded) and fit.interval("b")[1] == pytest.approx(1 / 80, rel=0.2)


def test_a_prediction_is_held_at_zero_along_a_curve():
    """The last bin is empty, and the background would be negative."""
    counts = np.round(30 * np.exp(-T / 2.0) - 2).clip(0)
    fit = dp.fit(decay, START, counts, likelihood="poisson").check()

    def pinned(p):
        return p["a"] * (jnp.exp(-T / p["tau"]) - jnp.exp(-T[-1] / p["tau"]))

    exact = dp.fit(pinned, START, counts, likelihood="poisson", free=["a", "tau"]).check()
    many = fit.refit(np.stack([counts, COUNTS])).check()
    for values in (fit.values, many.values[0]):
        assert_allclose(values[:2], exact.values, rtol=1e-5)
    assert_allclose(many.covariance[0], fit.covariance, rtol=1e-4)
    for ends in (fit.interval("tau"), np.array(many.interval("tau"))[:, 0]):
        assert_allclose(ends, exact.interval("tau"), rtol=1e-4)


def test_no_counts_at_all_give_a_limit_and_no_error():
    fit = dp.fit(
        lambda s: s * np.full(4, 0.25), 1.0, np.zeros(4), likelihood="poisson", bounds={"x": (0, None)}
    )
    assert fit.converged and fit.params == 0 and np.isnan(fit.errors) and "interval" in str(fit)
    assert_allclose(fit.interval("x", 2), (0, 2), atol=1e-9)


@pytest.mark.parametrize("total", [15, 60, 40000])
def test_the_p_value_of_counts_is_uniform_even_with_few(total):
    shape = np.exp(-T / 3) / np.exp(-T / 3).sum()
    values = []
    for counts in np.random.default_rng(3).poisson(total * shape, (1500, 40)):
        means = counts.sum() * shape
        deviance = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, means)).sum()
        values.append(poisson_p_value(deviance, means, shape[:, None]))
    assert np.mean(np.less(values, 0.05)) == pytest.approx(0.05, abs=0.02)
    assert_allclose(
        [np.mean(np.less(values, level)) for level in (0.05, 0.5, 0.9)], [0.05, 0.5, 0.9], atol=0.08
    )


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_robust_losses_match_scipy(loss):
    data, tight = LINE + 50 * (np.arange(40) % 13 == 5), dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
    peer = optimize.least_squares(
        lambda w: (DESIGN @ w - data) / 0.3, np.ones(3), loss=loss, f_scale=1.5, **tight
    )
    fit = dp.fit(parabola, {"w": np.ones(3)}, data, 0.3, likelihood=loss, threshold=1.5).check()
    assert_allclose([*fit.values, fit.chi2], [*peer.x, 2 * peer.cost], rtol=1e-6)
    assert np.abs((fit.values - [1, 2, -1]) / fit.errors["w"]).max() < 3 and np.isnan(fit.p_value)


@pytest.mark.parametrize("derivatives", ["exact", "first only", "large"])
def test_an_unbinned_gaussian_has_its_closed_form(derivatives, monkeypatch):
    def looped(p):
        return normal(jax.lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, c[1]), (0, p))[1])

    if derivatives == "large":
        monkeypatch.setattr("diffphys.inference.problem.model._LARGE", 0)
    fit = dp.fit_likelihood(
        looped if derivatives == "first only" else normal, {"mean": 30.0, "width": 0.1}
    ).check()
    assert_allclose(fit.values, [EVENTS.mean(), EVENTS.std()], rtol=1e-9)
    tolerance = 1e-10 if derivatives == "exact" else 1e-7
    assert_allclose(fit.covariance, np.diag([1 / 50, 1 / 100]) * EVENTS.var(), atol=tolerance)
    assert fit.log_likelihood == pytest.approx(stats.norm(*fit.values).logpdf(EVENTS).sum())
    assert_allclose(
        fit.interval("mean"),
        EVENTS.mean() + EVENTS.std() * np.sqrt(np.expm1(1 / 50)) * np.array([-1, 1]),
        1e-6,
    )
    assert "ln L = " in str(fit) and fit.plot().get_xlabel() == "step"


def test_the_errors_of_a_solver_average_over_small_kinks_and_refuse_large_ones(monkeypatch, tmp_path):
    monkeypatch.setattr("diffphys.inference.problem.model._LARGE", 0)
    covariance = np.array([[1.0, 0.3], [0.3, 0.25]])

    def interpolated(x, spacing):
        """A Gaussian, with one of its two squares linear between nodes."""
        z = np.linalg.inv(np.linalg.cholesky(covariance)) @ (x - 3)
        below = spacing * jnp.floor(z[1] / spacing)
        return -(z[0] ** 2 + below**2 + (z[1] - below) * (2 * below + spacing)) / 2

    fine, coarse = (dp.fit_likelihood(interpolated, np.array([2.0, 4.0]), data=h) for h in (0.003, 1.0))
    assert_allclose(fine.check().covariance, covariance, rtol=0.03)
    dp.save(tmp_path / "fit.nc", coarse)
    assert np.isnan(coarse.errors).all() and not coarse.degenerate
    assert "kinks or noise" in str(dp.load(tmp_path / "fit.nc"))


def test_a_degenerate_likelihood_spares_the_rest():
    fit = dp.fit_likelihood(lambda p: normal({"mean": p[0] * p[1], "width": p[2]}), [1.0, 2.0, 1.0]).check()
    assert np.isinf(fit.errors[:2]).all() and len(fit.degenerate) == 1
    assert fit.errors[2] == pytest.approx(EVENTS.std() / 10)
    assert fit.propagate(lambda p: p[0] * p[1]).error == pytest.approx(EVENTS.std() / 50**0.5)


def test_priors_and_constraints_are_further_data():
    covariance, row = np.array([[0.04, 0.01, 0], [0.01, 0.09, 0], [0, 0, 1]]), np.array([1.0, 1.0, 1.0])
    weight = np.linalg.inv(covariance)
    precision = DESIGN.T @ DESIGN / 0.09 + weight + np.outer(row, row) / 0.05**2
    best = np.linalg.solve(precision, DESIGN.T @ LINE / 0.09 + weight @ [1, 2, 0] + row * 2.1 / 0.05**2)
    start, constraints = {"w": np.ones(3)}, [(lambda p: p["w"].sum(), 2.1, 0.05)]
    stated = {"priors": {"w": ([1, 2, 0], covariance)}, "constraints": constraints}

    def log_prior(p):
        return -(p["w"] - np.array([1, 2, 0])) @ weight @ (p["w"] - np.array([1, 2, 0])) / 2

    fits = [
        dp.fit(parabola, start, LINE, 0.3, **stated),
        dp.fit(parabola, start, LINE, covariance=0.09 * np.eye(40), **stated),
        dp.fit(parabola, start, LINE, 0.3, log_prior=log_prior, constraints=constraints),
        dp.fit_likelihood(lambda p, y: -jnp.sum((parabola(p) - y) ** 2) / 0.18, start, data=LINE, **stated),
    ]
    for fit in fits:
        assert_allclose(fit.check().values, best, rtol=1e-8)
        assert_allclose(fit.covariance, np.linalg.inv(precision), rtol=1e-9)
        assert fit.chi2 == pytest.approx(fits[0].chi2)
    assert fits[0].dof == 41 and fits[0].pulls.shape == (40,)


def test_missing_data_are_left_out_on_request():
    kept, design = np.arange(40) % 7 != 3, DESIGN.copy()
    design[3] = np.nan
    covariance = 0.09 * 0.5 ** np.abs(np.subtract.outer(range(40), range(40)))
    gaps = np.where(kept, LINE, np.nan)
    for data, errors, matrix in [
        (gaps, {"sigma": 0.3}, 0.09 * np.eye(40)),
        (np.ma.array(LINE, mask=~kept), {"covariance": covariance}, covariance),
        (LINE, {"sigma": np.where(kept, 0.3, np.nan), "log_prior": lambda p: 0.0}, 0.09 * np.eye(40)),
    ]:
        with pytest.raises(dp.InputError, match=r'\[3\] is nan.*missing="omit"'):
            dp.fit(parabola, {"w": np.ones(3)}, data, **errors)
        fit = dp.fit(lambda p: design @ p["w"], {"w": np.ones(3)}, data, **errors, missing="omit").check()
        weighted = DESIGN[kept].T @ np.linalg.inv(matrix[np.ix_(kept, kept)])
        assert_allclose(fit.covariance, np.linalg.inv(weighted @ DESIGN[kept]))
        assert_allclose(fit.values, fit.covariance @ weighted @ LINE[kept])
        assert fit.dof == kept.sum() - 3 and (np.isnan(fit.pulls) == ~kept).all()
    assert len(fit.plot(x=T).lines[-1].get_xdata()) == kept.sum()


def test_starts_find_the_global_minimum_and_list_the_others():
    def wave(p):
        return p["a"] * jnp.sin(p["w"] * T)

    data = wave({"a": 1.0, "w": 4.3}) + LINE - DESIGN @ [1.0, 2.0, -1.0]
    arguments = wave, {"a": 0.5, "w": 1.0}, data, 0.3, None, None, {"w": (0.2, 7), "a": (0, 3)}
    local, fit = dp.fit(*arguments), dp.fit(*arguments, starts=20).check()
    assert local.p_value < 1e-9 < 0.01 < fit.p_value and len(local.minima) == 1
    assert fit.params["w"] == pytest.approx(4.3, abs=0.05) and "Other minima" in str(fit)
    costs, places = fit.to_frame("minima")[["chi2", "w"]].to_numpy().T
    assert len(costs) > 3 and costs[0] == fit.chi2 and (np.diff(costs) >= -1e-6).all()
    assert np.diff(np.sort(places)).min() > 0.1
    second = fit.minima[1]
    assert dp.fit(wave, second.params, *arguments[2:]).chi2 == pytest.approx(second.chi2)
    assert fit.interval("w")[0] < fit.params["w"]


def test_starts_of_a_likelihood_keep_the_first_of_two_mirror_images():
    fit = dp.fit_likelihood(lambda x: -((x**2 - 4) ** 2), -1.0, starts=8)
    assert_allclose([minimum.params for minimum in fit.minima], [-2, 2])


def test_a_forecast_is_the_inverse_of_fishers_matrix():
    jacobian = dp.sensitivity(decay, START).jacobian
    counted = dp.forecast(decay, START, likelihood="poisson").check()
    assert_allclose(counted.covariance, np.linalg.inv(jacobian.T / np.asarray(decay(START)) @ jacobian))
    measured = dp.forecast(decay, START, 0.5, priors={"b": (1.0, 0.01)}).check()
    assert_allclose(measured.covariance, np.linalg.inv(jacobian.T @ jacobian / 0.25 + np.diag([0, 0, 1e4])))
    assert str(measured).startswith("Forecast") and counted.interval("tau")[1] > 2 + counted.errors["tau"]
    with pytest.raises(dp.InputError, match="errors to come"):
        dp.forecast(decay, START)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"data": np.where(np.arange(40) == 7, -1, COUNTS)},
            r"data\[7\] is -1.0, but counts cannot be negative",
        ),
        ({"data": COUNTS * 1j}, "counts are real"),
        ({"sigma": 1.0}, "no sigma"),
        ({"start": START | {"a": 0.0, "b": 0.0}}, "bin 0, with .* counts, is 0 and must be positive"),
        ({"likelihood": "normal"}, "likelihood must be one of"),
        ({"likelihood": None}, "likelihood must be one of"),
        ({"likelihood": "huber"}, "needs sigma"),
        ({"likelihood": "gaussian", "priors": {"b": (1, 1)}}, "need sigma"),
        ({"threshold": 0}, "threshold"),
        ({"priors": {"tua": (1, 1)}}, "priors.*unknown name 'tua'"),
        ({"priors": {"tau": (1, 1)}, "free": "a"}, "priors.*unknown name 'tau'"),
        ({"priors": {"tau": 1.2}}, r"priors\['tau'\] must be \(mean, sigma\)"),
        ({"priors": {"tau": (1, 0)}}, r"priors\['tau'\].*positive"),
        ({"priors": {"tau": (np.nan, 1)}}, r"priors\['tau'\].*finite.$"),
        ({"priors": [("tau", 1, 1)]}, "priors must be a dict"),
        ({"constraints": (decay, 1, 1)}, "list of"),
        ({"constraints": [(decay, 1, 1)]}, r"constraints\[0\] must return"),
        ({"log_prior": lambda p: jnp.log(p["a"] - 20)}, "log_prior is nan"),
        ({"missing": True}, "missing must be"),
        ({"missing": "omit", "data": np.full(40, np.nan)}, "All the data are missing"),
        ({"starts": 0}, "starts"),
    ],
)
def test_bad_input_to_a_fit(change, message):
    with pytest.raises(dp.InputError, match=message):
        dp.fit(**{"predict": decay, "start": START, "data": COUNTS, "likelihood": "poisson"} | change)


@pytest.mark.parametrize("entry", [dp.fit_likelihood, dp.sample_likelihood])
@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: -((EVENTS - x) ** 2), {}, "log_likelihood must return one number.*scalar.*add up"),
        (lambda x: jnp.log(x - 1), {}, "log_likelihood is -inf, and must be finite"),
        (lambda x, events: -(x**2), {}, "log_likelihood must take one argument"),
        (lambda x: -(x**2), {"data": EVENTS}, "two arguments"),
        (lambda x, events: -(x**2), {"data": ["a"]}, "data must hold numbers"),
        (lambda x: -(x**2), {"priors": {"y": (0, 1)}}, "unknown name 'y'"),
        (lambda x: -(x**2), {"method": "lm"}, "method"),
    ],
)
def test_bad_likelihoods(entry, function, options, message):
    with pytest.raises(dp.InputError, match=message):
        entry(function, 1.0, **options)


@pytest.mark.parametrize("passed", [0.0, 10.0])
def test_an_efficiency_on_its_bound(passed):
    """JAX's binomial has a special case there, whose gradient is zero."""
    fit = dp.fit_likelihood(
        lambda e, k: jax.scipy.stats.binom.logpmf(k, 10, e), 0.5, bounds={"x": (0, 1)}, data=np.array(passed)
    )
    assert fit.check().params == passed / 10 and fit.errors == pytest.approx(10**-0.5)


def test_a_width_keeps_the_sign_of_its_start():
    events = np.random.default_rng(5).normal(91.2, 2.5, 100)
    for width in (3, 5, 10, 20, 50, -10):
        fit = dp.fit_likelihood(
            lambda p: jax.scipy.stats.norm.logpdf(events, *p).sum(), np.array([80, width])
        )
        assert_allclose(fit.check().params, [events.mean(), np.sign(width) * events.std()], rtol=1e-7)
