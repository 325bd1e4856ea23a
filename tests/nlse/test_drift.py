"""A run estimates the error of its grid, and fails if that is gross. The references are exact solutions."""

import jax
import numpy as np
import pytest

import diffphys as dp
from diffphys import nlse

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RING = nlse.Grid([(-12, 12)], [192], "periodic")
(X,) = RING.coordinates
FOCUSING = nlse.Equation(0.5, 1.0)


def soliton(cells, radians=0.0):
    """A bright soliton of this width when its phase has turned so far, and the time of that."""
    frequency = 0.5 / (cells * RING.spacing[0]) ** 2
    return np.asarray(nlse.bright_soliton(X, radians / frequency, frequency=frequency)), radians / frequency


def off(psi, expected):
    return np.linalg.norm(psi - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("solver", "cells"), [(nlse.SplitStep(), 1.5), (nlse.RK4(), 2.5), (nlse.RK4(scheme="central"), 3.0)]
)
def test_a_narrow_soliton_reports_its_error_and_then_fails(solver, cells):
    start, (end, t) = soliton(cells)[0], soliton(cells, 20)
    run = solver(FOCUSING, RING, start, [t])
    assert 0.8 < run.error / off(run.final, end) < 2 and run.error - run.grid_error < 1e-4
    with pytest.raises(dp.SolverError, match="more points: with 384"):
        solver(FOCUSING, RING, start, [3 * t])


@pytest.mark.parametrize("options", [{"dt": 5e-4}, {"rtol": 0.01}, {"max_tail": 1e-3}])
def test_a_caller_can_accept_the_drift(options):
    start, (end, t) = soliton(2.5)[0], soliton(2.5, 60)
    run = nlse.RK4(**options)(FOCUSING, RING, start, [t])
    assert 0.1 < 0.7 * off(run.final, end) < run.grid_error < 2 * off(run.final, end)


def test_a_moving_packet_and_a_trapped_cloud():
    packet, t = np.exp(-(X**2) / 2 + 3j * X), 1.5
    k = 2 * np.pi * np.fft.fftfreq(192, RING.spacing[0])
    run = nlse.RK4()(nlse.Equation(0.5, 0.0), RING, packet, [t])
    assert 0.8 < run.error / off(run.final, np.fft.ifft(np.exp(-0.5j * t * k**2) * np.fft.fft(packet))) < 3
    cloud = np.exp(-2 * X**2)
    run = nlse.RK4()(nlse.Equation(0.5, 0.0, 8 * X**2), RING, cloud, [5.0])
    assert 1 < run.error / off(run.final, cloud * np.exp(-10j)) < 5


@pytest.mark.parametrize("solver", [nlse.SplitStep(rtol=5e-3), nlse.RK4(rtol=5e-3)])
@pytest.mark.parametrize(("share", "band"), [(5e-5, 1), (1e-2, 1), (3e-3, 0.5)])
def test_noise_on_a_resolved_soliton_is_no_drift(solver, share, band):
    clean = soliton(8)[0]
    noise = np.random.default_rng(0).normal(size=(192, 2)) @ [1, 1j]
    noise = np.fft.ifft(noise * (np.abs(np.fft.fftfreq(192)) <= band / 2))
    noise *= np.sqrt(share) * np.linalg.norm(clean) / np.linalg.norm(noise)
    assert solver(FOCUSING, RING, clean + noise, [20.0]).ok


@pytest.mark.slow
def test_each_member_of_a_batch_has_its_own_verdict():
    starts, t = np.stack([soliton(cells)[0] for cells in (4, 2)]), soliton(2, 40)[1]
    runs = jax.vmap(lambda psi: nlse.RK4(1e-3, rtol=1e-3)(FOCUSING, RING, psi, [t]))(starts)
    assert runs.status.tolist() == [0, dp.Status.UNRESOLVED] and np.isnan(runs.final[1]).all()
    assert 0.7 < runs.grid_error[0] / off(runs.final[0], soliton(4, 10)[0]) < 2
