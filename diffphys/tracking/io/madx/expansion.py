"""A LINE or a SEQUENCE flattened into elements in order, with the drifts between them."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from ....core import InputError
from ....core.text import suggestion
from ...lattice.definitions import GAP_TOLERANCE, MOST_ELEMENTS, Space
from ...lattice.expressions import Expression, is_number
from .attributes import CLASSES
from .grammar import Member
from .scope import MOST_NESTING, MOST_PLACEMENTS, LineRecord, Placement, Scope, SequenceRecord
from .source import Place, error, excerpt


class Expansion(NamedTuple):
    """Element names in order, and the `fills` and `gaps` of a lattice.

    Sub-sequences add `markers`, and hold the elements that are `nested`. `numbers` then says which one of
    its name each element is in its own sequence, since that is how MAD-X counts.
    """

    names: list[str]
    fills: dict[int, Space]
    gaps: dict[int, Space]
    markers: frozenset[str] = frozenset()
    nested: frozenset[str] = frozenset()
    numbers: tuple[int, ...] = ()


def expand(scope: Scope, name: str, known: dict[str, float]) -> Expansion:
    """Flatten a line or a sequence. `known` caches the values of references."""
    record = scope.beamlines[name]
    scope.journal.place = record.place
    if isinstance(record, SequenceRecord):
        return _Sequences(scope, known).expand(name, record)
    return Expansion(_Lines(scope).member(Member(name), {}, record.place, 0), {}, {})


def centres(scope: Scope, name: str, record: SequenceRecord, flat: bool) -> list[Placement]:
    """The placements of a sequence, or if `flat` those of all its elements, each at its centre."""
    return _Sequences(scope, {}).centres(name, record, flat)


def contents(record: LineRecord | SequenceRecord) -> Iterator[str]:
    """The names that a line or a sequence mentions."""
    if isinstance(record, SequenceRecord):
        yield from (placement.name for placement in record.placements)
        return
    pending = list(record.members)
    while pending:
        member = pending.pop()
        pending += member.members
        if member.name:
            yield member.name


def _too_large(place: Place) -> InputError:
    return error(place, f"The ring would have more than {MOST_ELEMENTS} elements.")


class _Lines:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._expanded: dict[str, list[str]] = {}
        self._open: list[str] = []

    def _members(
        self, members: tuple[Member, ...], bound: dict[str, list[str]], place: Place, depth: int
    ) -> list[str]:
        names: list[str] = []
        for member in members:
            names += self.member(member, bound, place, depth + 1)
            if len(names) > MOST_ELEMENTS:
                raise _too_large(place)
        return names

    def member(self, member: Member, bound: dict[str, list[str]], place: Place, depth: int) -> list[str]:
        """The elements of one member of a line whose arguments are `bound`."""
        if depth > MOST_NESTING:
            raise error(place, f"Lines are nested more than {MOST_NESTING} deep.")
        if member.name is None:
            names = self._members(member.members, bound, place, depth)
        elif member.name in bound and not member.members:
            names = bound[member.name]
        else:
            arguments = [self.member(argument, bound, place, depth + 1) for argument in member.members]
            names = self._named(member.name, arguments, place, depth)
        if len(names) * member.count > MOST_ELEMENTS:
            raise _too_large(place)
        self._scope.journal.spend(0.4 + len(names) * member.count / 200)
        return (names[::-1] if member.reverse else names) * member.count

    def _named(self, name: str, arguments: list[list[str]], place: Place, depth: int) -> list[str]:
        if not arguments and name in self._expanded:
            return self._expanded[name]
        line = self._scope.beamlines.get(name)
        if not isinstance(line, LineRecord):
            if self._scope.element(name) is None or arguments:
                known = [*self._scope.elements, *self._scope.beamlines]
                hint = " A sequence cannot be part of a LINE." if line else suggestion(name, known)
                what = "line" if arguments else "element or line"
                raise error(place, f"There is no {what} {excerpt(name)}.{hint}")
            return [name]
        if name in self._open:
            raise error(line.place, f"The line {name} contains itself.")
        if len(arguments) != (count := len(line.arguments)):
            raise error(place, f"The line {name} takes {count} arguments, not {len(arguments)}.")
        self._open.append(name)
        bound = dict(zip(line.arguments, arguments, strict=True))
        names = self._members(line.members, bound, line.place, depth)
        self._open.pop()
        if not arguments:
            self._expanded[name] = names
        return names


class _Point:
    """A point on the orbit, whose distance from its `parent` is a weighted sum of `terms` and `lengths`.

    Distances are taken through the nearest common ancestor, so they stay short in long chains of FROM.
    """

    __slots__ = ("depth", "lengths", "parent", "place", "position", "terms")

    def __init__(self, place: Place, parent: "_Point | None", *terms: tuple[Expression, float]) -> None:
        self.place, self.parent, self.terms = place, parent, list(terms)
        self.lengths: list[tuple[int, float]] = []
        self.depth, self.position = -1, 0.0


class _Sequences:
    def __init__(self, scope: Scope, known: dict[str, float]) -> None:
        self._scope, self._known = scope, known
        self._names: list[str] = []
        self._centres: list[_Point] = []
        self._lengths: list[float] = []
        self._numbers: list[int] = []
        self._markers: set[str] = set()
        self._nested: set[str] = set()
        self._sizes: dict[str, int] = {}

    def _value(self, expression: Expression, place: Place) -> float:
        self._scope.journal.place = place
        value = self._scope.value(expression, self._known)
        if not math.isfinite(value):
            raise error(place, f"A position or a length here is {value}.")
        return value

    def _size(self, name: str, record: SequenceRecord, path: tuple[str, ...]) -> int:
        """Count the elements beforehand, so that too many are refused before any is made."""
        if name in path or len(path) > MOST_NESTING:
            fault = "contains itself" if name in path else f"is nested more than {MOST_NESTING} deep"
            raise error(record.place, f"The sequence {name} {fault}.")
        if name not in self._sizes:
            inner = [(p.name, self._subsequence(p.name)) for p in record.placements]
            self._sizes[name] = sum(
                2 + self._size(key, sub, (*path, name)) if sub else 1 for key, sub in inner
            )
            if self._sizes[name] > MOST_PLACEMENTS:
                raise _too_large(record.place)
        return self._sizes[name]

    def _subsequence(self, name: str) -> SequenceRecord | None:
        record = self._scope.beamlines.get(name)
        return record if isinstance(record, SequenceRecord) and name not in self._scope.elements else None

    def _add(self, name: str, centre: _Point, length: float, number: int = 1) -> None:
        self._names.append(name)
        self._numbers.append(number)
        self._centres.append(centre)
        self._lengths.append(length)

    def _lay_out(
        self, name: str, record: SequenceRecord, start: _Point, end: _Point
    ) -> dict[str, list[_Point]]:
        """Add the elements of a sequence, and return the centres of what it places by name."""
        first = len(self._names)
        own: dict[str, list[_Point]] = {f"{name}$start": [start], f"{name}$end": [end]}
        relative: list[tuple[_Point, str]] = []
        for place, placed, at, origin in record.placements:
            centre = _Point(place, start, (at, 1.0))
            own.setdefault(placed, []).append(centre)
            if origin:
                relative.append((centre, origin))
            if sub := self._subsequence(placed):
                self._lay_out_subsequence(placed, sub, centre, record.refer)
            elif element := self._scope.element(placed):
                thin = element.kind in CLASSES and CLASSES[element.kind].is_thin
                if record.refer and not thin:
                    centre.lengths.append((len(self._names), record.refer))
                length = 0.0 if thin else self._value((f"{placed}->l",), element.place)
                self._add(placed, centre, length, len(own[placed]))
            else:
                raise error(place, f"There is no element or sequence {placed} any more.")
        if any(origin.partition("[")[0] not in own for _, origin in relative):
            nested: dict[str, list[_Point]] = {}
            for placed, centre in zip(self._names[first:], self._centres[first:], strict=True):
                nested.setdefault(placed, []).append(centre)
            own = nested | own
        for centre, origin in relative:
            centre.parent = _find(own, origin, name, centre.place)
        return own

    def _lay_out_subsequence(self, name: str, record: SequenceRecord, centre: _Point, refer: float) -> None:
        start = _Point(centre.place, centre, (record.length, -0.5))
        end = _Point(record.place, start, (record.length, 1.0))
        self._markers |= {f"{name}$start", f"{name}$end"}
        self._add(f"{name}$start", start, 0.0)
        points = self._lay_out(name, record, start, end)
        self._nested.update(placement.name for placement in record.placements)
        self._add(f"{name}$end", end, 0.0)
        centre.terms += [(record.length, refer)] if refer else []
        if not record.refpos:
            return
        # The named element lies at the given position. FROM this sequence still counts from `centre`.
        start.terms = [(record.length, -refer)] if refer else []
        point = _find(points, record.refpos, name, record.place)
        seen: set[_Point] = set()
        while point is not start:
            if point in seen or point.parent is None:
                raise error(point.place, "This position depends on itself through FROM.")
            seen.add(point)
            self._scope.journal.spend(0.2 * (1 + len(point.terms)))
            start.terms += [(term, -weight) for term, weight in point.terms]
            start.lengths += [(index, -weight) for index, weight in point.lengths]
            point = point.parent

    def _locate(self, point: _Point) -> None:
        """Give a point and its ancestors their depths and positions."""
        chain: list[_Point] = []
        while point.depth < 0:
            if point.depth == -2 or point.parent is None:
                raise error(point.place, "This position depends on itself through FROM.")
            point.depth = -2
            chain.append(point)
            point = point.parent
        for child in reversed(chain):
            offset = 0.0
            for term, weight in child.terms:
                offset += weight * self._value(term, child.place)
            for index, weight in child.lengths:
                offset += weight * self._lengths[index]
            child.depth, child.position = point.depth + 1, offset + point.position
            point = child

    def _distance(self, a: _Point, b: _Point, shift: float) -> tuple[Expression, dict[int, float]]:
        """From `a` to `b`, plus `shift`: an expression, and weights of the elements' lengths."""
        live: list[object] = []
        lengths: dict[int, float] = {}
        fixed, steps = 0.0, 0
        while a is not b:
            point, sign = (a, -1.0) if a.depth > b.depth else (b, 1.0)
            for term, weight in point.terms:
                if is_number(term):
                    fixed += sign * weight * term[0]
                elif abs(weight) == 1:
                    live += [*term, "+" if sign * weight > 0 else "-"]
                else:
                    live += [*term, sign * weight, "*", "+"]
            for index, weight in point.lengths:
                lengths[index] = lengths.get(index, 0.0) + sign * weight
            assert point.parent
            a, b = (point.parent, b) if point is a else (a, point.parent)
            steps += 1
        self._scope.journal.spend(0.2 * max(0, steps - 4) + 0.02 * len(live))
        return (fixed + shift, *live), lengths

    def _begin(self, name: str, record: SequenceRecord) -> tuple[_Point, _Point, dict[str, list[_Point]]]:
        start = _Point(record.place, None)
        start.depth = 0
        end = _Point(record.place, start, (record.length, 1.0))
        return start, end, self._lay_out(name, record, start, end)

    def centres(self, name: str, record: SequenceRecord, flat: bool) -> list[Placement]:
        self._scope.journal.spend(self._size(name, record, ()) / 10)
        own = {key: iter(points) for key, points in self._begin(name, record)[2].items()}
        outermost = ((x.name, next(own[x.name])) for x in record.placements)
        points = list(zip(self._names, self._centres, strict=True) if flat else outermost)
        for _, point in points:
            self._locate(point)
        return [Placement(point.place, placed, (point.position,), None) for placed, point in points]

    def expand(self, name: str, record: SequenceRecord) -> Expansion:
        self._scope.journal.budget += 2 * self._size(name, record, ())
        start, end, _ = self._begin(name, record)
        count = len(self._names)
        # The two ends go last, so that the start has the index -1.
        self._add("the end of the sequence", end, 0.0)
        self._add("the start of the sequence", start, 0.0)
        names: list[str] = []
        moved: list[int] = []
        spaces: list[tuple[bool, int, Expression, dict[int, float]]] = []
        drifts = (key for n in range(2**62) if (key := f"drift_{n}") not in self._scope.elements)
        for i in range(count + 1):
            before, after = self._centres[i - 1], self._centres[i]
            self._locate(after)
            # In MAD-X's order of operations, since real files have gaps of just the tolerance.
            gap = (after.position - self._lengths[i] / 2) - (before.position + self._lengths[i - 1] / 2)
            if not gap >= -GAP_TOLERANCE:
                raise error(after.place, f"{self._names[i]} overlaps {self._names[i - 1]} by {-gap:.6g} m.")
            is_fill = gap > GAP_TOLERANCE
            base, weights = self._distance(before, after, 0.0 if is_fill else -gap)
            for neighbour in (i - 1, i):
                if 0 <= neighbour < count:
                    weights[neighbour] = weights.get(neighbour, 0.0) - 0.5
            spaces.append((is_fill, len(names), base, weights))
            if is_fill:
                names.append(next(drifts))
            moved.append(len(names))
            names.append(self._names[i])
        by_index = dict(zip(moved, self._numbers, strict=False))
        numbers = tuple(by_index.get(i, 1) for i in range(len(names) - 1)) if self._nested else ()
        expansion = Expansion(names[:-1], {}, {}, frozenset(self._markers), frozenset(self._nested), numbers)
        for is_fill, index, base, weights in spaces:
            lengths = tuple([(moved[i], weight) for i, weight in weights.items() if weight])
            (expansion.fills if is_fill else expansion.gaps)[index] = Space(base, lengths)
        return expansion


def _find(points: dict[str, list[_Point]], wanted: str, sequence: str, place: Place) -> _Point:
    match = re.fullmatch(r"([^\[]+)(?:\[([0-9]{1,9})\])?", wanted)
    found, number = (points.get(match[1], []), int(match[2] or 1)) if match else ([], 1)
    if not 1 <= number <= len(found):
        raise error(place, f"The sequence {sequence} has no element {excerpt(wanted)} to count from.")
    return found[number - 1]
