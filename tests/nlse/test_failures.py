"""Runs that go wrong say why and when, and bad input is named."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import diffphys as dp
from diffphys import nlse

LINE, RING = nlse.Grid([(-50, 50)], [501], "msd"), nlse.Grid([(-12, 12)], [192], "periodic")
(X,) = RING.coordinates
FREE = nlse.Equation(0.5, -1.0)


def test_msd_needs_a_background(dark):
    (x,), (equation, exact) = LINE.coordinates, dark
    with pytest.raises(dp.SolverError, match="background vanishes at the MSD boundary at t = 0"):
        nlse.RK4()(nlse.Equation(0.5, 1.0), LINE, nlse.bright_soliton(x), [1])
    crossing = nlse.RK4(throw=False)(equation, LINE, exact(x - 40, 0), [30])
    assert "MSD boundary" in crossing.message and 10 < crossing.failure_time < 20
    assert np.isnan(crossing.psi).all()
    with pytest.warns(UserWarning, match="not uniform at the MSD boundary"):
        near = nlse.RK4()(equation, LINE, exact(x - 40, 0), [15])
    assert np.abs(np.abs(near.final) - np.abs(exact(x - 40, 15))).max() < 0.4 * near.disturbance
    with pytest.warns(UserWarning, match="not uniform at the MSD boundary"):
        nlse.RK4()(FREE, LINE, nlse.grey_soliton(x, velocity=0.93, x0=35), [32])


def test_a_state_that_turns_fast_is_not_damped_away():
    deep, gaussian = nlse.Equation(0.5, 0.0, X**2 / 2 - 100), np.pi**-0.25 * np.exp(-(X**2) / 2)
    assert np.abs(nlse.RK4()(deep, RING, gaussian, [5]).final - gaussian * np.exp(497.5j)).max() < 2e-4
    with pytest.raises(dp.SolverError, match="damped away"):
        nlse.RK4(nlse.stable_dt(deep, RING, gaussian))(deep, RING, gaussian, [5])


def test_the_default_step_sees_a_short_pulse():
    pulse = nlse.Equation(0.5, 0.0, lambda t, x: 60 * jnp.exp(-(((t - 1) / 0.05) ** 2)))
    final = nlse.RK4()(pulse, RING, np.ones(192), [20]).final
    assert np.abs(final - np.exp(-3j * np.sqrt(np.pi))).max() < 1e-4


def test_a_coarse_axis_along_which_nothing_varies_is_no_collapse():
    grid = nlse.Grid([(-15, 15), (0, 8)], [128, 8], "periodic")
    start, end = (nlse.second_order_soliton(grid.coordinates[0], t, amplitude=0.5) for t in (0, np.pi))
    assert (
        np.abs(nlse.SplitStep(0.005)(nlse.Equation(0.5, 1.0), grid, start, [np.pi]).final - end).max() < 5e-3
    )


@pytest.mark.parametrize("solver", [nlse.RK4(throw=False), nlse.SplitStep(throw=False)])
@pytest.mark.filterwarnings("ignore:The state has wrapped")
def test_collapse_is_caught_above_the_townes_norm(solver):
    grid = nlse.Grid([(-6, 6), (-6, 6)], 64, "periodic")
    gaussian = np.exp(-sum(x**2 for x in grid.coordinates) / 2) / np.sqrt(np.pi)
    below, above = (solver(nlse.Equation(1.0, 11.7 * share), grid, gaussian, [1.0]) for share in (0.9, 2.0))
    assert below.ok and "blows up" in above.message
    assert 0.2 < above.failure_time < 0.6  # the variance would reach zero at t = 0.54


def test_a_potential_that_outgrows_the_step():
    spike = nlse.Equation(0.5, 0.0, lambda t, x: jnp.where((t > 1.05) & (t < 1.9), 1e3, 0.0))
    with pytest.raises(dp.SolverError, match=r"blows up by t = 1\.\d+: .* dt is unstable"):
        nlse.RK4(0.01)(spike, RING, np.exp(-(X**2)), [32])


def test_splitting_resonates_above_its_limit():
    with pytest.raises(dp.SolverError, match="splitting resonates"):
        seeded = 1 + 1e-9 * np.random.default_rng(0).normal(size=192)
        nlse.SplitStep(np.pi / (0.5 * (70 * np.pi / 12) ** 2 + 1))(FREE, RING, seeded, [100])  # at mode 70
    soliton = nlse.bright_soliton(X, frequency=2)
    assert nlse.SplitStep(0.02)(nlse.Equation(0.5, 1.0), RING, soliton, [10]).ok
    with pytest.raises(dp.SolverError, match="splitting resonates"):
        nlse.SplitStep(0.2)(nlse.Equation(0.5, 1.0), RING, soliton, [100])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nlse.Grid([(1, 0)], [10]), "bounds"),
        (lambda: nlse.Grid([(0, 1)] * 4, 10), "1 to 3 axes"),
        (lambda: nlse.Grid([(0, 1)], [10, 10]), "points has 2 entries"),
        (lambda: nlse.Grid([(0, 1)], [3]), "points must be between 6"),
        (lambda: nlse.Grid([(0, 1)] * 3, 10**6), "more than"),
        (lambda: nlse.Grid([(0, 1)], [10], "open"), "boundary must be one of"),
        (lambda: nlse.Grid([(0, 1)] * 2, 10, ["msd", "dirichlet"]), "one other kind"),
        (lambda: nlse.Equation(1.0, [1.0, 2.0]), "square matrix"),
        (lambda: nlse.Equation(1.0, [[1.0, 2.0], [0.0, 1.0]]), "symmetric"),
        (lambda: nlse.Equation(1.0, 1.0, np.ones(3) * 1j), "absorption"),
        (lambda: nlse.Equation(1.0, 1.0, [np.inf]), "potential has values that are not finite"),
        (lambda: nlse.RK4(-1.0), "dt must be"),
        (lambda: nlse.RK4(scheme="compact"), "scheme"),
        (lambda: nlse.RK4(rtol=0), "rtol"),
        (lambda: nlse.RK4(max_tail=None), "max_tail"),
        (lambda: nlse.RK4()(FREE, RING, X, 1, jumps=[np.nan]), "jumps must be finite"),
        (lambda: nlse.accurate_dt(nlse.RK4(0.1), FREE, RING, X, 1), "without dt"),
        (lambda: nlse.SplitStep(order=3), "order"),
        (lambda: nlse.RK4(backend="kernel")(nlse.Equation(1, np.eye(2)), RING, [X, X], 1), "one component"),
        (lambda: nlse.SplitStep()(FREE, LINE, np.ones(501), 1), "periodic"),
        (lambda: nlse.RK4()(FREE, RING, np.ones(191), 1), r"psi0 must have the shape \(192,\)"),
        (lambda: nlse.RK4()(FREE, RING, X * np.nan, 1), "psi0 has values that are not finite"),
        (lambda: nlse.RK4()(FREE, RING, X, [2, 1]), "rising order"),
        (lambda: nlse.RK4()(FREE, RING, X, []), "times"),
        (lambda: nlse.RK4(1e-12)(FREE, RING, X, 1), "too many"),
        (lambda: nlse.RK4()(FREE, RING, X**0, [0, 1], observe=lambda t, psi: psi[: int(t)]), "same shapes"),
        (lambda: nlse.RK4()(RING, FREE, X, 1), "equation must be"),
        (lambda: nlse.RK4()(nlse.Equation(1, 0, np.ones(5)), RING, X, 1), "potential has the shape"),
        (lambda: nlse.RK4()(nlse.Equation(1, 0, lambda x: x), RING, X, 1), r"potential\(t, x\)"),
        (lambda: nlse.RK4()(nlse.Equation(1, 0, lambda t, x: x * np.sin(t)), RING, X, 1), "jax.numpy"),
        (lambda: nlse.RK4()(nlse.Equation(1, 0, rotation=1), RING, X, 1), "rotation needs"),
        (lambda: jax.jit(lambda t: nlse.RK4()(FREE, RING, X, t))(1.0), "times .* cannot be traced"),
        (lambda: jax.jit(lambda s: nlse.RK4()(nlse.Equation(1, s), RING, X, 1))(1.0), "nlse.stable_dt"),
        (lambda: nlse.ground_state(FREE, LINE), "'msd' fixes no norm"),
        (lambda: nlse.ground_state(FREE, RING, norm=0), "norm must be positive"),
        (lambda: nlse.ground_state(FREE, RING, guess=0 * X), "guess is zero"),
        (lambda: nlse.norm(RING, np.ones(3)), "shape of psi"),
        (lambda: nlse.find_vortices(RING, X), "two axes"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
