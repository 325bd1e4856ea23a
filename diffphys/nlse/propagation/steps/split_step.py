"""Split-step Fourier steps: the derivatives are solved exactly in Fourier space, and the rest on the grid."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...calculus import phase
from ...discrete import Terms
from ...grid import Grid, wavenumbers
from ...pairs import Field, Real, density
from ...terms.rotation import Rotation
from ...terms.space import Space
from . import components, fourier
from .coalescing import coalescer
from .fourier import Peaks, Propagator
from .loops import Block, Plan, repeat
from .slabs import face_densities

Flow = Callable[[Field], Field]

_OUTER = 1 / (2 - 2 ** (1 / 3))
COMPOSITIONS = {2: (1.0,), 4: (_OUTER, 1 - 2 * _OUTER, _OUTER)}  # of Strang steps; Yoshida 1990


def _kinetic(terms: Terms, grid: Grid, axis: int) -> Real:
    """The energy of motion along an axis. With rotation it also depends on the position along the other."""
    energy = terms.a_along(axis) * wavenumbers(grid, axis) ** 2
    if terms.rotation is not None and axis in grid.axes[:2]:
        energy += Rotation(terms.rotation).symbol_along(axis, grid)
    return energy


def _propagator(terms: Terms, dt: Any, axes: tuple[int, ...], grid: Grid, platform: str) -> Propagator:
    """The motion along `axes`. The spectral terms go with that along the first."""
    if not terms.symbols or grid.axes[0] not in axes:
        return Propagator([phase(-dt * _kinetic(terms, grid, axis)) for axis in axes])
    if any(symbol.ndim == grid.ndim + 2 for symbol in terms.symbols):
        return fourier.exponential(dt * fourier.whole_symbol(terms, grid), grid, platform)
    others = fourier.exponential(dt * functools.reduce(jnp.add, terms.symbols), grid, platform)
    return Propagator(
        _propagator(terms._replace(extra=None), dt, axes, grid, platform).factors + others.factors
    )


def _local_flows(terms: Terms, dt: Any, space: Space) -> list[Flow | float]:
    """The flows on the grid, in a symmetric order. A number is the share of a step that the phase takes.

    The one in the middle is applied once and the others twice, so that is the one which costs most.
    """
    general, extra = terms._replace(rotation=None).general, terms.extra
    if extra is not None and extra.general and not extra.non_local:
        general, middle = general[:-1], [0.5, general[-1].stepper(terms.t, dt, space), 0.5]
    else:
        middle = [1.0]
    halves = [term.stepper(terms.t, dt / 2, space) for term in general]
    return [*halves, *middle, *halves[::-1]]


def _local_flow(
    terms: Terms, psi: Field, dt: Any, flows: list[Flow | float], space: Space, coalesced: Flow
) -> Field:
    """The phase keeps the density and is exact."""

    def turn(share: float, psi: Field) -> Field:
        angle = share * dt.astype(space.dtype) * terms.frequency(components.each(density, space, psi))
        return components.each(
            lambda psi, angle: psi * phase(coalesced(angle), space.platform), space, psi, angle
        )

    for flow in flows:
        psi = flow(psi) if callable(flow) else turn(flow, psi)
        if terms.extra is not None and len(flows) > 1 and not components.are_apart(space):
            psi = lax.optimization_barrier(psi)  # or XLA computes it again for each component of the next
    return psi


def advance(
    terms: Terms, psi: Field, block: Block, plan: Plan, space: Space, order: int
) -> tuple[Field, Peaks]:
    """The loop carries the spectrum. Where it can, that is half a kinetic step behind, so that halves merge.

    In a rotating frame, motion along y does not commute with that along x and is a further split.
    """
    weights, dt, grid, coalesced = COMPOSITIONS[order], block.dt, space.grid, coalescer(plan)
    apart = () if terms.rotation is None else (grid.axes[1],)
    axes = tuple(axis for axis in grid.axes if axis not in apart)

    def forward(psi: Field, axes: tuple[int, ...]) -> Field:
        return components.each(lambda part: fourier.forward(coalesced(part), axes, grid, plan), space, psi)

    def backward(spectrum: Field, axes: tuple[int, ...]) -> Field:
        return components.each(
            lambda part: fourier.backward(coalesced(part), axes, grid, plan), space, spectrum
        )

    is_lossy = any(jnp.iscomplexobj(x) and x.ndim < grid.ndim + 2 for x in terms.at(0.0, grid).symbols)
    merges = not (terms.linear_part_moves or is_lossy)

    def motion(now: Terms, weight: float, axes: tuple[int, ...] = axes) -> Propagator:
        propagator = _propagator(now, weight * dt, axes, grid, plan.platform)
        # A GPU multiplies the axes' factors faster than it reads their product.
        return propagator.multiplied() if plan.platform == "cpu" else propagator

    def motions(now: Terms, k: int) -> tuple[Propagator, Propagator | None]:
        weight = (weights[k] + merges * weights[k - 1]) / 2
        return motion(now, weight), motion(now, weights[k] / 2, apart) if apart else None

    # What does not move is computed before the loop.
    fixed, substeps = terms.at(0.0, grid), range(len(weights))
    kept_motions = None if terms.linear_part_moves else [motions(fixed, k) for k in substeps]
    flows_move = terms._replace(a=None, potential=None, rotation=None).time_dependent
    kept_flows = None if flows_move else [_local_flows(fixed, w * dt, space) for w in weights]

    def along_y(psi: Field, propagator: Propagator | None) -> tuple[Field, Any]:
        if propagator is None:
            return psi, 0.0
        spectrum = propagator(forward(psi, apart))
        return backward(spectrum, apart), tail(spectrum, apart)

    def tail(spectrum: Field, axes: tuple[int, ...]) -> Array:
        return fourier.tail_of(fourier.power_of(terms.balanced(spectrum), axes), axes, plan.mesh)

    def step(t: Any, carry: tuple[list[Field], Peaks]) -> tuple[list[Field], Peaks]:
        spectrum = psi = jnp.concatenate(carry[0])
        peaks, tail_y = carry[1], 0.0
        for k, w in enumerate(weights):
            now = terms.at(t + (sum(weights[:k]) + w / 2) * dt, grid)
            kinetic, sideways = kept_motions[k] if kept_motions else motions(now, k)
            psi, _ = along_y(backward(kinetic(spectrum), axes), sideways)
            flows = kept_flows[k] if kept_flows else _local_flows(now, w * dt, space)
            before, psi = psi, _local_flow(now, psi, w * dt, flows, space, coalesced)
            if plan.is_watched and k == 0:
                peaks = peaks.with_kick(fourier.squared_norm(terms, psi - before) / w**2, block.step_at(t))
            psi, tail_y = along_y(
                fourier.with_noise(now, psi, t, block) if k == len(weights) // 2 else psi, sideways
            )
            spectrum = forward(psi, axes) if merges else kinetic(forward(psi, axes))
        if plan.check_each_step:
            faces = face_densities(density(terms.balanced(psi)), grid, plan.mesh)
            peaks = peaks.raised(tail(spectrum, axes) + tail_y, faces)
        return components.parts(spectrum, space), peaks

    spectrum = forward(psi, axes)
    spectrum = motion(fixed, -weights[0] / 2)(spectrum) if merges else spectrum
    peaks = Peaks.none(grid, plan.size * plan.is_watched)
    parts, peaks = repeat(step, (components.parts(spectrum, space), peaks), block, plan)
    spectrum = jnp.concatenate(parts)
    end = backward(motion(fixed, weights[0] / 2)(spectrum) if merges else spectrum, axes)
    if psi.dtype != np.complex64 or terms.absorption is not None or not terms.keeps_norm:
        return end, peaks
    # In float32 the rounding of the transforms takes 1e-7 of the norm in every step.
    before, after = (density(lax.stop_gradient(field)).astype(float).sum() for field in (psi, end))
    return end + end * jnp.where(after > 0, jnp.sqrt(before / after) - 1, 0).astype(np.float32), peaks


def resonant_share(terms: Terms, power: Real, densities: Real, dt: Any, grid: Grid) -> Float[Array, ""]:
    """The share of the norm in waves that turn by π or more in a step, where the splitting can feed them.

    The mean field adds to the turn of a wave on a background.
    """
    symbol = fourier.even_symbol(terms, grid)
    turn = dt * jnp.abs(symbol) + jnp.minimum(np.pi / 2, 2 * dt * jnp.abs(terms.stiffness(densities)).mean())
    total = jnp.maximum(power.sum(dtype=float), np.finfo(float).tiny)
    return jnp.where(turn > np.pi, power, 0).sum(dtype=float) / total
