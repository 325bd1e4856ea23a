"""The steps of one turn, arranged so that all of them can be evaluated and differentiated at once.

Given a trial orbit at every step, the steps are independent. Each kind of map is then compiled once and
runs on one long vector.
"""

import functools
from collections import defaultdict
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..lowering import Lowered, Pool
from ..maps import exact, linear
from ..maps.state import Map, Momentum, Real, State
from ..models import Scheme, Step


class Chain(eqx.Module):
    """The steps of a turn, sorted by their map.

    Attributes:
        places: For each map, which steps of the turn use it.
        parameters: For each map, its parameters at those steps.
        order: Where each step lies in the concatenation of `places`.
        entrances: The first step of each element.
        exits: The step after the last of each element.
    """

    maps: tuple[Map, ...] = eqx.field(static=True)
    places: list[Int[Array, " _"]]
    parameters: list[Float[Array, "parameters _"]]
    order: Int[Array, " steps"]
    entrances: Int[Array, " elements"]
    exits: Int[Array, " elements"]

    def __call__(
        self, z: Float[Array, "steps 4"], delta: Float[Array, ""], path: bool = False
    ) -> Float[Array, "steps _"]:
        """Where each step takes its own row of `z`. With `path`, a fifth column is the path length added."""
        momentum, outputs = Momentum.of(delta), []
        for map, places, parameters in zip(self.maps, self.places, self.parameters, strict=True):
            state = State(*z[places].T, path=jnp.zeros(len(places)) if path else None)
            outputs.append(jnp.stack(jax.tree.leaves(map(state, momentum, *parameters)), axis=1))
        return jnp.concatenate(outputs)[self.order]

    def roll(self) -> Float[Array, " steps+1"]:
        """The angle by which the frame is turned about the beam, before each step and after the last."""
        angles = jnp.zeros(len(self.order) + 1)
        if linear.rotation not in self.maps:
            return angles
        index = self.maps.index(linear.rotation)
        cos, sin = self.parameters[index]
        return jnp.cumsum(angles.at[self.places[index] + 1].set(jnp.arctan2(sin, cos)))


class Linearised(NamedTuple):
    """The steps about an orbit.

    Attributes:
        images: Where each step takes the orbit.
        dispersion: The derivative of the images by δ.
    """

    images: Float[Array, "steps 4"]
    matrices: Float[Array, "steps 4 4"]
    dispersion: Float[Array, "steps 4"]


@jax.jit
def linearise(chain: Chain, z: Float[Array, "steps 4"], delta: Float[Array, ""]) -> Linearised:
    def displaced(offset: Float[Array, "5"]) -> tuple[Array, Array]:
        images = chain(z + offset[:4], delta + offset[4])
        return images, images

    derivatives, images = jax.jacfwd(displaced, has_aux=True)(jnp.zeros(5))
    return Linearised(images, derivatives[..., :4], derivatives[..., 4])


def _as_special_case(step: Step, present: set[Map], zero: Real) -> Step:
    """The step by a more general map that the ring needs anyway, which saves compiling its own."""
    if step.map is linear.quadrupole and linear.bend in present:
        length, k1 = step.parameters
        return Step(linear.bend, (length, zero, zero, k1))
    if step.map is exact.face_rotation:
        return Step(exact.wedge, (*step.parameters, zero))
    return step


def build_chain(lowered: Lowered, scheme: Scheme, has_gap: np.ndarray) -> tuple[Chain, Int[Array, ""]]:
    """The chain of a ring, and a status."""
    groups = [
        (group.elements, [step for stage in group.stages for step in stage]) for group in lowered.groups
    ]
    counts = np.zeros(len(has_gap), int)
    for elements, steps in groups:
        counts[elements] = len(steps)
    exits = np.cumsum(counts + has_gap)
    entrances = exits - counts

    pool, uses, zero = Pool(), defaultdict(list), functools.cache(jnp.zeros)
    gap = lowered.attributes["gap"][has_gap]
    placed = [(entrances[has_gap] - 1, scheme.drift_step(gap))]
    placed += [(entrances[elements] + k, step) for elements, steps in groups for k, step in enumerate(steps)]
    present = {step.map for _, step in placed}
    for places, step in placed:
        step = _as_special_case(step, present, zero(len(places)))
        uses[step.map].append((places, pool.columns(step.parameters)))
    values = pool.values()
    places, slots = ([np.concatenate([use[k] for use in same]) for same in uses.values()] for k in (0, 1))
    chain = Chain(
        maps=tuple(uses),
        places=[jnp.asarray(indices) for indices in places],
        parameters=[values[columns.T] for columns in slots],
        order=jnp.asarray(np.argsort(np.concatenate(places))),
        entrances=jnp.asarray(entrances[:-1]),
        exits=jnp.asarray(exits[:-1]),
    )
    return chain, lowered.status(values)
