"""The examples of the README, the manual and the notebooks run as written, and so do the released ones."""

import ast
import dataclasses
import importlib
import inspect
import json
import re
import subprocess
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer.main

from diffphys.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
RELEASE = "8ce3e92"

# The warnings that a page shows on purpose, as a pattern for each. Any other warning fails its page.
EXPECTED_WARNINGS = {
    "inference.md": ["did not converge.*max_steps"],  # its neural network runs out of steps
}

# Released examples whose numbers were wrong and that now fail, with the changelog's step as a replacement.
UPGRADES = {
    "notebooks/bk.ipynb": (
        "dipole.momentum_space(",
        "bk.Solver(1e-4, points_per_octave=8)(bk.RunningCoupling(7.2, freezing='smooth'), initial)"
        ".momentum_space(",
    ),
}

# These take more than about 10 s, as does the README, which always runs. A new page is quick until listed.
SLOW = {
    "correction.md",
    "imperfections.md",
    "nlo.md",
    "nuclei.md",
    "fibres.md",
    "condensates.md",
    "excited-states.md",
    "dense-matter.md",
    "files.md",
    "extending.md",
    "gravity.md",
    "metric.md",
    "nonlinear.md",
    "pion.md",
    "posteriors.md",
    "uncertainty.md",
    "fits.ipynb",
    "quadrature.md",
    "rotating.md",
    "synchrotron.md",
    "terms.md",
    "tracking.md",
    "bk.ipynb",
    "gravity.ipynb",
    "nlse.ipynb",
    "pion.ipynb",
    "ring_design.ipynb",
    "tracking.ipynb",
}


def examples(name, text):
    """The Python blocks of a page, each moved down to its own line so that a traceback shows the page."""
    if name.endswith(".ipynb"):
        return ["".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    blocks = (block for block in FENCED.finditer(text) if block[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def released_files():
    """The text of each page and notebook of the release, by its path. Empty without that history."""

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, check=True).stdout.decode()

    try:
        names = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs", "notebooks").split()
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {name: git("show", f"{RELEASE}:{name}") for name in names if name.endswith((".md", ".ipynb"))}


CURRENT = {
    path: examples(path.name, path.read_text(encoding="utf-8"))
    for path in [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))]
}
RELEASED = released_files()
needs_history = pytest.mark.skipif(not RELEASED, reason=f"needs git, and the history back to {RELEASE}")


def cases(suffix):
    paths = [path for path, blocks in CURRENT.items() if blocks and path.suffix == suffix]
    return [
        pytest.param(path, id=path.name, marks=[pytest.mark.slow] * (path.name in SLOW)) for path in paths
    ]


def is_hidden_from_users(warning):
    """Whether it passes between two other libraries, in a category that Python does not show by default."""
    quiet = issubclass(warning.category, DeprecationWarning | PendingDeprecationWarning | ResourceWarning)
    return (
        quiet and "site-packages" in warning.filename and "diffphys" not in Path(warning.filename).parts[-4:]
    )


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs blocks of code in order, in an empty folder, and returns the messages of their warnings."""
    monkeypatch.chdir(tmp_path)

    def run(name, blocks):
        namespace = {}
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.filterwarnings("ignore", "Error reading persistent compilation cache")
            for block in blocks:
                exec(compile(block, name, "exec"), namespace)
        return [str(warning.message) for warning in caught if not is_hidden_from_users(warning)]

    yield run
    plt.close("all")


@pytest.mark.parametrize("path", cases(".ipynb"))
def test_notebook(path, run):
    assert not run(str(path), CURRENT[path])


@pytest.mark.parametrize("path", cases(".md"))
def test_page(path, run):
    messages, expected = run(str(path), CURRENT[path]), EXPECTED_WARNINGS.get(path.name, [])
    assert len(messages) == len(expected), messages
    for message, pattern in zip(messages, expected, strict=True):
        assert re.search(pattern, message, re.DOTALL)


def test_no_example_hides_behind_another_fence():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        languages = [language for language, _ in FENCED.findall(text)]
        assert 2 * len(languages) == len(re.findall(r"^ *```", text, re.MULTILINE)), page.name
        assert not {"", "py", "python3", "pycon", "ipython"} & set(languages), page.name


def statements(blocks):
    """The statements of some blocks, without their comments and layout."""
    return [ast.unparse(statement) for block in blocks for statement in ast.parse(block).body]


def changed_part(old, new):
    """The statements of `old`, up to the last one that `new` lacks or has out of order."""
    position = end = 0
    for count, statement in enumerate(old, 1):
        if statement in new[position:]:
            position = new.index(statement, position) + 1
        else:
            end = count
    return old[:end]


def test_only_what_changed_is_run_again():
    assert changed_part(list("abc"), list("xaybcz")) == []
    assert changed_part(list("abcd"), list("aBcd")) == list("ab")
    assert changed_part(list("abc"), list("acb")) == list("abc")


@needs_history
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, text in RELEASED.items() if examples(name, text)])
def test_released_examples_still_run(name, run):
    """What a page of today still holds, in order, has run with that page. The rest runs here."""
    old = statements(examples(name, RELEASED[name].replace(*UPGRADES.get(name, ("", "")))))
    run(f"{RELEASE}:{name}", min((changed_part(old, statements(new)) for new in CURRENT.values()), key=len))


@needs_history
def test_released_commands_keep_their_options():
    commands = typer.main.get_command(app).commands
    shell = [code for text in RELEASED.values() for kind, code in FENCED.findall(text) if kind == "sh"]
    calls = re.findall(r"^diffphys ([\w-]+)(.*)", "".join(shell).replace("\\\n", " "), re.MULTILINE)
    assert len(calls) > 10
    for command, arguments in calls:
        options = {option for parameter in commands[command].params for option in parameter.opts}
        assert set(re.findall(r" (--[\w-]+)", arguments)) <= options, command


def broken_calls(function, shown, bound=0):
    """How calls fail that follow `shown`, a signature such as "(x, y=1, *, z=2)". Defaults may change."""
    old = ast.parse(f"def f{shown}: ...").body[0].args
    positional = [argument.arg for argument in old.posonlyargs + old.args]
    signature = inspect.signature(function)
    signature = signature.replace(parameters=list(signature.parameters.values())[bound:])
    try:
        signature.bind(*positional[: len(positional) - len(old.defaults)], **required_keywords(old))
        given = signature.bind(*positional, **{argument.arg: argument.arg for argument in old.kwonlyargs})
    except TypeError as error:
        return [str(error)]
    moved = [argument.arg for argument in old.args if given.arguments.get(argument.arg) != argument.arg]
    return [f"{name} is renamed or has moved" for name in moved]


def required_keywords(arguments):
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {argument.arg: None for argument, default in pairs if default is None}


def broken_promises(package, name, signatures, members):
    """What a row of the released API reference shows, and is no longer so."""
    if name not in package.__all__:
        return ["is not exported"]
    thing, broken = getattr(package, name), []
    constructor, _, call = signatures.replace(")(", ")|(").partition("|")
    if constructor not in ("", "(...)"):
        broken += broken_calls(thing, constructor)
    if call:
        broken += broken_calls(thing.__call__, call, bound=1)
    fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
    for member, shown in members:
        if member not in fields and not hasattr(thing, member):
            broken.append(f"has no {member}")
        elif shown:
            is_bound = isinstance(inspect.getattr_static(thing, member), staticmethod | classmethod)
            faults = broken_calls(getattr(thing, member), shown, bound=not is_bound)
            broken += [f"{member}: {fault}" for fault in faults]
    return broken


@needs_history
def test_released_names_keep_their_parameters_and_members():
    broken, count = [], 0
    for section in RELEASED["docs/api.md"].split("\n## `")[1:]:
        package = importlib.import_module(section.partition("`")[0])
        for name, signatures, text in re.findall(r"^\| `(\w+)(.*?)` \| (.*)", section, re.MULTILINE):
            members = re.findall(r"`(\w+)(.*?)`", text.partition(" Has ")[2])
            faults = broken_promises(package, name, signatures, members)
            broken += [f"{package.__name__}.{name}: {fault}" for fault in faults]
            count += 1
    assert count > 150 and not broken, broken


def test_a_changed_signature_is_noticed():
    def today(x, y=1, z=2, *, new=3): ...

    assert not broken_calls(today, "(x, y=0, *, z=2)")
    for shown in ("(x, z=2, y=1)", "(x=0)", "(x, *, gone=1)", "(a, y=1)", "(x, y, z, new)"):
        assert broken_calls(today, shown), shown
