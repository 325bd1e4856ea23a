"""Integrals with known values, for the benchmarks of `quadrature`."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
from scipy.special import erf


def dot(a, x):
    return sum(a[i] * x[i] for i in range(5))


def corner_peak(a, _):
    corners = np.array(list(itertools.product((0, 1), repeat=5)))
    return np.sum((-1) ** corners.sum(axis=1) / (1 + corners @ a)) / (120 * a.prod())


# The four smooth families of Genz (1984) on the unit 5-cube: integrand, exact value, a and u.
GENZ = {
    "oscillatory": (
        lambda x, a, u: jnp.cos(2 * np.pi * u[0] + dot(a, x)),
        lambda a, u: np.cos(2 * np.pi * u[0] + a.sum() / 2) * np.prod(2 * np.sin(a / 2) / a),
        [1.759, 1.228, 2.264, 2.633, 1.116],
        [0.204, 0.613, 0.792, 0.332, 0.859],
    ),
    "product peak": (
        lambda x, a, u: math.prod(1 / (a[i] ** -2 + (x[i] - u[i]) ** 2) for i in range(5)),
        lambda a, u: np.prod(a * (np.arctan(a * (1 - u)) + np.arctan(a * u))),
        [2.042, 2.174, 0.741, 1.382, 0.911],
        [0.646, 0.882, 0.476, 0.444, 0.533],
    ),
    "corner peak": (
        lambda x, a, u: (1 + dot(a, x)) ** -6,
        corner_peak,
        [0.423, 0.479, 0.391, 0.237, 0.319],
        [0.707, 0.42, 0.118, 0.594, 0.64],
    ),
    "Gaussian": (
        lambda x, a, u: jnp.exp(-sum((a[i] * (x[i] - u[i])) ** 2 for i in range(5))),
        lambda a, u: np.prod(np.sqrt(np.pi) / (2 * a) * (erf(a * (1 - u)) + erf(a * u))),
        [1.163, 1.581, 1.147, 1.49, 1.65],
        [0.392, 0.483, 0.762, 0.399, 0.677],
    ),
}


def five_levels(solver, g):
    """Dependent limits, and an exponential, a square root and a division at each point."""

    def f(*x):
        return jnp.exp(-g * sum(x)) * jnp.sqrt(sum(x)) / ((x[3] * x[4] - 0.3) ** 2 + g * g)

    return solver(f, [(0, lambda *outer: 1 - 0.1 * sum(outer))] * 5).value
