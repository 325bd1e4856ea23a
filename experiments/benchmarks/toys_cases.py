"""10000 toy fits of a decay over a background, as one batch and in a loop of iminuit, for both devices."""

import statistics
import time

import jax.numpy as jnp
import numpy as np
from iminuit import Minuit
from measure import print_header, print_row

import diffphys as dp

T = np.linspace(0, 6, 30)
TRUE = {"a": 40.0, "tau": 1.0, "b": 3.0}
SIGMA = 1.5
COSTS = {
    "Gaussian": lambda means, data: np.sum((means - data) ** 2) / SIGMA**2,
    "Poisson": lambda means, data: 2 * np.sum(means - data * np.log(means)),
}


def decay(p):
    return p["a"] * jnp.exp(-T / p["tau"]) + p["b"]


def by_minuit(cost, data, first):
    """MIGRAD alone, on a bare NumPy function, from the values and the errors of the first fit."""
    peer = Minuit(lambda x: cost(x[0] * np.exp(-T / x[1]) + x[2], data), first.values)
    peer.errors = np.sqrt(np.diag(first.covariance))
    return list(peer.migrad().values)


def compare(clock, sets=10000, looped=2000):
    """The loop takes the first `looped` sets, and its time is scaled to all. `clock` times the batch."""
    random, means = np.random.default_rng(0), np.asarray(decay(TRUE))
    print_header(
        f"{sets} toys", "First, s", "Later, s", "iminuit, s", "Speed-up", "Converged", "Largest difference, σ"
    )
    for name, data, options in [
        ("Gaussian", random.normal(means, SIGMA, (sets, T.size)), {"sigma": SIGMA}),
        ("Poisson", random.poisson(means, (sets, T.size)) * 1.0, {"likelihood": "poisson"}),
    ]:
        fit = dp.fit(decay, TRUE, means, **options)
        times = []
        for _ in range(6):
            began, toys = clock(), fit.refit(data)
            times.append(clock() - began)
        first, later = times[0], statistics.median(times[1:])
        began = time.process_time()
        with np.errstate(all="ignore"):
            theirs = [by_minuit(COSTS[name], row, fit) for row in data[:looped]]
        loop = (time.process_time() - began) * sets / looped
        errors = np.sqrt(np.diagonal(toys.covariance, 0, 1, 2))[:looped]
        difference = float(np.max(np.abs(toys.values[:looped] - theirs) / errors))
        print_row(name, first, later, loop, loop / later, toys.ok.sum(), difference)
