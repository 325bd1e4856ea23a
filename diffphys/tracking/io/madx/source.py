"""MAD-X text cut into statements that know where they came from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ....core import InputError
from ....core.io.files import TYPESET

NAME = r"[a-z_][a-z0-9_.$']*+"
STRING = r""""[^"\n]*+"|'(?<![A-Za-z0-9_.$']')[^'\n]*+'"""  # an apostrophe after a name is part of it
_STRING_OR_COMMENT = re.compile(rf"({STRING})|(?:!|//)[^\n]*+|/\*.*?(\*/|\Z)", re.DOTALL)
_TYPESET_STRING = re.compile(
    rf"({STRING})|[\u201c\u201e\u2018][^\u201c\u201d\u2019\n]{{0,1000}}+[\u201c\u201d\u2019]"
)
_FENCE = re.compile(r"^[ \t]*+```\w*+[ \t]*+$", re.MULTILINE)
_STRINGS = re.compile(f"({STRING})")
_BLANK = re.compile(r"[\s;\x1a]*+")
_PLAIN = re.compile(rf"""(?:[^;"']++|{STRING}|["'])*+""")
_BLOCK_HEAD = re.compile(
    rf"(?:(?:if|else\s*if|while)\s*\([^{{;]*+|else\s*|{NAME}\s*+(?:\([^();]*+\)\s*)?:\s*macro\s*(?::?=\s*)?)\{{",
    re.IGNORECASE,
)
_CONTINUATION = re.compile(r"&(?<!&&)(?=[ \t]*+\n)")  # of MAD-8
_BRACE = re.compile(rf"{STRING}|[{{}}]")


class Place(NamedTuple):
    """A line of a file. Line 0 stands for a source that has no lines."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file


class LocatedError(InputError):
    """An error whose message starts with its file and line."""


class NotComputed(InputError):
    """A value that only MAD-X's own commands give. It is an error once the ring or a condition needs it."""


def error(place: Place, message: object) -> LocatedError:
    """The error to raise for a fault at `place`."""
    return LocatedError(f"{place}: {message}")


def excerpt(text: str) -> str:
    """The start of some source text, quoted for a message."""
    text = " ".join(text[:200].split())
    return repr(text if len(text) <= 60 else text[:57] + "...")


def advice(statement: str) -> str:
    """What an editor or a spreadsheet may have done to a statement that has failed."""
    bare = without_strings(statement[:1000])
    if "\ufffd" in bare:
        return " The statement is not in UTF-8: save the file as UTF-8."
    if re.search(r"=[^,{}=]*\d,\d", bare):
        return " MAD-X has no decimal comma and no separator of thousands: write 1234.5."
    if statement.startswith('"'):
        return " Has a spreadsheet put the line in quotes? Save it as plain text."
    if re.match(r"#|[^\s:=,]+ [^:=\n]*\n", bare):
        return " If this line is a title or a comment, start it with '!'."
    return ""


class Block(NamedTuple):
    """The text between two braces."""

    text: str
    place: Place


class Statement(NamedTuple):
    """A statement without its semicolon, or the head of a macro, a branch or a loop with its `block`."""

    text: str
    place: Place
    block: Block | None = None
    has_semicolon: bool = True


def _blanked(match: re.Match[str]) -> str:
    """A string as it is, or a comment's line ends. An open `/*` stays, to fail if it is ever reached."""
    return match[1] or ("/*" if match[2] == "" else " " + "\n" * match[0].count("\n"))


def plain_script(text: str) -> str:
    """A file without comments and Markdown's fences, with typeset signs made plain outside strings."""
    if not text.isascii():
        text = _TYPESET_STRING.sub(lambda match: match[1] or f'"{match[0][1:-1]}"', text)
    text = _CONTINUATION.sub("", _STRING_OR_COMMENT.sub(_blanked, _FENCE.sub("", text)))
    if text.isascii():
        return text
    return "".join(part if i % 2 else part.translate(TYPESET) for i, part in enumerate(_STRINGS.split(text)))


def lower_case(text: str) -> str:
    """The text in lower case outside its strings."""
    if '"' not in text and "'" not in text:
        return text.lower()
    return "".join(part if i % 2 else part.lower() for i, part in enumerate(_STRINGS.split(text)))


def without_strings(text: str) -> str:
    """The text with its quoted strings emptied."""
    return _STRINGS.sub('""', text)


def unquoted(text: str) -> str:
    """A word or a string without its quotes."""
    return text[1:-1] if _STRINGS.fullmatch(text) else text


def statements(text: str, start: Place, is_file: bool = False) -> Iterator[Statement]:
    """Yield the statements of text without comments, lazily, since anything may follow a RETURN."""
    position, counted, line = 0, 0, start.line
    while (position := _end(_BLANK, text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted, place = position, Place(start.file, line)
        if head := _BLOCK_HEAD.match(text, position):
            end = _closing_brace(text, head.end(), place)
            block = Block(text[head.end() : end], Place(start.file, line + head[0].count("\n")))
            yield Statement(head[0][:-1].rstrip(), place, block)
        else:
            end = _end(_PLAIN, text, position)
            statement = text[position:end].rstrip()
            if end == len(text) and is_file and statement.lower() not in ("return", "stop", "exit", "quit"):
                fault = "A /* comment is never closed" if statement.endswith("/*") else "A ';' is missing"
                raise error(place, f"{fault}: the file ends in {excerpt(statement)}.")
            yield Statement(statement, place, has_semicolon=end < len(text) or is_file)
        position = min(end + 1, len(text))


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _closing_brace(text: str, position: int, place: Place) -> int:
    depth = 1
    for match in _BRACE.finditer(text, position):
        depth += (match[0] == "{") - (match[0] == "}")
        if not depth:
            return match.start()
    raise error(place, "This '{' is never closed.")
