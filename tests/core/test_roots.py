import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from diffphys.core import bracketed_root


def cube_root(a):
    return bracketed_root(lambda x: a - x**3, 0.0, 2.0)


def test_root_and_derivatives_with_nan_outside_the_bracket():
    each = jax.vmap(lambda a: (cube_root(a), jax.grad(cube_root)(a), jax.hessian(cube_root)(a)))
    a = np.array([0.3, 8.0, np.nan])
    expected = a ** (1 / 3), a ** (-2 / 3) / 3, -2 / 9 * a ** (-5 / 3)
    assert_allclose(jax.jit(each)(jnp.array([0.3, 8.0, 9.0])), expected, rtol=1e-14)
