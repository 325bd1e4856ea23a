import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys.core import bracketed_root


def cube_root(a):
    return bracketed_root(lambda x: a - x**3, 0.0, 2.0)


def test_root_and_derivatives_with_nan_outside_the_bracket():
    each = jax.vmap(lambda a: (cube_root(a), jax.grad(cube_root)(a), jax.hessian(cube_root)(a)))
    a = np.array([0.3, 8.0, np.nan])
    expected = a ** (1 / 3), a ** (-2 / 3) / 3, -2 / 9 * a ** (-5 / 3)
    assert_allclose(jax.jit(each)(jnp.array([0.3, 8.0, 9.0])), expected, rtol=1e-14)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.grad])
def test_the_second_derivative_of_roots_in_a_loop(outer):
    """JAX before 0.12 would differentiate the bisection itself, and get zero."""

    def total(a):
        return jax.lax.map(lambda n: jax.jit(cube_root)(n * a), jnp.array([1.0, 8.0])).sum()

    assert_allclose(jax.jit(outer(jax.grad(total)))(0.3), -2 / 3 * 0.3 ** (-5 / 3), rtol=1e-14)
