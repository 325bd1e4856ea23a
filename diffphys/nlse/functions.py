"""Users' functions inside compiled loops: coefficients, terms and observables."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from ..core import InputError, as_constant, is_traced
from ..core.quantities import user_field
from ..core.tracing import jaxprs
from ..core.user_functions import call_traced


class Function(eqx.Module):
    """A plain function as a part of a physics object, in which it is static."""

    function: Callable[..., Any] = user_field(static=True)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


@dataclasses.dataclass(frozen=True)
class _Code:
    """Equal for two traces of one function that do the same, so that the second compiles nothing."""

    identity: tuple[int, ...]
    signature: Hashable
    outputs: Any
    jaxpr: Any = dataclasses.field(compare=False)
    owners: Any = dataclasses.field(compare=False)  # keeps the identities from being reused


class Traced(eqx.Module):
    """A function as it was traced, with all the arrays that it reads from outside as leaves.

    It can thus close over values that are being differentiated, and a global variable that has changed since
    the last call is seen.
    """

    constants: list[Any]
    code: _Code = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[..., Any],
        examples: tuple[Any, ...],
        fixed: tuple[Any, ...] = (),
        owner: Any = None,
    ) -> None:
        """Trace `function(*examples, *fixed)`. Later calls give new values for `examples` only.

        `owner` is the user's object, if `function` is only a closure that calls it.
        """
        function = _unwrapped(function)
        closed, shapes = jax.make_jaxpr(lambda *x: function(*x, *fixed), return_shape=True)(*examples)
        owner = function if owner is None else owner
        leaves = jax.tree.leaves(owner, lambda x: isinstance(x, Function))
        owners = [type(owner), *filter(callable, map(_unwrapped, leaves))]
        signature = jaxprs.signature(closed, rules=False, any_constants=True)
        self.constants = list(jaxprs.constants(closed))
        self.code = _Code(tuple(map(id, owners)), signature, jax.tree.structure(shapes), closed.jaxpr, owners)

    @classmethod
    def of_time(cls, function: Callable[..., Any], owner: Any, *examples: Any) -> "Traced":
        """Trace `function(t, *examples)`. What it computes from concrete values alone is computed now."""
        with jax.ensure_compile_time_eval():
            return cls(function, (np.zeros(()), *examples), owner=owner)

    def __call__(self, *arguments: Any) -> Any:
        """The arguments take the types and the shapes of the examples."""
        examples = [variable.aval for variable in jaxprs.inputs(self.code.jaxpr)[len(self.constants) :]]
        arguments = tuple(
            jnp.asarray(x, e.dtype).reshape(e.shape) for x, e in zip(arguments, examples, strict=True)
        )
        outputs = jaxprs.walk(self.code.jaxpr, [*self.constants, *arguments])
        return jax.tree.unflatten(self.code.outputs, outputs)

    def numbers(self, shape: tuple[int, ...]) -> jax.Array:
        """Zero, and the finite numbers in the function, apart from fields of this shape and long tables."""

        def wanted(x: Any) -> bool:
            is_field = np.size(x) > 1 and all(
                n in (1, m) for n, m in zip(np.shape(x)[::-1], shape[::-1], strict=False)
            )
            return (
                any(jnp.issubdtype(jax.typeof(x).dtype, kind) for kind in (np.floating, np.integer))
                and np.size(x) <= 512
                and not is_field
            )

        found = filter(wanted, [0.0, *self.constants, *jaxprs.embedded_numbers(self.code.jaxpr)])
        numbers = jnp.concatenate([jnp.ravel(jnp.asarray(x, float)) for x in found])
        return jnp.where(jnp.isfinite(numbers), numbers, 0)

    def known_parts(self, t: Any) -> list[Any]:
        """The values that depend on the time, as far as they need no tracer and no other argument."""
        timed, parts = {id(t)}, []

        def step(equation: jaxprs.Equation, operands: list[Any]) -> list[Any]:
            if any(x is None for x in operands):
                parts.extend(x for x in operands if id(x) in timed)
                return [None] * len(equation.outvars)
            results = jaxprs.evaluate(equation, operands)
            timed.update(map(id, results if any(id(x) in timed for x in operands) else ()))
            return results

        known = [None if is_traced(x) else x for x in self.constants]
        others = [None] * (len(jaxprs.inputs(self.code.jaxpr)) - len(known) - 1)
        outputs = jaxprs.walk(self.code.jaxpr, [*known, t, *others], step)
        return parts + [x for x in outputs if id(x) in timed]

    def has_traced_period(self) -> bool:
        """Whether it rounds, or takes a remainder of, a value that depends on both the time and a tracer."""
        found = []

        def rounds(equation: jaxprs.Equation) -> bool:
            names = (x.primitive.name for x in jaxprs.operations([equation]))
            return any(name in ("rem", "floor", "ceil", "round") for name in names)

        def step(equation: jaxprs.Equation, operands: list[set[str]]) -> list[set[str]]:
            sources = set().union(*operands)
            found.append(len(sources) == 2 and rounds(equation))
            return [sources] * len(equation.outvars)

        marks = [{"tracer"} if is_traced(x) else set() for x in self.constants] + [{"time"}]
        marks += [set()] * (len(jaxprs.inputs(self.code.jaxpr)) - len(marks))
        jaxprs.walk(self.code.jaxpr, marks, step, literal=lambda _: set())
        return any(found)

    def reads(self, argument: int) -> bool:
        """Whether any output depends on the argument in this position."""
        marks = [i == len(self.constants) + argument for i in range(len(jaxprs.inputs(self.code.jaxpr)))]

        def spread(equation: jaxprs.Equation, operands: list[bool]) -> list[bool]:
            return [any(operands)] * len(equation.outvars)

        return any(jaxprs.walk(self.code.jaxpr, marks, spread, literal=lambda _: False))


def _unwrapped(function: Any) -> Any:
    return function.function if isinstance(function, Function) else function


def fixed_or_traced(function: Callable[[Any], Any], owner: Any) -> Any:
    """The trace of a function of time, or its value if it does not read the time."""
    traced = Traced.of_time(function, owner)
    if traced.reads(0):
        return traced
    with jax.ensure_compile_time_eval():
        return traced(np.zeros(()))


def as_function(name: str, function: Any) -> Any:
    """A function as a field of a physics object. The leaves of an Equinox module stay visible."""
    if not callable(function):
        raise InputError(f"{name} must be a function, not a {type(function).__name__}.")
    return function if isinstance(function, eqx.Module) else Function(function)


def as_coefficient(
    name: str, value: ArrayLike | Sequence[Any] | Callable[..., Any], real: bool = True
) -> Any:
    """A number, an array or a function of time, as a field of a term. `value_at` reads it.

    Args:
        name: For messages.
        value: Numbers must be finite, and become an array that can be fitted.
        real: Whether to refuse complex numbers.
    """
    if callable(value):
        return as_function(name, value)
    with jax.ensure_compile_time_eval():  # so that a constant can set the time step under jit
        is_complex = not real and any(map(np.iscomplexobj, jax.tree.leaves(value)))
        array = jnp.asarray(value, complex) if is_complex else as_constant(name, value)
    require_finite(name, array)
    return array


def value_at(coefficient: Any, t: Any, *coordinates: Any, name: str = "A coefficient") -> Array:
    """The value of a coefficient from `as_coefficient`.

    Args:
        coefficient: An array, or a function.
        t: The time.
        *coordinates: They follow `t`, if the function needs more than one argument.
        name: For messages.
    """
    if not callable(coefficient):
        return coefficient
    arguments = (t, *coordinates) if takes_coordinates(coefficient) else (t,)
    takes = "(t) or t and each coordinate" if coordinates else "one argument"
    values = jnp.asarray(call_traced(name, _unwrapped(coefficient), *arguments, takes=takes))
    return values.astype(jnp.result_type(values, float))


def field_at(name: str, coefficient: Any, t: Any, coordinates: Sequence[Any]) -> Array:
    """`value_at`, for a coefficient that is one number or a field on the grid."""
    return fitting(
        name, value_at(coefficient, t, *coordinates, name=name), tuple(x.size for x in coordinates)
    )


def takes_coordinates(function: Any) -> bool:
    """Whether a function needs more than the time, or takes any number of arguments."""
    try:
        parameters = list(inspect.signature(_unwrapped(function)).parameters.values())
    except ValueError:  # some built-in functions have no signature
        return False
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.VAR_POSITIONAL]
    return len(needed) > 1


def fitting(name: str, array: Any, *shapes: tuple[Any, ...]) -> Any:
    """`array`, if it is one number or broadcasts to one of the shapes with as many axes.

    NumPy would lay a line along the last axis, which is seldom what was meant.
    """
    own = np.shape(array)
    if own and not any(
        len(own) == len(s) and all(n in (1, m) for n, m in zip(own, s, strict=True)) for s in shapes
    ):
        raise InputError(
            f"{name} has the shape {own}, which does not fit {shapes[-1]}: build it from the grid's "
            "coordinates or wavenumbers."
        )
    return array


def require_finite(name: str, array: Any, advice: str = "") -> None:
    if not is_traced(array) and not np.isfinite(np.asarray(array)).all():
        raise InputError(f"{name} has values that are not finite. {advice}".rstrip())


def is_hermitian(matrix: Any) -> Bool[Array, ""]:
    """In its first two axes, to rounding."""
    tolerance = 4000 * np.finfo(matrix.dtype).eps * abs(matrix).max()
    return (abs(matrix - matrix.swapaxes(0, 1).conj()) <= tolerance).all()


def require_hermitian(name: str, matrix: Any, advice: str = "") -> None:
    if not is_traced(matrix) and not is_hermitian(values := np.asarray(matrix)):
        kind = "Hermitian" if np.iscomplexobj(values) else "symmetric"
        shown = f", not {values.tolist()}" if values.ndim == 2 else ""
        raise InputError(f"{name} must be a {kind} matrix{shown}. {advice}".rstrip())
