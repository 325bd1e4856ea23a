import csv
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from diffphys import tracking
from diffphys.cli import app


@pytest.fixture
def run(fodo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tracking.write_madx(fodo, "fodo.madx")
    return lambda line: CliRunner().invoke(app, line.split())


def numbers(label, result):
    assert result.exit_code == 0, result.output
    return [
        float(word) for word in re.search(rf"^ +{label} +([-\d. ]+)$", result.output, re.MULTILINE)[1].split()
    ]


@pytest.mark.slow
def test_demo(run, tmp_path):
    result = run("demo")
    assert numbers("tune", result) == [17.18, 8.27] and numbers("chromaticity", result) == [2, 2]
    for name in ("optics", "aperture"):
        assert (tmp_path / "output" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_match_writes_a_ring_that_twiss_finds_on_target(run, tmp_path):
    matched = run(
        "match fodo.madx --model matrix --tune 2.3 1.9 --vary qf->k1 --vary QD->K1 --output new.madx"
    )
    assert matched.exit_code == 0, matched.output
    assert numbers("tune", run("twiss new.madx --model matrix --table t.csv --plot t.svg")) == [2.3, 1.9]
    with open("t.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows[1]["name"] == "qf" and np.isclose(float(rows[-1]["mux"]), 2.3)
    assert "<svg" in (tmp_path / "t.svg").read_text()
    unstable = run("twiss new.madx --model matrix --set qd->k1=0.5")
    assert unstable.exit_code == 1 and "error: The ring is unstable" in unstable.output


def test_a_missed_match_fails_and_writes_nothing(run, tmp_path):
    result = run("match fodo.madx --model matrix --tune 2.3 1.9 --vary sf->k2 --output new.madx")
    assert result.exit_code == 1 and "not reached" in result.output and not (tmp_path / "new.madx").exists()


def test_twiss_of_an_open_line(run, tmp_path):
    (tmp_path / "line.madx").write_text("d: drift, l=2; s: line=(d);")
    result = run("twiss line.madx --beta 2 4 --alpha 0 1 --dispersion 0 0.1 0 0 --table line.tfs")
    assert result.exit_code == 0, result.output
    table = tracking.read_tfs("line.tfs")
    np.testing.assert_allclose(table[["BETX", "BETY", "DX"]].iloc[-1], [4, 2, 0.2], rtol=1e-6)
    assert "needs --beta" in run("twiss line.madx --alpha 0 1").output


def test_commands_take_the_files_of_other_codes(run, fodo, monkeypatch):
    pytest.importorskip("at")
    tracking.to_at(fodo.set({"beam->energy": 3.0})).save("fodo.mat")
    assert numbers("tune", run("twiss fodo.mat")) == numbers("tune", run("twiss fodo.madx"))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    result = run("twiss fodo.mat")
    assert result.exit_code and 'pip install "diffphys[at]"' in result.output


def test_aperture(run):
    result = run(
        "aperture fodo.madx --model matrix --points 3 --extent 1e-3 1e-3 --turns 5 --delta 0 --delta -0.01"
    )
    assert result.exit_code == 0 and result.output.count(" 9 survive") == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("twiss missing.madx", "missing.madx"),
        ("twiss fodo.madx --set qf->k1", "NAME=NUMBER"),
        ("twiss fodo.madx --set qx->k1=1", "qx"),
        ("twiss fodo.madx --plot optics.txt", ".png"),
        ("twiss fodo.madx --table nowhere/t.csv", "nowhere"),
        ("aperture fodo.madx --extent 0 1", "--extent"),
        ("match fodo.madx --vary qf->k1", "--tune"),
        ("match fodo.madx --vary qf->k1 --tune 2.3 1.9 --output fodo.madx", "is the input file"),
    ],
)
def test_mistakes_are_one_line(run, line, cause):
    result = run(line)
    assert result.exit_code == 1 and result.output.startswith("error: ") and cause in result.output
