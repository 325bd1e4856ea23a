"""EALIGN and EFCOMP: the errors that they give a ring, and a ring's errors as those commands."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ....core import InputError
from ...elements import Element, Multipole
from ...elements.catalogue import Role, stem
from ...lattice.definitions import FILL, Definition, Lattice
from ...lattice.expressions import Expression
from ...maps.alignment import ALIGNMENT
from .attributes import BENDS, HELD_AS
from .definitions import Definer, reject_unknown
from .expansion import expand
from .grammar import Attribute
from .scope import Scope
from .selection import Label, first_indices, labels, range_labels, selected

_MOST_ORDERS = 21  # that EFCOMP takes
_READINGS = ("mrex", "mrey", "mredx", "mredy", "mscalx", "mscaly", "arex", "arey")
_NOT_MODELLED = ("hyster", "rfm_freq", "rfm_harmon", "rfm_lag", "dpn", "dps")
_ATTRIBUTES = {
    "ealign": (*ALIGNMENT, *_READINGS),
    "efcomp": ("order", "radius", "dkn", "dks", "dknr", "dksr", "hcoeffn", "hcoeffs", *_NOT_MODELLED),
}


class ErrorTable:
    """The errors of the elements of one sequence, with MAD-X's signs, under the names of a ring's errors."""

    def __init__(self, definer: Definer, sequence: str) -> None:
        self._definer, self._scope, self._sequence = definer, definer.scope, sequence
        expansion = expand(self._scope, sequence, {})
        self._names, self._known_as = expansion.names, range_labels(expansion)
        self._labels, self._index = labels(self._names), first_indices(self._known_as)
        self.values: dict[Label, dict[str, float]] = collections.defaultdict(dict)

    def assign(self, command: str, given: Mapping[str, Attribute], selects: list[str], add: bool) -> None:
        """Carry out an EALIGN or an EFCOMP for the elements that `selects` choose."""
        numbers: dict[str, list[float]] = {}
        for key, (_, text, _) in given.items():
            reject_unknown(command.upper(), key, _ATTRIBUTES[command])
            entries = filter(
                None, map(str.strip, (text or "0").removeprefix("{").removesuffix("}").split(","))
            )
            numbers[key] = [self._definer.expression(entry, deferred=False)[0] for entry in entries] or [0.0]
            if len(numbers[key]) > _MOST_ORDERS and not key.startswith("hcoeff"):
                raise InputError(f"{key} has more than {_MOST_ORDERS} entries.")
            if key in _NOT_MODELLED and any(numbers[key]):
                raise InputError(f"EFCOMP's {key} would change the motion and is not supported.")
        order, radius = numbers.get("order", [-1])[0], abs(numbers.get("radius", [0.0])[0])
        if not (-1 <= order < _MOST_ORDERS and radius < 1e3):
            raise InputError(f"EFCOMP's order is below {_MOST_ORDERS}, and its radius is in m.")
        if {"dknr", "dksr"} & numbers.keys() and (order < 0 or radius < 1e-6):
            raise InputError("A relative error of EFCOMP needs an order and a radius.")
        warn_of_readings(self._definer, {key: values[0] for key, values in numbers.items()})
        shifts = {key: numbers.get(key, [0.0])[0] for key in ALIGNMENT}
        indices = self._chosen(selects)
        self._scope.journal.spend(len(indices) * sum(map(len, numbers.values())) / 20)
        for index in indices:
            own = self.values[self._labels[index]]
            new = shifts.items() if command == "ealign" else self._field_errors(self._names[index], numbers)
            for key, value in new:
                own[key] = value + add * own.get(key, 0.0)

    def _chosen(self, selects: list[str]) -> list[int]:
        """Of the selected elements that share a label, MAD-X keeps the first."""
        kept: dict[Label, int] = {}
        for index in selected(self._scope, selects, self._sequence, self._names, self._index.get):
            if kept.setdefault(self._known_as[index], index) != index and "$" not in self._names[index]:
                self._scope.journal.warn(
                    "As in MAD-X, an element that several sub-sequences hold gets its error in only one of "
                    "them. To reach all, FLATTEN the sequence before its USE."
                )
        return sorted(kept.values())

    def _field_errors(self, name: str, numbers: Mapping[str, list[float]]) -> Iterator[tuple[str, float]]:
        order, radius = int(numbers.get("order", [-1])[0]), numbers.get("radius", [0.0])[0]
        for key in (key for key in ("dkn", "dks", "dknr", "dksr") if key in numbers):
            is_relative = key.endswith("r")
            main = self._main_field(name, order, radius < 0) if is_relative else 1.0
            for n, value in enumerate(numbers[key]):
                if is_relative:
                    value *= main * abs(radius) ** (order - n) * math.factorial(n) / math.factorial(order)
                yield f"{key[:3]}l[{n}]", value

    def _main_field(self, name: str, order: int, skew: bool) -> float:
        """The integrated strength to which relative errors refer. Only a multipole's depends on the order."""

        def value(attribute: str) -> float:
            return self._scope.value((f"{name}->{attribute}",))

        kind = element.kind if (element := self._scope.element(name)) else "drift"
        if kind == "multipole":
            return value(f"{'ksl' if skew else 'knl'}[{order}]")
        if kind in BENDS:
            return value("k0") * value("l") or value("angle")
        main = HELD_AS[kind].main_order if kind in HELD_AS else None
        return value(f"k{main}") * value("l") if main else 0.0


def warn_of_readings(definer: Definer, alignment: Mapping[str, float]) -> None:
    """Warn of those of EALIGN's errors that do not act on the beam."""
    if given := [key for key in _READINGS if alignment.get(key)]:
        definer.journal.warn(
            f"{', '.join(given)} of EALIGN is left out: it moves readings or apertures, and not the beam."
        )


def with_assigned_errors(
    lattice: Lattice, errors: Mapping[Label, Mapping[str, float]], value_of: Callable[[Expression], float]
) -> Lattice:
    """The lattice with the `values` of an `ErrorTable`, on the elements on which MAD-X lets them act."""
    singles: dict[tuple[int, str], float] = {}
    for index, label in enumerate(labels(lattice.names) if errors else ()):
        kind = lattice.definitions[label[0]].kind
        for key, value in errors.get(label, {}).items():
            if not value:
                continue
            if not math.isfinite(value):
                raise InputError(f"The error {key} of {label[0]} is {value}.")
            if kind.is_kicker and key.startswith("dk"):  # MAD-X adds the dipole errors to the kicks
                singles |= {(index, key): -value if key == "dknl[0]" else value} if "[0]" in key else {}
            elif kind.is_parameter(key := kind.aliases.get(key, key)):
                is_shared = key in lattice.definitions[label[0]].attributes
                singles[index, key] = value + (
                    value_of(lattice.expression(label[0], key)) if is_shared else 0
                )
            elif kind.kind == "srotation" and key in ALIGNMENT:
                raise InputError(f"The {key} of the srotation {label[0]} is not supported.")
    declared = lattice.declare(dict.fromkeys(f"{lattice.names[index]}->{key}" for index, key in singles))
    return dataclasses.replace(declared, singles={**lattice.singles, **singles})


def warn_of_field_errors(lattice: Lattice, scope: Scope) -> None:
    """Warn of the errors of thick magnets that act here, and not or only partly in MAD-X's TWISS."""
    ignored, at_faces = [], []
    for index, key in lattice.singles:
        name = lattice.names[index]
        kind = lattice.definitions[name].kind
        if kind.main_order is None or stem(key) not in ("dknl", "dksl"):
            continue
        taken = ("dknl[0]", "dknl[1]", "dknl[2]") if kind.is_bend else (f"l[{kind.main_order}]",)
        if not key.endswith(taken):
            ignored.append((name, key.replace("l[", "[")))
        elif key == "dknl[0]":
            at_faces.append(name)

    def has_faces(name: str) -> bool:
        e1, e2, hgap = (scope.value((f"{name}->{key}",)) for key in ("e1", "e2", "hgap"))
        return bool(e1 or e2 or hgap) or lattice.definitions[name].kind.is_rectangular

    if ignored:
        (name, key), more = ignored[0], f", and {len(ignored) - 1} more" * (len(ignored) > 1)
        scope.journal.warn(
            f"EFCOMP's {key} of {name} acts here. MAD-X's TWISS ignores it{more}: a thick magnet takes only "
            "its own order there, and a bend the three lowest normal ones. Give the others to a thin "
            "multipole, and the two agree."
        )
    if name := next(filter(has_faces, dict.fromkeys(at_faces)), None):
        scope.journal.warn(
            f"EFCOMP's dkn[0] of {name} also acts at its pole faces, where MAD-X's TWISS leaves it out: "
            "put it into the bend's k0, and the two agree."
        )


def without_errors(lattice: Lattice) -> Lattice:
    def is_error(name: str, key: str) -> bool:
        return lattice.definitions[name].kind.roles.get(stem(key)) is Role.ERROR

    def perfect(name: str, old: Definition) -> Definition:
        if not old.kind.is_builtin:  # it was removed from the ring, but a drift may still read its length
            return FILL if old.kind.is_thin else FILL._replace(attributes={"l": old.attributes["l"]})
        return old._replace(attributes={k: x for k, x in old.attributes.items() if not is_error(name, k)})

    definitions = {name: perfect(name, old) for name, old in lattice.definitions.items()}
    singles = {(i, key): x for (i, key), x in lattice.singles.items() if not is_error(lattice.names[i], key)}
    return dataclasses.replace(lattice, definitions=definitions, singles=singles)


def _field_errors(own: Mapping[str, float], skew: bool) -> list[float]:
    """The integrated errors by order, with the relative one among them."""
    suffix, array = ("s", "ksl") if skew else ("", "knl")
    thick = [
        0.0 if skew else own["k0"] * own["l"] or own["angle"],
        *(own[f"k{n}{suffix}"] * own["l"] for n in (1, 2, 3)),
    ]
    design = collections.defaultdict(float, enumerate(thick))
    errors = [
        own["dk"] * (design[n] + own.get(f"{array}{n}", 0.0)) + own.get(f"d{array}{n}", 0.0)
        for n in range(64)
    ]
    return np.trim_zeros(errors, "b")


def error_commands(
    kinds: Sequence[type[Element]], written: Sequence[str], columns: Mapping[str, np.ndarray]
) -> Iterator[str]:
    """The commands for elements of these kinds, which have these names in the file."""
    in_error = [x != 0 for name, x in columns.items() if name in ALIGNMENT or name.startswith("dk")]
    counts: collections.Counter[str] = collections.Counter()
    for index, (name, faulty) in enumerate(zip(written, np.any(in_error, axis=0), strict=True)):
        counts[name] += 1
        if not faulty:
            continue
        own = {key: float(column[index]) for key, column in columns.items()}
        yield "select, flag = error, clear"
        yield f'select, flag = error, range = "{name}[{counts[name]}]"'
        if shifts := [f"{key} = {own[key]!r}" for key in ALIGNMENT if own[key]]:
            yield ", ".join(["ealign", *shifts])
        lists = {"dkn": _field_errors(own, skew=False), "dks": _field_errors(own, skew=True)}
        has_field_error = any(x for key, x in own.items() if key.startswith("dk"))
        kind = kinds[index]
        is_magnet = kind.main_order is not None or kind is Multipole or kind.is_kicker
        orders = 1 if kind.is_kicker else _MOST_ORDERS
        if has_field_error and (not is_magnet or max(map(len, lists.values())) > orders):
            raise InputError(f"MAD-X's EFCOMP cannot express the field error of the {kind.kind} {name}.")
        if kind.is_kicker and has_field_error:  # MAD-X adds the dipole errors to the kicks
            normal, skew = map(sum, lists.values())
            lists = {"dkn": [own["dk"] * own["hkick"] - normal], "dks": [own["dk"] * own["vkick"] + skew]}
        if texts := [f"{key} = {{{', '.join(map(repr, x))}}}" for key, x in lists.items() if x]:
            yield ", ".join(["efcomp", *texts])
