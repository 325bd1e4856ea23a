"""Hard integrals of one variable with known values, many of them from QUADPACK (Piessens et al. 1983).

Each is a function of x, its limits, and its value, which is NaN if it diverges.
"""

import numpy as np
from scipy import special

PI, INF, GAMMA = np.pi, np.inf, np.euler_gamma


def distance_power(c, a):
    return lambda x: abs(x - c) ** a, 0, 1, (c ** (a + 1) + (1 - c) ** (a + 1)) / (a + 1)


def distance_log(c):
    return lambda x: np.log(abs(x - c)), 0, 1, c * np.log(c) + (1 - c) * np.log(1 - c) - 1


def beta_log(a, b):
    """The derivative of the beta function in b."""
    value = special.beta(a, b) * (special.digamma(b) - special.digamma(a + b))
    return lambda x: x ** (a - 1) * (1 - x) ** (b - 1) * np.log(1 - x), 0, 1, value


def lower_gamma(a, x):
    return special.gammainc(a, x) * special.gamma(a)


ENDS = {
    **{
        f"x^{a}": (lambda x, a=a: x**a, 0, 1, 1 / (1 + a))
        for a in (-0.999, -0.99, -0.9, -0.7, -0.5, 0.1, 1.3)
    },
    **{f"(1-x)^{a}": (lambda x, a=a: (1 - x) ** a, 0, 1, 1 / (1 + a)) for a in (-0.99, -0.9, -0.3, 0.2)},
    "(x-2)^-0.9 exp(2-x)": (lambda x: (x - 2) ** -0.9 * np.exp(2 - x), 2, 5, lower_gamma(0.1, 3)),
    "(x-1000)^-0.9": (lambda x: (x - 1000) ** -0.9, 1000, 1001, 10),
    "(-x)^-0.9, reversed": (lambda x: (-x) ** -0.9, 0, -1, -10),
    "x^-0.9 (1-x)^-0.8": (lambda x: x**-0.9 * (1 - x) ** -0.8, 0, 1, special.beta(0.1, 0.2)),
    "x^-0.9 + x^-0.8": (lambda x: x**-0.9 + x**-0.8, 0, 1, 15),
    "(1-x)^-0.9 + (1-x)^-0.5": (lambda x: (1 - x) ** -0.9 + (1 - x) ** -0.5, 0, 1, 12),
    "(1-x²)^-0.9": (lambda x: (1 - x * x) ** -0.9, -1, 1, special.beta(0.5, 0.1)),
    "(1-x⁴)^-0.5": (lambda x: (1 - x**4) ** -0.5, 0, 1, special.beta(0.25, 0.5) / 4),
    "sin(x)^-0.9": (lambda x: np.sin(x) ** -0.9, 0, PI, special.beta(0.05, 0.5)),
    "tan(x)^0.8": (lambda x: np.tan(x) ** 0.8, 0, PI / 2, PI / 2 / np.cos(0.4 * PI)),
    "(e^x-1)^-0.9 e^x": (lambda x: (np.exp(x) - 1) ** -0.9 * np.exp(x), 0, 1, 10 * (np.e - 1) ** 0.1),
    "(1-cos x)^-0.75 sin x": (lambda x: (1 - np.cos(x)) ** -0.75 * np.sin(x), 0, PI / 2, 4),
    "x^-0.5 cos(50x)": (
        lambda x: x**-0.5 * np.cos(50 * x),
        0,
        1,
        np.sqrt(PI / 25) * special.fresnel(np.sqrt(100 / PI))[1],
    ),
    "x^-0.9 and a peak": (
        lambda x: x**-0.9 + np.exp(-(((x - 0.37) / 1e-3) ** 2)),
        0,
        1,
        10 + 1e-3 * PI**0.5,
    ),
    "x^-0.9 - 9.99": (lambda x: x**-0.9 - 9.99, 0, 1, 0.01),
    "(x+1e-10)^-0.9": (lambda x: (x + 1e-10) ** -0.9, 0, 1, 9 + 1e-10),
    "(x+1e-30)^-0.9": (lambda x: (x + 1e-30) ** -0.9, 0, 1, 9.99),
    "(1-x+1e-10)^-0.9": (lambda x: (1 - x + 1e-10) ** -0.9, 0, 1, 9 + 1e-10),
    "(1-x+1e-12)^-0.9": (lambda x: (1 - x + 1e-12) ** -0.9, 0, 1, 10 - 10**-0.2),
    "x^-0.9 from 1e-20": (lambda x: x**-0.9, 1e-20, 1, 9.9),
}
LOGARITHMS = {
    **{
        f"x^{a} log x": (lambda x, a=a: x**a * np.log(x), 0, 1, -1 / (1 + a) ** 2)
        for a in (-0.95, -0.9, -0.5, 0, 0.5, 2.6)
    },
    "x^-0.9 log² x": (lambda x: x**-0.9 * np.log(x) ** 2, 0, 1, 2000),
    "log(1-x)": beta_log(1, 1),
    "(1-x)^-0.5 log(1-x)": beta_log(1, 0.5),
    "(1-x)^-0.9 log(1-x)": beta_log(1, 0.1),
    "x^-0.5 (1-x)^-0.8 log(1-x)": beta_log(0.5, 0.2),
    "log x log(1-x)": (lambda x: np.log(x) * np.log(1 - x), 0, 1, 2 - PI**2 / 6),
    "log x/(1-x)": (lambda x: np.log(x) / (1 - x), 0, 1, -(PI**2) / 6),
    "log sin x": (lambda x: np.log(np.sin(x)), 0, PI, -PI * np.log(2)),
    "log(1-cos x)": (lambda x: np.log(1 - np.cos(x)), 0, PI, -PI * np.log(2)),
    "log(-log x)": (lambda x: np.log(-np.log(x)), 0, 1, -GAMMA),
    "(-log x)^-0.9": (lambda x: (-np.log(x)) ** -0.9, 0, 1, special.gamma(0.1)),
    "log x sin(10πx)": (
        lambda x: np.log(x) * np.sin(10 * PI * x),
        0,
        1,
        -(GAMMA + np.log(10 * PI) - special.sici(10 * PI)[1]) / (10 * PI),
    ),
    "x^-0.5 cos(log x)": (lambda x: x**-0.5 * np.cos(np.log(x)), 0, 1, 0.4),
    "1/(x log² x)": (lambda x: 1 / (x * np.log(x) ** 2), 0, 0.5, 1 / np.log(2)),
}
INTERIOR = {
    **{f"|x-1/3|^{a}": distance_power(1 / 3, a) for a in (-0.8, -0.5, 0.5, 1)},
    **{f"|x-π/4|^{a}": distance_power(PI / 4, a) for a in (-0.8, -0.5, 0.1, 1, 2.1)},
    "|x-1/2|^-0.9": distance_power(0.5, -0.9),
    "|x-0.001|": distance_power(0.001, 1),
    "|x-0.499|": distance_power(0.499, 1),
    "|x|^-0.5": (lambda x: abs(x) ** -0.5, -1, 2, 2 + 8**0.5),
    "log|x-0.3|": distance_log(0.3),
    "log|x-1/2|": distance_log(0.5),
    "x³ log|(x²-1)(x²-2)|": (
        lambda x: x**3 * np.log(abs((x * x - 1) * (x * x - 2))),
        0,
        3,
        61 * np.log(2) + 77 / 4 * np.log(7) - 27,
    ),
    "a jump": (lambda x: np.exp(x) * (x < 0.3), 0, 1, np.expm1(0.3)),
    "floor(e^x)": (lambda x: np.floor(np.exp(x)), 0, 2, 14 - np.log(5040)),
    "|sin 10x|": (lambda x: abs(np.sin(10 * x)), 0, PI, 2),
    "|x-0.3| x^-0.9": (
        lambda x: abs(x - 0.3) * x**-0.9,
        0,
        1,
        1 / 1.1 - 3 + 2 * 0.3**1.1 * (10 - 1 / 1.1),
    ),
    "exp(-|x-1|)": (lambda x: np.exp(-abs(x - 1)), -INF, INF, 2),
}
TAILS = {
    **{f"x^{a}": (lambda x, a=a: x**a, 1, INF, -1 / (1 + a)) for a in (-1.001, -1.01, -1.1, -1.3)},
    "(-x)^-1.1": (lambda x: (-x) ** -1.1, -INF, -1e6, 10**0.4),
    "x^-1.1 log x": (lambda x: x**-1.1 * np.log(x), 1, INF, 100),
    "(1+x²)^-0.55": (lambda x: (1 + x * x) ** -0.55, -INF, INF, special.beta(0.5, 0.05)),
    "x^-0.9/(1+x)": (lambda x: x**-0.9 / (1 + x), 0, INF, PI / np.sin(0.1 * PI)),
    "x^0.9/(1+10x)²": (lambda x: x**0.9 / (1 + 10 * x) ** 2, 0, INF, 10**-1.9 * special.beta(1.9, 0.1)),
    "x^10/(1+x)^11.1": (lambda x: x**10 / (1 + x) ** 11.1, 0, INF, special.beta(11, 0.1)),
    "log x/(1+100x²)": (lambda x: np.log(x) / (1 + 100 * x * x), 0, INF, -PI * np.log(10) / 20),
    "x^-0.9 exp(-x)": (lambda x: x**-0.9 * np.exp(-x), 0, INF, special.gamma(0.1)),
    "x^-0.9 exp(-1e12 x)": (lambda x: x**-0.9 * np.exp(-1e12 * x), 0, INF, special.gamma(0.1) * 10**-1.2),
    "x^-1.1 exp(-x/1e20)": (lambda x: x**-1.1 * np.exp(-x / 1e20), 1, INF, 10 + special.gamma(-0.1) / 100),
    "exp(-x) log x": (lambda x: np.exp(-x) * np.log(x), 0, INF, -GAMMA),
    "x^0.1/(e^x-1)": (lambda x: x**0.1 / (np.exp(x) - 1), 0, INF, special.gamma(1.1) * special.zeta(1.1)),
    "(x-1)^-0.9/x": (lambda x: (x - 1) ** -0.9 / x, 1, INF, PI / np.sin(0.1 * PI)),
}
DIVERGENT = {
    name: (*case, np.nan)
    for name, case in {
        "1/x": (lambda x: 1 / x, 0, 1),
        "x^-1.1": (lambda x: x**-1.1, 0, 1),
        "x^-1.001": (lambda x: x**-1.001, 0, 1),
        "x^-2": (lambda x: x**-2.0, 0, 1),
        "1/(1-x)": (lambda x: 1 / (1 - x), 0, 1),
        "(1-x)^-1.01": (lambda x: (1 - x) ** -1.01, 0, 1),
        "(1-x)^-1.1 log(1-x)": (lambda x: (1 - x) ** -1.1 * np.log(1 - x), 0, 1),
        "1/(1-x) + (1-x)^-0.9": (lambda x: 1 / (1 - x) + (1 - x) ** -0.9, 0, 1),
        "1/(1-x²)": (lambda x: 1 / (1 - x * x), 0, 1),
        "tan x": (lambda x: np.tan(x), 0, PI / 2),
        "1/(x log x)": (lambda x: 1 / (x * np.log(x)), 0, 0.5),
        "(1-cos x)/x^3.1": (lambda x: (1 - np.cos(x)) / x**3.1, 0, 1),
        "cos(log x)/x": (lambda x: np.cos(np.log(x)) / x, 0, 1),
        "1/|x-0.3|": (lambda x: 1 / abs(x - 0.3), 0, 1),
        "1/(x-0.3)": (lambda x: 1 / (x - 0.3), 0, 1),
        "a tail of 1/x": (lambda x: 1 / x, 1, INF),
        "a tail of x^-0.9": (lambda x: x**-0.9, 1, INF),
        "a tail of x/(1+x²)": (lambda x: x / (1 + x * x), -INF, INF),
        "a tail of x^10/(1+x^11)": (lambda x: x**10 / (1 + x**11), 0, INF),
        "a tail of sin x": (lambda x: np.sin(x), 0, INF),
    }.items()
}
KINDS = {
    "powers at the ends": ENDS,
    "logarithms": LOGARITHMS,
    "kinks, jumps and interior singularities": INTERIOR,
    "infinite ranges": TAILS,
    "divergent": DIVERGENT,
}
