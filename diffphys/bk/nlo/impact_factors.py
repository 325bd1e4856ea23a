r"""The photon's next-to-leading-order impact factors for massless quarks, as constant weights.

They are in the unsubtracted scheme, as in the fits of Beuf et al. (2020). The quark has the share
$z_1$ of the photon's momentum and the gluon $z_2$. The weights depend only on $z_2$, on $Qr$ and on the shape
of the triangle that the gluon makes, so $z_1$ is summed once for all Q and all dipoles.

Each term is a coefficient times $K_0^2(QX)$ or $K_1^2(QX)$, with X/r fixed by the shares and the shape. So
the coefficients are gathered on a grid of ln(X/r), and the Bessel functions are needed only there.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...core.arguments import cached_unless_traced
from ..interpolation import lagrange_weights
from ..quadrature import gauss_nodes

STEP = math.log(2) / 2  # of ln Qr
LOG_QR = STEP * np.arange(-26, 35)
LOGIT_STEP = 0.8
LOGIT_Z2 = LOGIT_STEP * np.arange(-30, 14)

_LOGIT_Z1 = 0.9 * np.arange(-30, 31)
_LOG_X = STEP / 2 * np.arange(-210, 90)
_STENCIL = 6
# The half plane r1 ≤ r2 in panels of u = ln(r1/r): the upper end of each, and its nodes in u and in angle.
_LOWEST_U = -12.0
_PANELS = (
    (-8.0, 3, 2),
    (-5.0, 4, 2),
    (-3.0, 4, 2),
    (-1.5, 4, 3),
    (-math.log(2), 4, 6),
    (0.0, 5, 6),
    (1.0, 4, 5),
    (2.5, 4, 3),
    (4.5, 4, 2),
    (7.0, 4, 2),
    (10.0, 4, 2),
    (14.0, 4, 2),
)


class Triangles(NamedTuple):
    """Nodes for the place of the gluon.

    Attributes:
        u: The values of ln(r1/r).
        ring: The one of those to which each node belongs.
        v: ln(r2/r).
        measure: The weight of d²r1/(2πr²).
    """

    u: Float[np.ndarray, " rings"]
    ring: np.ndarray
    v: Float[np.ndarray, " nodes"]
    measure: Float[np.ndarray, " nodes"]


class ImpactFactors(NamedTuple):
    """The weights in FL and FT, for unit charge and area, and without the factor Nc Q²/(2π³).

    Attributes:
        lowest: Those of N, and of αs CF/π times N for the virtual gluons.
        real: For each logit of z2, those of αs CF/π times N₃ - N at each node, and then times N at each ring.
    """

    lowest: Float[Array, "2 2 qr"]
    real: Float[Array, "qr*features 2*z2"]


@functools.cache
def triangles() -> Triangles:
    rings, angles, measures = [], [], []
    for (low, *_), (high, radial, angular) in itertools.pairwise([(_LOWEST_U, 0, 0), *_PANELS]):
        t, dt = gauss_nodes(radial)
        if high == 0:  # the least angle leaves zero as a square root
            t, dt = t**2, 2 * t * dt
        # Over the whole half circle the integrand is periodic, and the midpoint rule is the best.
        s, ds = (
            gauss_nodes(angular)
            if high >= 0
            else ((np.arange(angular) + 0.5) / angular, np.full(angular, 1 / angular))
        )
        for u, du in zip(low + (high - low) * t, (high - low) * dt, strict=True):
            least = math.acos(min(1, math.exp(-u) / 2))
            rings.append(u)
            angles.append(least + (np.pi - least) * s)
            measures.append(math.exp(2 * u) * du * (1 - least / np.pi) * ds)
    ring = np.repeat(np.arange(len(rings)), [each.size for each in angles])
    r1 = np.exp(rings)[ring]
    v = np.log1p(r1 * (r1 - 2 * np.cos(np.concatenate(angles)))) / 2
    return Triangles(np.array(rings), ring, v, np.concatenate(measures))


@cached_unless_traced
def impact_factors() -> ImpactFactors:
    from scipy.special import expit, k0, k1

    nodes, qr = triangles(), np.exp(LOG_QR)
    argument = np.exp(_LOG_X)[:, None] * qr
    # K1² is interpolated with X² times it, which is level at small X.
    bessel = STEP * np.stack([(qr * k0(argument)) ** 2, (argument * k1(argument)) ** 2])

    def summed(
        x_sq: np.ndarray, longitudinal: np.ndarray, transverse: np.ndarray
    ) -> Float[np.ndarray, "2 rows qr"]:
        """The sums over the last axis of the coefficients times Q²r² K0² and K1²."""
        position = (np.log(x_sq) / 2 - _LOG_X[0]) / (STEP / 2)
        start = np.clip(position.astype(int) - (_STENCIL // 2 - 1), 0, _LOG_X.size - _STENCIL)
        weights = lagrange_weights(position - start, _STENCIL)
        index = (start + _LOG_X.size * np.arange(len(start))[:, None])[..., None] + np.arange(_STENCIL)
        gathered = [
            np.bincount(index.ravel(), (each[..., None] * weights).ravel(), len(start) * _LOG_X.size)
            for each in (longitudinal, transverse / x_sq)
        ]
        return np.reshape(gathered, (2, len(start), -1)) @ bessel

    share, rest, step = expit(_LOGIT_Z1), expit(-_LOGIT_Z1), _LOGIT_Z1[1] - _LOGIT_Z1[0]
    f = share * rest
    factors = step * f * np.stack([np.ones(f.size), _LOGIT_Z1**2 / 2 - np.pi**2 / 6 + 5 / 2])
    lowest = summed(np.stack([f, f]), factors * 4 * f**2, factors * f * (1 - 2 * f))

    # Both orders of the daughters, with lengths in units of r.
    r1_sq, r2_sq = np.exp(2 * np.stack([nodes.u[nodes.ring], nodes.v]))[..., None]
    r1_sq, r2_sq = np.stack([r1_sq, r2_sq], axis=1), np.stack([r2_sq, r1_sq], axis=1)
    d = (np.maximum(r1_sq, r2_sq) - 1 + np.minimum(r1_sq, r2_sq)) / 2
    c, soft = d / (r1_sq * r2_sq), (r2_sq - r1_sq + 1) / (2 * r1_sq * r2_sq)
    of_ring, real = np.eye(nodes.u.size)[nodes.ring].T, []
    for z2, others in zip(expit(LOGIT_Z2), expit(-LOGIT_Z2), strict=True):
        z1, z0 = others * share, others * rest
        f, xi = z1 * (z0 + z2), z2 / (z0 + z2)
        measure = 2 * others * step * others * share * rest * nodes.measure[:, None, None]
        splitting = 1 + (1 - xi) ** 2
        x_sq = z0 * z1 + z0 * z2 * r1_sq + z1 * z2 * r2_sq
        kernel = splitting * soft + xi**2 * c
        extra = xi**2 * f * z0 / (z0 + z2) * (2 * f * d / r1_sq - (z0 + z2) * (z1 + xi - z1 * xi)) / x_sq
        terms = x_sq, measure * kernel * 4 * f**2, measure * (kernel * f * (1 - 2 * f) + extra)
        emitted = summed(*(term.reshape(len(term), -1) for term in terms))
        loss = of_ring @ (measure * soft).sum(axis=1) * splitting
        subtracted = summed(np.broadcast_to(f, loss.shape), loss * 4 * f**2, loss * f * (1 - 2 * f))
        real.append(np.concatenate([emitted, of_ring @ emitted - subtracted], axis=1))
    real = np.transpose(real, (3, 2, 1, 0)).reshape(-1, 2 * LOGIT_Z2.size)
    return ImpactFactors(jnp.asarray(lowest.swapaxes(0, 1)), jnp.asarray(real))
