"""The transposed steps of RK4 against forward mode. Without a GPU, the kernel's code runs on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import nlse
from diffphys.core.devices.kernels import dot
from diffphys.nlse.discrete import Terms
from diffphys.nlse.pairs import Pair
from diffphys.nlse.propagation.steps import rk4_adjoint, rk4_adjoint_gpu, rk4_xla
from diffphys.nlse.propagation.steps.loops import Block, Plan

ON_CPU = jax.default_backend() == "cpu"
needs_gpu = pytest.mark.skipif(ON_CPU, reason="needs an NVIDIA GPU")


def assert_transposed(module, points, boundary, scheme, steps):
    """For each input by itself, ⟨w, J v⟩ = ⟨Jᵀ w, v⟩. ψ has exact zeros away from the walls."""
    rng = np.random.default_rng(points)
    grid, plan = nlse.Grid([(0, 0.3 * points)], [points], boundary), Plan(jax.default_backend(), 16)
    terms = Terms(jnp.asarray(1.1), jnp.asarray(-1.3), *jnp.asarray(0.3 * rng.random((2, points))))
    psi = Pair(*(rng.normal([[1], [0]], 0.1, (2, points)) * (np.arange(points) % 97 != 9)))
    weights, start = Pair(*jnp.asarray(rng.normal(size=(2, points)))), (terms, psi)
    rest = Block(jnp.zeros(()), jnp.asarray(0.015), jnp.int32(steps)), plan, grid, scheme
    wanted = Terms._make(x is not None for x in terms)
    pulled = jax.jit(lambda *start: module.pull_back(start[0], wanted, start[1], weights, *rest))(*start)
    push = jax.jit(lambda *tangent: jax.jvp(lambda *x: rk4_xla.advance(*x, *rest), start, tangent)[1])
    leaves, tree = jax.tree.flatten(start)
    for k in range(len(leaves)):
        direction = tree.unflatten(rng.normal(size=np.shape(x)) * (i == k) for i, x in enumerate(leaves))
        assert_allclose(dot(pulled, direction), dot(weights, push(*direction)), rtol=1e-10)


@pytest.mark.parametrize(
    ("points", "boundary", "scheme"),
    [
        (8, "msd", "2shoc"),
        (40, "msd", "central"),
        (41, "dirichlet", "2shoc"),
        (42, "laplacian_zero", "2shoc"),
        (43, "periodic", "2shoc"),
    ],
)
def test_the_steps_in_xla(points, boundary, scheme):
    assert_transposed(rk4_adjoint, points, boundary, scheme, 5)


@pytest.mark.slow
@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="the kernel needs JAX 0.11.2")
@pytest.mark.parametrize(
    ("points", "boundary", "scheme", "steps"),
    [
        (3074, "msd", "2shoc", 16),  # the wall is just inside a new block
        pytest.param(769, "dirichlet", "2shoc", 16, marks=needs_gpu),
        pytest.param(8, "laplacian_zero", "central", 3, marks=needs_gpu),
        pytest.param(50, "periodic", "2shoc", 16, marks=needs_gpu),
        pytest.param(2305, "periodic", "2shoc", 1, marks=needs_gpu),
    ],
)
def test_the_steps_in_the_kernel(points, boundary, scheme, steps, launch_on_cpu):
    if ON_CPU:
        launch_on_cpu()
    assert_transposed(rk4_adjoint_gpu, points, boundary, scheme, steps)


def test_groups_of_blocks_and_second_derivatives():
    """A plane wave turns by (s n − a k²) t. The run has uneven saves, and too many blocks to keep each."""
    grid, times = nlse.Grid([(0, 2 * np.pi)], [32], "periodic"), np.array([0.01, 0.8, 2.3])

    def loss(s, amplitude):
        run = nlse.RK4(1e-3)(nlse.Equation(0.5, s), grid, amplitude * jnp.ones(32), times)
        return run.psi[:, 3].imag.sum()

    def exact(s, amplitude):
        return (amplitude * jnp.sin(s * amplitude**2 * times)).sum()

    both = [jax.jvp(jax.grad(f, (0, 1)), (-1.2, 0.9), (1.0, 0.5)) for f in (loss, exact)]
    assert_allclose(*both, rtol=1e-9)
