"""The evolutions that the BK benchmarks time."""

import jax.numpy as jnp
import numpy as np

from diffphys import bk

MVE = np.array([0.06, 18.9, 7.2, 16.36])  # qs0_sq, ec, c_sq, sigma0_half
# Converged saturation radii of the thesis's run.
THESIS_Y = np.array([1.0, 10.0, 20.0, 30.0, 40.0])
THESIS_RADII = np.array([191.65332, 19.559608, 0.30067452, 3.1044190e-3, 2.7591053e-5])


def thesis(**options):
    initial = bk.Gaussian(-4 * np.log(1e-6) / (1e-3 * np.exp(13.74)) ** 2)
    return bk.Solver(1e-16, 1e4, **options)(bk.FixedCoupling(0.217), initial, 40.0)


def thesis_error(dipole):
    return float(jnp.abs(dipole.radius(THESIS_Y) / THESIS_RADII - 1).max())


def mve(parameters, y_max):
    return bk.Solver()(bk.RunningCoupling(parameters[2]), bk.MV(parameters[0], ec=parameters[1]), y_max)


def cross_sections(parameters, data):
    return bk.reduced_cross_section(mve(parameters, 10.0), data, parameters[3])
