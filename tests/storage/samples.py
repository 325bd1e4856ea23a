"""Small objects of every kind. Running this writes those of them that have no file yet.

A file is never rewritten: it stands for the files that users already have. `values.json` gets the sum of
each array of the object as it was computed, before it was saved.
"""

import collections
import functools
import json
import math
import tempfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import diffphys as dp
from diffphys import bk, gravity, multigrid, nlse, pion, quadrature, tracking

FOLDER = Path(__file__).parent / "version_1"
MADX = """
beam, particle=electron, energy=1;
kf = 1.6; scale = 1; kd := -1.7 * scale;
quad: quadrupole, l=0.3;
qf: quad, k1:=kf; qd: quad, k1:=kd;
sf: sextupole, l=0.1, k2=3; sd: sextupole, l=0.1, k2=-5; sh: sextupole, l=0.1, k2=0.5;
b: sbend, l=1.5, angle=pi/8; bpm: monitor; cor: kicker; rf: rfcavity, volt=0.3, lag=0.5, harmon=60;
cell: sequence, l=5.4, refer=entry;
bpm, at=0; qf, at=0; sf, at=0.3; cor, at=0.5; b, at=0.8; sh, at=2.4; qd, at=2.7; sd, at=3; b, at=3.5;
endsequence;
ring: sequence, l=43.2, refer=entry;
rf, at=0; cell, at=0; cell, at=5.4; cell, at=10.8; cell, at=16.2;
cell, at=21.6; cell, at=27; cell, at=32.4; cell, at=37.8;
endsequence;
use, sequence=ring;
"""
TRACKER = tracking.Tracker("matrix")
AXIS = np.linspace(0.001, 0.09, 3)
LINE = nlse.Grid([(-6, 6)], [32], "periodic")
(X,) = LINE.coordinates
TRAP = nlse.Equation(0.5, -1.0, X**2 / 2)
CLOUD = np.maximum(0, 0.7 - sum(x**2 for x in np.ix_(*[np.linspace(-1, 1, 9)] * 3)))
POLYTROPE = gravity.Polytrope(100, 2)
WIDTH = pion.Width((6, 4, 4, 4, 4), max_error=None)
ERRORS = tracking.Errors(["qf", "qd"], dx=1e-4, dknl=[0, 0, 1e-3], cut=2.0)


@functools.cache
def ring():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ring.madx")
        path.write_text(MADX)
        return tracking.read_madx(path)


def edited_ring():
    return ring().set({"qf[2]->k1": 1.61, "sd->k2": -4.0, "beam->energy": 2.0})


@functools.cache
def solved(name):
    return SAMPLES[name]()


def line(p):
    return p["slope"] * np.arange(4.0) + p["offset"]


class Trap(eqx.Module):
    depth: jax.Array
    shape: object = eqx.field(static=True)
    power: int = eqx.field(static=True, default=2)

    def __call__(self, t, x):
        return self.depth * self.shape(x) ** self.power


def own_code(number):
    potentials = (Trap(jnp.array(number), jnp.sin), jnp.hypot)
    return collections.OrderedDict(equations=[nlse.Equation(number, 0.0, v) for v in potentials])


def elements():
    kinds = [getattr(tracking, name) for name in tracking.__all__]
    kinds = [kind for kind in kinds if isinstance(kind, type) and isinstance(getattr(kind, "kind", 0), str)]
    return [kind("e") for kind in kinds] + [tracking.Multipole("m", knl=[0, 0.1], apertype="circle")]


def observations():
    mass, radius, tide = np.random.default_rng(0).normal([1.4, 12, 400], [0.05, 0.5, 50], (100, 3)).T
    data = [
        gravity.MassRadius(mass, radius, frequency_hz=300),
        gravity.Merger(mass, mass[::-1], tide, tide[::-1]),
        gravity.HeavyPulsar(2.08, 0.07),
    ]
    likelihood, quarks = gravity.Likelihood(data, branches=1, stars=18), gravity.SelfBound(7e-4)
    return {"likelihood": likelihood.with_spin_of(quarks), "family": likelihood.family(quarks)}


SAMPLES = {
    "ring": edited_ring,
    "ring_stack": lambda: tracking.with_errors(ring(), jax.random.key(0), ERRORS, count=2),
    "tracking_inputs": lambda: {
        "beam": tracking.Beam("proton", 2.0),
        "errors": ERRORS,
        "particles": tracking.Particles(x=AXIS, delta=0.01),
        "elements": elements(),
    },
    "bk_inputs": lambda: {
        "fixed": bk.FixedCoupling(0.2),
        "running": bk.RunningCoupling(7.0, "smallest"),
        "gaussian": bk.Gaussian(0.3),
        "mv": bk.MV(0.1, 1.1),
        "data": bk.Data(
            [1e-3, 1e-4], [2.0, 3.0], 0.5, [0.6, 0.9], uncorrelated=0.02, correlated=[[0.01], [0.03]]
        ),
    },
    "gravity_inputs": lambda: {
        "polytrope": POLYTROPE,
        "piecewise": gravity.PiecewisePolytrope(34.384, 3.005, 2.988, 2.851),
        "table": gravity.TabulatedEOS(100 * np.logspace(-9, -3, 9) ** 2, np.logspace(-9, -3, 9)),
        "matter": gravity.Matter(energy_star=2e-3 * CLOUD),
        "field": gravity.GridField(CLOUD, 1.0),
    },
    "dense_matter": lambda: {
        "spectral": gravity.SpectralEOS([0.8651, 0.1548, -0.0151, -0.0002]),
        "by_sound": gravity.SoundSpeedEOS([4e-4, 8e-4], [0.05, 0.3], crust="sly"),
        "hybrid": gravity.ConstantSoundSpeed(1e-4, 4e-4, 0.6, crust=POLYTROPE),
        "strange": gravity.WithCrust(gravity.SelfBound(7e-4), pressure=1e-9),
    },
    "observations": observations,
    "other_inputs": lambda: {
        "equation": TRAP,
        "grid": LINE,
        "njl": pion.NJL(),
        "maps": [quadrature.Linear(), quadrature.SquareRoot(), quadrature.Resonance(1.0, 0.1)],
        "tail": quadrature.Tail(2.0),
    },
    "solvers": lambda: [
        *(TRACKER, bk.Solver(dy=0.1), nlse.RK4(0.01), nlse.SplitStep(0.01, dtype="float32")),
        *(gravity.TOV(), gravity.Rotating(), gravity.CFC(9), multigrid.Poisson(), quadrature.Nested(), WIDTH),
    ],
    "fit": lambda: dp.fit(line, {"slope": 1.0, "offset": 0.0}, np.array([1.0, 3.1, 4.9, 7.0]), sigma=0.1),
    "ring_fit": lambda: dp.fit(lambda r: r["qd->k1"], edited_ring(), -1.8, sigma=0.01, free="scale"),
    "posterior": lambda: dp.sample(
        line,
        {"slope": 1.0, "offset": 0.0},
        np.array([1.0, 3.1, 4.9, 7.0]),
        0.1,
        chains=2,
        draws=20,
        warmup=50,
    ),
    "profile_likelihood": lambda: solved("fit").profile("slope"),
    "contour": lambda: solved("fit").contour("slope", "offset"),
    "propagated": lambda: solved("fit").propagate(line),
    "refits": lambda: solved("fit").refit(np.array([[1, 3, 5, 7.2], [1, 3, np.nan, 7], [0, 2, 4, 6]])),
    "sobol": lambda: dp.sobol(line, {"slope": (0, 1), "offset": (0, 2)}),
    "sobol_bounds": lambda: dp.sobol_bounds(line, {"slope": (0, 1), "offset": (0, 2)}),
    "own_code": lambda: own_code(2.0),
    "minimum": lambda: dp.minimize(lambda mv: (mv.qs0_sq - 0.2) ** 2 + 1, bk.MV(0.1), free="qs0_sq"),
    "sensitivity": lambda: dp.sensitivity(line, {"slope": 2.0, "offset": 1.0}),
    "run": lambda: nlse.SplitStep(0.01)(TRAP, LINE, np.exp(-(X**2) / 2), [0.1, 0.2]),
    "fibre": lambda: [
        nlse.Fibre(
            nlse.DispersionTable([1400, 1500, 1600, 1700], beta2=[0, -0.01, -0.02, -0.03]), 0.01, 1550
        ),
        nlse.RK4IP(),
    ],
    "fibre_run": lambda: nlse.RK4IP(0.1)(nlse.Fibre([-0.02], 0.01), LINE, np.exp(-(X**2) / 2), [0.1, 0.2]),
    "condensate": lambda: [
        nlse.Condensate("164Dy", 5000, 50, scattering_length_bohr=80),
        nlse.Dipolar(1.0, width=0.5, periodic="x"),
        nlse.LeeHuangYang(2.0),
        nlse.ThreeBodyLoss(3.0),
        nlse.SpinExchange(4.0, q=0.5),
        nlse.Noise(5.0, 6),
    ],
    "flight": lambda: nlse.time_of_flight(
        TRAP, LINE, np.exp(-(X**2) / 2), [0.1], solver=nlse.SplitStep(0.01)
    ),
    "stationary_state": lambda: nlse.stationary_state(TRAP, LINE, X * np.exp(-(X**2) / 2)),
    "vortices": lambda: nlse.Vortices(np.array([[0.5, -1.0]]), np.array([1])),
    "ground_state": lambda: nlse.ground_state(TRAP, LINE),
    "modes": lambda: nlse.bogoliubov(TRAP, LINE, solved("ground_state"), 2),
    "integral": lambda: quadrature.Nested(6)(lambda x, y: x * y, [(0, 1), (0, lambda x: x)]),
    "poisson": lambda: multigrid.Poisson()(CLOUD, 0.25),
    "dipole": lambda: bk.Solver(1e-3, 50, "euler", dy=0.25)(bk.FixedCoupling(0.1), bk.Gaussian(0.3), 1.0),
    "structure_functions": lambda: bk.structure_functions(solved("dipole"), 5e-3, 2.0, 16.0),
    "bk_nlo": lambda: [
        bk.KinematicalConstraint(bk.RunningCoupling(3.0, "parent", "smooth", True, k_sub=0.65), 2.0),
        bk.TargetRapidity(bk.FixedCoupling(0.2)),
        bk.NLO(0.3),
    ],
    "nucleus": lambda: {
        "start": bk.Nucleus(bk.Gaussian(0.3), 197, 10.0, 16.0),
        "evolved": bk.evolve_nucleus(
            bk.FixedCoupling(0.1), bk.Gaussian(0.1), 197, 16.0, 0.5, solver=bk.Solver(1e-3, 50), points=2
        ),
        "fl": bk.Data(
            1e-3, 2.0, None, 0.2, uncorrelated=0.1, correlated=[[0.1]], observable="fl", sources=["lumi"]
        ),
    },
    "star": lambda: gravity.TOV()(POLYTROPE, 1.28e-3),
    "stars_one_failed": lambda: jax.vmap(lambda rho: gravity.TOV()(POLYTROPE, rho))(jnp.array([1e-3, -1])),
    "profile": lambda: solved("star").profile(np.array([1.0, 4.0])),
    "rotating_star": lambda: gravity.Rotating(48, 8, max_error=0.1)(POLYTROPE, 1.28e-3, 0.9),
    "initial_data": lambda: gravity.initial_data(solved("rotating_star"), 3, 4.0),
    "metric": lambda: gravity.CFC(9, 1.0)(gravity.Matter(energy_star=2e-3 * CLOUD)),
    "mean_field": lambda: pion.NJL().mean_field(np.array([0.0, 100.0])),
    "vacuum": lambda: pion.Vacuum(135.0, 92.0, 4.5),
    "scattering_lengths": lambda: solved("mean_field").scattering_lengths,
    "damping": lambda: WIDTH(pion.NJL(), 160.0),
    "rates": lambda: WIDTH.rates(pion.NJL(), 160.0, 30.0),
    "cross_sections": lambda: WIDTH.cross_sections(pion.NJL(), 160.0, 30.0, 200.0),
    "tracks": lambda: TRACKER(ring(), tracking.Particles(x=AXIS, y=1e-3), 4, turn_by_turn=True),
    "aperture": lambda: tracking.dynamic_aperture(ring(), AXIS, AXIS[:2], [0, 0.01], 4, TRACKER),
    "optics": lambda: tracking.twiss(ring(), TRACKER),
    "trajectory": lambda: tracking.trajectory(ring(), tracking.Particles(1e-3), TRACKER),
    "synchrotron_motion": lambda: tracking.synchrotron_motion(
        ring(), tracking.Tracker("matrix", cavities=True, radiation=True)
    ),
    "momentum_aperture": lambda: tracking.momentum_aperture(ring(), 3, 3, TRACKER, resolution=0.02),
    "response_matrix": lambda: tracking.response_matrix(ring(), tracker=TRACKER),
    "orbit_correction": lambda: tracking.correct_orbit(ring().set({"cor[1]->hkick": 1e-4}), tracker=TRACKER),
    "response_fit": lambda: tracking.fit_response(
        ring(), 1.01 * np.asarray(solved("response_matrix")), tracker=TRACKER, sigma=0.01
    ),
    "driving_terms": lambda: tracking.driving_terms(ring(), TRACKER),
    "detuning": lambda: tracking.amplitude_detuning(ring(), TRACKER),
    "tracked_detuning": lambda: tracking.tracked_detuning(ring(), AXIS / 10, 1e-3, 0.0, 64, TRACKER),
    "chromaticity": lambda: tracking.nonlinear_chromaticity(ring(), TRACKER, delta=[0.0, 0.01]),
    "frequency_map": lambda: tracking.frequency_map(ring(), AXIS, AXIS[:2], 0.0, 64, TRACKER),
    "line": lambda: {
        "start": (start := tracking.Initial((10, 5), (0.5, -0.5))),
        "optics": (optics := tracking.twiss(ring(), TRACKER, initial=start, end="b[2]")),
        "row": optics.at("b"),
        "survey": tracking.survey(ring().section(0, "b[2]")),
        "target": tracking.Target("beta_x", maximum=20, at=["qf", "qd"]),
    },
    "match": lambda: tracking.match(ring(), "kf", {"tune_x": 2.2}, TRACKER),
    "bunch": lambda: {
        "equilibrium": tracking.equilibrium(ring(), TRACKER),
        "lifetime": tracking.touschek_lifetime(ring(), 1e-3, 0.01, TRACKER, emittance=(None, 1e-9)),
        "steady": tracking.steady_beam(ring(), 1e-3, TRACKER, emittance=(None, 1e-9)),
    },
    "smear": lambda: tracking.action_smear(ring(), tracking.Particles(AXIS / 10, y=1e-3), 4, TRACKER),
    "spectrum": lambda: tracking.naff(np.cos(2 * math.pi * 0.31 * np.arange(64))),
    "sextupole_knobs": lambda: tracking.sextupole_knobs(ring(), tracker=TRACKER),
    "optimized_sextupoles": lambda: tracking.optimize_sextupoles(
        ring(), AXIS, AXIS[:2], 0.0, 4, TRACKER, steps=2, checks=1, particles=4, horizon=4
    ),
}


def summary(thing):
    """The type, the shape and the sum of the finite entries of each array."""
    arrays = {jax.tree_util.keystr(path): np.asarray(x) for path, x in jax.tree.leaves_with_path(thing)}
    return {
        name: f"{x.dtype}{list(x.shape)} {math.fsum((x.real + 2 * x.imag)[np.isfinite(x)].tolist())!r}"
        for name, x in arrays.items()
        if x.dtype != object
    }


if __name__ == "__main__":
    values = json.loads((FOLDER / "values.json").read_text(encoding="utf-8"))
    for name in SAMPLES:
        if not (FOLDER / f"{name}.nc").exists():
            dp.save(FOLDER / f"{name}.nc", solved(name))
            values[name] = summary(solved(name))
            text = json.dumps(values, indent=1, ensure_ascii=False)
            (FOLDER / "values.json").write_text(text + "\n", encoding="utf-8")
