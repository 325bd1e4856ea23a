"""The right-hand side against a plain quadrature, and against what is known of it in closed form."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from diffphys import bk
from diffphys.bk.bessel import j_ratio, k0_k1
from diffphys.bk.quadrature import Grid

COARSE = bk.Solver(points_per_octave=4)  # the least of the defaults


def panels(edges, count):
    nodes, weights = special.roots_legendre(count)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


def coupling(kernel, r):
    if isinstance(kernel, bk.FixedCoupling):
        return float(kernel.alpha_s) + 0 * r
    b0, highest = (11 - 2 * kernel.flavours / 3) / (4 * np.pi), float(kernel.alpha_max)
    inverse = b0 * np.log(4 * float(kernel.c_sq) / (r * float(kernel.lambda_qcd)) ** 2)
    if kernel.freezing == "sharp":
        return 1 / np.maximum(inverse, 1 / highest)
    return 1 / (0.2 * b0 * np.logaddexp(inverse / (0.2 * b0), 1 / (0.2 * b0 * highest)))


def direct_rate(kernel, n, r):
    """dN/dY from the kernels as published, in log-polar coordinates about one end of the parent.

    It covers the whole plane, with a smooth weight that hands each daughter's singularity to its own end.
    """
    edges = np.linspace(-14, 14, 281)
    if getattr(kernel, "freezing", None) == "sharp":  # the kernel jumps where the coupling freezes
        edges = np.sort(
            np.append(
                edges, optimize.brentq(lambda u: coupling(kernel, r * np.exp(u)) - 0.7 + 1e-13, -14, 14)
            )
        )
    u, du = panels(edges, 5)
    theta, dtheta = panels(np.linspace(0, np.pi, 41), 5)
    r1 = r * np.exp(u)[:, None]
    r2 = np.sqrt(r**2 + r1**2 - 2 * r * r1 * np.cos(theta))
    a, a1, a2, smallest = (coupling(kernel, size) for size in (r, r1, r2, np.minimum(r, np.minimum(r1, r2))))
    leading = r**2 / (r1 * r2) ** 2
    k = {
        "parent": a * leading,
        "smallest": smallest * leading,
        "balitsky": a * (leading + (a1 / a2 - 1) / r1**2 + (a2 / a1 - 1) / r2**2),
    }[getattr(kernel, "prescription", "parent")]
    if kernel.resummed:
        bar = 3 * smallest / np.pi
        k = k * special.hyp0f1(2, -bar * np.log(r1**2 / r**2) * np.log(r2**2 / r**2))
        k = k * np.exp(-bar * 11 / 12 * np.abs(np.log(r**2 / np.minimum(r1, r2) ** 2)))
    integrand = 3 / (2 * np.pi**2) * k * (n(r1) + n(r2) - n(r) - n(r1) * n(r2)) * r1**2
    return 4 * du @ (integrand * r2**4 / (r1**4 + r2**4)) @ dtheta


def mv(qs0_sq, gamma, ec):
    return lambda r: -np.expm1(-((r**2 * qs0_sq) ** gamma) / 4 * np.log(1 / (0.241 * r) + ec * np.e))


@pytest.mark.parametrize(
    "kernel",
    [
        bk.FixedCoupling(0.2),
        bk.FixedCoupling(0.3, resummed=True),
        bk.RunningCoupling(3.0, freezing="smooth", alpha_max=0.6, lambda_qcd=0.2),
        bk.RunningCoupling(14.5),
        bk.RunningCoupling(2.0, "parent", "smooth"),
        bk.RunningCoupling(2.0, "smallest", "smooth", True),
    ],
    ids=["fixed", "fixed resummed", "balitsky smooth", "balitsky sharp", "parent", "smallest resummed"],
)
def test_rate_equals_direct_quadrature(kernel):
    random = np.random.default_rng(3)
    for parameters in random.uniform([0.05, 0.95, 1], [0.3, 1.15, 20], (2, 3)):
        r = np.array([1e-3, 0.05, 0.5, 2.0]) * random.uniform(0.8, 1.2, 4)
        expected = [direct_rate(kernel, mv(*parameters), size) for size in r]
        assert_allclose(COARSE(kernel, bk.MV(*parameters), 10.0).rate(r, 0.0), expected, rtol=1e-5)


def test_rate_equals_adaptive_quadrature():
    kernels = bk.RunningCoupling(7.2, freezing="smooth"), bk.RunningCoupling(7.2, "smallest", "smooth", True)
    rates = [COARSE(kernel, bk.MV(0.06, 1, 18.9), 10.0).rate(np.full(4, 0.5), 0.0)[0] for kernel in kernels]
    assert_allclose(rates, [0.0067438019, 0.0052934201], rtol=1e-7)


def test_bfkl_eigenvalue_and_fixed_points():
    grid = Grid(-220.0, 441, 6, 10)
    operator = bk.FixedCoupling(np.pi / 3).operator(grid, np.dtype(float))
    apply = jax.jit(type(operator).__call__)
    for gamma in (0.5, 0.6275):
        power = np.exp(2 * gamma * grid.log_r)
        linear = np.asarray(apply(operator, 1e-8 * power) - apply(operator, -1e-8 * power)) / 2e-8
        chi = 2 * special.digamma(1) - special.digamma(gamma) - special.digamma(1 - gamma)
        assert_allclose(linear[160], chi * power[160], rtol=1e-6)
    # Neither fixed point is how N continues beyond both ends, so each holds away from one end.
    assert not np.asarray(apply(operator, np.ones(441)))[160:].any()
    assert np.abs(np.asarray(apply(operator, np.zeros(441)))[:160]).max() < 1e-27


def test_bessel_functions_and_their_derivatives():
    x = np.concatenate([np.geomspace(1e-10, 600, 300), [2 - 1e-12, 2.0]])
    values, slopes = jax.jit(lambda x: jax.jvp(k0_k1, (x,), (np.ones(302),)))(x)
    assert_allclose(values, [special.k0(x), special.k1(x)], rtol=1e-13)
    assert_allclose(slopes, [special.kvp(0, x), special.kvp(1, x)], rtol=1e-13)

    t = np.concatenate([np.linspace(-5, 60, 261), np.geomspace(60, 1e4, 100)])
    values, slopes = jax.jit(lambda t: jax.jvp(lambda t: j_ratio(1, t), (t,), (np.ones(361),)))(t)
    assert_allclose(values, special.hyp0f1(2, -t), atol=1e-11, rtol=0)
    assert_allclose(slopes, -special.hyp0f1(3, -t) / 2, atol=1e-11, rtol=0)
