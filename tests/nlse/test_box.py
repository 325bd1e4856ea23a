"""A grid that is too coarse fails, and one that is too small warns or fails. Noise does neither."""

import jax
import numpy as np
import pytest

import diffphys as dp
from diffphys import nlse

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RING = nlse.Grid([(-12, 12)], [192], "periodic")
(X,) = RING.coordinates
CLOUD = np.pi**-0.25 * np.exp(-(X**2) / 2)


def centre(run):
    return nlse.integrate(RING, X * nlse.density(run.final))


@pytest.mark.parametrize("solver", [nlse.SplitStep(), nlse.SplitStep(0.01), nlse.RK4()])
def test_a_falling_cloud_is_right_until_it_outruns_the_grid(solver):
    """By the last time its wavenumber has wrapped round, and is small again."""
    slope, high = nlse.Equation(0.5, 0.0, 100 * X), np.roll(CLOUD, 40)
    assert centre(solver(slope, RING, high, [0.04])) == pytest.approx(5 - 50 * 0.04**2, abs=5e-4)
    with pytest.raises(dp.SolverError, match="does not resolve"):
        solver(slope, RING, high, [0.5])


@pytest.mark.slow
def test_it_is_a_status_under_a_transformation_in_three_dimensions():
    box = nlse.Grid([(0, 1), (0, 1), (-6, 6)], [6, 6, 48], "periodic")
    z = box.coordinates[2]
    psi0 = np.stack([np.exp(-(z**2) / 2), 1e-3 * np.exp(-(z**2) / 2)])  # the faint component falls

    def fall(force):
        equation = nlse.Equation(0.5, -np.eye(2), force * np.stack([0 * z, z]))
        return nlse.SplitStep(0.01, dtype="float32")(equation, box, psi0, [0.32])

    runs = jax.vmap(fall)(np.array([5.0, 80.0]))
    assert runs.status.tolist() == [0, dp.Status.UNRESOLVED] and np.isnan(runs.final[1]).all()


@pytest.mark.parametrize("solver", [nlse.SplitStep(0.005), nlse.RK4(0.005)])
def test_an_initial_state_must_be_resolved_unless_it_is_noise(solver):
    trap = nlse.Equation(0.5, -1.0, X**2 / 2)
    for psi0 in (1 / np.cosh(X / 0.1), 1.0 * (abs(X) < 2), CLOUD * np.exp(22j * X)):
        with pytest.raises(dp.SolverError, match="does not resolve the state at t = 0:"):
            solver(trap, RING, psi0, [1])
    for seed in range(4):
        noise = np.random.default_rng(seed).normal(size=(192, 2)) @ [1, 1j]
        band = np.fft.ifft(noise * (abs(np.fft.fftfreq(192)) < 0.3), norm="ortho")
        for psi0 in (CLOUD + 0.02 * noise, CLOUD + 0.02 * band, 1e-4 * noise + CLOUD, noise):
            assert solver(trap, RING, psi0, [1]).ok


def test_finite_differences_need_more_points_for_a_wave():
    packet, free = CLOUD * np.exp(12j * X), nlse.Equation(0.5, 0.0, 0 * X)
    assert centre(nlse.SplitStep()(free, RING, packet, [0.3])) == pytest.approx(3.6, abs=1e-6)
    with pytest.raises(dp.SolverError, match="more points"):  # it would be 13 % too slow
        nlse.RK4()(free, RING, packet, [0.3])


def test_a_narrow_pulse_that_is_resolved_is_no_collapse():
    coarse, fine = (nlse.Grid([(-12, 12)], [n], "periodic") for n in (192, 768))
    ends = [
        nlse.SplitStep()(nlse.Equation(0.05, 3.0), g, np.exp(-(g.coordinates[0] ** 2) / 2), [1.0]).final
        for g in (coarse, fine)
    ]
    assert np.abs(ends[0] - ends[1][::4]).max() < 3e-3


@pytest.mark.parametrize("dt", [None, 0.1])
def test_a_cloud_that_wraps_round_is_measured(dt):
    """At the last time it is back in the middle."""
    soliton, focusing = nlse.bright_soliton(X, velocity=7.5), nlse.Equation(0.5, 1.0, 0 * X)
    assert nlse.SplitStep(dt, rtol=np.inf)(focusing, RING, soliton, [0.3]).edge_density < 1e-6
    with pytest.warns(UserWarning, match="wrapped round the periodic box along x"):
        assert nlse.SplitStep(dt, rtol=np.inf)(focusing, RING, soliton, [3.2]).edge_density > 0.5


def test_a_broad_cloud_that_wraps_round_is_measured():
    """It starts with 1.3e-3 of its peak density on the faces."""
    soliton = np.exp(1j * np.pi * X / 3) / np.cosh(X / 3)
    with pytest.warns(UserWarning, match="wrapped round"):
        assert nlse.SplitStep()(nlse.Equation(0.5, 1 / 9, 0 * X), RING, soliton, [12.0]).edge_density > 0.5


def test_a_cloud_that_reaches_a_wall_is_measured():
    box = nlse.Grid([(-12, 12)], [192], "dirichlet")
    with pytest.warns(UserWarning, match="reached a wall along x"):
        assert nlse.RK4()(nlse.Equation(0.5, 0.0), box, CLOUD * np.exp(3j * X), [4]).edge_density > 0.1


@pytest.mark.slow
def test_the_default_wall_fails_where_a_chosen_one_warns():
    default, chosen = nlse.Grid([(-50, 50)], [501]), nlse.Grid([(-50, 50)], [501], "msd")
    (x,), defocusing = default.coordinates, nlse.Equation(0.5, -1.0)
    shallow = nlse.grey_soliton(x, velocity=0.93, x0=35)
    assert nlse.RK4()(defocusing, default, shallow, [3]).disturbance < 0.01
    noise = 0.02 * np.random.default_rng(0).normal(size=(501, 2)) @ [1, 1j]
    assert nlse.RK4(0.005)(defocusing, default, 1 + noise, [10]).ok
    for psi0 in (shallow, np.exp(-(x**2) / 800)):
        with pytest.raises(dp.SolverError, match="choose the Grid's boundary"):
            nlse.RK4()(defocusing, default, psi0, [20])
        with pytest.warns(UserWarning, match="not uniform at the MSD boundary"):
            assert nlse.RK4()(defocusing, chosen, psi0, [20]).disturbance > 0.1


def test_a_pump_fills_an_empty_ring_without_a_warning():
    cavity = nlse.Equation(0.5, 0.0, absorption=1.0, terms=nlse.General(lambda psi, t, x: 2j + 0 * psi))
    run = nlse.SplitStep(0.01)(cavity, RING, 0 * X, [1.0])
    np.testing.assert_allclose(run.final, 2 * (1 - np.exp(-1)), rtol=1e-4)
    assert run.norm_change == 1
