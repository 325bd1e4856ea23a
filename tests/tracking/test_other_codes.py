"""Rings from and to pyAT, Xsuite and elegant, and the elements that their files need."""

import importlib.resources
import math

import jax
import numpy as np
import pytest

import diffphys as dp
from diffphys import tracking
from diffphys.core import InputError

at = pytest.importorskip("at")
pytestmark = pytest.mark.filterwarnings("ignore::at.AtWarning", "ignore:.*AT tracking still assumes")

ENERGY = 3e9
BEAM = tracking.Beam("electron", 3.0)
START = np.array([2e-3, -3e-4, 1.5e-3, 2e-4, 4e-3, 2e-3])  # in pyAT's order: x, px, y, py, δ, ct


def through_at(lattice, start=START):
    return lattice.track(start.copy(), nturns=1)[0].ravel()


def lattice_of(*elements, **settings):
    return at.Lattice(elements, **{"energy": ENERGY, "periodicity": 1} | settings)


def at_tunes(lattice):
    lattice = lattice.disable_6d(copy=True)
    return lattice.get_optics(at.All)[2].mu[-1] * lattice.periodicity / (2 * np.pi)


def fodo(*extra, beam=BEAM):
    quadrupoles = tracking.Quadrupole("qf", l=0.3, k1=1.2), tracking.Quadrupole("qd", l=0.3, k1=-1.3)
    arc = [drift := tracking.Drift("d", l=0.5), tracking.SBend("b", l=1.0, angle=math.pi / 8), drift]
    return tracking.Ring([extra, 8 * [quadrupoles[0], arc, quadrupoles[1], arc]], beam=beam)


def moved(element, **transform):
    at.transform_elem(element, **transform)
    return element


FINE = {"NumIntSteps": 200}
FACES = {"EntranceAngle": 0.1, "ExitAngle": -0.05, "FullGap": 0.04, "FringeInt1": 0.5, "FringeInt2": 0.3}
FRINGES = {"FringeQuadEntrance": 1, "FringeQuadExit": 1}
SHEAR = np.eye(6) + 0.1 * np.array(
    [[0, 3, 0, 0, 1, 0], [0, 0, 0, 0, 2, 0], [0] * 6, [0, 0, -1, 0, 0, 0], [0] * 6, [2, -0.4, 0, 0, 1, 0]]
)
ROLL_OFF = [1, 0.9, 0.5, math.hypot(0.5, 1), 1, 0]
THIRD = [2, 0.3, 1.0, math.hypot(1, 3), 3, math.pi]
# Each with the largest difference in one pass. Those of bends come from the terms of third order,
# and those of wigglers from the abrupt ends of pyAT's field.
ELEMENTS = {
    "quadrupole": (lambda: at.Quadrupole("a", 0.5, 2.0, **FINE, **FRINGES), 1e-12),
    "cut": (lambda: at.Multipole("a", 0.3, [0, 0.1, 3, 9e3], [1e-4, 1, 20, 9e3], MaxOrder=2, **FINE), 2e-9),
    "steering": (lambda: at.Sextupole("a", 0.2, 30, KickAngle=[1e-4, 2e-4], FieldScaling=1.1, **FINE), 1e-10),
    "thin": (lambda: at.ThinMultipole("a", [1e-4, 0.1, 2], [2e-4, 0.2, 3]), 1e-13),
    "corrector": (lambda: moved(at.Corrector("a", 0.2, [1e-4, -2e-4]), tilt=0.1), 1e-12),
    "switched off": (lambda: at.Quadrupole("a", 0.5, 2.0, PassMethod="DriftPass"), 1e-13),
    "no drift": (lambda: at.Drift("a", 0.5, PassMethod="IdentityPass"), 1e-13),
    "bend": (lambda: at.Dipole("a", 1, 0.1, -0.3, **FACES, **FINE, **FRINGES), 3e-8),
    "no fringe": (lambda: at.Dipole("a", 1, 0.1, **FACES, FringeBendEntrance=0, **FINE), 3e-8),
    "scaled bend": (lambda: at.Dipole("a", 1, 0.1, 0.2, **FACES, FieldScaling=1.01, **FINE), 3e-8),
    "tilted bend": (lambda: moved(at.Dipole("a", 1, 0.1, **FINE), tilt_frame=1.0), 1e-11),
    "exact bend": (
        lambda: at.Dipole("a", 1, 0.01, gK=0.2, FringeInt1=9, FullGap=1, PassMethod="ExactSectorBendPass"),
        3e-8,
    ),
    "shifted": (lambda: moved(at.Quadrupole("a", 0.5, 2.0, **FINE), dx=1e-3, dy=2e-3, tilt=0.1), 1e-12),
    "pitched": (lambda: moved(at.Quadrupole("a", 0.5, 2.0, **FINE), dz=1e-3, pitch=1e-3, yaw=2e-3), 1e-12),
    "moved bend": (lambda: moved(at.Dipole("a", 1, 0.1, **FINE), dx=1e-3, dy=1e-3, tilt=1e-3), 1e-11),
    "solenoid": (lambda: at.LongElement("a", 0.5, K=0.4, PassMethod="SolenoidLinearPass"), 1e-12),
    "matrix": (lambda: at.M66("a", SHEAR, Length=0.3), 1e-12),
    "wiggler": (lambda: at.Wiggler("a", 2.0, 0.05, 1.8, Nstep=40), 3e-7),
    "narrow poles": (lambda: at.Wiggler("a", 2.0, 0.05, 1.8, Nstep=40, By=ROLL_OFF), 3e-7),
    "harmonics": (lambda: at.Wiggler("a", 2.0, 0.05, 1.8, Nstep=60, By=np.array([THIRD, ROLL_OFF]).T), 3e-7),
    "helical": (lambda: at.Wiggler("a", 2.0, 0.05, 1.0, Nstep=40, Bx=[1, 0.8, 1, 0, 1, np.pi / 2]), 3e-7),
    "cavity": (lambda: at.RFCavity("a", 1.0, 3e6, 299792458.0, 1, ENERGY, TimeLag=0.1, PhaseLag=0.2), 2e-10),
    "crab": (lambda: at.CrabCavity("a", 1.0, [1e6, 2e6], 299792458.0, 1, TimeLag=0.1), 2e-7),
}


@pytest.mark.parametrize("name", ELEMENTS)
def test_elements_of_pyat_track_alike_in_both_directions(name, one_pass):
    make, tolerance = ELEMENTS[name]
    lattice = lattice_of(make())
    ring, choices = tracking.from_at(lattice), {"cavities": name in ("cavity", "crab")}
    ours = one_pass(ring, START, **choices)
    np.testing.assert_allclose(ours[:5], through_at(lattice)[:5], atol=tolerance, rtol=0)
    np.testing.assert_allclose(ours[5], through_at(lattice)[5], atol=max(tolerance, 3e-9), rtol=0)
    back = tracking.to_at(ring)
    if choices["cavities"]:
        back[0].set_longt_motion(True, new_pass="auto")
    np.testing.assert_allclose(through_at(back), ours, atol=max(3 * tolerance, 1e-8), rtol=0)


MISALIGNED = {"dx": 1e-4, "dy": -2e-4, "ds": 3e-4, "dtheta": 1e-4, "dphi": -2e-4, "dpsi": 3e-4}
OURS = [
    tracking.Quadrupole("a", l=0.2, k1=0.2, k1s=0.05, tilt=0.1, dk=0.01, dknl=[1e-5, 0, 0.3], **MISALIGNED),
    tracking.RBend("a", l=0.5, angle=0.05, k1=0.1, fint=0.5, hgap=0.02, tilt=0.5, dk=1e-3, **MISALIGNED),
    tracking.Octupole("a", l=0.2, k3=50.0, apertype="rectellipse", aperture=[0.02, 0.01, 0.025, 0.015]),
    tracking.Multipole("a", knl=[0.05, 0.01], ksl=[0, 0.01], lrad=0.3, dknl=[1e-5], dx=1e-4),
    tracking.DipEdge("a", h=0.2, e1=0.1, fint=0.5, hgap=0.02, tilt=0.1),
    tracking.HKicker("a", l=0.1, kick=1e-4, tilt=0.3),
    tracking.Separator("a", l=0.3, ex=0.5, ey=1.0),
    tracking.Solenoid("a", l=0.5, ks=0.2, dy=1e-4),
    tracking.Matrix("a", l=0.2, rm12=0.2, rm43=-0.05, rm16=0.1, rm52=0.1, kick2=1e-5),
    tracking.SRotation("a", angle=0.02),
    tracking.Monitor("a", l=0.2),
    tracking.RFCavity("a", l=0.2, volt=1.0, lag=0.45, harmon=60),
]


def assert_same_optics(first, second, tolerance):
    first, second = tracking.twiss(first), tracking.twiss(second)
    np.testing.assert_allclose(second.tune, first.tune, atol=tolerance, rtol=0)
    np.testing.assert_allclose(second.orbit[0], first.orbit[0], atol=tolerance, rtol=0)
    np.testing.assert_allclose(second.dispersion[0], first.dispersion[0], atol=1e3 * tolerance, rtol=0)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("element", OURS, ids=lambda element: element.kind)
def test_rings_keep_their_optics_in_pyat_and_back(element, exact):
    ring = fodo(element)
    lattice, optics = tracking.to_at(ring, exact=exact), tracking.twiss(ring)
    np.testing.assert_allclose(at_tunes(lattice), optics.tune, atol=2e-6 if exact else 5e-5, rtol=0)
    np.testing.assert_allclose(lattice.find_orbit4()[0][:4], optics.orbit[0], atol=5e-7, rtol=0)
    assert_same_optics(ring, tracking.from_at(lattice), 5e-7)


def test_synchrotron_motion_is_that_of_pyat():
    ring = fodo(tracking.RFCavity("rf", volt=0.1, lag=0.5, harmon=8), beam=tracking.Beam("positron", 3.0))
    lattice = tracking.to_at(ring).enable_6d(at.RFCavity, copy=True)
    motion = tracking.synchrotron_motion(ring, tracking.Tracker(cavities=True))
    orbit = lattice.find_orbit6()[0]
    assert abs(orbit[4]) < 1e-8
    assert lattice.get_tune()[2] == pytest.approx(float(motion.tune[2]), rel=1e-4)
    back = tracking.from_at(lattice)
    assert back["rf->harmon"] == 8 and back["rf->lag"] % 1 == pytest.approx(float(ring["rf->lag"]))
    assert back.beam.particle == "positron"


@pytest.mark.parametrize("file", ["hmba.mat", "dba.mat", "thomx.m", "soleil.m", "australian_synchrotron.m"])
def test_the_rings_that_come_with_pyat(file):
    path = str(importlib.resources.files("machine_data") / file)
    ring, lattice = tracking.read_lattice(path), at.load_lattice(path)
    for element in lattice:
        element.NumIntSteps = 100
    assert ring.length == pytest.approx(lattice.circumference)
    tunes = tracking.twiss(ring).tune
    np.testing.assert_allclose(tunes, at_tunes(lattice), atol=2e-6, rtol=0)
    np.testing.assert_allclose(tunes, at_tunes(tracking.to_at(ring)), atol=5e-6, rtol=0)


def test_a_cavity_that_is_off_beside_one_that_is_on_has_no_voltage():
    main, third = (at.RFCavity(name, 0.0, 1e6, 5e8, 1, ENERGY) for name in ("main", "third"))
    third.PassMethod = "IdentityPass"
    lattice = lattice_of(main, third, at.Drift("d", 0.6))
    assert tracking.from_at(lattice).values("rfcavity", "volt").tolist() == [1, 0]
    assert tracking.from_at(lattice.disable_6d(copy=True)).values("rfcavity", "volt").tolist() == [1, 1]


def test_elements_of_one_name_are_a_family():
    magnets = [at.Quadrupole("QF 1", 0.3, k) for k in (1.0, 1.0, 1.1)]
    ring = tracking.from_at(lattice_of(*magnets, at.Marker("QF 1"), at.Drift("2", 1.0), periodicity=2))
    assert ring.names == 2 * ("qf_1", "qf_1", "qf_1", "qf_1.1", "e2")
    np.testing.assert_array_equal(ring.set({"qf_1->k1": 2.0}).values("qf_1", "k1"), 2 * [2, 2, 1.1])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: at.Element("odd", PassMethod="WakeFieldPass"), "WakeFieldPass"),
        (lambda: at.Dipole("odd", 1, 0.1, H1=1.0, PassMethod="BndMPoleSymplectic4E2Pass"), "H1"),
        (lambda: at.Dipole("odd", 1, 0.1, 0.3, PassMethod="ExactRectangularBendPass"), "straight axis"),
        (lambda: at.M66("odd", np.eye(6) + np.eye(6, k=1)), "depends on ct"),
        (lambda: at.Wiggler("odd", 1, 0.1, 1, By=np.array([ROLL_OFF, ROLL_OFF]).T), "several harmonics"),
    ],
)
def test_what_pyat_has_and_we_lack_is_refused_by_name(make, cause):
    with pytest.raises(InputError, match=f"odd has .*{cause}"):
        tracking.from_at(lattice_of(make()))


def test_a_line_that_pyat_would_skip_is_refused(tmp_path):
    tracking.to_at(fodo()).save(tmp_path / "ring.m")
    for name in ("ring.json", "ring.repr", "ring.mat"):
        tracking.to_at(fodo()).save(tmp_path / name)
        assert_same_optics(fodo(), tracking.read_lattice(tmp_path / name), 1e-7)
    (tmp_path / "ring.m").write_text((tmp_path / "ring.m").read_text().replace("atdrift", "atdraft", 1))
    (tmp_path / "ring.mat").write_bytes(b"damaged")
    (tmp_path / "ring.json").write_text("[1")
    for name in ("ring.m", "ring.mat", "ring.json", "absent.lte"):
        with pytest.raises(InputError, match=name):
            tracking.read_lattice(tmp_path / name)


ELEGANT = """% 1.2 sto KF
QF: KQUAD, L=0.3, K1="KF", N_KICKS=20
QD: QUAD, L=0.3, K1=-1.3, TILT=0.01
B: CSBEND, L=1, ANGLE=0.392699081698724, E1=0.1, &
  HGAP=0.02
V: SBEN, L=0.5, ANGLE=0.02, TILT=1.5707963267948966
S: SOLENOID, L=0.2, KS=0.1
D: DRIF, L=0.5
W: WATCH, FILENAME="%s.w1"
M: MALIGN, ON_PASS=0
RF: RFCA, VOLT=1e6, FREQ=5e8, PHASE=170
CELL: LINE=(QF, D, B, D, QD, D, -B, D)
FULL: LINE=(M, W, RF, V, S, 8*CELL)
"""


def test_files_of_elegant(tmp_path):
    def read(text, sequence=None):
        (tmp_path / "ring.lte").write_text(text)
        return tracking.read_lattice(tmp_path / "ring.lte", sequence)

    ring = read(ELEGANT)
    expected = {"qf->k1": 1.2, "qd->tilt": 0.01, "b->fint": 0.5, "v->tilt": np.pi / 2, "s->ks": 0.1}
    expected |= {"rf->lag": 170 / 360, "rf->freq": 500, "b[1]->e1": 0.1, "b[2]->e2": 0.1, "b[2]->e1": 0}
    assert {key: ring[key] for key in expected} == pytest.approx(expected)
    assert ring.beam.energy is None and len(read(ELEGANT, "cell")) == 8
    line = read(
        "B: RBEN, L=1, ANGLE=-0.2, E1=0.03\nS: SOLE, L=1, KS=0.1\nK: EVKICK, KICK=1e-3\nC: RFCA, VOLT=1e6\n"
        "L: LINE=(B, S, K, C)\n"
    )
    expected = {"b->e1": -0.07, "b->e2": -0.1, "s->ks": 0.1, "k->vkick": 1e-3, "c->lag": 0, "c->freq": 500}
    assert {key: line[key] for key in expected} == pytest.approx(expected)
    for old, new, cause in [
        ("N_KICKS=20", "FSE=0.01", "QF has the FSE"),
        ("ON_PASS=0", "DX=1e-3", "M has the DX"),
        ("SOLENOID, L=0.2, KS=0.1", "CWIGGLER, L=1", "CWIGGLER"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(ELEGANT.replace(old, new))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("R: LINE=(-2*C, D)", "b d q b d q d"),
        ("R: LINE=(2*-C)", "b d q b d q"),
        ("R: LINE=(-C)", "b d q"),
        ("S: LINE=(Q)\nR: LINE=(S, -(Q, 2*D))", "q d d q"),
        ("R: LINE=(C, Q)\nS: LINE=(D, D)\nUSE, R", "q d b q"),
        ("m\t: marker; ! tabs\nr:\tline = (m, &\n! more\n\n\tc);", "m q d b"),
        ('#include: more.lte\n"T-1": SBEN, L=1, ANGLE=.1, TILT=.1\nR: LINE=(S, "T-1")', "s t_1"),
    ],
)
def test_the_lines_of_elegant_keep_their_members_in_order(text, expected, tmp_path):
    (tmp_path / "more.lte").write_text("S:\tKSEXT")
    parts = 'Q: KQUAD, L=1, GROUP="a!", K1="30 dtor sin chs"\nD: DRIF, L=1\nB: SBEN, L=1\nC: LINE=(Q, D, B)'
    (tmp_path / "ring.lte").write_bytes(f"! caf\xe9\r\n{parts}\n{text}".encode("latin-1"))
    ring = tracking.read_lattice(tmp_path / "ring.lte")
    assert list(ring.names) == expected.split()
    assert "q" not in ring.names or ring["q->k1"] == pytest.approx(-0.5)


def test_faulty_lines_of_elegant_are_refused(tmp_path):
    for text, cause in [
        ("Q.1: QUAD, L=1\nQ_1: QUAD, L=2\nR: LINE=(Q.1, Q_1)", "for one name"),
        ("Q: MARK\nR: LINE=(Q, Q,\nQ)", "Line 2 ends inside parentheses"),
        ("Q: MARK\nR: LINE=(2000*Q)\nS: LINE=(2000*R)", "not 4000000"),
    ]:
        (tmp_path / "ring.lte").write_text(text)
        with pytest.raises(InputError, match=cause):
            tracking.read_lattice(tmp_path / "ring.lte")


def test_a_crab_cavity_comes_back_from_pyat():
    ring = fodo(tracking.CrabCavity("c", volt=0.5, lag=0.1, harmon=10))
    lattice = tracking.to_at(ring)
    for each in (lattice, lattice.enable_6d(at.CrabCavity, copy=True)):
        back = tracking.from_at(each)
        assert [back["c->volt"], back["c->lag"]] == pytest.approx([0.5, 0.1])
    assert "CrabCavityPass" in {element.PassMethod for element in each}


@pytest.mark.parametrize("plane", ["by", "bx"])
def test_a_wiggler_has_the_radiation_integrals_of_the_textbook(plane):
    device = tracking.Wiggler("w", l=1.0, period=0.2, **{plane: 3.0})
    ring = fodo(device)
    on, off = tracking.twiss(ring), tracking.twiss(ring.set({f"w->{plane}": 0.0}))
    h, k = 3.0 / float(ring["beam->brho"]), 2 * np.pi / 0.2
    added = np.array(on.radiation_integrals) - np.array(off.radiation_integrals)
    np.testing.assert_allclose(added[1:3], [h**2 / 2, 4 * h**3 / (3 * np.pi)], rtol=1e-6)
    if plane == "by":
        np.testing.assert_allclose(added[0], -(h**2) / (2 * k**2), rtol=1e-6)
        theirs = [tracking.to_at(ring.set({"w->by": b})).get_radiation_integrals()[4] for b in (0.0, 3.0)]
        assert added[4] == pytest.approx(theirs[1] - theirs[0], rel=0.01)
    losses = [
        tracking.synchrotron_motion(
            x.insert(tracking.RFCavity("rf", volt=20.0, lag=0.5, harmon=60), 0),
            tracking.Tracker(cavities=True, radiation=True),
        ).energy_loss
        for x in (ring, ring.set({f"w->{plane}": 0.0}))
    ]
    assert losses[0] - losses[1] == pytest.approx(float(on.energy_loss - off.energy_loss), rel=0.01)


def test_devices_need_an_energy_only_when_they_are_on(tmp_path):
    devices = [
        tracking.Wiggler("w", l=1.0, period=0.1),
        tracking.Separator("e", l=1.0),
        tracking.CrabCavity("c"),
    ]
    ring = fodo(*devices, beam=tracking.Beam())
    for key in ("w->by", "e->ey", "c->volt"):
        with pytest.raises(InputError, match="needs the energy"):
            ring.set({key: 1.0})
    tracking.write_madx(ring, tmp_path / "ring.madx")
    assert_same_optics(ring, tracking.read_madx(tmp_path / "ring.madx"), 1e-12)
    ring = ring.set({"beam->energy": 3.0, "w->by": 1.0})
    assert np.flatnonzero(ring.affected("beam->energy")[0]).tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="no element like w"):
        tracking.write_madx(ring, tmp_path / "ring.madx")


DEVICES = [
    tracking.Wiggler("w", l=2.0, period=0.05, by=2.0, kx=40.0, bx=1.0, ky=20.0),
    tracking.Separator("e", l=1.0, ex=3.0, ey=-2.0),
    tracking.CrabCavity("c", volt=5.0, lag=0.1, harmon=10),
    tracking.Quadrupole("q", l=0.5, k1=3.0, entrance_fringe=1, exit_fringe=1),
    tracking.Matrix("m", rm11=0.0, rm12=-2.0, rm21=0.5, rm22=0.0, rm56=0.1),
]


def test_the_devices_are_saved(tmp_path):
    table = tracking.KickMap.from_kicks("k", X, Y, halbach_kicks(), l=2.0)
    dp.save(tmp_path / "devices.nc", [*DEVICES, table])
    for saved, loaded in zip([*DEVICES, table], dp.load(tmp_path / "devices.nc"), strict=True):
        assert type(loaded) is type(saved)
        np.testing.assert_equal(jax.tree.map(np.asarray, loaded.attributes), saved.attributes)


def test_the_devices_are_symplectic_in_six_dimensions(one_pass):
    ring = tracking.Ring(DEVICES, beam=tracking.Beam("proton", 1.5))
    images = [one_pass(ring, START + 1e-30j * unit, "exact", cavities=True) for unit in np.eye(6)]
    matrix, form = np.array(images).imag.T / 1e-30, np.kron(np.eye(3), [[0, 1], [-1, 0]])
    np.testing.assert_allclose(matrix.T @ form @ matrix, form, atol=1e-12)


@pytest.mark.slow
def test_the_kernel_tracks_the_devices_and_their_gradients_are_right(kernel, one_pass):
    ring = tracking.Ring(DEVICES, beam=BEAM)
    particles = tracking.Particles(**dict(zip(("x", "px", "y", "py", "delta"), START[:5, None], strict=True)))
    start, names = np.r_[START[:5], 0.0], ["w->by", "e->ey", "c->volt", "beam->energy"]
    tracks = tracking.Tracker(cavities=True, backend="kernel", slices=4)(ring, particles)
    assert float(tracks.particles.py[0]) == pytest.approx(
        one_pass(ring, start, "exact", cavities=True)[3], rel=1e-9
    )

    def changed(step):
        return ring.set({name: ring[name] + step for name in names})

    tracker = tracking.Tracker(cavities=True, backend="xla", slices=4)
    slope = jax.jacfwd(lambda step: tracker(changed(step), particles).particles.py[0])(0.0)
    sides = [one_pass(changed(step), start, "exact", cavities=True)[3] for step in (-1e-5, 1e-5)]
    assert slope == pytest.approx((sides[1] - sides[0]) / 2e-5, rel=1e-6)


X, Y = np.linspace(-0.02, 0.02, 21), np.linspace(0.005, -0.005, 11)


def halbach_kicks(field=1.8, length=2.0, kx=30.0, kz=2 * np.pi / 0.05):
    """Elleaume's kicks of a planar device in T² m², as gradients by a complex step."""

    def potential(x, y):
        ky = np.hypot(kx, kz)
        shape = (np.cos(kx * x) * np.cosh(ky * y)) ** 2 + (kx / ky * np.sin(kx * x) * np.sinh(ky * y)) ** 2
        return -length * (field / kz) ** 2 / 4 * shape

    return potential(X + 1e-30j, Y[:, None]).imag / 1e-30, potential(X, Y[:, None] + 1e-30j).imag / 1e-30


def radia_table(blocks, titles=2 * ["Kick [T2m2]"] + 2 * ["Kick [Tm]"]):
    lines = ["# Undulator Length [m]", "2.0", "# Number of Horizontal Points", "21", "# Vertical", "11"]
    for block, title in zip(blocks, titles, strict=False):
        lines += [f"# {title}", "START", " ".join(map(str, X))]
        lines += [" ".join(map(str, [y, *row])) for y, row in zip(Y, block, strict=True)]
    return "\n".join(lines) + "\n"


@pytest.mark.slow
def test_a_kick_map_is_the_wiggler_that_it_tabulates(tmp_path):
    (tmp_path / "id.txt").write_text(radia_table(halbach_kicks()))
    ring = fodo(tracking.read_kick_map(tmp_path / "id.txt", "w", period=0.05))
    twin = fodo(tracking.Wiggler("w", l=2.0, period=0.05, by=1.8, kx=30.0))
    assert ring["w->by"] == pytest.approx(1.8, rel=1e-4)
    dp.save(tmp_path / "ring.nc", ring)
    ours, expected = tracking.twiss(dp.load(tmp_path / "ring.nc")), tracking.twiss(twin)
    np.testing.assert_allclose(ours.tune, expected.tune, atol=2e-7, rtol=0)
    np.testing.assert_allclose(ours.chromaticity, expected.chromaticity, atol=1e-5)
    np.testing.assert_allclose(ours.radiation_integrals, expected.radiation_integrals, rtol=1e-4)
    np.testing.assert_allclose(at_tunes(tracking.to_at(ring)), expected.tune, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_a_kick_map_of_pyat_tracks_alike_and_ends_at_its_edge(tmp_path):
    first_order = 1e-4 + 0.02 * Y[:, None] + 0 * X, 0.02 * X + 0 * Y[:, None]
    (tmp_path / "id.txt").write_text(radia_table([*halbach_kicks(), *first_order]))
    lattice = lattice_of(at.InsertionDeviceKickMap("w", 100, str(tmp_path / "id.txt"), 3.0))
    ring = tracking.from_at(lattice)
    np.testing.assert_allclose(
        ring["w->potential"], tracking.read_kick_map(tmp_path / "id.txt").attributes["potential"], atol=1e-12
    )
    particles = tracking.Particles(
        x=START[0], px=START[1], y=np.array([START[2], 6e-3]), py=START[3], delta=START[4]
    )
    final = tracking.Tracker("expanded")(ring, particles)
    assert final.alive.tolist() == [True, False]
    ours = [getattr(final.particles, key)[0] for key in ("x", "px", "y", "py")]
    np.testing.assert_allclose(ours, through_at(lattice)[:4], atol=5e-7, rtol=0)  # of a kick of 6e-5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("2.0", "2,0", 1), "line 2: '2,0' is not a number"),
        (lambda text: text.replace("\n11\n", "\n12\n"), "line 8: this block has"),
        (lambda text: text.replace("[T2m2]", "[micro-rad]"), "angles"),
        (lambda text: text.replace("[T2m2]", "[T^2 mm^2]"), "in T2mm2, where T2m2"),
        (lambda text: text.replace("[T2m2]", "of first order (T m)"), "in Tm, where T2m2"),
        (lambda text: text.replace("Length [m]", "Length [mm]"), "length in mm"),
        (lambda text: text[: text.rindex("# Kick")], "1 blocks"),
        (lambda _: radia_table(halbach_kicks()[::-1]), "not the gradient"),
    ],
)
def test_faulty_kick_tables(change, cause, tmp_path):
    (tmp_path / "id.txt").write_text(change(radia_table(halbach_kicks())))
    with pytest.raises(InputError, match=cause):
        tracking.read_kick_map(tmp_path / "id.txt")


def test_the_comments_of_a_kick_table_say_what_it_holds(tmp_path):
    def read(*table, **options):
        (tmp_path / "id.txt").write_text(radia_table(*table))
        return tracking.read_kick_map(tmp_path / "id.txt", **options).attributes["potential"]

    kicks, rigidity = np.array(halbach_kicks()), float(fodo()["beam->brho"])
    titles = 2 * ["Total 2nd Order Kick [T2m2]"] + 2 * ["Final Position [m]"]
    np.testing.assert_array_equal(read([*kicks, *np.meshgrid(X, Y)], titles), read(kicks))
    angles = read(1e6 * kicks / rigidity**2, 2 * ["Kick [micro-rad]"], energy=3.0)
    np.testing.assert_allclose(angles, read(kicks), atol=1e-14)
    with pytest.raises(InputError, match="energy= is for angles"):
        read(kicks, energy=3.0)


@pytest.fixture(scope="module")
def xt():
    return pytest.importorskip("xtrack")


@pytest.mark.parametrize("element", OURS, ids=lambda element: element.kind)
def test_rings_keep_their_optics_in_xsuite_and_back(element, xt):
    ring = fodo(element)
    assert_same_optics(ring, tracking.from_xsuite(tracking.to_xsuite(ring)), 1e-9)


SCRIPT = """beam, particle=proton, energy=2; kf=1.2; trim=0; kd:=-1.1*sqrt(kf^2)+trim; bump=1e-5;
qf: quadrupole, l=.3, k1:=kf; qd: quadrupole, l=.3, k1:=kd, tilt=.01; d: drift, l=.5;
b: rbend, l=1, angle=pi/8, e1=-.1, fint=.5, fintx=.3, hgap=.02; sx: sextupole, l=.1, k2:=kf/2;
h: kicker, l=.1, hkick:=bump, vkick:=-2*bump; t: multipole, knl:={0, trim}, ksl={0, .002};
rf: rfcavity, volt=1, lag=.1, freq=2; cc: crabcavity, volt:=100*bump, lag=.2, freq=2;
so: solenoid, l=.3, ks=.05; cell: line=(qf, d, b, sx, d, qd, d, b, d); s: line=(rf, cc, h, t, so, 8*cell);
use, sequence=s;"""
KNOBS = {"kf": 1.25, "trim": 0.01, "bump": 3e-5}


@pytest.fixture
def scripted(tmp_path):
    (tmp_path / "ring.madx").write_text(SCRIPT)
    return tracking.read_madx(tmp_path / "ring.madx")


def test_xsuite_means_by_a_script_what_we_do_and_its_knobs_live(xt, scripted, tmp_path):
    errors = "select, flag=error, class=qd; ealign, dx=1e-4, dy=2e-4;"
    (tmp_path / "ring.madx").write_text(SCRIPT + errors)
    with pytest.importorskip("cpymad.madx").Madx(stdout=False) as madx:
        madx.input(SCRIPT + errors)
        line = xt.Line.from_madx_sequence(
            madx.sequence.s, deferred_expressions=True, enable_align_errors=True, classes=(xt.Line,)
        )
    line.particle_ref = xt.Particles(mass0=xt.PROTON_MASS_EV, energy0=2e9)
    line.to_json(tmp_path / "line.json")
    ours, theirs = tracking.read_madx(tmp_path / "ring.madx"), tracking.read_lattice(tmp_path / "line.json")
    assert set(theirs.variables) == set(KNOBS)
    assert_same_optics(ours.set(KNOBS), theirs.set(KNOBS), 1e-9)
    assert theirs["rf->lag"] == pytest.approx(0.1)


def test_knobs_go_to_xsuite(xt, scripted):
    line = tracking.to_xsuite(scripted)
    for name, value in KNOBS.items():
        line.vars[name] = value
    assert line["qd"].k1 == pytest.approx(-1.1 * 1.25 + 0.01)
    assert_same_optics(scripted.set(KNOBS), tracking.from_xsuite(line), 1e-10)


@pytest.mark.parametrize(("mode", "count", "tolerance"), [("thick", 2, 1e-9), ("thin", 16, 3e-4)])
def test_sliced_lines(mode, count, tolerance, xt, scripted):
    ring = scripted.remove("so").set({"bump": 0.0})
    line = tracking.to_xsuite(ring)
    slicing = xt.Teapot(count) if mode == "thin" else xt.Uniform(count, mode="thick")
    line.slice_thick_elements([xt.Strategy(slicing)])
    assert_same_optics(ring.set({"kf": 1.25}), tracking.from_xsuite(line).set({"kf": 1.25}), tolerance)


def test_what_xsuite_has_and_we_lack_is_refused_by_name(xt):
    for element, cause in [
        (xt.LineSegmentMap(), "class LineSegmentMap"),
        (xt.Sextupole(length=1.0, k2=1.0, edge_entry_active=True), "edge_entry_active"),
        (xt.Quadrupole(length=1.0, delta_taper=1e-3), "delta_taper"),
        (xt.RFMultipole(knl=[0.0, 1.0]), "knl"),
    ]:
        with pytest.raises(InputError, match=f"odd has .*{cause}"):
            tracking.from_xsuite(xt.Line({"odd": element}, ["odd"]))
    line = xt.Line({"odd": xt.RFMultipole()}, ["odd"])
    line.vars["on"] = 0.0
    line.element_refs["odd"].voltage = line.vars["on"]
    with pytest.raises(InputError, match="odd would have a voltage"):
        tracking.from_xsuite(line).set({"on": 1.0})
    with pytest.raises(InputError, match="w has the field of an insertion device"):
        tracking.to_xsuite(fodo(DEVICES[0]))
