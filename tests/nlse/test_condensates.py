"""Dipoles, fluctuations, loss, spin, noise and time of flight, against closed forms and codes in NumPy."""

import functools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import erfcx

import diffphys as dp
from diffphys import nlse
from diffphys.nlse.condensates.frame import expanding, follow
from diffphys.nlse.discrete import prepare
from diffphys.nlse.propagation.steps import components, rk4ip, split_step
from diffphys.nlse.propagation.steps.loops import Block, Plan


def box(halves, points):
    return nlse.Grid([(-half, half) for half in halves], points, "periodic")


def widths(grid, psi):
    return jnp.sqrt(jnp.stack([nlse.integrate(grid, x**2 * nlse.density(psi)) for x in grid.coordinates]))


LINE = box([16], [128])
(X,) = LINE.coordinates


def gaussian(width, x=X):
    return np.exp(-(x**2) / (2 * width**2)) / (np.pi * width**2) ** 0.25


def spinor(c0, c2, p=0.0, q=0.0):
    return nlse.Equation(0.5, -c0 * np.ones((3, 3)), X**2 / 2, terms=[nlse.SpinExchange(c2, p, q)])


def dipolar_energy(grid, psi, *arguments, **options):
    return nlse.energy(nlse.Equation(0.0, terms=[nlse.Dipolar(1.0, *arguments, **options)]), grid, psi)


def energy_of_gaussian(radial, axial, cos):
    """That of dipoles at an angle to the axis of a cigar."""
    ratio = radial / axial
    root = np.sqrt(1 - ratio**2 + 0j)
    shape = (1 + 2 * ratio**2) / root**2 - 3 * ratio**2 * np.arctanh(root) / root**3
    return -shape.real * (3 * cos**2 - 1) / 4 / ((2 * np.pi) ** 1.5 * radial**2 * axial)


def test_the_dipolar_energy_of_a_gaussian_in_a_tight_box_and_its_derivative():
    grid = box([2.5, 2.5, 40], [20, 20, 20])
    x, y, z = grid.coordinates
    psi = gaussian(0.5, x) * gaussian(0.5, y) * gaussian(8, z)
    value, slope = jax.jvp(lambda dx: dipolar_energy(grid, psi, (dx, 2.0, 2.0)), (1.0,), (1.0,))
    assert_allclose(value, energy_of_gaussian(0.5, 8, 2 / 3), rtol=1e-6)
    assert_allclose(slope, energy_of_gaussian(0.5, 8, 1) * -12 / 81, rtol=1e-6)


def test_dipoles_on_fewer_axes_and_in_a_gas_that_repeats():
    plane = box([8, 8], [32, 32])
    x, y = plane.coordinates
    flat = dipolar_energy(plane, gaussian(1.5, x) * gaussian(1.5, y), (0, 1, 1), width=0.2)
    assert_allclose(flat, energy_of_gaussian(1.5, 0.2, 0.5**0.5), rtol=1e-6)
    assert_allclose(
        dipolar_energy(LINE, gaussian(2), (1, 0, 0), width=0.3), energy_of_gaussian(0.3, 2, 1), 1e-6
    )

    def kernel(q):
        return (2 - 3 * np.sqrt(np.pi) * q * erfcx(q)) / (np.sqrt(2 * np.pi) * 0.7)

    waves = np.sqrt(1 + 0.5 * np.cos(np.pi * x / 2) + 0 * y)
    expected = 128 * (kernel(0) + kernel(np.pi / 2 * 0.7 / 2**0.5) / 8)
    assert_allclose(dipolar_energy(plane, waves, width=0.7, periodic="xy"), expected, rtol=1e-6)


@pytest.mark.slow
def test_a_trapped_dipolar_gas():
    grid = box([9.6, 4.8, 4.8], [36, 24, 24])
    x, y, z = grid.coordinates
    trap = (x**2 / 4 + y**2 + 2.25 * z**2) / 2
    equation = nlse.Equation(0.5, -332.4918, trap, terms=[nlse.Dipolar(441.2166658)])
    state = nlse.ground_state(equation, grid, rtol=1e-7)
    assert_allclose([state.energy, state.chemical_potential], [4.33919281, 5.81728731], rtol=5e-5)
    assert_allclose(widths(grid, state.psi), [2.06684832, 0.871123951, 1.20211269], rtol=2e-4)
    image = state.plot(plane="zx").collections[0].get_array()
    assert_allclose(image, nlse.density(state.psi)[:, 12], atol=1e-15)
    plt.close("all")


@pytest.mark.slow
def test_a_dipolar_droplet_is_not_cut_by_the_faces_and_an_unbound_gas_fails():
    """Dipoles side by side repel, so two halves at the ends of the box would have the lower energy."""

    def solved(s):
        terms = [nlse.Dipolar(20.0, width=1.0), nlse.LeeHuangYang(30.0)]
        return nlse.ground_state(equation := nlse.Equation(0.5, s, terms=terms), LINE), equation

    state, equation = solved(18.0)
    assert nlse.density(state.psi)[0] < 1e-6 and state.energy < 0
    assert nlse.energy(equation, LINE, np.roll(state.psi, 64)) < state.energy
    with pytest.raises(dp.SolverError, match="may not be bound"):
        solved(0.1)


@pytest.mark.slow
def test_a_droplet_its_derivatives_and_its_box():
    """In one dimension, with W = −n + γn^(3/2), the norm follows from μ by a quadrature."""

    def solved(gamma, norm=5.0):
        equation = nlse.Equation(0.5, 1.0, terms=[nlse.LeeHuangYang(gamma)])
        return nlse.ground_state(equation, LINE, norm, gaussian(2, X - 0.1))

    def values(gamma):
        state = solved(gamma)
        return jnp.stack([state.energy, state.chemical_potential, nlse.density(state.psi)[66]])

    state = solved(0.3)
    n = nlse.density(state.psi)
    peak = np.fft.irfft(np.fft.rfft(n), 2**16).max() * 2**9
    assert_allclose(state.chemical_potential, -peak / 2 + 0.4 * 0.3 * peak**1.5, rtol=1e-4)
    slopes = jax.jacrev(values)(0.3)
    assert_allclose(slopes[0], 0.4 * nlse.integrate(LINE, n**2.5), rtol=1e-8)
    assert_allclose(slopes, (values(0.3001) - values(0.2999)) / 2e-4, rtol=1e-3)
    with pytest.warns(UserWarning, match="its own image"):
        solved(0.3, 0.6)


SPINORS = [  # c0, c2, q, M, and the energy and the norms from a minimisation in NumPy
    (885, -4.1, 0.0, 0.5, 36.1364582, [0.5625, 0.375, 0.0625]),
    (241, 7.5, 0.0, 0.2, 15.2599358, [0.6, 0, 0.4]),
    (241, 7.5, 0.0, 0.5, 15.3208929, [0.75, 0, 0.25]),
    (885, -4.1, 0.1, 0.3, 36.1861712, [0.376353, 0.547294, 0.076353]),
    (241, 7.5, 0.5, -0.3, 15.5025054, [0.013374, 0.673253, 0.313374]),
]


@pytest.mark.slow
def test_spinors_of_fixed_magnetization():
    for c0, c2, q, magnetization, energy, norms in SPINORS:
        state = nlse.ground_state(spinor(c0, c2, q=q), LINE, magnetization=magnetization)
        assert_allclose(state.energy, energy, rtol=0, atol=2e-6)
        assert_allclose(nlse.norm(LINE, state.psi), norms, atol=1e-4)
    for magnetization, norms in ((0.0, [0, 1, 0]), (1.0, [1, 0, 0])):
        state = nlse.ground_state(spinor(241, 7.5, q=0.5), LINE, magnetization=magnetization)
        assert_allclose(nlse.norm(LINE, state.psi), norms, atol=1e-9)
    assert "magnetic potential" in repr(state)


RING = box([10], [16])


def uniform_spinor(c2, p, q):
    """With c₀n = 1.5 and c₂n = `c2`."""
    return nlse.Equation(0.5, -30 * np.ones((3, 3)), terms=[nlse.SpinExchange(20 * c2, p, q)])


@pytest.mark.slow
def test_the_modes_of_a_spinor_with_one_occupied_component():
    free, q = (np.pi / 10) ** 2 / 2, 0.1
    gap, magnon = (np.sqrt((e + q) * (e + q + 0.4)) for e in (0, free))
    for c2, p, magnetization, multiplier, mu, frequencies in (
        (0.2, 0.0, 0.0, 0.0, 1.5, [gap, gap, magnon, magnon]),
        (0.2, 5.0, 0.0, -5.0, 1.5, [gap, gap, magnon, magnon]),
        (0.2, 0.0, 1.0, 0.2, 1.6, [0, free, free, q]),
        (-0.2, 0.3, -1.0, -0.4, 1.3, [0, free, free, 4 * free]),
    ):
        state = nlse.ground_state(equation := uniform_spinor(c2, p, q), RING, magnetization=magnetization)
        assert_allclose([state.magnetic_potential, state.chemical_potential], [multiplier, mu], atol=1e-8)
        assert_allclose(nlse.bogoliubov(equation, RING, state, 4).frequencies, frequencies, atol=1e-8)

    def lowest(q):
        state = nlse.ground_state(equation := uniform_spinor(0.2, 0.0, q), RING, magnetization=0.0)
        return nlse.bogoliubov(equation, RING, state, 4).frequencies[0]

    assert_allclose(jax.grad(lowest)(q), (q + 0.2) / gap, rtol=1e-6)


def test_the_magnetic_potential_of_a_polarised_gas_is_the_slope_of_its_energy():
    """An atom in m = −1 is attracted by 2c₂n, and so is narrower than the cloud."""
    state = nlse.ground_state(spinor(241, 7.5, q=0.5), LINE, magnetization=1.0)
    n, k = np.abs(np.asarray(state.psi[0])) ** 2, 2 * np.pi * np.fft.fftfreq(128, 0.25)
    kinetic = np.fft.ifft(k[:, None] ** 2 / 2 * np.fft.fft(np.eye(128), axis=0), axis=0)
    up, down = (np.linalg.eigvalsh(kinetic + np.diag(X**2 / 2 + g * n))[0] for g in (248.5, 233.5))
    assert_allclose(state.magnetic_potential, (up - down) / 2, rtol=1e-7)


@pytest.mark.slow
def test_derivatives_at_fixed_magnetization():
    def values(point):
        guess = np.ones((3, 1)) * gaussian(4)
        state = nlse.ground_state(spinor(200, -4, q=point[0]), LINE, point[1], guess, magnetization=point[2])
        return jnp.stack(
            [state.energy, nlse.norm(LINE, state.psi)[1], state.chemical_potential, state.magnetic_potential]
        )

    point, direction = np.array([0.1, 1.5, 0.4]), np.array([0.3, -1, 0.7])
    both = jax.jit(lambda point: (values(point), jax.jacrev(values)(point)))
    (_, level, mu, multiplier), slopes = both(point)
    assert_allclose(slopes[0], [1.5 - level, mu, multiplier], rtol=1e-7)
    differences = (both(point + 1e-4 * direction)[0] - both(point - 1e-4 * direction)[0]) / 2e-4
    assert_allclose(slopes @ direction, differences, rtol=1e-4)


@pytest.mark.slow
def test_a_ferromagnet_in_no_field_has_free_magnons():
    equation, free = uniform_spinor(-0.2, 0.0, 0.0), (np.pi / 10) ** 2 / 2
    modes = nlse.bogoliubov(equation, RING, nlse.ground_state(equation, RING), 4)
    assert_allclose(modes.frequencies, [0, free, free, 4 * free], atol=1e-8)


def test_spin_mixing():
    psi0 = (np.sqrt([0.2, 0.7, 0.1]) * np.exp([0, 0.5j, 0]))[:, None] * gaussian(2)
    run = nlse.SplitStep()(spinor(50, -5, 0.2, 0.3), LINE, psi0, [2.0, 5.0])
    expected = [[0.224509777, 0.650980447, 0.124509777], [0.297373108, 0.505253784, 0.197373108]]
    assert_allclose(nlse.norm(LINE, run.psi), expected, atol=1e-5)


def test_the_spin_flow_is_the_same_in_the_form_for_a_gpu():
    psi = np.random.default_rng(0).normal(size=(3, 128, 2)) @ [1, 1j]
    spaces = [nlse.Space(LINE, 3, platform=platform) for platform in ("cpu", "gpu")]
    collisions = nlse.SpinExchange(X).prepare(spaces[0])[1]
    assert_allclose(*(collisions.flow(psi, 0.0, 0.1, space) for space in spaces), atol=1e-12)


@pytest.mark.parametrize("advance", [functools.partial(split_step.advance, order=2), rk4ip.advance])
def test_steps_and_gradients_are_the_same_in_the_form_for_a_gpu(monkeypatch, advance):
    """It keeps the components of a large state apart, and masks rows that are long enough."""
    monkeypatch.setattr(components, "LARGE", 0)
    grid, rng = box([3, 9], [8, 24]), np.random.default_rng(0)
    psi, spin = rng.normal(size=(3, 8, 24, 2)) @ [1, 1j], nlse.SpinExchange(-0.7, 0.2, 0.3)
    equation = nlse.Equation(0.5, -np.eye(3) - 1, rng.random((8, 24)), rotation=0.2, terms=spin)

    def steps(platform):
        space, plan = nlse.Space(grid, 3, platform=platform), Plan(platform, 3, check_each_step=True)
        terms, block = prepare(equation, grid, platform=platform), Block(0.0, jnp.asarray(0.02), 3)
        assert components.are_apart(space) == (platform == "gpu")

        def loss(psi):
            end, peaks = advance(terms, psi, block, plan._replace(reversible=True), space)
            return (end.real**3).sum(), (end, peaks)

        plain = jax.jit(lambda psi: advance(terms, psi, block, plan, space))(psi)
        return jax.tree.leaves((plain, jax.jit(jax.grad(loss, has_aux=True))(psi)))

    for apart, together in zip(steps("gpu"), steps("cpu"), strict=True):
        assert_allclose(apart, together, rtol=1e-12)


def test_three_body_loss():
    equation = nlse.Equation(0.5, -10 * (1 + 0.5 * np.tanh(X)), X**2 / 2, terms=[nlse.ThreeBodyLoss(2.0)])
    run = nlse.SplitStep()(equation, LINE, gaussian(1.5), [3.0, 6.0])
    assert_allclose(nlse.norm(LINE, run.psi), [0.734883016, 0.583331295], atol=1e-5)
    space, psi, loss = nlse.Space(LINE), gaussian(1) + 0j, equation.terms[0]
    slope = jax.jvp(lambda dt: loss.flow(psi, 0.0, dt, space), (0.0,), (1.0,))[1]
    assert_allclose(slope, -1j * loss.apply(psi, 0.0, space), atol=1e-15)


def test_noise_keeps_half_a_particle_in_each_mode_and_resumes(tmp_path):
    def run(key, **options):
        equation = nlse.Equation(0.5, absorption=2.0, terms=[nlse.Noise(2**0.5, key)])
        return nlse.SplitStep(5e-3)(equation, LINE, gaussian(1), np.arange(4.0, 44), **options).psi

    first = run(1, checkpoint=tmp_path / "run.nc")
    assert_allclose(nlse.norm(LINE, first).mean(), 64, rtol=0.05)
    assert (run(1, checkpoint=tmp_path / "run.nc") == first).all()
    assert abs(np.vdot(run(2), first)) < 0.1 * np.vdot(first, first).real
    assert_allclose(nlse.norm(LINE, nlse.wigner_noise(LINE, 0, components=40, atoms=64)).mean(), 1, rtol=0.05)


@pytest.mark.slow
def test_time_of_flight_equals_a_run_in_a_large_box(tmp_path):
    terms = [nlse.Dipolar(3.0, (1, 0, 1), width=0.5), nlse.LeeHuangYang(2.0), nlse.ThreeBodyLoss(1.0)]
    small, large = box([10], [96]), box([64], [768])
    (x,), (wide,) = small.coordinates, large.coordinates
    flight = nlse.time_of_flight(
        nlse.Equation(0.4, -5.0, x**2, terms=terms), small, gaussian(1.4, x), [1.0, 6.0]
    )
    direct = nlse.SplitStep()(nlse.Equation(0.4, -5.0, terms=terms), large, gaussian(1.4, wide), [6.0]).final
    waves = np.exp(1j * np.outer(flight.coordinates()[0] + 64, 2 * np.pi * np.fft.fftfreq(768, 1 / 6)))
    assert flight.scales[-1, 0] > 4
    assert_allclose(flight.state(), waves @ np.fft.fft(direct) / 768, atol=2e-4)
    assert_allclose(flight.widths[-1], widths(large, direct) / nlse.norm(large, direct) ** 0.5, rtol=1e-4)
    dp.save(tmp_path / "flight.nc", flight)
    assert repr(dp.load(tmp_path / "flight.nc")) == repr(flight)
    assert flight.plot(kind="widths").lines and flight.plot().lines
    flight.animate().save(tmp_path / "flight.gif", writer="pillow")
    plt.close("all")


def test_a_released_gas_keeps_the_length_of_an_axis_that_it_fills():
    grid = box([8, 8], [32, 32])
    x, y = grid.coordinates
    cloud, noise = gaussian(1, x) * gaussian(1, y), nlse.wigner_noise(grid, 0, atoms=1000)
    assert_allclose(follow(nlse.Equation(), grid, gaussian(1, x) + 0j * y)(3.0), [10**0.5, 1], rtol=1e-4)
    scales = follow(nlse.Equation(), grid, cloud + noise)
    assert scales(3.0).min() > 2
    with pytest.raises(dp.InputError, match="one a for all"):
        mixed = nlse.Equation([[0.5, 0.5], [0.2, 0.2]], np.zeros((2, 2)), rabi=1 - np.eye(2))
        expanding(mixed, grid, scales)


class Wrapped(nlse.AbstractTerm):
    term: nlse.AbstractTerm

    def prepare(self, space):
        return [self.term]


class Tube(nlse.AbstractNonLocal):
    def kernel(self, t, kx, ky):
        return 1 / (1 + kx**2 + ky**2)

    def repeating_axes(self, grid):
        return (grid.axes[1],)


def test_a_non_local_term_of_ones_own_follows_the_expanding_frame():
    grid = box([8, 8], [32, 32])
    x, y = grid.coordinates
    cloud, equation = gaussian(1, x) * gaussian(1, y) + 0j, nlse.Equation(terms=Wrapped(Tube()))
    scales = follow(equation, grid, cloud)
    b = float(scales(2.0)[0])
    assert b > 2 and scales(2.0)[1] == 1
    in_frame = nlse.Equation(0, terms=expanding(equation, grid, scales).terms)
    in_laboratory = nlse.energy(nlse.Equation(0, terms=Tube()), box([8 * b, 8], [32, 32]), cloud / b**0.5)
    assert_allclose(nlse.energy(in_frame, grid, cloud, 2.0), in_laboratory, rtol=1e-12)


class Held(nlse.AbstractNonLocal):
    convolve: object = None

    def prepare(self, space):
        return Held(space.convolution(1 / (1 + space.wavenumbers(real=True)[0] ** 2)))

    def potential(self, n, t, space):
        return self.convolve(n)


class Holding(nlse.AbstractTerm):
    def prepare(self, space):
        return Held().prepare(space)


@pytest.mark.parametrize(
    ("term", "words"),
    [
        (Held(), "cannot take Held: its kernel"),
        (Holding(), "cannot take Holding: its kernel"),
        (nlse.Local(lambda n, t, x: X**2 * n), "array on the grid"),
    ],
)
def test_an_expanding_frame_refuses_a_term_that_is_tied_to_the_grid(term, words):
    with pytest.raises(dp.InputError, match=words):
        nlse.time_of_flight(nlse.Equation(terms=term), LINE, gaussian(1), [1.0])


def test_laboratory_units():
    gas = nlse.Condensate("Dy-164", 5000, scattering_length_bohr=80, dipolar_length_bohr=130.8)
    assert_allclose(
        [gas.g, gas.g_dd, gas.gamma()], [265.9934781152, 434.8993367184, 165.6095579469], rtol=1e-9
    )
    assert_allclose(
        nlse.Condensate("164Dy", 1, scattering_length_bohr=80).dipolar_length_bohr, 130.8, rtol=1e-3
    )
    # In ⁸⁷Rb the oscillator length is 1 µm at 116.30 Hz, and 1 nK is 20.8366 Hz.
    gas = nlse.Condensate("87Rb", 1000, (116.30, 500, 500), spinor=True)
    assert_allclose([gas.energy_hz, gas.energy_hz / gas.energy_nk], [116.30, 20.8366], rtol=1e-4)
    equation = gas.equation(LINE, q_hz=11.63)
    assert_allclose(equation.potential, X**2 / 2, rtol=1e-4)
    assert_allclose(equation.s, -2 * 1000 * (101.8 + 2 * 100.4) / 3 * 5.29177e-5 * 500 / 116.3, rtol=1e-4)
    assert_allclose([equation.terms[0].q, gas.c2 / gas.g], [0.1, -1.4 / 302.6], rtol=1e-4)
    assert "1.36" in repr(gas)
    lossy = nlse.Condensate("87Rb", 1000, 500, loss_cm6_per_s=1e-29)
    assert [len(lossy.equation(LINE, loss=loss).terms) for loss in (True, False)] == [1, 0]


def test_built_in_terms_load_without_code(tmp_path):
    terms = [nlse.Dipolar(1.0, width=0.5, periodic="x"), nlse.LeeHuangYang(2.0), nlse.ThreeBodyLoss(3.0)]
    terms += [nlse.SpinExchange(4.0, q=X), nlse.Noise(5.0, 6)]
    saved = nlse.Equation(0.5, np.ones((3, 3)), terms=terms), nlse.Condensate("23Na", 1e4, 50)
    dp.save(tmp_path / "terms.nc", saved)
    loaded = dp.load(tmp_path / "terms.nc")
    assert jax.tree.all(jax.tree.map(np.array_equal, saved, tuple(loaded)))


def energy_with(term):
    return nlse.energy(nlse.Equation(terms=[term]), LINE, gaussian(1))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nlse.Dipolar(1.0, (0, 0, 0)), "direction"),
        (lambda: nlse.Dipolar(1.0, width=-1), "width"),
        (lambda: nlse.Dipolar(1.0, periodic=True), "name axes"),
        (lambda: energy_with(nlse.Dipolar(1.0)), "width"),
        (lambda: energy_with(nlse.LeeHuangYang(np.ones(3))), "gamma has the shape"),
        (lambda: energy_with(nlse.SpinExchange(1.0)), "three components"),
        (lambda: energy_with(nlse.ThreeBodyLoss(1.0)), "needs an energy"),
        (lambda: nlse.ThreeBodyLoss(-1.0), "negative"),
        (lambda: nlse.ground_state(spinor(1, 1), LINE, magnetization=1.5), "between"),
        (lambda: nlse.ground_state(nlse.Equation(), LINE, magnetization=0.5), "three components"),
        (lambda: nlse.time_of_flight(nlse.Equation(0.5, X), LINE, gaussian(1), [1.0]), "array on the grid"),
        (lambda: nlse.Condensate("Rb", 1), "87Rb"),
        (lambda: nlse.Condensate("39K", 1), "no default"),
        (lambda: nlse.Condensate("87Rb", -1), "atoms"),
        (lambda: nlse.Condensate("87Rb", 1).equation(LINE), "trap_hz"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(dp.InputError, match=words):
        call()
