r"""The integral over daughter dipoles, reduced to weights of grid offsets.

Over the half plane $r_1 \le r_2$, with $u = \ln(r_1/r)$ and the angle $\theta$ between $r$ and $r_1$,

$$\frac{dN}{dY} = \frac{2 N_c}{\pi^2} \int du \int_{\theta_0}^\pi d\theta\,
    \alpha_{eff} \frac{r^2}{r_2^2} [N_1 (1 - N_2) + (N_2 - N)]$$

Nothing is singular there. On a grid that is even in ln r, the stencils that interpolate $N_1$ and $N_2$
depend only on offsets from the parent's index i, so the integral is

$$\sum_{a,\beta} W_{a\beta} N_{i+a} (1 - N_{i+\max(a,0)+\beta}) + \sum_b c_b (N_{i+b} - N_i)$$

where $\beta$ spans a narrow band. Each term is of the order of N in the dilute tail, and vanishes at N = 1.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from ..core.arrays import add_at, xp
from .interpolation import lagrange_weights

COLOURS = 3

_RADIAL_NODES = 4  # in each part of a cell of the grid
_ANGULAR_NODES = 12
_BEYOND = 8.0  # how far in u the integral goes past the grid's end, where it falls as exp(-2u)


class Grid(NamedTuple):
    """Points at ln r = (first + i) · spacing, in the kernel's unit of length."""

    first: float
    size: int
    points_per_octave: int
    stencil: int

    @property
    def spacing(self) -> float:
        return math.log(2) / self.points_per_octave

    @property
    def log_r(self) -> Float[np.ndarray, " points"]:
        return (self.first + np.arange(self.size)) * self.spacing


class Nodes(eqx.Module):
    """Gauss nodes in each cell of u and in the angle.

    Attributes:
        cells: Cell c reaches from u = c to c + 1 grid spacings.
        t: Where in its cell a node lies, from 0 to 1.
        gap: ln(r2²/r1²).
        measure: What multiplies the effective coupling at a node.
        power: The nodes are Gauss's in the variable t^(1/power).
        parts: The start and the length, in that variable, of the Gauss rule to which a node belongs.
        integrals: The coefficients of x, x², ... in the share of a node's weight that lies below x.
    """

    cells: Int[np.ndarray, "cell 1"]
    t: Float[np.ndarray, "cell radial"]
    u: Float[np.ndarray, "cell radial 1"]
    gap: Float[np.ndarray, "cell radial angle"]
    measure: Float[np.ndarray, "cell radial angle"]
    power: Int[np.ndarray, "cell 1"]
    parts: Float[np.ndarray, "2 cell radial"]
    integrals: Float[np.ndarray, "powers radial"]
    spacing: float = eqx.field(static=True)

    def share_below(self, edge: Any) -> Float[Array, "cell radial"]:
        """The factors of the weights that end the integral at u = `edge`.

        They integrate the polynomial through the nodes up to there, so the nodes need not move with the edge.
        """
        t = edge / self.spacing - self.cells
        has_root = (self.power == 2) & (t > 0)
        x = (xp.where(has_root, xp.sqrt(xp.where(has_root, t, 1)), t) - self.parts[0]) / self.parts[1]
        inside = functools.reduce(lambda total, term: (total + term) * x, self.integrals[::-1], 0.0)
        return xp.where(x < 0, 0, xp.where(x < 1, inside, 1))


class Rule(eqx.Module):
    """Nodes with their interpolation stencils.

    Attributes:
        first: The weights that give N1.
        second: The weights that give N2, times the measure of the node.
        a, b: The offsets of the grid points that those weights belong to.
        origin: The offset from which β counts. It is 0 throughout if no daughter is larger than the parent.
        band: The least and the greatest β that has a weight.
        below: How many offsets a are negative.
    """

    nodes: Nodes
    first: Float[np.ndarray, "cell radial stencil"]
    second: Float[np.ndarray, "cell radial angle wide"]
    a: Int[np.ndarray, "cell stencil"]
    b: Int[np.ndarray, "cell wide"]
    origin: Int[np.ndarray, "cell stencil"]
    band: tuple[int, int] = eqx.field(static=True)
    below: int = eqx.field(static=True)


def gauss_nodes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def all_cells(grid: Grid) -> range:
    """The cells of u that the integral covers."""
    # Small daughters add exp(1.25 u) to the speed of the front, but their reach sets the stiffness.
    reach = np.clip(3 * grid.points_per_octave, 10, 16)
    return range(-math.ceil(reach / grid.spacing), grid.size + math.ceil(_BEYOND / grid.spacing))


def nodes_in(
    grid: Grid, span: range, radial: int = _RADIAL_NODES, cut_cells: bool = True, cut_angles: bool = False
) -> Nodes:
    """The nodes in some cells of u.

    Args:
        radial: How many nodes each cell has, or each of its parts.
        cut_cells: Whether to cut each cell where r1 may be the freezing radius, at which the sharp Balitsky
            kernel jumps.
        cut_angles: Whether to cut the angle where r2 = r. All cells must then have r1 < r.
    """
    cells = np.array(span)[:, None]
    # The least angle leaves zero as a square root at u = -ln 2, so that cell is integrated over sqrt(t).
    power = np.where(cells == -grid.points_per_octave, 2, 1)
    edges = np.array([0, -grid.first % 1 or 0.5, 1] if cut_cells else [0, 1]) ** (1 / power)
    parts = np.repeat([edges[:, :-1], np.diff(edges)], radial, axis=-1)
    x, dx = gauss_nodes(radial)
    integrals = np.linalg.inv(np.vander(x, increasing=True)) / np.outer(np.arange(1, radial + 1), dx)
    x, dx, integrals = (np.tile(each, edges.shape[1] - 1) for each in (x, dx, integrals))
    root = parts[0] + parts[1] * x
    t, dt = root**power, power * root ** (power - 1) * parts[1] * dx
    u = ((cells + t) * grid.spacing)[..., None]

    ratio = np.exp(-u)
    angles = [np.arccos(np.minimum(1, ratio / 2)), *([np.arccos(0.5 / ratio)] if cut_angles else []), np.pi]
    s, ds = gauss_nodes(_ANGULAR_NODES)
    angle = np.concatenate([low + (high - low) * s for low, high in itertools.pairwise(angles)], axis=-1)
    d_angle = np.concatenate([(high - low) * ds for low, high in itertools.pairwise(angles)], axis=-1)
    gap = np.log1p(ratio * (ratio - 2 * np.cos(angle)))
    measure = 2 * COLOURS / np.pi**2 * grid.spacing * dt[..., None] * d_angle * np.exp(-2 * u - gap)
    return Nodes(cells, t, u, gap, measure, power, parts, integrals, grid.spacing)


@functools.lru_cache(maxsize=8)
def rule_for(grid: Grid, span: range) -> Rule:
    nodes, points = nodes_in(grid, span), grid.stencil
    before = points // 2 - 1
    position = (nodes.u + nodes.gap / 2) / grid.spacing
    cell = np.floor(position).astype(int)
    lowest = cell.min(axis=(1, 2), keepdims=True)
    second = np.zeros((*position.shape, points + (cell - lowest).max()))
    weights = nodes.measure[..., None] * lagrange_weights(position - cell + before, points)
    np.put_along_axis(second, (cell - lowest)[..., None] + np.arange(points), weights, axis=-1)
    a, b = nodes.cells - before + np.arange(points), lowest[:, 0] - before + np.arange(second.shape[-1])
    origin = np.maximum(a, 0) * (span.stop > 0)
    beta = np.ma.masked_array(b, ~second.any(axis=(1, 2)))[:, None, :] - origin[:, :, None]
    band = int(beta.min()), int(beta.max())
    return Rule(nodes, lagrange_weights(nodes.t + before, points), second, a, b, origin, band, int(-a.min()))


def offset_weights(
    rule: Rule, coupling: Float[Array, "cell radial angle"]
) -> tuple[Float[Array, "a band"], Float[Array, "cell wide"]]:
    """W, with rows from the least offset a upwards, and the terms of c at the offsets `rule.b`."""
    (low, high), (cells, points) = rule.band, rule.a.shape
    second = xp.einsum("cra,craw->crw", coupling, rule.second)
    both = xp.swapaxes(rule.first, 1, 2) @ second
    beta = xp.clip(rule.b[:, None, :] - rule.origin[:, :, None], low, high)
    width = high - low + 1
    places = (rule.a[..., None] + rule.below) * width + beta - low
    pairs = add_at(xp.zeros((cells + points - 1) * width), places.ravel(), both.ravel())
    return pairs.reshape(-1, width), second.sum(axis=1)
