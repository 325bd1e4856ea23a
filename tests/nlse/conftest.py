import numpy as np
import pytest

from diffphys import nlse


@pytest.fixture(scope="session")
def dark():
    """The benchmark of Caplan and Carretero-González: its equation, and its solution at (x, t)."""
    physics = {"a": 1.1, "s": -1.1}
    return nlse.Equation(**physics), lambda x, t: np.asarray(
        nlse.dark_soliton(x, t, **physics, frequency=-1, velocity=0.5)
    )


@pytest.fixture(scope="session")
def two_step_scheme():
    """The compact scheme in its two steps, as published, in NumPy and with no code of the library."""

    def rate(psi, potential, a, s, h, boundary, scheme):
        d, axes = psi.ndim, range(psi.ndim)
        w = s * np.abs(psi) ** 2 - potential
        inward = np.ix_(*(np.clip(np.arange(n), 1, n - 2) for n in psi.shape))
        edge = np.pad(np.zeros(np.subtract(psi.shape, 2), bool), 1, constant_values=boundary != "periodic")

        def axial(u):
            return sum(np.roll(u, step, axis) for axis in axes for step in (1, -1))

        laplacian = first = (axial(psi) - 2 * d * psi) / h**2
        if scheme == "2shoc":
            msd = ((first / psi).real[inward] + (w[inward] - w) / a) * psi
            first = np.where(edge, {"dirichlet": -w * psi / a, "msd": msd}.get(boundary, 0), first)
            pairs = [(i, j) for i in axes for j in range(i)]
            diagonal = sum(np.roll(psi, (p, q), ij) - psi for ij in pairs for p in (1, -1) for q in (1, -1))
            laplacian = ((16 - 2 * d) * first - axial(first)) / 12 + diagonal / (6 * h**2)
        f = 1j * (a * laplacian + w * psi)
        on_edge = {"laplacian_zero": 1j * w * psi, "msd": 1j * (f / psi).imag[inward] * psi}
        return np.where(edge, on_edge.get(boundary, 0), f)

    def evolve(psi, steps, dt, *problem):
        for _ in range(steps):
            k1 = rate(psi, *problem)
            k2 = rate(psi + dt / 2 * k1, *problem)
            k3 = rate(psi + dt / 2 * k2, *problem)
            psi = psi + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rate(psi + dt * k3, *problem))
        return psi

    return evolve
