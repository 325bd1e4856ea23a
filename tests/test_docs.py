"""The API reference has every public name, and the manual's links lead somewhere."""

import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import diffphys

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INTERNAL = {"cli", "inference", "storage"}  # the last two are reached through `diffphys` itself
PACKAGES = ["diffphys"] + [
    f"diffphys.{m.name}"
    for m in pkgutil.iter_modules(diffphys.__path__)
    if m.ispkg and m.name not in INTERNAL
]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`]*`", "", prose(page)))


@pytest.mark.parametrize("package", PACKAGES)
def test_the_api_page_has_every_public_name_and_no_other(package):
    """Names only: signatures print differently from one Python to the next."""
    section = prose(ROOT / "docs" / "api.md").partition(f"\n## `{package}`\n")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| `(\w+)", section, re.MULTILINE)
    assert sorted(listed) == sorted(importlib.import_module(package).__all__), "run python docs/make_api.py"


def test_the_readme_lists_every_page():
    assert not set(PAGES[1:]) - {ROOT / file for file, _ in links(PAGES[0])}


def test_links_and_their_headings_exist():
    broken = []
    for page in PAGES:
        for file, anchor in links(page):
            target = page.parent / file if file else page
            headings = (
                re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor and target.exists() else []
            )
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
