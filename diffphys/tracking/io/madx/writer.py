"""From a ring to a MAD-X file."""

import dataclasses
import math
import os
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ....core import InputError, is_traced
from ....core.io.files import FileFormat, FilePath, replacing
from ...elements import Element
from ...elements.catalogue import ARRAYS, OFF, stem
from ...elements.fields import FRINGES
from ...lattice.beam import BACKWARDS, DERIVED, PARTICLES
from ...lattice.definitions import FILL, GAP_TOLERANCE, Definition, Lattice, Space, unused_name
from ...lattice.expressions import ZERO, Expression, is_number, references
from ...lattice.ring import Ring, to_lattice
from . import commands
from .attributes import CLASSES, roles
from .imperfections import error_commands, without_errors
from .printing import LinearForm, expression_text

_KEYWORDS = {
    *CLASSES,
    *commands.SKIPPED,
    *commands.NEVER_RUN,
    *commands.REFUSED,
    *commands.OTHER_CLASSES,
    *commands.OTHER_KEYWORDS,
}
_MOST_TERMS = 60
_LONGEST_NAME = 40  # MAD-X stops at 45 characters, and appends "$start" to the name of a sequence

_TITLE = "! Written by diffphys"
MADX_FORMAT = FileFormat.starting_with(
    _TITLE.encode(), "a lattice written by diffphys", suffixes=(".madx", ".mad", ".seq")
)


def write_madx(ring: Ring, path: FilePath, *, overwrite: bool = False) -> None:
    """Write a ring as a MAD-X script that ends in its USE. The file is replaced whole or not at all.

    Expressions stay deferred. A magnet that was set singly becomes an element of its own, `qf.3` for `qf[3]`.
    Errors follow the USE, as EALIGN and EFCOMP.

    Args:
        ring: One ring of built-in elements, with concrete values.
        path: The file to write.
        overwrite: Whether to replace a file of another kind, whose name does not end in `.madx`,
            `.mad` or `.seq`.
    """
    if not isinstance(ring, Ring) or not isinstance(path, str | os.PathLike):
        raise InputError("write_madx takes a ring and then the name of a file.")
    if is_traced(ring):
        raise InputError("A ring cannot be written inside jit, vmap or grad.")
    columns = {name: np.asarray(column) for name, column in ring.attributes().items()}
    is_wiggling = np.zeros(len(ring)) + abs(columns.get("by", 0)) + abs(columns.get("bx", 0))
    for name, kind, wiggles in zip(ring.names, ring.layout.classes, is_wiggling, strict=True):
        if not kind.is_builtin or wiggles:
            raise InputError(
                f"MAD-X has no element like {name}, a {kind.__name__}. Use dp.save, or take it out with "
                "ring.remove or ring.replace."
            )
    if fringed := [ring.names[i] for key in FRINGES for i in np.flatnonzero(columns.get(key, []))]:
        warnings.warn(
            f"MAD-X has no nonlinear fringe of a gradient: those of {fringed[0]} and its like are left out.",
            stacklevel=2,
        )
    lattice = _in_madx_terms(without_errors(to_lattice(ring)))
    statements = _Script(lattice, columns).statements(ring.layout.classes)
    text = "".join(f"{_wrapped(statement)};\n" for statement in statements)
    with replacing(path, MADX_FORMAT, overwrite) as temporary:
        temporary.write_text(f"{_TITLE}\n{text}", encoding="utf-8")


def _in_madx_terms(lattice: Lattice) -> Lattice:
    """With only the classes and attributes that MAD-X has. What must stay 0 gets its own name back."""

    def family(old: Definition) -> Definition:
        kind = old.kind if old.kind.is_in_madx else CLASSES["placeholder"]
        attributes = {key.removeprefix(OFF): value for key, value in old.attributes.items()}
        known = {
            key: x for key, x in attributes.items() if stem(key) in roles(kind.kind) and key not in FRINGES
        }
        return old._replace(kind=kind, attributes=known)

    definitions = {name: family(old) for name, old in lattice.definitions.items()}
    singles = {
        at: x for at, x in lattice.singles.items() if at[1] in definitions[lattice.names[at[0]]].attributes
    }
    return dataclasses.replace(lattice, definitions=definitions, singles=singles)


def _wrapped(statement: str) -> str:
    if len(statement) <= 110 or '"' in statement:
        return statement
    return textwrap.fill(
        statement, 110, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )


class _Script:
    """The statements of one lattice, whose attributes have the values `columns`."""

    def __init__(self, lattice: Lattice, columns: Mapping[str, np.ndarray]) -> None:
        self._lattice, self._columns = lattice, columns
        self._taken = set(_KEYWORDS)
        self._name = self._new_name(lattice.name)
        fills = {lattice.names[i] for i in lattice.fills}
        fills -= {name for i, name in enumerate(lattice.names) if i not in lattice.fills}
        families = [name for name in lattice.definitions if name not in fills]
        # Names that are fine as they are go first, so that none of them is given away.
        order = sorted(
            families, key=lambda name: name in self._taken or "$" in name or len(name) > _LONGEST_NAME
        )
        self._written = {name: self._new_name(name) for name in order}
        self._families = {name: lattice.definitions[name] for name in families}
        self._singles: dict[int, dict[str, Expression]] = {}
        for (index, key), value in lattice.singles.items():
            self._singles.setdefault(index, {})[key] = (value,)
        # The family of each element as written. Drifts that fill get theirs when their length is known.
        self._members = list(lattice.names)
        counts: dict[str, int] = {}
        for i, name in enumerate(lattice.names):
            counts[name] = counts.get(name, 0) + 1
            if i in self._singles and i not in lattice.fills:
                family = lattice.definitions[name]
                attributes = dict.fromkeys(family.attributes) | self._singles[i]
                self._define(i, f"{name}.{counts[name]}", family._replace(attributes=attributes, parent=name))
        self._fill_families = {i: lattice.as_fill(i) for i in lattice.fills}
        self._variables = dict(lattice.variables)
        self._lattice = Lattice(lattice.name, (), self._families, self._variables, lattice.particle)
        self._fills, self._gaps, self._rbarc = lattice.fills, lattice.gaps, lattice.rbarc

    def _new_name(self, wanted: str) -> str:
        base = name = wanted.replace("$", ".")
        count = 0
        while name in self._taken or len(name) > _LONGEST_NAME:
            count += 1
            # The number of names so far is free almost always, however many share their beginning.
            name = f"{base[: _LONGEST_NAME - 9]}.{count if count < 10 else len(self._taken) + count}"
        self._taken.add(name)
        return name

    def _define(self, index: int, wanted: str, definition: Definition) -> None:
        """Give one element a family of its own."""
        key = self._members[index] = f"#{index}"
        self._families[key], self._written[key] = definition, self._new_name(wanted)

    def _reference(self, reference: str) -> str:
        name, arrow, attribute = reference.partition("->")
        return f"{self._written[name]}->{attribute}" if arrow and name != "beam" else reference

    def _assignment(self, name: str, expression: Expression) -> str:
        sign = "=" if is_number(expression) else ":="
        return f"{name} {sign} {expression_text(expression, self._reference)}"

    def statements(self, kinds: Sequence[type[Element]]) -> Iterator[str]:
        """The whole script."""
        beamline = list(self._sequence()) if self._gaps or self._fills else None
        if not self._rbarc:
            yield "option, rbarc = false"
        yield from self._beam()
        for name, expression in self._lattice.variables.items():
            # A variable that is not finite cannot be written, and a valid ring does not depend on it.
            if "->" not in name and all(type(token) is str or math.isfinite(token) for token in expression):
                yield self._assignment(name, expression)
        yield from (self._family(name, family) for name, family in self._families.items())
        for name in (name for name, family in self._families.items() if "ksi" in family.attributes):
            # A definition takes a solenoid's ks from its ksi, and an update does not.
            yield f"{self._written[name]}, {self._assignment('ks', self._lattice.expression(name, 'ks'))}"
        names = [self._written.get(name, name) for name in self._members]
        yield from beamline or [f"{self._name}: line = ({', '.join(names)})"]
        yield f"use, sequence = {self._name}"
        yield from error_commands(kinds, names, self._columns)

    def _beam(self) -> Iterator[str]:
        numbers = {
            name.removeprefix("beam->"): expression
            for name, expression in self._lattice.variables.items()
            if "->" in name and name not in (*DERIVED, BACKWARDS)
        }
        given = [key for key in commands.BEAM_FLAGS if key in numbers]
        flags = [f"{key} = {str(numbers.pop(key) != ZERO).lower()}" for key in given]
        particle = self._lattice.particle
        if particle in PARTICLES and (numbers["mass"][0], numbers["charge"][0]) != PARTICLES[particle]:
            particle = "ion"  # MAD-X would restore the mass and charge of a particle that it knows
        yield ", ".join([f"beam, particle = {particle}", *self._attributes(numbers), *flags])

    def _attributes(self, numbers: Mapping[str, Expression]) -> Iterator[str]:
        for name in dict.fromkeys(map(stem, numbers)):
            if name not in ARRAYS:
                yield self._assignment(name, numbers[name])
                continue
            size = 1 + max(int(key[len(name) + 1 : -1]) for key in numbers if stem(key) == name)
            entries = [numbers.get(f"{name}[{i}]", ZERO) for i in range(size)]
            texts = ", ".join(expression_text(entry, self._reference) for entry in entries)
            yield f"{name} {':=' if any(map(references, entries)) else '='} {{{texts}}}"

    def _family(self, name: str, family: Definition) -> str:
        parent = self._families.get(family.parent or "")
        # A child would copy attributes that its parent gained later, so such a one stands alone.
        if parent and not (
            parent.attributes.keys() <= family.attributes.keys() and parent.text.keys() <= family.text.keys()
        ):
            parent = None
        own = {stem(key) for key, value in family.attributes.items() if value is not None or not parent}
        numbers = {key: self._lattice.expression(name, key) for key in family.attributes if stem(key) in own}
        words = [
            f"{key} = {text}" if text.isascii() and text.isalpha() and text.islower() else f'{key} = "{text}"'
            for key, text in family.text.items()
            if text and (not parent or parent.text.get(key) != text)
        ]
        head = f"{self._written[name]}: {self._written[str(family.parent)] if parent else family.kind.kind}"
        return ", ".join([head, *self._attributes(numbers), *words])

    def _add_length(self, form: LinearForm, index: int, weight: float) -> None:
        name = self._members[index]
        if index in self._fills:
            own = self._singles.get(index, {}).get("l")
            self._add_space(form, Space(own) if own else self._fills[index], weight)
        elif not self._families[name].kind.is_thin:
            form.add((f"{name}->l",), weight)

    def _add_space(self, form: LinearForm, space: Space, weight: float) -> None:
        form.add(space.base, weight)
        for index, factor in space.lengths:
            self._add_length(form, index, weight * factor)

    def _define_fill(self, index: int) -> None:
        form = LinearForm()
        self._add_length(form, index, 1.0)
        family = self._fill_families[index]
        attributes = {**family.attributes, **self._singles.get(index, {}), "l": form.expression()}
        self._define(index, self._members[index], family._replace(attributes=attributes))

    def _abbreviated(self, position: LinearForm) -> LinearForm:
        """The position as one new variable. In what was a line it holds the length of every family so far."""
        name = unused_name(f"position.{len(self._variables)}", self._variables)
        self._variables[name] = position.expression()
        short = LinearForm()
        short.add((name,))
        return short

    def _sequence(self) -> Iterator[str]:
        position, placements, implicit = LinearForm(), [], False
        for i in range(len(self._members) + 1):
            if i in self._gaps:
                self._add_space(position, self._gaps[i], 1.0)
            if i == len(self._members):
                break
            if len(position.terms) > _MOST_TERMS:
                position = self._abbreviated(position)
            # MAD-X makes one drift of each space that is long enough. All other drifts must be spelt out.
            is_plain = self._fill_families.get(i) is FILL and i not in self._singles
            implicit = is_plain and not implicit and self._columns["l"][i] > 2 * GAP_TOLERANCE
            if i in self._fills and not implicit:
                self._define_fill(i)
            self._add_length(position, i, 0.5)
            if not implicit:
                at = self._assignment("at", position.expression())
                placements.append(f"  {self._written[self._members[i]]}, {at}")
            self._add_length(position, i, 0.5)
        yield f"{self._name}: sequence, {self._assignment('l', position.expression())}"
        yield from placements
        yield "endsequence"
