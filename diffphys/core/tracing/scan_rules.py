"""Keeps the rules of `custom_jvp` inside a `scan` for second derivatives, as JAX does from 0.12 on.

Reverse mode moves what is constant out of a loop, and on the way older releases replace each such function
by its body. A second derivative then goes through the body: a bisection or a `stop_gradient` gives zero
without a word, and a kernel raises. That includes `lax.custom_root`, and the `lax.map` of a user's program.
This file can go when JAX 0.12 is required.
"""

import contextvars
import functools
from typing import Any

import jax
from jax.extend.core import Literal

_hoisting = contextvars.ContextVar("hoisting", default=False)


def keep_rules_in_scans() -> None:
    if jax.__version_info__ >= (0, 12):
        return
    from jax._src.core import set_current_trace
    from jax._src.interpreters import partial_eval as pe
    from jax._src.lax.control_flow import loops

    hoist = loops._scan_known_hoisting  # pyright: ignore[reportAttributeAccessIssue]
    inline = pe.JaxprTrace.process_custom_jvp_call

    @functools.wraps(hoist)
    def hoist_around_rules(*arguments: Any) -> Any:
        token = _hoisting.set(True)
        try:
            return hoist(*arguments)
        finally:
            _hoisting.reset(token)

    @functools.wraps(inline)
    def keep_whole(trace: Any, primitive: Any, body: Any, rule: Any, inputs: Any, /, **options: Any) -> Any:
        inputs = [trace.to_jaxpr_tracer(x) for x in inputs]
        if not _hoisting.get() or all(x.is_known() for x in inputs):
            return inline(trace, primitive, body, rule, inputs, **options)
        with set_current_trace(trace.parent_trace):
            call = functools.partial(primitive.bind, subfuns=(body, rule), **options)
            traced = jax.make_jaxpr(call)(*(x.aval for x in inputs))
        (equation,), jaxpr = traced.eqns, traced.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *inputs], strict=True))
        operands = [v.val if isinstance(v, Literal) else values[v] for v in equation.invars]
        operands = [trace.instantiate_const(trace.to_jaxpr_tracer(x)) for x in operands]
        outputs = [pe.JaxprTracer(trace, pe.PartialVal.unknown(v.aval), None) for v in equation.outvars]
        recipe = pe.new_eqn_recipe(
            trace, operands, outputs, primitive, equation.params, equation.effects, equation.source_info
        )
        for output in outputs:
            output.recipe = recipe
        return outputs

    loops._scan_known_hoisting = hoist_around_rules  # pyright: ignore[reportAttributeAccessIssue]
    pe.JaxprTrace.process_custom_jvp_call = keep_whole
