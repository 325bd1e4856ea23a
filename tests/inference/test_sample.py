"""Posteriors against closed forms. Tolerances are four standard errors of the effective draws."""

import dataclasses

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import diffphys as dp

pytest.importorskip("blackjax")

T = np.linspace(1, 2, 12)
DESIGN = np.stack([1e-6 * T**0, T, 1e5 * T**2], axis=1)  # far from unit scale, and strongly correlated
NOISE = 0.01 * (np.eye(12) + 0.5)
DATA = np.random.default_rng(0).multivariate_normal(DESIGN @ [2e6, -1.0, 3e-5], NOISE)
# Chains run in step, so many short ones give as many draws as a few long ones for less.
MANY = {"chains": 16, "warmup": 150, "draws": 500}


def linear(p):
    return DESIGN @ p["w"]


def assert_drawn_from(posterior, name, distribution):
    draws, index = posterior[name], posterior.names.index(name)
    effective = min(posterior.ess[index], posterior.ess_tail[index])
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    seen = (draws[:, None] < distribution.ppf(levels)).mean(0)
    assert posterior.converged and effective > 400
    assert (np.abs(seen - levels) < 4 * np.sqrt(levels * (1 - levels) / effective)).all()


def test_a_linear_model_has_the_closed_form():
    posterior = dp.sample(linear, {"w": np.ones(3), "fixed": 1.0}, DATA, covariance=NOISE, free="w")
    precision = DESIGN.T @ np.linalg.solve(NOISE, DESIGN)
    scale = np.sqrt(np.diag(precision))
    covariance = np.linalg.inv(precision / np.outer(scale, scale)) / np.outer(scale, scale)
    mean, errors = covariance @ DESIGN.T @ np.linalg.solve(NOISE, DATA), np.sqrt(np.diag(covariance))
    for i in range(3):
        assert_drawn_from(posterior, f"w[{i}]", stats.norm(mean[i], errors[i]))
    assert_allclose(posterior.errors["w"], errors, rtol=0.08)
    assert_allclose(posterior.correlation, covariance / np.outer(errors, errors), atol=3e-3)
    assert_allclose((posterior.params["w"] - mean) / errors, 0, atol=0.08)
    assert_allclose((posterior.interval("w") - mean) / errors, [[-1] * 3, [1] * 3], atol=0.12)
    residuals = posterior.draws @ DESIGN.T - DATA
    chi2 = np.einsum("di,ij,dj->d", residuals, np.linalg.inv(NOISE), residuals)
    assert_allclose(posterior.log_density.ravel(), -chi2 / 2, rtol=1e-7)
    assert (
        posterior.samples.shape == (4, 1000, 3)
        and posterior.errors["fixed"] == 0
        and "R-hat" in repr(posterior)
    )
    assert len(posterior.plot().figure.axes) == 9
    assert posterior.plot(plt.subplots()[1], names=["w[0]", "w[2]"]).get_ylabel() == "w[2]"
    plt.close("all")


@pytest.mark.slow
def test_an_unknown_error_gives_students_t():
    values = np.random.default_rng(1).normal(3.0, 2.0, 6)
    posterior = dp.sample(lambda p: p["mu"] * np.ones(6), {"mu": 0.0}, values, **MANY | {"chains": 24})
    assert_drawn_from(posterior, "mu", stats.t(5, values.mean(), stats.sem(values)))


@pytest.mark.slow
def test_bounds_and_priors():
    """a, b and c end on a bound. Only bounds or the prior confine d and e."""
    posterior = dp.sample(
        lambda p: jnp.stack([p["a"], p["b"], p["c"], p["f"]]),
        dict.fromkeys("abcdef", 0.5),
        np.array([-1.0, 3.0, 2.0, 1.0]),
        sigma=1.0,
        bounds={"a": (0, None), "b": (None, 1), "c": (0, 1), "d": (-2, 5)},
        log_prior=lambda p: -0.5 * ((p["e"] - 7) / 3) ** 2 - 0.5 * (p["f"] / 0.5) ** 2,
        **MANY,
    )
    expected = {
        "a": stats.truncnorm(1, np.inf, -1),
        "b": stats.truncnorm(-np.inf, -2, 3),
        "c": stats.truncnorm(-2, -1, 2),
        "d": stats.uniform(-2, 7),
        "e": stats.norm(7, 3),
        "f": stats.norm(0.2, 0.2**0.5),
    }
    for name, distribution in expected.items():
        assert_drawn_from(posterior, name, distribution)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_thin_bent_valley_is_sampled_to_its_ends():
    def predict(p):
        return jnp.stack([p["a"], (p["b"] - p["a"] ** 2) / 1e-3])

    posterior = dp.sample(predict, {"a": 0.3, "b": 0.2}, np.zeros(2), sigma=1.0, **MANY)
    assert_drawn_from(posterior, "a", stats.norm())
    residuals = np.asarray(predict(posterior))
    assert_allclose(residuals.std(1), 1, atol=0.05)
    assert_allclose(posterior.log_density.ravel(), -(residuals**2).sum(0) / 2, atol=1e-7)


@pytest.mark.slow
def test_a_valley_that_turns_back_is_sampled_on_both_sides():
    def predict(p):
        return jnp.stack([jnp.hypot(p["a"], p["b"]), p["a"], p["b"]], -1)

    data, sigma, axis = np.array([1.0, 0, 1]), np.array([0.03, 0.7, 0.7]), np.linspace(-1.3, 1.3, 600)
    grid = dict(zip("ab", np.meshgrid(axis, axis), strict=True))
    density = np.exp(-(((predict(grid) - data) / sigma) ** 2).sum(-1) / 2)
    posterior = dp.sample(predict, {"a": 0.1, "b": 0.9}, data, sigma, draws=4000)
    assert posterior.converged
    assert_allclose((posterior["b"] < 0).mean(), density[grid["b"] < 0].sum() / density.sum(), atol=0.02)
    assert posterior["b"].min() < -1 and np.abs(np.hypot(posterior["a"], posterior["b"]) - 1).max() < 0.2


def test_jumps_keep_a_skewed_density_whatever_their_proposal():
    from blackjax.mcmc.hmc import HMCState

    from diffphys.inference.mcmc.jumps import tuned_jumps

    def evaluate(points):
        return stats.gamma(2).logpdf(points).sum(1), 1 / points - 1

    start = stats.gamma(2).rvs((4000, 2), random_state=0)
    states, rng = HMCState(start, *evaluate(start)), np.random.default_rng
    jumps = tuned_jumps(
        np.array([1.0, 3.0]), np.array([[2.0, 1.0], [1.0, 3.0]]), states, evaluate, rng([0, 0])
    )
    for _ in range(5):
        states, _ = jumps(states)
    assert (states.position != start).all(1).mean() > 0.9
    assert all(stats.kstest(column, stats.gamma(2).cdf).pvalue > 0.01 for column in states.position.T)
    for kept, expected in zip(states[1:], evaluate(states.position), strict=True):
        assert_array_equal(kept, expected)
    assert tuned_jumps(np.full(2, 50.0), np.eye(2), states, evaluate, rng([0, 0])) is None


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_short_trajectories_cross_a_steep_sided_density_that_peaks_on_a_kink():
    """The Hessian on the kink makes it look a thousand times too narrow."""

    def log_likelihood(p):
        kinked = -((p["a"] - 1) ** 2) / 2 - 1e-3 * jnp.hypot(p["a"] - 1, 1e-9)
        return kinked + jax.scipy.special.log_ndtr(12 * p["b"]) - p["b"] ** 2 / 2

    options = {"follow_valleys": False, "max_depth": 2, "acceptance": 0.9, **MANY}
    posterior = dp.sample_likelihood(log_likelihood, {"a": 1.0, "b": 1.0}, **options)
    assert_drawn_from(posterior, "a", stats.norm(1))
    assert_drawn_from(posterior, "b", stats.skewnorm(12))
    assert posterior.ess.min() > 4000
    with pytest.warns(RuntimeWarning):
        late = dp.sample_likelihood(log_likelihood, {"a": 1.0, "b": 1.0}, max_seconds=1e-3, **options)
    assert_array_equal(late.samples, posterior.samples[:, :8])


@pytest.mark.slow
def test_valleys_need_not_be_followed(monkeypatch):
    monkeypatch.setattr("diffphys.inference.mcmc.profiles.trace_profile", None)
    posterior = dp.sample(lambda x: x, 1.0, 2.0, sigma=0.5, follow_valleys=False, **MANY)
    assert_drawn_from(posterior, posterior.names[0], stats.norm(2, 0.5))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_neck_of_a_funnel():
    posterior = dp.sample(
        lambda p: jnp.stack([p["a"] / 1.5, p["b"] * jnp.exp(-p["a"])]),
        {"a": 0.3, "b": 0.2},
        np.zeros(2),
        sigma=1.0,
        log_prior=lambda p: -p["a"],
        **MANY,
    )
    assert_drawn_from(posterior, "a", stats.norm(0, 1.5))


@pytest.mark.slow
def test_a_thin_valley_that_levels_off_is_reported_though_no_chain_finds_it():
    """Like ec of the MVe model: χ² stays below 9 however large `a` is."""

    def predict(p):
        return jnp.stack(
            [3 * jnp.tanh(jnp.exp(-p["a"])) / np.tanh(1) - 3, (p["b"] - p["a"] ** 2 / 10) / 0.02]
        )

    with pytest.warns(RuntimeWarning, match="goes on beyond all the draws|diverged"):
        posterior = dp.sample(predict, {"a": 0.1, "b": 0.0}, [0.1, 5.0], 1.0, bounds={"a": (-0.5, None)})
    assert not posterior.converged and "valley along 'a'" in posterior.message


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_prior_far_from_the_fit():
    posterior = dp.sample(lambda x: x, 1.0, 0.0, sigma=1.0, log_prior=lambda x: -2 * (x - 30) ** 2, **MANY)
    assert_drawn_from(posterior, posterior.names[0], stats.norm(24, 0.2**0.5))


@pytest.mark.slow
def test_distant_bounds_do_not_round_the_draws():
    largest = np.finfo(float).max
    bounds = {"a": (-1e13, 1e13), "b": (-1e30, None), "c": (None, 1e20), "d": (-largest, largest)}
    posterior = dp.sample(
        lambda p: p, dict.fromkeys(bounds, 0.5), dict.fromkeys(bounds, 1.0), sigma=1e-3, bounds=bounds, **MANY
    )
    for name in bounds:
        assert_drawn_from(posterior, name, stats.norm(1, 1e-3))


@pytest.mark.slow
def test_chains_that_agree_at_the_largest_float_have_not_converged():
    t = np.linspace(0, 3, 6)
    with pytest.warns(RuntimeWarning, match="ran off to infinity|diverged"):
        posterior = dp.sample(
            lambda p: jnp.exp(-t / p["tau"]), {"tau": 1.0}, np.exp(-t / 5), 0.3, bounds={"tau": (0, None)}
        )
    assert not posterior.converged and "'tau' ran off to infinity" in posterior.message


@pytest.mark.slow
def test_plots_of_two_parameters_and_of_one_with_a_long_tail():
    posterior = dp.sample(lambda p: p, np.ones(2), np.zeros(2), sigma=1.0, **MANY)
    samples = posterior.samples.copy()
    samples[0, 0] = 100
    posterior = dataclasses.replace(posterior, samples=samples)
    ax = posterior.plot(plt.subplots()[1])
    (contours,) = (each for each in ax.collections if isinstance(each, ContourSet) and not each.filled)
    held = [path.contains_points(posterior.draws).mean() for path in contours.get_paths()]
    assert_allclose(held, [0.9545, 0.6827], atol=0.03)
    assert posterior.plot(names="x[0]").get_xlim()[1] < 4
    posterior.plot(plt.subplots()[1], names="x[0]")
    plt.close("all")


@pytest.mark.slow
def test_a_model_with_an_invalid_region_and_no_reverse_mode():
    def predict(p):
        halved = jax.lax.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, c[1] / 2), (0, 2 * p["x"]))[1]
        return halved * jnp.where(p["x"] > 1, jnp.nan, 1.0)

    with pytest.warns(RuntimeWarning, match="met an invalid model"):
        posterior = dp.sample(predict, {"x": 0.5}, 0.0, sigma=1.0, **MANY | {"chains": 24})
    assert_drawn_from(posterior, "x", stats.truncnorm(-np.inf, 1))


@pytest.mark.slow
def test_short_chains_say_so_and_a_key_repeats_them():
    with pytest.warns(RuntimeWarning, match="did not converge"):
        first, second, third = (
            dp.sample(lambda x: x, 1.0, 0.0, sigma=1.0, draws=10, warmup=20, key=key)
            for key in (3, jax.random.key(3), 4)
        )
    assert_array_equal(first.samples, second.samples)
    assert (first.samples != third.samples).all() and "NOT CONVERGED" in repr(first)
    with pytest.raises(dp.SolverError, match="raise draws"):
        first.check()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "do not determine a, b"),
        ({"bounds": {"a": (0, None)}}, "do not determine a, b"),
        ({"sigma": None}, "give sigma"),
        ({"chains": 0}, "chains must be"),
        ({"draws": 10**9}, "the limit is"),
        ({"key": "seed"}, "key must be"),
        ({"log_prior": lambda p: jnp.stack([p["a"], p["b"]])}, "one number"),
        ({"log_prior": {"a": (0, 1)}}, "log_prior must be a function"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(dp.InputError, match=message):
        dp.sample(lambda p: p["a"] + p["b"], {"a": 1.0, "b": 1.0}, 2.0, **{"sigma": 1.0, **options})


@pytest.mark.slow
def test_a_bare_likelihood_with_a_cut_a_cusp_a_slope_and_a_prior():
    def log_likelihood(p):
        inside = -((p["cut"] - 1) ** 2) / 2 - jnp.abs(p["cusp"]) - p["slope"] - p["w"] @ p["w"] / 2
        return jnp.where(p["cut"] < 0.5, inside, -jnp.inf)

    start = {"cut": 0.0, "cusp": 0.3, "slope": 1.0, "w": np.ones(2)}
    with pytest.warns(RuntimeWarning, match="met an invalid model"):
        posterior = dp.sample_likelihood(
            log_likelihood, start, bounds={"slope": (0, None)}, priors={"w[1]": (2, 1)}, **MANY
        )
    expected = (
        stats.truncnorm(-np.inf, -0.5, 1),
        stats.laplace(),
        stats.expon(),
        stats.norm(),
        stats.norm(1, 0.5**0.5),
    )
    for name, distribution in zip(posterior.names, expected, strict=True):
        assert_drawn_from(posterior, name, distribution)
    assert posterior._arrays()["w"].shape == (16, 500, 2)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_fit_to_counts_states_the_problem_of_its_posterior():
    fit = dp.fit(lambda x: x * np.ones(4), 1.0, [0, 2, 0, 1], bounds={"x": (0, None)}, likelihood="poisson")
    assert_drawn_from(dp.sample(fit, **MANY), "x", stats.gamma(4, scale=1 / 4))
    with pytest.raises(dp.InputError, match="its own problem"):
        dp.sample(fit, sigma=1.0)
