"""Write docs/api.md from the signatures and docstrings of the public names.

python docs/make_api.py
"""

import dataclasses
import enum
import importlib
import inspect
import re
from pathlib import Path
from typing import Any

from diffphys.core import AbstractResult
from diffphys.gravity import AbstractEOS
from diffphys.quadrature import AbstractMap

# The pages that explain each package.
PACKAGES = {
    "diffphys": "inference posteriors files devices",
    "diffphys.tracking": "tracking rings madx errors synchrotron correction nonlinear",
    "diffphys.bk": "bk",
    "diffphys.nlse": "nlse",
    "diffphys.gravity": "gravity metric",
    "diffphys.multigrid": "multigrid",
    "diffphys.pion": "pion",
    "diffphys.quadrature": "quadrature",
    "diffphys.core": "new-solver",
}
BASES = (AbstractResult, AbstractEOS, AbstractMap)
PLAIN_RESULTS = {"SensitivityResult", "SextupoleKnobs"}  # they have no status
HEAD = """\
# API reference

Every public name, with its signature and the first lines of its docstring. `help(name)` has the rest.
`Class(...)(...)` shows the constructor and then the call. A result with `status` also has `ok`, `message` and
`check()`, and equations of state and maps have the methods of their abstract base.
`python docs/make_api.py` writes this page.
"""
FOLDER = Path(__file__).parent


def signature(function: Any, method: bool = False) -> str:
    """The parameters with their defaults, and without annotations."""
    parameters = list(inspect.signature(function).parameters.values())[method:]
    text = str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text).replace("'", '"')


def purpose(thing: Any) -> str:
    """The first paragraph of the docstring, and the second if the first leads up to it."""
    first, *rest = inspect.cleandoc(thing.__doc__ or "").split("\n\n")
    if first.endswith((",", ":")):
        first += " " + rest[0].replace("$$", "$")
    # A bar would end the cell, and a star would start italics.
    text = re.sub(r"\$.*?\$", lambda formula: formula[0].replace("|", r"\vert "), " ".join(first.split()))
    text = re.sub(r"(`.*?`|\$.*?\$)|\*", lambda match: match[1] or r"\*", text)
    return text.replace("|", r"\|")


def is_result(cls: type) -> bool:
    """Whether it is only ever returned, so that its fields matter and its constructor does not."""
    return cls.__name__ in PLAIN_RESULTS or (
        issubclass(cls, tuple | AbstractResult) and cls is not AbstractResult
    )


def members(cls: type, fields: bool) -> str:
    """The public methods and properties, after the fields if those are asked for."""
    if issubclass(cls, enum.Enum):
        return ", ".join(f"`{member.name}`" for member in cls)
    found = {}
    if fields:
        names = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
        found = {name: name for name in names}
    for base in cls.__mro__:
        if base.__module__.startswith("diffphys"):
            for name, value in vars(base).items():
                if isinstance(value, property):
                    found.setdefault(name, name)
                elif inspect.isroutine(method := getattr(cls, name, None)):
                    bound = isinstance(value, staticmethod | classmethod)
                    found.setdefault(name, name + signature(method, method=not bound))
    # What an abstract base has is listed once, with that base.
    shared = {name for base in cls.__mro__[1:] if base in BASES for name in vars(base)}
    return ", ".join(f"`{text}`" for name, text in found.items() if name[0] != "_" and name not in shared)


def row(name: str, thing: Any) -> tuple[str, str]:
    """The table that a name belongs in, and its row."""
    if inspect.ismodule(thing):
        constants = ", ".join(f"`{constant}`" for constant in vars(thing) if constant[0].isupper())
        return "Module", f"| `{name}` | {purpose(thing)} Has {constants}. |"
    if not inspect.isclass(thing):
        return "Function", f"| `{name}{signature(thing)}` | {purpose(thing)} |"
    result = is_result(thing)
    if not (result or issubclass(thing, Exception | enum.Enum) or name.startswith(("Abstract", "Named"))):
        name += signature(thing)
        if any("__call__" in vars(base) for base in thing.__mro__):
            name += signature(thing.__call__, method=True)
    elif result and "__call__" in vars(thing):
        name += "(...)" + signature(thing.__call__, method=True)
    has = members(thing, fields=result)
    return "Result" if result else "Class", f"| `{name}` | {purpose(thing)}{f' Has {has}.' * bool(has)} |"


def link(page: str) -> str:
    title = (FOLDER / f"{page}.md").read_text(encoding="utf-8").partition("\n")[0]
    title = title.removeprefix("# ").rpartition(": ")[2]
    return f"[{title[0].upper()}{title[1:]}]({page}.md)"


def section(name: str) -> str:
    package = importlib.import_module(name)
    rows = [row(public, getattr(package, public)) for public in sorted(package.__all__, key=str.lower)]
    pages = [page for page in PACKAGES[name].split() if (FOLDER / f"{page}.md").exists()]
    parts = [f"## `{name}`", f"{purpose(package)}\nSee: {'; '.join(map(link, pages))}."]
    for table in ("Class", "Function", "Result", "Module"):
        if lines := [line for kind, line in rows if kind == table]:
            parts.append("\n".join([f"| {table} | |", "|---|---|", *lines]))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (FOLDER / "api.md").write_text("\n".join([HEAD, *map(section, PACKAGES)]), encoding="utf-8")
