"""pandas and xarray in and out, ArviZ, notebooks, and files."""

import gc
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import diffphys as dp
from diffphys.inference import origins

OLD = Path(__file__).parents[1] / "storage" / "version_1"
T = np.linspace(0.5, 3, 6)
Y, SIGMA = 2 * T + 1 + np.array([0.1, -0.2, 0.1, 0.3, -0.1, 0.0]), np.linspace(0.1, 0.4, 6)
START = {"slope": 1.0, "offset": 0.0}


def line(p):
    return p["slope"] * T + p["offset"]


@pytest.fixture(scope="module")
def fit():
    return dp.fit(line, START, Y, SIGMA)


def test_labelled_data_are_matched_by_their_labels(fit):
    data, sigma = pd.Series(Y, T), pd.Series(SIGMA, T)
    covariance = pd.DataFrame(np.diag(SIGMA**2), T, T).iloc[::-1, [2, 0, 1, 5, 4, 3]]
    array = xr.DataArray(Y, {"t": T})
    for other in (
        dp.fit(line, pd.Series(START), data, sigma[::-1]),
        dp.fit(line, START, data.astype("Float64"), covariance=covariance),
        dp.fit(line, START, array, xr.DataArray(SIGMA, {"t": T})[::-1]),
    ):
        assert_allclose([*other.values, other.chi2], [*fit.values, fit.chi2])
        assert_array_equal(other.to_frame("data").index, T)
    sets = xr.DataArray(np.stack([Y, Y + 1], axis=1), {"t": T}, ("t", "toy"))[::-1]
    assert_allclose(other.refit(sets).params["offset"] - fit.params["offset"], [0, 1], atol=1e-9)
    with pytest.raises(dp.InputError, match="other labels"):
        dp.fit(line, START, data, pd.Series(SIGMA, T + 0.5))
    gappy = data.astype("Float64").mask(T == 1)
    assert dp.fit(line, START, gappy, sigma, missing="omit").dof == 3


def test_tables_of_several_columns(fit):
    def both(p):
        return {"down": -line(p), "up": line(p)}

    data, sigma = pd.DataFrame({"up": Y, "down": -Y}), pd.DataFrame({"down": SIGMA, "up": SIGMA})
    for other in (
        dp.fit(both, START, data, sigma),
        dp.fit(both, START, data.to_xarray(), sigma.to_xarray()),
        dp.fit(lambda p: jnp.stack([line(p), -line(p)], axis=1), START, data, sigma.to_numpy()),
    ):
        assert_allclose(2 * other.covariance, fit.covariance)
        assert_allclose(other.values, fit.values)
    unbinned = dp.fit_likelihood(lambda m, table: -jnp.sum((table["up"] - m) ** 2), 0.0, data=data)
    assert unbinned.params == pytest.approx(Y.mean())


def test_results_are_data_frames_and_render(fit):
    assert fit.to_frame().loc["slope", "error"] == fit.errors["slope"]
    assert fit.to_frame("correlation").loc["slope", "offset"] == fit.correlation[0, 1]
    assert_array_equal(fit.to_frame("data")["pull"], (Y - fit.prediction) / SIGMA)
    table = dp.sensitivity(line, START)
    assert table.to_frame().loc["y[1]", "slope"] == 1
    for name in (
        "minimum",
        "posterior",
        "profile_likelihood",
        "contour",
        "propagated",
        "refits",
        "sobol",
        "sobol_bounds",
    ):
        result = dp.load(OLD / f"{name}.nc")
        assert len(result.to_frame()) and "<table" in result._repr_html_()
    assert "chi2 = " in fit._repr_html_() and "slope" in table._repr_html_()


def test_a_posterior_goes_to_arviz():
    arviz = pytest.importorskip("arviz")
    posterior = dp.load(OLD / "posterior.nc")
    tree = posterior.to_arviz()
    assert_array_equal(tree.posterior["slope"], posterior.samples[..., 0])
    assert tree.sample_stats["diverging"].dims == ("chain", "draw")
    assert_allclose([arviz.rhat(tree)[name] for name in posterior.names], posterior.r_hat, rtol=0.02)
    assert posterior.to_frame().loc[(1, 3), "offset"] == posterior.samples[1, 3, 1]


def test_a_loaded_fit_propagates_and_says_what_a_profile_needs(fit, tmp_path):
    counted = dp.fit(line, START, np.round(Y), likelihood="poisson", priors={"offset": (1, 1)}, starts=3)
    dp.save(tmp_path / "fit.nc", counted)
    for loaded in (dp.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(counted))):
        assert str(loaded) == str(counted) and loaded.minima[0].params == counted.params
        assert_allclose(loaded.propagate(line).error, counted.propagate(line).error)
        with pytest.raises(
            dp.InputError, match=r'profiled.*loaded.params, data=..., priors=..., likelihood="poisson"'
        ):
            loaded.interval("slope")
    old = dp.load(OLD / "fit.nc")
    assert old.propagate(lambda p: 2 * p["slope"]).error == pytest.approx(0.2 / 5**0.5)
    assert dp.load(OLD / "ring_fit.nc").propagate(lambda ring: ring["qd->k1"]).error == pytest.approx(0.01)
    assert old.plot().figure.axes[1].get_ylabel() == "pull"
    with pytest.raises(dp.InputError, match=r"dp.fit\(predict, loaded.params"):
        old.refit(np.ones((2, 4)))


def test_a_problem_lives_no_longer_than_its_fit():
    gc.collect()
    before = len(origins._ORIGINS)
    assert dp.fit(line, START, Y, SIGMA, starts=3).converged
    gc.collect()
    assert len(origins._ORIGINS) == before
