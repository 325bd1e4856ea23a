"""The solver for static stars."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from ..core import Status, nan_where, require_count
from . import structure
from .eos import AbstractEOS, require_eos
from .parameters import bounded, tolerance
from .star import Interior, Star


class TOV(eqx.Module):
    """Static stars in general relativity (Tolman 1939; Oppenheimer and Volkoff 1939).

    Attributes:
        steps: Of order six, from the centre to the surface. One more ends on each kink of the matter.
        max_error: A star whose estimated error is larger fails as unresolved.
    """

    steps: int = eqx.field(static=True)
    max_error: float = eqx.field(static=True)
    throw: bool = eqx.field(static=True)

    def __init__(self, steps: int = 128, *, max_error: float = 1e-6, throw: bool = True) -> None:
        self.steps = require_count("steps", steps, 16, 100_000)
        self.max_error = tolerance("max_error", max_error)
        self.throw = bool(throw)

    def __call__(self, eos: AbstractEOS, central_density: ArrayLike) -> Star:
        """The star of a central rest-mass density, stable or not. An array of densities gives a batch."""
        require_eos(eos)
        central, failure = _centre(eos, bounded("central_density", central_density))
        star = solve(eos, central, failure, self.steps, self.max_error)
        return star.check() if self.throw else star


@jax.jit
def _centre(eos: AbstractEOS, density: Array) -> tuple[Array, Array]:
    return eos.barotrope().log_enthalpy(density), jnp.zeros(density.shape, jnp.int32)


@functools.partial(jax.jit, static_argnames=("steps", "max_error"))
def solve(eos: AbstractEOS, central: Array, failure: Array, steps: int, max_error: float) -> Star:
    """The stars of some central log-enthalpies. `failure` is the status of the search that found each."""
    one = functools.partial(_star, eos, steps=steps, max_error=max_error)
    for _ in central.shape:
        one = jax.vmap(one)
    return one(central, failure)


def _star(eos: AbstractEOS, central: Array, failure: Array, steps: int, max_error: float) -> Star:
    matter = eos.barotrope()
    shells, growth = structure.integrate(matter, central, steps), np.exp(structure.mesh(steps))
    h, r_sq = central / (1 + growth), shells.spread * central * (growth / (1 + growth))
    edge = structure.Shell(*(unknown[-1] for unknown in shells))
    radius, compactness = jnp.sqrt(r_sq[-1]), edge.mass * r_sq[-1]
    mass, surface_lapse = compactness * radius, jnp.sqrt(1 - 2 * compactness)
    surface_phi = 2 / (1 + surface_lapse)
    central_phi = surface_phi * jnp.exp(edge.stretch / 2)
    love = structure.love_number(compactness, edge.tide)

    # Tolman's integral misses the pressure on the surface of a table. The last node lies just within the star.
    surface_term = 4 * np.pi * matter.surface_pressure / edge.mass
    error = jnp.abs(surface_lapse * edge.tolman_mass / edge.mass - surface_term - 1) + h[-1] / compactness
    status = jnp.select(
        [failure != 0, ~matter.covers(central), ~((error <= max_error) & jnp.isfinite(love))],
        [failure, Status.INVALID_INPUT.value, Status.UNRESOLVED.value],
    ).astype(jnp.int32)

    # The first node lies so near the centre that the same slopes serve there.
    state = matter.state(jnp.concatenate([central[None], h]))
    e, p = 4 * np.pi * state.energy_density, 4 * np.pi * state.pressure[1:]
    phi, root = central_phi * jnp.exp(-shells.stretch / 2), jnp.sqrt(1 - 2 * shells.mass * r_sq)
    nodes = r_sq / phi**4 / (r_sq[-1] / phi[-1] ** 4)
    rates = [
        -(shells.mass + p) / root**2,
        -phi * shells.mass / (root * (1 + root)),
        (e[1:] - 3 * shells.mass) / r_sq,
    ]
    slopes = jnp.stack(rates) * (r_sq * root / (2 * nodes))
    values = jnp.stack([h, phi, shells.mass])
    interior = Interior(
        jnp.concatenate([jnp.zeros(1), nodes]),
        jnp.concatenate([jnp.stack([central, central_phi, e[0] / 3])[:, None], values], axis=1),
        jnp.concatenate([slopes[:, :1], slopes], axis=1),
    )

    numbers = {
        "mass": mass,
        "baryon_mass": edge.baryon_mass * radius**3,
        "radius": radius,
        "coordinate_radius": radius / surface_phi**2,
        "love_number": love,
        "tidal_deformability": 2 / 3 * love / compactness**5,
        "moment_of_inertia": radius**3 * edge.dragging / (6 + 2 * edge.dragging),
        "central_density": state.density[0],
        "central_lapse": surface_lapse * jnp.exp(-central),
        "central_conformal_factor": central_phi,
        "interior": interior,
    }
    return Star(**nan_where(status != 0, numbers), error=error, status=status, eos=eos)
