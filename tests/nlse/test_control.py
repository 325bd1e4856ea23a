"""Gradients steer a trap."""

import jax.numpy as jnp
import numpy as np
import pytest

import diffphys as dp
from diffphys import nlse


@pytest.mark.slow
@pytest.mark.parametrize(("quartic", "ramp", "infidelity"), [(0.0, 3.5377, 1e-6), (0.02, 3.3586, 1e-3)])
def test_transport(quartic, ramp, infidelity):
    grid = nlse.Grid([(-14, 14)], [192], "periodic")

    def trap(q):
        return nlse.Equation(0.5, -20.0, lambda t, x: (x - q(t)) ** 2 / 2 + quartic * (x - q(t)) ** 4)

    last = trap(lambda t: 2.0)
    start, target = nlse.ground_state(trap(lambda t: -2.0), grid), nlse.ground_state(last, grid)

    def carried(p):
        moving = trap(lambda t: 4 * t / 3 - 2 + p["c"] @ jnp.sin(np.arange(1, 9) * np.pi * t / 3))
        return nlse.SplitStep(0.005)(moving, grid, start.psi, [3]).final

    best = dp.minimize(
        lambda p: nlse.energy(last, grid, carried(p)) - target.energy,
        {"c": np.zeros(8)},
        bounds={"c": (-2, 2)},
    )
    assert best.history[0] == pytest.approx(ramp, abs=1e-3)
    assert 1 - abs(nlse.integrate(grid, target.psi.conj() * carried(best.params))) ** 2 < infidelity
