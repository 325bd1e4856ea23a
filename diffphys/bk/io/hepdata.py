"""HEPData's CSV files.

After lines `#: key: value` about the table, each dependent variable has a block: its qualifiers as
`#: name,,value`, a header, and rows. Those hold the independent variables, the value, and pairs of errors
such as `stat +` and `stat -`.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core.io.tables import Line, number, require_one_decimal_mark, split
from ..data import Column
from .columns import Table, column_name
from .measurements import (
    HERA_PROCEDURAL,
    Measurements,
    Request,
    by_label,
    error_columns,
    kinematics,
    symmetrised,
)
from .remarks import declared_flavour

_PAIR = re.compile(r' \+"? *([,;\t|]).* -"?\s*(?:[,;\t|]|$)')
_ABOUT = re.compile(r'"?#: *(keyword \w+|\w+):')
_DOI = re.compile(r"table_doi:.*hepdata\.(\d+)")
_KINEMATICS = ("q_sq", "x", "y", "sqrts")
_REACTION = re.compile(r"(?:E|MU)[-+]* P --> (?:E|MU)[-+]* (.*?) ?X")
_HERA_LABELS: dict[str, str] = dict(
    zip(("rel", "1", "2", "3", "4", "gammap", "had"), HERA_PROCEDURAL, strict=True)
)


class _Block(NamedTuple):
    """One dependent variable. The names of its `table` are as in the file, and its values at `place`."""

    table: Table
    place: int
    qualifiers: dict[str, str]

    @property
    def title(self) -> str:
        return self.table.names[self.place]

    @property
    def points(self) -> list[list[str]]:
        return [row[: self.place] for row in self.table.rows]


def is_hepdata(preamble: list[Line]) -> bool:
    return any(
        _DOI.search(line.text) or (_PAIR.search(line.text) and not _is_remark(line)) for line in preamble
    )


def read_hepdata(lines: list[Line], request: Request) -> list[Measurements]:
    """The blocks that hold the observable. They may differ in their qualifiers, such as Q²."""
    # A description may run over several lines, of which only the first is marked.
    end = max((i + 1 for i, line in enumerate(lines) if _ABOUT.match(line.text)), default=0)
    if earlier := [line for line in lines[:end] if _PAIR.search(line.text) and not _is_remark(line)]:
        raise earlier[0].error("another table follows this one: keep one in each file.")
    about, blocks = lines[:end], _blocks(lines[end:])
    if not blocks:
        raise lines[-1].error("the table has no rows.")
    extra = [block for block in blocks if _variable(block.title) in _KINEMATICS]
    kinds = {block.title: _observable(block.title) for block in blocks if block not in extra}
    if len(found := set(kinds.values()) - {None}) > 1 and not request.observable:
        raise blocks[0].table.header.error(f"there are {', '.join(kinds)}: choose with observable=.")
    observable = request.observable or next(iter(found), None)
    titles = [title for title, kind in kinds.items() if kind == observable]
    titles = titles or (list(kinds) if len(kinds) == 1 and not found else [])
    if not (observable and titles):
        raise blocks[0].table.header.error(
            f"the table has {', '.join(kinds)}, but no {observable or 'reduced cross-section, F2 or FL'}. "
            "For one of these under another name, pass observable='sigma_r', 'f2' or 'fl'."
        )
    chosen = [_with_kinematics(block, extra) for block in blocks if block.title in titles]
    return [_measurements(block, about, observable, request) for block in chosen if block.table.rows]


def _is_remark(line: Line) -> bool:
    return line.text.lstrip('" ').startswith("#")


def _variable(title: str) -> str:
    """The name of a kinematic variable, without its unit or LaTeX."""
    return column_name(re.sub(r"\[.*\]|(?i:\(gev.*\))|\\(rm|mathrm|text)", "", title))


def _observable(title: str) -> str | None:
    text = re.sub(r"\\(rm|mathrm|text)|\[1?\]|[\s${}\\_]", "", title).lower()
    if re.search(r"\[|/|f2\^?\(?d", text):  # it has a unit, or is a ratio or diffractive
        return None
    if match := re.match(r"f\(?([2l])", text):
        return f"f{match[1]}"
    return "sigma_r" if re.match(r"(sig|σ).*red|(sigma|sig|σ)(\^\W*)?r|tilde(sig|σ)|reduced", text) else None


def _blocks(lines: list[Line]) -> list[_Block]:
    texts = [line.text for line in lines if not _is_remark(line)] or [""]
    match = next(filter(None, map(_PAIR.search, texts)), None)
    separator = match[1] if match else max(",;\t", key=texts[0].count)
    blocks, remarks = [], []
    for line in lines:
        cells = split(line.text, separator)
        if _is_remark(line):
            remarks.append(line)
        elif not blocks or not any(re.match(r"[-+]?[.,]?\d|-$", cell) for cell in cells):
            place = next((i for i, cell in enumerate(cells) if cell.endswith(" +")), len(cells)) - 1
            if blocks and not blocks[-1].table.rows:  # that was a title
                remarks = blocks.pop().table.remarks + remarks
            pairs = [split(r.text, separator if separator in r.text else ",") for r in remarks]
            qualifiers = {_variable(pair[0]): pair[-1] for pair in pairs if len(pair) > 1}
            blocks.append(_Block(Table(line, cells, [], [], remarks, separator), place, qualifiers))
            remarks = []
        else:
            table = blocks[-1].table
            if len(cells) > len(table.names) or len(cells) <= blocks[-1].place:
                raise line.error(f"there are {len(cells)} columns, where {len(table.names)} are expected.")
            table.lines.append(line)
            table.rows.append(cells + [""] * (len(table.names) - len(cells)))
    for block in blocks:
        require_one_decimal_mark(zip(block.table.lines, block.table.rows, strict=True))
    return [block for block in blocks if block.table.rows]


def _with_kinematics(block: _Block, extra: list[_Block]) -> _Block:
    """The block with a column for each variable that a qualifier or another block gives, and no gaps."""
    table = block.table
    names = [name if name.endswith((" +", " -")) else _variable(name) for name in table.names]
    names[block.place] = "sigma_r"
    added = {
        name: [block.qualifiers[name]] * len(table.rows) for name in _KINEMATICS if name in block.qualifiers
    }
    added = {name: cells for name, cells in added.items() if name == "q_sq" or number(cells[0]) is not None}
    for other in extra:
        shared = set(_KINEMATICS) & set(other.qualifiers) & set(block.qualifiers)
        if other.points == block.points and all(other.qualifiers[k] == block.qualifiers[k] for k in shared):
            added[_variable(other.title)] = [row[other.place] for row in other.table.rows]
    added = {name: cells for name, cells in added.items() if name not in names}
    kept = [i for i, row in enumerate(table.rows) if row[block.place] != "-"]
    rows = [table.rows[i] + [cells[i] for cells in added.values()] for i in kept]
    table = table._replace(names=[*names, *added], lines=[table.lines[i] for i in kept], rows=rows)
    return block._replace(table=table)


def _measurements(block: _Block, about: list[Line], observable: str, request: Request) -> Measurements:
    table, text = block.table, "\n".join(line.text for line in about)
    flavour = request.flavour or declared_flavour([table.header, *table.remarks], about)
    listed = re.findall(r"keyword reactions:([^\n,;\t\"]*)", text)
    reactions = [block.qualifiers["re"]] if "re" in block.qualifiers else "|".join(listed).split("|")
    _require_process(table.header, [each.strip() for each in reactions if each.strip()], flavour)
    energy = re.search(r"keyword cmenergies: *([\d.]+)[\s,;\"]*$", text, re.MULTILINE)
    sqrt_s = request.sqrt_s or (number(energy[1]) if energy else None)
    columns = kinematics(table, observable, table.column("sqrts") if "sqrts" in table.names else sqrt_s)
    columns["sigma_r"] = table.column("sigma_r")
    own, shared = by_label(_errors(table, columns["sigma_r"]))
    columns |= error_columns(table.lines, own, shared.values())
    record = f"HEPData {match[1]}" if (match := _DOI.search(text)) else "HEPData"
    short = {label: re.sub(r"^sys|[\W_]", "", label.lower()) for label in shared}
    known: Mapping[Any, str] = _HERA_LABELS if set(_HERA_LABELS) <= set(short.values()) else {}
    sources = tuple(known.get(short[label], f"{record}: {label.lower()}") for label in shared)
    return Measurements(table.lines, columns, sources, flavour, observable)


def _require_process(header: Line, reactions: list[str], flavour: str) -> None:
    if re.search(r"CC(?![\w}]*BAR)", header.text) and flavour != "charm" or any("NU" in r for r in reactions):
        raise header.error("the table is of charged currents. Only neutral ones are read.")
    matches = [match for each in reactions if (match := _REACTION.fullmatch(each.upper()))]
    if reactions and not any(not match[1] or flavour in ("charm", "beauty") for match in matches):
        raise header.error(
            f"the reaction is {reactions[0]}. Only E P --> E X is read, or its charm or beauty part."
        )


def _errors(table: Table, values: Column) -> dict[str, Column]:
    """The absolute errors by label. A point may lack some."""

    def column(index: int) -> Column:
        cells = [row[index] for row in table.rows]
        numbers = [
            0.0 if cell in ("", "-") else line.value(cell.rstrip(" %"), table.names[index], False)
            for line, cell in zip(table.lines, cells, strict=True)
        ]
        return np.where([cell.endswith("%") for cell in cells], values / 100, 1) * numbers

    errors = {}
    for i, name in enumerate(table.names):
        if name.endswith(" +"):
            if (
                table.names[i + 1 : i + 2] != [f"{name[:-2]} -"]
                or [n.lower() for n in table.names].count(name.lower()) > 1
            ):
                raise table.header.error(f"'{name}' must be there once, with '{name[:-2]} -' after it.")
            errors[name[:-2]] = symmetrised(column(i), column(i + 1))
    return errors
