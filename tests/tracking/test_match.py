"""Matching: its results are checked by `twiss`, and against the thin-lens cell."""

import jax
import numpy as np
import pytest

import diffphys as dp
from diffphys import tracking
from diffphys.tracking import Target, match

QUADRUPOLES = ["qf->k1", "qd->k1"]


def cell(focusing=0.3, defocusing=-0.3, length=2.0):
    drift = tracking.Drift("d", l=length)
    lenses = tracking.Multipole("f", knl=[0, focusing]), tracking.Multipole("g", knl=[0, defocusing])
    return tracking.Ring([lenses[0], drift, lenses[1], drift])


@pytest.mark.parametrize("start", [(0.3, -0.3), (0.0, 0.0), (3.0, -2.0), (0.2, 0.1)])
def test_the_thin_lens_cell(start):
    """sin(μ/2) = L/2f. All starts but the first are unstable."""
    result = match(cell(*start), ["f->knl[1]", "g->knl[1]"], {"tune": 0.25})
    np.testing.assert_allclose(np.abs(result.values), np.sin(np.pi / 4), rtol=1e-7)


@pytest.mark.parametrize("start", [(1.6, -1.7), (6.0, -1.7), (0.0, -1.7)])
def test_tunes_across_stop_bands_with_chromaticities(fodo, start):
    ring = fodo.set({**dict(zip(QUADRUPOLES, start, strict=True)), "b[3]->k1": 0.03})
    result = match(ring, [*QUADRUPOLES, "sf->k2", "sd->k2"], {"tune": (2.72, 1.31), "chromaticity": (1, 2)})
    optics = tracking.twiss(ring.set(result.strengths))
    np.testing.assert_allclose([optics.tune, optics.chromaticity], [(2.72, 1.31), (1, 2)], rtol=0, atol=1e-6)
    assert "chromaticity" in repr(result)


@pytest.mark.slow
def test_a_start_whose_nearest_stable_island_lacks_the_tunes(data):
    pytest.importorskip("at")
    ring, free = tracking.read_lattice(data / "tracking/more/at/thomx.m"), ["qp4->k1", "qp3->k1"]
    start = ring.set({name: factor * ring[name] for name, factor in zip(free, (0.7, 1.3), strict=True)})
    result = tracking.match(start, free, {"tune": tracking.twiss(ring).tune})
    np.testing.assert_allclose(result.values, [ring[name] for name in free], rtol=1e-6)


def test_inequalities_and_bounds(fodo):
    targets = [
        Target("tune_x", 2.15),
        Target("beta_y", maximum=8.2),
        Target(lambda x: x.emittance, maximum=1e-6),
    ]
    assert tracking.twiss(fodo).beta[:, 1].max() > 8.2
    result = match(fodo, [*QUADRUPOLES, "b->k1"], targets, bounds={"b->k1": (-0.01, 0.01)})
    optics = tracking.twiss(result.ring)
    assert abs(optics.tune[0] - 2.15) < 1e-6 and optics.beta[:, 1].max() <= 8.2
    assert abs(result.strengths["b->k1"]) <= 0.01


@pytest.mark.parametrize(
    "limits", [{"maximum": (0.05, 0.06)}, {"minimum": (0.13, 0.15)}, {"minimum": 0.15, "maximum": 0.3}]
)
def test_a_limit_that_had_to_be_reached_holds_the_solution(limits):
    """Just beyond it, the derivative would be that of a solution which the limit does not move."""
    result = match(cell(), ["f->knl[1]", "g->knl[1]"], Target("tune", **limits))
    np.testing.assert_allclose(result.achieved, result.wanted, rtol=0, atol=2e-6)


def test_a_waist_at_the_end_of_a_line():
    magnets = [
        [tracking.Drift("d", l=1.5), tracking.Quadrupole(f"q{i}", l=0.3, k1=(-1) ** i)] for i in range(5)
    ]
    line, initial = (
        tracking.Ring([magnets, tracking.Drift("d", l=1.5), tracking.Marker("ip")]),
        tracking.Initial((8, 5)),
    )
    targets = [Target("beta", (2, 3), at="ip"), Target("alpha", 0, at="ip"), Target("beta", maximum=40)]
    optics = tracking.twiss(
        match(line, [f"q{i}->k1" for i in range(5)], targets, initial=initial).ring, initial=initial
    )
    np.testing.assert_allclose([optics.beta[-1], optics.alpha[-1]], [(2, 3), (0, 0)], atol=2e-6)
    assert optics.beta.max() <= 40


def test_a_closed_bump_and_a_phase_advance(steered):
    targets = [Target("orbit_x", 1e-3, at="bpm[3]"), Target("orbit_x", 0, at=["bpm[9]", "bpm[10]"])]
    orbit = match(steered, [f"cor[{i}]->hkick" for i in (1, 3, 5)], targets).optics.at("bpm").orbit[:, 0]
    np.testing.assert_allclose([orbit[2], *orbit[6:]], [1e-3, *[0] * 10], atol=1e-8)
    phase = match(steered, "qf->k1", Target("phase_x", 0.3, at="qf[4]", since="qf[3]")).optics.tune[0] / 8
    np.testing.assert_allclose(phase, 0.3, atol=1e-8)


def test_failures_name_their_cause(fodo):
    with pytest.raises(dp.SolverError, match=r"tune_x is 2\.2\d+ for 2\.4"):
        match(fodo, "qf->k1", {"tune_x": 2.4}, bounds={"qf->k1": (1.5, 1.62)})
    with pytest.raises(dp.SolverError, match="No stable ring"):
        match(cell(0.2, 0.1), "f->knl[1]", {"tune_x": 0.2}, bounds={"f->knl[1]": (0.1, 1)})
    failed = match(fodo, "sf->k2", {"tune_x": 2.4}, tracking.Tracker(throw=False))
    assert np.isnan(failed.values).all() and np.isnan(failed.optics.tune).all() and "tune_x" in repr(failed)
    for arguments, cause in [(("betx", 1, "qf"), "beta_x"), (("beta_x", 1), "place"), (("tune",), "value")]:
        with pytest.raises(dp.InputError, match=cause):
            Target(*arguments)
    with pytest.raises(dp.InputError, match="shape"):
        match(fodo, "qf->k1", {"tune": (1, 2, 3)})


@pytest.mark.slow
def test_derivatives():
    def strength(u):
        targets, tracker = {"tune": u[0]}, tracking.Tracker("matrix")
        return match(cell().set({"d->l": u[1]}), ["f->knl[1]", "g->knl[1]"], targets, tracker).values[0]

    u = np.array([[0.2, 2.0], [0.3, 2.5], [0.7, 2.0]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(strength)))(u)
    exact = jax.vmap(jax.value_and_grad(lambda u: 2 * jax.numpy.sin(np.pi * u[0]) / u[1]))(u[:2])
    np.testing.assert_allclose(values[:2], exact[0], rtol=1e-7)
    np.testing.assert_allclose(gradients[:2], exact[1], rtol=1e-6)
    assert np.isnan(values[2]) and np.isnan(gradients[2]).all()
