"""The numbers that describe a bunch, as the caller gives them or as the ring's equilibrium has them."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import InputError, SolverError, Status, is_traced
from ...core.arguments import positive, require_single
from ...core.arrays import without_compiling, xp
from ..engine.timing import ELECTRON_RADIUS
from ..lattice.beam import ELECTRON_MASS, SPEED_OF_LIGHT, Beam
from ..lattice.ring import Ring
from ..optics import Optics, twiss
from ..tracker import Tracker
from .equilibrium import WEAKEST_DAMPING, Equilibrium, equilibrium

ELEMENTARY_CHARGE = 1.602176634e-19  # C
FLATTEST = 1e-8  # ratio of the emittances: below it, the smaller one is rounding
BUNCH_ADVICE = {
    **Equilibrium.advice,
    Status.INVALID_INPUT: (
        "The bunch needs a charge, two emittances, an energy spread and a length, all positive. A ring "
        "without coupling has no vertical emittance: give one, as in emittance=(None, 1e-11). Otherwise: "
        + Equilibrium.advice[Status.INVALID_INPUT]
    ),
    Status.UNSTABLE: (
        Equilibrium.advice[Status.UNSTABLE]
        + " For a beam that hardly radiates, give emittance, energy_spread and bunch_length."
    ),
    Status.UNRESOLVED: (
        "The rate varies too quickly inside an element: pass slices=4 or more. Or the optics inside one are "
        "unknown, as in a long Matrix that is unlike a drift: cut it into parts. Otherwise: "
        + Equilibrium.advice[Status.UNRESOLVED]
    ),
}


class Sizes(NamedTuple):
    """The rms extents of a Gaussian bunch. As a request, None stands for the equilibrium's."""

    horizontal: Any
    vertical: Any
    energy_spread: Any
    bunch_length: Any

    @classmethod
    def requested(
        cls, emittance: Any, energy_spread: Any, bunch_length: Any, or_zero: bool = False
    ) -> "Sizes":
        pair = (None, None) if emittance is None else emittance
        if (len(pair) if isinstance(pair, list | tuple) or np.ndim(pair) == 1 else 0) not in (2, 3):
            raise InputError(f"emittance must be a pair (horizontal, vertical) in m, not {emittance!r}.")
        names = "The horizontal emittance", "The vertical emittance", "energy_spread", "bunch_length"
        values = pair[0], pair[1], energy_spread, bunch_length
        return cls(*(one_number(name, x, or_zero) for name, x in zip(names, values, strict=True)))

    def completed(self, ring: Ring, tracker: Tracker, throw: bool = False) -> tuple["Sizes", Int[Array, ""]]:
        """With the equilibrium's values in place of None, and its status, which raises only with `throw`."""
        if all(x is not None for x in self):
            return self, np.int32(0)  # pyright: ignore[reportReturnType]
        tracker, cavities = tracker.with_options(throw=throw), ring.layout.is_cavity
        if cavities.any() and (is_traced(ring) or np.asarray(ring.attributes()["volt"])[cavities].any()):
            found: Any = equilibrium(ring, tracker)
            usual = (
                *without_compiling(lambda x: (x[0], x[1]))(found.emittance),
                found.energy_spread,
                found.bunch_length,
            )
        elif self.bunch_length is None:
            raise InputError("The ring has no cavity with a voltage, so give the bunch_length in m.")
        else:
            found = without_compiling(_if_damped)(twiss(ring, tracker))
            if throw and not is_traced(found) and not found.ok:
                raise SolverError(BUNCH_ADVICE[Status.UNSTABLE])
            usual = found.emittance, found.vertical_emittance, found.energy_spread, None
        return Sizes(*(y if x is None else x for x, y in zip(self, usual, strict=True))), found.status


def _if_damped(optics: Optics) -> Optics:
    """The optics, as a failure if the radiation is too weak for `equilibrium`."""
    loss, energy = optics.energy_loss, optics.beam.energy
    assert energy is not None
    is_weak = loss < 2e9 * WEAKEST_DAMPING * energy
    return eqx.tree_at(lambda x: x.status, optics, xp.where(is_weak, Status.UNSTABLE.value, optics.status))


class Bunch(NamedTuple):
    """A bunch of so many `particles`."""

    particles: Float[Array, ""]
    sizes: Sizes

    @property
    def is_valid(self) -> Bool[Array, ""]:
        numbers, (ex, ey) = xp.stack([self.particles, *self.sizes]), self.sizes[:2]
        return ((numbers > 0) & (numbers < xp.inf)).all() & (ey > FLATTEST * ex)


def one_number(name: str, value: Any, or_zero: bool = False) -> Float[Array, ""] | None:
    """A positive number, or None."""
    if value is None:
        return None
    require_single(name, number := positive(name, value, or_zero=or_zero))
    return number


def population(ring: Ring, bunch_current: Any, particles: Any) -> Float[Array, ""]:
    """The number of particles in a bunch, from whichever of the two is given."""
    if ring.beam.energy is None:
        raise InputError('Scattering needs the beam energy in GeV: ring.set({"beam->energy": 3.0}).')
    current, number = one_number("bunch_current", bunch_current), one_number("particles", particles)
    if (current is None) == (number is None):
        raise InputError("Give either bunch_current, in A, or the number of particles in a bunch.")
    return _from_current(current, ring.length, ring.beam) if number is None else number


@without_compiling
def _from_current(current: Any, length: Any, beam: Beam) -> Float[Array, ""]:
    assert beam.beta is not None
    return current * length / (beam.beta * SPEED_OF_LIGHT * ELEMENTARY_CHARGE * xp.abs(beam.charge))


def classical_radius(beam: Beam) -> Float[Array, ""]:
    """Of the beam's particle, in m."""
    return ELECTRON_RADIUS * beam.charge**2 * ELECTRON_MASS / beam.mass
