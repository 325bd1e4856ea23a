"""How names such as `qf->k1`, `qf[3]->k1`, `kqd` and `qd*` find their place in a layout."""

import fnmatch
import operator
import re
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from ...core import InputError
from ...core.text import suggestion
from ..elements import KINDS, Drift, Element
from ..elements.catalogue import ARRAYS, stem
from .beam import BACKWARDS, DERIVED, ENERGY
from .layout import Layout

_ELEMENT = r"([^\[\]>]+?)(?:\[(-?[0-9]{1,12})\])?"
_PARAMETER = re.compile(rf"{_ELEMENT}->(\w+)(?:\[([0-9]{{1,12}})\])?")


class Parameter(NamedTuple):
    """A parameter's place. `key` is its slot; `elements` is empty unless it lives in their cells."""

    key: str
    elements: tuple[int, ...] = ()

    @property
    def family(self) -> str:
        """The name before the arrow."""
        return self.key.partition("->")[0]

    @property
    def attribute(self) -> str:
        """The name after the arrow, which is empty for a variable."""
        return self.key.partition("->")[2]


def _normalised(name: Any) -> str:
    if not isinstance(name, str):
        raise InputError(f"A name must be a string such as 'qf->k1' or 'kqd', not {name!r}.")
    return re.sub(r"\s*(->|\[|\])\s*", r"\1", name.strip().lower())


def _member(layout: Layout, family: str, number: int) -> int:
    members = layout.members(family)
    if not 1 <= number <= len(members):
        raise InputError(
            f"There is no {family}[{number}]: the ring has {len(members)} of them, counted from 1."
        )
    return int(members[number - 1])


def locate(layout: Layout, name: str, to_set: bool = False) -> Parameter:
    """The place of a named parameter. Its key is not among the slots if the attribute is undeclared."""
    key, lattice = _normalised(name), layout.template
    if key == BACKWARDS and to_set:
        raise InputError(
            f"{key} cannot be set, since the fields are those that the beam sees: read the file anew."
        )
    if key in lattice.variables or (to_set and (key == ENERGY or key in DERIVED)):
        return Parameter(key)
    if key == ENERGY or key in DERIVED:
        raise InputError(
            f"{key} is unknown, since the ring has no energy: use ring.set({{'{ENERGY}': ...}})."
        )
    match = _PARAMETER.fullmatch(key)
    if not match or match[1] == "beam":
        if (family := stem(key)) in lattice.definitions:
            example = next(reversed(list(lattice.definitions[family].attributes)), "l")
            raise InputError(f"{name!r} is an element: name one of its attributes, as in '{key}->{example}'.")
        raise InputError(f"The ring has no parameter {name!r}.{suggestion(key, layout.slots)}")
    family, number, attribute, order = match.groups()
    if family not in lattice.definitions:
        raise InputError(f"The ring has no element {family!r}.{suggestion(family, lattice.definitions)}")
    kind = lattice.definitions[family].kind
    attribute = kind.aliases.get(attribute, attribute) + (f"[{int(order)}]" if order else "")
    if attribute in kind.tables and not number:
        return Parameter(f"{family}->{attribute}")
    if not kind.is_parameter(attribute) and (to_set or attribute != "l"):
        raise InputError(f"{name!r} is not a parameter: {_why_not(kind, attribute)}")
    if number:
        return Parameter(f"{family}->{attribute}", (_member(layout, family, int(number)),))
    if kind is Drift and attribute == "l" and layout.is_fill[members := layout.members(family)].any():
        return Parameter(f"{family}->l", tuple(members.tolist()))
    return Parameter(f"{family}->{attribute}")


def _why_not(kind: type[Element], attribute: str) -> str:
    array = stem(attribute)
    if array in kind.tables:
        return f"{array} is a table, which is read and set whole, and for the whole family."
    if kind.is_parameter(f"{array}[0]"):
        return f"{array} is a list, with entries {array}[0] to {array}[{ARRAYS[array] - 1}]."
    if attribute == "l":
        return f"a {kind.kind} has no length."
    known = [*kind.units, *kind.tables]
    hint = suggestion(attribute, known) or f" Its {array} is not implemented."
    return f"a {kind.kind} has {', '.join(known) or 'no strengths'}.{hint}"


def select(layout: Layout, selection: Any) -> Int[np.ndarray, " selected"]:
    """The indices of the elements meant by a name, a class, a kind, a pattern, `name[n]` or indices."""
    if isinstance(selection, list | tuple) and {type(part) for part in selection} == {str}:
        return np.unique(np.concatenate([select(layout, part) for part in selection]))
    if not isinstance(selection, str):
        try:
            given: Any = selection if np.ndim(selection) else [selection]
            indices = [operator.index(i) for i in given]
        except (TypeError, ValueError):
            raise InputError(f"Select elements by a name, a kind or indices, not by {selection!r}.") from None
        if not all(-len(layout) <= i < len(layout) for i in indices):
            raise InputError(f"Index {selection} is outside the ring, which has {len(layout)} elements.")
        return np.unique(np.array(indices, dtype=int) % len(layout))
    pattern, definitions = _normalised(selection), layout.template.definitions
    match = re.fullmatch(_ELEMENT, pattern)
    if match and match[2] and match[1] in definitions:
        return np.array([_member(layout, match[1], int(match[2]))])
    chosen = set(fnmatch.filter(definitions, pattern))
    is_kind = pattern and pattern not in definitions
    kinds = {k for k in layout.by_class if is_kind and pattern in [getattr(x, "kind", "") for x in k.__mro__]}
    for name, definition in definitions.items():
        if definition.kind in kinds or (pattern in definitions and definition.parent in chosen):
            chosen.add(name)
    indices = np.flatnonzero([name in chosen for name in layout.names])
    if not indices.size and (pattern in definitions or pattern not in KINDS):
        known = [*dict.fromkeys(layout.names), *KINDS]
        raise InputError(f"No element of the ring matches {selection!r}.{suggestion(pattern, known)}")
    return indices
