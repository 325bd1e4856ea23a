"""Quantum excitation: the size of the photons, and a label for each step that draws them (Sands 1970)."""

import dataclasses
import math

from ...core import InputError
from ..elements.group import Group
from ..lattice.beam import HBAR_C, Beam
from ..maps.energy import NoisyRadiation
from ..maps.own import OwnMap
from ..maps.state import Real
from ..maps.steps import Stage, Step


def photon_scale(beam: Beam) -> Real:
    """⟨u²⟩/⟨u⟩ of the photons over the beam's energy, at a curvature of 1/m."""
    assert beam.gamma is not None
    return 55 / (16 * math.sqrt(3)) * HBAR_C / beam.mass * beam.gamma**2


def excited(group: Group, elements: int) -> list[Stage]:
    """The group's stages, in which no two steps share their draws. The ring has so many `elements`."""
    stages = group.stages()
    maps = [step.map for stage in stages for step in stage]
    has_own_loss = group.radiates and any(isinstance(x, OwnMap) and x.traits.changes_delta for x in maps)
    if has_own_loss and not any(isinstance(x, NoisyRadiation) for x in maps):
        raise InputError(
            f"{group.kind.__name__} radiates by a map of its own, whose photons are unknown. For quantum "
            "excitation, take those steps from group.radiation."
        )

    def labelled(step: Step, label: Real, place: int) -> Step:
        if not isinstance(step.map, NoisyRadiation):
            return step
        return Step(dataclasses.replace(step.map, place=place), label, *step.parameters)

    labels = [group.column("index") + number * elements for number in range(len(stages))]
    return [
        [labelled(step, label, place) for place, step in enumerate(stage)]
        for stage, label in zip(stages, labels, strict=True)
    ]
