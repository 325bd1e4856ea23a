"""The tables that H1 and ZEUS publish, and plain tables of the same quantities."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core import InputError
from ...core.io.files import FilePath
from ...core.io.tables import Line
from ..data import OBSERVABLES, Column
from .columns import Table, read_table
from .measurements import HERA_PROCEDURAL, Measurements, Request, by_label, error_columns, kinematics
from .remarks import CROSS_SECTION, declared_flavour, declared_observable, declares_relative_errors

ERROR_UNITS = {"absolute": None, "percent": 0.01, "relative": 1.0}  # as fractions of the value

_CHARGED_CURRENT = re.compile(r"(?i)charged[- ]current|(?<![a-z])cc ?e[-+mp]")
_PART = re.compile(
    r"(?:d|δ|delta|err|error)?(stat?|unc|uncorr?|corr?|syst?|tot|total|(?:sys|corr?|d)\d+)(?:err|error)?"
    r"(?:percent)?"
)


class Release(NamedTuple):
    """A table of the collaborations. All its errors are per cent of the cross-section."""

    uncorrelated: tuple[str, str]
    systematic: dict[str, str]  # the source of each column. They are correlated, as the procedural ones are.
    procedural: dict[str, str]
    total: str
    total_has_procedural: bool
    flavour: str = "all"


_CHARM = Release(
    ("stat", "unc"),
    {f"d{i}": f"HERA_Charm_Source_{i:02}" for i in range(1, 43)},
    {"p1": "HERA_Charm_Proced_01", "p2": "HERA_Charm_Proced_02"},
    "tot",
    False,
    "charm",
)
_HERA_1 = Release(
    ("sta", "unc"),
    {f"d{i}": f"HERA_I_Source_{i}" for i in range(1, 111)},
    {name: f"HERA_I_Source_proc{i}" for i, name in enumerate(("rel", "gp", "had"), 1)},
    "tot",
    True,
)
_HERA_2 = Release(
    ("stat", "uncor"),
    {f"sys{i}": f"sysHZComb{1000 + i}" for i in range(1, 163)},
    {
        f"delta{name}": source
        for name, source in zip(["rel", "1", "2", "3", "4", "gp", "had"], HERA_PROCEDURAL, strict=True)
    },
    "totnoproc",
    False,
)
_RELEASES = {("tot", "d42", "p1"): _CHARM, ("tot", "d1", "sta"): _HERA_1, ("totnoproc", "sys1"): _HERA_2}


def read_plain_table(path: FilePath, lines: list[Line], request: Request) -> Measurements:
    stated = request.observable or declared_observable(lines)
    table = read_table(path, lines, has_y=stated in (None, "sigma_r"))
    if any(_CHARGED_CURRENT.search(text) for text in (Path(path).name, *(r.text for r in table.remarks))):
        raise InputError(f"{path} is of charged currents, by its name or title. Only neutral ones are read.")
    release = next((each for marks, each in _RELEASES.items() if set(marks) <= set(table.names)), None)
    if release and request.observable not in (None, "sigma_r"):
        raise table.header.error(f"the errors of this table are those of σr, not of {request.observable}.")
    table, observable = (table, "sigma_r") if release else _with_value(table, request.observable, stated)
    columns = kinematics(table, observable, request.sqrt_s) | {"sigma_r": table.column("sigma_r")}
    if release:
        columns |= _release_errors(table, release, columns["sigma_r"])
        sources = tuple((release.systematic | release.procedural).values())
    else:
        own, shared = _plain_errors(table, columns["sigma_r"], request.errors, observable)
        columns |= error_columns(table.lines, own, shared.values())
        sources = tuple(f"{path}: {name}" for name in shared)
    flavour = request.flavour or (
        release.flavour if release else declared_flavour([table.header], table.remarks)
    )
    return Measurements(table.lines, columns, sources, flavour, observable)


def _with_value(table: Table, requested: str | None, stated: str | None) -> tuple[Table, str]:
    """The table with the measured column as `sigma_r` and its error as `error`, and what it measures."""
    present = [name for name in OBSERVABLES if name in table.names]
    if present == ["sigma_r"] and not CROSS_SECTION.search(table.header.text):  # known by its place only
        return table, stated or "sigma_r"
    if not requested and present == ["f2", "fl"]:
        raise table.header.error("there are F2 and FL: choose with observable='f2' or 'fl'.")
    observable = requested or next(iter(present), "sigma_r")
    if observable == "sigma_r":
        return table, observable
    if observable not in present:
        raise table.header.error(f"the column {OBSERVABLES[observable]} is missing.")
    # Beside another observable, an error counts only if it follows this one or bears its name.
    place = table.names.index(observable)
    end = next((i for i, name in enumerate(table.names) if i > place and name in present), len(table.names))
    last = max(map(table.names.index, present))
    is_shared = len(present) > 1 and place == last and table.names[place - 1] in present
    names = []
    for i, name in enumerate(table.names):
        if re.fullmatch(rf"(d|δ|delta|err|error){observable}|{observable}(err|error|unc)", name):
            name = "error"
        elif name == "sigma_r" or (
            (name == "error" or _PART.fullmatch(name))
            and len(present) > 1
            and (is_shared or not place < i < end)
        ):
            name = ""
        names.append("sigma_r" if i == place else name)
    return table._replace(names=names), observable


def _release_errors(table: Table, release: Release, sigma_r: Column) -> dict[str, np.ndarray]:
    unit, total = sigma_r / 100, table.column(release.total)
    if (bad := np.flatnonzero((unit <= 0) | (total <= 0))).size:
        raise table.lines[bad[0]].error("the cross-section and its total error must be positive.")
    if not release.total_has_procedural:
        total = np.hypot(total, np.linalg.norm(table.columns(release.procedural), axis=1))
    return {
        "error": unit * total,
        "uncorrelated": unit * np.linalg.norm(table.columns(release.uncorrelated), axis=1),
        "correlated": unit[:, None] * table.columns(release.systematic | release.procedural),
    }


def _plain_errors(
    table: Table, values: Column, errors: str | None, observable: str
) -> tuple[list[Column], dict[str, Column]]:
    """The absolute errors, uncorrelated and correlated: the column `error`, or else its named parts."""
    unit = ERROR_UNITS[errors or "absolute"]
    if unit:
        table = table.with_relative_errors(errors == "percent")
    parts = {match[1]: name for name in table.names if (match := _PART.fullmatch(name))}
    if "error" in table.names or not parts:
        parts = {"error": "error"}
    elif errors is None and (observable != "fl" or any(name.endswith("percent") for name in parts.values())):
        raise table.header.error(
            f"the column error is missing. To use {', '.join(list(parts)[:4])} instead, say what they are, "
            "with errors='percent', 'relative' (fractions) or 'absolute'."
        )
    if any(label[-1].isdigit() for label in parts):  # these are then their sum
        parts = {label: name for label, name in parts.items() if label not in ("cor", "corr", "sys", "syst")}
    elif {"cor", "corr"} & set(parts) and {"unc", "uncor", "uncorr"} & set(parts):
        parts = {label: name for label, name in parts.items() if label not in ("sys", "syst")}
    found = {
        label: table.column(name) * (unit * np.abs(values) if unit else 1) for label, name in parts.items()
    }
    remedy = "Say what they are, with errors='percent', 'relative' (fractions) or 'absolute'."
    if errors is None and (line := declares_relative_errors(table, next(iter(parts.values())))):
        raise line.error(f"this says that the errors are in per cent or relative. {remedy}")
    if errors is None and np.mean(np.max(list(found.values()), axis=0) > np.abs(values)) > 0.7:
        raise table.header.error(f"most errors exceed their values, as if in per cent. {remedy}")
    return by_label(found)
