"""Derivatives of tracking against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from diffphys import tracking
from diffphys.tracking import Particles, Tracker

MATRIX = Tracker("matrix")


def differences(f, point, step=1e-6):
    return np.array([(f(point + step * e) - f(point - step * e)) / (2 * step) for e in np.eye(len(point))]).T


@pytest.mark.parametrize(
    ("model", "transform"),
    [pytest.param("exact", jax.jacrev, marks=pytest.mark.slow), ("matrix", jax.jacfwd)],
)
def test_at_zero_strength(model, transform):
    ring = tracking.Ring(
        [
            tracking.Quadrupole("q", l=0.5),
            tracking.SBend("b", l=1.0, e1=0.2),
            tracking.Solenoid("sol", l=1.0),
            tracking.Sextupole("s", l=0.3),
            tracking.Kicker("k"),
        ]
    )
    names = ["q->k1", "q->k1s", "b->angle", "b->k1", "b->k2", "sol->ks", "s->k2", "k->vkick"]

    def end(strengths):
        particle = Particles(x=0.02, px=3e-3, y=-0.01, py=4e-3, delta=0.01)
        out = Tracker(model)(ring.set(dict(zip(names, strengths, strict=True))), particle).particles
        return jnp.stack([out.x, out.px, out.y, out.py])

    zero = np.zeros(len(names))
    expected = differences(end, zero)
    assert np.abs(expected).max(0).min() > 1e-5
    assert_allclose(transform(end)(zero), expected, rtol=1e-7, atol=1e-10)


def test_one_turn_is_symplectic_at_large_amplitude(fodo):
    def turn(z):
        return jnp.stack(jax.tree.leaves(Tracker()(fodo, Particles(*z, 0.03)).particles)[:4])

    jacobian = jax.jacfwd(turn)(np.array([0.02, 1e-3, -0.015, 2e-3]))
    form = np.kron(np.eye(2), [[0, 1], [-1, 0]])
    assert_allclose(jacobian @ form @ jacobian.T, form, atol=1e-13)


def test_lost_particles_spoil_no_gradient(fodo):
    """The second particle is lost after some turns, the third overflows in the first, the last is NaN."""
    start = np.array([2e-3, 8e-3, 1e30, np.nan])

    def tracks(p, x):
        ring = fodo.set({"qf->k1": p[0], "sf->k2": p[1]})
        return Tracker("matrix", limit=0.015)(ring, Particles(x=x, y=1e-3), 70)

    def survivors(p, x):
        out = tracks(p, x)
        return jnp.where(out.alive, out.particles.x, 0).sum(), out.turns_survived

    point = np.array([1.6, 3.0])
    (by_strength, by_start), turns = jax.jit(jax.grad(survivors, (0, 1), has_aux=True))(point, start)
    assert turns[0] == 70 and 0 < turns[1] < 70 and turns[2] == turns[3] == 0
    steps = np.array([1e-7, 1e-4])  # the track is a million times less sensitive to the sextupole
    expected = differences(lambda u: tracks(point + steps * u, start[0]).particles.x, np.zeros(2), 1) / steps
    assert_allclose(by_strength, expected, rtol=1e-5)
    assert np.isfinite(by_start[0]) and not np.any(by_start[1:])


@pytest.mark.slow
def test_per_particle_values_and_recorded_turns(fodo):
    def spread(k1):
        return MATRIX(
            fodo, Particles(x=2e-3), 3, per_particle={"qf[2]->k1": k1}, turn_by_turn=True
        ).history.x.std()

    point = np.array([1.5, 1.7])
    assert_allclose(jax.grad(spread)(point), differences(spread, point), rtol=1e-7)


@pytest.mark.slow
def test_second_derivatives(fodo):
    def end(p):
        return MATRIX(fodo.set({"qd->k1": p[0]}), Particles(x=3e-3, delta=p[1]), 2).particles.x

    point, gradient = np.array([-1.7, 0.01]), jax.jit(jax.jacfwd(end))
    assert_allclose(jax.hessian(end)(point), differences(gradient, point), rtol=1e-6)
