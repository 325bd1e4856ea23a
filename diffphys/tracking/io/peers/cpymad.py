"""A ring from a sequence of a running MAD-X."""

import math
import re
from typing import Any

from ....core import InputError
from ....core.text import suggestion
from ...elements.catalogue import ARRAYS, Role
from ...lattice.ring import Ring
from ...maps.alignment import ALIGNMENT
from ..madx.attributes import HELD_AS, roles
from ..madx.definitions import Definer
from ..madx.grammar import CONSTANTS, Attribute, Member, parse_expression
from ..madx.imperfections import ErrorTable, warn_of_readings
from ..madx.interpreter import Interpreter
from ..madx.reader import ring_of
from ..madx.scope import Journal, LineRecord, Placement, SequenceRecord
from ..madx.selection import labels
from ..madx.source import NAME, Place
from .assembly import peer

_OWNER = re.compile(rf"(?<![a-z0-9_.$%])({NAME})\s*+->")


def from_madx(madx: Any, sequence: str | None = None) -> Ring:
    """The ring of a sequence as a running MAD-X holds it, after any MATCH, MAKETHIN or random errors.

    It has the range of its USE, the sequence's errors, the kicks that CORRECT found, and its `:=`
    expressions, so that MAD-X's variables are parameters. The positions of the elements are numbers.

    Args:
        madx: A `cpymad.madx.Madx`.
        sequence: The name of a sequence, or of a line that has had its USE. By default that of the last USE.

    Raises:
        InputError: With the element's name, for anything that would change the motion and is not implemented.
    """
    if not isinstance(madx, peer("cpymad.madx").Madx) or not isinstance(sequence, str | None) or not madx:
        raise InputError("from_madx takes a running cpymad.madx.Madx, and perhaps the name of a sequence.")
    name = _expanded(madx, sequence)
    script, source = Interpreter(), f"MAD-X's sequence {name}"
    script.journal.budget, script.scope.used, script.scope.rbarc = math.inf, name, bool(madx.options.rbarc)
    copier, live = _Copier(madx, Definer(script.scope)), madx.sequence[name]
    copier.beam(live.beam)
    copier.variables()
    nodes = _nodes_in_use(madx, name, script.journal)
    nodes = nodes[
        nodes[0].name.endswith(("$start", "$end")) : len(nodes) - nodes[-1].name.endswith(("$start", "$end"))
    ]
    placed, placements, s = [], [], 0.0
    for node in nodes:
        if node.occ_cnt or node.base_name != "drift":  # the others fill the spaces of a sequence
            copier.element(node)
            placed.append(node)
            placements.append(Placement(Place(source, 0), node.name, (s + node.length / 2,), None))
        s += node.length
    copier.owners()
    copier.compare_lengths({node.name: node.length for node in placed})
    if len(placed) < len(nodes):
        record = SequenceRecord(Place(source, 0), (s,), 0.0, None, placements)
    else:
        record = LineRecord(Place(source, 0), (), tuple(Member(node.name) for node in placed))
    script.scope.beamlines[name] = record
    script.errors[name] = errors = ErrorTable(copier.definer, name)
    for label, node in zip(labels(node.name for node in placed), placed, strict=True):
        errors.values[label] = _errors(node, copier.definer)
    return ring_of(script, name, source)


def _expanded(madx: Any, wanted: str | None) -> str:
    """The name of the sequence, which gets its USE if it has had none."""
    names = list(madx.sequence)
    used = [name for name in names if madx.sequence[name].is_expanded]
    # MAD-X also calls a sequence active that was only defined.
    active = used[0] if len(used) == 1 else madx.sequence() and madx.sequence().name
    name = wanted.lower() if wanted else active
    if name not in names:
        known = f"It has {', '.join(names[:12])}." if names else "A line becomes one by USE."
        missing = f"no sequence {name!r}" if name else "no active sequence"
        raise InputError(f"MAD-X has {missing}. {known}{suggestion(name or '', names)}")
    if not madx.sequence[name].is_expanded:
        madx.input(f"beam; use, sequence={name};" + (f"set, sequence={active};" if active in used else ""))
    return str(name)


def _nodes_in_use(madx: Any, name: str, journal: Journal) -> list[Any]:
    """Those in the range of the sequence's USE, which MAD-X shows only in the rows of a new table."""
    live = madx.sequence[name]
    nodes = list(live.expanded_elements)
    if "survey" in madx.table:  # a SURVEY would replace that table, whatever name it is given
        rows = madx.table.survey.column("name")
        if 0 < len(rows) < len(nodes) and not ("$" in rows[0] and "$" in rows[-1]):
            journal.place = Place("MAD-X's survey table", 0)
            journal.warn(
                f"It runs only from {rows[0]} to {rows[-1]}, but the ring is all of {name}. For the range "
                "of its USE, first give MAD-X 'delete, table=survey;'."
            )
        return nodes
    active = madx.sequence()
    madx.input(f"set, sequence={name}; survey;")
    rows = madx.table.survey.column("name")
    madx.input("delete, table=survey;" + (f"set, sequence={active.name};" if active else ""))
    first = live.expanded_element_names().index(peer("cpymad.util").name_from_internal(rows[0]))
    return (2 * nodes)[first : first + len(rows)]


def _errors(node: Any, definer: Definer) -> dict[str, float]:
    """As the `values` of an `ErrorTable`. `hkick` and `vkick` are what CORRECT has added."""
    found: dict[str, float] = {}
    definer.journal.place = Place("MAD-X's errors", 0)
    if node.align_errors:
        warn_of_readings(definer, alignment := node.align_errors._asdict())
        found |= {key: alignment[key] for key in ALIGNMENT}
    for array, values in zip(("dknl", "dksl"), node.field_errors or (), strict=False):
        found |= {f"{array}[{n}]": value for n, value in enumerate(values) if value}
    return found | {"hkick": node.chkick, "vkick": node.cvkick}


class _Copier:
    """Repeats the definitions of a running MAD-X in a scope."""

    def __init__(self, madx: Any, definer: Definer) -> None:
        self._madx, self.definer, self._journal = madx, definer, definer.journal
        self._attributes: dict[str, dict[str, Attribute]] = {}
        self._owners: set[str] = set()

    def beam(self, beam: Any) -> None:
        self._journal.place = Place("MAD-X's beam", 0)
        keys = ("particle", "mass", "charge", "energy", "bv", "npart", "ex", "ey", "sigt", "sige")
        self.definer.beam([Attribute(key, str(beam[key]), False) for key in keys])

    def variables(self) -> None:
        for name, parameter in self._madx.globals.cmdpar.items():
            if (
                name not in CONSTANTS
                and not isinstance(parameter.value, str)
                and math.isfinite(parameter.value)
            ):
                self._journal.place = Place(f"MAD-X's variable {name}", 0)
                self.definer.assign([], name, self._text(parameter.value, parameter.expr), deferred=True)

    def owners(self) -> None:
        """Define the elements outside the sequence whose attributes an expression reads."""
        while self._owners:
            if (name := self._owners.pop()) not in self._attributes and name in self._madx.elements:
                self.element(self._madx.elements[name])

    def compare_lengths(self, lengths: dict[str, float]) -> None:
        """Warn where the sequence has kept a length that the element's attributes no longer give."""
        known: dict[str, float] = {}
        for name, length in lengths.items():
            self._journal.place = Place(f"MAD-X's element {name}", 0)
            if length and not math.isclose(now := self.definer.scope.length(name, known), length):
                self._journal.warn(
                    f"Its length is {now:.9g} by its attributes, and so in the ring. MAD-X has kept "
                    f"{length:.9g}: set the variables before the sequence is defined, and the two agree."
                )

    def element(self, element: Any) -> dict[str, Attribute]:
        """Define an element after its ancestors, and return all its attributes."""
        if (name := element.name) not in self._attributes:
            kind, parent = (
                element._attr["base_type"],
                element._attr["parent"],
            )  # the properties ask MAD-X again
            self._journal.place = Place(f"MAD-X's element {name}", 0)
            own = self._attributes[name] = self._read(element, kind)
            if name != kind:
                parent = kind if parent == name else parent
                inherited = self._attributes.get(parent) or self.element(self._madx.elements[parent])
                self._journal.place = Place(f"MAD-X's element {name}", 0)
                changed = [
                    _covering(x, inherited.get(key)) for key, x in own.items() if inherited.get(key) != x
                ]
                self.definer.element(name, parent, changed)
                if kind == "solenoid" and own["ksi"].text != "0.0":  # the definition took a ks from it
                    self.definer.update(name, [own["ks"]])
        return self._attributes[name]

    def _read(self, element: Any, kind: str) -> dict[str, Attribute]:
        known, found = roles(kind) if kind in HELD_AS else {"l": Role.TRACKED}, {}
        for key, parameter in element.cmdpar.items():
            value, expression = parameter.value, parameter.expr
            if known.get(key, Role.IGNORED) is Role.IGNORED:
                continue
            if isinstance(value, bool | str):
                text = str(value).lower() if isinstance(value, bool) else f'"{value}"'
            elif key in ARRAYS:
                text = ",".join(map(self._text, value, expression or [None] * len(value)))
                text = f"{{{text}}}"
            else:
                text = self._text(value, expression)
            found[key] = Attribute(key, text, True)
        if kind == "sbend" and not (element.e1 or element.e2 or element.fint or element.fintx > 0):
            # MAKETHIN switches off the faces of a thick slice, which do not focus anyway.
            del found["kill_ent_fringe"], found["kill_exi_fringe"]
        return found

    def _text(self, value: float, expression: str | None) -> str:
        """The expression, or the value if only MAD-X can compute it, as with random numbers and tables."""
        if not expression or re.search(
            r"\b(ranf|t?gauss|table|tabindex)\s*\(|beam(%\S+)?\s*->\s*(circ|freq0)", expression
        ):
            return repr(float(value))
        try:
            self.definer.parse(parse_expression, expression)
        except InputError as fault:
            self._journal.warn(f"{fault} Its present value is taken.")
            return repr(float(value))
        self._owners.update(_OWNER.findall(expression))
        return expression


def _covering(attribute: Attribute, inherited: Attribute | None) -> Attribute:
    """A list with zeros over what it would keep of a longer one."""
    if attribute.name not in ARRAYS or not (inherited and inherited.text and attribute.text):
        return attribute
    surplus = inherited.text.count(",") - attribute.text.count(",")
    return attribute._replace(text=f"{attribute.text[:-1]}{',0' * surplus}}}")
