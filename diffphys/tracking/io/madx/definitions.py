"""The statements that define something: variables, elements, lines, sequences and beams."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any

from ....core import InputError
from ....core.text import suggestion
from ...elements.catalogue import ARRAYS, Role
from ...lattice.beam import CHARGE, DERIVED, ELECTRON_MASS, ENERGY, MASS, PARTICLES, total_energy
from ...lattice.expressions import ZERO, Expression, is_number, references
from . import grammar
from .attributes import CLASSES, canonical, roles
from .beams import rescaled_emittances, stale_numbers
from .commands import BEAM_FLAGS, BEAM_NUMBERS, OTHER_CLASSES, OTHER_KEYWORDS, SKIPPED, SWITCHES
from .grammar import CONSTANTS, Attribute
from .scope import (
    MOST_LISTED,
    MOST_PLACEMENTS,
    BeamRecord,
    ElementRecord,
    Journal,
    LineRecord,
    Placement,
    Scope,
    SequenceRecord,
)
from .source import NAME, NotComputed, excerpt, unquoted

_FLAGS = {"true": 1.0, "false": 0.0, ".true.": 1.0, ".false.": 0.0}
_LOGICAL = {"kill_ent_fringe", "kill_exi_fringe", "time_var", *BEAM_FLAGS}
_DESCRIPTIVE = (Role.IGNORED, Role.KEPT, Role.TEXT)
_REFER = {"entry": 0.5, "centre": 0.0, "center": 0.0, "exit": -0.5}
_EXIST = re.compile(rf"(?<![a-z0-9_.$])exist\s*+\(\s*+({NAME})\s*+\)")
# A loop that moves along a sequence is making progress, and earns the work for its next round.
_WORK_PER_PLACEMENT = 40
_WORD = re.compile(r"[^\s:=]+")


def flag(attribute: Attribute) -> bool:
    """The value of a logical attribute."""
    if (text := attribute.text or "true") not in _FLAGS:
        raise InputError(f"{attribute.name} is true or false, not {excerpt(text)}.")
    return bool(_FLAGS[text])


def word(attribute: Attribute) -> str:
    """The value of an attribute that is a name or a string."""
    text = attribute.text or ""
    if unquoted(text) == text and not _WORD.fullmatch(text):
        raise InputError(f"{attribute.name} needs one name or a quoted string, not {excerpt(text)}.")
    return unquoted(text)


def reject_unknown(owner: str, attribute: str, known: Any) -> None:
    """Refuse an attribute that MAD-X does not know either."""
    if attribute not in known:
        raise InputError(f"{owner} has no attribute {excerpt(attribute)}.{suggestion(attribute, known)}")


class Definer:
    """Carries out definitions in a scope."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.journal = scope, scope.journal
        self.open_sequence: tuple[str, SequenceRecord] | None = None
        self._defined_in_sequence: set[str] = set()
        self._constants = set(CONSTANTS)
        self._unreported = Journal()
        self._parsed: dict[tuple[Any, str], Any] = {}

    def parse(self, parser: Callable[[str], Any], text: str) -> Any:
        """Parse text once, however often a loop meets it."""
        if "exist" in text:
            # MAD-X creates an undefined variable when it first needs its value.
            tables = (self.scope.variables, CONSTANTS, self.journal.undefined)
            text = _EXIST.sub(lambda m: str(int(any(m[1] in table for table in tables))), text)
        if (parser, text) not in self._parsed:
            self.journal.spend(6 + len(text) / 2)
            self._parsed[parser, text] = parser(text)
        return self._parsed[parser, text]

    def expression(self, text: str, deferred: bool) -> Expression:
        """A number, unless the text is deferred and reads a variable or an attribute."""
        expression = grammar.simple_expression(text) or self.parse(grammar.parse_expression, text)
        return expression if deferred and references(expression) else (self.scope.value(expression),)

    def _numbers(self, attribute: Attribute) -> dict[str, Expression]:
        """The value of a numeric attribute, or the entries of an array."""
        name, text, deferred = attribute
        if name in _LOGICAL:
            return {name: (float(flag(attribute)),)}
        if text is None:
            return {} if name in ARRAYS else {name: (0.5 if name == "fint" else 0.0,)}
        if name not in ARRAYS:
            return {name: self.expression(text, deferred)}
        entries = text[1:-1].split(",") if text[0] == "{" and text[-1] == "}" else [text]
        if not entries[-1].strip():
            entries.pop()
        if len(entries) > ARRAYS[name]:
            raise InputError(f"{name} has {len(entries)} entries; at most {ARRAYS[name]} are supported.")
        return {f"{name}[{i}]": self.expression(entry.strip(), deferred) for i, entry in enumerate(entries)}

    def assign(self, prefixes: list[str], name: str, text: str, deferred: bool) -> None:
        """`name = text` or `name := text`, perhaps after CONST, INT or REAL."""
        if name in self._constants:
            (new,) = grammar.simple_expression(text) or (None,)
            # Xsuite repeats MAD-X's constants in what it writes.
            if not (type(new) is float and math.isclose(new, CONSTANTS.get(name, math.nan))):
                self.journal.warn(f"{name} is a constant, so its new value is ignored, as in MAD-X.")
            return
        if " ".join(prefixes) not in ("", "const", "real", "int", "real const", "int const"):
            raise InputError(
                f"MAD-X ignores an assignment after '{' '.join(prefixes)}': "
                "use const, real, int, real const or int const."
            )
        try:
            expression = self.expression(text, deferred and "const" not in prefixes)
        except NotComputed as fault:  # which does no harm if it is only printed
            self.scope.variables.pop(name, None)
            is_new = str(fault) not in self.scope.not_computed.values()
            origin = f"It comes through {name} ({self.journal.place})."
            self.scope.not_computed[name] = f"{fault} {origin}" if is_new else str(fault)
            return
        if "int" in prefixes and references(expression):
            expression = (*expression, *expression, "frac()", "-")
        elif "int" in prefixes and math.isfinite(expression[0]):
            expression = (float(math.trunc(expression[0])),)
        if "const" in prefixes:
            self._constants.add(name)
        self.scope.variables[name], self.scope.places[name] = expression, self.journal.place

    def _with_attributes(self, element: ElementRecord, attributes: list[Attribute]) -> ElementRecord:
        kind = element.kind
        numbers: dict[str, Expression] = {}
        text, kicks = dict(element.text), element.kicks
        if kind in SWITCHES:  # the other settings of something that is switched off do not matter
            attributes = [attribute for attribute in attributes if attribute.name in roles(kind)]
        for attribute in attributes:
            name = canonical(kind, attribute.name)
            role = Role.KEPT
            if kind != "beta0":
                reject_unknown(f"A {kind}", name, roles(kind))
                role = roles(kind)[name]
            if role is Role.TEXT:
                text[name] = word(attribute).replace('"', "'") if attribute.text else ""
            elif role is not Role.IGNORED or name == "at":
                numbers |= self._numbers(Attribute(name, attribute.text, attribute.deferred))
                if name == "kick":
                    kicks = kicks._replace(**{"kick" if attribute.name == name else "plane": numbers[name]})
                    numbers[name] = kicks.effective
            elif attribute.text and "=" in attribute.text:
                raise InputError(f"Cannot read {name}={excerpt(attribute.text)}: is a ';' or a ',' missing?")
        if "kick" in numbers and kicks.compete and not is_number(kicks.kick):
            self.journal.warn(
                "An hkick or vkick beside a deferred kick is ignored: MAD-X takes it where kick is 0."
            )
        self.journal.spend(len(element.attributes) / 20 + len(numbers) / 4)
        return ElementRecord(
            kind,
            element.place,
            {**element.attributes, **numbers},
            text,
            {**element.places, **dict.fromkeys(numbers, self.journal.place)},
            element.own.union(numbers),
            element.identity,
            element.parent,
            kicks,
        )

    def _with_ks_of_ksi(self, solenoid: ElementRecord) -> ElementRecord:
        """MAD-X divides ksi by the lrad of a thin solenoid, and by the length of a thick one without ks."""
        l, lrad, ks, ksi = (solenoid.attributes.get(key, ZERO) for key in ("l", "lrad", "ks", "ksi"))
        scope = dataclasses.replace(self.scope, journal=self._unreported)
        is_thick = bool(scope.value(l))
        if (ks != ZERO) if is_thick else not scope.value(lrad):
            return solenoid
        ks = (*ksi, *(l if is_thick else lrad), "/")
        return solenoid._replace(
            attributes={**solenoid.attributes, "ks": ks if references(ks) else (scope.value(ks),)},
            places={**solenoid.places, "ks": self.journal.place},
            own=solenoid.own | {"ks"},
        )

    def _first_values(self, name: str, element: ElementRecord) -> dict[str, float]:
        """The present values of a deferred length and a deferred solenoid strength."""
        sources = {"l": ("l", "angle") if element.kind == "rbend" else ("l",), "ks": ("ks",)}
        is_fixed = {x: is_number(element.attributes.get(x, ZERO)) for x in ("l", "angle", "ks")}
        deferred = [key for key in sources if not all(is_fixed[x] for x in sources[key])]
        scope = dataclasses.replace(self.scope, journal=self._unreported) if deferred else self.scope
        try:
            return {key: scope.value((f"{name}->{key}",)) for key in deferred}
        except InputError:  # it is reported later, if the ring needs the value
            return {}

    def update(self, name: str, attributes: list[Attribute]) -> None:
        """`name, attribute=...`."""
        if name in self.scope.elements:
            self.scope.elements[name] = self._with_attributes(self.scope.elements[name], attributes)
            return
        # An aperture file may name thousands, and only the first warnings are shown.
        is_shown = len(self.journal.warnings) < MOST_LISTED
        hint = suggestion(name, [*SKIPPED, *OTHER_KEYWORDS, *self.scope.elements]) if is_shown else ""
        self.journal.warn(
            f"{excerpt(name)} is not a command or an element, and is ignored, as in MAD-X.{hint}"
        )

    def assign_attribute(self, name: str, attribute: Attribute) -> None:
        """`name->attribute = ...`, with which MAD-X sets only single numbers, and those at once."""
        if attribute.name in ARRAYS:
            self.update(name, [])
            self.journal.warn("A list set through '->' is ignored, as in MAD-X: write 'element, knl={...};'.")
            return
        if attribute.deferred and references(self.expression(attribute.text or "", deferred=True)):
            self.journal.warn(
                "'element->attribute := ...' is evaluated at once, as in MAD-X: "
                "write 'element, attribute := ...;' to keep the expression."
            )
        self.update(name, [attribute._replace(deferred=False)])

    def element(self, name: str, parent: str, attributes: list[Attribute]) -> None:
        """`name: parent, ...`, which also places the element if a sequence is open."""
        elements, place = self.scope.elements, self.journal.place
        if parent not in elements and parent not in CLASSES and parent not in OTHER_CLASSES:
            hint = suggestion(parent, [*CLASSES, *elements])
            if parent in self.scope.beamlines:
                hint = " A line or a sequence cannot be given a second name."
            raise InputError(f"{name} has the unknown class {excerpt(parent)}.{hint}")
        if name == "beam" or (name in CLASSES and name != parent):
            raise InputError(f"{name} is a keyword of MAD-X and cannot name an element.")
        if self.open_sequence and name in self._defined_in_sequence:
            raise InputError(
                f"{name} is defined twice in this sequence: place it again by '{name}, at=...;'."
            )
        if name == parent or (self.open_sequence and name in elements):
            if not self._repeats(name, parent, attributes):
                self.journal.warn(f"{name} exists, so this definition of it is ignored, as in MAD-X.")
            if self.open_sequence:
                self._place(name, attributes)
            return
        if old := elements.get(parent):
            new = old._replace(place=place, own=frozenset(), identity=object(), parent=(parent, old.identity))
        else:
            new = ElementRecord(parent, place, {}, {}, {}, identity=object())
        try:
            elements[name] = new = self._with_attributes(new, attributes)
        except NotComputed:
            if new.kind != "beta0":
                raise
            self.scope.results.add(name)
        if new.kind == "solenoid" and new.attributes.get("ksi", ZERO) != ZERO:
            elements[name] = new = self._with_ks_of_ksi(new)
        if first := self._first_values(name, new):
            elements[name] = new._replace(at_definition=first)
        if self.open_sequence:
            self._defined_in_sequence.add(name)
            self._place(name, attributes, new.attributes["at"] if "at" in new.own else None)

    def _repeats(self, name: str, parent: str, attributes: list[Attribute]) -> bool:
        """Whether a definition says nothing new of the motion, as when two beams share an element."""
        if (old := self.scope.element(name)) is None or old.kind == "beta0":
            return False
        if parent not in (name, old.parent[0] if old.parent else old.kind):
            return False
        acting = [x for x in attributes if roles(old.kind).get(x.name) not in _DESCRIPTIVE]
        return not acting or self._with_attributes(old, acting).attributes == old.attributes

    def place(self, name: str, attributes: list[Attribute]) -> None:
        """`name, at=...` inside a sequence."""
        if name in CLASSES and name not in self.scope.elements:
            self.journal.warn(f"A {name} without a name is not placed, as in MAD-X.")
            return
        is_sequence = isinstance(self.scope.beamlines.get(name), SequenceRecord)
        if self.scope.element(name) is None and not is_sequence:
            hint = " A LINE cannot be placed in a sequence." if name in self.scope.beamlines else ""
            hint = hint or suggestion(name, self.scope.elements)
            raise InputError(f"There is no element or sequence {excerpt(name)} to place.{hint}")
        if ignored := [a.name for a in attributes if a.name not in ("at", "from")]:
            self.journal.warn(f"{', '.join(ignored)} is ignored where {name} is only placed, as in MAD-X.")
        self._place(name, attributes)

    def _place(self, name: str, attributes: list[Attribute], at: Expression | None = None) -> None:
        assert self.open_sequence
        (sequence, record), origin = self.open_sequence, None
        for attribute in attributes:
            if attribute.name == "at" and attribute.text and at is None:
                at = self.expression(attribute.text, attribute.deferred)
            elif attribute.name == "from":
                origin = word(attribute).lower()
        if at is None:
            raise InputError(f"{name} is in the sequence {sequence} but has no position: add at=.")
        placements = record.placements
        if placements and placements[-1][2:] != (at, origin) and not self.journal.may_be_endless:
            self.journal.budget += _WORK_PER_PLACEMENT
        placements.append(Placement(self.journal.place, name, at, origin))
        if len(placements) > MOST_PLACEMENTS:
            raise InputError(f"A sequence can place at most {MOST_PLACEMENTS} elements.")

    def line(self, name: str, arguments: list[str], text: str) -> None:
        """`name(arguments): line = (...)`."""
        self.journal.spend(len(text) / 8)
        members = self.parse(grammar.parse_members, text)
        self.scope.beamlines[name] = LineRecord(self.journal.place, tuple(arguments), members)

    def begin_sequence(self, name: str, attributes: list[Attribute]) -> None:
        """`name: sequence, l=...`."""
        if self.open_sequence:
            raise InputError(
                f"The sequence {self.open_sequence[0]} needs its ENDSEQUENCE before {name} begins."
            )
        given = {attribute.name: attribute for attribute in attributes}
        for key in given:
            reject_unknown("A sequence", key, ("l", "refer", "refpos", "at", "from", "add_pass", "next_sequ"))
        has_passes = "add_pass" in given and self._numbers(given["add_pass"])["add_pass"] != (0,)
        if has_passes or "next_sequ" in given:
            raise InputError("A sequence with add_pass or next_sequ is not supported.")
        if "l" not in given:
            raise InputError(f"The sequence {name} has no length: add l=.")
        refer = word(given["refer"]).lower() if "refer" in given else "centre"
        if refer not in _REFER:
            raise InputError(f"refer is entry, centre or exit, not {excerpt(refer)}.")
        if _REFER[refer] and given["refer"].text != refer:
            raise InputError(f"MAD-X takes a refer in quotes for centre: write refer={refer}.")
        refpos = word(given["refpos"]).lower() if "refpos" in given else None
        length = self._numbers(given["l"])["l"]
        self.open_sequence = (name, SequenceRecord(self.journal.place, length, _REFER[refer], refpos, []))
        self._defined_in_sequence = set()

    def end_sequence(self) -> None:
        """`endsequence`."""
        if not self.open_sequence:
            raise InputError("ENDSEQUENCE has no SEQUENCE before it.")
        name, self.scope.beamlines[name] = self.open_sequence
        self.open_sequence = None

    def beam(self, attributes: list[Attribute]) -> None:
        """`beam, ...`, which changes only what it names. MAD-X evaluates it at once, even after `:=`."""
        self.journal.spend(3 + len(attributes))
        words: dict[str, str] = {}
        given: dict[str, float] = {}
        for attribute in attributes:
            reject_unknown("BEAM", attribute.name, ("particle", "sequence", *BEAM_FLAGS, *BEAM_NUMBERS))
            if attribute.name in ("particle", "sequence"):
                words[attribute.name] = word(attribute).lower()
            else:
                numbers = self._numbers(attribute._replace(deferred=False))
                given |= {f"beam->{key}": value for key, (value,) in numbers.items()}
        sequence = words.get("sequence", "")
        old = self.scope.beams.get(sequence, BeamRecord())
        particle, numbers = words.get("particle", old.particle), dict(old.numbers)
        if not re.fullmatch(NAME, particle):
            raise InputError(f"{excerpt(particle)} is not the name of a particle.")
        if particle in PARTICLES and ("particle" in words or MASS not in given):
            fixed = PARTICLES[particle] if "particle" in words else (numbers[MASS], numbers[CHARGE])
            usual = dict(zip((MASS, CHARGE), fixed, strict=True))
            if any(not math.isclose(given.get(key, x), x, rel_tol=1e-4) for key, x in usual.items()):
                self.journal.warn(f"The mass and charge of a {particle} cannot be changed: use particle=ion.")
            given |= usual
        elif "particle" in words:
            if MASS not in given and particle != "ion":
                self.journal.warn(f"The unknown particle {particle} gets the electron's mass, as in MAD-X.")
            numbers |= {MASS: CONSTANTS["nmass"]} if particle == "ion" else {MASS: ELECTRON_MASS, CHARGE: 1.0}
        numbers |= {key: value for key, value in given.items() if key not in DERIVED}
        if ENERGY not in given and (measure := next((key for key in DERIVED if key in given), None)):
            numbers[ENERGY] = total_energy(measure, given[measure], numbers[MASS], numbers[CHARGE])
        numbers |= rescaled_emittances(old.numbers, given, numbers)
        stale = stale_numbers(old.stale, given, numbers)
        self.scope.beams[sequence] = BeamRecord(self.journal.place, particle, numbers, stale)
