"""From a MAD-X file to a ring."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Iterable

from ....core import InputError
from ....core.io.files import FilePath, as_path
from ....core.text import suggestion
from ...elements import Marker
from ...elements.catalogue import OFF, Role, stem
from ...lattice import editing
from ...lattice.beam import BACKWARDS, CHARGE, DERIVED, ENERGY, MASS, check_beam
from ...lattice.definitions import FILL, Definition, Lattice, Space, unused_name
from ...lattice.expressions import ZERO, Expression, is_number, references, substitute
from ...lattice.ring import Ring, from_lattice
from ...maps.alignment import ALIGNMENT
from .attributes import HELD_AS, canonical, default, is_madx_parameter, roles
from .beams import reversed_fields
from .commands import SWITCHES
from .expansion import Expansion, contents, expand
from .imperfections import warn_of_field_errors, with_assigned_errors
from .interpreter import Interpreter
from .scope import BOTH_KICKS, MOST_LISTED, ElementRecord, Journal, LineRecord, Scope
from .selection import ends, first_indices, range_labels
from .source import LocatedError, NotComputed, error
from .writer import MADX_FORMAT

_OWN = "Read the ring with a plain element there, and ring.replace that by your own tracking.Element."
_MULTIPOLE = "Take it out, and put that field into a thin multipole beside the element."
# MAD-X weighs a thin dipole's angle and its field otherwise, which shows if they differ by more than this.
THIN_DIPOLE_TOLERANCE = 1e-3
LEAST_COUPLING = 1e-8  # 1/m, of a thin dipole's focusing


def read_madx(path: FilePath, sequence: str | None = None) -> Ring:
    """Read a ring from a MAD-X script. Its `:=` expressions stay alive, so its variables are parameters.

    Args:
        path: The script. A CALL looks beside the calling file first, then in the working directory.
        sequence: The line or sequence to take. By default that of the last USE, or else the only one
            that is not part of another.

    Raises:
        InputError: With file and line, for a fault or for anything that would change the ring
            and is not implemented.
    """
    if not isinstance(sequence, str | None):
        raise InputError(f"sequence must be the name of a line or a sequence, not {sequence!r}.")
    script = Interpreter()
    try:
        script.run(as_path(path))
    except LocatedError as fault:
        raise InputError(str(fault)) from None
    with as_path(path).open("rb") as file:
        is_export = MADX_FORMAT.matches(file)
    return ring_of(script, _choose(script.scope, sequence, path), path, is_export)


def ring_of(script: Interpreter, name: str, source: object, is_export: bool = False) -> Ring:
    """One line or sequence of a script that has run. Gives the warnings that its `source` has earned.

    The errors in an export are those of the ring that was written, whatever MAD-X makes of them.
    """
    try:
        lattice = _lattice(script, name, is_export)
        script.journal.place = script.scope.beamlines[name].place
        ring = from_lattice(lattice)
    except LocatedError as fault:
        raise InputError(str(fault)) from None
    except InputError as fault:
        raise InputError(f"{script.journal.place}: {fault}") from None
    _report(script.journal, source)
    return ring


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def _report(journal: Journal, path: object) -> None:
    notes = [f"{place}: {message}" for message, place in journal.warnings.items()]
    if len(notes) > MOST_LISTED:
        notes[MOST_LISTED:] = [f"{path}: there are {len(notes) - MOST_LISTED} more warnings."]
    if undefined := _listed(journal.undefined):
        notes.append(f"{path}: undefined where they are used, and so 0 as in MAD-X: {undefined}.")
    for note in notes:
        warnings.warn(note, stacklevel=4)


def _choose(scope: Scope, wanted: str | None, path: object) -> str:
    candidates = [
        name for name, x in scope.beamlines.items() if not (isinstance(x, LineRecord) and x.arguments)
    ]
    if not candidates:
        raise InputError(f"{path} defines no line or sequence.")
    if name := scope.used if wanted is None else wanted.lower() or "''":
        if name not in candidates:
            hint = suggestion(name, candidates)
            raise InputError(f"{path} has no line or sequence {name!r}; it has {_listed(candidates)}.{hint}")
        return name
    parts = {part for record in scope.beamlines.values() for part in contents(record)}
    # If every line is part of another they form a cycle, which expanding any of them reports.
    outermost = [name for name in candidates if name not in parts] or candidates[-1:]
    if len(outermost) > 1:
        raise InputError(
            f"{path} has no USE and several rings: choose with sequence= from {_listed(outermost)}."
        )
    return outermost[0]


def _lattice(script: Interpreter, name: str, is_export: bool) -> Lattice:
    scope, journal = script.scope, script.journal
    place, then = script.uses.get(name, (journal.place, None))
    scope.used, scope.rbarc = name, (then or scope).rbarc
    collector = _Collector(scope)
    expansion = expand(scope, name, collector.known)
    lattice = collector.lattice(name, expansion)
    if then and name not in script.unchanged and not _same_geometry(then, scope, name, expansion):
        journal.place = place
        journal.warn(
            f"The elements or lengths of {name} change after this USE. The ring is the final one, "
            "which MAD-X has only after another USE."
        )
    journal.place = place
    if name in script.errors:
        lattice = with_assigned_errors(lattice, script.errors[name].values, scope.value)
        if not is_export:
            warn_of_field_errors(lattice, scope)
    if scope.beam(name).numbers.get("beam->bv", 1.0) != 1.0:
        lattice = _backwards(lattice, scope, collector.known)
    if name in script.ranges:
        count, index = len(lattice.names), first_indices(range_labels(expansion))
        if not (span := ends(script.ranges[name], name, count, index.get)):
            raise error(place, f"{name} has no range {script.ranges[name]}.")
        lattice = lattice if span == (0, count - 1) else editing.section(lattice, *span)
    return lattice


def _backwards(lattice: Lattice, scope: Scope, known: dict[str, float]) -> Lattice:
    """The lattice for a beam whose bv is not 1."""
    beam, journal = scope.beam(lattice.name), scope.journal
    journal.place = beam.place or journal.place
    if beam.numbers["beam->bv"] != -1:
        raise InputError(f"The beam's bv is 1 or -1, not {beam.numbers['beam->bv']:g}.")
    bends = [name for name, family in lattice.definitions.items() if family.kind.is_bend]
    with_k0 = {name for name in bends if scope.value((f"{name}->k0",), known)}
    kinds = {name: lattice.definitions[name].kind for name in lattice.names}
    lacking = [name for name, kind in kinds.items() if kind.is_bend and name not in with_k0]
    lacking = [name for name in lacking if scope.value((f"{name}->angle",), known)]
    for name in (name for name in lacking if kinds[name].is_rectangular):
        journal.warn(
            f"{name} stays rectangular. With bv=-1, MAD-X turns the faces of an rbend without k0 the "
            "wrong way: give it k0, and the two agree."
        )
    steering = ("kick", "hkick", "vkick", "ex", "ey")
    kicks = (f"{name}->{key}" for name in kinds for key in steering if key in kinds[name].units)
    if lacking and (lattice.singles or any(scope.value((kick,), known) for kick in kicks)):
        journal.warn(
            f"With bv=-1, MAD-X gives the faces of a bend without k0, such as {lacking[0]}, the wrong sign "
            "off the axis, which moves its tunes if there is an orbit: give it k0, and the two agree."
        )
    for name in dict.fromkeys(lattice.names[index] for index, key in lattice.singles if key in ALIGNMENT):
        if kinds[name].is_bend and scope.value((f"{name}->tilt",), known):
            journal.warn(
                f"{name} moves as a rigid body. With bv=-1, MAD-X's EALIGN takes the exit of a tilted bend "
                "for that of the opposite tilt, so its orbit differs."
            )
    lattice = reversed_fields(lattice, with_k0)
    return dataclasses.replace(lattice, variables={**lattice.variables, BACKWARDS: (-1.0,)})


def _same_geometry(then: Scope, now: Scope, name: str, expansion: Expansion) -> bool:
    def lengths(scope: Scope, expansion: Expansion) -> list[float]:
        known: dict[str, float] = {}
        own = [(f"{key}->l",) for key in dict.fromkeys(expansion.names) if key in scope.elements]
        return [scope.value(x, known) for x in [*own, *(space.base for space in expansion.fills.values())]]

    # Separate journals, so that what was undefined only then is not reported.
    then, now = (dataclasses.replace(scope, journal=Journal()) for scope in (then, now))
    then.journal.budget = now.journal.budget = then.journal.budget + 4 * len(expansion.names)
    try:
        earlier = expand(then, name, {})
        return earlier.names == expansion.names and lengths(then, earlier) == lengths(now, expansion)
    except InputError:
        return False


class _Collector:
    """Gathers the families and variables of a ring from a scope, checking those that are in the ring."""

    def __init__(self, scope: Scope) -> None:
        self.known: dict[str, float] = {}
        self._scope, self._journal = scope, scope.journal
        self._definitions: dict[str, Definition] = {}
        self._variables: dict[str, Expression] = {}
        self._resolved: dict[str, str] = {}
        self._pending: list[tuple[str, str]] = []
        self._undeclared: list[str] = []

    def lattice(self, name: str, expansion: Expansion) -> Lattice:
        scope, journal = self._scope, self._journal
        if not expansion.names:
            raise error(scope.beamlines[name].place, f"{name} has no elements.")
        drifts = {expansion.names[i] for i in expansion.fills}
        for key in dict.fromkeys(expansion.names):
            if key in drifts:
                self._definitions[key] = FILL
            elif key in expansion.markers:
                self._definitions[key] = Definition(Marker, {}, {})
            else:
                self._check(key, self._element(key))
                self._compare_with_definition(key, self._element(key), key in expansion.nested)
                self._compare_thin_focusing(key, self._element(key))
                self._add_family(key)
        # The other variables are kept too, but what they lack or divide by is no concern of this ring.
        needs_energy = ENERGY in self.known or self._has_voltage(expansion.names)
        undefined, notes = dict(journal.undefined), dict(journal.warnings)
        for key, expression in scope.variables.items():
            journal.place = scope.places[key]
            with contextlib.suppress(NotComputed):
                scope.value(expression, self.known)
                self._variables[key] = expression
        computed = dict(self._variables)
        fills, gaps = (
            {i: Space(self._link(x.base), x.lengths) for i, x in t.items()}
            for t in (expansion.fills, expansion.gaps)
        )
        self._variables |= {key: self._link(value) for key, value in computed.items()}
        self._link_families()
        journal.undefined, journal.warnings = undefined, notes
        beam = scope.beam(name)
        journal.place = beam.place or scope.beamlines[name].place
        variables = self._beam_variables(needs_energy)
        names, definitions = tuple(expansion.names), self._definitions
        lattice = Lattice(name, names, definitions, variables, beam.particle, fills, gaps, rbarc=scope.rbarc)
        return lattice.declare(self._undeclared)

    def _element(self, name: str) -> ElementRecord:
        element = self._scope.element(name)
        assert element
        return element

    def _has_voltage(self, names: list[str]) -> bool:
        """Whether a separator or a crab cavity is on. If so, reading the energy warns of its default."""
        devices = [name for name in dict.fromkeys(names) if self._definitions[name].kind.reads_beam]
        is_on = any(
            self._scope.value((f"{name}->{key}",)) for name in devices for key in ("ex", "ey", "volt")
        )
        return is_on and bool(self._scope.value((ENERGY,), self.known))

    def _check(self, name: str, element: ElementRecord) -> None:
        """Refuse an element of the ring whose motion is not implemented, or whose numbers are not finite."""
        kind = element.kind
        if kind not in HELD_AS or (kind == "beambeam" and "charge" not in element.attributes):
            raise error(
                element.place, f"{name} is in the ring, but the class {kind} is not supported. {_OWN}"
            )
        self._journal.place = element.place
        if kind in SWITCHES and kind not in ("wire", "twcavity") and self._scope.length(name, self.known):
            self._journal.warn(
                f"{name} is a drift of its length, which MAD-X's TWISS leaves out of a {kind}."
            )
        self._journal.place = element.places.get("kick", element.place)
        if element.kicks.compete and not self._scope.value(element.kicks.kick, self.known):
            raise InputError(f"{name} {BOTH_KICKS}, and its kick is 0 now, so MAD-X would take the other.")
        for key, expression in element.attributes.items():
            if key == "at":
                continue
            self._journal.place = element.places[key]
            value = self._scope.value(expression, self.known)
            if not math.isfinite(value):
                raise InputError(f"{name}->{key} is {value}.")
            if key == "ksi" and value and kind == "solenoid" and not self._scope.value((f"{name}->ks",)):
                raise InputError(f"{name} has a ksi, and needs its ks or its lrad too.")
            refused = roles(kind)[stem(key)] in (Role.UNSUPPORTED, Role.ERROR)
            neutral = 0.0 if kind in SWITCHES else default(kind, key)
            if not refused or (value == neutral and (is_number(expression) or not neutral)):
                continue
            if kind in SWITCHES:
                raise InputError(
                    f"{name} is in the ring, but the class {kind} is not supported unless its {key} is 0. "
                    f"{_OWN}"
                )
            if roles(kind)[stem(key)] is Role.ERROR:
                raise InputError(
                    f"{name}->{key} would change the motion and is not supported in a definition. "
                    f'Take it out, and set it in Python: ring.set({{"{name}->{key}": {value}}}).'
                )
            if (kind, key) != ("multipole", "angle"):
                raise InputError(
                    f"{name}->{key} would change the motion and is not supported for a {kind}, "
                    f"except as {neutral:g}. {_MULTIPOLE if '[' in key else _OWN}"
                )
            dipole = self._scope.value(element.attributes.get("knl[0]", ZERO), self.known)
            if not math.isclose(value, dipole, rel_tol=THIN_DIPOLE_TOLERANCE):
                raise InputError(f"{name}->angle differs from its knl[0], which is not supported.")

    def _compare_with_definition(self, name: str, element: ElementRecord, is_nested: bool) -> None:
        """Warn where MAD-X would not follow a deferred expression to its final value, as the ring does."""
        frozen = {"ks": "the ks of a solenoid"} | ({"l": "a length in a sub-sequence"} if is_nested else {})
        for key, first in element.at_definition.items():
            now = self._scope.value((f"{name}->{key}",), self.known)
            if key in frozen and not math.isclose(first, now, rel_tol=1e-12):
                self._journal.place = element.place
                self._journal.warn(
                    f"{name}->{key} follows its expression to {now:.9g}. MAD-X keeps {frozen[key]} as it was "
                    f"when the element was defined, {first:.9g}: set the variables first, and the two agree."
                )

    def _compare_thin_focusing(self, name: str, element: ElementRecord) -> None:
        """Warn of a thin dipole that is rolled out of both planes, whose focusing MAD-X does not roll."""
        keys = ("knl[0]", "lrad", "tilt")
        if element.kind != "multipole" or not all(key in element.attributes for key in keys):
            return
        angle, length, tilt = (self._scope.value(element.attributes[key], self.known) for key in keys)
        if length and abs(angle * angle / length * math.sin(2 * tilt)) > LEAST_COUPLING:
            self._journal.place = element.place
            self._journal.warn(
                f"{name} focuses in its tilted plane, as a thick bend does. MAD-X leaves out the coupling "
                "that this makes: put it between two srotation, and the two agree."
            )

    def _add_family(self, name: str | None) -> None:
        """Add a family after its ancestors, linking to its parent the attributes that it still shares."""
        chain: list[tuple[str, Definition]] = []
        while name is not None and name not in self._definitions:
            element = self._element(name)
            parent_name, identity = element.parent or ("", None)
            parent = self._scope.elements.get(parent_name)
            parent = parent if parent and parent.identity is identity else None
            kind, attributes = HELD_AS[element.kind], {}
            required = [key for key in kind.units if key not in kind.optional]
            for key in dict.fromkeys([*required, *element.attributes]):
                if is_madx_parameter(element.kind, key):
                    value = element.attributes.get(key)
                    shared = parent and key not in element.own and parent.attributes.get(key) is value
                    attributes[key] = None if shared else value or ZERO
            attributes |= self._switches(element)
            if parent and "dknl[0]" in self._switches(parent) and "knl[0]" in attributes:
                attributes["knl[0]"] = attributes["knl[0]"] or element.attributes["knl[0]"]
            chain.append((name, Definition(kind, attributes, element.text, parent_name if parent else None)))
            name = chain[-1][1].parent
        self._definitions.update(reversed(chain))

    def _switches(self, element: ElementRecord) -> dict[str, Expression]:
        """The expressions that must stay 0, and the error of a thin dipole whose angle is not its field."""
        kind, found = element.kind, {}
        for key, expression in element.attributes.items():
            if not is_number(expression) and roles(kind)[stem(key)] in (Role.UNSUPPORTED, Role.ERROR):
                found[OFF + key] = expression
        angle, dipole = (element.attributes.get(key, ZERO) for key in ("angle", "knl[0]"))
        if kind == "multipole" and (angle == dipole or self._scope.value(angle, self.known)):
            found.pop(f"{OFF}angle", None)
            if self._scope.value((*dipole, *angle, "-"), self.known):
                found |= {"knl[0]": angle, "dknl[0]": (*dipole, *angle, "-")}
        return found

    def _link_families(self) -> None:
        """Link the expressions of all families and helper variables, which may bring in more of both."""
        done: set[str] = set()
        while self._pending or len(done) < len(self._definitions):
            self._journal.spend(len(self._definitions) / 50)
            while self._pending:
                variable, reference = self._pending.pop()
                self._variables[variable] = self._link(self._scope.definition(reference))
            for name in [name for name in self._definitions if name not in done]:
                done.add(name)
                old = self._definitions[name]
                if any(value and not is_number(value) for value in old.attributes.values()):
                    attributes = {key: value and self._link(value) for key, value in old.attributes.items()}
                    self._definitions[name] = old._replace(attributes=attributes)

    def _link(self, expression: Expression) -> Expression:
        """The expression with references that the lattice can resolve."""
        if is_number(expression):
            return expression
        self._journal.spend(len(expression) / 20)
        for reference in references(expression):
            if reference not in self._resolved:
                self._resolved[reference] = self._resolve(reference)
        return substitute(expression, lambda reference: (self._resolved[reference],))

    def _resolve(self, reference: str) -> str:
        scope = self._scope
        name, _, attribute = reference.partition("->")
        if not attribute:
            self._variables.setdefault(name, ZERO)
            return name
        if name.partition("%")[0] == "beam":
            beam, key = scope.beam(name.partition("%")[2] or scope.used), f"beam->{attribute}"
            has_energy = ENERGY in beam.numbers or ENERGY in self.known
            is_held = key in beam.numbers or (has_energy and key in (ENERGY, *DERIVED))
            if is_held and key != "beam->bv" and beam == scope.beam(scope.used):
                return key
        elif (element := scope.element(name)) and is_madx_parameter(
            element.kind, key := canonical(element.kind, attribute)
        ):
            self._add_family(name)
            if key not in self._definitions[name].attributes:
                self._undeclared.append(f"{name}->{key}")
            return f"{name}->{key}"
        # What the ring does not hold, such as a position, becomes a variable.
        variable = unused_name(f"{name.replace('%', '.')}.{attribute}", self._variables)
        self._variables[variable] = ZERO
        self._pending.append((variable, reference))
        return variable

    def _beam_variables(self, needs_energy: bool) -> dict[str, Expression]:
        numbers = dict(self._scope.beam(self._scope.used).numbers)
        variables = self._variables
        numbers.pop("beam->bv", None)
        if ENERGY not in numbers and needs_energy:
            numbers[ENERGY] = 1.0
        elif ENERGY not in numbers and (frozen := {ENERGY, *DERIVED} & set(self._resolved.values())):
            # Only idle expressions read the energy, and they must not lend the ring MAD-X's default.
            def freeze(_: str | None, expression: Expression | None) -> Expression | None:
                return expression and substitute(
                    expression, lambda x: (self.known.get(x, 0.0) if x in frozen else x,)
                )

            idle = Lattice("", (), self._definitions, variables, "").map_expressions(freeze)
            self._definitions.update(idle.definitions)
            variables = idle.variables
        check_beam(numbers[MASS], numbers[CHARGE], numbers.get(ENERGY))
        beam = {key: (value,) for key, value in numbers.items()}
        return {**variables, **beam, **(DERIVED if ENERGY in numbers else {})}
