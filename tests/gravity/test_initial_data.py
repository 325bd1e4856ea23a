"""Initial data obey Einstein's constraints and Euler's equation, by finite differences."""

import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import gravity

EOS, STEP = gravity.Polytrope(100, 2), 0.05
CENTRE = np.s_[..., 2, 2, 2]


@pytest.fixture(scope="module")
def spun():
    return gravity.Rotating()(EOS, 2.5e-3, 0.55, 1.5)


def around(star, point):
    return gravity.initial_data(star, coordinates=[c + STEP * np.arange(-2, 3) for c in point])


def slopes(field):
    return np.stack(np.gradient(np.asarray(field), STEP, axis=(-3, -2, -1)))


def constraints(data):
    """The two sides of the Hamiltonian and of the momentum constraint, at the middle node."""
    metric, curvature, v = map(np.asarray, (data.spatial_metric, data.extrinsic_curvature, data.velocity))
    inverse, d = np.linalg.inv(metric.T).T, slopes(metric)
    connection = np.einsum("kl...,ijl...->kij...", inverse, d + d.swapaxes(0, 1) - np.moveaxis(d, 0, 2)) / 2
    change, trace = slopes(connection), np.einsum("kkl...->l...", connection)
    ricci = np.einsum("kkij...->ij...", change) - np.einsum("jkki...->ij...", change)
    ricci += np.einsum("l...,lij...->ij...", trace, connection) - np.einsum(
        "kjl...,lki...->ij...", connection, connection
    )
    mixed = np.einsum("ik...,kj...->ij...", inverse, curvature)
    divergence = np.einsum("iij...->j...", slopes(mixed)) + np.einsum("l...,lj...->j...", trace, mixed)
    divergence -= np.einsum("lij...,il...->j...", connection, mixed)
    lowered = np.einsum("ij...,j...->i...", metric, v)
    inertia = np.asarray(data.energy_density + data.pressure) / (1 - (lowered * v).sum(0))
    scalar = np.einsum("ij...,ij...->...", inverse, ricci) - np.einsum("ij...,ji...->...", mixed, mixed)
    sides = scalar, 16 * np.pi * (inertia - data.pressure), divergence, 8 * np.pi * inertia * lowered
    return [side[CENTRE] for side in sides]


@pytest.mark.parametrize("point", [(2.0, -1.5, 1.0), (0.0, 0.0, 2.0), (5.0, 1.0, 0.0), (-6.0, 5.0, 6.0)])
def test_the_constraints_hold(spun, point):
    curvature, energy, divergence, momentum = constraints(around(spun, point))
    assert_allclose(curvature, energy, atol=2e-4 * 16 * np.pi * 2.5e-3 * 2)
    assert_allclose(divergence, momentum, atol=1e-5)


def test_a_conformally_flat_star_and_a_static_one_obey_them_too():
    for star in (gravity.Rotating(theory="conformally_flat")(EOS, 2.5e-3, 0.7), gravity.TOV()(EOS, 2.5e-3)):
        curvature, energy, divergence, momentum = constraints(around(star, (2.0, -1.5, 1.0)))
        assert_allclose([curvature, *divergence], [energy, *momentum], rtol=1e-3, atol=1e-6)


def test_the_fluid_obeys_euler_s_equation_and_the_j_law(spun):
    data = around(spun, (3.0, 0.0, 1.0))
    x, lapse, v, shift = data.x[:, None, None], data.lapse, data.velocity[1], data.shift[1]
    lorentz = (
        1 - np.einsum("ij...,i...,j...->...", data.spatial_metric, data.velocity, data.velocity)
    ) ** -0.5
    omega, spin = (
        (lapse * v - shift) / x,
        lorentz**2 / lapse * np.einsum("ij...,j...->i...", data.spatial_metric, data.velocity),
    )
    spin = x * spin[1] - data.y[:, None] * spin[0]  # u^t u_φ
    assert_allclose(spin, (1.5 * spun.coordinate_radius) ** 2 * (spun.omega - omega), rtol=1e-4)
    integral = np.log((data.energy_density + data.pressure) / data.density * lapse / lorentz)
    integral -= spin * (spun.omega - omega) / 2
    assert_allclose(integral, -np.log1p(spun.polar_redshift), rtol=1e-5)


def test_the_default_cube_holds_the_baryons_and_other_programs_read_it(spun, tmp_path):
    data = gravity.initial_data(spun, 49)
    dp.save(tmp_path / "star.nc", data)
    with xarray.open_dataset(tmp_path / "star.nc") as file:
        assert file.spatial_metric.dims == ("i", "j", "x", "y", "z")
        assert_allclose(file.lapse.sel(x=0, y=0, z=0, method="nearest"), spun.central_lapse, rtol=1e-7)
        metric, v = file.spatial_metric.values, file.velocity.values
        lorentz = (1 - np.einsum("ij...,i...,j...->...", metric, v, v)) ** -0.5
        baryons = (file.density * lorentz * np.linalg.det(metric.T).T ** 0.5).sum() * np.diff(file.x)[0] ** 3
        assert_allclose(baryons, spun.baryon_mass, rtol=5e-4)
    assert "49 x 49 x 49" in repr(dp.load(tmp_path / "star.nc")) and data.plot().has_data()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"points": 1}, "points must be"),
        ({"half_width": -1.0}, "half_width must be"),
        ({"coordinates": [[0.0, 1.0]] * 2}, "three lists"),
        ({"coordinates": [np.ones((2, 2))] * 3}, "one list"),
        ({"coordinates": [[np.nan]] * 3}, "finite"),
        ({"coordinates": [[0.0]] * 3, "half_width": 1.0}, "not both"),
        ({"points": 4097}, "memory"),
    ],
)
def test_bad_arguments(spun, arguments, cause):
    with pytest.raises(dp.InputError, match=cause):
        gravity.initial_data(spun, **arguments)


def test_a_failed_star_gives_no_data():
    with pytest.raises(dp.SolverError, match="past mass shedding"):
        gravity.initial_data(gravity.Rotating(throw=False)(EOS, 1e-3, 0.4))
