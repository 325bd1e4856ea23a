"""Values and errors of fits, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit, lsq_linear

import diffphys as dp

T = np.linspace(0, 4, 30)
Y = 2 * np.exp(-1.3 * T) + 0.5 + 0.01 * np.random.default_rng(0).normal(size=T.size)
START = {"amplitude": 1, "rate": 1.0, "floor": 0.0}


def decay(p):
    return p["amplitude"] * jnp.exp(-p["rate"] * T) + p["floor"]


def reference(**options):
    tight = {"xtol": 1e-15, "ftol": 1e-15}
    return curve_fit(lambda t, a, k, c: a * np.exp(-k * t) + c, T, Y, [1, 1, 1], **tight, **options)


@pytest.mark.parametrize(
    "method",
    ["lm", "lbfgs", "adam", optax.lbfgs(), optax.sgd(0.1, momentum=0.9)],
    ids=["lm", "lbfgs", "adam", "optax.lbfgs", "optax.sgd"],
)
def test_every_method_matches_curve_fit(method):
    values, covariance = reference(sigma=np.full(T.size, 0.02), absolute_sigma=True)
    fit = dp.fit(decay, START, Y, sigma=0.02, method=method).check()
    assert fit.names == ("amplitude", "rate", "floor") and fit.dof == 27 and fit.degenerate == []
    assert_allclose(list(fit.params.values()), values, rtol=1e-7)
    assert_allclose(fit.covariance, covariance, rtol=1e-5)
    assert_allclose(list(fit.errors.values()), np.sqrt(np.diag(covariance)), rtol=1e-5)
    assert_allclose(
        fit.history[[0, -1]], [np.sum((decay(p) - Y) ** 2) / 0.02**2 for p in (START, fit.params)]
    )


def test_errors_come_from_the_scatter_without_sigma():
    assert_allclose(dp.fit(decay, START, Y).covariance, reference()[1], rtol=1e-5)


@pytest.mark.parametrize(("count", "method"), [(4, "lm"), (70, "lm"), (70, "lbfgs")])
def test_full_covariance_matches_the_closed_form(count, method):
    rng = np.random.default_rng(1)
    design, data, root = rng.normal(size=(150, count)), rng.normal(size=150), rng.normal(size=(150, 400))
    weight = np.linalg.inv(root @ root.T)
    covariance = np.linalg.inv(design.T @ weight @ design)
    best = covariance @ design.T @ weight @ data
    fit = dp.fit(lambda x: design @ x, np.zeros(count), data, covariance=root @ root.T, method=method).check()
    errors = np.sqrt(np.diag(covariance))
    assert_allclose(fit.params, best, atol=1e-8)
    assert_allclose(fit.covariance, covariance, atol=1e-12)
    assert_allclose(fit.correlation, covariance / np.outer(errors, errors), atol=1e-12)
    assert_allclose(fit.chi2, (design @ best - data) @ weight @ (design @ best - data))


@pytest.mark.parametrize("method", ["lm", "lbfgs", "adam"])
@pytest.mark.parametrize("seed", range(2))
def test_bounds_match_scipy_and_are_never_crossed(method, seed):
    rng = np.random.default_rng(seed)
    design, data, seen = rng.normal(size=(20, 6)) + 0.5, 3 * rng.normal(size=20), []

    def predict(p):
        jax.debug.callback(lambda x: seen.append(np.array(x)), p["x"])
        return design @ p["x"]

    expected = lsq_linear(design, data, (0, 0.4), method="bvls")
    start = {"x": np.array([0, 0.4, 0.2, 0, 0.4, 0.1])}
    fit = dp.fit(predict, start, data, sigma=1, bounds={"x": (0, 0.4)}, method=method).check()
    assert_allclose(fit.params["x"], expected.x, atol=1e-7)
    assert fit.at_bounds == tuple(f"x[{i}]" for i in np.flatnonzero(expected.active_mask)) != ()
    assert_allclose(fit.covariance, np.linalg.inv(design.T @ design), atol=1e-12)
    assert np.min(seen) >= 0 and np.max(seen) <= 0.4


@pytest.mark.parametrize(("start", "slope", "best"), [(1.0, -1.0, 0.0), (0.0, 2.0, 4.0)])
def test_a_bound_at_which_the_derivative_is_infinite(start, slope, best):
    data = slope * (T - 2) + 3
    fit = dp.fit(lambda p: jnp.sqrt(p[0]) * (T - 2) + p[1], [start, 0], data, bounds={"x[0]": (0, None)})
    assert_allclose(fit.check().values, [best, 3], atol=1e-9)


def test_degenerate_directions_are_named_and_spare_the_rest():
    def predict(p):
        return decay({"amplitude": p["a"] + 1e6 * p["b"], "rate": p["rate"], "floor": p["floor"]})

    fit = dp.fit(predict, {"a": 0.5, "b": 1e-6, "rate": 1, "floor": 0, "idle": 7.0}, Y).check()
    assert fit.degenerate == [{"idle": 1.0}, pytest.approx({"a": 1.0, "b": -1e-6})]
    assert fit.params["idle"] == 7 and fit.errors["a"] == fit.errors["b"] == fit.errors["idle"] == np.inf
    assert_allclose(fit.covariance[2:4, 2:4], reference()[1][1:, 1:], rtol=1e-5)
    assert "+1 a -1e-06 b" in str(fit)


def test_a_derivative_that_is_only_rounding_counts_as_no_effect():
    def predict(p):
        return decay(p) * (jnp.sin(p["phase"] + T) ** 2 + 1 / (1 + jnp.tan(p["phase"] + T) ** 2))

    fit = dp.fit(predict, START | {"phase": 0.3}, Y).check()
    assert fit.degenerate == [{"phase": 1.0}] and fit.params["phase"] == pytest.approx(0.3)
    assert_allclose(fit.values[:3], reference()[0], rtol=1e-7)


@pytest.mark.parametrize("count", [4, 20, 100])
def test_matching_targets_takes_the_smallest_step(count):
    rng = np.random.default_rng(2)
    response = rng.normal(size=(4, count))
    response[:, 4:8] *= 1e-6  # weak magnets must not be driven hard
    target = np.tanh(response @ np.ones(count) / count) + 1e-3
    fit = dp.fit(lambda k: jnp.tanh(response @ k / count), np.ones(count), target).check()
    smallest = np.linalg.pinv(response) @ (count * np.arctanh(target) - response @ np.ones(count))
    assert fit.chi2 < 1e-29 and fit.dof == 4 - count and len(fit.degenerate) == count - 4
    assert_allclose(fit.params - 1, smallest, atol=1e-12)
    assert np.isinf(fit.errors).all()


def test_targets_of_very_different_size_are_all_met():
    def predict(p):
        return {"tune": p[0] ** 2 + p[1], "emittance": 1e-14 * (p[0] - p[1] ** 3)}

    fit = dp.fit(predict, [1.5, 0.5], {"tune": 5, "emittance": 1e-14}, sigma=0.1).check()
    inverse = np.linalg.inv([[4, 1], [1e-14, -3e-14]])
    assert_allclose(fit.values, [2, 1], rtol=1e-14)
    assert_allclose(fit.covariance, 0.01 * inverse @ inverse.T, rtol=1e-10)


def test_complex_data_and_parameters():
    wave = np.exp(1j * T)
    data = (1 - 2j) * wave + 0.1 * np.cos(7 * T)
    fit = dp.fit(lambda p: p["c"] * wave, {"c": 0j}, data, sigma=0.1).check()
    assert fit.names == ("c.real", "c.imag") and fit.dof == 58
    assert_allclose(fit.params["c"], np.mean(data / wave))
    assert_allclose(fit.errors["c"], (1 + 1j) * 0.1 / np.sqrt(30))


def test_pytree_data_give_the_weighted_mean():
    def predict(p):
        return {"a": (p["m"], p["m"]), "z": (jnp.full((2, 2), p["m"]), p["m"])}

    data = {"z": ([[1, 2], [3, 4]], 5.0), "a": [6, 7]}
    weights = np.array([1, 1, 1, 1, 1, 4, 0.25])
    by_sigma = dp.fit(predict, {"m": 0}, data, sigma={"a": [0.5, 2], "z": 1})
    by_covariance = dp.fit(predict, {"m": 0}, data, covariance=np.diag(1 / weights))
    for fit in (by_sigma, by_covariance):
        assert_allclose(fit.params["m"], np.average(np.arange(1, 8), weights=weights))
        assert_allclose(fit.errors["m"], weights.sum() ** -0.5)


def test_a_float32_model_converges():
    fit = dp.fit(lambda p: decay(p).astype(jnp.float32), START, Y).check()
    assert_allclose(fit.values, reference()[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sigma": 1, "covariance": np.eye(30)}, "not both"),
        ({"sigma": 0}, "positive"),
        ({"sigma": np.nan}, "finite"),
        ({"sigma": np.ones(29)}, r"sigma has shape \(29,\)"),
        ({"covariance": np.eye(29)}, r"shape \(30, 30\)"),
        ({"covariance": np.eye(30) + 0.1 * np.eye(30, k=1)}, "not symmetric"),
        ({"covariance": np.ones((30, 30))}, "not positive definite"),
        ({"data": Y[:, None]}, r"shape \(30,\) but data has shape \(30, 1\)"),
        ({"data": 1.0}, "shape"),
        ({"data": {"y": Y}}, "entries"),
        ({"data": np.where(T[3] == T, np.nan, Y)}, r"data\[3\] is nan"),
        ({"data": []}, "empty"),
        ({"predict": lambda p: 1j * decay(p)}, "complex"),
        ({"free": ["rte"]}, "Did you mean 'rate'"),
        ({"free": ["rate", "rate"]}, "more than once"),
        ({"free": []}, "nothing to vary"),
        ({"start": START | {"rate": np.inf}}, "'rate' is inf"),
        ({"bounds": {"rate": (2, 3)}}, "outside its bounds"),
        ({"bounds": {"rate": (3, 0)}}, "lower < upper"),
        ({"bounds": {"rate": 3}}, r"\(lower, upper\)"),
        ({"bounds": {"rate": (0, 3)}, "free": "floor"}, "unknown name 'rate'"),
        ({"method": "newton"}, "method"),
        ({"method": optax.adam}, "method"),
        ({"max_steps": -1}, "max_steps"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(dp.InputError, match=message):
        dp.fit(**{"predict": decay, "start": START, "data": Y} | change)


def test_summary_plot_and_progress(capsys):
    fit = dp.fit(decay, START, Y, sigma=0.01, bounds={"floor": (None, 0.4)})
    assert capsys.readouterr().err == ""
    assert str(fit).startswith("Converged") and "dof = 27" in repr(fit) and "on a bound" in str(fit)
    assert_allclose(fit.plot(x=T).lines[-1].get_xydata(), np.column_stack([T, decay(fit.params)]))
    dp.fit(decay, START, Y, progress=True)
    assert "chi2 = " in capsys.readouterr().err
