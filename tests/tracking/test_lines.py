"""Open lines, ranges, rows by name and the survey, against MAD-X."""

import jax
import numpy as np
import pytest
from cpymad.madx import Madx

import diffphys as dp
from diffphys import tracking

LINE = """
beam, particle=electron, energy=100;
d: drift, l=1.3; q: quadrupole, l=0.4, k1=0.9, tilt=0.2; r: quadrupole, l=0.3, k1=-1.4;
b: sbend, l=1.1, angle=0.3, k1=0.1, e1=0.1, tilt=0.4; v: rbend, l=0.9, angle=-0.2, tilt=pi/2;
t: srotation, angle=0.15; s: solenoid, l=0.5, ks=0.3; m: marker; thin: multipole, knl={0.05}, tilt=-0.3;
line: line=(d, q, d, b, m, t, r, v, d, s, thin, d, q);
use, sequence=line;
"""
START = {"beta": (10, 5), "alpha": (0.5, -0.5), "dispersion": (0.1, 0.02, -0.05, 0.01)}


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    (path := tmp_path_factory.mktemp("line") / "line.madx").write_text(LINE)
    return tracking.read_madx(path)


@pytest.fixture(scope="module")
def madx():
    with Madx(stdout=False) as peer:
        peer.input(LINE)
        yield peer


def columns(table, names):
    return np.column_stack([table[name][:-1] for name in names.split()])


def test_a_coupled_line(line, madx):
    start = {
        "betx": 10,
        "bety": 5,
        "alfx": 0.5,
        "alfy": -0.5,
        "dx": 0.1,
        "dpx": 0.02,
        "dy": -0.05,
        "dpy": 0.01,
    }
    table = madx.twiss(**start, r11=0.1, r12=0.3, r21=-0.02, r22=0.05)
    initial = tracking.Initial(**START, coupling=[[0.1, 0.3], [-0.02, 0.05]])
    optics = tracking.twiss(line, initial=initial)
    found = optics.beta, optics.alpha, optics.phase, optics.dispersion, optics.coupling.reshape(-1, 4)
    expected = columns(table, "betx bety alfx alfy mux muy dx dpx dy dpy r11 r12 r21 r22")
    np.testing.assert_allclose(np.hstack(found), expected, rtol=1e-7, atol=1e-8)
    assert "beta at the end" in repr(optics)
    with pytest.raises(dp.InputError, match="open line"):
        _ = optics.emittance


def test_the_orbit_and_the_chromaticity_of_a_line(line):
    """The chromaticity is the change of the phase with δ, for a start that follows the dispersion."""
    orbit, dispersion = np.array([1e-3, 0, -2e-3, 1e-4]), np.array(START["dispersion"])

    def at(delta):
        return tracking.twiss(
            line, delta=delta, initial=tracking.Initial(**START, orbit=orbit + delta * dispersion)
        )

    below, optics, above = at(-1e-5), at(0.0), at(1e-5)
    np.testing.assert_allclose(optics.chromaticity, (above.tune - below.tune) / 2e-5, rtol=1e-6)
    np.testing.assert_allclose(optics.dispersion, (above.orbit - below.orbit) / 2e-5, atol=1e-7)
    np.testing.assert_array_equal(optics.orbit[0], orbit)


def test_a_range_continues_the_ring(steered):
    ring = steered.set({"qf[2]->k1s": 0.05, "cor[3]->hkick": 1e-4})
    whole = tracking.twiss(ring)
    first = ring.indices("qd[7]")[0]
    part = tracking.twiss(ring, initial=whole.at(first - 1), start="qd[7]", end="sf[2]")
    for name in ("beta", "alpha", "orbit", "dispersion", "coupling"):
        np.testing.assert_allclose(
            getattr(part.at("#end"), name), getattr(whole.at("sf[2]"), name), atol=1e-9
        )
    advance = whole.tune - whole.phase[first] + whole.at("sf[2]").phase
    np.testing.assert_allclose(part.tune, advance, atol=1e-9)


def test_rows_by_name(fodo):
    optics, index = tracking.twiss(fodo), fodo.indices("qd")
    np.testing.assert_array_equal(optics.at("QD").beta, np.asarray(optics.beta)[index + 1])
    np.testing.assert_array_equal(optics.at(["qd[2]", "#start"]).s, [optics.s[index[1] + 1], 0])
    assert optics.at("qd[2]").beta.shape == (2,) and "βx" in repr(optics.at("qd"))
    assert tracking.twiss(tracking.Ring.stack([fodo] * 3)).at("qd").orbit.shape == (3, 8, 4)
    with pytest.raises(dp.InputError, match="qdd"):
        optics.at("qdd")
    with pytest.raises(dp.InputError, match="8 elements"):
        tracking.twiss(fodo, start="qd")
    with pytest.raises(dp.InputError, match="Dpx"):
        tracking.Initial((1, 1), dispersion=(0.1, 0))


def test_the_survey(line, madx):
    table = madx.survey(x0=1, y0=2, z0=-3, theta0=3.0, phi0=0.2, psi0=-0.4)
    found = tracking.survey(line, (1, 2, -3), (3.0, 0.2, -0.4))
    np.testing.assert_allclose(
        np.hstack([found.position, found.angles]), columns(table, "x y z theta phi psi"), atol=1e-12
    )
    np.testing.assert_array_equal(found.at("m").position, found.position[5])
    assert "Survey of 13" in repr(found) and found.plot().get_xlabel() == "Z [m]"


@pytest.mark.parametrize("bv", [1, -1])
def test_the_survey_of_either_beam_with_a_skew_thin_dipole(bv, tmp_path):
    text = f"{LINE} beam, bv={bv}; v, k0=-0.2; thin, ksl={{0.1}}; use, sequence=line;"
    (path := tmp_path / "line.madx").write_text(text)
    with Madx(stdout=False) as madx:
        madx.input(text)
        expected = columns(madx.survey(phi0=0.2), "x y z theta phi psi")
        lines = tracking.read_madx(path), tracking.from_madx(madx)
    for line in lines:
        with pytest.warns(UserWarning, match="does not turn the survey"):
            found = tracking.survey(line, angles=(0, 0.2, 0))
        np.testing.assert_allclose(np.hstack([found.position, found.angles]), expected, atol=1e-12)
    with pytest.raises(dp.InputError, match="cannot be set"):
        line.set({"beam->bv": 1})


def test_a_ring_closes(fodo):
    found = tracking.survey(fodo)
    np.testing.assert_allclose(
        [*found.position[-1], *found.angles[-1]], [0, 0, 0, -2 * np.pi, 0, 0], atol=1e-12
    )


@pytest.mark.filterwarnings("ignore:.*as in MAD-X")
def test_ti2(data):
    line = tracking.read_madx(data / "tracking/more/ti2/line.madx")
    end, place = (
        tracking.twiss(line, initial=tracking.Initial((20, 100))).at("#end"),
        tracking.survey(line).at("#end"),
    )
    per_pt = end.dispersion[::2] / line.beam.beta
    expected = [
        29.60056438,
        422.12200175,
        1.16705765,
        -13.3310031,
        11.89269324,
        12.42757531,
        0.65907201,
        -0.06328647,
    ]
    np.testing.assert_allclose([*end.beta, *end.alpha, *end.phase, *per_pt], expected, rtol=1e-7, atol=1e-8)
    expected = [-1317.652117067, -0.217077037, 2658.777134951, -0.829572633, 0.013375554, 0.004139345]
    np.testing.assert_allclose([*place.position, *place.angles], expected, rtol=0, atol=1e-8)


@pytest.mark.slow
def test_derivatives():
    """At a bend of zero angle and on the axis, where fits start."""
    cell = [tracking.Drift("d", l=1), tracking.SBend("b", l=1, angle=0, k1=0.3), tracking.Drift("d", l=1)]
    tracker = tracking.Tracker("matrix")

    def ends(u):
        line = tracking.Ring(cell).set({"b->angle": u[0]})
        initial = tracking.Initial((10 + u[1], 5), dispersion=(u[2], 0, 0, 0), orbit=(u[3], 0, 0, 0))
        end = tracking.twiss(line, tracker, initial=initial).at("#end")
        return end.beta[0] + end.dispersion[0] + end.orbit[0] + tracking.survey(line).position[-1, 0] / 3

    differences = [(ends(step) - ends(-step)) / 2e-5 for step in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(jax.jit(jax.grad(ends))(np.zeros(4)), differences, rtol=1e-7)
