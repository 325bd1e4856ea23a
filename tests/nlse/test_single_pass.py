"""`RK4IP(local_rtol=)`, against exact solutions and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import nlse
from diffphys.nlse.propagation.adaptive import single_pass

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LINE = nlse.Grid([(-16, 16)], [384], "periodic")
(X,) = LINE.coordinates
FOCUSING, PULSE = nlse.Equation(0.5, 1.0), 2 / np.cosh(X)


def second_order_soliton(t):
    """Satsuma and Yajima (1974)."""
    top = 4 * (np.cosh(3 * X) + 3 * np.exp(4j * t) * np.cosh(X)) * np.exp(0.5j * t)
    return top / (np.cosh(4 * X) + 4 * np.cosh(2 * X) + 3 * np.cos(4 * t))


def test_the_error_falls_with_the_local_tolerance_and_is_stated():
    times, errors = [0.0, 0.7, 0.7, 2.0], []
    for local_rtol in (1e-5, 1e-7):
        run = nlse.RK4IP(local_rtol=local_rtol)(FOCUSING, LINE, PULSE, times)
        errors.append(np.abs(run.psi - np.array(list(map(second_order_soliton, times)))).max() / 2)
        assert 0.5 < (run.error - run.grid_error) / errors[-1] < 30
        assert 2 < run.steps * run.dt < 10
    assert errors[0] < 2e-3 and errors[1] < errors[0] / 30


def test_it_has_the_guards_of_the_grid_and_the_box():
    solver = nlse.RK4IP(local_rtol=1e-6)
    with pytest.raises(dp.SolverError, match="does not resolve the state at t = 0.[12]"):
        solver(FOCUSING, LINE, 3 * PULSE, [0.1, 2.0])
    with pytest.warns(UserWarning, match="wrapped round"):  # it is back in the middle at the end
        solver(FOCUSING, LINE, np.exp(4j * np.pi * X) / np.cosh(X), [8 / np.pi])


def test_it_resumes_with_what_it_has_observed(tmp_path, monkeypatch):
    dp.save(tmp_path / "solver.nc", nlse.RK4IP(local_rtol=1e-7))
    solver, calls, advance = dp.load(tmp_path / "solver.nc"), [], single_pass._advance

    def solve(**options):
        return solver(FOCUSING, LINE, PULSE, [0.1, 2.0], observe=lambda t, psi: psi[192], **options)

    def interrupted(*arguments):
        calls.append(float(arguments[1].pilot.t))
        if calls[-1] > 1 and sum(t > 1 for t in calls) == 1:
            raise KeyboardInterrupt
        return advance(*arguments)

    whole = solve()
    monkeypatch.setattr(single_pass, "next_stride", lambda *_: 5)
    monkeypatch.setattr(single_pass, "_advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solve(checkpoint=tmp_path / "state.nc")
    stopped, run = len(calls), solve(checkpoint=tmp_path / "state.nc")
    assert calls[stopped] == calls[stopped - 1] and (run.steps, run.error) == (whole.steps, whole.error)
    assert_allclose(run.observed, [second_order_soliton(t)[192] for t in (0.1, 2.0)], rtol=1e-4)


@pytest.mark.slow
def test_a_spliced_fibre_under_every_transformation():
    """The last member is unresolved."""
    window = nlse.Grid([(-2, 2)], [256], "periodic")

    def observed(p, solver=nlse.RK4IP(local_rtol=1e-8)):  # noqa: B008
        fibre = nlse.Fibre([-0.02 * p[0], 1e-4], lambda z: jnp.where(z < 0.3, 2e-3, 1e-3) * p[1], 1550)
        pulse = p[2] * 40 / np.cosh(window.coordinates[0] / 0.1)
        run = solver(fibre, window, pulse, [0.1, 1.0], jumps=[0.3])
        return run.psi[0, 128].real + run.final[130].imag

    start = np.array([1.0, 1.3, 0.9])
    points = np.array([start, *(start + 1e-6 * np.eye(3)), *(start - 1e-6 * np.eye(3)), [1.0, 1.0, 30.0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(observed)))(points)
    assert np.isnan(values[-1]) and np.isnan(gradients[-1]).all()
    assert_allclose(gradients[0], (values[1:4] - values[4:7]) / 2e-6, rtol=1e-6)
    assert_allclose(values[0], observed(start, nlse.RK4IP(1e-3)), rtol=1e-5)
