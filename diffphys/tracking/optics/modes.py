"""The two transverse normal modes of a one-turn matrix (Edwards and Teng 1973; Sagan and Rubin 1999)."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float

from ...core.arrays import stop_gradient, xp
from .symplectic import conjugate, product

NEGLIGIBLE = 1e-12  # coupling, or a difference of half traces, that is no more than rounding
SMALLEST_SINE = 1e-7  # of the phase advance: below it, rounding decides the ellipse


class Modes(NamedTuple):
    """The normal modes of a one-turn matrix.

    Attributes:
        basis: The symplectic matrix that takes two circles to the two invariant ellipses. Its first two
            columns belong to the mode that is mostly horizontal.
    """

    basis: Float[Array, "4 4"]
    stable: Bool[Array, ""]


def _determinant(m: Float[Array, "... 2 2"]) -> Float[Array, "..."]:
    return m[..., 0, 0] * m[..., 1, 1] - m[..., 0, 1] * m[..., 1, 0]


def _ellipse(turn: Float[Array, "2 2"]) -> Float[Array, "2 2"]:
    """[[√β, 0], [−α/√β, 1/√β]] of one plane; NaN if it is unstable or on an integer or half-integer tune."""
    half_difference = (turn[0, 0] - turn[1, 1]) / 2
    sin = xp.sign(turn[0, 1]) * xp.sqrt(-turn[0, 1] * turn[1, 0] - half_difference**2)
    root = xp.sqrt(turn[0, 1] / xp.where(xp.abs(sin) < SMALLEST_SINE, xp.nan, sin))
    return xp.array([[root, 0], [-half_difference / (sin * root), 1 / root]])


def normal_modes(turn: Float[Array, "4 4"]) -> Modes:
    coupling = turn[:2, 2:] + conjugate(turn[2:, :2])
    difference = (xp.trace(turn[:2, :2]) - xp.trace(turn[2:, 2:])) / 2
    # With equal tunes and no coupling any basis will do: keep x and y.
    degenerate = (xp.abs(difference) < NEGLIGIBLE) & (xp.abs(coupling).max() < NEGLIGIBLE)
    difference = xp.where(degenerate, 1.0, difference)
    split = xp.where(difference < 0, -1, 1) * xp.sqrt(difference**2 + _determinant(coupling))
    gamma = xp.sqrt((1 + difference / split) / 2)
    mixing = -coupling / (2 * gamma * split)
    decouple = xp.block([[gamma * xp.eye(2), mixing], [-conjugate(mixing), gamma * xp.eye(2)]])
    planes = product(conjugate(decouple), product(turn, decouple))
    zero = xp.zeros((2, 2))
    basis = product(decouple, xp.block([[_ellipse(planes[:2, :2]), zero], [zero, _ellipse(planes[2:, 2:])]]))
    return Modes(basis, xp.isfinite(basis).all())


def _planes(basis: Float[Array, "points 4 4"]) -> Float[Array, "points mode 2 2"]:
    """The horizontal part of the first mode and the vertical part of the second."""
    return xp.stack([basis[:, :2, :2], basis[:, 2:, 2:]], axis=1)


def beta_and_alpha(
    basis: Float[Array, "points 4 4"],
) -> tuple[Float[Array, "points 2"], Float[Array, "points 2"]]:
    """The Edwards-Teng functions, which MAD-X and pyAT also give."""
    planes = _planes(basis)
    position, momentum, area = planes[..., 0, :], planes[..., 1, :], xp.abs(_determinant(planes))
    return (position**2).sum(-1) / area, -(position * momentum).sum(-1) / area


def coupling_matrix(basis: Float[Array, "points 4 4"]) -> Float[Array, "points 2 2"]:
    """R of MAD-X: the first mode has (y, py) = −R (x, px)."""
    own = basis[:, :2, :2]
    return -product(basis[:, 2:, :2], conjugate(own)) / _determinant(own)[:, None, None]


def basis_of(
    beta: Float[Array, "2"], alpha: Float[Array, "2"], coupling: Float[Array, "2 2"]
) -> Float[Array, "4 4"]:
    """The basis with these Edwards-Teng functions, at phase zero."""
    roots, zero = xp.sqrt(beta), xp.zeros((2, 2))
    first, second = (xp.array([[roots[u], 0], [-alpha[u] / roots[u], 1 / roots[u]]]) for u in (0, 1))
    decouple = xp.block([[xp.eye(2), conjugate(coupling)], [-coupling, xp.eye(2)]])
    return product(decouple, xp.block([[first, zero], [zero, second]])) / xp.sqrt(1 + _determinant(coupling))


def phase_change(basis: Float[Array, "4 4"], change: Float[Array, "4 4"]) -> Float[Array, "2"]:
    """Of the phases over 2π, to first order in a `change` of the basis."""
    position, moved = _planes(xp.stack([basis, change]))[..., 0, :]
    return _determinant(xp.stack([position, moved], axis=1)) / (2 * xp.pi * (position**2).sum(-1))


def phase_advance(
    basis: Float[Array, "steps+1 4 4"], roll: Float[Array, " steps+1"], points: Array
) -> Float[Array, "points 2"]:
    """The phase over 2π at `points`, with whole turns counted step by step.

    They are counted in the upright frame: inside a magnet tilted by 90°, a mode has no part in its own plane.
    """

    def angle(positions: Float[Array, "points mode 2"]) -> Float[Array, "points mode"]:
        return xp.arctan2(positions[..., 1], positions[..., 0]) / (2 * xp.pi)

    fixed, roll = stop_gradient((basis, roll[:, None]))
    cos, sin = xp.cos(roll), xp.sin(roll)
    upright = [cos * fixed[:, 0, :2] - sin * fixed[:, 2, :2], cos * fixed[:, 2, 2:] + sin * fixed[:, 0, 2:]]
    unwrapped = xp.unwrap(angle(xp.stack(upright, axis=1)), axis=0, period=1.0)[points]
    fraction = angle(_planes(basis[points])[..., 0, :])
    return fraction + xp.round(unwrapped - stop_gradient(fraction))
