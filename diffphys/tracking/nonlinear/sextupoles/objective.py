"""The smooth objective that stands in for the dynamic aperture: the smear of particles drawn within it."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ....core import InputError
from ...apertures.dynamic import Aperture
from ...particles import Particles
from ...tracker import Tracker
from ..smear import particle_penalties, smear_and_shift
from ..tunes import ModeBasis
from .knobs import SextupoleKnobs

STEEPEST = 10.0  # a particle's penalty may change by this much across the aperture before its weight falls


def draw_particles(
    aperture: Aperture, weights: np.ndarray, count: int, horizon: int, random: np.random.Generator
) -> Float[np.ndarray, "3 particles"]:
    """x, y and δ, evenly over the cells that last the horizon at any δ and their neighbours.

    The momenta share the particles in proportion to their `weights`.
    """
    from scipy.ndimage import binary_dilation

    x, y, delta = np.asarray(aperture.x), np.asarray(aperture.y), np.ravel(np.asarray(aperture.delta))
    survived = np.asarray(aperture.turns_survived).reshape(-1, y.size, x.size).max(0)
    if not survived.any():
        raise InputError("No particle of the grid lasts a turn: make x and y smaller or finer.")
    rows, columns = np.argwhere(binary_dilation(survived >= min(horizon, survived.max()))).T
    width, height = np.abs(np.gradient(x))[columns], np.abs(np.gradient(y))[rows]
    edges = np.cumsum(np.outer(weights, width * height))
    strata = (np.arange(count) + random.uniform(size=count)) / count
    momentum, cell = np.divmod(np.searchsorted(edges, edges[-1] * strata), rows.size)
    across, up = random.uniform(-0.5, 0.5, (2, count))
    positions = x[columns[cell]] + across * width[cell], y[rows[cell]] + up * height[cell]
    return np.stack([*positions, delta[momentum]])


@jax.jit(static_argnames=("tracker", "turns"))
def smear_gradient(
    knobs: SextupoleKnobs,
    values: Float[Array, " strengths"],
    starts: Float[Array, "3 particles"],
    basis: ModeBasis,
    scales: Float[Array, "2"],
    tracker: Tracker,
    turns: int,
) -> tuple[Float[Array, ""], Float[Array, " strengths"]]:
    """The mean penalty, and a gradient in which chaotic particles count less.

    The derivatives of a few chaotic tracks would swamp those of all the others. A track that is sensitive to
    the strengths is also sensitive to its own start, so a first reverse pass finds a weight for each.
    """

    def penalties(values: Array, position: Array) -> Array:
        particles = Particles(x=position[0], y=position[1], delta=starts[2])
        tracks = tracker(knobs.with_strengths(values), particles, turns, turn_by_turn=True)
        return particle_penalties(*smear_and_shift(tracks, basis), tracks.alive, scales)

    each, pull_back = jax.vjp(penalties, values, starts[:2])
    size = jnp.abs(starts[:2]).max(1, keepdims=True)

    def reweigh(weights: Array, _: None) -> tuple[Array, Array]:
        by_values, by_position = pull_back(weights)
        return 1 / jnp.maximum(1, jnp.linalg.norm(size * by_position, axis=0) / STEEPEST), by_values

    return each.mean(), jax.lax.scan(reweigh, jnp.ones_like(each), length=2)[1][1] / each.size
