"""The syntax inside a statement: expressions, conditions, lists of attributes and the members of a LINE."""

import functools
import itertools
import math
import re
from typing import Any, NamedTuple

from ....core import InputError
from ...lattice.beam import ELECTRON_MASS, MUON_MASS, PROTON_MASS, SPEED_OF_LIGHT
from ...lattice.expressions import OPERATIONS, Expression
from .commands import IN_MADX
from .source import NAME, STRING, NotComputed, excerpt

CONSTANTS = {
    "pi": math.pi,
    "twopi": 2 * math.pi,
    "degrad": 180 / math.pi,
    "raddeg": math.pi / 180,
    "e": math.e,
    "amu0": 4e-7 * math.pi,
    "emass": ELECTRON_MASS,
    "mumass": MUON_MASS,
    "nmass": 0.93956542052,
    "umass": 0.93149410242,
    "pmass": PROTON_MASS,
    "clight": SPEED_OF_LIGHT,
    "qelect": 1.602176634e-19,
    "hbar": 6.582119569e-25,
    "erad": 2.8179403262e-15,
    "prad": 2.8179403262e-15 * ELECTRON_MASS / PROTON_MASS,
    "version": 50902.0,
}
MOST_PARENTHESES = 1000

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[ed][+-]?[0-9]+)?"
# MAD-X joins the lines of a file with nothing between them, and SAVE breaks them inside numbers.
_LINE_BREAK = re.compile(r"(?<![ \t])[ \t]*+\n\s*+")
# MAD-X passes over these between the members of a line, and needs no comma there.
_BETWEEN_MEMBERS = re.compile(r"[+&]|(?<=[a-z0-9_.$')])(?:\s++(?=[a-z0-9_])|\s*+(?=-))")
_GRAMMAR = rf"""
?sum: product | "+" product | "-" product -> negate | sum PLUS product -> binary | sum MINUS product -> binary
?product: power | product TIMES power -> binary | product OVER power -> binary
?power: atom | power RAISED atom -> binary
?atom: NUMBER -> number | NAME -> name | NAME "->" NAME -> attribute | NAME "%" NAME "->" NAME -> beam
     | NAME "(" sum ")" -> function | "(" sum ")"

condition: "(" test ")" | "(" test (AND test)+ ")" | "(" test (OR test)+ ")"
test: sum COMPARISON sum

members: "(" ","* member ("," member?)* ")"
?member: repeated | "-" repeated -> reflect
?repeated: part | NUMBER "*" part -> times
?part: NAME -> use | NAME members -> use | members -> group

AND: "&&"
OR: "||"
PLUS: "+"
MINUS: "-"
TIMES: "*"
OVER: "/"
RAISED: "^"
COMPARISON: "==" | "<>" | "<=" | ">=" | "<" | ">"
NAME: /[a-z_][a-z0-9_.$']*/
NUMBER: /{_NUMBER}/
%ignore /\s+/
"""
_SIGNED_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[+-]?[0-9]++)?")
_NAME = re.compile(NAME)
_PLAIN_MEMBERS = re.compile(rf"\(\s*+{NAME}(?:\s*+,\s*+{NAME})*+\s*+\)")
_CALL = re.compile(rf"(?<![a-z0-9_.$])({NAME})\s*+\(")
_FIELD = re.compile(rf"(?:[^,({{\"']++|\([^()]*+\)|\{{[^{{}}]*+\}}|{STRING}|[({{\"'])++")
_ATTRIBUTE = re.compile(rf"(-?)\s*+({NAME})\s*+(?:(:?)\s*+=\s*+(.+))?", re.DOTALL)


class Member(NamedTuple):
    """`count` times a name, a line with arguments or an unnamed group; reflected if `reverse`."""

    name: str | None
    members: tuple["Member", ...] = ()
    count: int = 1  # pyright: ignore[reportIncompatibleMethodOverride]
    reverse: bool = False


class Condition(NamedTuple):
    """Comparisons (left, operator, right), of which all or any must hold."""

    tests: tuple[tuple[Expression, str, Expression], ...]
    needs_all: bool


class Attribute(NamedTuple):
    """One `name=value` of a command. A bare name has no text; a negated one has the text "false"."""

    name: str
    text: str | None
    deferred: bool


class _Actions:
    """What each rule of the grammar builds. Expressions are lists of tokens in postfix order."""

    def number(self, parts: list[Any]) -> list[Any]:
        return [float(parts[0].replace("d", "e"))]

    def name(self, parts: list[Any]) -> list[Any]:
        return [CONSTANTS.get(parts[0], str(parts[0]))]

    def attribute(self, parts: list[Any]) -> list[Any]:
        return ["->".join(parts)]

    def beam(self, parts: list[Any]) -> list[Any]:
        return ["{}%{}->{}".format(*parts)]

    def negate(self, parts: list[Any]) -> list[Any]:
        return [*parts[0], "-()"]

    def function(self, parts: list[Any]) -> list[Any]:
        return [*parts[1], f"{parts[0]}()"]

    def binary(self, parts: list[Any]) -> list[Any]:
        left, operation, right = parts
        left += [*right, str(operation)]
        return left

    def test(self, parts: list[Any]) -> tuple[Expression, str, Expression]:
        return tuple(parts[0]), str(parts[1]), tuple(parts[2])

    def condition(self, parts: list[Any]) -> Condition:
        return Condition(tuple(parts[::2]), needs_all="||" not in parts[1:2])

    def members(self, parts: list[Any]) -> tuple[Member, ...]:
        return tuple(parts)

    def use(self, parts: list[Any]) -> Member:
        member = Member(str(parts[0]), *parts[1:])
        if any(argument != Member(argument.name) for argument in member.members):
            raise InputError(
                f"The arguments of the line {member.name} must be names, since MAD-X misreads anything "
                "else: define a line and pass its name."
            )
        return member

    def group(self, parts: list[Any]) -> Member:
        return Member(None, parts[0])

    def reflect(self, parts: list[Any]) -> Member:
        return parts[0]._replace(reverse=True)

    def times(self, parts: list[Any]) -> Member:
        count = self.number(parts)[0]
        if not count.is_integer():
            raise InputError(f"A line is repeated a whole number of times, not {excerpt(parts[0])}.")
        return parts[1]._replace(count=min(int(count), 10**18))


@functools.cache
def _parser() -> Any:
    import lark

    return lark.Lark(_GRAMMAR, parser="lalr", start=["sum", "condition", "members"], transformer=_Actions())


def _parse(text: str, start: str, what: str, most_parentheses: int = MOST_PARENTHESES) -> Any:
    import lark

    if text.count("(") > most_parentheses:
        depths = itertools.accumulate(1 if bracket == "(" else -1 for bracket in re.findall(r"[()]", text))
        if max(depths) > most_parentheses:
            raise InputError(f"Parentheses are nested more than {most_parentheses} deep.")
    plain = _BETWEEN_MEMBERS.sub(",", text) if start == "members" else _LINE_BREAK.sub("", text)
    try:
        return _parser().parse(plain, start=start)
    except lark.UnexpectedInput as fault:
        at_end = getattr(getattr(fault, "token", None), "type", "") == "$END"
        where = "it ends too early" if at_end else f"unexpected {excerpt(plain[fault.pos_in_stream :])}"
        raise InputError(f"Cannot read {what} {excerpt(text)}: {where}.{_advice(text, start)}") from None


def _advice(text: str, start: str) -> str:
    if start != "members" and re.search(r"[-+*/^]\s*+[-+]", text):
        return " MAD-X needs parentheses around a sign that follows an operator, as in 2*(-3)."
    if start == "members" and re.search(r"[-*]\s*+-|\*\s*+[0-9]", text):
        return " MAD-X needs parentheses after a first sign and count, as in 2*(-cell) and 2*(3*cell)."
    if start == "condition":
        return (
            " MAD-X takes comparisons (== <> < > <= >=), not in parentheses, joined all by && or all by ||."
        )
    if "->" in text and "[" in text:
        return " MAD-X cannot read an entry of an array in an expression."
    return " Is a ';' or a ',' missing?" if "\n" in text else ""


def _check_functions(text: str) -> None:
    for name in _CALL.findall(_LINE_BREAK.sub("", text)):
        if name in ("ranf", "gauss", "tgauss"):
            raise InputError(
                f"{name}() is not supported: it draws random numbers. {IN_MADX} Or use tracking.with_errors."
            )
        if name in ("table", "tabindex", "tabstring"):
            raise NotComputed(f"{name}() reads the results of MAD-X's own commands. {IN_MADX}")
        if f"{name}()" not in OPERATIONS:
            raise InputError(f"MAD-X has no function {excerpt(name)}.")


def simple_expression(text: str) -> Expression | None:
    """A lone number or name, as most values are, read without the parser. None for anything else."""
    if _SIGNED_NUMBER.fullmatch(text):
        return (float(text),)
    return (CONSTANTS.get(text, text),) if _NAME.fullmatch(text) else None


def parse_expression(text: str) -> Expression:
    """An arithmetic expression."""
    _check_functions(text)
    return tuple(_parse(text, "sum", "the expression"))


def parse_condition(text: str) -> Condition:
    """The parenthesised condition of IF or WHILE."""
    _check_functions(text)
    return _parse(text, "condition", "the condition")


def parse_members(text: str) -> tuple[Member, ...]:
    """The parenthesised members of a LINE."""
    if _PLAIN_MEMBERS.fullmatch(text):
        return tuple(map(Member, _NAME.findall(text)))
    return _parse(text, "members", "the line", most_parentheses=100)


def split_fields(text: str) -> list[str]:
    """The parts between the commas that are outside brackets and strings."""
    return [field for part in _FIELD.findall(text) if (field := part.strip())]


def parse_attributes(text: str) -> list[Attribute]:
    """The attributes of a command or an element, with their values as text."""
    attributes = []
    for field in split_fields(text):
        match = _ATTRIBUTE.fullmatch(field)
        if not match or (match[1] and match[4]):
            raise InputError(f"Cannot read the attribute {excerpt(field)}: expected name=value.")
        attributes.append(Attribute(match[2], "false" if match[1] else match[4], bool(match[3])))
    return attributes
