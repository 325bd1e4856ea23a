"""Changes to the order of a lattice's elements that keep its expressions alive."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...core import InputError
from ..elements import Drift
from .definitions import (
    FILL,
    GAP_TOLERANCE,
    Definition,
    Lattice,
    Space,
    add_elements,
    add_family,
    require_size,
    same_expression,
    unused_name,
)
from .expressions import ZERO, Expression, arc_length, references


def _length(lattice: Lattice, index: int) -> Expression:
    """The arc length of an element that does not fill, in terms that outlive the element."""
    name = lattice.names[index]
    kind = lattice.definitions[name].kind
    length, angle = (lattice.singles.get((index, key)) for key in ("l", "angle"))
    if kind.is_rectangular and lattice.rbarc and (length is not None or angle is not None):
        chord = lattice.expression(name, "l") if length is None else (length,)
        return (*chord, f"{name}->angle" if angle is None else angle, 2.0, "/", "sinc()", "/")
    return ZERO if kind.is_thin else (f"{name}->l" if length is None else length,)


def _space(lattice: Lattice, index: int) -> Space:
    """The length of any element."""
    if index in lattice.fills and (index, "l") not in lattice.singles:
        return lattice.fills[index]
    return Space(_length(lattice, index))


class _Builder:
    """A new order of elements, assembled from passes through old lattices and from new elements."""

    def __init__(self, first: Lattice) -> None:
        self.first = first
        self.definitions = dict(first.definitions)
        self.names: list[str] = []
        self.fills: dict[int, Space] = {}
        self.gaps: dict[int, Space] = {}
        self.singles: dict[tuple[int, str], Any] = {}

    def extend(
        self, old: Lattice, steps: Iterable[tuple[str, Any]], renamed: Mapping[str, str] | None = None
    ) -> None:
        """Append in one pass through `old`. The steps are:

        ("gap", i) and ("keep", i): the hidden gap before element i, and the element.
        ("new", names): elements that are already defined.
        ("replace", (i, names)): the same, which take over the place of element i between its neighbours.
        ("fill", (name, space, own)): a drift of that length, less half the new elements at the offsets `own`.
        """
        heirs: dict[int, Sequence[int]] = {}
        kept: dict[int, int] = {}
        spaces: list[tuple[dict[int, Space], int, Space, Sequence[int]]] = []
        for action, what in steps:
            here = len(self.names)
            if action == "gap":
                if what in old.gaps:
                    spaces.append((self.gaps, here, old.gaps[what], ()))
            elif action == "keep":
                kept[what], heirs[what] = here, (here,)
                name: str = old.names[what]
                self.names.append(renamed.get(name, name) if renamed else name)
                if what in old.fills:
                    spaces.append((self.fills, here, old.fills[what], ()))
            elif action == "fill":
                self.names.append(what[0])
                self.definitions[what[0]] = FILL
                spaces.append((self.fills, here, what[1], what[2]))
            else:
                self.names.extend(what if action == "new" else what[1])
                if action == "replace":
                    heirs[what[0]] = range(here, len(self.names))
                require_size(max(1, len(self.names)))
        for table, here, (base, terms), own in spaces:
            lengths = [(here + offset, -0.5) for offset in own]
            for index, weight in terms:
                if index in heirs:
                    lengths += [(heir, weight) for heir in heirs[index]]
                else:
                    base = (*base, *_length(old, index), weight, "*", "+")
            if here in table:  # two gaps that now meet
                base, lengths = (*table[here].base, *base, "+"), [*table[here].lengths, *lengths]
            table[here] = Space(base, tuple(lengths))
        self.singles |= {(kept[i], key): value for (i, key), value in old.singles.items() if i in kept}

    def finish(self, **changes: Any) -> Lattice:
        order = {"names": tuple(self.names), "fills": self.fills, "gaps": self.gaps, "singles": self.singles}
        return dataclasses.replace(self.first, definitions=self.definitions, **order, **changes)


def _steps(lattice: Lattice, instead: Mapping[int, list[tuple[str, Any]]]) -> Iterable[tuple[str, Any]]:
    """One pass in order, with other steps in place of some elements and the gaps before them."""
    for i in range(len(lattice.names) + 1):
        yield from instead.get(i, [("gap", i), ("keep", i)] if i < len(lattice.names) else [("gap", i)])


def insert(lattice: Lattice, places: Sequence[int], elements: Any, past_gap: bool) -> Lattice:
    """Insert before each index of `places`, on one side or the other of the hidden gap there."""
    builder = _Builder(lattice)
    new = ("new", add_elements(builder.definitions, elements))
    steps = {i: [("gap", i), new] if past_gap else [new, ("gap", i)] for i in places}
    steps |= {i: [*steps[i], ("keep", i)] for i in places if i < len(lattice.names)}
    builder.extend(lattice, _steps(lattice, steps))
    return builder.finish()


def insert_at(lattice: Lattice, columns: Mapping[str, np.ndarray], elements: Any, s: float) -> Lattice:
    """Split the drift around the position `s` (m), and centre new elements there."""
    builder = _Builder(lattice)
    names = add_elements(builder.definitions, elements)
    half = sum(_fixed_length(builder.definitions[name], lattice.rbarc) for name in names) / 2
    ends = np.cumsum(columns["l"] + columns["gap"][:-1])
    starts = ends - columns["l"]
    is_drift = np.array([lattice.definitions[name].kind is Drift for name in lattice.names])
    around = is_drift & (starts - GAP_TOLERANCE <= s - half) & (s + half <= ends + GAP_TOLERANCE)
    if not around.any():
        near = min(int(np.searchsorted(ends, s)), len(ends) - 1)
        raise InputError(
            f"No drift has room for {2 * half:g} m centred on s = {s:g} m: "
            f"{lattice.names[near]} runs from {starts[near]:g} to {ends[near]:g} m."
        )
    i = int(np.argmax(around))
    offset, whole = s - float(starts[i]), _space(lattice, i)
    first = unused_name(lattice.names[i], builder.definitions)
    second = unused_name(lattice.names[i], {*builder.definitions, first})
    split = [
        ("gap", i),
        ("fill", (first, Space((offset,)), range(1, len(names) + 1))),
        ("new", names),
        ("fill", (second, Space((*whole.base, offset, "-"), whole.lengths), range(-len(names), 0))),
    ]
    builder.extend(lattice, _steps(lattice, {i: split}))
    builder.definitions |= dict.fromkeys((first, second), lattice.as_fill(i))
    return builder.finish()


def _fixed_length(definition: Definition, rbarc: bool) -> float:
    if definition.kind.is_thin:
        return 0.0
    length, angle = ((definition.attributes.get(key) or ZERO)[0] for key in ("l", "angle"))
    is_chord = definition.kind.is_rectangular and rbarc
    if type(length) is not float or (is_chord and type(angle) is not float):
        raise InputError("An element inserted at s needs a concrete length: set a traced one afterwards.")
    return float(arc_length(np, length, angle)) if is_chord else length


def remove(lattice: Lattice, indices: Sequence[int], keep_length: bool) -> Lattice:
    """Take elements out, leaving drifts in place of those with a length if `keep_length`."""
    builder = _Builder(lattice)
    steps: dict[int, list[tuple[str, Any]]] = {}
    drifts: dict[str, str] = {}
    for i in indices:
        name = lattice.names[i]
        steps[i] = [("gap", i)]
        if keep_length and not _is_thin(lattice, i):
            if name not in drifts:
                drifts[name] = unused_name(f"{name}.drift", builder.definitions)
            steps[i].append(("fill", (drifts[name], _space(lattice, i), ())))
    builder.extend(lattice, _steps(lattice, steps))
    return builder.finish()


def _is_thin(lattice: Lattice, index: int) -> bool:
    name = lattice.names[index]
    if lattice.definitions[name].kind.is_thin:
        return True
    is_shared = index not in lattice.fills and (index, "l") not in lattice.singles
    return is_shared and same_expression(lattice.expression(name, "l"), ZERO)


def replace(lattice: Lattice, indices: Sequence[int], elements: Any) -> Lattice:
    """Put new elements in place of each of `indices`. They may take the name of a family that disappears."""
    builder = _Builder(lattice)
    new: dict[str, Definition] = {}
    names = add_elements(new, elements)
    chosen = set(indices)
    remaining = {name for i, name in enumerate(lattice.names) if i not in chosen}
    for name, definition in new.items():
        if name in lattice.definitions and name not in remaining and not _is_needed(lattice, name):
            del builder.definitions[name]
        add_family(builder.definitions, name, definition)
    builder.extend(lattice, _steps(lattice, {i: [("gap", i), ("replace", (i, names))] for i in indices}))
    return builder.finish()


def _is_needed(lattice: Lattice, name: str) -> bool:
    """Whether another family descends from this one, or an expression reads it."""
    families = lattice.definitions.values()
    expressions = [
        *lattice.variables.values(),
        *(value for family in families for value in family.attributes.values()),
        *(space.base for spaces in (lattice.fills, lattice.gaps) for space in spaces.values()),
    ]
    read = (key for expression in expressions for key in references(expression or ()))
    return any(d.parent == name for d in families) or any(key.startswith(f"{name}->") for key in read)


def rotate(lattice: Lattice, start: int) -> Lattice:
    """Begin with the element at `start`. The gap before it moves to the end."""
    steps = list(_steps(lattice, {}))
    builder = _Builder(lattice)
    builder.extend(lattice, steps[2 * start + 1 :] + steps[: 2 * start + 1] if start else steps)
    return builder.finish()


def section(lattice: Lattice, first: int, last: int) -> Lattice:
    """The elements from `first` to `last`, both included, and across the end if `last` comes earlier."""
    steps = list(_steps(lattice, {}))
    start, stop = 2 * first + 1, 2 * last + 2
    builder = _Builder(lattice)
    kept = steps[start:stop] if first <= last else steps[start:] + steps[:stop]
    builder.extend(lattice, kept)
    return builder.finish()


def repeat(lattice: Lattice, count: int) -> Lattice:
    """The lattice `count` times in a row."""
    require_size(count * len(lattice.names))
    builder = _Builder(lattice)
    for _ in range(count):
        builder.extend(lattice, _steps(lattice, {}))
    return builder.finish()


def concatenate(lattices: Sequence[Lattice]) -> Lattice:
    """The lattices one after another, under the name of the first."""
    require_size(sum(len(lattice.names) for lattice in lattices))
    conventions = {x.rbarc for x in lattices if any(d.kind.is_rectangular for d in x.definitions.values())}
    if len(conventions) > 1:
        raise InputError(
            "These rings cannot be joined: only some give rectangular bends by their chords (RBARC)."
        )
    # A ring without an energy has no say about the beam, unless none has one.
    beams = [x for x in lattices if "beam->energy" in x.variables] or lattices[:1]
    builder = _Builder(lattices[0])
    variables: dict[str, Expression] = {}
    for number, lattice in enumerate(lattices):
        has_beam = any(lattice is x for x in beams)
        for name, value in lattice.variables.items():
            counts = has_beam or "->" not in name
            if counts and not same_expression(variables.setdefault(name, value), value):
                raise InputError(f"These rings cannot be joined: they differ in {name}.")
        fills = dict.fromkeys(lattice.names[i] for i in lattice.fills) if number else {}
        renamed = {}
        for name, definition in lattice.definitions.items():
            if name not in fills:
                add_family(builder.definitions, name, definition)
        for name in fills:
            renamed[name] = unused_name(name, builder.definitions)
            builder.definitions[renamed[name]] = lattice.definitions[name]
        builder.extend(lattice, _steps(lattice, {}), renamed)
    return builder.finish(variables=variables, particle=beams[0].particle, rbarc=all(conventions))
