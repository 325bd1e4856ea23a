"""A user's integrand, limits, breakpoints and maps: checked, and traced into one program."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core import InputError, as_constant, is_traced
from ..core.user_functions import call_traced
from .fallback import staged_or_whole
from .maps import AbstractMap, Linear
from .stages import Stages

Direction = list[Any]
"""A change of each of a problem's constants, or None for one that stays."""


class Bounds(NamedTuple):
    """One level at given outer variables."""

    lower: Float[Array, ""]
    upper: Float[Array, ""]
    breakpoints: Float[Array, " breaks"]
    map: AbstractMap


class Level(NamedTuple):
    """What is known about a level before any number is computed."""

    panels: int
    map: AbstractMap | None  # with None for its numbers; None if the solver is to choose
    curved: bool  # whether a limit is a function
    can_be_empty: bool
    can_be_infinite: bool
    is_infinite: bool


class Problem(eqx.Module):
    """Output k of the stages is the `Bounds` of level k, and the last is the integrand."""

    constants: list[Any]
    stages: Stages = eqx.field(static=True)
    levels: tuple[Level, ...] = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)

    def __init__(
        self, f: Callable[..., Any], limits: Any, breakpoints: Any, maps: Any, dtype: np.dtype, finite: bool
    ) -> None:
        limits = _pairs(limits)
        depth, levels = len(limits), []
        breakpoints, maps = _each_level("breakpoints", breakpoints, depth), _each_level("maps", maps, depth)
        if not callable(f):
            raise InputError(f"The integrand must be a function, not {f!r}.")

        def program(*x: Array) -> list[Any]:
            described = [_level(k, limits[k], breakpoints[k], maps[k], x[:k], dtype) for k in range(depth)]
            levels[:] = [level for _, level in described]
            return [*(bounds for bounds, _ in described), _integrand(f, x, dtype)]

        self.stages, self.constants = staged_or_whole(program, depth, dtype)
        for k, (level, slots) in enumerate(zip(levels, self.stages.outputs, strict=False)):
            possible = level.can_be_infinite and not self.stages.unbounded.isdisjoint(slots[:2])
            levels[k] = level._replace(can_be_infinite=level.is_infinite or (possible and not finite))
        self.levels, self.dtype = tuple(levels), dtype

    def with_constants(self, constants: list[Any]) -> "Problem":
        return jax.tree.structure(self).unflatten(constants)

    def along(self, direction: Direction, function: Callable[["Problem"], Any]) -> tuple[Any, Any]:
        """A function of the problem, and its derivative in a direction."""

        def of_moving(moving: list[Any]) -> Any:
            return function(self.with_constants(eqx.combine(moving, self.constants)))

        moving = [None if d is None else c for c, d in zip(self.constants, direction, strict=True)]
        return jax.jvp(of_moving, (moving,), (direction,))


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str) or getattr(value, "ndim", 0) > 0


def _unpacked(value: Any) -> list[Any]:
    """The entries of a list or an array. Those of a constant array stay known under `jit`."""
    return list(np.asarray(value) if hasattr(value, "ndim") and not is_traced(value) else value)


def _pairs(limits: Any) -> list[list[Any]]:
    if not _is_list(limits) or not len(limits):
        raise InputError(f"limits must be a list with one (lower, upper) for each level, not {limits!r}.")
    for k, pair in enumerate(pairs := _unpacked(limits)):
        if not _is_list(pair) or len(pair) != 2:
            raise InputError(
                f"limits[{k}] must be (lower, upper), not {pair!r}: one level is [(lower, upper)]."
            )
    return list(map(_unpacked, pairs))


def _each_level(name: str, entries: Any, depth: int) -> list[Any]:
    if entries is None:
        return [None] * depth
    if not _is_list(entries) or len(entries) != depth:
        raise InputError(f"{name} must be a list with one entry for each of {depth} levels, not {entries!r}.")
    return _unpacked(entries)


def _evaluated(name: str, entry: Any, outer: tuple[Array, ...], single: bool = True) -> Array:
    takes = f"{len(outer)} arguments, all the outer variables"
    value = call_traced(name, entry, *outer, takes=takes) if callable(entry) else entry
    if value is None:
        raise InputError(f"{name} must be a number, not None.")
    value = jnp.asarray(value) if is_traced(value) else value
    number = value if is_traced(value) and not jnp.iscomplexobj(value) else as_constant(name, value)
    if single and number.ndim:
        raise InputError(f"{name} must be one number, not an array of shape {number.shape}: use jax.vmap.")
    if not is_traced(number):
        number = np.asarray(number)
        if np.isnan(number).any():
            raise InputError(f"{name} is NaN.")
    return number  # pyright: ignore[reportReturnType]


def _level(
    k: int, pair: list[Any], breakpoints: Any, map_: Any, outer: tuple[Array, ...], dtype: np.dtype
) -> tuple[Bounds, Level]:
    if not (map_ is None or isinstance(map_, AbstractMap)):
        raise InputError(f"maps[{k}] must be None or a map such as quadrature.SquareRoot(), not {map_!r}.")
    if not (breakpoints is None or callable(breakpoints) or _is_list(breakpoints)):
        raise InputError(f"breakpoints[{k}] must be a list, which may be empty, not {breakpoints!r}.")
    ends = [_evaluated(f"limits[{k}][{i}]", end, outer) for i, end in enumerate(pair)]
    known = [float(end) for end in ends if not is_traced(end)]

    def is_entry(node: Any) -> bool:
        return node is not map_ and (callable(node) or _is_list(node) or node is None)

    chosen = Linear()
    if map_ is not None:
        chosen = jax.tree.map(lambda e: _evaluated(f"A field of maps[{k}]", e, outer), map_, is_leaf=is_entry)
    for field, value in chosen.positive().items():
        if not is_traced(value) and not 0 < value < np.inf:
            raise InputError(f"The {field} of maps[{k}] must be positive and finite, not {value}.")

    entries = [] if breakpoints is None else breakpoints
    entries = entries if isinstance(entries, Sequence) and any(map(callable, entries)) else [entries]
    breaks = [_evaluated(f"breakpoints[{k}]", entry, outer, single=False) for entry in entries]
    breaks = [jnp.ravel(jnp.asarray(b, dtype)) for b in (*breaks, *chosen.breakpoints())]
    if sorted(known) == [-np.inf, np.inf] and not any(b.size for b in breaks):
        breaks = [jnp.zeros(1, dtype)]
    bounds = Bounds(*ends, jnp.concatenate(breaks), chosen)  # pyright: ignore[reportCallIssue]
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), bounds), Level(
        panels=bounds.breakpoints.size + 1,
        map=None if map_ is None else jax.tree.map(lambda _: None, chosen),
        curved=k > 0 and any(map(callable, pair)),
        can_be_empty=len(set(known)) < 2,
        can_be_infinite=len(known) < 2,
        is_infinite=bool(np.isinf(known).any()),
    )


def _integrand(f: Callable[..., Any], x: tuple[Array, ...], dtype: np.dtype) -> Any:
    values = call_traced("The integrand", f, *x, takes=f"{len(x)} arguments, one for each level")
    leaves = jax.tree.leaves(values)
    if not leaves or not all(map(eqx.is_array_like, leaves)):
        raise InputError(f"The integrand must return a number or an array, not {values!r}.")
    if isinstance(values, eqx.Module) and hasattr(values, "status"):
        raise InputError(
            "The integrand returns the whole result of a solver: return one number, like .value."
        )
    complex_dtype = np.result_type(dtype, np.complex64)
    return jax.tree.map(lambda v: jnp.asarray(v, complex_dtype if jnp.iscomplexobj(v) else dtype), values)
