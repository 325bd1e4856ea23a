"""The sampler finds the heaviest mode within the bounds or the prior, and reports others that matter."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import diffphys as dp
from diffphys.inference.mcmc.density import Prior
from diffphys.inference.mcmc.modes import find_modes
from diffphys.inference.problem.description import Problem

T = np.linspace(0, 10, 40)
NOISE = np.random.default_rng(0).normal(0, 0.1, 40)


def wave(p):
    return p["a"] * jnp.sin(p["w"] * T + p.get("phase", 0.0))


def modes_of(predict, start, data, sigma, bounds=None, log_prior=None):
    objective = Problem(predict, start, data, sigma, bounds=bounds).objective
    prior = log_prior and Prior(log_prior, objective.model.parameters, "auto").expansion
    with np.errstate(all="ignore"):
        return find_modes(objective, prior, objective.model.parameters.initial, 1000)


@pytest.mark.parametrize(
    ("frequency", "sigma", "options"),
    [
        (2.0, 0.1, {}),
        (9.3, None, {"bounds": {"w": (0.5, 12), "a": (0, 3)}}),
        (0.3, 0.1, {"bounds": {"w": (1e-3, 12)}}),
        (7.0, 0.1, {"log_prior": lambda p: -(((p["w"] - 6) / 2) ** 2) / 2}),
    ],
)
def test_the_best_mode_is_found(frequency, sigma, options):
    data = np.sin(frequency * T + 1) + NOISE
    modes = modes_of(wave, {"a": 1.0, "w": 1.2, "phase": 0.0}, data, sigma, **options)
    assert abs(modes.main.local.x[1]) == pytest.approx(frequency, abs=0.03)
    assert modes.unvisited(modes.main.local.x[None])[0] < 1e-3


def test_a_peak_is_found_from_a_fit_with_the_wrong_sign():
    def peak(p):
        return p[0] * jnp.exp(-(((T - p[1]) / 0.4) ** 2)) + p[2]

    modes = modes_of(peak, np.array([-0.3, 3.0, 1.1]), peak([2, 7.3, 1]) + NOISE, 0.1, {"x[1]": (0, 10)})
    assert modes.main.local.x == pytest.approx([2, 7.3, 1], abs=0.2)


def test_the_masses_of_two_modes_are_those_of_their_gaussians():
    def log_prior(x):
        return jnp.logaddexp(
            jnp.log(0.8 / 0.1) - ((x - 1) / 0.1) ** 2 / 2, jnp.log(0.2 / 0.02) - ((x + 1) / 0.02) ** 2 / 2
        )

    share, other = modes_of(lambda x: x, 1.0, 0.0, 50.0, log_prior=log_prior).unvisited(
        np.array([[0.7], [1.3]])
    )
    assert share == pytest.approx(0.2, abs=0.01) and other.local.x == pytest.approx(-1, abs=0.01)


def test_a_mirror_image_counts_only_within_bounds():
    free, bounded = (modes_of(jnp.square, 1.9, 4.0, 0.1, bounds) for bounds in (None, {"x": (-3, 3)}))
    assert not free.has_moved and len(free.copies) == 1 and not free.others
    assert bounded.unvisited(np.array([[1.9], [2.1]]))[0] == pytest.approx(0.5, abs=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_chains_move_to_the_best_mode_even_if_it_fits_poorly():
    pytest.importorskip("blackjax")
    bounds = {"w": (0.5, 4), "a": (0, 3)}
    posterior = dp.sample(
        wave,
        {"a": 1.0, "w": 1.2},
        np.sin(2 * T) + NOISE,
        0.05,
        bounds=bounds,
        chains=16,
        warmup=150,
        draws=500,
    )
    assert posterior.converged and abs(posterior.params["w"] - 2) < 0.01
    assert (posterior.chi2, posterior.dof) == (posterior.fit.chi2, 38) and posterior.chi2 < np.sum(
        (NOISE / 0.05) ** 2
    )
    assert posterior.p_value == pytest.approx(stats.chi2(38).sf(posterior.chi2))
    assert f"dof = 38, chi2/dof = {posterior.chi2 / 38:.4g}, p-value" in str(posterior)


@pytest.mark.slow
def test_a_second_mode_is_reported():
    pytest.importorskip("blackjax")
    with pytest.warns(RuntimeWarning, match="about 50% of the mass lies in modes .* x = -2"):
        posterior = dp.sample(jnp.square, 1.9, 4.0, 0.1, bounds={"x": (-3, 3)}, warmup=50, draws=100)
    assert not posterior.converged
