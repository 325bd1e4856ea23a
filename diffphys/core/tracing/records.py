"""Runs the calls, loops and branches of a trace with a record, in which their operations can leave notes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from . import jaxprs

Record = TypeVar("Record")


def bodies(step: Any) -> list[Any]:
    """The jaxprs of a call, a loop or a branch."""
    if step.primitive.name == "cond":
        return list(step.params["branches"])
    if step.primitive.name == "while":
        return [step.params["cond_jaxpr"], step.params["body_jaxpr"]]
    body = step.params["jaxpr"] if step.primitive.name == "scan" else jaxprs.called(step)
    return [] if body is None else [body]


class Recorder(NamedTuple):
    """Its methods return outputs and the new record.

    Attributes:
        enters: Whether an operation is a call, a loop or a branch with something to note inside.
        evaluate: Takes any other operation, its operands and the record, and returns as the methods do.
    """

    enters: Callable[[jaxprs.Equation], bool]
    evaluate: Callable[..., tuple[list, Any]]

    def run(self, trace: Any, arguments: Sequence[Any], record: Record) -> tuple[list, Record]:
        def step(equation: jaxprs.Equation, values: list[Any]) -> list[Any]:
            nonlocal record
            outputs, record = self.apply(equation, values, record)
            return outputs

        outputs = jaxprs.walk(trace, arguments, step)
        return outputs, record

    def apply(self, equation: jaxprs.Equation, values: list[Any], record: Record) -> tuple[list, Record]:
        if self.enters(equation):
            return _enter(self.run, equation, values, record)
        return self.evaluate(equation, values, record)


def _enter(run: Callable[..., Any], step: Any, values: list[Any], record: Record) -> tuple[list, Record]:
    """Evaluate a call, a loop or a branch, and carry the record through it."""
    name, inner = step.primitive.name, bodies(step)
    if name == "cond":
        return lax.switch(values[0], [functools.partial(run, body) for body in inner], values[1:], record)
    if name == "while":
        return _while(run, step, values, record)
    if name != "scan":
        return run(inner[0], values, record)

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.ndim for a, b in zip(outer, inner, strict=True))

    carried, whole = unstacked(step.outvars, inner[0].out_avals), unstacked(step.invars, inner[0].in_avals)

    def advance(state: tuple[list, Record], rows: list[Any]) -> tuple[tuple[list, Record], list]:
        outputs, record = run(inner[0], [*values[: whole - carried], *state[0], *rows], state[1])
        return (outputs[:carried], record), outputs[carried:]

    first = values[whole - carried : whole], record
    (last, record), rows = lax.scan(
        advance, first, values[whole:], step.params["length"], step.params["reverse"]
    )
    return [*last, *rows], record


def _while(run: Callable[..., Any], step: Any, values: list[Any], record: Record) -> tuple[list, Record]:
    (condition, body), tested, carried = bodies(step), step.params["cond_nconsts"], len(step.outvars)

    def with_test(carry: list[Any], record: Record) -> tuple[Any, list, Record]:
        (going,), record = run(condition, [*values[:tested], *carry], record)
        return going, carry, record

    def advance(state: tuple[Any, list, Record]) -> tuple[Any, list, Record]:
        going, old, record = state
        new, record = run(body, [*values[tested:-carried], *old], record)
        # Under vmap the members of a batch stop one by one.
        masks = (lax.broadcast_in_dim(going, np.shape(a), range(np.ndim(going))) for a in new)
        return with_test(list(map(lax.select, masks, new, old)), record)

    return lax.while_loop(lambda state: jnp.any(state[0]), advance, with_test(values[-carried:], record))[1:]
