"""Work spread over a mesh of devices. All the axes of a mesh together split one axis of the work."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from ..arguments import is_traced
from ..errors import InputError

Tree = TypeVar("Tree")
MeshLike = Mesh | Sequence[Any] | None

WHOLE = PartitionSpec()
THREADS_PER_CPU_DEVICE = 4


def provide_threads() -> None:
    """Gives the CPU devices that were asked for enough threads, if JAX has not started them yet.

    A device that waits for the others holds a thread of a common pool, and one more for each loop that XLA
    runs alongside. XLA's pool can be as small as one thread a device. The last device may then find none,
    and the process aborts after a minute.
    """
    flagged = re.findall(r"host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    devices = max([jax.config.jax_num_cpu_devices, *map(int, flagged)])  # pyright: ignore[reportAttributeAccessIssue]
    if devices > 1:
        os.environ.setdefault("PJRT_NPROC", str(max(THREADS_PER_CPU_DEVICE * devices, os.cpu_count() or 1)))


def mesh_field() -> Any:
    """A solver's `mesh`. It says where to compute and not what, so files and checkpoints leave it out."""
    return eqx.field(static=True, default=None, metadata={"placement": True})


def is_mesh_field(field: dataclasses.Field) -> bool:
    return "placement" in field.metadata


def as_mesh(mesh: MeshLike) -> Mesh | None:
    """A mesh or a list of devices, as a mesh on which the compiler places what we do not."""
    if mesh is None:
        return None
    grid = mesh.devices if isinstance(mesh, Mesh) else np.ravel(np.array(mesh, object))
    names = mesh.axis_names if isinstance(mesh, Mesh) else ("devices",)
    devices = list(grid.flat)
    if not devices or not all(isinstance(device, jax.Device) for device in devices):  # pyright: ignore
        raise InputError(f"mesh must be a jax.sharding.Mesh or a list such as jax.devices(), not {mesh!r}.")
    if len(set(devices)) < len(devices) or len({device.platform for device in devices}) > 1:
        raise InputError(f"The devices of mesh must be distinct and of one kind, not {devices}.")
    if all(device.process_index != jax.process_index() for device in devices):
        raise InputError("mesh has no device of this process: make it from jax.devices().")
    return Mesh(grid, names, (AxisType.Auto,) * len(names))


def spans_processes(mesh: Mesh | None) -> bool:
    return mesh is not None and mesh.is_multi_process


def split(mesh: Mesh, axis: int = 0) -> PartitionSpec:
    return PartitionSpec(*[None] * axis, mesh.axis_names)


def placed(mesh: Mesh | None, tree: Tree) -> Tree:
    """The arguments of a solver, moved to the mesh if they were put somewhere else."""
    if mesh is None:
        return tree
    around = jax.sharding.get_abstract_mesh()
    if around.manual_axes:
        raise InputError("This work is already one device's share: give mesh to the outermost call alone.")
    traced = [jax.typeof(x).sharding.mesh for x in jax.tree.leaves(tree) if is_traced(x)]
    if any(other.explicit_axes for other in (around, *traced)):
        raise InputError(
            "A mesh with explicit axes cannot be that of jax.set_mesh or of a traced argument here. Make it "
            "with axis_types=(jax.sharding.AxisType.Auto,)."
        )

    def place(x: Any) -> Any:
        if is_traced(x) or not isinstance(x, jax.Array) or not x.committed:
            return x
        if isinstance(x.sharding, NamedSharding) and x.sharding.mesh == mesh:
            return x
        even = x.ndim and not x.is_fully_replicated and not len(x) % mesh.size
        return jax.device_put(x, NamedSharding(mesh, split(mesh) if even else WHOLE))

    return jax.tree.map(place, tree)


def spread(mesh: Mesh | None, tree: Tree, axis: int = 0) -> Tree:
    """Inside `jit`, asks the compiler to split the arrays along an axis."""
    if mesh is None:
        return tree

    def constrained(x: Array) -> Array:
        if not -x.ndim <= axis < x.ndim or x.shape[axis] == 1:
            return x
        return lax.with_sharding_constraint(x, NamedSharding(mesh, split(mesh, axis % x.ndim)))

    return jax.tree.map(constrained, tree)


def readable(mesh: Mesh | None, tree: Tree) -> Tree:
    """Inside `jit`, gives each process a whole copy, since none can read the devices of another."""
    if mesh is None or not spans_processes(mesh):
        return tree
    return lax.with_sharding_constraint(tree, NamedSharding(mesh, WHOLE))


def on_each(function: Callable[..., Any], mesh: Mesh, given: Any, returned: Any) -> Callable[..., Any]:
    """`jax.shard_map`, without the checks that loops with constant starts and GPU kernels do not pass."""
    return jax.shard_map(function, mesh=mesh, in_specs=given, out_specs=returned, check_vma=False)


def in_shares(
    function: Callable[..., Any], mesh: Mesh | None, items: Any, *shared: Any, axis: int = 0
) -> Any:
    """`function(items, *shared)`, of which each device does a share of independent items.

    Args:
        axis: 0 or −1: that of the items, in every array of `items` and of the result.
    """
    if mesh is None:
        return function(items, *shared)
    count = jax.tree.leaves(items)[0].shape[axis]
    spare = -count % mesh.size

    def filled(x: Array) -> Array:
        # Copies, since made-up items could be invalid, and 0 · NaN would then spoil a shared gradient.
        x = jnp.moveaxis(x, axis, 0)
        return jnp.concatenate([x, jnp.repeat(x[-1:], spare, 0)]) if spare else x

    def share(items: Any, shared: Any) -> Any:
        result = function(jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), items), *shared)
        return jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), result)

    result = on_each(share, mesh, (split(mesh), WHOLE), split(mesh))(jax.tree.map(filled, items), shared)
    return jax.tree.map(lambda x: jnp.moveaxis(x[:count], 0, axis), result)


def agreed(mesh: Mesh | None, count: int) -> int:
    """The least of the processes' counts. Each must take the same steps, whatever its own clock says."""
    if mesh is None or not spans_processes(mesh):
        return count
    own = np.array([min(count, 2**31 - 1)])
    counts = jax.make_array_from_callback((mesh.size,), NamedSharding(mesh, split(mesh)), lambda _: own)
    return int(counts.min())


def batch(function: Callable[..., Any], *, mesh: MeshLike = None) -> Callable[..., Any]:
    """`jax.jit(jax.vmap(function))`, with the members of the batch spread over the devices of `mesh`.

    Every array in the arguments has the batch on its first axis, which may have any length. What the members
    share is closed over.
    """
    if not callable(function):
        raise InputError(f"batch takes a function, and returns one that takes the arrays, not {function!r}.")
    mesh = as_mesh(mesh)

    @jax.jit
    def run(arguments: Any) -> Any:
        members = jax.vmap(lambda each: function(*each[0], **each[1]))
        return readable(mesh, in_shares(members, mesh, arguments))

    @functools.wraps(function, updated=())
    def batched(*arguments: Any, **keywords: Any) -> Any:
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves((arguments, keywords))]
        lengths = {shape[0] if shape else 0 for shape in shapes}
        if len(lengths) != 1 or 0 in lengths:
            raise InputError(
                "The arguments of a batch must be arrays with one common first axis that is not empty, but "
                f"their shapes are {shapes}. Make lists into arrays, and close over what the members share."
            )
        return run(placed(mesh, (arguments, keywords)))

    return batched
