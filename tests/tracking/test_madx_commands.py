"""Edits, errors, the second beam and live sequences, against MAD-X itself."""

import warnings

import jax
import numpy as np
import pytest

import diffphys as dp
from diffphys import tracking
from diffphys.core import InputError
from diffphys.tracking.io.madx import commands
from diffphys.tracking.io.madx.attributes import CLASSES, HELD_AS, roles

cpymad = pytest.importorskip("cpymad.madx")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def run_madx(tmp_path_factory):
    """Runs a script in a fresh MAD-X."""
    path = tmp_path_factory.mktemp("madx") / "job.madx"
    processes = [cpymad.Madx(stdout=False, cwd=path.parent)]  # CORRECT leaves a file there

    def run(text):
        if not processes[-1]:  # a fatal error has ended it
            processes.append(cpymad.Madx(stdout=False, cwd=path.parent))
        madx = processes[-1]
        madx._libmadx.finish()
        madx._libmadx.start()
        path.write_text(f"eoption, add=false;\n{text}\n")  # that option outlasts a restart
        madx.call(str(path))
        return madx

    yield run
    processes[-1].quit()


@pytest.fixture
def read(tmp_path):
    def read(text, sequence=None):
        (tmp_path / "ring.madx").write_text(text)
        return tracking.read_madx(tmp_path / "ring.madx", sequence)

    return read


def assert_same_optics(ring, madx, tolerance=1e-7):
    optics, table = tracking.twiss(ring), madx.twiss()
    np.testing.assert_allclose(optics.tune, [table.summary.q1, table.summary.q2], atol=tolerance, rtol=0)
    orbit = [table[key][-1] for key in ("x", "px", "y", "py")]
    np.testing.assert_allclose(optics.orbit[-1], orbit, atol=tolerance, rtol=0)
    assert ring.length == pytest.approx(table.s[-1], abs=1e-9)


PARTS = "beam; q: quadrupole, l=1, k1=.1; p: quadrupole, l=.5; m: marker; n: marker; d: drift, l=1;\n"
SEQUENCE = "s: sequence, l=20, refer={}; q, at=2; m, at=5; q, at=8; n, at=12; q, at=3, from=n; endsequence;"
EDITS = [
    "remove, element=q;",
    "remove, element=q[1]; remove, element=q[2];",
    "replace, element=q[2], by=p; remove, element=q[3];",
    "flatten; move, element=q, by=1;",
    "move, element=n, by=1; install, element=p, at=14.2;",
    "flatten; move, element=n, by=1;",
    "move, element=q[2], to=1, from=m;",
    "move, element=q, to=10;",
    "install, element=p, at=1, from=q[2]; install, element=p, at=-2, from=m;",
    "install, element=z, class=marker, at=5;",
    "z: multipole; where=5.5; install, element=z, at:=where; where=6;",
    "flatten; reflect;",
    "flatten; cycle, start=m; install, element=p, at=1; reflect;",
    "select, flag=seqedit, class=q; install, element=z, class=marker, at=1.5, from=selected;",
    'select, flag=seqedit, pattern="^[mq]$", range=m/#e; flatten; remove, element=selected;',
    "select, flag=seqedit, full; select, flag=seqedit, clear; select, flag=seqedit, class=quadrupole;"
    "replace, element=selected, by=p;",
    "select, flag=seqedit, range=q[1]/q[2]; flatten; move, element=selected, by=.5;",
]
NESTED = "u: sequence, l=2; q, at=1; endsequence; s: sequence, l=9; u, at=2; m, at=4; u, at=6; endsequence;"
LAYOUTS = [
    *(f"{SEQUENCE.format(r)} seqedit, sequence=s; {x} endedit;" for x in EDITS for r in ("centre", "entry")),
    f"{NESTED} seqedit, sequence=s; flatten; endedit; seqedit, sequence=s; remove, element=q;"
    "cycle, start=m; endedit;",
    f"{NESTED} seqedit, sequence=s; flatten; cycle, start=u$end; endedit;",
    f"{NESTED} seqedit, sequence=s; install, element=p, at=1.5, from=u[2]; endedit;",
    "s: line=(q, d, m, d, q); use, sequence=s; seqedit, sequence=s; flatten; remove, element=m;"
    "install, element=n, at=1; endedit;",
    SEQUENCE.format("centre").replace("s:", "r:") + "extract, sequence=r, from=m, to=n, newname=s;",
    SEQUENCE.format("entry") + "seqedit, sequence=s; install, element=p, at=.5, from=s$start;"
    "install, element=p, at=-1, from=s$end; move, element=m, to=6, from=s$start; endedit;",
    SEQUENCE.format("centre") + "seqedit, sequence=s; install, element=p, at=1;"
    "seqedit, sequence=s; remove, element=m; endedit; endedit;",
    "z, : q; y :, p; s: line=(z, y);",
    "c: line=(q, d); s: line=(q d & m + 2*n - c);",
    "d, l=1.5e\n-01; p, l=1.2 \n 5 + 2e-\n1; s: line=(d, & ! more\n p);",
    "a' = 2;\n s: line=(d, q);",
    "set(x): macro { d, l=x; } exec, set(3); s: line=(d, q);",
    "b: rbend, l=1, angle=.1, true_rbend, fringe=3, f1=.1; s: line=(b, q);",
    "u: line=(q); use, sequence=u; twiss, betx=1, bety=1; a = table(twiss, q, betx); c = 2*a; f := c;"
    "i: beta0, betx=c; value, f; a = 2; d, l=a; s: line=(q, d);",
]


@pytest.mark.parametrize("script", LAYOUTS)
def test_elements_lie_where_madx_puts_them(script, read, run_madx):
    text = f"{PARTS}{script} use, sequence=s;"
    ring, madx = read(text), run_madx(text)
    nodes = madx.sequence.s.expanded_elements
    expected = [(x.name, x.position + x.length) for x in nodes if len(x.name) == 1]
    for ours in (ring, tracking.from_madx(madx)):
        found = [(name, s) for name, s in zip(ours.names, ours.positions[1:].tolist(), strict=True)]
        assert [x for x in found if len(x[0]) == 1] == [(name, pytest.approx(s)) for name, s in expected]
        assert ours.length == pytest.approx(madx.sequence.s.length)


FODO = """beam, particle=proton, energy=2; kf=1.2;
qf: quadrupole, l=.3, k1:=kf; qd: quadrupole, l=.3, k1:=-1.1*qf->k1; b: sbend, l=1, angle=pi/8;
sx: sextupole, l=.1, k2=1; t: multipole, knl={0, .01}, ksl={0, 0, .1}; h: hkicker; d: drift, l=.5; m: marker;
x: marker; cell: line=(m, qf, d, b, sx, d, qd, t, d, b, h, d);
"""
USE = "s: line=(x, 8*cell); use, sequence=s;"
ERRORS = [
    "select, flag=error, range=qf[2]; ealign, dx=1e-4, dy=-2e-5, dpsi=1e-3; efcomp, dkn={0, 2e-3};",
    "select, flag=error, class=quadrupole; ealign, dx=1e-5; ealign, dy=2e-5, dtheta=1e-5;",
    'eoption, add=true; select, flag=error, pattern="^q.$"; ealign, dx=1e-5; ealign, dy=2e-5, dx=1e-5;',
    "select, flag=error, range=qf[2]/qd[3], class=qd; select, flag=error, range=b[5]; ealign, dpsi=1e-5;",
    "select, flag=error, class=qd; efcomp, order=1, radius=.02, dknr={0, 1e-3}, dksr={0, 1e-3};",
    "select, flag=error, class=b; efcomp, order=0, radius=.02, dknr={0, 1e-4};",
    "select, flag=error, class=t; efcomp, order=2, radius=-.02, dknr={0, .1}, dks={1e-5};",
    "select, flag=error, range=h[3]; efcomp, dkn={1e-5, 1}, dks={2e-5};",
    "select, flag=error, full; ealign, dx=1e-5; select, flag=error, clear;"
    "select, flag=error, class=b; ealign;",
    "select, flag=error, class=qf, column=name; efcomp, dkn={0, 1e-3};",
]


@pytest.mark.parametrize("bv", [1, -1])
@pytest.mark.parametrize("script", ERRORS)
def test_errors_act_as_in_madx(script, bv, read, run_madx, tmp_path):
    # The fields are given for the beam that runs backwards, so that both rings are stable.
    flipped = "beam, bv=-1; kf=-1.2; b, angle=-pi/8, k0=-pi/8;" * (bv < 0)
    text = f"{FODO} {flipped} {USE} {script}"
    ring, madx = read(text), run_madx(text)
    assert_same_optics(ring, madx, 3e-7)
    assert abs(tracking.twiss(ring).one_turn_matrix - tracking.twiss(read(FODO + USE)).one_turn_matrix).any()
    np.testing.assert_allclose(tracking.twiss(tracking.from_madx(madx)).orbit, tracking.twiss(ring).orbit)


@pytest.mark.parametrize("command", ["set", "twiss"])
def test_errors_go_to_the_active_sequence(command, read, run_madx):
    errors = "select, flag=error, class=qf; efcomp, dkn={0, 1e-3};"
    text = f"{FODO} {USE} use, sequence=cell; {command}, sequence=s; {errors}"
    assert_same_optics(read(text, "s"), run_madx(text))


def test_a_length_that_a_live_sequence_has_kept_is_warned_of(run_madx):
    inner = "b: rbend, l=1, angle:=a; u: sequence, l=2; b, at=1; endsequence;"
    madx = run_madx(f"beam; {inner} s: sequence, l=2; u, at=1; endsequence; a=.4; use, sequence=s;")
    with pytest.warns(UserWarning, match="element b: Its length is 1.00669.* kept 1:"):
        tracking.from_madx(madx)


def test_thick_slices_and_thin_solenoids_of_a_live_sequence():
    slices = 'select, flag=makethin, pattern="^[bq]", slice=3, thick=true;'
    slices += "select, flag=makethin, class=solenoid, slice=3; makethin, sequence=s;"
    with cpymad.Madx(stdout=False) as madx:  # a second MAKETHIN crashes a MAD-X that was restarted
        madx.input(f"{FODO} b, e1=.1, fint=.5, hgap=.02; x: solenoid, l=1, ks=.2; {USE}")
        madx.input(f"{slices} use, sequence=s;")
        ring = tracking.from_madx(madx)
        assert ring.values("solenoid", "ksi").tolist() == pytest.approx([0.2 / 3] * 3)
        assert_same_optics(ring, madx)


def test_thin_solenoids_converge_to_a_thick_one_off_momentum(one_pass):
    start, count = np.array([1e-2, -2e-3, 5e-3, 1e-3, 0.05, 0.0]), 100
    half, thin = tracking.Drift("d", l=1 / count), tracking.Solenoid("s", ks=0.4, ksi=0.8 / count)
    sliced, thick = (
        tracking.Ring(count * [half, thin, half]),
        tracking.Ring([tracking.Solenoid("s", l=2, ks=0.4)]),
    )
    np.testing.assert_allclose(one_pass(sliced, start), one_pass(thick, start), rtol=2e-5)


def test_all_errors_that_are_written_are_read_back(read, tmp_path):
    widths = dict.fromkeys(("dx", "dy", "ds", "dtheta", "dphi", "dpsi", "dk"), 1e-4)
    ring, generator = read(FODO + USE), np.random.default_rng(0)
    for key, width in (widths | {"dknl[0]": 1e-5, "dknl[3]": 1.0, "dksl[1]": 1e-3}).items():
        chosen = ring.indices(["qf", "qd", "b", "sx", "t"])
        ring = ring.set_values(chosen, key, width * generator.normal(size=len(chosen)))
    ring = ring.set({"h->kick": 1e-4, "h[2]->dk": 0.1, "h[3]->dknl[0]": 1e-5, "h[3]->dksl[0]": 2e-5})
    tracking.write_madx(ring, tmp_path / "copy.madx")
    first, second = tracking.twiss(ring), tracking.twiss(tracking.read_madx(tmp_path / "copy.madx"))
    np.testing.assert_allclose(second.orbit, first.orbit, atol=1e-13)
    np.testing.assert_allclose(second.tune, first.tune, atol=1e-12, rtol=0)


DEVICES = [
    "elseparator, l=.4, ex=.02, ey=-.03, tilt=.2",
    "matrix, l=.2, rm12=.2, rm34=.2, rm21=-.05, rm22=.99, kick2=1e-5",
    "matrix, l=1, rm11=-1, rm12=-.1, rm22=-1, rm33=-1, rm44=-1, rm34=.1",
    "matrix, rm12=-.01, rm34=-.02",
    "matrix, rm23=.01, rm41=.01",
    "sbend, l=1, angle=.1, e1=.1, e2=-.05, k1=.02, fint=.5, hgap=.03, tilt=.01",
    "sbend, l=1, angle=.1, k0=.1, e1=.1, e2=-.05, fint=.5, hgap=.03",
    "rbend, l=1, angle=.1, k0=2*sin(.05), e1=.1",
    "solenoid, l=1, ks=.1",
    "solenoid, l=2, ksi=.1",
    "solenoid, l=1, ks=.1, ksi=.3",
    "solenoid, ks=.3, ksi=.2",
    "solenoid, ks=.3, ksi:=.2+off, lrad=1",
    "solenoid, ksi=.2, lrad=1; x, ks=.5",
    "kicker, l=.1, hkick=1e-5, vkick=2e-5",
    "multipole, knl={.01, .01}, ksl={0, .01}, lrad=.1",
    "multipole, knl={.010001}, angle=.01",
    "dipedge, h=.1, e1=.1, fint=.5, hgap=.02",
    "rfmultipole, volt:=off, knl:={0, off}, freq=400, pnl={.1}",
    "beambeam, charge:=off, sigx=1e-3, sigy=1e-3",
    "wire, l=1, current={0}, xma={.01}, yma={0}, l_int={1}, l_phy={1}",
    "translation",
]


@pytest.mark.parametrize("bv", [1, -1])
@pytest.mark.parametrize("device", DEVICES)
def test_elements_act_as_in_madx_on_both_beams(device, bv, read, run_madx, tmp_path):
    text = f"{FODO} off=0; beam, bv={bv}; kf=1.2*({bv}); b, k0=pi/8; x: {device}; {USE}"
    ring, madx = read(text), run_madx(text)
    assert_same_optics(ring, madx, 2e-6)
    tracking.write_madx(ring, tmp_path / "copy.madx")
    for copy in (tracking.from_madx(madx), tracking.read_madx(tmp_path / "copy.madx")):
        np.testing.assert_allclose(tracking.twiss(copy).tune, tracking.twiss(ring).tune, atol=1e-11, rtol=0)


@pytest.mark.parametrize("bv", [1, -1])
@pytest.mark.parametrize(
    "device",
    [
        "crabcavity, l=.2, volt=1, lag=.1, freq=f, tilt=.3",
        "rfcavity, l=.2, volt=.01, lag=.1, freq=f",
        "elseparator, l=1, ex=.4, ey=-.2",
        "matrix, l=1, rm12=1, rm34=1, rm16=.1, rm26=.2, rm51=-.2, rm52=-.1, rm56=.3",
    ],
)
def test_one_pass_in_six_dimensions_is_that_of_madx(device, bv, read, run_madx, one_pass):
    text = f"""beam, particle=antiproton, energy=2, bv={bv}; f=1e-6*clight*beam->beta; x: {device};
        rf: rfcavity, freq=f; d: drift, l=1-x->l; s: line=(x, rf, d); use, sequence=s;"""
    ring = read(text)
    beta, start = float(ring.beam.beta), np.array([1e-4, -2e-5, 2e-4, 1e-5, 1e-4, 1e-3])
    pt = np.hypot(1 + start[4], float(ring["beam->mass"] / ring["beam->pc"])) - 1 / beta
    given = dict(zip(("x", "px", "y", "py"), start, strict=False))
    table = run_madx(text).twiss(betx=1, bety=1, **given, pt=pt, t=-start[5] / beta)
    expected = [table[key][-1] for key in given] + [table.pt[-1] / beta, -table.t[-1] * beta]
    np.testing.assert_allclose(one_pass(ring, start, cavities=True), expected, atol=5e-8, rtol=0)


def test_the_second_beam_keeps_its_knobs_and_its_rf_phase(read):
    ring = read(f"{FODO} beam, bv=-1; x: rfcavity, volt=1, lag=.1, harmon=4; d, l:=.5*beam->bv^2; {USE}")
    changed = ring.set({"kf": 1.0})
    assert [changed[key] for key in ("qf->k1", "qd->k1", "x->lag")] == pytest.approx([-1.0, 1.1, 0.4])


@pytest.mark.parametrize("span", ["m[2]/m[4]", "qd[7]/#e", "#s/b[4]", "m[8]/m[2]"])
def test_use_of_a_range(span, read, run_madx):
    text = f"{FODO} {USE} seqedit, sequence=s; flatten; endedit; use, sequence=s, range={span};"
    madx = run_madx(text)
    names = [name.partition(":")[0] for name in madx.twiss(betx=1, bety=1).name]
    madx.use("cell")
    for ring in (read(text), tracking.from_madx(madx, "s")):
        assert [name for name in ring.names if "$" not in name] == [name for name in names if "$" not in name]
    assert madx.sequence().name == "cell" and "survey" not in madx.table


@pytest.mark.parametrize("span", ["q[2]", "q[3]", "m/q[2]", "q[3]/q[2]", "q[2]/q[3]", "#s/#e"])
def test_elements_are_counted_in_their_own_sequence(span, read, run_madx):
    text = f"""{PARTS} u: sequence, l=3; q, at=.5; q, at=2.5; endsequence;
        s: sequence, l=12; q, at=.5; m, at=1; u, at=3; q, at=6; u, at=9; q, at=11; endsequence;"""
    errors = f"use, sequence=s; select, flag=error, class=q, range={span}; ealign, dx=1e-3;"
    for script in (text + errors, f"{text} use, sequence=s, range={span};"):
        madx = run_madx(script)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*in only one of them")
            ring, live, table = read(script), tracking.from_madx(madx), madx.twiss(betx=1, bety=1)
        assert [ring.length, live.length] == pytest.approx([table.s[-1]] * 2)
        assert ring.values("q", "dx").tolist() == live.values("q", "dx").tolist()


def test_the_survey_of_a_live_sequence_is_left_alone(run_madx):
    madx = run_madx(f"{FODO} {USE} use, sequence=s, range=m[2]/m[4]; survey, x0=7;")
    with pytest.warns(UserWarning, match="only from m:2 to m:4"):
        tracking.from_madx(madx)
    assert madx.table.survey.x[0] == 7


@pytest.mark.parametrize(
    ("device", "attribute"),
    [
        ("marker, l:=on", "l"),
        ("rfmultipole, knl:={0, on}", "knl1"),
        ("solenoid, xtilt:=on", "xtilt"),
        ("quadrupole, l=1, dy:=on", "dy"),
        ("matrix, tm211:=on", "tm211"),
        ("multipole, angle:=on", "angle"),
    ],
)
def test_what_is_not_modelled_cannot_be_switched_on(device, attribute, read, tmp_path):
    ring = read(f"{FODO} on=0; x: {device}; {USE}")
    with pytest.raises(InputError, match=f"x would have a {attribute} that is not 0"):
        ring.set({"on": 0.1})
    with pytest.raises(InputError, match="line 5: .*x"):
        read(f"{FODO} on=.1; x: {device}; {USE}")
    if attribute == "l":
        valid = jax.vmap(lambda on: ring.set({"on": on}).valid())(np.array([0.0, 0.1]))
        assert valid.tolist() == [True, False]
        dp.save(tmp_path / "ring.nc", ring)
        tracking.write_madx(dp.load(tmp_path / "ring.nc"), tmp_path / "copy.madx")
        with pytest.raises(InputError, match="not modelled"):
            tracking.read_madx(tmp_path / "copy.madx").set({"on": 0.1})


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"{USE} qff, k1=1;", "'qff' is not a command or an element.*Did you mean 'qf'"),
        (f"{USE} #kf := 2;", "behind a '#' is ignored"),
        (f"{USE} zz->k1=1;", "'zz' is not a command or an element"),
        (f"{USE} select, flag=error, range=zz; ealign, dx=1;", "selects nothing"),
        (f"{USE} select, flag=error, full; ealign, mrex=1;", "mrex of EALIGN is left out"),
        (f"{USE} select, flag=error, full; ealign, dx=1; use, sequence=s;", "drops the errors"),
        (f"{USE} seqedit, sequence=s; remove, element=zz; endedit;", "edit is ignored"),
        (f"beam, bv=-1; x: rbend, l=1, angle=.1; {USE}", "stays rectangular"),
        (f"beam, bv=-1; h, kick=1e-4; {USE}", "without k0, such as b, the wrong sign"),
        (f"{USE} select, flag=error, class=qd; efcomp, dkn={{1e-5, 1e-3}};", r"dkn\[0\] of qd acts here"),
        (f"{USE} select, flag=error, class=b; efcomp, dks={{0, 1e-3}};", r"dks\[1\] of b acts here"),
        (f"b, e1=.1; {USE} select, flag=error, class=b; efcomp, dkn={{1e-5}};", "at its pole faces"),
        (
            f"beam, bv=-1; b, k0=pi/8, tilt=.1; {USE} select, flag=error, full; ealign, dx=1e-4;",
            "b moves as a rigid body",
        ),
        (f"q: qf; {NESTED} use, sequence=s; select, flag=error, full; ealign;", "in only one of them"),
        (f"x: multipole, knl={{.1}}, lrad=.5, tilt=.4; {USE}", "focuses in its tilted plane"),
        (f"x: rfmultipole, l=1; {USE}", "drift of its length"),
    ],
)
def test_what_has_no_effect_or_another_in_madx_is_warned_of(script, message, read):
    with pytest.warns(UserWarning, match=f"line 5: .*{message}"):
        read(FODO + script)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (f"a = table(summ, q1); c := 2*a; qf, k1:=c; {USE}", "from_madx.*through a"),
        (f"a = table(summ, q1); if (a > 1) {{ kf = 1; }} {USE}", "from_madx"),
        (f"{USE} select, flag=error, full; ealign, dx:=1e-4*tgauss(2);", "random.*from_madx"),
        (f"{USE} efcomp, dknr={{1}};", "needs an order and a radius"),
        (f"{USE} efcomp, hyster=1;", "hyster"),
        (f'{USE} select, flag=error, pattern="a*a*a*a*a*b"; ealign;', "stars"),
        (f"{USE} install, element=m, at=1;", "no SEQEDIT"),
        (f"{USE} seqedit, sequence=s;", "no ENDEDIT"),
        (f"{USE} seqedit, sequence=s; cycle, start=qf; endedit;", "must start at a marker"),
        (f"x: solenoid, ksi=.1; {USE}", "needs its ks"),
        (f"x: matrix, rm11=1.1; {USE}", "not symplectic"),
        (f"x: matrix, rm65=.1; {USE}", "rm65"),
    ],
)
def test_refusals(script, message, read):
    with pytest.raises(InputError, match=f"line 5: .*{message}"):
        read(FODO + script)


def test_a_live_sequence_has_its_match_its_slices_its_random_errors_and_its_correction(run_madx):
    madx = run_madx(
        """beam, particle=electron, energy=3; kf=1.2; kd=-1.2; trim=0; noise:=gauss();
        qf: quadrupole, l=.3, k1:=kf+trim; qd: quadrupole, l=.3, k1:=kd; b: sbend, l=1, angle=pi/8;
        h: hkicker; bpm: monitor; s: sequence, l=36.8; i=0;
        while (i < 8) { qf, at=4.6*i+.15; h, at=4.6*i+.4; bpm, at=4.6*i+.5; b, at=4.6*i+1.3;
          qd, at=4.6*i+2.45; b, at=4.6*i+3.6; i=i+1; }
        endsequence; use, sequence=s;
        select, flag=makethin, slice=4; makethin, sequence=s, style=teapot; use, sequence=s;
        match, sequence=s; vary, name=kf; vary, name=kd; global, q1=1.31, q2=1.18; lmdif; endmatch;
        select, flag=error, pattern="^q"; ealign, dx:=1e-4*tgauss(2); efcomp, dkn:={0, 1e-4*gauss()};
        twiss; correct, flag=ring, mode=micado, ncorr=3, plane=x, error=1e-12;"""
    )
    ring = tracking.from_madx(madx)
    assert np.count_nonzero(ring.values("h", "kick")) == 3
    assert_same_optics(ring, madx, 1e-6)
    madx.globals.trim = 0.01
    assert_same_optics(ring.set({"trim": 0.01}), madx, 1e-6)


def test_which_live_sequence_is_taken(run_madx):
    madx = run_madx(f"{FODO} {USE} u: sequence, l=2; qf, at=1; endsequence;")
    assert len(tracking.from_madx(madx, "U")) == 3
    assert tracking.from_madx(madx).name == "s"
    with pytest.raises(InputError, match="no sequence 'v'. It has"):
        tracking.from_madx(madx, "v")
    with pytest.raises(InputError, match="MAD-X's element x: x is in the ring"):
        tracking.from_madx(run_madx(f"{FODO} x: beambeam; {USE}"))
    with pytest.raises(InputError, match="running cpymad"):
        tracking.from_madx("ring.madx")


def test_every_word_of_madx_has_a_role(run_madx):
    """Otherwise a command would pass for a misprint, and `from_madx` would drop an attribute."""
    madx = run_madx("")
    known = {*commands.SKIPPED, *commands.NEVER_RUN, *commands.REFUSED, *commands.OTHER_KEYWORDS}
    assert set(madx.command) - known - {*HELD_AS, *commands.OTHER_CLASSES} == set()
    for name in CLASSES:
        assert set(madx.elements[name].cmdpar) - {*roles(name), *CLASSES[name].aliases} == set(), name


# From MAD-X 5.09.03.
MACHINES = {
    "lhc/b2.madx": (62.30999991, 60.32000003),
    "lep/ring.madx": (65.33898983, 71.09619312),
    "psb/ring.madx": (4.15, 4.504),
}


@pytest.mark.parametrize("file", [pytest.param(x, marks=[pytest.mark.slow] * ("lhc" in x)) for x in MACHINES])
def test_real_machines(file, data):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*undefined")
        ring = tracking.read_lattice(data / "tracking/more" / file)
    np.testing.assert_allclose(tracking.twiss(ring).tune, MACHINES[file], atol=1e-6, rtol=0)
