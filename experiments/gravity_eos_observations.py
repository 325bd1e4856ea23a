"""The posterior of a spectral equation of state, from simulated samples like those that observers publish.

python experiments/gravity_eos_observations.py    (for a GPU; writes a plot and the draws into output/)

With `--chains 2 --warmup 20 --draws 8` it only shows that it runs.

Three radii, a merger and a heavy pulsar are of today's precision. A fourth radius, of a pulsar at 716 Hz, is
better than any so far. All samples are centred on the truth, so that a bias shows. The chains use the
first guess's response to spin, which `gravity_spin_bias.py` checks.
"""

import argparse
import time
from pathlib import Path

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


def likelihoods():
    """With the spin of the fast pulsar, and without it."""
    true = matter({"ln_gamma": TRUTH})
    family = gravity.stable_branches(true, causal=True, **NUMERICS)
    spun = gravity.Rotating()(true, 1.1e-3, frequency_hz=SPIN_HZ)
    rng, stars = np.random.default_rng(0), [(1.4, 0.13, 1.0), (1.42, 0.04, 0.8), (2.07, 0.07, 1.1)]
    slow = [gravity.MassRadius(*blob(rng, m, float(family.radius_km(m)), sigmas)) for m, *sigmas in stars]
    slow += [merger(rng, family), gravity.HeavyPulsar(2.01, 0.04)]
    fast = blob(rng, float(spun.mass), float(spun.radius_km), (0.08, 0.3))
    return [
        gravity.Likelihood([*slow, gravity.MassRadius(*fast, frequency_hz=spin)], **NUMERICS)
        for spin in (SPIN_HZ, 0)
    ]


def print_stars(likelihood, draws):
    def stars(x):
        family = likelihood.family(matter({"ln_gamma": x}))
        return float(family.radius_km(1.4)), float(family.max_mass)

    found = np.array([stars(x) for x in np.random.default_rng(0).permutation(draws)[:1000]])
    print_header("Stars", "Radius at 1.4 M☉, km", "Largest mass, M☉")
    print_row("the truth", *(f"{x:.2f}" for x in stars(TRUTH)))
    print_row(f"of {len(found)} draws", *(f"{x.mean():.2f} ± {x.std():.2f}" for x in found.T))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"chains": 32, "warmup": 200, "draws": 500, "key": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--seconds", type=float, default=270, help="after which the draws are cut short")
    options = vars(parser.parse_args())
    print_machine("blackjax")

    began = time.perf_counter()
    frozen = likelihoods()[0].with_spin_of(matter(START))
    prepared = time.perf_counter() - began
    posterior = dp.sample_likelihood(
        lambda p: frozen(matter(p)),
        START,
        bounds=BOUNDS,
        follow_valleys=False,
        acceptance=0.9,
        max_depth=4,
        max_seconds=max(options.pop("seconds") - prepared, 1),
        progress=True,
        **options,
    )
    counts = options["chains"], options["warmup"], posterior.samples.shape[1], posterior.divergent.sum()
    print_header("Chains", "Warm-up steps", "Draws", "Divergent", "Simulation, s", "All, with compilation, s")
    print_row(*counts, prepared, time.perf_counter() - began)
    print_header("Γ", "Truth", "68 % interval", "R-hat", "Effective samples", "In the tails")
    intervals = np.exp(np.quantile(posterior.draws, [0.16, 0.84], axis=0)).T
    for x, true, (low, high), r_hat, *effective in zip(
        NAMES, TRUTH, intervals, posterior.r_hat, posterior.ess, posterior.ess_tail, strict=True
    ):
        print_row(
            x, np.exp(true), f"{low:.2f} to {high:.2f}", f"{r_hat:.4f}", *(f"{n:.0f}" for n in effective)
        )
    Path("output").mkdir(exist_ok=True)
    np.save("output/gravity_eos_observations.npy", posterior.samples)
    print_stars(frozen, posterior.draws)
    posterior.plot().figure.savefig("output/gravity_eos_observations.png", dpi=110)


if __name__ == "__main__":
    main()
