"""An equation on its grid: checked, and with every coefficient shaped to multiply ψ."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ..core import InputError, is_traced
from .equation import Equation, check_rabi, check_rotation
from .functions import (
    Traced,
    fitting,
    fixed_or_traced,
    is_hermitian,
    require_hermitian,
    takes_coordinates,
    value_at,
)
from .grid import Grid, along, require_grid, wavenumbers
from .pairs import Field, Pair, Real, density, mixed, scaled
from .terms.absorption import Absorption
from .terms.contact import Contact
from .terms.kinds import AbstractGeneral
from .terms.rabi import Rabi
from .terms.rotation import Rotation
from .terms.space import Space
from .terms.traced import Extra, as_signal, trace_terms, traces_in


class Terms(NamedTuple):
    """The coefficients of `Equation`, and its other terms. What depends on time is an array only after `at`.

    Attributes:
        a: An array, or a tuple with one for each axis.
        s: Zero if it varies, since it is then one of the `extra` terms.
        balance: In a run, the factors that give all components one norm: see `balanced`.
        origin: The equation's time when the run starts. Steps count their time from zero.
        source: N of the general terms, after `frozen`.
    """

    a: Any
    s: Real
    potential: Any = None
    absorption: Any = None
    rotation: Any = None
    rabi: Any = None
    balance: Real | None = None
    extra: Extra | None = None
    origin: Any = None
    source: Pair | None = None

    @property
    def time_dependent(self) -> bool:
        return any(isinstance(x, Traced) for x in self) or (self.extra is not None and self.extra.is_moving)

    @property
    def is_plain(self) -> bool:
        """Whether this is the cubic equation, with one `a` for all axes and nothing that moves."""
        return self.extra is None and not self.time_dependent and not isinstance(self.a, tuple)

    @property
    def symbols(self) -> tuple[Any, ...]:
        """Those of the spectral terms."""
        return () if self.extra is None else self.extra.symbols

    @property
    def linear_part_moves(self) -> bool:
        return any(isinstance(x, Traced) for x in (self.a, self.rotation, *self.symbols))

    @property
    def mixes_components(self) -> bool:
        return self.rabi is not None or (self.extra is not None and self.extra.mixes_components)

    @property
    def keeps_norm(self) -> bool:
        """Apart from `absorption`."""
        return self.extra is None or self.extra.keeps_norm

    @property
    def t(self) -> Any:
        """The time for the methods of `general` terms."""
        return 0.0 if self.extra is None else self.extra.t

    def at(self, t: Any, grid: Grid) -> "Terms":
        """The terms a time `t` after the start."""
        if not self.time_dependent:
            return self
        t = self._clock(t)
        values = {name: x(t) for name, x in self._asdict().items() if isinstance(x, Traced)}
        for name in {"potential", "absorption"} & values.keys():
            values[name] = _on_grid(jnp.asarray(values[name]), grid)
        return self._replace(**_in_precision(values, self.s.dtype), extra=self.extra and self.extra.at(t))

    def _clock(self, t: Any) -> Array:
        return jnp.asarray(t if self.origin is None else t + self.origin, float)

    def magnitude(self, t: Any) -> Any:
        """The size that sets the rounding of a time `t` after the start."""
        return t if self.origin is None else t + abs(self.origin)

    def drive(self, t: Any, psi: Field, grid: Grid) -> Real:
        """V(t), plus the rates at which all other terms that depend on time change ψ.

        It shows when they jump or pulse, and about what a step misses if it passes over that.
        """
        now, moving = self.at(t, grid), {k for k, x in self._asdict().items() if isinstance(x, Traced)}
        parts = [getattr(now, name) for name in ("potential", "absorption", "rotation") if name in moving]
        if "rabi" in moving:
            parts.append(
                (
                    as_signal(now.rabi)
                    * np.triu(1 + np.sin(np.arange(now.rabi.size)).reshape(now.rabi.shape) / 3)
                ).sum()
            )
        if "a" in moving:
            total = density(psi).sum() + np.finfo(self.s.dtype).tiny
            for axis, h in zip(grid.axes, grid.spacing, strict=True):
                parts.append((now.a_along(axis) * density(jnp.diff(psi, axis=axis))).sum() / (total * h**2))
        if self.extra is not None:
            parts += self.extra.drives(self._clock(t), psi)
        return _on_grid(functools.reduce(jnp.add, parts or [jnp.zeros(())]), grid)

    def numbers(self, grid: Grid) -> Float[Array, " times"]:
        """The times after the start that the numbers in the functions of time could stand for."""
        found = jnp.abs(jnp.concatenate([x.numbers(grid.shape) for x in traces_in(self) if x.reads(0)]))
        return found if self.origin is None else jnp.concatenate([found, -found]) - self.origin

    def where(self, take: Callable[[Any], Real]) -> "Terms":
        """The terms at the points that `take` picks from a field. Any `extra` ones must be `frozen`."""
        potential, absorption, source = jax.tree.map(take, (self.potential, self.absorption, self.source))
        return self._replace(potential=potential, absorption=absorption, source=source)

    def frozen(self, psi: Pair) -> "Terms":
        """With the `extra` terms as their values for this state, so that `local` works on any slice."""
        if (extra := self.extra) is None:
            return self
        potential, source = self.potential, None
        if (mean_field := extra.potential(psi.density())) is not None:
            potential = _on_grid(
                mean_field if potential is None else potential + mean_field, extra.space.grid
            )
        if extra.general:
            parts = [term.whole(psi.joined(), extra.t, extra.space) for term in extra.general]
            source = Pair.of(functools.reduce(jnp.add, parts))
        return self._replace(potential=potential, source=source, extra=None)

    def astype(self, dtype: Any) -> "Terms":
        """The `extra` terms have had their precision from the start."""
        arrays = {
            k: x for k, x in self._asdict().items() if not isinstance(x, Traced | Extra) and k != "origin"
        }
        return self._replace(**_in_precision(arrays, dtype))

    def balanced(self, psi: Array) -> Array:
        """ψ as a run's checks read it, so that an error in a faint component counts as much as in any."""
        return lax.stop_gradient(psi if self.balance is None else psi * self.balance)

    def with_balance(self, psi: Array) -> "Terms":
        """For this initial state. Components that a term mixes are judged as one field."""
        if not self.s.ndim or self.mixes_components:
            return self
        norms = Pair.of(lax.stop_gradient(psi)).density().sum(tuple(range(1, psi.ndim)), keepdims=True)
        return self._replace(balance=jnp.where(norms > 0, jnp.sqrt(norms.max() / norms), 1))

    def valid(self) -> Bool[Array, ""]:
        """What `Equation` demands of concrete values, at one time."""
        checks = [jnp.isfinite(x).all() for x in jax.tree.leaves(self._replace(extra=None))]
        checks += [] if self.absorption is None else [(self.absorption >= 0).all()]
        checks += [] if self.rabi is None else [is_hermitian(self.rabi)]
        checks += [] if self.extra is None else [self.extra.valid()]
        return jnp.stack(checks).all()

    def a_along(self, axis: int) -> Real:
        return self.a[axis] if isinstance(self.a, tuple) else self.a

    def kinetic(self, grid: Grid) -> Real:
        """Σ ak² on a periodic grid."""
        return functools.reduce(jnp.add, [self.a_along(k) * wavenumbers(grid, k) ** 2 for k in grid.axes])

    def symbol(self, grid: Grid) -> tuple[Array, Array | None]:
        """All of L(k): the part that mixes no components, and the matrix if there is one."""
        matrices = [x for x in self.symbols if self.extra and self.extra.is_matrix(x)]
        diagonal = [x for x in self.symbols if self.extra and not self.extra.is_matrix(x)]
        matrix = functools.reduce(jnp.add, matrices) if matrices else None
        return functools.reduce(jnp.add, diagonal, self.kinetic(grid)), matrix

    def interaction(self, density: Real) -> Real:
        """Σₖ sⱼₖ|ψₖ|², less the W of the local and non-local terms."""
        cubic = mixed(self.s, density) if self.s.ndim else self.s * density
        mean_field = self.extra and self.extra.potential(density)
        return cubic if mean_field is None else cubic - mean_field

    def stiffness(self, density: Real) -> Real:
        """How `interaction` changes with the logarithm of the density."""
        return (
            self.interaction(density)
            if self.extra is None
            else jax.jvp(self.interaction, (density,), (density,))[1]
        )

    def frequency(self, density: Real) -> Real:
        """s|ψ|² − W − V."""
        return (
            self.interaction(density)
            if self.potential is None
            else self.interaction(density) - self.potential
        )

    @property
    def general(self) -> list[AbstractGeneral]:
        """The general terms, with Rabi coupling, absorption and rotation."""
        own = (Rabi, self.rabi), (Absorption, self.absorption), (Rotation, self.rotation)
        return [*(kind(x) for kind, x in own if x is not None), *(self.extra.general if self.extra else ())]

    def action(self, psi: Field, space: Space) -> Field:
        """Hψ without a∇² and the spectral terms: the derivative of the energy, if there is one."""
        parts = [term.whole(psi, self.t, space) for term in self.general]
        return functools.reduce(jnp.add, parts, scaled(psi, -self.frequency(density(psi))))

    def energy_densities(self, psi: Field, space: Space) -> list[Real]:
        """Those of all terms but a∇². Each may have an axis for the components."""
        n, cubic, extra = density(psi), self._replace(extra=None), self.extra
        parts = [(cubic.interaction(n) / 2 - cubic.frequency(n)) * n]
        parts += [term.energy_density(psi, self.t, space) for term in self.general]
        if extra is not None:
            parts += extra.mean_field_energies(psi)
            parts += [(psi.conj() * extra.spectral(psi)).real] if extra.symbols else []
        return [jnp.asarray(part) for part in parts if part is not None]

    def local(self, psi: Pair) -> Pair:
        """G in ψ_t = i(a∇²ψ + G), point by point for finite differences and the GPU kernel."""
        total = psi * self.frequency(psi.density())
        if self.absorption is not None:
            total += psi.times_i() * self.absorption
        if (rabi := self.rabi) is not None:
            total -= psi.map(lambda part: mixed(rabi.real, part))
            if jnp.iscomplexobj(rabi):
                total -= psi.times_i().map(lambda part: mixed(rabi.imag, part))
        return total if self.source is None else total - self.source


def _in_precision(tree: Any, dtype: Any) -> Any:
    complex_dtype = np.result_type(dtype, np.complex64)
    return jax.tree.map(lambda x: x.astype(complex_dtype if jnp.iscomplexobj(x) else dtype), tree)


def field_shape(equation: Equation, grid: Grid) -> tuple[int, ...]:
    """That of ψ. It has an axis for components if s is a matrix."""
    if not isinstance(equation, Equation):
        advice = " Only RK4IP takes a Fibre." if type(equation).__name__ == "Fibre" else ""
        raise InputError(f"equation must be an nlse.Equation(a=, s=), not {type(equation).__name__}.{advice}")
    require_grid(grid)
    s, may_be_field = equation.s, True
    if callable(s):
        may_be_field = takes_coordinates(s)
        s = jax.eval_shape(lambda t: _real("s", value_at(equation.s, t, *grid.coordinates, name="s")), 0.0)
    shape = np.shape(s)
    is_field = may_be_field and shape == grid.shape
    if len(shape) not in (2, grid.ndim + 2) or shape[0] != shape[1] or is_field:
        if shape and (len(shape) != grid.ndim or not may_be_field):
            raise InputError(
                f"s must be a number, an array on the grid {grid.shape}, or a square matrix for several "
                f"components, not of shape {shape}. For many equations use jax.vmap."
            )
        fitting("s", s, grid.shape)
        return grid.shape
    fitting("s", s, shape[:2], (*shape[:2], *grid.shape))
    return (shape[0], *grid.shape)


def as_complex(name: str, psi: Any) -> Field:
    try:
        return jnp.asarray(psi, dtype=complex)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real or complex numbers, not {psi!r}.") from error


def as_field(name: str, psi: Any, shape: tuple[int, ...]) -> Field:
    """One state. An axis of length 1, as a function of only some coordinates has, is repeated."""
    psi = as_complex(name, psi)
    if psi.ndim != len(shape) or any(n not in (1, m) for n, m in zip(psi.shape, shape, strict=True)):
        raise InputError(
            f"{name} must have the shape {shape}, not {psi.shape}. Several components need a matrix s, "
            "and many states jax.vmap."
        )
    if not is_traced(psi) and not is_traced(finite := _all_finite(psi)) and not finite:
        raise InputError(f"{name} has values that are not finite.")
    return jnp.broadcast_to(psi, shape)


@jax.jit
def _all_finite(psi: Array) -> Bool[Array, ""]:
    return jnp.isfinite(psi).all()


def prepare(equation: Equation, grid: Grid, start: float = 0.0, **options: Any) -> Terms:
    """The coefficients in float64. A function that does not read the time is evaluated here, once.

    Args:
        start: The time from which `Terms.at` counts.
        **options: Those of `Space`, for the equation's further terms.
    """
    shape, s, potential, listed = field_shape(equation, grid), equation.s, equation.potential, equation.terms
    components = shape[0] if len(shape) > grid.ndim else None
    if equation.rotation is not None and (grid.ndim == 1 or grid.wall == "laplacian_zero"):
        raise InputError("rotation needs a grid of two or three axes whose boundary is not 'laplacian_zero'.")

    def on_grid(name: str, values: Any) -> Real:
        return _on_grid(fitting(name, _real(name, values), grid.shape, shape), grid)

    def rotation(name: str, value: Any) -> Array:
        check_rotation(value)
        return _real(name, value)

    def rabi(name: str, matrix: Any) -> Array:
        check_rabi(matrix, (components,) * 2 if components else ())
        return matrix if callable(equation.rabi) else _symmetric(matrix)

    def read(name: str, shaped: Callable[[str, Any], Any], *coordinates: Any) -> Any:
        if not callable(value := getattr(equation, name)):
            return None if value is None else shaped(name, value)
        return fixed_or_traced(lambda t: shaped(name, value_at(value, t, *coordinates, name=name)), value)

    if components:
        require_hermitian("s", value_at(s, start, *grid.coordinates, name="s"))
    if callable(s) or np.ndim(s) != 2 * bool(components):
        listed, s = (*listed, Contact(s, bool(components))), np.zeros((components,) * 2 if components else ())
    is_cubic = bool(listed) and (is_traced(s) or bool(np.any(np.asarray(s))))
    terms = Terms(
        read("a", functools.partial(_shaped_a, components=components, grid=grid)),
        _symmetric(jnp.asarray(s, float)),
        _traced(potential, grid, shape) if callable(potential) else read("potential", on_grid),
        read("absorption", on_grid, *grid.coordinates),
        read("rotation", rotation),
        read("rabi", rabi),
        extra=trace_terms(listed, Space(grid, components, **options), start, is_cubic) if listed else None,
    )
    return terms._replace(origin=np.asarray(start, float)) if start and terms.time_dependent else terms


def require_energy(terms: Terms, caller: str) -> None:
    if terms.extra is not None and terms.extra.without_energy:
        raise InputError(
            f"{caller} needs an energy, and {terms.extra.without_energy[0]} has none: it gains, loses or is "
            "stated without one. Leave it out of this equation, or state it by its energy_density."
        )


def _real(name: str, values: Any) -> Real:
    if jnp.iscomplexobj(values):
        raise InputError(f"{name} must be real. State a loss or a gain with nlse.Spectral or nlse.General.")
    return jnp.asarray(values, float)


def _shaped_a(name: str, a: Any, components: int | None, grid: Grid) -> Any:
    a, first = _real(name, a), -1 - grid.ndim
    if not a.ndim or a.shape == (components,):
        return along(first, a) if a.ndim else a
    if a.shape in ((grid.ndim,), (1, grid.ndim)):
        each = tuple(a.ravel())
    elif a.shape == (components, grid.ndim):
        each = tuple(along(first, column) for column in a.T)
    else:
        raise InputError(
            f"a must be a number, one for each row of a matrix s, one for each of the {grid.ndim} axes, or "
            f"an array (components, axes), not of shape {a.shape}."
        )
    return each if grid.ndim > 1 else each[0]


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T.conj()) / 2 if matrix.ndim else matrix


def _traced(function: Callable[..., Any], grid: Grid, shape: tuple[int, ...]) -> Traced | Real:
    time = np.zeros(())
    try:
        with jax.ensure_compile_time_eval():
            traced = Traced(function, (time,), grid.coordinates)
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError) as error:
        raise InputError(
            "potential is called with a traced time: write it with jax.numpy, and jnp.where in place of if."
        ) from error
    except TypeError as error:
        names = ", ".join("txyz"[: grid.ndim + 1])
        raise InputError(f"Calling potential({names}) failed: {error}") from error
    value = jax.eval_shape(lambda traced: jnp.asarray(traced(time)), traced)
    if jnp.issubdtype(value.dtype, jnp.complexfloating):
        raise InputError("potential must return real values. Give a loss -i·gamma as absorption=gamma.")
    fitting("The value of potential", value, grid.shape, shape)
    return traced if traced.reads(0) else _on_grid(jnp.asarray(traced(time), float), grid)


def _on_grid(array: Any, grid: Grid) -> Real:
    return jnp.broadcast_to(array, np.broadcast_shapes(np.shape(array), grid.shape))
