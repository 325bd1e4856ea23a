"""A term of each kind from a plain function. Its keyword parameters can be fitted and batched."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array

from ...core import InputError
from ...core.quantities import user_field
from ...core.user_functions import call_traced
from ..functions import Function, as_coefficient, as_function, value_at
from ..pairs import Field, Real
from .kinds import AbstractGeneral, AbstractLocal, AbstractNonLocal, AbstractSpectral, Time
from .space import Space


class _Stated(eqx.Module):
    function: Any = user_field()
    parameters: dict[str, Any] = user_field()

    def _state(self, name: str, function: Any, parameters: dict[str, Any]) -> None:
        self.function = as_function(name, function)
        self.parameters = {key: as_coefficient(key, x, real=False) for key, x in parameters.items()}

    def _call(self, function: Any, t: Time, arguments: tuple[Any, ...], takes: str) -> Array:
        function = function.function if isinstance(function, Function) else function
        if self.parameters:
            function = functools.partial(function, **{k: value_at(x, t) for k, x in self.parameters.items()})
        takes = f"({', '.join([takes, *self.parameters])})"
        return call_traced(f"The function of {type(self).__name__}", function, *arguments, takes=takes)


def _names(axes: tuple[Any, ...], prefix: str = "") -> str:
    return ", ".join(prefix + name for name in "xyz"[: len(axes)])


class Spectral(_Stated, AbstractSpectral):
    """L(k, t) in iψₜ = Lψ + …: any dispersion, walk-off, gain, a filter, spin-orbit coupling.

    Args:
        symbol: A function `(t, *wavenumbers, **parameters)`. Its value broadcasts to ψ, and a negative
            imaginary part is a loss. With one more axis than ψ it is a Hermitian matrix of the components.
        **parameters: Numbers, arrays, or functions of t.
    """

    def __init__(self, symbol: Callable[..., Any], **parameters: Any) -> None:
        self._state("symbol", symbol, parameters)

    def symbol(self, t: Time, *wavenumbers: Any) -> Array:
        return self._call(self.function, t, (t, *wavenumbers), f"t, {_names(wavenumbers, 'k')}")


class Local(_Stated, AbstractLocal):
    """An energy density e, which adds W = ∂e/∂n to the potential: a quintic term, or saturation.

    Args:
        energy_density: A function `(n, t, *coordinates, **parameters)` that works point by point. n is |ψ|²,
            with any components along its first axis.
        **parameters: Numbers, arrays, or functions of t.
    """

    def __init__(self, energy_density: Callable[..., Any], **parameters: Any) -> None:
        self._state("energy_density", energy_density, parameters)

    def energy_density(self, n: Real, t: Time, *coordinates: Any) -> Array:
        return self._call(self.function, t, (n, t, *coordinates), f"n, t, {_names(coordinates)}")


class NonLocal(_Stated, AbstractNonLocal):
    """The potential W = U∗n on a periodic grid, with the energy ½∫nW: gravity, soft cores, thermal media.

    Args:
        kernel: A function `(t, *wavenumbers, **parameters)` that gives the real Ũ(k) = ∫U exp(−ikx) dx. It
            acts on the total density. With two more axes in front it is a matrix of the components.
        **parameters: Numbers, arrays, or functions of t.
    """

    def __init__(self, kernel: Callable[..., Any], **parameters: Any) -> None:
        self._state("kernel", kernel, parameters)

    def kernel(self, t: Time, *wavenumbers: Any) -> Array:
        return self._call(self.function, t, (t, *wavenumbers), f"t, {_names(wavenumbers, 'k')}")


class General(_Stated, AbstractGeneral):
    """Any N[ψ, t] in iψₜ = … + N: a pump, a nonlinear loss, the mixing of components.

    Args:
        apply: A function `(psi, t, *coordinates, **parameters)` that gives N. A loss at the rate γ is −iγψ.
        energy_density: In place of `apply`, a real function of the same arguments. N is then δE/δψ*, and
            the term has an energy and stationary states.
        flow: A function `(psi, t, dt, *coordinates, **parameters)` that solves iψₜ = N over `dt`, with the
            coefficients of time t. Without it `SplitStep` takes Runge-Kutta steps for this term.
        **parameters: Numbers, arrays, or functions of t.
    """

    exact_flow: Any = user_field()
    is_energy: bool = eqx.field(static=True)

    def __init__(
        self,
        apply: Callable[..., Any] | None = None,
        *,
        energy_density: Callable[..., Any] | None = None,
        flow: Callable[..., Any] | None = None,
        **parameters: Any,
    ) -> None:
        if (apply is None) == (energy_density is None):
            raise InputError("General takes either apply or energy_density.")
        self.is_energy, self.exact_flow = apply is None, None if flow is None else as_function("flow", flow)
        self._state(*(("energy_density", energy_density) if apply is None else ("apply", apply)), parameters)

    def energy_density(self, psi: Field, t: Time, space: Space) -> Array | None:
        return self._value(psi, t, space) if self.is_energy else None

    def apply(self, psi: Field, t: Time, space: Space) -> Any:
        return super().apply(psi, t, space) if self.is_energy else self._value(psi, t, space)

    def flow(self, psi: Field, t: Time, dt: Time, space: Space) -> Array | None:
        if self.exact_flow is None:
            return None
        x = space.coordinates
        return self._call(self.exact_flow, t, (psi, t, dt, *x), f"psi, t, dt, {_names(x)}")

    def _value(self, psi: Field, t: Time, space: Space) -> Array:
        x = space.coordinates
        return self._call(self.function, t, (psi, t, *x), f"psi, t, {_names(x)}")
