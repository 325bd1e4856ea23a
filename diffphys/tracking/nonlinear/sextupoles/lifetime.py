"""The Touschek lifetime as a criterion: how it is tracked, and the particles that stand in for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from ....core import InputError
from ....core.text import suggestion
from ...apertures.momentum import MomentumAperture, momentum_aperture
from ...bunch.touschek import TouschekLifetime, touschek_lifetime
from ...lattice.ring import Ring
from ...optics import Optics
from ...tracker import Tracker, member, tracker_or_default

SCAN = ("at", "turns", "max_delta", "resolution")
SIZES = ("emittance", "energy_spread", "bunch_length")
BUNCH = ("bunch_current", "particles", "slices", *SIZES)
NEAR_LIMIT = 0.8, 1.15  # of the momentum aperture: the particles whose fate a step can change
POWER = 3  # the lifetime grows about as this power of the momentum aperture
VERTICAL = 0.2  # of the horizontal amplitude, at most: it lets the resonances that couple the planes be felt


class LifetimeScan:
    """Tracks the momentum aperture of rings, and gives their lifetime for the bunch of the first ring.

    The bunch is held, since a sextupole off the orbit could otherwise buy lifetime with vertical emittance.
    """

    def __init__(self, options: Any, ring: Ring, tracker: Tracker) -> None:
        if not isinstance(options, Mapping):
            raise InputError(f"lifetime must be a dict such as {{'bunch_current': 1e-3}}, not {options!r}.")
        for name in options.keys() - {*SCAN, *BUNCH, "tracker"}:
            raise InputError(
                f"lifetime has no option {name!r}.{suggestion(str(name), [*SCAN, *BUNCH, 'tracker'])}"
            )
        first = member(ring, index=0) if ring.is_stack else ring
        if np.asarray(first.attributes()["volt"])[ring.layout.is_cavity].any():
            tracker = tracker.with_options(cavities=True, radiation=True)
        self.tracker = tracker_or_default(options.get("tracker") or tracker).with_options(throw=True)
        self.scan, self.bunch = (
            {key: options[key] for key in keys if key in options} for keys in (SCAN, BUNCH)
        )
        usual = touschek_lifetime(ring, aperture=0.01, tracker=self.tracker, **self.bunch)
        machines = tuple(range(usual.status.ndim))
        self.bunch |= {name: np.median(getattr(usual, name), axis=machines) for name in SIZES}

    def __call__(self, ring: Ring) -> tuple[MomentumAperture, TouschekLifetime]:
        aperture = momentum_aperture(ring, tracker=self.tracker, **self.scan)
        return aperture, touschek_lifetime(ring, aperture=aperture, tracker=self.tracker, **self.bunch)

    def of_trials(self, rings: Ring) -> Float[np.ndarray, " rings"]:
        """The lifetimes in s of a stack that differs only in its sextupoles, with zero for a failure.

        They share their linear optics. So the rates of loss are computed for the one with the widest
        aperture, and scaled to the apertures of the others.
        """
        quiet = self.tracker.with_options(throw=False)
        apertures = momentum_aperture(rings, tracker=quiet, **self.scan)
        limits = np.abs(np.asarray(apertures.delta))
        (usable,) = np.nonzero((limits > 0).all((1, 2)))
        seconds = np.zeros(len(limits))
        if not usable.size:
            return seconds
        widest = int(usable[(limits[usable] ** -POWER).sum((1, 2)).argmin()])
        ring, aperture = member((rings, apertures), index=widest)
        known = touschek_lifetime(ring, aperture=aperture, tracker=quiet, **self.bunch)
        ends, places = np.asarray(known.s), np.asarray(aperture.s)

        def in_elements(index: int) -> Float[np.ndarray, "elements 2"]:
            middles = (ends[1:] + ends[:-1]) / 2
            return np.column_stack([np.interp(middles, places, x, period=ends[-1]) for x in limits[index].T])

        rates = np.asarray(known.shares) * in_elements(widest) ** POWER
        seconds[usable] = [1 / (rates / in_elements(index) ** POWER).sum() for index in usable.tolist()]
        return np.nan_to_num(seconds)


def draw_scattered(
    aperture: MomentumAperture, optics: Optics, count: int, random: np.random.Generator
) -> Float[np.ndarray, "3 particles"]:
    """x, y and δ at the start of the ring, of particles that scattered to about the momentum aperture.

    A place has as many as it loses, about δ⁻³. Scattering where there is dispersion starts a betatron
    oscillation with the invariant Hδ², which lasts while the synchrotron motion takes δ to and fro.
    """
    limits = np.ravel(aperture.delta)
    losses = np.abs(limits) ** -POWER
    chosen = random.choice(limits.size, count, p=losses / losses.sum())
    delta, rows = limits[chosen] * random.uniform(*NEAR_LIMIT, count), np.asarray(aperture.indices) + 1
    beta, alpha = np.asarray(optics.beta)[:, 0], np.asarray(optics.alpha)[:, 0]
    d, slope = np.asarray(optics.dispersion)[:, :2].T
    invariant = ((d * d + (alpha * d + beta * slope) ** 2) / beta)[rows[chosen // 2]] * delta**2
    amplitude = np.sqrt(invariant * beta[0] / (1 + alpha[0] ** 2)) * random.choice([-1, 1], count)
    if aperture.cavities:
        delta = delta * np.cos(random.uniform(0, np.pi, count))
    return np.stack([d[0] * delta + amplitude, amplitude * random.uniform(0, VERTICAL, count), delta])
