"""Singular ends, kinks, jumps and slow tails under a tolerance, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from scipy import special

from diffphys.quadrature import Nested

pytestmark = pytest.mark.slow

RTOL = 1e-8
SMOOTH = {
    "a": 0,
    "b": 1,
    "p": 3,
    "q": 3,
    "shift": 0,
    "log": 0,
    "c": 0.3,
    "r": 4,
    "cusp": 0,
    "jump": 0,
    "s": 0,
}
CONVERGENT = [
    {},
    {"p": -0.9},
    {"q": -0.9},
    {"p": -0.99, "q": -0.98},
    {"a": 2, "b": 5, "c": 3, "p": -0.9, "q": -0.7},
    {"a": -1, "b": 0, "c": -0.3, "p": -0.3, "q": -0.9},
    {"p": -0.5, "q": -0.5},  # a product rule is exact for the value, and poor for the derivatives
    {"p": 0, "log": 1},
    {"p": -0.9, "log": 1},
    {"a": 1, "b": 2, "c": 1.5, "p": -0.8, "log": 1},
    *({"c": c, "r": 1, "cusp": 1} for c in (0.3, 0.499, 1e-3)),
    *({"c": np.pi / 4, "r": r, "cusp": 1} for r in (0.5, -0.5, -0.8)),
    {"c": 0.5, "r": -0.5, "cusp": 1},
    *({"c": c, "jump": 1} for c in (0.3, 0.5)),
    {"p": -0.9, "r": 1, "cusp": 1},
    *({"b": np.inf, "p": 0, "s": s} for s in (-1.1, -1.01)),
    {"b": np.inf, "p": -0.9, "s": -0.2},
    {"b": np.inf, "p": 0, "s": -1.1, "log": 1},
]
DIVERGENT = [
    *({name: power} for name in "pq" for power in (-1, -1.01, -1.1)),
    {"r": -1, "cusp": 1},
    *({"b": np.inf, "p": 0, "s": s} for s in (-1, -0.9)),
]


def integral(v):
    """Of powers at both ends, or at one end and in a tail, with a logarithm, a cusp and a jump."""
    endless = jnp.isinf(v["b"])

    def f(x):
        d = x - v["a"] + v["shift"]
        far = jnp.where(endless, 1 + d, jnp.where(endless, 0, v["b"]) - x) ** jnp.where(
            endless, v["s"], v["q"]
        )
        inner = v["cusp"] * jnp.abs(jnp.where(endless, 0, x) - v["c"]) ** v["r"] + v["jump"] * (x < v["c"])
        return d ** v["p"] * far * (1 + v["log"] * jnp.log(d)) + jnp.where(endless, 0, inner)

    return Nested(rtol=RTOL)(f, [(v["a"], v["b"])])


def exact(v):
    """It takes complex parameters, for derivatives by complex steps."""
    endless, p = np.isinf(v["b"].real), v["p"] + 1
    if endless:
        q = -v["s"] - p
        return beta(p, q) * (1 + v["log"] * (special.psi(p) - special.psi(q)))
    q, length, sides = v["q"] + 1, v["b"] - v["a"], np.array([v["c"] - v["a"], v["b"] - v["c"]])
    logarithm = np.log(length) + special.psi(p) - special.psi(p + q)
    inner = v["cusp"] * (sides ** (v["r"] + 1)).sum() / (v["r"] + 1) + v["jump"] * sides[0]
    return length ** (p + q - 1) * beta(p, q) * (1 + v["log"] * logarithm) + inner


def beta(p, q):
    return np.exp(special.loggamma(p) + special.loggamma(q) - special.loggamma(p + q))


VARIED = ("a", "b", "p", "q", "c", "r", "s")


@pytest.fixture(scope="module")
def solve():
    def value(varied, fixed):
        result = integral(fixed | varied)
        return result.value, result

    batch = jax.jit(jax.vmap(jax.grad(value, has_aux=True)))

    def solve(cases):
        """In groups of four, which share one program."""
        for start in range(0, len(cases), 4):
            group = [SMOOTH | case for case in (cases[start : start + 4] + [{}] * 3)[:4]]
            columns = {name: np.array([case[name] for case in group], float) for name in SMOOTH}
            found = jax.device_get(batch({name: columns.pop(name) for name in VARIED}, columns))
            for i, case in enumerate(group[: len(cases) - start]):
                yield case, *jax.tree.map(lambda x, i=i: x[i], found)

    return solve


def test_values_errors_and_derivatives(solve):
    for case, slopes, result in solve(CONVERGENT):
        point = {name: complex(x) for name, x in case.items()}
        true = exact(point).real
        assert result.status == 0 and result.error <= RTOL * abs(true), case
        assert abs(result.value - true) <= result.error + 1e-14 * abs(true), case
        for name in VARIED:
            expected = exact(point | {name: point[name] + 1e-8j}).imag / 1e-8
            assert_allclose(slopes[name], expected, 1e-6, 1e-7 * abs(true), err_msg=f"{name} of {case}")


def test_seeded_powers_have_honest_errors(solve):
    draw = np.random.default_rng(0).uniform
    ends = [(draw(-3, 3), 10 ** draw(-2, 2)) for _ in range(8)]
    cases = [
        {"a": a, "b": a + length, "c": a + length * draw(), "p": draw(-0.95, 1), "q": draw(-0.95, 1)}
        | {"log": draw(0, 0.01), "r": draw(-0.5, 2), "cusp": 1}
        for a, length in ends
    ]
    for case, _, result in solve(cases):
        true = exact({name: complex(x) for name, x in case.items()}).real
        assert abs(result.value - true) <= result.error + 1e-14 * abs(true), case


def test_divergent_integrals_fail_with_their_derivatives(solve):
    for case, slopes, result in solve(DIVERGENT):
        assert result.status != 0 and np.isnan([result.value, slopes["p"], slopes["a"]]).all(), case


def test_a_regulator_is_not_extrapolated_away(solve):
    for case, _, result in solve([{"p": -0.9, "q": 0, "shift": shift} for shift in (1e-10, 1e-20, 1e-40)]):
        assert_allclose(result.value, 10 * ((1 + case["shift"]) ** 0.1 - case["shift"] ** 0.1), rtol=RTOL)


def test_kinks_next_to_an_end_and_cutoffs_far_out():
    """Values alone, so that no derivative calls for iterated quadrature."""

    @jax.jit
    def integrate(upper, kink, power, sharp, soft):
        def f(x):
            return jnp.abs(x - kink) ** power * (x < sharp) / (1 + jnp.exp(1e-7 * (x - soft)))

        return Nested(rtol=1e-10, refinements=1)(f, [(0, upper)]).value

    for kink in (1e-4, 1 - 3e-4, 0.06251, *np.random.default_rng(0).uniform(size=30).tolist()):
        assert_allclose(integrate(1.0, kink, 1.0, 2.0, 1e30), (kink**2 + (1 - kink) ** 2) / 2, rtol=1e-10)
    for sharp, soft in [(1e12, 1e300), (1e40, 1e300), (1e300, 1e13)]:
        assert_allclose(integrate(np.inf, -1.0, -1.1, sharp, soft), 10 - 10 * min(sharp, soft) ** -0.1, 1e-10)


def test_jumps_inside_loops_branches_and_searches_move():
    def f(x, p):
        # The first pass compares zero with zero, which must not hide the others.
        summed = lax.fori_loop(0, 3, lambda n, total: total + (n * x < n**2 * p), 0 * x)
        counted = lax.while_loop(lambda n: 3.1 * n * p < x, lambda n: n + 1, 0 * x)
        branched = lax.cond(x > -1, jax.checkpoint(lambda: jnp.where(x < 0.7 * p, 1.0, 0.0)), lambda: x)
        binned = jnp.digitize(x, p * jnp.array([1.3, 9.0]))
        return jnp.array([summed, counted, branched, binned, (x / (2.7 * p)).astype(int), x % (3.7 * p)])

    p = 0.23
    _, slopes = jax.jvp(lambda p: Nested(rtol=RTOL)(lambda x: f(x, p), [(0, 1)]).value, (p,), (1.0,))
    assert_allclose(slopes, [3, -3.1, 0.7, -1.3, -2.7, 3.7 * (7.4 * p - 1)], rtol=1e-6)


def test_a_cutoff_inside_a_loop_is_not_taken_for_an_overflow():
    def f(x):
        return x**-1.1 * lax.fori_loop(0, 2, lambda n, total: total + (x < 2 * 1e30**n), 0 * x)

    assert_allclose(Nested(rtol=RTOL)(f, [(1, np.inf)]).value, 20 - 10.01 * 2**-0.1, rtol=RTOL)


def test_any_level_of_a_nest():
    """Concrete values, and new ones compile nothing."""

    def nest(outer=0.0, lower=0.0, upper=0.0, kink=0.0, slope=1.0):
        p = jnp.array([outer, lower, upper, kink, slope])  # a NumPy exponent would be compiled in

        def f(x, y):
            return x ** p[0] * y ** p[1] * (x - y) ** p[2] * jnp.abs(y - p[4] * x) ** p[3]

        return Nested(rtol=RTOL, refinements=1, throw=False)(f, [(0, 1), (0, lambda x: x)])

    for result, true in [
        (nest(outer=-1.9), 10),
        (nest(upper=-0.9), 10 / 1.1),
        (nest(outer=-0.2, lower=-0.9, upper=-0.8), 10 * special.beta(0.1, 0.2)),
        (nest(kink=1.0, slope=0.3), 0.29 / 3),
    ]:
        assert abs(result.value - true) <= result.error + 1e-14 * true and result.error <= RTOL * true
    assert not nest(upper=-1.0).ok
