"""Memory, work at each level, and compilation."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys.quadrature import Linear, Nested, stages
from diffphys.quadrature.attempts import by_rule
from diffphys.quadrature.problem import Problem

BUDGET = 2**21


def exponential(solver, depth, c, size=()):
    limits = [(0, 1)] + [(0, lambda *outer: outer[-1])] * (depth - 1)
    rates = c * np.linspace(1, 2, np.prod(size, dtype=int)).reshape(size)
    return solver(lambda *x: jnp.exp(rates * sum(x)), limits, maps=[Linear()] * depth).value.sum()


@pytest.mark.parametrize(
    ("points", "depth", "size", "members"),
    [
        (64, 5, (), ()),
        pytest.param(4, 12, (), (), marks=pytest.mark.slow),
        pytest.param(32, 3, (40, 50), (), marks=pytest.mark.slow),
        pytest.param(32, 3, (), (500,), marks=pytest.mark.slow),
    ],
)
def test_a_gradient_stays_within_the_memory_budget(points, depth, size, members):
    gradient = jax.value_and_grad(lambda c: exponential(Nested(points, memory=BUDGET), depth, c, size))
    compiled = jax.jit(jax.vmap(gradient) if members else gradient).lower(np.ones(members)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < BUDGET


@pytest.mark.slow
def test_one_huge_level():
    def integrate(k):
        return Nested(10**6, memory=BUDGET)(lambda x: jnp.cos(k * x * np.arange(1, 9)), [(0, 1)]).value.sum()

    compiled, k = jax.jit(jax.value_and_grad(integrate)).lower(1e5).compile(), 1e5 * np.arange(1, 9)
    assert compiled.memory_analysis().temp_size_in_bytes < BUDGET + 32 * 10**6  # and the rule itself
    assert_allclose(compiled(1e5)[0], np.sum(np.sin(k) / k), atol=1e-12)


@pytest.mark.parametrize(
    "memory", [700, 12_000, *(pytest.param(m, marks=pytest.mark.slow) for m in (1, 50_000))]
)
def test_the_budget_does_not_change_the_answer(memory):
    def integrate(c):
        limits, solver = [(0, 1), (0, lambda x: x), (0, lambda x, y: y)], Nested((11, 10, 13), memory=memory)
        return solver(lambda *x: jnp.exp(c * sum(x)), limits, [[0.3, 0.4], [0.2], []], [Linear()] * 3).value

    assert_allclose(jax.jit(integrate)(0.8), (np.expm1(0.8) / 0.8) ** 3 / 6, rtol=1e-13)


@pytest.mark.slow
def test_a_short_innermost_level_inside_a_looped_nest():
    def integrate(c):
        return exponential(Nested((12, 12, 8), memory=4000), 3, c)

    def exact(c):
        return (jnp.expm1(c) / c) ** 3 / 6

    assert_allclose(jax.jit(jax.value_and_grad(integrate))(0.8), jax.value_and_grad(exact)(0.8), rtol=1e-13)


@pytest.mark.parametrize("memory", [None, 500])
def test_outer_work_is_done_once_at_its_level(memory):
    calls = collections.Counter()

    def counted(name, x):
        def count(x):
            calls[name] += np.size(x)
            return x

        return jax.pure_callback(count, jax.ShapeDtypeStruct((), float), x, vmap_method="expand_dims")

    @jax.jit
    def f(x, y, z):
        return counted("x", x) * counted("xy", x * y) * counted("xyz", x * y * z) / (x * y)

    found = jax.jit(lambda: Nested((3, 4, 6), memory=memory)(f, [(0, 1)] * 3).value)()
    assert_allclose(found, 1 / 12, rtol=1e-14)
    assert calls == {"x": 3, "xy": 12, "xyz": 72}


def test_new_values_are_seen_without_compiling():
    state = {"rate": 1.0, "weights": np.ones(2)}

    def f(x):
        return state["weights"] * jnp.exp(state["rate"] * jax.nn.relu(x))

    Nested(12)(f, [(0, 1.0)])
    compiled = by_rule._cache_size()
    for rate, upper in ((2.0, 1.0), (-0.5, 3.0)):
        state["rate"] = rate
        state["weights"] += 1
        found = Nested(12)(lambda x: f(x), [(0, upper)]).value
        assert_allclose(found, state["weights"] * np.expm1(rate * upper) / rate, rtol=1e-13)
    assert by_rule._cache_size() == compiled


def test_changed_code_is_never_mistaken_for_the_old():
    for k in (2.0, 3.0):

        def f(x, k=k):
            return jnp.array([x**k, jax.lax.fori_loop(0, 2, lambda _, y: k * y, x)])

        assert_allclose(jax.jit(lambda: Nested(4)(f, [(0, 1)]).value)(), [1 / (k + 1), k**2 / 2], rtol=1e-14)

        def g(c, k=k):
            same = jax.custom_jvp(lambda y: y)
            same.defjvp(lambda primals, tangents: (primals[0], k * tangents[0]))
            return Nested(4)(lambda x: same(c * x), [(0, 1)]).value

        assert_allclose(jax.jit(jax.grad(g))(1.0), k / 2, rtol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("broken", ["_Flattened", "Stages._run"])
def test_the_integrand_is_called_whole_if_its_trace_cannot_be_interpreted(broken, monkeypatch):
    def fail(*_):
        raise AttributeError("JAX has changed")

    def integrate(c):
        limits = [(0, c), (0, lambda x: c * x)]
        return Nested(5, finite=True)(
            lambda x, y: jnp.cbrt(c) ** 3 * x * y, limits, maps=[Linear()] * 2
        ).value

    monkeypatch.setattr(f"{stages.__name__}.{broken}", fail)
    c = np.array([0.7, 2.0])
    assert_allclose(jax.jit(jax.vmap(jax.value_and_grad(integrate)))(c), [c**7 / 8, 7 * c**6 / 8], rtol=1e-13)


@pytest.mark.parametrize(
    ("f", "upper", "entire"),
    [
        (lambda x, y: jnp.exp(-((x - y) ** 2) / 3) * jnp.cos(x * np.arange(3)).sum(), lambda x: 1 - x, True),
        (lambda x, y: x * y, jnp.sqrt, False),
        (lambda x, y: 1 / (x + y), 1, False),
        (lambda x, y: y**-1, 1, False),
        (lambda x, y: x**0.3, 1, False),
        (lambda x, y: x * (x < y), 1, False),
        (lambda x, y: x * (3 * y).astype(int), 1, False),
    ],
)
def test_what_is_known_to_need_no_iterated_quadrature(f, upper, entire):
    assert Problem(f, [(0, 1), (0, upper)], None, None, np.dtype(float), False).stages.is_entire() == entire


def test_an_error_on_demand_is_that_of_the_usual_sum():
    problem = lambda x, y: jnp.exp(5 * x * y), [(0, 1), (0, 2)], None, [Linear(), Linear()]
    usual = Nested((6, 5)).unchecked(*problem)
    full, brief = (Nested((6, 5)).unchecked(*problem, compare=wanted) for wanted in (True, False))
    assert_allclose(full.sums, usual.sums, rtol=1e-14)
    assert_allclose(full.error, usual.error, rtol=1e-9)
    assert brief.value == full.value and not np.any(brief.sums[1:])
