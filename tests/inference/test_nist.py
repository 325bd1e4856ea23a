"""Four of the problems that NIST's Statistical Reference Datasets rate as hard, from both of their starts."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp

# The model; x and y; the two starts; the certified values and standard deviations.
PROBLEMS = {
    "MGH09": (
        lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
        "4 2 1 0.5 0.25 0.167 0.125 0.1 0.0833 0.0714 0.0625",
        "0.1957 0.1947 0.1735 0.16 0.0844 0.0627 0.0456 0.0342 0.0323 0.0235 0.0246",
        "25 39 41.5 39",
        "0.25 0.39 0.415 0.39",
        "0.19280693458 0.19128232873 0.12305650693 0.13606233068",
        "0.011435312227 0.19633220911 0.080842031232 0.090025542308",
    ),
    "MGH10": (
        lambda b, x: b[0] * jnp.exp(b[1] / (x + b[2])),
        "50 55 60 65 70 75 80 85 90 95 100 105 110 115 120 125",
        "34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872",
        "2 400000 25000",
        "0.02 4000 250",
        "0.005609636471 6181.3463463 345.22363462",
        "0.00015687892471 23.309021107 0.78486103508",
    ),
    "BoxBOD": (
        lambda b, x: b[0] * (1 - jnp.exp(-b[1] * x)),
        "1 2 3 5 7 10",
        "109 149 149 191 213 224",
        "1 1",
        "100 0.75",
        "213.80940889 0.54723748542",
        "12.354515176 0.10455993237",
    ),
    "Rat43": (
        lambda b, x: b[0] / (1 + jnp.exp(b[1] - b[2] * x)) ** (1 / b[3]),
        "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15",
        "16.08 33.83 65.8 97.2 191.55 326.2 386.87 520.53 590.03 651.92 724.93 699.56 689.96 637.56 717.41",
        "100 10 1 1",
        "700 5 0.75 1.3",
        "699.6415127 5.2771253025 0.75962938329 1.2792483859",
        "16.302297817 2.0828735829 0.19566123451 0.68761936385",
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_certified_values(name):
    model, *rows = PROBLEMS[name]
    x, y, *starts, values, errors = (np.array(row.split(), float) for row in rows)
    for start in starts:
        fit = dp.fit(lambda b: model(b, x), start, y).check()
        assert_allclose([fit.params, fit.errors], [values, errors], rtol=1e-6)
