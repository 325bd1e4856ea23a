"""The estimate of a rotating star's relative error.

Its factors are envelopes of the errors of random stars against much finer grids, which
`experiments/gravity_accuracy.py` measures.
"""

import numpy as np
from jaxtyping import Array

from ...core.arrays import xp
from .equilibrium import Balance, Totals
from .meridian import Linear
from .spin_up import Stage

_FASTEST_SPHEROID = 0.238  # T/|W| at which the rate of uniform matter stops rising


def estimate(stage: Stage, totals: Totals, residual: Array, sensitivity: Array) -> Array:
    """`sensitivity` is by how much a search for a mass magnifies the error of that mass."""
    balance = stage.balance
    theory, grid, _, shear = balance.model
    virial = xp.abs(theory.virial(balance.scales.strength, grid, balance.fields, totals.binding))
    error = 2 * virial + _radial(stage) + _angular(balance, stage.central) + 30 * residual
    if shear is not None:
        error = error + _of_rings(balance)
    if "omega" in stage.goals:
        # The rate stops rising at mass shedding, or sooner, and there it hardly fixes the shape.
        energy = balance.scales.spin_sq * totals.kinetic / totals.binding / _FASTEST_SPHEROID
        nearness = xp.maximum(stage.orbital_share, energy if shear is None else 0)
        error = error * (1 + 0.3 * nearness / (xp.abs(1 - nearness) + xp.sqrt(error)))
    return error * (1 + 0.1 * xp.abs(sensitivity))


def _radial(stage: Stage) -> Array:
    """Of smooth matter, of jumps between the cells, and of a surface that is sharp or under pressure."""
    balance, central = stage.balance, stage.central
    grid, (mean, rise) = balance.model.grid, balance.enthalpy
    average = grid.integral(balance.enthalpy) * (3 / (4 * np.pi))
    jumps = xp.pad(xp.abs((mean - rise / 2)[1:] - (mean + rise / 2)[:-1]), [(0, 1), (0, 0)])
    widths, r = grid.inner.widths, grid.inner.middles
    factors = xp.where(xp.pad(mean[2:] > 0, [(0, 2), (0, 0)]), 0.15, 0.035)  # within, or the surface
    # Until the spin moves a jump across a cell, the kink of the fields there gives Q an error of first order.
    slow = (stage.wanted()[0] > 0) / (1 + (stage.flattening * r / widths) ** 2)
    factors = factors * widths / r + 0.045 * xp.tanh(central) * r**2 * slow
    rough = grid.integral(Linear(jumps * factors, 0 * rise)) / average
    last, steepness = (xp.abs(part[-1]) @ grid.analysis[0, :, 0] / average for part in (mean, rise))
    sharp = grid.inner.widths[-1, 0] * last * (0.7 * steepness + 0.3 * xp.tanh(central))
    # A table that ends at a pressure lacks its crust. Its star is that of the pressure above the last.
    return 20 / grid.cells**3 + rough + sharp + 5 * balance.model.matter.samples.surface_pressure / average


def _angular(balance: Balance, central: Array) -> Array:
    """From the last two modes. Nearly uniform matter in a weak field is close to forming a ring."""
    grid = balance.model.grid
    spectrum = xp.abs(balance.fields.coefficients[0, 0, : grid.cells + 1])
    safety = max(24 / grid.modes, 1) ** 3 * (1.4 + 10 * xp.exp(-100 * central))
    return safety * spectrum[:, -2:].max() / spectrum.max()


def _of_rings(balance: Balance) -> Array:
    """The rays that graze a ring of a denser phase make the mass along them a rough function of the angle."""
    grid = balance.model.grid
    rays = (balance.enthalpy.mean * grid.inner.middles**2 * grid.inner.widths).sum(0)
    shares = (rays * np.sqrt(1 - grid.mu**2))[1:-1]
    return 0.065 * xp.abs(xp.diff(shares, 6)).sum() / shares.sum()
