"""Multipole fields with their errors, and the steps by which they kick and radiate."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from ...core.arrays import xp
from ..maps import energy
from ..maps.energy import Radiation, Recoil
from ..maps.fringes import quadrupole_fringe
from ..maps.kicks import MultipoleKick
from ..maps.slicing import Slices, photon_sources
from ..maps.state import Real
from ..maps.steps import Stage, Step, curvature, reciprocal
from .group import Group

Field = Mapping[tuple[int, bool], Real]
"""Strengths by (order, skew)."""

PHASE_PER_PIECE = 1.5  # rad
FRINGES = {"entrance_fringe": "1", "exit_fringe": "1"}  # 1 switches on the nonlinear edge of a gradient


def coefficients(field: Field) -> list[Real]:
    """The strengths over n!, as `MultipoleKick` takes them."""
    return [k / float(math.factorial(order)) if order > 1 else k for (order, _), k in field.items()]


def scaled(group: Group, strength: Real) -> Real:
    """With the relative error of the field."""
    return strength * (1 + group["dk"]) if "dk" in group else strength


def listed(group: Group, normal: str, skew: str) -> Field:
    """The entries that the elements hold of two lists of integrated strengths."""
    names = (name for name in group.declared if name.startswith((normal, skew)))
    terms = sorted((int(name[len(normal) :]), name.startswith(skew)) for name in names)
    return {term: group[f"{skew if term[1] else normal}{term[0]}"] for term in terms}


def with_field_errors(group: Group, design: Field, is_thick: bool) -> Field:
    """The real field of a magnet. A thick one spreads its integrated errors over its length."""
    field = {term: scaled(group, k) for term, k in design.items()}
    for term, error in listed(group, "dknl", "dksl").items():
        error = curvature(error, group["l"]) if is_thick else error
        field[term] = field[term] + error if term in field else error
    return field


def thin_kick(integrated: Field) -> Stage:
    """The kick of a thin magnet."""
    return [Step(MultipoleKick(tuple(integrated)), *coefficients(integrated))] if integrated else []


def sliced_kicks(group: Group, strengths: Field, slices: Slices, share: float = 1.0) -> Stage:
    """One kick for each slice of a thick magnet with these strengths."""
    kick = MultipoleKick(tuple(strengths), corrected=slices.levers is not None)

    @functools.cache
    def one(weight: float, lever: float | None) -> Step:
        terms = coefficients({term: k * group.length(weight * share) for term, k in strengths.items()})
        return Step(kick, *terms, *([] if lever is None else [group.length(lever / share)]))

    return list(map(one, slices.weights, slices.levers or [None] * len(slices.weights)))


def gradient_fringes(group: Group, k1: Real) -> tuple[Stage, Stage]:
    """The steps at the entrance and at the exit of a gradient, where the elements ask for them."""

    def edge(name: str, sign: int) -> Stage:
        acts = name in group and group.scheme.model != "matrix"
        return [Step(quadrupole_fringe, sign * group[name] * k1)] if acts else []

    return edge("entrance_fringe", +1), edge("exit_fringe", -1)


def sliced_radiation(group: Group, field: Field, weights: list[float], h: Real | None = None) -> list[Stage]:
    """The radiation of each slice of a thick magnet, whose reference orbit has the curvature `h`."""
    if not group.scheme.radiation:
        return [[] for _ in weights]
    mean, magnet = Radiation(tuple(field)), (group.length(0.0) if h is None else h, *coefficients(field))

    def one(weight: float, share: float, shift: float | None) -> Stage:
        recoil: Any = () if h is None or shift is None else (Recoil.ARC, group.length(shift))
        return [group.emission(mean, (group.loss_rate(weight), *magnet), group.loss_rate(share), *recoil)]

    sources = photon_sources(weights) if group.scheme.excitation else [(weight, None) for weight in weights]
    return [one(weight, *source) for weight, source in zip(weights, sources, strict=True)]


def thin_radiation(
    group: Group, integrated: Field, length: Real, count: int = 1, angles: tuple[Real, Real] | None = None
) -> list[Stage]:
    """The radiation of a thin magnet that stands for `length`, in `count` equal parts.

    If it turns the reference orbit by `angles`, one part comes before that and one after. The photons of both
    leave in the middle, as in the radiation integrals.
    """
    if not group.scheme.radiation or not integrated:
        return [[]] * count
    inverse = reciprocal(length)
    rate, h = group["rate"] * inverse / count, angles[0] * inverse if angles else group.length(0.0)
    mean, parameters = Radiation(tuple(integrated)), (rate, h, *coefficients(integrated))
    recoils: Any = (
        [(Recoil.LENS, x * angles[0], -x * angles[1]) for x in (0.5, -0.5)] if angles else [()] * count
    )
    return [[group.emission(mean, parameters, rate * inverse, *recoil)] for recoil in recoils]


def face_radiation(group: Group, field: Real, face: Real) -> Stage:
    """The radiation that a turned pole face adds."""
    if not group.scheme.radiation:
        return []
    return [Step(energy.face_radiation, group["rate"] * field * field * xp.tan(face))]
