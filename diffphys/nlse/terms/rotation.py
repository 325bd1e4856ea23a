"""The `rotation` of an equation's frame."""

from jaxtyping import Array, Float

from ..grid import Grid, wavenumbers
from ..pairs import Field, Real
from .kinds import AbstractGeneral, Time
from .space import Space


class Rotation(AbstractGeneral):
    """N = −ΩLzψ, with Lz = −i(x∂y − y∂x)."""

    omega: Float[Array, ""]

    def energy_density(self, psi: Field, t: Time, space: Space) -> Real:
        return (psi.conj() * self.apply(psi, t, space)).real

    def apply(self, psi: Field, t: Time, space: Space) -> Field:
        x, y = space.coordinates[:2]
        return 1j * self.omega * (x * space.slope(psi, 1) - y * space.slope(psi, 0))

    def symbol_along(self, axis: int, grid: Grid) -> Real:
        """The part with the derivative along x or y, which a transform along that axis makes a factor."""
        x, y = grid.coordinates[:2]
        return self.omega * wavenumbers(grid, axis, odd=True) * (y if axis == grid.axes[0] else -x)
