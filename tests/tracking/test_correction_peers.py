"""Response matrices against pyAT and MAD-X, and LOCO on ALBA with pyAT as the machine."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import tracking

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:AT tracking still assumes")]
EXPERIMENTS = Path(__file__).parents[2] / "experiments"

RING = """
beam, particle=electron, energy=30;
qf: quadrupole, l=0.3, k1=1.6; qd: quadrupole, l=0.3, k1=-1.5, tilt=0.01; b: sbend, l=1.5, angle=pi/8;
sf: sextupole, l=0.1, k2=3; d: drift, l=0.3;
h: hkicker, l=0.2, tilt=0.1; v: vkicker, tilt=-0.3; k: kicker, l=0.1; t: tkicker;
mh: hmonitor, l=0.05; mv: vmonitor; m: monitor;
cell: line=(qf, sf, mh, h, b, d, qd, v, mv, d, b, d); ring: line=(k, 4*cell, t, m, 4*cell);
use, sequence=ring;
"""


def test_every_kind_of_monitor_and_corrector_against_madx(tmp_path):
    madx = pytest.importorskip("cpymad.madx").Madx(stdout=False)
    (tmp_path / "ring.madx").write_text(RING)
    madx.input(RING)
    ring = tracking.read_madx(tmp_path / "ring.madx")
    families = {"k->hkick": "k->hkick", "k->vkick": "k->vkick", "h[": "h->kick", "v[": "v->kick"}
    response = tracking.response_matrix(ring)
    assert response.matrix.shape == (18, 18)

    def read(name, kick):
        madx.input(f"{name} = {kick}; use, sequence=ring;")
        table = madx.twiss()
        madx.input(f"{name} = 0;")
        planes = (table.x, "hmonitor"), (table.y, "vmonitor")
        return np.concatenate([orbit[np.isin(table.keyword, [kind, "monitor"])] for orbit, kind in planes])

    for start, name in families.items():
        together = response.matrix @ np.char.startswith(response.columns, start)
        assert_allclose(together, (read(name, 1e-8) - read(name, -1e-8)) / 2e-8, atol=1e-6)


@pytest.fixture(scope="module")
def alba(data):
    pytest.importorskip("at")
    experiment = runpy.run_path(str(EXPERIMENTS / "alba_loco.py"))
    return experiment, *experiment["instrumented"](data / "tracking" / "alba.madx")


@pytest.mark.parametrize("fixed", ["momentum", "path_length"])
def test_one_sided_kicks_in_alba_against_pyat(alba, fixed):
    """With rolled quadrupoles, and for the fixed length with a cavity in pyAT's six dimensions."""
    import at

    _, ring, lattice = alba
    rolls, lattice = np.random.default_rng(0).normal(0, 5e-4, 112), lattice.deepcopy()
    for quadrupole, roll in zip(lattice.select(at.Quadrupole), rolls, strict=True):
        at.tilt_elem(quadrupole, roll)
    for magnet in lattice.select(lambda element: hasattr(element, "NumIntSteps")):
        magnet.NumIntSteps = 60
    if fixed == "path_length":
        lattice.append(
            at.RFCavity("rf", 0.0, 3e6, 448 * at.constants.clight / lattice.circumference, 448, 3e9)
        )
    find = lattice.find_orbit6 if fixed == "path_length" else lattice.find_orbit4
    ring = ring.set_values("quadrupole", "tilt", rolls)
    response = tracking.response_matrix(
        ring, correctors=["cor[2]", "cor[41]"], kick=5e-5, sides=1, fixed=fixed
    )
    for column, index in enumerate(response.correctors):
        lattice[index].KickAngle[column // 2] = 5e-5
        orbit = find(refpts=at.Monitor)[1][:, [0, 2]].T.ravel()
        lattice[index].KickAngle[column // 2] = 0.0
        assert_allclose(response.matrix[:, column], orbit / 5e-5, atol=5e-3)


@pytest.mark.parametrize(("seed", "sides"), [(10, 1), (11, 1), (12, 2)])
def test_loco_cuts_the_beta_beat_of_alba_tenfold(alba, seed, sides):
    experiment, ring, design = alba
    errors, fit, _, before, after = experiment["run"](ring, design, seed, sides)
    assert np.all(np.linalg.norm(after, axis=0) < 0.1 * np.linalg.norm(before, axis=0))
    assert np.all(np.abs(fit.changes - errors) < 5 * fit.errors)
