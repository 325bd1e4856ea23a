"""Traced functions (jaxprs): one walk over their operations, to replay, analyse or compare them.

JAX promises no stable form for these. A `trace` below is a jaxpr with or without the values of its constants.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import jax
import numpy as np
from jax.extend.source_info_util import user_context

Equation = Any
"""One operation of a trace, with a `primitive` and its `params`."""

JAX_FOLDER, OWN_FOLDER = (
    str(Path(file).parent / "_")[:-1] for file in (jax.__file__, Path(__file__).parents[1])
)
_CUSTOM_RULES = ("custom_jvp_call", "custom_vjp_call")
_CALLS = ("jit", "closed_call", "remat2", "checkpoint", *_CUSTOM_RULES)


def is_trace(value: Any) -> bool:
    return hasattr(value, "eqns")


def constants(trace: Any) -> Sequence[Any]:
    """The arrays that the function closes over. They are its first inputs."""
    return getattr(trace, "consts", ())


def inputs(trace: Any) -> list[Any]:
    """The variables for its constants and then for its arguments."""
    jaxpr = getattr(trace, "jaxpr", trace)
    return [*jaxpr.constvars, *jaxpr.invars]


def name(equation: Equation) -> str:
    """That of the primitive, or of the class that stands behind a high-level one, such as `SearchSorted`."""
    return type(equation.params["_prim"]).__name__ if "_prim" in equation.params else equation.primitive.name


def operand_dtype(equation: Equation) -> Any:
    """The type of an operation's first operand."""
    return equation.invars[0].aval.dtype


def evaluate(equation: Equation, operands: Sequence[Any]) -> list[Any]:
    """The results of one operation. It keeps its line of source, for error messages."""
    primitive = equation.primitive
    with equation.ctx.manager, user_context(equation.source_info.traceback):
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def walk(
    trace: Any,
    arguments: Sequence[Any],
    step: Callable[[Equation, list[Any]], Sequence[Any]] = evaluate,
    constant: Callable[[Any], Any] = lambda value: value,
    literal: Callable[[Any], Any] = lambda atom: atom.val,
) -> list[Any]:
    """Carry values of any kind through a trace. With the defaults, this calls the function.

    Args:
        trace: The traced function.
        arguments: A value for each argument, after one for each constant if those are to be replaced.
        step: The values for the results of an operation, from those for its operands.
        constant: The value for an array that the function closes over.
        literal: The value for a number that is written in the trace, from its `val` and `aval`.

    Returns:
        The value for each output.
    """
    jaxpr, variables = getattr(trace, "jaxpr", trace), inputs(trace)
    closed_over = map(constant, constants(trace)[: len(variables) - len(arguments)])
    values = dict(zip(map(id, variables), [*closed_over, *arguments], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [literal(atom) if hasattr(atom, "val") else values[id(atom)] for atom in atoms]

    for equation in jaxpr.eqns:
        values.update(zip(map(id, equation.outvars), step(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def called(equation: Equation) -> Any | None:
    """The trace of the function that an operation merely calls, as `jit` and `custom_jvp` do, or None."""
    if equation.primitive.name not in _CALLS:
        return None
    return equation.params.get("jaxpr") or equation.params["call_jaxpr"]


def has_custom_rule(equation: Equation) -> bool:
    """Whether an operation calls a function that states its own derivative."""
    return equation.primitive.name in _CUSTOM_RULES


def inner_traces(equation: Equation) -> list[Any]:
    """The traces among the parameters of an operation: a call's function, a loop's body, the branches."""
    return list(filter(is_trace, jax.tree.leaves(equation.params)))


def operations(equations: Sequence[Equation]) -> Iterator[Equation]:
    """These operations, and all those of the traces inside them."""
    for equation in equations:
        yield equation
        for inner in inner_traces(equation):
            yield from operations(inner.eqns)


def has_more_operations(trace: Any, count: int) -> bool:
    """Whether the trace, with those inside it, has more than `count` operations."""
    return next(itertools.islice(operations(trace.eqns), count, None), None) is not None


def embedded_numbers(trace: Any) -> Iterator[Any]:
    """The numbers written in a trace, and the arrays that functions inside it close over."""
    for equation in trace.eqns:
        yield from (atom.val for atom in equation.invars if hasattr(atom, "val"))
        for inner in inner_traces(equation):
            yield from constants(inner)
            yield from embedded_numbers(inner)


def call_stack(equation: Equation) -> Iterator[tuple[CodeType, int]]:
    """The code and the line of each call that led to an operation, from the innermost."""
    if traceback := equation.source_info.traceback:
        for code, instruction in zip(*traceback.raw_frames(), strict=True):
            yield code, traceback.code_addr2line(code, instruction)


def is_own(equation: Equation) -> bool:
    """Whether this library asked JAX for an operation, and not a user's function."""
    files = (code.co_filename for code, _ in call_stack(equation))
    return next((file for file in files if not file.startswith(JAX_FOLDER)), "").startswith(OWN_FOLDER)


def signature(trace: Any, rules: bool, any_constants: bool = False) -> Hashable:
    """Equal for two traces of one process only if they compute the same. Keep the trace while this is in use.

    Args:
        trace: The traced function.
        rules: Whether custom derivative rules count. They are new objects in each trace.
        any_constants: Whether to leave out the values of its own constants, which the caller will supply.
    """
    variables, steps = inputs(trace), []
    numbers = itertools.count(len(variables))

    def step(equation: Equation, operands: list[Any]) -> list[int]:
        steps.append((operation_signature(equation, rules), tuple(operands)))
        return [next(numbers) for _ in equation.outvars]

    arguments = range(0 if any_constants else len(constants(trace)), len(variables))
    outputs = walk(trace, arguments, step, lambda array: (id(array),), lambda atom: array_signature(atom.val))
    return tuple(variable.aval for variable in variables), tuple(steps), tuple(outputs)


def operation_signature(equation: Equation, rules: bool) -> Hashable:
    """As `signature`, for one operation without its operands."""

    def parameter(value: Any) -> Hashable:
        if is_trace(value):
            return signature(value, rules)
        if isinstance(value, tuple | list):
            return tuple(map(parameter, value))
        return value if isinstance(value, Hashable) else id(value)

    ignores_rules = not rules and has_custom_rule(equation)
    parameters = called(equation) if ignores_rules else list(equation.params.items())
    return equation.primitive, parameter(parameters), tuple(variable.aval for variable in equation.outvars)


def array_signature(value: Any) -> Hashable:
    """Equal for two concrete arrays with the same type, shape and entries."""
    value = np.asarray(value)
    return value.dtype, value.shape, value.tobytes()
