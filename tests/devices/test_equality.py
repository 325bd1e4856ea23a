"""On four devices, values and gradients are those of one, and grids are never held whole."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def loss(values):
    return (jnp.cos(np.arange(values.size)) * values.ravel() + values.ravel() ** 2).sum()


def assert_equal_but_for_rounding(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-11 * np.abs(expected).max(), equal_nan=False)


@pytest.mark.parametrize(
    "name",
    [
        "nodes",
        "poisson",
        slow("particles"),
        slow("split step"),
        slow("rk4, periodic, divisible"),
        slow("recorded particles"),
        slow("pion"),
        slow("batch"),
        slow("poisson, three levels"),
        slow("poisson, robin"),
        slow("poisson, isolated"),
        slow("poisson, relaxation on fewer planes than devices"),
        slow("metric"),
        slow("rk4, msd"),
        slow("rk4, dirichlet, rotating"),
        slow("rk4, periodic"),
        slow("split step, rotating, divisible"),
        slow("rk4ip, with a non-local term"),
    ],
)
def test_values_and_gradients(name, cases, mesh):
    def both(mesh):
        return jax.jit(jax.grad(lambda p: (loss(v := cases[name](mesh, p)), v), has_aux=True))(1.0)

    (gradient, values), expected = both(mesh), both(None)
    assert len(values.devices()) == 4
    assert_equal_but_for_rounding(values, expected[1])
    assert_allclose(gradient, expected[0], rtol=1e-9, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["particles", "nodes", "poisson", "split step", "rk4, periodic"])
def test_vmap_and_forward_mode_on_three_devices(name, cases):
    def slopes(mesh):
        return jax.vmap(jax.jacfwd(lambda p: loss(cases[name](mesh, p))))(jnp.array([1.0, 1.01]))

    assert_allclose(slopes(jax.devices("cpu")[1:]), slopes(None), rtol=1e-9, equal_nan=False)


@pytest.mark.parametrize(
    ("name", "size", "exchange"),
    [
        ("poisson", {"shape": (129, 17, 17)}, "collective-permute"),
        slow("poisson, robin", {"shape": (129, 17, 17)}, "collective-permute"),
        slow("poisson, isolated", {"shape": (129, 129, 129)}, "collective-permute"),
        slow("metric", {"points": 129}, "collective-permute"),
        slow("rk4, periodic", {"points": (101, 31, 23)}, "collective-permute"),
        slow("rk4, msd", {"points": (101, 31, 23)}, "collective-permute"),
        slow("split step", {"points": (101, 31, 23)}, "all-to-all"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_grid_and_its_gradient_are_never_whole(name, size, exchange, cases, mesh):
    check_program(jax.value_and_grad(lambda p: (cases[name](mesh, p, **size) ** 2).sum()), size, exchange)


def test_the_steps_of_a_wave_exchange_halos(cases, mesh):
    size = {"points": (101, 31, 23), "boundary": "dirichlet"}
    check_program(lambda p: cases["rk4, msd"](mesh, p, **size).sum(), size, "collective-permute")


def check_program(function, size, exchange):
    """The compiled program is that of one device, so its shapes are those of that device's arrays."""
    shape = tuple(np.broadcast_to(size.get("shape", size.get("points")), 3))
    text = jax.jit(function).lower(1.0).compile().as_text()
    sent = {}
    for result, operation in re.findall(r"= (.*?) ([a-z-]+)\(", text):
        for sides in re.findall(r"\[([\d,]+)\]", result):
            sides = tuple(map(int, sides.split(",")))
            assert not (sides[-2:] == shape[1:] and sides[-3:] >= shape and len(sides) > 2), result
            if operation.startswith(("all-", "collective-")):
                sent[operation] = max(sent.get(operation, 0), math.prod(sides) / math.prod(shape))
    assert 0 < sent[exchange] < 0.1
    assert max(sent.values()) < 0.5  # isolated faces need 54 planes, whatever the size
