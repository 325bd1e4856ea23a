"""The command `star` with a spin."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from diffphys.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line, eos="polytrope:100,2": CliRunner().invoke(app, ["star", eos, *line.split()])


@pytest.mark.slow
def test_mass_shedding(run, tmp_path):
    result = run("--mass-shedding --points 3 --mass 1.69531893")
    assert result.exit_code == 0, result.output
    assert "Maximum mass: 1.8835" in result.output
    assert "equatorial radius 19.957" in result.output and "853.58" in result.output
    assert (tmp_path / "mass_radius.png").stat().st_size > 5000


@pytest.mark.slow
def test_a_frequency(run, tmp_path):
    result = run("--frequency 716 --points 3 --table stars.csv")
    assert result.exit_code == 0 and "Star of 1.4" not in result.output, result.output  # it would shed mass
    table = np.genfromtxt(tmp_path / "stars.csv", delimiter=",", names=True)
    assert_allclose(table["frequency_hz"], 3 * [716])
    assert (table["quadrupole"] < 0).all() and (table["isco_km"] >= table["radius_km"]).all()


@pytest.mark.slow
def test_a_table_that_ends_before_the_maximum(run):
    density = np.geomspace(1e-9, 1.28e-3, 80)
    np.savetxt("short", np.c_[100 * density**2, density + 100 * density**2], header="P [1/Msun2] e [1/Msun2]")
    result = run("--mass-shedding --points 2", "short")
    assert result.exit_code == 0 and "maximum is not known" in result.output, result.output
    assert "Star of 1.4 M☉" in result.output and "Maximum mass" not in result.output


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--frequency 100 --mass-shedding", "not both"),
        ("--frequency -1", "at least 0"),
        ("--frequency 716 --mass 0.9", "past mass shedding"),
    ],
)
def test_refusals(run, line, cause):
    result = run(line)
    assert result.exit_code == 1 and cause in result.output
