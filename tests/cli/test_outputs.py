"""No command loses a file, and none crashes on a legacy encoding. Nothing here is computed."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import diffphys as dp
from diffphys import bk, gravity, tracking
from diffphys.cli import app

FOLDER = Path(__file__).parents[1] / "storage" / "version_1"
MATCH = "match --vary qf->k1 --tune 2.3 1.9"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def run(fodo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tracking.write_madx(fodo, "ours.madx")
    return lambda line, **options: CliRunner(**options).invoke(app, line.split())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("twiss --table ring.madx", "would be lost"),
        ("twiss --table measured.csv", "would be lost"),
        ("twiss --table measured.tfs", "would be lost"),
        ("twiss --plot paper.pdf", "would be lost"),
        ("twiss --table a.svg --plot ./a.svg", "same file"),
        ("twiss --table dangling --plot a.svg", "same file"),
        ("aperture --plot drawing.svg", "would be lost"),
        ("demo --output .", "optics.png.*would be lost"),
        (f"{MATCH} --output ring.madx", "would be lost"),
        (f"{MATCH} --output locked.madx", "read-only"),
        (f"{MATCH} job.madx --output ours.madx", "is the input file"),
        (f"{MATCH} job.madx --output soft.madx", "is the input file"),
        (f"{MATCH} job.madx --output hard.madx", "is the input file"),
        ("star sly", "mass_radius.png.*would be lost"),
        ("star sly --plot a.png --table measured.csv", "would be lost"),
        ("star sly --table mass_radius.png", "same file"),
        ("star compose --plot a.png --table compose/eos.thermo", "is the input file"),
        ("star compose/eos.nb --plot compose/eos.pdf", "would be lost"),
        ("bk-fit few.txt", "bk_fit.png.*would be lost"),
        ("bk-fit few.txt --plot a.png --table measured.csv", "would be lost"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_command_refuses_before_it_computes(run, monkeypatch, line, cause):
    for module, name in [(tracking, "twiss"), (tracking, "dynamic_aperture"), (tracking, "match")]:
        monkeypatch.delattr(module, name)
    monkeypatch.delattr(gravity, "mass_radius_curve")
    monkeypatch.delattr(bk, "predict")
    Path("compose").mkdir()
    n = np.geomspace(1e-10, 1, 40)
    thermo = [f"1 {i} 1 {100 * x} 0 0 0 0 0 {100 * x / 939.6} 0" for i, x in enumerate(n, 1)]
    files = {
        "ring.madx": Path("ours.madx").read_text().partition("\n")[2],
        "job.madx": 'call, file="ours.madx";',
        "measured.csv": "name,s,betx\nbpm,0,1\n",
        "measured.tfs": '@ TYPE %s "BPM"\n* NAME X\n$ %s %le\n"A" 1\n',
        "few.txt": "2 1e-4 0.2 0.8 0.02\n10 1e-3 0.1 0.9 0.02\n",
        "drawing.svg": '<?xml version="1.0"?><svg/>',
        "compose/eos.nb": "\n".join(map(str, [1, 40, *n])),
        "compose/eos.thermo": "\n".join(["939.6 938.3 1", *thermo]),
    }
    others = ["paper.pdf", "compose/eos.pdf", "optics.png", "mass_radius.png", "bk_fit.png"]
    for name, text in (files | dict.fromkeys(others, "%PDF-1.5\n")).items():
        Path(name).write_text(text)
    Path(shutil.copy("ours.madx", "locked.madx")).chmod(0o444)
    os.symlink("ours.madx", "soft.madx")
    os.symlink("a.svg", "dangling")
    os.link("ours.madx", "hard.madx")
    before, result = contents(), run(line)
    assert result.exit_code == 1 and all(part in result.output for part in cause.split(".*")), result.output
    assert contents() == before


@pytest.mark.parametrize(("table", "plot"), [("t.csv", "p.png"), ("t.tfs", "p.pdf"), ("t.tfs.gz", "p.SVG")])
def test_a_command_replaces_its_own_output(run, monkeypatch, table, plot):
    optics, ring = dp.load(FOLDER / "optics.nc"), dp.load(FOLDER / "ring.nc")
    monkeypatch.setattr(tracking, "twiss", lambda *_, **__: optics)
    monkeypatch.setattr(tracking, "example_ring", lambda: ring)
    for _ in range(2):
        result = run(f"twiss --table {table} --plot {plot}")
        assert result.exit_code == 0, result.output
    assert table == "t.csv" or tracking.read_tfs(table).headers["Q1"] == optics.tune[0]


@pytest.mark.parametrize("charset", ["cp1252", "cp437", "ascii"])
def test_help_and_errors_in_a_legacy_encoding(run, charset):
    for command in ("", "demo", "twiss", "aperture", "match", "bk-fit", "star"):
        result = run(f"{command} --help", charset=charset)
        assert result.exit_code == 0 and "Usage" in result.output
    assert "Msun" in result.output
    assert "There is no file" in run("star χ.dat", charset=charset).output
