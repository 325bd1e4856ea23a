"""The fields of a rotating star as it keeps them, and its flow and metric at any point."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ... import quadrature
from ...core import quantity
from ...core.arrays import xp
from .. import interpolation
from ..abstract_star import Geometry, GeometryField
from ..cell_averages import Flow, FlowField
from .equilibrium import Fluid, Model, Scales, fluid
from .meridian import OUTER_RADIUS, OUTER_SPACING, falls, harmonics, stretched
from .theories import THEORIES, AbstractTheory

# Before they go onto a grid, fields are tabulated uniformly in ϖ/(ϖ + |z|), where ϖ² = x² + y².
_SLANTS = np.linspace(0, 1, 257)
_MU = (1 - _SLANTS) / np.hypot(_SLANTS, 1 - _SLANTS)
_FEWEST_CELLS = 384  # so that linear interpolation will do for the flow
_CENTRAL_SPACING = 0.25  # over the mean within the star
_FARTHEST = 2  # in r_e, of the points to which the flow is continued


class Spacetime(eqx.Module):
    """Lengths are in units of r_e, and `theories` says what the fields are.

    The nodes are finer than the solver's, and are found from r in closed form.
    """

    coefficients: Float[Array, "fields radii modes"] = quantity(axes="field node mode")
    scales: Scales = quantity()
    shear: Float[Array, ""] | None
    cells: int = eqx.field(static=True)
    theory: str = eqx.field(static=True, default="conformally_flat")  # which files that name none hold

    @staticmethod
    def of(model: Model, coefficients: Array, scales: Scales, theory: str) -> "Spacetime":
        """From coefficients on the solver's grid."""
        grid, cells = model.grid, max(model.grid.cells, _FEWEST_CELLS)
        indices = np.linspace(0, grid.cells, 256 * cells)
        places = np.interp(_inner_radii(cells), grid.radius_at(indices), indices)
        nodes, weights = map(xp.stack, interpolation.stencil(places, 0, grid.cells))
        inner = (coefficients[:, nodes] * weights[..., None]).sum(1)
        # Outside, a mode falls much as it would in flat space, and only the rest needs interpolating.
        coarse, fine = grid.r[grid.cells :, None], _outer_radii(max(grid.outer_cells, cells // 4))[1:, None]
        flat = falls(np.array(grid.dimensions)[:, None, None] + 2 * np.arange(grid.modes))
        surface, gentle = coefficients[:, grid.cells, None], grid.gentle_falls
        rest = (coefficients[:, grid.cells :] - surface * coarse**-flat) * coarse**gentle
        refine = interpolation.polynomial_matrix(np.log(coarse[:, 0]), np.log(fine[:, 0]))
        outer = surface * fine**-flat + refine @ rest * fine**-gentle
        return Spacetime(xp.concatenate([inner, outer], 1), scales, model.shear, cells, theory)

    @property
    def equations(self) -> AbstractTheory:
        return THEORIES[self.theory]

    @property
    def outer_radii(self) -> np.ndarray:
        """From the surface on."""
        return _outer_radii(self.coefficients.shape[1] - self.cells - 1)

    def values(self, mu: np.ndarray) -> Float[Array, "fields radii mu"]:
        return self.coefficients @ harmonics(self.equations.dimensions, self.coefficients.shape[2], mu)[0]

    def inner_fluid(self, mu: np.ndarray) -> tuple[Array, Fluid]:
        """The fields and the flow at the nodes within r_e."""
        values, cylinder_sq = (
            self.values(mu)[:, : self.cells + 1],
            np.outer(_inner_radii(self.cells) ** 2, 1 - mu**2),
        )
        return values, fluid(self.equations, self.scales, self.shear, values, cylinder_sq)

    def flow_field(self, omega: Array, coordinate_radius: Array) -> FlowField:
        """The flow as a function of x, y and z."""
        theory, s, (values, flow) = self.equations, self.scales.strength, self.inner_fluid(_MU)
        lever = theory.lever(s, values)
        azimuthal = lever * xp.exp(theory.log_lapse(s, values))  # B
        turning = omega * azimuthal * lever * (1 + flow.boost) * flow.slip
        tables = flow.log_enthalpy, theory.area(s, values) * azimuthal, flow.boost, turning

        def at(*point: Array) -> Flow:
            # H is interpolated, and not the matter itself, which has an edge. Beyond r_e it goes on falling.
            r, column = _position(coordinate_radius, *point)
            row, near = self.cells * _unstretched(_CENTRAL_SPACING, r), ~(r >= _FARTHEST)
            h, *others = (interpolation.bilinear(table, row, column, near) for table in tables)
            return Flow(jnp.where(r < 1, h, -jnp.abs(h)), *others)

        return at

    def geometry_field(self, omega: Array, coordinate_radius: Array) -> GeometryField:
        """The metric as a function of x, y and z, by cubic interpolation."""
        # Each field is divided by the power with which it falls, which carries it beyond the grid too.
        theory, s, outer = self.equations, self.scales.strength, self.outer_radii[1:]
        powers = falls(np.array(theory.dimensions))
        softened = np.hypot(1, np.append(_inner_radii(self.cells), outer))[:, None] ** powers[:, None, None]
        table = jnp.moveaxis(self.values(_MU) * softened, 0, -1)

        def at(*point: Array) -> Geometry:
            r, column = _position(coordinate_radius, *point)
            beyond = _unstretched(OUTER_SPACING, jnp.log(jnp.where(r < 1, 1, r)) / np.log(OUTER_RADIUS))
            beyond = self.cells + outer.size * jnp.minimum(beyond, 1)
            row = jnp.where(r < 1, self.cells * _unstretched(_CENTRAL_SPACING, r), beyond)
            # The spacing of the nodes jumps at r_e, which no stencil may span.
            ends = jnp.where(r < 1, 0, self.cells), jnp.where(r < 1, self.cells, self.cells + outer.size)
            found = interpolation.bicubic(table, row, column, *ends)
            softening = jax.lax.rsqrt(1 + r**2)
            values = jnp.stack([found[..., i] * softening ** int(fall) for i, fall in enumerate(powers)])
            lapse = jnp.exp(theory.log_lapse(s, values))
            dragging = omega * self.scales.dragging_unit * values[2]
            return Geometry(theory.area(s, values), (lapse * theory.lever(s, values)) ** 2, lapse, dragging)

        return at


def _inner_radii(cells: int) -> np.ndarray:
    return stretched(_CENTRAL_SPACING, np.linspace(0, 1, cells + 1))


def _outer_radii(cells: int) -> np.ndarray:
    return OUTER_RADIUS ** stretched(OUTER_SPACING, np.linspace(0, 1, cells + 1))


def _unstretched(spacing: float, y: Array) -> Array:
    """The inverse of `stretched`, continued smoothly beyond 1."""
    return 2 * y / (spacing + jnp.sqrt(spacing**2 + 4 * (1 - spacing) * y))


def _position(coordinate_radius: Array, x: Array, y: Array, z: Array) -> tuple[Array, Array]:
    """The radius over r_e, and the fractional column in the tables."""
    cylinder, height = quadrature.root(x**2 + y**2), z * jnp.sign(z)
    r, span = quadrature.root(x**2 + y**2 + z**2) / coordinate_radius, cylinder + height
    return r, (_SLANTS.size - 1) * cylinder / jnp.where(span == 0, 1, span)
