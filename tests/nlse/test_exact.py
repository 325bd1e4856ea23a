"""The exact solutions satisfy the equation, and the observables have their closed forms on them."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import nlse

SOLUTIONS = [
    (nlse.dark_soliton, {"s": -1.3, "frequency": -0.8, "velocity": 0.4, "x0": 0.2}),
    (nlse.grey_soliton, {"s": -1.3, "background": 1.4, "velocity": 0.6, "x0": 0.2}),
    (nlse.bright_soliton, {"s": 1.3, "frequency": 0.8, "velocity": 0.4, "x0": 0.2}),
    (nlse.peregrine_breather, {"s": 1.3, "amplitude": 0.9}),
    (nlse.akhmediev_breather, {"s": 1.3, "amplitude": 0.9, "modulation": 0.3}),
    (nlse.second_order_soliton, {"s": 1.3, "amplitude": 0.9}),
]


@pytest.mark.parametrize(("solution", "options"), SOLUTIONS)
def test_residual_vanishes(solution, options):
    def residual(x, t):
        def psi(x, t):
            return solution(x, t, a=0.7, **options)

        local = options["s"] * nlse.density(psi(x, t)) * psi(x, t)
        return 1j * jax.jacfwd(psi, 1)(x, t) + 0.7 * jax.jacfwd(jax.jacfwd(psi))(x, t) + local

    x, t = np.append(np.random.default_rng(0).normal(size=(2, 20)), [[0, 2000], [0, 1]], axis=1)
    assert_allclose(jax.jit(jax.vmap(residual))(x, t), 0, atol=1e-11)


def test_peaks_of_the_breathers():
    peaks = nlse.peregrine_breather(0), nlse.akhmediev_breather(0), nlse.second_order_soliton(0, np.pi / 4)
    assert_allclose(np.abs(peaks), [3, 1 + np.sqrt(2), 4], rtol=1e-14)
    with pytest.raises(dp.InputError, match="sound"):
        nlse.grey_soliton(0, velocity=1.1)


@pytest.mark.parametrize(("boundary", "rtol"), [("periodic", 1e-12), ("dirichlet", 2e-5)])
def test_invariants_of_a_bright_soliton(boundary, rtol):
    grid = nlse.Grid([(-30, 30)], [800], boundary)
    psi = nlse.bright_soliton(grid.coordinates[0], np.array([[0.0], [1.0]]), velocity=0.5)
    assert_allclose(nlse.norm(grid, psi), [2, 2], rtol=1e-12)
    assert_allclose(nlse.momentum(grid, psi), [[1], [1]], rtol=rtol)
    assert_allclose(nlse.energy(nlse.Equation(0.5, 1.0), grid, psi), 1 / 4 - 1 / 3, rtol=20 * rtol)


def test_derivatives_are_of_fourth_order_up_to_the_walls():
    grid = nlse.Grid([(0, 1), (0, 2), (1, 2)], [6, 7, 8], "dirichlet")
    x, y, z = grid.coordinates
    psi = 1 + 1j * x * y**4 * z
    current = y**4 * z, 4 * x * y**3 * z, x * y**4 + 0 * z
    expected = [nlse.integrate(grid, np.broadcast_to(j, grid.shape)) for j in current]
    assert_allclose(nlse.momentum(grid, psi), expected, rtol=1e-12)
    about_y = nlse.integrate(grid, z * current[0] - x * current[2])
    assert_allclose(nlse.angular_momentum(grid, psi)[1], about_y, rtol=1e-12)


def test_vortices_are_found_between_the_points():
    rng = np.random.default_rng(0)
    grid = nlse.Grid([(-8, 8), (-6, 6)], [161, 101])
    x, y = grid.coordinates
    places = np.array([-5, -2.5, 0, 2.5, 5]) + 1j * rng.uniform(-3, 3, 5) + rng.uniform(-0.3, 0.3, 5)
    places[2], charges = 0, np.array([1, -1, 1, 1, -1])  # one lies exactly on a point
    cores = [x - z.real + 1j * q * (y - z.imag) for z, q in zip(places, charges, strict=True)]
    found = nlse.find_vortices(grid, np.prod([w / np.sqrt(np.abs(w) ** 2 + 1) for w in cores], axis=0))
    assert found.charge.tolist() == charges.tolist()
    assert_allclose(found.position @ [1, 1j], places, rtol=0, atol=3e-3)


def test_nodal_lines_and_empty_regions_hold_no_vortices():
    grid = nlse.Grid([(-8, 8), (-8, 8)], 64, "periodic")
    x, y = grid.coordinates
    noise = 1e-9 * np.random.default_rng(0).normal(size=(64, 64, 2)) @ [1, 1j]
    psi = np.tanh(x + 0.3 * y - 0.1) * np.exp(0.7j - x**2 - y**2) + noise
    assert not nlse.find_vortices(grid, psi).charge.size
