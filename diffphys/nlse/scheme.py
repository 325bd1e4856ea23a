"""The finite-difference scheme, point by point. The XLA path and the GPU kernel both schedule these formulas.

The equation is ψ_t = F = i(a∇²ψ + G), with G from `Terms.local`.

The two-step compact scheme (2SHOC; Caplan and Carretero-González 2013) forms the second-order Laplacian D,
and corrects it with differences of D. Multiplied out, that is the five-point rule of `second_difference` on
each axis. Beside a wall the rule needs one point beyond it, and `ghost` is the value that reproduces the D
which the boundary condition prescribes on the wall. Unlike the two steps, this form allows unequal spacings.
"""

from collections.abc import Callable, Sequence

from .discrete import Terms
from .pairs import Pair, Real

SCHEMES = ("2shoc", "central")

Line = Callable[[int], Pair]
"""ψ so many points further along an axis."""


def second_difference(psi: Line, scheme: str) -> tuple[Pair, float]:
    """h²∂²ψ as a sum and its factor. The sum has whole coefficients, which float32 does not round."""
    if scheme == "central":
        return psi(1) + psi(-1) - psi(0) * 2, 1.0
    return (psi(1) + psi(-1)) * 16 - (psi(2) + psi(-2)) - psi(0) * 30, 1 / 12


def first_difference(psi: Line, scheme: str) -> Pair:
    """h∂ψ."""
    if scheme == "central":
        return (psi(1) - psi(-1)) * 0.5
    return ((psi(1) - psi(-1)) * 8 - (psi(2) - psi(-2))) * (1 / 12)


def rate(lines: Sequence[Line], spacing: Sequence[float], terms: Terms, scheme: str) -> Pair:
    """F away from the walls, in the frame at rest."""
    total = terms.local(lines[0](0))
    for axis, (psi, h) in enumerate(zip(lines, spacing, strict=True)):
        difference, factor = second_difference(psi, scheme)
        total += difference * (terms.a_along(axis) * (factor / h**2))
    return total.times_i()


def ghost(
    wall: str,
    inward: Line,
    terms: Callable[[int], Terms],
    h: float,
    across: Callable[[Pair], Pair] | None = None,
) -> Pair:
    """ψ one point beyond a wall.

    Args:
        inward: ψ on the wall (0), and so many points inside it.
        terms: The terms at those points, with the `a` of this axis.
        across: The part of D that lies along the wall, if the grid has more than one axis. Each
            direction is weighted by its `a` over that of this axis.
    """
    edge, inner, a = inward(0), inward(1), terms(0).a
    if wall == "laplacian_zero":
        laplacian = edge * 0
    elif wall == "dirichlet":
        laplacian = terms(0).local(edge) * (-1 / a)
    else:
        inside = (edge + inward(2) - inner * 2) * h**-2
        inside += across(inner) if across else inner * 0
        turning = inner.dot(inside * a + terms(1).local(inner)) / inner.density()
        laplacian = (edge * turning - terms(0).local(edge)) * (1 / a)
    return edge * 2 - inner + (laplacian - across(edge) if across else laplacian) * h**2


def change_on_wall(wall: str, inward: Line, terms: Terms, inner_change: Pair, step: Real | float) -> Pair:
    """step·F on a wall, given step·F at its inward neighbour."""
    edge, inner = inward(0), inward(1)
    if wall == "dirichlet":
        return edge * 0
    if wall == "laplacian_zero":
        return terms.local(edge).times_i() * step
    return edge.times_i() * (inner.times_i().dot(inner_change) / inner.density())
