"""Thin nonlinear kicks."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

from .state import Momentum, Real, State

Terms = tuple[tuple[int, bool], ...]
"""`(order, skew)` of each real coefficient of a field."""


def field(z: State, terms: Terms, coefficients: Sequence[Real]) -> tuple[Real, Real]:
    """The real and imaginary parts of Σ cₙ (x + iy)ⁿ."""
    powers = {1: (z.x, z.y), 2: (z.x * z.x - z.y * z.y, (z.x + z.x) * z.y)}
    for n in range(3, max(order for order, _ in terms) + 1):
        u, v = powers[n - 1]
        powers[n] = u * z.x - v * z.y, u * z.y + v * z.x

    def term(c: Real, order: int, skew: bool) -> tuple[Real, Real]:
        u, v = (c * powers[order][0], c * powers[order][1]) if order else (c, 0 * c)
        return (-v, u) if skew else (u, v)

    real, imaginary = zip(*(term(c, *kind) for c, kind in zip(coefficients, terms, strict=True)), strict=True)
    return functools.reduce(operator.add, real), functools.reduce(operator.add, imaginary)


@dataclasses.dataclass(frozen=True)
class MultipoleKick:
    """px − i py decreases by G = Σ cₙ (x + iy)ⁿ, where cₙ = (KNLₙ + i KSLₙ)/n!.

    Attributes:
        terms: The coefficients that the map takes.
        corrected: The map takes one more parameter, a length λ, and adds the potential −λ|G|²/(2P). This
            force-gradient term (Chin 1997) cancels the error that a few kicks make in second order of
            the strength of a thick magnet.
    """

    terms: Terms
    corrected: bool = False

    def __call__(self, z: State, m: Momentum, *parameters: Real) -> State:
        re, im = field(z, self.terms, parameters[: len(self.terms)])
        if not self.corrected:
            return z._replace(px=z.px - re, py=z.py + im)
        lever = parameters[-1] * m.inverse
        slopes = {
            (order - 1, skew): order * c * lever
            for c, (order, skew) in zip(parameters, self.terms, strict=False)
            if order
        }
        du, dv = field(z, tuple(slopes), list(slopes.values()))
        out = z._replace(px=z.px - re + (du * re + dv * im), py=z.py + im - (dv * re - du * im))
        return out.travel(lambda: -0.5 * lever * m.inverse * (re * re + im * im))


def cubic_edge(z: State, m: Momentum, strength: Real) -> State:
    """The octupole-like kick of a soft dipole edge."""
    return z._replace(py=z.py - strength * z.y * z.y * z.y)
