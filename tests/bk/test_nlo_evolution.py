"""The kernels of fits beyond leading order: resummed, with delays, and in full."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate
from scipy.interpolate import make_interp_spline

import diffphys as dp
from diffphys import bk
from diffphys.bk.nlo.two_partons import two_parton_weights
from diffphys.bk.quadrature import Grid, nodes_in

COARSE, R = bk.Solver(1e-4, 100.0, points_per_octave=3, stencil=8), np.array([0.01, 0.3, 1.0, 3.0])
PARENT = bk.RunningCoupling(3.0, "parent", "smooth")


def kernel_of(case):
    if case["equation"] == "ResumBK":
        return bk.RunningCoupling(case["c_sq"], case["coupling"], "smooth", True, k_sub=case["k_sub"])
    kernel = bk.RunningCoupling(case["c_sq"], case["coupling"], "smooth")
    return bk.KinematicalConstraint(kernel, case["y0"]) if "y0" in case else bk.TargetRapidity(kernel)


@pytest.mark.parametrize("number", range(5))
def test_reference_amplitudes_and_published_tables(reference_nlo, number):
    case = reference_nlo["evolution"][number]
    dipole = bk.Solver()(kernel_of(case), bk.MV(case["qs0_sq"], case["gamma"], case["ec"]), 10.0)
    found = dipole(case["r"], np.array(case["y"])[:, None])
    assert_allclose(found, case["N"], rtol=5e-5)
    if "N_table" in case:
        assert_allclose(found, case["N_table"], rtol=case["rtol_table"])
    assert_allclose(dipole.x0, np.exp(-case["y0"]) if "y0" in case else 0.01)


@pytest.mark.slow
def test_full_nlo_against_the_reference_and_nlobk(reference_nlo):
    case = reference_nlo["nlo_bk"]
    kernel, initial, terms = bk.NLO(case["c_sq"]), bk.MV(case["qs0_sq"]), case["at_y0"]
    dipole = bk.Solver()(kernel, initial, 5.0)
    assert_allclose(dipole(case["r"], np.array(case["y"])[:, None]), case["N"], rtol=2e-4)

    grid, r = bk.Solver()._grid(kernel.scales().log_unit, 6)
    operator, n = kernel.operator(grid, np.dtype(float)), initial(r)

    def at_radii(weights, factor=1.0):
        values = factor * jax.jit(lambda weights: weights(n))(weights)
        return make_interp_spline(np.log(r), values / n, 7)(np.log(case["r"])) * initial(case["r"])

    both = at_radii(operator.two_partons, operator.strength)
    gluons = at_radii(two_parton_weights(grid, 0, np.dtype(float)), operator.strength)
    for name, found in {"K1": at_radii(operator.weights), "K2": gluons, "Kf": both - gluons}.items():
        assert_allclose(found, terms[name], rtol=terms["rtol"][name])
    assert_allclose(both, terms["nlobk"]["K2_plus_Kf"], rtol=terms["nlobk"]["rtol_K2_plus_Kf"])


def test_two_partons_leave_the_fixed_points_alone():
    weights = two_parton_weights(Grid(-100.2, 201, 3, 8), 3, np.dtype(float))
    apply = jax.jit(lambda weights, n: weights(n))
    assert np.abs(apply(weights, np.ones(201))[60:]).max() < 1e-10
    assert np.abs(apply(weights, np.zeros(201))[:60]).max() < 1e-22


def test_an_edge_within_a_cell_is_integrated_exactly():
    grid = Grid(-10.2, 24, 3, 8)
    nodes = nodes_in(grid, range(-6, 4))
    for edge in np.random.default_rng(0).uniform(-6, 4, 20) * grid.spacing:

        def angles(u):
            return np.pi - np.arccos(min(1, np.exp(-u) / 2))

        area = (nodes.measure * np.exp(2 * nodes.u + nodes.gap)).sum(axis=-1) * np.pi**2 / 6
        expected = integrate.quad(angles, -6 * grid.spacing, edge, points=[min(edge, -np.log(2))])[0]
        assert_allclose(np.sum(area * nodes.share_below(edge)), expected, rtol=1e-6)


def test_the_delays_vanish_with_the_coupling():
    """With a head start, the constraint changes N at second order in the coupling."""

    def change(alpha_s):
        kernels = bk.FixedCoupling(alpha_s), bk.KinematicalConstraint(bk.FixedCoupling(alpha_s), 30.0)
        plain, delayed = (COARSE(kernel, bk.MV(0.1), 2.0)(R, 2.0) for kernel in kernels)
        return delayed / plain - 1

    assert_allclose(change(2e-3) / change(1e-3), 4, rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [bk.KinematicalConstraint, bk.TargetRapidity])
def test_any_kernel_can_be_delayed_and_the_estimate_covers_the_steps(delay):
    def parent(r, r1, r2):
        return PARENT.effective_coupling(jnp.log(r), 0.0, 1.0)

    built_in = COARSE(delay(PARENT), bk.MV(0.1), 2.0)
    own = COARSE(delay(bk.CustomKernel(parent)), bk.MV(0.1), 2.0)
    assert_allclose(own(R, 2.0), built_in(R, 2.0), rtol=5e-4)
    fine = bk.Solver(1e-4, 100.0, points_per_octave=3, stencil=8, dy=0.025)(delay(PARENT), bk.MV(0.1), 2.0)
    assert np.abs(built_in(R, 2.0) / fine(R, 2.0) - 1).max() < built_in.step_error < 1e-3


KERNELS = {
    "resummed": lambda c_sq, k: bk.RunningCoupling(c_sq, "parent", "smooth", True, k_sub=k),
    "KCBK": lambda c_sq, y0: bk.KinematicalConstraint(bk.RunningCoupling(c_sq, freezing="smooth"), y0),
    "TBK": lambda _, alpha_s: bk.TargetRapidity(bk.FixedCoupling(alpha_s / 4)),
    "NLO": lambda c_sq, k: bk.NLO(c_sq, k),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_gradients_equal_differences_and_fail_with_their_values(name):
    def total(p):
        return jnp.log(COARSE(KERNELS[name](p[0], p[1]), bk.MV(p[2], p[3]), 1.0)(R, 1.0)).sum()

    point, both = np.array([3.0, 0.65, 0.1, 1.1]), jax.jit(jax.value_and_grad(total))
    steps = 1e-5 * np.diag(point)
    differences = [(both(point + step)[0] - both(point - step)[0]) / (2 * step.sum()) for step in steps]
    assert_allclose(both(point)[1], differences, rtol=1e-6, atol=1e-9)
    value, gradient = both(point * [1, -1, 1, 1])
    assert np.isnan(value) and np.isnan(gradient[1:]).all()


@pytest.mark.slow
def test_a_traced_steep_start_runs_on_the_default_grid():
    def solve(solver, gamma):
        return solver(bk.KinematicalConstraint(PARENT), bk.MV(0.1, gamma), 2.0)

    steep, steeper = map(jax.jit(lambda gamma: solve(bk.Solver(1e-4), gamma)), (3.2, 6.0))
    assert_allclose(steep(R, 2.0), solve(bk.Solver(1e-4, points_per_octave=9), 3.2)(R, 2.0), rtol=3e-4)
    assert "points_per_octave to 12" in steeper.message


def test_a_start_that_is_too_steep_names_its_grid():
    physics = bk.FixedCoupling(0.2), bk.MV(0.1, 3.2), 0.4
    with pytest.raises(dp.SolverError, match="too steep for 4 points") as error:
        bk.Solver(1e-3, 50.0)(*physics)
    named = int(re.search(r"points_per_octave=(\d+)", str(error.value))[1])
    assert named == 8 and bk.Solver(1e-3, 50.0, points_per_octave=named)(*physics).ok


@pytest.mark.slow
def test_full_nlo_may_pass_one_behind_a_steep_front(tmp_path):
    dipole = bk.Solver()(bk.NLO(0.3152), bk.MV(0.2, 3.2), 5.0)
    highest = dipole(dipole.r[np.argmax(dipole.values[2])], dipole.y[2])
    assert 1.001 < highest < 1.02 and dipole.step_error < 1e-3
    bk.write_dipole(dipole, tmp_path / "table.dat")
    assert_allclose(bk.read_dipole(tmp_path / "table.dat").values.max(), dipole.values.max(), rtol=1e-3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: bk.RunningCoupling(1.0, k_sub=0.65), "resummed=True"),
        (lambda: bk.FixedCoupling(0.2, resummed=True, k_sub=0.0), "k_sub"),
        (lambda: bk.NLO(-1.0), "c_sq"),
        (lambda: bk.NLO(1.0, None), "k_sub"),
        (lambda: bk.KinematicalConstraint(PARENT, -1.0), "y0"),
        (lambda: bk.KinematicalConstraint(3.0), "kernel must be"),
        (lambda: bk.KinematicalConstraint(bk.NLO(1.0)), "further terms or a memory"),
        (lambda: bk.TargetRapidity(bk.TargetRapidity(PARENT)), "further terms or a memory"),
        (lambda: COARSE(bk.KinematicalConstraint(PARENT, [1.0, 2.0]), bk.MV(0.1)), "vmap"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
