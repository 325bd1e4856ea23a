"""The symmetries of an equation: those that force a vortex or a node on a guess, and free turns.

A state with such a node is a saddle of the energy, from which rounding errors alone would lead a minimisation
away. It is a minimum among the states of its symmetry, so the search is projected onto those.
"""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ..grid import Grid, along
from ..pairs import Field
from .energy import EnergyFunctional, Vector, tangent

# The share of the norm that may break a symmetry. A vortex written as exp(iθ) breaks it at its centre.
TURN_TOLERANCE, MIRROR_TOLERANCE = 0.05, 1e-4


def symmetry_projector(functional: EnergyFunctional, u: Vector) -> Callable[[Vector], Vector]:
    """Projects onto the states that change phase as `u` does under turns and mirrors about the middle.

    Only operations that leave the equation unchanged count. One that leaves the guess unchanged too forces
    no node, and is left free to break. Under rotation nothing is kept, since vortices enter and leave.
    """
    terms, grid, guess = functional.terms, functional.grid, functional.state(u)
    axes, commutes = tuple(grid.axes), _commuting(functional, guess)
    weights = (jnp.abs(guess) ** 2).sum(axes, keepdims=True)
    kept = []
    for k, (operation, roots, tolerance) in enumerate(_operations(grid)):
        overlaps = (guess.conj() * operation(guess)).sum(axes, keepdims=True)
        common = overlaps.sum(keepdims=True) if terms.mixes_components else overlaps
        turns = jnp.round(jnp.angle(common) * roots / (2 * np.pi))
        phase = jnp.exp(-2j * np.pi * turns / roots)
        holds = ((phase * overlaps).real >= (1 - tolerance) * weights).all() & (turns != 0).any()
        holds &= commutes[k]
        if terms.potential is not None:
            potential = functional.inside(terms.potential)
            holds &= (jnp.abs(operation(potential) - potential) <= 1e-12 * jnp.abs(potential).max()).all()
        if terms.rotation is not None:
            holds &= terms.rotation == 0
        kept.append((operation, roots, phase, holds))

    def project(field: Field) -> Field:
        for operation, roots, phase, holds in kept:
            if roots == 4:
                field = jnp.where(holds, (field + phase**2 * operation(operation(field))) / 2, field)
            field = jnp.where(holds, (field + phase * operation(field)) / 2, field)
        return field

    is_any = jnp.stack([row[-1] for row in kept]).any()
    return lambda u: lax.cond(is_any, functools.partial(functional.on_field, project), lambda same: same, u)


def free_turns(functional: EnergyFunctional, u: Vector) -> list[Vector]:
    """The change of `u` as it turns about the middle in each periodic plane, or zero if it is not free to.

    It is free if H commutes with the turn on a lopsided Gaussian, which the grid resolves better than `u`.
    """
    grid = functional.grid
    planes = list(itertools.combinations([axis for axis in grid.axes if axis not in grid.walled_axes], 2))
    if not planes:
        return []
    middle, lengths = np.mean(grid.bounds, axis=1), np.ptp(grid.bounds, axis=1)
    offsets = [jnp.asarray(x - centre) for x, centre in zip(grid.coordinates, middle, strict=True)]
    scaled = [13 * x / length for x, length in zip(offsets, lengths, strict=True)]
    cloud = jnp.exp(sum((0.2 + 0.1j * k) * x - x**2 / 2 for k, x in enumerate(scaled)))
    probe = functional.from_psi(jnp.broadcast_to(cloud, (functional.components, *grid.shape)))

    def turned(v: Vector) -> Array:
        def in_plane(first: int, second: int, field: Field) -> Field:
            whole, slope = functional.padded(field), functional.space.slope
            return functional.inside(
                offsets[first] * slope(whole, second) - offsets[second] * slope(whole, first)
            )

        return jnp.stack([functional.on_field(functools.partial(in_plane, *plane), v) for plane in planes])

    image, derivative = jax.linearize(functional.hamiltonian, probe)
    of_probe, of_image, of_state = lax.map(turned, jnp.stack([probe, image, u]))
    errors, turns = lax.map(derivative, of_probe) - of_image, [tangent(u, turn) for turn in of_state]
    return [
        turn * ((jnp.linalg.norm(error) < 1e-5 * jnp.linalg.norm(image)) & (jnp.linalg.norm(turn) > 1e-2))
        for turn, error in zip(turns, errors, strict=True)
    ]


def _commuting(functional: EnergyFunctional, guess: Field) -> Array:
    """For each operation, whether the terms beyond the cubic equation commute with it on an uneven state."""
    operations = [operation for operation, _, _ in _operations(functional.grid)]
    if functional.terms.is_plain:
        return jnp.ones(len(operations), bool)
    grid, probe = functional.grid, guess
    for axis in grid.axes:
        angle = 2 * np.pi * np.arange(guess.shape[axis]) / guess.shape[axis]
        probe *= along(axis, 1 + np.exp(1j * axis) * np.sin(angle + axis) / 3)
    image = functional.on_state(probe)

    def commutes(k: Array) -> Array:
        state, expected = (lax.switch(k, operations, field) for field in (probe, image))
        return jnp.linalg.norm(functional.on_state(state) - expected) <= 1e-4 * jnp.linalg.norm(image)

    return lax.map(commutes, jnp.arange(len(operations)))


def _operations(grid: Grid) -> list[tuple[Callable[[Array], Array], int, float]]:
    """The mirrors, half turns and quarter turns of the grid, each with its order and tolerance."""

    def mirror(axes: tuple[int, ...], field: Array) -> Array:
        periodic = tuple(axis for axis in axes if axis not in grid.walled_axes)
        return jnp.roll(jnp.flip(field, axes), 1, periodic) if periodic else jnp.flip(field, axes)

    def quarter_turn(first: int, second: int, field: Array) -> Array:
        return mirror((first,), jnp.swapaxes(field, first, second))

    operations = [(functools.partial(mirror, (axis,)), 2, MIRROR_TOLERANCE) for axis in grid.axes]
    for plane in itertools.combinations(grid.axes, 2):
        operations.append((functools.partial(mirror, plane), 2, TURN_TOLERANCE))
        if len({(grid.shape[k], grid.spacing[k], k in grid.walled_axes) for k in plane}) == 1:
            operations.append((functools.partial(quarter_turn, *plane), 4, TURN_TOLERANCE))
    return operations
