"""Solitons and vortices with their complex spectra, against Newton's method and dense matrices in NumPy."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import nlse
from diffphys.nlse.discrete import prepare
from diffphys.nlse.stationary.energy import EnergyFunctional
from diffphys.nlse.stationary.implicit import minres
from diffphys.nlse.stationary.symmetry import free_turns

LINE = nlse.Grid([(-8, 8)], [200], "periodic")
PLANE = nlse.Grid([(-6, 6)] * 2, [32, 32], "periodic")
(X,) = LINE.coordinates
ONE_NODE, TWO_NODES = X * np.exp(-(X**2) / 2), (2 * X**2 - 1) * np.exp(-(X**2) / 2)


def spectrum(g, guess, grid=LINE, count=5, **options):
    equation = nlse.Equation(0.5, -g, sum(x**2 for x in grid.coordinates) / 2)
    state = nlse.stationary_state(equation, grid, guess)
    return state, nlse.bogoliubov(equation, grid, state, count, **options)


def test_minres_solves_an_indefinite_system():
    matrix, right = np.split(np.random.default_rng(0).normal(size=(13, 12)), [12])
    matrix, right, weights = matrix + matrix.T, right[0], np.linspace(1, 2, 12)
    solution = minres(lambda v: matrix @ v, right, lambda v: weights * v, 1e-12, 100)
    assert_allclose(matrix @ solution, right, atol=1e-10)


@pytest.mark.slow
def test_dark_solitons_in_a_trap(tmp_path):
    for guess in (ONE_NODE, np.tanh(X - 0.2) * np.exp(-(X**2) / 20)):
        state, modes = spectrum(100.0, guess)
        assert_allclose([state.chemical_potential, state.energy], [14.8504638, 9.24191499], atol=1e-5)
    assert_allclose(modes.frequencies, [0.7232253, 1, 1.7613531, 2.4965818, 3.2372856], atol=2e-4)
    assert modes.signature.tolist() == [-1, 1, 1, 1, 1] and modes.growth == 0
    assert_allclose(nlse.norm(LINE, modes.u) - nlse.norm(LINE, modes.v), modes.signature, rtol=1e-9)

    state, modes = spectrum(5.0, TWO_NODES)
    assert_allclose([state.chemical_potential, state.energy], [3.67323807, 3.10309838], atol=1e-6)
    assert_allclose(
        modes.frequencies, [0.8873957, 1, 1.9303252 + 0.0294393j, 2.8610745, 3.7775783], atol=1e-5
    )
    assert "unstable, with the growth rate 0.0294" in repr(modes) and "Stationary state" in repr(state)
    dp.save(tmp_path / "both.nc", [state, modes])
    assert repr(list(dp.load(tmp_path / "both.nc"))) == repr([state, modes])
    assert len(modes.plot().lines) == 3
    plt.close("all")

    narrow = nlse.Equation(0.5, -100 * 2.44**0.5, (2.44 * X) ** 2 / 2)  # its lowest frequency is 1.5 % off
    stated = nlse.Equation(0.5, lambda t, x: narrow.s + 0 * x, narrow.potential)  # as a local term
    pinned = nlse.stationary_state(narrow, LINE, X * np.exp(-1.22 * X**2))
    for equation in (narrow, stated):
        with pytest.raises(dp.SolverError, match="pins"):
            nlse.bogoliubov(equation, LINE, pinned)
    with pytest.raises(dp.SolverError, match="guess"):
        nlse.stationary_state(nlse.Equation(0.5, -5.0, X**2 / 2), LINE, TWO_NODES, max_iterations=1)


@pytest.mark.slow
def test_derivatives_of_a_state_and_its_growth():
    def values(g):
        state, modes = spectrum(g, TWO_NODES)
        return jnp.stack(
            [state.chemical_potential, state.psi[90].real, modes.growth, *modes.frequencies.real]
        )

    assert_allclose(jax.jacrev(values)(5.0), (values(5.001) - values(4.999)) / 2e-3, rtol=1e-4, atol=1e-7)


@pytest.mark.slow
def test_a_pair_of_vortices_has_no_linear_limit_and_is_found():
    x, y = PLANE.coordinates
    cloud = np.exp(-(x**2 + y**2) / 2)
    pair = nlse.stationary_state(
        nlse.Equation(0.5, -20.0, -np.log(cloud)), PLANE, (x**2 - 1 + 0.7j * y) * cloud
    )
    assert sorted(nlse.find_vortices(PLANE, pair.psi).charge.tolist()) == [-1, 1]


@pytest.mark.slow
def test_a_soliton_that_is_unstable_to_collapse_is_found_from_a_rough_guess():
    """At its norm it is a maximum of the energy in its width, so that descent shrinks or spreads it."""
    equation, exact = (
        nlse.Equation(terms=[nlse.Local(lambda n, t, x: -(n**4) / 4)]),
        np.cosh(3 * X) ** (-1 / 3),
    )
    exact *= 2 ** (1 / 6)
    for width in (0.6, 1.0, 2.0):
        state = nlse.stationary_state(equation, LINE, np.exp(-((X / width) ** 2) / 2), nlse.norm(LINE, exact))
        assert_allclose(state.chemical_potential, -0.5, atol=1e-4)
        assert_allclose(np.abs(state.psi), exact, atol=1e-3)


def test_a_stripe_is_free_to_turn_in_a_round_trap_alone():
    grid = nlse.Grid([(-7, 7)] * 2, [48, 48], "periodic")
    x, y = grid.coordinates
    cloud = np.exp(-(x**2 + y**2) / 2)

    @jax.jit
    def turn(stretch):
        terms = prepare(nlse.Equation(0.5, -20.0, (x**2 + stretch * y**2) / 2), grid)
        functional = EnergyFunctional(terms, jnp.ones(1), grid)
        return free_turns(functional, functional.from_psi(x * cloud + 0j))[0][0, 0, 0]

    assert_allclose(turn(1.0), -y * cloud / np.linalg.norm(y * cloud), atol=1e-8)
    assert not turn(1.001).any()


@pytest.mark.slow
def test_a_vortex_of_charge_two_splits():
    x, y = PLANE.coordinates
    state, modes = spectrum(20.0, (x + 1j * y) ** 2 * np.exp(-(x**2 + y**2) / 2), PLANE, count=3)
    assert_allclose([state.chemical_potential, state.energy], [4.01473439, 3.5332704], atol=1e-5)
    assert_allclose(modes.growth, 0.1472693, atol=2e-4)  # of a mode above those listed
    assert np.abs(modes.frequencies * modes.signature + 0.752839).min() < 2e-4


@pytest.mark.slow
def test_the_snake_instability_of_free_solitons():
    grid = nlse.Grid([(-14, 14), (0, 2 * np.pi / 0.7)], [84, 6], "periodic")
    x, y = grid.coordinates
    equation, pair = nlse.Equation(0.5, -1.0), np.tanh(x - 7) * np.tanh(x + 7) + 0 * y
    state = nlse.stationary_state(equation, grid, pair, nlse.norm(grid, pair))
    modes = nlse.bogoliubov(equation, grid, state, 5)
    assert_allclose(state.chemical_potential, 1, atol=1e-6)
    assert_allclose(modes.frequencies[:4], 0.261666j, atol=2e-4)
    assert modes.frequencies[4].real > 0.1  # the zeros of the translations are left out
