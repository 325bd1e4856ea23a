"""The equations of a spherical star, integrated from the centre to the surface in a fixed number of steps.

The independent variable is σ = ln[(Hc − H)/H]. It turns the singular point at the centre, and any power of
the depth at the surface, into exponentials, so that the steps keep their order.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core.devices.backends import on_gpu
from ..eos.barotrope import Barotrope, FluidState
from ..eos.base import AbstractEOS

CENTRE, SURFACE = -12.0, 25.0  # the range of σ; what lies beyond changes a star by 1e-10
_CROWDING = 3.0  # steps are shortest within this distance of the middle
_WHOLE, _SHORT = (CENTRE, 2.0, SURFACE), (-9.0, 0.0, 12.0)  # the first, middle and last σ; for 1e-10 and 1e-5

# The seven-stage Runge-Kutta rule of order six of Butcher (1964). The last row gives the step.
_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 3, 0, 0, 0, 0, 0, 0],
        [0, 2 / 3, 0, 0, 0, 0, 0],
        [1 / 12, 1 / 3, -1 / 12, 0, 0, 0, 0],
        [-1 / 16, 9 / 8, -3 / 16, -3 / 8, 0, 0, 0],
        [0, 9 / 8, -3 / 8, -3 / 4, 1 / 2, 0, 0],
        [9 / 44, -9 / 11, 63 / 44, 18 / 11, 0, -16 / 11, 0],
        [11 / 120, 0, 27 / 40, 27 / 40, -4 / 15, -4 / 15, 11 / 120],
    ]
)
_NODES = np.array([0, 1 / 3, 2 / 3, 1 / 3, 1 / 2, 1 / 2, 1])
_DISTINCT_NODES, _NODE_OF_STAGE = np.unique(_NODES, return_inverse=True)
_LATER_WEIGHTS = np.array([_TABLEAU[np.minimum(np.arange(7) + i + 1, 7), i] for i in range(7)])


class Shell(NamedTuple):
    """The unknowns at the areal radius r. All stay finite at the centre.

    Attributes:
        spread: r²/(Hc − H).
        mass: m/r³, and likewise `baryon_mass` and `tolman_mass`, the integral of (e + 3P)·exp(−H).
        stretch: 2 ln(φc/φ).
        dragging: r ϖ′/ϖ, with ϖ the rate of a slow rotation relative to the local frame (Hartle 1967).
        tide: r H₂′/H₂ of the quadrupole (Hinderer 2008), less its value for the growing solution in vacuum,
            so that a small Love number does not cancel, and less e/(m/4πr³ + P), so that it is continuous at
            a jump in density and its equation needs no speed of sound.
    """

    spread: Array
    mass: Array
    tide: Array
    tolman_mass: Array
    baryon_mass: Array
    stretch: Array
    dragging: Array


def mesh(steps: int, span: tuple[float, float, float] = _WHOLE) -> Float[np.ndarray, " nodes"]:
    first, middle, last = span
    ends = np.arcsinh((np.array([first, last]) - middle) / _CROWDING)
    inner = middle + _CROWDING * np.sinh(np.linspace(ends[0], ends[1], steps + 1)[1:-1])
    return np.array([first, *inner, last])


def split(central: Array, sigma: float | np.ndarray) -> tuple[Array, Array]:
    """H and Hc − H at σ."""
    return central / (1 + np.exp(sigma)), central / (1 + np.exp(-sigma))


def _integrate(eos: AbstractEOS, central: Array, steps: int, unroll: bool) -> Shell:
    matter = eos.barotrope()
    start = tuple(_near_centre(matter.state(central), central))
    return Shell(*_march(matter, central, mesh(steps), start, unroll))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def integrate(eos: AbstractEOS, central: Array, steps: int, unroll: bool) -> Shell:
    """The unknowns on `mesh(steps)`, for the central log-enthalpy `central`."""
    return _integrate(eos, central, steps, unroll)


@integrate.defjvp
def _integrate_jvp(steps: int, _: bool, primals: tuple, tangents: tuple) -> tuple[Shell, Shell]:
    # On a CPU the derivative of the unrolled step takes five times as long to compile.
    return jax.jvp(functools.partial(_integrate, steps=steps, unroll=on_gpu()), primals, tangents)


def mass_and_radius(matter: Barotrope, central: Array, steps: int) -> tuple[Array, Array]:
    """These need only the first two unknowns."""
    start = _near_centre(matter.state(central), central)[:2]
    spread, mass = _march(matter, central, mesh(steps), start, on_gpu())[:, -1]
    radius = jnp.sqrt(spread * split(central, SURFACE)[1])
    return mass * radius**3, radius


def sketch(matter: Barotrope, central: Array, steps: int) -> tuple[Array, Array, Array, Array]:
    """M, R, k₂ and the relative error of Tolman's mass, in as few steps as a likelihood can afford."""
    sigma, _ = _with_knots(matter, central, mesh(steps, _SHORT))
    left, widths, pieces = _steps(matter, central, sigma)
    places = left + widths * _DISTINCT_NODES[:, None]
    known = jnp.stack(_known(matter, central, places, jnp.broadcast_to(pieces, places.shape)), axis=1)
    start = jnp.stack(_near_centre(matter.state(central), central)[:4])
    spread, mass, tide, tolman = _through_known(start, widths, known)
    r_sq = jnp.abs(spread) * split(central, _SHORT[-1])[1]
    compactness = mass * r_sq
    balance = (jnp.sqrt(1 - 2 * compactness) * tolman - 4 * np.pi * matter.surface_pressure) / mass
    error = lax.stop_gradient(jnp.abs(balance - 1))
    return compactness * jnp.sqrt(r_sq), jnp.sqrt(r_sq), love_number(compactness, tide), error


def _nodes(start: Array, widths: Array, known: Array) -> Float[Array, "4 nodes"]:
    """The first four unknowns, with the matter of all steps given."""

    def step(y: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        width, here = inputs
        if on_gpu():
            y = jnp.stack(_step(tuple(y), width, [tuple(row) for row in here]))
        else:
            y = _looped_step(y, width, here[_NODE_OF_STAGE])
        return y, y

    return jnp.concatenate([start[None], lax.scan(step, start, (widths, jnp.moveaxis(known, -1, 0)))[1]]).T


@jax.custom_jvp
def _through_known(start: Array, widths: Array, known: Array) -> Float[Array, " 4"]:
    """The last of `_nodes`. Tolman's mass gets no derivative."""
    return _nodes(start, widths, known)[:, -1]


@_through_known.defjvp
def _through_known_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """All steps are linearised at once, so that the derivative adds no long loop."""
    nodes, (_, widths, known) = _nodes(*primals), primals

    def steps(y: Array, widths: Array, known: Array) -> Array:
        return _looped_step(y, widths, known[_NODE_OF_STAGE])

    before = nodes[:3, :-1]
    matrices = jax.jacfwd(lambda shift: steps(before + shift[:, None], widths, known))(jnp.zeros(3))
    forcing = jax.jvp(functools.partial(steps, before), (widths, known), tangents[1:])[1]
    changes = jnp.column_stack([tangents[0][:3], forcing])
    return nodes[:, -1], jnp.pad((_to_the_end(jnp.moveaxis(matrices, 1, 2)) * changes).sum((1, 2)), (0, 1))


def _to_the_end(matrices: Float[Array, "3 3 steps"]) -> Float[Array, "3 3 nodes"]:
    """For each node the product of all later steps' matrices, by recursive doubling."""
    count = matrices.shape[-1] + 1
    identities = jnp.broadcast_to(np.eye(3)[..., None], (3, 3, count))

    def doubled(level: Array, products: Array) -> Array:
        later = lax.dynamic_slice_in_dim(jnp.dstack([products, identities]), 1 << level, count, axis=2)
        return sum(later[:, j, None] * products[j] for j in range(3))  # pyright: ignore[reportReturnType]

    return lax.fori_loop(0, (count - 1).bit_length(), doubled, jnp.dstack([matrices, identities[..., :1]]))


def _with_knots(matter: Barotrope, central: Array, base: np.ndarray) -> tuple[Array, Array]:
    """The mesh with a node on every kink of the matter, and where its own nodes went.

    Knots that the star does not reach become steps of no length, so that the count is the same for all stars.
    """
    if not matter.knots.size:
        return jnp.asarray(base), jnp.arange(base.size)
    reached = (matter.knots > 0) & (matter.knots < central)
    knots = jnp.where(reached, matter.knots, central / 2)
    extra = jnp.where(reached, jnp.clip(jnp.log((central - knots) / knots), base[0], base[-1]), base[0])
    sigma = jnp.sort(jnp.concatenate([base, extra]))
    return sigma, jnp.searchsorted(sigma, base)


def _near_centre(centre: FluidState, central: Array) -> Shell:
    rho, e, p = (4 * np.pi * x for x in centre)
    spread = 2 / (e / 3 + p)
    r_sq = spread * split(central, CENTRE)[1]
    tolman = (e / 3 + p) * jnp.exp(-central)
    return Shell(spread, e / 3, -e / (e / 3 + p), tolman, rho / 3, e * r_sq / 6, 0.8 * (e + p) * r_sq)


def _steps(matter: Barotrope, central: Array, sigma: Array) -> tuple[Array, Array, Array]:
    """The start, the width and the piece of the matter for each."""
    return sigma[:-1], jnp.diff(sigma), matter.piece(central / (1 + jnp.exp((sigma[1:] + sigma[:-1]) / 2)))


def _known(matter: Barotrope, central: Array, sigma: Array, piece: Array) -> tuple[Array, ...]:
    """The arguments of `_slope` that do not depend on the unknowns."""
    growth = jnp.exp(sigma)
    height = 1 / (1 + growth)  # H/Hc
    return *matter.state_in(central * height, piece), height, central * growth * height


def _step(y: tuple[Array, ...], width: Array, known: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    """One step in scalars, which fuse into few kernels, and vectorise over a batch."""
    slopes = []

    def advanced(weights: np.ndarray) -> tuple[Array, ...]:
        terms = [(weight, slope) for weight, slope in zip(weights, slopes, strict=False) if weight]
        return tuple(x + width * sum(weight * slope[i] for weight, slope in terms) for i, x in enumerate(y))

    for node, weights in zip(_NODE_OF_STAGE, _TABLEAU[:-1], strict=True):
        slopes.append(_slope(advanced(weights), *known[node]))
    return advanced(_TABLEAU[-1])


def _looped_step(y: Array, width: Array, known: Array) -> Array:
    """A step as a loop over its stages, which is quick to compile. A last axis may hold many steps."""

    def stage(trials: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
        # The first row is this stage's argument. Each slope is added to all later ones, which move up.
        weights, here = inputs
        later = jnp.concatenate([trials[1:], trials[-1:]])
        return later + width * weights * jnp.stack(_slope(tuple(trials[0]), *here)), None

    weights = jnp.asarray(_LATER_WEIGHTS.reshape(*_LATER_WEIGHTS.shape, *[1] * y.ndim))
    # Each intermediate that reverse mode stores costs a GPU a kernel.
    body = jax.checkpoint(stage, prevent_cse=False) if on_gpu() else stage  # pyright: ignore[reportPrivateImportUsage]
    return lax.scan(body, jnp.broadcast_to(y, (_NODES.size, *y.shape)), (weights, known))[0][0]


def _march(
    matter: Barotrope, central: Array, base: np.ndarray, start: tuple[Array, ...], unroll: bool
) -> Float[Array, "unknowns nodes"]:
    known = functools.partial(_known, matter, central)

    def looped(y: Array, where: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        left, width, piece = where
        y = _looped_step(y, width, jnp.stack(known(left + width * _NODES, piece), axis=-1))
        return y, y

    def unrolled(y: tuple[Array, ...], where: tuple[Array, Array, Array]) -> tuple[tuple[Array, ...], Array]:
        left, width, piece = where
        y = _step(y, width, [known(left + width * node, piece) for node in _DISTINCT_NODES])
        return y, jnp.stack(y)

    first = jnp.stack(start)
    step, y = cast(tuple[Callable, Any], (unrolled, start) if unroll else (looped, first))
    if matter.padding is not None:
        return jnp.concatenate([first[None], _walk(matter, central, base, step, y)]).T
    sigma, nodes = _with_knots(matter, central, base)
    return jnp.concatenate([first[None], lax.scan(step, y, _steps(matter, central, sigma))[1]])[nodes].T


def _walk(matter: Barotrope, central: Array, base: np.ndarray, step: Callable, y: Any) -> Array:
    """The same steps through a padded table, whose count is its true length. It has no reverse mode."""
    ends = jnp.asarray(np.append(base[1:], base[-1]))

    def advance(_: int, state: tuple) -> tuple:
        y, left, node, piece, found = state
        knot = matter.joints.at[jnp.maximum(piece - 1, 0)].get(mode="promise_in_bounds")
        place = jnp.maximum(jnp.log((central - knot) / jnp.where(knot > 0, knot, central / 2)), base[0])
        on_knot = (knot > 0) & (place < ends[node])
        right = jnp.where(on_knot, place, ends[node])
        y, row = step(y, (left, right - left, piece))
        found = lax.dynamic_update_index_in_dim(found, row, node, 0)
        return y, right, jnp.minimum(node + ~on_knot, ends.size - 1), piece - on_knot, found

    state = y, jnp.asarray(base[0]), jnp.int32(0), matter.piece(central), jnp.zeros((ends.size, len(y)))
    count = base.size - 1 + matter.joints.size - jnp.asarray(matter.padding)
    return lax.fori_loop(0, count, advance, state)[-1][:-1]


def _slope(
    y: tuple[Array, ...], density: Array, energy: Array, pressure: Array, height: Array, depth: Array
) -> list[Array]:
    """dy/dσ, where `depth` is Hc − H. Each unknown's rate in ln r is multiplied by d ln r/dσ."""
    rho, e, p = 4 * np.pi * density, 4 * np.pi * energy, 4 * np.pi * pressure
    spread, mass = y[0], y[1]
    r_sq, pull = spread * depth, mass + p
    f = 1 - 2 * mass * r_sq
    log_r_rate = f * height / (spread * pull)
    rates = [spread * (2 * log_r_rate - height), log_r_rate * (e - 3 * mass)]
    root = jnp.sqrt(f)
    if len(y) > 2:
        gravity, g = r_sq * pull / f, e / pull
        excess, growing = y[2] + g, 1 + 1 / f
        forcing = (growing + excess) * (e - p) - 5 * e - 9 * p + (4 * p * r_sq * (mass + pull) - 2 * e) / f
        restoring = r_sq * forcing / f - excess * (excess + 2 * growing + 1 / f)
        rates.append(log_r_rate * (restoring - g * (3 - (e + 3 * p - (e + p) * gravity) / pull)))
    if len(y) > 3:
        rates.append(log_r_rate * ((e + 3 * p) * rho / ((e + p) * root) - 3 * y[3]))
    if len(y) > 4:
        w = (shell := Shell(*y)).dragging
        rates += [
            log_r_rate * (rho / root - 3 * shell.baryon_mass),
            log_r_rate * 2 * mass * r_sq / (root * (1 + root)),
            log_r_rate * (r_sq * (e + p) * (4 + w) / f - w * (3 + w)),
        ]
    return rates


def love_number(compactness: Array, tide: Array) -> Array:
    """k₂, from the exterior solutions in a form that does not cancel at low compactness.

    The decaying one holds ₂F₁(5/2, 3; 7/2; z) = 5∫s⁴(1 − zs²)⁻³ds, which Gauss's rule gives to rounding.
    """
    nodes, weights = np.polynomial.legendre.leggauss(24)
    s, rest = (nodes + 1) / 2, 1 - compactness
    z = (compactness / rest) ** 2
    kernel = 1 / (1 - z * s**2)
    series, slope = (2.5 * weights * s**4 * kernel**3).sum(), (7.5 * weights * s**6 * kernel**4).sum()
    return -(rest**6) * tide / (2 * (series * (5 + rest * tide) + 2 * z * slope))
