"""From a ring to groups of like elements with their steps: where tracker and optics both start."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import Status
from ...core.arrays import xp
from ..elements.group import Group
from ..lattice.chamber import shape_of
from ..lattice.layout import Layout
from ..lattice.ring import Ring
from ..maps.alignment import misalignment
from ..maps.state import Real
from ..maps.steps import Scheme, Stage
from ..maps.walls import wall_steps
from .excitation import excited
from .timing import longitudinal_columns, path_updates, reads_clock_at_entrance

RING_ADVICE = {
    Status.INVALID_INPUT: (
        "The input is not physical: a value is not finite, delta is not above -1, elements overlap, "
        "a thick magnet has an angle or a multipole error and no length, a thin dipole that is to radiate "
        "has no lrad, a cavity's frequency does not fit the ring, or optics are asked of a map whose linear "
        "part is not symplectic (synchrotron_motion takes such a ring)."
    ),
    Status.UNRESOLVED: (
        "A magnet is too strong for the number of steps it is divided into. If the strength is traced or "
        "per particle, first give the ring one of this size with ring.set outside jit, vmap and grad, which "
        "divides it anew. If delta is near -1, lower the reference momentum instead."
    ),
}
LOW_MOMENTUM = 0.5  # below this P the steps must be shorter, since a magnet's strength acts as K/P


class Composed(NamedTuple):
    """Elements that are composed alike, by their places in the ring."""

    elements: Int[np.ndarray, " members"]
    stages: list[Stage]


def resolution_status(overload: Real, delta: Real) -> Int[Array, ""]:
    """Whether the steps are short enough down to this momentum offset."""
    bearable = xp.minimum(1, (1 + delta) / LOW_MOMENTUM)
    return xp.where(overload <= bearable, Status.OK.value, Status.UNRESOLVED.value)


class Lowered(NamedTuple):
    groups: list[Composed]
    attributes: dict[str, Real]
    overload: Float[Array, ""]
    valid: Array
    tables: dict[str, Real]
    radiating: Bool[np.ndarray, " n"]

    def status(self, parameters: Real, delta: Real) -> Int[Array, ""]:
        """Whether the maps, with all their `parameters`, can be trusted down to this momentum offset."""
        resolved = resolution_status(self.overload, delta)
        valid = self.valid & xp.isfinite(parameters).all()
        return xp.where(valid, resolved, Status.INVALID_INPUT.value).astype(xp.int32)


def _mounted(group: Group, stages: list[Stage], shape: str | None, updates_path: bool) -> list[Stage]:
    """The stages of an element, between the steps for its alignment, its walls and the clock."""
    scheme, kind = group.scheme, group.kind
    walls = wall_steps(shape, group.declared, group.column)
    before, after = [], []
    if group.acts(stages) or walls:
        before, after = misalignment(group.declared, group.column, kind.reference_angles(group))
    before, after = before + walls, walls * (not kind.is_thin) + after
    if updates_path:
        before = [group.coast("coast_in")] * reads_clock_at_entrance(kind, scheme) + before
        after.append(group.coast("coast_out"))
    if not stages:
        return [before + after or [scheme.drift_step(group.length(0.0))]]
    if after and len(stages) > 1 and stages[-1][0].map is scheme.drift:  # it cannot join the next drift now
        stages[-2:] = [stages[-2] + stages[-1]]
    stages[0] = before + stages[0]
    stages[-1] = stages[-1] + after
    return stages


@functools.lru_cache(maxsize=16)
def _alike(layout: Layout, walls: bool, updates: bytes) -> dict[tuple, Int[np.ndarray, " members"]]:
    """The groups of the layout, split by the shape of their walls and by whether they update the path."""
    families = layout.template.definitions
    shapes = {name: shape_of(name, families[name]) for name in set(layout.names) if walls}
    return layout.groups(map(shapes.get, layout.names), map(bool, updates))


def lower(ring: Ring, scheme: Scheme, added: Mapping[str, Real] | None = None) -> Lowered:
    """The steps of the ring, with any columns of `added` on top of its attributes."""
    layout, attributes, valid = ring.layout, ring.attributes(), ring.valid()
    attributes |= {name: attributes[name] + column for name, column in (added or {}).items()}
    updates, columns = path_updates(ring, scheme), attributes
    if updates.any():
        extra, in_step = longitudinal_columns(ring, scheme, updates)
        columns, valid = attributes | extra, valid & in_step
    groups, overload, radiating = [], xp.zeros(()), np.zeros(len(ring), bool)
    for key, members in _alike(layout, scheme.apertures, updates.tobytes()).items():
        kind, declared, pieces, family, shape, updates_path = key
        group = Group(kind, columns, members, declared, pieces, scheme, family, layout.tables)
        stages = excited(group, len(ring)) if scheme.excitation else group.stages()
        groups.append(Composed(members, _mounted(group, stages, shape, updates_path)))
        overload, valid = xp.maximum(overload, group.overload), valid & group.valid
        radiating[members] = group.radiates
    return Lowered(groups, attributes, overload, valid, ring.tables, radiating)


class Pool:
    """Lays parameter arrays end to end, each once, so that tables are made of them by one gather."""

    zero = 0  # the slot that holds a zero

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[int, Real]] = {}
        self._size = 0
        self.start(xp.zeros(1))

    def start(self, array: Real) -> int:
        """Where the entries of `array` begin in `values()`."""
        if id(array) not in self._arrays:
            self._arrays[id(array)] = self._size, array
            self._size += array.size
        return self._arrays[id(array)][0]

    def columns(self, arrays: Sequence[Real]) -> Int[np.ndarray, "size arrays"]:
        """The slots of arrays of one size."""
        return np.arange(arrays[0].size, dtype=np.int32)[:, None] + np.array(
            [*map(self.start, arrays)], np.int32
        )

    def values(self) -> Float[Array, " slots"]:
        return xp.concatenate([array for _, array in self._arrays.values()])
