"""How inference reaches the parameters of an object that addresses them by its own names."""

from collections.abc import Mapping
from typing import Protocol, Self, runtime_checkable

from jaxtyping import Array, ArrayLike


@runtime_checkable
class NamedParameters(Protocol):
    """A physics object whose parameters are not simply its fields, such as a ring's `"qf->k1"`."""

    def __getitem__(self, name: str, /) -> Array:
        """The value of one parameter. Raises `InputError` for an unknown name."""
        ...

    def set(self, values: Mapping[str, ArrayLike], /) -> Self:
        """A copy with these parameters changed. The values may be traced."""
        ...

    def zeros_with(self, values: Mapping[str, ArrayLike], /) -> Self:
        """A copy that reads `values` under their names and zero elsewhere: a holder for fit errors."""
        ...
