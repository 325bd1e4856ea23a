"""Labelled derivatives against formulas."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp


def powers(p):
    return {"width": p["g"] ** 2 / p["mass"] ** 3, "tune": jnp.array([p["g"], 0 * p["g"]]), "status": 0}


def test_power_laws():
    result = dp.sensitivity(powers, {"mass": 2, "g": 3.0})
    assert result.outputs == ("width", "tune[0]", "tune[1]") and result.names == ("mass", "g")
    assert_allclose(result.jacobian, [[-27 / 16, 0.75], [0, 1], [0, 0]])
    assert_allclose(result.log_jacobian, [[-3, 2], [0, 1], [np.nan, np.nan]])
    assert result.log_derivative("width", "mass") == pytest.approx(-3)
    assert_allclose(result.derivative("tune", "g"), [1, 0])
    assert ["width", "-3", "2"] in [line.split() for line in str(result).splitlines()]
    assert [label.get_text() for label in result.plot().get_xticklabels()] == ["mass", "g"]
    with pytest.raises(dp.InputError, match="Did you mean 'width'"):
        result.derivative("widht", "g")


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_chunks_that_do_not_divide_the_count(mode):
    matrix = np.random.default_rng(0).normal(size=(37, 67))
    result = dp.sensitivity(lambda p: matrix @ p["x"] * p["k"], {"x": np.ones(67), "k": 2}, "x", mode=mode)
    assert result.outputs[1] == "y[1]" and result.names[-1] == "x[66]"
    assert_allclose(result.jacobian, 2 * matrix)
    assert_allclose(result.prediction, 2 * matrix.sum(axis=1))
