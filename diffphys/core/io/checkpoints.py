"""The state of a loop that is stepped from Python, kept in a file so that a killed run can go on."""

import contextlib
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from ..arguments import is_traced
from ..devices.meshes import spans_processes
from ..errors import InputError
from . import netcdf
from .files import FilePath, as_path, remove_unfinished
from .fingerprints import fingerprint
from .interrupts import noting_interrupts

Tree = TypeVar("Tree")

VERSION = 1
SECONDS = 1.0  # the least time between writes
PATIENCE = 20  # and the least in units of the last write, which bounds their share of the run


class Stored:
    """The leaves of a state, to be taken in the order in which they were kept."""

    def __init__(self, leaves: list[np.ndarray]) -> None:
        self._leaves = iter(leaves)

    def take(self, like: Tree) -> Tree:
        """The next leaves, with the structure and the types of `like`. Their shapes are their own."""
        return jax.tree.map(lambda leaf: _typed(next(self._leaves), leaf), like)


class Checkpoint:
    """The file of one call, which may run several loops one after the other. Without a path it does nothing.

    Each loop calls `resume` once, and then `keep` whenever it has a state from which it could go on.
    """

    def __init__(self, path: FilePath | None = None, problem: Mapping[str, Any] | None = None) -> None:
        self.path = path
        self.interrupts: list[KeyboardInterrupt] = []
        self._states: dict[int, Callable[[], Any]] = {}
        self._loop, self._is_written = -1, True
        if path is not None:
            self._problem = {"version of diffphys": netcdf.library()}
            self._problem |= {name: fingerprint(part) for name, part in (problem or {}).items()}
            remove_unfinished(path)
            if os.path.exists(as_path(path)):
                self._read(path)
            else:
                self._write(path)  # so that a bad path is refused before any work is done
        self._due = time.monotonic() + SECONDS

    def resume(self) -> Stored | None:
        """Begin the next loop, and return the last state that an earlier run kept of it."""
        self._loop += 1
        return Stored(self._states[self._loop]()) if self._loop in self._states else None

    def keep(self, state: Callable[[], Any]) -> None:
        """Note the present state. `state()` gives it as a pytree, and may be called at any later time."""
        if self.path is not None:
            self._states[self._loop], self._is_written = state, False
            if time.monotonic() >= self._due:
                self.flush()
            if self.interrupts:  # the loop has gone on, so one was dropped: writes leave many finalisers
                raise self.interrupts.pop()

    def flush(self) -> None:
        """Write what was kept. A full disk does not end the run, and leaves the last checkpoint whole."""
        if self.path is None or self._is_written:
            return
        began = time.monotonic()
        try:
            self._write(self.path)
        except InputError as error:
            warnings.warn(f"The checkpoint is out of date. {error}", RuntimeWarning, stacklevel=2)
        self._due = time.monotonic() + max(SECONDS, PATIENCE * (time.monotonic() - began))

    def refuse(self, *differences: str) -> NoReturn:
        """Say that the file belongs to another problem."""
        raise InputError(
            f"The checkpoint {self.path} is of another problem: it differs in the "
            f"{' and the '.join(differences)}. Delete it or give another path, to start afresh."
        )

    def _write(self, path: FilePath) -> None:
        """All leaves go into one variable, since netCDF is slow with thousands."""
        loops = {i: list(map(netcdf.storable, jax.tree.leaves(state()))) for i, state in self._states.items()}
        layout = [[i, [[x.dtype.str, x.shape] for x in leaves]] for i, leaves in loops.items()]
        parts = (x.ravel().view(np.uint8) for leaves in loops.values() for x in leaves)
        variables = {"state": netcdf.Variable(("byte",), np.concatenate([np.zeros(1, np.uint8), *parts]))}
        structure = {"problem": self._problem, "loops": layout}
        netcdf.write(path, netcdf.CHECKPOINT, VERSION, structure, variables, {})
        self._is_written = True

    def _read(self, path: FilePath) -> None:
        _, structure, arrays = netcdf.read(path, netcdf.CHECKPOINT, VERSION)
        if (stored := structure["problem"]).keys() != self._problem.keys():
            self.refuse("kind of run")
        if differences := [name for name, part in self._problem.items() if stored[name] != part]:
            self.refuse(*differences)
        position = 1  # the first byte keeps the variable from being empty
        for loop, layout in structure["loops"]:
            leaves = []
            for dtype, shape in layout:
                flat = np.frombuffer(arrays["state"], dtype, math.prod(shape), position)
                leaves.append(flat.reshape(shape).copy())
                position += flat.nbytes
            self._states[loop] = lambda leaves=leaves: leaves


@contextlib.contextmanager
def checkpointing(
    checkpoint: FilePath | Checkpoint | None, problem: Callable[[], Mapping[str, Any]]
) -> Iterator[Checkpoint]:
    """The `checkpoint=` of a call, brought up to date however the call ends.

    Args:
        checkpoint: A path, None, or the open checkpoint of a call of which this one is a part.
        problem: All that decides the result, in parts that are named for the message of a refusal.
    """
    if checkpoint is None or isinstance(checkpoint, Checkpoint):
        yield checkpoint or Checkpoint()
        return
    if not isinstance(checkpoint, str | os.PathLike):
        raise InputError(f"checkpoint must be the path of a file, not {checkpoint!r}.")
    require_untraced(checkpoint)
    parts = problem()
    require_untraced(checkpoint, parts, [getattr(part, "consts", ()) for part in jax.tree.leaves(parts)])
    opened = Checkpoint(checkpoint, parts)
    try:
        with noting_interrupts(opened.interrupts):
            yield opened
    finally:
        opened.flush()


def require_one_process(mesh: Mesh | None) -> None:
    if spans_processes(mesh):
        raise InputError(
            "checkpoint needs a mesh within one process, since several could resume from different states. "
            "Run in stages, and save the result of each."
        )


def require_untraced(checkpoint: Any, *values: Any) -> None:
    """Refuse a checkpoint under `jit`, or for values that are traced."""
    if not isinstance(checkpoint, Checkpoint | None) and is_traced(values, jnp.zeros(())):
        raise InputError(
            "checkpoint= needs a run that is stepped from Python: it cannot be used under jit, vmap or grad."
        )


def _typed(values: np.ndarray, like: Any) -> Any:
    if netcdf.is_key(like):
        return jax.random.wrap_key_data(netcdf.as_jax(values), impl=jax.random.key_impl(like))
    if isinstance(like, jax.Array):
        values = values.astype(like.dtype) if like.dtype.itemsize < 4 else values
        return netcdf.as_jax(values, getattr(like, "weak_type", False))
    if isinstance(like, np.ndarray | np.generic):
        return values if isinstance(like, np.ndarray) else values[()]
    return values.item()
