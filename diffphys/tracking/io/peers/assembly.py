"""A ring from a flat list of another code's elements."""

import collections
import dataclasses
import importlib
import importlib.util
import operator
import re
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....core import InputError
from ...elements import Collimator, Element, Octupole, Quadrupole, Sextupole
from ...elements.catalogue import OFF, Role, stem
from ...lattice.beam import PARTICLES, Beam
from ...lattice.definitions import Definition, Lattice, beam_variables, require_size, unused_name
from ...lattice.expressions import Expression
from ...lattice.ring import Ring, from_lattice

_PACKAGES = {"at": "accelerator-toolbox", "xtrack": "xtrack", "cpymad": "cpymad"}
WEAK_GRADIENT = 0.05  # K1·l² up to which the kicks of a sextupole or an octupole resolve a gradient in it


def peer(module: str) -> Any:
    """A module of another code."""
    package = module.partition(".")[0]
    if not importlib.util.find_spec(package):
        raise ImportError(f'This needs {_PACKAGES[package]}: pip install "diffphys[{package}]".')
    return importlib.import_module(module)


def _binary(symbol: str, function: Any, reflected: bool = False) -> Any:
    def apply(self: "Formula", other: Any) -> "Formula":
        a, b = (other, self) if reflected else (self, other)
        return Formula((*tokens(a), *tokens(b), symbol), function(number(a), number(b)))

    return apply


@dataclasses.dataclass(frozen=True)
class Formula:
    """An expression with its present value. Arithmetic takes it as a number, and it is never false."""

    expression: Expression
    value: float

    __array_ufunc__ = None
    __add__, __radd__ = _binary("+", operator.add), _binary("+", operator.add, True)
    __sub__, __rsub__ = _binary("-", operator.sub), _binary("-", operator.sub, True)
    __mul__, __rmul__ = _binary("*", operator.mul), _binary("*", operator.mul, True)
    __truediv__ = _binary("/", operator.truediv)

    def __neg__(self) -> "Formula":
        return Formula((*self.expression, "-()"), -self.value)


def tokens(x: Any) -> Expression:
    """The expression of a number or a `Formula`."""
    return x.expression if isinstance(x, Formula) else (float(x),)


def number(x: Any) -> float:
    """The present value of a number or a `Formula`."""
    return x.value if isinstance(x, Formula) else float(x)


class Part(NamedTuple):
    """One element, under its name in the other code. Attributes are numbers, formulas, words or tables."""

    name: str
    kind: type[Element]
    attributes: dict[str, Any]


def refusal(name: str, what: str) -> InputError:
    """The error for something of an element that has no counterpart."""
    return InputError(
        f"{name} has {what}, which would change the motion and cannot be converted. Switch that off, or "
        "put a plain element there and replace it after the conversion."
    )


def plain_name(name: str, taken: Container[str]) -> str:
    """A free name that MAD-X could use."""
    name = re.sub(r"[^a-z0-9_.$]", "_", name.strip().lower().replace(":", "."))
    return unused_name(name if re.match("[a-z]", name) and name != "beam" else f"e{name}", taken)


def beam_of(mass: float, charge: float, energy: float | None) -> Beam:
    """The beam of a particle whose rest energy and total energy are in GeV."""
    for name, usual in PARTICLES.items():
        if charge == usual[1] and abs(mass / usual[0] - 1) < 1e-6:
            return Beam(name, energy)
    return Beam("ion", energy, mass, charge)


def entries(array: str, values: Sequence[Any], first: int = 0) -> dict[str, Any]:
    """The entries of a list from the order `first` on, where they are not zero."""
    return {f"{array}[{n}]": x for n, x in enumerate(values) if n >= first and x}


def straight_magnet(name: str, length: Any, normal: list[Any], skew: list[Any], order: int | None) -> Part:
    """A thick magnet with these strengths Kn from order 0, whose class suggests a main `order` or none."""
    normal, skew = ([*k, 0.0, 0.0, 0.0, 0.0] for k in (normal, skew))
    if np.hypot(number(normal[1]), number(skew[1])) * number(length) ** 2 > WEAK_GRADIENT:
        order = 1
    order = order or next((n for n in (1, 2, 3) if normal[n] or skew[n]), 3)
    attributes = {"l": length, f"k{order}": normal[order]} | (
        {f"k{order}s": skew[order]} if skew[order] else {}
    )
    for array, strengths in (("dknl", normal), ("dksl", skew)):
        attributes |= entries(array, [k and n != order and k * length for n, k in enumerate(strengths)])
    return Part(name, (Quadrupole, Sextupole, Octupole)[order - 1], attributes)


def wall(shape: str, *sizes: float) -> dict[str, Any]:
    """The attributes of a centred aperture."""
    return {"apertype": shape} | {f"aperture[{i}]": size for i, size in enumerate(sizes)}


def box(left: float, right: float, bottom: float, top: float) -> dict[str, Any]:
    """The attributes of a rectangular aperture."""
    offset = entries("aper_offset", [(left + right) / 2, (bottom + top) / 2])
    return wall("rectangle", (right - left) / 2, (top - bottom) / 2) | offset


def walled(part: Part, attributes: dict[str, Any]) -> Part:
    """The part with an aperture. A marker becomes a collimator, which can be turned."""
    kind = Collimator if part.kind.kind == "marker" else part.kind
    return Part(part.name, kind, part.attributes | attributes)


def assemble(
    parts: Sequence[Part], name: str, beam: Beam, variables: Mapping[str, Expression], periods: int = 1
) -> Ring:
    """The ring of these parts. Those of one name and kind are a family, whose odd ones are set singly."""
    require_size(len(parts) * periods)
    families: dict[tuple[Any, ...], list[int]] = collections.defaultdict(list)
    for index, (label, kind, attributes) in enumerate(parts):
        shared = (x.tobytes() if key in kind.tables else x for key, x in attributes.items() if _is_shared(x))
        families[label, kind, *shared].append(index)
    names, definitions, singles = [""] * len(parts), {}, {}
    for (label, kind, *_), members in families.items():
        family, given = plain_name(label, definitions), [parts[i].attributes for i in members]
        keys = [key for key in kind.units if key not in kind.optional] + [key for own in given for key in own]
        numbers: dict[str, Expression] = {}
        for key in (
            key for key in dict.fromkeys(keys) if not isinstance(given[0].get(key), str | np.ndarray)
        ):
            values = [tokens(own.get(key, kind.default(key))) for own in given]
            is_error = kind.roles.get(stem(key)) is Role.ERROR and len(set(values)) > 1
            numbers[key] = (0.0,) if is_error else collections.Counter(values).most_common(1)[0][0]
            singles |= {(i, key): x[0] for i, x in zip(members, values, strict=True) if x != numbers[key]}
            assert kind.is_parameter(key) or key.startswith(OFF), (kind, key)
        text = {key: x for key, x in given[0].items() if isinstance(x, str)}
        definitions[family] = Definition(
            kind, numbers, text, tables={key: given[0][key] for key in kind.tables}
        )
        for index in members:
            names[index] = family
    singles = {(i + n * len(parts), key): x for n in range(periods) for (i, key), x in singles.items()}
    variables = {**variables, **beam_variables(beam)}
    name = plain_name(name or "ring", definitions)
    return from_lattice(
        Lattice(name, tuple(names) * periods, definitions, variables, beam.particle, singles=singles)
    )


def _is_shared(value: Any) -> bool:
    """Whether all members of a family must agree in this."""
    return isinstance(value, str | np.ndarray | Formula)
