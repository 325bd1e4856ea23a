"""Quantum excitation: each step of an element that radiates gets the noise of its photons (Sands 1970)."""

import math

import numpy as np

from ...core.arrays import xp
from ..elements.group import Group
from ..lattice.beam import HBAR_C, Beam
from ..maps.energy import NoisyRadiation, Radiation
from ..maps.slicing import BEND_RULE
from ..maps.state import Real
from ..maps.steps import Stage, Step

# A slice of the bends' rule has negative weights, which no variance can have. So the photons of its nodes
# leave at the nearest points of Gauss's rule, with Gauss's weights.
_NODES = BEND_RULE.end + np.append(0, np.cumsum(BEND_RULE.inner))
_ROOTS, _WEIGHTS = (x[_NODES.argsort().argsort()] for x in np.polynomial.legendre.leggauss(len(_NODES)))
SHIFTS, SHARES = (_ROOTS + 1) / 2 - _NODES, _WEIGHTS / 2


def photon_scale(beam: Beam) -> Real:
    """⟨u²⟩/⟨u⟩ of the photons over the beam's energy, at a curvature of 1/m."""
    assert beam.gamma is not None
    return 55 / (16 * math.sqrt(3)) * HBAR_C / beam.mass * beam.gamma**2


def excited(group: Group, stages: list[Stage], elements: int) -> list[Stage]:
    """The group's stages, with `NoisyRadiation` for `Radiation`. The ring has so many `elements`."""
    rates = [step.parameters[0] for stage in stages for step in stage if isinstance(step.map, Radiation)]
    sources = iter(_sources(group, rates))

    def noisy(step: Step, label: Real, place: int) -> Step:
        if not isinstance(step.map, Radiation):
            return step
        rate, shift = next(sources)
        variance = xp.abs(rate) * group.column("photon_scale")
        width = xp.sqrt(xp.where(variance == 0, 1.0, variance)) * (variance != 0)
        map = NoisyRadiation(step.map, place, group.kind.is_bend)
        return Step(map, label, width, *[shift] * map.is_shifted, *step.parameters)

    labels = [group.column("index") + number * elements for number in range(len(stages))]
    return [
        [noisy(step, label, place) for place, step in enumerate(stage)]
        for stage, label in zip(stages, labels, strict=True)
    ]


def _sources(group: Group, rates: list[Real]) -> list[tuple[Real, Real]]:
    """For each step that radiates: the rate that sets its noise, and how far downstream its photons leave."""
    here, size = group.length(0.0), len(SHARES)
    if group.kind.is_thin or group.kind.is_kicker:  # fields are integrated, and rates are per length
        return [(len(rates) * rate * rate / group.column("rate"), here) for rate in rates]
    if not rates or len(rates) % size:
        return [(rate, here) for rate in rates]
    has_negative, length = rates[0] * rates[1] < 0, group.length(size / len(rates))
    return [
        (
            xp.where(has_negative, share * sum(rates[first : first + size]), rate),
            has_negative * shift * length,
        )
        for first in range(0, len(rates), size)
        for rate, share, shift in zip(rates[first:], SHARES, SHIFTS, strict=False)
    ]
