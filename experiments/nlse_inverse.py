"""Two inverse problems from noisy densities: the equation with its potential, and the initial state.

python experiments/nlse_inverse.py    (writes output/nlse_inverse.png)

The data come from another method than the one that is fitted, on a finer grid.
"""

from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import diffphys as dp
from diffphys import nlse

GRID, FINE = (nlse.Grid([(-10, 10)], [points], "periodic") for points in (128, 256))
(X,) = GRID.coordinates
TIMES = np.linspace(0.2, 2, 10)
TRUTH = np.array([0.5, -5.0, 1.0, 2.0, 0.8])
FREE = ["a", "s", "potential.omega", "potential.height", "potential.place"]


class Well(eqx.Module):
    omega: jax.Array
    height: jax.Array
    place: jax.Array

    def __call__(self, t, x):
        return (self.omega * x) ** 2 / 2 + self.height * jnp.exp(-((x - self.place) ** 2) / (2 * 0.7**2))


def equation(a, s, *well):
    return nlse.Equation(a, s, Well(*map(jnp.asarray, well)))


def cloud(x):
    return np.pi**-0.25 * np.exp(-((x + 1.5) ** 2) / 2)


def measure(state, rng):
    """Densities with noise of 1 % of the peak, and that noise."""
    run = nlse.SplitStep(2e-3, order=4)(equation(*TRUTH), FINE, state(FINE.coordinates[0]), TIMES)
    clean = np.asarray(nlse.density(run.psi))[:, ::2]
    return clean + rng.normal(0, sigma := 0.01 * clean.max(), clean.shape), sigma


def predict(equation, psi0):
    return nlse.density(nlse.RK4(0.008)(equation, GRID, psi0, TIMES).psi)


def recover_equation(ax, rng):
    data, sigma = measure(cloud, rng)

    def model(equation):
        return predict(equation, cloud(X))

    for _ in range(6):
        start = equation(*TRUTH * (1 + rng.choice([-1, 1], 5) * rng.uniform(0.2, 0.3, 5)))
        fit = dp.fit(model, start, data, sigma=sigma, free=FREE).check()
        pulls = (fit.values - TRUTH) / np.sqrt(np.diag(fit.covariance))
        print(f"{len(fit.history) - 1} steps, χ²/dof = {fit.chi2 / fit.dof:.3f}, pulls {pulls.round(2)}")
        ax.plot(X, start.potential(0, X), color="0.8")
    print(fit)
    ax.plot(X, equation(*TRUTH).potential(0, X), "k", label="truth")
    ax.plot(X, fit.params.potential(0, X), "C1--", label="fit, from each of six starts (grey)")
    ax.set(xlim=(-3, 3), ylim=(0, 6), xlabel="x", ylabel="V")
    ax.legend()


def recover_state(ax, rng):
    """The phase is found too, although no density is measured at t = 0 and none shows a phase."""

    def state(x):
        return cloud(x) * (1 + 0.4 * np.sin(2 * x)) * np.exp(1j * (0.6 * (x + 1.5) - 0.15 * (x + 1.5) ** 2))

    data, sigma = measure(state, rng)
    basis = np.exp(-((X[:, None] - np.linspace(-5, 2, 15)) ** 2) / (2 * 0.5**2))

    def psi0(p):
        # Densities cannot see a constant phase, so the central coefficient is kept real.
        return basis @ (p["real"] + 1j * jnp.insert(p["imaginary"], 7, 0))

    start = {"real": 0.4 * cloud(np.linspace(-5, 2, 15)), "imaginary": np.zeros(14)}
    fit = dp.fit(lambda p: predict(equation(*TRUTH), psi0(p)), start, data, sigma=sigma).check()
    found = psi0(fit.params)
    overlap = nlse.integrate(GRID, found.conj() * state(X))
    infidelity = 1 - abs(overlap) ** 2 / (nlse.norm(GRID, found) * nlse.norm(GRID, state(X)))
    print(f"\nInitial state: χ²/dof = {fit.chi2 / fit.dof:.3f}, infidelity {infidelity:.1e}")
    for part, name in ((np.real, "Re"), (np.imag, "Im")):
        (line,) = ax.plot(X, part(state(X)), label=f"{name} ψ, truth")
        ax.plot(X, part(found * overlap / abs(overlap)), ".", color=line.get_color(), label="fit")
    ax.set(xlim=(-6, 3), xlabel="x", ylabel="ψ at t = 0")
    ax.legend()


def main(output=Path("output/nlse_inverse.png")):
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    recover_equation(left, np.random.default_rng(0))
    recover_state(right, np.random.default_rng(1))
    output.parent.mkdir(exist_ok=True)
    figure.savefig(output, dpi=110)
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
