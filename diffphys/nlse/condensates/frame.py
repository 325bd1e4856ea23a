"""The equation in coordinates ξ that expand with a cloud.

With x = bξ along each axis, from the middle of the box, ψ = φ(ξ)·exp(iΣḃx²/(4ab))/√Πb. Then φ has a/b² for
a, and the potential Σbb̈ξ²/(4a). That is exact for any b(t), which is chosen so that φ changes little.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ...core import InputError, is_traced, rk4_step
from ..discrete import field_shape, prepare
from ..equation import Equation
from ..functions import Traced
from ..grid import Grid
from ..observables import energy
from ..pairs import Field, Real, density
from ..terms.contact import Contact
from ..terms.kinds import AbstractGeneral, AbstractLocal, AbstractNonLocal, AbstractTerm, Time
from ..terms.space import Space
from ..terms.traced import prepared, trace_terms

Axes = Float[Array, " axes"]
STRAIN = 1e-2  # by which the cloud is stretched to measure its pressure
FILLED = 0.05  # of the peak density: a gas that has more on a face repeats along that axis


class Scales(eqx.Module):
    """b = initial + speed·(√(delay² + t²) − delay), which is exact for an ideal gas and across a cigar."""

    speed: Axes
    delay: Axes
    initial: Axes

    def __call__(self, t: Any) -> Axes:
        return self.initial + self.speed * t**2 / (jnp.hypot(self.delay, t) + self.delay)

    def rate(self, t: Any) -> Axes:
        return self.speed * t / jnp.hypot(self.delay, t)

    def acceleration(self, t: Any) -> Axes:
        return self.speed * self.delay**2 / jnp.hypot(self.delay, t) ** 3


def offsets(grid: Grid) -> list[np.ndarray]:
    return [x - np.mean(ends) for x, ends in zip(grid.coordinates, grid.bounds, strict=True)]


class _Dispersion(eqx.Module):
    a: Float[Array, "components axes"]
    scales: Scales

    def __call__(self, t: Time) -> Array:
        return self.a / self.scales(t) ** 2


class _Inertia(eqx.Module):
    a: Float[Array, "components axes"]
    scales: Scales
    grid: Grid = eqx.field(static=True)

    def __call__(self, t: Time, *coordinates: Any) -> Real:
        return quadratic(self.scales(t) * self.scales.acceleration(t) / (4 * self.a), self.grid)


def quadratic(factors: Float[Array, "components axes"], grid: Grid) -> Real:
    """Σ factor·ξ², with an axis for the components if they differ."""
    total = sum(jnp.tensordot(factors[:, k], x**2, 0) for k, x in enumerate(offsets(grid)))
    return jnp.asarray(total)[0] if len(factors) == 1 else jnp.asarray(total)


class _Stretched(AbstractTerm):
    term: Any
    scales: Scales

    def _space(self, t: Time, space: Space) -> tuple[Space, Array]:
        """That of the laboratory, and how much larger its cells are."""
        scales = self.scales(t).astype(space.dtype)
        return dataclasses.replace(space, scales=scales), scales.prod()


class _Local(_Stretched, AbstractLocal):
    space: Space = eqx.field(static=True)

    def energy_density(self, n: Real, t: Time, *coordinates: Any) -> Real:
        space, volume = self._space(t, self.space)
        return volume * self.term.energy_density(n / volume, t, *space.coordinates)


class _NonLocal(_Stretched, AbstractNonLocal):
    def potential(self, n: Real, t: Time, space: Space) -> Any:
        space, volume = self._space(t, space)
        return self.term.potential(n / volume, t, space)

    def drive(self, n: Real, t: Time, space: Space) -> Any:
        n = n / self._space(t, space)[1]
        return self.term.potential(n, t, space) if (own := self.term.drive(n, t, space)) is None else own


class _General(_Stretched, AbstractGeneral):
    keeps_norm: bool = eqx.field(static=True)  # pyright: ignore[reportIncompatibleVariableOverride]
    mixes_components: bool = eqx.field(static=True)  # pyright: ignore[reportIncompatibleVariableOverride]

    def energy_density(self, psi: Field, t: Time, space: Space) -> Real | None:
        return self._call("energy_density", 1.0, psi, t, space)

    def apply(self, psi: Field, t: Time, space: Space) -> Any:
        return self._call("apply", 0.5, psi, t, space)

    def flow(self, psi: Field, t: Time, dt: Time, space: Space) -> Field | None:
        return self._call("flow", 0.5, psi, t, space, dt)

    def _call(self, method: str, power: float, psi: Field, t: Time, space: Space, *dt: Time) -> Array | None:
        space, volume = self._space(t, space)
        values = getattr(self.term, method)(psi * lax.rsqrt(volume), t, *dt, space)
        return None if values is None else values * volume**power


def _is_pointwise(term: AbstractGeneral) -> bool:
    kind = type(term)
    return term.is_pointwise and kind.filter is AbstractGeneral.filter and kind.kick is AbstractGeneral.kick


def _parts(term: AbstractTerm, space: Space) -> Iterator[AbstractTerm]:
    """Non-local ones are not prepared, since their kernels change as the grid grows."""
    return prepared(term, space, kept=(AbstractNonLocal,))


def _require_free_of_the_grid(given: AbstractTerm, space: Space) -> None:
    """Refuse a term that would not notice that the grid has grown."""
    name, n = "s" if isinstance(given, Contact) else type(given).__name__, np.zeros(space.shape)
    for term in _parts(given, space):
        arrays = jax.tree.leaves(term)
        if isinstance(term, AbstractLocal):  # a function may close over them
            arrays += Traced(term.energy_density, (n, 0.0, *space.coordinates)).constants
        fields = [np.shape(array) for array in arrays if np.ndim(array) >= space.grid.ndim]
        if any(n == m for shape in fields for n, m in zip(shape[::-1], space.grid.shape[::-1], strict=False)):
            raise InputError(
                f"{name} holds an array on the grid, which would expand with the cloud. State it as a "
                "function of t and the coordinates."
            )
        if isinstance(term, AbstractNonLocal) and not _reads_scales(term, space):
            raise InputError(
                f"An expanding frame cannot take {name}: its kernel or potential must follow the growing "
                "grid. Compute it in each call, from the wavenumbers or space.spacing, and not in prepare."
            )


def _reads_scales(term: AbstractNonLocal, space: Space) -> bool:
    def potential(scales: Axes, n: Real) -> Any:
        return term.potential(n, jnp.zeros(()), dataclasses.replace(space, scales=scales))

    try:
        return Traced(potential, (np.ones(space.grid.ndim), np.zeros(space.shape))).reads(0)
    except (TypeError, ValueError):
        trace_terms([term], space, 0.0, False)  # names the cause, unless the term works once it is prepared
        return False


def _stretched(terms: Sequence[AbstractTerm], scales: Scales, space: Space) -> list[AbstractTerm]:
    found = []
    for given in terms:
        for term in _parts(given, space):
            if isinstance(term, AbstractLocal):
                found.append(_Local(term, scales, space))
            elif isinstance(term, AbstractNonLocal):
                found.append(_NonLocal(term, scales))
            elif isinstance(term, AbstractGeneral) and _is_pointwise(term):
                mixes = term.mixes_components
                found.append(
                    _General(term=term, scales=scales, keeps_norm=term.keeps_norm, mixes_components=mixes)
                )
            else:
                raise InputError(
                    f"An expanding frame cannot take {type(given).__name__}: it takes local and non-local "
                    "terms, and general ones whose class sets is_pointwise and has no filter or kick."
                )
    return found


def _listed(equation: Equation, grid: Grid) -> tuple[list[AbstractTerm], Space]:
    components = field_shape(equation, grid)[: -grid.ndim]
    space = Space(grid, components[0] if components else None)
    return [Contact(equation.s, bool(components)), *equation.terms], space


def _interactions(equation: Equation, grid: Grid, scales: Scales) -> tuple[np.ndarray, list[AbstractTerm]]:
    """An s of zeros that keeps the components, and the terms in the frame, with the true s among them."""
    terms, space = _listed(equation, grid)
    return np.zeros(space.shape[: -grid.ndim] * 2), _stretched(terms, scales, space)


def dispersions(equation: Equation, grid: Grid) -> Float[Array, "components axes"]:
    """The equation's a, with one row if that serves all components."""
    if callable(a := equation.a) or not (is_traced(a) or np.asarray(a).min() > 0):
        raise InputError("An expanding frame needs an a that is constant and positive.")
    terms = prepare(Equation(a, np.zeros(field_shape(equation, grid)[: -grid.ndim] * 2)), grid)
    return jnp.stack([terms.a_along(axis).ravel() for axis in grid.axes], 1)


def expanding(equation: Equation, grid: Grid, scales: Scales) -> Equation:
    """The equation of φ, without the trap and the rotation."""
    a, (s, terms) = dispersions(equation, grid), _interactions(equation, grid, scales)
    mixes = equation.rabi is not None or any(isinstance(x, _General) and x.mixes_components for x in terms)
    if mixes and len(a) > 1 and (is_traced(a) or np.ptp(np.asarray(a), axis=0).any()):
        raise InputError("An expanding frame needs one a for all components, if rabi or a term mixes them.")
    kept = {"absorption": equation.absorption, "rabi": equation.rabi}
    return Equation(_Dispersion(a, scales), s, _Inertia(a, scales, grid), terms=terms, **kept)


def follow(equation: Equation, grid: Grid, psi: Field) -> Scales:
    """The scales of a cloud that keeps its shape, driven by its kinetic energy and by its pressure.

    An axis along which the gas repeats keeps its length.
    """
    listed, space = _listed(equation, grid)
    for term in listed:
        _require_free_of_the_grid(term, space)
    ones, strained = jnp.ones(grid.ndim), []
    for strain in np.concatenate([np.eye(grid.ndim), -np.eye(grid.ndim)]) * STRAIN:
        s, terms = _interactions(equation, grid, Scales(0 * ones, ones, jnp.exp(strain)))
        terms = [term for term in terms if not isinstance(term, AbstractGeneral)]
        strained.append(energy(Equation(0.0, s, terms=terms), grid, psi))
    parts = [*listed, *(part for term in listed for part in _parts(term, space))]
    repeats = jnp.array([any(axis in part.repeating_axes(grid) for part in parts) for axis in grid.axes])
    return _follow(psi, dispersions(equation, grid), jnp.stack(strained).reshape(2, -1), repeats, grid)


def _fills(psi: Field, axis: int) -> Array:
    """Whether the gas goes on through the faces of an axis. Noise, which has no coherence, does not count."""
    products = jnp.moveaxis(psi.conj() * jnp.roll(psi, 1, axis), axis, 0)
    profile = jnp.abs(products.reshape(len(products), -1).sum(1))
    return profile[0] > FILLED * profile.max()


@eqx.filter_jit
def _follow(psi: Field, a: Array, strained: Float[Array, "2 axes"], repeats: Array, grid: Grid) -> Scales:
    space, psi = Space(grid), psi.reshape(-1, *grid.shape)
    inertia = jnp.stack([space.integrate(density(psi) * x**2) for x in offsets(grid)], 1) / (2 * a)
    kinetic = jnp.stack([space.integrate(density(space.slope(psi, k))) for k in range(grid.ndim)], 1) * 2 * a
    inertia, kinetic, pressure = inertia.sum(0), kinetic.sum(0), (strained[1] - strained[0]) / (2 * STRAIN)
    # Attraction holds the cloud back, and a bound one hardly expands.
    total = jnp.maximum(kinetic + pressure, 1e-12 * kinetic.max() + 1e-100) / inertia
    repulsive = jnp.maximum(pressure, 0) / inertia
    repeats |= jnp.stack([_fills(psi, axis) & (axis not in grid.walled_axes) for axis in grid.axes])

    def rate(_: Any, state: Array) -> Array:  # after Castin and Dum (1996), with the kinetic energy added
        b, speed = state
        return jnp.stack([speed, ~repeats * ((total - repulsive) / b**3 + repulsive / (b * b.prod()))])

    steps = 0.02 * 1.1 ** np.arange(120) * lax.rsqrt(total.max())
    start = jnp.stack([jnp.ones(grid.ndim), jnp.zeros(grid.ndim)])
    (_, speed), _ = lax.scan(lambda state, dt: (rk4_step(rate, 0.0, state, dt), None), start, steps)
    return Scales(speed, jnp.where(repeats, 1, speed / total), start[0])
