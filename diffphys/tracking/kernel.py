"""The Mosaic GPU kernel: each thread keeps its particle in registers for the whole run.

It holds no physics. It only schedules the routines of a `Program`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.extend.core import Literal
from jaxtyping import Array, Float, Int

from .maps.state import Momentum, State
from .program import Program, Routine
from .turns import Bunch, circulate

BLOCK = 128  # one particle a thread; more gain a tenth in the matrix model and lose as much in the exact one


def _replay(jaxpr: Any, constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *arguments), strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        inputs = [read(variable) for variable in equation.invars]
        if equation.primitive.name == "custom_jvp_call":
            inner = equation.params["call_jaxpr"]
            outputs = _replay(inner.jaxpr, inner.consts, inputs)
        else:
            outputs = jax.tree.leaves(equation.primitive.bind(*inputs, **equation.params))
        values.update(zip(equation.outvars, outputs, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _plain_call(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` without the derivative rules in it, which Mosaic GPU does not accept."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    outputs = _replay(traced.jaxpr, traced.consts, jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def advance(
    program: Program,
    bunch: Bunch,
    delta: Float[Array, " particles"],
    limit: Float[Array, ""],
    turns: Int[Array, ""],
) -> Bunch:
    """`circulate` the bunch through the program."""
    count = delta.size
    blocks = -(-count // BLOCK)
    stages, width = program.table.shape

    def kernel(codes: Any, table: Any, offsets: Any, lanes: Any, limit: Any, turns: Any, *refs: Any) -> None:
        mine = pl.ds(lax.axis_index("block") * BLOCK, BLOCK)
        delta, x, px, y, py, alive, survived = (ref[mine] for ref in refs[:7])
        momentum = _plain_call(Momentum.of, delta)

        def run(routine: Routine, z: State, stage: Int[Array, ""]) -> State:
            if routine.varied:
                first = offsets[stage]
                row = [lanes[first + column, mine] for column in range(routine.width)]
            else:
                row = [table[stage * width + column] for column in range(routine.width)]
            return _plain_call(routine, z, momentum, row)

        branches = [functools.partial(run, routine) for routine in program.routines]

        def one_stage(stage: Int[Array, ""], carry: tuple[State, Array]) -> tuple[State, Array]:
            z, code = carry
            following = codes[stage + 1]  # asked for early, so that the wait overlaps the arithmetic
            return lax.switch(code, branches, z, stage), following

        def one_pass(z: State) -> State:
            return lax.fori_loop(np.int32(0), np.int32(stages), one_stage, (z, codes[0]))[0]

        out = circulate(one_pass, Bunch(State(x, px, y, py), alive, survived), limit[0], turns[0])
        for ref, value in zip(refs[7:], jax.tree.leaves(out), strict=True):
            ref[mine] = value

    def pad(array: Array) -> Array:  # with particles that are already lost
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, blocks * BLOCK - count)])

    state = [pad(leaf) for leaf in jax.tree.leaves(bunch)]
    call = plgpu.kernel(  # pyright: ignore[reportCallIssue]
        kernel,
        out_type=[jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in state],
        grid=(blocks,),
        grid_names=("block",),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )
    lanes = jnp.zeros(1, delta.dtype) if program.lanes is None else pad(program.lanes)
    tables = jnp.pad(program.codes, (0, 1)), program.table.ravel(), program.offsets, lanes
    out = call(*tables, limit[None], turns[None], pad(delta), *state)
    return jax.tree.unflatten(jax.tree.structure(bunch), [leaf[:count] for leaf in out])
