import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys.core import euler_step, rk4_step


def driven(t, y):
    return {"wave": 1j * t * y["wave"], "decay": -(y["decay"] ** 2)}


@pytest.mark.parametrize(("step", "order"), [(euler_step, 1), (rk4_step, 4)])
def test_order_on_a_pytree_that_depends_on_time(step, order):
    @jax.jit
    def errors(count):
        start = {"wave": jnp.array(1 + 0j), "decay": jnp.array(1.0)}
        end = jax.lax.fori_loop(0, count, lambda i, y: step(driven, i / count, y, 1 / count), start)
        return jnp.abs(jnp.array([end["wave"] - np.exp(0.5j), end["decay"] - 0.5]))

    assert_allclose(np.log2(errors(64) / errors(128)), order, atol=0.03)


@pytest.mark.parametrize(("step", "calls"), [(euler_step, 0), (rk4_step, 3)])
def test_a_known_slope_is_not_computed_again(step, calls):
    times = []

    def f(t, y):
        times.append(t)
        return t - y

    result = step(f, 1.0, 3.0, 0.1, slope=-2.0)
    assert len(times) == calls and result == step(f, 1.0, 3.0, 0.1)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_single_precision_is_kept(dtype):
    assert rk4_step(lambda t, y: -y, 0.0, jnp.ones(2, dtype), np.float64(0.1)).dtype == dtype
