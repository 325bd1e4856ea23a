"""Concrete rings are computed by NumPy: nothing compiles, and the numbers are those of the compiled code."""

import dataclasses
import importlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffphys as dp
from diffphys import tracking
from diffphys.core import arrays
from diffphys.core.tracing.internals import COMPILATION_EVENT
from diffphys.tracking import Particles, Tracker, response_matrix, synchrotron_motion, twiss
from diffphys.tracking.correction import response
from diffphys.tracking.engine import program
from diffphys.tracking.optics import synchrotron

MATRIX = Tracker("matrix")
twiss_module = importlib.import_module("diffphys.tracking.optics.twiss")


@pytest.fixture(autouse=True)
def fresh_budgets(monkeypatch):
    """Other tests may have used them up."""
    for module in (twiss_module, response, synchrotron):
        monkeypatch.setattr(module, "BUDGET", arrays.NumPyBudget(module.BUDGET.seconds))


@pytest.fixture
def compiled():
    """The names of the programs that are compiled, or loaded from disk, during a test."""
    names = []

    def note(event, _, **details):
        if event == COMPILATION_EVENT:
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture(scope="module")
def imperfect(fodo):
    """With kicks, tilts, misalignments, soft pole faces, a solenoid, a thin dipole and a cavity."""
    extras = [
        tracking.Solenoid("sol", l=0.2, ks=0.05),
        tracking.RFCavity("rf", l=0.1, volt=0.5, lag=0.45, harmon=80),
        tracking.Multipole("thin", knl=[1e-3, 0.002], lrad=0.1),
    ]
    ring = fodo.insert(extras, 3).insert(tracking.Monitor("bpm"), before="qf")
    ring = ring.insert(tracking.Kicker("cor", l=0.1, hkick=2e-5, vkick=-1e-5, tilt=0.1), after="sd")
    faces = {"b->e1": 0.002, "b->e2": 0.003, "b->fint": 0.5, "b->hgap": 0.005}
    return ring.set(
        {
            "qf[2]->tilt": 0.01,
            "qf[3]->dx": 1e-4,
            "qd[1]->dtheta": 2e-4,
            "qd->k1s": 1e-3,
            "qd->k1": -1.6,
            **faces,
        }
    )


def assert_agree(concrete, traced, tolerance=1e-11):
    """Each array to this part of its largest entry, or of 1e-3 if that is more."""
    assert jax.tree.structure(concrete) == jax.tree.structure(traced)
    for (path, ours), theirs in zip(
        jax.tree.leaves_with_path(concrete), jax.tree.leaves(traced), strict=True
    ):
        assert (type(ours), ours.shape, ours.dtype) == (type(theirs), theirs.shape, theirs.dtype), path
        scale = max(1e-3, np.abs(np.nan_to_num(np.asarray(theirs))).max())
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=jax.tree_util.keystr(path))


def lowered(ring, tracker, lowest_delta=0.0):
    return program.build_program(ring, {}, np.float64(lowest_delta), tracker.scheme_for(ring), tracker.dtype)


def test_everyday_work_compiles_nothing(imperfect, tmp_path, compiled):
    jax.clear_caches()
    tracking.write_madx(tracking.example_ring(), tmp_path / "ring.madx")
    ring = tracking.read_madx(tmp_path / "ring.madx")
    ring = ring.set({"qf1->k1": 1.001 * float(ring["qf1->k1"])})
    ring = ring.insert(tracking.Marker("here"), after="qf1").set_values("qd1", "dy", 1e-6)
    stack = tracking.Ring.stack([imperfect, imperfect.set({"qf->k1": 1.61})])
    results = [twiss(ring, delta=0.01), twiss(imperfect, Tracker("expanded"))]
    results += [twiss(stack, MATRIX)] if jax.default_backend() == "cpu" else []  # a GPU takes it as one batch
    results += [synchrotron_motion(imperfect), response_matrix(imperfect, kick=1e-5, fixed="frequency")]
    lowered(imperfect, Tracker(cavities=True, radiation=True, apertures=True))
    assert "emittance" in str(results[0]) and "here" in results[0].names and ring.valid()
    for result in results:
        assert np.all(np.asarray(result.ok)) and str(result)
    assert str(ring) and str(ring.beam) and float(ring.beam.gamma) > 1000
    dp.save(tmp_path / "optics.nc", results[0])
    results[0].plot()
    assert compiled == []


def test_twiss_agrees_with_the_compiled_one_and_fails_alike(imperfect):
    quiet = Tracker(throw=False)
    traced = jax.jit(lambda ring, delta: twiss(ring, quiet, delta=delta))
    assert_agree(twiss(imperfect, delta=0.004), traced(imperfect, 0.004), 1e-10)
    for changes, delta, status in [
        ({"qd->k1": 0.5}, 0.0, dp.Status.UNSTABLE),
        ({"cor[1]->hkick": 1.5}, 0.0, dp.Status.NOT_CONVERGED),  # a root of a negative number
        ({}, -0.999, dp.Status.UNRESOLVED),
    ]:
        ring = imperfect.set(changes)
        concrete = twiss(ring, quiet, delta=delta)
        assert concrete.status == status and np.isnan(concrete.tune).all()
        assert_agree(concrete, traced(ring, delta))


def test_responses_agree_with_the_compiled_ones(imperfect, monkeypatch, compiled):
    def measure(ring):
        options = {"correctors": ["cor[1]", "cor[5]"], "tracker": MATRIX, "fixed": "frequency"}
        return response_matrix(ring, **options), response_matrix(ring, kick=1e-4, sides=1, **options)

    concrete = measure(imperfect)
    monkeypatch.setattr(response, "BUDGET", arrays.NumPyBudget(seconds=0.0))
    assert_agree(concrete, measure(imperfect), 1e-10)
    assert "jit(one_sided_response)" in compiled


def test_synchrotron_motion_agrees_with_the_compiled_one_and_fails_alike(imperfect):
    quiet = Tracker("matrix", cavities=True, radiation=True, throw=False)
    traced = jax.jit(lambda ring: synchrotron_motion(ring, quiet))
    for changes, status in [
        ({}, dp.Status.OK),
        ({"qd->k1": -0.5}, dp.Status.UNSTABLE),
        ({"rf->volt": 1e-3}, dp.Status.NOT_CONVERGED),
        ({"cor[1]->hkick": 0.5}, dp.Status.NOT_CONVERGED),
    ]:
        concrete, theirs = synchrotron_motion(imperfect.set(changes), quiet), traced(imperfect.set(changes))
        assert concrete.status == status and not concrete.orbit_residual > 1e-9
        assert_agree(*(dataclasses.replace(x, orbit_residual=x.status) for x in (concrete, theirs)), 1e-9)


def test_the_lowered_ring_agrees_with_the_compiled_one(imperfect):
    ring = tracking.with_aperture(imperfect, "qf", "octagon", [0.03, 0.02, 0.3, 1.2])
    tracker = Tracker(cavities=True, radiation=True, apertures=True)
    traced = jax.jit(lambda ring, delta: program.build_program(ring, {}, delta, scheme, tracker.dtype))
    scheme = tracker.scheme_for(ring)
    for delta, status in (0.0, dp.Status.OK), (-0.999, dp.Status.UNRESOLVED):
        (ours, our_status), (theirs, their_status) = lowered(ring, tracker, delta), traced(ring, delta)
        assert ours.routines == theirs.routines and our_status == their_status == status
        assert_array_equal(ours.codes, theirs.codes)
        assert_allclose(ours.table, theirs.table, rtol=1e-12, atol=1e-17)


def test_a_scan_ends_up_compiled_and_each_ring_repeats_its_tracks(monkeypatch, compiled, tmp_path):
    monkeypatch.setattr(program, "COMPILATION_SECONDS", 5 * program.RING_SECONDS)
    ring = tracking.Ring([tracking.SBend("scanned", l=2 * np.pi, angle=2 * np.pi, k1=-0.3, e1=0.01)])
    rings, start = [ring.set({"scanned->k1": k}) for k in np.linspace(-0.3, -0.4, 8)], Particles(x=1e-3)
    tracks = [MATRIX(each, start, 10).particles.x for each in rings[:5]]
    assert "jit(_assemble)" not in compiled
    MATRIX(rings[0], start, 10, checkpoint=tmp_path / "run.nc")
    tracks += [MATRIX(each, start, 10).particles.x for each in rings[5:]]
    assert compiled.count("jit(_assemble)") == 1
    with monkeypatch.context() as patch:
        patch.setattr(program, "_assemble", spy := mock.Mock(wraps=program._assemble))
        assert_array_equal([MATRIX(each, start, 10).particles.x for each in rings], tracks)
    assert [isinstance(call.args[0].numbers.values, np.ndarray) for call in spy.call_args_list].count(
        False
    ) == 3
    monkeypatch.setattr(program, "_is_for_numpy", lambda *_: False)
    assert_array_equal(MATRIX(rings[0], start, 10, checkpoint=tmp_path / "run.nc").particles.x, tracks[0])


def test_a_hot_loop_ends_up_compiled(monkeypatch, compiled):
    ring = tracking.Ring([tracking.SBend("hot", l=2 * np.pi, angle=2 * np.pi, k1=-0.3)])
    monkeypatch.setattr(twiss_module, "BUDGET", arrays.NumPyBudget(seconds=0.05))
    first = twiss(ring, MATRIX)
    assert compiled == []
    for _ in range(1000):
        last = twiss(ring, MATRIX)
    assert compiled == ["jit(compute_optics)"]
    assert_agree(first, last)
    twiss(ring.insert(tracking.Marker("other"), 0), MATRIX)
    assert len(compiled) == 1


def test_the_choice_of_numpy_holds_for_one_thread():
    def both():
        with ThreadPoolExecutor(1) as pool:
            return arrays.xp.sin is np.sin, pool.submit(lambda: arrays.xp.sin is jnp.sin).result()

    assert arrays.run_in_numpy(both) == (True, True)
    with pytest.raises(ZeroDivisionError):
        arrays.run_in_numpy(lambda: 1 / 0)
    assert arrays.xp.sin is jnp.sin


def test_results_lie_with_a_ring_that_is_committed_to_a_device(fodo):
    device = jax.devices("cpu")[-1]
    tune = twiss(jax.device_put(fodo, device), MATRIX).tune
    assert tune.devices() == {device}
    assert_array_equal(tune, twiss(fodo, MATRIX).tune)


def test_a_map_that_is_not_analytic_has_its_true_slope():
    """A complex step would find no slope in the absolute value."""

    def kinked(state, k):
        return state._replace(px=state.px - k * (jnp.abs(state.x + 1.0) - 1.0))

    cell = [tracking.SBend("b", l=2 * np.pi, angle=2 * np.pi, k1=-0.3)]
    own = twiss(tracking.Ring([cell, tracking.ThinMap("lens", kinked, k=0.05)]), MATRIX)
    built_in = twiss(tracking.Ring([cell, tracking.Multipole("lens", knl=[0, 0.05])]), MATRIX)
    assert_allclose(own.tune[0], built_in.tune[0], rtol=1e-13)
