"""The notebooks, and the examples in the README and the manual, run as they are written."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]


def run(path, blocks, tmp_path, monkeypatch):
    assert blocks
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in blocks:
        exec(compile(block, str(path), "exec"), namespace)
    plt.close("all")


NOTEBOOKS = [
    pytest.param(
        path, id=path.name, marks=[pytest.mark.slow] * (path.stem in ("gravity", "pion", "ring_design"))
    )
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_notebook(path, tmp_path, monkeypatch):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    run(
        path,
        ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"],
        tmp_path,
        monkeypatch,
    )


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/tracking.md",
        pytest.param("docs/posteriors.md", marks=pytest.mark.slow),
        pytest.param("docs/errors.md", marks=pytest.mark.slow),
        pytest.param("docs/synchrotron.md", marks=pytest.mark.slow),
        pytest.param("docs/correction.md", marks=pytest.mark.slow),
        pytest.param("docs/nonlinear.md", marks=pytest.mark.slow),
        "docs/bk.md",
        pytest.param("docs/files.md", marks=pytest.mark.slow),
        "docs/nlse.md",
        "docs/multigrid.md",
        "docs/metric.md",
        "docs/gravity.md",
        pytest.param("docs/quadrature.md", marks=pytest.mark.slow),
        pytest.param("docs/pion.md", marks=pytest.mark.slow),
    ],
)
def test_page(page, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    run(page, blocks, tmp_path, monkeypatch)
