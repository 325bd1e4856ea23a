"""The nonlinear analysis against pyAT and PTC."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import tracking

at = pytest.importorskip("at")
pytestmark = pytest.mark.slow

MATRIX = tracking.Tracker("matrix", slicing="gauss", slices=3)


def to_pyat(ring, slices=1):
    """The same magnets. pyAT's driving terms take each element as a point, so they need many slices."""
    columns, elements = {name: np.asarray(column) for name, column in ring.attributes().items()}, []
    for i, kind in enumerate(ring.kinds):
        length, normal = columns["l"][i], [0, columns["k1"][i], columns["k2"][i] / 2, columns["k3"][i] / 6]
        steps = {"NumIntSteps": -(-40 // slices), "MaxOrder": 3}
        elements.append(at.Marker("entrance"))
        if kind == "drift":
            elements.append(at.Drift("d", length))
        elif kind == "sbend":
            angle = columns["angle"][i] / slices
            elements += slices * [at.Dipole("b", length / slices, angle, PolynomB=normal, **steps)]
        else:
            elements += slices * [at.Multipole("m", length / slices, [0] * 4, normal, **steps)]
    return at.Lattice(elements, energy=1e9, periodicity=1)


@pytest.fixture(scope="module")
def ring():
    """Six cells, of which no two are alike, with long sextupoles, an octupole, and K2 in the bends."""
    d, bend = tracking.Drift("d", l=0.4), tracking.SBend("b", l=1.5, angle=math.pi / 12, k2=0.3)
    focusing = [tracking.Quadrupole("qf", l=0.3, k1=1.7), tracking.Sextupole("sf", l=0.4, k2=1.5)]
    defocusing = [tracking.Quadrupole("qd", l=0.3, k1=-1.6), tracking.Sextupole("sd", l=0.4, k2=-2.5)]
    cell = [focusing, d, bend, d, defocusing, tracking.Octupole("o", l=0.2, k3=20.0), bend, d]
    return tracking.Ring(6 * cell).set({"sf[2]->k2": 4.0, "sd[4]->k2": 1.0, "qf[3]->k1": 1.6})


def peer_terms(ring, slices, kinds, place=0):
    """Extrapolated from two slicings, whose error falls as the square."""
    found = []
    for count in (slices, 2 * slices):
        lattice, second = to_pyat(ring, count), at.RDTType.GEOMETRIC2 in kinds
        index = lattice.get_uint32_index(at.Marker)[place]
        found.append(at.get_rdts(lattice, index, kinds, second_order=second)[2][0])
    return {name: (4 * found[1][name] - found[0][name]) / 3 for name in found[0].dtype.names}


@pytest.mark.parametrize("place", [0, 17])
def test_geometric_terms(ring, place):
    terms, peer = tracking.driving_terms(ring, MATRIX), peer_terms(ring, 6, [at.RDTType.GEOMETRIC1], place)
    for name in terms.GEOMETRIC:
        assert_allclose(terms.along(name)[place], peer[name], rtol=1e-5)


def test_chromatic_terms(ring):
    """pyAT leaves out the focusing by the curvature, so the bends are weak here."""
    ring = ring.set({"b->angle": 1e-3, "b->k2": 100.0, "sf->k2": 500.0, "sd->k2": -800.0, "qf->k1": 1.55})
    terms, peer = tracking.driving_terms(ring, MATRIX), peer_terms(ring, 6, [at.RDTType.CHROMATIC])
    for name in terms.CHROMATIC:
        assert_allclose(terms[name], peer[name], rtol=1e-4)


def test_fourth_order_terms(ring):
    terms, peer = tracking.driving_terms(ring, MATRIX), peer_terms(ring, 24, [at.RDTType.GEOMETRIC2])
    for name in terms.FOURTH_ORDER:
        assert_allclose(terms[name], peer[name], rtol=1e-4)


def test_detuning(ring):
    peer = at.physics.detuning(to_pyat(ring), xm=2e-4, ym=2e-4, npoints=5, nturns=256)[1].T
    detuning = tracking.amplitude_detuning(ring, MATRIX)
    # pyAT's dQx/dJy comes from a horizontal signal of 1 µm, and is far from its own dQy/dJx.
    assert_allclose(detuning.coefficients, [[peer[0, 0], peer[1, 0]], peer[1]], rtol=1e-3)
    assert detuning.error < 1e-5


def test_chromaticity(ring):
    peer, delta, tunes = at.physics.chromaticity(to_pyat(ring), dpm=0.005, npoints=13, order=7)
    found = tracking.nonlinear_chromaticity(ring, MATRIX, delta=delta)
    assert_allclose(found.tune % 1, tunes, atol=1e-8)
    assert_allclose(found.derivatives[1:], peer.T[1:4], rtol=1e-4)


def test_frequency_map(ring):
    x, y, turns = np.array([-8e-3, 2e-3, 9e-3]), np.array([1e-3, 5e-3]), 512
    found = tracking.frequency_map(ring, x, y, 0.01, 2 * turns, MATRIX)
    start = np.zeros((6, x.size * y.size), order="F")
    start[0], start[2], start[4] = np.tile(x, y.size), np.repeat(y, x.size), 0.01
    z = to_pyat(ring).track(start, turns)[0][:, :, 0]
    peer = [at.get_tunes_harmonic(z[k] - z[k].mean(1, keepdims=True)) for k in (0, 2)]
    folded = np.abs(found.tune - np.round(found.tune)).reshape(-1, 2).T
    assert_allclose(folded, np.minimum(peer, 1 - np.array(peer)), atol=1e-6)


def test_alba_in_the_exact_model(data, tmp_path, monkeypatch):
    """Against PTC's normal form, which has the gradient bends and soft faces too. Its actions are 2J."""
    monkeypatch.chdir(tmp_path)
    path = data / "tracking" / "alba.madx"
    with pytest.importorskip("cpymad.madx").Madx(stdout=False) as madx:
        madx.call(str(path))
        madx.input(
            "beam, particle=electron, energy=3; use, sequence=ring; ptc_create_universe;"
            "ptc_create_layout, model=1, method=6, nst=10, exact=true, time=false;"
            + "".join(f"select_ptc_normal, anh{q}={j}, 0;" for q in "xy" for j in ("1, 0", "0, 1"))
            + "".join(f"select_ptc_normal, dq{q}={n};" for n in (1, 2, 3) for q in (1, 2))
            + "ptc_normal, closed_orbit, normal, icase=5, no=4; ptc_end;"
        )
        peer = np.array(madx.table.normal_results.value)
    ring, tracker = tracking.read_madx(path), tracking.Tracker(fringe="ptc", slices=4)
    found = (
        tracking.amplitude_detuning(ring, tracker),
        tracking.nonlinear_chromaticity(ring, tracker, delta=0),
    )
    assert_allclose(found[0].coefficients.ravel(), 2 * peer[:4], rtol=1e-4)
    assert_allclose(found[1].derivatives[1:].ravel(), peer[4:], rtol=1e-4)


def test_a_coupled_ring_with_an_orbit(fodo, tmp_path, monkeypatch):
    """PTC gives the generating function, which is the Hamiltonian over the resonance's divisor."""
    monkeypatch.chdir(tmp_path)
    errors = tracking.Errors(["quadrupole", "sextupole"], dx=4e-4, dy=4e-4, dpsi=1e-2)
    ring, tracker = tracking.with_errors(fodo, 3, errors), tracking.Tracker(slices=4)
    tracking.write_madx(ring, "ring.madx")
    with pytest.importorskip("cpymad.madx").Madx(stdout=False) as madx:
        madx.call("ring.madx")
        madx.input(
            "ptc_create_universe; ptc_create_layout, model=1, method=6, nst=10, exact=true, time=false;"
            "ptc_align; ptc_twiss, icase=4, no=3, closed_orbit, normal, trackrdts;"
            + "".join(f"select_ptc_normal, anh{q}={j}, 0;" for q in "xy" for j in ("1, 0", "0, 1"))
            + "".join(f"select_ptc_normal, dq{q}={n};" for n in (1, 2, 3) for q in (1, 2))
            + "ptc_normal, closed_orbit, normal, icase=5, no=4; ptc_end;"
        )
        peer, table = np.array(madx.table.normal_results.value), madx.table.twissrdt
        generating = {"h" + name[5:14:2]: table[name][-1] for name in table if name.startswith("gnfa")}
    terms = tracking.driving_terms(ring, tracker)
    for name in terms.GEOMETRIC + terms.SKEW[:5]:
        j, k, l, m = map(int, name[1:5])
        divisor = 1 - np.exp(2j * np.pi * np.dot([j - k, l - m], terms.phase[-1]))
        assert_allclose(abs(terms[name] / divisor), generating[name], rtol=1e-6, err_msg=name)
    assert_allclose(tracking.amplitude_detuning(ring, tracker).coefficients.ravel(), 2 * peer[:4], rtol=1e-4)
    chromaticity = tracking.nonlinear_chromaticity(ring, tracker, delta=0)
    assert_allclose(chromaticity.derivatives[1:].ravel(), peer[4:], rtol=1e-4)
