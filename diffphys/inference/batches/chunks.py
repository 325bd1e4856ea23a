"""A job on each member of a batch, in chunks of one compiled size, on one device or on a mesh."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ...core.devices.backends import default_device
from ...core.devices.memory import SMALL, capacity
from ...core.devices.meshes import in_shares, placed, readable
from ..problem.model import Model, require_room

# For each device: the members of a solver, and the numbers and the most members of a formula. A CPU is
# quickest with what its cache holds.
_ON_CPU, _ON_ACCELERATOR = (32, 2**17, 2**10), (2**10, 2**26, 2**16)
_SHARE = 0.5  # of the memory, that a chunk may take


class Chunks:
    """`body(function, members, shared, **settings)` for members along a leading axis of any length.

    `function` is the model's, as for `Model.transformed`. `numbers` is about how many a member holds at once.

    Attributes:
        size: The members of a chunk.
    """

    def __init__(
        self,
        model: Model,
        body: Callable[..., Any],
        members: Any,
        shared: Any,
        numbers: int,
        mesh: Mesh | None,
        count: int | None = None,
        **settings: Any,
    ) -> None:
        devices, device = (1, default_device()) if mesh is None else (mesh.size, mesh.devices.flat[0])
        of_solver, budget, most = _ON_CPU if device.platform == "cpu" else _ON_ACCELERATOR
        most = min(of_solver if model.is_solver else most, _power_of_two(budget // numbers))
        each = -(-(count or _length(members)) // devices)
        grain = (
            2 * _power_of_two(each - 1) if each <= 2**10 else _power_of_two(each) // 8
        )  # few sizes compile
        self.size, self._mesh = devices * min(most, -(-each // grain) * grain if each > 1 else 1), mesh
        while True:
            chunk = self._chunk(members, 0), placed(mesh, shared)
            self._program = model.transformed(_spread, *chunk, body=body, mesh=mesh, **settings)
            needed = self._program.memory * devices
            if needed < SMALL or self.size == devices or needed < (room := _SHARE * capacity(mesh=mesh)[0]):
                break
            self.size = devices * _power_of_two(int(self.size * room / needed) // devices)
        require_room(self._program, "make the model smaller")

    def __call__(self, members: Any, shared: Any, bar: Any = None) -> Any:
        """The results, as NumPy arrays. A progress `bar` counts the members."""
        count, shared, parts = _length(members), placed(self._mesh, shared), []
        for first in range(0, count, self.size):
            parts.append(jax.device_get(self._program(self._chunk(members, first), shared)))
            if bar is not None:
                bar.update(min(self.size, count - first))
        return jax.tree.map(lambda *columns: np.concatenate(columns)[:count], *parts)

    def _chunk(self, members: Any, first: int) -> Any:
        """Filled up with copies of its last member."""

        def part(array: np.ndarray) -> np.ndarray:
            rows = array[first : first + self.size]
            spare = np.broadcast_to(rows[-1], (self.size - len(rows), *rows.shape[1:]))
            return np.concatenate([rows, spare]) if len(spare) else rows

        return jax.tree.map(part, members)


def _spread(function: Any, members: Any, shared: Any, body: Any, mesh: Mesh | None, **settings: Any) -> Any:
    return readable(mesh, in_shares(lambda *given: body(function, *given, **settings), mesh, members, shared))


def _length(members: Any) -> int:
    return len(jax.tree.leaves(members)[0])


def _power_of_two(number: int) -> int:
    """The largest that is no greater, and at least 1."""
    return 1 << max(number.bit_length() - 1, 0)
