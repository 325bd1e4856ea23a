"""Equations of state against their definitions, and tables as people save them."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_simpson

import diffphys as dp
from diffphys import gravity
from diffphys.gravity import units

DENSITIES = np.geomspace(1e-12, 2e-3, 12)
P = 100 * DENSITIES**2
E = DENSITIES + P
LAL = [f"{p / units.PER_M2:.12e}\t{e / units.PER_M2:.12e}" for p, e in zip(P, E, strict=True)]


def read(tmp_path, text):
    (tmp_path / "eos.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return gravity.read_eos(tmp_path / "eos.txt")


def assert_rows(eos, kept=slice(None)):
    assert_allclose([eos.pressures, eos.energy_densities], [P[kept], E[kept]], rtol=1e-11)


def test_units():
    sizes = [1 / units.KM, 1 / units.G_PER_CM3, 1 / units.DYN_PER_CM2, units.HZ]
    assert_allclose(sizes, [1.476625038, 6.175828479e17, 5.550557829e38, 4.925490948e-6], rtol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_piecewise_polytropes_have_their_indices_and_obey_the_first_law(seed):
    rng = np.random.default_rng(seed)
    log_p1, gamma1, gamma3 = rng.uniform(34.2, 34.7), rng.uniform(2.5, 4), rng.uniform(1, 4)
    gamma2 = [1.0, 0.3, 2.2, 4.0][seed]
    eos, x = gravity.PiecewisePolytrope(log_p1, gamma1, gamma2, gamma3), np.linspace(5, 15.5, 21001)
    density = 10**x * units.G_PER_CM3
    p, e = np.asarray(eos.pressure(density)), np.asarray(eos.energy_density(density))
    log_p = np.log10(p / units.DYN_PER_CM2)
    assert_allclose(log_p[[0, 19400]], [np.log10(6.11252036792443e12) + 5 * 1.58424999, log_p1], rtol=1e-12)
    slopes, at = np.diff(log_p) / np.diff(x), [10, 8000, 14000, 15200, 19390, 19410, 20010]
    assert_allclose(
        slopes[at], [1.58424999, 1.28732904, 0.62223344, 1.35692395, gamma1, gamma2, gamma3], 1e-8
    )
    assert slopes.min() > 0.29 and slopes.max() < 4.01  # no jump
    work = cumulative_simpson(p / density, x=x * np.log(10), initial=0)
    assert_allclose(e / density - e[0] / density[0], work, rtol=1e-6, atol=1e-12)
    assert_allclose(
        np.asarray(eos.sound_speed_sq(density))[at], (slopes * p[1:] / (e + p)[1:])[at], rtol=5e-3
    )


def test_a_table_interpolates_powers_exactly_and_is_not_extrapolated():
    # For P = e/3, e is the power 4/3 of the density.
    e = np.geomspace(1e-8, 1e-2, 12)
    with pytest.warns(UserWarning, match="no crust"):
        eos = gravity.TabulatedEOS(e / 3, e)
    lowest, highest = 4e-8 / 3, 4e-8 / 3 * 1e6**0.75
    density = np.geomspace(lowest, highest, 7)
    assert_allclose(eos.energy_density(density), 1e-8 * (density / lowest) ** (4 / 3), rtol=1e-12)
    assert_allclose(eos.sound_speed_sq(density), 1 / 3, rtol=1e-12)
    beyond = np.array([0.0, lowest, 0.99 * lowest, 1.01 * highest, -1.0, np.nan, np.inf])
    with pytest.raises(dp.InputError, match="outside the range"):
        eos.pressure(beyond)
    assert_allclose(jax.jit(lambda x: eos.pressure(x))(beyond), [0, 1e-8 / 3, *5 * [np.nan]])


def test_flawed_rows_are_named(tmp_path):
    lines = ["# a comment", *LAL]
    lines[5] = LAL[2].split()[0] + " " + LAL[4].split()[1]
    with pytest.warns(UserWarning, match=r"dropped row 5 \(line 6\)"):
        assert_rows(read(tmp_path, "\n".join(lines)), np.arange(12) != 4)
    with pytest.warns(UserWarning, match="acausal at row 12"):
        gravity.TabulatedEOS([*P[:-1], 1.0], E)


CLEAN = "\n".join(LAL)
SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
    "title": "Table 2\npressure, energy density\n" + CLEAN.replace("\t", ", "),
    "commas": CLEAN.replace("\t", ",").replace("\n", ",\n,,\n"),
    "decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "quoted": '"' + CLEAN.replace(".", ",").replace("\t", '","').replace("\n", '"\n"') + '"',
    "fortran": CLEAN.replace("e", "D").replace("\n", "  # a remark\n"),
    "falling": "\n".join(LAL[::-1]),
    "rns": "12\n"
    + "\n".join(
        f"{e / units.G_PER_CM3} {p / units.DYN_PER_CM2} 1 {rho / units.G_PER_CM3 / 1.66e-24}"
        for rho, e, p in zip(DENSITIES, E, P, strict=True)
    ),
    "nine columns": "\n".join(
        f"0 {rho / units.G_PER_CM3 / 1.66e15} {e / units.G_PER_CM3} {p / units.DYN_PER_CM2} 1 1 1 1 1"
        for rho, e, p in zip(DENSITIES, E, P, strict=True)
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(form, tmp_path):
    assert_rows(read(tmp_path, SAVED[form]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "\n1e-9", "line 13 has 1 numbers"),
        (CLEAN + "\n1e-9 #N/A", "line 13: '#N/A'"),
        ("nan 1e-30\n" + CLEAN, "line 1: 'nan'"),
        (SAVED["rns"].rpartition("\n")[0], "announces 12 rows, but has 11"),
        ("\n".join(" ".join(line.split()[::-1]) for line in LAL), "swapped"),
        ("1 100\n10 200\n100 600", "units"),
        ("1 100 1 1\n10 200 1 2\n100 600 1 3", "do not fit"),
        ("1 2 3\n4 5 6", "3 columns"),
        ("1 2\n" * 30000, "limit"),
    ],
    ids=range(11),
)
def test_an_unusable_table_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(dp.InputError, match=cause):
        read(tmp_path, text)


def test_compose(tmp_path):
    n = DENSITIES / units.MEV_PER_FM3 / 930
    rows = [
        f"0 {i + 1} 1 {P[i] / units.MEV_PER_FM3 / n[i]} 0 0 0 0 7 {E[i] / DENSITIES[i] * 930 / 939.5 - 1} 0"
        for i in range(12)
    ]
    (tmp_path / "eos.nb").write_text("\n".join(map(str, [1, 12, *n])))
    thermo = tmp_path / "eos.thermo"
    thermo.write_text("\n".join(["939.5 938.3 1", *rows]))
    assert_rows(gravity.read_eos(tmp_path))
    assert_rows(gravity.read_eos(thermo))
    for changed, cause in [(rows[:-1], "has 11 rows"), ([*rows, "1" + rows[0][1:]], "temperature")]:
        thermo.write_text("\n".join(["939.5 938.3 1", *changed]))
        with pytest.raises(dp.InputError, match=cause):
            gravity.read_eos(tmp_path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gravity.Polytrope(100, 1), "gamma must be above 1"),
        (lambda: gravity.Polytrope(-1, 2), "k must be above 0"),
        (lambda: gravity.PiecewisePolytrope(33.4, 1.5, 3, 3), "does not meet the crust"),
        (lambda: gravity.TabulatedEOS([1, 2], [1, 2, 3]), "one length"),
        (lambda: gravity.read_eos("no/such/file"), "Cannot read"),
        (lambda: gravity.TOV()("sly", 1e-3), "eos must be"),
        (lambda: gravity.TOV()(gravity.Polytrope([90, 100], 2), 1e-3), "vmap"),
        (lambda: gravity.TOV()(gravity.Polytrope(100, 2), 0), "central_density"),
        (lambda: gravity.Rotating()(gravity.Polytrope(100, 2), 1e-3), "Give one of"),
        (
            lambda: gravity.Rotating()(gravity.Polytrope(100, 2), 1e-3, 0.8, omega=0.01),
            "axis_ratio and omega",
        ),
        (lambda: gravity.Rotating()(gravity.Polytrope(100, 2), 1e-3, 1.2), "at most 1"),
        (lambda: gravity.Rotating()(gravity.Polytrope(100, 2), 1e-3, 0.8, 0), "j_law"),
        (lambda: gravity.Rotating()(gravity.Polytrope(100, 2), 1e-3, [0.8, 0.9]), "vmap"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
