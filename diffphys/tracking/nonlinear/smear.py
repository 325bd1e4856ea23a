"""The smear of the actions over a few turns: a smooth measure of how near a particle is to being lost."""

from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...core import AbstractResult, Status, require_between, require_count
from ..optics import Optics, twiss
from ..particles import Particles, Tracks
from ..ring import Ring
from ..tracker import Tracker, tracker_or_default
from .arguments import fail_where, placeholder, quiet
from .spectrum import hann
from .tunes import Frame, transverse

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TURNS, FEWEST_TURNS = 16, 4
THRESHOLD = 0.3
LEAST_ACTION = 1e-18  # m·rad: a particle on the closed orbit has no smear


class Smear(AbstractResult):
    """How much the linear actions of each particle vary from turn to turn.

    Attributes:
        variance: (var Jx + var Jy)/⟨Jx + Jy⟩², the square of the smear; NaN for a lost particle.
    """

    start: Particles
    variance: Float[Array, "*particles"]
    alive: Bool[Array, "*particles"]
    status: Int[Array, ""]
    turns: int = eqx.field(static=True)

    advice: ClassVar = Optics.advice

    @property
    def smear(self) -> Float[Array, "*particles"]:
        """The relative rms variation of the actions."""
        return jnp.sqrt(self.variance + LEAST_ACTION**2)

    def penalty(self, threshold: float = THRESHOLD) -> Float[Array, ""]:
        """A smooth objective: the mean of smear²/(smear² + threshold²), with 1 for a lost particle."""
        threshold = require_between("threshold", threshold, 0, np.inf)
        alive = self.alive | ~self.ok.reshape(self.ok.shape + (1,) * (self.alive.ndim - self.ok.ndim))
        return saturated(self.variance, alive, threshold).reshape(*self.ok.shape, -1).mean(-1)

    def __repr__(self) -> str:
        if text := placeholder(self):
            return text
        smear = np.asarray(self.smear)[np.asarray(self.alive)]
        lines = [f"Smear over {self.turns} turns: {smear.size} of {self.alive.size} particles survive"]
        lines += [f"  median {np.median(smear):.4g}, greatest {smear.max():.4g}"] if smear.size else []
        return "\n".join([*lines, f"  penalty {float(self.penalty()):.6g}"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The smear at each starting point (x, y)."""
        from .plots import plot_smear

        return plot_smear(self, ax)


def saturated(
    variance: Float[Array, "*particles"], alive: Bool[Array, "*particles"], threshold: float | Array
) -> Float[Array, "*particles"]:
    """Rises from 0 for linear motion to 1 for a lost particle."""
    variance = jnp.where(alive, variance, 0)
    return jnp.where(alive, variance / (variance + threshold**2), 1)


def action_variance(tracks: Tracks, frame: Frame) -> Float[Array, "*particles"]:
    """`Smear.variance`, but zero for lost particles.

    The centre of each track is the fixed point of the rotation that best continues it. That needs no closed
    orbit, which a poor setting of the sextupoles may not have off momentum.
    """
    amplitudes = frame.amplitudes(jnp.where(tracks.alive[..., None], transverse(tracks.history), 0))
    rotation = jnp.exp(2j * jnp.pi * frame.tune)
    residuals = amplitudes[1:] - rotation * amplitudes[:-1]
    amplitudes -= jnp.tensordot(hann(tracks.turns, 1), residuals, 1) / (1 - rotation)
    actions = (amplitudes.real**2 + amplitudes.imag**2) / 2
    return actions.var(0).sum(-1) / (actions.mean(0).sum(-1) + LEAST_ACTION) ** 2


def action_smear(
    ring: Ring, particles: Particles, turns: int = TURNS, tracker: Tracker | None = None
) -> Smear:
    """Track `particles` for a few turns, and measure how much their actions vary.

    The actions are those of the normal modes at δ = 0, so off momentum the chromatic beat of β counts as
    smear. Lost particles leave the values and derivatives of the others as they are.
    """
    tracker, turns = tracker_or_default(tracker), require_count("turns", turns, FEWEST_TURNS)
    tracks = quiet(tracker)(ring, particles, turns, turn_by_turn=True)
    result = _summarise(ring, particles, tracks, twiss(ring, quiet(tracker)))
    return result.check() if tracker.throw else result


@jax.jit
def _summarise(ring: Ring, start: Particles, tracks: Tracks, optics: Optics) -> Smear:
    status = jnp.where(optics.ok, tracks.status, optics.status)
    possible = jnp.isfinite(jnp.stack(jax.tree.leaves(start))).all() & (start.delta > -1).all()
    status = jnp.where(possible, status, Status.INVALID_INPUT.value)
    variance = jnp.where(tracks.alive, action_variance(tracks, Frame.of(optics)), jnp.nan)
    return Smear(
        start, fail_where(status != 0, variance, ring), tracks.alive & (status == 0), status, tracks.turns
    )
