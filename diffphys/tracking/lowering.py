"""From a ring to groups of like elements with their steps: where tracker and optics both start."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..core import Status
from .maps.state import Real
from .models import Composer, Scheme, Stage
from .ring import Ring

RING_ADVICE = {
    Status.INVALID_INPUT: (
        "The input is not physical: a value is not finite, delta is not above -1, elements overlap, "
        "or a bend has an angle and no length."
    ),
    Status.UNRESOLVED: (
        "A magnet is too strong for the number of steps it is divided into. If the strength is traced or "
        "per particle, first give the ring one of this size with ring.set outside jit, vmap and grad, which "
        "divides it anew. If delta is near -1, lower the reference momentum instead."
    ),
}
LOW_MOMENTUM = 0.5  # below this P the steps must be shorter, since a magnet's strength acts as K/P


class Group(NamedTuple):
    """Elements that are composed alike, by their places in the ring."""

    elements: Int[np.ndarray, " members"]
    stages: list[Stage]


class Lowered(NamedTuple):
    groups: list[Group]
    attributes: dict[str, Real]
    overload: Float[Array, ""]
    valid: Array

    def status(self, parameters: Real, delta: Real) -> Int[Array, ""]:
        """Whether the maps, with all their `parameters`, can be trusted down to this momentum offset."""
        bearable = jnp.minimum(1, (1 + delta) / LOW_MOMENTUM)
        resolved = jnp.where(self.overload <= bearable, Status.OK.value, Status.UNRESOLVED.value)
        valid = self.valid & jnp.isfinite(parameters).all()
        return jnp.where(valid, resolved, Status.INVALID_INPUT.value).astype(jnp.int32)


def lower(ring: Ring, scheme: Scheme) -> Lowered:
    layout, attributes = ring.layout, ring.attributes()
    members = defaultdict(list)
    for index, key in enumerate(zip(layout.kinds, layout.declared, layout.pieces.tolist(), strict=True)):
        members[key].append(index)
    groups, overload = [], jnp.zeros(())
    for key, indices in members.items():
        elements = np.array(indices)
        composer = Composer(scheme, *key, read=lambda name, elements=elements: attributes[name][elements])
        groups.append(Group(elements, [stage for stage in composer.stages() if stage]))
        overload = jnp.maximum(overload, composer.overload)
    return Lowered(groups, attributes, overload, ring.valid())


class Pool:
    """Lays parameter arrays end to end, each once, so that tables are made of them by one gather."""

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[int, Real]] = {}
        self._size = 0
        self.zero = int(self.slots(jnp.zeros(1))[0])

    def slots(self, array: Real) -> Int[np.ndarray, " size"]:
        """Where the entries of `array` lie in `values()`."""
        if id(array) not in self._arrays:
            self._arrays[id(array)] = self._size, array
            self._size += array.size
        return self._arrays[id(array)][0] + np.arange(array.size, dtype=np.int32)

    def columns(self, arrays: Sequence[Real]) -> Int[np.ndarray, "size arrays"]:
        return np.stack([self.slots(array) for array in arrays], axis=1)

    def values(self) -> Float[Array, " slots"]:
        return jnp.concatenate([array for _, array in self._arrays.values()])
