"""What the titles, header, units and comments of a table of cross-sections say about its numbers."""

import re
from pathlib import Path

from ...core.io.tables import Line, split
from .columns import MAX_PREAMBLE, PLAIN, Table

_PER_CENT = r"(?:%(?![a-z\d])|(?<![a-z])(?:per[- ]?cent(?:age)?s?|pct|perc|prozent|pour ?cent)(?![a-z]))"
_RELATIVE = r"(?<![a-z])(?:rel|relative|frac|fractions?|fractional)(?![a-z])"
_ERROR = r"(?<![a-z])(?:err|unc|stat|sys|dsig|precision|accuracy|deviation|last col|column 5|fifth col)"
# A number, as in "2 %", but not the last 1 of a row of units.
_AMOUNT = r"(?<![\w^*.])(?:(?<![-1][\s,;])1|(?!1\b)\d[\d.,]*|1[.,]\d+|one|two|five|ten|few|sub)"
_DENIAL = r"\b(?:not|no|never|from|than|instead of)"
# What names a per cent without making it the unit of the errors.
_HARMLESS = re.compile(
    r"^%+|^\s+%+(?=.*\w)|%%+"  # the mark of a comment
    rf"|{_AMOUNT}[ ~\\-]*{_PER_CENT}|{_PER_CENT}[- ](?:level|c\.?l\b|confidence)"
    rf"|{_DENIAL}(?:(?: given| quoted| in| as| or)* (?:{_PER_CENT}|{_RELATIVE}))+"
)
_DECLARATION = re.compile(
    rf"{_PER_CENT}|{_RELATIVE}\W*(?:\w+\W+){{0,2}}{_ERROR}|{_ERROR}[^.;]*{_RELATIVE}(?! (?:norm|lumi))"
    rf"|{_RELATIVE}[\W_]*$|{_ERROR}.* (?:/|over|divided by) ?(?:sigma|σ)"
    r"|(?:dsig\w*|δσ\w*|100) ?/ ?(?:sigma|σ)| in (?:per[- ]?mil+e?\b|‰|o/o)"
)
CROSS_SECTION = re.compile(r"(?i)sig|σ|reduced|cross|(?<![a-z])s_?r(?![a-z])")
_STRUCTURE = re.compile(r"(?i)(?<![a-z\d])f[_{]*([2l])(?:cc?|bb?)?(?![a-z\d])|(longitudinal) structure")
_SYMBOL = r"(?:f_?\{?[2l]\}?|sigma_?r?(?:ed)?)[_^{(]*"
# A quark's name, unless the title only says whether that quark is counted in.
_FLAVOUR = re.compile(
    r"(\b(?:incl\w*\.?|excl\w*\.?|with|without|no|plus|light \+|light and) (?:the )?(?:charm and )?)?"
    rf"(?<![a-z])(?:(charm|cc-?bar|c ?\\(?:bar|overline)|cq(?:bar)?|{_SYMBOL}cc?)"
    rf"|beauty|bottom(?= q| p| c| x| bottom)|bb-?bar|b ?\\(?:bar|overline)|bq(?:bar)?|{_SYMBOL}bb?)"
    r"(?![a-z=])(.{0,8}(?:mass|included|excluded))?"
)


def declares_relative_errors(table: Table, column: str) -> Line | None:
    """The first line which says that the errors are in per cent or relative. "68 % CL" does not."""
    after = table.names.index(column) + 1
    for line, row in zip(table.lines, table.rows, strict=True):
        if row[after:][:1] == ["%"]:
            return line
    for line in table.remarks:
        text = _HARMLESS.sub(" ", _about_the_errors(line, table, column).lower())
        if line.text.startswith("%") and not re.search(rf"{_ERROR}|\bin\b|gev", text):
            text = text.rstrip(" %")  # the frame of a comment
        if _DECLARATION.search(text):
            return line
    return None


def _about_the_errors(line: Line, table: Table, column: str) -> str:
    """The line, without what a header or a row of units says of further columns, which are ignored."""
    is_header = line.text == table.header.text
    is_units = table.header.number < line.number < table.lines[0].number and "gev" in line.text.lower()
    if len(table.names) == len(PLAIN) or not (is_header or is_units):
        return line.text
    text, _, comment = line.text.lstrip("#%!/ ").partition("#")
    cells = split(re.sub(r" +(?=[(\[%])" if is_header else r"^ +", "", text), table.separator)
    return (
        f"unit {cells[table.names.index(column)]} {comment}" if len(cells) == len(table.names) else line.text
    )


def declared_flavour(*groups: list[Line]) -> str:
    """The heavy quark whose production a table says that it holds, or "all".

    Args:
        *groups: Its lines of text, from the most telling. Where they name both quarks, as the title of a
            paper may, a line with only one decides, or else the file's name.
    """
    for lines in groups:
        named = [(line, quarks) for line in lines if (quarks := _quarks(line.text))]
        if not named:
            continue
        line = named[0][0]
        alone = set().union(*(quarks for _, quarks in named if len(quarks) == 1))
        by_name = {quark for quark in ("charm", "beauty") if quark in Path(line.path).name.lower()}
        for quarks in (alone, by_name):
            if len(quarks) == 1:
                return quarks.pop()
        raise line.error("the table names both charm and beauty: say which it holds, with flavour=.")
    return "all"


def _quarks(text: str) -> set[str]:
    matches = _FLAVOUR.finditer(text.lower())
    return {"charm" if match[2] else "beauty" for match in matches if not (match[1] or match[3])}


def declared_observable(lines: list[Line]) -> str | None:
    """The one structure function that a table's text names, if it does not speak of a cross-section."""
    text = "\n".join(line.text for line in lines[:MAX_PREAMBLE] if re.search("[a-cf-zσA-CF-Z]", line.text))
    named = {"f2" if match[1] == "2" else "fl" for match in _STRUCTURE.finditer(text)}
    return named.pop() if len(named) == 1 and not CROSS_SECTION.search(text) else None
