"""Thin nonlinear kicks."""

import dataclasses
import functools
import operator
from collections.abc import Iterable

from .state import Momentum, Real, State

Complex = tuple[Real, Real]


def _total(terms: Iterable[Complex]) -> Complex:
    real, imaginary = zip(*terms, strict=True)
    return functools.reduce(operator.add, real), functools.reduce(operator.add, imaginary)


@dataclasses.dataclass(frozen=True)
class MultipoleKick:
    """px − i py decreases by G = Σ cₙ (x + iy)ⁿ, where cₙ = (KNLₙ + i KSLₙ)/n!.

    Attributes:
        terms: `(order, skew)` of each real coefficient that the map takes.
        corrected: The map takes one more parameter, a length λ, and adds the potential −λ|G|²/(2P). This
            force-gradient term (Chin 1997) cancels the error that a few kicks make in second order of
            the strength of a thick magnet.
    """

    terms: tuple[tuple[int, bool], ...]
    corrected: bool = False

    def __call__(self, z: State, m: Momentum, *parameters: Real) -> State:
        powers = {1: (z.x, z.y), 2: (z.x * z.x - z.y * z.y, (z.x + z.x) * z.y)}
        for n in range(3, max(order for order, _ in self.terms) + 1):
            u, v = powers[n - 1]
            powers[n] = u * z.x - v * z.y, u * z.y + v * z.x

        def term(c: Real, order: int, skew: bool) -> Complex:
            u, v = (c * powers[order][0], c * powers[order][1]) if order else (c, 0 * c)
            return (-v, u) if skew else (u, v)

        terms = list(zip(parameters, self.terms, strict=False))
        re, im = _total(term(c, order, skew) for c, (order, skew) in terms)
        if not self.corrected:
            return z._replace(px=z.px - re, py=z.py + im)
        lever = parameters[-1] * m.inverse
        du, dv = _total(term(order * c * lever, order - 1, skew) for c, (order, skew) in terms)
        out = z._replace(px=z.px - re + (du * re + dv * im), py=z.py + im - (dv * re - du * im))
        return out.travel(lambda: -0.5 * lever * m.inverse * (re * re + im * im))


def cubic_edge(z: State, m: Momentum, strength: Real) -> State:
    """The octupole-like kick of a soft dipole edge."""
    return z._replace(py=z.py - strength * z.y * z.y * z.y)
