"""The user's function of the parameter vector, traced once, and its compiled derivatives."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core import InputError, require_choice
from ...core.devices.memory import require_memory
from ...core.tracing import jaxprs
from ...core.tracing.indices import IndexCheck
from ...core.tracing.reuse import Program, compiled, compiled_transform, inlined
from ...core.trees import Matrix, Vector
from ...core.user_functions import call_traced, require_arguments, source_line
from .parameters import Parameters

_CHUNK = 32  # derivatives carried through the model at a time, which bounds the memory
_LARGE = 1000  # operations, whose Jacobian takes seconds to compile
_PASSES = 10  # that a while loop is taken to make
_TAKES = "one argument, an object like start that holds all the parameters"
_MISMATCHES = ("to unpack", "string indexing", "0-d array", "not subscriptable", "indices must be integers")
_MISMATCHES += ("'dict' object has no attribute", "Tracer has no attribute")


class Model:
    """`flatten(function(params))` as a function of the free parameters.

    Without `flatten` the function must return one number, as a loss or a prior does. With `data` it takes
    those as a second argument. `extend(output, x, params)` may add to the output.

    Attributes:
        jitted: `traced` as one call of `jit`, by which checkpoints know the model. It is never compiled on
            its own.
        arrays: The second argument of that: the fixed arrays of the parameters, and last any `data`.
        size: The length of its output.
        eps: The rounding error of its output's type.
        working_mode: The mode of differentiation that compiled last.
        value_and_jacobian: The output and its derivatives at `x`, from one compiled function.
        check_indices: Raises `InputError` if the model indexes past the end of an array at `x`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[[Any], Any],
        parameters: Parameters,
        mode: str,
        flatten: Callable[[Any], Array] | None = None,
        data: Any = None,
        extend: Callable[[Array, Array, Any], Array] | None = None,
    ) -> None:
        require_choice("mode", mode, ("auto", "forward", "reverse"))
        self.parameters, self._function, self.mode, self.working_mode = parameters, function, mode, mode
        flatten, fixed = flatten or functools.partial(one_number, name), len(parameters.arrays)
        self.arrays = jax.tree.map(jnp.asarray, [*parameters.arrays, *([] if data is None else [data])])

        def output(x: Array, arrays: Any) -> Array:
            params = parameters.build(x, arrays[:fixed])
            own = flatten(call(name, function, params, *arrays[fixed:]))
            self.eps = float(jnp.finfo(own.dtype).eps)
            return extend(own, x, params) if extend else own

        self.eps = np.nan  # until it is traced
        self.jitted = jax.jit(output)
        trace = self.jitted.trace(parameters.initial, self.arrays)
        self._trace = trace.jaxpr
        self.size: int = trace.out_info.size
        check, jacobian = IndexCheck(name, self._trace), self.differentiate(None, self.size)
        self.check_indices = lambda x: check(x, self.arrays)
        self.value_and_jacobian = lambda x: jacobian(x, self.arrays)
        self.check_indices(parameters.initial)

    @functools.cached_property
    def is_large(self) -> bool:
        """Whether its derivatives take long to compile, as those of a solver do."""
        return jaxprs.has_more_operations(self._trace, _LARGE)

    @functools.cached_property
    def is_solver(self) -> bool:
        """Whether it is large, or would be with its loops written out."""
        return self.is_large or _operations(self._trace) > _LARGE

    def traced(self, x: Float[Array, " n"], arrays: Any) -> Float[Array, " m"]:
        """The output, for use in compiled code. It reuses the trace that was made at the start."""
        return inlined(self.jitted, x, arrays)[0]

    def transformed(self, transform: Callable[..., Any], *arguments: Any, **settings: Any) -> Program:
        """Compile `transform(function, *arguments, **settings)`, where `function(x, arrays)[0]` is `traced`.

        It may depend on nothing else, and the settings are hashable. A later call then traces nothing.
        """
        return compiled_transform(transform, self._trace, *arguments, **settings)

    def differentiate(
        self, function: Callable[..., Array] | None, rows: int
    ) -> Callable[[Vector, Any], tuple[Vector, Matrix]]:
        """Compile, on first use, `function(x, arguments)` with the Jacobian of its first `rows` outputs.

        None stands for the model itself.
        """
        count = self.parameters.initial.size
        cheapest = "reverse" if (rows == 1 < count) or count > max(_CHUNK, 4 * rows) else "forward"
        modes = (
            sorted(DIFFERENTIATE, key=lambda mode: mode != cheapest) if self.mode == "auto" else [self.mode]
        )
        program = None

        def compile_in(mode: str, x: Vector, arguments: Any) -> Program:
            self.working_mode = mode
            if (own := function) is None:
                return self.transformed(_with_jacobian, x, arguments, mode=mode, rows=rows)

            def both(x: Array, arguments: Any) -> tuple[Array, Array]:
                return DIFFERENTIATE[mode](lambda x: own(x, arguments), x, rows)

            return compiled(both, x, arguments)

        def evaluate(x: Vector, arguments: Any) -> tuple[Vector, Matrix]:
            nonlocal program
            if program is None:
                remedy = 'free fewer parameters, or fit with method="lbfgs"'
                require_memory(f"A Jacobian of {rows} x {count} numbers", 8 * rows * count, remedy)
                try:
                    program = compile_in(modes[0], x, arguments)
                except (TypeError, ValueError, NotImplementedError):
                    # A custom_vjp has no forward mode, and a while_loop has no reverse mode.
                    if len(modes) == 1:
                        raise
                    program = compile_in(modes[1], x, arguments)
                require_room(program, "free fewer parameters, or make the model smaller")
            value, jacobian = program(x, arguments)
            return np.asarray(value, dtype=float), np.asarray(jacobian, dtype=float)

        return evaluate

    def refuse_start(self, value: Vector, jacobian: Matrix, cause: str | None = None) -> NoReturn:
        """Say why the model is not finite at the start, in the words of its own solver if it has any."""
        parameters, fixed = self.parameters, len(self.parameters.arrays)
        self._function(parameters.build(parameters.initial, self.arrays[:fixed]), *self.arrays[fixed:])
        if cause:
            problem = cause
        elif bad := np.count_nonzero(~np.isfinite(value)):
            problem = f"{bad} of its {value.size} values are NaN or infinite"
        elif (columns := np.flatnonzero(~np.isfinite(jacobian).all(axis=0))).size:
            problem = f"its derivative with respect to {self.parameters.names[columns[0]]!r} is not finite"
        else:
            problem = "the squares of its residuals overflow"
        raise InputError(f"The model is invalid at the start: {problem}. Start from other values.")


def _operations(trace: Any) -> int:
    total = 0
    for equation in trace.eqns:
        passes = equation.params.get("length", _PASSES if equation.primitive.name == "while" else 1)
        total += 1 + sum(passes * _operations(inner) for inner in jaxprs.inner_traces(equation))
    return total


def require_function(name: str, function: Any) -> None:
    """Refuse a model that does not take just the parameters, before any other argument is looked at."""
    require_arguments(name, function, 1, _TAKES)


def one_number(name: str, value: Any) -> Float[Array, " 1"]:
    """What the function `name` returned, if that is a scalar."""
    if not eqx.is_array_like(value) or jnp.size(value) != 1 or jnp.iscomplexobj(value):
        raise InputError(f"{name} must return one number, a real scalar, not {value!r}: add up its terms.")
    return jnp.reshape(value * 1.0, 1)


def require_room(program: Program, remedy: str) -> None:
    """Refuse to run a compiled model whose intermediate arrays do not fit in memory."""
    require_memory("The model with its derivatives", program.memory, remedy)


def call(name: str, function: Callable[..., Any], params: Any, *data: Any) -> Any:
    """The user's function, with an `InputError` where it does not match its parameters."""
    try:
        return call_traced(name, function, params, *data, takes=_TAKES)
    except (TypeError, ValueError, LookupError, AttributeError) as caught:
        texts = [(path, x) for path, x in jax.tree.leaves_with_path(params) if _is_numeral(x)]
        is_repeated = texts and "Only integer scalar" in str(caught.__cause__)  # text times an array
        error = (caught.__cause__ if is_repeated else None) or caught
        if isinstance(error, InputError):
            raise
        if texts:
            advice = f"start{jax.tree_util.keystr(texts[0][0])} is the text {texts[0][1]!r}: write a number"
        elif isinstance(error, LookupError) or any(words in str(error) for words in _MISMATCHES):
            advice = f"It must take an object like start, which is {_described(params)}"
        else:
            raise
        raise InputError(f"{name} raised {error!r}. {advice}.{source_line(error)}") from error


def _is_numeral(leaf: Any) -> bool:
    is_text = isinstance(leaf, str) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "US")
    return is_text and bool(re.match(r"\W*\d", str(leaf)))


def _described(params: Any) -> str:
    if isinstance(params, dict):
        return f"a dict with the keys {list(params)}"
    if isinstance(params, jax.Array):
        return f"an array of shape {params.shape}"
    return f"a {type(params).__name__}" + (f" of {len(params)}" if isinstance(params, list | tuple) else "")


def _with_jacobian(function: Callable[..., list[Array]], x: Array, arrays: Any, mode: str, rows: int) -> Any:
    return DIFFERENTIATE[mode](lambda x: function(x, arrays)[0], x, rows)


def _forward(function: Callable[[Array], Array], x: Array, rows: int) -> tuple[Array, Array]:
    along = jax.vmap(lambda tangent: jax.jvp(function, (x,), (tangent,)), out_axes=(None, 0))
    if x.size <= _CHUNK:
        value, columns = along(np.eye(x.size))
        return value, columns[:, :rows].T
    # Each chunk repeats the value, so that the compiled program holds one copy of the model, not two.
    values, columns = _over_unit_vectors(along, x.size, x)
    return values[0], columns.reshape(-1, values.shape[1])[: x.size, :rows].T


def _reverse(function: Callable[[Array], Array], x: Array, rows: int) -> tuple[Array, Array]:
    value, pull_back = jax.vjp(function, x)
    if rows == 1:
        return value, pull_back(jnp.zeros_like(value).at[0].set(1))[0][None]
    (jacobian,) = _over_unit_vectors(jax.vmap(pull_back), rows, value)
    return value, jacobian.reshape(-1, x.size)[:rows]


def _over_unit_vectors(function: Callable[[Array], Any], count: int, like: Float[Array, " k"]) -> Any:
    """`function` of the first `count` unit vectors, in equal chunks along a new leading axis."""

    def chunk(indices: Array) -> Any:
        return function(jax.nn.one_hot(indices, like.size, dtype=like.dtype))

    chunks = math.ceil(count / _CHUNK)
    indices = jnp.arange(chunks * math.ceil(count / chunks)).reshape(chunks, -1)
    return jax.lax.map(chunk, indices) if chunks > 1 else jax.tree.map(lambda y: y[None], chunk(indices[0]))


DIFFERENTIATE = {"forward": _forward, "reverse": _reverse}
