"""The profile of ec in the MVe model, and from it the posterior without any sampling.

python experiments/bk_profile.py d09-158.nce+p.txt

The other parameters are integrated out by Laplace's method, as a check on `bk_posterior.py`. The prior is the
same: flat in the logarithms, with 1 < ec < 100. Below ec = 4 there is no mass to speak of.
"""

import sys

import numpy as np
from bk_posterior import problem
from scipy.interpolate import CubicSpline

import diffphys as dp

predict, start, data = problem(sys.argv[1])
fit = dp.fit(predict, start, data.sigma_r, data.error).check()
profile = fit.profile("ln_ec", values=np.log([*np.geomspace(4, 100, 15), 1e3, 1e4, 1e5, 1e6])).check()
for value, rise in zip(profile.values, profile.rise, strict=True):
    print(f"ec = {np.exp(value):<9.4g} χ² = {profile.minimum + rise:.2f}")
logs = np.linspace(*np.log([4, 100]), 20001)
density = np.exp(CubicSpline(profile.values[:15], (profile.log_volume - profile.rise / 2)[:15])(logs))
for sigmas, probability in ((1, 0.6827), (1.96, 0.95)):
    ends = np.quantile(
        logs, [(1 - probability) / 2, (1 + probability) / 2], weights=density, method="inverted_cdf"
    )
    posterior, profiled = np.exp([ends, profile.interval(sigmas)]).round(2)
    print(f"{probability:.0%}: ec in {posterior}, and by the profile in {profiled}")
