"""What each element radiates, and the noise of its photons (Sands 1970; Ohmi, Hirata and Oide 1994)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ...core.arrays import add_at, xp
from ..elements.group import Arc
from ..engine.lowering import lower
from ..engine.timing import radiation_rate
from ..lattice.beam import ELECTRON_MASS
from ..lattice.ring import Ring
from ..maps.steps import Scheme, reciprocal
from ..optics.radiation import as_matrix, radiating_points
from ..optics.result import C_QUANTUM
from ..optics.symplectic import conjugate, product, transform
from ..optics.synchrotron import Passage


class Emission(NamedTuple):
    """Integrals over the design curvature h of each element.

    Attributes:
        squares: ∫h² ds.
        cubes: ∫|h|³ v vᵀ ds, where v is a unit change of δ, carried back to the row before the element.
    """

    squares: Float[Array, " elements"]
    cubes: Float[Array, "elements 6 6"]


def design_emission(ring: Ring) -> Emission:
    columns, count = ring.attributes(), len(ring)
    drift = np.zeros((4, 5))
    drift[[0, 2], [1, 3]] = 1
    rays = columns["gap"][:-1, None, None] * drift + np.eye(4, 5)
    squares, cubes = xp.zeros(count), xp.zeros((count, 6, 6))
    for members, source in radiating_points(ring.layout, columns, rays):
        if not isinstance(source, Arc):
            continue
        matrix = as_matrix(source.rays)
        offset = -transform(conjugate(matrix[..., :4]), matrix[..., 4])
        one = xp.ones_like(offset[..., :1])
        kick, h2 = xp.concatenate([offset, one, 0 * one], axis=-1), source.hx**2 + source.hy**2
        noise = (source.length * h2**1.5 * kick)[..., None] * kick[..., None, :]
        squares = add_at(squares, members, (source.length * h2 * one).reshape(-1, len(members)).sum(0))
        cubes = add_at(cubes, members, noise.reshape(-1, len(members), 6, 6).sum(0))
    return Emission(squares, cubes)


def diffusion(ring: Ring, scheme: Scheme, passage: Passage) -> Float[Array, "points 6 6"]:
    """The covariance that the photons add up to each row, carried back to the start.

    Inside a bend the orbit makes dispersion too, which decides the vertical emittance of a ring with errors.
    So its photons are shared among its stages, as its loss is.
    """
    orbit, transfer, rows = passage
    recoil = orbit * np.array([0, 1, 0, 1, 0, 0]) / (1 + orbit[:, 4:5]) + np.eye(6)[4]  # along the track
    own, is_bend = _by_element(ring, scheme, orbit[rows, 4]), ring.layout.is_bend

    mean = (recoil[rows[1:]] + recoil[rows[:-1]]) / 2 - np.eye(6)[4]
    back = product(xp.linalg.inv(transfer[rows[:-1]]), xp.eye(6) + mean[..., None] * np.eye(6)[4])
    of_others = xp.cumsum(product(product(back, own), back.mT) * ~is_bend[:, None, None], axis=0)

    per_loss = own[:, 4, 4] * is_bend * reciprocal(xp.diff(orbit[rows, 4]))
    variance = per_loss[xp.searchsorted(rows, np.arange(1, len(orbit))) - 1] * xp.diff(orbit[:, 4])
    kick = xp.linalg.solve(transfer[1:], recoil[1:, :, None])
    of_bends = xp.cumsum(variance[:, None, None] * kick * kick.mT, axis=0)[rows[1:] - 1]
    return xp.pad(of_others + of_bends, ((1, 0), (0, 0), (0, 0)))


def _by_element(ring: Ring, scheme: Scheme, delta: Float[Array, " points"]) -> Float[Array, "elements 6 6"]:
    """The covariance that each element adds about the design orbit, referred to the row before it.

    The field on the closed orbit differs from the design's, by errors and in the quadrupoles. Its strength
    follows from what that orbit's `delta` loses in the element.
    """
    beam, columns, design = ring.beam, ring.attributes(), design_emission(ring)
    assert beam.gamma is not None
    momentum, rate = 1 + (delta[1:] + delta[:-1]) / 2, radiation_rate(beam)
    lost = xp.maximum(-xp.diff(delta), 0) / rate
    length = xp.where(ring.layout.where(lambda kind: kind.is_thin), columns["lrad"], columns["l"])
    is_magnet = ring.layout.where(lambda kind: kind.is_builtin and not kind.is_cavity)
    is_magnet = (lower(ring, scheme).radiating if ring.layout.own_kinds else is_magnet) & (length > 0)
    uniform = xp.where(is_magnet & (design.squares == 0), lost, 0) ** 1.5 / xp.sqrt(
        xp.where(is_magnet, length, 1)
    )
    cubes = design.cubes * ((lost * reciprocal(design.squares)) ** 1.5)[:, None, None]
    cubes = cubes + uniform[:, None, None] * np.diag(np.eye(6)[4])
    return 2 * C_QUANTUM * ELECTRON_MASS / beam.mass * beam.gamma**2 * rate * momentum[:, None, None] * cubes
