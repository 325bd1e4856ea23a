"""What the longitudinal maps need to know of the whole ring: the beam, the frequencies and the RF's clock.

Time is measured against a clock that goes round in a whole number of RF periods, so that the closed orbit is
a fixed point even if the frequency is not a multiple of the design revolution frequency.
"""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from ...core import InputError, is_traced
from ...core.arguments import is_staging
from ...core.arrays import add_at, run_in_numpy, set_at, xp
from ..elements import Element
from ..lattice.beam import ELECTRON_MASS, SPEED_OF_LIGHT, Beam
from ..lattice.ring import Ring
from ..maps.state import Real
from ..maps.steps import Scheme
from .excitation import photon_scale

ELECTRON_RADIUS = 2.8179403262e-15  # m
PHASE_SLIP = 1e-6  # in RF periods a turn, between two cavities: below it their frequencies are commensurate


class Clock(NamedTuple):
    """The frequency of each element and the lowest powered one, in Hz, and its periods in a turn."""

    frequencies: Float[Array, " n"]
    fundamental: Float[Array, ""]
    harmonic: Float[Array, ""]
    design_revolution: Float[Array, ""]

    @classmethod
    def of(cls, ring: Ring) -> "Clock":
        columns, beta = ring.attributes(), ring.beam.beta
        assert beta is not None
        revolution = beta * SPEED_OF_LIGHT / ring.length
        frequencies = xp.where(columns["harmon"] > 0, columns["harmon"] * revolution, 1e6 * columns["freq"])
        powered = columns["volt"] != 0
        lowest = xp.where((frequencies > 0) & (powered | ~powered.any()), frequencies, xp.inf).min()
        fundamental = xp.where(xp.isfinite(lowest), lowest, revolution)
        return cls(frequencies, fundamental, xp.round(fundamental / revolution), revolution)

    def wavelength(self, beam: Beam) -> Float[Array, ""]:
        """The distance from one bucket to the next."""
        assert beam.beta is not None
        return beam.beta * SPEED_OF_LIGHT / self.fundamental

    def faulty(self, volt: Float[Array, " n"]) -> Bool[Array, " n"]:
        """The powered cavities that do not fit a whole number of periods into a turn."""
        periods = self.frequencies / self.fundamental * self.harmonic
        return (volt != 0) & ((periods < 0.5) | (xp.abs(periods - xp.round(periods)) > PHASE_SLIP))


def require_longitudinal(ring: Ring, scheme: Scheme) -> None:
    """Refuse a ring that lacks what cavities and radiation need."""
    if not scheme.changes_energy:
        return
    if ring.beam.energy is None:
        raise InputError(
            'Cavities and radiation need the beam energy in GeV: ring.set({"beam->energy": 3.0}).'
        )
    if not scheme.cavities or is_traced(ring) or is_staging():
        return
    run_in_numpy(_check_frequencies, ring)


def _check_frequencies(ring: Ring) -> None:
    columns, clock = ring.attributes(), Clock.of(ring)
    for index in np.flatnonzero(clock.faulty(columns["volt"]))[:1]:
        raise InputError(
            f"The cavity {ring.names[index]} runs at {clock.frequencies[index] / 1e6:.9g} MHz, which is no "
            "multiple of the revolution frequency that the lowest one sets. Give it harmon, or freq in MHz."
        )
    given, used = 1e6 * np.asarray(columns["freq"]), np.asarray(clock.frequencies)
    for index in np.flatnonzero((given != 0) & (abs(given - used) > 1e-9 * used))[:1]:
        warnings.warn(
            f"The cavity {ring.names[index]} has both harmon and freq. As in MAD-X, harmon counts: it runs "
            f"at {used[index] / 1e6:.9g} MHz, not {given[index] / 1e6:.9g}. To use freq, set harmon to 0.",
            stacklevel=6,
        )


def radiation_rate(beam: Beam) -> Float[Array, ""]:
    """The share of its momentum that the reference particle loses per metre at a curvature of 1/m."""
    assert beam.beta is not None and beam.gamma is not None
    return 2 / 3 * ELECTRON_RADIUS * beam.charge**2 * ELECTRON_MASS / beam.mass * beam.beta * beam.gamma**3


def reads_clock_at_entrance(kind: type[Element], scheme: Scheme) -> bool:
    """Whether the path is brought up to date before an element: one of the user's may depend on it."""
    return scheme.changes_energy and not kind.is_builtin and not kind.is_cavity


def path_updates(ring: Ring, scheme: Scheme) -> Bool[np.ndarray, " n"]:
    """The elements at whose exit the difference of speeds is added to the path.

    Between cavities it adds up in proportion to the length, so a few are enough. Without a beam energy all
    particles move at the speed of light.
    """
    if not scheme.timed or ring.beam.energy is None:
        return np.zeros(len(ring), bool)
    updates = ring.layout.is_cavity & scheme.cavities | scheme.everywhere
    updates |= ring.layout.where(lambda kind: reads_clock_at_entrance(kind, scheme))
    updates[-1] = True
    return updates


def longitudinal_columns(
    ring: Ring, scheme: Scheme, updates: Bool[np.ndarray, " n"]
) -> tuple[dict[str, Real], Bool[Array, ""]]:
    """More columns of attributes, and whether they are valid.

    "coast_in" is the length from the last update of the path to the centre of a cavity, or to the entrance of
    a user's element, and "coast_out" what is left at an update. "clock_lead" is the speed of the clock less
    the design's, over the former.
    """
    columns, beam = ring.attributes(), ring.beam
    assert beam.energy is not None and beam.beta is not None and beam.gamma is not None
    ends = ring.positions[1:]
    since = set_at(xp.zeros_like(ends), updates, xp.diff(ends[updates], prepend=0.0))
    after_centre = add_at(columns["l"] / 2, -1, columns["gap"][-1])
    coast_out = xp.where(ring.layout.is_cavity & scheme.cavities, after_centre, since)
    if (own := ring.layout.where(lambda kind: reads_clock_at_entrance(kind, scheme))).any():
        coast_out = xp.where(own, after_centre + columns["l"] / 2, coast_out)
    extra = {
        "coast_in": since - coast_out,
        "coast_out": coast_out,
        "clock_lead": 0.0,
        "beta_squared": beam.beta**2,
        "per_gamma_squared": beam.gamma**-2,
        "rate": radiation_rate(beam),
    }
    if scheme.excitation:
        extra |= {"photon_scale": photon_scale(beam), "index": xp.arange(len(ring), dtype=float)}
    valid = xp.asarray(True)
    if scheme.cavities:
        clock = Clock.of(ring)
        valid = ~clock.faulty(columns["volt"]).any()
        extra |= {
            "clock_lead": 1 - clock.harmonic * clock.design_revolution / clock.fundamental,
            "voltage": 1e-3 * columns["volt"] * xp.abs(beam.charge) / beam.energy,
            "wavenumber": 2 * xp.pi * clock.frequencies / (beam.beta * SPEED_OF_LIGHT),
        }
    return {name: xp.broadcast_to(value, ends.shape) for name, value in extra.items()}, valid
