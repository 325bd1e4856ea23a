"""How the orbit, its length and the matrices about it depend on momentum.

The dispersion is an automatic derivative. The change of the matrices and of the length along it is a
five-point difference, step by step. Each map is smooth on a scale of order 1, whatever the tunes, so that is
right to about 1e-10, and it halves the compilation that a second automatic derivative would need.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...core.arrays import cond, scan, stop_gradient, xp
from .chain import Chain, linearise
from .symplectic import accumulate, periodic_response

STEP = 2.0**-11  # in δ, where the dispersion is at most 1 m
SHIFTS = np.array([0.0, 1.0, -1.0, 2.0, -2.0])


class MomentumDependence(NamedTuple):
    """The transfer matrices from the start, and the derivatives by δ of the orbit, each step's matrix, and
    the length of the orbit.
    """

    transfer: Float[Array, "steps+1 4 4"]
    dispersion: Float[Array, "steps+1 4"]
    matrices: Float[Array, "steps 4 4"]
    length: Float[Array, ""]


def momentum_dependence(
    chain: Chain,
    orbit: Float[Array, "steps+1 4"],
    delta: Float[Array, ""],
    start: Float[Array, "4"] | None = None,
) -> MomentumDependence:
    """For a ring or, given the dispersion at its `start`, for an open line."""
    chain = chain.expanded(orbit[:-1], delta, 2)

    def step_for(dispersion: Array) -> Float[Array, ""]:
        return STEP / xp.maximum(1, xp.abs(stop_gradient(dispersion)).max())

    def probe(known: tuple[Array, Array], shift: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        """The first pass, on the orbit itself, finds the dispersion that the others follow."""
        _, dispersion = known
        offset = shift * step_for(dispersion)
        about = linearise(chain, (orbit + offset * dispersion)[:-1], delta + offset)

        def solve() -> tuple[Array, Array]:
            transfer = accumulate(about.matrices)
            return transfer, periodic_response(transfer, about.dispersion, start)

        return cond(shift == 0, solve, lambda: known), (about.matrices, about.path)

    unknown = xp.zeros((*orbit.shape, 4)), xp.zeros_like(orbit)
    (transfer, dispersion), samples = scan(probe, unknown, xp.asarray(SHIFTS))
    matrices, length = ((8 * (f[1] - f[2]) - (f[3] - f[4])) / (12 * step_for(dispersion)) for f in samples)
    return MomentumDependence(transfer, dispersion, matrices, length)
