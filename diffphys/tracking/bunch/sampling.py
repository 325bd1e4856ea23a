"""The optics inside the elements, at the nodes of a rule for averages round the ring.

From its entrance, the optics are carried through a magnet by its linear map. What that misses at the exit,
as in a wiggler or off the axis of a sextupole, is spread over the element by a cubic.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from ...core import Status, first_failure, is_traced, nan_where, require_count
from ...core.arrays import NumPyBudget, add_at, jit, scan, stop_gradient, xp
from ..elements import Quadrupole, Solenoid
from ..elements.group import ray_momentum
from ..engine.lowering import lower
from ..lattice.beam import Beam
from ..lattice.layout import Layout
from ..lattice.ring import Ring
from ..maps import linear
from ..maps.state import Real, State
from ..maps.steps import Scheme, curvature, reciprocal
from ..optics.analysis import numpy_or_compiled
from ..optics.chain import build_chain, linearise
from ..optics.orbit import closed_orbit, periodic_basis
from ..optics.radiation import Integrals, as_matrix, radiation_integrals
from ..optics.symplectic import accumulate, conjugate, periodic_response, product, transform
from ..tracker import Result, Tracker
from .parameters import Bunch, Sizes

BUDGET = NumPyBudget(seconds=10.0)
TOLERANCE = 1e-2  # on the error of Gauss's three points, which is far above that of the seven that are used
SLICES, MAX_SLICES = (1, 4, 16), 256

# Kronrod's seven points on (−1, 1), and Gauss's three among them.
_HALF = np.array(
    [
        [0.9604912687080203, 0.7745966692414834, 0.4342437493468026, 0.0],
        [0.1046562260264673, 0.2684880898683334, 0.4013974147759622, 0.4509165386584741],
        [0.0, 5 / 9, 0.0, 8 / 9],
    ]
)
NODES, KRONROD, GAUSS = np.hstack([_HALF[:, :3] * [[-1], [1], [1]], _HALF[:, ::-1]])


class Samples(NamedTuple):
    """Nodes in each interval, which is a thick element or the hidden drift before an element.

    Attributes:
        weights: Their shares of the circumference, in Kronrod's rule and in Gauss's.
        doubt: How far the `basis` is from symplectic, which is the error of the cubic.
        owners: The element of each interval.
        positions: Those of the ring's rows.
    """

    s: Float[Array, "intervals nodes"]
    weights: Float[Array, "2 intervals nodes"]
    basis: Float[Array, "intervals nodes 4 4"]
    dispersion: Float[Array, "intervals nodes 4"]
    doubt: Float[Array, "intervals nodes"]
    owners: Int[Array, " intervals"]
    positions: Float[Array, " points"]
    integrals: Integrals
    beam: Beam
    status: Int[Array, ""]

    def shares(self, local: Float[Array, "intervals nodes n"]) -> tuple[Float[Array, "elements n"], Real]:
        """Each element's part in the average of local rates, and the error relative to their size."""
        fine, coarse = (self.weights[..., None] * local).sum(2)
        doubt = xp.abs((self.weights[0] * self.doubt)[..., None] * local).sum((0, 1))
        size = xp.abs(fine).sum(0)
        error = (xp.abs(fine - coarse).sum(0) + doubt) / xp.where(size == 0, 1.0, size)
        parts = add_at(xp.zeros((len(self.positions) - 1, local.shape[-1])), self.owners, fine)
        return parts, stop_gradient(error.max())

    def momentum_forms(self, sizes: Sizes) -> Float[Array, "intervals nodes mode 3 3"]:
        """Each mode's invariant over its emittance, as a quadratic form of (px, δ, py) at one position."""
        inverse = conjugate(self.basis)
        amplitudes = xp.stack(
            [inverse[..., 1], -transform(inverse, self.dispersion), inverse[..., 3]], axis=-1
        )
        squares = amplitudes[..., None] * amplitudes[..., None, :]
        forms = [(squares[..., 2 * u, :, :] + squares[..., 2 * u + 1, :, :]) / sizes[u] for u in (0, 1)]
        longitudinal = xp.broadcast_to(np.diag([0, 1, 0]) / sizes.energy_spread**2, forms[0].shape)
        return xp.stack([*forms, longitudinal], axis=-3)

    def cross_section(self, sizes: Sizes) -> Float[Array, "intervals nodes 2 2"]:
        """The covariance of x and y."""
        rays = xp.concatenate([self.basis, self.dispersion[..., None]], axis=-1)[..., ::2, :]
        variances = xp.stack([sizes[0], sizes[0], sizes[1], sizes[1], sizes.energy_spread**2])
        return (rays[..., :, None, :] * variances * rays[..., None, :, :]).sum(-1)

    def status_of(self, earlier: Int[Array, ""], bunch: Bunch, error: Real) -> Int[Array, ""]:
        """The first failure of the optics, of an `earlier` solve, of the bunch or of the average."""
        own = first_failure({Status.INVALID_INPUT: ~bunch.is_valid, Status.UNRESOLVED: ~(error <= TOLERANCE)})
        return xp.where(self.status != 0, self.status, xp.where(earlier != 0, earlier, own))


def with_samples(
    compute: Callable[[Samples], Result], ring: Ring, tracker: Tracker, slices: int | None
) -> Result:
    """The result for the ring's samples. Concrete rings are sliced more finely until it is resolved."""
    result: Any = None
    for count in SLICES if slices is None else [require_count("slices", slices, 1, MAX_SLICES)]:
        samples = numpy_or_compiled(BUDGET, _sample, ring, scheme=tracker.scheme, slices=count)
        result = compute(samples)
        if is_traced(result) or int(result.status) != Status.UNRESOLVED or int(samples.status):
            break
    return result


def _rule(rays: Float[Array, "n 4 5"], length: Real, slices: int) -> tuple[Real, Real]:
    """Fractions of each length, and both sets of weights. They crowd at a waist, as s − s₀ = β* sinh u."""
    rays, length = stop_gradient((rays[..., :4], xp.where(length == 0, 1.0, length)[:, None]))
    q, p = rays[:, 0::2], rays[:, 1::2]
    gamma = (p * p).sum(-1)
    waist = -(q * p).sum(-1) / gamma
    width = xp.sqrt(xp.maximum((q * q).sum(-1) / gamma - waist**2, 1e-12))
    nearest = xp.hypot(xp.clip(waist, 0, length) - waist, width).argmin(1)[:, None]
    waist, width = (xp.take_along_axis(x, nearest, 1) for x in (waist, width))
    first, last = xp.arcsinh(-waist / width), xp.arcsinh((length - waist) / width)
    u = first + (last - first) * ((np.arange(slices)[:, None] + (NODES + 1) / 2) / slices).ravel()
    weights: Any = np.tile([KRONROD, GAUSS], slices)[:, None] / (2 * slices)
    return (waist + width * xp.sinh(u)) / length, weights * (last - first) * width * xp.cosh(u) / length


def _through_magnets(
    layout: Layout, read: Callable[[str], Real], entrance: Real, fractions: Real
) -> Float[Array, "intervals nodes 4 5"]:
    """The rays at these fractions of the length. The last is 1, and lies beyond the pole face."""
    m, cos, sin = ray_momentum(), xp.cos(read("tilt")), xp.sin(read("tilt"))
    h, k1, k1s, ks = curvature(read("angle"), read("l")), read("k1"), read("k1s"), read("ks")
    is_focusing = layout.where(lambda kind: kind.is_bend or issubclass(kind, Quadrupole | Solenoid))
    pieces, declared = (
        int(layout.pieces.max(where=is_focusing, initial=1)),
        set().union(*set(layout.declared)),
    )
    length = read("l") * fractions[..., None] / pieces

    def face(rays: State, angle: Real) -> State:
        return linear.edge(rays, m, h * xp.tan(angle), h * xp.tan(angle))

    def piece(rays: State, _: None) -> tuple[State, None]:
        rays = linear.bend(rays, m, length * ((k1s == 0) & (ks == 0)), h, h, k1)
        if "k1s" in declared:
            rays = linear.skew_quadrupole(rays, m, length * (k1s != 0), k1, k1s)
        return linear.solenoid(rays, m, length * (ks != 0), ks / 2) if "ks" in declared else rays, None

    rays = State(*xp.broadcast_to(entrance.swapaxes(0, 1)[:, :, None], (4, *fractions.shape, 5)))
    rays, _ = scan(piece, face(linear.rotation(rays, m, cos, sin), read("e1")), length=pieces)
    is_last = np.arange(fractions.shape[1])[:, None] == fractions.shape[1] - 1
    return as_matrix(linear.rotation(face(rays, read("e2") * is_last), m, cos, -sin))


@functools.partial(jit, static_argnames=("scheme", "slices"))
def _sample(ring: Ring, scheme: Scheme, slices: int) -> Samples:
    layout, delta, lowered = ring.layout, xp.zeros(()), lower(ring, scheme)
    chain, status = build_chain(lowered, scheme, layout.has_gap, delta)
    closed = closed_orbit(chain, delta)
    about = linearise(chain, closed.orbit[:-1], delta)
    transfer = accumulate(about.matrices)
    basis, status = periodic_basis(closed, transfer, delta, status)
    dispersion, columns = periodic_response(transfer, about.dispersion), lowered.attributes
    rays = xp.concatenate([basis, dispersion[..., None]], axis=-1)

    thick, gaps = np.flatnonzero(layout.where(lambda kind: not kind.is_thin)), np.flatnonzero(layout.has_gap)
    after_gap = xp.append(chain.entrances, len(chain.order))[gaps]
    entrance = rays[xp.concatenate([chain.entrances[thick], after_gap - 1])]
    exit = rays[xp.concatenate([chain.exits[thick], after_gap])]

    def read(name: str) -> Real:
        in_gaps = columns["gap"][gaps] if name == "l" else xp.zeros(len(gaps))
        return xp.concatenate([columns[name][thick], in_gaps])[:, None, None]

    length = read("l")[:, 0]
    fractions, weights = _rule(entrance, length[:, 0], slices)
    inside = _through_magnets(
        layout, read, entrance, xp.pad(fractions, ((0, 0), (0, 1)), constant_values=1.0)
    )
    missed, t = (exit - inside[:, -1])[:, None], fractions[..., None, None]
    q, p, scale = missed[:, :, 0::2], missed[:, :, 1::2], length[..., None, None]
    position = t * t * (q * (3 - 2 * t) + p * scale * (t - 1))
    slope = t * (6 * q * (1 - t) * reciprocal(scale) + p * (3 * t - 2))
    inside = inside[:, :-1] + xp.stack([position, slope], axis=3).reshape(*fractions.shape, 4, 5)
    areas = product(conjugate(inside[..., :4]), inside[..., :4])

    ends = xp.cumsum(xp.stack([columns["gap"], xp.append(columns["l"], 0.0)], axis=1).ravel())
    end = xp.concatenate([ends[2 * thick + 1], ends[2 * gaps]])[:, None]
    samples = Samples(
        s=end - length * (1 - fractions),
        weights=weights * length / ends[-1],
        basis=inside[..., :4],
        dispersion=inside[..., 4],
        doubt=stop_gradient(xp.abs(areas - np.eye(4)).max((-2, -1))),
        owners=xp.asarray(np.minimum(np.concatenate([thick, gaps]), len(layout) - 1)),
        positions=ring.positions,
        integrals=radiation_integrals(layout, columns, basis[chain.entrances], dispersion[chain.entrances]),
        beam=ring.beam,
        status=status,
    )
    return nan_where(status != 0, samples)


def plot_shares(ax: Any, s: Any, shares: Any, labels: list[str]) -> None:
    """Draw the local rates, as their mean from one row to the next."""
    s, lengths = np.asarray(s), np.diff(np.asarray(s))
    edges, has_length = np.append(s[0], s[1:][lengths > 0]), lengths > 0
    for share, label in zip(np.asarray(shares).T, labels, strict=True):
        ax.stairs(share[has_length] * s[-1] / lengths[has_length], edges, baseline=None, label=label)
    ax.set(xlabel="s [m]", xlim=(s[0], s[-1]))
    ax.legend()
