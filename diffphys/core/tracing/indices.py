"""Bounds checks for the indices in a user's model. JAX reads the nearest entry, or drops a write, unasked.

Only indexing that the user wrote is checked. Constant indices are settled in NumPy, so most models cost
nothing. For the others the trace is run again with a record of the indices, and the compiler removes all that
these do not depend on. A read whose value is never used, as behind `jnp.where`, is no error.
"""

import linecache
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..errors import InputError
from . import jaxprs
from .records import Recorder, bodies
from .reuse import shared_jit

# The functions of JAX behind x[i] and x.at[i]. Others, such as jnp.take, define what an index may be.
_SYNTAX = {"op", "__getitem__", "get", "set", "add", "subtract", "multiply", "divide", "power", "min", "max"}
_MODES = {"clip", "drop", "fill"}  # a function that names one has chosen what happens out of bounds
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "lt": lambda a, b, **_: a < b,
    "add": lambda a, b, **_: a + b,
    "select_n": lambda which, *cases, **_: np.choose(which.astype(int), cases),
    "convert_element_type": lambda a, new_dtype, **_: a.astype(new_dtype),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "broadcast_in_dim": lambda a, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(a, [d for d in range(len(shape)) if d not in broadcast_dimensions]), shape
    ),
}

Record = Int[Array, "lines 2"]
"""For each line of source, an index that was out of bounds and the length of its axis, or zeros."""


class IndexCheck:
    """Called with the arguments of a traced function, raises `InputError` if it indexes out of bounds.

    Args:
        name: What the user knows the function as.
        jaxpr: Its trace, which has one output.
    """

    def __init__(self, name: str, jaxpr: Any) -> None:
        self._name, self._jaxpr = name, jaxpr
        self._lines: dict[tuple[str, int], int] = {}
        self._line_of: dict[int, int] = {}  # by the id of an equation that indexes
        self._needs_check: dict[int, bool] = {}  # by the id of a jaxpr
        self._survey(jaxpr)
        self._record = shared_jit(lambda *arguments: self._run(arguments, None)[1])
        self._spoiled = shared_jit(lambda spoil, *arguments: self._run(arguments, spoil)[0])

    def __call__(self, *arguments: Any) -> None:
        if not self._lines:
            return
        record = np.asarray(self._record(*arguments))
        for (file, line), number in self._lines.items():
            index, length = record[number]
            if index and self._matters(number, arguments):
                raise InputError(
                    f"{self._name} uses index {index - length * (index < 0)} of an axis with {length} "
                    "entries. Give start an entry for each parameter, or correct the index; where it is "
                    "meant to stop at the end, write jnp.clip.\n"
                    f"  {file}, line {line}: {linecache.getline(file, line).strip()}"
                )

    def _matters(self, line: int, arguments: Sequence[Any]) -> bool:
        """Whether the output depends on the missing entries. A comparison hides NaN, but not also ±∞."""
        plain = self._spoiled((-1, 0.0), *arguments)
        spoiled = (self._spoiled((line, value), *arguments) for value in (np.nan, np.inf, -np.inf))
        return not all(np.array_equal(plain, other, equal_nan=True) for other in spoiled)

    def _survey(self, closed: Any) -> bool:
        """Note the user's indexing that is not plainly within bounds. Returns whether there is any."""
        if id(closed) in self._needs_check:
            return self._needs_check[id(closed)]
        found = False

        def step(equation: jaxprs.Equation, values: list[Any]) -> list[Any]:
            nonlocal found
            name = equation.primitive.name
            if name in _IN_NUMPY and all(value is not None for value in values):
                return [_if_discrete(np.asarray(_IN_NUMPY[name](*values, **equation.params)))]
            if name.startswith(("gather", "scatter", "dynamic_")) and (line := _user_line(equation)):
                indices, last, _ = _indices(equation, values, np)
                if indices is None or np.any((indices < 0) | (indices > last)):
                    self._line_of[id(equation)] = self._lines.setdefault(line, len(self._lines))
                    found = True
            else:
                found |= any(list(map(self._survey, bodies(equation))))
            return [None] * len(equation.outvars)

        unknown = [None] * (len(jaxprs.inputs(closed)) - len(jaxprs.constants(closed)))
        jaxprs.walk(closed, unknown, step, _if_discrete, lambda atom: _if_discrete(atom.val))
        self._needs_check[id(closed)] = found
        return found

    def _run(self, arguments: Sequence[Any], spoil: Any) -> tuple[Array, Record]:
        """Evaluate the trace. `spoil` is None, or a line and what to put for its entries out of bounds."""

        def needs_check(equation: jaxprs.Equation) -> bool:
            return any(self._needs_check.get(id(body)) for body in bodies(equation))

        def evaluate(equation: jaxprs.Equation, values: list[Any], record: Record) -> tuple[list, Record]:
            outputs = jaxprs.evaluate(equation, values)
            if (line := self._line_of.get(id(equation))) is not None:
                outputs[0], record = _checked(equation, line, values, outputs[0], record, spoil)
            return outputs, record

        blank = jnp.zeros((len(self._lines), 2), int)
        (output,), record = Recorder(needs_check, evaluate).run(
            self._jaxpr, jax.tree.leaves(arguments), blank
        )
        return output, record


def _if_discrete(value: Any) -> np.ndarray | None:
    return np.asarray(value) if getattr(jax.typeof(value).dtype, "kind", "") in ("b", "i", "u") else None


def _user_line(step: Any) -> tuple[str, int] | None:
    """The file and line of an equation, if it is indexing that was written outside JAX and this library."""
    called = ""
    for code, line in jaxprs.call_stack(step):
        if not code.co_filename.startswith(jaxprs.JAX_FOLDER):
            is_indexing = called in _SYNTAX or called.startswith("dynamic_")
            is_chosen = any(isinstance(word, str) and word in _MODES for word in code.co_consts)
            if not is_indexing or is_chosen or code.co_filename.startswith(jaxprs.OWN_FOLDER):
                return None
            return code.co_filename, line
        called = code.co_name
    return None


def _indices(step: Any, values: Sequence[Any], xp: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """The indices if they are known, the last that is valid, and the lengths of their axes."""
    name, shape = step.primitive.name, np.array(step.invars[0].aval.shape, int)
    if name.startswith("dynamic_"):
        is_read = name == "dynamic_slice"
        starts = values[1 if is_read else 2 :]
        window = step.params["slice_sizes"] if is_read else step.invars[1].aval.shape
        return None if any(start is None for start in starts) else xp.array(starts), shape - window, shape
    numbers = step.params["dimension_numbers"]
    if name == "gather":
        axes, window = list(numbers.start_index_map), np.array(step.params["slice_sizes"], int)
    else:
        axes, window = list(numbers.scatter_dims_to_operand_dims), np.ones_like(shape)
        kept = np.setdiff1d(
            range(len(shape)), [*numbers.inserted_window_dims, *numbers.operand_batching_dims]
        )
        window[kept.astype(int)] = [step.invars[2].aval.shape[d] for d in numbers.update_window_dims]
    return values[1], (shape - window)[axes], shape[axes]


def _checked(
    step: Any, line: int, values: Sequence[Any], output: Array, record: Record, spoil: Any
) -> tuple[Array, Record]:
    """Record an index out of bounds, and spoil what it has read or written."""
    indices, last, lengths = _indices(step, values, jnp)
    indices = jnp.asarray(indices, int)
    if not indices.size:
        return output, record
    outside = (indices < 0) | (indices > last)
    farthest = jnp.where(indices < 0, indices, indices + lengths - 1 - last)  # of a window
    entry = jnp.stack(jnp.broadcast_arrays(farthest, lengths)).reshape(2, -1)[:, outside.argmax()]
    record = record.at[line].set(jnp.where(outside.any() & (record[line, 0] == 0), entry, record[line]))
    if spoil is None:
        return output, record
    if step.primitive.name == "gather":
        outside = jnp.expand_dims(outside.any(-1), step.params["dimension_numbers"].offset_dims)
    else:
        outside = outside.any()
    other = ~output if output.dtype.kind in "biu" else jnp.full_like(output, spoil[1])
    return jnp.where(outside & (spoil[0] == line), other, output), record
