"""The solver for static stars."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ...core import Status, bounded, is_traced, nan_where, require_between, require_count
from ...core.devices.backends import on_gpu, on_host
from ...core.devices.tiers import tiered_jit
from ..eos.base import AbstractEOS, any_table_length, require_eos
from . import structure
from .star import Interior, Star

_TOLMAN_SAFETY = 100  # Λ, the least accurate number, errs by about this multiple of Tolman's mass
_FEW = 256  # stars, beyond which a table gets a program of its own, whose loop a GPU runs faster


class TOV(eqx.Module):
    """Static stars in general relativity (Tolman 1939; Oppenheimer and Volkoff 1939).

    Args:
        steps: Of order six, from the centre to the surface. One more ends on each kink of the matter.
        max_error: A star whose estimated error is larger fails as unresolved.
        throw: Whether a failure with concrete values raises `SolverError`.
    """

    steps: int = eqx.field(static=True)
    max_error: float = eqx.field(static=True)
    throw: bool = eqx.field(static=True)

    def __init__(self, steps: int = 192, *, max_error: float = 1e-5, throw: bool = True) -> None:
        self.steps = require_count("steps", steps, 16, 20_000)
        self.max_error = require_between("max_error", max_error, 0, 1)
        self.throw = bool(throw)

    def __call__(self, eos: AbstractEOS, central_density: ArrayLike) -> Star:
        """The star of a central rest-mass density, stable or not.

        Args:
            eos: The equation of state.
            central_density: In units of G = c = M☉ = 1, that is of 6.18e17 g/cm³. An array gives a batch.
        """
        require_eos(eos, for_stars=True)
        density = bounded("central_density", central_density)

        def star_of(eos: AbstractEOS, density: Array) -> Star:
            central, failure = _centre(eos, density)
            star = solve(eos, central, failure, self.steps, self.max_error)
            return star.check() if self.throw else star

        return star_of(eos, density) if density.ndim else on_host(star_of, eos, density)


@any_table_length
@jax.jit
def _centre(eos: AbstractEOS, density: Array) -> tuple[Array, Array]:
    return eos.barotrope().log_enthalpy(density), jnp.zeros(density.shape, jnp.int32)


def solve(eos: AbstractEOS, central: Array, failure: Array, steps: int, max_error: float) -> Star:
    """The stars of some central log-enthalpies. `failure` is the status of the search that found each."""
    # One star on a CPU runs as fast with its stages in a loop, which is quicker to compile.
    unroll = central.size > 1 or is_traced(eos, central) or on_gpu()
    stars = _solve_padded if central.size <= _FEW else _solve
    return stars(eos, central, failure, steps, max_error, unroll)


@tiered_jit(lambda *arguments: not arguments[-1], static_argnums=(3, 4, 5))
def _solve(
    eos: AbstractEOS, central: Array, failure: Array, steps: int, max_error: float, unroll: bool
) -> Star:
    one = functools.partial(_star, eos, steps=steps, max_error=max_error, unroll=unroll)
    for _ in central.shape:
        one = jax.vmap(one)
    return one(central, failure)


_solve_padded = any_table_length(_solve)


def _star(
    eos: AbstractEOS, central: Array, failure: Array, steps: int, max_error: float, unroll: bool
) -> Star:
    matter = eos.barotrope()
    shells = structure.integrate(eos, central, steps, unroll)
    edge = structure.Shell(*(unknown[-1] for unknown in shells))
    h, depth = structure.split(central, structure.SURFACE)
    radius, compactness = jnp.sqrt(edge.spread * depth), edge.mass * edge.spread * depth
    mass, surface_lapse = compactness * radius, jnp.sqrt(1 - 2 * compactness)
    surface_phi = 2 / (1 + surface_lapse)
    love = structure.love_number(compactness, edge.tide)

    # Tolman's integral misses the pressure on the surface of a table. The last node is just below it.
    surface_term = 4 * np.pi * matter.surface_pressure / edge.mass
    tolman = surface_lapse * edge.tolman_mass / edge.mass - surface_term
    error = jax.lax.stop_gradient(_TOLMAN_SAFETY * jnp.abs(tolman - 1) + 5 * h / compactness)
    status = jnp.where((error <= max_error) & jnp.isfinite(love), 0, Status.UNRESOLVED.value)
    status = jnp.where(matter.makes_star(central), status, Status.INVALID_INPUT.value)
    status = jnp.where(failure == 0, status, failure).astype(jnp.int32)
    numbers = {
        "mass": mass,
        "baryon_mass": edge.baryon_mass * radius**3,
        "radius": radius,
        "coordinate_radius": radius / surface_phi**2,
        "love_number": love,
        "tidal_deformability": 2 / 3 * love / compactness**5,
        "moment_of_inertia": radius**3 * edge.dragging / (6 + 2 * edge.dragging),
        "central_density": matter.state(central).density,
        "central_lapse": surface_lapse * jnp.exp(-central),
        "central_conformal_factor": surface_phi * jnp.exp(edge.stretch / 2),
        "interior": Interior(central, shells.spread, shells.mass, shells.stretch),
    }
    return Star(**nan_where(status != 0, numbers), error=error, status=status, eos=eos)
