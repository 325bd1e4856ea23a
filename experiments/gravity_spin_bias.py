"""How far ignoring a pulsar's spin biases the radius, for the observations of `gravity_eos_observations.py`.

python experiments/gravity_spin_bias.py    (a minute or two on one core; writes a plot into output/)

With four parameters no chains are needed: both posteriors are sums over the same Sobol points of the prior,
weighted by the likelihoods. A first set finds the box that holds them, and a second fills that.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from benchmarks.measure import print_header, print_machine, print_row
from gravity_eos_observations import BOUNDS, START, TRUTH, likelihoods, matter
from scipy.stats import qmc

POINTS, BATCH, CHECKED = (2**13, 2**14), 16, 32
NEGLIGIBLE = 12  # below the largest ln L


def normalised(logs):
    shares = np.exp(logs - logs.max())
    return shares / shares.sum()


def report(name, shares, radius, mass):
    cells, kept = [], shares > 0
    for x in (radius[kept], mass[kept]):
        mean = shares[kept] @ x
        cells.append(f"{mean:.3f} ± {np.sqrt(shares[kept] @ (x - mean) ** 2):.3f}")
    print_row(name, *cells, round(1 / (shares**2).sum()))


def main():
    print_machine()
    exact, ignoring = likelihoods()
    frozen = exact.with_spin_of(matter(START))

    @jax.jit
    @jax.vmap
    def observe(x):
        family = frozen.family(eos := matter({"ln_gamma": x}))
        return jnp.stack([frozen(eos), ignoring(eos), family.radius_km(1.4), family.max_mass])

    low, high = np.broadcast_arrays(*BOUNDS["ln_gamma"])
    for count in POINTS:
        points = qmc.scale(qmc.Sobol(len(TRUTH), seed=0).random(count), low, high)
        *logs, radius, mass = np.concatenate([observe(part) for part in np.split(points, count // BATCH)]).T
        logs = np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf)
        held = points[(logs > logs.max(1, keepdims=True) - NEGLIGIBLE).any(0)]
        margin = 0.05 * np.ptp(held, axis=0)
        low, high = np.maximum(held.min(0) - margin, low), np.minimum(held.max(0) + margin, high)

    truth, (_, ax) = observe(np.tile(TRUTH, (BATCH, 1)))[0, 2:], plt.subplots(layout="constrained")
    print_header("Posterior", "Radius at 1.4 M☉, km", "Largest mass, M☉", "Effective samples")
    print_row("the truth", f"{truth[0]:.3f}", f"{truth[1]:.3f}", "")
    for name, shares in zip(("with the spin", "ignoring it"), map(normalised, logs), strict=True):
        report(name, shares, radius, mass)
        ax.hist(radius, np.linspace(12, 14.5, 26), weights=shares, density=True, histtype="step", label=name)
    ax.axvline(truth[0], color="k", linestyle=":", label="the truth")
    ax.set(xlabel=r"radius at 1.4 $M_\odot$ (km)", ylabel="posterior density")
    ax.legend()
    Path("output").mkdir(exist_ok=True)
    ax.figure.savefig("output/gravity_spin_bias.png", dpi=110)

    few = np.random.default_rng(0).choice(len(points), CHECKED, p=normalised(logs[0]))
    changes = np.array([exact(matter({"ln_gamma": x})) for x in points[few]]) - logs[0, few]
    report("some draws with the spin", normalised(0 * changes), radius[few], mass[few])
    report("those with their own rotating stars", normalised(changes), radius[few], mass[few])


if __name__ == "__main__":
    main()
