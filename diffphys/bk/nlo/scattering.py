r"""Structure functions at next-to-leading order, from the weights of `impact_factors`.

They have three terms: the lowest order with the dipole of the start, the virtual gluons with that at
$Y = \ln(1/x)$, and the real gluons with that at $Y = \ln(z_2 Q^2/(x\,\mathrm{GeV}^2))$. All are smooth in Q
and Y. So they are tabulated at a few of each, by one matrix product, and every point reads those tables.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ...core.arguments import cached_unless_traced, known
from ...core.arrays import jit, run_in_numpy, xp
from ..dipole import Dipole, on_radii, over_batch
from ..interpolation import hermite, interpolation_matrix, polynomial_weights
from ..kernels.base import AbstractKernel
from ..quadrature import COLOURS, gauss_nodes
from .impact_factors import LOG_QR, LOGIT_STEP, LOGIT_Z2, STEP, ImpactFactors, impact_factors, triangles

_CASIMIR = (COLOURS**2 - 1) / (2 * COLOURS)
_STENCIL = 8
_Q_BLOCK = 8  # the number of values of Q is a multiple of this, so that other points seldom compile again
_Y_BLOCK = 8  # the same for the rapidities at which a table is sampled
_LINE_NODES = 40  # in z2, on each side of the start of the evolution


class Sampling(NamedTuple):
    """Where N and the coupling are needed, and the linear maps that follow. Radii are in 1/GeV.

    Attributes:
        first_q: ln Q of the first table.
        radii: An even grid in ln r for the parents, with margins for their daughters.
        parents: The indices of the radii about each parent.
        daughters: From those to the parent's N, to N1 of each ring, and to N2 of each node.
        restriction: From the parents to the coarser grid of the weights.
    """

    first_q: Float[Array, ""]
    radii: Float[Array, " radii"]
    log_r: Float[Array, " parents"]
    parents: Array
    daughters: Float[Array, "offsets sizes"]
    restriction: Float[Array, "coarse parents"]
    weights: ImpactFactors


class Sample(NamedTuple):
    """What the sums need of a dipole at some points. Its shapes do not follow the dipole's grid.

    Attributes:
        rapidities: Chebyshev's nodes over the dipole's range.
        values: N at those, and at the `radii` of the `Sampling`.
        unknown: The share of each parent's N that is a guess beyond the grid.
        covered: Whether the dipole has all the rapidities that each point needs.
    """

    rapidities: Float[Array, " y"]
    values: Float[Array, "y radii"]
    unknown: Float[Array, " parents"]
    covered: Bool[Array, "..."]
    x0: Float[Array, ""]
    status: Int[Array, ""]


def sampling_for(spacing: float, q_sq: Any, q_sq_range: tuple[float, float]) -> Sampling:
    """For a dipole with this spacing in ln r, and these Q², or all in the range if they are traced."""
    with jax.ensure_compile_time_eval():
        values = known(lax.stop_gradient(q_sq))
    if values is None or not (values := values[np.isfinite(values)]).size:
        values = np.array(q_sq_range)
    low, high = np.log(np.clip([values.min(), values.max()], *q_sq_range)) / 2 / STEP
    first = math.floor(low) - (_STENCIL // 2 - 1)
    count = _Q_BLOCK * math.ceil((math.floor(high) + _STENCIL // 2 + 1 - first) / _Q_BLOCK)
    return _sampling(first, count, int(np.clip(round(0.6 * STEP / spacing), 2, 6)))


@cached_unless_traced
def _sampling(first: int, count: int, refinement: int) -> Sampling:
    nodes, h, coarse = triangles(), STEP / refinement, LOG_QR.size + count - 1
    sizes = np.concatenate([[0], nodes.u, nodes.v]) / h
    below, above = _STENCIL - math.floor(sizes.min()), _STENCIL + math.ceil(sizes.max())
    parents = np.arange((coarse - 1) * refinement + 1)
    log_r = LOG_QR[0] - (first + count - 1) * STEP + h * np.arange(-below, parents.size + above)
    matrix = functools.partial(run_in_numpy, interpolation_matrix)
    daughters = matrix(sizes + below, size=below + above + 1, points=_STENCIL + 2).T
    # Stencils that stay centred at the ends, where they lose the weights that are beyond them.
    restriction = matrix(parents / refinement + _STENCIL, size=coarse + 2 * _STENCIL, points=_STENCIL)
    arrays = (
        np.float64(first * STEP),
        np.exp(log_r),
        log_r[below:-above],
        parents[:, None] + np.arange(len(daughters)),
        daughters,
        restriction.T[_STENCIL:-_STENCIL] / refinement,
    )
    return Sampling(*map(jnp.asarray, arrays), weights=impact_factors())


def couplings(kernel: AbstractKernel, log_r: Float[Array, " parents"]) -> Float[Array, "parents 1+rings"]:
    """αs CF/π for the virtual gluons, and for each ring of real ones."""
    log_r, u = jnp.broadcast_arrays(log_r[:, None], np.append(0, triangles().u))
    return jnp.broadcast_to(kernel.impact_coupling(log_r, u) * _CASIMIR / np.pi, u.shape)


@jit
def sample_of(
    dipole: Dipole, radii: Float[Array, " radii"], log_r: Float[Array, " parents"], x: Array, q_sq: Array
) -> Sample:
    """The dipole, or each of a batch, at the `radii` and `log_r` of a `Sampling`."""
    count = 9 + math.ceil(dipole.y_max / 2)
    if dipole._kinked_start is None:  # a table
        count = _Y_BLOCK * math.ceil(count / _Y_BLOCK)
    rapidities = xp.asarray(max(dipole.y_max, 1e-3) * np.sin(np.linspace(0, np.pi / 2, count)) ** 2)

    def member(dipole: Dipole) -> Sample:
        rows, of_values, of_rates = hermite(dipole.y, rapidities)
        values, rates = on_radii(dipole, radii)[:, rows]
        n = xp.sum(of_values[..., None] * values + of_rates[..., None] * rates, axis=1)
        r, y = xp.exp(log_r), xp.log(dipole.x0 / x)
        unknown = xp.where(r < dipole.r[0], 1, xp.where(r > dipole.r[-1], 1 - dipole.values[0, -1], 0))
        covered = dipole.covers("y", y) & dipole.covers("y", y + xp.maximum(xp.log(q_sq), 0))
        return Sample(rapidities, n, unknown, covered, dipole.x0, dipole.status)

    return over_batch(member, dipole)


def nlo_terms(
    sample: Sample,
    alpha: Array,
    sampling: Sampling,
    x: Float[Array, " points"],
    q_sq: Float[Array, " points"],
) -> Float[Array, "4 points 2"]:
    """FL and FT of one dipole, for unit charge and σ0/2 = 1/GeV².

    Returns:
        The lowest order, the virtual gluons, the real gluons, and the lowest order from beyond the grid.
    """
    # Constant points would be folded by the compiler, which takes it long.
    x, q_sq = lax.optimization_barrier((x, q_sq))
    with jax.default_matmul_precision("default" if jax.default_backend() == "cpu" else "highest"):
        (lowest, virtual, off_grid), real = _tables(sample, alpha, sampling)

        def at_y(y: Array) -> Array:
            return polynomial_weights(sample.rapidities, jnp.where(y < 0, 0, y))

        at_q = interpolation_matrix((jnp.log(q_sq) / 2 - sampling.first_q) / STEP, len(real), _STENCIL)
        at_x = at_y(jnp.log(sample.x0 / x))
        logit, weights, y = _line(jnp.log(x / q_sq), -jnp.log(sample.x0))
        at_z2 = interpolation_matrix(
            jnp.maximum(logit - LOGIT_Z2[0], 0) / LOGIT_STEP, LOGIT_Z2.size, _STENCIL
        )
        line = jnp.einsum("pnz,pny->pyz", weights[..., None] * at_z2, at_y(y))
        terms = (
            at_q @ lowest[:, 0],
            jnp.einsum("pq,py,qyf->pf", at_q, at_x, virtual),
            jnp.einsum("pq,pqf->pf", at_q, jnp.einsum("pyz,qyfz->pqf", line, real)),
            jnp.einsum("pq,py,qyf->pf", at_q, at_x, lax.stop_gradient(off_grid)),
        )
    return COLOURS / (2 * np.pi**3) * q_sq[:, None] * jnp.stack(terms)


def _tables(
    sample: Sample, alpha: Array, sampling: Sampling
) -> tuple[Float[Array, "3 q y 2"], Float[Array, "q y 2 z2"]]:
    """The lowest order, the virtual gluons and what is off the grid; and the integrand of the real gluons."""
    nodes, sizes = triangles(), sample.values[:, sampling.parents] @ sampling.daughters
    n, n1, n2 = jnp.split(sizes, [1, 1 + nodes.u.size], axis=-1)
    n1, emitting = n1[..., nodes.ring], alpha[:, 1:]
    with_gluon = COLOURS / (2 * _CASIMIR) * (n1 * (1 - n2) + (n2 - n))  # N₃ - N

    def for_each_q(*features: Array) -> Float[Array, "q y qr features"]:
        coarse = sampling.restriction @ jnp.concatenate(features, axis=-1)
        return jnp.stack(
            [coarse[:, k : k + LOG_QR.size] for k in range(coarse.shape[1] - LOG_QR.size, -1, -1)]
        )

    lowest, real = sampling.weights
    of_pairs = for_each_q(n, alpha[:, :1] * n, sample.unknown[:, None] * n)
    of_triples = for_each_q(emitting[:, nodes.ring] * with_gluon, emitting * n)
    return (
        jnp.einsum("qyrt,tfr->tqyf", of_pairs, lowest[np.array([0, 1, 0])]),
        (of_triples.reshape(-1, len(real)) @ real).reshape(*of_triples.shape[:2], 2, -1),
    )


def _line(log_least: Float[Array, " points"], y0: Array) -> tuple[Array, Array, Array]:
    """Nodes in the logit of z2 from its least value, their weights, and their rapidities since the start."""
    ends = jnp.minimum(jnp.stack([log_least, log_least + y0], axis=-1), -np.logaddexp(0, -LOGIT_Z2[-1]))
    ends = ends - jnp.log(-jnp.expm1(ends))
    widths = jnp.diff(ends, append=LOGIT_Z2[-1])[..., None]
    t, dt = gauss_nodes(_LINE_NODES)
    logit, weights = ((part.reshape(len(ends), -1)) for part in (ends[..., None] + widths * t, widths * dt))
    return logit, weights, -jnp.logaddexp(0, -logit) - (log_least[:, None] + y0)
