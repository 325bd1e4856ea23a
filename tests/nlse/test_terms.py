"""Terms that users state and coefficients that vary, against SciPy, closed forms and the cubic equation."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import diffphys as dp
from diffphys import nlse

RING = nlse.Grid([(-10, 10)], [80], "periodic")
(X,) = RING.coordinates
K = 2 * np.pi * np.fft.fftfreq(80, 0.25)
GAUSSIAN = np.pi**-0.25 * np.exp(-(X**2) / 2)
SIGMA_X, SIGMA_Y, SIGMA_Z = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


def integrated(hamiltonian, psi0, start, end):
    def rate(t, psi):
        return -1j * hamiltonian(t, psi.reshape(psi0.shape)).ravel()

    solution = solve_ivp(rate, (start, end), psi0.ravel() + 0j, "DOP853", rtol=1e-11, atol=1e-13)
    return solution.y[:, -1].reshape(psi0.shape)


def filtered(factor, field):
    return np.fft.ifft(factor * np.fft.fft(field))


def three_body_flow(psi, t, dt, x, k3):
    return psi * (1 + 2 * k3 * nlse.density(psi) ** 2 * dt) ** -0.25


LOSS = nlse.General(
    lambda psi, t, x, k3: -0.5j * k3 * nlse.density(psi) ** 2 * psi, flow=three_body_flow, k3=2.0
)


@pytest.mark.parametrize(
    ("s", "terms", "width", "expected"),
    [
        (
            lambda t: -20 * (1 + 0.5 * jnp.sin(1.7 * t)),
            [],
            1.8,
            [[1, 1], [0, 0], [1.41646624, 5.55539945], [0.25895256, 0.169731337]],
        ),
        (
            lambda t, x: -10 * (1 + 0.5 * jnp.tanh(x)),
            [LOSS],
            1.5,
            [
                [0.734883016, 0.583331295],
                [-0.592658339, 0.0579476994],
                [1.13968166, 1.14650175],
                [0.228028887, 0.194954886],
            ],
        ),
    ],
)
def test_an_interaction_that_varies(s, terms, width, expected):
    """The values are from DOP853."""
    grid = nlse.Grid([(-16, 16)], [384], "periodic")
    (x,) = grid.coordinates
    psi0 = np.exp(-(x**2) / (2 * width**2)) / (np.pi * width**2) ** 0.25
    n = (
        np.abs(nlse.SplitStep()(nlse.Equation(0.5, s, x**2 / 2, terms=terms), grid, psi0, [3.0, 6.0]).psi)
        ** 2
    )
    total = n.sum(1)
    assert_allclose([total / 12, n @ x / total, n @ x**2 / total, n[:, 192]], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("solver", "order"), [(nlse.SplitStep, 2), (nlse.RK4IP, 4)])
def test_all_kinds_at_once_and_all_moving_from_a_negative_time(solver, order):
    def spin_orbit(t, k, xp=jnp):
        return 0.4 * xp.cos(t) * SIGMA_Z[..., None] * k + 0.3 * SIGMA_X[..., None]

    def rabi(t, xp=jnp):
        return 0.5 * xp.sin(2 * t) * SIGMA_Y + 0.2 * SIGMA_Z

    s, start = np.array([[-1.0, 0.3], [0.3, -2.0]]), np.outer([1, 0.5j], GAUSSIAN)
    terms = [
        nlse.Spectral(spin_orbit),
        nlse.Spectral(lambda t, k, b: b * k**3 - 0.01j * k**2, b=lambda t: 0.02 * t),
        nlse.Local(lambda n, t, x: (1 + t) * 0.4 * n.sum(0) ** 2.5),
        nlse.NonLocal(lambda t, k: (2 + t) / (1 + k**2)),
        nlse.General(lambda psi, t, x: 0.2 * jnp.exp(1j * t - x**2) - 0.1j * nlse.density(psi) * psi),
    ]
    equation = nlse.Equation(
        lambda t: jnp.array([0.5, -0.3]) * jnp.cos(t),
        lambda t: s * t,
        X**2 / 20,
        absorption=lambda t, x: 0.01 * (t * x) ** 2,
        rabi=rabi,
        terms=terms,
    )

    def hamiltonian(t, psi):
        n, spectrum = np.abs(psi) ** 2, np.fft.fft(psi)
        symbol = np.outer([0.5, -0.3], K**2) * np.cos(t) + 0.02 * t * K**3 - 0.01j * K**2
        linear = np.fft.ifft(symbol * spectrum + np.einsum("ijk,jk->ik", spin_orbit(t, K, np), spectrum))
        local = X**2 / 20 - t * s @ n + (1 + t) * n.sum(0) ** 1.5 - 0.01j * (t * X) ** 2 - 0.1j * n
        local += filtered((2 + t) / (1 + K**2), n.sum(0))
        return linear + local * psi + rabi(t, np) @ psi + 0.2 * np.exp(1j * t - X**2)

    expected = integrated(hamiltonian, start, -0.7, 0.5)
    runs = [solver(dt)(equation, RING, start, [-0.1, 0.5], start=-0.7) for dt in (0.02, 0.01)]
    coarse, fine = (np.abs(run.final - expected).max() for run in runs)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.1)
    assert fine < runs[1].error - runs[1].grid_error < 1e-3
    assert runs[0].times.tolist() == [-0.1, 0.5]


def test_finite_differences_take_terms_and_an_a_for_each_axis():
    """Between walls, on which the product of two Gaussian beams has vanished, with a < 0 along y."""
    grid = nlse.Grid([(-6, 6), (-6, 6)], [61, 65], "dirichlet")
    x, y = grid.coordinates
    terms = [nlse.Local(lambda n, t, x, y: 0.7 * n), nlse.General(lambda psi, t, x, y: -0.6j * t * psi)]
    run = nlse.RK4()(nlse.Equation([0.5, -0.2], terms=terms), grid, np.exp(-(x**2 + y**2) / 2), [0.5])
    beams = [np.exp(-(q**2) / (2 + 2j * a)) / np.sqrt(1 + 1j * a) for q, a in ((x, 0.5), (y, -0.2))]
    assert_allclose(run.final, beams[0] * beams[1] * np.exp(-0.35j - 0.075), rtol=0, atol=1e-4)


@pytest.mark.parametrize("solver", [nlse.SplitStep(), nlse.RK4IP()])
def test_the_default_step_finds_a_short_pulse_of_the_interaction_with_no_dispersion(solver):
    equation = nlse.Equation(0.0, lambda t: 1e5 * (abs(t - 100.3) < 1e-5))
    run = solver(equation, RING, GAUSSIAN, [101.0], start=100.0)
    assert_allclose(run.final, GAUSSIAN * np.exp(2j * GAUSSIAN**2), rtol=0, atol=1e-6)


class Quintic(nlse.AbstractLocal):
    strength: jax.Array

    def energy_density(self, n, t, x):
        return self.strength * n**3 / 3


class Split(nlse.AbstractTerm):
    """−½∂² and a cubic term with g = 12, in one part of each kind."""

    g: jax.Array

    def prepare(self, space):
        return [
            nlse.Spectral(lambda t, k: k**2 / 2),
            nlse.Local(lambda n, t, x, g: g * n**2 / 2, g=self.g / 3),
            nlse.NonLocal(lambda t, k, g: g + k, g=self.g / 3),  # an odd part has no energy
            nlse.General(energy_density=lambda psi, t, x, g: g * nlse.density(psi) ** 2 / 2, g=self.g / 3),
        ]


@pytest.mark.slow
def test_one_functional_gives_the_energy_the_ground_state_its_modes_and_its_derivative():
    grid = nlse.Grid([(-12, 12)], [96], "periodic")
    trap = grid.coordinates[0] ** 2 / 2

    def equation(g):
        return nlse.Equation(0.0, 0.0, trap, terms=[Split(g)])

    stated = equation(jnp.array(31.371))
    state = nlse.ground_state(stated, grid)
    assert_allclose([state.chemical_potential, state.energy], [6.552683, 3.981004], rtol=0, atol=2e-6)
    assert_allclose(nlse.energy(stated, grid, state.psi), state.energy, rtol=1e-12)
    assert_allclose(nlse.bogoliubov(stated, grid, state, 3).frequencies, [1, 1.744203, 2.491115], atol=1e-5)
    slope = jax.grad(lambda g: nlse.ground_state(equation(g), grid, guess=state.psi).energy)(31.371)
    assert_allclose(slope, nlse.integrate(grid, nlse.density(state.psi) ** 2) / 2, rtol=1e-8)


@pytest.mark.slow
def test_a_free_droplet_of_a_mixture_is_found_without_a_guess():
    """Petrov's equation, against L-BFGS on 56³ points."""
    grid = nlse.Grid([(-10, 10)] * 3, 40, "periodic")
    state = nlse.ground_state(
        nlse.Equation(0.5, 300.0, terms=nlse.Local(lambda n, t, *x: 1000 * n**2.5)), grid
    )
    assert_allclose([state.energy, state.chemical_potential], [-0.198031384, -0.309384683], rtol=5e-5)


@pytest.mark.slow
def test_spin_orbit_coupling_condenses_in_a_moving_wave():
    """The lower band k²/2 − √(k₀²k² + Ω²/4) has its minima at k² = k₀² − Ω²/4k₀²."""
    k0, omega = K[5], 2 * K[5] * K[4]
    coupling = nlse.Spectral(lambda t, k: k0 * SIGMA_Z[..., None] * k + omega / 2 * SIGMA_X[..., None])
    state = nlse.ground_state(nlse.Equation(0.5, -np.ones((2, 2)), terms=[coupling]), RING)
    assert state.energy == pytest.approx(K[3] ** 2 / 2 - k0**2 + 1 / 40, abs=1e-9)
    assert abs(nlse.momentum(RING, state.psi).sum()) == pytest.approx(K[3], abs=1e-6)


class Dephasing(nlse.AbstractGeneral):
    key: jax.Array

    def apply(self, psi, t, space):
        return 0.0

    def kick(self, psi, t, dt, step, space):
        return psi * jnp.exp(1j * jnp.sqrt(dt) * jax.random.normal(jax.random.fold_in(self.key, step)))


def test_noise_is_drawn_once_for_each_step():
    key = jax.random.key(1)
    equation = nlse.Equation(0.0, terms=[Dephasing(key)])
    draws = jax.vmap(lambda step: jax.random.normal(jax.random.fold_in(key, step)))(jnp.arange(100))
    run = nlse.SplitStep(0.01)(equation, RING, GAUSSIAN, [0.3, 1.0])
    assert_allclose(run.final, GAUSSIAN * np.exp(0.1j * draws.sum()), rtol=0, atol=1e-12)
    with pytest.raises(dp.InputError, match="other noise"):
        nlse.RK4IP()(equation, RING, GAUSSIAN, [1.0])


@pytest.mark.parametrize(("points", "padded"), [((12,), None), ((9,), None), ((8, 6), (16, 11))])
def test_convolutions(points, padded):
    space, rng = nlse.Space(nlse.Grid([(0, 1)] * len(points), points, "periodic")), np.random.default_rng(0)
    field, kernel = rng.normal(size=points), rng.normal(size=padded or points)
    axes = range(len(points))
    expected = sum(field[i] * np.roll(kernel, i, axes) for i in np.ndindex(points))[*map(slice, points)]
    convolve = space.convolution(np.fft.rfftn(kernel), padded)
    assert_allclose(eqx.filter_jit(convolve)(field), expected, rtol=0, atol=1e-13)


def test_a_term_of_ones_own_is_saved_and_resumed(tmp_path):
    def equation(strength):
        return nlse.Equation(0.5, jnp.sin, terms=[Quintic(jnp.array(strength)), LOSS])

    dp.save(tmp_path / "equation.nc", equation(2.0))
    loaded = dp.load(tmp_path / "equation.nc", like=equation(0.0))
    evolve = functools.partial(nlse.SplitStep(0.01), checkpoint=tmp_path / "run.nc", start=1.0)
    run = evolve(equation(2.0), RING, GAUSSIAN, [1.5])
    assert_allclose(evolve(loaded, RING, GAUSSIAN, [1.5]).final, run.final, rtol=0, atol=0)
    for part, other in {
        "equation": {"equation": equation(2.1)},
        "times": {"equation": loaded, "start": 1.1},
    }.items():
        with pytest.raises(dp.InputError, match=rf"differs in the {part}\."):
            evolve(grid=RING, psi0=GAUSSIAN, times=[1.5], **other)


def run_with(*terms, solver=None, grid=RING, **options):
    return (solver or nlse.SplitStep(0.01))(
        nlse.Equation(terms=terms, **options), grid, np.ones(grid.shape), 1
    )


WALLED, PLANE = nlse.Grid([(0, 1)], [8], "dirichlet"), nlse.Grid([(0, 1)] * 2, 8, "periodic")
CUBIC = nlse.Spectral(lambda t, *k: k[-1] ** 3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nlse.Equation(terms=[jnp.sin]), "terms must be a list"),
        (lambda: nlse.Local(2.0), "must be a function"),
        (lambda: nlse.General(), "either apply or energy_density"),
        (lambda: nlse.Equation(s=np.eye(2), rabi=[[0, 1j], [1j, 0]]), "Hermitian"),
        (lambda: run_with(nlse.Local(lambda n: n**3)), r"must take \(n, t, x\)"),
        (lambda: run_with(nlse.Local(lambda n, t, x: np.log(n))), "jax.numpy"),
        (lambda: run_with(nlse.Local(lambda n, t, x: 1j * n)), "must be real"),
        (lambda: run_with(nlse.Local(lambda n, t, x: n.sum())), "one value for each point"),
        (lambda: run_with(nlse.Spectral(lambda t, k: k[:3])), "does not fit"),
        (lambda: run_with(nlse.NonLocal(lambda t, k: 1 / jnp.square(k))), "k = 0"),
        (lambda: run_with(a=[1.0, 2.0]), "one for each of the 1 axes"),
        (lambda: run_with(s=np.ones(79)), "s has the shape"),
        (lambda: run_with(s=lambda t, x, y: x), "s must take"),
        (lambda: run_with(CUBIC, solver=nlse.RK4(0.01)), "RK4 cannot take a spectral term"),
        (lambda: run_with(CUBIC, solver=nlse.RK4(0.01), grid=WALLED), "periodic"),
        (lambda: run_with(CUBIC, grid=PLANE, rotation=1.0), "use RK4IP"),
        (lambda: run_with(LOSS, solver=nlse.SplitStep(0.01, 4)), "backward substep"),
        (lambda: run_with(Quintic(1.0), solver=nlse.RK4(0.01, backend="kernel")), "cubic equation"),
        (lambda: nlse.SplitStep()(nlse.Equation(), RING, X, [1], start=2), "before start"),
        (lambda: nlse.ground_state(nlse.Equation(terms=[LOSS]), RING), r"terms\[0\] \(General\) has none"),
        (
            lambda: nlse.energy(nlse.Equation(terms=nlse.Spectral(lambda t, k: 1j)), RING, X),
            "needs an energy",
        ),
        (lambda: nlse.ground_state(nlse.Equation(-1.0), RING), "positive a"),
    ],
)
def test_what_cannot_be_taken_is_named(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
