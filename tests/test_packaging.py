"""The declared dependencies are the libraries that the package uses."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
DISTRIBUTIONS = {"tfs": "tfs-pandas", "arviz_base": "arviz"}
LOADED_BY_OTHERS = {"absl-py", "h5netcdf", "h5py"}


def libraries_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_dependencies_are_those_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + extras["sample"] + extras["arviz"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = {name for path in ROOT.glob("diffphys/**/*.py") for name in libraries_imported_by(path)}
    used = {DISTRIBUTIONS.get(name, name) for name in imported - sys.stdlib_module_names - {"diffphys"}}
    assert declared == used | LOADED_BY_OTHERS
