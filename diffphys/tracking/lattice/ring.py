"""A storage ring whose strengths, lengths and variables can be set by name and differentiated."""

import collections
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...core import InputError, as_constant, is_traced, nan_where, require_count
from ...core.arrays import in_numpy
from ..elements.base import as_name, as_scalar, as_table
from . import editing, validity
from .beam import CHARGE, DERIVED, ENERGY, MASS, Beam, as_leaf, check_beam, total_energy
from .definitions import Definition, Lattice, add_elements, beam_variables
from .expressions import Expression
from .layout import Layout, Numbers, separate
from .parameters import Parameter, locate, select

_traced_attributes = jax.jit(Layout.attributes, static_argnums=(0, 1))
_traced_nodes = jax.jit(Layout.nodes, static_argnums=(0, 1, 3))


@functools.lru_cache(maxsize=4)
def _concrete_attributes(layout: Layout, numbers: tuple[bytes, ...]) -> dict[str, np.ndarray]:
    """Kept, since setting a value, checking it and lowering the ring all read the same columns."""
    with np.errstate(all="ignore"):
        columns = layout.attributes(np, Numbers(*map(np.frombuffer, numbers)))
    for column in columns.values():
        column.flags.writeable = False
    return columns


def _updated(array: Any, changes: Mapping[int, Any]) -> Any:
    """A copy of `array` with some entries replaced, made by NumPy as far as the values are concrete."""
    late = {i: x for i, x in changes.items() if type(x) is not float}
    early = {i: x for i, x in changes.items() if type(x) is float}
    if is_traced(array):
        late |= early
    elif early:
        array = _scattered(array, np.array(list(early)), np.array(list(early.values())))
    if late:
        return jnp.asarray(array).at[np.array(list(late))].set(jnp.stack(list(late.values())))
    return array


def _scattered(array: Any, cells: Int[np.ndarray, " selected"], values: Any) -> Any:
    """A copy of `array` with `values` at `cells`."""
    if is_traced(array, values):
        return jnp.asarray(array).at[cells].set(values)
    array = np.array(array)
    array[cells] = values
    return array


def _gathered(array: Any, source: Int[np.ndarray, " new"], fill: Any = 0.0) -> Any:
    """`array[source]`, with `fill` where `source` is negative."""
    xp = jnp if is_traced(array) else np
    return xp.where(source >= 0, xp.append(xp.asarray(array), 0.0)[source], fill)


class Ring(eqx.Module):
    """A ring, or any beam line: a static `layout` and the arrays of numbers that its attributes follow from.

    Parameters have MAD-X's names, in any case: `"qf->k1"` is an attribute of a family, `"qf[3]->k1"` of its
    third magnet, `"oct->knl[3]"` an entry of a list, `"kqd"` a variable, `"beam->energy"` the energy.

    Args:
        elements: Elements in the order of the beam, in lists that may be nested.
        name: The name of the line or sequence in MAD-X.
        beam: The reference particle. By default a positron of unknown energy.

    Attributes:
        layout: All that fixes compiled code.
        tables: The arrays of the user's elements, by parameter name.

    Example:
        >>> cell = [Quadrupole("qf", l=0.3, k1=1.2), Drift("d", l=1.0)]
        >>> float(Ring(4 * cell).set({"qf[2]->k1": 1.3})["qf[2]->k1"])
        1.3
    """

    layout: Layout = eqx.field(static=True)
    _numbers: Numbers
    tables: dict[str, Float[Array, "..."]]

    def __init__(self, elements: Iterable[Any], name: str = "ring", beam: Beam | None = None) -> None:
        beam = Beam() if beam is None else beam
        if not isinstance(beam, Beam):
            raise InputError(f"beam must be a Beam, such as Beam('electron', energy=3.0), not {beam!r}.")
        definitions: dict[str, Definition] = {}
        names = tuple(add_elements(definitions, elements))
        lattice = Lattice(as_name("name", name), names, definitions, beam_variables(beam), beam.particle)
        ring = from_lattice(lattice)
        self.layout, self._numbers, self.tables = ring.layout, ring.numbers, ring.tables

    @classmethod
    def from_numbers(
        cls, layout: Layout, numbers: Numbers, tables: Mapping[str, Any], check: bool = True
    ) -> Self:
        """The ring with this structure and these leaves. `check` validates concrete ones."""
        ring = object.__new__(cls)
        object.__setattr__(ring, "_numbers", Numbers(*map(as_leaf, numbers)))
        object.__setattr__(ring, "layout", layout)
        object.__setattr__(ring, "tables", {key: as_leaf(tables[key]) for key in sorted(tables)})
        if check and not is_traced(numbers):
            columns = _columns(ring)
            validity.check(layout, columns)
            energy = ring._read(ENERGY) if ENERGY in layout.slots else None
            check_beam(ring._read(MASS), ring._read(CHARGE), energy)
            object.__setattr__(ring, "layout", layout.with_pieces(validity.pieces(layout, columns)))
            if not is_traced(tables):
                validity.check_maps(ring.layout, columns, ring.tables)
        return ring

    def __len__(self) -> int:
        return len(self.layout)

    __iter__ = None  # `ring[...]` takes names, so Python's fallback of counting from 0 would mislead

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {kind}" for kind, n in collections.Counter(self.kinds).most_common())
        concrete = all(eqx.is_array(x) and x.ndim == 1 for x in self.numbers) and not is_traced(self)
        length = f", {float(self.length):.10g} m" if concrete else ""
        machines = f"; a stack of {len(self.numbers.values)}" if self.is_stack else ""
        return f"Ring({self.name!r}{length}, {len(self)} elements: {counts}{machines})"

    @property
    def numbers(self) -> Numbers:
        """The leaves. Two of them are masks, so arithmetic by `jax.tree.map` changes what a ring is."""
        return self._numbers

    @property
    def name(self) -> str:
        """The name of the line or sequence."""
        return self.layout.template.name

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each element, in lower case."""
        return self.layout.names

    @property
    def kinds(self) -> tuple[str, ...]:
        """The MAD-X base class of each element, or the name of the user's class in lower case."""
        return self.layout.kinds

    @property
    def is_stack(self) -> bool:
        """Whether this is a batch of machines, as from `Ring.stack` or `with_errors`."""
        return np.ndim(self.numbers.values) > 1

    @property
    def length(self) -> Float[Array, ""]:
        """The length of the reference orbit in m."""
        columns = _columns(self)
        return as_leaf(columns["l"].sum() + columns["gap"].sum())

    @property
    def positions(self) -> Float[Array, " n+1"]:
        """The distance along the reference orbit in m: of the start, then of the exit of each element."""
        columns, xp = _columns(self), _arrays(self)[0]
        ends = xp.cumsum(columns["l"] + columns["gap"][:-1])
        return as_leaf(xp.concatenate([xp.zeros(1), ends[:-1], ends[-1:] + columns["gap"][-1:]]))

    @property
    def beam(self) -> Beam:
        """The reference particle. Its energy is None unless one was given."""
        beam = object.__new__(Beam)  # unchecked, since the holder of a fit's errors has no valid beam
        object.__setattr__(beam, "particle", self.layout.template.particle)
        for field, key in (("energy", ENERGY), ("mass", MASS), ("charge", CHARGE)):
            object.__setattr__(beam, field, self[key] if key in self.layout.slots else None)
        return beam

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that the ring depends on and that are numbers, not expressions."""
        pinned, layout = self._known_pins(), self.layout
        used = layout.in_use(pinned)
        slots = ((name, layout.slots[name]) for name in layout.template.variables if "->" not in name)
        return tuple(name for name, (index, node) in slots if used[node] and (index == node or pinned[index]))

    def attributes(self) -> dict[str, Float[Array, " n"]]:
        """One array for each attribute, with an entry for each element, zero where it does not apply.

        The attributes are normalised: `l` is the arc length, `e1` and `e2` are those of a sector bend,
        `fintx` is resolved, kicks are `hkick` and `vkick`, and `knl[2]` is `knl2`. `gap` has n + 1 entries:
        the hidden drift before each element and after the last.
        """
        return {name: as_leaf(column) for name, column in _columns(self).items()}

    def valid(self) -> Bool[Array, ""]:
        """Whether all attributes are finite, no elements overlap and no bend turns without a length."""
        xp = jnp if is_traced(self) else np
        valid = validity.is_valid(xp, self.layout, _columns(self) | self.tables)
        return valid if in_numpy() else jnp.asarray(valid) if xp is jnp else jax.device_put(valid)

    def indices(self, selection: Any) -> Int[np.ndarray, " selected"]:
        """The indices, from 0, of the elements of a name, a parent class, a kind, `"qf[3]"` or `"q*"`.

        Args:
            selection: One of those, an index, or a list of names or of indices.
        """
        return select(self.layout, selection)

    def affected(self, names: Iterable[str]) -> tuple[Bool[np.ndarray, " n"], Bool[np.ndarray, " n+1"]]:
        """The elements and the gaps whose attributes can depend on the named parameters."""
        names = [names] if isinstance(names, str) else names
        parameters = [locate(self.layout, name, to_set=True) for name in names]
        parameters = [Parameter(ENERGY) if p.key in DERIVED else p for p in parameters]
        with_tables = [p.family for p in parameters if p.key in self.tables]
        parameters = [p for p in parameters if p.key not in self.tables]
        layout = self._declaring(parameters).layout
        elements, gaps = layout.affected(
            (layout.slots[p.key].node for p in parameters if not p.elements),
            ((index, p.attribute) for p in parameters for index in p.elements),
        )
        return elements | np.isin(self.names, with_tables) if with_tables else elements, gaps

    def __getitem__(self, name: str, /) -> Float[Array, ""]:
        """The value of a parameter as MAD-X holds it: a rectangular bend's own `l` and `e1`, for example."""
        parameter = locate(self.layout, name)
        if parameter.key in self.tables:
            return self.tables[parameter.key]
        value, slot = self._value(parameter), self.layout.slots.get(parameter.key)
        if slot and slot.index == slot.node and not parameter.elements:
            return value
        return self._unless_gradient(value, name)

    def _unless_gradient(self, value: Float[Array, "..."], name: str) -> Float[Array, "..."]:
        is_gradient = _arrays(self)[1].pinned[0] == 0
        if is_traced(is_gradient):
            return nan_where(is_gradient, value)
        if is_gradient:
            raise InputError(
                f"A gradient with respect to a whole ring holds its plain numbers only, and {name!r} is not "
                f"one. Differentiate a function of the value that calls ring.set({{{name!r}: value}})."
            )
        return value

    def _value(self, parameter: Parameter) -> Float[Array, ""]:
        layout = self.layout
        if parameter.key not in layout.slots:
            return as_leaf(layout.template.definitions[parameter.family].kind.default(parameter.attribute))
        if not parameter.elements:
            return as_leaf(self._read(parameter.key))
        index = parameter.elements[0]
        if layout.is_fill[index] and parameter.attribute == "l":
            return as_leaf(_columns(self)["l"][index])
        xp, numbers = _arrays(self)
        cell, shared = layout.cell(index, parameter.attribute), self._read(parameter.key)
        return as_leaf(xp.where(numbers.single_pinned[cell] > 0.5, numbers.single_values[cell], shared))

    def set(self, values: Mapping[str, ArrayLike], /) -> Self:
        """A copy with the named parameters changed. The values are scalars or tables, and may be traced.

        A value replaces the expression of a deferred attribute or variable. A magnet that was set singly
        keeps its value when its family is set, and a class passes its value to those that inherit it.

        Args:
            values: By parameter name, as in `{"qf->k1": 1.3}`, in the units of the element.
        """
        changes, tables = self._located(values, finite=True)
        for measure in DERIVED:
            if Parameter(measure) in changes:
                if Parameter(ENERGY) in changes:
                    raise InputError(f"Set only one of {ENERGY}, {', '.join(DERIVED)}.")
                mass, charge = (changes.get(Parameter(key), self._read(key)) for key in (MASS, CHARGE))
                energy = total_energy(measure, changes.pop(Parameter(measure)), mass, charge)
                changes[Parameter(ENERGY)] = as_scalar(ENERGY, energy)
        ring = self._declaring(changes)
        ring = ring.from_numbers(ring.layout, ring._with(ring.numbers, changes), self.tables | tables)
        shared = [p.key for p in changes if not p.elements and p.family != "beam"]
        used = ring.layout.in_use(ring._known_pins())
        if idle := [key for key in shared if not used[ring.layout.slots[key].node]]:
            warnings.warn(f"Nothing in the ring depends on {', '.join(idle)}.", stacklevel=2)
        return ring

    def values(self, selection: Any, attribute: str) -> Float[Array, " selected"]:
        """One attribute of each selected element, as `ring[name]` gives it, in the order of the beam.

        Args:
            selection: As for `indices`. A list of indices keeps its own order.
            attribute: Such as `"k1"` or `"knl[2]"`.
        """
        ring, indices, cells = self._cells(selection, attribute)
        xp, numbers = _arrays(ring)
        shared = ring._nodes(everything=False)[ring.layout.cell_node[cells]]
        values = xp.where(numbers.single_pinned[cells] > 0.5, numbers.single_values[cells], shared)
        if attribute.strip().lower() == "l":
            values = xp.where(ring.layout.is_fill[indices], _columns(ring)["l"][indices], values)
        return self._unless_gradient(as_leaf(values), f"{selection}->{attribute}")

    def set_values(self, selection: Any, attribute: str, values: ArrayLike) -> Self:
        """A copy in which each selected element is set singly: to its own value, or all to one.

        Args:
            selection: As for `values`, as is `attribute`.
            values: One number, or one for each selected element. They may be traced.
        """
        ring, indices, cells = self._cells(selection, attribute)
        values = as_constant("values", values)
        if values.shape not in ((), indices.shape):
            raise InputError(
                f"{selection!r} selects {indices.size} elements, but the values have shape {values.shape}."
            )
        if not is_traced(values) and not np.isfinite(np.asarray(values)).all():
            raise InputError(f"The values for {attribute} must be finite.")
        numbers = ring.numbers._replace(
            single_values=_scattered(ring.numbers.single_values, cells, values),
            single_pinned=_scattered(ring.numbers.single_pinned, cells, 1.0),
        )
        return ring.from_numbers(ring.layout, numbers, self.tables)

    def parameter_names(self, selection: Any, attribute: str) -> list[str]:
        """The names, such as `"qf[3]->k1"`, of what `values` reads: for `free=` and `set`."""
        counts = collections.defaultdict(lambda: itertools.count(1))
        labels = [f"{name}[{next(counts[name])}]->{attribute}" for name in self.names]
        return [labels[index] for index in self._cells(selection, attribute)[1]]

    def _cells(self, selection: Any, attribute: str) -> tuple[Self, np.ndarray, np.ndarray]:
        """This ring with room for the attribute, the selected elements, and their cells for it."""
        _arrays(self)
        indices = self.selected(selection)
        if np.ndim(selection) and not isinstance(selection[0], str):
            if indices.size != len(selection):
                raise InputError(f"An element is selected twice in {selection!r}.")
            indices = np.asarray(selection) % len(self)
        families = dict.fromkeys(self.names[index] for index in indices)
        found = {name: locate(self.layout, f"{name}->{attribute}", to_set=True) for name in families}
        if any(p.key in self.tables for p in found.values()):
            raise InputError(f"{attribute} is a table, which a family shares: use ring.set or ring[name].")
        ring = self._declaring(found.values())
        return ring, indices, ring.layout.cells(indices, {name: p.attribute for name, p in found.items()})

    def zeros_with(self, values: Mapping[str, ArrayLike], /) -> Self:
        """A copy that reads `values` under their names and zero elsewhere: a holder for fit errors."""
        changes, tables = self._located(values, finite=False)
        tables = {key: np.zeros(shape) for key, shape in self.layout.tables.items()} | tables
        ring = self._declaring(changes)
        shared, singles = (np.zeros(x.shape) for x in (ring.numbers.values, ring.numbers.single_values))
        zeros = Numbers(shared, shared + 1, singles, singles + 1)
        return ring.from_numbers(ring.layout, ring._with(zeros, changes), tables, check=False)

    def insert(
        self, elements: Any, index: int | None = None, *, before: Any = None, after: Any = None, s: Any = None
    ) -> "Ring":
        """A copy with an element, or a list of them, inserted at the one place given.

        Args:
            elements: What to insert.
            index: The index that the first new element gets. The ring grows by the new length.
            before: Insert before each element of this selection (see `indices`). The ring grows.
            after: Insert after each element of this selection. The ring grows.
            s: The position in m of the new elements' centre, inside a drift, which makes room for them.
        """
        if sum(place is not None for place in (index, before, after, s)) != 1:
            raise InputError("insert needs exactly one of index, before, after and s.")
        if s is not None:
            if is_traced(self, s):
                raise InputError(
                    "s fixes the order of the elements, so neither it nor the ring can be traced."
                )
            s = as_scalar("s", s)
            return from_lattice(editing.insert_at(to_lattice(self), _columns(self), elements, s))
        if index is not None:
            index = require_count("index", index, -len(self), len(self))
            places = [index + len(self) if index < 0 else index]
        else:
            places = (self.selected(before) if after is None else self.selected(after) + 1).tolist()
        return from_lattice(editing.insert(to_lattice(self), places, elements, past_gap=after is None))

    def remove(self, selection: Any, keep_length: bool = True) -> "Ring":
        """A copy without the selected elements. Thick ones leave a drift unless `keep_length` is false."""
        return from_lattice(editing.remove(to_lattice(self), self.selected(selection).tolist(), keep_length))

    def replace(self, selection: Any, elements: Any) -> "Ring":
        """A copy with an element, or a list of them, in place of each selected one.

        In a sequence the neighbouring drifts absorb a change of length; in a line the ring's length changes.
        """
        return from_lattice(editing.replace(to_lattice(self), self.selected(selection).tolist(), elements))

    def rotate(self, start: Any) -> "Ring":
        """The same ring, starting at an index or at the first element of a selection."""
        return from_lattice(editing.rotate(to_lattice(self), int(self.selected(start)[0])))

    def section(self, start: Any, end: Any) -> "Ring":
        """The line from the entrance of one element to the exit of another, across the end if need be.

        Args:
            start, end: One element each, by name, as `"qf[3]"` or by index; or "#start" and "#end".
        """
        places = []
        for place in (start, end):
            found = self.selected(
                {"#start": 0, "#end": -1}.get(place, place) if isinstance(place, str) else place
            )
            if found.size > 1:
                raise InputError(f"{place!r} is {found.size} elements: choose one, as in 'name[1]'.")
            places.append(int(found[0]))
        return from_lattice(editing.section(to_lattice(self), *places))

    def repeat(self, count: int) -> "Ring":
        """This ring `count` times in a row."""
        return from_lattice(editing.repeat(to_lattice(self), require_count("count", count, 1)))

    def concatenate(self, *others: "Ring") -> "Ring":
        """This ring followed by the others. Families, variables and beams that they share must agree."""
        if not all(isinstance(other, Ring) for other in others):
            raise InputError("concatenate takes rings: use insert for elements.")
        return from_lattice(editing.concatenate([to_lattice(ring) for ring in (self, *others)]))

    @staticmethod
    def stack(rings: Iterable["Ring"]) -> "Ring":
        """Rings that differ only in their numbers, as one argument for `jax.vmap`."""
        rings = list(rings)
        if not rings or not all(isinstance(ring, Ring) and len(ring) == len(rings[0]) for ring in rings):
            raise InputError("stack takes one or more rings with the same elements.")
        pieces = np.max([ring.layout.pieces for ring in rings], axis=0)
        layouts = {ring.layout.with_pieces(pieces) for ring in rings}
        if len(layouts) > 1:
            raise InputError("The rings to stack must have the same elements, attributes and expressions.")
        xp = jnp if is_traced(rings) else np
        leaves = jax.tree.map(lambda *x: xp.stack(x), *((ring.numbers, ring.tables) for ring in rings))
        return Ring.from_numbers(layouts.pop(), *leaves, check=False)

    def selected(self, selection: Any) -> Int[np.ndarray, " selected"]:
        """As `indices`, but an `InputError` if no element matches."""
        indices = self.indices(selection)
        if not indices.size:
            raise InputError(f"No element of the ring matches {selection!r}.")
        return indices

    def _read(self, key: str) -> Any:
        _, numbers = _arrays(self)
        index, node = self.layout.slots[key]
        if index == node:
            return numbers.values[index]
        return self._nodes(everything=node >= self.layout.graph.needed_size)[node]

    def _nodes(self, everything: bool) -> Any:
        xp, numbers = _arrays(self)
        with np.errstate(all="ignore"):
            return (_traced_nodes if xp is jnp else Layout.nodes)(self.layout, xp, numbers, everything)

    def _known_pins(self) -> Bool[np.ndarray, " values"]:
        pinned = self.numbers.pinned
        return np.zeros(pinned.shape, bool) if is_traced(pinned) else np.asarray(pinned) > 0.5

    def _located(
        self, values: Mapping[str, ArrayLike], finite: bool
    ) -> tuple[dict[Parameter, Any], dict[str, Any]]:
        """The new numbers by their places, and the new tables."""
        if not isinstance(values, Mapping):
            raise InputError(f"Give the new values as a dict such as {{'qf->k1': 1.5}}, not {values!r}.")
        _arrays(self)
        names: dict[Parameter, str] = {}
        for name in values:
            if (first := names.setdefault(locate(self.layout, name, to_set=True), name)) != name:
                raise InputError(f"{first!r} and {name!r} are the same parameter: name it once.")
        shapes = self.layout.tables
        tables = {p.key: as_table(name, values[name], finite) for p, name in names.items() if p.key in shapes}
        for key in (key for key, table in tables.items() if table.shape != shapes[key]):
            raise InputError(f"The table {key} has the shape {shapes[key]}, not {tables[key].shape}.")
        rest = {p: as_scalar(name, values[name], finite) for p, name in names.items() if p.key not in shapes}
        return rest, tables

    def _with(self, numbers: Numbers, changes: Mapping[Parameter, Any]) -> Numbers:
        layout = self.layout
        slots = {layout.slots[p.key]: x for p, x in changes.items() if not p.elements}
        cells = {layout.cell(i, p.attribute): x for p, x in changes.items() for i in p.elements}
        return Numbers(
            _updated(numbers.values, {slot.index: x for slot, x in slots.items()}),
            _updated(numbers.pinned, {slot.index: 1.0 for slot in slots if slot.index != slot.node}),
            _updated(numbers.single_values, cells),
            _updated(numbers.single_pinned, dict.fromkeys(cells, 1.0)),
        )

    def _declaring(self, parameters: Iterable[Parameter]) -> Self:
        """This ring with room for the parameters it lacks. Leaves are only moved, so all may be traced."""
        old, numbers = self.layout, self.numbers
        missing = {ENERGY if p.key in DERIVED else p.key for p in parameters if p.key not in old.slots}
        if not missing:
            return self
        # The template's numbers are the old indices, which are ints; the defaults that join them are floats.
        layout, taken = separate(old.template.declare(sorted(missing)))
        source = np.array([x if type(x) is int else -1 for x in taken])
        for key, slot in old.slots.items():
            source[layout.slots[key].index] = slot.index
        # New attributes come after the old ones, so each element's cells move together.
        cells = np.arange(len(old.cell_node))
        cell_source = np.full(len(layout.cell_node), -1)
        cell_source[cells + (layout.first_cell - old.first_cell)[old.owner(cells)]] = cells
        moved = Numbers(
            _gathered(numbers.values, source, np.array(taken, dtype=float)),
            _gathered(numbers.pinned, source, -1.0),
            _gathered(numbers.single_values, cell_source),
            _gathered(numbers.single_pinned, cell_source),
        )
        return self.from_numbers(layout.with_pieces(old.pieces), moved, self.tables, check=False)


# Functions, since Equinox takes longer to bind a method than these take to run.


def _arrays(ring: Ring) -> tuple[Any, Numbers]:
    """The array library to compute with, and the leaves as its arrays."""
    if ring.numbers.values.ndim != 1:
        raise InputError("This is a stack of rings: apply the function to it with jax.vmap.")
    xp = jnp if is_traced(ring.numbers) else np
    return xp, Numbers(*map(xp.asarray, ring.numbers))


def _columns(ring: Ring) -> dict[str, Any]:
    xp, numbers = _arrays(ring)
    if xp is jnp:
        return _traced_attributes(ring.layout, xp, numbers)
    return dict(_concrete_attributes(ring.layout, numbers.as_bytes()))


def require_ring(ring: Any) -> None:
    if not isinstance(ring, Ring):
        raise InputError(f"ring must be a tracking.Ring, as from read_madx, not {type(ring).__name__}.")


def from_lattice(lattice: Lattice) -> Ring:
    """The ring that a lattice describes."""
    layout, values = separate(lattice)
    cells = {layout.cell(*place): value for place, value in lattice.singles.items()}
    shared, singles = np.zeros(len(values)), np.zeros(len(layout.cell_node))
    numbers = Numbers(
        _updated(shared, dict(enumerate(values))),
        shared - 1,
        _updated(singles, cells),
        _updated(singles, dict.fromkeys(cells, 1.0)),
    )
    return Ring.from_numbers(layout, numbers, lattice.tables)


def to_lattice(ring: Ring) -> Lattice:
    """The lattice of a ring, in which the values that were set have replaced their expressions."""
    layout, numbers = ring.layout, ring.numbers
    _arrays(ring)
    if is_traced(numbers.pinned, numbers.single_pinned):
        raise InputError(
            "A ring that is an argument of jit, vmap or grad cannot be edited: edit it beforehand."
        )
    pinned = ring._known_pins()
    leaves = numbers.values, numbers.single_values
    values, single_values = (x if is_traced(x) else np.asarray(x).tolist() for x in leaves)

    def bind(name: str | None, expression: Expression | None) -> Expression | None:
        if name is not None and pinned[index := layout.slots[name].index]:
            return (values[index],)
        return expression and tuple([token if type(token) is str else values[token] for token in expression])

    cells = np.flatnonzero(np.asarray(numbers.single_pinned) > 0.5).tolist()
    singles = {layout.place(cell): single_values[cell] for cell in cells}
    lattice = layout.template.map_expressions(bind).map_tables(lambda key, _: ring.tables[key])
    return dataclasses.replace(lattice, singles=singles)
