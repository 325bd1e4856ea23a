"""The problems of the NLSE benchmarks, each as a function that runs it."""

import jax
import numpy as np

from diffphys import nlse

PHYSICS = {"a": 1.1, "s": -1.1}


def soliton(x, t):
    return nlse.dark_soliton(x, t, **PHYSICS, frequency=-1, velocity=0.5)


def dark_line(points):
    """The benchmark of Caplan and Carretero-González: h = 0.2, MSD walls, and a potential array of zeros."""
    grid = nlse.Grid([(-0.1 * (points - 1), 0.1 * (points - 1))], [points], "msd")
    (x,) = grid.coordinates
    return nlse.Equation(**PHYSICS, potential=0 * x), grid, soliton(x, 0)


def dark_run(points, steps, **options):
    """The run, and its largest error."""
    equation, grid, psi0 = dark_line(points)

    def run():
        return nlse.RK4(1e-3, **options)(equation, grid, psi0, [steps * 1e-3]).final

    return run, lambda: float(abs(run() - soliton(grid.coordinates[0], steps * 1e-3)).max())


def cloud(points, ndim, boundary):
    """A repulsive condensate that breathes in a harmonic trap."""
    grid = nlse.Grid([(-8, 8)] * ndim, points, boundary)
    radius_sq = sum(x**2 for x in grid.coordinates)
    psi0 = np.exp(-radius_sq / 3) / (1.5 * np.pi) ** (ndim / 4) + 0j
    return nlse.Equation(0.5, -100.0, radius_sq / 2), grid, jax.device_put(psi0)


def split_step_runs(points, steps):
    """Strang splitting in two dimensions by diffphys and by pygpe, which uses CuPy if that is installed."""
    import pygpe.scalar as gpe
    from pygpe.scalar.evolution import cp

    equation, grid, psi0 = cloud(points, 2, "periodic")
    dt = nlse.stable_dt(equation, grid, psi0, "fourier")
    settings = {"g": 100.0, "trap": cp.asarray(np.asarray(equation.potential)), "dt": dt}
    peer_grid, peer_start = gpe.Grid(grid.shape, grid.spacing), cp.asarray(np.asarray(psi0))

    def peer():
        state = gpe.ScalarWavefunction(peer_grid)
        state.set_wavefunction(peer_start)
        state.fft()
        for _ in range(steps):
            gpe.step_wavefunction(state, settings)
        state.ifft()
        float(state.component[0, 0].real)  # waits for the device
        return state.component

    def own():
        return nlse.SplitStep(dt)(equation, grid, psi0, [steps * dt]).final

    return own, peer, lambda: float(abs(cp.asarray(np.asarray(own())) - peer()).max())


def supercontinuum():
    """The fibre, the window and the pulse of Dudley, Genty and Coen (2006), who follow it for 0.15 m."""
    betas = [-11.83e-3, 8.1038e-5, -9.5205e-8, 2.0737e-10, -5.3943e-13, 1.3486e-15, -2.5495e-18, 3.0524e-21]
    grid = nlse.Grid([(-6.25, 6.25)], [8192], "periodic")
    return nlse.Fibre([*betas, -1.714e-24], 0.11, 835), grid, 100 / np.cosh(grid.coordinates[0] / 0.0284)


def spectrum_error(field, exact):
    """The relative 2-norm of the error of the spectral density."""
    density, reference = (np.abs(np.fft.fft(a)) ** 2 for a in (field, exact))
    return float(np.linalg.norm(density - reference) / np.linalg.norm(reference))


def spinor_cloud(points):
    """A trapped gas of spin 1 on a square, and the step for it."""
    grid = nlse.Grid([(-12, 12)] * 2, [points] * 2, "periodic")
    trap = sum(x**2 for x in grid.coordinates) / 2
    equation = nlse.Equation(0.5, -200 * np.ones((3, 3)), trap, terms=[nlse.SpinExchange(-20, 0.2, 0.3)])
    spinor = np.sqrt([0.2, 0.7, 0.1]) * np.exp([0, 0.5j, 0])
    psi0 = spinor[:, None, None] * np.exp(-trap / 4) / np.sqrt(4 * np.pi)
    return equation, grid, psi0, float(nlse.stable_dt(equation, grid, psi0, "fourier"))


def spinor_runs(points, steps):
    """Strang splitting of that gas by diffphys and by pygpe, and their largest difference."""
    import pygpe.spinone as gpe
    from pygpe.spinone.evolution import cp

    equation, grid, psi0, dt = spinor_cloud(points)
    trap, start = np.asarray(equation.potential), jax.device_put(psi0)
    settings = {"c0": 200, "c2": -20, "p": 0.2, "q": 0.3, "trap": cp.asarray(trap), "dt": dt}
    peer_grid, peer_start, ends = gpe.Grid(grid.shape, grid.spacing), cp.asarray(psi0), {}

    def peer():
        state = gpe.SpinOneWavefunction(peer_grid)
        state.set_wavefunction(*peer_start)
        state.fft()
        with np.errstate(invalid="ignore"):
            for _ in range(steps):
                gpe.step_wavefunction(state, settings)
        state.ifft()
        ends["peer"] = cp.stack([state.plus_component, state.zero_component, state.minus_component])
        return float(state.zero_component[0, 0].real)  # waits for the device

    def own():
        ends["own"] = nlse.SplitStep(dt)(equation, grid, start, [steps * dt]).final
        return ends["own"]

    return own, peer, lambda: float(abs(cp.asarray(np.asarray(ends["own"])) - ends["peer"]).max())


def droplet(points):
    """The ground state of 5000 atoms of dysprosium without a trap, and the relative error of its energy."""
    grid = nlse.Grid([(-2.6, 2.6), (-2.6, 2.6), (-7.6, 7.6)], points, "periodic")
    gas = nlse.Condensate("164Dy", 5000, scattering_length_bohr=80, dipolar_length_bohr=130.8)
    x, y, z = grid.coordinates
    equation, guess = gas.equation(grid), np.exp(-(x**2 + y**2) / 0.18 - z**2 / 12.5)
    return lambda: nlse.ground_state(equation, grid, guess=guess), lambda state: abs(
        float(state.energy) / -2.63448412 - 1
    )
