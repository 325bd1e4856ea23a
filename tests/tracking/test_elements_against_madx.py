"""Every kind of element, with coupling and a closed orbit, against MAD-X and PTC run here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys.tracking import Particles, Tracker, read_madx, twiss

Madx = pytest.importorskip("cpymad.madx").Madx

LINES = {
    "straight magnets": [
        "quadrupole, l=0.4, k1=0.9, k1s=-0.6",
        "sextupole, l=0.3, k2=40, k2s=-25, tilt=0.1",
        "octupole, l=0.3, k3=3000, k3s=1000",
        "solenoid, l=2.5, ks=1.7",
        "quadrupole, l=1.5, k1=1.2, tilt=0.3",
    ],
    "bends": [
        "sbend, l=1.2, angle=0.25, k1=-0.7, k2=6, e1=0.1, e2=-0.05, fint=0.6, fintx=0.3, hgap=0.03",
        "rbend, l=0.8, angle=-0.15, e2=0.02",  # PTC, unlike TWISS, ignores the tilt of an RBEND
        "sbend, l=0.5, angle=0, k1=0.4, e1=0.1",
        "sbend, l=1, angle=0.2, k0=0.202, tilt=0.7",
    ],
    "thin elements": [
        "multipole, knl={0, 0.1, 3, 100, 5000}, ksl={0, -0.05, 2, 0, 0, 1e6}, tilt=0.2",
        "dipedge, h=0.3, e1=0.2, fint=0.5, hgap=0.02",
        "tkicker, hkick=1e-3, vkick=-2e-3, tilt=0.4",
        "srotation, angle=0.3",
    ],
}
START, DELTA = np.array([3e-3, -1e-3, -2e-3, 1.5e-3]), 0.02


def load(text, tmp_path):
    path = tmp_path / "ring.madx"
    path.write_text(f"beam, particle=electron, energy=30;\n{text}\nuse, sequence=ring;")
    madx = Madx(stdout=False, cwd=tmp_path)
    madx.call(str(path))
    return read_madx(path), madx


def ptc_track(madx, exact):
    x, px, y, py = START
    madx.input(f"""
        ptc_create_universe;
        ptc_create_layout, time=false, model=1, method=6, nst=60, exact={exact};
        ptc_start, x={x}, px={px}, y={y}, py={py}, pt={DELTA};
        ptc_track, icase=5, turns=1, element_by_element, onetable, maxaper={{9, 9, 9, 9, 9, 9}};
        ptc_track_end; ptc_end;""")
    return np.array([madx.table.trackone[name][-1] for name in ("x", "px", "y", "py")])


def track(ring, tracker):
    out = tracker(ring, Particles(*START, DELTA)).particles
    return np.array([out.x, out.px, out.y, out.py])


@pytest.mark.parametrize("model", ["exact", "expanded"])
@pytest.mark.parametrize("line", LINES)
def test_one_pass(line, model, tmp_path):
    definitions = "".join(f"m{i}: {element};\n" for i, element in enumerate(LINES[line]))
    members = "".join(f", m{i}, d" for i in range(len(LINES[line])))
    ring, madx = load(f"{definitions} d: drift, l=0.2; ring: line=(d{members});", tmp_path)
    with madx:
        expected = ptc_track(madx, model == "exact")
    assert_allclose(track(ring, Tracker(model, "ptc", slices=16)), expected, rtol=0, atol=1e-10)


COUPLED = """
qf: quadrupole, l=0.3, k1=1.6;  qd: quadrupole, l=0.3, k1=-1.7;  d: drift, l=0.5;
b: sbend, l=1.5, angle=pi/8;  sf: sextupole, l=0.1, k2=3;
upright: quadrupole, l=0.3, k1=1.7, tilt=pi/2;  skew: quadrupole, l=0.2, k1=0.05, tilt=0.6;
sol: solenoid, l=0.5, ks=0.2;  kick: kicker, l=0.2, hkick=2e-5, vkick=1e-5;
thin: multipole, knl={0.02, 0.01}, lrad=0.3;  face: dipedge, h=0.07, e1=0.1, fint=0.5, hgap=0.02;
cell: line=(qf, sf, d, b, d, qd, d, b, d);
ring: line=(3*cell, skew, sol, kick, face, thin, face, 4*cell, qf, sf, d, b, d, upright, d, b, d);
"""


@pytest.mark.slow
def test_coupled_optics_about_a_closed_orbit(tmp_path):
    ring, madx = load(COUPLED, tmp_path)
    with madx:
        madx.input("""
            ptc_create_universe;
            ptc_create_layout, time=false, model=1, method=6, nst=40, exact=true;
            ptc_twiss, closed_orbit, icase=56, no=2, summary_table=ptc_twiss_summary;""")
        table, summary = madx.table.ptc_twiss, madx.table.ptc_twiss_summary
        s, orbit, phase, beta, alpha, dispersion = (
            np.stack([table[key][:-1] for key in keys.split()], axis=1)
            for keys in ("s", "x px y py", "mu1 mu2", "betx bety", "alfx alfy", "disp1 disp2 disp3 disp4")
        )
        dqx, dqy, compaction = (summary[key][0] for key in ("dq1", "dq2", "alpha_c"))
    optics = twiss(ring)
    assert_allclose(optics.s, s[:, 0], atol=1e-12)
    assert_allclose(optics.orbit, orbit, rtol=0, atol=1e-10)
    assert_allclose(optics.phase, phase, rtol=0, atol=1e-7)
    assert_allclose(optics.beta, beta, rtol=1e-6)
    assert_allclose(optics.alpha, alpha, rtol=0, atol=1e-6)
    assert_allclose(optics.dispersion, dispersion, rtol=0, atol=1e-6)
    assert_allclose(optics.momentum_compaction, compaction, rtol=1e-6)
    assert_allclose(optics.chromaticity, [dqx, dqy], rtol=0, atol=1e-4)
