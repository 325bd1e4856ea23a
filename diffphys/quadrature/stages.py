"""A traced function, cut into stages by the innermost variable on which each operation depends.

Each stage then runs once at its own level of the nest. Numbers that the function closes over, Python floats
too, become arguments, so new values are always seen and need no compilation.
"""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..core import is_traced
from ..core.tracing import jaxprs
from .switches import gaps, has_switch

Values = dict[int, Any]
"""What has been computed so far, by slot."""

# A traced number that passes through one of these, or is combined with a variable, is taken to be finite,
# since compiling for the other case takes long. If it is not, the integral is NaN.
_CURVES = frozenset({"sqrt", "rsqrt", "integer_pow", "square", "pow", "exp", "sin", "cos", "tanh", "atan"})
_ARITHMETIC = frozenset({"add", "sub", "mul", "div"})
# The operations that have no singularity at any finite argument.
_ENTIRE = frozenset(
    {"add", "sub", "mul", "neg", "square", "exp", "expm1", "sin", "cos", "sinh", "cosh", "erf", "dot_general"}
    | {"reduce_sum", "reduce_prod", "broadcast_in_dim", "reshape", "squeeze", "slice", "concatenate", "stack"}
)


class _Step(NamedTuple):
    equation: Any
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Stages:
    """Stage 0 needs no variable, and stage k + 1 needs the variables up to k, which has slot k.

    Attributes:
        outputs: The function's result, with a slot for each array.
        sizes: The bytes that each stage makes, for one point.
        varying: The slots that could carry a derivative.
        unbounded: The slots that could carry an infinity that was given as such.
    """

    key: Hashable
    steps: tuple[tuple[_Step, ...], ...]
    constants: tuple[int, ...]
    literals: Values
    kept: tuple[frozenset[int], ...]
    outputs: Any
    sizes: tuple[int, ...]
    varying: frozenset[int]
    unbounded: frozenset[int]

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stages) and self.key == other.key

    def at(self, constants: Sequence[Any], point: Sequence[Array]) -> Any:
        """The function's last result at one point."""
        values = self.start(constants)
        for level, x in enumerate(point):
            values = self.enter(level, values, x)
        return read(self.outputs[-1], values)

    def start(self, constants: Sequence[Any]) -> Values:
        """Runs the stage that needs no variable."""
        return self._run(0, self.literals | dict(zip(self.constants, constants, strict=True)))

    def enter(self, level: int, values: Values, x: Array) -> Values:
        """Runs the stage that needs the variable `x` of this level, after the earlier ones gave `values`."""
        return self._run(level + 1, values | {level: x})

    def is_entire(self) -> bool:
        """Whether the operations on the variables show that the function has no singularity and no kink."""
        steps = [step for stage in self.steps[1:] for step in stage]
        variable = {*range(len(self.steps) - 1), *(slot for step in steps for slot in step.outputs)}
        return bool(self.steps) and all(_is_entire(step, variable) for step in steps)

    def has_switches(self, level: int) -> bool:
        """Whether the stage of this level compares real numbers, rounds them or takes their sign or size."""
        return bool(self.steps) and any(has_switch(step.equation) for step in self.steps[level + 1])

    def switches(self, level: int, values: Values, x: Array) -> Array:
        """For each such operation, what is zero where it changes its branch."""
        values = values | {level: x}
        self._run(level + 1, values)
        steps = [step for step in self.steps[level + 1] if has_switch(step.equation)]
        return jnp.concatenate([gaps(step.equation, [values[i] for i in step.inputs]) for step in steps])

    def _run(self, stage: int, values: Values) -> Values:
        for equation, inputs, outputs in self.steps[stage]:
            values.update(zip(outputs, jaxprs.evaluate(equation, [values[i] for i in inputs]), strict=True))
        return {slot: value for slot, value in values.items() if slot in self.kept[stage]}


def read(slots: Any, values: Values) -> Any:
    return jax.tree.map(values.__getitem__, slots)


def staged(
    function: Callable[..., Sequence[Any]], depth: int, dtype: np.dtype, differentiable: bool = False
) -> tuple[Stages, list[Any]]:
    """Trace a function of `depth` numbers whose k-th result depends only on the first k, and its constants.

    `differentiable` says that its arguments may be differentiated even if no constant is.
    """
    trace, shapes = jax.make_jaxpr(function, return_shape=True)(*[jax.ShapeDtypeStruct((), dtype)] * depth)
    flat = _Flattened(depth)
    outputs = jax.tree.unflatten(jax.tree.structure(shapes), flat.add(trace, range(depth), outermost=True))
    steps = _needed(flat.steps, jax.tree.leaves(outputs))
    used = {slot for step in steps for slot in step.inputs} | set(jax.tree.leaves(outputs))
    # XLA turns a power with a constant exponent into cheaper operations.
    exponents = {step.inputs[1] for step in steps if step.equation.primitive.name == "pow"}
    lifted = {slot: flat.literals.pop(slot) for slot in flat.floats if slot not in exponents}
    constants = {slot: value for slot, value in (flat.constants | lifted).items() if slot in used}
    literals = {slot: value for slot, value in flat.literals.items() if slot in used}

    traced = {slot for slot, value in constants.items() if is_traced(value)}
    varying = traced | set(range(depth) if traced else ())
    infinite = {slot for slot, value in (constants | literals).items() if _has_infinity(value)}
    unknown = set(traced)
    stage_of, stages = {k: k + 1 for k in range(depth)}, [[] for _ in range(depth + 1)]
    for step in steps:
        stage = max((stage_of.get(slot, 0) for slot in step.inputs), default=0)
        stage_of.update(dict.fromkeys(step.outputs, stage))
        stages[stage].append(step)
        if varying.intersection(step.inputs):
            varying.update(step.outputs)
        name = step.equation.primitive.name
        if name == "cond" or infinite.intersection(step.inputs):
            infinite.update(step.outputs)
        if unknown.intersection(step.inputs) and not (name in _CURVES or (stage and name in _ARITHMETIC)):
            unknown.update(step.outputs)
    unbounded = infinite | unknown

    kept, later = [], set()
    for stage in reversed(range(depth + 1)):
        later.update(jax.tree.leaves(outputs[stage]))
        kept.insert(0, frozenset(later))
        later.update(slot for step in stages[stage] for slot in step.inputs)
    rules = differentiable or bool(traced)
    key = (
        tuple((jaxprs.operation_signature(s.equation, rules), s.inputs, s.outputs) for s in steps),
        tuple((slot, jaxprs.array_signature(value)) for slot, value in literals.items()),
        (tuple(constants), frozenset(traced), tuple(jax.tree.leaves(outputs)), jax.tree.structure(outputs)),
        frozenset(unbounded),
    )
    sizes = tuple(sum(_size(step.equation) for step in stage) for stage in stages)
    parts = tuple(map(tuple, stages)), tuple(constants), literals, tuple(kept), outputs, sizes
    return Stages(key, *parts, frozenset(varying), frozenset(unbounded)), list(constants.values())


class _Flattened:
    """The operations of a trace and of the jitted functions in it, on numbered slots."""

    def __init__(self, depth: int) -> None:
        self.steps: list[_Step] = []
        self.constants: Values = {}
        self.literals: Values = {}
        self.floats: list[int] = []  # the literals that the next call may well change
        self._slots = itertools.count(depth)

    def add(self, trace: Any, arguments: Iterable[int], outermost: bool = False) -> list[int]:
        def constant(value: Any) -> int:
            self.constants[slot := next(self._slots)] = value
            return slot

        def literal(atom: Any) -> int:
            self.literals[slot := next(self._slots)] = value = np.asarray(atom.val, atom.aval.dtype)
            if outermost and value.dtype.kind in "fc" and np.isfinite(value).all():
                self.floats.append(slot)
            return slot

        def step(equation: jaxprs.Equation, inputs: list[int]) -> list[int]:
            if equation.primitive.name == "jit":
                return self.add(jaxprs.called(equation), inputs)
            outputs = [next(self._slots) for _ in equation.outvars]
            self.steps.append(_Step(equation, tuple(inputs), tuple(outputs)))
            return outputs

        return jaxprs.walk(trace, list(arguments), step, constant, literal)


def _needed(steps: list[_Step], outputs: list[int]) -> list[_Step]:
    """Without dead code, such as the error estimate of an integral inside the integrand."""
    wanted, needed = set(outputs), []
    for step in reversed(steps):
        if step.equation.effects or wanted.intersection(step.outputs):
            needed.append(step)
            wanted.update(step.inputs)
    return needed[::-1]


def _is_entire(step: _Step, variable: set[int]) -> bool:
    match name := step.equation.primitive.name:
        case "div":
            return step.inputs[1] not in variable
        case "integer_pow":
            return step.equation.params["y"] >= 0
        case "convert_element_type":
            return jnp.issubdtype(step.equation.outvars[0].aval.dtype, np.inexact)
    return name in _ENTIRE


def _has_infinity(value: Any) -> bool:
    return not is_traced(value) and jnp.issubdtype(value.dtype, np.floating) and np.isinf(value).any()


def _size(equation: Any) -> int:
    """The bytes that an operation makes, with those that reverse mode would keep of its inner steps."""
    made = sum(v.aval.size * v.aval.dtype.itemsize for v in equation.outvars if hasattr(v.aval, "dtype"))
    inner = [step for trace in jaxprs.inner_traces(equation) for step in trace.eqns]
    repeats = equation.params.get("length", 1) if equation.primitive.name == "scan" else 1
    return made + sum(_size(step) * (1 if "prevent_cse" in step.params else repeats) for step in inner)
