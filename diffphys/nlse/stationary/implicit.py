"""Linear equations with the Hessian, and from them the derivatives of a stationary state."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...core import nan_where
from .energy import EnergyFunctional, Vector

Operator = Callable[[Vector], Vector]


def minres(matrix: Operator, right: Vector, precondition: Operator, rtol: Any, limit: int) -> Vector:
    """Solves a symmetric system that may be indefinite (Paige and Saunders 1975). JAX has only CG."""

    def normalised(v: Vector) -> tuple[Vector, Vector, Any]:
        z = precondition(v)
        size = jnp.sqrt(jnp.abs(jnp.vdot(v, z)) + np.finfo(float).tiny)
        return v / size, z / size, size

    def iterate(state: Any) -> Any:
        count, residual, x, (v_old, v, z, beta), (w_old, w), (c_old, s_old, c, s) = state
        image = matrix(z)
        alpha = jnp.vdot(image, z)
        v_new, z_new, beta_new = normalised(image - alpha * v - beta * v_old)
        diagonal = c * alpha - c_old * s * beta  # of the Lanczos matrix, after the earlier Givens rotations
        pivot = jnp.hypot(diagonal, beta_new)
        c_new, s_new = diagonal / pivot, beta_new / pivot
        w_new = (z - s_old * beta * w_old - (s * alpha + c_old * c * beta) * w) / pivot
        x += c_new * residual * w_new
        return count + 1, -s_new * residual, x, (v, v_new, z_new, beta_new), (w, w_new), (c, s, c_new, s_new)

    (v, z, size), zero = normalised(right), jnp.zeros_like(right)
    start = 0, size, zero, (zero, v, z, 0 * size), (zero, zero), tuple(jnp.array([1.0, 0, 1, 0]))
    goal = jnp.maximum(rtol * size, 1e-150)
    return lax.while_loop(lambda state: (state[0] < limit) & (jnp.abs(state[1]) > goal), iterate, start)[2]


def with_derivatives(functional: EnergyFunctional, found: Vector) -> Vector:
    """`found`, with the derivatives of the state that stays stationary and keeps its constraints.

    It stays in phase with `found`, and in its place if it is free to move.
    """
    fixed = lax.stop_gradient(functional)
    here, along = fixed.evaluate(found), fixed.projector(found, fixed.free_moves(found))
    scale, is_pinned = here.scale, fixed.is_at_apex(found)

    def state(v: Vector) -> Vector:
        return functional.retract(found + along(v), is_pinned)

    def conditions(v: Vector) -> Vector:  # the gradient of the energy, so that its Jacobian is symmetric
        u, pull_back = jax.vjp(state, v)
        (gradient,) = pull_back(functional.weights * functional.hamiltonian(u))
        return gradient + fixed.weights * scale * (v - along(v))

    def precondition(v: Vector) -> Vector:
        on_surface = along(v := v / fixed.weights)
        return along(fixed.precondition(here, on_surface)) + (v - on_surface) / scale

    def solve(matrix: Operator, right: Vector) -> Vector:
        x = minres(matrix, right, precondition, 1e-11, 5000)
        return nan_where(~(jnp.linalg.norm(matrix(x) - right) <= 1e-6 * jnp.linalg.norm(right)), x)

    def tangent_solve(matrix: Operator, right: Vector) -> Vector:
        return lax.custom_linear_solve(matrix, right, solve, symmetric=True)

    return state(lax.custom_root(conditions, jnp.zeros_like(found), lambda _, v: v, tangent_solve))
