"""The steps of one turn, arranged so that all of them can be evaluated and differentiated at once.

Given a trial orbit at every step, the steps are independent. Each kind of map is then compiled once and
runs on long vectors.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...core import Status, nan_where
from ...core.arrays import IMAGINARY_STEP, in_numpy, jit, running_minimum, set_at, stop_gradient, xp
from ..engine.lowering import Lowered, Pool
from ..maps import exact, linear
from ..maps.own import OwnMap, apply
from ..maps.state import Map, Momentum, Real, State
from ..maps.steps import Scheme, Step
from .symplectic import conjugate, product

TILES = 32
MAX_DEFECT = 1e-6  # of MᵀSM − S, for a map that is declared not to be symplectic
# The maps that roll the beam, and the angle from their first two parameters.
ROLL_ANGLES: dict[Map, Callable[[Array, Array], Array]] = {
    linear.rotation: lambda cos, sin: xp.arctan2(sin, cos),
    linear.solenoid: operator.mul,
    linear.exact_solenoid: operator.mul,
    linear.thin_solenoid: lambda angle, _: angle,
}


class Chain(eqx.Module):
    """The steps of a turn, dealt into tiles of one size that each hold a single kind of map.

    In NumPy, which needs no equal shapes, a tile is one step.

    Attributes:
        codes: The map of each tile.
        places: Which steps of the turn a tile holds. Repeats fill the last tile of each map.
        order: Where each step lies in the flattened `places`.
        entrances: The first step of each element.
        exits: The step after the last of each element.
        tables: The arrays that the user's maps read.
        centre: After `expanded`, the orbit and the δ about which those maps are polynomials of `degree`.
    """

    maps: tuple[tuple[Map, int], ...] = eqx.field(static=True)  # each with its number of parameters
    codes: Int[Array, " tiles"]
    places: Int[Array, "tiles size"]
    parameters: Float[Array, "tiles width size"]
    order: Int[Array, " steps"]
    entrances: Int[Array, " elements"]
    exits: Int[Array, " elements"]
    tables: dict[str, Real]
    centre: tuple[Float[Array, "steps 4"], Float[Array, ""]] | None = None
    degree: int = eqx.field(static=True, default=0)

    def expanded(self, orbit: Float[Array, "steps 4"], delta: Float[Array, ""], degree: int) -> "Chain":
        """With the user's maps replaced by their Taylor polynomials, of which finite differences are exact.

        The built-in maps are smooth on a scale of centimetres, but a beam-beam kick may vary within microns.
        """
        has_own = any(isinstance(map, OwnMap) for map, _ in self.maps)
        return dataclasses.replace(self, centre=(orbit, delta), degree=degree) if has_own else self

    def __call__(self, z: Float[Array, "steps 4"], delta: Float[Array, ""]) -> Float[Array, "steps 5"]:
        """Where each step takes its own row of `z`, and the path length that it adds."""
        if in_numpy():
            return self.images(z.T, delta).T
        orbit, momentum = self.centre or (None, None)
        rows, centres = jax.tree.map(lambda q: q[self.places].swapaxes(1, 2), (z, orbit))
        branches = [_tile_function(*entry, self.degree * isinstance(entry[0], OwnMap)) for entry in self.maps]
        images = lax.map(
            lambda tile: lax.switch(tile[0], branches, delta, *tile[1:], momentum, self.tables),
            (self.codes, rows, self.parameters, centres),
        )
        return images.swapaxes(1, 2).reshape(-1, 5)[self.order]

    def images(self, z: Any, delta: Any) -> Any:
        """As a call, for NumPy, with the coordinates along the first axis and the steps along the last."""
        z, momentum = z.take(self.places[:, 0], axis=-1), Momentum.of(delta)
        out = np.empty((5, *z.shape[1:]), np.result_type(z, delta, self.parameters))
        bounds = np.searchsorted(self.codes, np.arange(len(self.maps) + 1))
        for (map, count), start, end in zip(self.maps, bounds, bounds[1:], strict=False):
            parameters = np.ascontiguousarray(self.parameters[start:end, :count, 0].T)
            state = map(State(*z[..., start:end], path=np.zeros(())), momentum, *parameters)  # pyright: ignore
            for row, q in zip(out, state, strict=False):
                row[..., start:end] = q
        return out.take(self.order, axis=-1)

    @property
    def is_symplectic(self) -> bool:
        """Whether no map is declared otherwise."""
        return all(map.owner.symplectic for map, _ in self.maps if isinstance(map, OwnMap))

    @property
    def points(self) -> Int[Array, " elements+1"]:
        """The steps before which optics are reported: at the start, then after each element."""
        return xp.concatenate([np.array([0]), self.exits[:-1], np.array([len(self.order)])])

    def design_orbit(self) -> Float[Array, "steps+1 4"]:
        """The reference orbit before each step and after the last: zero, except inside a pole face."""
        turning = [
            code for code, (map, _) in enumerate(self.maps) if map in (exact.face_rotation, exact.wedge)
        ]
        orbit = xp.zeros((len(self.order) + 1, 4))
        if not turning:
            return orbit
        sines = xp.where(xp.isin(self.codes, xp.array(turning))[:, None], self.parameters[:, 1], 0.0)
        return set_at(orbit, (slice(1, None), 1), xp.cumsum(sines.ravel()[self.order]))

    def roll(self) -> Float[Array, " steps+1"]:
        """The angle of the rolls about the beam that a later one undoes, before each step and after the last.

        A roll that is never undone defines a new upright, and does not count.
        """
        rolling = {code: ROLL_ANGLES[map] for code, (map, _) in enumerate(self.maps) if map in ROLL_ANGLES}
        if not rolling:
            return xp.zeros(len(self.order) + 1)
        first, second = stop_gradient(self.parameters[:, :2]).swapaxes(0, 1)
        angles = xp.zeros_like(first)
        for code, angle_of in rolling.items():
            angles = xp.where(self.codes[:, None] == code, angle_of(first, second), angles)
        roll = xp.cumsum(xp.pad(angles.ravel()[self.order], (1, 0)))
        along = xp.sign(roll[-1]) * roll
        between = set_at(set_at(xp.zeros(roll.shape, bool), self.entrances, True), -1, True)
        lasting = running_minimum(xp.where(between, along, xp.inf), reverse=True)
        lasting = -running_minimum(-xp.where(between, xp.maximum(lasting, 0), 0))
        return roll - xp.sign(roll[-1]) * lasting


@functools.lru_cache(maxsize=256)
def _tile_function(map: Map, count: int, degree: int) -> Callable[..., Array]:
    """One function object for each map, so that JAX reuses its trace."""

    def run(delta: Real, z: Real, parameters: Real, z0: Any, delta0: Any, tables: dict[str, Real]) -> Array:
        def image(z: Float[Array, "4 size"], delta: Real) -> Float[Array, "5 size"]:
            state = State(z[0], z[1], z[2], z[3], xp.zeros_like(z[0]))
            momentum = Momentum.of(delta)
            out = apply(map, state, momentum, [parameters[k] for k in range(count)], tables)
            return xp.stack(jax.tree.leaves(out))

        def derivative(order: int, t: Any) -> Array:
            if not order:
                return image(z0 + t * (z - z0), delta0 + t * (delta - delta0))
            return jax.jvp(functools.partial(derivative, order - 1), (t,), (1.0,))[1]

        if not degree:
            return image(z, delta)
        return xp.stack([derivative(n, 0.0) / math.factorial(n) for n in range(degree + 1)]).sum(0)

    return jax.checkpoint(run, prevent_cse=False)


class Linearised(NamedTuple):
    """The steps about an orbit.

    Attributes:
        images: Where each step takes the orbit.
        dispersion: The derivative of the images by δ.
        path: The length of the orbit beyond the design length.
        path_gradient: The derivatives of the length that each step adds by its x, px, y, py and δ.
    """

    images: Float[Array, "steps 4"]
    matrices: Float[Array, "steps 4 4"]
    dispersion: Float[Array, "steps 4"]
    path: Float[Array, ""]
    path_gradient: Float[Array, "steps 5"]


class _ComplexSteps:
    """`Linearised` in NumPy. The derivatives by δ make every series complex, so they wait until read."""

    def __init__(self, chain: Chain, z: Any, delta: Any) -> None:
        self._chain, self._z, self._delta = chain, z, delta
        out = chain.images(z.T[:, None] + 1j * IMAGINARY_STEP * np.eye(4)[..., None], delta)
        self._slopes = np.divide(out.imag.transpose(2, 0, 1), IMAGINARY_STEP, order="C")
        self.images, self.path = out[:4, 0].real.T, out[4, 0].real.sum()
        self.matrices = self._slopes[:, :4]

    @functools.cached_property
    def _by_delta(self) -> Any:
        return self._chain(self._z, self._delta + 1j * IMAGINARY_STEP).imag / IMAGINARY_STEP

    @property
    def dispersion(self) -> Any:
        return self._by_delta[:, :4]

    @property
    def path_gradient(self) -> Any:
        return np.column_stack([self._slopes[:, 4], self._by_delta[:, 4]])


@jit
def linearise(chain: Chain, z: Float[Array, "steps 4"], delta: Float[Array, ""]) -> Linearised:
    if in_numpy():
        return _ComplexSteps(chain, z, delta)  # pyright: ignore[reportReturnType]

    def displaced(offset: Float[Array, "5"]) -> tuple[Array, Array]:
        images = chain(z + offset[:4], delta + offset[4])
        return images, images

    derivatives, images = jax.jacfwd(displaced, has_aux=True)(xp.zeros(5))
    matrices, dispersion = derivatives[:, :4, :4], derivatives[:, :4, 4]
    if not chain.is_symplectic and not chain.degree:  # all that follows inverts matrices as symplectic ones
        defect = xp.abs(product(conjugate(matrices), matrices) - xp.eye(4)).max()
        matrices = nan_where(defect > MAX_DEFECT, matrices)
    return Linearised(images[:, :4], matrices, dispersion, images[:, 4].sum(), derivatives[:, 4])


def _as_special_case(step: Step, present: set[Map], zero: Real) -> Step:
    """The step by a more general map that the ring needs anyway, which saves compiling its own."""
    if step.map is linear.quadrupole and linear.bend in present:
        length, k1 = step.parameters
        return Step(linear.bend, length, zero, zero, k1)
    if step.map is exact.face_rotation:
        return Step(exact.wedge, *step.parameters, zero)
    return step


def build_chain(
    lowered: Lowered, scheme: Scheme, has_gap: np.ndarray, delta: Float[Array, ""]
) -> tuple[Chain, Int[Array, ""]]:
    """The chain of a ring, and a status."""
    groups = [(group.elements, list(itertools.chain(*group.stages))) for group in lowered.groups]
    counts = np.zeros(len(has_gap), int)
    for elements, steps in groups:
        counts[elements] = len(steps)
    exits = np.cumsum(counts + has_gap)
    entrances = exits - counts

    pool, uses, zero = Pool(), defaultdict(list), functools.cache(xp.zeros)
    gap = lowered.attributes["gap"][has_gap]
    placed = [(entrances[has_gap] - 1, scheme.drift_step(gap))]
    placed += [(entrances[elements] + k, step) for elements, steps in groups for k, step in enumerate(steps)]
    present = {step.map for _, step in placed}
    for places, step in placed:
        step = step if in_numpy() else _as_special_case(step, present, zero(len(places)))
        uses[step.map].append((places, pool.columns(step.parameters)))
    values = pool.values()
    maps = tuple((map, same[0][1].shape[1]) for map, same in uses.items())
    size, width = 1 if in_numpy() else -(-exits[-1] // TILES), max(count for _, count in maps)
    codes, places, slots = [], [], []
    for code, same in enumerate(uses.values()):
        own_places, own_slots = (np.concatenate(part) for part in zip(*same, strict=True))
        members = np.resize(np.arange(len(own_places)), (-(-len(own_places) // size), size))
        codes += [code] * len(members)
        places.append(own_places[members])
        slots.append(np.pad(own_slots, ((0, 0), (0, width - own_slots.shape[1])))[members].swapaxes(1, 2))
    places = np.concatenate(places)
    chain = Chain(
        maps=maps,
        codes=xp.array(codes),
        places=xp.asarray(places),
        parameters=values[np.concatenate(slots)],
        order=xp.asarray(np.unique(places, return_index=True)[1]),
        entrances=xp.asarray(entrances[:-1]),
        exits=xp.asarray(exits[:-1]),
        tables=lowered.tables,
    )
    status = lowered.status(values, delta)
    if not chain.is_symplectic:
        on_axis = linearise(*lax.stop_gradient((chain, xp.zeros((len(chain.order), 4)), delta)))
        status = xp.where(xp.isfinite(on_axis.matrices).all(), status, Status.INVALID_INPUT.value)
    return chain, status
