"""Whether a search has lost the vortices or nodes of its guess. This can be traced."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Int

from ..pairs import Field, density

CLOUD = 0.1  # of the peak density: a winding counts if the cloud lies on all four sides of it
LOBE = 1e-3  # of the peak density: a node counts between two lobes that are so dense
FRINGE = 1e-4  # of a guess's peak density: down to this, its cloud extends as far as that of the result


def vortices_lost(
    guess: Complex[Array, "components *points"], psi: Complex[Array, "components *points"], rotating: Array
) -> Array:
    """Whether a component has less circulation than its guess, or none of its guess's pairs and rings.

    In a `rotating` frame vortices come and go, and only the loss of all counts.
    A random guess has windings that nobody meant to keep. It is recognised by a phase that jumps from point
    to point, or by three or more vortices of each sign.
    """
    return jax.vmap(_lost, (0, 0, None))(guess, psi, rotating).any() if psi.ndim > 2 else jnp.asarray(False)


def keeps_pattern(guess: Complex[Array, "components *points"], psi: Field) -> Bool[Array, ""]:
    """Whether each component has the nodes of a real guess, or the vortices and the phase of another."""
    total = density(psi).sum()

    def alike(guess: Field, psi: Field) -> Array:
        before, after = density(guess), density(psi)
        lit, known = after > LOBE * after.max(), before > 1e-12 * before.max()
        nodes = _nodes(guess, (before > LOBE * before.max()) | (lit & known)) == _nodes(psi, lit)
        turns = jnp.exp(1j * jnp.angle(psi * guess.conj()))
        in_phase = jnp.abs((after * turns).sum(where=known)) > after.sum(where=known) / 2
        in_phase &= ~_lost(guess, psi, jnp.asarray(False)) if psi.ndim > 1 else True
        return jnp.where(_is_real(guess), nodes.all(), in_phase) | (after.sum() < 1e-12 * total)

    return jax.vmap(alike)(guess, psi).all()


def _nodes(field: Field, lit: Array) -> Int[Array, " axes"]:
    """For each axis, the most changes of sign between the `lit` points of any line along it."""
    counts = []
    for axis in range(field.ndim):
        line, bright = (jnp.moveaxis(x, axis, -1) for x in (field, lit))
        last = lax.cummax(jnp.where(bright, jnp.arange(line.shape[-1]), -1), field.ndim - 1)[..., :-1]
        flips = (jnp.take_along_axis(line, last, -1).conj() * line[..., 1:]).real < 0
        counts.append((flips & bright[..., 1:] & (last >= 0)).sum(-1).max())
    return jnp.stack(counts)


def _lost(guess: Field, psi: Field, rotating: Array) -> Bool[Array, ""]:
    smooth = guess
    for axis in range(guess.ndim):
        smooth = (jnp.roll(smooth, 1, axis) + 2 * smooth + jnp.roll(smooth, -1, axis)) / 4
    densities, cloud = density(smooth), density(psi) > CLOUD * density(psi).max()
    peak, noise = densities.max(), density(guess - smooth).mean(where=densities < CLOUD * densities.max())
    before = (densities > CLOUD * peak) | (cloud & (densities > FRINGE * peak + 30 * noise))
    (plus, minus), after = _windings(smooth, before), _windings(psi, cloud)
    random = (density(smooth).sum() < 0.4 * density(guess).sum()) | (jnp.minimum(plus, minus).max() >= 3)
    fewer = jnp.abs(after[0] - after[1]).max() < jnp.abs(plus - minus).max()
    lost = jnp.where(rotating, ~after.any(), fewer | _is_real(psi))
    return ((plus + minus).max() > 0) & ~_is_real(guess) & ~random & lost


def _is_real(field: Field) -> Bool[Array, ""]:
    """Up to one phase. Such a field carries no current, and its phase jumps by π at any node."""
    return jnp.abs((field**2).sum()) >= (1 - 1e-6) * density(field).sum()


def _windings(field: Field, cloud: Array) -> Int[Array, "2 planes"]:
    """The numbers of positive and of negative windings that the cloud surrounds, in each plane of points."""
    cloud, counts = cloud.astype(jnp.int8), []
    for plane in itertools.combinations(range(field.ndim), 2):
        phase, inside = (jnp.moveaxis(x, plane, (0, 1)) for x in (jnp.angle(field), cloud))
        jumps = [jnp.round(jnp.diff(phase, axis=k) / (2 * np.pi)) for k in (0, 1)]
        sides = [lax.cummax(inside, k, reverse) for k in (0, 1) for reverse in (False, True)]
        winding = jnp.diff(jumps[0], axis=1) - jnp.diff(jumps[1], axis=0)
        winding *= functools.reduce(jnp.minimum, sides)[1:, 1:]
        counts.append(jnp.stack([(sign * winding > 0).sum((0, 1)).ravel() for sign in (1, -1)]))
    return jnp.concatenate(counts, axis=1)
