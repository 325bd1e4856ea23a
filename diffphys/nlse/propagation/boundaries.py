"""What reaches the faces of the box: a cloud that wraps round or meets a wall, and sound at an MSD wall."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from ..discrete import Terms
from ..grid import Grid
from ..pairs import Real
from .steps.slabs import layers

CLEAR, REACHED = (
    1e-3,
    1e-4,
)  # of the peak density: the most on a face that starts clear; the least that counts
DISTURBED = 0.1  # a black soliton within about two widths of an MSD wall
DISTURBED_DEFAULT = 0.02  # where the wall is only the default: it then changes |ψ| by under 1 %


class Wall(NamedTuple):
    """The state at MSD walls. Slopes are those of |ψ|, relative and per healing length.

    Attributes:
        background: The least density on and beside a wall.
        dip: The steepest fall inwards.
        slope: The steepest fall or rise.
        healing_cells: The number of cells in a healing length, by which relative noise becomes a slope.
    """

    background: Float[Array, ""]
    dip: Float[Array, ""]
    slope: Float[Array, ""]
    healing_cells: Float[Array, ""]


def on_walls(densities: Real, grid: Grid, depth: int, mesh: Mesh | None) -> Float[Array, " points"]:
    return jnp.concatenate([layers(grid, axis, depth, mesh)(densities).ravel() for axis in grid.walled_axes])


def read_wall(terms: Terms, densities: Real, grid: Grid, mesh: Mesh | None) -> Wall:
    if grid.wall != "msd":
        return Wall(jnp.asarray(jnp.inf, float), *jnp.zeros(3))
    edge, inner = (on_walls(densities, grid, depth, mesh).astype(float) for depth in (0, 1))
    a = jnp.stack([jnp.abs(terms.a_along(axis)).max() for axis in grid.axes]).max()
    mean_field = jnp.abs(terms.s).max() * edge.max()
    if terms.extra is not None:
        mean_field = jnp.abs(on_walls(terms.stiffness(densities), grid, 0, mesh)).max()
    healing = jnp.sqrt(2 * a / jnp.maximum(mean_field, np.finfo(float).tiny))
    cells = jnp.minimum(healing, min(upper - lower for lower, upper in grid.bounds) / 10) / max(grid.spacing)
    fall = (1 - jnp.sqrt(inner / edge)) * cells
    return Wall(jnp.minimum(edge, inner).min(), jnp.maximum(0, fall.max()), jnp.abs(fall).max(), cells)
