"""xFitter's data files: Fortran namelists that describe the columns, and then the rows."""

import re

import numpy as np

from ...core.io.tables import Line, cells_of, number
from ..data import OBSERVABLES, Column
from .columns import Table, column_name
from .measurements import Measurements, Request, error_columns, kinematics, symmetrised

_MAX_VALUES = 5000  # of one entry of a namelist
_OPENING = re.compile(r"\s*[&$]([a-z]\w*)", re.IGNORECASE)
_TOKEN = re.compile(
    r"""(?P<comment>!.*)|(?P<end>[&$]end\b|/)"""
    r"""|(?P<key>[a-z]\w*+)\s*+(?:\(\s*(?P<index>\d{1,9})[\d\s:]*\))?\s*="""
    r"""|(?:(?P<count>\d{1,9})\*)?(?P<value>'[^']*+'|"[^"]*+"|[^\s,!/&]++)""",
    re.IGNORECASE,
)
_REACTION = re.compile(r"nc e[-+]*p(?: (charm|beauty))?(?: (f2|fl))?")
_FLAVOURS = {"incl": "all", "c": "charm", "b": "beauty"}
_TYPES = {"sigred": "sigma_r", "f2": "f2", "fl": "fl"}

Namelist = dict[str, list[str]]


def is_xfitter(preamble: list[Line]) -> bool:
    return any(_group(line) == "data" for line in preamble)


def read_xfitter(lines: list[Line], request: Request) -> Measurements:
    header, entries, body = _parts(lines)
    flavour, observable = _process(header, entries)
    if request.observable not in (None, observable):
        raise header.error(f"the file holds {OBSERVABLES[observable]}, not {request.observable}.")
    types, labels, rows = _layout(header, entries, body)
    names = [
        {"bin": column_name(label), "sigma": "sigma_r"}.get(kind, f"column {i + 1}")
        for i, (kind, label) in enumerate(zip(types, labels, strict=True))
    ]
    table = Table(header, names, body, rows, [], None)
    if "flag" in types:
        kept = np.flatnonzero(table.column(names[types.index("flag")]))
        if not kept.size:
            raise header.error("the Flag of every row is 0.")
        table = table._replace(lines=[body[i] for i in kept], rows=[rows[i] for i in kept])
    energy = _information(entries).get("sqrt(s)")
    columns = kinematics(table, observable, energy or request.sqrt_s) | {"sigma_r": table.column("sigma_r")}

    errors = [i for i, kind in enumerate(types) if kind == "error"]
    flags, scales = (entries.get(key, []) + [""] * len(errors) for key in ("percent", "systscales"))
    parts = []
    for i, flag, scale in zip(errors, flags, scales, strict=False):
        if not re.match(r"(?i)\.?[tf]", flag):
            raise header.error(f"Percent must be true or false for each of the {len(errors)} errors.")
        unit = columns["sigma_r"] / 100 if flag.lstrip(".")[0] in "tT" else 1
        if labels[i].lower() != "ignore":
            parts.append(
                (labels[i], header.value(scale or "1", "SystScales") * unit * table.column(names[i]))
            )
    own, shared = _sorted_errors(header, parts)
    columns |= error_columns(table.lines, own, shared.values())
    return Measurements(table.lines, columns, tuple(shared), request.flavour or flavour, observable)


def _group(line: Line) -> str | None:
    return match[1].lower() if (match := _OPENING.match(line.text)) else None


def _parts(lines: list[Line]) -> tuple[Line, Namelist, list[Line]]:
    """The line that opens &Data, its entries, and the lines after the last namelist."""
    start = next(i for i, line in enumerate(lines) if _group(line) == "data")
    entries, body, group, values, position = {}, [], None, [], 0
    for line in lines[start:]:
        text = line.text
        if group is None and (group := _group(line)):
            text = _OPENING.sub("", text, count=1)
            if body or (group == "data" and entries):
                raise line.error("this namelist starts a second table: keep one in each file.")
        if text.lstrip().startswith(("*", "#")):
            continue
        if group is None:
            body += [line] if line.content.strip() else []
            continue
        for token in _TOKEN.finditer(text):
            if token["end"]:
                group = None
                break
            if token["key"] and group == "data":
                values, position = entries.setdefault(token["key"].lower(), []), int(token["index"] or 1) - 1
            elif token["value"] and group == "data":
                end = position + int(token["count"] or 1)
                if position < 0 or end > _MAX_VALUES:
                    raise line.error(f"an entry has from 1 to the limit of {_MAX_VALUES} values.")
                values += [""] * (end - len(values))
                values[position:end], position = [token["value"].strip("'\"").strip()] * (end - position), end
    if group:
        raise lines[-1].error(f"the namelist &{group} has no &End.")
    return lines[start], entries, body


def _information(entries: Namelist) -> dict[str, float | None]:
    pairs = zip(entries.get("cinfo", []), entries.get("datainfo", []), strict=False)
    return {name.lower(): number(value) for name, value in pairs}


def _process(header: Line, entries: Namelist) -> tuple[str, str]:
    """The flavour and the observable, from the Reaction of older files and the TermInfo of newer ones."""
    reaction, source, info, expression = (
        " ".join(entries.get(key, [])).lower() for key in ("reaction", "termsource", "terminfo", "theorexpr")
    )
    if reaction.startswith("cc") or "discc" in source:
        raise header.error("the file is of charged currents. Only neutral ones are read.")
    match = _REACTION.fullmatch(reaction or ("nc ep" if "disnc" in source else ""))
    if not match:
        raise header.error(
            f"the Reaction is {reaction!r}. Only 'NC e+-p' is read, with charm, beauty, F2 or FL."
        )
    found = []
    for key, known, default in (
        ("flav", _FLAVOURS, match[1] or "all"),
        ("type", _TYPES, match[2] or "sigma_r"),
    ):
        stated = set(re.findall(rf"\b{key}\s*=\s*(\w+)", info))
        if len(stated) > 1 or stated - set(known):
            raise header.error(
                f"TermInfo must have one {key} of {', '.join(known)}, not {', '.join(stated)}."
            )
        found.append(known[stated.pop()] if stated else default)
    if re.search("[-+/]", expression) or (
        found[1] == "sigma_r" and _information(entries).get("reduced") == 0
    ):
        raise header.error("by TheorExpr or CInfo, the values are not reduced cross-sections, F2 or FL.")
    return found[0], found[1]


def _layout(
    header: Line, entries: Namelist, body: list[Line]
) -> tuple[list[str], list[str], list[list[str]]]:
    """The type and the name of each column, and the cells of each row."""
    for key in ("NData", "NColumn", "ColumnType", "ColumnName"):
        if not entries.get(key.lower()):
            raise header.error(f"&Data lacks {key}.")
    count, width = (int(header.value(entries[key.lower()][0], key)) for key in ("NData", "NColumn"))
    types, labels = [kind.lower() for kind in entries["columntype"][:width]], entries["columnname"][:width]
    if not len(types) == len(labels) == width or not all(labels):
        raise header.error(f"NColumn is {width}, but there are {len(types)} types and {len(labels)} names.")
    if set(types) - {"bin", "sigma", "error", "dummy", "flag"} or types.count("sigma") != 1:
        raise header.error("ColumnType must have one Sigma, and else only Bin, Error, Dummy and Flag.")
    rows = [cells_of(line.content.partition("!")[0]) for line in body]
    for line, row in zip(body, rows, strict=True):
        if len(row) != width:
            raise line.error(f"there are {len(row)} columns, but NColumn is {width}.")
    if len(rows) != count or not rows:
        raise header.error(f"NData is {count}, but there are {len(rows)} rows.")
    return types, labels, rows


def _sorted_errors(header: Line, parts: list[tuple[str, Column]]) -> tuple[list[Column], dict[str, Column]]:
    """The uncorrelated errors, and the correlated ones by source. Modifiers such as :A are dropped."""
    own, totals, shared = [], [], {}
    for label, values in parts:
        name = re.sub(r"(:[A-Z])+(?=[-+]?$)", "", label)
        if "uncor" in name.lower() or name.lower() in ("stat", "stat const"):
            own.append(values)
        elif name.lower() == "total":
            totals.append(values)
        elif shared.setdefault(name, values) is not values:
            raise header.error(f"the source {name} is there twice.")
    for name in [name[:-1] for name in shared if name.endswith("+") and f"{name[:-1]}-" in shared]:
        shared[name] = symmetrised(shared.pop(f"{name}+"), shared.pop(f"{name}-"))
    return own if own or shared else totals, shared
