r"""Deep inelastic scattering in the dipole picture. `nlo/scattering` has the next order of

$$\sigma_{T,L} = \sigma_0 \int d^2r \int_0^1 dz\, |\Psi_{T,L}(r, z, Q^2)|^2\, N(r, Y = \ln(x_0/x))$$
"""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from ..core import InputError, as_constant, common_shape, is_traced, nan_where, quantity, require_single
from ..core.arguments import cached_unless_traced, known, positive
from ..core.arrays import (
    NumPyBudget,
    jit,
    placement,
    stop_gradient,
    suits_numpy,
    to_numpy,
    without_compiling,
    xp,
)
from .bessel import k0_k1
from .data import OBSERVABLES, Data
from .dipole import SLACK, TABLE_HINT, Dipole, on_radii, over_batch, require_dipole
from .initial import MILLIBARN
from .interpolation import hermite
from .kernels.base import AbstractKernel, require_kernel
from .kernels.delayed import KinematicalConstraint
from .nlo.scattering import Sample, Sampling, couplings, nlo_terms, sample_of, sampling_for
from .quadrature import COLOURS, gauss_nodes
from .quarks import Quarks, Shift, chosen_quarks

Q_SQ_RANGE = 1e-4, 1e6  # GeV², for which the radii below suffice
NLO_Q_SQ_RANGE = 1e-4, 1e5  # above it the terms cancel beyond their accuracy

_SPACING = np.log(2) / 6
_RADII = np.exp(np.arange(np.log(1e-7), np.log(1e5), _SPACING))
_FRACTIONS = 64
_LIGHT_MASS = 0.14  # GeV
_START_SLACK = 0.01  # by which a kernel's y0 may differ from ln(1/x0), so that it may be rounded
_FEWEST_POINTS, _FEWEST_BINS = 512, 64  # to which concrete kinematics are padded
_LARGEST_OFF_GRID = 1e-3  # the share of F2 that may come from beyond the dipole's grid
_LARGEST_PADDED_BATCH = 32
_IN_NUMPY = NumPyBudget(seconds=0.2)


class StructureFunctions(NamedTuple):
    """The structure functions, in the shape to which x and Q² broadcast.

    Attributes:
        f2: F2 = FT + FL.
        fl: The longitudinal part FL.
    """

    f2: Annotated[Float[Array, "..."], quantity(axes="*point", unit="1")]
    fl: Annotated[Float[Array, "..."], quantity(axes="*point", unit="1")]


# The structure functions, and where too much of them comes from beyond the dipole's grid.
_Found = tuple[StructureFunctions, Bool[Array, "..."]]


def structure_functions(
    dipole: Dipole,
    x: ArrayLike,
    q_sq: ArrayLike,
    sigma0_half: ArrayLike,
    *,
    quark_mass: ArrayLike | None = None,
    charm_mass: ArrayLike | None = None,
    beauty_mass: ArrayLike | None = None,
    flavour: str = "all",
    shift_x: Shift = False,
    nlo: AbstractKernel | None = None,
) -> StructureFunctions:
    """F2 and FL of the proton. They are differentiable in every argument.

    Args:
        dipole: From `Solver` or `read_dipole`.
        x: Bjorken x, at most the dipole's x0.
        q_sq: The photon's virtuality Q² in GeV². It broadcasts with `x`.
        sigma0_half: The proton's transverse area σ0/2 in mb.
        quark_mass: The mass of the u, d and s quarks in GeV: by default 0.14, and 0 with `nlo`.
        charm_mass: The mass of the charm quark in GeV. Without it, charm is left out.
        beauty_mass: The same for the beauty quark.
        flavour: "all" for the sum over the quarks that have a mass here, or one part of it: "light", "up",
            "down", "strange", "charm" or "beauty".
        shift_x: The quarks that meet the dipole at x (1 + 4m²/Q²): True for all, or any of "light", "charm"
            and "beauty".
        nlo: The kernel of the evolution, for next-to-leading-order impact factors with its coupling. The
            quarks are then the three light ones, without mass, and the dipole must reach Y = ln(x0 Q²/x),
            with Q² in GeV².
    """
    require_dipole(dipole)
    x, q_sq = as_constant("x", x), as_constant("q_sq", q_sq)
    common_shape({"x": x, "q_sq": q_sq}, TABLE_HINT)
    area = positive("sigma0_half", sigma0_half)
    require_single("sigma0_half", area)
    if nlo is not None:
        _require_nlo(
            dipole,
            nlo,
            quark_mass,
            has_heavy=charm_mass is not None or beauty_mass is not None or flavour in ("charm", "beauty"),
        )
    if quark_mass is None:
        quark_mass = _LIGHT_MASS if nlo is None else 0.0
    quarks = chosen_quarks(flavour, quark_mass, charm_mass, beauty_mass, shift_x)
    throw = dipole.throw and not is_traced(dipole, x, q_sq, area, quarks, nlo)
    if throw:
        _require_kinematics(dipole, np.asarray(x), np.asarray(q_sq), to_numpy(quarks), nlo is not None)

    if nlo is None:
        result, off_grid = _leading_order(dipole, x, q_sq, area, quarks)
    else:
        result, off_grid = _next_order(dipole, x, q_sq, area, quarks[0], nlo)
    if throw and not is_traced(off_grid) and np.asarray(off_grid).any():
        raise InputError(
            f"The photon reaches dipoles outside r = {dipole.r_min:g} to {dipole.r_max:g} at "
            f"Q² = {np.broadcast_to(q_sq, off_grid.shape)[np.asarray(off_grid)][0]:g}: widen r_min and r_max."
        )
    return result


def reduced_cross_section(
    dipole: Dipole,
    data: Data,
    sigma0_half: ArrayLike,
    *,
    quark_mass: ArrayLike | None = None,
    charm_mass: ArrayLike | None = None,
    beauty_mass: ArrayLike | None = None,
    shift_x: Shift = False,
    nlo: AbstractKernel | None = None,
) -> Float[Array, " points"]:
    r"""$\sigma_r = F_2 - y^2 F_L / (1 + (1 - y)^2)$ at the points of `data`, and for their flavour.

    Args:
        dipole: From `Solver` or `read_dipole`.
        data: `Data`, or anything with `x`, `q_sq` in GeV² and the inelasticity `y`.
        sigma0_half: The proton's transverse area σ0/2 in mb.
        quark_mass: The mass of the u, d and s quarks in GeV: by default 0.14, and 0 with `nlo`.
        charm_mass: The mass of the charm quark in GeV. Without it, charm is left out.
        beauty_mass: The same for the beauty quark.
        shift_x: The quarks that meet the dipole at x (1 + 4m²/Q²), as in `structure_functions`.
        nlo: The kernel of the evolution, for next-to-leading-order impact factors, as there.
    """
    if (observable := getattr(data, "observable", "sigma_r")) != "sigma_r":
        raise InputError(
            f"These data are {OBSERVABLES[observable]}, not reduced cross-sections: use bk.predict, which "
            "takes the same arguments."
        )
    masses = {"quark_mass": quark_mass, "charm_mass": charm_mass, "beauty_mass": beauty_mass}
    return predict(dipole, data, sigma0_half, **masses, shift_x=shift_x, nlo=nlo)


def predict(dipole: Dipole, data: Data, sigma0_half: ArrayLike, **options: Any) -> Float[Array, " points"]:
    """What `data` measured, at their points: σr, F2 or FL, of all quarks or of one flavour.

    Args:
        dipole: From `Solver` or `read_dipole`.
        data: Their `observable` and `flavour` choose the prediction.
        sigma0_half: The proton's transverse area σ0/2 in mb.
        **options: Those of `reduced_cross_section`.
    """
    if not all(hasattr(data, name) for name in ("x", "q_sq", "y")):
        raise InputError(f"data must be bk.Data, as from bk.read_hera, not {type(data).__name__}.")
    flavour, observable = getattr(data, "flavour", "all"), getattr(data, "observable", "sigma_r")
    if "flavour" in options:
        raise InputError("The data choose the flavour: give it to bk.Data or bk.read_hera.")
    if flavour in ("charm", "beauty") and options.get(f"{flavour}_mass") is None:
        raise InputError(
            f"These are {flavour} data: pass {flavour}_mass, in GeV. If they are inclusive after all, read "
            "them with flavour='all'."
        )
    f2, fl = structure_functions(dipole, data.x, data.q_sq, sigma0_half, flavour=flavour, **options)
    if observable == "sigma_r":
        return _reduced(f2, fl, as_constant("y", data.y))
    return f2 if observable == "f2" else fl


@without_compiling
@jit
def _reduced(f2: Array, fl: Array, y: Array) -> Array:
    return nan_where((y < 0) | (y > 1), f2 - y**2 / (1 + (1 - y) ** 2) * fl).astype(f2.dtype)


def _require_kinematics(
    dipole: Dipole, x: np.ndarray, q_sq: np.ndarray, quarks: list[Quarks], is_nlo: bool
) -> None:
    limits = NLO_Q_SQ_RANGE if is_nlo else Q_SQ_RANGE
    if (bad := q_sq[~_covers_virtuality(q_sq, limits)]).size:
        raise InputError(f"q_sq must be between {limits[0]:g} and {limits[1]:g} GeV², not {bad[0]:g}.")
    if (bad := x[~(x > 0)]).size:
        raise InputError(f"x must be positive, not {bad[0]:g}.")
    least, greatest = np.min(np.asarray(dipole.x0)), np.max(np.asarray(dipole.x0))
    if x.size and np.log(x.max() / least) > SLACK:
        raise InputError(
            f"x = {x.max():g} is above x0 = {least:g}, where the evolution starts. Keep the data with "
            f".select(x_max={least:g}), or solve with a larger x0."
        )
    if not (shifted := np.array([each.shifted_x(*np.broadcast_arrays(x, q_sq)) for each in quarks])).size:
        return
    if np.log(shifted.max() / least) > SLACK:
        raise InputError(
            f"shift_x takes x up to {shifted.max():g}, above x0 = {least:g}, where the evolution starts. "
            f"Keep the points with x * (1 + 4 * mass**2 / q_sq) <= {least:g}, or solve with a larger x0."
        )
    if is_nlo and not dipole.covers("y", needed := np.log(greatest * np.max(np.maximum(q_sq, 1) / x))):
        raise InputError(
            f"At next-to-leading order these points need the dipole up to Y = ln(x0 Q²/x) = {needed:.4g}, "
            f"but it ends at {dipole.y_max:g}. Evolve to y_max={np.ceil(10 * needed) / 10:g}."
        )
    if not dipole.covers("y", needed := np.log(greatest / shifted.min())):
        raise InputError(
            f"x = {shifted.min():g} is at Y = {needed:.4g}, but the dipole ends at {dipole.y_max:g}. Evolve "
            f"to y_max={np.ceil(10 * needed) / 10:g}."
        )


def _require_nlo(dipole: Dipole, kernel: Any, quark_mass: ArrayLike | None, has_heavy: bool) -> None:
    require_kernel(kernel, "nlo")
    with jax.ensure_compile_time_eval():
        in_target_rapidity = dipole._target_rapidity or kernel.scales().target_rapidity
    if in_target_rapidity:
        raise InputError(
            "The next-to-leading-order impact factors are written in the rapidity of the projectile, and "
            "TargetRapidity evolves in that of the target, as does a table with TBK in its name or title. "
            "Use KinematicalConstraint or a resummed kernel."
        )
    if has_heavy or (quark_mass is not None and np.any(known(as_constant("quark_mass", quark_mass)))):
        raise InputError(
            "The next-to-leading-order impact factors are those of massless light quarks: leave out "
            "quark_mass, charm_mass and beauty_mass, and any data of heavy quarks."
        )
    if isinstance(kernel, KinematicalConstraint) and dipole.throw and not is_traced(kernel.y0, dipole.x0):
        starts = -np.log(np.ravel(dipole.x0))
        if (others := starts[np.abs(starts - float(kernel.y0)) > _START_SLACK]).size:
            raise InputError(
                f"The kernel starts at y0 = {kernel.y0:.4g}, but the dipole at ln(1/x0) = {others[0]:.4g}. "
                "Give both the same start."
            )


def _covers_virtuality(q_sq: Any, limits: tuple[float, float] = Q_SQ_RANGE) -> Any:
    return (q_sq >= limits[0]) & (q_sq <= limits[1])


@cached_unless_traced
@jax.jit
def _photon(q_sq: Float[Array, " bins"], mass: Float[Array, ""]) -> Float[Array, "bins 2 radii"]:
    """The weights of N on the radii in F2 and in FL, for a quark of unit charge and σ0 = 1/GeV²."""
    # z = s³/2 crowds the nodes at z = 0, which large dipoles come from. The other half is the same.
    s, ds = gauss_nodes(_FRACTIONS)
    z, dz = s**3 / 2, 3 * s**2 * ds
    measure = COLOURS / (4 * np.pi**3) * _SPACING * _RADII**2

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def one(q_sq: Array) -> Array:
        eps_sq = z * (1 - z) * q_sq + mass**2
        k0, k1 = k0_k1(_RADII[:, None] * jnp.sqrt(eps_sq))
        transverse = jnp.sum(dz * ((z**2 + (1 - z) ** 2) * eps_sq * k1**2 + mass**2 * k0**2), axis=1)
        longitudinal = jnp.sum(dz * 4 * q_sq * (z * (1 - z) * k0) ** 2, axis=1)
        return q_sq * measure * jnp.stack([transverse + longitudinal, longitudinal])

    return lax.map(one, q_sq)


def _leading_order(dipole: Dipole, x: Array, q_sq: Array, area: Array, quarks: list[Quarks]) -> _Found:
    # Data come in a few bins of Q², each of which needs the photon's wave function only once.
    values = known(q_sq)
    bins, which = (
        (q_sq.ravel(), np.arange(q_sq.size)) if values is None else np.unique(values, return_inverse=True)
    )
    points = x, q_sq, which.reshape(q_sq.shape)
    if not _may_pad(dipole, points, area, quarks):
        return _convolve(dipole, *points, area, quarks, [_photon(bins, each.mass) for each in quarks])
    photons = [_photon(_padded(bins, _FEWEST_BINS), each.mass) for each in quarks]
    convolve = _for_any_grid(_convolve, dipole)
    return _at_padded(lambda *points: convolve(dipole, *points, area, quarks, photons), points)


def _next_order(
    dipole: Dipole, x: Array, q_sq: Array, area: Array, quarks: Quarks, kernel: AbstractKernel
) -> _Found:
    sampling = sampling_for(dipole.spacing, q_sq, NLO_Q_SQ_RANGE)
    y0 = kernel.y0 if isinstance(kernel, KinematicalConstraint) else None
    numbers = area, quarks, sampling, couplings(kernel, sampling.log_r), y0

    def at(sample: Callable[..., Sample], *points: Any) -> _Found:
        sampled = sample(dipole, sampling.radii, sampling.log_r, *points)
        return _convolve_nlo(sampled, *points, *numbers, dtype=dipole.values.dtype)

    if _may_pad(dipole, (x, q_sq), numbers):
        return _at_padded(functools.partial(at, _for_any_grid(sample_of, dipole)), (x, q_sq))
    return at(sample_of, x, q_sq)


def _for_any_grid(function: Callable[..., Any], dipole: Dipole) -> Callable[..., Any]:
    """A dipole cannot be padded, so NumPy serves each new grid until compiling for it would have paid."""
    problem = function, dipole.values.shape, dipole.spacing, dipole.r_min, dipole.y_max
    in_numpy = not dipole.status.ndim and _IN_NUMPY.allows(problem)
    return functools.partial(_IN_NUMPY.run, problem, function) if in_numpy else function


def _may_pad(dipole: Dipole, points: tuple[Any, ...], *others: Any) -> bool:
    is_small = all(each.size for each in points) and dipole.status.size <= _LARGEST_PADDED_BATCH
    return is_small and suits_numpy(dipole, points, others)


def _padded(values: Any, fewest: int) -> np.ndarray:
    return np.pad(values, (0, max(fewest, 2 ** (values.size - 1).bit_length()) - values.size), "edge")


def _at_padded(function: Callable[..., _Found], points: tuple[Any, ...]) -> _Found:
    """The function with the last point repeated, so that tables of other lengths share its code."""
    shape = np.broadcast_shapes(*map(np.shape, points))
    found = function(*(_padded(np.broadcast_to(column, shape).ravel(), _FEWEST_POINTS) for column in points))
    cut = jax.tree.map(lambda a: np.asarray(a)[..., : math.prod(shape)].reshape(a.shape[:-1] + shape), found)
    return jax.device_put(cut, placement(found))


@jit
def _convolve(
    dipole: Dipole,
    x: Array,
    q_sq: Array,
    which: Array,
    area: Array,
    quarks: list[Quarks],
    photons: list[Float[Array, "bins 2 radii"]],
) -> _Found:
    x, q_sq, which = xp.broadcast_arrays(x, q_sq, which)
    invalid = ~(_covers_virtuality(q_sq) & (area > 0) & xp.all(xp.stack([q.mass for q in quarks]) >= 0))
    terms = [(q.shifted_x(x, q_sq), q.charge_sq * photon) for q, photon in zip(quarks, photons, strict=True)]
    if not any(each.shifted for each in quarks):
        terms = [(x, functools.reduce(xp.add, (photon for _, photon in terms)))]

    def member(dipole: Dipole) -> tuple[StructureFunctions, Array]:
        table = on_radii(dipole, _RADII)
        unknown = xp.where(
            dipole.r[0] > _RADII, 1, xp.where(dipole.r[-1] < _RADII, 1 - dipole.values[0, -1], 0)
        )

        def term(x: Array, photon: Array) -> Float[Array, "... 3"]:
            weights = xp.concatenate([photon, stop_gradient(photon[:, :1] * unknown)], axis=1)
            at_steps = xp.einsum("qfr,vsr->vqsf", weights, table, optimize=True)
            y = xp.log(dipole.x0 / x)
            rows, of_values, of_rates = hermite(dipole.y, y)
            values, rates = at_steps[:, which[..., None], rows]
            at_y = xp.sum(of_values[..., None] * values + of_rates[..., None] * rates, -2)
            return nan_where(~dipole.covers("y", y)[..., None], at_y)

        f2, fl, f2_off_grid = xp.moveaxis(functools.reduce(xp.add, (term(*each) for each in terms)), -1, 0)
        off_grid = f2_off_grid > _LARGEST_OFF_GRID * f2
        scale = 2 * MILLIBARN * area * xp.where(invalid | off_grid, np.nan, 1.0)
        return StructureFunctions(*((scale * f).astype(dipole.values.dtype) for f in (f2, fl))), off_grid

    return over_batch(member, dipole)


@jax.jit(static_argnames="dtype")
def _convolve_nlo(
    sample: Sample,
    x: Array,
    q_sq: Array,
    area: Array,
    quarks: Quarks,
    sampling: Sampling,
    alpha: Array,
    y0: Array | None,
    dtype: np.dtype,
) -> _Found:
    x, q_sq = jnp.broadcast_arrays(x, q_sq)
    valid = _covers_virtuality(q_sq, NLO_Q_SQ_RANGE) & (area > 0) & (quarks.mass == 0)

    def member(sample: Sample) -> tuple[StructureFunctions, Array]:
        terms = nlo_terms(sample, alpha, sampling, x.ravel(), q_sq.ravel()).reshape(4, *x.shape, 2)
        f2, fl = terms[:3].sum(axis=(0, -1)), terms[:3, ..., 0].sum(axis=0)
        off_grid = terms[3].sum(axis=-1) > _LARGEST_OFF_GRID * jnp.abs(f2)
        covered = sample.covered
        if y0 is not None:
            covered &= jnp.abs(y0 + jnp.log(sample.x0)) <= _START_SLACK
        scale = nan_where(~(valid & covered) | off_grid, MILLIBARN * area * quarks.charge_sq)
        return StructureFunctions(*((scale * f).astype(dtype) for f in (f2, fl))), off_grid

    return over_batch(member, sample)
