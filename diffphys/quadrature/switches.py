"""The operations that make kinks and jumps, and their gaps: what passes through zero where they do."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.tracing import jaxprs, records
from ..core.tracing.jaxprs import Equation


def _off_integer(x: Array) -> Array:
    return x - jnp.round(x)


def _off_edges(edges: Array, x: Array) -> Array:
    above = jnp.searchsorted(edges.ravel(), x)
    return x - jnp.take(edges, jnp.stack([above - 1, above]), mode="clip")


_GAPS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("lt", "le", "gt", "ge", "lt_to", "le_to", "max", "min"), jnp.subtract),
    **dict.fromkeys(("abs", "sign"), jnp.positive),
    **dict.fromkeys(("floor", "ceil", "convert_element_type"), _off_integer),
    "round": lambda x: x - jnp.floor(x) - 0.5,
    "rem": lambda x, period: _off_integer(x / period),
    "clamp": lambda lower, x, upper: jnp.stack([x - lower, x - upper]),
    "SearchSorted": _off_edges,
}

Summary = Float[Array, " 4"]
"""Of the gaps of one operation in all passes of a loop: the least, the greatest, the nearest to zero that is
not zero, and the sum of those that are. A gap that is always zero thus hides none that crosses it."""


def has_switch(equation: Equation) -> bool:
    """Whether it, or one inside it, compares real numbers, rounds them or takes their sign or size."""
    return _is_switch(equation) or any(_inner_switches(equation))


def gaps(equation: Equation, operands: Sequence[Any]) -> Float[Array, " gaps"]:
    """Those of an operation that has a switch. They are NaN in a branch that is not taken."""
    if _is_switch(equation):
        return _GAPS[jaxprs.name(equation)](*map(jnp.asarray, operands)).ravel().astype(float)
    rows = {id(inner): row for row, inner in enumerate(_inner_switches(equation))}

    def evaluate(inner: Equation, values: list[Any], record: Array) -> tuple[list[Any], Array]:
        if (row := rows.get(id(inner))) is not None:
            record = record.at[row].set(_including(record[row], gaps(inner, values)))
        return jaxprs.evaluate(inner, values), record

    recorder = records.Recorder(lambda inner: any(_inner_switches(inner)), evaluate)
    blank = jnp.tile(jnp.array([np.nan, np.nan, np.nan, 0.0]), (max(rows.values()) + 1, 1))
    return recorder.apply(equation, list(operands), blank)[1].ravel()


def _including(summary: Summary, new: Float[Array, " gaps"]) -> Summary:
    candidates = jnp.concatenate([summary[:3], new])
    sizes = jnp.where(candidates == 0, np.nan, jnp.abs(candidates))
    ranks = jnp.nan_to_num(jnp.stack([candidates, -candidates, sizes]), nan=np.inf)
    return jnp.append(candidates[ranks.argmin(1)], summary[3] + jnp.where(new == 0, new, 0).sum())


def _is_switch(equation: Equation) -> bool:
    name = jaxprs.name(equation)
    if name == "convert_element_type" and not jnp.issubdtype(equation.outvars[0].aval.dtype, np.integer):
        return False
    return name in _GAPS and jnp.issubdtype(jaxprs.operand_dtype(equation), np.floating)


def _inner_switches(equation: Equation) -> Iterator[Equation]:
    """Those in a call, a loop or a branch. Our solvers are smooth, whatever they compare on the way.

    A function that states its own derivative is taken at its word, unless it only switches, as `relu` does.
    """
    for body in records.bodies(equation):
        is_stated = jaxprs.has_custom_rule(equation) and jaxprs.has_more_operations(body, 2)
        if is_stated or jaxprs.is_own(equation):
            continue
        for step in body.eqns:
            yield from [step] if _is_switch(step) else _inner_switches(step)
