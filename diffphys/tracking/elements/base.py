"""The interface of all elements, built in or the user's own."""

import functools
import inspect
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from ...core import InputError, is_traced
from ...core.text import suggestion
from ...core.tracing.internals import Tracer
from ..maps.alignment import ALIGNMENT
from ..maps.state import Real, State
from ..maps.steps import Stage
from .catalogue import ARRAYS, KEPT, OFF, TEXT, WALL_ATTRIBUTES, Role, stem
from .group import Arc, Group, PoleFace

KINDS: dict[str, type["Element"]] = {}
"""The built-in kinds, by their names in MAD-X."""

NEEDS_ENERGY = 'needs the energy of the beam: give the ring a Beam with one, or set "beam->energy"'


def as_scalar(name: str, value: Any, finite: bool = True) -> Any:
    """One real number: a Python float, or a float64 tracer. Compiles nothing for a concrete value."""
    traced = is_traced(value)
    try:
        array = value if isinstance(value, Tracer) else (jnp if traced else np).asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a real number, not {value!r}.") from error
    if array.shape:
        raise InputError(f"{name} must be one number, not an array of shape {array.shape}: use jax.vmap.")
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must be a real number, not {value!r}.")
    if traced:
        # The same tracer, if possible, so that two elements given it are known to be equal.
        return array if array.dtype == jnp.float64 else array.astype(jnp.float64)
    if finite and not math.isfinite(array):
        raise InputError(f"{name} must be finite, not {value}.")
    return float(array)


def as_name(what: str, name: Any) -> str:
    """A name in lower case, if MAD-X could use it."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.$]*", name):
        raise InputError(f"{what} must be a letter followed by letters, digits, '_' or '.', not {name!r}.")
    return name.lower()


def as_table(name: str, values: Any, finite: bool = True) -> Any:
    """An array of real numbers with at least one axis, in float64."""
    try:
        array: Any = (jnp if is_traced(values) else np).array(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers.") from error
    if array.dtype.kind not in "fiu" or not array.ndim or not array.size:
        raise InputError(f"{name} must be an array of real numbers, not {values!r}.")
    if finite and not is_traced(array) and not np.isfinite(np.asarray(array)).all():
        raise InputError(f"{name} has values that are not finite.")
    return array.astype(float)


class Element:
    """A named element. Elements of one name in a ring are a family and must have equal attributes.

    An attribute that is left out is zero. Values may be traced. Every element also takes `apertype`
    and the arrays `aperture` and `aper_offset` (m), for `Tracker(apertures=True)`. Errors such as `dx`
    and `dk` have the meanings that `Errors` gives them.

    A new kind of element is a subclass that lists its `units` and defines `steps`. The ring adds its `tilt`,
    its misalignment and its walls.

    Args:
        name: The name of the family, in any case.
        **attributes: Its numbers, in the units that each kind lists.

    Attributes:
        units: The unit of each number that the maps read, by name. A kind without `l` (m) is thin.
        tables: The same for arrays, which all members of a family share.
        symplectic: False for a kind that damps or excites on purpose. Otherwise its map is checked.
    """

    units: ClassVar[Mapping[str, str]] = {}
    tables: ClassVar[Mapping[str, str]] = {}
    symplectic: ClassVar[bool] = True

    # Those of `units` that a family holds only if they are given, since they change the steps.
    optional: ClassVar[tuple[str, ...]] = ()
    errors: ClassVar[tuple[str, ...]] = ALIGNMENT
    kept: ClassVar[tuple[str, ...]] = ()  # numbers that are only stored
    aliases: ClassVar[Mapping[str, str]] = {}
    defaults: ClassVar[Mapping[str, float]] = {}
    is_bend: ClassVar[bool] = False
    is_rectangular: ClassVar[bool] = False
    is_cavity: ClassVar[bool] = False
    is_kicker: ClassVar[bool] = False
    is_monitor: ClassVar[bool] = False
    is_in_madx: ClassVar[bool] = True  # of a built-in kind
    reads_beam: ClassVar[bool] = False  # its group has the `BEAM_COLUMNS`
    planes: ClassVar[str] = "xy"  # that a kicker or a monitor serves
    main_order: ClassVar[int | None] = None  # of a thick magnet's field: 0 for a dipole

    # These follow from the above.
    kind: ClassVar[str] = ""
    is_builtin: ClassVar[bool] = True
    is_thin: ClassVar[bool] = True
    own: ClassVar[frozenset[str]] = frozenset()  # numbers that mean nothing outside this kind
    roles: ClassVar[dict[str, Role]] = {}

    def __init_subclass__(cls, madx: str | None = None, own: Iterable[str] = ()) -> None:
        """Set up a kind. A built-in one gives its keyword as `madx`, or "" if it is only a base."""
        parent: Any = super(cls, cls)
        added = _named(cls, "units")
        cls.units, cls.tables = {**parent.units, **added}, {**parent.tables, **_named(cls, "tables")}
        cls.is_builtin, name = madx is not None, cls.__name__.lower()
        cls.kind = madx if madx is not None else f"own_{name}" if name in KINDS else name
        if madx:
            KINDS[madx] = cls
        elif madx is None:
            cls.own = parent.own.union(own, added.keys() - parent.units.keys() - {"l", "tilt"})
            cls.errors = (*ALIGNMENT, *cls.errors)
            if "tilt" not in cls.units:
                cls.units, cls.optional = {**cls.units, "tilt": "rad"}, (*cls.optional, "tilt")
        cls.is_thin = "l" not in cls.units or "l" in cls.own
        others = {Role.KEPT: (*KEPT, *cls.kept), Role.TEXT: TEXT, Role.ERROR: cls.errors}
        cls.roles = dict.fromkeys(cls.units, Role.TRACKED)
        cls.roles |= {x: role for role, names in others.items() for x in names if x not in cls.units}

    @classmethod
    def steps(cls, group: Group) -> Stage | list[Stage]:
        """The maps of the element in the order of the beam, from its entrance to its exit.

        Which maps there are must not depend on the values, so that a strength of zero has its derivative.

        Args:
            group: The parameters of several elements of this kind, and the tracker's choices.

        Returns:
            A list of `Step`. A long element may return a list of such lists: equal ones compile once.
        """
        raise NotImplementedError

    @classmethod
    def pieces(cls, group: Group) -> Any:
        """The least number of pieces for each element at its present strength: see `Group.pieces`."""
        return 1

    @classmethod
    def faults(cls, group: Group) -> dict[str, Any]:
        """Masks of the elements whose values make no sense, each under what to say after the element's name.

        They are computed for NumPy's arrays and for JAX's, so they take only operators and `abs`.
        """
        return {}

    @classmethod
    def reference_angles(cls, group: Group) -> tuple[Real, Real] | None:
        """By how much the element turns the reference orbit towards −x and towards +y, in rad, if it does."""
        return None

    @classmethod
    def radiation_sources(cls, group: Group, rays: State) -> list[Arc | PoleFace]:
        """The element's part in the radiation integrals of `twiss`. By default it has none.

        Args:
            group: The parameters, with a last axis of size 1.
            rays: The basis of the normal modes and the dispersion at the entrance, along the last axis.
        """
        return []

    def __init__(self, name: str, **attributes: Any) -> None:
        self.name = as_name("An element's name", name)
        if self.name == "beam":
            raise InputError("An element cannot be called 'beam': that name is the beam's.")
        if not self.is_builtin or not self.kind:
            _require_complete(type(self))
        self.attributes: dict[str, Any] = {}
        for given, value in attributes.items():
            key = self.aliases.get(given.lower(), given.lower())
            label = f"{self.name}->{key}"
            if key in self.tables:
                self.attributes[key] = as_table(label, value)
            elif self.roles.get(key) is Role.TEXT:
                if not isinstance(value, str) or re.search(r'["\n]', value):
                    raise InputError(f"{label} must be one line of text without double quotes.")
                self.attributes[key] = value
            elif self.is_parameter(f"{key}[0]"):
                self.attributes.update(self._entries(key, value))
            elif self.is_parameter(key):
                self.attributes[key] = as_scalar(label, value)
            else:
                usable = [*self.units, *self.tables]
                raise InputError(
                    f"{type(self).__name__} {self.name!r} takes {', '.join(usable) or 'no strengths'}, "
                    f"not {given!r}.{suggestion(key, usable)}"
                )
        for key in self.tables.keys() - self.attributes.keys():
            raise InputError(f"{type(self).__name__} {self.name!r} needs its table {key}.")

    def _entries(self, key: str, values: Any) -> dict[str, Any]:
        is_list = isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1
        if not is_list or len(values) > ARRAYS[key]:
            raise InputError(f"{self.name}->{key} must be a list of at most {ARRAYS[key]} numbers.")
        return {f"{key}[{i}]": as_scalar(f"{self.name}->{key}[{i}]", x) for i, x in enumerate(values)}

    def __repr__(self) -> str:
        attributes = "".join(f", {key}={value!r}" for key, value in self.attributes.items())
        return f"{type(self).__name__}({self.name!r}{attributes})"

    @classmethod
    def is_parameter(cls, attribute: str) -> bool:
        """Whether a ring holds this attribute as a number."""
        name, _, index = attribute.partition("[")
        if cls.roles.get(name, Role.TEXT) is Role.TEXT:
            return False
        if name in ARRAYS and name not in cls.own:
            return index[:-1].isdecimal() and len(index) < 6 and int(index[:-1]) < ARRAYS[name]
        return not index

    @classmethod
    def default(cls, attribute: str) -> float:
        """The value of an attribute that is not given."""
        return cls.defaults.get(attribute, 0.0)

    @classmethod
    @functools.lru_cache(maxsize=4096)
    def column(cls, attribute: str) -> str | None:
        """The key of `Ring.attributes()` that an attribute lands in, if any."""
        if attribute in cls.own:
            return f"own.{attribute}"
        if cls.roles.get(stem(attribute)) is Role.KEPT and attribute not in (*WALL_ATTRIBUTES, "tilt"):
            return None
        alias = next((alias for alias, name in cls.aliases.items() if name == attribute), attribute)
        return alias.replace("[", "").replace("]", "")

    @classmethod
    def declared(cls, attributes: Iterable[str]) -> frozenset[str]:
        """The columns that may be non-zero for a family with these attributes."""
        acting = (attribute for attribute in attributes if not attribute.startswith(OFF))
        return frozenset({"l", *filter(None, map(cls.column, acting))})


def _named(cls: type, field: str) -> dict[str, str]:
    """The `units` or `tables` that a class adds, under names in lower case."""
    given = vars(cls).get(field, {})
    if not isinstance(given, Mapping) or not all(str(name).isidentifier() for name in given):
        raise InputError(
            f'{cls.__name__}.{field} must map names to units, as in {{"l": "m"}}, not {given!r}.'
        )
    if len(lowered := {name.lower(): unit for name, unit in given.items()}) < len(given):
        raise InputError(
            f"A ring's names ignore case, so {', '.join(given)} of {cls.__name__} must differ more."
        )
    return lowered


def _require_complete(cls: type[Element]) -> None:
    """Refuse a kind that has no steps, or only those of a built-in kind that cannot know its parameters."""
    author = next(base for base in cls.__mro__ if "steps" in vars(base))
    built_in = [base for base in cls.__mro__ if vars(base).get("is_builtin")]
    unread = sorted(cls.units.keys() - built_in[0].units.keys() - {"tilt"} | cls.tables.keys())
    if author is Element or (author in built_in and unread):
        raise InputError(
            f"{cls.__name__} does not say what {'its ' + unread[0] if unread else 'it'} does to a particle: "
            "give it a classmethod steps(cls, group) that returns a list of tracking.Step."
        )
    for method in ("steps", "pieces", "faults", "reference_angles", "radiation_sources"):
        if inspect.isfunction(inspect.getattr_static(cls, method)):
            raise InputError(f"{cls.__name__}.{method} serves many elements at once: make it a @classmethod.")
