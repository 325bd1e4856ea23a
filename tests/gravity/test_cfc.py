"""The metric against TOV stars, rotating stars, and radial integrals for matter with momentum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid

import diffphys as dp
from diffphys import gravity

EOS = gravity.Polytrope(100.0, 2.0)
COARSE = gravity.CFC(points=33, half_width=12.0)
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def star():
    return gravity.TOV()(EOS, 1.28e-3)


def positions(solver, centre=(0, 0, 0)):
    return np.array(np.broadcast_arrays(*(x - c for x, c in zip(solver.coordinates, centre, strict=True))))


def on_faces(field):
    return np.concatenate([np.take(field, [0, -1], axis).ravel() for axis in (-3, -2, -1)])


def central_errors(metric):
    return np.array([metric.central_conformal_factor - 1.193913157, metric.central_lapse - 0.6698612234])


def test_standard_star(star):
    metric = COARSE(star)
    phi, lapse, _ = star.metric(*COARSE.coordinates)
    assert_allclose(central_errors(metric), [5.8e-4, -7.9e-4], rtol=0.05)
    assert_allclose(metric.error, central_errors(metric)[0], rtol=0.15)
    assert_allclose([metric.conformal_factor, metric.lapse], [phi, lapse], atol=8e-4, rtol=0)
    assert_allclose([metric.adm_mass, metric.komar_mass], 1.40015973, rtol=5e-4)
    assert metric.shift.shape == (3, 33, 33, 33) and not np.any(metric.shift)
    assert metric.cycles <= 16 and metric.residual <= 1e-8 and not metric.ambiguous
    assert metric.history.shape[-1] <= 17 and np.nanmin(metric.history[:, -1]) <= 1e-8
    for kind in ("conformal_factor", "lapse", "shift", "history"):
        assert metric.plot(kind=kind).has_data()


def test_the_unstable_star_is_not_mistaken_for_a_weaker_one():
    metric = gravity.CFC(33, 6.3)(gravity.TOV()(EOS, 8e-3))
    assert_allclose([metric.central_conformal_factor, metric.central_lapse], [1.559838, 0.27307], atol=7e-3)


@slow
def test_second_order(star):
    errors = np.array([central_errors(gravity.CFC(points, 12.0)(star)) for points in (33, 65, 129)])
    assert np.abs(errors[1]).max() < 6e-4
    assert_allclose(np.log2(errors[:-1] / errors[1:]), 2, atol=0.06)


def test_a_star_that_does_not_fit_or_is_not_resolved(star):
    with pytest.raises(dp.InputError, match=r"does not fit the box.*8\.125"):
        gravity.CFC(33, 8.0)(star)
    with pytest.raises(dp.SolverError, match="cell or two"):
        gravity.CFC(33, 120.0)(star)
    with pytest.raises(dp.SolverError, match="star has failed"):
        COARSE(jax.tree.map(lambda leaf: leaf + 2 if leaf.dtype == np.int32 else leaf, star))


@slow
def test_no_convergence(star):
    with pytest.raises(dp.SolverError, match="max_cycles"):
        gravity.CFC(17, 12.0, max_cycles=2)(star)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gravity.CFC(points=64), r"2\^k \+ 1"),
        (lambda: gravity.CFC(points=2049), r"2\^k \+ 1"),
        (lambda: gravity.CFC(half_width=-1.0), "half_width"),
        (lambda: gravity.CFC(half_width=[1.0, 2.0]), "one number"),
        (lambda: gravity.CFC(rtol=2), "rtol"),
        (lambda: COARSE(np.ones((33, 33, 33))), "Wrap arrays"),
        (lambda: COARSE(gravity.Matter(energy_star=np.zeros((9, 9, 9)))), "points=9"),
        (
            lambda: COARSE(gravity.Matter(energy_star=gravity.GridField(np.zeros((33,) * 3), 9.0))),
            "half-width 9",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(dp.InputError, match=message):
        call()


@slow
def test_matter_off_the_centre_has_the_same_metric(star):
    """On an infinite lattice a move by whole cells changes nothing, and the faces must not either."""
    energy, stress, _ = star.sources(*positions(COARSE, (3.0, -2.25, 0.75)))
    moved, centred = COARSE(gravity.Matter(energy_star=energy, stress_star=stress)), COARSE(star)
    assert_allclose(moved.lapse[4:, :-3, 1:], centred.lapse[:-4, 3:, :-1], atol=1e-7)
    assert_allclose(moved.adm_mass, centred.adm_mass, rtol=1e-7)
    with pytest.raises(dp.InputError, match="does not fit"):
        COARSE(gravity.Matter(energy_star=star.sources(*positions(COARSE, (5, 0, 0)))[0]))
    assert (COARSE(gravity.Matter(energy_star=0 * energy)).lapse == 1).all()


@slow
def test_binary_of_dust():
    """Outside two round, well-separated lumps φ is that of two points (Brill and Lindquist 1963)."""
    distances = [np.linalg.norm(positions(COARSE, c), axis=0) for c in ((6, 3, 0), (-6, -4.5, 1.5))]
    lumps = [height * np.exp(-(r**2) / 2.5) for height, r in zip((0.004, 0.002), distances, strict=True)]
    metric = COARSE(gravity.Matter(energy_star=sum(lumps)))
    masses = [0.75**3 * (lump / metric.conformal_factor).sum() for lump in lumps]
    exact = sum(mass / (2 * on_faces(r)) for mass, r in zip(masses, distances, strict=True))
    assert_allclose(on_faces(metric.conformal_factor) - 1, exact, rtol=4e-3)


@slow
def test_matter_that_is_not_starred(star, recwarn):
    r = np.linalg.norm(positions(COARSE), axis=0)
    metric = COARSE(gravity.Matter.from_density(EOS, star.profile(r).density))
    assert_allclose(central_errors(metric)[0], metric.error, rtol=0.3)
    assert not recwarn.list
    dense = gravity.TOV()(EOS, 8e-3).profile(r)
    for pressure in (dense.pressure, 0.0):
        with pytest.raises(dp.SolverError, match=r"two metrics.*conformal_factor"):
            COARSE(gravity.Matter.at_rest(dense.energy_density, pressure))
    chosen = COARSE(gravity.Matter.at_rest(dense.energy_density, dense.pressure, branch="less_compact"))
    assert chosen.ambiguous and abs(chosen.central_conformal_factor - 1.22) < 0.02
    assert not COARSE(gravity.Matter.at_rest(dense.energy_density / 5)).ambiguous and not recwarn.list
    right = COARSE(gravity.Matter.from_density(EOS, dense.density, conformal_factor=dense.conformal_factor))
    assert abs(right.central_conformal_factor - 1.56) < 0.03
    with pytest.raises(dp.SolverError, match="critical density"):
        COARSE(gravity.Matter.at_rest(3 * dense.energy_density))


@slow
@pytest.mark.filterwarnings("error")
def test_under_jit_matter_that_is_not_starred_has_its_own_metric_or_none():
    solver = gravity.CFC(33, 9.0)
    r, solve = np.linalg.norm(positions(solver), axis=0), jax.jit(solver.__call__)
    for density in np.geomspace(1.28e-3, 6e-3, 12):
        star = gravity.TOV()(EOS, density)
        metric = solve(gravity.Matter.at_rest(*star.profile(r)[1:3]))
        assert metric.ok if density < 2e-3 else density < 2.9e-3 or not metric.ok
        if metric.ok:
            assert abs(metric.central_conformal_factor - star.central_conformal_factor) < 2 * metric.error
    assert metric.ambiguous and np.isnan(metric.lapse).all() and "two metrics" in metric.message


RADII = np.concatenate([np.linspace(1e-6, 9, 4001), np.geomspace(9, 1e6, 6001)[1:]])


def within(f):
    return cumulative_trapezoid(f, RADII, initial=0)


def beyond(f):
    return -cumulative_trapezoid(f[::-1], RADII[::-1], initial=0)[::-1]


def slope(f):
    return np.gradient(f, RADII)


def inverse_laplacian(l, f):
    r = RADII
    return -(within(f * r ** (l + 2)) / r ** (l + 1) + r**l * beyond(f * r ** (1.0 - l))) / (2 * l + 1)


def inverse_vector_laplacian(p, q):
    """Of the field p(r) e + q(r) (n·e) n, for a constant vector e, in the same form."""
    a, b = inverse_laplacian(0, p + q / 3), inverse_laplacian(2, q)
    divergence = slope(a) + 2 / 3 * slope(b) + 2 * b / RADII
    chi = inverse_laplacian(1, np.where(RADII > 0.005, divergence, 0))
    return a - b / 3 - chi / (4 * RADII), b - (slope(chi) - chi / RADII) / 4


@slow
@pytest.mark.parametrize("motion", ["spin", "drift"])
def test_shift_of_a_slow_star_off_the_centre(star, motion):
    """To first order in the motion the equations reduce to integrals over the radius, out to infinity."""
    r, (phi, lapse, _) = RADII, map(np.asarray, star.metric(RADII, 0, 0))
    density, factor = 8 * np.pi * np.asarray(star.sources(r, 0, 0)[0]), 2 * lapse / phi**6
    x, y, z = place = positions(COARSE, (1.5, -2.25, 0.75))
    distance = np.linalg.norm(place, axis=0) + 1e-12

    def on_grid(f):
        return np.interp(distance, r[20:], f[20:])

    if motion == "spin":
        flow = np.array([-y, x, 0 * z])
        exact = -on_grid(beyond(factor * within(r**4 * density) / r**4)) * flow
    else:
        flow = np.array([0 * x, 0 * y, 1 + 0 * z])
        p, q = inverse_vector_laplacian(density, 0 * r)
        along, radial = slope(p) + q / r, slope(p) / 3 + 4 / 3 * slope(q) - 7 / 3 * q / r
        p, q = inverse_vector_laplacian(factor * density + slope(factor) * along, slope(factor) * radial)
        exact = on_grid(p) * flow + on_grid(q) * place * z / distance**2
    energy, stress, _ = star.sources(x, y, z)
    metric = COARSE(
        gravity.Matter(energy_star=energy, stress_star=stress, momentum_star=1e-4 * energy * flow)
    )
    assert_allclose(1e4 * metric.shift, exact, atol=7e-3 * np.abs(exact).max())
    assert_allclose(1e4 * on_faces(metric.shift), on_faces(exact), atol=3e-3 * np.abs(on_faces(exact)).max())


@slow
def test_the_energy_of_momentum_outside_the_box_counts(star):
    """The mass grows by ∫Â²/(16πφ⁷), less its binding: the box must not matter, though much lies outside."""
    growth = []
    for solver in (COARSE, gravity.CFC(65, 24.0)):
        energy, stress, _ = star.sources(*solver.coordinates)
        fast, still = (
            solver(gravity.Matter(energy_star=energy, stress_star=stress, momentum_star=(0, 0, v * energy)))
            for v in (0.4, 0.0)
        )
        growth.append([fast.adm_mass - still.adm_mass, fast.central_lapse - still.central_lapse])
    assert_allclose(*growth, rtol=3e-3)


@slow
@pytest.mark.parametrize(("axis_ratio", "j_law"), [(0.6, None), (0.7, 1.0)])
def test_rotating_star(axis_ratio, j_law):
    spun, solver = (
        gravity.Rotating(theory="conformally_flat")(EOS, 1.28e-3, axis_ratio=axis_ratio, j_law=j_law),
        gravity.CFC(65, 12.0),
    )
    metric, (x, y, z) = solver(spun), solver.coordinates
    phi, lapse, omega = spun.metric(x, y, z)
    shift = np.array([omega * y, -omega * x, 0 * omega])
    assert_allclose([metric.conformal_factor, metric.lapse], [phi, lapse], atol=3e-4, rtol=0)
    assert_allclose(metric.shift, shift, atol=2e-3 * np.abs(shift).max())
    assert_allclose([metric.adm_mass, metric.komar_mass], spun.mass, rtol=2e-4)
    assert_allclose(metric.angular_momentum, [0, 0, spun.angular_momentum], atol=4e-4)
    assert "angular momentum" in repr(metric) and metric.plot(kind="shift").has_data()


@slow
@pytest.mark.parametrize("moving", [True, False])
def test_derivatives_in_every_input(moving):
    """Random weights on all the fields, faces included, of a lopsided cloud."""
    rng = np.random.default_rng(0)
    place = positions(gravity.CFC(9, 1.0), (0.1, -0.05, 0.0))
    cloud = 1e-3 * np.maximum(0, 1 - (place**2).sum(0) / 0.8)
    point, direction = ((cloud * rng.uniform(0.8, 1, (5, 9, 9, 9)), np.float64(width)) for width in (7, 3))
    weights = rng.normal(size=(5, 9, 9, 9))

    def loss(fields, half_width):
        if moving:
            matter = gravity.Matter(
                energy_star=fields[0], stress_star=fields[1], momentum_star=fields[2:] / 2
            )
        else:
            matter = gravity.Matter.at_rest(fields[0], fields[1] / 10)
        metric = gravity.CFC(9, half_width, rtol=1e-12)(matter)
        stacked = jnp.concatenate([metric.lapse[None], metric.conformal_factor[None], metric.shift])
        return jnp.vdot(weights, stacked) + metric.adm_mass + metric.komar_mass + metric.angular_momentum[0]

    both = jax.jit(jax.value_and_grad(loss, (0, 1)))
    ahead, behind = (
        both(*(x + step * d for x, d in zip(point, direction, strict=True)))[0] for step in (1e-5, -1e-5)
    )
    expected = (ahead - behind) / 2e-5
    assert np.isfinite(expected)
    assert_allclose(sum(map(np.vdot, both(*point)[1], direction)), expected, rtol=1e-6)
    assert_allclose(jax.jit(lambda: jax.jvp(loss, point, direction)[1])(), expected, rtol=1e-7)
