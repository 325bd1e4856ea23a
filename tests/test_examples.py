"""The notebooks, and the examples in the README and the manual, run as they are written."""

import json
import re
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)

# These take more than about 10 s, as does the README, which always runs. A new page is quick until listed.
SLOW = {
    "correction.md",
    "errors.md",
    "files.md",
    "gravity.md",
    "metric.md",
    "nonlinear.md",
    "pion.md",
    "posteriors.md",
    "quadrature.md",
    "synchrotron.md",
    "tracking.md",
    "bk.ipynb",
    "gravity.ipynb",
    "nlse.ipynb",
    "pion.ipynb",
    "ring_design.ipynb",
    "tracking.ipynb",
}


def examples(path):
    """The Python blocks of a page, each moved down to its own line so that a traceback shows the page."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        return ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    blocks = (block for block in FENCED.finditer(text) if block[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def cases(paths):
    return [
        pytest.param(path, id=path.name, marks=[pytest.mark.slow] * (path.name in SLOW)) for path in paths
    ]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the examples of a file in order, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(path):
        blocks, namespace = examples(path), {}
        assert blocks
        for block in blocks:
            exec(compile(block, str(path), "exec"), namespace)

    yield run
    plt.close("all")


@pytest.mark.parametrize("path", cases(sorted(ROOT.glob("notebooks/*.ipynb"))))
def test_notebook(path, run):
    run(path)


@pytest.mark.parametrize("path", cases(filter(examples, PAGES)))
def test_page(path, run):
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(path)
    if path.name == "inference.md":  # only its neural network may run out of steps
        (message,) = (str(w.message) for w in caught if "did not converge" in str(w.message))
        assert "max_steps" in message


def test_no_example_hides_behind_another_fence():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        languages = [language for language, _ in FENCED.findall(text)]
        assert 2 * len(languages) == len(re.findall(r"^ *```", text, re.MULTILINE)), page.name
        assert not {"", "py", "python3", "pycon", "ipython"} & set(languages), page.name
