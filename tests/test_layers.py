"""Imports point one way, and the numerics load without plotting, files or parsers."""

import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import diffphys

ROOT = Path(diffphys.__file__).parent
NUMERICS = {"quadrature", "multigrid", "inference"}
FIELDS = {"tracking", "bk", "nlse", "gravity", "pion"}
ALLOWED = {"core": set(), **dict.fromkeys(NUMERICS, {"core"}), **dict.fromkeys(FIELDS, {"core", *NUMERICS})}


def packages_imported_by(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
            prefix = importlib.util.resolve_name(base, package) + "." if base else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (parts[1] for parts in names if parts[0] == "diffphys" and len(parts) > 1)


@pytest.mark.parametrize("package", sorted(ALLOWED))
def test_directions(package):
    imported = {name for path in (ROOT / package).rglob("*.py") for name in packages_imported_by(path)}
    assert package in imported
    assert imported - {package} <= ALLOWED[package]


def test_heavy_libraries_wait_until_they_are_used():
    script = f"import sys; from diffphys import {', '.join(ALLOWED)}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "diffphys.pion" in loaded
    assert not {"blackjax", "corner", "matplotlib", "pandas", "typer", "xarray"} & set(loaded)
