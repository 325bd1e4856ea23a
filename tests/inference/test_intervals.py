"""Profile intervals and contours against iminuit and closed forms, and errors of derived quantities."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.path import Path
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import bk

T = np.linspace(0, 3, 14)
START, BOUNDS = {"a": 8.0, "tau": 1.0, "b": 1.0}, {"b": (0, None), "tau": (0.01, None)}
RANDOM = np.random.default_rng(4)
NOISY, COUNTS = RANDOM.normal(10 * np.exp(-T / 0.7) + 2, 0.8), RANDOM.poisson(25 * np.exp(-T / 0.5) + 0.8)
TIMES = np.append(RANDOM.exponential(1.0, 60), RANDOM.uniform(0, 10, 25))
DESIGN = np.stack([T**0, T, T**2], axis=1)


def decay(p, xp=jnp):
    return p["a"] * xp.exp(-T / p["tau"]) + p["b"]


def extended(p, xp=jnp):
    """An unbinned decay over a flat background."""
    density = p["a"] * xp.exp(-TIMES / p["tau"]) / p["tau"] + p["b"] / 10
    return xp.log(density).sum() + p["a"] * xp.expm1(-10 / p["tau"]) - p["b"]


PROBLEMS = {
    "gaussian": (
        lambda: dp.fit(decay, START, NOISY, 0.8, bounds=BOUNDS),
        lambda p: np.sum((decay(p, np) - NOISY) ** 2) / 0.64,
    ),
    "poisson": (
        lambda: dp.fit(decay, START, COUNTS, likelihood="poisson", bounds=BOUNDS),
        lambda p: 2 * np.sum(decay(p, np) - COUNTS * np.log(decay(p, np))),
    ),
    "unbinned": (lambda: dp.fit_likelihood(extended, START, bounds=BOUNDS), lambda p: -2 * extended(p, np)),
}


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def linear():
    return dp.fit(lambda w: DESIGN @ w, np.ones(3), NOISY, 0.8)


def minuit(cost, fit):
    peer = pytest.importorskip("iminuit").Minuit(
        lambda x: cost(dict(zip(START, x, strict=True))), 1.05 * fit.values + 0.01, name=list(START)
    )
    peer.limits["b"], peer.limits["tau"], peer.tol, peer.strategy = BOUNDS["b"], BOUNDS["tau"], 1e-4, 2
    return peer.migrad().hesse()


@pytest.mark.parametrize("size", ["formula", "solver"])
@pytest.mark.parametrize("kind", PROBLEMS)
def test_intervals_match_minos(kind, size, monkeypatch):
    if size == "solver":  # whose Hessian is never compiled
        monkeypatch.setattr("diffphys.inference.problem.model._LARGE", 0)
    fit = PROBLEMS[kind][0]().check()
    peer = minuit(PROBLEMS[kind][1], fit)
    for sigmas in (1, 2):
        peer.minos(cl=sigmas)
        for name, value in zip(fit.names, fit.values, strict=True):
            ends = peer.values[name] + np.array([peer.merrors[name].lower, peer.merrors[name].upper])
            assert_allclose(fit.interval(name, sigmas) - value, ends - value, rtol=3e-3)
    lower, upper = fit.interval("tau", 2) - fit.values[1]
    assert upper > -1.15 * lower
    if kind != "gaussian":
        peer.limits = (None, None)  # MINUIT's errors depend on them
        peer.hesse()
        assert_allclose(np.sqrt(np.diag(fit.covariance)), peer.errors, rtol=5e-3)


def test_a_curved_contour_matches_minuits():
    fit = PROBLEMS["poisson"][0]()
    contour = fit.contour("tau", "b", rise=1.5).check()
    points = minuit(PROBLEMS["poisson"][1], fit).mncontour("tau", "b", cl=contour.probability, size=20)
    for stretch, is_inside in ((0.99, True), (1.01, False)):
        assert (
            Path(contour.points).contains_points(contour.best + stretch * (points - contour.best))
            == is_inside
        ).all()


def test_a_linear_model_has_parabolas_and_ellipses(linear):
    value, error = linear.values[1], linear.errors[1]
    profile = linear.profile("x[1]").check()
    assert_allclose(profile.rise, ((profile.values - value) / error) ** 2, atol=1e-6)
    assert_allclose(
        profile.path, linear.values + np.outer(profile.values - value, linear.covariance[1] / error**2), 1e-4
    )
    assert_allclose(profile.log_volume, np.linalg.slogdet(linear.covariance)[1] / 2 - np.log(error))
    assert_allclose(profile.interval(2.5), value + 2.5 * error * np.array([-1, 1]))
    assert profile.ends == ("crossed", "crossed") and profile.plot().get_xlabel() == "x[1]"
    with pytest.raises(dp.InputError, match="sigmas=5"):
        profile.interval(5)
    chosen = linear.profile("x[1]", values=value + error * np.array([40, -1, 0.3, 0]))
    assert_allclose(chosen.rise, [1600, 1, 0.09, 0], atol=1e-6)

    contour = linear.contour("x[2]", "x[1]").check()
    offsets = contour.points - linear.values[[2, 1]]
    rises = np.einsum(
        "pi,ij,pj->p", offsets, np.linalg.inv(linear.covariance[np.ix_([2, 1], [2, 1])]), offsets
    )
    assert_allclose(rises, 2.2957, rtol=1e-3)
    assert contour.probability == pytest.approx(0.6827, abs=1e-4) and not contour.is_open
    assert len(offsets) < 60 and (offsets[0] == offsets[-1]).all() and contour.plot().get_ylabel() == "x[1]"


def test_a_very_thin_valley_in_a_solver(monkeypatch):
    """Its slopes come from steps that stop short of the floor, and its plateau is not followed for ever."""
    monkeypatch.setattr("diffphys.inference.problem.model._LARGE", 0)
    fit = dp.fit(
        lambda p: jnp.stack([2 - 2 / p[0], jnp.exp(p[1]) / p[0]]),
        np.ones(2),
        np.array([0, 1]),
        np.array([1, 1e-3]),
    )
    profile = fit.profile("x[0]").check()
    assert_allclose([profile.interval(1), profile.interval(0.3)], [[2 / 3, 2], [2 / 2.3, 2 / 1.7]], rtol=1e-3)
    assert profile.ends == ("crossed", "open") and profile.values.max() < 1000


def test_without_sigma_the_scatter_sets_the_interval():
    fit = dp.fit(lambda w: DESIGN @ w, np.ones(3), 1e-7 * NOISY)
    assert_allclose(fit.interval("x[0]"), fit.values[0] + fit.errors[0] * np.array([-1, 1]))
    assert_allclose(np.sum(fit.pulls**2), fit.dof)


def area(points):
    return np.sum(points[:-1, 0] * points[1:, 1] - points[1:, 0] * points[:-1, 1]) / 2


@pytest.mark.parametrize("width", [0.3, 0.01])
def test_the_contour_of_a_bent_valley(width):
    fit = dp.fit(
        lambda p: jnp.stack([p[0], p[1] - p[0] ** 2, p[2] - p[1]]),
        np.ones(3),
        np.zeros(3),
        np.array([1, width, 1]),
    )
    points = fit.contour("x[1]", "x[0]", rise=4).check().points
    assert_allclose(points[:, 1] ** 2 + ((points[:, 0] - points[:, 1] ** 2) / width) ** 2, 4, rtol=5e-3)
    assert area(points) == pytest.approx(4 * np.pi * width, rel=0.02)
    assert_allclose(
        fit.interval("x[1]", 2), [-2 * width, 4 + width**2 / 4 if width < 0.1 else points[:, 0].max()], 2e-3
    )


def test_bounds_end_intervals_and_contours():
    fit = dp.fit(lambda x: x, np.ones(2), np.array([0.5, -1.0]), 1.0, bounds={"x": (0, None)})
    assert fit.interval("x[0]") == (0, pytest.approx(1.5)) and fit.interval("x[1]") == (
        0,
        pytest.approx(2**0.5 - 1),
    )
    assert fit.profile("x[0]").ends == ("bound", "crossed") and "bound" in str(fit.profile("x[1]"))
    points, grid = fit.contour("x[0]", "x[1]", rise=3).check().points, np.linspace(0, 3, 3001)
    assert points.min() == 0
    assert area(points) == pytest.approx(
        np.trapezoid(np.sqrt(np.maximum(4 - (grid - 0.5) ** 2, 1)) - 1, grid), rel=0.01
    )


def test_an_open_interval_is_infinite():
    fit = dp.fit(lambda p: jnp.stack([2 * jnp.tanh(p[0]), p[1] - p[0]]), np.zeros(2), np.array([0.5, 0]), 1.0)
    assert_allclose(fit.interval("x[0]"), np.arctanh([-0.25, 0.75]), 1e-6)
    assert fit.interval("x[0]", 2) == (pytest.approx(np.arctanh(-0.75)), np.inf)
    profile, contour = fit.profile("x[0]", 2), fit.contour("x[0]", "x[1]", rise=4).check()
    assert "upper side is open" in str(profile) and profile.plot().get_xlim()[1] < 100
    assert contour.is_open and "open" in str(contour)


def test_a_degenerate_parameter_has_no_interval_and_spares_the_rest(linear):
    fit = dp.fit(lambda w: DESIGN @ w[:3] + w[3], np.ones(4), NOISY, 0.8)
    assert fit.interval("x[3]") == (-np.inf, np.inf)
    assert_allclose(fit.interval("x[1]"), linear.interval("x[1]"))
    derived = fit.propagate(lambda w: {"sum": w[0] + w[3], "one": w[0]}).error
    assert derived == {"sum": pytest.approx(linear.errors[0]), "one": np.inf}


def test_a_profile_that_meets_a_lower_minimum_moves_there():
    def log_likelihood(x):
        return jnp.logaddexp(-(x**2) / 2, 3 - (x - 2.5) ** 2 / 2 / 0.3**2)

    with pytest.warns(RuntimeWarning, match="not at the lowest minimum.* x = 2.4"):
        ends = dp.fit_likelihood(log_likelihood, 0.0).interval("x", 3)
    assert_allclose(ends, dp.fit_likelihood(log_likelihood, 2.5).interval("x", 3))


def test_a_nuisance_parameter_leaves_its_saddle():
    """y² is zero at the best fit, and takes up any x above 1."""
    fit = dp.fit(
        lambda p: jnp.stack([p[0], (p[0] - 1 - p[1] ** 2) / 2]), np.array([0.0, 0.0]), np.zeros(2), 1.0
    )
    assert fit.interval("x[0]", 3)[1] == pytest.approx((9 + fit.chi2) ** 0.5, rel=1e-5)


def test_where_the_model_ends():
    def cut(p, slope):
        return jnp.where(p[0] + slope * p[1] < 0.6, -p @ p / 2, -jnp.inf)

    fit = dp.fit_likelihood(cut, np.full(2, -1.0), data=0.0)
    assert_allclose(fit.interval("x[0]"), (-1, 0.6), atol=1e-5)
    assert fit.profile("x[0]").ends == ("crossed", "edge")
    fit = dp.fit_likelihood(cut, np.full(2, -1.0), data=1.0)
    with pytest.raises(dp.SolverError, match="could not be followed"):
        fit.interval("x[0]")
    with pytest.warns(RuntimeWarning, match="could not be followed"):
        assert_allclose(fit.profile("x[0]").interval(), (-1, np.nan))
    segment = np.arccos(0.6 / 2**0.5) - 0.6 / 2**0.5 * (1 - 0.18) ** 0.5
    assert area(fit.contour("x[0]", "x[1]", rise=1).check().points) == pytest.approx(
        np.pi - segment, rel=0.01
    )


def test_propagation_with_correlated_and_fixed_parameters():
    fit = dp.fit(decay, START, NOISY, 0.8, free=["tau", "a"])
    (tau, a), derived = (
        fit.values,
        fit.propagate(lambda p: {"z": p["a"] * p["tau"] * p["b"], "curve": decay(p), "n": 3}),
    )
    jacobian = np.vstack([[a, tau], np.stack([a * T / tau**2, T**0], axis=1) * np.exp(-T / tau)[:, None]])
    assert_allclose(derived.covariance, jacobian @ fit.covariance @ jacobian.T)
    assert derived.outputs[:2] == ("z", "curve[0]") and derived.value["z"] == pytest.approx(a * tau)
    assert_allclose(derived.error["curve"], np.sqrt(np.diag(derived.covariance))[1:])
    assert_allclose([edge["curve"] for edge in derived.band(2)], fit.band(2))
    assert fit.propagate(lambda p: p["b"]).error == 0 and "curve[3]" in str(derived)
    assert fit.propagate(lambda p: p["a"] + 2j * p["tau"]).error == pytest.approx(
        fit.errors["a"] + 2j * fit.errors["tau"]
    )
    assert len(fit.propagate(decay).plot(x=T).collections) == 1


def test_the_plot_has_a_band_and_pulls_or_residuals(linear):
    top, bottom = linear.plot(x=T).figure.axes
    assert_allclose(bottom.lines[-1].get_ydata(), (NOISY - DESIGN @ linear.values) / 0.8)
    assert top.collections[-1].get_paths()[0].vertices[:, 1].max() == pytest.approx(linear.band()[1].max())
    ax = linear.plot(plt.subplots()[1], show="residuals")
    assert_allclose(ax.lines[1].get_ydata(), NOISY - DESIGN @ linear.values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.interval("y"), "unknown name 'y'"),
        (lambda fit: fit.interval("x"), "3 numbers"),
        (lambda fit: fit.interval("x[0]", 0), "sigmas"),
        (lambda fit: fit.profile("x[0]", values=[np.nan]), "values"),
        (lambda fit: fit.contour("x[0]", "x[0]"), "twice"),
        (lambda fit: fit.propagate(lambda w: np.exp(w)), "jnp.exp"),
        (lambda fit: fit.propagate(lambda w: jnp.log(-(w @ w))), "not finite"),
        (lambda fit: jax.tree.map(lambda leaf: leaf, fit).interval("x[0]"), "loaded or copied"),
    ],
)
def test_bad_questions(linear, call, message):
    with pytest.raises(dp.InputError, match=message):
        call(linear)


@pytest.mark.slow
def test_the_profile_of_ec_on_hera_is_that_of_separate_fits(data):
    points = bk.read_hera(data / "bk" / "d09-158.nce+p.txt").select(x_max=0.01, q_sq=(0.0, 50.0))

    def predict(p):
        dipole = bk.Solver()(bk.RunningCoupling(p["c_sq"]), bk.MV(p["qs0_sq"], 1.0, p["ec"]), 10.0)
        return bk.reduced_cross_section(dipole, points, p["sigma0_half"])

    start = {"qs0_sq": 0.06, "ec": 18.9, "c_sq": 7.2, "sigma0_half": 16.36}
    fit = dp.fit(predict, start, points.sigma_r, points.error).check()
    for end in fit.interval("ec", 2):
        ends = (end, None) if end > fit.params["ec"] else (1.0, end)
        held = dp.fit(predict, fit.params | {"ec": end}, points.sigma_r, points.error, bounds={"ec": ends})
        assert held.check().at_bounds == ("ec",) and held.chi2 - fit.chi2 == pytest.approx(4, abs=1e-3)
