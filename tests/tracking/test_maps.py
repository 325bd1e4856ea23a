"""Each map against facts that do not depend on its formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

from diffphys.tracking.maps import energy, exact, kicks, linear, series
from diffphys.tracking.maps.state import Momentum, State

COS, SIN = np.cos(0.3), np.sin(0.3)
MAPS = {
    "drift": (linear.drift, 1.3),
    "quadrupole": (linear.quadrupole, 0.7, -2.1),
    "skew quadrupole": (linear.skew_quadrupole, 0.7, 1.1, -0.8),
    "bend": (linear.bend, 1.1, 0.6, 0.63, -0.9),
    "edge": (linear.edge, 0.2, 0.17),
    "reference bend": (linear.reference_bend, 0.1, -0.05, 2.0),
    "rotation": (linear.rotation, COS, SIN),
    "solenoid": (linear.solenoid, 1.2, 0.8),
    "exact solenoid": (linear.exact_solenoid, 1.2, 0.8),
    "multipole": (kicks.MultipoleKick(((0, True), (1, False), (3, True), (5, False))), 1e-3, 0.3, 40.0, 2e3),
    "corrected kick": (kicks.MultipoleKick(((2, False), (2, True)), corrected=True), 9.0, -4.0, 0.2),
    "kick with a dipole": (
        kicks.MultipoleKick(((0, False), (1, True), (2, False)), True),
        1e-3,
        0.2,
        9.0,
        0.2,
    ),
    "displacement": (
        exact.displacement,
        *Rotation.from_rotvec([0.1, -0.2, 0.3]).as_matrix().flat,
        0.01,
        0.02,
        0.3,
    ),
    "coast": (energy.coast, 0.1, 5.0, 0.3),
    "cavity": (energy.cavity, 0.01, 2.5, 9.0, 0.3),
    "cubic edge": (kicks.cubic_edge, 5.0),
    "exact drift": (exact.drift, 1.3, 0.4),
    "curved field": (exact.curved_field, 0.4, 0.9, -1.2, 7.0),
    "curved motion": (exact.curved_motion, 0.4, 0.9),
    "face rotation": (exact.face_rotation, COS, SIN),
    "wedge": (exact.wedge, COS, -SIN, 0.9),
    "hard fringe": (exact.Fringe("hard"), 0.9),
    "ptc fringe": (exact.Fringe("ptc"), 0.9, 0.04, 3.0),
    "physical fringe": (exact.Fringe("physical"), -0.9, -0.04, 3.0),
}


def apply(map, parameters, u):
    """The map on (x, px, y, py, δ, path), in which each pair is canonical."""
    out = map(State(*u[:4], u[5]), Momentum.of(u[4]), *parameters)
    return jnp.stack([*out[:4], u[4] if out.delta is None else out.delta, out.path])


@pytest.mark.parametrize("name", MAPS)
def test_symplectic_with_path_length(name):
    map, *parameters = MAPS[name]
    points = np.random.default_rng(1).normal(size=(20, 6)) * 0.04
    jacobians = np.asarray(jax.jit(jax.vmap(jax.jacfwd(lambda u: apply(map, parameters, u))))(points))
    form = np.kron(np.eye(3), [[0, 1], [-1, 0]])
    np.testing.assert_allclose(jacobians @ form @ jacobians.swapaxes(1, 2) - form, 0, atol=1e-13)


def flow(hamiltonian, u, length):
    gradient = jax.jit(jax.grad(hamiltonian))
    form = np.kron(np.eye(3), [[0, 1], [-1, 0]])
    return solve_ivp(lambda _, u: form @ gradient(u), (0, length), u, "DOP853", rtol=1e-13, atol=1e-15).y[
        :, -1
    ]


def kinetic(u, b=0.0):
    return ((u[1] + b * u[2]) ** 2 + (u[3] - b * u[0]) ** 2) / (2 * (1 + u[4]))


def lag(u, b=0.0):
    """P − pz."""
    return 1 + u[4] - jnp.sqrt((1 + u[4]) ** 2 - 2 * (1 + u[4]) * kinetic(u, b))


HAMILTONIANS = {
    "quadrupole": lambda u: kinetic(u) - 2.1 * (u[0] ** 2 - u[2] ** 2) / 2,
    "skew quadrupole": lambda u: kinetic(u) + 1.1 * (u[0] ** 2 - u[2] ** 2) / 2 + 0.8 * u[0] * u[2],
    "bend": lambda u: (
        kinetic(u) + (0.03 - 0.6 * u[4]) * u[0] + (0.6 * 0.63 - 0.9) * u[0] ** 2 / 2 + 0.9 * u[2] ** 2 / 2
    ),
    "solenoid": lambda u: kinetic(u, 0.8),
    "exact solenoid": lambda u: lag(u, 0.8),
}
START = np.array([0.02, -0.03, 0.015, 0.025, 0.04, 0.0])


@pytest.mark.parametrize("name", HAMILTONIANS)
def test_solves_its_hamiltonian(name):
    map, *parameters = MAPS[name]
    expected = flow(HAMILTONIANS[name], START, parameters[0])
    np.testing.assert_allclose(apply(map, parameters, START), expected, rtol=0, atol=1e-13)


def test_curved_motion_has_a_local_error_of_third_order():
    def error(length):
        expected = flow(lambda u: (1 + 0.9 * u[0]) * lag(u) - kinetic(u), START, length)
        return np.abs(apply(exact.curved_motion, (length, 0.9), START) - expected).max()

    assert np.log2(error(0.2) / error(0.1)) == pytest.approx(3, abs=0.05)


def test_wedge_without_field_is_a_face_rotation():
    np.testing.assert_allclose(
        apply(exact.wedge, (COS, SIN, 0.0), START), apply(exact.face_rotation, (COS, SIN), START), atol=1e-16
    )


def test_series_over_their_whole_range():
    phase = np.linspace(0.01, series.MAX_PHASE, 200)
    for w, cos, sin in ((phase**2, np.cos, np.sin), (-(phase**2), np.cosh, np.sinh)):
        np.testing.assert_allclose(series.stumpff(0, w), cos(phase), rtol=0, atol=5e-13)
        np.testing.assert_allclose(series.stumpff(1, w), sin(phase) / phase, rtol=0, atol=5e-14)
    u = np.linspace(0.001, 0.2, 50)
    np.testing.assert_allclose(series.atan_over(u), np.arctan(u) / u, rtol=1e-15)
