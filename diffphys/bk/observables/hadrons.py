r"""The gluon distribution, and forward hadrons by the hybrid formula at leading order:

$$\frac{dN}{dy\, d^2p} = \frac{1}{(2\pi)^2} \int \frac{dz}{z^2}
    \left[\sum_q x_1 q(x_1)\, S_F(p/z, x_2)\, D_q(z) + x_1 g(x_1)\, S_A(p/z, x_2)\, D_g(z)\right]$$

with $x_{1,2} = p\, e^{\pm y}/(z \sqrt s)$. $S_F$ and $S_A$ are the dipoles of quarks and of gluons in
momentum space.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, SolverError, as_constant, as_float, common_shape, is_traced, nan_where
from ...core.arguments import positive, require_switch
from ...core.arrays import jit, suits_numpy, without_compiling, xp
from ...core.user_functions import call_traced, require_arguments
from ..dipole import SLACK, TABLE_HINT, TRANSFORM_RTOL, Dipole, over_batch, require_dipole, transform
from ..initial import MILLIBARN
from ..quadrature import COLOURS

# x f(x, μ) of a parton in the projectile, and its fragmentation function D(z, μ).
Parton = tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]

_INTERVALS = 48  # of Fejér's second rule in ln z. Every other node makes the rule that estimates its error.
_LARGEST_FROZEN = 0.01  # the share of the yield that may come from above x0
_TAKES = "a momentum fraction and a scale in GeV"


class _Sums(NamedTuple):
    """The yield, and what spoils it."""

    value: Array
    transform_error: Array
    quadrature_error: Array
    frozen: Array


def gluon_distribution(
    dipole: Dipole, k: ArrayLike, y: ArrayLike, sigma0_half: ArrayLike, alpha_s: ArrayLike
) -> Float[Array, "..."]:
    r"""The unintegrated gluon distribution $\varphi = C_F\, (\sigma_0/2)\, k^4 S_A/(8\pi^3 \alpha_s)$.

    It is normalised so that $xg(x, Q^2) = \int^{Q^2} \varphi\, dk^2/k^2$, and is as accurate as
    `Dipole.momentum_space`. The arguments broadcast.

    Args:
        dipole: From `Solver` or `read_dipole`.
        k: The gluon's transverse momentum in GeV.
        y: The rapidity ln(x0/x).
        sigma0_half: The proton's transverse area σ0/2 in mb.
        alpha_s: The coupling: one number, or its value at each k.
    """
    require_dipole(dipole)
    factors = {
        "k": as_float("k", k),
        "sigma0_half": positive("sigma0_half", sigma0_half),
        "alpha_s": positive("alpha_s", alpha_s),
    }
    shape = common_shape(factors | {"y": as_float("y", y)}, TABLE_HINT)
    if dipole.status.ndim:  # its axes must stay in front
        k = jnp.broadcast_to(factors["k"], shape)
    return _gluons(dipole.momentum_space(k, y, of="adjoint"), *factors.values())


@without_compiling
@jit
def _gluons(s_matrix: Array, k: Array, area: Array, alpha_s: Array) -> Array:
    casimir = (COLOURS**2 - 1) / (2 * COLOURS)
    value = casimir * MILLIBARN * area * k**4 * s_matrix / (8 * np.pi**3 * alpha_s)
    return nan_where((area <= 0) | (alpha_s <= 0), value)


def forward_hadrons(
    dipole: Dipole,
    p_t: ArrayLike,
    rapidity: ArrayLike,
    sqrt_s: ArrayLike,
    *,
    quarks: Parton | Sequence[Parton] = (),
    gluon: Parton | None = None,
    z_min: ArrayLike = 0.0,
    freeze: bool = False,
) -> Float[Array, "..."]:
    """The yield dN/(dy d²p) of hadrons in 1/GeV², from a dilute projectile on the dipole's target.

    Times σ0/2 it is the cross-section on a proton. Where the estimate of its error passes 1 % it raises
    `SolverError`, or gives NaN under tracing or with `throw=False`. The kinematics broadcast.

    Args:
        dipole: From `Solver` or `read_dipole`, best with `freezing="smooth"`.
        p_t: The hadron's transverse momentum in GeV. It is the scale μ of the functions below.
        rapidity: Its rapidity in the centre of mass, positive along the projectile.
        sqrt_s: The energy of a pair of nucleons in GeV.
        quarks: For each quark and antiquark a pair of functions: x q(x, μ), and its fragmentation D(z, μ).
            They may be plain Python, unless the kinematics are traced.
        gluon: The same pair for gluons.
        z_min: The least z, for fragmentation functions that do not hold below it.
        freeze: Whether the dipole keeps its initial shape above x0. Otherwise at most 1 % of the yield may
            come from there.
    """
    require_dipole(dipole)
    freeze, partons = require_switch("freeze", freeze), _partons(quarks, gluon)
    kinematics = {
        "p_t": positive("p_t", p_t),
        "rapidity": as_constant("rapidity", rapidity),
        "sqrt_s": positive("sqrt_s", sqrt_s),
        "z_min": positive("z_min", z_min, or_zero=True, up_to=1),
    }
    shape = common_shape(kinematics, TABLE_HINT)
    with jax.ensure_compile_time_eval():
        z, x1, x2, k, scale, measure = _nodes(*kinematics.values())
    if not z.size:
        return jnp.zeros(dipole.status.shape + shape)
    if dipole.throw and not is_traced(dipole, z):
        _require_range(dipole, np.asarray(k), np.asarray(x2))
    fluxes = [
        [
            (
                _sampled(f"The density of {name}", density, x1, scale),
                _sampled(f"The fragmentation of {name}", fragmentation, z, scale),
            )
            for name, (density, fragmentation) in kind.items()
        ]
        for kind in partons
    ]
    points = k, x2, _weights(measure, fluxes)
    if suits_numpy(dipole, points):  # one point at a time, so that other lengths compile nothing
        each = [_at_point(dipole, *point) for point in zip(*map(np.asarray, points), strict=True)]
        sums = jax.tree.map(lambda *parts: np.stack(parts), *each)
    else:
        sums = lax.map(jax.checkpoint(lambda point: _at_point(dipole, *point)), points)  # pyright: ignore[reportPrivateImportUsage]
    value, faults = _judged(sums, freeze=freeze, shape=shape)
    if dipole.throw and not is_traced(value):
        _require_accuracy(dipole, np.asarray(faults), *(np.asarray(a) for a in (k, x2, scale)))
    return value


def _partons(quarks: Any, gluon: Any) -> tuple[dict[str, Parton], dict[str, Parton]]:
    def is_pair(pair: Any) -> bool:
        return isinstance(pair, tuple | list) and len(pair) == 2 and all(map(callable, pair))

    quarks, gluons = [quarks] if is_pair(quarks) else quarks, [] if gluon is None else [gluon]
    if (
        not isinstance(quarks, tuple | list)
        or not (quarks or gluons)
        or not all(map(is_pair, [*quarks, *gluons]))
    ):
        raise InputError(
            "Give quarks=[(xq, D), ...], gluon=(xg, D), or both: pairs of a parton's density x f(x, mu) and "
            "its fragmentation function D(z, mu)."
        )
    return {f"quarks[{i}]": pair for i, pair in enumerate(quarks)}, {"the gluon": gluons[0]} if gluons else {}


@functools.cache
def _fejer(intervals: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes and weights on (0, 1) of Fejér's second rule."""
    angles, odd = np.pi * np.arange(1, intervals) / intervals, np.arange(1, intervals, 2)
    return (1 - np.cos(angles)) / 2, 2 / intervals * np.sin(angles) * (
        np.sin(np.outer(angles, odd)) @ (1 / odd)
    )


@without_compiling
@jit
def _nodes(*kinematics: Array) -> tuple[Float[Array, "points nodes"], ...]:
    """z, x₁, x₂, the parton's momentum, the scale, and the rest of the integrand times dz/dt."""
    p_t, rapidity, sqrt_s, z_min = (each.reshape(-1, 1) for each in xp.broadcast_arrays(*kinematics))
    least = p_t * xp.exp(rapidity) / sqrt_s
    span = -xp.log(xp.minimum(xp.maximum(least, z_min), 1))
    z = xp.exp(-span * _fejer(_INTERVALS)[0])
    measure = nan_where((p_t <= 0) | (sqrt_s <= 0) | (z_min < 0), span / (4 * np.pi**2 * z))
    return z, xp.minimum(least / z, 1), p_t * xp.exp(-rapidity) / (sqrt_s * z), p_t / z, p_t + 0 * z, measure


def _sampled(name: str, function: Callable[[Any, Any], Any], fraction: Array, scale: Array) -> Array:
    """A user's function at every node. Libraries of parton densities take one point at a time."""
    require_arguments(name, function, 2, _TAKES)
    if is_traced(fraction, scale):
        return as_float(name, call_traced(name, jnp.vectorize(function), fraction, scale, takes=_TAKES))
    at = np.asarray(fraction), np.asarray(scale)
    try:
        values = function(*(each.ravel() for each in at))
    except (TypeError, ValueError):
        values = None
    if values is None or np.shape(values) != (fraction.size,):
        values = [function(*point) for point in zip(*(each.ravel().tolist() for each in at), strict=True)]
    found: Any = jnp.asarray(values) if is_traced(values) else np.asarray(values, float)
    if found.size != fraction.size:
        raise InputError(f"{name} must return one number for {_TAKES}.")
    if not is_traced(found) and (bad := np.flatnonzero(~np.isfinite(found))).size:
        raise InputError(f"{name} is not finite at {at[0].flat[bad[0]]:g}, for {at[1].flat[bad[0]]:g} GeV.")
    return found.reshape(fraction.shape)


@without_compiling
@jit
def _weights(measure: Array, fluxes: list[list[tuple[Array, Array]]]) -> Float[Array, "points 2 nodes"]:
    """What multiplies the dipole of quarks, and that of gluons."""
    return xp.stack([measure * sum(f * d for f, d in kind) for kind in fluxes], axis=1)


@jax.jit
def _at_point(dipole: Dipole, k: Array, x2: Array, weights: Float[Array, "2 nodes"]) -> _Sums:
    fine, coarse = _fejer(_INTERVALS)[1], _fejer(_INTERVALS // 2)[1]

    def member(dipole: Dipole) -> _Sums:
        y = jnp.log(dipole.x0 / x2)
        at_nodes = jax.vmap(functools.partial(transform, "s_matrix", dipole), (0, 0, None))
        values, errors, outside = jax.vmap(at_nodes, (None, None, 0))(
            k, jnp.maximum(y, 0), np.array([False, True])
        )
        integrand = jnp.sum(weights * nan_where(outside, values), axis=0)
        value, error = fine @ integrand, fine @ jnp.sum(jnp.abs(weights) * sum(errors), axis=0)
        frozen = fine @ jnp.where(y < -SLACK, integrand, 0)
        return _Sums(value, *lax.stop_gradient((error, value - coarse @ integrand[1::2], frozen)))

    return over_batch(member, dipole)


@without_compiling
@functools.partial(jit, static_argnames=("freeze", "shape"))
def _judged(sums: _Sums, *, freeze: bool, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The yields with the dipole's batch in front, and the three faults, indexed [fault, point, ...]."""
    size, of_transform, of_rule, frozen = map(xp.abs, sums)
    inaccurate = of_transform + of_rule > TRANSFORM_RTOL * size
    faults = xp.stack(
        [
            (frozen > _LARGEST_FROZEN * size) & (not freeze),
            inaccurate & (of_transform >= of_rule),
            inaccurate & (of_transform < of_rule),
        ]
    )
    value = xp.moveaxis(nan_where(faults.any(axis=0), sums.value), 0, -1)
    return value.reshape(value.shape[:-1] + shape), faults


def _require_range(dipole: Dipole, k: np.ndarray, x2: np.ndarray) -> None:
    if not np.isfinite(x2 + 1 / x2).all():
        raise InputError("rapidity must be finite.")
    if (bad := k[~dipole.covers("k", k)]).size:
        remedy = "Raise r_max." if bad[0] * dipole.r_max < 1 else "Lower r_min, or raise z_min."
        raise InputError(f"The parton's momentum p_t/z reaches {bad[0]:g} GeV, beyond the dipole. {remedy}")
    if (needed := np.log(np.max(np.asarray(dipole.x0)) / x2.min())) > dipole.y_max + SLACK:
        raise InputError(
            f"The target is probed at x = {x2.min():.3g}, but the dipole ends at Y = {dipole.y_max:g}. "
            f"Evolve to y_max={np.ceil(10 * needed) / 10:g}."
        )


def _require_accuracy(
    dipole: Dipole, faults: np.ndarray, k: np.ndarray, x2: np.ndarray, p_t: np.ndarray
) -> None:
    if not faults.any():
        return
    fault, point = np.argwhere(faults)[0][:2]
    x0, where = np.max(np.asarray(dipole.x0)), f"at p_t = {p_t[point, 0]:g}"
    if fault == 0:
        raise InputError(
            f"Over 1 % of the yield {where} comes from x above x0 = {x0:g}, where the evolution starts. "
            "Solve with a larger x0, or pass freeze=True to keep the initial dipole there."
        )
    if fault == 1:  # the transform knows the remedy
        for of in ("s_matrix", "adjoint"):
            dipole.momentum_space(k[point], np.clip(np.log(x0 / x2[point]), 0, dipole.y_max), of)
    raise SolverError(
        f"The integral over z cannot be trusted to 1 % {where}. The densities and fragmentation functions "
        "must be smooth: give a cut in z as z_min, or raise it."
    )
