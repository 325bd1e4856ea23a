"""SEQEDIT and its commands, and EXTRACT."""

import bisect
import collections
import dataclasses

from ....core import InputError
from ....core.text import suggestion
from ...lattice.expressions import Expression
from .definitions import Definer, reject_unknown, word
from .expansion import centres, expand
from .grammar import Attribute
from .scope import MOST_PLACEMENTS, ElementRecord, Placement, Scope, SequenceRecord
from .selection import Label, labels, parse_label, selected
from .source import Place, excerpt

Given = dict[str, Attribute]

EDITS = {
    "flatten": (),
    "reflect": (),
    "cycle": ("start",),
    "install": ("element", "class", "at", "from"),
    "move": ("element", "by", "to", "from"),
    "remove": ("element",),
    "replace": ("element", "by"),
}
"""The commands between SEQEDIT and ENDEDIT, with their attributes."""


@dataclasses.dataclass(eq=False)
class _Node:
    """A placement, and the `position` by which MAD-X sorts it."""

    place: Place
    name: str
    at: Expression
    position: float
    origin: "_Node | str | None" = None


def _required(command: str, given: Given, key: str) -> str:
    if key not in given:
        raise InputError(f"{command.upper()} needs {key}=.")
    return word(given[key]).lower()


def _as_sequence(scope: Scope, name: str) -> SequenceRecord:
    """A sequence, or the one that USE makes of a line."""
    record = scope.beamlines.get(name)
    if record is None:
        raise InputError(f"There is no sequence {excerpt(name)}.{suggestion(name, scope.beamlines)}")
    if isinstance(record, SequenceRecord):
        return record
    known, placements, s = {}, [], 0.0
    for member in expand(scope, name, known).names:
        length = scope.length(member, known)
        placements.append(Placement(record.place, member, (s + length / 2,), None))
        s += length
    return SequenceRecord(record.place, (s,), 0.0, None, placements)


class SequenceEditor:
    """One sequence between SEQEDIT and ENDEDIT. As in MAD-X, `qf[2]` keeps its number when `qf[1]` goes.

    Args:
        selects: The SELECT commands with flag=seqedit, now and later.
    """

    def __init__(self, definer: Definer, name: str, selects: list[str]) -> None:
        self.name, self._definer, self._selects = name, definer, selects
        self._scope, self._journal = definer.scope, definer.journal
        self.place = self._journal.place
        self._record = _as_sequence(self._scope, name)
        self._flattened: set[str] = set()  # the names that came out of sub-sequences
        positions = centres(self._scope, name, self._record, flat=False)
        placements = zip(self._record.placements, positions, strict=True)
        self._begin([_Node(x.place, x.name, x.at, centre.at[0], x.origin) for x, centre in placements])
        for node in self._nodes:
            if isinstance(node.origin, str):
                node.origin = self._labelled.get(parse_label(node.origin), node.origin)

    def _begin(self, nodes: list[_Node]) -> None:
        self._nodes = nodes
        self._labelled = dict(zip(labels(node.name for node in nodes), nodes, strict=True))
        self._counts = collections.Counter(node.name for node in nodes)
        self._journal.place = self.place

    def record(self) -> SequenceRecord:
        """The sequence as it is now."""
        self._journal.spend(len(self._nodes) / 20)
        texts = dict(zip(self._nodes, labels(node.name for node in self._nodes), strict=True))
        placements = []
        for node in self._nodes:
            at, origin = node.at, node.origin
            if isinstance(origin, _Node) and origin in texts:
                origin = "{}[{}]".format(*texts[origin])
            elif isinstance(origin, _Node):  # it was removed, and its place remains
                at, origin = (*at, origin.position, "+"), None
            placements.append(Placement(node.place, node.name, at, origin))
        return self._record._replace(placements=placements)

    def edit(self, command: str, given: Given) -> None:
        """Carry out one of the `EDITS`."""
        for key in given:
            reject_unknown(command.upper(), key, EDITS[command])
        self._journal.spend(len(self._nodes) / 2000)
        if command in ("flatten", "reflect", "cycle"):
            self._rearrange(command, given)
        elif command == "install":
            self._install(given)
        else:
            for node in self._chosen(_required(command, given, "element")):
                if node.name in self._flattened:
                    self._journal.warn(
                        f"This {command.upper()} is carried out, but MAD-X may ignore one that shares its "
                        "SEQEDIT with the FLATTEN of a sub-sequence: give each its own, and the two agree."
                    )
                if command == "move":
                    self._move(node, given)
                elif command == "remove":
                    self._nodes.remove(node)
                elif self._exists(name := _required(command, given, "by")):
                    node.name = name
                    self._label(node)

    def _find(self, label: Label) -> int | None:
        node = self._labelled.get(label)
        return self._nodes.index(node) if node and node.name == label[0] and node in self._nodes else None

    def _chosen(self, text: str) -> list[_Node]:
        if text == "selected":
            names = [node.name for node in self._nodes]
            indices = sorted(selected(self._scope, self._selects, self.name, names, self._find))
            return [self._nodes[i] for i in indices if "$" not in names[i]]
        if (index := self._find(parse_label(text))) is None:
            self._journal.warn(f"{self.name} has no element {text}, so this edit is ignored, as in MAD-X.")
            return []
        return [self._nodes[index]]

    def _origins(self, given: Given) -> list[_Node]:
        """What `from=` names, which may also be an end of the sequence."""
        text = word(given["from"]).lower()
        if text not in (f"{self.name}$start", f"{self.name}$end"):
            return self._chosen(text)
        position = self._scope.value(self._record.length) * text.endswith("$end")
        return [_Node(self.place, text, (position,), position)]

    def _exists(self, name: str) -> bool:
        if not (exists := self._scope.element(name) is not None):
            self._journal.warn(f"There is no element {name}, so this edit is ignored, as in MAD-X.")
        return exists

    def _label(self, node: _Node) -> None:
        self._counts[node.name] += 1
        self._labelled[node.name, self._counts[node.name]] = node

    def _insert(self, node: _Node) -> None:
        self._nodes.insert(bisect.bisect(self._nodes, node.position, key=lambda x: x.position), node)
        if len(self._nodes) > MOST_PLACEMENTS:
            raise InputError(f"A sequence can place at most {MOST_PLACEMENTS} elements.")

    def _install(self, given: Given) -> None:
        name = _required("install", given, "element")
        if "at" not in given or not given["at"].text:
            raise InputError("INSTALL needs at=.")
        if "class" in given and self._exists(parent := word(given["class"]).lower()):
            self._definer.element(name, parent, [])
        if not self._exists(name):
            return
        at = self._definer.expression(given["at"].text, given["at"].deferred)
        offset = self._scope.value(at) + self._record.refer * self._scope.length(name)
        for origin in self._origins(given) if "from" in given else [None]:
            node = _Node(self._journal.place, name, at, offset + (origin.position if origin else 0), origin)
            self._insert(node)
            self._label(node)

    def _move(self, node: _Node, given: Given) -> None:
        key = "by" if "by" in given else "to"
        if key not in given or not (text := given[key].text):
            raise InputError("MOVE needs by= or to=.")
        (distance,) = self._definer.expression(text, deferred=False)
        to_centre = self._record.refer * self._scope.length(node.name)
        if key == "by":
            position = node.position + distance
            self._warn_of_refer("MOVE", bool(to_centre))
        elif "from" not in given:
            position = distance + to_centre
        elif origins := self._origins(given):
            position = origins[0].position + distance + to_centre
        else:
            return
        self._nodes.remove(node)
        followers, shift = [node], position - node.position
        while followers := [x for x in self._nodes if x.origin in followers]:
            self._journal.spend(len(self._nodes) / 200)
            for follower in followers:
                follower.position += shift
        node.at, node.position, node.origin = (position - to_centre,), position, None
        self._insert(node)

    def _warn_of_refer(self, command: str, matters: bool) -> None:
        if matters:
            self._journal.warn(
                f"In a sequence with refer=entry or exit, MAD-X's {command} also shifts elements by half "
                "their length, which is not done here. FLATTEN first, and the two agree."
            )

    def _rearrange(self, command: str, given: Given) -> None:
        """The edits after which all positions are numbers, and those of the centres."""
        scope, record, place = self._scope, self.record(), self._journal.place
        start = self._chosen(_required(command, given, "start")) if command == "cycle" else []
        if command == "cycle" and not start:
            return
        self._warn_of_refer(command.upper(), bool(command != "flatten" and record.refer))
        inner = (scope.beamlines.get(node.name) for node in self._nodes)
        if command != "flatten" and any(isinstance(x, SequenceRecord) and x.refpos for x in inner):
            raise InputError(f"FLATTEN {self.name} before {command.upper()}: a part of it has a refpos.")
        placed, length = _frozen(scope, self.name, record, command == "flatten"), scope.value(record.length)
        if command == "reflect":
            placed = [x._replace(at=(length - x.at[0],)) for x in reversed(placed)]
        elif start:
            if scope.length(start[0].name):
                raise InputError(f"CYCLE must start at a marker, and {start[0].name} has a length.")
            first = self._nodes.index(start[0])
            origin = placed[first].at[0]
            placed = [x._replace(at=(x.at[0] - origin + length * (i < first),)) for i, x in enumerate(placed)]
            placed = placed[first:] + placed[:first]
        self._record = record._replace(refer=0.0)
        self._flattened |= {x.name for x in placed} - self._counts.keys()
        self._begin([_Node(x.place, x.name, x.at, x.at[0]) for x in placed])
        self._journal.place = place


def _frozen(scope: Scope, name: str, record: SequenceRecord, flat: bool) -> list[Placement]:
    """As `centres`, and the ends of sub-sequences become markers of their own."""
    placed = centres(scope, name, record, flat)
    for x in placed:
        if x.name.endswith(("$start", "$end")):
            scope.elements.setdefault(x.name, ElementRecord("marker", x.place, {}, {}, {}))
    return placed


def extract(scope: Scope, given: Given) -> None:
    """EXTRACT, which makes a new sequence of what lies between two markers."""
    for key in given:
        reject_unknown("EXTRACT", key, ("sequence", "from", "to", "newname", "refpos"))
    name, new = (_required("extract", given, key) for key in ("sequence", "newname"))
    place, record = scope.journal.place, _as_sequence(scope, name)
    placed, length = _frozen(scope, name, record, flat=True), scope.value(record.length)
    scope.journal.place, index = place, {x: i for i, x in enumerate(labels(x.name for x in placed))}
    texts = [_required("extract", given, key) for key in ("from", "to")]
    for text in texts:
        if parse_label(text) not in index or scope.length(parse_label(text)[0]):
            raise InputError(f"{name} has no marker {excerpt(text)} for EXTRACT.")
    first, last = (index[parse_label(text)] for text in texts)
    origin, count = placed[first].at[0], (last - first) % len(placed) + 1
    moved = [x._replace(at=(x.at[0] - origin + length * (i < first),)) for i, x in enumerate(placed)]
    moved = (moved[first:] + moved[:first])[:count]
    refpos = word(given["refpos"]).lower() if "refpos" in given else None
    scope.beamlines[new] = SequenceRecord(place, moved[-1].at, 0.0, refpos, moved)
