import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from diffphys import bk
from diffphys.cli import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "few.txt").write_text("2 1e-4 0.2 0.8 0.02\n10 1e-3 0.1 0.9 0.02\n")
    return lambda line, *paths: CliRunner().invoke(app, ["bk-fit", *line.split(), *map(str, paths)])


def printed(label, result):
    assert result.exit_code == 0, result.output
    return [
        float(word) for word in re.search(rf"^{label} +([-+\de. ]+)", result.output, re.MULTILINE)[1].split()
    ]


def test_options_reach_the_model_and_the_outputs_are_written(run, tmp_path):
    kernel = bk.RunningCoupling(7.0, "smallest", "smooth", resummed=True)
    dipole = bk.Solver(points_per_octave=4)(kernel, bk.MV(0.1, 1.1), 10.0, x0=0.02)
    points = bk.Data([1e-6, 1e-5, 1e-4, 1e-3, 0.005, 0.015], [0.1, 1, 2, 5, 10, 20], 0.3)
    sigma = np.asarray(bk.reduced_cross_section(dipole, points, 20.0, charm_mass=1.3))
    np.savetxt("made.txt", np.column_stack([points.q_sq, points.x, points.y, sigma, 0.01 * sigma]))
    result = run(
        "made.txt --model mv --fix qs0_sq --fix c_sq --set gamma=1.1 --set charm_mass=1.3 --x-max 0.02 "
        "--prescription smallest --freezing smooth --resummed --table out.dat"
    )
    assert_allclose(printed("sigma0_half", result), [20, 0.2 / np.sqrt(6)], rtol=1e-3)
    assert printed("chi2 =", result)[0] < 1e-12
    assert (tmp_path / "bk_fit.png").read_bytes().startswith(b"\x89PNG")
    table = bk.read_dipole("out.dat")
    assert table.x0 == 0.02
    assert_allclose(table.values[50, 300], dipole(table.r[300], 5.0), rtol=1e-7)


@pytest.mark.slow
def test_files_of_several_kinds_are_fitted_together(run):
    dipole = bk.Solver()(bk.RunningCoupling(7.0), bk.MV(0.1), 4.0, x0=0.1)
    x, q_sq = np.array([2e-3, 4e-3]), np.array([20.0, 40.0])
    for name, flavour, part in (("FL", "all", 1), ("F2bb", "beauty", 0)):
        value = bk.structure_functions(dipole, x, q_sq, 20.0, beauty_mass=4.5, flavour=flavour, shift_x=True)[
            part
        ]
        np.savetxt(
            name, np.column_stack([q_sq, x, value, value / 100]), header=f"Q2 x {name} error", comments=""
        )
    line = "FL F2bb --model mv --fix qs0_sq --fix c_sq --x0 0.1 --shift-x --covariance"
    assert "--set beauty_mass=" in run(line).output
    assert_allclose(printed("sigma0_half", run(f"{line} --set beauty_mass=4.5")), [20, 0.1], rtol=1e-3)


@pytest.mark.slow
def test_the_order_reaches_the_evolution_and_the_impact_factors(run):
    kernel = bk.KinematicalConstraint(bk.RunningCoupling(7.0, "parent", "smooth"), y0=-np.log(0.02))
    dipole = bk.Solver(1e-4, points_per_octave=3)(kernel, bk.MV(0.1), 4.0)
    points = bk.Data([1e-3, 2e-3, 0.005, 0.01], [1, 2, 10, 20], 0.3)
    sigma = np.asarray(bk.reduced_cross_section(dipole, points, 9.0, nlo=kernel))
    np.savetxt("made.txt", np.column_stack([points.q_sq, points.x, points.y, sigma, 0.01 * sigma]))
    result = run(
        "made.txt --order nlo --x0 0.02 --fix qs0_sq --fix c_sq --fix gamma "
        "--r-min 1e-4 --points-per-octave 3"
    )
    assert_allclose(printed("sigma0_half", result), [9, 0.09 / 2], rtol=1e-3)
    assert "KCBK from x0 = 0.02" in result.output


@pytest.mark.slow
def test_hera_from_a_far_start(run, data):
    far = "--set qs0_sq=0.2 --set c_sq=2 --set sigma0_half=10"
    assert_allclose(printed("chi2 =", run(far, data / "bk" / "d09-158.nce+p.txt")), 311.1, atol=0.1)


@pytest.mark.slow
def test_a_fit_that_does_not_converge_fails_and_writes_no_table(run, tmp_path):
    result = run("few.txt --model mv --fix c_sq --max-steps 1 --table out.dat")
    assert result.exit_code == 1 and "raise --max-steps" in result.output
    assert not (tmp_path / "out.dat").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.txt", "missing.txt"),
        ("few.txt", "2 points cannot determine 4"),
        ("few.txt --set qs=1", "--set knows"),
        ("few.txt --set ec", "NAME=NUMBER"),
        ("few.txt --vary charm_mass", "once it is --set"),
        ("few.txt --q-sq 100 200", "No point is left"),
        ("few.txt --x-max 0", "--x-max"),
        ("few.txt --x0 0.001", "--x0 must be between"),
        ("few.txt --set k_sub=0.65", "needs --resummed"),
        ("few.txt --equation nlo --resummed", "its own coupling"),
        ("few.txt --plot fit.txt", ".png"),
        ("few.txt --table few.txt", "is the input file"),
    ],
)
def test_mistakes_are_one_line(run, line, cause):
    result = run(line)
    assert result.exit_code == 1 and result.output.startswith("error: ") and cause in result.output
