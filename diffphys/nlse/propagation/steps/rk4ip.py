"""Runge-Kutta steps in the interaction picture (Hult 2007): L is solved exactly, and the rest to order 4."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ...discrete import Terms
from ...pairs import Field, density, scaled
from ...terms.space import Space
from . import fourier
from .coalescing import coalescer
from .fourier import Peaks, Propagator
from .loops import Block, Plan, repeat, stage_times
from .slabs import face_densities


class Stepper:
    """Steps of the spectrum. Its slope in the interaction picture is −i times `action`."""

    def __init__(self, terms: Terms, space: Space, plan: Plan) -> None:
        self.terms, self.space, self.plan, self.coalesced = terms, space, plan, coalescer(plan)

    def forward(self, psi: Field) -> Field:
        return fourier.forward(self.coalesced(psi), tuple(self.space.grid.axes), self.space.grid, self.plan)

    def backward(self, spectrum: Field) -> Field:
        return fourier.backward(
            self.coalesced(spectrum), tuple(self.space.grid.axes), self.space.grid, self.plan
        )

    def tail(self, spectrum: Field) -> jax.Array:
        axes = self.space.grid.axes
        return fourier.tail_of(fourier.power_of(self.terms.balanced(spectrum), axes), axes, self.plan.mesh)

    def faces(self, psi: Field) -> jax.Array:
        return face_densities(density(self.terms.balanced(psi)), self.space.grid, self.plan.mesh)

    def kick(self, dt: Any, action: Field) -> jax.Array:
        """Σ|δψ|² of what an action adds to ψ in a step."""
        return dt**2 * fourier.squared_norm(self.terms, action) / math.prod(self.space.grid.points)

    def action(self, t: Any, psi: Field) -> Field:
        """The transform of Wψ + N. Terms without a filter share one transform."""
        now, plain, spectra = self.terms.at(t, self.space.grid), [], []
        extra = now.extra
        if extra is None or extra.is_cubic or extra.local or extra.non_local or now.potential is not None:
            plain.append(scaled(psi, -now.frequency(density(psi))))
        for term in now.general:
            values, factor = jnp.asarray(term.apply(psi, now.t, self.space), psi.dtype), term.filter(now.t)
            if factor is None:
                plain.append(values)
            else:
                spectra.append(_times(jnp.asarray(factor), self.forward(values)))
        spectra += [self.forward(functools.reduce(jnp.add, plain))] if plain else []
        return functools.reduce(jnp.add, spectra or [jnp.zeros_like(psi)])

    def first_action(self, t: Any, dt: Any, psi: Field) -> Field:
        return self.action(stage_times(self.terms, t, dt)[0], psi)

    def last_action(self, t: Any, dt: Any, psi: Field) -> Field:
        return self.action(stage_times(self.terms, t, dt)[2], psi)

    def halves(self, t: Any, dt: Any) -> tuple[Propagator, Propagator]:
        """exp(−i∫L dt) over each half of a step: by a parabola if L moves, and Magnus's term if a matrix."""
        grid, platform = self.space.grid, self.plan.platform
        early, middle, late = (
            fourier.whole_symbol(self.terms.at(time, grid), grid) for time in stage_times(self.terms, t, dt)
        )
        if not self.terms.linear_part_moves:
            return (half := fourier.exponential(dt / 2 * middle, grid, platform)), half
        first, second = (dt / 24 * (5 * a + 8 * middle - b) for a, b in ((early, late), (late, early)))
        if middle.ndim == grid.ndim + 2:
            first += 1j * dt**2 / 48 * _commutator(early, middle)
            second += 1j * dt**2 / 48 * _commutator(middle, late)
        return fourier.exponential(first, grid, platform), fourier.exponential(second, grid, platform)

    def step(
        self, t: Any, dt: Any, spectrum: Field, k1: Field, halves: tuple[Callable[[Field], Field], ...]
    ) -> tuple[Field, Field]:
        """The spectrum after a step, and the action of the last stage. `k1` is that of the first."""
        (_, middle, late), (to_middle, to_end) = stage_times(self.terms, t, dt), halves

        def moved(spectrum: Field, action: Field, share: float) -> Field:
            weight = (share * dt).astype(self.space.dtype)
            return spectrum + jax.lax.complex(action.imag * weight, action.real * -weight)

        centre, k1 = to_middle(spectrum), to_middle(k1)
        k2 = self.action(middle, self.backward(moved(centre, k1, 1 / 2)))
        k3 = self.action(middle, self.backward(moved(centre, k2, 1 / 2)))
        k4 = self.action(late, self.backward(to_end(moved(centre, k3, 1))))
        return moved(to_end(moved(moved(centre, k1, 1 / 6), k2 + k3, 1 / 3)), k4, 1 / 6), k4


def _times(factor: jax.Array, spectrum: Field) -> Field:
    if jnp.iscomplexobj(factor):
        return factor.astype(spectrum.dtype) * spectrum
    return scaled(spectrum, factor.astype(spectrum.real.dtype))


def _commutator(first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.einsum("ij...,jk...->ik...", first, second) - jnp.einsum("ij...,jk...->ik...", second, first)


def advance(terms: Terms, psi: Field, block: Block, plan: Plan, space: Space) -> tuple[Field, Peaks]:
    stepper, dt = Stepper(terms, space, plan), block.dt
    kept = None if terms.linear_part_moves else stepper.halves(block.start, dt)

    def step(t: Any, carry: tuple[Field, Peaks]) -> tuple[Field, Peaks]:
        spectrum, peaks = carry
        psi = stepper.backward(spectrum)
        peaks = peaks.raised(stepper.tail(spectrum), stepper.faces(psi))
        k1 = stepper.first_action(t, dt, psi)
        peaks = peaks.with_kick(stepper.kick(dt, k1), block.step_at(t))
        spectrum, _ = stepper.step(t, dt, spectrum, k1, kept or stepper.halves(t, dt))
        if terms.extra is not None and terms.extra.is_noisy:
            middle = terms.at(t + dt / 2, space.grid)
            spectrum = stepper.forward(fourier.with_noise(middle, stepper.backward(spectrum), t, block))
        return spectrum, peaks

    # Under `vmap` the members have their own numbers of steps, and a GPU would take both of its loops.
    looping = plan if plan.reversible else plan._replace(platform="cpu")
    spectrum, peaks = repeat(step, (stepper.forward(psi), Peaks.none(space.grid, plan.size)), block, looping)
    return stepper.backward(spectrum), peaks
