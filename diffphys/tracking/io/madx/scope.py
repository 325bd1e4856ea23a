"""What a MAD-X script has defined at one moment, and the values of expressions at that moment."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from ....core import InputError
from ...lattice.beam import CHARGE, DERIVED, ELECTRON_MASS, ENERGY, MASS
from ...lattice.definitions import MOST_ELEMENTS
from ...lattice.expressions import (
    OPERATIONS,
    ZERO,
    Expression,
    evaluate,
    in_dependency_order,
    is_number,
    references,
    substitute,
)
from .attributes import CLASSES, canonical, default
from .beams import OF_THE_RING
from .commands import IN_MADX
from .grammar import Member
from .source import NotComputed, Place

MOST_LISTED = 12  # of warnings, and of names in one
MOST_NESTING = 100
MOST_PLACEMENTS = MOST_ELEMENTS // 2  # there may be a drift after each
WORK = 250_000.0  # about two seconds
BOTH_KICKS = "has both a kick and an hkick or vkick"


class Journal:
    """The work that a script may still do, and the warnings it has earned.

    A unit of work is about one simple statement. Each file brings a budget in proportion to its size,
    so only text that runs again and again can exhaust it. Placing an element earns more, unless it
    happens in a loop that `may_be_endless`.
    """

    def __init__(self) -> None:
        self.budget = WORK
        self.may_be_endless = False
        self.undefined: dict[str, None] = {}
        self.warnings: dict[str, Place] = {}
        self.place = Place("", 0)

    def spend(self, work: float) -> None:
        """Account for work, and refuse a script that does too much."""
        self.budget -= work
        if self.budget < 0:
            raise InputError("The script does too much work: is a loop, a macro or a line endless?")

    def warn(self, message: str) -> None:
        """Note something that MAD-X would also let pass, at the current place."""
        self.warnings.setdefault(message, self.place)


class Kicks(NamedTuple):
    """A one-plane kicker's `kick`, and its `hkick` or `vkick`, which MAD-X takes where `kick` is zero."""

    kick: Expression = ZERO
    plane: Expression = ZERO

    @property
    def compete(self) -> bool:
        return ZERO not in self and self.kick != self.plane

    @property
    def effective(self) -> Expression:
        return self.plane if self.kick == ZERO else self.kick


class ElementRecord(NamedTuple):
    """An element as defined or last updated.

    `places` holds the attributes that it did not copy from its parent. `identity` survives an update
    but not a redefinition, and `parent` is the name and the identity of the class it was copied from.
    `at_definition` holds the first values of the deferred attributes that MAD-X may fail to follow.
    """

    kind: str
    place: Place
    attributes: Mapping[str, Expression]
    text: Mapping[str, str]
    places: Mapping[str, Place]
    own: frozenset[str] = frozenset()
    identity: object = None
    parent: tuple[str, object] | None = None
    kicks: Kicks = Kicks()
    at_definition: Mapping[str, float] = {}


class LineRecord(NamedTuple):
    """A LINE and the names of its arguments."""

    place: Place
    arguments: tuple[str, ...]
    members: tuple[Member, ...]


class Placement(NamedTuple):
    """An element or a sub-sequence in a SEQUENCE, `at` a distance from the start or from `origin`."""

    place: Place
    name: str
    at: Expression
    origin: str | None


class SequenceRecord(NamedTuple):
    """A SEQUENCE. `refer` is the distance from the point that `at` places to the centre, in lengths."""

    place: Place
    length: Expression
    refer: float
    refpos: str | None
    placements: list[Placement]


class BeamRecord(NamedTuple):
    """A BEAM, with its numbers under names like `beam->energy`. MAD-X has replaced those that are `stale`."""

    place: Place | None = None
    particle: str = "positron"
    numbers: Mapping[str, float] = {MASS: ELECTRON_MASS, CHARGE: 1.0}
    stale: frozenset[str] = frozenset()


@dataclasses.dataclass
class Scope:
    """Definitions by name. Records are replaced, never changed, so a shallow copy is a snapshot."""

    journal: Journal
    variables: dict[str, Expression] = dataclasses.field(default_factory=dict)
    places: dict[str, Place] = dataclasses.field(default_factory=dict)
    elements: dict[str, ElementRecord] = dataclasses.field(default_factory=dict)
    beamlines: dict[str, LineRecord | SequenceRecord] = dataclasses.field(default_factory=dict)
    beams: dict[str, BeamRecord] = dataclasses.field(default_factory=dict)
    results: set[str] = dataclasses.field(default_factory=set)
    not_computed: dict[str, str] = dataclasses.field(default_factory=dict)  # variables, with the reason
    used: str | None = None
    rbarc: bool = True

    def snapshot(self, is_extra: bool) -> "Scope":
        """A copy of what fixes the geometry, which later statements leave alone.

        One that `is_extra` replaces no other, and so costs memory as well as time.
        """
        size = len(self.variables) + len(self.elements) + len(self.beamlines)
        self.journal.spend(size / (10 if is_extra else 300))
        tables = ("variables", "elements", "beamlines", "beams")
        return dataclasses.replace(self, **{name: getattr(self, name).copy() for name in tables})

    def element(self, name: str) -> ElementRecord | None:
        """A defined element, or a base class used as one."""
        if name in self.elements:
            return self.elements[name]
        return ElementRecord(name, self.journal.place, {}, {}, {}) if name in CLASSES else None

    def length(self, name: str, known: dict[str, float] | None = None) -> float:
        """The length that an element or a sequence takes in a sequence."""
        if (element := self.element(name)) is None:
            record = self.beamlines.get(name)
            return self.value(record.length, known) if isinstance(record, SequenceRecord) else 0.0
        is_thin = element.kind in CLASSES and CLASSES[element.kind].is_thin
        return 0.0 if is_thin else self.value((f"{name}->l",), known)

    def beam(self, sequence: str | None) -> BeamRecord:
        """The beam of a sequence: its own, or else the general one."""
        return self.beams.get(sequence or "") or self.beams.get("") or BeamRecord()

    def definition(self, reference: str) -> Expression:
        """The expression behind a variable or `element->attribute`. What is undefined is zero, and noted."""
        if reference in self.variables:
            return self.variables[reference]
        if reference in self.not_computed:
            raise NotComputed(self.not_computed[reference])
        name, _, attribute = reference.partition("->")
        if attribute and name.partition("%")[0] == "beam":
            return self._beam_definition(name, f"beam->{attribute}")
        if attribute and name in self.results:
            raise NotComputed(f"{reference} is a result of MAD-X's TWISS, which is not run. {IN_MADX}")
        if not attribute or (element := self.element(name)) is None:
            self.journal.undefined[reference] = None
            return ZERO
        written, attribute = attribute, canonical(element.kind, attribute)
        is_plain_kick = written == "kick" and is_number(element.kicks.kick)
        if attribute == "kick" and element.kicks.compete and not is_plain_kick:
            raise InputError(f"{reference} is ambiguous, since {name} {BOTH_KICKS}: keep one of them.")
        expression = element.attributes.get(attribute, (default(element.kind, attribute),))
        if attribute == "l" and element.kind == "rbend" and self.rbarc:
            return (*expression, f"{name}->angle", 2.0, "/", "sinc()", "/")
        return expression

    def _beam_definition(self, owner: str, key: str) -> Expression:
        _, _, numbers, stale = self.beam(owner.partition("%")[2] or self.used)
        if key in stale or (key in numbers and key in OF_THE_RING and self.used):
            raise InputError(
                f"{key} is used, but MAD-X replaces the value that BEAM gave it by one that it computes, "
                "which is not supported: use a variable."
            )
        if key in DERIVED:
            return substitute(DERIVED[key], lambda reference: (reference.replace("beam", owner, 1),))
        if key in numbers:
            return (numbers[key],)
        if key == "beam->bv":
            return (1.0,)
        if key != ENERGY:
            raise InputError(f"{key} is used, but no BEAM gives it.")
        self.journal.warn("The beam's energy is used before any BEAM gives one: it is 1 GeV, as in MAD-X.")
        return (1.0,)

    def value(self, expression: Expression, known: dict[str, float] | None = None) -> float:
        """The value of an expression now. `known` caches the values of references between calls."""
        if is_number(expression):
            return expression[0]
        known = {} if known is None else known
        for name, definition in in_dependency_order(references(expression), self.definition, known):
            known[name] = self._evaluate(definition, known)
        return self._evaluate(expression, known)

    def _evaluate(self, expression: Expression, known: dict[str, float]) -> float:
        if is_number(expression):
            self.journal.spend(0.3)
            return expression[0]
        slow = sum(token in OPERATIONS and token not in "+-*/" for token in expression)
        self.journal.spend(0.5 + 0.15 * len(expression) + 4 * slow)
        return evaluate(
            expression, known, lambda: self.journal.warn("A division by zero gives 0, as in MAD-X.")
        )
