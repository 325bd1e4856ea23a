"""Both propagators on problems with closed forms: moving traps, loss, rotation and several components."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import nlse

RING = nlse.Grid([(-12, 12)], [192], "periodic")
(X,) = RING.coordinates
GAUSSIAN = np.pi**-0.25 * np.exp(-(X**2) / 2)


@pytest.mark.parametrize(
    ("solver", "order"), [(nlse.RK4, 4), (nlse.SplitStep, 2), (lambda dt: nlse.SplitStep(dt, 4), 4)]
)
def test_driven_trap_and_the_order_in_time(solver, order):
    """The centre of a cloud obeys Newton's law in a harmonic trap, whatever the interaction."""
    equation = nlse.Equation(0.5, -2.0, lambda t, x: (x - jnp.sin(2 * t)) ** 2 / 2)
    steps = (0.008, 0.004, 0.002)
    coarse, middle, fine = (solver(dt)(equation, RING, GAUSSIAN, [2.0]).final for dt in steps)
    assert np.log2(np.abs(coarse - middle).max() / np.abs(middle - fine).max()) == pytest.approx(
        order, abs=0.1
    )
    centre = nlse.integrate(RING, X * nlse.density(fine))
    assert centre == pytest.approx((2 * np.sin(2) - np.sin(4)) / 3, abs=3e-4 if solver is nlse.RK4 else 2e-6)


def test_a_potential_function_sees_a_changed_variable():
    wall = {"height": 1.0, "shape": np.ones(192)}

    def potential(t, x):
        return wall["height"] * jnp.asarray(wall["shape"]) * t

    for height, shape in ((1.0, 1.0), (1.0, 2.0), (1.0 + 1e-9, 2.0)):
        wall.update(height=height, shape=np.full(192, shape))
        run = nlse.SplitStep(0.01)(nlse.Equation(0.5, 0.0, potential), RING, np.ones(192), [1.0])
        assert_allclose(run.final, np.exp(-0.5j * height * shape), rtol=1e-13)


def test_a_potential_function_sees_a_changed_jitted_helper():
    def potential(t, x):
        return height(t)

    for end in (1.0, 3.0):
        height = jax.jit(lambda t, end=end: jnp.interp(t, np.array([0.0, 1.0]), np.array([0.0, end])))
        run = nlse.SplitStep(0.01)(nlse.Equation(0.5, 0.0, potential), RING, np.ones(192), [1.0])
        assert_allclose(run.final, np.exp(-0.5j * end), rtol=1e-13)


@pytest.mark.slow
def test_splitting_keeps_the_norm_in_float32():
    run = nlse.SplitStep(1e-3, dtype="float32")(nlse.Equation(0.5, 1.0), RING, nlse.bright_soliton(X), [50])
    assert run.norm_change < 1e-4


@pytest.mark.parametrize("solver", [nlse.RK4(2e-3), nlse.SplitStep(2e-3, order=4)])
def test_two_components_with_rabi_coupling_and_loss(solver):
    """A plane wave in each, against the two ordinary differential equations that remain."""
    from scipy.integrate import solve_ivp

    a, k, loss, offset = np.array([0.5, 0.8]), np.pi / 12, np.array([0.1, 0.0]), np.array([0.0, 0.3])
    s, rabi, start = (
        np.array([[-1.0, 0.4], [0.4, -2.0]]),
        np.array([[0, 0.7], [0.7, 0.1]]),
        np.array([1, 0.5j]),
    )

    def rate(t, c):
        return -1j * ((a * k**2 + offset - 1j * loss - s @ np.abs(c) ** 2) * c + rabi @ c)

    expected = solve_ivp(rate, (0, 2), start, "DOP853", rtol=1e-12, atol=1e-14).y[:, -1]
    equation = nlse.Equation(a, s, offset[:, None], absorption=loss[:, None], rabi=rabi)
    run = solver(equation, RING, start[:, None] * np.exp(1j * k * X), [2.0])
    assert_allclose(run.final, expected[:, None] * np.exp(1j * k * X), rtol=0, atol=1e-8)


def test_manakov_collision_turns_the_polarisation():
    grid = nlse.Grid([(-50, 50)], [512], "periodic")
    (x,) = grid.coordinates
    left, right = (np.asarray(nlse.bright_soliton(x, velocity=c, x0=-15 * c)) for c in (1, -1))
    psi0 = np.outer([1, 0], left) + np.outer([0.5**0.5] * 2, right)
    end = nlse.SplitStep(0.01, order=4)(nlse.Equation(0.5, np.ones((2, 2))), grid, psi0, [32]).final
    powers = nlse.norm(grid, end * (x > 0))
    assert powers[1] / powers.sum() == pytest.approx(1 / 6, abs=2e-5)


def test_an_absorbing_layer_swallows_a_packet():
    equation = nlse.Equation(0.5, 0.0, absorption=nlse.absorbing_layer(RING, width=6, strength=12))
    run = nlse.SplitStep()(equation, RING, GAUSSIAN * np.exp(6j * X), [0.2, 8])
    assert nlse.norm(RING, run.psi[0]) == pytest.approx(1, abs=1e-9) and nlse.norm(RING, run.psi[1]) < 1e-4


@pytest.mark.parametrize(
    ("solver", "boundary", "tolerance"),
    [(nlse.RK4(), "dirichlet", 2e-3), (nlse.SplitStep(2e-3), "periodic", 2e-6)],
)
@pytest.mark.slow
def test_a_rotating_frame_sees_a_swinging_cloud_turn_backwards(solver, boundary, tolerance):
    grid = nlse.Grid([(-7, 7), (-7, 7)], [64, 60], boundary)
    x, y = grid.coordinates
    equation = nlse.Equation(0.5, -3.0, (x**2 + y**2) / 2, rotation=0.4)
    run = solver(equation, grid, np.exp(-((x - 1) ** 2 + y**2) / 2 + 0.5j * y) / np.sqrt(np.pi), [0, 1])
    centre = nlse.integrate(grid, (x + 1j * y) * nlse.density(run.final))
    assert_allclose(centre, (np.cos(1) + 0.5j * np.sin(1)) * np.exp(-0.4j), rtol=0, atol=tolerance)
    assert_allclose(nlse.angular_momentum(grid, run.psi), 0.5, rtol=0, atol=tolerance)
    assert_allclose(*nlse.energy(equation, grid, run.psi), rtol=tolerance)
    assert run.norm_change < 1e-8
