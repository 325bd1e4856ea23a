"""Pulses in fibres, against an independent code, closed forms and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import diffphys as dp
from diffphys import nlse
from diffphys.nlse.propagation.adaptive import pilot

LIGHT = 299792.458
BETAS = [
    -0.01183,
    8.1038e-5,
    -9.5205e-8,
    2.0737e-10,
    -5.3943e-13,
    1.3486e-15,
    -2.5495e-18,
    3.0524e-21,
    -1.714e-24,
]
WINDOW = nlse.Grid([(-2, 2)], [256], "periodic")
(T,) = WINDOW.coordinates
OMEGA = -2 * np.pi * np.fft.fftfreq(256, 4 / 256)
PULSE = 40 / np.cosh(T / 0.1)


def fibre(beta2=-0.02, gamma=0.002):
    return nlse.Fibre([beta2, 1e-4], gamma, 1550.0, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("physics", "power", "width", "window", "points", "expected"),
    [
        (
            nlse.Fibre(BETAS, 0.11, 835), 1e4, 0.0284, 12.5, 8192,
            {
                0.005: [0.99514886, 1.0, -0.46191708, 21.852072, 0.0037104371, 18814.375, 0.0088214874],
                0.02: [0.97423705, 1.0, 4.5586877, 78.070471, 0.10642052, 13732.528, 0.15172958],
                0.15: [0.91091311, 1.0000001, -8.8292472, 98.113323, 1.7552726, 4855.1449, 3.3445835],
            },
        ),
        (
            nlse.Fibre([-0.02], 0.002, 1550, shock=False), 4e3, 0.05, 16.0, 2048,
            {
                2.0: [1.0, 1.0052374, -1.0073481, 1.8467578, 0.12637203, 4012.6357, 0.12841797],
                10.0: [1.0, 1.0266913, -5.0271202, 1.8498895, 3.1587252, 4016.5878, 3.161377],
            },
        ),
    ],
    ids=["supercontinuum", "Raman soliton"],
)  # fmt: skip
def test_against_a_converged_code_in_numpy(physics, power, width, window, points, expected):
    grid = nlse.Grid([(-window / 2, window / 2)], [points], "periodic")
    (time,) = grid.coordinates
    run = nlse.RK4IP()(physics, grid, power**0.5 / np.cosh(time / width), [0, *expected])
    thz, spectra = map(np.asarray, run.spectrum("THz"))
    detuning, photons = thz - LIGHT / float(physics.wavelength_nm), spectra @ (1 / thz)
    for k, (energy, number, mean, rms, delay, peak, place) in enumerate(expected.values(), 1):
        weights, a = spectra[k] / spectra[k].sum(), np.asarray(run.psi[k])
        fine = np.abs(np.fft.ifft(np.insert(np.fft.fft(a), points // 2, np.zeros(31 * points))) * 32) ** 2
        assert_allclose(
            [spectra[k].sum() / spectra[0].sum(), photons[k] / photons[0]], [energy, number], atol=1e-5
        )
        assert weights @ detuning == pytest.approx(mean, abs=5e-3)
        assert np.sqrt(weights @ (detuning - mean) ** 2) == pytest.approx(rms, rel=1e-4)
        assert np.average(time, weights=np.abs(a) ** 2) == pytest.approx(delay, abs=2e-4)
        assert fine.max() == pytest.approx(peak, rel=5e-4)
        assert time[0] + fine.argmax() * window / (32 * points) == pytest.approx(place, abs=5e-4)
    assert run.photon_change == pytest.approx(photons[-1] / photons[0] - 1, abs=1e-5)


@pytest.mark.parametrize(("beta2", "scale"), [(-0.02, 1), (-0.02, 2), (0.02, 3), (-0.01, 1.5)])
def test_the_error_is_honest(beta2, scale):
    """For solitons of order 1 to 2.5, and for wave breaking."""
    problem = fibre(beta2), WINDOW, scale * PULSE, [0.0, 0.1, 0.2]
    exact = nlse.RK4IP(rtol=1e-9, max_tail=0.1)(*problem).psi
    for rtol in (1e-2, 1e-5):
        run = nlse.RK4IP(rtol=rtol, max_tail=0.1)(*problem)
        error = np.abs(run.psi - exact).max() / np.abs(exact).max()
        of_steps = run.error - run.grid_error
        assert of_steps / 10 < error < of_steps <= rtol


def soliton(cells, lengths):
    """A fundamental soliton so many cells wide, over so many dispersion lengths: the problem, and its end."""
    width = cells * WINDOW.spacing[0]
    physics = nlse.Fibre([-(width**2), 0.0], 1.0, 1550.0, 1e-30, raman_fraction=1e-30, shock_time=0.0)
    return (physics, WINDOW, 1 / np.cosh(T / width), [0.0, 1.0, lengths]), np.exp(0.5j * lengths)


@pytest.mark.parametrize(("cells", "lengths"), [(1.5, 2.0), (1.5, 100.0), (2.0, 100.0), (2.3, 60.0)])
def test_the_error_includes_that_of_the_grid(cells, lengths):
    """The tail stays as it is, whereas the error grows with the distance."""
    problem, phase = soliton(cells, lengths)
    run = nlse.RK4IP()(*problem)
    assert run.error / 10 < np.abs(run.final - phase * problem[2]).max() < run.error
    assert run.tail < 3e-5 and "from the grid" in repr(run)


def test_a_grid_that_spoils_the_result_fails_although_its_tail_is_small():
    with pytest.raises(dp.SolverError, match="z = 200 m .* finer grid. Use at least 384 points"):
        nlse.RK4IP()(*soliton(1.3, 200.0)[0])


def test_the_error_includes_what_has_wrapped_round():
    with pytest.warns(UserWarning, match="wrapped round the window of time"):
        run = nlse.RK4IP()(fibre(gamma=1e-9), WINDOW, PULSE, [0.0, 1.0, 6.0])
    assert 0.01 < np.abs(run.final[0]) / np.abs(run.final).max() <= run.error < 1


def test_a_taper_with_gain_and_a_splice_keeps_a_soliton():
    """If β₂ and the power grow alike, the equation is the cubic one in the variable ∫β₂ dz."""

    def growth(z):
        return jnp.exp(0.5 * z) * jnp.where(z < 0.7, 1, 3)

    physics = nlse.Fibre(
        lambda z: [-0.02 * growth(z)],
        lambda z: 0.002 * growth(z) * jnp.exp(-0.5 * z),
        loss_db_per_m=-5 / np.log(10),
        raman_fraction=0,
        shock=False,
    )
    run = nlse.RK4IP()(physics, WINDOW, soliton := 1000**0.5 / np.cosh(T / 0.1), [2.0])
    length = 2 * (np.exp(0.35) - 1 + 3 * (np.e - np.exp(0.35)))
    assert np.abs(run.final / np.exp(0.5 + 1j * length) - soliton).max() / soliton.max() < run.error < 1e-3


@pytest.mark.parametrize("is_adaptive", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_taper_has_an_error_and_a_derivative(is_adaptive):
    """The code of its dispersion holds a NaN, which is no place of a pulse. The soliton turns by ∫β₂ dz."""
    soliton = 1000**0.5 / np.cosh(T / 0.1)

    def taper(slope):
        return nlse.Fibre(
            lambda z: [-0.02 * (1 + slope * z)], lambda z: 0.002 * (1 + slope * z), 1550, 0, 0, False
        )

    if is_adaptive:
        turn = jax.grad(
            lambda slope: jnp.angle(nlse.RK4IP()(taper(slope), WINDOW, soliton, [1.0]).final[128])
        )
        assert_allclose(turn(-0.3), 0.5, rtol=1e-4)
    else:
        run = nlse.RK4IP(0.01)(taper(-0.3), WINDOW, soliton, [1.0])
        assert np.abs(run.final / np.exp(0.85j) - soliton).max() / soliton.max() < run.error < 1e-3


@pytest.mark.parametrize("kind", ["beta", "index", "beta2", "d_ps_per_nm_km"])
def test_tables_give_the_dispersion_from_which_they_were_made(kind):
    nm = np.random.default_rng(0).permutation(np.linspace(1250, 2000, 40))
    omega = 2 * np.pi * LIGHT * (1 / nm - 1 / 1550)
    beta, beta2 = 5.9e6 + 4900 * omega - 0.01 * omega**2 + 1e-4 * omega**3 / 6, -0.02 + 1e-4 * omega
    values = {
        "beta": beta,
        "index": beta * nm * 1e-9 / (2 * np.pi),
        "beta2": beta2,
        "d_ps_per_nm_km": -2e3 * np.pi * LIGHT / nm**2 * beta2,
    }
    table = nlse.DispersionTable(nm, **{kind: values[kind]})
    phase = table.phase(2 * np.pi * LIGHT / 1550, OMEGA)
    assert_allclose(phase, -0.01 * OMEGA**2 + 1e-4 * OMEGA**3 / 6, rtol=0, atol=1e-6)


@pytest.mark.parametrize("rows", [30, 300])
def test_a_table_with_six_digits_gives_beta2_and_keeps_a_resonance(rows):
    nm = np.linspace(1200, 2000, rows)
    index, inner = 1.45 + 3000 / nm**2 - 3.2e-9 * nm**2, np.linspace(-150, 150, 31)
    exact, rounded = (
        np.diff(nlse.DispersionTable(nm, index=n).phase(2 * np.pi * LIGHT / 1550, inner), 2)
        for n in (index, index.round(6))
    )
    assert np.abs(rounded - exact).max() < 5e-3 * np.abs(exact).max()
    resonant = (index + 1e-3 * (nm - 1400) / ((nm - 1400) ** 2 + 100)).round(8)
    assert_allclose(nlse.DispersionTable(nm, index=resonant).values, resonant, rtol=0, atol=1e-8)


def test_a_tabulated_taper_with_a_loss_that_depends_on_the_wavelength():
    nm = np.linspace(1400, 1700, 4)
    table = nlse.DispersionTable(
        nm, beta2=np.outer([0.01, -0.01, -0.04], np.ones(4)), distances=[0, 0.3, 0.5]
    )
    physics = nlse.Fibre(table, 0.0, 1550, lambda z, nm: z * ((nm - 1560) / 10) ** 2, raman_fraction=0)
    loss = 0.18 * ((1 / (1 / 1550 + OMEGA / (2 * np.pi * LIGHT)) - 1560) / 10) ** 2
    expected = np.fft.ifft(np.fft.fft(PULSE) * np.exp(-0.0045j * OMEGA**2) * 10 ** (-loss / 20))
    assert_allclose(nlse.RK4IP()(physics, WINDOW, PULSE, [0.6]).final, expected, rtol=0, atol=1e-4)
    with pytest.raises(dp.SolverError, match="z = 0.6 m the spectrum has spread beyond the table"):
        nlse.RK4IP()(physics, WINDOW, PULSE + np.exp(-9 * T**2 + 130j * T), [0.6], start=0.6)


@pytest.mark.slow
def test_adaptive_steps_under_every_transformation():
    """Over a thousand steps, so that reverse mode uses both its spacings. The last member is unresolved."""

    def with_error(p):
        solver = nlse.RK4IP(rtol=1e-7)
        run = solver(fibre(-0.02 * p[0], 0.002 * p[1]), WINDOW, p[2] * PULSE, [0.0, 0.05, 1.0])
        return (run.spectrum()[1][1:] @ np.cos(np.arange(256) / 9)).sum() + run.final[
            130
        ].imag, run.grid_error

    def observed(p):
        return with_error(p)[0]

    points = np.array([[1.0, 1.0, 1.0], [0.8, 1.3, 0.9], [1.0, 1.0, 30.0]])
    (values, errors), gradients = jax.jit(jax.vmap(jax.value_and_grad(with_error, has_aux=True)))(points)
    assert_allclose(errors[0], with_error(points[0])[1], rtol=1e-4)
    assert np.isnan(values[2]) and np.isnan(gradients[2]).all()
    for point, value, gradient in zip(points[:2], values, gradients, strict=False):
        differences = [(observed(point + d) - observed(point - d)) / 2e-6 for d in 1e-6 * np.eye(3)]
        assert_allclose([value, *gradient], [observed(point), *differences], rtol=1e-6)
    assert_allclose(jax.jit(jax.jacfwd(observed))(points[0]), gradients[0], rtol=1e-9)


def kerr_by_scipy(beta2, gamma, pulse, length):
    """In the interaction picture, whose beats an adaptive rule of order 8 follows."""
    turn = 0.5j * beta2 * OMEGA**2

    def rate(z, spectrum):
        field = np.fft.ifft(spectrum * np.exp(turn * z))
        return np.fft.fft(1j * gamma * abs(field) ** 2 * field) * np.exp(-turn * z)

    end = solve_ivp(rate, (0, length), np.fft.fft(pulse), "DOP853", [length], rtol=1e-7, atol=1e-7).y[:, 0]
    return np.fft.ifft(end * np.exp(turn * length))


def test_two_lines_that_beat_faster_than_the_first_steps():
    rng = np.random.default_rng(0)
    for power, length in [(0.1, 4e3), *zip(rng.uniform(0.02, 0.2, 3), rng.uniform(1e3, 3e3, 3), strict=True)]:
        lines = 2 * power**0.5 * np.cos(np.pi * T) + 0j
        run = nlse.RK4IP()(nlse.Fibre([0.02], 1.3e-3, 1550, 0, 0, False), WINDOW, lines, [length])
        error = np.abs(run.final - kerr_by_scipy(0.02, 1.3e-3, lines, length)).max() / np.abs(lines).max()
        assert error < min(1e-3, run.error), (power, length)


@pytest.mark.parametrize("settings", [{}, {"local_rtol": 1e-6}])
def test_a_noisy_wave_grows_no_false_sidebands(settings):
    """With normal dispersion it is stable, so far from the carrier the noise keeps its power."""
    wave = 30 + np.asarray(nlse.shot_noise(WINDOW, 1550, jax.random.key(0)))
    run = nlse.RK4IP(**settings)(nlse.Fibre([0.02], 1.3e-3, 1550, 0, 0, False), WINDOW, wave, [5.0])
    before, after = (np.abs(np.fft.fft(a))[np.abs(OMEGA) > 60] for a in (wave, run.final))
    assert (after / before).max() < 1.2


@pytest.mark.slow
def test_a_chain_of_amplifiers_is_found_when_their_gain_is_traced():
    def energy(gain, period=8.0):
        physics = nlse.Fibre([-2e-4], 1e-5, 1550, lambda z: 2 - gain * (abs(z % period - 4) < 5e-4), 0, False)
        return nlse.norm(WINDOW, nlse.RK4IP()(physics, WINDOW, PULSE, [25.0], start=5.0).final)

    assert_allclose(jax.jit(energy)(1.6e4), nlse.norm(WINDOW, PULSE) * 10**-0.8, rtol=1e-5)
    with pytest.raises(dp.InputError, match="period that is traced"):
        jax.jit(energy)(1.6e4, 8.0)


def test_steps_found_beforehand_repeat_the_run():
    problem = fibre(), WINDOW, 2 * PULSE, [0.0, 0.1, 0.2]
    run, again = nlse.RK4IP()(*problem), nlse.RK4IP(nlse.accurate_dt(nlse.RK4IP(), *problem))(*problem)
    assert again.steps == run.steps
    assert_allclose(again.psi, run.psi, rtol=0, atol=1e-10)


def test_an_interrupted_run_resumes_and_is_saved_and_drawn(tmp_path, monkeypatch):
    problem, calls, fly = (fibre(), WINDOW, 2 * PULSE, [0.0, 0.1, 0.2]), [], pilot._fly
    whole = nlse.RK4IP()(*problem)

    def interrupted(*arguments):
        calls.append(float(arguments[1].t))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return fly(*arguments)

    monkeypatch.setattr(pilot, "next_stride", lambda *_: 5)
    monkeypatch.setattr(pilot, "_fly", interrupted)
    with pytest.raises(KeyboardInterrupt):
        nlse.RK4IP()(*problem, checkpoint=tmp_path / "state.nc")
    run = nlse.RK4IP()(*problem, checkpoint=tmp_path / "state.nc")
    assert calls[4] == calls[3] > 0
    dp.save(tmp_path / "run.nc", run)
    run = dp.load(tmp_path / "run.nc")
    assert_allclose(run.psi, whole.psi, rtol=0, atol=1e-11)
    assert "1550 nm after 0.2 m" in repr(run) and run.plot(kind="spectrogram").get_xlabel() == "delay [ps]"


def test_spectra_hold_the_energy_at_the_right_colour_and_delay():
    red = 3 * np.exp(-((T - 0.5) ** 2) / 0.08 + 2j * np.pi * 5 * T)
    energy = 9 * np.sqrt(0.04 * np.pi)
    for per, centre in (("nm", LIGHT / (LIGHT / 1550 - 5)), ("THz", LIGHT / 1550 - 5)):
        axis, values = map(np.asarray, nlse.spectrum(WINDOW, red, 1550, per))
        assert_allclose([np.trapezoid(values, axis), axis[values.argmax()]], [energy, centre], rtol=1e-5)
    delays, nm, values = map(np.asarray, nlse.spectrogram(WINDOW, red, 1550, gate=0.2))
    assert np.trapezoid(np.trapezoid(values, nm), delays) == pytest.approx(energy, rel=1e-5)
    assert delays[values.max(1).argmax()] == 0.5


def test_shot_noise_has_one_photon_in_each_mode_and_no_coherence():
    noise = jax.vmap(lambda key: nlse.shot_noise(WINDOW, 1550, key))(jnp.arange(200))
    thz, values = nlse.spectrum(WINDOW, noise[0], 1550, "THz")
    assert_allclose(values / 4 / (6.62607015e-10 * thz), 1, rtol=1e-8)
    _, coherence = nlse.coherence(WINDOW, noise + np.exp(-(T**2) / 0.08), 1550)
    assert coherence[128] > 0.9999 and coherence[:64].max() < 0.05


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: nlse.Fibre([-0.02], 0.002, 1.55), "nanometres"),
        (lambda: nlse.Fibre([-2e-26, 1e-40], 0.002), r"seem to be in s\^n/m"),
        (lambda: nlse.Fibre([], 0.002), "betas must be one list"),
        (lambda: nlse.Fibre([np.nan], 0.002), "betas has values that are not finite"),
        (lambda: nlse.Fibre([-0.02], [1.0, 2.0]), "gamma must be one number"),
        (lambda: nlse.Fibre([-0.02], 0.002, raman_fraction=18), "raman_fraction must be"),
        (lambda: nlse.Fibre(nlse.DispersionTable([1, 2, 3, 4], beta2=np.ones(4)), 1), "outside the table"),
        (lambda: nlse.DispersionTable([1, 2, 2, 4], beta2=np.ones(4)), "2 more than once"),
        (lambda: nlse.DispersionTable([1, 2, 3, 4], beta2=np.ones(5)), "one value for each wavelength"),
        (lambda: nlse.DispersionTable([1, 2, 3, 4]), "exactly one of"),
        (lambda: nlse.SplitStep()(fibre(), WINDOW, PULSE, 1), "Only RK4IP takes a Fibre"),
        (lambda: nlse.RK4IP()(fibre(), nlse.Grid([(-2, 2)], [256]), PULSE, 1), "periodic window"),
        (lambda: nlse.coherence(WINDOW, PULSE, 1550), "two or more shots"),
        (lambda: nlse.RK4IP(0.01, local_rtol=1e-6), "without dt and rtol"),
        (lambda: nlse.RK4IP(rtol=1e-3, local_rtol=1e-6), "without dt and rtol"),
        (lambda: nlse.RK4IP(local_rtol=0), "local_rtol must be"),
        (lambda: nlse.accurate_dt(nlse.RK4IP(local_rtol=1e-6), fibre(), WINDOW, PULSE, 1), "no local_rtol"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(dp.InputError, match=cause):
        call()
