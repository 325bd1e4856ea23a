"""Rules, limits, breakpoints, maps and integrands of every kind."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import diffphys as dp
from diffphys.quadrature import Linear, Nested, Resonance, SquareRoot, Tail, root

MODES = (jax.jacrev, jax.jacfwd)


def value(*arguments, solver=Nested(), **options):  # noqa: B008
    """Under `jit`, where the error estimate is not compiled."""
    return jax.jit(lambda: solver(*arguments, **options).value)()


def test_each_level_has_its_own_gauss_rule():
    found = value(lambda x, y: jnp.array([x**5 * y, x**6, y**2]), [(0, 1)] * 2, solver=Nested((3, 1)))
    assert_allclose(found, [1 / 12, 1 / 7 - 1 / 2800, 1 / 4], rtol=1e-14)


def test_complex_arrays_and_pytrees():
    k = np.arange(1.0, 7.0).reshape(2, 3)
    integral = Nested()(lambda x, y: {"wave": jnp.exp(1j * k * x) * y, "area": 1}, [(0, 1), (0, 2)])
    assert_allclose(integral.value["wave"], 2 * (np.exp(1j * k) - 1) / (1j * k), rtol=1e-13)
    assert_allclose(integral.value["area"], 2, rtol=1e-14)
    assert integral.error["wave"].shape == (2, 3) and np.all(integral.error["wave"] < 1e-12)
    assert "16 × 16 points" in repr(integral) and integral.plot().lines


@pytest.mark.slow
def test_float32_stays_float32():
    integral = Nested(dtype="float32")(lambda x, y: jnp.exp(x + y), [(0, 1), (0, lambda x: x)])
    assert integral.value.dtype == integral.error.dtype == np.float32
    assert abs(integral.value - (np.e - 1) ** 2 / 2) < integral.error < 1e-4


@pytest.mark.parametrize("count", [3, pytest.param(6, marks=pytest.mark.slow)])
def test_breakpoints_anywhere_in_any_order_with_limits_either_way(count):
    def integrate(a, b, c):
        def f(x):
            return jnp.sum(jnp.abs(x - c) + (x > c[0]))

        return Nested(2, finite=True)(f, [(a, b)], [c]).value

    def exact(a, b, c):
        def primitive(x):
            return jnp.sum((x - c) * jnp.abs(x - c) / 2 + jnp.maximum(x - c[0], 0))

        return primitive(b) - primitive(a)

    rng = np.random.default_rng(count)
    a, b, c = *rng.uniform(-1, 1, (2, 200)), rng.uniform(-1.5, 1.5, (200, count))
    c[:20, 2], c[20:40, 1], c[40:60, 2], b[60:80] = c[:20, 1], a[20:40], b[40:60], a[60:80]  # ties
    found, wanted = (jax.jit(jax.vmap(jax.value_and_grad(f, (0, 1, 2))))(a, b, c) for f in (integrate, exact))
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert_allclose(x, y, atol=1e-13)


def test_an_empty_panel_does_not_touch_a_singular_end():
    def integrate(c):
        return Nested()(lambda x: c / jnp.sqrt(x), [(0, 1)], [[-c, 0, c]], [SquareRoot()]).value

    assert_allclose(jax.jit(jax.value_and_grad(integrate))(3.0), [6, 2], rtol=1e-12)


@pytest.mark.slow
def test_equal_limits_have_the_right_first_and_second_derivatives():
    def integrate(p):
        return Nested(finite=True)(lambda x: jnp.sin(p[2] * x), [(p[0], p[1])]).value

    def exact(p):
        return (jnp.cos(p[2] * p[0]) - jnp.cos(p[2] * p[1])) / p[2]

    p = np.array([0.7, 0.7, 1.3])
    assert jax.jit(integrate)(p) == 0
    for derivative in (*MODES, jax.hessian):
        assert_allclose(jax.jit(derivative(integrate))(p), jax.jit(derivative(exact))(p), atol=1e-14)


@pytest.mark.parametrize("memory", [None, pytest.param(400, marks=pytest.mark.slow)])
def test_equal_limits_where_the_integrand_is_undefined(memory):
    """The inner level is empty for x < 1, with all its nodes on the singularity."""
    solver = Nested((4, 8), memory=memory, finite=True)

    def inner(p):
        limits = [(0, 2), (0, lambda x: jnp.maximum(x - 1, 0))]
        return solver(lambda x, y: jnp.sqrt(p * y) ** 2 / y, limits, [[1], []], [Linear()] * 2).value

    def outer(b):
        return solver(lambda x, y: jnp.sqrt(b * x) + 2, [(0, b), (0, 1)]).value

    for mode in MODES:
        assert_allclose(
            jax.jit(mode(lambda p: jnp.array([inner(p), outer(p - 3)])))(3.0), [0.5, 2], rtol=1e-13
        )


@pytest.mark.slow
def test_half_lines_of_any_scale_and_direction_with_traced_limits():
    def integrate(a, b, scale):
        return Nested(24)(lambda x: jnp.exp(-((x / scale) ** 2)) / scale, [(a, b)], [[0]]).value

    a = np.array([0, -np.inf, -np.inf, np.inf, 1, 0, np.inf, 0])
    b = np.array([np.inf, 0, np.inf, 0, np.inf, 1, np.inf, np.inf])
    scale = np.array([1e-20, 1e-3, 50, 1e9, 2, 1, 1, 1e20])
    found, slope = jax.jit(jax.vmap(jax.value_and_grad(integrate)))(a, b, scale)
    assert_allclose(found, np.sqrt(np.pi) / 2 * (special.erf(b / scale) - special.erf(a / scale)), rtol=1e-11)
    assert_allclose((slope * scale)[4:6], [-np.exp(-0.25), -1], rtol=1e-9)


@pytest.mark.parametrize(
    ("f", "limits", "expected"),
    [
        (lambda x: 1 / (1 + x**2), (-np.inf, np.inf), np.pi),
        (lambda x: jnp.sqrt(x) * jnp.exp(-x), (0, np.inf), np.sqrt(np.pi) / 2),
        (lambda x: x**-1.5, (4, np.inf), 1.0),
    ],
)
@pytest.mark.slow
def test_powers_on_infinite_levels(f, limits, expected):
    integral = Nested()(f, [limits])
    assert abs(integral.value - expected) < min(integral.error, 1e-7)


@pytest.mark.slow
def test_a_long_rule_does_not_overflow_the_derivative_of_an_exponential():
    def energy(t):
        return Nested(200)(lambda x: x**3 / (jnp.exp(x / t) - 1), [(0, np.inf)]).value

    assert_allclose(jax.jit(jax.grad(energy))(160.0), 4 * np.pi**4 / 15 * 160**3, rtol=1e-12)


def test_a_scale_that_depends_on_an_outer_variable():
    maps = [Linear(), Tail(lambda x: jnp.exp(-x), reach=40)]
    found = value(lambda x, y: jnp.exp(x - y * jnp.exp(x)), [(-20, 20), (0, np.inf)], maps=maps)
    assert_allclose(found, 40, rtol=1e-8)


@pytest.mark.slow
def test_a_resonance_of_any_width():
    def peak(centre, width):
        maps = [Resonance(centre, width)]
        return Nested(32)(lambda x: x * width / ((x - centre) ** 2 + width**2), [(0, 1)], maps=maps).value

    def exact(centre, width):
        angle = jnp.arctan((1 - centre) / width) + jnp.arctan(centre / width)
        return centre * angle + width / 2 * jnp.log(((1 - centre) ** 2 + width**2) / (centre**2 + width**2))

    p = np.array([0.3, 0.3, 0.9, 1.2]), np.array([1e-5, 1e-2, 3.0, 1e-3])
    found, wanted = (jax.jit(jax.vmap(jax.value_and_grad(f, (0, 1))))(*p) for f in (peak, exact))
    assert_allclose(found[0], wanted[0], rtol=1e-10)
    assert_allclose(found[1], wanted[1], rtol=1e-5)


def test_root_is_safe_at_the_edge_and_keeps_nan():
    assert_allclose(jax.vmap(jax.grad(root))(jnp.array([-1e-17, 0, 4])), [0, 0, 0.25])
    assert np.isnan(root(np.nan))


class Wave(eqx.Module):
    k: jax.Array

    def __call__(self, x):
        return jnp.cos(self.k * x)


def test_a_module_is_fitted_through_its_integral():
    fit = dp.fit(lambda wave: Nested()(wave, [(0, 1)]).value, Wave(jnp.array(1.0)), np.sin(2) / 2, sigma=1e-3)
    assert_allclose(fit.params.k, 2, rtol=1e-7)


def test_integrals_inside_integrands():
    def nest(c):
        return Nested(8)(
            lambda x: x * Nested(8, finite=True)(lambda y: c * y, [(0, x)]).value, [(0, 2)]
        ).value

    assert_allclose(jax.jit(jax.value_and_grad(nest))(3.0), [6, 2], rtol=1e-13)


@pytest.mark.parametrize(
    ("f", "arguments"),
    [
        (lambda x: jnp.sqrt(x - 0.5), lambda p: ([(0, 1)],)),
        (lambda x: x, lambda p: ([(0, 1)], [[p * np.nan]])),
        (lambda x: x, lambda p: ([(0, 1)], None, [Resonance(0.5, -p)])),
        (lambda x, y: 1, lambda p: ([(0, 1), (0, lambda x: jnp.sqrt(x - p))], None, [Linear()] * 2)),
    ],
)
def test_nan_is_reported(f, arguments):
    def integrate(p):
        integral = Nested(4)(f, *arguments(p))
        return integral.value, integral.status

    found, status = jax.jit(integrate)(0.5)
    assert np.isnan(found) and status == dp.Status.NOT_FINITE


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Nested(0), "points must be between"),
        (lambda: Nested(2.5), "whole number"),
        (lambda: Nested(rtol=-1), "rtol must be"),
        (lambda: Nested(rtol=0), "above zero"),
        (lambda: Nested((4, 4))(jnp.sin, [(0, 1)]), "points has 2 entries"),
        (lambda: Nested()(3.0, [(0, 1)]), "must be a function"),
        (lambda: Nested()(jnp.sin, []), "limits must be a list"),
        (lambda: Nested()(jnp.sin, (0, 1)), r"one level is \[\(lower, upper\)\]"),
        (lambda: Nested()(jnp.sin, [(0, np.nan)]), r"limits\[0\]\[1\] is NaN"),
        (lambda: Nested()(jnp.sin, [(0, 1j)]), "must be real"),
        (lambda: Nested()(jnp.sin, [(0, np.ones(2))]), "one number"),
        (lambda: Nested()(lambda x: x, [(0, 1)] * 2), "integrand must take 2 arguments"),
        (lambda: Nested()(lambda *x: 1, [(0, 1), (0, 1), (0, lambda y: y)]), "all the outer variables"),
        (lambda: Nested()(lambda x: math.sin(x), [(0, 1)]), "jax.numpy"),
        (lambda: Nested()(lambda x: None, [(0, 1)]), "must return a number"),
        (lambda: Nested()(jnp.sin, [(0, 1)], [0.5]), r"breakpoints\[0\] must be a list"),
        (lambda: Nested()(jnp.sin, [(0, 1)], [[], []]), "one entry for each"),
        (lambda: Nested()(jnp.sin, [(0, 1)], maps=["sqrt"]), "must be None or a map"),
        (lambda: Nested()(jnp.sin, [(0, 1)], maps=[Resonance(0.5, 0)]), "width of maps"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
