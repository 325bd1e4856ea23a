"""What every solver promises: the four transformations, and failures that cannot pass for results."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import diffphys as dp
from diffphys import bk, gravity, multigrid, nlse, pion, quadrature, tracking


class Case(NamedTuple):
    solve: Callable  # (*fixtures, parameter, throw) -> result
    observe: Callable  # result -> scalar
    good: float
    bad: float
    fixtures: tuple[str, ...] = ()


def track(ring, k1, throw):
    particles = tracking.Particles(x=np.array([1e-3, 4e-3]), y=1e-3, delta=0.01)
    return tracking.Tracker("matrix", throw=throw)(with_strength(ring, k1), particles, turns=3)


def twiss(ring, k1, throw):
    return tracking.twiss(with_strength(ring, k1), tracking.Tracker("matrix", throw=throw))


def aperture(ring, k1, throw):
    axis = np.linspace(-0.01, 0.01, 3)
    return tracking.dynamic_aperture(
        with_strength(ring, k1), axis, axis, 0, 3, tracking.Tracker("matrix", throw=throw)
    )


def response(ring, k1, throw):
    return tracking.response_matrix(with_strength(ring, k1), tracker=tracking.Tracker("matrix", throw=throw))


def steer(ring, k1, throw):
    """The ring is periodic, so its singular values come in equal pairs."""
    tracker, target = tracking.Tracker("matrix", throw=throw), 1e-3 * np.sin(np.arange(32))
    options = {"target": target, "regularization": 1.0, "singular_values": (2, 16)}
    return tracking.correct_orbit(with_strength(ring, k1), tracker=tracker, **options)


def trajectory(ring, k1, throw):
    return tracking.trajectory(
        with_strength(ring, k1), tracking.Particles(1e-3), tracking.Tracker("matrix", throw=throw)
    )


def with_cavity(ring, k1, throw):
    ring = ring.insert(tracking.RFCavity("rf", volt=0.3, lag=0.5, harmon=60), 0)
    return with_strength(ring, k1), tracking.Tracker("matrix", cavities=True, radiation=True, throw=throw)


def synchrotron_motion(ring, k1, throw):
    return tracking.synchrotron_motion(*with_cavity(ring, k1, throw))


def momentum_aperture(ring, k1, throw):
    return tracking.momentum_aperture(
        with_strength(ring, k1), 3, 3, tracking.Tracker("matrix", throw=throw), resolution=0.02
    )


def of_ring(analyse, **options):
    def solve(ring, k1, throw):
        return analyse(with_strength(ring, k1), tracker=tracking.Tracker("matrix", throw=throw), **options)

    return solve


def detune(ring, k1, throw):
    """Strong sextupoles, beside which the rounding of third differences does not disturb the test's slope."""
    return of_ring(tracking.amplitude_detuning)(ring.set({"sf->k2": 3000.0}), k1, throw)


def with_strength(ring, k1):
    """Set under `jit`, so that the magnet is not divided anew and can outgrow its steps."""
    return jax.jit(lambda k1: ring.set({"qf->k1": k1}))(k1)


def evolve(qs0_sq, throw):
    """Both the coupling and the initial condition vary. A large scale starts the front off the grid."""
    solver = bk.Solver(stepper="euler", dy=0.2, throw=throw)
    return solver(bk.RunningCoupling(7 + jnp.tanh(qs0_sq)), bk.MV(qs0_sq), 10.0)


def observe_dipole(dipole):
    return dipole.speed(3.1) + bk.structure_functions(dipole, 1e-4, 2.0, 16.0).f2


LINE = nlse.Grid([(-6, 6)], [48], "periodic")
(X,) = LINE.coordinates


def propagate(solver, s, throw):
    """Strong focusing shrinks the cloud to a cell."""
    return solver(0.002, throw=throw)(nlse.Equation(0.5, s, X**2 / 2), LINE, np.exp(-(X**2) / 2), [0.1, 0.5])


def observe_run(run):
    return run.psi[1, 24].real


def condense(s, throw):
    return nlse.ground_state(nlse.Equation(0.5, s, X**2 / 2), LINE, throw=throw)


def static_star(gamma, throw):
    """Very soft matter has no surface."""
    return gravity.TOV(throw=throw)(gravity.Polytrope(100, gamma), 1.28e-3)


def star_of_mass(k, throw):
    return gravity.star_of_mass(gravity.Polytrope(k, 2), 1.4, throw=throw)


def heaviest_star(gamma, throw):
    return gravity.heaviest_star(gravity.Polytrope(100, gamma), throw=throw)


def rotating_star(axis_ratio, throw):
    return gravity.Rotating(throw=throw)(gravity.Polytrope(100, 2), 1.28e-3, axis_ratio)


def observe_star(star):
    return star.mass + star.radius


CUBE = np.ix_(*[np.linspace(-1, 1, 9)] * 3)
CLOUD = np.maximum(0, 0.7 - (CUBE[0] - 0.1) ** 2 - CUBE[1] ** 2 - CUBE[2] ** 2)


def screen(diagonal, throw):
    """Relaxation diverges once the diagonal is negative enough."""
    return multigrid.Poisson(throw=throw)(CLOUD, 0.25, diagonal=diagonal)


def curve(half_width, throw):
    """In a large box the same densities are a larger mass, and their tension leaves no positive lapse."""
    matter = gravity.Matter(energy_star=2e-3 * CLOUD, stress_star=-4e-3 * CLOUD)
    return gravity.CFC(9, half_width, rtol=1e-12, throw=throw)(matter)


def integrate(c, throw):
    """The limits and the integrand vary. A negative parameter makes the integrand NaN."""
    limits = [(0, 1 + c**2), (0, lambda x: c * x)]
    return quadrature.Nested(6, throw=throw)(lambda x, y: jnp.sqrt(c + x + y**2), limits, [[0.3 * c], []])


def damp(temperature, throw):
    return pion.Width((10, 6, 6, 6, 4), max_error=None, throw=throw)(pion.NJL(), temperature)


RING = ("fodo",)
CASES = {
    "tracker": Case(track, lambda tracks: tracks.particles.x.sum(), 1.6, 500.0, RING),
    "twiss": Case(
        twiss, lambda optics: optics.tune[0] + optics.chromaticity[1] + optics.beta[3, 0], 1.6, 9.0, RING
    ),
    "aperture": Case(aperture, lambda aperture: aperture.area, 1.6, 500.0, RING),
    "response_matrix": Case(response, lambda result: result.matrix[3, 5], 1.6, 9.0, ("steered",)),
    "correct_orbit": Case(
        steer, lambda result: 1e3 * (result.kicks[3] + result.after[20]), 1.6, 9.0, ("steered",)
    ),
    "trajectory": Case(trajectory, lambda trajectory: trajectory.particles.x.sum(), 1.6, 500.0, RING),
    "synchrotron_motion": Case(
        synchrotron_motion,
        lambda motion: motion.tune.sum() + motion.damping_times[0] + motion.orbit[3, 0],
        1.6,
        0.5,
        RING,
    ),
    "momentum_aperture": Case(momentum_aperture, lambda aperture: aperture.delta[0, 1], 1.6, 9.0, RING),
    "driving_terms": Case(
        of_ring(tracking.driving_terms), lambda terms: terms["h10200"].real, 1.6, 9.0, RING
    ),
    "amplitude_detuning": Case(detune, lambda result: result.coefficients[0, 1], 1.6, 9.0, RING),
    "tracked_detuning": Case(
        of_ring(tracking.tracked_detuning, x=0.01, y=2e-3),
        lambda result: result.tune[0] + 1e4 * result.action[0],
        1.6,
        9.0,
        RING,
    ),
    "nonlinear_chromaticity": Case(
        of_ring(tracking.nonlinear_chromaticity, delta=[0.0, 0.01]),
        lambda result: result.derivatives[1, 0] + result.tune[1, 0],
        1.6,
        9.0,
        RING,
    ),
    "frequency_map": Case(
        of_ring(tracking.frequency_map, x=[4e-3, 8e-3], y=[1e-3, 2e-3], turns=512),
        lambda result: result.tune[1, 1, 0],
        1.6,
        9.0,
        RING,
    ),
    "action_smear": Case(
        of_ring(tracking.action_smear, particles=tracking.Particles(x=0.01, y=2e-3), turns=4),
        lambda result: result.penalty(),
        1.6,
        9.0,
        RING,
    ),
    "tov": Case(static_star, observe_star, 2.0, 1.1),
    "star_of_mass": Case(star_of_mass, observe_star, 100.0, 50.0),
    "heaviest_star": Case(heaviest_star, observe_star, 2.0, 1.3),
    "rotating": Case(rotating_star, lambda star: observe_star(star) + 100 * star.omega, 0.8, 0.5),
    "bk": Case(evolve, observe_dipole, 0.5, 1e9),
    "rk4": Case(functools.partial(propagate, nlse.RK4), observe_run, -1.0, 20.0),
    "split_step": Case(functools.partial(propagate, nlse.SplitStep), observe_run, -1.0, 20.0),
    "rk4ip": Case(functools.partial(propagate, nlse.RK4IP), observe_run, -1.0, 20.0),
    "poisson": Case(screen, lambda solution: solution.u[3, 4, 5], 2.0, -30.0),
    "cfc": Case(curve, lambda metric: metric.central_lapse + metric.adm_mass, 8.0, 80.0),
    "nested": Case(integrate, lambda integral: integral.value, 0.8, -0.5),
    "pion": Case(damp, lambda state: state.width + state.narrow_width, 160.0, 205.0),
    "ground_state": Case(condense, lambda state: state.chemical_potential + state.psi[24].real, -5.0, 50.0),
}
SLOW = {
    "driving_terms",
    "amplitude_detuning",
    "tracked_detuning",
    "nonlinear_chromaticity",
    "frequency_map",
    "action_smear",
    "pion",
    "trajectory",
    "synchrotron_motion",
    "momentum_aperture",
    "response_matrix",
    "correct_orbit",
    "twiss",
    "aperture",
    "ground_state",
    "rk4ip",
    "star_of_mass",
    "heaviest_star",
    "rotating",
    "cfc",
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.slow) if n in SLOW else n for n in CASES])
def test_contract(name, request):
    solve, observe, good, bad, fixtures = CASES[name]
    solve = functools.partial(solve, *map(request.getfixturevalue, fixtures))

    def f(parameter):
        return observe(solve(parameter, True))

    def with_evidence(parameter):
        result = solve(parameter, True)
        return observe(result), (observe(result), result.ok)

    result = solve(good, True)
    assert result.ok and result.status == dp.Status.OK and result.check() is result
    assert 1 < len(repr(result).splitlines()) < 15
    assert result.plot().figure is not None

    with pytest.raises(dp.SolverError):
        solve(bad, True)
    failed = solve(bad, False)
    assert not failed.ok and np.isnan(observe(failed)) and failed.message in repr(failed)
    with pytest.raises(dp.SolverError):
        failed.check()

    both, slope = jnp.array([good, bad]), (f(good + 1e-5) - f(good - 1e-5)) / 2e-5
    for transform in (jax.grad, jax.jacfwd):
        paired = transform(with_evidence, has_aux=True)
        derivatives, (values, ok) = jax.jit(jax.vmap(paired))(both)
        assert ok.tolist() == [True, False]
        assert_allclose(values, [f(good), np.nan], rtol=1e-10)
        assert_allclose(derivatives, [slope, np.nan], rtol=1e-6)
