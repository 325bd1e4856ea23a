"""What a function returns, when no data say what it should: as one real vector with names, and back."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core import InputError, trees
from ...core.trees import Vector


class Outputs:
    """The floating-point leaves of a pytree. Others, such as the status of a result, have no derivative.

    Attributes:
        names: One for each real number, once `flatten` has been traced. A bare array or sequence is "y".
    """

    def __init__(self, function: str) -> None:
        self._function, self._layout = function, None
        self.names: tuple[str, ...] = ()

    def flatten(self, output: Any) -> Float[Array, " m"]:
        arrays = list(_named_arrays(output, ""))
        names = (trees.element_names(path, array.shape, jnp.iscomplexobj(array)) for path, array in arrays)
        self.names = tuple(name for group in names for name in group)
        if not self.names:
            raise InputError(f"{self._function} must return floating-point numbers, not {output!r}.")
        self._layout = _mapped(
            lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf)), output
        )
        return jnp.concatenate([trees.to_reals(array) for _, array in arrays])

    def shaped(self, values: Vector) -> Any:
        """The inverse of `flatten`, in NumPy, with None for the other leaves."""
        taken = 0

        def take(like: Any) -> Any:
            nonlocal taken
            kind = complex if like.dtype.kind == "c" else float
            begin, taken = taken, taken + like.size * (2 if kind is complex else 1)
            return np.array(values[begin:taken]).view(kind).reshape(like.shape)[()]

        return _mapped(take, self._layout)


def _mapped(function: Any, node: Any) -> Any:
    """Unlike JAX's own map, this keeps the order in which a dict was written."""
    if (split := trees.branches(node)) is not None:
        return split[1]([_mapped(function, child) for child in split[0].values()])
    return function(node) if trees.is_inexact(node) or isinstance(node, jax.ShapeDtypeStruct) else None


def _named_arrays(node: Any, path: str) -> Iterator[tuple[str, Array]]:
    if (split := trees.branches(node)) is not None:
        for key, child in split[0].items():
            yield from _named_arrays(child, trees.join(path or "y" * isinstance(key, int), key))
    elif trees.is_inexact(node):
        yield path or "y", jnp.asarray(node)
