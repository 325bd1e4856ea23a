"""A list of terms as solvers use it: prepared for a grid, checked, and with each method traced."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ...core import InputError
from ...core.user_functions import call_traced
from ..functions import Traced, fitting, fixed_or_traced, is_hermitian, require_finite, require_hermitian
from ..pairs import Field, Real, density, mixed
from .kinds import AbstractGeneral, AbstractLocal, AbstractNonLocal, AbstractSpectral, AbstractTerm, Time
from .space import Space


class MeanField(NamedTuple):
    """A local or non-local term: W, and a local one's energy density or the other's `drive`, of t and n."""

    potential: Traced
    energy_density: Traced | None = None
    drive: Traced | None = None


class TracedGeneral(AbstractGeneral):
    """A general term. Each trace takes the time first, and is None if the term lacks that method."""

    of_apply: Traced
    of_energy: Traced | None
    of_filter: Traced | Array | None
    of_flow: Traced | None
    of_kick: Traced | None

    def apply(self, psi: Field, t: Time, space: Space) -> Field:
        return self.of_apply(t, psi)

    def energy_density(self, psi: Field, t: Time, space: Space) -> Real | None:
        return self.of_energy and self.of_energy(t, psi)

    def filter(self, t: Time, *wavenumbers: Any) -> Array | None:
        return self.of_filter(t) if isinstance(self.of_filter, Traced) else self.of_filter

    def flow(self, psi: Field, t: Time, dt: Time, space: Space) -> Field | None:
        return self.of_flow and self.of_flow(t, psi, dt)

    def kick(self, psi: Field, t: Time, dt: Time, step: Array, space: Space) -> Field | None:
        return self.of_kick and self.of_kick(t, psi, dt, step)


class Extra(eqx.Module):
    """All that an equation has beyond a∇², V, a constant s, absorption, rotation and Rabi coupling.

    Attributes:
        symbols: Of the spectral terms. Those that depend on time are arrays only after `at`.
        t: The time at which the other terms are read.
        without_energy: The names of the terms that have none.
        is_cubic: Whether the equation's constant s may be other than zero.
        is_moving: Whether any term depends on time, until `at` has fixed it.
        open_axes: The periodic axes along which a term takes the box for open space.
    """

    symbols: tuple[Any, ...]
    local: tuple[MeanField, ...]
    non_local: tuple[MeanField, ...]
    general: tuple[TracedGeneral, ...]
    t: Any
    space: Space = eqx.field(static=True)
    without_energy: tuple[str, ...] = eqx.field(static=True)
    keeps_norm: bool = eqx.field(static=True)
    mixes_components: bool = eqx.field(static=True)
    is_cubic: bool = eqx.field(static=True)
    is_moving: bool = eqx.field(static=True)
    open_axes: tuple[int, ...] = eqx.field(static=True)

    def at(self, t: Time) -> "Extra":
        symbols = tuple(x(t) if isinstance(x, Traced) else x for x in self.symbols)
        return dataclasses.replace(self, symbols=symbols, t=t, is_moving=False)

    @property
    def is_noisy(self) -> bool:
        return any(term.of_kick is not None for term in self.general)

    def is_matrix(self, symbol: Array) -> bool:
        return symbol.ndim > len(self.space.shape)

    def valid(self) -> Bool[Array, ""]:
        checks = [
            jnp.isfinite(x).all() & (is_hermitian(x) if self.is_matrix(x) else True) for x in self.symbols
        ]
        return jnp.stack([jnp.asarray(True), *checks]).all()

    def potential(self, n: Real) -> Real | None:
        """W of the local and the non-local terms, if there are any."""
        parts = [term.potential(self.t, n) for term in (*self.local, *self.non_local)]
        return functools.reduce(jnp.add, parts) if parts else None

    def spectral(self, psi: Field) -> Field:
        """Lψ."""
        spectrum = self.space.fft(psi)
        parts = [mixed(x, spectrum) if self.is_matrix(x) else x * spectrum for x in self.symbols]
        return self.space.ifft(functools.reduce(jnp.add, parts))

    def mean_field_energies(self, psi: Field) -> list[Real]:
        """The energy densities of the local and the non-local terms."""
        n = density(psi)
        return [
            term.energy_density(self.t, n) if term.energy_density else n * term.potential(self.t, n) / 2
            for term in (*self.local, *self.non_local)
        ]

    def drives(self, t: Time, psi: Field) -> Iterator[Real]:
        """The rates at which the terms that depend on time change ψ."""
        n, tiny = density(psi), np.finfo(self.space.dtype).tiny
        for term in (*self.local, *self.non_local):
            if term.potential.reads(0):
                yield (term.drive or term.potential)(t, n)
        factors = [(symbol, psi) for symbol in self.symbols]
        for term in self.general:
            if term.of_apply.reads(0):
                yield as_signal(term.of_apply(t, psi)) / jnp.where(n.max() > 0, jnp.sqrt(n.max()), 1)
            if isinstance(term.of_filter, Traced):
                factors.append((term.of_filter, term.of_apply(self.t, psi)))
        for factor, field in factors:
            if isinstance(factor, Traced):
                spectrum = jnp.abs(self.space.fft(psi))
                weights = spectrum * jnp.abs(self.space.fft(field)) / ((spectrum**2).sum() + tiny)
                yield (as_signal(factor(t)) * weights).sum()


def as_signal(values: Array) -> Real:
    """Real values that change if either part of complex ones does."""
    return values.real + 0.7 * values.imag if jnp.iscomplexobj(values) else values


def trace_terms(terms: Sequence[AbstractTerm], space: Space, t: float, is_cubic: bool) -> Extra:
    """The terms on a grid, read at the time `t`."""
    symbols, local, non_local, general, without_energy = [], [], [], [], []
    keeps_norm, mixes = True, False
    for number, given in enumerate(terms):
        name = f"terms[{number}] ({type(given).__name__})"
        for term in prepared(given, space):
            if isinstance(term, AbstractSpectral):
                symbols.append(_symbol(name, term, space))
                value = jax.eval_shape(lambda x: x(np.zeros(())) if callable(x) else x, symbols[-1])
                is_matrix = value.ndim > len(space.shape)
                has_energy = is_closed = is_matrix or value.dtype.kind != "c"
                mixes |= is_matrix
            elif isinstance(term, AbstractGeneral):
                general.append(_general(name, _in_precision(term, space), space))
                has_energy = general[-1].of_energy is not None and general[-1].of_kick is None
                is_closed, mixes = term.keeps_norm, mixes or term.mixes_components
            elif isinstance(term, AbstractLocal | AbstractNonLocal):
                kind = local if isinstance(term, AbstractLocal) else non_local
                kind.append(_mean_field(name, _in_precision(term, space), space))
                has_energy = is_closed = True
            else:
                raise InputError(f"{name} must be of one of the four kinds, or its prepare must return such.")
            without_energy += [] if has_energy else [name]
            keeps_norm &= is_closed
    parts = tuple(symbols), tuple(local), tuple(non_local), tuple(general)
    is_moving = any(trace.reads(0) for trace in traces_in(parts))
    mixes &= space.components is not None
    opened = {axis for term in terms for axis in term.open_axes(space.grid)} - set(space.grid.walled_axes)
    facts = tuple(without_energy), keeps_norm, mixes, is_cubic, is_moving, tuple(sorted(opened))
    return Extra(*parts, np.asarray(t, float), space, *facts)


def traces_in(tree: Any) -> list[Traced]:
    return [x for x in jax.tree.leaves(tree, lambda x: isinstance(x, Traced)) if isinstance(x, Traced)]


def prepared(term: AbstractTerm, space: Space, kept: tuple[type, ...] = ()) -> Iterator[AbstractTerm]:
    """The parts of a term. Those of the classes `kept` are not prepared."""
    parts = term if isinstance(term, kept) else term.prepare(space)
    for part in parts if isinstance(parts, Sequence) else [parts]:
        if not isinstance(part, AbstractTerm):
            raise InputError(f"{type(term).__name__}.prepare must return terms, not {type(part).__name__}.")
        yield from [part] if type(part) is type(term) else prepared(part, space, kept)


def _in_precision(term: Any, space: Space) -> Any:
    def cast(x: Any) -> Any:
        if not eqx.is_inexact_array(x):
            return x
        return x.astype(space.complex_dtype if x.dtype.kind == "c" else space.dtype)

    return term if space.dtype == float else jax.tree.map(cast, term)


def _call(name: str, term: Any, method: str, takes: str, *arguments: Any) -> Array | None:
    values = call_traced(f"{method} of {name}", getattr(term, method), *arguments, takes=takes)
    return None if values is None else jnp.asarray(values)


def _factor(name: str, term: Any, method: str, space: Space) -> Any:
    """A function of t and the wavenumbers: its trace, or its value if it does not read t."""

    def factor(t: Time) -> Array | None:
        values = _call(name, term, method, "(t, *wavenumbers)", t, *space.wavenumbers())
        if values is None:
            return None
        if space.grid.wall:
            raise InputError(f"{name} acts in Fourier space: it needs boundary='periodic' on every axis.")
        is_matrix = space.components and method == "symbol" and values.ndim == len(space.shape) + 1
        shapes = [(space.components, *space.shape)] if is_matrix else [space.grid.shape, space.shape]
        return fitting(f"The {method} of {name}", values.astype(jnp.result_type(values, float)), *shapes)

    return fixed_or_traced(factor, term)


def _symbol(name: str, term: AbstractSpectral, space: Space) -> Any:
    if (symbol := _factor(name, term, "symbol", space)) is None:
        raise InputError(f"The symbol of {name} must be an array, not None.")
    if not callable(symbol):
        require_finite(f"The symbol of {name}", symbol)
        if symbol.ndim > len(space.shape):
            require_hermitian(f"The symbol of {name}", symbol, "State a loss in a term of its own.")
    return symbol


def _real_field(name: str, values: Array | None, space: Space, is_density: bool = True) -> Real:
    if values is None or jnp.iscomplexobj(values):
        raise InputError(f"{name} must be real. State a loss with nlse.General.")
    if is_density and values.shape not in (space.grid.shape, space.shape):
        raise InputError(f"{name} must have one value for each point of {space.shape}, not {values.shape}.")
    return fitting(name, values, space.grid.shape, space.shape).astype(space.dtype)


def _mean_field(name: str, term: AbstractLocal | AbstractNonLocal, space: Space) -> MeanField:
    # Fractional powers and logarithms of n then have finite derivatives where ψ = 0.
    floor = float(np.finfo(space.dtype).tiny) ** 0.4

    def energy_density(t: Time, n: Real) -> Real:
        values = _call(name, term, "energy_density", "(n, t, *coordinates)", n + floor, t, *space.coordinates)
        return _real_field(f"The energy density of {name}", values, space)

    def potential(t: Time, n: Real) -> Real:
        if isinstance(term, AbstractLocal):
            values, pull_back = jax.vjp(functools.partial(energy_density, t), n)
            # Ones that are not concrete, or each coefficient would be kept as an array on the grid.
            return pull_back(1 + 0 * jax.lax.stop_gradient(n if values.shape == n.shape else n[0]))[0]
        values = _call(name, term, "potential", "(n, t, space)", n, t, space)
        return _real_field(f"The potential of {name}", values, space, is_density=False)

    n = jax.ShapeDtypeStruct(space.shape, space.dtype)
    traced = Traced.of_time(potential, term, n)
    if isinstance(term, AbstractLocal):
        return MeanField(traced, Traced.of_time(energy_density, term, n))
    drive = Traced.of_time(lambda t, n: term.drive(n, t, space), term, n) if traced.reads(0) else None
    return MeanField(traced, drive=drive if drive and drive.code.outputs.num_leaves else None)


def _general(name: str, term: AbstractGeneral, space: Space) -> TracedGeneral:
    def traced(method: str, takes: str, *examples: Any, checked: Callable[..., Array]) -> Any:
        def function(t: Time, psi: Field, *rest: Any) -> Array | None:
            values = _call(name, term, method, f"(psi, t, {takes}space)", psi, t, *rest, space)
            return None if values is None else checked(f"The value of {method} of {name}", values, space)

        trace = Traced.of_time(
            function, term, jax.ShapeDtypeStruct(space.shape, space.complex_dtype), *examples
        )
        return trace if trace.code.outputs.num_leaves else None

    def field(name: str, values: Array, space: Space) -> Field:
        values = fitting(name, values, space.grid.shape, space.shape).astype(space.complex_dtype)
        return jnp.broadcast_to(values, space.shape)

    dt, step = np.zeros((), space.dtype), np.zeros((), np.int32)
    energy = traced("energy_density", "", checked=_real_field)
    if (apply := traced("apply", "", checked=field)) is None:
        raise InputError(f"The value of apply of {name} must be an array, not None.")
    flow, kick = (
        traced("flow", "dt, ", dt, checked=field),
        traced("kick", "dt, step, ", dt, step, checked=field),
    )
    return TracedGeneral(apply, energy, _factor(name, term, "filter", space), flow, kick)
