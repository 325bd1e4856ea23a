"""Sobol's indices and their bounds, against closed forms."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import diffphys as dp
from diffphys import bk

CUBE = dict.fromkeys("xyz", (-np.pi, np.pi))
PARTS = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 8 * 0.01 * np.pi**8 / 225])
FIRST, TOTAL = PARTS * [1, 1, 0] / PARTS.sum(), (PARTS + [PARTS[2], 0, 0]) / PARTS.sum()


def ishigami(p):
    return jnp.sin(p["x"]) + 7 * jnp.sin(p["y"]) ** 2 + 0.1 * p["z"] ** 4 * jnp.sin(p["x"])


@pytest.mark.parametrize("key", range(5))
def test_the_ishigami_function(key):
    result = dp.sobol(ishigami, CUBE, key=key).check()
    assert result.first.shape == (1, 3) and result.names == ("x", "y", "z")
    assert (abs(result.first - FIRST) < result.first_error).all() and result.first_error.max() < 0.01
    assert (abs(result.total - TOTAL) < result.total_error).all() and result.total_error.max() < 0.01
    assert_allclose([*result.mean, *result.variance], [3.5, PARTS.sum()], rtol=5e-3)


def test_the_bounds_of_the_ishigami_function():
    bounds = dp.sobol_bounds(ishigami, CUBE).check()
    squares = np.array([(1 + 0.2 * np.pi**4 / 5 + 0.01 * np.pi**8 / 9) / 2, 49 / 2, 0.08 * np.pi**6 / 7])
    assert bounds.runs == 512 and (abs(bounds.upper - 4 * squares / PARTS.sum()) < bounds.upper_error).all()
    assert (bounds.upper > TOTAL).all() and (bounds.lower < FIRST + bounds.lower_error).all()
    assert "upper_error" in str(bounds) and len(bounds.plot().patches) == 6
    plt.close("all")


def test_arrays_distributions_and_several_outputs():
    def predict(p):
        return {
            "sum": 1e9 + p["w"] @ np.array([1.0, 2.0]) + p["g"],
            "pair": p["w"],
            "constant": 0.1 + 0 * p["g"],
        }

    ranges = {"w": (np.zeros(2), 12**0.5), "g": stats.norm(5, 5**0.5)}
    expected = [[0.1, 0.4, 0.5], [1, 0, 0], [0, 1, 0], [np.nan] * 3]
    result, bounds = dp.sobol(predict, ranges, mesh=jax.devices()).check(), dp.sobol_bounds(predict, ranges)
    assert result.outputs == ("sum", "pair[0]", "pair[1]", "constant") and result.names == (
        "w[0]",
        "w[1]",
        "g",
    )
    assert_allclose([result.first, result.total], [expected] * 2, atol=0.01)
    assert_allclose(bounds.upper, np.multiply(expected, [12 / np.pi**2, 12 / np.pi**2, 1]), atol=0.03)
    assert_allclose(bounds.lower, np.multiply(expected, [3 / np.pi, 3 / np.pi, 1]), atol=0.03)
    assert result.to_frame().loc[("sum", "g"), "total"] == result.total[0, 2]
    assert len(result.plot(output="pair", x=[1, 2]).lines) == 6
    plt.close("all")


def test_the_parameters_of_a_physics_object(compilations):
    def run(top):
        return dp.sobol(
            lambda mv: mv.gamma * mv.ec + mv.qs0_sq, {"ec": (1, 2), "qs0_sq": (1, top)}, bk.MV(0.1, 2.0)
        )

    assert_allclose(run(2).first, [[0.8, 0.2]], atol=0.01)
    compilations.clear()
    assert_allclose(run(3).first, [[0.5, 0.5]], atol=0.01)
    assert not compilations


def test_what_cannot_be_trusted_is_not_called_ok():
    with pytest.warns(RuntimeWarning, match="max_runs"):
        few, again = (dp.sobol(ishigami, CUBE, max_runs=6000) for _ in range(2))
    assert not few.ok and few.runs <= 6000 and few.first_error.max() > 0.01
    assert_array_equal(few.first, again.first)
    with pytest.raises(dp.SolverError, match="not finite in 25 % of the runs, as at x = -"):
        dp.sobol(lambda p: jnp.sqrt(p["x"]), {"x": (-1, 3)})
    with pytest.raises(dp.SolverError, match="jumps"):
        dp.sobol_bounds(lambda p: jnp.sign(p["x"]) + p["y"] / 9, CUBE)


@pytest.mark.parametrize(
    ("ranges", "options", "message"),
    [
        ([(0, 1)], {}, "must be a dict"),
        (CUBE | {"x": (1, 0)}, {}, r"ranges\['x'\]"),
        (CUBE | {"x": (0, None)}, {}, r"ranges\['x'\]"),
        (CUBE | {"x": 1.0}, {}, r"ranges\['x'\]"),
        (CUBE | {"x": stats.poisson(3)}, {}, "continuous"),
        ({"x": (0, 1)}, {}, "KeyError"),
        ({"w": (0, 1)}, {"params": dict.fromkeys("xyz", 0.0)}, "unknown name 'w'"),
        (CUBE, {"tolerance": 0}, "tolerance"),
        (CUBE, {"max_runs": 10}, "max_runs"),
    ],
)
def test_bad_input(ranges, options, message):
    with pytest.raises(dp.InputError, match=message):
        dp.sobol(ishigami, ranges, **options)
