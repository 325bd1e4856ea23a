"""Pion-pion scattering from measured phase shifts: the S waves of isospin 0 and 2, and the P wave."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .mean_field import MeanField
from .vacuum import CHARGED_PION_MASS

# A, B, C, D and s_I/M² for I = 0, 1 and 2 (Colangelo, Gasser and Leutwyler 2001)
_WAVES = (
    (0.220, 0.268, -0.0139, -0.00139, 36.77),
    (0.0379, 0.14e-4, -0.673e-4, 0.163e-7, 30.72),
    (-0.0444, -0.0857, -0.00221, -0.000129, -21.62),
)
_HIGHEST = (850 / (2 * CHARGED_PION_MASS)) ** 2 - 1  # q at √s = 850 MeV, beyond which the fit does not hold


def phase_shift_amplitude(field: MeanField, s: ArrayLike, t: ArrayLike, u: ArrayLike) -> Float[Array, "..."]:
    r"""W from the phase shifts of Colangelo, Gasser and Leutwyler (2001).

    With $q = s/4M^2 - 1$, $\beta^2 = 1 - 4M^2/s$ and $z = (t - u)/(s - 4M^2)$,

    $$\tan\delta_I = \beta q^\ell (A + Bq + Cq^2 + Dq^3) \frac{4M^2 - s_I}{s - s_I}, \qquad
    W = \frac{(32\pi)^2}{3\beta^2} (\sin^2\delta_0 + 27 z^2 \sin^2\delta_1 + 5 \sin^2\delta_2).$$

    The partial waves are held at their values at threshold below it, and at √s = 850 MeV above that. Off
    shell z is kept within ±1. All energies scale with M, so W is the measured one only for M = 139.57 MeV.

    Args:
        field: Only its pion mass M is used.
        s: The squared energy in the centre of mass, in MeV².
        t: The squared momentum transfer, in MeV².
        u: That of the crossed channel, in MeV². All three broadcast, and the result has no unit.
    """
    threshold = 4 * field.pion_mass**2
    above = jnp.maximum(s / threshold - 1, 0)
    q = jnp.minimum(above, _HIGHEST)

    def wave(isospin: int) -> Array:
        """sin²δ/β², without the P wave's factor q². In this form it is finite where δ passes 90°."""
        a, b, c, d, pole = _WAVES[isospin]
        numerator = ((a + q * (b + q * (c + q * d))) * (4 - pole)) ** 2
        return numerator / ((4 * q + 4 - pole) ** 2 + q / (1 + q) * numerator * (q**2 if isospin == 1 else 1))

    # (zq)², which does not divide by zero at threshold
    angular = jnp.minimum((jnp.subtract(t, u) / threshold) ** 2, above**2)
    p_wave = 27 * wave(1) * (_HIGHEST / jnp.maximum(above, _HIGHEST)) ** 2
    return (32 * np.pi) ** 2 / 3 * (wave(0) + 5 * wave(2) + angular * p_wave)
