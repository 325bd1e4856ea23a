"""Ground states and their modes, against converged values, identities and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import nlse

LINE = nlse.Grid([(-12, 12)], [256], "periodic")
(X,) = LINE.coordinates
TRAP = nlse.Equation(0.5, -31.371, X**2 / 2)


@pytest.mark.parametrize(
    ("omega", "beta", "half_widths", "points", "rotation", "mu", "energy"),
    [
        ([1], 3.1371, [12], [256], None, 1.526595, 1.044098),
        ([1], 156.855, [12], [256], None, 19.070459, 11.464486),
        ([1, 1], 100.0, [8, 8], [64, 64], 0.5, 5.551368, 3.868922),  # one vortex, which is not guessed
        pytest.param(
            [1, 2, 4], 200.0, [7.5, 4.5, 3], [48, 40, 32], None, 11.010058, 8.334499, marks=pytest.mark.slow
        ),
    ],
)
def test_trapped_condensates(omega, beta, half_widths, points, rotation, mu, energy):
    grid = nlse.Grid([(-half, half) for half in half_widths], points, "periodic")
    potential = sum((w * x) ** 2 for w, x in zip(omega, grid.coordinates, strict=True)) / 2
    equation = nlse.Equation(0.5, -beta, potential, rotation=rotation)
    state = nlse.ground_state(equation, grid)
    assert_allclose([state.chemical_potential, state.energy], [mu, energy], rtol=0, atol=1e-5)
    assert_allclose([nlse.norm(grid, state.psi), nlse.energy(equation, grid, state.psi)], [1, state.energy])
    if rotation:
        assert nlse.find_vortices(grid, state.psi).charge.tolist() == [1]


def test_units_do_not_matter():
    """Rubidium in SI units, with the equation divided by ħ."""
    length, omega, atoms = 1.1e-6, 600.0, 1e4
    grid = nlse.Grid([(-12 * length, 12 * length)], [256], "periodic")
    equation = nlse.Equation(omega * length**2 / 2, -31.371 * omega * length / atoms, omega * X**2 / 2)
    assert nlse.ground_state(equation, grid, atoms).chemical_potential / omega == pytest.approx(
        6.552683, abs=1e-6
    )


def test_focusing_gives_the_soliton_or_collapses():
    state = nlse.ground_state(nlse.Equation(0.5, 1.0, 0 * X), LINE, 4.0, guess=np.exp(-(X**2)))
    assert_allclose(state.psi, nlse.bright_soliton(X, frequency=2), rtol=0, atol=1e-8)
    with pytest.raises(dp.SolverError, match="collapsed"):
        nlse.ground_state(nlse.Equation(0.5, 1.0, 0 * X), LINE, 400.0, guess=np.exp(-(X**2)))
    with pytest.raises(dp.SolverError, match="did not converge"):
        nlse.ground_state(TRAP, LINE, max_iterations=3)


@pytest.mark.slow
def test_between_walls_the_state_is_stationary_under_rk4():
    grid = nlse.Grid([(0, 5)], [41], "dirichlet")
    equation = nlse.Equation(0.5, -20.0, grid.coordinates[0])
    state = nlse.ground_state(equation, grid)
    end = nlse.RK4(1e-4)(equation, grid, state.psi, [0.5]).final
    assert_allclose(end, state.psi * np.exp(-0.5j * state.chemical_potential), rtol=0, atol=1e-9)


@pytest.mark.slow
def test_components_with_their_own_norms():
    """With equal interactions they share the shape of one component. With stronger mutual ones they part."""

    def solve(mutual):
        equation = nlse.Equation(0.5, -31.371 * jnp.array([[1, mutual], [mutual, 1]]), X**2 / 2)
        return nlse.ground_state(equation, LINE, np.array([0.4, 0.6]))

    mixed, parted = solve(1.0), solve(1.5)
    assert_allclose(mixed.chemical_potential, [6.552683] * 2, atol=1e-6)
    assert_allclose(nlse.norm(LINE, parted.psi), [0.4, 0.6], rtol=1e-12)
    assert np.prod(nlse.integrate(LINE, X * nlse.density(parted.psi))) < -0.1
    slope = jax.jvp(lambda mutual: solve(mutual).energy, (1.5,), (1.0,))[1]
    assert_allclose(slope, 31.371 * nlse.integrate(LINE, nlse.density(parted.psi).prod(0)), rtol=1e-8)


def test_rabi_coupling_lowers_the_energy_by_its_eigenvalue():
    equation = nlse.Equation(0.5, np.full((2, 2), -31.371), X**2 / 2, rabi=[[0.3, 0.4], [0.4, -0.3]])
    assert nlse.ground_state(equation, LINE).energy == pytest.approx(3.981004 - 0.5, abs=1e-6)


@pytest.mark.slow
def test_implicit_derivatives():
    def observed(p):
        state = nlse.ground_state(nlse.Equation(p[0], p[1], lambda t, x: (x - p[2]) ** 2 / 2), LINE, p[3])
        return jnp.stack([state.energy, state.chemical_potential, state.psi[140].real])

    point, values = np.array([0.5, -10.0, 0.1, 1.2]), jax.jit(observed)
    jacobian = jax.jit(jax.jacrev(observed))(point)
    differences = np.array([(values(point + d) - values(point - d)) / 2e-4 for d in 1e-4 * np.eye(4)]).T
    assert_allclose(jacobian, differences, rtol=0, atol=2e-6)
    assert_allclose(jacobian[0, 3], values(point)[1], rtol=1e-9)  # μ = dE/dN


def test_bogoliubov_frequencies():
    modes = nlse.bogoliubov(TRAP, LINE, nlse.ground_state(TRAP, LINE))
    assert_allclose(modes.frequencies, [1, 1.744203, 2.491115, 3.251500, 4.027247], rtol=0, atol=1e-6)
    assert_allclose(nlse.norm(LINE, modes.u) - nlse.norm(LINE, modes.v), 1, rtol=1e-10)


@pytest.mark.slow
def test_the_derivative_of_bogoliubov_frequencies():
    def frequencies(omega):
        equation = nlse.Equation(0.5, -31.371, (omega * X) ** 2 / 2)
        return nlse.bogoliubov(equation, LINE, nlse.ground_state(equation, LINE)).frequencies

    expected = (frequencies(1.0001) - frequencies(0.9999)) / 2e-4
    assert_allclose(jax.jacfwd(frequencies)(1.0), expected, rtol=1e-6)


def test_modes_of_a_uniform_gas_a_saddle_and_another_equation():
    gas, k = nlse.Equation(0.5, -24.0, 0 * X), np.pi / 12 * np.array([1, 1, 2, 2, 3])
    modes = nlse.bogoliubov(gas, LINE, nlse.ground_state(gas, LINE))
    assert_allclose(modes.frequencies, np.sqrt(k**2 / 2 * (k**2 / 2 + 2)), rtol=1e-8)
    with pytest.raises(dp.SolverError, match="saddle"):
        nlse.bogoliubov(TRAP, LINE, nlse.ground_state(TRAP, LINE, guess=X * np.exp(-(X**2) / 4), rtol=1e-7))
    with pytest.raises(dp.SolverError, match="not a stationary state"):
        nlse.bogoliubov(gas, LINE, nlse.ground_state(TRAP, LINE))
