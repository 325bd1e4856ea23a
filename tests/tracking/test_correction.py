"""Response matrices and orbit correction, against closed forms, tracking and differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import InputError, SolverError, Status, tracking
from diffphys.tracking import correct_orbit, response_matrix
from diffphys.tracking.correction.devices import select_correctors, select_monitors

MATRIX, QUIET = tracking.Tracker("matrix"), tracking.Tracker("matrix", throw=False)


def noise(seed, size, count=16):
    return np.random.default_rng(seed).normal(0, size, count)


def kicked(ring, size=3e-4, seed=0):
    return ring.set_values("cor", "hkick", noise(seed, size)).set_values(
        "cor", "vkick", noise(seed + 1, size)
    )


@pytest.fixture(scope="module")
def crooked(steered):
    """Coupled, with tilted correctors and an orbit of millimetres in its sextupoles."""
    ring = kicked(steered).set_values("cor", "tilt", noise(2, 0.2))
    return ring.set_values("quadrupole", "k1s", noise(3, 0.01))


def respond(ring, **options):
    return response_matrix(ring, tracker=MATRIX, **options)


def correct(ring, **options):
    return correct_orbit(ring, tracker=MATRIX, **options)


def shifted(ring, name, change):
    return ring.set({name: ring[name] + change})


def twiss_readings(ring, delta=0.0):
    return np.asarray(tracking.twiss(ring, MATRIX, delta=delta).orbit)[ring.indices("bpm") + 1, ::2].T.ravel()


def test_the_matrix_of_an_ideal_ring_has_the_closed_form(steered):
    """R = √(β β') cos(|Δφ| − πQ) / (2 sin πQ), and the RF takes D D' / (α C) from it."""
    ring = steered.set({"cor->l": 0.0})
    response, optics = respond(ring), tracking.twiss(ring, MATRIX)
    monitors, correctors = ring.indices("bpm") + 1, ring.indices("cor") + 1
    for index, plane in enumerate("xy"):
        beta, phase, half = (
            optics.beta[:, index],
            2 * np.pi * optics.phase[:, index],
            np.pi * optics.tune[index],
        )
        wave = np.cos(np.abs(phase[monitors, None] - phase[correctors]) - half) / (2 * np.sin(half))
        assert_allclose(
            response.block(plane, plane),
            np.sqrt(np.outer(beta[monitors], beta[correctors])) * wave,
            atol=1e-11,
        )
    assert not response.block("x", "y").any() and not response.block("y", "x").any()
    dispersion = optics.dispersion[:, 0]
    assert_allclose(response.dispersion, np.append(dispersion[monitors], np.zeros(16)), atol=1e-12)
    lengthening = np.outer(dispersion[monitors], dispersion[correctors]) / ring.length
    slip = {"path_length": optics.momentum_compaction}
    slip["frequency"] = optics.momentum_compaction - ring["beam->gamma"] ** -2
    for fixed, factor in slip.items():
        change = respond(ring, fixed=fixed).block("x", "x") - response.block("x", "x")
        assert_allclose(change, -lengthening / factor, rtol=1e-9)


def test_all_four_blocks_are_derivatives_of_the_orbit(crooked):
    response = respond(crooked, delta=0.002)
    assert_allclose(response.orbit, twiss_readings(crooked, 0.002), atol=1e-14)
    assert np.abs(response.block("y", "x")).max() > 0.5
    for column, name in enumerate(response.columns):
        up, down = (twiss_readings(shifted(crooked, name, step), 0.002) for step in (1e-8, -1e-8))
        assert_allclose(response.matrix[:, column], (up - down) / 2e-8, atol=1e-7)
    up, down = (twiss_readings(crooked, 0.002 + step) for step in (1e-7, -1e-7))
    assert_allclose(response.dispersion, (up - down) / 2e-7, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("fixed", ["momentum", "path_length"])
def test_finite_kicks_are_differences_of_orbits(crooked, fixed):
    kicks = np.linspace(1e-4, 3e-4, 32)
    linear, one, two = (
        respond(crooked, fixed=fixed, kick=k, sides=n) for k, n in ((0, 2), (kicks, 1), (kicks, 2))
    )
    for column in (3, 20):
        up, down = (
            respond(shifted(crooked, one.columns[column], k), fixed=fixed)
            for k in kicks[column] * np.array([1, -1])
        )
        assert_allclose(
            up.orbit,
            twiss_readings(shifted(crooked, one.columns[column], kicks[column]), up.delta),
            atol=1e-14,
        )
        assert_allclose(one.matrix[:, column], (up.orbit - linear.orbit) / kicks[column], atol=1e-10)
        assert_allclose(two.matrix[:, column], (up.orbit - down.orbit) / (2 * kicks[column]), atol=1e-10)
    for sides in (1, 2):
        errors = [
            respond(crooked, fixed=fixed, kick=k, sides=sides).matrix - linear.matrix for k in (2e-6, 1e-6)
        ]
        assert_allclose(np.log2(np.linalg.norm(errors[0]) / np.linalg.norm(errors[1])), sides, atol=0.01)


def test_order_and_labels(fodo):
    kinds = [tracking.HKicker("h"), tracking.VKicker("v"), tracking.Kicker("k"), tracking.Monitor("m")]
    ring = fodo.insert(kinds, before="qf[2]").insert(tracking.Monitor("m"), 0)
    assert select_correctors(ring, None).labels == ("h->hkick", "k->hkick", "v->vkick", "k->vkick")
    assert select_correctors(ring, {"y": ["k", "v"]}).labels == ("k->vkick", "v->vkick")
    assert select_monitors(ring, None).labels == ("m[1]:x", "m[2]:x", "m[1]:y", "m[2]:y")
    assert select_monitors(ring, {"x": np.array([1, 0])}).labels == ("qf[1]:x", "m[1]:x")


@pytest.mark.slow
def test_correctors_that_made_the_orbit_are_undone(crooked):
    result = correct(crooked)
    assert_allclose(result.before, twiss_readings(crooked), atol=1e-14)
    assert_allclose(result.kicks, -np.append(noise(0, 3e-4), noise(1, 3e-4)), atol=1e-14)
    assert_allclose(twiss_readings(result.ring), 0, atol=1e-14)
    assert "32 of 32 singular values" in repr(result) and len(result.plot().lines) == 4


def test_a_target_is_reached_through_the_sextupoles(crooked):
    target = noise(5, 2e-3, 32)
    for fixed in ("momentum", "path_length"):
        result = correct(crooked, target=target, fixed=fixed, cutoff=0.0)
        assert_allclose(twiss_readings(result.ring, result.delta), target, atol=1e-13)
        assert_allclose(respond(result.ring, fixed=fixed).orbit, result.after, atol=1e-13)


@pytest.mark.slow
def test_filters_in_a_linear_ring_are_those_of_linear_algebra(steered):
    ring = kicked(steered.set({"sf->k2": 0.0, "sd->k2": 0.0}))
    response, weights = respond(ring), np.append(np.linspace(0.5, 2, 31), 0)
    matrix, orbit = weights[:, None] * np.asarray(response), weights * response.orbit
    ridge = -np.linalg.solve(matrix.T @ matrix + 9 * np.eye(32), matrix.T @ orbit)
    assert_allclose(correct(ring, weights=weights, regularization=3.0).kicks, ridge, atol=1e-14)
    truncated = []
    for part, count in ((slice(16), 5), (slice(16, 32), 9)):
        u, s, vt = np.linalg.svd(matrix[part, part])
        truncated += list(-vt[:count].T @ (u[:, :count].T @ orbit[part] / s[:count]))
    assert_allclose(correct(ring, weights=weights, singular_values=(5, 9)).kicks, truncated, atol=1e-14)
    assert_allclose(-response.inverse((5, 9), weights=weights) @ response.orbit, truncated, atol=1e-14)


def test_a_ring_without_a_closed_orbit_is_corrected(steered):
    ring = kicked(steered, 0.05)
    with pytest.raises(SolverError):
        respond(ring)
    result = correct(ring)
    assert np.isnan(result.before).all() and "no stable closed orbit" in repr(result)
    assert_allclose(twiss_readings(result.ring), 0, atol=1e-13)


def test_an_unstable_ring_fails(steered):
    ring = steered.set({"qd->k1": 0.5})
    for solve, field in ((response_matrix, "matrix"), (correct_orbit, "kicks")):
        result = solve(ring, tracker=QUIET)
        assert result.status == Status.UNSTABLE and np.isnan(getattr(result, field)).all()


@pytest.mark.slow
def test_a_measured_orbit_is_corrected_on_the_machine(steered):
    machine = kicked(steered, 1e-3)
    measured = twiss_readings(machine)
    result = correct(steered, measured=measured)
    assert_allclose(twiss_readings(result.apply(machine)), 0, atol=1e-13)
    misses = []
    for machine in (kicked(steered, 2e-5), kicked(steered, 1e-5)):
        measured = np.where(np.arange(32) == 4, np.nan, twiss_readings(machine))
        result = correct(steered, measured=measured, singular_values=12)
        assert np.isnan(result.after).sum() == 1 and np.nanstd(result.after) < 0.1 * np.nanstd(measured)
        misses.append(np.nanstd(twiss_readings(result.apply(machine)) - result.after))
    assert_allclose(misses[0] / misses[1], 4, rtol=0.05)  # the prediction is right to first order
    masked = np.ma.masked_array(np.nan_to_num(measured, nan=0.01), np.isnan(measured))
    assert_allclose(correct(steered, measured=masked, singular_values=12).kicks, result.kicks)


@pytest.mark.slow
def test_errors_of_magnets_correctors_and_monitors_count(steered):
    errors = [
        tracking.Errors("quadrupole", dx=1e-4, dy=1e-4),
        tracking.Errors("cor", dx=1e-3, dpsi=0.1, dk=0.1),
        tracking.Errors("bpm", dx=1e-3, dy=1e-3, dpsi=0.1),
    ]
    ring = tracking.with_errors(steered, jax.random.key(0), *errors)
    dx, dy, roll = (ring.values("bpm", name) for name in ("dx", "dy", "dpsi"))

    def read(ring):
        x, y = twiss_readings(ring).reshape(2, 16)
        seen = (x - dx + 1j * (y - dy)) * np.exp(-1j * roll)
        return np.append(seen.real, seen.imag)

    response = respond(ring)
    assert_allclose(response.orbit, read(ring), atol=1e-14)
    for column in (2, 25):
        up, down = (read(shifted(ring, response.columns[column], step)) for step in (1e-8, -1e-8))
        assert_allclose(response.matrix[:, column], (up - down) / 2e-8, atol=1e-7)
    assert_allclose(read(correct(ring).ring), 0, atol=1e-13)


@pytest.mark.slow
def test_a_batch_of_machines(steered):
    rings = [kicked(steered, seed=seed) for seed in (0, 7)] + [steered.set({"qd->k1": 0.5})]
    batch = jax.jit(jax.vmap(lambda ring: correct(ring, singular_values=7)))(tracking.Ring.stack(rings))
    assert batch.ok.tolist() == [True, True, False] and np.isnan(batch.after[2]).all()
    assert_allclose(batch.kicks[1], correct(rings[1], singular_values=7).kicks, atol=1e-15)
    assert_allclose(
        twiss_readings(jax.tree.map(lambda leaf: leaf[1], batch.ring)), batch.after[1], atol=1e-14
    )


@pytest.mark.slow
def test_derivatives_of_a_finite_measurement_with_the_rf_on(crooked):
    def f(p):
        ring = crooked.set({"qf[2]->k1": p[0], "sd->k2": p[1], "cor[3]->tilt": p[2]})
        response = respond(ring, kick=1e-3 * p[3], sides=1, fixed="path_length")
        return jnp.sin(response.matrix).sum() + response.dispersion[5]

    p = np.array([1.6, -5.0, 0.1, 0.2])
    steps = np.diag([1e-6, 1e-4, 1e-4, 1e-5])  # the matrix is itself a difference, with noise of 1e-11
    slopes = [(f(p + step) - f(p - step)) / (2 * step.sum()) for step in steps]
    assert_allclose(jax.jit(jax.grad(f))(p), slopes, rtol=2e-5)


@pytest.mark.parametrize(
    ("solve", "options", "cause"),
    [
        (respond, {"correctors": "qf"}, "a quadrupole"),
        (respond, {"monitors": "solenoid"}, "no element"),
        (respond, {"monitors": {"h": "bpm"}}, "'x' and 'y'"),
        (respond, {"monitors": np.ones(5, bool)}, "mask"),
        (respond, {"kick": 50}, "in rad"),
        (respond, {"kick": np.ones(16)}, "32 entries"),
        (respond, {"sides": 3}, "sides"),
        (respond, {"fixed": "rf"}, "path_length"),
        (respond, {"fixed": "path_length", "delta": 0.01}, "leave delta out"),
        (respond, {"monitors": MATRIX}, "as tracker="),
        (correct, {"measured": np.ones(32)}, "in m"),
        (correct, {"measured": np.zeros((16, 2))}, "16 horizontal and then 16 vertical"),
        (correct, {"measured": np.full(32, np.nan)}, "no readings"),
        (correct, {"target": np.nan}, "not finite"),
        (correct, {"weights": 0.0}, "zero"),
        (correct, {"singular_values": 0.5}, "whole number"),
        (correct, {"regularization": -1.0}, "negative"),
    ],
)
def test_mistakes(steered, solve, options, cause):
    with pytest.raises(InputError, match=cause):
        solve(steered, **options)


def test_constants_are_checked_under_jit(steered):
    options = {"target": jnp.ones(32), "singular_values": jnp.array(3), "delta": jnp.zeros(())}
    with pytest.raises(InputError, match="in m"):
        jax.jit(lambda ring: correct(ring, fixed="path_length", **options))(steered)


def test_a_ring_without_monitors(fodo):
    with pytest.raises(InputError, match="no monitors"):
        respond(fodo)
