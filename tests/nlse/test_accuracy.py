"""The default step meets its tolerance, and a run reports its error. References are exact, or from SciPy."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import diffphys as dp
from diffphys import nlse

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RING = nlse.Grid([(-12, 12)], [192], "periodic")
(X,) = RING.coordinates
K = 2 * np.pi * np.fft.fftfreq(192, 1 / 8)
CLOUD = np.pi**-0.25 * np.exp(-(X**2) / 2)
PAIR = np.stack([CLOUD, 0 * CLOUD])
SYMBOLS = {nlse.SplitStep: K**2, nlse.RK4: (30 - 32 * np.cos(K / 8) + 2 * np.cos(K / 4)) * 64 / 12}


def off(psi, expected):
    return max(np.linalg.norm(psi - expected, p) / np.linalg.norm(expected, p) for p in (2, np.inf))


def of_steps(run):
    return run.error - run.grid_error


def by_scipy(kind, s, potential, psi, edges):
    """On the same grid with the same Laplacian, from each edge to the next."""

    def rate(t, psi):
        return -1j * (
            np.fft.ifft(SYMBOLS[kind] / 2 * np.fft.fft(psi)) + (potential(t) - s * abs(psi) ** 2) * psi
        )

    for start, end in zip(edges, edges[1:], strict=False):
        inside = start + 1e-15, end - 1e-15
        psi = solve_ivp(rate, inside, psi + 0j, "DOP853", rtol=1e-9, atol=1e-11).y[:, -1]
    return psi


def detuned(rabi=50.0):
    potential = X**2 / 2 + rabi * np.array([[1], [-1]])
    return nlse.Equation(0.5, np.zeros((2, 2)), potential, rabi=rabi * np.array([[0, 1], [1, 0]]))


def rabi_state(t):
    omega = 50 * 2**0.5
    spinor = np.array([np.cos(omega * t), 0]) - 1j * np.sin(omega * t) / 2**0.5
    return np.outer(spinor, CLOUD).ravel() * np.exp(-0.5j * t)


class Pulse(eqx.Module):
    """Its numbers are data, so all pulses share their compiled programs."""

    centre: jax.Array
    width: jax.Array
    smooth: jax.Array

    def __call__(self, t, x, xp=jnp):
        u = (t - self.centre) / self.width
        return xp.where(self.smooth, xp.exp(-(u**2)), abs(u) < 1) * xp.cos(np.pi * x) / (2 * self.width)


def pulsed(kind, centre, width, smooth):
    pulse = Pulse(*map(np.float64, (centre, width, smooth)))
    edges = np.clip(
        [0, centre - width * (1 + 5 * smooth), centre, centre + width * (1 + 5 * smooth), 0.5], 0, 1
    )
    expected = by_scipy(kind, -1, lambda t: pulse(t, X, np), CLOUD, np.unique(edges))
    return nlse.Equation(0.5, -1.0, jax.tree.map(jnp.asarray, pulse)), expected


@pytest.mark.parametrize(
    ("solver", "rtol"),
    [
        (nlse.SplitStep(), 1e-4),
        (nlse.SplitStep(order=4, rtol=1e-8), 1e-8),
        (nlse.SplitStep(dtype="float32"), 1e-3),
    ],
)
def test_detuned_rabi_oscillation(solver, rtol):
    run = solver(detuned(), RING, PAIR, [0.1, 0.3])
    error = max(off(psi.ravel(), rabi_state(t)) for psi, t in zip(run.psi, (0.1, 0.3), strict=True))
    assert error < rtol and of_steps(run) <= rtol and 0.5 < of_steps(run) / error < 3


@pytest.mark.parametrize("kind", [nlse.SplitStep, nlse.RK4])
@pytest.mark.slow
def test_pulses_of_any_width_anywhere(kind):
    rng = np.random.default_rng(0)
    drawn = [(rng.uniform(0.1, 0.4), 10 ** rng.uniform(-8, -2), smooth) for smooth in (0, 1, 0, 1)]
    for pulse in [(0.1, 0.002, 0), (0.104, 0.002, 0), (0.0, 1e-5, 0), (0.25 - 1e-6, 1e-6, 0), *drawn]:
        equation, expected = pulsed(kind, *pulse)
        run = kind()(equation, RING, CLOUD, [0.25, 0.5])
        assert off(run.final, expected) < 1e-4 and run.steps < 5000, pulse


@pytest.mark.slow
def test_a_given_step_reports_a_pulse_that_it_misses_and_lands_on_named_jumps():
    for centre, width in ((0.1, 0.002), (0.104, 0.002), (0.3217, 1e-6), (0.0, 1e-5)):
        equation, expected = pulsed(nlse.SplitStep, centre, width, 0)
        blind = nlse.SplitStep(0.005)(equation, RING, CLOUD, [0.5])
        assert 0.2 < of_steps(blind) / off(blind.final, expected) < 10 and of_steps(blind) > 0.05
        told = nlse.SplitStep(0.005)(equation, RING, CLOUD, [0.5], jumps=[centre - width, centre + width])
        assert off(told.final, expected) < 2e-3 and of_steps(told) < 1e-2


@pytest.mark.parametrize("kind", [nlse.SplitStep, nlse.RK4])
def test_the_estimate_for_a_given_step(kind):
    equation, kicked = nlse.Equation(0.5, -5.0, X**2 / 2), CLOUD * np.exp(1j * X)
    expected = by_scipy(kind, -5, lambda t: X**2 / 2, kicked, [0, 2])
    for dt in (0.008, 0.003):
        run = kind(dt)(equation, RING, kicked, [2.0])
        assert 0.7 < of_steps(run) / off(run.final, expected) < 10


@pytest.mark.parametrize(
    "kind",
    [nlse.RK4IP, nlse.SplitStep, lambda *x, **y: nlse.SplitStep(*x, order=4, **y)],
    ids=["IP", "2", "4"],
)
def test_the_estimate_sees_a_focus_between_its_samples(kind):
    """The cloud is dense for a few steps near t = 0.5, which with 40 save times are in several blocks."""
    line = nlse.Grid([(-12, 12)], [384], "periodic")
    (x,), k = line.coordinates, 2 * np.pi * np.fft.fftfreq(384, 1 / 16)
    problem = nlse.Equation(0.5, 1.0), line, np.exp(-(x**2) / 8 - 1j * x**2)

    def rate(t, psi):
        return 1j * (abs(psi) ** 2 * psi - np.fft.ifft(k**2 / 2 * np.fft.fft(psi)))

    expected = solve_ivp(rate, (0, 0.8), problem[2], "DOP853", [0.8], rtol=1e-11, atol=1e-12).y[:, 0]
    for times in ([0.8], np.linspace(0.02, 0.8, 40)):
        run = kind(0.01)(*problem, times)
        assert 1 < of_steps(run) / (error := off(run.final, expected)) < 100
    with pytest.raises(dp.SolverError, match="above rtol"):
        kind(0.01, rtol=error / 2)(*problem, [0.8])


@pytest.mark.slow
def test_a_step_found_beforehand_is_right_under_a_transformation_or_fails():
    def population(rabi, dt):
        run = nlse.SplitStep(dt)(detuned(rabi), RING, PAIR, [0.05])
        return nlse.norm(RING, run.final)[1], run.status

    def exact(rabi):
        return jnp.sin(0.05 * rabi * 2**0.5) ** 2 / 2

    dt = nlse.accurate_dt(nlse.SplitStep(), detuned(), RING, PAIR, [0.05])
    both = jax.vmap(jax.value_and_grad(population, has_aux=True), (0, None))
    (values, status), slopes = both(np.array([50.0, 1e3]), dt / 2)
    assert status.tolist() == [0, dp.Status.NOT_CONVERGED] and np.isnan([values[1], slopes[1]]).all()
    np.testing.assert_allclose([values[0], slopes[0]], jax.value_and_grad(exact)(50.0), atol=1e-4)
    with pytest.raises(dp.SolverError, match="accurate_dt"):
        population(50.0, nlse.stable_dt(detuned(), RING, PAIR, "fourier", margin=0.5))


@pytest.mark.slow
def test_a_step_found_beforehand_keeps_its_pulse():
    equation, expected = pulsed(nlse.SplitStep, 0.3217, 1e-6, 0)
    dt = nlse.accurate_dt(nlse.SplitStep(), equation, RING, CLOUD, [0.5])
    final = jax.jit(lambda psi: nlse.SplitStep(0.9 * dt)(equation, RING, psi, [0.5]).final)(CLOUD)
    assert off(final, expected) < 1e-4


@pytest.mark.slow
def test_a_step_found_beforehand_gives_the_derivative_for_the_time_of_a_pulse():
    """A kick of unit area at the time c leaves the centre of a trapped cloud at sin(t − c)."""

    def kicked(c):
        return nlse.Equation(
            0.5, -1.0, lambda t, x: x**2 / 2 - x * jnp.exp(-(((t - c) / 5e-4) ** 2)) / (5e-4 * np.pi**0.5)
        )

    dt = nlse.accurate_dt(nlse.SplitStep(), kicked(0.4), RING, CLOUD, [1.5])

    def centre(c):
        return nlse.integrate(RING, X * nlse.density(nlse.SplitStep(dt)(kicked(c), RING, CLOUD, [1.5]).final))

    for c in (0.4, 0.4003):
        assert jax.jacfwd(centre)(c) == pytest.approx(-np.cos(1.5 - c), rel=2e-3)


def test_noise_that_long_steps_damp_is_no_chaos():
    noisy = CLOUD + 0.01 * np.random.default_rng(2).normal(size=(192, 2)) @ [1, 1j]
    run = nlse.RK4()(nlse.Equation(0.5, 0.0, 0 * X), RING, noisy, [2.0])
    assert off(run.final, np.fft.ifft(np.exp(-1j * SYMBOLS[nlse.RK4]) * np.fft.fft(noisy))) < 1e-4


def test_the_default_step_under_jit_and_with_an_observer():
    seen, trap = [], nlse.Equation(0.5, 0.0, X**2 / 2)
    nlse.SplitStep()(trap, RING, CLOUD, [0.5, 1], observe=lambda t, psi: seen.append(t))
    assert seen == [0.5, 1]
    scaled = jax.jit(lambda c: c * nlse.SplitStep()(trap, RING, CLOUD, [1.0]).final)(2.0)
    assert off(scaled, 2 * CLOUD * np.exp(-0.5j)) < 1e-4


def test_a_tolerance_below_rounding_fails():
    with pytest.raises(dp.SolverError, match="above rtol"):
        nlse.SplitStep(order=4, rtol=1e-16)(detuned(1.0), RING, PAIR, [0.01])


def test_long_split_steps_on_purpose():
    """Back-propagation of a QPSK signal in two steps, against the same two in NumPy."""
    fibre, k = nlse.Grid([(0, 3000)], [192], "periodic"), 2 * np.pi * np.fft.fftfreq(192, 3000 / 192)
    psi = signal = 0.06 * np.exp(0.5j * np.pi * np.random.default_rng(0).integers(4, size=96)).repeat(2)
    for _ in range(2):
        psi = np.fft.ifft(np.exp(-217j * k**2) * np.fft.fft(psi))
        psi = np.fft.ifft(np.exp(-217j * k**2) * np.fft.fft(psi * np.exp(16j * abs(psi) ** 2)))
    coarse, fine = (nlse.SplitStep(dt)(nlse.Equation(10.85, 0.4), fibre, signal, [80.0]) for dt in (40, None))
    assert off(coarse.final, psi) < 1e-13 and 0.5 < of_steps(coarse) / off(coarse.final, fine.final) < 5
