"""Checks and conversions of arguments, made in Python before anything is compiled."""

import functools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .errors import InputError
from .tracing.internals import Tracer, eval_context, get_opaque_trace_state

with eval_context():
    _UNTRANSFORMED = get_opaque_trace_state()


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is under `jit`, `vmap` or differentiation."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def is_transformed() -> bool:
    """Whether the caller runs under any transformation, even one that traces none of its values."""
    return get_opaque_trace_state() != _UNTRANSFORMED


def is_staging() -> bool:
    """Whether `jit` or a loop is tracing the caller, so that even operations on constants give tracers."""
    return is_transformed() and isinstance(jax.device_put(np.zeros(0)), Tracer)


def known(value: Any) -> np.ndarray | None:
    """The value, or None if it is traced."""
    return None if is_traced(value) else np.asarray(value)


def cached_unless_traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep the latest results of a function of small arrays and hashable settings, also under `jit`."""

    @functools.lru_cache(maxsize=8)
    def once(*keys: tuple[tuple[int, ...] | None, Any]) -> Any:
        with eval_context():
            return function(*(value if shape is None else np.reshape(value, shape) for shape, value in keys))

    def key(value: Any) -> tuple[tuple[int, ...] | None, Any]:
        is_array = isinstance(value, jax.Array | np.ndarray)
        return (value.shape, tuple(np.asarray(value).ravel().tolist())) if is_array else (None, value)

    return lambda *arguments: function(*arguments) if is_traced(arguments) else once(*map(key, arguments))


def _plain_reals(value: Any) -> np.ndarray | None:
    """Real numbers of Python or NumPy in float64. None for anything else, and under `jit`."""
    kinds = set(map(type, jax.tree.leaves(value)))
    if (
        not all(kind is np.ndarray or issubclass(kind, int | float | np.generic) for kind in kinds)
        or is_staging()
    ):
        return None
    array = np.asarray(value)
    return array.astype(float, copy=False) if array.dtype.kind in "fiub" else None


def as_float(name: str, value: Any) -> Float[Array, "..."]:
    """`value` as a float64 array, so that it is a leaf that can be fitted and batched."""
    try:
        if (plain := _plain_reals(value)) is not None:  # JAX would compile to convert them
            return jnp.asarray(plain, dtype=jnp.float64) if plain.ndim else jax.device_put(plain.copy())
        array = jnp.asarray(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be a number or an array of numbers, not {value!r}.") from error
    if jnp.iscomplexobj(array):
        raise InputError(f"{name} must be real, not complex.")
    return jnp.asarray(array, dtype=jnp.float64)


def as_constant(name: str, value: Any) -> Float[Array, "..."]:
    """`as_float`, except that a constant does not become a tracer under `jit`."""
    with jax.ensure_compile_time_eval():
        return as_float(name, value)


def as_key(key: Any) -> Array:
    """One random key, from a key of either style or from an integer."""
    try:
        if np.ndim(key) == 0 and not jnp.issubdtype(jnp.asarray(key).dtype, jax.dtypes.prng_key):
            return jax.random.key(key)
        return jax.random.wrap_key_data(jax.random.key_data(key).reshape(2)) if np.ndim(key) else key
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"key must be one jax.random.key or an integer, not {key!r}.") from error


def numpy_generator(key: Any) -> np.random.Generator:
    """NumPy's generator, seeded with the integer that the bits of the key spell."""
    words = np.asarray(jax.random.key_data(as_key(key)), ">u4")
    return np.random.default_rng(int.from_bytes(words.tobytes()))


def common_shape(arrays: Mapping[str, Array], advice: str = "") -> tuple[int, ...]:
    """The shape to which named arrays broadcast. `advice` ends the message if there is none."""
    try:
        return np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items() if array.ndim)
        raise InputError(f"These shapes must broadcast, but do not: {shapes}. {advice}".rstrip()) from None


def require_single(name: str, tree: Any) -> None:
    """Refuse a value, or any leaf of a tree, that is an array and not one number."""
    for leaf in jax.tree.leaves(tree):
        if np.ndim(leaf):
            raise InputError(
                f"{name} must be one number, not an array of shape {np.shape(leaf)}: batch with jax.vmap."
            )


def require_between(name: str, value: Any, lower: float, upper: float) -> float:
    """A solver's setting as a float. Refuses one that is traced, or not strictly between the limits."""
    number = not is_traced(value) and isinstance(value, int | float | np.integer | np.floating)
    if not (number and lower < value < upper):
        raise InputError(f"{name} must be a Python number between {lower:g} and {upper:g}, not {value!r}.")
    return float(value)


def require_count(name: str, value: Any, minimum: int = 0, maximum: int = 2**31 - 1) -> int:
    """A whole number that fixes a shape or a number of steps, and so cannot be traced."""
    if is_traced(value):
        raise InputError(f"{name} fixes the number of steps and cannot be traced: pass a Python int.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        count = operator.index(value)  # pyright: ignore[reportArgumentType]
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None
    if not minimum <= count <= maximum:
        raise InputError(f"{name} must be between {minimum} and {maximum}, not {count}.")
    return count


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse an option that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_switch(name: str, value: Any) -> bool:
    """Refuse an option that is not True or False."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def require_dtype(dtype: Any) -> None:
    """Refuse a precision other than float64 and float32, given by name or as a type."""
    require_choice("dtype", getattr(dtype, "__name__", str(dtype)), ("float64", "float32", "float"))


def bounded(
    name: str, value: Any, above: float = 0.0, up_to: float = np.inf, *, or_equal: bool = False
) -> Float[Array, "..."]:
    """A finite parameter as an array leaf, checked if its value is known. Solvers flag the traced ones."""
    array = as_float(name, value)
    if is_traced(array):
        return array
    values = np.asarray(array)
    good = np.isfinite(values) & (values >= above if or_equal else values > above) & (values <= up_to)
    if not good.all():
        limits = f"{'at least' if or_equal else 'above'} {above:g}"
        limits += f" and at most {up_to:g}" if up_to < np.inf else " and finite"
        raise InputError(f"{name} must be {limits}, not {values[~good][0]:g}.")
    return array


def positive(name: str, value: Any, *, or_zero: bool = False, up_to: float = np.inf) -> Float[Array, "..."]:
    """`bounded`, for which a constant stays known under `jit`. `all_positive` checks a traced one."""
    with jax.ensure_compile_time_eval():
        return bounded(name, value, up_to=up_to, or_equal=or_zero)


def all_positive(*values: Any) -> Any:
    """Whether every one of some parameters is positive and finite, in JAX or in NumPy."""
    return functools.reduce(operator.and_, ((v > 0) & (v < np.inf) for v in values), np.True_)


def fixed_number(name: str, value: Any, *, or_zero: bool = False) -> float:
    """A positive number that sets a shape or a step count, and so cannot be traced."""
    if is_traced(value):
        raise InputError(f"{name} fixes the grid or the number of steps and cannot be traced: pass a float.")
    array = positive(name, value, or_zero=or_zero)
    if array.ndim:
        raise InputError(f"{name} must be one number, not an array of shape {array.shape}.")
    return float(array)
