r"""The thickness of a nucleus, $T_A(b) = \int dz\, \rho$, for the Woods-Saxon density

$$\rho \propto \frac{1}{1 + e^{(r - R)/d}}, \quad R = (1.12 A^{1/3} - 0.86 A^{-1/3})\,\mathrm{fm},
    \quad d = 0.54\,\mathrm{fm}$$
"""

import numpy as np
from jaxtyping import Array, Float

from ..core.arrays import jit, without_compiling, xp
from .quadrature import gauss_nodes

FERMI = 5.067731  # in 1/GeV
SKIN = 0.54 * FERMI

_NODES = 80
_SKINS = 30  # beyond which the density is left out


def nuclear_radius(mass_number: Float[Array, "..."]) -> Float[Array, "..."]:
    """R in 1/GeV."""
    return FERMI * (1.12 * mass_number ** (1 / 3) - 0.86 * mass_number ** (-1 / 3))


@without_compiling
@jit
def woods_saxon_thickness(mass_number: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """T_A in GeV² at impact parameters in 1/GeV, for a density whose integral is 1."""
    t, dt = gauss_nodes(_NODES)
    radius, b = nuclear_radius(mass_number)[..., None], b[..., None]

    def density(r: Array) -> Array:
        return xp.exp(-xp.logaddexp(0, (r - radius) / SKIN))

    reach = radius + _SKINS * SKIN
    volume = 4 * np.pi * xp.sum(reach * dt * (reach * t) ** 2 * density(reach * t), axis=-1)
    depth = xp.sqrt(reach**2 + 2 * _SKINS * SKIN * b)
    return 2 * xp.sum(depth * dt * density(xp.hypot(b, depth * t)), axis=-1) / volume
