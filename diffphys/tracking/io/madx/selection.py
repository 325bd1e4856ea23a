"""Ranges such as `qf[2]/#e`, and the elements that SELECT chooses."""

import collections
import re
from collections.abc import Callable, Iterable, Sequence

from ....core import InputError
from .definitions import flag, reject_unknown, word
from .expansion import Expansion
from .grammar import parse_attributes
from .scope import Scope
from .source import excerpt

Label = tuple[str, int]
"""The name of an element, and which one of that name it is, counted from 1."""

_MOST_STARS = 4  # the time to match a pattern is of this power in the length of a name
_LABEL = re.compile(r"([^\[\]]+)(?:\[([0-9]{1,9})\])?")
_SELECT = "flag range class pattern sequence full clear slice thick step at column".split()  # noqa: SIM905


def labels(names: Iterable[str]) -> list[Label]:
    """The label of each element of a list."""
    counts: collections.Counter[str] = collections.Counter()
    return [(name, counts.update([name]) or counts[name]) for name in names]


def range_labels(expansion: Expansion) -> list[Label]:
    """The labels by which commands know the elements. They repeat if a sub-sequence does."""
    names, numbers = expansion.names, expansion.numbers
    return list(zip(names, numbers, strict=True)) if numbers else labels(names)


def first_indices(found: Sequence[Label]) -> dict[Label, int]:
    """The element that each label means in a range."""
    return {label: i for i, label in reversed(list(enumerate(found)))}


def parse_label(text: str) -> Label:
    """`qf[2]`, or `qf` for the first."""
    match = _LABEL.fullmatch(text.strip().lower())
    return (match[1], int(match[2] or 1)) if match else (text, 0)


def ends(text: str, sequence: str, count: int, find: Callable[[Label], int | None]) -> tuple[int, int] | None:
    """The first and the last index of a range among `count` elements, or None if `find` lacks one."""
    special = {"#s": 0, f"{sequence}$start": 0, "#e": count - 1, f"{sequence}$end": count - 1}
    parts = [parse_label(part) for part in ("#s/#e" if text.lower() == "full" else text).split("/", 1)]
    first, last = (special[x[0]] if x[0] in special else find(x) for x in (parts[0], parts[-1]))
    return None if first is None or last is None else (first, last)


def selected(
    scope: Scope, selects: list[str], sequence: str, names: Sequence[str], find: Callable[[Label], int | None]
) -> list[int]:
    """The indices of the elements that any of these SELECT commands chooses, as they come to them."""
    chosen: dict[int, None] = {}
    for text in selects:
        given = {attribute.name: attribute for attribute in parse_attributes(text)}
        for key in given:
            reject_unknown("SELECT", key, _SELECT)
        is_full = "full" in given and flag(given["full"])
        words = {key: word(given[key]).lower() for key in ("range", "class", "pattern") if key in given}
        words = {} if is_full else words
        if not (span := ends(words.get("range", "full"), sequence, len(names), find)):
            scope.journal.warn(
                f"{sequence} has no range {words['range']}, so it selects nothing, as in MAD-X."
            )
            continue
        first, last = span
        within = range(first, last + 1) if first <= last else [*range(first, len(names)), *range(last + 1)]
        scope.journal.spend(1 + len(within) / 20)
        matches = _pattern(words.get("pattern", "any"))
        passing = {
            name
            for name in {names[i] for i in within}
            if matches(name) and (not words.get("class") or _descends(scope, name, words["class"]))
        }
        chosen |= dict.fromkeys(i for i in within if names[i] in passing)
    return list(chosen)


def _pattern(text: str) -> Callable[[str], object]:
    """MAD-X's regular expressions know only `^ $ . * [ ]` and the backslash."""
    if text.count("*") > _MOST_STARS:
        raise InputError(f"The pattern {excerpt(text)} has more than {_MOST_STARS} stars.")
    escaped = re.sub(r"\\(.)|([+?(){}|]|\$(?!\Z))", lambda match: re.escape(match[1] or match[2]), text)
    try:
        search = re.compile("" if text == "any" else escaped).search
    except re.error as fault:
        raise InputError(f"Cannot read the pattern {excerpt(text)}: {fault.msg}.") from None
    return lambda name: search(name[:48])  # MAD-X's longest name


def _descends(scope: Scope, name: str, ancestor: str) -> bool:
    element, seen = scope.element(name), {name}
    if element is None:
        return False
    kind = element.kind
    while element and element.parent and element.parent[0] not in seen:
        seen.add(element.parent[0])
        element = scope.elements.get(element.parent[0])
    return ancestor == kind or ancestor in seen
