"""The static part of a ring: its structure without its numbers, and how attributes follow from the numbers.

The numbers are in a `Numbers` tuple. An expression graph turns `values` into one value for each variable and
each attribute of a family. Each element then has one *cell* for each attribute of its family, which takes
the family's value unless it was set singly. The columns of attributes are gathered from the cells.
"""

import copy
import dataclasses
import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from ..elements import Element
from ..elements.catalogue import BEAM_COLUMNS, COLUMNS
from ..elements.group import digest_of_steps
from .beam import CHARGE, ENERGY, MASS
from .definitions import Lattice, require_size
from .expressions import Expression, arc_length, constant, in_dependency_order, is_number, substitute
from .graph import GraphBuilder
from .segments import segment_sums

# A hidden gap is a difference of positions. Below this size in m it is rounding, and reads as zero.
_ROUNDING = 1e-11


class Numbers(NamedTuple):
    """The leaves of a ring. Where a mask is 1, its value replaces an expression or a family's value.

    Elsewhere `pinned` is −1, so that a gradient with respect to the ring is known by its mask of zeros.
    """

    values: Any
    pinned: Any
    single_values: Any
    single_pinned: Any

    def as_bytes(self) -> tuple[bytes, ...]:
        """Concrete leaves as the key of a cache."""
        return tuple(np.asarray(leaf, float).tobytes() for leaf in self)


class Slot(NamedTuple):
    """A variable or a family's attribute: set at `index` of the values, read at `node` of the graph."""

    index: int  # pyright: ignore[reportIncompatibleMethodOverride]
    node: int


class Layout:
    """Everything about a ring that fixes compiled code. Layouts are equal if only numbers differ.

    Attributes:
        names: The name of each element, in lower case.
        classes: The class of each element.
        kinds: The name of that class, which is MAD-X's for a built-in one.
        own_kinds: The user's classes among them, which no digest can tell apart.
        code: What their steps computed when the layout was made, as a digest for each class.
        tables: The shape of each table, by parameter name.
        declared: For each element, the columns of `Ring.attributes()` that may be non-zero.
        has_gap: Whether a hidden drift can open before each element, and after the last.
        pieces: Into how many pieces to cut each element so that none advances the phase by over 1.5 rad.
        template: The lattice, with each number replaced by its index in the values, and each table by
            its shape.
    """

    def __init__(self, template: Lattice, inputs: int, indices: dict[str, int]) -> None:
        self.template = template
        self.names = template.names
        families = template.definitions
        self._numbering = {name: i for i, name in enumerate(families)}
        self._family = np.array([self._numbering[name] for name in self.names], dtype=np.int32)
        self.classes = tuple(families[name].kind for name in self.names)
        self.kinds = tuple(kind.kind for kind in self.classes)
        self.own_kinds = tuple(d.kind for d in families.values() if not d.kind.is_builtin)
        self.tables = template.tables
        declared = {name: d.kind.declared(d.attributes) for name, d in families.items()}
        self.declared = tuple(declared[name] for name in self.names)
        self.has_gap = np.isin(np.arange(len(self.names) + 1), list(template.gaps))
        self.is_fill = np.isin(np.arange(len(self.names)), list(template.fills))
        self.is_rbend = self.where(lambda kind: kind.is_rectangular)
        self.is_bend = self.where(lambda kind: kind.is_bend)
        self.is_cavity = self.where(lambda kind: kind.is_cavity)
        self.reads_beam = self.where(lambda kind: kind.reads_beam)
        self.pieces = np.ones(len(self.names), dtype=int)
        for array in (self.has_gap, self.pieces):
            array.flags.writeable = False
        self._build_graph(inputs, indices)
        self._build_cells()
        self.code = self.current_code()
        text = repr(template) + "".join(self.code.values())
        self.digest = self._structure = hashlib.blake2b(text.encode(errors="replace")).digest()

    def current_code(self) -> dict[type[Element], str]:
        """As `code`, for the steps as they are now."""
        code = dict.fromkeys(self.own_kinds, "")
        for key in (key for key in (self.groups() if code else ()) if key[0] in code):
            code[key[0]] += digest_of_steps(key, self.column_names, self.tables)
        return code

    def _build_graph(self, inputs: int, indices: dict[str, int]) -> None:
        template, families = self.template, self.template.definitions
        chords = {f"{name}->l": name for name, d in families.items() if d.kind.is_rectangular}

        def with_arcs(expression: Expression) -> Expression:
            # In an expression, the length of a rectangular bend is its arc.
            if not chords or not template.rbarc:
                return expression
            return substitute(
                expression, lambda key: (key, f"{chords[key]}->angle", "<arc>") if key in chords else (key,)
            )

        def definition(key: str) -> Expression:
            if key in template.variables:
                return with_arcs(template.variables[key])
            name, _, attribute = key.partition("->")
            expression = families[name].attributes[attribute]
            return (f"{families[name].parent}->{attribute}",) if expression is None else with_arcs(expression)

        builder = GraphBuilder(inputs)
        nodes: dict[str, int] = {}
        for key, expression in in_dependency_order(indices, definition, nodes):
            index = indices[key]
            nodes[key] = (
                index if is_number(expression) else builder.pin(builder.add(expression, nodes), index)
            )
        # Spaces are numbered with the gaps first, and then the elements that fill.
        count = len(self.names)
        spaces = {**template.gaps, **{count + 1 + i: space for i, space in template.fills.items()}}
        bases = [builder.add(with_arcs(space.base), nodes) for space in spaces.values()]
        used = [nodes[f"{name}->{key}"] for name in set(self.names) for key in families[name].attributes]
        self.graph, place = builder.finish(used + bases)
        final = place[list(nodes.values())].tolist()
        self.slots = {key: Slot(indices[key], node) for key, node in zip(nodes, final, strict=True)}
        self._space_node = np.zeros(2 * count + 1, dtype=np.int32)
        self._space_node[list(spaces)] = place[bases]
        self._is_space = np.concatenate([self.has_gap, self.is_fill])
        terms = np.reshape([(row, *term) for row, space in spaces.items() for term in space.lengths], (-1, 3))
        self._term_space, self._term_element = terms[:, :2].T.astype(np.int32)
        self._term_weight = terms[:, 2]

    def _build_cells(self) -> None:
        families = self.template.definitions
        sizes = np.array([len(d.attributes) for d in families.values()])
        nodes = [self.slots[f"{name}->{key}"].node for name, d in families.items() for key in d.attributes]
        counts = sizes[self._family]
        self.first_cell = np.cumsum(counts) - counts
        first_node = (np.cumsum(sizes) - sizes)[self._family]
        flat = np.arange(counts.sum()) + np.repeat(first_node - self.first_cell, counts)
        self.cell_node = np.array(nodes, dtype=np.int32)[flat]
        offsets: dict[str, Int[np.ndarray, " families"]] = defaultdict(lambda: np.full(len(families), -1))
        for name in dict.fromkeys(self.names):
            for offset, key in enumerate(families[name].attributes):
                if target := families[name].kind.column(key):
                    offsets[target][self._numbering[name]] = offset
        self._columns: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for target, by_family in offsets.items():
            present = by_family[self._family] >= 0
            cells = np.where(present, self.first_cell + by_family[self._family], 0)
            self._columns[target] = (present, cells.astype(np.int32))
        orders = range(1 + max((int(key[3:]) for key in offsets if key[:3] in ("knl", "ksl")), default=-1))
        lists = (f"{array}{n}" for array in ("knl", "ksl") for n in orders)
        of_beam = BEAM_COLUMNS if self.reads_beam.any() else ()
        self.column_names = tuple(dict.fromkeys((*COLUMNS, *lists, *offsets, *of_beam)))

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and (self.digest, self.own_kinds) == (other.digest, other.own_kinds)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Layout({self.template.name!r}, {len(self)} elements, {self.digest.hex()[:8]})"

    def with_pieces(self, pieces: Int[np.ndarray, " n"]) -> "Layout":
        """This layout with at least so many pieces for each element."""
        if np.all(pieces <= self.pieces):
            return self
        layout = copy.copy(self)
        layout.pieces = np.maximum(self.pieces, pieces)
        layout.pieces.flags.writeable = False
        layout.digest = hashlib.blake2b(self._structure + layout.pieces.tobytes()).digest()
        return layout

    def where(self, has: Callable[[type[Element]], Any]) -> Bool[np.ndarray, " n"]:
        """The elements whose class has a property."""
        return np.array([bool(has(d.kind)) for d in self.template.definitions.values()])[self._family]

    @functools.cached_property
    def by_class(self) -> dict[type[Element], Int[np.ndarray, " members"]]:
        """The elements of each class."""
        kinds = dict.fromkeys(self.classes)
        return {kind: np.flatnonzero(self.where(lambda other, kind=kind: other is kind)) for kind in kinds}

    def groups(self, *keys: Iterable[Any]) -> dict[tuple[Any, ...], Int[np.ndarray, " members"]]:
        """The elements that are composed alike, by class, `declared`, pieces, owner of tables and `keys`."""
        owners = (name if kind.tables else "" for name, kind in zip(self.names, self.classes, strict=True))
        alike = zip(self.classes, self.declared, self.pieces.tolist(), owners, *keys, strict=True)
        members = defaultdict(list)
        for index, key in enumerate(alike):
            members[key].append(index)
        return {key: np.array(indices) for key, indices in members.items()}

    @functools.cached_property
    def fallible(self) -> dict[tuple[type[Element], frozenset[str]], Int[np.ndarray, " members"]]:
        """The elements whose class defines `faults`, by class and `declared`."""
        members = defaultdict(list)
        for index in np.flatnonzero(
            self.where(lambda kind: kind.faults.__func__ is not Element.faults.__func__)
        ):
            members[self.classes[index], self.declared[index]].append(index)
        return {key: np.array(indices) for key, indices in members.items()}

    def members(self, name: str) -> Int[np.ndarray, " members"]:
        """The indices of the elements of a family."""
        return np.flatnonzero(self._family == self._numbering[name])

    def cell(self, index: int, attribute: str) -> int:
        """The cell of one attribute of one element."""
        attributes = self.template.definitions[self.names[index]].attributes
        return int(self.first_cell[index]) + list(attributes).index(attribute)

    def cells(
        self, indices: Int[np.ndarray, " selected"], keys: Mapping[str, str]
    ) -> Int[np.ndarray, " selected"]:
        """The cells of these elements for one attribute, which `keys` names for each of their families."""
        offsets = np.zeros(len(self._numbering), int)
        for family, key in keys.items():
            offsets[self._numbering[family]] = list(self.template.definitions[family].attributes).index(key)
        return self.first_cell[indices] + offsets[self._family[indices]]

    def owner(self, cells: Any) -> Any:
        """The indices of the elements that cells belong to."""
        return np.searchsorted(self.first_cell, cells, side="right") - 1

    def place(self, cell: int) -> tuple[int, str]:
        """The element and the attribute of a cell: the inverse of `cell`."""
        index = int(self.owner(cell))
        attributes = self.template.definitions[self.names[index]].attributes
        return index, list(attributes)[cell - self.first_cell[index]]

    def nodes(self, xp: Any, numbers: Numbers, everything: bool) -> Any:
        """The values of the graph's nodes: of all, or of those that the attributes need."""
        return self.graph.evaluate(xp, numbers.values, numbers.pinned, everything)

    def attributes(self, xp: Any, numbers: Numbers) -> dict[str, Any]:
        """The columns of `Ring.attributes()`, computed with NumPy or jax.numpy as `xp`."""
        count = len(self)
        table = self.nodes(xp, numbers, everything=False)

        def gather(name: str, absent: float = 0.0) -> Any:
            if name not in self._columns:
                return xp.full(count, absent, dtype=np.float64)
            present, cells = self._columns[name]
            single = numbers.single_pinned[cells] > 0.5
            value = xp.where(single, numbers.single_values[cells], table[self.cell_node[cells]])
            return xp.where(present, value, absent)

        columns = {name: gather(name) for name in self.column_names}
        if self.reads_beam.any():
            beam = zip(BEAM_COLUMNS, self._beam(xp, numbers), strict=True)
            columns |= {name: xp.where(self.reads_beam, value, 0.0) for name, value in beam}
        fintx = gather("fintx", -1.0)
        columns["fintx"] = xp.where(self.is_bend, xp.where(fintx < 0, columns["fint"], fintx), 0.0)
        if self.is_rbend.any():
            angle = xp.where(self.is_rbend, columns["angle"], 0.0)
            columns["e1"], columns["e2"] = columns["e1"] + angle / 2, columns["e2"] + angle / 2
            if self.template.rbarc:
                columns["l"] = arc_length(xp, columns["l"], angle)
        columns["gap"] = xp.zeros(count + 1)
        if self._is_space.any():
            spaces = xp.where(self._is_space, table[self._space_node], 0.0)
            terms = self._term_weight * columns["l"][self._term_element]
            if xp is jnp:
                spaces = spaces + segment_sums(terms, self._term_space, len(spaces))
            else:
                np.add.at(spaces, self._term_space, terms)
            gap = spaces[: count + 1]
            columns["gap"] = gap - constant(xp, xp.where(abs(gap) < _ROUNDING, gap, 0.0))
            if self.is_fill.any():
                fills = self.is_fill & (numbers.single_pinned[self._columns["l"][1]] <= 0.5)
                columns["l"] = xp.where(fills, spaces[count + 1 :], columns["l"])
        return columns

    def _beam(self, xp: Any, numbers: Numbers) -> tuple[Any, Any, Any]:
        """The values of the `BEAM_COLUMNS`."""
        if ENERGY not in self.slots:
            return 0.0, 1.0, 0.0
        energy, mass, charge = (numbers.values[self.slots[key].index] for key in (ENERGY, MASS, CHARGE))
        pc = xp.sqrt((energy - mass) * (energy + mass))
        return charge / pc, pc / energy, (mass / energy) ** 2

    def affected(
        self, nodes: Iterable[int], elements: Iterable[tuple[int, str]]
    ) -> tuple[Bool[np.ndarray, " n"], Bool[np.ndarray, " n+1"]]:
        """The elements and gaps that can depend on nodes of the graph or on attributes of single elements."""
        reached = self.graph.downstream(nodes)
        cells = reached[self.cell_node]
        cells[[self.cell(index, attribute) for index, attribute in elements]] = True
        changed = {name: present & cells[where] for name, (present, where) in self._columns.items()}
        none = np.zeros(len(self), bool)
        of_beam = reached[[self.slots[key].node for key in (ENERGY, MASS, CHARGE) if key in self.slots]]
        changed["beam"] = self.reads_beam & of_beam.any()
        lengths = changed.get("l", none) | (changed.get("angle", none) & self.is_rbend)
        spaces = self._is_space & reached[self._space_node]
        spaces[self._term_space[lengths[self._term_element]]] = True
        return np.any([spaces[len(self) + 1 :], *changed.values()], axis=0), spaces[: len(self) + 1]

    def in_use(self, pinned: Bool[np.ndarray, " values"]) -> Bool[np.ndarray, " nodes"]:
        """The nodes of the graph that some element or gap depends on."""
        return self.graph.upstream(np.concatenate([self.cell_node, self._space_node[self._is_space]]), pinned)


def separate(lattice: Lattice) -> tuple[Layout, list[Any]]:
    """The layout of a lattice and its numbers in the layout's order, without `lattice.singles`."""
    require_size(len(lattice.names))
    values: list[Any] = []
    indices: dict[str, int] = {}

    def take(number: Any) -> int:
        values.append(number)
        return len(values) - 1

    def extract(name: str | None, expression: Expression | None) -> Expression | None:
        if name is not None:
            indices[name] = len(values)
            if not is_number(expression):
                values.append(0.0)  # room for the value that may replace the expression
        return expression and tuple([token if type(token) is str else take(token) for token in expression])

    template = dataclasses.replace(lattice.map_expressions(extract), singles={})
    template = template.map_tables(lambda _, table: tuple(getattr(table, "shape", table)))
    return Layout(template, len(values), indices), values
