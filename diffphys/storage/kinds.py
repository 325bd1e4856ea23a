"""What the file format knows of a class, and how an object is taken apart and put together."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..core import InputError
from ..core.devices.meshes import is_mesh_field
from ..core.quantities import Labels, Quantity, declared
from . import ring_axes


@dataclasses.dataclass(frozen=True)
class Plain:
    """A field that is JSON data already."""

    data: Any


class Kind(NamedTuple):
    """An entry of the table.

    Attributes:
        home: Where the class is now, as "module:Class" below `diffphys`. Files do not hold this.
        convert: The module of `storage` whose `parts` and `assemble` stand in for the class's own fields.
        labels: Stands in for the class's `saved_labels`.
        is_function: Whether the class only wraps a user's function, and so counts as one.
    """

    home: str
    convert: str | None = None
    labels: Callable[[Any], Labels] | None = None
    is_function: bool = False

    @property
    def cls(self) -> type:
        module, name = self.home.split(":")
        return getattr(importlib.import_module(f"..{module}", __package__), name)

    @property
    def quantities(self) -> Mapping[str, Quantity]:
        """The axes and the unit of each part that has any."""
        if self.convert:
            return ring_axes.QUANTITIES
        return {name.lstrip("_"): quantity for name, quantity in declared(self.cls, "quantity").items()}

    @property
    def supplied(self) -> list[str]:
        """The parts that may hold a user's code."""
        return [name.lstrip("_") for name in declared(self.cls, "user")]

    def parts(self, obj: Any) -> dict[str, Any]:
        """The fields, under their names in a file."""
        if self.convert:
            return self._converter().parts(obj)
        return {name.lstrip("_"): getattr(obj, name) for name in field_names(type(obj))}

    def assemble(self, parts: Mapping[str, Any], likes: tuple[Any, ...] = ()) -> Any:
        """The inverse of `parts`. A ring looks for the user's kinds of element in `likes`, in order."""
        if self.convert:
            return self._converter().assemble(self.cls, parts, likes)
        names = {name.lstrip("_"): name for name in field_names(self.cls)}
        if unknown := [name for name in parts if name not in names]:
            raise InputError(
                f"{self.cls.__name__} has no field {unknown[0]!r} in this version: upgrade diffphys."
            )
        return from_fields(self.cls, {names[name]: value for name, value in parts.items()})

    def _converter(self) -> Any:
        return importlib.import_module(f".{self.convert}", __package__)


def has_fields(cls: Any) -> bool:
    """Whether this is a dataclass, as Equinox modules are, or the class of a named tuple."""
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def field_names(cls: Any) -> tuple[str, ...]:
    """Of a dataclass or a named tuple. Those that say on which devices to compute load as their defaults."""
    if not dataclasses.is_dataclass(cls):
        return cls._fields
    return tuple(field.name for field in dataclasses.fields(cls) if not is_mesh_field(field))


def from_fields(cls: Any, fields: Mapping[str, Any]) -> Any:
    """An instance made without its constructor, which would refuse a batch, a failure or a fit's errors."""
    if not dataclasses.is_dataclass(cls):
        return cls._make(fields[name] for name in cls._fields)
    obj = object.__new__(cls)  # pyright: ignore[reportArgumentType]
    for field in dataclasses.fields(cls):
        value = fields.get(field.name, field.default)
        if value is dataclasses.MISSING:
            raise InputError(f"the saved {type(obj).__name__} lacks the field {field.name!r}.")
        object.__setattr__(obj, field.name, value)
    return obj
