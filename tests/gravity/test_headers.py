"""Tables that name their columns and units, or whose reader does, and zipped ones."""

import json
import re
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import gravity
from diffphys.gravity import units

RHO = np.geomspace(1e-12, 3e-3, 40)
P = 100 * RHO**2
E = RHO + P
MEV, GRAM, DYN = units.MEV_PER_FM3, units.G_PER_CM3, units.DYN_PER_CM2
N, INDEX, OTHER = RHO / units.BARYON_PER_FM3, np.arange(40), np.full(40, 0.1)
NUCLEAR = N, E / MEV, P / MEV


def written(tmp_path, header, columns, separator=" "):
    rows = (separator.join(str(x) for x in row) for row in zip(*columns, strict=True))
    (path := tmp_path / "eos.dat").write_text("\n".join([header, *rows]), encoding="utf-8")
    return path


def assert_rows(eos):
    assert_allclose([eos.pressures, eos.energy_densities], [P, E], rtol=1e-7)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("Pressure [MeV/fm^3],Energy Density [MeV/fm^3]", (P / MEV, E / MEV)),
        ("# Pressure [MeV/fm^3],Energy Density [MeV/fm^3],Number Density [/fm^3]", (P / MEV, E / MEV, N)),
        ("# MeV/fm^3    MeV/fm^3\n# energy_density   pressure", (E / MEV, P / MEV)),
        ("n e P\n(fm^-3) (MeV fm^-3) (MeV fm^-3)", NUCLEAR),
        ("n[fm^-3] E[MeV/fm^3] P[MeV/fm^3]", NUCLEAR),
        ("# n (fm⁻³) ε (MeV/fm³) p (MeV fm⁻³)", NUCLEAR),
        (r"% $n_B$ [fm$^{-3}$]  $\epsilon$ [$\mathrm{MeV\,fm^{-3}}$]  $P$ [MeV/fm$^3$]", NUCLEAR),
        ("# baryon density (1/fm^3) energy density (MeV/fm^3) pressure (MeV/fm^3)", NUCLEAR),
        ("# n fm-3 eps MeV/fm3 P MeV/fm3", NUCLEAR),
        ("nb_fm3,energy_density_MeV_fm3,pressure_MeV_per_fm3", NUCLEAR),
        ('"rho (fm-3)";"E/V (MeV/fm3)";"P (MeV/fm3)"', NUCLEAR),
        ("# Columns: 1:n_B[fm^-3] 2:e[MeV/fm^3] 3:P[MeV/fm^3]", NUCLEAR),
        ("# 1: n [fm^-3] 2: e [MeV/fm^3] 3: P [MeV/fm^3]", NUCLEAR),
        ("# Column 1: n\n# Column 2: energy density e in MeV/fm3\n# Column 3: pressure (MeV/fm3)", NUCLEAR),
        ("# Model X, transition at 3e14 g/cm3\n# units: MeV/fm^3\n# n eps P", NUCLEAR),
        ("# n [fm^-3] Ye E [MeV] e [MeV/fm^3] P [MeV/fm^3]", (N, OTHER, OTHER, E / MEV, P / MEV)),
        ("P [MeV/fm3], e [MeV/fm3], cs2", (P / MEV, E / MEV, np.full(40, np.nan))),
        (",P [GeV/fm3],e [GeV/fm3]", (INDEX, P / MEV / 1e3, E / MEV / 1e3)),
        (
            "#\n40 <-- Number of lines\n# n_B [fm^{-3}] rho [g/cm^3] p [dyn/cm^2]\n#",
            (INDEX, N, E / GRAM, P / DYN),
        ),
        ("# rho [g/cm^3] P/c^2 [g/cm^3] epsilon/c^2 [g/cm^3]", (RHO / GRAM, P / GRAM, E / GRAM)),
        ("# n_B [1/fm^3] eps[g/cm^3] P[dyn/cm^2] log-enthalpy H [1]", (INDEX, N, E / GRAM, P / DYN, OTHER)),
        ("# e [MeV/fm3] P [MeV/fm3] speed of sound", (E / MEV, P / MEV, OTHER)),
        ("# rho (MeV/fm3) P (MeV/fm3)", (E / MEV, P / MEV)),
        ("# e [km^-2]\tP [km^-2]", (E * units.KM**2, P * units.KM**2)),
        ("# e [1/fm^4] P [fm^-4]", (E / MEV / 197.3269804, P / MEV / 197.3269804)),
        ("# e [MeV^4] P [MeV^4]", (E / MEV * 197.3269804**3, P / MEV * 197.3269804**3)),
        ("# e [kg/m3] P [Pa]", (1e3 * E / GRAM, P / DYN / 10)),
        ("# e [10^14 g/cm^3] P [1e33 erg/cm3]", (E / GRAM / 1e14, P / DYN / 1e33)),
        ("# log10(e) [g/cc] log10(P/(dyne/cm2))", (np.log10(E / GRAM), np.log10(P / DYN))),
        ("# P [dyn/cm2] P [MeV/fm3] e [MeV/fm3]", (P / DYN, P / MEV, E / MEV)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_header_gives_the_columns_and_units(header, columns, tmp_path):
    assert_rows(gravity.read_eos(written(tmp_path, header, columns, "," if "," in header[:30] else " ")))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("", (P / MEV, E / MEV)),
        ("", (E / GRAM, P / DYN)),
        ("", NUCLEAR),
        ("", (RHO / GRAM, P / GRAM, E / GRAM)),
        ("", (INDEX, N, E / GRAM, P / DYN)),
        ("e P", (E / units.PER_M2, P / units.PER_M2)),
        ("pressurec2,energy_densityc2,baryon_density", (P / GRAM, E / GRAM, RHO / GRAM)),
        ("rho [g/cm3] P [dyn/cm2]", (E / GRAM, P / DYN)),
        ("P [kbar] e [MeV/fm3]", (P / MEV, E / MEV)),
        ("P [MeV/fm3] e [MeV/fm3]", (P / DYN, E / GRAM)),
        ("", np.log10([1e39 * N, E / GRAM, P / DYN])),
        ("", np.log10([1e3 * E / GRAM, P / DYN / 10])),
        ("", (1e3 * E / GRAM, P / DYN / 10)),
    ],
    ids=range(13),
)
def test_a_file_without_units_is_refused_with_the_call_that_reads_it(header, columns, tmp_path):
    path = written(tmp_path, header, columns)
    with pytest.raises(dp.InputError, match="never guessed") as refusal:
        gravity.read_eos(path)
    pairs = re.findall(r'(\w+)=\((\d), "(\S+)"\)', str(refusal.value))
    assert_rows(gravity.read_eos(path, **{name: (int(place), unit) for name, place, unit in pairs}))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("n [fm-3] rho [g/cm3] P [dyn/cm2]", (N, RHO / GRAM, P / DYN)),
        ("n [fm-3] e [MeV/fm3] P [MeV/fm3]", (N, (E - RHO) / MEV, P / MEV)),
        ("rho [g/cm3] eps P [dyn/cm2]", (RHO / GRAM, P / RHO, P / DYN)),
        ("log e [g/cm3], log P [dyn/cm2]", (np.log(E / GRAM), np.log(P / DYN))),
        ("P [MeV/fm3] P [MeV/fm3] e [MeV/fm3]", (P / MEV / 2, P / MEV, E / MEV)),
    ],
    ids=["rest mass", "internal energy", "specific energy", "which logarithm", "two pressures"],
)
def test_a_doubtful_column_is_not_taken(header, columns, tmp_path):
    with pytest.raises(dp.InputError, match="never guessed"):
        gravity.read_eos(written(tmp_path, header, columns))


def test_the_caller_names_columns_and_units(tmp_path):
    path = written(tmp_path, "n Edens Ptot", NUCLEAR)
    for pressure, energy in [((2, "MeV/fm3"), (1, MEV)), (("Ptot", "mev fm^-3"), "MeV/fm3")]:
        assert_rows(gravity.read_eos(path, pressure=pressure, energy_density=energy))
    for pressure, cause in [
        ((3, "MeV/fm3"), "no column 3. They count from 0 to 2"),
        (("p", "MeV/fm3"), "no column 'p'.*'ptot'"),
        ((2, "MeV"), "unknown unit 'MeV'"),
        ((2, "1/fm3"), "unknown unit"),
        ((1, "MeV/fm3"), "both be column 1"),
        ((2, "dyn/cm2"), "units must be others"),
        (2, "a column and its unit"),
        (None, "units of the pressure\\."),
    ]:
        with pytest.raises(dp.InputError, match=cause):
            gravity.read_eos(path, pressure=pressure, energy_density=(1, "MeV/fm3"))
    path = written(tmp_path, "", (P / units.PER_M2 / 1e4, E / units.PER_M2 / 1e4))
    assert_rows(gravity.read_eos(path, pressure=(0, "1/cm2"), energy_density=(1, "1/cm2")))


def test_compose_in_an_archive(tmp_path):
    grid = "\n".join(map(str, [1, 40, *N]))
    rows = (f"1 {i + 1} 1 {P[i] / MEV / N[i]} 0 0 0 0 0 {E[i] / MEV / N[i] / 939.5 - 1} 0" for i in INDEX)
    thermo = "\n".join(["939.5 938.3 1", *rows])

    def zipped(members):
        with zipfile.ZipFile(tmp_path / "eos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in members.items():
                archive.writestr(name, text)
        return gravity.read_eos(tmp_path / "eos.zip")

    assert_rows(zipped({"eos.nb": grid, "eos.thermo": thermo, "eos.t": "1\n1\n0", "eos.pdf": "%PDF"}))
    assert_rows(zipped({"a/eos.nb": grid, "a/eos.thermo": thermo, "__MACOSX/a/._eos.nb": "\0"}))
    assert_rows(zipped({"eos.nb": "", "eos.thermo": "", "eos.nb.ns": grid, "eos.thermo.ns": thermo}))
    for members, cause in [
        ({"eos.nb": grid}, "holds no eos.thermo"),
        ({"a/eos.nb": grid, "b/eos.nb": grid}, "holds 2 tables"),
        ({"eos.nb": grid, "eos.thermo": thermo + "\n1 2"}, r"eos.zip.eos.thermo, line 42"),
        ({"eos.nb": grid, "eos.thermo": " " * 2**25}, r"eos.zip.eos.thermo is larger than the limit"),
    ]:
        with pytest.raises(dp.InputError, match=cause):
            zipped(members)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(acausal|no crust|dropped)")
def test_public_tables_give_their_published_stars(data):
    folder = data / "gravity" / "more"
    pressures = {"arizona_sly.dat": "g/cm3", "arizona_sqm1.dat": "g/cm3", "wex_AP4.txt": "erg/cm3"}
    for name, expected in json.loads((folder / "expected.json").read_text(encoding="utf-8")).items():
        given = (
            {"pressure": (1, pressures[name]), "energy_density": (2, "g/cm3")} if name in pressures else {}
        )
        if given:
            with pytest.raises(dp.InputError, match=r'pressure=\(1, "\S+"\), energy_density=\(2, "g/cm3"\)'):
                gravity.read_eos(folder / name)
        eos = gravity.read_eos(folder / name, **given)
        star = gravity.star_of_mass(eos, 1.4)
        found = gravity.heaviest_star(eos).mass, star.radius_km, star.tidal_deformability
        wanted = [expected[key] for key in ("max_mass", "radius_km_1_4", "lambda_1_4")]
        assert_allclose(found, wanted, rtol=1e-3, err_msg=name)
