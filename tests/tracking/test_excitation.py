"""Quantum excitation, and parameters that vary from turn to turn."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import diffphys as dp
from diffphys import tracking
from diffphys.core.arrays import run_in_numpy
from diffphys.tracking import Particles, Tracker
from diffphys.tracking.elements import Wiggler
from diffphys.tracking.engine import eager, xla
from diffphys.tracking.engine.gpu import adjoint_kernel
from diffphys.tracking.engine.lowering import lower
from diffphys.tracking.maps import energy, noise
from diffphys.tracking.maps.state import Momentum, State

BEAM = tracking.Beam("electron", energy=4.0)
# Of δ, per metre at a curvature of 1/m: 55 r ƛ γ⁵/(24√3).
DIFFUSION = 55 / (24 * math.sqrt(3)) * 2.8179403262e-15 * 3.8615926796e-13 * (4.0 / 0.51099895e-3) ** 5
CELL = [
    tracking.Multipole("qf", knl=[0, 0.75]),
    tracking.SBend("b", l=1.5, angle=math.pi / 6),
    tracking.Multipole("qd", knl=[0, -0.7]),
    tracking.SBend("b", l=1.5, angle=math.pi / 6),
]
# Its beam is damped within a few hundred turns.
RING = tracking.Ring(
    [tracking.RFCavity("rf", volt=150.0, lag=0.5, harmon=10), 6 * CELL, tracking.Kicker("k")], beam=BEAM
).set({"beam->energy": 7.0})
RADIATING, PLAIN = Tracker("matrix", cavities=True, radiation=True), Tracker("matrix", limit=0.1)


def rows(particles):
    return np.array(jax.tree.leaves(particles))


def test_draws_are_independent_and_of_unit_variance():
    """Even from seeds that only count, for neighbouring particles, turns, stages and steps."""
    seeds = jnp.arange(20000, dtype=jnp.int32), jnp.zeros(20000, jnp.int32)
    streams = [noise.stream_in_turn(seeds, jnp.int32(turn)) for turn in range(3)]
    draws = [
        noise.draw(s, jnp.int32(stage), i, float) for s in streams for stage in range(3) for i in range(3)
    ]
    draws = np.array([*draws, np.roll(draws[0], 1)])
    assert_allclose(draws @ draws.T / 20000, np.eye(28), atol=0.03)
    assert_allclose(draws.mean(1), 0, atol=0.03)


@pytest.mark.slow
def test_a_bunch_relaxes_to_the_equilibrium():
    beam = tracking.equilibrium(RING, RADIATING)
    turns = round(2.5 * float(beam.damping_times.max()) * 299792458 / 18)
    start = Particles(*np.tile(beam.orbit[0], (512, 1)).T)
    first = RADIATING(RING, start, turns, excitation=0).particles
    later = [first := RADIATING(RING, first, turns // 5, excitation=key).particles for key in range(1, 7)]
    found, planes = np.cov(np.hstack(list(map(rows, later)))), [0, 1, 4, 5]
    assert_allclose(np.diag(found)[planes], np.diag(beam.covariance[0])[planes], rtol=0.1)
    assert not found[2, 2]


@pytest.mark.parametrize("model", ["exact", "matrix"])
def test_the_noise_of_a_line_is_that_of_sands(model):
    """At 20 % more momentum: in a bend, a kicker and a thin lens. The exact bend has negative weights."""
    angle, rigidity, count = 0.01, 1.2, 50000
    line = tracking.Ring(
        [
            tracking.SBend("b", l=2.0, angle=angle, dk=rigidity - 1),
            tracking.Kicker("k", l=0.5, vkick=4e-3),
            tracking.Multipole("q", knl=[0, 4.0], lrad=0.4),
        ],
        beam=BEAM,
    )
    start = Particles(delta=np.full(count, rigidity - 1))
    out = tracking.trajectory(line, start, Tracker(model, radiation=True), excitation=3).particles
    fields = np.array([rigidity * angle / 2, 4e-3 / 0.5, 4.0 * out.y[2].mean() / 0.4])
    expected = DIFFUSION * rigidity**4 * fields**3 * [2.0, 0.5, 0.4]
    assert_allclose(np.diff(out.delta, axis=0).var(1), expected, rtol=0.02)
    # The dispersion from the place of emission to the exit is θ s²/2L, so this needs all five moments of s.
    assert_allclose(out.x[1].var(), expected[0] * (angle / rigidity) ** 2 / 5, rtol=0.02)
    assert_allclose(out.px[1].var(), expected[0] * angle**2 / 3, rtol=0.02)


def test_the_noise_of_a_wiggler_has_the_mean_cube_of_its_field():
    line = tracking.Ring([Wiggler("w", l=2.0, period=0.1, by=1.5)], beam=BEAM)
    out = Tracker("matrix", radiation=True)(line, Particles(x=np.zeros(50000)), excitation=0).particles
    assert_allclose(out.delta.var(), DIFFUSION * 2.0 * 4 / (3 * np.pi) * (1.5 * 0.299792 / 4) ** 3, rtol=0.02)


def noise_of_one_turn(ring, scheme, start, monkeypatch):
    """The exact covariance: four particles get each draw, with all signs of a wiggler's slopes."""
    groups = lower(ring, scheme).groups
    steps = [
        (step.map, [x[members == index][0] for x in step.parameters])
        for index in range(len(ring))
        for members, stages in groups
        for step in itertools.chain(*stages * (index in members))
    ]
    particle = np.arange(-1, 4 * sum(isinstance(map, energy.NoisyRadiation) for map, _ in steps))

    def draw(number, label, place, dtype):
        series = place // energy.MOST_STEPS
        return 1 - 2 * (particle // series % 2) if series else 0.01 * (particle // 4 == number)

    monkeypatch.setattr(energy, "draw", draw)
    z, numbers = State(*np.outer(start[[0, 1, 2, 3, 5, 4]], np.ones(particle.size))), itertools.count()
    for map, parameters in steps:
        stream = [next(numbers)] if isinstance(map, energy.NoisyRadiation) else []
        z = map(z, Momentum.of(z.delta), *stream, *parameters)
    z = np.array([*z[:4], z.delta, z.path])
    return (z[:, 1:] - z[:, :1]) @ (z[:, 1:] - z[:, :1]).T / 0.02**2


GAP = tracking.Drift("d", l=0.1)
DEVICES = {
    "thin dipoles": [
        tracking.Multipole("u", ksl=[0.05], lrad=0.2),
        GAP,
        tracking.Multipole("v", ksl=[-0.05], lrad=0.2),
    ],
    "wiggler": [Wiggler("w", l=0.2, period=0.1, bx=6.0)],
    "harmonics": [Wiggler("w", l=0.2, period=0.1, by=6.0, ratio3=0.2, phase3=0.5, tilt=math.pi / 2)],
    "vertical orbit": [tracking.Quadrupole("q", l=0.1, k1=0.1, dy=1e-3)],
}


@pytest.mark.parametrize("device", DEVICES)
def test_the_photons_sustain_the_vertical_emittance_of_the_envelope(device, monkeypatch):
    """Each device is its only source. That of a wiggler comes from the dispersion within a period."""
    ring = RING.set({"beam->energy": 3.0, "rf->volt": 8.0}).insert(DEVICES[device], 1)
    beam, turn = (
        tracking.equilibrium(ring, RADIATING),
        tracking.synchrotron_motion(ring, RADIATING).one_turn_matrix,
    )
    scheme = RADIATING.scheme_for(ring, excited=True)
    added = run_in_numpy(
        noise_of_one_turn, ring, start=np.asarray(beam.orbit[0]), scheme=scheme, monkeypatch=monkeypatch
    )
    found = scipy.linalg.solve_discrete_lyapunov(np.asarray(turn), added)
    assert beam.emittance[1] > 1e-15
    assert_allclose(np.diag(found), np.diag(np.asarray(beam.covariance)[0]), rtol=0.01)


class Undulator(tracking.Element):
    units = {"l": "m", "h": "m^-1"}

    @classmethod
    def steps(cls, group):
        return [group.drift(0.5), *group.radiation(1.0, group["h"]), group.drift(0.5)]


class Damper(Undulator):
    symplectic = False

    @classmethod
    def steps(cls, group):
        def lose(z, _, share):
            return z._replace(delta=z.delta - share)

        loss = [tracking.Step(lose, group.loss_rate() * group["h"] ** 2)] if group.scheme.radiation else []
        return [group.drift(), *loss]


def test_an_element_of_ones_own_has_photons_or_is_refused():
    """The machines of a stack have different photons, which are those of the key with their index."""
    tracker, start = Tracker("matrix", radiation=True), Particles(x=np.zeros(50000))
    line = tracking.Ring([Undulator("u", l=2.0, h=0.1)], beam=BEAM)
    both = np.asarray(tracker(tracking.Ring.stack([line, line]), start, excitation=0).particles.delta)
    assert_allclose(np.cov(both) / (DIFFUSION * 2.0 * 0.1**3), np.eye(2), atol=0.02)
    alone = tracker(line, start, excitation=jax.random.fold_in(jax.random.key(0), 1))
    assert_array_equal(alone.particles.delta, both[1])
    with pytest.raises(dp.InputError, match="group.radiation"):
        tracker(tracking.Ring([Damper("u", l=2.0, h=0.1)], beam=BEAM), start, excitation=0)


def test_a_key_decides_the_tracks(monkeypatch, tmp_path):
    x = np.where(np.arange(20) % 3 == 1, 0.9, 1e-4)
    options = {"excitation": 5, "per_turn": {"k->hkick": 1e-4 * np.sin(np.arange(40))}}

    def run(tracker=RADIATING, x=x, **changes):
        return tracker(RING, Particles(x=x), 40, **options | changes)

    def assert_same(tracks, count=20):
        assert_allclose(rows(tracks.particles), rows(whole.particles)[:, :count], rtol=0, atol=1e-11)

    whole = run()
    assert_array_equal(whole.alive, x < 0.5)
    assert np.ptp(whole.particles.delta[x < 0.5]) > 1e-3
    assert np.abs(run(excitation=6).particles.delta - whole.particles.delta).max() > 1e-3
    assert_same(run(excitation=jax.random.key(5)))

    monkeypatch.setattr(xla, "CPU_BLOCK", 8)
    monkeypatch.setattr(eager, "FIRST_STRIDE", 3)
    assert_same(run())
    assert_same(run(x=x[:7]), 7)

    strides = iter([5, 9])
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(eager, "next_stride", lambda *_: next(strides))
        run(checkpoint=tmp_path / "run.nc")
    assert_same(run(checkpoint=tmp_path / "run.nc"))
    with pytest.raises(dp.InputError, match="differs in the key"):
        run(checkpoint=tmp_path / "run.nc", excitation=6)
    assert_same(run(RADIATING.with_options(mesh=jax.devices())))


def test_per_turn_equals_single_turns():
    """Also beside values per particle, in elements that share a stage."""
    per_turn = {"k->vkick": [0, 1e-3, 5e-4, 0], "qf->knl[1]": np.linspace(0.75, 0.7, 4)}
    per_particle = {"qd[2]->knl[1]": np.array([-0.7, -0.6]), "rf->l": np.array([0.0, 0.1])}
    particles = start = Particles(x=np.array([1e-3, 2e-3]))
    tracks = PLAIN(RING, start, 4, per_turn=per_turn, per_particle=per_particle, turn_by_turn=True)
    for turn in range(4):
        ring = RING.set({name: values[turn] for name, values in per_turn.items()})
        particles = PLAIN(ring, particles, per_particle=per_particle).particles
        assert_allclose(rows(tracks.history)[:, turn + 1], rows(particles), rtol=0, atol=1e-15)
    assert tracks.alive.all() and np.all(tracks.history.py[2] != 0) and not tracks.history.py[1].any()
    assert PLAIN(RING, start, 0, per_turn={"k->vkick": []}).alive.all()


@pytest.mark.slow
def test_derivatives_at_fixed_draws_with_both_back_ends(kernel, monkeypatch):
    monkeypatch.setattr(adjoint_kernel, "SCRATCH_BYTES", 2**19)
    line = tracking.Ring([CELL[1], tracking.Kicker("k")], beam=BEAM)
    start = Particles(x=np.where(np.arange(150) % 7, 1e-4, 2.0))

    def spread(u, backend):
        tracker, ring = Tracker("matrix", radiation=True, backend=backend), line.set({"beam->energy": u[0]})
        out = tracker(ring, start, 3, excitation=1, per_turn={"k->hkick": 1e-5 * u[1:]})
        return jnp.var(1e3 * out.particles.delta, where=out.alive) + 1e3 * out.particles.x.mean(
            where=out.alive
        )

    u, direction = np.array([4.0, 1.0, -2.0, 3.0]), np.array([0.5, 1.0, 2.0, 3.0])
    plain = jax.jit(spread, static_argnums=1)
    expected = [(plain(u + step, "xla") - plain(u - step, "xla")) / 2e-4 for step in 1e-4 * np.eye(4)]
    assert np.all(np.abs(expected[:3]) > 1e-3)
    for backend in ("xla", "kernel"):
        value, gradient = jax.jit(jax.value_and_grad(spread), static_argnums=1)(u, backend)
        _, slope = jax.jvp(lambda u, backend=backend: plain(u, backend), (u,), (direction,))
        assert_allclose(value, plain(u, "xla"), rtol=1e-10)
        assert_allclose([*gradient, slope], [*expected, direction @ np.array(expected)], rtol=1e-6, atol=1e-8)


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs an NVIDIA GPU")
@pytest.mark.parametrize(
    ("model", "dtype", "atol"), [("exact", "float64", 1e-11), ("matrix", "float32", 1e-4)]
)
def test_the_kernel_draws_what_xla_does(model, dtype, atol):
    options = {"excitation": 2, "per_turn": {"k->hkick": 1e-4 * np.sin(np.arange(20))}}
    kernel, plain = (
        Tracker(model, cavities=True, radiation=True, dtype=dtype, backend=backend)(
            RING, Particles(x=np.linspace(0, 1e-3, 1001)), 20, **options
        )
        for backend in ("kernel", "xla")
    )
    assert kernel.backend == "kernel" and kernel.alive.all()
    assert_allclose(rows(kernel.particles), rows(plain.particles), rtol=0, atol=atol)


@pytest.mark.parametrize(
    ("tracker", "options", "cause"),
    [
        (PLAIN, {"excitation": 0}, "radiation=True"),
        (RADIATING, {"excitation": True}, "takes the key"),
        (RADIATING, {"excitation": "quantum"}, "key must be"),
        (PLAIN, {"per_turn": [1, 2]}, "per_turn must be a dict"),
        (PLAIN, {"per_turn": {"k->hkick": [0, 1e-3, 0]}}, "each of the 2 turns"),
        (PLAIN, {"per_turn": {"k->hkick": [0, np.nan]}}, "not finite"),
        (PLAIN, {"per_turn": {"kk->hkick": [0, 0]}}, "kk"),
        (PLAIN, {"per_turn": {"beam->energy": [4, 5]}}, "cannot change"),
        (PLAIN, {"per_turn": {"k->hkick": [0, 1]}, "per_particle": {"k->dk": [0, 1]}}, "both act on k"),
        (RADIATING, {"per_turn": {"rf->volt": [9, 8]}, "per_particle": {"k->l": [0, 1]}}, "timing"),
    ],
)
def test_bad_input(tracker, options, cause):
    with pytest.raises(dp.InputError, match=cause):
        tracker(RING, Particles(), 2, **options)
