import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from diffphys.core import checkpointed_scan


def step(carry, x):
    return jnp.sin(carry) + 0.1 * x, carry.sum()


@pytest.mark.parametrize("length", [0, 5, 100, 101])
def test_equals_a_plain_scan(length):
    def outputs(scan):
        def total(start, xs):
            end, ys = scan(step, start, xs, length)
            return end.sum() + ys @ xs

        return jax.value_and_grad(total, (0, 1))(jnp.array([0.3, 0.8]), jnp.linspace(0, 1, length))

    for got, expected in zip(
        *map(jax.tree.leaves, (outputs(checkpointed_scan), outputs(lax.scan))), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-12)


def test_gradient_memory_grows_as_the_square_root():
    def memory(length):
        def total(start):
            return checkpointed_scan(lambda z, _: (jnp.sin(z), None), start, None, length)[0].sum()

        return jax.jit(jax.grad(total)).lower(jnp.ones(1000)).compile().memory_analysis().temp_size_in_bytes

    assert memory(40000) < 11 * memory(400)
