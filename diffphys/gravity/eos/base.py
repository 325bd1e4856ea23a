"""The base class of equations of state, which users extend with one function."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ...core import InputError, as_float, is_traced, nan_where
from ...core.arguments import is_staging, known
from .barotrope import HIGHEST_CENTRE, Barotrope, FluidState
from .from_pressure import FLAWS, barotrope_of, physical_range

Function = TypeVar("Function", bound=Callable[..., Any])


class AbstractEOS(eqx.Module):
    """An equation of state of cold matter, in units of G = c = M☉ = 1. Densities are of rest mass.

    For your own, declare its parameters as fields and write `pressure_at`. The rest follows from the first
    law: e + P = dP/dH and ρ = (e + P)·exp(−H). Two attributes are optional, as fields or as properties:

    - `joints`: the values of H at which the pressure has a kink, as at a phase transition.
    - `max_log_enthalpy`: the H up to which the function holds, by default 5. The range ends sooner where the
      matter stops being physical.

    Outside the range the functions of the density raise `InputError`, or give NaN when traced.
    """

    def __check_init__(self) -> None:
        owner = next(cls for cls in type(self).__mro__ if "pressure_at" in vars(cls))
        if owner is AbstractEOS or (isinstance(self, ClosedFormEOS) and owner is not ClosedFormEOS):
            raise InputError(
                f"{type(self).__name__} must subclass AbstractEOS itself, and define pressure_at(self, "
                "log_enthalpy). To build on another equation of state, hold that in a field."
            )

    def pressure_at(self, log_enthalpy: Float[Array, ""]) -> Float[Array, ""]:
        """The pressure, written with `jax.numpy`. It must be continuous, and rise from zero at H = 0.

        Args:
            log_enthalpy: One positive value of H = ln[(e + P)/ρ], which is ln(μ/μ₀) for the baryons' chemical
                potential μ, with μ₀ that at the surface.
        """
        raise NotImplementedError

    def log_enthalpy(self, density: ArrayLike) -> Float[Array, "..."]:
        """H = ln[(e + P)/ρ].

        Args:
            density: ρ, of any shape.
        """
        return self._at(density)[0]

    def pressure(self, density: ArrayLike) -> Float[Array, "..."]:
        """The pressure P.

        Args:
            density: ρ, of any shape.
        """
        return self._at(density)[1].pressure

    def energy_density(self, density: ArrayLike) -> Float[Array, "..."]:
        """The energy density e, which includes the rest mass.

        Args:
            density: ρ, of any shape.
        """
        return self._at(density)[1].energy_density

    def sound_speed_sq(self, density: ArrayLike) -> Float[Array, "..."]:
        """dP/de. Above 1 the matter is acausal.

        Args:
            density: ρ, of any shape.
        """
        return self._at(density)[2]

    def barotrope(self) -> Barotrope:
        """The form that the solvers use."""
        return barotrope_of(*_definition(self))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of the parameters, if this is a batch."""
        try:
            return _probe.eval_shape(self).shape
        except TypeError as error:
            raise InputError(
                f"{type(self).__name__} cannot be traced. In pressure_at write jax.numpy for numpy, and "
                "jnp.where for if, and return one number. Declare a field that holds no numbers as "
                f"eqx.field(static=True). The error was: {str(error).splitlines()[0]}"
            ) from error

    def limitation(self) -> str:
        """What ends the range of the matter, as a sentence with a leading blank, or "" if nothing does."""
        found = _range(self)
        if is_traced(found) or found.flaw < 0:
            return ""
        where = f"above H = {found.highest:.3g}" if found.highest else "from the surface on"
        return f" {type(self).__name__} is not physical {where}: {FLAWS[found.flaw]}."

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        listed = (f"{name}={_shown(value)}" for name, value in values.items())
        return f"{type(self).__name__}({'traced' if is_traced(self) else ', '.join(listed)})"

    @property
    def _is_table(self) -> bool:
        return False

    def _padded(self) -> "AbstractEOS":
        """If this is a table, the same matter in arrays of a standard size."""
        return self

    def _at(self, density: ArrayLike) -> tuple[Array, FluidState, Array]:
        require_eos(self)
        density = as_float("density", density)
        values, bad = _evaluate(self, density)
        if not is_traced(bad) and np.any(bad):
            raise InputError(
                f"density {density[bad][0]:g} is outside the range of {self!r}.{self.limitation()}"
            )
        return values


class ClosedFormEOS(AbstractEOS):
    """Matter whose density and its inverse are known in closed form, which is faster than deriving them."""

    @abc.abstractmethod
    def barotrope(self) -> Barotrope:
        """The form that the solvers use."""

    def pressure_at(self, log_enthalpy: ArrayLike) -> Float[Array, "..."]:
        """The pressure, which is NaN beyond the last row of a table.

        Args:
            log_enthalpy: H, of any shape.
        """
        matter, h = self.barotrope(), as_float("log_enthalpy", log_enthalpy)
        return nan_where((h > 0) & ~matter.covers(h), matter.state(h).pressure)

    @property
    def joints(self) -> Float[Array, " joints"]:
        """The values of H between which the pressure is smooth and slowly varying."""
        return _knots(self)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of the parameters, if this is a batch."""
        return np.broadcast_shapes(*map(np.shape, jax.tree.leaves(self)))

    def limitation(self) -> str:
        """Nothing but the end of a table limits the range."""
        return ""


def flaw_unless_valid(eos: AbstractEOS, need: str) -> str:
    """A `limitation` for matter that is made of parts, which says what they need if they do not fit."""
    return "" if is_traced(valid := _is_valid(eos)) or valid else f" {type(eos).__name__} needs {need}."


def any_table_length(function: Function) -> Function:
    """Pads the concrete table among the arguments of a jitted function, so that other lengths share its code.

    A star that the function returns gets the caller's table back.
    """

    def is_eos(node: Any) -> bool:
        return isinstance(node, AbstractEOS)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments, is_eos)
        eos = next(filter(is_eos, leaves))
        if not eos._is_table or is_traced(leaves) or is_staging():
            return function(*arguments)
        padded = eos._padded()
        result = function(*structure.unflatten(padded if leaf is eos else leaf for leaf in leaves))
        return jax.tree.map(lambda node: eos if is_eos(node) else node, result, is_leaf=is_eos)

    return call  # pyright: ignore[reportReturnType]


def _definition(eos: AbstractEOS) -> tuple[Any, Array, Any]:
    joints = as_float("joints", getattr(eos, "joints", ())).ravel()
    return lambda h: eos.pressure_at(h), joints, getattr(eos, "max_log_enthalpy", HIGHEST_CENTRE)


_probe = jax.jit(lambda eos: jnp.ones(()) * eos.pressure_at(jnp.ones(())))
_knots = jax.jit(lambda eos: eos.barotrope().knots)
_is_valid = jax.jit(lambda eos: eos.barotrope().valid)
_range = jax.jit(lambda eos: physical_range(*_definition(eos)))


def _shown(value: Any) -> str:
    if not eqx.is_array(value) or is_traced(value):
        return repr(value)
    return np.array2string(np.asarray(value), separator=", ", threshold=6, formatter={"all": "{:.8g}".format})


@any_table_length
@jax.jit
def _evaluate(eos: AbstractEOS, density: Array) -> tuple[tuple[Array, FluidState, Array], Array]:
    matter, empty = eos.barotrope(), density == 0
    h = matter.log_enthalpy(jnp.where(empty, 1.0, density))
    bad = ~(empty & matter.valid) & ~((density > 0) & matter.covers(jnp.maximum(h, 1e-300)))
    h = jnp.where(empty, 0, jnp.where(h > 0, h, h - jax.lax.stop_gradient(h) + 1e-300))
    state, speed_sq = matter.sound_speed_sq(h)
    # Just below a joint, a density above the state's is that of two phases at one pressure.
    mixed = (matter.piece(h * (1 + 1e-10)) > matter.piece(h)) & (density > state.density * (1 + 1e-9))
    energy = jnp.where(mixed, density * jnp.exp(h) - state.pressure, state.energy_density)
    return nan_where(bad, (h, state._replace(energy_density=energy), jnp.where(mixed, 0, speed_sq))), bad


def is_causal(eos: AbstractEOS, deepest: Array) -> Bool[Array, "..."]:
    """Whether dP/de ≤ 1 from the surface to each H. A batch of matter goes with the first axes of those."""
    if eos.batch_shape:
        return jax.vmap(is_causal)(eos, deepest)
    return _is_causal(eos, deepest)


@any_table_length
@jax.jit
def _is_causal(eos: AbstractEOS, deepest: Array) -> Array:
    matter = eos.barotrope()
    if not deepest.ndim:
        return matter.is_causal(deepest)
    searched = matter._replace(search_range=(0.0, jnp.nanmax(jnp.append(deepest, 1e-300))))
    return deepest <= searched.causal_limit() * (1 + 2e-9)


def require_eos(eos: Any, for_stars: bool = False) -> None:
    """Refuse anything but one equation of state and, `for_stars`, one that is nowhere physical."""
    if not isinstance(eos, AbstractEOS):
        raise InputError(
            f"eos must be an instance of AbstractEOS, such as a Polytrope, not a {type(eos).__name__}."
        )
    if shape := eos.batch_shape:
        raise InputError(f"eos is a batch, or gives pressures, of shape {shape}: use jax.vmap over a batch.")
    if for_stars and not isinstance(eos, ClosedFormEOS) and known(_range(eos).highest) == 0:
        raise InputError(eos.limitation().strip())
