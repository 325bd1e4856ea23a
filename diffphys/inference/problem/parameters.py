"""The free parameters of a dict or a physics object as one named vector, and the bounds on it."""

import copy
import reprlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import InputError, NamedParameters, is_traced, trees
from ...core.devices.memory import require_memory
from ...core.trees import Matrix, Vector
from .labels import is_a

# Smaller NumPy arrays stay concrete, since solvers use them for what is static, such as save times.
_LARGEST_CONSTANT = 10_000
_BYTES_PER_NAME = 64
_EPS = np.finfo(float).eps


@dataclass(frozen=True)
class _Leaf:
    path: str
    value: Any
    is_parameter: bool  # whether it is freed by default and by a prefix, not only by its exact name


@dataclass(frozen=True)
class _Slot:
    """A free array, or the free entries of one."""

    leaf: int
    key: str | None  # its name inside a `NamedParameters` leaf
    value: np.ndarray
    entries: Int[np.ndarray, " k"]
    names: list[str]

    def filled(self, reals: Any, others: Any) -> Array:
        if isinstance(reals, np.ndarray):  # each operation of JAX would compile
            whole = np.array(trees.to_reals(np.asarray(others)), float)
            whole[self.entries if len(self.entries) < whole.size else slice(None)] = reals
            return jax.device_put(whole.view(others.dtype).reshape(others.shape))
        if len(self.entries) < trees.to_reals(others).size:
            reals = jnp.asarray(trees.to_reals(others)).at[self.entries].set(reals)
        return trees.from_reals(reals, others.shape, np.iscomplexobj(others))


class Parameters:
    """Moves between `start` and the vector of its free numbers.

    Attributes:
        names: One for each entry of the vector, in the order of `free`.
        initial: The vector at `start`.
        groups: The slices of the vector that belong to one array each.
        arrays: The fixed arrays of `start`, which compiled code takes as arguments.
    """

    def __init__(self, start: Any, free: str | Iterable[str] | None) -> None:
        if is_traced(start):
            raise InputError("Inference steps from Python: it cannot be called under jit, vmap or grad.")
        self.start = start = start.to_dict() if is_a(start, "pandas.Series") else start
        self._leaves = _leaves_of(start)
        self._slots = self._default_slots() if free is None else self._named_slots(free)
        self.names = tuple(name for slot in self._slots for name in slot.names)
        if not self.names:
            raise InputError(
                "There is nothing to vary: free is empty, or start holds no numbers. It must be a number, an "
                f"array, or a dict, list or module of those, and is {reprlib.repr(start)}."
            )
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise InputError(f"free names {twice[0]!r} more than once.")
        self.initial = np.concatenate([trees.to_reals(slot.value)[slot.entries] for slot in self._slots])
        for i in np.flatnonzero(~np.isfinite(self.initial)):
            raise InputError(f"The starting value of {self.names[i]!r} is {self.initial[i]}.")
        ends = np.cumsum([len(slot.names) for slot in self._slots])
        self.groups = [slice(a, b) for a, b in zip([0, *ends[:-1]], ends, strict=True)]
        self.arrays, self._constants = eqx.partition([leaf.value for leaf in self._leaves], _is_argument)

    def build(self, x: Float[Array, " n"] | Vector, arrays: Any) -> Any:
        """`start` with the free parameters set to `x`. Both arguments may be traced."""
        values = eqx.combine(arrays, self._constants)
        for leaf, new in self._unpack(x, lambda value: value).items():
            values[leaf] = values[leaf].set(new) if isinstance(new, dict) else new
        return _with_leaves(self.start, values)

    def at(self, x: Vector) -> "Parameters":
        """The same, starting from `x`."""
        other = copy.copy(self)
        other.initial = x
        return other

    def zeros_with(self, x: Vector) -> Any:
        """An object shaped like `start` that holds `x` for the free parameters and zero for the others."""
        unpacked = self._unpack(x, np.zeros_like)
        values = []
        for i, leaf in enumerate(self._leaves):
            if isinstance(leaf.value, NamedParameters):
                values.append(leaf.value.zeros_with(unpacked.get(i, {})))
            elif i in unpacked:
                values.append(unpacked[i])
            elif leaf.is_parameter or isinstance(leaf.value, float):
                values.append(jax.device_put(np.zeros_like(_as_array(leaf.value))))
            else:
                values.append(leaf.value)
        return _with_leaves(self.start, values)

    def stacked(self, rows: Matrix, *, zeros: bool = False) -> Any:
        """`build`, or else `zeros_with`, for each row: every number gains a leading axis."""
        values, others = [], np.zeros_like if zeros else np.asarray
        for i, leaf in enumerate(self._leaves):
            slots = [
                (slot, group) for slot, group in zip(self._slots, self.groups, strict=True) if slot.leaf == i
            ]
            if isinstance(leaf.value, NamedParameters):
                fill = leaf.value.zeros_with if zeros else leaf.value.set
                values.append(
                    jax.vmap(lambda x, fill=fill, i=i: fill(self._unpack(x, others).get(i, {})))(rows)
                )
            elif slots:
                one = others(slots[0][0].value)
                reals = np.tile(trees.to_reals(one), (len(rows), 1))
                for slot, group in slots:
                    reals[:, slot.entries] = rows[:, group]
                values.append(reals.view(one.dtype).reshape(len(rows), *one.shape))
            elif leaf.is_parameter or (isinstance(leaf.value, jax.Array) and _is_number(leaf.value)):
                values.append(np.broadcast_to(others(leaf.value), (len(rows), *np.shape(leaf.value))))
            else:
                values.append(leaf.value)
        return _with_leaves(self.start, values)

    def _unpack(self, x: Any, others: Callable[[np.ndarray], np.ndarray]) -> dict[int, Any]:
        unpacked: dict[int, Any] = {}
        for slot, group in zip(self._slots, self.groups, strict=True):
            if slot.key is not None:
                unpacked.setdefault(slot.leaf, {})[slot.key] = slot.filled(x[group], others(slot.value))
            else:  # several slots may hold entries of the same array
                unpacked[slot.leaf] = slot.filled(x[group], unpacked.get(slot.leaf, others(slot.value)))
        return unpacked

    def _default_slots(self) -> list[_Slot]:
        for leaf in self._leaves:
            _refuse_unnamed(leaf)
        return [self._slot(i) for i, leaf in enumerate(self._leaves) if leaf.is_parameter]

    def _named_slots(self, free: str | Iterable[str]) -> list[_Slot]:
        names = list(free) if isinstance(free, Iterable) and not isinstance(free, str) else [free]
        if not all(isinstance(name, str) and name for name in names):
            raise InputError(f"free must be a name or a list of names, not {free!r}.")
        return [slot for name in names for slot in self._find(str(name))]

    def _find(self, name: str) -> list[_Slot]:
        wanted = trees.dotted(name)
        slots, holder = [], None
        for i, leaf in enumerate(self._leaves):
            path = trees.dotted(leaf.path)
            if isinstance(leaf.value, NamedParameters):
                prefix = leaf.path + "." if leaf.path else ""
                if name.startswith(prefix):
                    return [self._slot(i, key=name.removeprefix(prefix))]
                if trees.is_within(path, wanted):
                    _refuse_unnamed(leaf)
            elif trees.is_within(path, wanted):
                if path == wanted and _is_number(leaf.value):
                    return [self._slot(i)]
                if path == wanted and isinstance(leaf.value, str):
                    raise InputError(f"{name!r} starts as the text {leaf.value!r}: write a number.")
                if leaf.is_parameter:
                    slots.append(self._slot(i))
            elif trees.is_within(wanted, path) and _is_number(leaf.value):
                holder = i if np.ndim(leaf.value) or np.iscomplexobj(leaf.value) else holder
        if not slots and holder is not None:
            return [self._slot(holder, part=name)]
        if not slots:
            known = [leaf.path for leaf in self._leaves if _is_number(leaf.value)]
            known += [f"{x.path}.{name}" for x in self._leaves if isinstance(x.value, NamedParameters)]
            raise trees.unknown_name("free", name, known)
        return slots

    def _slot(self, index: int, key: str | None = None, part: str | None = None) -> _Slot:
        leaf = self._leaves[index]
        value = _as_array(leaf.value if key is None else leaf.value[key])
        path = leaf.path if key is None else trees.join(leaf.path, key)
        require_memory(f"Naming {value.size} parameters", _BYTES_PER_NAME * value.size, "free fewer of them")
        names = trees.element_names(path, value.shape, np.iscomplexobj(value))
        entries = range(len(names)) if part is None else trees.select("free", part, names)
        return _Slot(index, key, value, np.array(entries, dtype=int), [names[i] for i in entries])


def index_of(name: str, names: tuple[str, ...]) -> int:
    """The position of one free number."""
    if len(found := trees.select("name (of a free parameter)", name, names)) > 1:
        raise InputError(f"{name!r} stands for {len(found)} numbers: name one, such as {names[found[0]]!r}.")
    return found[0]


def _refuse_unnamed(leaf: _Leaf) -> None:
    if isinstance(leaf.value, NamedParameters):
        kind = type(leaf.value).__name__
        where = f", each written '{leaf.path}.NAME'" if leaf.path else ""
        raise InputError(f"free must list the parameters of the {kind} to vary{where}.")


def _is_number(value: Any) -> bool:
    if eqx.is_array(value):
        return jnp.issubdtype(value.dtype, jnp.number)
    return isinstance(value, int | float | complex) and not isinstance(value, bool)


def _is_argument(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return _is_number(value) and value.size > _LARGEST_CONSTANT
    return isinstance(value, jax.Array)


def _as_array(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=complex if np.iscomplexobj(value) else float)


def _leaves_of(node: Any, path: str = "", rule: Callable[[Any], bool] = _is_number) -> list[_Leaf]:
    split = None if isinstance(node, NamedParameters) else trees.branches(node)
    if split is None:
        return [_Leaf(path or ("x" if _is_number(node) else ""), node, rule(node))]
    if isinstance(node, eqx.Module) and rule is _is_number:
        # Beside arrays, a module's Python numbers are options. Without any, its floats are what it has.
        has_arrays = any(map(eqx.is_inexact_array, jax.tree.leaves(node)))
        rule = eqx.is_inexact_array if has_arrays else trees.is_inexact
    path = path or ("x" if type(node) in (list, tuple) else "")
    below = (_leaves_of(child, trees.join(path, key), rule) for key, child in split[0].items())
    return [leaf for leaves in below for leaf in leaves]


def _with_leaves(tree: Any, values: Iterable[Any]) -> Any:
    remaining = iter(values)

    def rebuild(node: Any) -> Any:
        split = None if isinstance(node, NamedParameters) else trees.branches(node)
        return next(remaining) if split is None else split[1]([rebuild(c) for c in split[0].values()])

    return rebuild(tree)


class Bounds:
    """Lower and upper limits for each entry of the parameter vector. Overlapping limits all apply."""

    def __init__(self, parameters: Parameters, bounds: Mapping[str, Any] | None) -> None:
        names, x = parameters.names, parameters.initial
        self.lower, self.upper = np.full(x.size, -np.inf), np.full(x.size, np.inf)
        if not isinstance(bounds, Mapping | None):
            raise InputError(f"bounds must be a dict like {{name: (lower, upper)}}, not {bounds!r}.")
        for name, pair in (bounds or {}).items():
            entries = trees.select("bounds (on free parameters)", name, names)
            lower, upper = _limits(name, pair, len(entries))
            self.lower[entries] = np.maximum(self.lower[entries], lower)
            self.upper[entries] = np.minimum(self.upper[entries], upper)
        for i in np.flatnonzero((x < self.lower) | (x > self.upper)):
            raise InputError(
                f"{names[i]!r} starts at {x[i]}, outside its bounds ({self.lower[i]}, {self.upper[i]})."
            )
        # A point this near a bound counts as on it, for models such as sqrt(x) that are singular there.
        floor = _EPS**2 * np.where(x == 0, 1.0, np.abs(x))
        self._inner_lower = self.lower + np.maximum(4 * _EPS * _finite_size(self.lower), floor)
        self._inner_upper = self.upper - np.maximum(4 * _EPS * _finite_size(self.upper), floor)

    def clip(self, x: Vector) -> Vector:
        """The nearest point of the box."""
        return np.clip(x, self.lower, self.upper)

    def just_inside(self, x: Vector) -> Vector:
        """`x` moved off the bounds by a rounding error."""
        return self.clip(np.clip(x, self._inner_lower, self._inner_upper))

    def blocks(self, x: Vector, direction: Vector) -> Bool[np.ndarray, " n"]:
        """Which entries are on a bound that `direction` would cross."""
        return ((x <= self._inner_lower) & (direction < 0)) | ((x >= self._inner_upper) & (direction > 0))

    def touched(self, x: Vector) -> Bool[np.ndarray, " n"]:
        """Which entries are on a bound."""
        return (x <= self._inner_lower) | (x >= self._inner_upper)

    def room(self, x: Vector, direction: Vector) -> float:
        """The multiple of `direction` that reaches the first bound."""
        moving = direction != 0
        gap = np.where(direction > 0, self.upper, self.lower) - x
        return float(np.min(gap[moving] / direction[moving], initial=np.inf))


def _finite_size(limit: Vector) -> Vector:
    return np.where(np.isfinite(limit), np.abs(limit), 0.0)


def _limits(name: str, pair: Any, count: int) -> tuple[Vector, Vector]:
    try:
        lower, upper = pair
        lower = np.broadcast_to(np.asarray(-np.inf if lower is None else lower, float).ravel(), count)
        upper = np.broadcast_to(np.asarray(np.inf if upper is None else upper, float).ravel(), count)
    except (TypeError, ValueError):
        raise InputError(
            f"bounds[{name!r}] must be (lower, upper), each None, a number or {count} of them, not {pair!r}."
        ) from None
    if not np.all(lower < upper):
        raise InputError(
            f"bounds[{name!r}] needs lower < upper, not {pair!r}. To fix a parameter, leave it out of free."
        )
    return lower, upper
