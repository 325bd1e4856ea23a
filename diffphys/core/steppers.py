"""Explicit steps of dy/dt = f(t, y), where the state y is an array or a pytree, real or complex."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

State = TypeVar("State")


def euler_step(
    f: Callable[[Any, State], State], t: Any, y: State, dt: Any, slope: State | None = None
) -> State:
    """The state at `t + dt`, to first order. `slope` is `f(t, y)`, if the caller has it already."""
    return _advanced(y, dt, f(t, y) if slope is None else slope)


def rk4_step(
    f: Callable[[Any, State], State], t: Any, y: State, dt: Any, slope: State | None = None
) -> State:
    """The state at `t + dt` by the classical Runge-Kutta rule. Arguments as for `euler_step`."""
    k1 = f(t, y) if slope is None else slope
    k2 = f(t + dt / 2, _advanced(y, dt / 2, k1))
    k3 = f(t + dt / 2, _advanced(y, dt / 2, k2))
    k4 = f(t + dt, _advanced(y, dt, k3))
    return _advanced(y, dt / 6, jax.tree.map(lambda a, b, c, d: a + 2 * (b + c) + d, k1, k2, k3, k4))


def _advanced(y: State, dt: ArrayLike, slope: State) -> State:
    """`y + dt * slope`. The step takes the precision of each leaf, so that float32 stays float32."""
    return jax.tree.map(
        lambda y, k: y + jnp.asarray(dt, jnp.finfo(jnp.result_type(y, 0.0)).dtype) * k, y, slope
    )
