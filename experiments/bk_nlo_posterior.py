"""The posterior of the full NLO equation with NLO impact factors on HERA I, by NUTS through the solver.

python experiments/bk_nlo_posterior.py hera_combined_sigmar.txt [--chains 16 --warmup 60 --draws 300]

The defaults are for a GPU. It writes output/bk_nlo_posterior.nc and .png. The evolution starts at x0 = 1, the
quarks are massless, and the prior is flat in the logarithms within wide bounds. The chains use a coarse
grid. What that costs is measured afterwards, as the change of χ² at some draws with the default solver.
No outside result exists for this fit: only the right-hand side and the impact factors have outside checks.
"""

import argparse
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from bk_nlo_fits import FAR, NAMES, predictor, read

import diffphys as dp
from diffphys import bk

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from measure import print_header, print_machine, print_row  # noqa: E402

COARSE = bk.Solver(1e-4, 100.0, points_per_octave=4, dy=0.2)
BOUNDS = {"qs0_sq": (0.02, 0.5), "c_sq": (1.0, 100.0), "gamma": (0.8, 2.2), "sigma0_half": (3.0, 40.0)}
COMPARED = 16  # draws


def in_logarithms(data, solver):
    predict = predictor(data, "NLO", x0=1.0, solver=solver)
    return lambda logs: predict({name: jnp.exp(logs[f"ln_{name}"]) for name in NAMES})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    for name, default in {"chains": 16, "warmup": 60, "draws": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, began = vars(parser.parse_args()), time.perf_counter()
    data = read(options.pop("table"))
    start, bounds = ({f"ln_{name}": np.log(each[name]) for name in NAMES} for each in (FAR, BOUNDS))
    bounds = {name: tuple(ends) for name, ends in bounds.items()}
    posterior = dp.sample(
        in_logarithms(data, COARSE), start, data.sigma_r, data.error, bounds=bounds, **options
    )
    elapsed = time.perf_counter() - began
    print(posterior)
    print_machine("blackjax")
    print_header(
        "Chains", "Warm-up steps", "Draws", "Time with the fit and compilation, s", "Divergent draws"
    )
    print_row(
        options["chains"], options["warmup"], posterior.samples.shape[1], elapsed, posterior.divergent.sum()
    )
    print_header("Parameter", "68 % interval", "95 % interval", "R-hat", "Effective samples")
    for name, r_hat, ess in zip(posterior.names, posterior.r_hat, posterior.ess, strict=True):
        intervals = ("{:.3g} to {:.3g}".format(*np.exp(posterior.interval(name, p))) for p in (0.6827, 0.95))
        print_row(f"`{name.removeprefix('ln_')}`", *intervals, f"{r_hat:.3f}", f"{ess:.0f}")
    Path("output").mkdir(exist_ok=True)
    dp.save("output/bk_nlo_posterior.nc", posterior)
    posterior.plot().figure.savefig("output/bk_nlo_posterior.png", dpi=110)

    rows = np.linspace(0, len(posterior.draws) - 1, COMPARED).astype(int)
    draws = {name: np.ravel(posterior[name])[rows] for name in posterior.names}
    coarse, default = (
        np.sum(((jax.vmap(in_logarithms(data, solver))(draws) - data.sigma_r) / data.error) ** 2, axis=1)
        for solver in (COARSE, bk.Solver())
    )
    print_header("Least χ²", f"Largest change of χ² with the default solver, in {COMPARED} draws")
    print_row(f"{posterior.chi2:.1f}", float(np.abs(default - coarse).max()))
    posterior.check()


if __name__ == "__main__":
    main()
