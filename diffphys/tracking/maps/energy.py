"""The longitudinal motion: time of flight, cavities and synchrotron radiation.

Differences from the reference particle are written without cancellation, so that float32 keeps them.
"""

import dataclasses
import enum

import numpy as np

from .kicks import Terms, field
from .noise import Stream, draw
from .series import inverse, sin, sqrt
from .state import Momentum, Real, State

LEAST_FIELD_SQUARED = 1e-20  # 1/m²: keeps the derivatives of the noise finite where there is no field
MOST_STEPS = 2**16  # of a stage


def _energy(m: Momentum, beta_squared: Real) -> tuple[Real, Real]:
    """P² − 1, and the total energy over that of the reference particle."""
    excess = m.delta * (1 + m.total)
    return excess, sqrt(1 + beta_squared * excess)


def coast(z: State, m: Momentum, offset: Real, gain: Real, beta_squared: Real) -> State:
    """A faster particle gains on the clock: the path changes by `offset` − `gain`·γ0²·(β/β0 − 1)."""
    excess, energy = _energy(m, beta_squared)
    return z.travel(lambda: offset - gain * excess * inverse(energy * (m.total + energy)))


def cavity(z: State, m: Momentum, voltage: Real, phase: Real, wavenumber: Real, beta_squared: Real) -> State:
    """The energy rises by `voltage`·sin(phase + ωΔt), in units of the reference energy. Δt stays as it is.

    Args:
        wavenumber: ω/(β0 c).
    """
    assert z.path is not None
    _, energy = _energy(m, beta_squared)
    delay = z.path * energy * m.inverse  # β0 c Δt
    gain = voltage * sin(phase + wavenumber * delay)
    rise = gain * (2 * energy + gain) * inverse(beta_squared)  # of P²
    total = sqrt(m.total * m.total + rise)
    return z._replace(
        path=delay * total * inverse(energy + gain), delta=m.delta + rise * inverse(m.total + total)
    )


def _mean_share(m: Momentum, strength: Real) -> Real:
    """The share of the momentum that the flow of P′ = −strength·P² takes, to second order."""
    share = strength * m.total
    return share * (1 - share)


def _emit(z: State, m: Momentum, share: Real) -> State:
    """Photons take this share of the momentum. They leave along the track, so slopes stay."""
    return z._replace(px=z.px - share * z.px, py=z.py - share * z.py, delta=m.delta - share * m.total)


@dataclasses.dataclass(frozen=True)
class Radiation:
    """The loss in a slice of a magnet, P′ = −rate·P²·|B⊥/Bρ|² along the particle's own path (Sands 1970).

    The map takes `rate` times the length of the slice, the curvature, and the coefficients of `terms`.
    """

    terms: Terms

    def exposure(self, z: State, m: Momentum, h: Real, *coefficients: Real) -> tuple[Real, Real]:
        """The length of the track over that of the slice, and |B⊥/Bρ|²."""
        by, bx = field(z, self.terms, coefficients)
        sx, sy = z.px * m.inverse, z.py * m.inverse
        along = bx * sx + by * sy
        return 1 + h * z.x + 0.5 * (sx * sx + sy * sy), bx * bx + by * by - along * along

    def __call__(self, z: State, m: Momentum, rate: Real, *magnet: Real) -> State:
        stretch, squared = self.exposure(z, m, *magnet)
        return _emit(z, m, _mean_share(m, rate * stretch * squared))


class Recoil(enum.Enum):
    """How the track of an emitting particle differs from the one at the step, by the parameters of that.

    Attributes:
        ARC: The photons leave this `distance` further along the reference orbit's arc.
        LENS: They leave after so much more of a thin dipole's angle, in x and in y.
        WIGGLE: They leave at a random phase of a periodic track with these rms slopes.
    """

    NONE = ()
    ARC = ("distance",)
    LENS = ("angle_x", "angle_y")
    WIGGLE = ("slope_x", "slope_y")


@dataclasses.dataclass(frozen=True)
class NoisyRadiation:
    """`Radiation` and a random change of δ, whose variance is width²·P⁴·|B⊥/Bρ|³ along the particle's path.

    The map takes the particles' stream, a label of the stage, the width, and the parameters of `recoil` and
    of `mean`.

    Attributes:
        place: Its number in the stage.
    """

    mean: Radiation
    place: int = 0
    recoil: Recoil = Recoil.NONE

    def __call__(self, z: State, m: Momentum, stream: Stream, label: Real, width: Real, *rest: Real) -> State:
        def random(series: int) -> Real:
            return draw(stream, label.astype(np.int32), self.place + series * MOST_STEPS, z.x.dtype)

        rate, h, *coefficients = rest[len(self.recoil.value) :]
        stretch, squared = self.mean.exposure(z, m, h, *coefficients)
        floored = squared + LEAST_FIELD_SQUARED
        noise = width * m.total * sqrt(stretch * floored * sqrt(floored)) * random(0)
        z = _emit(z, m, _mean_share(m, rate * stretch * squared) + noise)
        if self.recoil is Recoil.ARC:  # up to there the particle still bends as it did with its old momentum
            kick = noise * m.total * h * rest[0]
            return z._replace(x=z.x - 0.5 * rest[0] * kick, px=z.px + kick)
        if self.recoil is Recoil.LENS:
            return z._replace(px=z.px + noise * m.total * rest[0], py=z.py + noise * m.total * rest[1])
        if self.recoil is Recoil.WIGGLE:
            return z._replace(px=z.px + noise * rest[0] * random(1), py=z.py + noise * rest[1] * random(2))
        return z


def face_radiation(z: State, m: Momentum, rate: Real) -> State:
    """A turned pole face takes x·tan(e) from the path in the field b. `rate` includes b²·tan(e)."""
    return _emit(z, m, _mean_share(m, -rate * z.x))
