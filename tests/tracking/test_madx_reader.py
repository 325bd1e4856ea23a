"""What the reader chooses, warns of and refuses. What scripts mean is tested against MAD-X elsewhere."""

import random
import re
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest

from diffphys.core import InputError
from diffphys.tracking.io.madx import read_madx, write_madx

pytestmark = pytest.mark.filterwarnings("error")

PARTS = "q: quadrupole, l=1, k1=.1; d: drift, l=.5;\n"
LINE = "\ns: line=(q, d);\n"


@pytest.fixture
def read(tmp_path):
    def read(text, sequence=None):
        (tmp_path / "ring.madx").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_madx(tmp_path / "ring.madx", sequence)

    return read


def test_which_ring_is_taken(read):
    two = f"{PARTS} c: line=(q); a: line=(c, d); b: line=(c, c, c); f(x): line=(x);"
    assert read(f"{PARTS} c: line=(q); a: line=(c, d);").name == "a"
    assert read(f"{two} use, period=a; use, sequence=b;").name == "b"
    assert read(f"{two} use, period=a;", "C").names == ("q",)
    with pytest.raises(InputError, match="choose with sequence= from a, b\\."):
        read(two)
    with pytest.raises(InputError, match="no line or sequence 'z'; it has c, a, b"):
        read(two, "z")
    with pytest.raises(InputError, match="defines no line or sequence"):
        read("")


def test_calls_look_beside_the_caller_and_errors_name_the_called_file(read, tmp_path):
    (tmp_path / "Optics").mkdir()
    (tmp_path / "Optics/a.str").write_text("call, file=b.str; k = k + 1; return; k = 0; not MAD-X /*")
    (tmp_path / "Optics/b.str").write_text("k = 2;")
    (tmp_path / "b.str").write_text("k = 7;")
    script = f'{PARTS} q, k1:=k; {LINE} call, file="Optics/a.str"; stop; k = 9;'
    assert read(script)["q->k1"] == 3
    (tmp_path / "Optics/b.str").write_text("\n\nk = 2 2;")
    with pytest.raises(InputError, match=r"b\.str, line 3: "):
        read(script)


def test_scripts_from_word_processors_and_windows(read, tmp_path):
    (tmp_path / "a\u2013b").mkdir()
    (tmp_path / "a\u2013b/k.str").write_bytes("\ufeffk\xa0=\u200b \u22122e\u20131;\r\x1a".encode())
    script = f"```madx\n{PARTS} call, file=\u201ca\u2013b\\k.str\u201d; q, k1=k; ! Bob\u2019s{LINE}```"
    assert read(script)["q->k1"] == -0.2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("q, l=0,5;", "decimal comma"),
        ("k = 1,200.5;", "thousands"),
        ("Optics of run 7\nk = 1;", "title"),
        ('"k = 1;"\n"j = 1;";', "spreadsheet"),
        ("k = \x961;", "UTF-8"),
        ("h: hkicker, kick=.1, hkick=.2; k = h->hkick;", "ambiguous"),
        ("h: hkicker, kick:=k, hkick=.2; r: line=(h); use, period=r;", "kick is 0 now"),
        ("beam, circ=100; beam, freq0=2; k = beam->circ;", "MAD-X replaces"),
        ("beam, bcurrent=1; beam, energy=2; k = beam->bcurrent;", "MAD-X replaces"),
        ("beam, deltap=.01; k = beam->deltap;", "MAD-X replaces"),
    ],
)
def test_the_cause_is_named(read, text, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read((PARTS + text + LINE).encode("latin-1"))


def test_files_as_editors_save_them(read, tmp_path):
    text = f"! r\xe9sum\xe9\n{PARTS}{LINE}"
    for encoded in (text.encode("utf-8-sig"), text.encode("latin-1"), text.replace("\n", "\r\n").encode()):
        assert read(encoded).length == 1.5
    with pytest.raises(InputError, match="UTF-16"):
        read(text.encode("utf-16"))
    for path in (tmp_path / "absent.madx", tmp_path, "a\0b", None):
        with pytest.raises(InputError):
            read_madx(path)


def test_undefined_variables_are_zero_with_one_warning_and_can_be_set(read):
    with pytest.warns(UserWarning, match="so 0 as in MAD-X: early, kq, ks\\.") as caught:
        ring = read(f"{PARTS} a = early; idle := unheard; q, k1:=kq, k1s:=ks + kq; {LINE}")
    assert len(caught) == 1
    assert ring.variables == ("kq", "ks")
    assert ring.set({"kq": 2.0})["q->k1s"] == 2


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("x = 1/0;", "division by zero"),
        ("k = 1; q->k1 := k;", "evaluated at once"),
        ("q->knl = {0, 1};", "list set through '->' is ignored"),
        ("pi = 3;", "pi is a constant"),
        ('system, "touch made";', "never carried out"),
        ("u: sequence, l=1; q, at=.5, k1=3; endsequence;", "k1 is ignored"),
        ("q, k1 := beam->pc;", "it is 1 GeV"),
        ("s: line=(q, d); use, sequence=s; d, l=2;", "change after this USE"),
    ],
)
def test_what_madx_lets_pass_is_warned_of(read, statement, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match=f"ring.madx, line 2: .*{message}"):
        read(f"{PARTS}{statement}{LINE}", "s")
    assert [path.name for path in tmp_path.iterdir()] == ["ring.madx"]


def test_what_is_outside_the_ring_or_neutral_is_accepted(read):
    ring = read(
        f"""{PARTS} bb: beambeam, sigx=1, charge=1; wide: quadrupole, dx=1e-3; brho := beam->pc * 3.3356;
        q, dx:=0, knl={{0, 0}}, ktap=0, thick, slot_id=7, kmax=2, type=MQ, comments="a, b; c";
        pi = 3.141592653589793; clight = 299792458.0; select, flag=twiss, clear,
           column=name, s;
        twiss,
           file="a.tfs"; plot, haxis=s
           , vaxis=betx; {LINE}"""
    )
    assert ring["q->kmax"] == 2
    assert ring.beam.energy is None


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        *((f"{name}, sequence=s;", f"{name.upper()} would change") for name in ("makethin", "match")),
        ("ealign, dx=1;", "EALIGN needs a USE"),
        ("twiss, tapering;", "TAPERING"),
        ("x = ranf();", "random"),
        ("q, k1 := 2 * table(summ, q1);", "results"),
        ("savebeta, label=a, place=q; q, k1=a->betx;", "result of MAD-X's TWISS"),
        ("x = asinh(1);", "no function 'asinh'"),
        ("x = 2 * -3;", r"2\*\(-3\)"),
        *((f"x = {text};", "needs parentheses") for text in ("2^-1", "a--b", "2*(a+-b)", "--a")),
        *((f"c: line=({text});", r"2\*\(-cell\)") for text in ("2*-q", "2*3*q", "--q")),
        *((f"c: line=(f({text}));", "must be names") for text in ("-q", "2*q", "(q, d)")),
        ("const real x = 1;", "ignores an assignment after 'const real'"),
        ('u: sequence, l=1, refer="entry"; endsequence;', "write refer=entry"),
        ("q, dx=1e-3;", "q->dx would change the motion"),
        ("x=1; q, dy:=x;", "q->dy would change the motion"),
        ("q, knl={0, 0, 1};", r"q->knl\[2\] would change"),
        ("q: sbend, l=1, kill_ent_fringe;", "kill_ent_fringe"),
        ("q: rbend, l=1, k1s=.1;", "q->k1s would change"),
        ("q: solenoid, ksi=1;", "ksi"),
        ("q: multipole, angle=.1, knl={.2};", "differs from its knl"),
        ("q: marker, l=1;", "q->l"),
        ("q: beambeam;", "class beambeam is not supported"),
        ("q: quadrupol;", "unknown class 'quadrupol'. Did you mean 'quadrupole'"),
        ("q, k2=1;", "no attribute 'k2'"),
        ("q, k1=sqrt(-1);", "q->k1 is nan"),
        ("q, k1=1e999;", "q->k1 is inf"),
        ("beam, bv=2;", "bv is 1 or -1"),
        ("beam, particle=proton, energy=.1;", "must exceed its mass"),
        ("beam, beta=1;", "must exceed its mass"),
        ("option, thin_cf;", "thin_cf"),
        ("c: line=(q); use, sequence=c, range=q/d;", "range"),
        ("use, sequence=c;", "no line or sequence 'c'"),
        ("d: line=(q, x);", "no element or line 'x'"),
        ("d: line=(q, (d));", "contains itself"),
        ("a := b + 1; b := a; q, k1:=a;", "a := b := a"),
        ("x = 1\ny = 2;", "';' or a ',' missing"),
        ("twiss\nq, k1=2;", "';' missing"),
        ('title "x"\nq: drift, l=2;', "';' missing"),
        ("/* x", "never closed"),
        ("if (1 < 2) { x = 1;", "never closed"),
        ("else { x = 1; }", "no IF"),
        ("if ((1 < 2) && (2 < 3)) { x = 1; }", "not in parentheses"),
        ("m(xx): macro = { a = xx; }; exec, m(-1);", "without a sign"),
        ("exec, m;", "no macro 'm'"),
        ('call, file="absent.madx";', "no file 'absent.madx'"),
        ("u: sequence, l=1; q, at=.5;", "no ENDSEQUENCE"),
        ("u: sequence, l=1; q; endsequence;", "no position"),
    ],
)
def test_refusals_name_file_and_line(read, statement, message):
    with pytest.raises(InputError, match=f"ring.madx, line 2: .*{message}"):
        read(f"{PARTS}{statement}{LINE}")


@pytest.mark.parametrize(
    ("placements", "message"),
    [
        ("q, at=1;\nq, at=1.999998;", "q overlaps q by 2e-06 m"),
        ("\nq, at=.4;", "q overlaps the start"),
        ("\na: q, at=1, from=a;", "depends on itself"),
        ("\nq, at=1, from=x;", "no element 'x' to count from"),
    ],
)
def test_faulty_sequences(read, placements, message):
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        read(f"{PARTS}s: sequence, l=9; {placements} endsequence;")


SCRIPTS = runpy.run_path(str(Path(__file__).with_name("runaways.py")))
RUNAWAYS, doubling = SCRIPTS["RUNAWAYS"], SCRIPTS["doubling"]


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaway_scripts_are_refused(read, name):
    with pytest.raises(InputError, match=r"ring\.madx, line \d+: "):
        read(PARTS + RUNAWAYS[name])


def test_a_loop_that_nears_its_end_earns_work_by_placing(read, monkeypatch):
    for module in ("scope", "interpreter"):
        monkeypatch.setattr(f"diffphys.tracking.io.madx.{module}.WORK", 1000.0)
    script = (
        PARTS + "s: sequence, l=2000; i=0; while (%s) { j=0; while (j < 20) "
        "{ q, at=i+.5; i=i+1; j=j+1; } } endsequence;"
    )
    assert len(read(script % "i < 2000")) == 2000
    for condition in ("i > -1", "i < 1e9", "k == 0"):
        with pytest.raises(InputError, match="too much work"):
            read(script % condition)


def test_large_rings_and_shared_subexpressions_load(read):
    assert read(f"{PARTS} s: line=(50000*(q, d));").length == 75000
    chain = doubling("m{i}: q, at=1.5, from=m{j};\n", 5000)
    ring = read(f"{PARTS} s: sequence, l=7501; m0: q, at=.5; {chain} endsequence;")
    np.testing.assert_array_equal(ring.attributes()["l"][1::2], 0.5)
    assert (
        read(f"{PARTS} a0=1; {doubling('a{i} := (a{j} + a{j})/2;', 200)} q, k1:=a200; {LINE}")["q->k1"] == 1
    )


def test_damaged_scripts_raise_only_input_errors(read, tmp_path):
    script = """beam, particle=proton, pc=2; const n=2; k:=sqrt(n)/beam->brho; option, -rbarc;
        q: quadrupole, l=1, k1:=k, apertype="circle"; b: rbend, l=1, angle=.1, fint;
        o: multipole, knl:={0, q->l};
        f(x): line=(x, -2*(b, o)); c: line=(f(q)); put(nn): macro={ qnn: q, at=2*nn; };
        u: sequence, l=4, refpos=b; b, at=2; endsequence; s: sequence, l=20, refer=entry; i=0;
        if (i < 1 && n > 0) { exec, put($n); } else { i=1; } u, at:=7+k, from=q2; endsequence;
        q->k1s=.1; use, sequence=s; twiss; use, period=c;"""
    tokens = re.findall(r"[\w.]+|->|:=|&&|\S", script)
    pool = [*tokens, "1e999", "0", "-1", "\xe9", "'", "/*", "%", "[", "return", "at", "drift"]
    generator, loaded = random.Random(1), 0
    for _ in range(600):
        damaged = list(tokens)
        for _ in range(generator.randint(1, 2)):
            i = generator.randrange(len(damaged))
            damaged[i : i + generator.randint(0, 2)] = generator.choices(pool, k=generator.randint(0, 1))
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            try:
                ring = read(" ".join(damaged), generator.choice(["s", "c"]))
            except InputError:
                continue
            write_madx(ring, tmp_path / "copy.madx")
            assert float(read_madx(tmp_path / "copy.madx").length) == pytest.approx(float(ring.length))
            loaded += 1
    assert loaded > 30


def test_a_failed_write_leaves_nothing_behind(read, tmp_path):
    ring = read(PARTS + LINE)
    (tmp_path / "folder").mkdir()
    for target in (tmp_path / "folder", tmp_path / "absent" / "ring.madx"):
        with pytest.raises(InputError, match="Cannot write"):
            write_madx(ring, target)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "ring.madx"]


@pytest.mark.parametrize("command", ["seterr", "correct", "taper", "twiss, tapering"])
def test_no_refusal_advises_a_save_that_would_drop_the_change(command, read):
    with pytest.raises(InputError, match=r"ring\.set") as refusal:
        read(f"{command};")
    assert "SAVE" not in str(refusal.value)


def test_advice_keeps_all_of_the_ring(read):
    with pytest.raises(InputError, match=r"cpymad.*tracking\.from_madx"):
        read("makethin;")
    with pytest.raises(InputError, match=r'ring\.set\({"q->dx": 0\.00123456789}\)'):
        read(f"{PARTS} q, dx=1.23456789e-3; {LINE}")
    with pytest.raises(InputError, match="thin multipole"):
        read(f"{PARTS} q, knl={{0, 0, 1}}; {LINE}")


NESTED = "c: sequence, l=4; b, at=2; endsequence; r: sequence, l=4; c, at=2; endsequence;"


@pytest.mark.parametrize(
    ("definitions", "name", "value"),
    [
        ("s: solenoid, l=0.3, ks:=k; r: line=(s);", "s->ks", 0.5),
        (f"b: rbend, l=1, angle:=k; {NESTED}", "b->angle", 0.5),
        (f"b: quadrupole, l:=1+k; {NESTED}", "b->l", 1.5),
    ],
)
def test_values_that_madx_freezes_are_followed_with_a_warning(definitions, name, value, read):
    with pytest.warns(UserWarning, match="as it was when the element was defined"):
        assert read(f"{definitions} k=0.5;")[name] == value
    with warnings.catch_warnings(action="error"):
        assert read(f"k=0.5; {definitions}")[name] == value
