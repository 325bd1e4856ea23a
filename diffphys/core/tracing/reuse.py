"""Compiled programs that are shared between calls, even if each call makes its functions anew.

A function is traced every time, with all its derivatives already taken, and its program is looked up by that
trace. So whatever it reads from globals, closures and derivative rules is part of the key, or else is one of
the arrays that it closes over, which the program takes as arguments.
"""

import enum
import functools
import hashlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from . import jaxprs
from .internals import BUILT_IN_PRIMITIVES, register_backend_cache

MOST_PROGRAMS = 64

_PLAIN = (type(None), int, str, bytes, enum.Enum, np.dtype, type)
_KEYS: WeakKeyDictionary[Any, "_Key"] = WeakKeyDictionary()  # by inner trace


class Program(NamedTuple):
    """A compiled function, with the arrays that it closes over in this call."""

    executable: jax.stages.Compiled
    memory: int  # bytes for its intermediate arrays and its result, or zero if XLA does not say
    constants: list[Any]
    output: Any  # the structure of the result

    def __call__(self, *arguments: Any) -> Any:
        return self.output.unflatten(self.executable(*self.constants, *jax.tree.leaves(arguments)))


def compiled(function: Callable[..., Any], *arguments: Any) -> Program:
    """`function` for arguments of these types and devices. It compiles only if its trace is new."""
    trace, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    constants = _constants(trace)
    inputs = [*constants, *jax.tree.leaves(arguments)]
    key = _Key(trace, outermost=True), _types(inputs), _options()
    if not (kept := _kept(key)):
        executable = jax.jit(lambda *inputs: jaxprs.walk(trace, inputs)).lower(*inputs).compile()
        use = executable.memory_analysis()
        kept = _kept(key)  # looked up again, since a compilation may empty the caches
        kept[:] = executable, 0 if use is None else use.temp_size_in_bytes + use.output_size_in_bytes
    return Program(kept[0], kept[1], constants, jax.tree.structure(shapes))


def compiled_transform(
    transform: Callable[..., Any], trace: Any, *arguments: Any, **settings: Any
) -> Program:
    """`compiled` for `transform(function, *arguments, **settings)`, of the function that has this trace.

    The transform, such as a derivative, may depend on nothing else. If JAX's own rules are all that it can
    meet, it is not even traced again.
    """

    def whole(constants: list[Any], *arguments: Any) -> Any:
        def function(*arguments: Any) -> list[Any]:
            return jaxprs.walk(trace, [*constants, *jax.tree.leaves(arguments)])

        return transform(function, *arguments, **settings)

    constants, form = _constants(trace), _Key(trace, outermost=True)
    key = transform, *settings.items(), form, _types(jax.tree.leaves((constants, arguments))), _options()
    if form.has_own_rules:
        program = compiled(whole, constants, *arguments)
    elif kept := _kept(key):
        (program,) = kept
    else:
        program = compiled(whole, constants, *arguments)
        _kept(key)[:] = [program]
    return program._replace(constants=[*program.constants, *constants])


def shared_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` for a function that is made anew in each call, and is called with concrete arrays only."""
    programs: dict[Hashable, Program] = {}

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        if (program := programs.get(key := (structure, _types(leaves)))) is None:
            program = programs[key] = compiled(function, *arguments)
        return program(*arguments)

    return call


def inlined(jitted: Any, *arguments: Any) -> list[Any]:
    """The leaves of `jitted(*arguments)`, from the trace that JAX keeps, as operations of the caller.

    The arrays that it closes over are then the caller's, so that new values need no new program.
    """
    return jaxprs.walk(jitted.trace(*arguments).jaxpr, jax.tree.leaves(arguments))


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _kept(_key: Hashable) -> list[Any]:
    """The place for what has been compiled."""
    return []


register_backend_cache(_kept, "diffphys programs")  # so that `jax.clear_caches` frees them


def _constants(trace: Any) -> list[Any]:
    """Those of NumPy are copied, since JAX may share the memory of an array that the user changes."""
    return [jax.device_put(x.copy()) if isinstance(x, np.ndarray) else x for x in jaxprs.constants(trace)]


def _options() -> Hashable:
    options = jax.config.values
    return repr([options[name] for name in _with_effect(tuple(options))]), jax.sharding.get_mesh()


@functools.lru_cache(maxsize=1)
def _with_effect(options: tuple[str, ...]) -> list[str]:
    return [name for name in options if "cache" not in name and "_log" not in name]


def _types(arrays: list[Any]) -> Hashable:
    return tuple((jax.typeof(x), x.sharding if getattr(x, "committed", False) else None) for x in arrays)


class _Key:
    """All that decides the program of a trace. Its own constants count only if it is not `outermost`.

    Unlike `jaxprs.signature`, it compares arrays by value, and stays valid after the trace is gone.

    Attributes:
        has_own_rules: Whether a derivative or a batch of the trace would run code from outside JAX.
    """

    def __init__(self, trace: Any, outermost: bool = False) -> None:
        self._mutable: dict[int, tuple[np.ndarray, Hashable]] = {}  # the NumPy arrays at any depth, by id
        self.has_own_rules = False
        steps: list[Hashable] = []

        def step(equation: jaxprs.Equation, operands: list[Hashable]) -> list[Hashable]:
            steps.append((self._operation(equation), *operands))
            return [(len(steps), i) for i in range(len(equation.outvars))]

        inputs = jaxprs.inputs(trace)
        arguments = range(0 if outermost else len(jaxprs.constants(trace)), len(inputs))
        outputs = jaxprs.walk(trace, arguments, step, self._array, lambda x: (x.aval, self._array(x.val)))
        self._parts = tuple(x.aval for x in inputs), tuple(steps), tuple(outputs)
        self._hash = hash(self._parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._parts == other._parts

    def _inner(self, trace: Any) -> "_Key":
        """JAX keeps the traces of jitted solvers, which are large. Only their arrays are looked at again."""
        key = _KEYS.get(trace)
        if key is None or any(_contents(array) != before for array, before in key._mutable.values()):
            key = _KEYS[trace] = _Key(trace)
        self._mutable |= key._mutable
        self.has_own_rules |= key.has_own_rules
        return key

    def _array(self, value: Any) -> Hashable:
        contents = _contents(value)
        if isinstance(value, np.ndarray):
            self._mutable[id(value)] = value, contents
        return contents

    def _operation(self, equation: jaxprs.Equation) -> Hashable:
        name, parameters = equation.primitive.name, equation.params
        self.has_own_rules |= name.startswith("custom_") or equation.primitive not in BUILT_IN_PRIMITIVES
        # Rules for derivatives and batches play no part in a trace that is only compiled.
        if name == "custom_vmap_call":
            parameters = parameters["call"]
        elif name != "jit" and (called := jaxprs.called(equation)) is not None:
            parameters = called
        elif name == "jit":
            parameters = parameters | {"name": None}
        results = tuple(x.aval for x in equation.outvars)
        return equation.primitive, equation.ctx, self._parameter(parameters, equation), results

    def _parameter(self, value: Any, equation: jaxprs.Equation) -> Hashable:
        if isinstance(value, _PLAIN):
            return type(value), value
        if isinstance(value, tuple | list | dict):
            items = value.items() if isinstance(value, dict) else value
            return type(value), *[self._parameter(item, equation) for item in items]
        if isinstance(value, float | complex | np.generic | np.ndarray | jax.Array):
            return type(value), self._array(value)
        if jaxprs.is_trace(value):
            return self._inner(value)
        library = str(getattr(value, "__module__", "")).partition(".")[0]
        if isinstance(value, frozenset) or (library in ("jax", "jaxlib") and _has_hash(value)):
            # A callback runs when the program does, so the same function is up to date whatever it reads.
            return type(value), value, id(getattr(value, "callback_func", None))
        # Anything else may be read while compiling, and may have changed. Only this very operation is the
        # same, as it is when JAX has kept the trace of a jitted function.
        return equation


def _has_hash(value: Any) -> bool:
    """A class may define a hash that fails for some of its objects, as JAX 0.11's batched roots do."""
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _contents(value: Any) -> Hashable:
    """By its bytes, since 0.0 equals -0.0, NaN equals nothing, and NumPy's arrays change in place."""
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.dtype, _contents(jax.random.key_data(value))
    if isinstance(value, jax.Ref) or not getattr(value, "is_fully_addressable", True):
        return object()
    array = np.asarray(value)
    contents = array.tobytes()
    return array.dtype, array.shape, contents if len(contents) <= 32 else hashlib.sha256(contents).digest()
