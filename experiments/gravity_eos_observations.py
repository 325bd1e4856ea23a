"""The posterior of a spectral equation of state, from simulated samples like those that observers publish.

python experiments/gravity_eos_observations.py    (writes a plot and the draws into output/)

Three radii, a merger and a heavy pulsar are of today's precision. A fourth radius, of a pulsar at 716 Hz, is
better than any so far. All samples are centred on the truth, so that a bias shows. The chains use the
first guess's response to spin. Their draws are then reweighted: to ignore the spin, and to solve each one's
own rotating stars.
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from benchmarks.measure import print_header, print_machine, print_row

import diffphys as dp
from diffphys import gravity

# The parameters are ln Γ at three values of x = ln(P/P₀), and its mean at the pressures that set the radius.
# They are linear in the gammas, so the prior stays flat, but they are far less correlated.
NAMES, POWERS = ("x = 0", "mean up to 3.3", "x = 5", "x = 7.5"), np.arange(4)
FROM_GAMMAS = np.array([0.0**POWERS, 3.3**POWERS / (POWERS + 1), 5.0**POWERS, 7.5**POWERS])
TO_GAMMAS, TRUTH = np.linalg.inv(FROM_GAMMAS), FROM_GAMMAS @ [0.7, 0.45, -0.1, 0.005]
START = {"ln_gamma": np.log([2.5, 3.0, 2.7, 2.0])}
BOUNDS = {"ln_gamma": (np.log([1.2, 0.6, 0.6, 0.6]), np.log(4.5))}
SPIN_HZ, SAMPLES = 716.0, 5000
NUMERICS = {"stars": 24, "steps": 28, "branches": 2}


def matter(p):
    return gravity.SpectralEOS(TO_GAMMAS @ p["ln_gamma"])


def blob(rng, mass, radius, sigmas):
    covariance = np.outer(sigmas, sigmas) * np.array([[1, 0.4], [0.4, 1]])
    return rng.multivariate_normal([mass, radius], covariance, SAMPLES).T


def merger(rng, family):
    """Flat priors in the mass ratio and both deformabilities, under a measurement of Λ̃ to ±150."""

    def effective(m1, m2, first, second):
        return 16 / 13 * ((m1 + 12 * m2) * m1**4 * first + (m2 + 12 * m1) * m2**4 * second) / (m1 + m2) ** 5

    true = effective(1.45, 1.28, *np.asarray(family.tidal_deformability(np.array([1.45, 1.28]))))
    chirp, q = rng.normal(1.186, 0.001, 10 * SAMPLES), rng.uniform(0.73, 1, 10 * SAMPLES)
    m1, tides = chirp * (1 + q) ** 0.2 / q**0.6, rng.uniform(0, 2500, (2, q.size))
    kept = rng.uniform(size=q.size) < np.exp(-0.5 * ((effective(m1, q * m1, *tides) - true) / 150) ** 2)
    return gravity.Merger(m1[kept], (q * m1)[kept], *tides[:, kept])


def likelihoods(mass, radius_km):
    """With the spin of the fast pulsar, which has this mass and radius, and without it."""
    family = gravity.stable_branches(matter({"ln_gamma": TRUTH}), causal=True, **NUMERICS)
    rng, stars = np.random.default_rng(0), [(1.4, 0.13, 1.0), (1.42, 0.04, 0.8), (2.07, 0.07, 1.1)]
    slow = [gravity.MassRadius(*blob(rng, m, float(family.radius_km(m)), sigmas)) for m, *sigmas in stars]
    slow += [merger(rng, family), gravity.HeavyPulsar(2.01, 0.04)]
    fast = blob(rng, mass, radius_km, (0.08, 0.3))
    return [
        gravity.Likelihood([*slow, gravity.MassRadius(*fast, frequency_hz=spin)], **NUMERICS)
        for spin in (SPIN_HZ, 0)
    ]


def sample(likelihood, **options):
    return dp.sample_likelihood(
        lambda p: likelihood(matter(p)),
        START,
        bounds=BOUNDS,
        follow_valleys=False,
        acceptance=0.9,
        max_depth=6,
        **options,
    )


def for_each(function, batch):
    """A function of many draws, from one of an equation of state."""
    batched = jax.jit(jax.vmap(lambda x: function(matter({"ln_gamma": x}))))

    def call(draws):
        parts = np.resize(draws, (-(-len(draws) // batch), batch, len(NAMES)))
        return np.concatenate([batched(part) for part in parts])[: len(draws)]

    return call


def normalised(logs):
    shares = np.exp(logs - logs.max())
    return shares / shares.sum()


def report(name, radius, mass, shares):
    means = [shares @ x for x in (radius, mass)]
    errors = [np.sqrt(shares @ (x - mean) ** 2) for x, mean in zip((radius, mass), means, strict=True)]
    cells = (f"{mean:.3f} ± {error:.3f}" for mean, error in zip(means, errors, strict=True))
    print_row(name, *cells, round(1 / (shares**2).sum()))


def plot(truth, posteriors):
    _, ax = plt.subplots(layout="constrained")
    for label, (radius, _, shares) in posteriors.items():
        ax.hist(radius, 25, weights=shares, density=True, histtype="step", label=label)
    ax.axvline(truth, color="k", linestyle=":", label="the truth")
    ax.set(xlabel=r"radius at 1.4 $M_\odot$ (km)", ylabel="posterior density")
    ax.legend()
    ax.figure.savefig("output/gravity_eos_observations.png", dpi=110)


def compare(exact, frozen, ignoring, draws, checked):
    def observe(eos):
        family = frozen.family(eos)
        return jnp.stack([family.radius_km(1.4), family.max_mass, frozen(eos), ignoring(eos)])

    observed = for_each(observe, 128)
    truth, (radius, mass, sampled, static) = observed(TRUTH[None])[0], observed(draws).T
    # Draws that are first moved towards the other posterior keep more even weights.
    shift = np.eye(4)[1] * (normalised(static - sampled) @ draws - draws.mean(0))
    *moved, _, static = observed(draws + shift).T
    posteriors = {
        "with the spin": (radius, mass, normalised(0 * sampled)),
        "ignoring the spin": (*moved, normalised(static - sampled)),
    }
    print_header("Posterior", "Radius at 1.4 M☉, km", "Largest mass, M☉", "Worth in draws")
    print_row("the truth", f"{truth[0]:.3f}", f"{truth[1]:.3f}", "")
    for name, posterior in posteriors.items():
        report(name, *posterior)
    plot(truth[0], posteriors)

    few = np.linspace(0, radius.size - 1, checked).astype(int)
    report("with the spin, some draws", radius[few], mass[few], normalised(0 * few))
    shares = normalised(for_each(exact, 8)(draws[few]) - sampled[few])
    report("those with their own rotating stars", radius[few], mass[few], shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"chains": 32, "warmup": 100, "draws": 400, "checked": 32}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = vars(parser.parse_args())
    print_machine("blackjax")
    spun = gravity.Rotating()(matter({"ln_gamma": TRUTH}), 1.1e-3, frequency_hz=SPIN_HZ)
    checked, (exact, ignoring) = options.pop("checked"), likelihoods(float(spun.mass), float(spun.radius_km))

    began = time.perf_counter()
    frozen = exact.with_spin_of(matter(START))
    posterior = sample(frozen, **options)
    print_header(
        "Chains", "Warm-up steps", "Draws", "Time with the spin, fit and compilation, s", "Divergent draws"
    )
    print_row(
        options["chains"],
        options["warmup"],
        posterior.samples.shape[1],
        time.perf_counter() - began,
        posterior.divergent.sum(),
    )
    print_header("Γ", "Truth", "68 % interval", "R-hat", "Effective samples")
    intervals = np.exp(np.quantile(posterior.draws, [0.16, 0.84], axis=0)).T
    for x, true, (low, high), r_hat, ess in zip(
        NAMES, TRUTH, intervals, posterior.r_hat, posterior.ess, strict=True
    ):
        print_row(x, np.exp(true), f"{low:.2f} to {high:.2f}", f"{r_hat:.3f}", round(ess))
    Path("output").mkdir(exist_ok=True)
    np.save("output/gravity_eos_observations.npy", posterior.samples)
    compare(exact, frozen, ignoring, posterior.draws, checked)


if __name__ == "__main__":
    main()
