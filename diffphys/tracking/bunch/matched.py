"""Gaussian bunches that keep their shape from turn to turn."""

import functools
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ...core import InputError, nan_where
from ...core.arrays import jit
from ..lattice.ring import Ring
from ..maps.steps import Scheme
from ..optics import twiss
from ..optics.analysis import numpy_or_compiled, tracker_for
from ..optics.modes import basis_of
from ..optics.rows import Initial, Row, as_initial
from ..optics.synchrotron import BUDGET, motion_and_modes
from ..particles import Particles
from ..tracker import Tracker
from .equilibrium import gaussian_bunch
from .parameters import Sizes


def matched_bunch(
    ring: Ring | Initial | Row,
    count: int,
    tracker: Tracker | None = None,
    *,
    emittance: Any = None,
    energy_spread: ArrayLike | None = None,
    bunch_length: ArrayLike | None = None,
    key: Any = 0,
) -> Particles:
    """Particles about the closed orbit, on the invariant ellipses of the motion that `tracker` follows.

    Args:
        ring: One ring or, for an open line, the optics at its start.
        count: The number of particles.
        tracker: With `cavities`, the bunch sits in the bucket and is matched in six dimensions. Without, it
            follows the dispersion, and has a `path` only if `bunch_length` is given.
        emittance: (horizontal, vertical) in m. This, either half of it, and `energy_spread` default to the
            equilibrium's. Zero is allowed.
        energy_spread: The rms of δ.
        bunch_length: In m. With cavities the default is the matched length, and another one is mismatched.
        key: A JAX random key, or an integer to make one from.
    """
    sizes = Sizes.requested(emittance, energy_spread, bunch_length, or_zero=True)
    length, sizes = sizes.bunch_length, sizes._replace(bunch_length=0.0)
    if isinstance(ring, Initial | Row):
        if any(x is None for x in sizes):
            raise InputError("A line has no equilibrium: give emittance and energy_spread.")
        centre, factor = _at_fixed_momentum(as_initial(ring), sizes, length)
        return gaussian_bunch(centre, factor, count, key)
    tracker = tracker_for(ring, tracker).with_options(apertures=False)
    if ring.is_stack:
        raise InputError("A bunch is matched to one ring: use jax.vmap for a stack.")
    sizes, status = sizes.completed(ring, tracker, throw=True)
    if tracker.cavities:
        scheme = tracker.scheme_for(ring, everywhere=True)
        motion, basis = numpy_or_compiled(BUDGET, _modes, ring, scheme=scheme)
        centre, factor = motion.check().orbit[0], _in_bucket(basis, sizes, length)
    else:
        centre, factor = _at_fixed_momentum(as_initial(twiss(ring, tracker).at("#start")), sizes, length)
    return gaussian_bunch(centre, nan_where(status != 0, factor), count, key)


@functools.partial(jit, static_argnames="scheme")
def _modes(ring: Ring, scheme: Scheme) -> Any:
    return motion_and_modes(ring, scheme)[::2]


def _amplitudes(sizes: Sizes) -> Float[Array, "4"]:
    return jnp.sqrt(jnp.maximum(jnp.repeat(jnp.stack(sizes[:2]), 2), 1e-60))


@jit
def _in_bucket(basis: Float[Array, "6 6"], sizes: Sizes, length: Any) -> Float[Array, "6 6"]:
    spread, natural = jnp.linalg.norm(basis[4:, 4:], axis=1)
    longitudinal = basis[:, 4:] * sizes.energy_spread / spread
    if length is not None:
        longitudinal = longitudinal.at[5].set(basis[5, 4:] * length / natural)
    return jnp.hstack([basis[:, :4] * _amplitudes(sizes), longitudinal])


@jit
def _at_fixed_momentum(start: Any, sizes: Sizes, length: Any) -> tuple[Array, Array]:
    """The centre and the factor of the covariance, in five coordinates or with a `length` in six."""
    factor = (
        jnp.zeros((6, 6))
        .at[:4, :4]
        .set(basis_of(start.beta, start.alpha, start.coupling) * _amplitudes(sizes))
    )
    factor = factor.at[:5, 4].set(jnp.append(start.dispersion, 1.0) * sizes.energy_spread)
    count = 5 if length is None else 6
    return jnp.pad(start.orbit, (0, count - 4)), factor.at[5, 5].set(0 if length is None else length)[
        :count, :count
    ]
