import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from diffphys.cli import app
from diffphys.gravity import units


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, ["star", *line.split()])


@pytest.mark.slow
def test_table_and_plot(run, tmp_path):
    result = run("SLy --table stars.csv")
    assert result.exit_code == 0, result.output
    assert "Maximum mass: 2.04841 M☉" in result.output
    assert "Star of 1.4 M☉, radius 11.7061 km, tidal deformability 295.631" in result.output
    table = np.genfromtxt(tmp_path / "stars.csv", delimiter=",", names=True)
    assert_allclose(table["mass"][[0, -1]], [0.20484113, 2.0484113], rtol=1e-7)
    inertia = 31.457387 * 1.98841e33 * 1.476625e5**2
    assert_allclose(np.interp(1.4, table["mass"], table["inertia_g_cm2"]), inertia, rtol=1e-3)
    assert (tmp_path / "mass_radius.png").stat().st_size > 5000


@pytest.mark.slow
def test_a_table_that_ends_too_soon(run, tmp_path):
    density = np.geomspace(1e-10, 1.28e-3, 400)
    np.savetxt(
        tmp_path / "short.dat", np.array([100 * density**2, density + 100 * density**2]).T / units.PER_M2
    )
    result = run("short.dat --points 3 --mass 1")
    assert "its maximum is not known" in result.output and "Star of 1 M☉" in result.output
    assert_allclose(float(re.findall(r"e\+14 +(\S+)", result.output)[-1]), 1.40016, rtol=1e-4)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(("option", "warns"), [("", True), ("--crust none", False)])
def test_a_table_without_a_crust_is_warned_of(run, tmp_path, option, warns):
    e = np.geomspace(1e-4, 4e-3, 30)
    np.savetxt(tmp_path / "core.dat", np.c_[100 * e**2, e] / units.PER_M2)
    output = run(f"core.dat --mass -1 {option}").output  # the mass ends the command before any solve
    assert "mass must be above 0" in output and ("warning: core.dat has no crust" in output) == warns


def test_a_table_without_units_is_read_with_the_options_that_its_refusal_names(run, tmp_path):
    e = np.geomspace(1e-6, 1500, 40)
    np.savetxt(tmp_path / "bare.dat", np.c_[e, 3e-4 * e**2])
    options = "--pressure 1,MeV/fm3 --energy-density 0,MeV/fm3"
    assert options in " ".join(run("bare.dat").output.split())
    assert "mass must be above 0" in run(f"bare.dat {options} --mass -1").output  # so the table was read


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.dat", "There is no file missing.dat"),
        ("polytrope:100", "takes 2 numbers"),
        ("polytrope:100,1", "gamma must be above 1"),
        ("piecewise:34.384,3.005,2.988,2.851 --mass 2.1", "above the maximum, 2.048"),
        ("sly --crust none", "--crust is for a table"),
        ("sly --pressure 1,Pa", "are for a table"),
        ("spectral:1,0.1", "takes 4 numbers"),
        ("selfbound:-240,1", "surface_energy_density must be above 0"),
        ("sly --plot stars.txt", "--plot must end in"),
        ("table.dat --table table.dat", "is the input file"),
    ],
)
def test_errors_name_their_cause(run, line, cause):
    result = run(line)
    assert result.exit_code == 1 and cause in result.output
