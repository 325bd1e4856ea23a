"""The solver for the pion's width."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool

from ..core import AbstractResult, InputError, Status, any_member, first_failure, nan_where
from ..core.arguments import (
    as_float,
    bounded,
    common_shape,
    is_staging,
    is_traced,
    require_between,
    require_single,
)
from ..core.arrays import to_numpy
from ..core.devices.backends import on_gpu
from ..core.devices.meshes import MeshLike, mesh_field, placed
from ..core.roots import solve_diagonal
from ..quadrature import Integral, Nested
from ..quadrature.nested import memory_share
from . import collisions
from .amplitudes import CustomAmplitude, njl_amplitude
from .collisions import Gas
from .mean_field import MeanField
from .model import NJL, RangeError, over_arrays
from .phase_shifts import phase_shift_amplitude
from .results import CrossSections, Damping, Rates
from .vacuum import Vacuum

Result = TypeVar("Result", bound=AbstractResult)
Model = NJL | Vacuum | MeanField
Amplitude = Callable[[MeanField, Array, Array, Array], ArrayLike]

_NARROW = 1e-6  # Γ/M below which the width is that among narrow pions, to about this relative error
_MOST_ITERATIONS = 30
_POINTS, _FINER = (20, 12, 12, 12, 8), (48, 16, 16, 16, 24)
_GOAL = 4e-3  # for the estimated error, which is about 40 times the true one


class Width(eqx.Module):
    """The width Γ = R(Γ) of a pion at rest, where R is the five-fold collision integral.

    The equation is that of Blaschke, Volkov and Yudichev (2003). The NJL amplitude is this library's own.

    Attributes:
        points: In each panel, for s, the three masses and the angle: one number, or five. A concrete
            result by the default points is repeated with more if its estimated error is above 4e-3.
        max_error: A result whose estimated relative error is larger fails as unresolved. With None the
            estimate is not made under `jit` unless it is read.
        memory: As for `quadrature.Nested`, and shared by an array of temperatures.
        dtype: float64 or float32.
        throw: Whether a failure with concrete values raises `SolverError`.
        mesh: Devices over which to spread the nodes in s: a `jax.sharding.Mesh`, or a list.
    """

    points: tuple[int, ...] = eqx.field(static=True)
    max_error: float | None = eqx.field(static=True)
    memory: int | None = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    throw: bool = eqx.field(static=True)
    mesh: Mesh | None = mesh_field()

    def __init__(
        self,
        points: int | Sequence[int] = _POINTS,
        *,
        max_error: float | None = 0.05,
        memory: int | None = None,
        dtype: DTypeLike = "float64",
        throw: bool = True,
        mesh: MeshLike = None,
    ) -> None:
        rule = Nested(points, memory=memory, dtype=dtype, mesh=mesh)
        self.points = (rule.points,) * 5 if isinstance(rule.points, int) else rule.points
        if len(self.points) != 5:
            raise InputError(f"points must be one number or five, not {points!r}.")
        self.max_error = None if max_error is None else require_between("max_error", max_error, 0, np.inf)
        self.memory, self.dtype, self.throw, self.mesh = rule.memory, rule.dtype, bool(throw), rule.mesh

    def __call__(self, model: Model, temperature: ArrayLike, amplitude: Amplitude | None = None) -> Damping:
        """The width at a temperature in MeV, or at an array of them.

        Args:
            model: The NJL model, the vacuum, or a mean field that is to hold at every temperature.
            temperature: In MeV, above zero and below an NJL model's dissociation temperature.
            amplitude: W(mean_field, s, t, u). By default `njl_amplitude`, or for the vacuum
                `phase_shift_amplitude`.
        """
        return self._solve(_damping, model, temperature, amplitude)

    def rates(
        self,
        model: Model,
        temperature: ArrayLike,
        width: ArrayLike,
        amplitude: Amplitude | None = None,
    ) -> Rates:
        """The collision rates among pions of a given width. Arrays broadcast.

        Args:
            model: The NJL model, the vacuum, or a mean field to hold at every temperature.
            temperature: In MeV.
            width: Γ of the pions, in MeV.
            amplitude: W(mean_field, s, t, u), with the same default as for a call.
        """
        return self._solve(_rates, model, temperature, amplitude, bounded("width", width))

    def cross_sections(
        self,
        model: Model,
        temperature: ArrayLike,
        width: ArrayLike,
        momentum: ArrayLike,
        mass_sq: ArrayLike | None = None,
        amplitude: Amplitude | None = None,
    ) -> CrossSections:
        """The cross-sections of a moving pion on one at rest. Arrays broadcast.

        Args:
            model: The NJL model, the vacuum, or a mean field to hold at every temperature.
            temperature: In MeV.
            width: Γ of the pions, in MeV.
            momentum: Of the moving pion, in MeV.
            mass_sq: Its squared mass in MeV². By default it is on shell.
            amplitude: W(mean_field, s, t, u), with the same default as for a call.
        """
        numbers = [bounded("width", width), bounded("momentum", momentum)]
        numbers += [] if mass_sq is None else [bounded("mass_sq", mass_sq)]
        return self._solve(_cross_sections, model, temperature, amplitude, *numbers)

    def _solve(
        self, one: Callable[..., Result], model: Any, temperature: ArrayLike, amplitude: Any, *numbers: Array
    ) -> Result:
        if not isinstance(model, Model):
            raise InputError(f"model must be a pion.NJL, a pion.Vacuum or a pion.MeanField, not {model!r}.")
        require_single("Each parameter of the model", model)
        temperature = as_float("temperature", temperature)
        names = "temperature", "width", "momentum", "mass_sq"
        shape = common_shape(dict(zip(names, (temperature, *numbers), strict=False)))
        if isinstance(model, NJL | Vacuum):
            field = model.mean_field(temperature, throw=False)
        else:
            field = eqx.tree_at(lambda field: field.temperature, model, temperature)
        if self.throw and not is_traced(field):
            _require_range(model, field)
        if amplitude is None and isinstance(model, Vacuum):
            amplitude = phase_shift_amplitude
        amplitude = None if amplitude is njl_amplitude else amplitude
        custom = None if amplitude is None else CustomAmplitude(amplitude, self.dtype)
        memory = memory_share(self.memory, self.mesh, field, custom, numbers) // max(1, math.prod(shape))
        brief = math.prod(self.points) <= math.prod(_POINTS) and not is_traced(custom, field, numbers)
        brief = brief and self.mesh is None and not (is_staging() or on_gpu())
        numerics = _Numerics(self.points, self.max_error, max(1, memory), self.dtype, self.mesh, brief)
        arguments = placed(self.mesh, (custom, field, numbers))
        result: Any = _for_each(one, numerics, *arguments)
        may_refine = self.points == _POINTS and not is_traced(result)
        if may_refine and np.any(np.nan_to_num(result.error, posinf=0) > _GOAL):
            result = _for_each(one, numerics._replace(points=_FINER, brief=False), *arguments)
        return result.check() if self.throw else result


def _in_range(field: MeanField) -> Bool[Array, "..."]:
    """Above the dissociation temperature the sigma's pole lies on the path of integration."""
    warm = (field.temperature > 0) & (field.temperature < np.inf)
    return warm & (field.pion_mass > 0) & (field.sigma_mass > 2 * field.pion_mass)


def _require_range(model: Model, field: MeanField) -> None:
    good = np.asarray(_in_range(to_numpy(field)))
    if good.all():
        return
    refused = np.broadcast_to(field.temperature, good.shape)[~good][0]
    if isinstance(model, Vacuum):
        raise RangeError(
            f"The width needs 0 < T < ∞, where T is {refused:g}, and positive numbers in {model!r}"
        )
    if isinstance(model, MeanField):
        raise RangeError(f"The width needs T > 0, where T is {refused:g}, and Mσ > 2M > 0 in {model!r}")
    raise RangeError(
        f"temperature is {refused:g} MeV, but in this model the width is defined only for "
        f"0 < T < {model.dissociation_temperature():.6g} MeV, where the sigma can decay into two pions."
    )


class _Numerics(NamedTuple):
    points: tuple[int, ...]
    max_error: float | None
    memory: int
    dtype: np.dtype
    mesh: Mesh | None
    brief: bool  # a small job with concrete values on a CPU, which is mostly compilation

    def solver(self, points: Sequence[int], compare: Any = None) -> collisions.Integrator:
        rule = Nested(points, memory=self.memory, finite=True, dtype=self.dtype, mesh=self.mesh)
        return functools.partial(rule.unchecked, compare=compare)

    def status(self, good: Array, finite: Array, error: Array, converged: ArrayLike = True) -> Array:
        failures = {
            Status.INVALID_INPUT: ~good,
            Status.NOT_FINITE: ~finite,
            Status.NOT_CONVERGED: ~jnp.asarray(converged),
        }
        if self.max_error:
            failures[Status.UNRESOLVED] = ~(error <= self.max_error)
        return first_failure(failures)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _for_each(
    one: Callable[..., Result], numerics: _Numerics, custom: Any, field: MeanField, numbers: tuple[Array, ...]
) -> Result:
    leaves, structure = jax.tree.flatten((field, numbers))

    def member(*leaves: Array) -> Result:
        field, numbers = jax.tree.unflatten(structure, leaves)
        good = _in_range(field) & jnp.all(jnp.array([(x > 0) & (x < np.inf) for x in numbers]))
        field, numbers = jax.tree.map(
            lambda x: x.astype(numerics.dtype) if eqx.is_inexact_array(x) else x, (field, numbers)
        )
        gas = Gas(field, field.temperature, functools.partial(custom or njl_amplitude, field))
        return one(numerics, gas, good, *numbers)

    return over_arrays(member, *leaves)


def _relative_error(integral: Integral) -> Array:
    return jnp.where(integral.error == 0, 0, integral.error / jnp.abs(integral.sums[0]))


def _balance(gas: Gas) -> Array:
    """The net rate over the direct one."""
    return -jnp.expm1(-gas.field.pion_mass / gas.temperature)


def _both_ways(numerics: _Numerics, gas: Gas, good: Array, integrate: Callable[..., Integral]) -> dict:
    direct, inverse = integrate(gas), integrate(gas._replace(inverse=True))
    error = _relative_error(direct)
    status = numerics.status(good, direct.ok, error)
    values = nan_where(status != 0, {"direct": direct.value, "inverse": inverse.value})
    return values | {"error": error, "status": status}


def _rates(numerics: _Numerics, gas: Gas, good: Array, width: Array) -> Rates:
    solver = numerics.solver(numerics.points)
    found = _both_ways(numerics, gas, good, lambda gas: collisions.off_shell(solver, gas, width))
    return Rates(**found, net=_balance(gas) * found["direct"])


def _cross_sections(
    numerics: _Numerics, gas: Gas, good: Array, width: Array, p: Array, mass_sq: Array | None = None
) -> CrossSections:
    solver = numerics.solver([2 * n for n in numerics.points[2:]])
    s1 = gas.field.pion_mass**2 if mass_sq is None else mass_sq
    return CrossSections(
        **_both_ways(numerics, gas, good, lambda gas: collisions.cross_section(solver, gas, width, p, s1))
    )


def _damping(numerics: _Numerics, gas: Gas, good: Array) -> Damping:
    """Solves for y = ln(Γ/Γ₀), where Γ₀ is the width among narrow pions."""
    points, mass = numerics.points, gas.field.pion_mass
    on_shell = collisions.on_shell(
        numerics.solver((12 * points[0], 3 * points[4]), numerics.brief or None), gas
    )
    narrow = _balance(gas) * on_shell.value
    cold = (narrow >= 0) & (narrow < _NARROW * mass)
    start = jnp.where(cold, mass, narrow)

    def mismatch(y: Array, compare: Array | None = None) -> _Mismatch:
        integral = collisions.off_shell(numerics.solver(points, compare), gas, start * jnp.exp(y))
        residual = jnp.log(jnp.where(cold, 1, _balance(gas) * integral.value / start)) - y
        return _Mismatch(residual, _relative_error(integral), integral.ok)

    tolerance = float(np.finfo(numerics.dtype).eps) ** 0.5
    secant, zero = _Secant(tolerance, lax.stop_gradient(good)), jnp.zeros_like(narrow)
    if numerics.brief:
        y, iterations, last = secant.root_and_check(mismatch, zero)
    else:
        y, iterations = lax.custom_root(
            lambda y: mismatch(y).residual, zero, secant.root, solve_diagonal, has_aux=True
        )
        last = lax.stop_gradient(mismatch(lax.stop_gradient(y)))
    error = jnp.where(cold, _relative_error(on_shell) + _NARROW, last.error)
    finite, residual = on_shell.ok & (last.finite | (narrow < 0)), jnp.abs(last.residual)
    status = numerics.status(good, finite, error, converged=residual <= tolerance)
    width, narrow = nan_where(status != 0, (narrow * jnp.exp(y), narrow))
    record = {"error": error, "residual": residual, "iterations": iterations.astype(jnp.int32)}
    return Damping(width=width, narrow_width=narrow, mean_field=gas.field, status=status, **record)


class _Mismatch(NamedTuple):
    residual: Array
    error: Array  # of the integral, relative
    finite: Array


class _Secant(NamedTuple):
    """The secant rule for a function whose slope is near −1. It takes no steps unless a root is `wanted`."""

    tolerance: float
    wanted: Array

    def root(self, f: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
        """A root, and the number of evaluations."""
        first = start, start + 1, start, start
        y, _, _, count = lax.while_loop(self._unfinished, lambda state: self._step(state, f(state[0])), first)
        return y, count

    def root_and_check(self, f: Callable[..., _Mismatch], start: Array) -> tuple[Array, Array, _Mismatch]:
        """The same and f there, by one more pass of the loop, so that `f(y, is_last)` is compiled once."""

        def one(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            state, going = carry[0], self._unfinished(carry[0])
            is_last = ~any_member(going)
            found = f(state[0], is_last)
            moved = jax.tree.map(
                functools.partial(jnp.where, going), self._step(state, found.residual), state
            )
            return moved, found, is_last

        first = (start, start + 1, start, start), _Mismatch(start, start, start > 0), np.False_
        (y, _, _, count), found, _ = lax.while_loop(lambda carry: ~carry[2], one, first)
        return y, count, found

    def _step(self, state: tuple[Array, ...], value: Array) -> tuple[Array, ...]:
        y, move, before, count = state
        slope = jnp.where(count == 0, -1, jnp.clip((value - before) / move, -10, -0.05))
        move = jnp.clip(-value / slope, -3, 3)
        return y + move, move, value, count + 1

    def _unfinished(self, state: tuple[Array, ...]) -> Array:
        return self.wanted & (jnp.abs(state[1]) > 10 * self.tolerance) & (state[3] < _MOST_ITERATIONS)
